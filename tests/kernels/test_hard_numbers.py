"""Inputs on which other tools go wrong."""

import numpy as np
import pandas as pd
import pytest

import dkt

DESIGNS = ["nystrom", "block", "random", "complete"]


@pytest.fixture
def pair(rng):
    return rng.normal(size=(600, 3)), rng.normal(size=(600, 3)) + np.array([0.15, 0, 0])


@pytest.mark.parametrize("design", DESIGNS)
def test_the_smallest_pvalue_is_the_floor(pair, design):
    result = dkt.mmd_test(pair[0], pair[1] + 100, n_resamples=99, design=design, rng=0)
    assert result.pvalue == 0.01
    assert "the least possible" in str(result)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (600, {"n_resamples": 10}),
        (600, {"n_resamples": 50, "combine": "bonferroni"}),
        (3, {}),
        (5, {"design": "block"}),
        (5, {"combine": "bonferroni"}),
        (8, {"design": "linear"}),
        (600, {"groups": np.arange(600) % 4}),
    ],
)
def test_a_test_that_could_never_reject_is_refused(pair, rows, options):
    with pytest.raises(dkt.InputError, match="never reject"):
        dkt.mmd_test(pair[0][:rows], pair[1][:rows], **options)


def test_a_small_alpha_gets_enough_resamples(pair):
    assert dkt.mmd_test(pair[0], pair[1] + 1, alpha=1e-3, design=dkt.Nystrom(16)).reject


def test_ties_count():
    for seed in range(10):
        assert dkt.mmd_test([0, 1, 2, 3], [0, 1, 2, 3], rng=seed).pvalue == 1


@pytest.mark.parametrize("design", [*DESIGNS, "fourier", "thinned", "cross"])
@pytest.mark.parametrize("sizes", [(50, 50), (1001, 1001), (700, 3001)])
def test_constant_data(design, sizes):
    x, y = (np.full((n, 2), 0.1) for n in sizes)
    result = dkt.mmd_test(x, y, design=design, rng=0)
    assert (result.pvalue, result.verdict) == (1, "no difference")


@pytest.mark.parametrize("n", [40, 1500])
def test_a_constant_is_independent_of_everything(rng, n):
    result = dkt.hsic_test(rng.normal(size=n), np.full(n, 0.3), rng=0)
    assert (result.pvalue, result.verdict) == (1, "no difference")


@pytest.mark.parametrize("design", DESIGNS)
def test_a_sample_does_not_differ_from_itself(pair, design):
    assert dkt.mmd_test(pair[0], pair[0], design=design, paired=True, rng=0).pvalue == 1
    assert dkt.mmd_test(pair[0], pair[0], design=design, rng=0).verdict == "no difference"


def test_mostly_zeros_get_a_positive_bandwidth(rng):
    x = rng.permutation([0] * 90 + [1] * 10)
    result = dkt.mmd_test(x, 1 - x, bandwidth="median", rng=0)
    assert result.reject
    assert result.kernels[0].bandwidth > 0
    assert not dkt.mmd_test(x, rng.permutation(x), rng=0).reject


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e308])
@pytest.mark.parametrize("design", ["nystrom", "block"])
def test_an_infinity_is_refused_with_its_place(rng, value, design):
    x, y = rng.normal(size=(2, 30_000, 3))
    y[-1, 2] = value
    with pytest.raises(dkt.InputError, match=r"y has .* in row 29999, column 2\. Values must"):
        dkt.mmd_test(x, y, design=design)


def test_one_gap_goes_by_the_policy(rng):
    x, y = rng.normal(size=(2, 30_000, 3))
    whole = dkt.mmd_test(x, y, rng=0).pvalue
    y[-1, 2] = np.nan
    assert dkt.mmd_test(x, y, rng=0).pvalue == pytest.approx(whole, abs=0.01)
    assert dkt.mmd_test(x, y, nan_policy="omit").n_used == (30_000, 29_999)
    with pytest.raises(dkt.InputError, match="row 29999, column 2"):
        dkt.mmd_test(x, y, nan_policy="raise")
    with pytest.raises(dkt.InputError, match="no meaning"):
        dkt.ksd_test(y, np.negative)


def test_a_changed_rate_of_gaps_is_found(rng):
    def gappy(rate):
        return np.where(
            rng.random((8000, 4)) < [rate, 0, 0.3, 1], np.nan, rng.normal(size=(8000, 4))
        )

    assert dkt.mmd_test(gappy(0.02), gappy(0.04), rng=0).reject
    assert not dkt.mmd_test(gappy(0.02), gappy(0.02), rng=0).reject


