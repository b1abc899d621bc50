"""The robust tests: their decision, their level under attack, and their power."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import stats

import dkt
from tests.guarded_tools import PATHS, ROBUST, differing_rows, null_rows, prepared


@pytest.mark.parametrize(
    ("test", "per_row"), [("mmd", math.sqrt(2) / 200), ("hsic", 4 * 199 / 200**2)]
)
def test_threshold_is_the_papers(test, per_row):
    x, y = differing_rows(test, np.random.default_rng(0), 200)
    result = ROBUST[test](x, y, corrupted=3, order="independent", rng=0)
    observed, *permuted = (
        prepared(test, x, y, order="independent", n_resamples=500).measure().statistics
    )
    quantile = np.sort(permuted)[math.ceil(501 * 0.95) - 1]
    assert result.statistic == observed
    assert result.threshold == pytest.approx(quantile + 2 * 3 * per_row, rel=1e-3)


def test_pvalue_threshold_and_verdict_agree():
    x, y = differing_rows("mmd", np.random.default_rng(0), 100)
    results = [dkt.dcmmd(x, y, corrupted=r, rng=0) for r in range(0, 30)]
    pvalues = [result.pvalue for result in results]
    assert pvalues == sorted(pvalues) and (pvalues[0], pvalues[-1]) == (1 / 501, 1)
    for each in results:
        assert each.reject == (each.statistic > each.threshold) == (each.verdict == "difference")


@pytest.mark.parametrize(("test", "design"), PATHS)
def test_level_holds_under_an_attack_that_fools_the_ordinary_test(test, design):
    rng, alarms = np.random.default_rng(0), {0: 0, 60: 0}
    for _ in range(20):
        x, y = null_rows(rng, 600)
        rows = rng.choice(600, 60, replace=False)
        y[rows] = 30
        if test == "hsic":
            x[rows] = 30
        for r in alarms:
            options = {"design": design, "n_resamples": 39, "rng": rng}
            alarms[r] += ROBUST[test](x, y, corrupted=r, **options).verdict != "no difference"
    assert alarms[0] >= 18 and alarms[60] == 0


@pytest.mark.parametrize(("test", "design"), PATHS)
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300, 0.0])
def test_a_difference_survives_corruption(test, design, value):
    x, y = differing_rows(test, np.random.default_rng(0), 1000)
    clean = ROBUST[test](x, y, corrupted=5, design=design, rng=0)
    y[::200] = value
    result = ROBUST[test](x, y, corrupted=5, design=design, rng=0)
    assert result.reject and result.kernels == clean.kernels
    assert abs(result.statistic - clean.statistic) <= 5 * result.sensitivity


@pytest.mark.parametrize("design", [dkt.Complete(), dkt.Fourier(16)])
@pytest.mark.parametrize(("m", "n"), [(30, 500), (700, 45)])
def test_level_on_sparse_columns_of_unequal_size(design, m, n):
    rng = np.random.default_rng(0)
    pairs = ([rng.random(size) < 0.05 for size in (m, n)] for _ in range(100))
    options = {"corrupted": 0, "design": design, "n_resamples": 19, "rng": rng}
    assert sum(dkt.dcmmd(*pair, **options).reject for pair in pairs) <= stats.binom.ppf(
        0.995, 100, 0.05
    )


@pytest.mark.parametrize("order", ["auto", "independent"])
@pytest.mark.parametrize("swap", [False, True])
def test_every_row_of_a_far_larger_sample_is_used(order, swap):
    rng = np.random.default_rng(0)
    small, large = rng.normal(size=40), rng.normal(size=200_000)

    def run():
        pair = (large, small) if swap else (small, large)
        return dkt.dcmmd(*pair, corrupted=0, order=order, design=dkt.Fourier(32), rng=0)

    before = run()
    large[-50_000:] += 100
    assert not before.reject and sorted(before.n_used) == [40, 200_000]
    assert run().statistic > before.statistic + 0.1
    small += 3
    assert run().reject


@pytest.mark.parametrize(("test", "design"), PATHS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_rows_tie(test, design, dtype):
    x, y = np.full(999, 0.3, dtype), np.full(999 if test == "hsic" else 1500, 0.3, dtype)
    assert ROBUST[test](x, y, corrupted=0, design=design, rng=0).pvalue == 1


@pytest.mark.parametrize("design", [dkt.Complete(), dkt.Fourier()])
def test_sorted_rows_raise_no_alarm_and_hide_no_difference(design):
    x, y = np.sort(np.random.default_rng(0).normal(size=(2, 2000)))
    options = {"corrupted": 2, "design": design, "rng": 0}
    assert dkt.dcmmd(x, y, **options).verdict == "no difference"
    hidden = dkt.dcmmd(x, y + 0.5, **options)
    assert hidden.verdict == "inconclusive" and "order='independent'" in str(hidden)
    assert dkt.dcmmd(x, y + 0.5, order="independent", **options).reject
    assert not dkt.dcmmd(x, y, order="independent", **options).reject


def test_the_recorded_seed_repeats_the_result():
    x, y = null_rows(np.random.default_rng(0), 100)
    result = dkt.dchsic(x, y, corrupted=0, kernel=("gaussian", ["imq", "laplace"]))
    assert (
        dkt.dchsic(x, y, corrupted=0, kernel=("gaussian", ["imq", "laplace"]), rng=result.seed)
        == result
    )
    record = json.loads(result.to_json())
    assert record["pvalue"] == result.pvalue
    assert record["kernels"][1] == {
        "kernel": ["gaussian", "laplace"],
        "bandwidth": [2**0.5, 2],
        "weight": 0.5,
    }


@pytest.mark.parametrize(("test", "design"), PATHS)
def test_a_checkpoint_gives_the_same_result(test, design, tmp_path):
    x, y = differing_rows(test, np.random.default_rng(0), 200)
    options = {"corrupted": 1, "design": design, "n_resamples": 19}
    first, again = (ROBUST[test](x, y, checkpoint=tmp_path / "state", **options) for _ in range(2))
    assert first == again == ROBUST[test](x, y, rng=first.seed, **options)


@pytest.mark.parametrize("corrupted", [None, -1, 2.5, True])
def test_corrupted_must_be_a_count(corrupted):
    with pytest.raises(dkt.InputError, match="corrupted"):
        dkt.dcmmd(np.zeros(100), np.zeros(100), corrupted=corrupted)


def test_a_test_that_could_never_reject_is_refused():
    with pytest.raises(dkt.InputError, match="corrupted=49 at the very most"):
        dkt.dcmmd(np.zeros(100), np.zeros(100), corrupted=50)


def test_rows_do_not_decide_which_columns_are_tested(tmp_path):
    frame = pd.DataFrame({"id": range(100), "value": np.random.default_rng(0).normal(size=100)})
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(dkt.InputError, match="exclude='id'"):
        dkt.dcmmd(path, frame, corrupted=1)
    assert dkt.dcmmd(path, frame, corrupted=1, exclude="id").pvalue == 1


def test_lost_chunks_are_not_read_as_rows(tmp_path):
    store = zarr.create_array(tmp_path / "x", shape=(100, 2), chunks=(10, 2), dtype="f8")
    store[:50] = 1
    with pytest.raises(dkt.InputError, match="absent"):
        dkt.dcmmd(store, np.ones((100, 2)), corrupted=1)


@pytest.mark.parametrize("as_csv", [False, True])
def test_a_corrupted_row_cannot_bring_dates_into_the_test(as_csv, tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    old = pd.DataFrame({"year": 2023, "month": 5, "day": 9, "sale_date": 20230509, "value": x})
    new = old.assign(year=2024, sale_date=20240509, value=y)
    for spoilt in ([], ["year"], ["sale_date"]):
        rows = new.copy()
        rows.loc[0, spoilt] = 0
        rows.to_csv(path := tmp_path / "rows.csv", index=False)
        result = dkt.dcmmd(old, path if as_csv else rows, corrupted=1, rng=0)
        assert [name for name, _ in result.set_aside] == ["year", "month", "day", "sale_date"]
        assert not result.reject
    assert dkt.dcmmd(old, new, corrupted=1, variables=["year", "value"], rng=0).reject


@pytest.mark.parametrize(
    "column",
    [
        {"created": 1_700_000_000 + np.arange(100) // 2},
        {"when": ["2024-01-31", "2024-02-01"] * 50},
        {"user_id": [1, *range(1, 100)]},
    ],
)
def test_only_a_name_or_a_type_sets_a_column_aside(column):
    frame = pd.DataFrame({"value": np.zeros(100), "seen": pd.Timestamp("2024-01-31")} | column)
    (name,) = column
    with pytest.raises(dkt.InputError, match=f"exclude='{name}'"):
        dkt.dcmmd(frame, frame, corrupted=1)
    assert dkt.dcmmd(frame, frame, corrupted=1, exclude=name).set_aside == (("seen", "dates"),)


@pytest.mark.parametrize(
    ("test", "needed"), [(dkt.dcmmd, {"corrupted": 1}), (dkt.dphsic, {"epsilon": 1})]
)
def test_results_say_when_unit_scale_was_assumed(test, needed):
    x, y = 1000 * null_rows(np.random.default_rng(0), 100)
    needed = needed | {"n_resamples": 19}
    assert "unit scale" in (text := str(test(x, y, **needed))) and "give scale" in text
    for given in ({"scale": 1000}, {"scale": [900, 1100]}, {"bandwidth": 1000}):
        assert "unit scale" not in str(test(x, y, **needed, **given))
    assert not test(x.astype(str), y.astype(str), **needed).unit_scale


@pytest.mark.parametrize(("test", "design"), PATHS)
def test_the_floor_holds_the_level_at_five_stretches(test, design):
    """Resampling runs alone rejects about half of these."""
    rng = np.random.default_rng(0)
    results = (
        ROBUST[test](*null_rows(rng, 400, 0.975), corrupted=0, design=design, n_resamples=39, rng=0)
        for _ in range(40)
    )
    assert sum(result.reject for result in results) <= 5


@pytest.mark.parametrize(("test", "design"), PATHS)
def test_a_stated_memory_sets_the_runs_and_lifts_the_floor(test, design):
    x, y = null_rows(np.random.default_rng(0), 640)
    pairs = 2 if (test, design.name) == ("hsic", "fourier") else 1
    for memory, length in [(1, 40 // pairs), (4, 64 if pairs == 1 else 40), (10, 80 // pairs)]:
        stated = prepared(test, x, y, design=design, memory=memory)
        assert (stated.path.group_size, stated.measure().floor) == (length, None)
    with pytest.raises(dkt.InputError, match="a run needs 400 rows"):
        prepared(test, x, y, design=design, memory=100)
