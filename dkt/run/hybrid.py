"""Read the summary of a `Hybrid` design: which views it has, and what each of them weighs.

The ridges and weights were chosen on the tuning half of benchmarks/problems.py.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.designs.columns import DEGREES, REACH, ColumnFeatures
from dkt.designs.pair_sums import Grouped, Totals, add_blocks
from dkt.discrepancies.ksd import SteinCore
from dkt.inference.column_views import Scaled, View, slowness, standardised, with_views
from dkt.inference.evidence import Geometry
from dkt.inference.runs import Runs, diagonals
from dkt.inference.witness import Witness, column_witness
from dkt.kernels.catalogue import COLUMNS, Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.space import Space
from dkt.run.readings import Reading
from dkt.run.study import feature_sides

_PAIRS = DEGREES  # the block after the powers
_COLUMN_VIEWS = {
    "mmd": {
        View((0,), peak=False): 1.0,
        View((1,), peak=False): 0.5,
        View((2, 3), peak=False): 0.7,
        View((0, 1), peak=True): 1.0,
        View((2, 3, _PAIRS), peak=True): 0.7,
    },
    "hsic": {View((0,), peak=False): 2.0, View((0,), peak=True): 2.0},
    "ksd": {
        View((0,), peak=False): 2.0,
        View((1,), peak=False): 1.0,
        View((2, 3), peak=False): 1.0,
        View((_PAIRS,), peak=False): 0.5,
        View((0, _PAIRS), peak=True): 1.0,
    },
}
_RIDGES = (0.03, 0.002, 0.001, 0.1, 10.0)  # evenly along the ladder, from wide to narrow
_PRODUCT_RIDGES = ([0.1, 0.003], [0.03], [10.0])
_STEADY = 0.02  # the least ridge at which the pilot shows how other rows vary
_CLOSE = 0.25  # of the narrowest bandwidth
_CLOSE_WORK = 2e8  # pairs of rows times columns


def _places(space: Space) -> Floats:
    """Where each kernel is on the ladder, from 0 at the wide end to 1."""
    return np.linspace(0, 1, len(space.kernels))


def _ladder_geometry(features: Any, space: Space) -> Geometry:
    """Wide kernels are smooth, and need whitening to see more than the mean. The narrowest is
    left alone, since it is there for clumps, and whitening would flatten them."""
    knots = np.linspace(0, 1, len(_RIDGES))
    ridges = np.exp(np.interp(_places(space), knots, np.log(_RIDGES)))
    geometry = Geometry.fit(features, space.sample, ridges[:, None].tolist())
    return geometry._replace(steady=np.flatnonzero(ridges >= _STEADY))


class HybridReading(Reading):
    """Its views are those of the landmarks; for KSD, one of close pairs; and those of columns."""

    @property
    def _test(self) -> str:
        return self.layout.problem.discrepancy

    @property
    def _columns(self) -> ColumnFeatures:
        assert self.study.tools.columns is not None
        return self.study.tools.columns

    @cached_property
    def geometries(self) -> list[Geometry]:
        maps, spaces = self.study.tools.maps, self.study.fitted.spaces
        if self._test == "mmd":
            return [_ladder_geometry(maps[0], spaces[0])]
        ridges = _PRODUCT_RIDGES if self._test == "hsic" else ()
        sides = zip(maps, feature_sides(self.study.fitted), strict=True)
        return [Geometry.fit(features, sample, ridges) for features, (_, sample) in sides]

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
        """The more columns there are, the less the landmarks can see by themselves."""
        columns = np.array(list(self._column_views.values()))
        if self._test == "hsic":
            return np.append(np.ones(len(super().kernels)), columns)
        space = self.study.fitted.spaces[0]
        if self._test == "ksd":
            return np.concatenate([np.full(len(space.kernels), 0.5), [1.5], columns])
        breadth, places = np.clip(space.width / 6, 0.3, 2), _places(space)
        ladder = np.where((places > 0.2) & (places < 0.8), 1.0, min(breadth, 1))
        ladder[-1] = breadth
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

    def _scaled(self, summary: Any, runs: Runs) -> tuple[Scaled, Scaled]:
        """The columns' features, for the views that add them up and for the peaks."""
        options: Any = self.layout.problem.options
        blocks = self._columns.blocks(summary.sums[:, -self._columns.size :])
        nested = DEGREES if self._test == "mmd" else 0
        scaled = standardised(blocks, nested, runs, paired=options.paired)
        # Signs are not exact for a model, and dividing many skewed features each by its own spread
        # would bias their sum.
        summed = (
            scaled._replace(blocks=[b.copy() for b in blocks]) if self._test == "ksd" else scaled
        )
        if options.order == "auto":
            for index, block in enumerate(scaled.blocks):
                factor = slowness(block, runs, paired=options.paired)
                block /= factor
                if summed is not scaled:
                    summed.blocks[index] /= factor
                for factors in scaled.recipes[index].values():
                    factors /= factor
        return summed, scaled

    def runs(self, summary: Any, rng: np.random.Generator) -> Runs:
        runs = super().runs(summary, rng)
        if runs.steady is None:
            runs = replace(runs, steady=np.arange(len(runs.gram)))
        if self._test == "ksd":
            runs = replace(self._close_pairs(runs), skewed=True)
        summed, self._peaked = self._scaled(summary, runs)
        self._mean_weights = runs.mean_weights
        return with_views(runs, list(self._column_views), summed, self._peaked)

    def witness(self, view: int, means: Floats) -> Witness:
        first = len(self.kernels) - len(self._column_views)
        if view < first:
            return super().witness(view, means)
        (indices, peak), scaled = list(self._column_views)[view - first], self._peaked
        gaps = {index: self._mean_weights @ scaled.blocks[index] for index in indices}
        least = peak * 0.8 * max(np.abs(gap).max(initial=0) for gap in gaps.values())
        size = self._columns.size
        weights, places = np.zeros(size), self._columns.blocks(np.arange(size)[None])
        for index, gap in gaps.items():
            for source, factors in scaled.recipes[index].items():
                weights[places[source][0]] += factors * gap * (np.abs(gap) >= least)
        return column_witness(self.study.fitted.spaces[0], self._columns, weights, means[:, -size:])
