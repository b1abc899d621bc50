"""The channels of single columns, and of pairs of them. They see a change in a few among many."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from dkt.channels import column_clues
from dkt.channels.base import Channel, Features, Pilot, Resampling, Setting, View, rounded_at_random
from dkt.channels.clues import Clues
from dkt.channels.column_features import DEGREES, REACH, Crossed, Powers, SteinPowers, blocks_of
from dkt.channels.weights import Weights, breadth
from dkt.designs import Design, Hybrid
from dkt.discrepancies.base import Discrepancy
from dkt.discrepancies.hsic import HSIC
from dkt.discrepancies.ksd import KSD
from dkt.discrepancies.mmd import MMD
from dkt.inference.centring import centred_products, centring_repairs, stand_in_products
from dkt.inference.column_views import ColumnView, direction, standardised, with_views
from dkt.inference.runs import Runs, inner_products
from dkt.kernels.catalogue import COLUMNS, Kernel
from dkt.kernels.distances import Floats

_PAIRS = DEGREES  # the block after the powers
_SUMS = {
    "means": ColumnView((0,), "sum"),
    "spreads": ColumnView((1,), "sum"),
    "shapes": ColumnView((2, 3), "sum"),
}
_COMMON = {"all columns alike": ColumnView(tuple(range(_PAIRS + 1)), "common")}
_LIGHT_TAILS = 6.0  # kurtosis
_GRAIN = 0.25  # of a power, which is at most 1


@dataclass(frozen=True, eq=False)
class _Columns(Channel):
    discrepancy: ClassVar[type[Discrepancy]]
    offered: ClassVar[dict[str, ColumnView]]
    """Its views, under their names in the table of weights."""

    @classmethod
    def serves(cls, discrepancy: Discrepancy, design: Design) -> bool:
        return isinstance(discrepancy, cls.discrepancy) and isinstance(design, Hybrid)

    @classmethod
    def most_features(cls, design: Any, widths: list[int], kernels: list[int]) -> int:
        return sum(Powers(widths[0]).sizes)

    @property
    @abstractmethod
    def features(self) -> Powers | Crossed: ...

    @property
    def _width(self) -> int:
        return self.setting.encoding.spaces[0].width

    def _usable(self, view: ColumnView) -> bool:
        return any(self.features.sizes[block] for block in view.blocks)

    @cached_property
    def _views(self) -> dict[str, ColumnView]:
        return {name: view for name, view in self.offered.items() if self._usable(view)}

    def kernels(self) -> list[tuple[Kernel, ...]]:
        listed = (Kernel(COLUMNS, REACH),) * len(self.setting.encoding.spaces)
        return [listed] if self._views else []

    def views(self, weights: Weights) -> list[View]:
        return [View(0, weights.get(n, 1.0), v.kind != "sum") for n, v in self._views.items()]

    def _blocks(self, sums: Floats) -> list[Floats]:
        return blocks_of(sums, self.features.sizes)

    def _with_views(
        self, runs: Runs, summed: list[Floats], scaled: list[Floats], how: Resampling
    ) -> Runs:
        views = list(self._views.values())
        return with_views(runs, views, summed, scaled, self.features.columns(), paired=how.paired)


class ColumnPowers(_Columns):
    """Each column's first four powers, and the product of every two columns."""

    name = "powers"
    discrepancy = MMD
    offered: ClassVar = {
        **_SUMS,
        "one mean or spread": ColumnView((0, 1), "peak"),
        "one shape or product": ColumnView((2, 3, _PAIRS), "peak"),
        **_COMMON,
    }

    @property
    def features(self) -> Powers:
        return Powers(self._width)

    def views(self, weights: Weights) -> list[View]:
        return [v._replace(weight=v.weight * breadth(self._width)) for v in super().views(weights)]

    def read(self, runs: Runs, sums: Floats, how: Resampling) -> Runs:
        scaled = standardised(self._blocks(sums), DEGREES, runs, paired=how.paired).blocks
        if not self.setting.areas:
            return self._with_views(runs, scaled, scaled, how)
        (areas,), marks = self.setting.areas, self.setting.encoding.spaces[0].scaling.gap_columns
        each = zip(scaled, self.features.weighted(np.append(areas, areas[marks])), strict=True)
        return self._with_views(runs, [block * own**0.5 for block, own in each], scaled, how)

    def direction(
        self, view: int, runs: Runs, sums: Floats, paired: bool
    ) -> tuple[Features, Floats, Floats]:
        scaled = standardised(self._blocks(sums), DEGREES, runs, paired=paired)
        weights = np.zeros((1, sums.shape[1]))
        for index, factors in direction(scaled, runs, list(self._views.values())[view]):
            self._blocks(weights)[index] += factors
        return self.features, sums, weights[0]

    @property
    def by_column(self) -> bool:
        """Whether each column has sums of its own."""
        return self.features.sizes[0] == self._width

    def pooled(self, sums: Floats, counts: Floats) -> Floats:
        """Four powers can be solved for four values. So where no more than that hold a run's
        variation, as among gaps or zeros, the column's sums are rounded, and its products too."""
        n, powers = counts[:, None], self._blocks(sums)[:DEGREES]
        mean, squares, cubes, fourths = (each / n for each in powers)
        variance = squares - mean**2
        tails = fourths - 4 * mean * cubes + 6 * mean**2 * squares - 3 * mean**4
        few = n * variance**2 <= DEGREES * tails
        products = few[:, self.features.columns()[-1]].any(axis=2)
        chosen = np.hstack([*[few] * DEGREES, products])
        return np.where(chosen, rounded_at_random(sums, _GRAIN), sums)

    def present(self, sums: Floats, counts: Floats) -> tuple[Floats, Floats, Floats]:
        """For each of the input's columns: its rows without marked gaps, and two powers."""
        scaling, (first, second, *_) = self.setting.encoding.spaces[0].scaling, self._blocks(sums)
        width = len(scaling.centre)
        rows = counts[:, None].repeat(width, axis=1).astype(np.float64)
        rows[:, scaling.gap_columns] -= first[:, width:] / np.minimum(scaling.gap_marks / REACH, 1)
        return rows.clip(0), first[:, :width], second[:, :width]

    def clues(self, sums: Floats, counts: Floats) -> list[Clues]:
        cells, pairs = self.setting.cells(), self.features.columns()[-1]
        if not (self.by_column and len(numbers := cells.columns[cells.spans == 1])):
            return []
        own = (each[:, numbers] for each in self.present(sums, counts))
        chosen = np.flatnonzero(np.isin(pairs, numbers).all(axis=1))
        places = DEGREES * self._width + chosen
        products = column_clues.of_products(
            self.name, pairs[chosen], places, sums, counts, self._width
        )
        return [*column_clues.of_powers(numbers, *own), products]


