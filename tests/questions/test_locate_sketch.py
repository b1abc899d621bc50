"""``locate`` on a table's faults, whether the earlier sample is rows or a sketch."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import dkt
from dkt.cli import main
from dkt.report.locations import describe
from tests.formats.calls import FOLDER, table


def orders(seed, n=4000):
    rng = np.random.default_rng(seed)
    numbers = {name: rng.normal(50, 10, n) for name in ("price", "weight", "age", "steady", "lost")}
    shops = rng.choice([f"shop {number}" for number in range(60)], n)
    return pd.DataFrame({**numbers, "shop": shops, "wait": rng.exponential(size=n), "zero": 0.0})


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    x, y = orders(0), orders(1)
    y = y.assign(
        price=100 * y["price"],
        weight=y["weight"].round(1),
        age=y["age"].mask(y.index % 100 == 0),
        lost=np.nan,
        shop=y["shop"].replace("shop 7", "SHOP 7"),
        zero=2.5,
    )
    path = tmp_path_factory.mktemp("sketch") / "history.zarr"
    dkt.sketch(x, rng=0).save(path, allow_rows=True)
    return x, y, path


@pytest.mark.parametrize("sketched", [False, True])
def test_faults_are_found_with_their_shifts_and_words(samples, sketched):
    x, y, path = samples
    found = dkt.locate(path if sketched else x, y, rng=0)
    differing = found["feature"].values[found["reject"]].tolist()
    assert differing == ["price", "weight", "age", "lost", "shop", "zero"]
    shifts = (y.mean(numeric_only=True) - x.mean(numeric_only=True)).dropna()
    own = found.sel(feature=shifts.index.tolist())
    assert ((own["shift_low"] <= shifts) & (shifts <= own["shift_high"])).all()
    assert_allclose(own["shift"].sel(feature=["price", "zero"]), shifts[["price", "zero"]], 1e-3)
    assert found["shift"].sel(feature=["lost", "shop"]).isnull().all()
    assert found["effect_size"].max() <= 2
    for words in ("weight: it is a multiple of 0.", "age: it is missing in 1%", "'shop 7'"):
        assert words in describe(found)


def test_counts_do_not_depend_on_the_chunks(rng):
    x, y = rng.normal(size=(2, 900, 4))
    y[:, 2] = y[:, 2].round(2)
    whole = dkt.locate(x, y, rng=0)
    assert whole.findings_in == ["2"]
    xr.testing.assert_allclose(
        whole, dkt.locate(*(da.from_array(a, (70, 3)) for a in (x, y)), rng=0)
    )


def test_a_sketch_of_before_the_tallies_gives_no_shifts():
    path = FOLDER / "sketch-2.zarr"
    found = dkt.locate(path, table(1, 400, shift=1), rng=0)
    assert found["reject"].values.tolist() == [True, False]
    assert found["shift"].isnull().all() and "too old to give shifts" in found.notes[0]
    with pytest.raises(dkt.InputError, match="too old"):
        dkt.locate(path, table(1, 400), tolerance=1)


def test_a_sketch_may_be_either_sample_or_both(samples):
    _, y, path = samples
    forwards, backwards = dkt.locate(path, y, rng=0), dkt.locate(y, path, rng=0)
    assert_allclose(forwards["shift"], -backwards["shift"])
    both = dkt.locate(path, dkt.sketch(y, like=path), tolerance={"price": 6000}, rng=0)
    assert both["reject"].values.tolist() == [False, *forwards["reject"].values[1:]]


@pytest.mark.parametrize("sizes", [(300, 5000), (5000, 20)])
def test_either_sample_may_be_short(rng, sizes):
    x, y = (rng.normal(size=(n, 2)) for n in sizes)
    found = dkt.locate(dkt.sketch(x, rng=0), y + np.array([0, 3]), rng=0)
    assert found["reject"].values.tolist() == [False, True]


def test_a_sketch_gives_the_effect_sizes_of_the_rows(rng):
    x, y = rng.normal(size=(2, 6000, 3))
    y = y * [1, 1, 1.5] + [0.5, 1, 0]
    sizes = [dkt.locate(a, y, rng=0)["effect_size"] for a in (x, dkt.sketch(x, rng=0))]
    assert_allclose(*sizes, rtol=0.1)


def test_cells_of_a_sketch_hold_their_level_and_their_intervals_cover(rng):
    x, y = (rng.lognormal(sigma=0.5, size=(n, 300)).round(2) for n in (4000, 800))
    found = dkt.locate(dkt.sketch(x, rng=0), y, rng=0)
    assert not found["reject"].any() and (found["pvalue"] <= 0.05).mean() < 0.08
    assert 0.92 < ((found["shift_low"] < 0) & (found["shift_high"] > 0)).mean() < 0.995


def test_the_command_takes_a_sketch(samples, tmp_path, capsys):
    _, y, path = samples
    y.to_parquet(today := tmp_path / "today.parquet")
    assert main(["locate", str(path), str(today), "--json", "--tolerance", '{"zero": 3}']) == 1
    cell = json.loads(capsys.readouterr().out)["cells"][-1]
    assert (cell["shift"], cell["reject"]) == (pytest.approx(2.5), False)


def test_what_a_sketch_cannot_give_is_refused(samples, rng):
    _, y, path = samples
    with pytest.raises(dkt.InputError, match="paired does not go with a sketch"):
        dkt.locate(path, y, paired=True)
    rows = rng.normal(size=(500, 2))
    with pytest.raises(dkt.InputError, match="no sums for single columns"):
        dkt.locate(dkt.sketch(rows, design=dkt.Nystrom(4)), rows)
