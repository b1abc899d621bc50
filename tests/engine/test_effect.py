"""The effect size's arithmetic, its stated kernel and scales, and the rows that it rests on."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dkt
from benchmarks.intervals import true_hsic, true_ksd, true_mmd
from benchmarks.stages import posed
from dkt.engine.subsample import subsample_size
from dkt.execute import execute
from dkt.inference.effect import Effect, Noise
from tests import naive

ALL_PAIRS = {"order": "independent", "rng": 0}  # with a run for each row, no pair is left out


@pytest.fixture
def xy(rng):
    x, y = rng.normal(size=(2, 6000, 3))
    return x, y + np.array([0.5, 0, 0])


def test_mmd_is_the_u_statistic_under_the_stated_kernel(xy):
    x, y = xy[0][:60] * [1, 10, 100], xy[1][:45] * [1, 10, 100]
    result = dkt.mmd_test(x, y, **ALL_PAIRS)
    scales = result.scales["x"]
    assert_allclose(scales, np.vstack([x, y]).std(axis=0), rtol=1e-9)
    assert result.effect.kernels[0].bandwidth == np.sqrt(6)
    expected = naive.mmd(x / scales, y / scales, "gaussian", np.sqrt(6))
    assert_allclose(result.effect_size, expected, rtol=1e-4)


def test_hsic_is_the_fourth_order_u_statistic(xy):
    x, y = xy[0][:19], xy[0][:19, :1] + xy[1][:19, :1]
    result = dkt.hsic_test(x, y, scales=(2.0, 3.0), **ALL_PAIRS)
    expected = naive.hsic(x / 2, y / 3, "gaussian", (np.sqrt(6), np.sqrt(2)))
    assert_allclose(result.effect_size, expected, rtol=1e-4)


@pytest.mark.parametrize("stored", [False, True])
def test_ksd_carries_the_score_through_the_scales(xy, stored):
    x, scales = xy[1][:80], np.array([1.0, 2.0, 0.5])
    result = dkt.ksd_test(x, -x if stored else np.negative, scales=scales, **ALL_PAIRS)
    expected = naive.mean(naive.stein_core(x / scales, -x * scales, "imq", np.sqrt(6)))
    assert_allclose(result.effect_size, expected, rtol=1e-3)


def test_one_sample_mmd_matches_the_closed_form(xy):
    x = xy[1][:80, :2]
    result = dkt.mmd_test(x, dkt.Gaussian([0, 0], 1), scales=2, **ALL_PAIRS)
    core = naive.gaussian_model_core(x, np.zeros(2), np.eye(2), 2 * 2.0)
    assert_allclose(result.effect_size, naive.mean(core), rtol=1e-4)


@pytest.mark.parametrize("unit", [1, 1e-20])
def test_a_single_named_kernel_is_the_stated_one(xy, unit):
    x, y = xy[0][:60], xy[1][:60]
    result = dkt.mmd_test(x * unit, y * unit, kernel="laplace", bandwidth=3 * unit, **ALL_PAIRS)
    assert_allclose(result.effect_size, naive.mmd(x, y, "laplace", 3), rtol=1e-4)
    assert_array_equal(result.scales["x"], 1)


def test_pairs_within_a_group_are_left_out(xy):
    x, y, labels = xy[0][:120], xy[1][:120], np.arange(120) % 12
    result = dkt.mmd_test(x, y, groups=labels, scales=1, rng=0)
    core = naive.mmd_core(x, y, "gaussian", np.sqrt(6))
    assert_allclose(result.effect_size, core[labels[:, None] != labels].mean(), rtol=1e-4)


def test_paired_rows_cancel_what_they_share(rng):
    trend = np.linspace(-3, 3, 4000)[:, None]
    x, y = trend + 0.1 * rng.normal(size=(2, 4000, 1))
    assert dkt.mmd_test(x, y, paired=True, rng=0).confidence_interval().high < 1e-4
    assert dkt.mmd_test(x, y, rng=0).confidence_interval().high > 1e-2


@pytest.mark.parametrize(
    "design", ["fourier", "block", "random", "diagonal", "linear", "cross", "complete", "thinned"]
)
def test_the_design_does_not_change_the_effect_size(xy, design):
    x, y = xy[0][:2501], xy[1][:1777]
    expected = dkt.mmd_test(x, y, rng=1)
    found = dkt.mmd_test(x, y, design=design, rng=1)
    assert found.confidence_interval() == expected.confidence_interval()


@pytest.mark.parametrize("test", [dkt.mmd_test, dkt.hsic_test, dkt.ksd_test])
def test_chunks_do_not_change_the_effect_size(rng, test):
    x, y = rng.normal(size=(2, 40_001, 2))
    chunked = test(da.from_array(x, (3001, 1)), da.from_array(y, (7000, 2)), rng=2)
    assert chunked.confidence_interval() == test(x, y, rng=2).confidence_interval()


def test_the_row_that_a_design_skips_is_still_kept(xy):
    x, y = xy[0][:1001], xy[1][:1001]
    assert dkt.hsic_test(x, y, rng=0).effect.n_rows == (1001,)


def test_the_subsample_needs_no_second_read(rng, monkeypatch):
    x, y = rng.normal(size=(2, 50_000, 2))
    seen = []

    def watching(work, **how):
        if work.name != "pilot":
            seen.extend(r.stop - r.start for c in work.calls for part in c.reads for r in part)
        return execute(work, **how)

    monkeypatch.setattr("dkt.engine.driver.execute", watching)
    result = dkt.mmd_test(x, y, rng=0)
    assert sum(seen) == 100_000
    assert result.effect.n_rows == (2048, 2048)


def test_the_subsample_is_bounded_in_rows_and_bytes():
    def size(n_rows, width, tolerance=None):
        x = da.zeros((n_rows, width), chunks=(n_rows // 4, -1), dtype="f4")
        return subsample_size(posed("mmd", x, x, tolerance=tolerance))

    assert [size(n, 4) for n in (100, 10**5, 2 * 10**6, 10**11)] == [200, 4096, 6000, 32_768]
    assert [size(10**6, 4, tolerance) for tolerance in (0.1, 0.01, 1e-9)] == [8485, 10_000, 65_536]
    assert size(10**7, 512) == size(10**11, 512) == 2**24 // 2048
    assert size(10**6, 10**5, 1e-9) * 4 * 10**5 <= 2**26


def test_large_samples_recover_the_closed_forms(rng):
    x, y = rng.normal(size=(2, 20_000, 1))
    options = {"scales": 1, "tolerance": 0.01, "rng": 0}
    for result, truth in [
        (dkt.mmd_test(x, y + 1, **options), true_mmd(1, 1)),
        (dkt.hsic_test(x, 0.8 * x + 0.6 * y, **options), true_hsic(0.8)),
        (dkt.ksd_test(x + 1, np.negative, **options), true_ksd(1, 1)),
    ]:
        low, high = result.confidence_interval(0.99)
        assert 0.8 * truth < low < truth < high < 1.2 * truth


def test_units_do_not_matter_unless_scales_are_pinned(xy):
    x, y = xy
    first = dkt.mmd_test(x, y, rng=0)
    rescaled = dkt.mmd_test(x * 1e-6 + 1, y * 1e-6 + 1, rng=0)
    assert_allclose(rescaled.effect_size, first.effect_size, rtol=1e-4)
    pinned = dkt.mmd_test(x / 4, y / 4, scales=first, rng=0)
    assert pinned.scales == first.scales
    assert pinned.effect_size < first.effect_size / 4


def test_every_way_to_pin_scales_agrees(xy, rng):
    levels = rng.choice(["p", "q", "r"], 6000)
    x, y = (pd.DataFrame(a, columns=["a", "b", "c"]).assign(k=levels, one=1.0) for a in xy)
    first = dkt.mmd_test(x, y, rng=0)
    assert first.scales["one"] == 0
    shuffled = ["k", "one", "c", "a", "b"]
    for scales in (first, first.scales, json.loads(first.to_json())["scales"]):
        for names in (x.columns, shuffled):
            again = dkt.mmd_test(x[names], y[names], scales=scales, rng=0)
            assert_allclose(again.effect_size, first.effect_size, rtol=1e-4)
    numeric = ["a", "b", "c"]
    by_series = dkt.mmd_test(x[numeric], y[numeric], scales=x[numeric[::-1]].std(), rng=0)
    assert_allclose(list(by_series.scales.values()), x[numeric].std())


def test_pinned_scales_outlast_gaps_that_come_and_go_among_dates(xy):
    x, y = (pd.DataFrame(a, columns=["a", "b", "c"]).assign(day=pd.Timestamp("2024")) for a in xy)
    x.loc[::7, "a"], gappy = np.nan, y.assign(day=y.day.mask(y.index % 2 == 0))
    first = dkt.mmd_test(x, y, rng=0)
    for scales in (first, dict(first.scales), list(first.scales.values())):
        second = dkt.mmd_test(x, gappy, scales=scales, rng=0)
        assert dict(second.scales) == pytest.approx({**first.scales, "day (gaps)": 1})
        assert second.effect_size > first.effect_size
    second = dkt.mmd_test(x, gappy, scales=first, rng=0)
    assert dkt.mmd_test(x, y, scales=second, rng=0).effect_size == first.effect_size


def test_hsic_and_sketches_pin_their_scales(xy):
    x, y = xy
    first = dkt.hsic_test(x, y[:, 0], rng=0)
    assert dkt.hsic_test(2 * x, y[:, 1], scales=first, rng=0).scales == first.scales
    reference = dkt.sketch(x, rng=0)
    assert dkt.mmd_test(3 * x, y, scales=reference, rng=0).scales == reference.scales


@pytest.mark.parametrize("scales", [-1, np.nan, [1, 2], "wide", {"a": 1, "b": 1}, object()])
def test_bad_scales_are_refused_before_any_read(scales):
    def unreadable(block):
        raise AssertionError("the rows were read")

    x = da.zeros((100, 3)).map_blocks(unreadable, meta=np.zeros((0, 0)))
    with pytest.raises(dkt.InputError, match="scales"):
        dkt.mmd_test(x, x, scales=scales)


@pytest.mark.parametrize("tolerance", [-0.1, np.nan, np.inf, "0.1", True, False])
def test_bad_tolerances_are_refused(xy, tolerance):
    with pytest.raises(dkt.InputError, match="tolerance"):
        dkt.mmd_test(*xy, tolerance=tolerance)


def test_a_tolerance_decides_the_verdict(xy):
    plain = dkt.mmd_test(*xy, tolerance=0, rng=0)
    below, above = (dkt.mmd_test(*xy, tolerance=t, rng=0) for t in (0.005, 0.1))
    assert plain.pvalue == dkt.mmd_test(*xy, rng=0).pvalue
    assert (below.verdict, above.verdict) == ("difference", "no difference")
    assert below.statistic == below.effect_size and below.pvalue == below.effect.pvalue(0.005)
    assert_allclose(above.null_distribution.mean(), 0.1, rtol=0.01)


def test_a_tolerance_too_fine_to_measure_is_inconclusive(rng):
    x, y = rng.normal(size=(2, 3000, 2))
    y[:, 0] = np.sign(y[:, 0])  # the same mean and variance, past which a wide kernel barely sees
    result = dkt.mmd_test(x, y, tolerance=1e-7, scales=10, rng=0)
    assert result.verdict == "inconclusive"
    assert "too uncertain" in str(result)


def test_a_gross_late_shift_is_never_within_tolerance(xy):
    x, y = xy[0], xy[0][::-1].copy()
    for share in (0.03, 0.1):
        y[-int(share * 6000) :] += 10
        assert dkt.mmd_test(x, y, tolerance=1e-4, rng=0).verdict != "no difference"


@pytest.mark.parametrize("shift", [0, 1])
def test_sorted_rows_are_described_as_they_stand(rng, shift):
    x, y = np.sort(rng.normal(size=(2, 8000)))
    ordered = dkt.mmd_test(x, y + shift, scales=1, rng=0)
    assert ordered.effect_size == pytest.approx(true_mmd(1, shift), rel=0.1, abs=0.002)
    assert ordered.confidence_interval().low == 0  # the trend might be a slow process's chance
    options = {"scales": 1, "order": "independent"}
    ends = [dkt.mmd_test(x, y + shift, **options, rng=i).confidence_interval() for i in range(20)]
    assert sum(high - 0.1 < low <= true_mmd(1, shift) < high for low, high in ends) >= 17


def test_constant_and_tiny_inputs_give_honest_intervals():
    constant = dkt.mmd_test(np.ones(500), np.ones(500), rng=0)
    low, high = constant.confidence_interval()
    assert abs(constant.effect_size) < 1e-12 and low == 0
    assert high > 2 * (3 / 500) ** 2  # three rows in 500 could have gone unseen
    tiny = dkt.mmd_test([0.0, 1.0], np.arange(60.0), **ALL_PAIRS)
    assert tiny.confidence_interval().high > 0.5


def test_intervals_stay_within_the_range_of_the_size(rng):
    walk, noise = np.sort(rng.normal(size=(2, 600)))
    results = [
        (dkt.mmd_test(walk, noise + 3, rng=0), 2),
        (dkt.mmd_test([0.0, 1.0], np.arange(60.0), **ALL_PAIRS), 2),
        (dkt.mmd_test(dkt.sketch(walk, rng=0), noise + 3, rng=0), 2),
        (dkt.hsic_test(walk, noise, rng=0), 0.25),
    ]
    for result, largest in results:
        assert result.confidence_interval(1 - 1e-9) == (0, largest)


@pytest.mark.parametrize("level", [0, 1, 95, "0.9", np.nan])
def test_bad_levels_are_refused(level):
    with pytest.raises(dkt.InputError, match="level"):
        Effect(0.0, (), (), (), Noise(1, 1, 1, 9)).interval(level)


@given(
    estimate=st.floats(-1e-3, 2),
    along=st.floats(1e-9, 1e-2),
    spread=st.floats(1e-9, 1e-2),
    peak=st.floats(1 / 8, 1),
    freedom=st.floats(5, 200),
)
def test_intervals_nest_and_agree_with_pvalues(estimate, along, spread, peak, freedom):
    effect = Effect(estimate, (), (), (), Noise(along, spread**2, peak * spread**3, freedom))
    narrow, wide = effect.interval(0.9), effect.interval(0.99)
    assert 0 <= wide.low <= narrow.low <= max(estimate, 0) < narrow.high < wide.high
    if narrow.low > 0:
        assert effect.pvalue(narrow.low) == pytest.approx(0.05, rel=1e-3)
    else:
        assert effect.pvalue(0.0) >= 0.05 - 1e-9
