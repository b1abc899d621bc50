"""The recipes run on their real data, and print what their pages show.

They run only under ``pytest -m notebooks``.
"""

import re

import pytest

from docs import recipes
from tests.cluster_tools import only_if_asked


def words(text):
    """Without the numbers, whose last digits may depend on the processor."""
    return re.sub(r"-?\d[\d,.]*(e[-+]\d+)?", "0", text).split()


@pytest.mark.notebooks
@pytest.mark.parametrize("page", recipes.PAGES, ids=lambda page: page.stem)
def test_a_recipe_prints_what_its_page_shows(request, page):
    only_if_asked(request, "notebooks")
    fresh, _ = recipes.run(page)
    assert words(fresh) == words(page.read_text()), "Run python -m docs.recipes"
