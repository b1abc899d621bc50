"""Compare like with like: from a survey of the covariates to the pass that allows for them."""

from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.data.source import Source
from dkt.engine.balancing import fit_balance, worth
from dkt.engine.layout import generator
from dkt.engine.pilot import Strips, fetch, spread_out
from dkt.engine.problem import Problem
from dkt.engine.strata_names import Levels, StrataNames
from dkt.engine.subsample import draw_rows, subsample_size
from dkt.engine.survey import SAMPLED, choose_strata, survey
from dkt.errors import InputError
from dkt.kernels.distances import Floats
from dkt.kernels.splines import Regressors, Splines
from dkt.passes.base import Pass
from dkt.passes.weighted import WeightedPass
from dkt.summaries.grouping import Grouping, Indices
from dkt.summaries.strata import Cells, Usual, Weighing

Regression = tuple[Splines, Regressors]

_ROWS_TO_A_CELL = 100
_MOST_CELLS = 48
_NEXT_TO_NOTHING = 1e-3  # against a usual weight of 1
_MOST_LEFT = 0.65
_UNROUNDED = 2**13  # rows in all, up to which each may be summed on its own


def numeric_columns(source: Source) -> NDArray[np.bool_]:
    return np.concatenate(
        [np.full(v.width, v.span == 1 and not v.gaps_of) for v in source.variables]
    )


class Kept(NamedTuple):
    """Of one sample's subsample."""

    rows: Indices
    given: Floats
    weights: Floats


