"""The manual as a site: sphinx-build --fail-on-warning docs build/site

The pages are plain Markdown. What only a site needs is made here: the navigation from the lists of
index.md, and each function's options from the table in dkt/options.py.
"""

import inspect
import re
import shutil
from pathlib import Path

import dkt
from dkt.options import TABLE

project = "dkt"
release = dkt.__version__

extensions = ["myst_parser", "sphinx.ext.autosummary", "sphinx.ext.napoleon", "sphinx_copybutton"]
myst_heading_anchors = 4
smartquotes = False
default_role = "py:obj"
templates_path = ["templates"]
exclude_patterns = ["templates"]

autodoc_typehints = "none"
autosummary_filename_map = {"dkt.Sketch": "dkt.Sketch-class", "dkt.Plan": "dkt.Plan-class"}
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
napoleon_use_rtype = False

html_theme = "furo"
html_title = f"dkt {release}"
html_static_path = ["static"]
html_css_files = ["output.css"]
html_show_copyright = False
html_copy_source = False
copybutton_selector = "div:not(.highlight-text) > div.highlight > pre"
copybutton_exclude = ".gp, .go"


def add_navigation(app, name, source):
    """Each section of the first page becomes a part of the sidebar, with the pages it lists."""
    if name != "index":
        return
    for section in source[0].split("\n## ")[1:]:
        pages = re.findall(r"\[[^]]+\]\(([\w-]+)\.(?:md|rst)\)", section)
        options = f":hidden:\n:caption: {section.splitlines()[0]}"
        source[0] += "\n```{toctree}\n" + "\n".join([options, "", *pages]) + "\n```\n"


def complete_docstring(app, what, name, function, options, lines):
    """Link the pages that a docstring names, and describe the options that it leaves out."""
    lines[:] = [re.sub(r"docs/([\w-]+)\.md", r":doc:`/\1`", line) for line in lines]
    if what != "function" or not hasattr(function, "__signature__"):
        return
    headings = re.findall(r"^(\w+(?:, \w+)*)(?: :.*)?$", inspect.getdoc(function), re.MULTILINE)
    described = set(", ".join(headings).split(", "))
    rest = [n for n in function.__signature__.parameters if n in TABLE and n not in described]
    section = ["", "Other Parameters", "----------------"]
    for option in rest:
        section += [option, f"    {TABLE[option].help[0].upper()}{TABLE[option].help[1:]}."]
    at = lines.index("Examples") if "Examples" in lines else len(lines)
    lines[at:at] = [*section, ""]


def setup(app):
    shutil.rmtree(Path(app.srcdir, "api"), ignore_errors=True)  # pages of names that are gone
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-docstring", complete_docstring, priority=400)  # before napoleon
