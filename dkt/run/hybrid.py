"""Read the summary of a `Hybrid` design: which views it has, and what each of them weighs.

The ridges and weights were chosen on the tuning part of benchmarks/problems.py.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.designs.columns import DEGREES, REACH, ColumnFeatures, Crossed
from dkt.designs.features import FeatureMap
from dkt.designs.pair_sums import Grouped, Totals, add_blocks
from dkt.discrepancies.hsic import JointRows
from dkt.discrepancies.ksd import SteinCore
from dkt.inference.column_views import (
    Scaled,
    View,
    centred_products,
    direction,
    stand_in_products,
    standardised,
    with_views,
)
from dkt.inference.evidence import Geometry, centring_repairs, sample_means
from dkt.inference.runs import Runs, diagonals, inner_products, run_starts
from dkt.inference.witness import Witness, column_witness
from dkt.kernels.catalogue import COLUMNS, Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.space import Space
from dkt.run.readings import Reading

_PAIRS = DEGREES  # the block after the powers
_ALL = tuple(range(_PAIRS + 1))
_COLUMN_VIEWS = {
    "mmd": {
        View((0,), "sum"): 1.1,
        View((1,), "sum"): 0.3,
        View((2, 3), "sum"): 0.4,
        View((0, 1), "peak"): 1.2,
        View((2, 3, _PAIRS), "peak"): 0.7,
        View(_ALL, "common"): 1.8,
    },
    "hsic": {View((0,), "sum"): 1.5, View((0,), "peak"): 3.5},
    "ksd": {
        View((0,), "sum"): 2.4,
        View((1,), "sum"): 0.7,
        View((2, 3), "sum"): 0.4,
        View((_PAIRS,), "sum"): 0.8,
        View((0,), "peak"): 0.5,
        View(_ALL, "common"): 1.3,
    },
}
_CLUMP_WEIGHT = 1.5

# These run evenly along a ladder, or along the views of one, from wide to narrow.
_RIDGES = (0.03, 0.002, 0.001, 0.1, 10.0)
_PRODUCT_RIDGES = ([0.1, 0.003], [0.03], [10.0])
_WEIGHTS = {"mmd": (1, 1, 1, 0.7, 0.3), "hsic": (2, 1.4, 1, 0.7), "ksd": (1.8, 1.8, 1.8, 0.8, 0.4)}
_LINE_WEIGHTS = (0.6, 2, 0.6, 0.1, 0.05)  # for two samples with one column
_NARROW_WEIGHTS = (0.3, 1, 2, 0.3, 0.1)  # and with a few
_BROAD = 8  # columns, from which the other weights apply in full

_STEADY = 0.02  # the least ridge at which the pilot shows how other rows vary
_LIGHT_TAILS = 6.0  # kurtosis
_CLOSE = 0.35  # in scaled units; or a quarter of the narrowest bandwidth, if that is more
_CLOSE_WORK = 6e8  # pairs of rows times columns


def _along(knots: Any, count: int) -> Floats:
    return np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(knots)), knots)


def _whitened(features: FeatureMap, space: Space, ridges: Sequence[Sequence[float]]) -> Geometry:
    """Wide kernels are smooth, and need whitening to see more than the mean. The narrowest is
    left alone, since it is there for clumps, and whitening would flatten them."""
    geometry = Geometry.fit(features, space.sample, ridges)
    each = np.concatenate(ridges[: len(space.kernels)])
    steady = np.flatnonzero(each >= _STEADY)
    return geometry._replace(steady=steady[run_starts(len(steady), 4)], spiky=each > 1)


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
        return [_whitened(*side, ridges) for side in zip(maps, fitted.spaces, strict=True)]

    @cached_property
    def _column_views(self) -> dict[View, float]:
        blocks = self._columns.blocks(np.zeros((1, self._columns.size)))
        return {
            view: weight
            for view, weight in _COLUMN_VIEWS[self._test].items()
            if any(blocks[i].size for i in view.blocks) and self._keeps_level(view, blocks[0].size)
        }

    def _keeps_level(self, view: View, places: int) -> bool:
        """Signs are not exact for a model, and two things can defeat them.

        Centres and scales come from the rows, which puts each feature off zero by about one over
        their number; over enough columns that adds up. And where scores have heavy tails, some
        column among many will lack its rare large values, and seem to be far off.
        """
        if self._test != "ksd":
            return True
        width = self.study.fitted.spaces[0].width
        if view.kind == "peak":
            squares = np.square(self.study.fitted.sample[:, width + 1 : 2 * width + 1], dtype=float)
            if (np.mean(squares**2, axis=0) > _LIGHT_TAILS * squares.mean(axis=0) ** 2).any():
                return False
        most = 0.04 if view.kind == "common" else 0.15 * np.sqrt(places)
        return width < most * self.layout.problem.sizes[0]

    @cached_property
    def _close(self) -> Space:
        (space,) = self.study.fitted.spaces
        family, bandwidth = space.kernels[-1]
        close = max(_CLOSE, bandwidth / 4)
        return space._replace(kernels=(Kernel(family, close), Kernel(family, close / 3)))

    def listed_kernels(self) -> list[tuple[Kernel, ...]]:
        close = zip(self._close.reported_kernels(), strict=True) if self._test == "ksd" else ()
        columns = [(Kernel(COLUMNS, REACH),) * len(self.study.fitted.spaces)]
        return [*super().listed_kernels(), *close, *(columns if self._column_views else ())]

    @property
    def kernels(self) -> NDArray[np.int64]:
        further = np.arange(len(super().listed_kernels()), len(self.listed_kernels()))
        repeats = further[-1:].repeat(max(len(self._column_views) - 1, 0))
        return np.concatenate([super().kernels, further, repeats])

    @property
    def weights(self) -> Floats:
        columns = np.array(list(self._column_views.values()))
        ladders = [_along(_WEIGHTS[self._test], len(g.whitening.kernels)) for g in self.geometries]
        if self._test == "ksd":
            return np.concatenate([ladders[0], [_CLUMP_WEIGHT] * 2, columns])
        if self._test == "hsic":
            return np.concatenate([np.outer(*ladders).ravel()[:-1], [_CLUMP_WEIGHT], columns])
        # In one or two columns the middle of the ladder sees nearly all that there is to see.
        (ladder,), breadth = ladders, min(self.study.fitted.spaces[0].width / _BROAD, 1)
        narrow = _NARROW_WEIGHTS if breadth > 1 / _BROAD else _LINE_WEIGHTS
        ladder = breadth * ladder + (1 - breadth) * _along(narrow, len(ladder))
        return np.concatenate([ladder[:-1], [breadth * _CLUMP_WEIGHT], breadth * columns])

    def _close_pairs(self, runs: Runs) -> Runs:
        """Every pair of pilot rows, under two narrow kernels. Landmarks would miss a small clump,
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
        grams = totals.between[:-1] + totals.between[:-1].transpose(0, 2, 1)
        diagonals(grams)[:] += totals.own[:-1]
        return runs.with_grams(grams, 1e-5 * np.abs(grams).sum(axis=(1, 2)) / runs.totals[0] ** 3)

    def _blocks(self, summary: Any) -> list[Floats]:
        return self._columns.blocks(summary.sums[:, -self._columns.size :])

    def _scaled(self, summary: Any, runs: Runs) -> Scaled:
        nested = DEGREES if self._test == "mmd" else 0
        return standardised(self._blocks(summary), nested, runs, paired=self._options.paired)

    def _with_views(
        self, runs: Runs, summed: list[Floats], scaled: list[Floats], further: Sequence[Floats] = ()
    ) -> Runs:
        ordered, paired = self._options.order == "auto", self._options.paired
        views = list(self._column_views)
        return with_views(runs, views, summed, scaled, further, ordered=ordered, paired=paired)

    def _radial(self, summary: Any, runs: Runs) -> list[Floats]:
        """The widest kernels at the first landmark, which tell how far rows are from the middle."""
        values = self.geometries[0].features.pick(summary.sums)[:3, :, :1]
        return standardised(list(values), 3, runs, paired=self._options.paired).blocks

    def _with_plain_products(self, summary: Any, runs: Runs, rng: np.random.Generator) -> Runs:
        """The columns' products get the same guards as those of the landmarks."""
        assert isinstance(self._columns, Crossed) and runs.surrogate is not None
        margins, counts = self._columns.margins(summary.sums[:, -self._columns.size :]), runs.counts
        products, own = centred_products(self._blocks(summary)[0], margins, counts)
        between = (inner_products((sums / counts[:, None])[None]) for sums in own)
        mending, surrogate = centring_repairs(next(between), next(between), counts, rng)
        stand_ins = stand_in_products(own, rng)
        surrogate += inner_products((stand_ins * np.sqrt(counts - 1)[:, None])[None])
        runs = replace(
            runs,
            surrogate=np.concatenate([runs.surrogate, surrogate]),
            surrogate_peaks=(stand_ins * np.sqrt(counts)[:, None],),
            skewed=True,
        )
        runs = self._with_views(runs, [products], [products])
        runs.gram[-1] += mending[0]
        return runs

    def runs(self, summary: Any, rng: np.random.Generator) -> Runs:
        runs = super().runs(summary, rng)
        if isinstance(self.layout.form, JointRows):
            return self._with_plain_products(summary, runs, rng)
        scaled = self._scaled(summary, runs).blocks
        if self._test == "ksd":
            # Signs are not exact for a model. Were many skewed features each divided by its own
            # spread, their sum would be biased.
            runs = replace(self._close_pairs(runs), skewed=True)
            return self._with_views(runs, self._blocks(summary), scaled)
        radial = self._radial(summary, runs) if self._test == "mmd" else ()
        return self._with_views(runs, scaled, scaled, radial)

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
