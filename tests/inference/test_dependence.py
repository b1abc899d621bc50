"""The model of the long-run variance, on series whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from dkt.inference.dependence import LongRun, Series, Spectrum, pooled_evidence, shows_dependence
from dkt.inference.peaks import Peak
from dkt.inference.runs import Units
from dkt.inference.signs import Contrast
from dkt.inference.widening import Dependence

RUNS, LENGTH = 128, 4
ROWS = RUNS * LENGTH
COUNTS = np.full(RUNS, float(LENGTH))


def white(rng, count):
    return rng.standard_normal((ROWS, count))


def autoregressive(stretches):
    def draw(rng, count):
        correlation, steps = (ROWS - stretches) / (ROWS + stretches), white(rng, count)
        steps[1:] *= np.sqrt(1 - correlation**2)
        return lfilter([1], [1, -correlation], steps, axis=0)

    return draw


def walk(rng, count):
    return white(rng, count).cumsum(axis=0)


def fractional(rng, count):
    lags = np.abs(np.arange(ROWS)[:, None] - np.arange(ROWS))
    covariance = ((lags + 1) ** 1.4 + np.abs(lags - 1) ** 1.4) / 2 - lags**1.4
    return np.linalg.cholesky(covariance) @ white(rng, count)


def season(rng, count):
    phases = np.arange(ROWS)[:, None] / 70 + rng.random(count)
    return 3 * np.sin(2 * np.pi * phases) + white(rng, count)


def run_sums(rows):
    return rows.reshape(RUNS, LENGTH, -1).sum(axis=1)


def spectrum_of(rows):
    return Spectrum.of_features([Series(run_sums(rows), COUNTS)])


def rejections(rows, **options):
    return LongRun(spectrum_of(rows), **options).scores(rows.mean(axis=0)) > 1.96


@pytest.mark.parametrize(
    ("draw", "most"),
    [
        (white, 0.06),
        (autoregressive(100), 0.06),
        (autoregressive(10), 0.06),
        (autoregressive(1), 0.07),
        (walk, 0.07),
        (season, 0.06),
        (fractional, 0.10),
    ],
)
def test_the_level_holds(rng, draw, most):
    assert rejections(draw(rng, 3000)).mean() <= most


def test_a_shared_prior_wins_back_the_power_of_a_known_variance(rng):
    rows = white(rng, 2000) + 2.8 / np.sqrt(ROWS)  # power 0.80, were the variance known
    assert rejections(rows).mean() + 0.03 < rejections(rows, share=True).mean()
    assert rejections(rows, share=True).mean() > 0.76


def test_a_slow_feature_silences_only_itself(rng):
    rows = np.hstack([walk(rng, 500), white(rng, 500) + 4 / np.sqrt(ROWS)])
    found = rejections(rows, share=True)
    assert found[:500].mean() < 0.08
    assert found[500:].mean() > 0.93
    lasting = LongRun(spectrum_of(rows), share=True).lasting > 0.5
    assert lasting[:500].mean() > 0.95
    assert lasting[500:].mean() < 0.01


def test_the_variance_is_that_of_the_mean(rng):
    found = LongRun(spectrum_of(autoregressive(64)(rng, 500)), share=True).variance
    assert 0.95 < 64 * np.median(found) < 1.3  # it errs high, since a tail may go on rising


def test_a_stated_memory_holds_the_level_and_overrides_a_trend(rng):
    average = lfilter(np.ones(20), 1, rng.standard_normal((ROWS + 20, 3000)), axis=0)[20:]
    assert 0.03 < rejections(average, memory=20 / LENGTH).mean() < 0.075
    growing = white(rng, 200) + np.linspace(0, 3, ROWS)[:, None]
    assert rejections(growing).mean() < 0.5
    assert rejections(growing, memory=1).all()


def test_a_view_is_judged_as_its_features_are(rng):
    samples = [run_sums(walk(rng, 1)) for _ in range(2)]
    view = Spectrum.of_grams([Series((sums @ sums.T)[None], COUNTS) for sums in samples])
    feature = Spectrum.of_features([Series(sums, COUNTS) for sums in samples])
    assert_allclose(view.energy, feature.energy, rtol=1e-6)


@pytest.mark.parametrize("draw", [autoregressive(100), autoregressive(3)])
def test_draws_cover_the_squared_mean_of_a_view(rng, draw):
    rows = draw(rng, 400 * 6)
    sums = run_sums(rows).reshape(RUNS, 400, 6).transpose(1, 0, 2)
    spectrum = Spectrum.of_grams([Series(sums @ sums.transpose(0, 2, 1), COUNTS)])
    squared = (rows.mean(axis=0) ** 2).reshape(400, 6).sum(axis=1)
    pvalues = (LongRun(spectrum.tempered()).draw(200, rng) >= squared[:, None]).mean(axis=1)
    assert (pvalues < 0.05).mean() < 0.07
    assert (pvalues < 0.5).mean() > 0.15


@pytest.mark.parametrize("n_runs", [8, 20, 64, 128, 512])
def test_independent_runs_seldom_show_dependence(rng, n_runs):
    counts = rng.integers(1, 4, n_runs).astype(float)
    sums = rng.standard_normal((n_runs, 2000)) * np.sqrt(counts)[:, None] + 5 * counts[:, None]
    evidence = Spectrum.of_features([Series(sums, counts)]).evidence()
    assert np.mean([shows_dependence(each, n_runs) for each in evidence]) < 0.15


def test_a_stretch_set_apart_is_not_dependence(rng):
    sums = run_sums(white(rng, 5))
    sums[100:] += 20
    assert pooled_evidence(Spectrum.of_features([Series(sums, COUNTS)])) > 20
    assert pooled_evidence(Spectrum.of_features([Series(sums, COUNTS, slice(100, None))])) < 2


def test_a_constant_shows_nothing():
    spectrum = Spectrum.of_features([Series(np.outer(COUNTS, [0, 0.1]), COUNTS)], floor=1e-20)
    assert not shows_dependence(pooled_evidence(spectrum), RUNS)
    assert np.isfinite(LongRun(spectrum, share=True).scores(np.array([0, 0.1]))).all()


def seen_in(features):
    runs = Units(COUNTS, (RUNS,)).without_views()
    return Dependence(replace(runs, peaks=(features,)), paired=False)


def test_thousands_of_sparse_counts_are_not_taken_for_dependence(rng):
    found = [seen_in(rng.poisson(0.06, (RUNS, 4000)) - 0.06).found for _ in range(10)]
    assert sum(found) <= 2


def test_one_slow_feature_among_thousands_is_seen_and_silenced_alone(rng):
    rows = white(rng, 3000)
    rows[:, 1234] = walk(rng, 1)[:, 0] / 10
    rows[:, 77] += 7 / np.sqrt(ROWS)
    seen = seen_in(run_sums(rows))
    assert seen.found
    slowest = seen.features(run_sums(rows)).slowest()
    assert slowest[1234] and slowest.sum() < 10
    observed = Contrast(*[None] * 3, peaks=[Peak(None)])
    (peak,) = seen.with_ceilings(observed).peaks
    assert peak.ceiling[1234] < 3 and peak.ceiling[77] > 5


def test_the_plain_variance_is_that_of_the_deviations(rng):
    counts = rng.integers(1, 5, RUNS).astype(float)
    series = Series(rng.normal(size=(RUNS, 3)) + 9 * counts[:, None], counts, slice(5, 40))
    expected = series.deviations().sum(axis=0) / (counts.sum() ** 2 - counts @ counts)
    assert_allclose(series.plain_variance(), expected)
