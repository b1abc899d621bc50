"""A change within one stratum is faint in the whole, and two can cancel. This looks at each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from dkt.channels import column_clues
from dkt.channels.base import Adder, Channel, Features, Resampling, View
from dkt.channels.basis import Basis
from dkt.channels.clues import Clues, Statement, Totals, single, standing, with_clues
from dkt.channels.column_features import DEGREES, Columns, Powers
from dkt.channels.weights import Weights
from dkt.designs import Design
from dkt.discrepancies.base import Discrepancy
from dkt.inference.runs import Runs
from dkt.kernels.catalogue import COLUMNS, Kernel
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats
from dkt.kernels.simd import LANES
from dkt.summaries.grouping import Batch

_MOST_PLACES = 4096  # over all levels
_FAMILIES = {"means within": 0.18, "spreads within": 0.07}
"""Their weights, against that of all other views together."""


@dataclass(frozen=True)
class LevelPowers(Powers):
    """Each column's first two powers. Among very many, nearby columns are added together."""

    n_levels: int

    @property
    def by_level(self) -> bool:
        return True

    @property
    def _x(self) -> Columns:
        return Columns.of(0, self.width, max(_MOST_PLACES // self.n_levels, LANES))

    @property
    def _paired(self) -> int:
        return 0

    def tidy(self, *sums: Floats) -> Floats:
        return (
            sums[0]
            .reshape(len(sums[0]), DEGREES, -1)[:, :2, : self.sizes[0]]
            .reshape(len(sums[0]), -1)
        )


@compiled
def _add_moments(batch: Batch, width: int, sums: Floats) -> None:
    for segment, group in enumerate(batch.groups):
        first, second = sums[group, :width], sums[group, width:]
        for i in range(batch.bounds[segment], batch.bounds[segment + 1]):
            row = batch.items[i]
            for j in range(width):
                value = np.float64(row[j])
                first[j] += value
                second[j] += value * value


@dataclass(frozen=True)
class WholeMoments(Features):
    """Each scaled column and its square, with nothing cut off, for the figures in a sentence."""

    width: int

    def adders(self) -> list[Adder]:
        return [Adder(2 * self.width, lambda batch, sums: _add_moments(batch, self.width, sums))]


class Wording(Protocol):
    def word(self, level: int, scaled: int, kind: str, totals: Totals) -> Statement:
        """Of a scaled column whose mean or spread stood out; or of some added together, if -1."""

    def leading(self, level: int) -> int:
        """The column whose mean moved most there, or -1 if that is not known."""


@dataclass(frozen=True, eq=False)
class Within(Channel):
    """Its sums are, for each level of each covariate, the rows and their two powers."""

    name = "within"

    segments: Floats
    """For each level, what stands for its covariate and its value in a `Clues`."""
    wording: Callable[[], Wording]
    """It needs the sums, and so comes later."""
    others: float
    """The weight of all other views."""

    @classmethod
    def of(cls, basis: Basis, owners: Sequence[int], wording: Callable[[], Wording]) -> Self:
        """To follow the channels of a basis. ``owners`` has each level's covariate."""
        segments = np.column_stack([-1 - np.array(owners), range(len(owners))])
        return cls(
            basis.setting, segments, wording, float(np.sum(np.asarray(basis.views().weights)))
        )

    @classmethod
    def serves(cls, discrepancy: Discrepancy, design: Design) -> bool:
        return False  # it joins the others only where there are covariates

    @classmethod
    def most_features(cls, design: Any, widths: list[int], kernels: list[int]) -> int:
        return 2 * _MOST_PLACES

    @cached_property
    def features(self) -> LevelPowers:
        return LevelPowers(self.setting.encoding.spaces[0].width, len(self.segments))

    def kernels(self) -> list[tuple[Kernel, ...]]:
        return [(Kernel(COLUMNS, 0.0),)]

    def views(self, weights: Weights) -> list[View]:
        return [View(0, weight * self.others, True) for weight in _FAMILIES.values()]

    def _families(self, sums: Floats) -> Iterator[Clues]:
        (scaled,), count = self.features.columns()[0].T, len(self.segments)
        rows, first, second = np.split(sums.reshape(len(sums), count, -1), [1, 1 + len(scaled)], 2)
        levels, scaled = np.arange(count).repeat(len(scaled)), np.tile(scaled, count)
        columns = self.setting.owners()[scaled]
        flat = (
            np.broadcast_to(own, first.shape).reshape(len(sums), -1)
            for own in (rows, first, second)
        )
        means, spreads, *_ = column_clues.of_powers(columns, *flat)
        for name, clues in zip(_FAMILIES, (means, spreads), strict=True):

            def word(at: int, totals: Totals, kind: str = clues.kind) -> Statement:
                return self.wording().word(int(levels[at]), int(scaled[at]), kind, totals)

            yield clues._replace(
                name=name,
                columns=single(columns),
                word=word,
                segments=self.segments[levels],
                clarity=0.9 * clues.clarity,
            )

    def clues(self, sums: Floats, counts: Floats) -> list[Clues]:
        families = list(self._families(sums))
        if (families[0].columns >= 0).all():
            return families
        leading = np.array([self.wording().leading(level) for level in range(len(self.segments))])
        columns = single(leading.repeat(len(families[0].columns) // len(leading)))
        return [own._replace(columns=columns) for own in families[:1] if leading.min() >= 0]

    def read(self, runs: Runs, sums: Floats, how: Resampling) -> Runs:
        return with_clues(
            runs, [(own, standing(own, runs, how.paired)) for own in self._families(sums)]
        )
