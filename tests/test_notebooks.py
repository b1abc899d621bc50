"""The notebooks hold their pictures, and run. They run only under ``pytest -m notebooks``."""

import json
import re

import pytest

from tests.cluster_tools import ROOT, only_if_asked

# The one for Slurm runs with the tests of deploy/.
NOTEBOOKS = sorted(path for path in ROOT.glob("notebooks/*.ipynb") if "slurm" not in path.name)


def outputs(notebook):
    return [output for cell in notebook["cells"] for output in cell.get("outputs", ())]


def pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def verdicts(notebook):
    text = "".join("".join(output.get("text", "")) for output in outputs(notebook))
    return re.findall(r"(?i)(?:no )?(?:differ|misfit)\w*|inconclusive|does not fit", text)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_is_saved_with_pictures_and_no_warnings(path):
    saved = json.loads(path.read_bytes())
    assert pictures(saved)
    assert not [
        o for o in outputs(saved) if o["output_type"] == "error" or o.get("name") == "stderr"
    ]


@pytest.mark.notebooks
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_and_finds_what_it_shows(request, path, tmp_path):
    only_if_asked(request, "notebooks")
    import nbclient
    import nbformat

    saved = nbformat.read(path, as_version=4)
    fresh = nbclient.execute(nbformat.read(path, as_version=4), cwd=str(tmp_path), timeout=1800)
    assert (pictures(fresh), verdicts(fresh)) == (pictures(saved), verdicts(saved))
