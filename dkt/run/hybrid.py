"""Read the summary of a `Hybrid` design: which views it has, and what each of them weighs.

The ridges and weights were chosen on the tuning half of benchmarks/problems.py.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.designs.columns import DEGREES, REACH, ColumnFeatures
from dkt.designs.features import FeatureMap
from dkt.designs.pair_sums import Grouped, Totals, add_blocks
from dkt.discrepancies.ksd import SteinCore
from dkt.inference.column_views import Scaled, View, direction, standardised, with_views
from dkt.inference.evidence import Geometry, sample_means
from dkt.inference.runs import Runs, diagonals
from dkt.inference.witness import Witness, column_witness
from dkt.kernels.catalogue import COLUMNS, Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.space import Space
from dkt.run.readings import Reading

_PAIRS = DEGREES  # the block after the powers
_COLUMN_VIEWS = {
    "mmd": {
        View((0,), peak=False): 1.3,
        View((1,), peak=False): 0.5,
        View((2, 3), peak=False): 1.0,
        View((0, 1), peak=True): 1.0,
        View((2, 3, _PAIRS), peak=True): 0.7,
    },
    "hsic": {View((0,), peak=False): 1.5, View((0,), peak=True): 3.5},
    "ksd": {
        View((0,), peak=False): 3.0,
        View((1,), peak=False): 0.7,
        View((2, 3), peak=False): 0.8,
        View((_PAIRS,), peak=False): 0.5,
        View((0, _PAIRS), peak=True): 0.6,
    },
}
_CLOSE_WEIGHT = 1.3

# These run evenly along a ladder, or along the views of one, from wide to narrow.
_RIDGES = (0.03, 0.002, 0.001, 0.1, 10.0)
_PRODUCT_RIDGES = ([0.1, 0.003], [0.03], [10.0])
_WEIGHTS = {"mmd": (1, 1, 1.3, 0.3, 0.1), "hsic": (2, 1.4, 1, 0.7), "ksd": (2, 2, 2, 1, 0.4)}

_STEADY = 0.02  # the least ridge at which the pilot shows how other rows vary
_CLOSE = 0.25  # of the narrowest bandwidth
_CLOSE_WORK = 2e8  # pairs of rows times columns


def _along(knots: Any, count: int) -> Floats:
    return np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(knots)), knots)


def _whitened(
    features: FeatureMap, space: Space, ridges: Sequence[Sequence[float]], *, narrowest: bool
) -> Geometry:
    """Wide kernels are smooth, and need whitening to see more than the mean. The narrowest is
    left alone, since it is there for clumps, and whitening would flatten them.

    Unless ``narrowest``, the order check passes over that one, in which heavy tails can look like
    a stretch that stands out.
    """
    geometry = Geometry.fit(features, space.sample, ridges)
    each = np.concatenate(ridges[: len(space.kernels)])
    return geometry._replace(steady=np.flatnonzero((each >= _STEADY) & ((each < 1) | narrowest)))


class HybridReading(Reading):
    """Its views are those of the landmarks; for KSD, one of close pairs; and those of columns."""

    @property
    def _test(self) -> str:
        return self.layout.problem.discrepancy

    @property
    def _options(self) -> Any:
        return self.layout.problem.options

    @property
    def _columns(self) -> ColumnFeatures:
        assert self.study.tools.columns is not None
        return self.study.tools.columns

    @cached_property
    def geometries(self) -> list[Geometry]:
        fitted, maps = self.study.fitted, self.study.tools.maps
        if self._test == "ksd":
            return [Geometry.fit(maps[0], fitted.sample, ())]
        ridges: Any = _PRODUCT_RIDGES
        if self._test == "mmd":
            ridges = np.exp(_along(np.log(_RIDGES), len(fitted.kernels())))[:, None].tolist()
        sides = zip(maps, fitted.spaces, strict=True)
        return [_whitened(*side, ridges, narrowest=self._test == "hsic") for side in sides]

    @cached_property
    def _column_views(self) -> dict[View, float]:
        blocks = self._columns.blocks(np.zeros((1, self._columns.size)))
        views = _COLUMN_VIEWS[self._test].items()
        return {view: weight for view, weight in views if any(blocks[i].size for i in view.blocks)}

    @cached_property
    def _close(self) -> Space:
        (space,) = self.study.fitted.spaces
        family, bandwidth = space.kernels[-1]
        return space._replace(kernels=(Kernel(family, _CLOSE * bandwidth),))

    def listed_kernels(self) -> list[tuple[Kernel, ...]]:
        close = [self._close.reported_kernels()] if self._test == "ksd" else []
        columns = (Kernel(COLUMNS, REACH),) * len(self.study.fitted.spaces)
        return [*super().listed_kernels(), *close, columns]

    @property
    def kernels(self) -> NDArray[np.int64]:
        first, last = len(super().listed_kernels()), len(self.listed_kernels()) - 1
        further = [*range(first, last), *[last] * len(self._column_views)]
        return np.append(super().kernels, further)

    @property
    def weights(self) -> Floats:
        columns = np.array(list(self._column_views.values()))
        ladders = [_along(_WEIGHTS[self._test], len(g.whitening.kernels)) for g in self.geometries]
        if self._test == "ksd":
            return np.concatenate([ladders[0], [_CLOSE_WEIGHT], columns])
        if self._test == "hsic":
            return np.concatenate([np.outer(*ladders).ravel()[:-1], [_CLOSE_WEIGHT], columns])
        # In one or two columns the middle of the ladder sees nearly all that there is to see.
        (ladder,), breadth = ladders, min(self.study.fitted.spaces[0].width / 8, 1.5)
        ladder[0], ladder[-1] = min(2 * breadth, 1), 0.7 * breadth
        return np.append(ladder, breadth * columns)

    def _close_pairs(self, runs: Runs) -> Runs:
        """Every pair of pilot rows, under a narrow kernel. Landmarks would miss a small clump,
        and cannot be sent to one without making a chance clump look real."""
        study, count = self.study, len(runs.counts)
        items = study.fitted.encoder.encode(study.pilot)
        most = max(int(np.sqrt(2 * _CLOSE_WORK / items.shape[1])), 2)
        rows = np.concatenate([np.arange(s.start, s.stop) for s in study.strips[0]])
        groups = self.layout.groupings[0].groups_of(rows)
        order = np.argsort(groups, kind="stable")[:: -(-len(rows) // most)]
        core = SteinCore(self._close.table(), self._close.width)
        totals = Totals.zeros(core, count, count)
        add_blocks(core, Grouped(items[order], groups[order]), len(order), totals)
        gram = totals.between[0] + totals.between[0].T
        diagonals(gram)[:] += totals.own[0]
        return runs.with_grams([gram], [1e-5 * np.abs(gram).sum() / runs.counts.sum() ** 3])

    def _blocks(self, summary: Any) -> list[Floats]:
        return self._columns.blocks(summary.sums[:, -self._columns.size :])

    def _scaled(self, summary: Any, runs: Runs) -> Scaled:
        nested = DEGREES if self._test == "mmd" else 0
        return standardised(self._blocks(summary), nested, runs, paired=self._options.paired)

    def runs(self, summary: Any, rng: np.random.Generator) -> Runs:
        runs = super().runs(summary, rng)
        summed = scaled = self._scaled(summary, runs).blocks
        if self._test == "ksd":
            # Signs are not exact for a model. Were many skewed features each divided by its own
            # spread, their sum would be biased.
            runs, summed = replace(self._close_pairs(runs), skewed=True), self._blocks(summary)
        ordered, paired = self._options.order == "auto", self._options.paired
        views = list(self._column_views)
        return with_views(runs, views, summed, scaled, ordered=ordered, paired=paired)

    def witness(self, summary: Any, runs: Runs, view: int) -> Witness:
        first = len(self.kernels) - len(self._column_views)
        if view < first:
            return super().witness(summary, runs, view)
        size, chosen = self._columns.size, list(self._column_views)[view - first]
        weights, places = np.zeros(size), self._columns.blocks(np.arange(size)[None])
        for index, factors in direction(self._scaled(summary, runs), runs, chosen):
            weights[places[index][0]] += factors
        means = sample_means(summary, runs)[:, -size:]
        return column_witness(self.study.fitted.spaces[0], self._columns, weights, means)
