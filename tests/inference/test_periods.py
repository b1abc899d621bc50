import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from dkt.channels.period_features import Repeats
from dkt.inference import change_points
from dkt.inference.periods import Joint, Series, outlier_pvalues, periods_needed
from dkt.summaries.grouping import Batch


def test_the_joint_score_is_hotellings():
    values, new = np.random.default_rng(0).normal(size=(30, 4)), [3, 7, 11]
    a, b = values[new], np.delete(values, new, axis=0)
    gap, scatter = a.mean(axis=0) - b.mean(axis=0), 2 * np.cov(a.T) + 26 * np.cov(b.T)
    expected = 3 * 27 * gap @ np.linalg.solve(scatter, gap)
    assert_allclose(Joint.of(values, np.zeros(4)).scores(np.array([new])) ** 2, expected)


@pytest.mark.parametrize(("alpha", "new"), [(0.01, 1), (0.05, 1), (0.003, 1), (0.01, 3)])
def test_the_periods_needed_are_the_fewest(alpha, new):
    count = periods_needed(alpha, new)
    assert 1 / math.comb(count + new, new) <= alpha < 1 / math.comb(count - 1 + new, new)


@pytest.mark.parametrize("law", ["normal", "pareto", "cauchy"])
def test_no_tail_makes_periods_odd(law):
    rng = np.random.default_rng(0)
    draws = {"normal": rng.normal, "cauchy": rng.standard_cauchy}
    scores = np.abs(draws.get(law, lambda size: 1 + rng.pareto(2, size))(size=(1000, 100)))
    assert np.mean([outlier_pvalues(own, 10).min() <= 0.05 for own in scores]) < 0.065


def test_several_odd_periods_do_not_hide_each_other():
    scores = np.abs(np.random.default_rng(0).normal(size=100))
    scores[[5, 50, 70]] = 30
    assert np.flatnonzero(outlier_pvalues(scores, 10) < 0.01).tolist() == [5, 50, 70]


def test_a_step_is_as_long_as_its_cosines_say():
    spectra, step = change_points._spectra(12), (np.arange(12) >= 5) * 1.0
    cosines = np.sqrt(2 / 12) * np.cos(np.pi * np.outer(range(12), np.arange(12) + 0.5) / 12) @ step
    assert_allclose(spectra.lengths[:, 4], spectra.inverse @ cosines**2, rtol=1e-6)


@pytest.mark.parametrize(("memory", "noise"), [(0, 0), (0.9, 0), (0.9, 2), (1, 0), (1, 3)])
def test_slow_series_have_no_step_until_one_is_added(memory, noise):
    shocks, white = np.random.default_rng(0).normal(size=(2, 300, 160))
    series = (lfilter([1], [1, -memory], shocks) + noise * white)[:, 60:]
    assert np.mean(change_points.evidence(series)[0] <= np.log(0.05)) < 0.06
    logs, places = change_points.evidence(series[:20] + 10 * (1 + noise) * (np.arange(100) >= 30))
    assert (logs < -7).all() and (places.argmax(axis=1) + change_points.SHORTEST == 30).all()


def changes_in(values):
    known = 1e12 * ~np.isnan(values)[:, None]
    series = Series(np.nan_to_num(values)[:, None], known, np.zeros(1, int))
    found = change_points.changes([series], 0.05, np.random.default_rng(0))
    return [change.start for change in found if change.pvalue <= 0.05]


def test_fronts_are_no_changes_but_both_ends_of_an_episode_are():
    rng = np.random.default_rng(0)
    fronts = lfilter([1], [1, -0.95], rng.standard_t(3, (40, 400)))
    assert sum(bool(changes_in(series)) for series in fronts) <= 4
    assert changes_in(rng.normal(size=200) + 12 * (abs(np.arange(200) - 70) <= 20)) == [50, 91]


def test_a_feature_that_stops_being_seen_does_not_change():
    values = np.repeat([0.0, 20, np.nan], [120, 40, 40]) + np.random.default_rng(0).normal(size=200)
    assert 160 not in changes_in(values)


@pytest.mark.parametrize("count", [300, 30_000])
def test_the_share_of_repeated_rows(count):
    rows = np.random.default_rng(0).integers(1000, size=(count, 4)).astype(np.float32)
    both = np.vstack([rows, rows, rows[: count // 4]])
    batch = Batch(both, np.array([0, count, len(both)]), np.arange(2))
    plain, repeated = Repeats.condensed(Repeats(512).for_periods_of(count).summed(batch))
    assert plain[1] == 0 and repeated[1] / repeated[0] == pytest.approx(0.25, abs=0.08)
