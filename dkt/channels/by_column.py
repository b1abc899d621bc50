"""Sum the features of single columns without making rows.

No feature is written for this. A column of numbers is cut into lines of `LINE` values, and a
feature's own loop takes those for rows of `LINE` columns. A category's sign or a gap's mark has
only two values, so its sums follow from a count. Rows are made for those who draw a few.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Adder
from dkt.discrepancies.items import Encoder, Piece, Screen
from dkt.kernels.columns import ColumnBlock, rows_of
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import ColumnScaling, standardise_column
from dkt.kernels.simd import LANES, aligned, element, load, signs_for, store, zeros_for
from dkt.kernels.space import read_only
from dkt.summaries.grouping import Batch, Indices

LINE = 64

_CACHED_NUMBERS = 2**17
_CHECKED = Screen("", policy="replace")


class Lines(NamedTuple):
    """Some scaled columns of numbers. Each group's part of each is filled up with zeros."""

    batch: Batch
    gaps: Indices
    """Groups x columns."""
    unusual: int
    """How many values are gaps, infinite or too large."""


@compiled
def _add_signs(hashes: NDArray[np.uint64], bounds: Indices, sums: Floats) -> None:
    for part in range(len(bounds) - 1):
        even = odd = zeros_for(sums)
        start, stop = bounds[part], bounds[part + 1]
        for i in range(start, stop - 1, 2):
            even = even + signs_for(sums, element(hashes, i))
            odd = odd + signs_for(sums, element(hashes, i + 1))
        if (stop - start) % 2:
            even = even + signs_for(sums, element(hashes, stop - 1))
        store(sums, part * LANES, load(sums, part * LANES) + even + odd)


def _summed(line: Adder, batch: Batch) -> Floats:
    """Groups x features x places in a line."""
    sums = np.zeros((len(batch.groups), line.size))
    line.add(batch, sums)
    return sums.reshape(len(sums), -1, LINE)


def _at(line: Adder, values: Floats) -> Floats:
    """Features x values."""
    lines = np.zeros((-(-len(values) // LINE), LINE), np.float32)
    lines.flat[: len(values)] = values
    each = np.arange(len(lines) + 1)
    return np.hstack(list(_summed(line, Batch(lines, each, each[:-1]))))[:, : len(values)]


class ColumnItems:
    """What a batch has in place of its items. Its groups' parts lie between the ``bounds``.

    A ``line`` is an adder of features of `LINE` columns, whose sums are features x columns.
    """

    def __init__(self, blocks: Sequence[ColumnBlock], bounds: Indices, encoder: Encoder) -> None:
        self._blocks, self._encoder, self._format = blocks, encoder, blocks[0].format
        self._scaling, self._bounds, self._counts = (
            encoder.slots[0].scaling,
            bounds,
            np.diff(bounds),
        )
        self._firsts = np.cumsum([0, *map(len, blocks)])[:-1]
        self._own_bounds = [
            (bounds - first).clip(0, len(block))
            for first, block in zip(self._firsts, blocks, strict=True)
        ]
        self._lengths = -(-self._counts // LINE)

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def rows(self, chosen: Indices) -> Floats:
        """Some of them in ascending order, as the input has them."""
        return next(rows_of(self._blocks, chosen))

    def take(self, chosen: Indices, axis: int = 0) -> Floats:
        """The same as items, as an array of all would give them."""
        items, first = np.empty((len(chosen), self._encoder.width), self._encoder.dtype), 0
        for rows in rows_of(self._blocks, chosen, _CACHED_NUMBERS // self._format.width + 1):
            places = np.arange(first, first := first + len(rows), dtype=np.int32)
            self._encoder.write(0, Piece(rows, range(len(rows)), _CHECKED), items, places)
        return items

    def check(self, screen: Screen, rows: range | Indices) -> None:
        """Refuse any bad value, given the rows' numbers in the input."""
        if self._scaled.unusual > (self._scaled.gaps.sum() if screen.policy == "gaps" else 0):
            screen.check(self.rows(np.arange(len(self))), rows)

    def lines(self, columns: Indices, scalings: Sequence[ColumnScaling]) -> Lines:
        """Some columns of numbers, each under its scaling."""
        ends = np.append(0, np.tile(self._lengths, len(columns)).cumsum())
        out = np.empty((len(columns), self._lengths.sum() * LINE), np.float32)
        starts, unusual = ends[: len(self._counts)] * LINE, 0
        for start, count, length in zip(starts, self._counts, self._lengths, strict=True):
            out[:, start + count : start + length * LINE] = 0
        gaps = np.zeros((len(columns), len(self._counts)), np.int64)
        which = self._format.numbers.searchsorted(columns).tolist()
        for block, first, bounds in zip(self._blocks, self._firsts, self._own_bounds, strict=True):
            places = starts + first + bounds[:-1] - self._bounds[:-1]
            for at, how, room, found in zip(which, scalings, out, gaps, strict=True):
                values = read_only(block.numbers[at])
                unusual += standardise_column(values, bounds, how, room, places, found)
        return Lines(Batch(out.reshape(-1, LINE), ends, np.arange(len(ends) - 1)), gaps.T, unusual)

    @cached_property
    def _scaled(self) -> Lines:
        each, numbers = self._scaling.by_column(), self._format.numbers
        return self.lines(numbers, [each[column] for column in numbers])

    def of_numbers(self, line: Adder, lines: Lines | None = None) -> Floats:
        """Groups x features x columns of numbers."""
        batch, gaps, _ = lines or self._scaled
        sums = _summed(line, batch).sum(axis=2).reshape(*gaps.T.shape, line.size // LINE)
        spare = self._lengths * LINE - self._counts
        return sums.transpose(1, 2, 0) - spare[:, None, None] * _at(line, np.zeros(1))

    def of_all(self, line: Adder) -> Floats:
        """Groups x features x columns of an item."""
        form, scaling, counts = self._format, self._scaling, self._counts[:, None]
        ends = self._encoder.encode([np.repeat([[-1.0], [1.0]], form.width, axis=1)])
        ends[1, form.width : scaling.width] = scaling.gap_marks
        low, high = (_at(line, values[: scaling.width]) for values in ends)
        n_high = np.zeros((len(counts), scaling.width))
        for category, first in enumerate(form.categories):
            signs = aligned((len(counts), LANES), np.float32)
            for hashes, bounds in self.hashes(category):
                _add_signs(hashes, bounds, signs)
            n_high[:, first : first + LANES] = (counts + signs) / 2
        n_high[:, form.numbers] = self._scaled.gaps
        n_high[:, form.width :] = n_high[:, scaling.gap_columns]
        sums: Floats = n_high[:, None] * high + (counts - n_high)[:, None] * low
        sums[:, :, form.numbers] = self.of_numbers(line)
        return sums

    def hashes(self, category: int) -> list[tuple[NDArray[Any], Indices]]:
        """In some pieces, each with the bounds of the groups' parts of it."""
        pieces = (read_only(block.hashes[category]) for block in self._blocks)
        return list(zip(pieces, self._own_bounds, strict=True))
