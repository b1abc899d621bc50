"""Fit the table in weights.py to a suite of differences. From the root of the repository:

python -m dkt.channels.fit_weights mmd benchmarks.problems:MMD [--trials N]

Each trial is summarised and resampled once. Weights only enter when the views are combined, so
the search costs no further pass. It changes a weight only for a gain of two standard errors, and
prints the table that it ends with, and the power of both tables on the part that was held out.
"""

import argparse
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from dkt.api import discrepancy_for
from dkt.channels.base import Resampling
from dkt.channels.basis import Basis
from dkt.channels.weights import WEIGHTS, Weights
from dkt.engine.driver import Driver
from dkt.engine.problem import Problem
from dkt.inference.combining import Combination, combine
from dkt.inference.resampling import Resampled
from dkt.inference.signs import contrasts, flip_signs
from dkt.kernels.distances import Floats
from dkt.options import Options
from dkt.questions.defaults import choose_design, lay_out_test
from dkt.questions.testing import fit_test

Draw = Callable[[np.random.Generator, int], tuple[Any, Any]]
"""From a row count to a test's two inputs."""

ALPHA, POWER, RESAMPLES = 0.05, 0.7, 999
FEWEST_ROWS, MOST_ROWS = 300, 6000


class Trial(NamedTuple):
    basis: Basis
    nulls: list[Resampled]

    @classmethod
    def of(cls, test: str, inputs: tuple[Any, Any], seed: int) -> "Trial":
        options = Options.of("test", {"rng": seed, "resampling": "wild"})
        problem = Problem.pose(discrepancy_for(test, inputs[1]), *inputs, options)
        driver = Driver(options)
        rng, layout = driver.rng("test"), lay_out_test(problem, choose_design(problem), seed)
        layout, basis, _ = fit_test(driver, layout, rng)
        how = Resampling(rng, ordered=True, paired=False)
        runs = layout.way.runs(basis, driver.summarise(layout, basis), how)
        tested = contrasts(runs, rng, gap=True, paired=False)
        return cls(basis, flip_signs(tested, RESAMPLES, rng, sigma=False))

    def rejects(self, table: Weights) -> bool:
        weights = self.basis.views(table).weights
        assert weights is not None
        how = Combination("aggregate", weights / weights.sum(), ALPHA)
        return combine(self.nulls, how).pvalue <= ALPHA


def trials_of(test: str, suite: Mapping[str, Draw], count: int) -> Iterator[Trial]:
    """The rows walk to where the table in use has `POWER`, since weights matter most there."""
    for draw in suite.values():
        rows = 1000.0
        for seed in range(count):
            yield (trial := Trial.of(test, draw(np.random.default_rng(seed), round(rows)), seed))
            step = np.exp(0.4 * (POWER - trial.rejects(WEIGHTS[test])))
            rows = min(max(rows * step, FEWEST_ROWS), MOST_ROWS)


def _found(trials: list[Trial], table: Weights) -> Floats:
    return np.array([trial.rejects(table) for trial in trials], np.float64)


def _neighbours(value: Any) -> Iterator[Any]:
    """One number, halved or doubled."""
    for factor in (0.5, 2):
        if isinstance(value, tuple):
            for at, number in enumerate(value):
                yield (*value[:at], number * factor, *value[at + 1 :])
        else:
            yield value * factor


def fitted(trials: list[Trial], table: Weights) -> Weights:
    found = _found(trials, table)
    for name, value in table.items():
        for other in _neighbours(value):
            gain = _found(trials, tried := {**table, name: other}) - found
            if gain.sum() > 2 * np.sqrt(np.abs(gain).sum()):
                return fitted(trials, tried)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=WEIGHTS)
    parser.add_argument("suite", type=pkgutil.resolve_name)
    parser.add_argument("--trials", type=int, default=200, help="for each difference")
    args = parser.parse_args()
    tuning, held_out = (
        list(trials_of(args.test, args.suite[part], args.trials)) for part in ("tuning", "held out")
    )
    print(table := fitted(tuning, WEIGHTS[args.test]))
    for name, each in {"in use": WEIGHTS[args.test], "fitted": table}.items():
        print(f"Power of the table {name}, held out: {_found(held_out, each).mean():.3f}")


if __name__ == "__main__":
    main()
