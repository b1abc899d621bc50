"""Seeded simulations of the interval and the tolerance test. The long ones are benchmarks."""

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks import intervals

TRIALS = 120
CASES = [
    *(intervals.mmd_case(s, rho, 2, 600, 600) for s in (0, 0.6) for rho in (0, 0.8)),
    *(intervals.hsic_case(correlation, 0.9) for correlation in (0, 0.4)),
    *(intervals.ksd_case(shift, 0.9) for shift in (0, 0.3)),
    intervals.sparse_case(0.01),
    intervals.grouped_case(0.5),
]


@pytest.fixture(scope="module")
def trials():
    return {case.name: intervals.simulate(case, TRIALS) for case in CASES}


def _misses(case, effects):
    low, high = np.transpose([effect.interval() for effect in effects])
    return int(((case.truth < low) | (high < case.truth)).sum())


def _alarms(case, effects):
    return sum(effect.pvalue(case.truth) <= 0.05 for effect in effects)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_case_is_unbiased_and_calibrated(trials, case):
    effects = trials[case.name]
    estimates = np.array([effect.estimate for effect in effects])
    assert abs(estimates.mean() - case.truth) < 3.5 * estimates.std() / np.sqrt(TRIALS)
    assert max(_misses(case, effects), _alarms(case, effects)) <= binom.isf(0.002, TRIALS, 0.05)
    # Coverage would be easy with intervals far too wide.
    assert np.median([np.ptp(effect.interval()) for effect in effects]) < 12 * estimates.std()


def test_over_all_cases(trials):
    total = TRIALS * len(CASES)
    assert sum(_misses(case, trials[case.name]) for case in CASES) <= 0.07 * total
    assert sum(_alarms(case, trials[case.name]) for case in CASES) <= binom.isf(0.02, total, 0.05)


def test_the_tolerance_test_has_power(trials):
    case = CASES[2]
    assert np.mean([effect.pvalue(case.truth / 3) <= 0.05 for effect in trials[case.name]]) > 0.9
