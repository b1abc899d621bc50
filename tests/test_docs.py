"""The docs stay true to the code."""

import re
from pathlib import Path

import pytest

import dkt
from dkt.rules import RULES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def rules_table():
    """The table in docs/designs.md. Combinations with the same rule share a row."""
    designs = {}
    for (discrepancy, design), rule in RULES.items():
        designs.setdefault((discrepancy, rule[:3]), []).append(f"`{design.capitalize()}`")
    rows = [["Test", "Design", "`resampling`", "`estimator`", "`groups`"], ["---"] * 5]
    for (discrepancy, (resampling, estimators, groups)), names in designs.items():
        name = discrepancy.upper().replace("ONE-SAMPLE", "One-sample")
        rows.append(
            [name, *map(", ".join, (names, resampling, estimators)), "yes" if groups else ""]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def test_the_table_of_rules_is_current():
    assert rules_table() in (ROOT / "docs" / "designs.md").read_text()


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