@dataclass(frozen=True, eq=False)
class SteinColumns(_Columns):
    """The Stein operator on each column's first Hermite polynomials, and on each other column."""

    name = "stein_powers"
    discrepancy = KSD
    offered: ClassVar = {
        **_SUMS,
        "products": ColumnView((_PAIRS,), "sum"),
        "one mean": ColumnView((0,), "peak"),
        **_COMMON,
    }

    n_rows: int

    @classmethod
    def fit(cls, setting: Setting, pilot: Pilot) -> Self:
        return cls(setting, pilot.n_rows)

    @property
    def features(self) -> Powers:
        return SteinPowers(self._width)

    def _usable(self, view: ColumnView) -> bool:
        """Signs are not exact for a model, and two things can defeat them.

        Centres and scales come from the rows, which puts each feature off zero by about one over
        their number; over enough columns that adds up. And where scores have heavy tails, some
        column among many will lack its rare large values, and seem to be far off.
        """
        if view.kind == "peak":
            scores = self.setting.encoding.sample[:, self._width + 1 : 2 * self._width + 1]
            squares = np.square(scores, dtype=float)
            if (np.mean(squares**2, axis=0) > _LIGHT_TAILS * squares.mean(axis=0) ** 2).any():
                return False
        most = 0.04 if view.kind == "common" else 0.15 * np.sqrt(self.features.sizes[0])
        return super()._usable(view) and self._width < most * self.n_rows

    def read(self, runs: Runs, sums: Floats, how: Resampling) -> Runs:
        # Were many skewed features each divided by its own spread, their sum would be biased.
        scaled = standardised(self._blocks(sums), 0, runs, paired=False).blocks
        return self._with_views(replace(runs, skewed=True), self._blocks(sums), scaled, how)

    def clues(self, sums: Floats, counts: Floats) -> list[Clues]:
        if self.features.sizes[0] < self._width:
            return []
        pairs, vouched = self.features.columns()[-1], self._usable(self.offered["one mean"])
        every = column_clues.of_scores(self.setting, self._blocks(sums), pairs, counts)
        return [clues._replace(vouched=vouched) for clues in every]


