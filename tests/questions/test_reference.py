"""Values that the authors' own packages computed. They are kept outside the project."""

import json
from pathlib import Path

import dask.array as da
import numpy as np
import pytest

import dkt

REFERENCE = Path(__file__).parents[3] / "shared" / "reference"
VALUES = json.loads((REFERENCE / "values.json").read_text()) if REFERENCE.exists() else []


@pytest.mark.parametrize("chunk_size", [None, 7])
@pytest.mark.parametrize("case", VALUES, ids=lambda case: f"{case['statistic']}-{case['kernel']}")
def test_matches_the_authors(case, chunk_size):
    with np.load(REFERENCE / "inputs.npz") as arrays:
        inputs = [arrays[name] for name in case["inputs"]]
    if chunk_size:
        inputs = [da.from_array(a, (chunk_size + i, 2)) for i, a in enumerate(inputs)]
    bandwidth = case["bandwidth"]
    estimate = getattr(dkt, case["statistic"])(
        *inputs,
        kernel=case["kernel"],
        bandwidth=tuple(bandwidth) if isinstance(bandwidth, list) else bandwidth,
        design=dkt.Diagonal(case["diagonals"]) if "diagonals" in case else dkt.Complete(),
        estimator=case.get("estimator", "u"),
    )
    assert estimate == pytest.approx(case["value"], rel=1e-9)