class Conditioning:
    """What one call has learnt of its covariates and weights."""

    def __init__(self, problem: Problem, seed: int) -> None:
        assert problem.inputs.given is not None
        self.problem, self.given, rng = problem, problem.inputs.given, generator(seed, "given")
        self._rows = [
            draw_rows(s.n_rows, min(s.n_rows, SAMPLED), rng, True) for s in self.given.sources
        ]
        self._rows = self._rows[:1] * 2 if problem.options.paired else self._rows
        names, gaps = [s.name for s in problem.sources], problem.options.nan_policy != "raise"
        self._seen = survey(self.given, names, self._rows, gaps)
        for name, seen in zip(names, self._seen, strict=False):
            if (count := round(seen.census.sums[:, 0].sum())) < problem.discrepancy.fewest_rows:
                which = f"all but {count} of the rows" if count else "every row"
                raise InputError(f"sample_weight is 0 for {which} of {name}. Check the weights.")
        self.strata, examples = choose_strata(self.given, self._seen)
        self.sample = np.vstack([seen.given for seen in self._seen])
        """The covariates of some rows of every sample."""
        balance = None
        if len(self._seen) == 2 and self.given.covariates:
            balance = fit_balance(self.given, self._seen, self.strata, names)
        wanted = min(problem.n_rows / _ROWS_TO_A_CELL, _MOST_CELLS)
        cells, ones = Cells.fit(self.strata, self.sample, wanted), (1.0,) * len(self._seen)
        few = all(seen.few_weights for seen in self._seen) and not len(self.strata.smooth)
        key, rounds = int(rng.integers(2**62)), not few and problem.n_rows > _UNROUNDED
        self.weighing = Weighing(cells, balance, self.given.weighted, ones, key, rounds)
        sums = [self._weight_sums(index) for index in range(len(ones))]
        self.weighing = self.weighing._replace(scales=tuple(map(worth, sums)))
        self.n_used = tuple(round(own[own[:, 1] > 0, 0].sum()) for own in sums)
        """The rows of each sample that have any weight."""
        self.worth = tuple(worth(own) * own[:, 1].sum() for own in sums)
        self.names = StrataNames(self.given, cells, examples, self._strata_counts())

    def _weight_sums(self, sample: int) -> Floats:
        """Those of the census, for the whole weights: exact if it is, and else from some rows."""
        seen, balance = self._seen[sample], self.weighing.balance
        if balance is None:
            return seen.census.sums
        if not seen.census.many.any():
            chances = balance.at(*self.strata.of(seen.census.rows))[sample]
            return seen.census.sums * chances[:, None] ** np.arange(3)
        weights = self.weighing.of(sample, seen.given)
        return weights[:, None] ** np.arange(3) * (self.problem.sizes[sample] / len(weights))

    def _strata_counts(self) -> Floats:
        """Samples x strata: the rows that have any weight of the user's."""
        each, size = (seen.census for seen in self._seen), len(self.strata.keys)
        return np.array([np.bincount(self.strata.of(c.rows)[0], c.sums[:, 0], size) for c in each])

    @cached_property
    def _weights(self) -> list[Floats]:
        """Of the rows that the survey kept. Paired ones have the mean of theirs."""
        found = [self.weighing.of(i, seen.given) for i, seen in enumerate(self._seen)]
        return [(found[0] + found[1]) / 2] * 2 if self.problem.options.paired else found

    @property
    def most_runs(self) -> int:
        """That every sample can be cut into, each with some weight."""
        return min(int((own > _NEXT_TO_NOTHING).sum()) for own in self._weights)

    def _by_weight(self, sample: int, grouping: Grouping) -> Grouping:
        """Runs of about equal weight, so that rows which count for little waste none."""
        weights = self._weights[sample]
        if grouping.scattered or self.problem.chains or np.ptp(weights) == 0:
            return grouping
        rows, weights = (own[weights > _NEXT_TO_NOTHING] for own in (self._rows[sample], weights))
        runs = np.arange(count := max(min(grouping.n_groups, len(rows)), 1))
        firsts = (weights.cumsum() - weights / 2).searchsorted(weights.sum() * runs / count)
        firsts = np.maximum.accumulate(firsts - runs).clip(max=len(rows) - count) + runs
        return grouping._replace(n_groups=count, edges=np.append(0, rows[firsts[1:]]))

    def places(self, sample: int, shares: Floats) -> Floats:
        """By what share of its rows a sample has reached these shares of its weight."""
        reached, ends = self._weights[sample].cumsum(), self._rows[sample] + 1
        places = np.interp(shares * reached[-1], np.append(0, reached), np.append(0, ends))
        return places / self.problem.sizes[sample]

    def regression(self, given: Floats) -> Regression | None:
        """On the covariates of some rows, if there are any."""
        if not self.given.covariates:
            return None
        return (splines := self.strata.splines(given, len(given))), splines.at(
            *self.strata.of(given)
        )

    def usual(self, source: Source, given: Floats, rows: Floats) -> Usual | None:
        # Two variables lose more by a blur, as their dependence may lie in the fine detail.
        on, most = self.regression(given), [_MOST_LEFT] * (len(self._seen) == 1)
        return on and Usual.fit(*on, rows, numeric_columns(source), *most)

    def anomalies(self, usual: Usual | None, given: Floats, rows: Floats) -> Floats:
        return rows if usual is None else rows - usual.at(*self.strata.of(given))

    def mean_of(self, usual: Usual | None, cells: NDArray[np.bool_]) -> Floats:
        """Of what is taken off each column, over the rows of some cells as they are weighed."""
        assert usual is not None
        strata, numbers = self.strata.of(self.sample)
        weights = np.concatenate(self._weights) * cells[self.weighing.cells.of(strata, numbers)]
        parts = usual.splines.in_parts(strata, numbers)
        mean = sum(own.crossed(weights[some, None]) for some, own in parts) / (weights.sum() or 1)
        return np.ravel(mean) @ usual.coefficients

    def spread_out(self, strips: Strips) -> Strips:
        if not self.given.covariates:
            return strips
        cells = [self.weighing.cells.of(*self.strata.of(seen.given)) for seen in self._seen]
        # Two samples have a large pilot already, for the tallies.
        narrow = len(cells) == 1 and max(source.width for source in self.problem.sources) <= 256
        return spread_out(self.problem.sources, strips, self._rows, cells, 4 if narrow else 1)

    def of_pilot(self, strips: Sequence[Sequence[range]]) -> list[Floats]:
        """The covariates of each sample's pilot."""
        found = []
        for source, seen, own in zip(self.given.sources, self._seen, strips, strict=False):
            whole = len(seen.given) == source.n_rows
            found.append(seen.given[np.concatenate(own)] if whole else fetch(source, own))
        return found

    def fields_of(self, way: Pass) -> dict[str, Any]:
        """Those of a pass, for one that weighs its rows."""
        own: dict[str, Any] = {field.name: getattr(way, field.name) for field in fields(way)}
        groupings = tuple(map(self._by_weight, range(2), way.groupings))
        return own | {"groupings": groupings, "weighing": self.weighing}

    def weighted(
        self, way: Pass, usual: Usual | None, levels: Levels | None = None
    ) -> WeightedPass:
        return WeightedPass(
            **self.fields_of(way),
            usual=usual,
            levels=levels.places if levels else np.zeros((self.weighing.cells.size, 0), np.int64),
            paired=self.problem.options.paired,
        )

    def subsample(self, rng: np.random.Generator) -> list[Kept]:
        """For the effect size: rows of each sample, drawn in proportion to their weights, with
        their covariates and with what each must then weigh."""
        size, starts, found = subsample_size(self.problem), rng.random(2), []
        for sample, (rows, weights) in enumerate(zip(self._rows, self._weights, strict=True)):
            wanted = size / len(self._rows)
            chances: Floats = weights * (wanted / (weights.sum() or 1))
            chances = np.minimum(chances, 1) if wanted < len(rows) else 1.0 * (weights > 0)
            start = starts[0 if self.problem.options.paired else sample]
            taken = np.diff(np.floor(start + chances.cumsum()), prepend=0) > 0
            given = self._seen[sample].given[taken]
            found.append(Kept(rows[taken], given, self.weighing.of(sample, given) / chances[taken]))
        return found

    def notes(self) -> list[str]:
        names = [source.name for source in self.problem.sources]
        return self.names.notes(names, self.worth)
