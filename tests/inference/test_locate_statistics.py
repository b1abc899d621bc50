"""The arithmetic of ``locate`` against naive oracles, and its error rates and power."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, signal, stats

import dkt
from dkt.inference import cell_signs
from dkt.kernels.distances import panels_of


def autoregressive(rng, shape, phi):
    steps = rng.normal(size=shape)
    steps[1:] *= np.sqrt(1 - phi**2)
    return signal.lfilter([1], [1, -phi], steps, axis=0)


def paired_mmd(x, y, kernel):
    core = kernel(x[:, None], x) + kernel(y[:, None], y) - 2 * kernel(x[:, None], y)
    return core[~np.eye(len(x), dtype=bool)].mean()


def test_the_effect_size_is_the_squared_mmd_under_the_stated_kernel(rng):
    x, y = rng.uniform(size=(2, 60, 4))
    y = y * [1, 3, 1, 1] + [0, -1, 0.7, 0]
    x[:20, 3] = y[-3:, 3] = np.nan
    found = dkt.locate(x, y, paired=True, order="independent", rng=0)
    for column, bandwidth in enumerate(found["bandwidth"].values):

        def kernel(a, b, bandwidth=bandwidth):
            return np.nan_to_num(np.exp(-(((a - b) / bandwidth) ** 2))) + np.isnan(a) * np.isnan(b)

        expected = paired_mmd(x[:, column], y[:, column], kernel)
        assert_allclose(found["effect_size"][column], expected, rtol=0.005, atol=3e-4)


def test_the_effect_size_of_a_category_is_that_of_the_matching_kernel(rng):
    x, y = rng.choice(list("abcde"), 60), rng.choice(list("abfg"), 60)
    frames = (pd.DataFrame({"level": values}) for values in (x, y))
    found = dkt.locate(*frames, paired=True, order="independent", rng=0)
    assert_allclose(found["effect_size"], paired_mmd(x, y, lambda a, b: 1.0 * (a == b)))


def test_effect_sizes_agree_between_cells_and_with_the_closed_form(rng):
    scales = np.geomspace(1e-3, 1e3, 8)
    x, y = rng.normal(size=(2, 50_000, 8))
    found = dkt.locate(x * scales, (y + 1) * scales, rng=0)
    variance = 1.25  # of the pooled rows
    exact = 2 * np.sqrt(variance / (variance + 2)) * (1 - np.exp(-0.5 / (variance + 2)))
    assert_allclose(found["effect_size"], exact, rtol=0.04)
    assert_allclose(found["bandwidth"], np.sqrt(2 * variance) * scales, rtol=0.02)


def test_resampling_matches_least_squares(rng):
    differences, signs = rng.normal(size=(5, 6, 32)) + 0.2, cell_signs.draw_signs(32, 300, rng)

    def tail(cell, vector):
        tails = []
        for k in (1, 2, 4, 6):
            fitted = cell[:k].T @ np.linalg.lstsq(cell[:k].T, vector)[0]
            tails.append(stats.beta.sf(fitted @ fitted / (vector @ vector), k / 2, (32 - k) / 2))
        return min(tails)

    observed = np.array([tail(cell, np.ones(32)) for cell in differences])
    null = np.array([[tail(cell, e) for e in signs.T.astype(float)] for cell in differences])
    basis, maps, ranks = cell_signs.orthonormal(differences, 16)
    reached, maxima = cell_signs.resample_cells(
        basis, cell_signs.view_ranks(ranks), observed, panels_of(signs.T), 300
    )
    assert_array_equal(reached, (null <= observed[:, None]).sum(axis=1))
    assert_allclose(cell_signs.smallest_tails(maxima, 32), null.min(axis=0), rtol=2e-3)

    terms, _ = cell_signs.about_the_mean(basis.sum(axis=2) / np.sqrt(32), maps)
    for cell, own in zip(differences, terms, strict=True):
        mean = cell.mean(axis=1)
        assert_allclose(own.sum(), mean @ np.linalg.solve(np.cov(cell, bias=True), mean))


def test_shared_signs_make_copies_of_a_column_count_once(rng):
    x, y = rng.normal(size=(2, 1000, 1))
    found = dkt.locate(np.tile(x, 50), np.tile(y, 50) + 0.1, order="independent", rng=0)
    assert 0.001 < found["pvalue"][0] < 0.5
    assert_allclose(found["pvalue_adjusted"], found["pvalue"], atol=0.002)


def test_changes_of_mean_scale_and_shape_are_found(rng):
    x, y = rng.normal(size=(2, 4000, 40))
    y[:, 0] += 0.2
    y[:, 1] *= 1.15
    y[:, 2] = rng.uniform(-1, 1, 4000) * np.sqrt(3)
    y[:, 3] = (rng.gamma(6, size=4000) - 6) / np.sqrt(6)
    assert np.flatnonzero(dkt.locate(x, y, rng=0)["reject"]).tolist() == [0, 1, 2, 3]


def test_false_discovery_control_resolves_one_cell_among_thousands(rng):
    x, y = rng.normal(size=(2, 128, 3000))
    y[:, 7] += 1.5
    found = dkt.locate(x, y, correction="fdr", n_resamples=99, rng=0)
    assert np.flatnonzero(found["reject"]).tolist() == [7]
    assert_allclose(found["pvalue_adjusted"], stats.false_discovery_control(found["pvalue"]))


def test_the_family_wise_rate_holds_in_space_and_time_with_some_very_slow_cells(rng):
    def draw():
        values = ndimage.gaussian_filter1d(autoregressive(rng, (512, 24), 0.5), 1.5, mode="wrap")
        slow = [autoregressive(rng, (512, 1), phi) for phi in (0.9, 0.99, 0.9999)]
        return np.hstack([values, *slow])

    alarms = [dkt.locate(draw(), draw(), n_resamples=199, rng=i).n_rejected for i in range(150)]
    assert np.count_nonzero(alarms) <= stats.binom.ppf(0.99, 150, 0.05)


@pytest.mark.parametrize(
    ("sizes", "draw"),
    [
        ((256, 256), lambda rng, shape: rng.normal(size=shape)),
        ((256, 256), lambda rng, shape: autoregressive(rng, shape, 0.7)),
        ((256, 256), lambda rng, shape: np.sort(rng.normal(size=shape), axis=0)),
        ((20, 20), lambda rng, shape: rng.exponential(size=shape)),
        ((64, 3000), lambda rng, shape: rng.random(shape) < 0.01),
    ],
    ids=["independent", "autoregressive", "sorted", "few rows", "sparse and unequal"],
)
def test_pvalues_hold_their_level(rng, sizes, draw):
    pvalues = dkt.locate(*(draw(rng, (rows, 2000)) for rows in sizes), rng=0)["pvalue"]
    for level in (0.05, 0.002):
        assert (pvalues <= level).sum() <= stats.binom.ppf(0.99, 2000, level)


def test_groups_are_the_unit(rng):
    labels = rng.permutation(np.arange(2000) % 40)
    x, y = rng.normal(size=(2, 2000, 50)) + rng.normal(size=(2, 40, 50))[:, labels]
    y[:, 0] += 2
    assert dkt.locate(x, y, rng=0).n_rejected > 25
    found = dkt.locate(x, y, groups=(labels, labels + 40), rng=0)
    assert np.flatnonzero(found["reject"]).tolist() == [0]


def test_pairing_cancels_what_the_samples_share(rng):
    shared = autoregressive(rng, (2000, 5), 0.95)
    x, y = shared + 0.1 * rng.normal(size=(2, 2000, 5))
    y[:, 2] += 0.05
    assert dkt.locate(x, y, rng=0).n_rejected == 0
    assert np.flatnonzero(dkt.locate(x, y, paired=True, rng=0)["reject"]).tolist() == [2]


@pytest.mark.parametrize("share", [0.01, 0.03, 0.1, 0.5])
def test_a_late_gross_change_is_never_no_difference(rng, share):
    x, y = rng.normal(size=(2, 8192, 20))
    y[-int(share * 8192) :, 4] += 10
    found = dkt.locate(x, y, rng=0)
    assert np.flatnonzero(found["reject"] | found["inconclusive"]).tolist() == [4]
    assert found["reject"][4] or share < 0.5


def test_sorted_rows_that_differ_are_inconclusive_until_their_order_is_set_aside(rng):
    x, y = np.sort(rng.normal(size=(2, 4000, 1)), axis=1)
    assert dkt.locate(x, y, rng=0).verdict == "no difference"
    assert dkt.locate(x, y + 0.5, rng=0).verdict == "inconclusive"
    assert dkt.locate(x, y + 0.5, order="independent", rng=0).verdict == "difference"


def growing(rows, share):
    """From 0 to 1 over the last ``share`` of the rows."""
    return np.clip(np.linspace(1 - 1 / share, 1, rows), 0, None)[:, None]


@pytest.mark.parametrize(
    ("rows", "share", "end", "paired"),
    [(100, 1, 3, True), (100, 1, 3, False), (2048, 0.3, 2.5, True), (2048, 0.3, 2.5, False)],
)
def test_a_growing_difference_is_never_no_difference(rng, rows, share, end, paired):
    x, y = rng.normal(size=(2, rows, 200)) + paired * 10 * rng.normal(size=(rows, 200))
    y[:, :150] += end * growing(rows, share)
    found = dkt.locate(x, y, paired=paired, rng=0)
    assert np.flatnonzero(found["reject"] | found["inconclusive"]).tolist() == list(range(150))
    assert found.verdict != "no difference"


def test_rare_events_that_grow_common_in_both_samples_but_unequally_are_not_missed(rng):
    x, y = rng.random((2, 50_000, 10)) < 0.002 + growing(50_000, 0.2) * [[[0.06]], [[0.12]]]
    found = dkt.locate(x, y, rng=0)
    assert (found["reject"] | found["inconclusive"]).all()


@pytest.mark.parametrize(
    ("sizes", "paired"), [((100, 100), True), ((100, 100), False), ((64, 2000), False)]
)
def test_independent_rows_leave_no_doubt(rng, sizes, paired):
    x, y = (rng.lognormal(size=(rows, 2000)) for rows in sizes)
    assert dkt.locate(x, y, paired=paired, rng=0).n_inconclusive == 0


@pytest.mark.parametrize("stretches", [100, 10, 1])
def test_a_slow_field_raises_few_alarms(rng, stretches):
    phi, alarms = (1024 - stretches) / (1024 + stretches), 0
    for seed in range(20):
        x, y = (autoregressive(rng, (1024, 64), phi) for _ in range(2))
        alarms += dkt.locate(x, y, n_resamples=199, rng=seed).n_rejected > 0
    assert alarms <= 3


def test_a_slow_cell_silences_only_itself(rng):
    x, y = rng.normal(size=(2, 2000, 6))
    y[:, 5] += 0.2
    steady = dkt.locate(x, y, rng=0)
    x[:, 0], y[:, 0] = np.split(rng.normal(size=4000).cumsum(), 2)
    found = dkt.locate(x, y, rng=0)
    assert np.flatnonzero(found["reject"]).tolist() == [5]
    assert_allclose(found["pvalue"][1:], steady["pvalue"][1:])
    assert found["n_groups"][0] < 8 and (found["n_groups"][1:] == 64).all()


@pytest.mark.parametrize("rows", [1024, 300])
def test_power_does_not_fall_as_a_shift_grows_under_a_season(rng, rows):
    x, y = (
        rng.normal(size=(n, 12)) + 3 * np.sin(np.linspace(0, 6, n))[:, None] for n in (1024, rows)
    )
    counts = [dkt.locate(x, y + shift, rng=0).n_rejected for shift in 10.0 ** np.arange(7)]
    assert counts == sorted(counts) and counts[-1] == 12


def test_a_stated_memory_finds_a_growing_difference_and_holds_the_level(rng):
    x, y = ndimage.uniform_filter1d(rng.normal(size=(2, 200, 400)), 6, axis=1, mode="wrap")
    y[:, :40] += 3 * growing(200, 1)
    assert not dkt.locate(x, y, paired=True, rng=0)["reject"].any()
    found = dkt.locate(x, y, paired=True, memory=5, rng=0)
    assert np.flatnonzero(found["reject"]).tolist() == list(range(40))
    assert (found["pvalue"][40:] <= 0.05).mean() < 0.075 and found.memory == 5


def test_an_inconclusive_result_gives_its_reason_its_cells_and_a_remedy_that_works(rng):
    x, y = (pd.DataFrame(rng.normal(size=(4096, 3)), columns=list("abc")) for _ in range(2))
    burst, trend = y.copy(), y.copy()
    burst.loc[4000:, "b"] += 10
    trend["c"] += 3 * growing(4096, 0.5)[:, 0]
    for changed, words, remedy in (
        (burst, r"In 1 column \(b\) one stretch.*order='independent'", {"order": "independent"}),
        (trend, r"In 1 column \(c\) .* wander.*Give memory", {"memory": 10}),
    ):
        (note,) = dkt.locate(x, changed, rng=0).notes
        assert re.match(words, note)
        assert dkt.locate(x, changed, rng=0, **remedy).n_rejected == 1


@pytest.mark.parametrize("step", [2e-4, 1e-2])
def test_repeated_values_do_not_differ_from_their_rounded_copy(rng, step):
    x = np.resize(rng.normal(size=(12, 200)), (54, 200))
    assert dkt.locate(x, step * np.round(x / step), paired=True, rng=0).n_rejected == 0
    x = rng.normal(size=x.shape)
    assert dkt.locate(x, x + step, paired=True, rng=0).n_rejected == 200


@pytest.mark.filterwarnings("ignore")
def test_climate_fields():
    folder = Path(pytest.importorskip("iris_sample_data").path)
    high, low = (
        xr.load_dataset(folder / f"{name}_north_america.nc").air_temperature[-100:]
        for name in ("A1B", "E1")
    )
    assert dkt.locate(high, low, paired=True, memory=5, correction="fdr", rng=0).n_rejected >= 1700
    sea = xr.load_dataset(folder / "ostia_monthly.nc").surface_temperature
    step = float(sea.max() - sea.min()) / 65534
    packed = ((sea - sea.min()) / step).round() * step + sea.min()
    assert dkt.locate(sea, packed, paired=True, rng=0).verdict == "no difference"
