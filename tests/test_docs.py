"""The docs stay true to the code."""

import re
from pathlib import Path

import pytest

import dkt
from docs import generate

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", generate.PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    assert page.read_text() == generate.current(page), "Run python -m docs.generate"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_public_name_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    for name in set(dkt.__all__) - {"__version__", "Plan"}:
        assert getattr(dkt, name).__doc__
        assert name in text


def test_the_reference_lists_every_public_name():
    listed = (ROOT / "docs/reference.rst").read_text().split()
    assert set(dkt.__all__) - {"__version__"} <= set(listed)
