"""Audit the private tests: how well does the decision tell two neighbouring data sets apart?

python -m benchmarks.guarded_audit [--trials 20000]

The pass is deterministic for a seed, so it runs once for each data set, and the noisy decision is
repeated. Exact binomial limits turn the two rejection rates into a lower bound on epsilon.
"""

import argparse
import math
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest

import dkt
from benchmarks.common import header, row
from benchmarks.stages import bounded
from dkt.inference.privacy import noise_scale, private_decision, with_floor
from dkt.rules import BOUNDED_RULES

ROWS = 64
EPSILON = 1.0
ALPHA = 0.5  # with one resample no other noise blurs the comparison, which is the worst case
SETTINGS = {"epsilon": EPSILON, "alpha": ALPHA, "n_resamples": 1, "rng": 0}


class Audit(NamedTuple):
    rates: tuple[float, float]
    proven: float
    """With 99.8% confidence, the true epsilon is at least this."""


def _statistics(test, design, order, x, y):
    # One frequency lets a row turn its features right round, as the worst case needs.
    design = dkt.Fourier(2) if design == "fourier" else design
    prepared = bounded("private", test, x, y, design=design, order=order, **SETTINGS)
    bound = prepared.path.sensitivity
    return with_floor(*prepared.measure(), bound), bound


@cache
def neighbours(test, design, order):
    """The statistics of many pairs of data sets that are one row apart.

    Each value is 0 or as far from it as the kernel can tell. A greedy walk builds up both the
    observed and the resampled statistic, until one row can move them in opposite directions.
    """

    def with_one_row(a, b):
        x, y = np.zeros((2, ROWS))
        x[0], y[0] = a, b if test == "hsic" else 0
        return _statistics(test, design, order, x, y)[0][0]

    values = np.geomspace(0.3, 100, 40)
    a = max(values, key=lambda value: with_one_row(value, 1.0))
    b = max(values, key=lambda value: with_one_row(a, value)) if test == "hsic" else a
    data, pairs = np.zeros((2, ROWS)), []
    for at in range(ROWS):
        found = {}
        for state in product((0, a), (0, b)):
            data[:, at] = state
            found[state] = _statistics(test, design, order, *data)
        # For MMD, x's value and y's are two rows, of which only one may change.
        pairs += [
            (found[one], found[other])
            for one, other in combinations(found, 2)
            if test == "hsic" or one[0] == other[0] or one[1] == other[1]
        ]
        data[:, at] = max(found, key=lambda state: found[state][0] @ [1, 1.5])
    return pairs


def _contrast(pair, cut):
    """About the log ratio of a pair's rates that an audit could measure. It only picks the pair."""
    rates = []
    for (observed, resampled), bound in pair:
        lead = (observed - resampled) * EPSILON * cut / (2 * bound.of(1))
        tail = (2 + abs(lead)) * math.exp(-abs(lead)) / 4
        rates.append(np.array([tail, 1 - tail] if lead < 0 else [1 - tail, tail]) + 0.02)
    return np.abs(np.log(rates[0] / rates[1])).max()


def audit(test, design, trials, cut=1, order="independent"):
    """``cut`` divides the noise, to show that the audit can fail."""
    scale, counts = noise_scale(EPSILON, 0.0) // cut, []
    pairs = neighbours(test, design, order)
    for statistics, bound in max(pairs, key=lambda pair: _contrast(pair, cut)):
        decisions = (private_decision(statistics, bound, scale, ALPHA) for _ in range(trials))
        counts.append(sum(decisions))
    ratios = [1.0]
    for outcome in (counts, [trials - count for count in counts]):
        rare, common = (binomtest(k, trials).proportion_ci(0.998) for k in sorted(outcome))
        ratios.append(common.low / rare.high)
    return Audit((counts[0] / trials, counts[1] / trials), math.log(max(ratios)))


def main(trials):
    titles = "Rejection rates", "epsilon is at least", f"Within {EPSILON:g}"
    header("Test", "Design", "Order", "Noise", *titles)
    for test, design in BOUNDED_RULES:
        for order, cut in product(("independent", "auto"), (1, 8)):
            rates, proven = audit(test, design, trials, cut, order)
            noise, shown = f"1/{cut}" if cut > 1 else "full", "{:.3f}, {:.3f}".format(*rates)
            verdict = "yes" if proven <= EPSILON else "no"
            names = f"dp{test.upper()}", design.capitalize(), order
            row(*names, noise, shown, f"{proven:.2f}", verdict)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20_000, help="for each data set")
    main(parser.parse_args().trials)