class CrossedColumns(_Columns):
    """Each column of x times each of y."""

    name = "crossed"
    of_levels: ClassVar[bool] = False
    discrepancy = HSIC
    offered: ClassVar = {
        "products": ColumnView((0,), "sum"),
        "one product": ColumnView((0,), "peak"),
    }

    @classmethod
    def most_features(cls, design: Any, widths: list[int], kernels: list[int]) -> int:
        return sum(Crossed((widths[0], widths[1]), ((0,), (0,))).sizes)

    @property
    def features(self) -> Crossed:
        encoding = self.setting.encoding
        x, y = (space.width for space in encoding.spaces)
        return Crossed((x, y), (encoding.columns_of(0), encoding.columns_of(1)))

    def read(self, runs: Runs, sums: Floats, how: Resampling) -> Runs:
        """Plain products get the same guards as those of the landmarks."""
        (products, *margins), counts = self._blocks(sums), runs.counts
        if runs.surrogate is None:
            scaled = standardised([products], 0, runs, paired=False).blocks
            return self._with_views(runs, scaled, scaled, how)
        moments = [(margins[0], margins[1]), (margins[2], margins[3])]
        products, own = centred_products(products, moments, counts)
        a, b = (inner_products((each / counts[:, None])[None]) for each in own)
        mending, surrogate = centring_repairs(a, b, counts, how.rng)
        stand_ins = stand_in_products(own, how.rng, self.of_levels)
        # A product of independent series forgets its past as fast as either does, or faster.
        inflation = np.minimum.outer(*((each**2).sum(axis=0) / counts.sum() for each in own))
        spread = np.sqrt(inflation.ravel().clip(1)) if how.ordered else 1.0
        surrogate += inner_products((stand_ins * spread * np.sqrt(counts - 1)[:, None])[None])
        runs = replace(
            runs,
            surrogate=np.concatenate([runs.surrogate, surrogate]),
            surrogate_peaks=(*runs.surrogate_peaks, stand_ins * np.sqrt(counts)[:, None]),
            skewed=True,
        )
        runs = self._with_views(runs, [products], [products / spread], how)
        runs.gram[-1] += mending[0]
        return runs

    def clues(self, sums: Floats, counts: Floats) -> list[Clues]:
        (products, *margins), (pairs,) = self._blocks(sums), self.features.columns()
        if (pairs < 0).any():
            return []
        if margins:
            moments = [(margins[0], margins[1]), (margins[2], margins[3])]
            products, _ = centred_products(products, moments, counts)
        else:  # a difference between two rows has twice the variance of one
            products = products * REACH**2 / 2
        return [column_clues.of_crossed(self.setting, pairs, products, counts)]
