"""The witness: its values, the inputs that it reads, and the most telling rows."""

import pickle

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dkt
from tests import naive


@pytest.fixture(scope="module")
def clumped():
    """Every twentieth row of y lies in a tight clump."""
    x, y = np.random.default_rng(0).normal(size=(2, 4000, 2))
    y[::20] = 2.5 + y[::20] / 10
    return x, y, dkt.mmd_test(x, y, rng=0)


@pytest.mark.parametrize("design", ["nystrom", "fourier", "complete", "block"])
def test_every_kind_of_design_finds_the_clump(clumped, design):
    x, y, _ = clumped
    result = dkt.mmd_test(x, y, design=design, rng=0)
    assert np.mean(result.most_telling(y, 100).positions % 20 == 0) > 0.9
    on_x, on_y = result.witness(x), result.witness(y)
    assert on_x.mean() > 0 > on_y.mean()
    assert 0.5 < np.concatenate([on_x, on_y]).std() < 2


def test_a_pair_design_gives_the_difference_of_mean_kernels(clumped):
    x, y, new = clumped[0][:300], clumped[1][:200], clumped[1][200:300]
    result = dkt.mmd_test(x, y, design="complete", bandwidth=1.5, rng=0)
    means = [naive.kernel("gaussian", new, rows, 1.5).mean(axis=1) for rows in (x, y)]
    assert np.corrcoef(result.witness(new), means[0] - means[1])[0, 1] > 1 - 1e-8


def test_lazy_rows_get_lazy_scores(clumped, tmp_path):
    _, y, result = clumped
    expected = result.witness(y)
    assert isinstance(expected, np.ndarray)
    zarr.create_array(tmp_path / "y.zarr", data=y, chunks=(700, 1))

    def forbidden(*args, **kwargs):
        raise AssertionError("something was computed")

    for rows in (da.from_array(y, (333, 1)) + 0, tmp_path / "y.zarr"):
        with dask.config.set(scheduler=forbidden):
            scores = result.witness(rows)
        assert isinstance(scores, da.Array)
        assert_allclose(scores.compute(), expected, atol=1e-4)
        assert_allclose(scores[10:20].mean().compute(), expected[10:20].mean(), atol=1e-4)


@pytest.mark.parametrize(("of", "sign"), [("x", -1), ("y", 1)])
def test_the_most_telling_rows_are_the_extremes(clumped, of, sign, monkeypatch):
    _, y, result = clumped
    monkeypatch.setattr("dkt.data.scanning.STRETCH_BYTES", 10_000)
    scores = result.witness(y)
    positions, found, rows = result.most_telling(da.from_array(y, (450, 2)), 7, of=of)
    assert_allclose(found, sign * np.sort(sign * scores)[:7], atol=1e-4)
    assert_allclose(scores[positions], found, atol=1e-4)
    assert_array_equal(rows, y[positions])
    assert len(result.most_telling(y[:3], 7).positions) == 3


def test_tables_are_matched_by_name(rng):
    x, y = (
        pd.DataFrame({"size": rng.normal(size=3000), "kind": rng.choice(kinds, 3000)})
        for kinds in (["a", "b"], ["a", "b", "a", "b", "new"])
    )
    result = dkt.mmd_test(x, y, rng=0)
    other = y.assign(extra=1)[["extra", "kind", "size"]]
    assert_array_equal(result.witness(other), result.witness(y))
    assert_allclose(result.witness(y[:1]), result.witness(y)[:1], atol=1e-4)
    assert set(result.most_telling(other).rows["kind"]) == {"new"}
    with pytest.raises(dkt.InputError, match="size"):
        result.witness(y[["kind"]])


def test_grids_must_match(rng):
    coords = {"lat": [0, 10], "lon": [0, 5]}
    x, y = (
        xr.DataArray(a, coords, ("lat", "time", "lon")) for a in rng.normal(size=(2, 2, 900, 2))
    )
    result = dkt.mmd_test(x, y + x.lat / 10, dim="time", rng=0)
    assert_array_equal(result.witness(y.transpose("time", ...)), result.witness(y))
    for other in (y.isel(lat=[1, 0]), y.transpose("time", "lon", "lat")):
        assert_array_equal(result.witness(other), result.witness(y))
    with pytest.raises(dkt.InputError, match="different grids"):
        result.witness(y.assign_coords(lat=[0, 20]))


def test_gaps_are_scored_and_infinities_refused(clumped):
    x, y, _ = clumped
    y = x[::-1].copy()
    y[::5, 0] = np.nan
    result = dkt.mmd_test(x, y, rng=0)
    assert np.isnan(result.most_telling(y, 50).rows[:, 0]).all()
    with pytest.raises(dkt.InputError, match="inf in row 1"):
        result.witness([[0, 0], [np.inf, 0]])


def test_it_survives_pickling(clumped):
    _, y, result = clumped
    assert_array_equal(pickle.loads(pickle.dumps(result)).witness(y), result.witness(y))


def test_what_cannot_be_scored_is_refused(clumped):
    x, y, result = clumped
    with pytest.raises(dkt.InputError, match="the witness and rows have different features"):
        result.witness(np.zeros((5, 3)))
    with pytest.raises(dkt.InputError, match="count"):
        result.most_telling(y, 10**6)
    with pytest.raises(dkt.InputError, match="of="):
        result.most_telling(y, of="z")
    with pytest.raises(dkt.InputError, match="no witness"):
        dkt.hsic_test(x[:100], y[:100], rng=0).witness(x)


def test_drift_shows_where_a_change_begins(rng):
    x, y = rng.normal(size=(2, 12_800, 2))
    y[8000:] += 1
    edges, values = dkt.mmd_test(x, y, rng=0).drift[1]
    assert edges[np.argmax(-np.diff(values)) + 1] == 8000
    assert dkt.mmd_test(x, y, order="independent", rng=0).drift == ()


@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize("columns", [["size", "kind"], ["kind"], "kind"])
def test_a_text_column_of_gaps_is_still_text(rng, columns, gap):
    x = pd.DataFrame({"size": rng.normal(size=300), "kind": rng.choice(["a", "b"], 300)})
    y = x.assign(kind=[None, "a", "a"] * 100)
    result, alone = dkt.mmd_test(x[columns], y[columns], rng=0), y[:1].assign(kind=gap)
    assert_allclose(result.witness(alone[columns]), result.witness(y[columns])[:1], rtol=1e-4)
    with pytest.raises(dkt.InputError, match="kind"):
        result.witness(alone.assign(kind=1.5)[columns])


def test_plain_rows_follow_a_test_along_a_named_dimension(rng):
    x = xr.DataArray(rng.normal(size=(2, 300)), dims=("feature", "time"))
    result = dkt.mmd_test(x, x + 1, dim="time", rng=0)
    assert_allclose(result.witness(x.values.T[:3]), result.witness(x)[:3], rtol=1e-4)
