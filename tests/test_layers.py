"""The layers import one way. Imports inside functions count."""

import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "dkt"
LAYERS = [
    *("errors", "version", "designs", "options", "rules"),
    *("kernels", "discrepancies", "summaries", "inference", "pairs", "channels", "passes"),
    *("execute", "data", "store", "report", "engine", "questions"),
    *("api", "presets", "loading", "datasets", "cli"),
]
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path.name != "fit_weights.py"  # a script, which runs the engine and which nothing imports
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


IMPORTS = {module: set(imported(path)) for module, path in MODULES.items()}


def imports_of(layer):
    for module, names in IMPORTS.items():
        if module.split(".")[1:2] == [layer]:
            yield from ((module, name) for name in names)


def test_every_module_is_in_a_layer():
    assert {name.split(".")[1] for name in MODULES.keys() - {"dkt", "dkt.__main__"}} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_imports_go_one_way(layer):
    allowed = [["dkt", lower] for lower in LAYERS[: LAYERS.index(layer) + 1]]
    own = [(module, name) for module, name in imports_of(layer) if name in MODULES]
    assert not [(module, name) for module, name in own if name.split(".")[:2] not in allowed]


@pytest.mark.parametrize("layer", sorted(set(LAYERS) - {"execute", "data", "datasets", "cli"}))
def test_dask_stays_at_the_edges(layer):
    assert not [p for p in imports_of(layer) if p[1].split(".")[0] in ("dask", "distributed")]


def test_the_report_reads_no_data():
    assert not [p for p in imports_of("report") if p[1].split(".")[:2] == ["dkt", "data"]]


def test_no_modules_import_each_other_in_a_circle():
    graphlib.TopologicalSorter(IMPORTS).prepare()