@pytest.mark.parametrize(
    "bad",
    [
        [1.0],
        [],
        np.zeros((50, 2)),
        np.zeros((50, 0)),
        [[1, 2, 3], [4]],
        np.ones((50, 3), complex),
        np.full((50, 3), object()),
        None,
        3.0,
    ],
    ids=range(9),
)
def test_unusable_inputs_are_refused(pair, bad):
    with pytest.raises(dkt.InputError, match="y"):
        dkt.mmd_test(pair[0], bad)


def read_only(values):
    values = values.astype(np.float32)
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    "stored",
    [
        lambda a: a.astype(np.uint8),
        lambda a: a > 128,
        lambda a: a.astype(np.float16),
        lambda a: a.astype(">f4"),
        lambda a: a.astype(np.uint64),
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=1)[::-1, ::2],
        read_only,
    ],
)
def test_any_storage_acts_as_its_float64_copy(pair, stored):
    x, y = (stored((128 + 30 * a).clip(0, 255)) for a in pair)
    as_stored, copied = (
        dkt.mmd_test(x, y, rng=0),
        dkt.mmd_test(x.astype(float), y.astype(float), rng=0),
    )
    assert (as_stored.pvalue, as_stored.statistic) == (copied.pvalue, copied.statistic)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("offset", "factor"), [(1e9, 1), (0, 1e-6), (0, 1e100), (0, 1e-100)])
def test_units_do_not_matter(pair, offset, factor, standardize):
    plain = dkt.mmd_test(*pair, standardize=standardize, rng=0)
    moved = dkt.mmd_test(*(offset + factor * a for a in pair), standardize=standardize, rng=0)
    assert moved.pvalue == pytest.approx(plain.pvalue, abs=0.002)
    assert moved.statistic == pytest.approx(plain.statistic, rel=1e-3)


@pytest.mark.parametrize("n", [40, 3000])
@pytest.mark.parametrize("nuisance", ["large column", "near-constant column", "wild outlier"])
def test_a_nuisance_does_not_hide_a_difference(rng, nuisance, n):
    x, y = rng.normal(size=(2, n, 3))
    y[:, 0] += 12 / np.sqrt(n)
    if nuisance == "wild outlier":
        x[7] = 1e30
    for rows in (x, y):
        rows[:, 1] *= {"large column": 1e6, "near-constant column": 1e-13}.get(nuisance, 1)
        rows[:, 1] += 1
    assert dkt.mmd_test(x, y, rng=0).reject


def test_a_column_that_the_pilot_sees_as_constant_still_counts(rng):
    x, y = rng.normal(size=(2, 400_000, 2)).astype(np.float32)
    x[:, 1] = y[:, 1] = 0
    y[::5000, 1] = 1e-20
    assert dkt.mmd_test(x[:, 1], y[:, 1], rng=0).reject


def test_all_rows_of_a_much_larger_sample_count(rng):
    x, y = rng.normal(size=(100, 2)), rng.normal(size=(100_000, 2))
    y[100:] += 0.8
    result = dkt.mmd_test(x, y, rng=0)
    assert (result.reject, result.n_used) == (True, (100, 100_000))
    thinned = dkt.mmd_test(x, y, design=dkt.Block(), rng=0)
    assert (thinned.reject, thinned.n_used) == (True, (100, 100))
    assert "100,000" in str(thinned)


def test_ksd_needs_a_density_that_vanishes_at_its_edge(rng):
    x = rng.exponential(size=3000)
    assert dkt.ksd_test(x, -np.ones_like(x), rng=0).reject
    assert not dkt.ksd_test(np.log(x), lambda z: 1 - np.exp(z), rng=0).reject


@pytest.mark.parametrize(
    "score", [lambda rows: rows[:, :2], lambda rows: None, lambda rows: rows * np.nan]
)
def test_a_bad_score_is_refused(pair, score):
    with pytest.raises(dkt.InputError, match="score"):
        dkt.ksd_test(pair[0], score)


def test_two_precisions_of_the_same_values_do_not_differ(rng):
    x, y = rng.integers(5, size=(2, 3000, 2)) * 0.1
    expected = dkt.mmd_test(x.astype("f4"), y.astype("f4"), rng=0)
    assert not expected.reject
    assert dkt.mmd_test(x.astype("f4"), y, rng=0).pvalue == expected.pvalue
    assert not dkt.mmd_test(pd.DataFrame(x).astype({0: "f4"}), pd.DataFrame(y), rng=0).reject
