"""On long tables the landmarks take a share of the rows. Here "long" is made short."""

import numpy as np
import pandas as pd
import pytest

import dkt
from dkt.channels import basis
from dkt.channels.landmarks import Landmarks
from dkt.questions.sketches import building, reference, runs


@pytest.fixture(autouse=True)
def short(monkeypatch):
    monkeypatch.setattr(basis, "_LANDMARK_ROWS", 4096)
    for module in (building, reference, runs):
        monkeypatch.setattr(module, "EFFECT_ROWS", 1024)


@pytest.fixture
def views(monkeypatch):
    """The landmarks' views in each test."""
    seen, read = [], Landmarks.read
    monkeypatch.setattr(Landmarks, "read", lambda *a: seen.append(read(*a)) or seen[-1])
    return seen


def table(n, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"v": rng.normal(size=n), "kind": rng.choice(list("abc"), n)})


def test_the_answer_does_not_depend_on_the_container(tmp_path, views):
    x, y = table(40_000, 0), table(33_000, 1)
    x.to_parquet(tmp_path / "x.parquet", row_group_size=7000)
    one, other = (dkt.mmd_test(given, y, rng=0) for given in (x, tmp_path / "x.parquet"))
    assert (one.pvalue, one.verdict) == (other.pvalue, "no difference")
    np.testing.assert_allclose(views[0].gram, views[1].gram, rtol=1e-6, atol=1e-6)


def test_a_sketch_knows_how_much_its_runs_vary(views):
    result = dkt.mmd_test(dkt.sketch(table(40_000, 0), rng=0), table(4000, 1), rng=0)
    assert result.verdict == "no difference"
    (seen,) = views
    spreads = np.diagonal(seen.gram[0]) / seen.counts
    long, brief = (spreads[seen.sample(i)].mean() for i in (0, 1))
    assert 5 < long / brief < 12
    wanted = np.average([long, brief], weights=1 / np.array(seen.totals))
    assert long * seen.thinned[False, 0] == pytest.approx(wanted, rel=0.25)
