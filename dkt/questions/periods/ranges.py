"""Numbers that a sketch is given. It cuts each into ranges, and keeps where in them rows lay."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dkt.channels.tallies.bins import Sample
from dkt.data.combining import side_by_side
from dkt.data.source import Given, Source
from dkt.engine.pilot import rows_at
from dkt.engine.subsample import draw_rows
from dkt.engine.survey import columns_of, count_distinct
from dkt.errors import InputError
from dkt.kernels.distances import Floats
from dkt.kernels.keys import numbered, row_keys
from dkt.summaries.grouping import Indices

Ranges = Mapping[str, Sequence[float]]
"""For each number: the ends of its ranges, the two outermost included."""

CELL_BITS = 6
"""A cell is one range of each number. The last of those that these bits count is `OUTSIDE`."""
OUTSIDE = 2**CELL_BITS - 1

_SAMPLED = 2**14
_FEW_VALUES = 32
_TAIL = 0.001  # of the rows lie beyond each outermost end
_RECURS = 10  # periods, in which a usual value of an identifier is seen


class Room(NamedTuple):
    """What a sketch can hold."""

    strata: float
    """The most values of an identifier."""
    rows: float
    """The most cells that its rows can fill, over all strata."""
    cells: float
    """The most within a stratum."""


def _is_identifier(values: Floats, periods: Floats | None, most: float) -> bool:
    """Whether its values are matched exactly. One that seldom recurs would match nothing."""
    count = count_distinct(values)
    if count > (most if (np.nan_to_num(values) % 1 == 0).all() else _FEW_VALUES):
        return False
    if periods is None or count <= 2:
        return True
    pairs = len(numbered(row_keys(np.column_stack([values, periods]), [0, 1])).firsts)
    return pairs >= count * min(_RECURS, count_distinct(periods) / 2)


def _varies_within(values: Floats, periods: Floats) -> bool:
    """Whether a usual period has rows in most ranges. If not, its mean tells more than they do."""
    ranks, codes = np.sort(values).searchsorted(values), periods.astype(np.int64)
    means = np.bincount(codes, ranks) / np.bincount(codes).clip(1)
    return bool(means[codes].var() < ranks.var() / 2)


def fit_ranges(
    given: Given, periods: Source | None, room: Room, rng: np.random.Generator
) -> dict[str, list[float]]:
    """From a sample of the covariates. Those that it leaves out make strata."""
    columns, (source,) = columns_of(given), given.sources
    if all(each[0].kind != "number" for each, _ in columns):
        return {}
    source = side_by_side("given", [source, periods]) if periods else source
    rows = rows_at(source, draw_rows(source.n_rows, min(source.n_rows, _SAMPLED), rng, True))
    numbers = [
        j
        for j, (each, _) in enumerate(columns)
        if each[0].kind == "number"
        and not _is_identifier(rows[:, j], rows[:, -1] if periods else None, room.strata)
    ]
    exact = (j for j, (_, phase) in enumerate(columns) if not phase and j not in numbers)
    cells = min(room.rows / len(numbered(row_keys(rows, exact)).firsts), room.cells)
    cut = [j for j in numbers if periods is None or _varies_within(rows[:, j], rows[:, -1])]
    found, each = {}, max(int(cells ** (1 / max(len(cut), 1)) + 1e-9), 1)
    for j in numbers:
        shares = np.linspace(0, 1, each + 1 if j in cut else 2).clip(_TAIL, 1 - _TAIL).tolist()
        ends = np.unique(Sample.of(rows[None, :, j]).quantiles(shares)).tolist()
        found[columns[j][0][0].name] = ends if len(ends) > 1 else [ends[0], ends[0] + 1]
    return found


class Cutter(NamedTuple):
    """It places rows of covariates among the ranges."""

    columns: list[int]
    ends: list[Floats]
    bounded: bool
    """Whether rows beyond the outermost ends lie `OUTSIDE`, or else in the outermost ranges."""

    @classmethod
    def of(cls, given: Given, ranges: Ranges, bounded: bool, holder: str) -> "Cutter":
        found = {each[0].name: (j, each[0].kind) for j, (each, _) in enumerate(columns_of(given))}
        for name in ranges:
            if found[name][1] != "number":
                raise InputError(
                    f"The sketch was given {name} as numbers, but in {holder} it holds text. "
                    "Give it the same type."
                )
        return cls([found[name][0] for name in ranges], [*map(np.array, ranges.values())], bounded)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(own) - 1 for own in self.ends)

    def _ranges(self, block: Floats) -> list[Indices]:
        return [
            own[1:-1].searchsorted(block[:, j])
            for j, own in zip(self.columns, self.ends, strict=True)
        ]

    def cells(self, block: Floats) -> Indices:
        if not self.columns:
            return np.zeros(len(block), np.int64)
        cells = np.ravel_multi_index(self._ranges(block), self.shape)
        return np.where(
            self.bounded & (np.abs(self.overall(block)) > 1).any(axis=1), OUTSIDE, cells
        )

    def overall(self, block: Floats) -> Floats:
        """Each number, as -1 to 1 between its outermost ends. A wild one is drawn in."""
        low, high = np.array([own[[0, -1]] for own in self.ends]).T
        return np.nan_to_num(2 * (block[:, self.columns] - low) / (high - low) - 1).clip(-4, 4)

    def within(self, block: Floats) -> Floats:
        """Each number, as -1 to 1 within its own range."""
        each = zip(self.columns, self.ends, self._ranges(block), strict=True)
        places = [(block[:, j] - own[at]) / np.diff(own)[at] for j, own, at in each]
        return np.nan_to_num(2 * np.column_stack(places) - 1).clip(-1, 1)

    def spelt(self, cell: int) -> list[str]:
        if cell == OUTSIDE:
            return ["beyond the sketch's ranges"] * len(self.ends)
        each = zip(self.ends, np.unravel_index(cell, self.shape), strict=True)
        return [f"{own[at]:.4g} to {own[at + 1]:.4g}" for own, at in each]
