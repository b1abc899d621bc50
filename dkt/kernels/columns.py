"""Rows of a table that are still columns, and how some or all of them become rows of numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.compiled import compiled
from dkt.kernels.hashing import MISSING
from dkt.kernels.simd import element, put, signs_for, store

Indices = NDArray[np.int64]

_TILE_ROWS = 32
_PADDING = 16  # keeps the columns out of each other's cache sets


class RowFormat(NamedTuple):
    """Where in a row each column goes."""

    numbers: Indices
    categories: Indices
    """The first of the signs that spell each one's level."""
    vectors: Sequence[slice]
    width: int
    dtype: Any
    gaps_are_levels: bool


class _Packed(NamedTuple):
    numbers: NDArray[Any]
    places: Indices
    hashes: NDArray[np.uint64]
    starts: Indices


@compiled
def _write_rows(columns: _Packed, first: int, gaps_are_levels: bool, block: NDArray[Any]) -> None:
    numbers, places, hashes, starts = columns
    width, stride = block.shape[1], numbers.shape[1]
    for top in range(0, len(block), _TILE_ROWS):
        rows = range(top, min(top + _TILE_ROWS, len(block)))
        for j in range(len(starts)):
            for i in rows:
                hashed, at = element(hashes, j * stride + first + i), i * width + starts[j]
                store(block, at, signs_for(block, hashed))
                if hashed == MISSING and not gaps_are_levels:
                    store(block, at, np.nan)
        for j in range(len(places)):
            place = places[j]
            for i in rows:
                put(block, i * width + place, element(numbers, j * stride + first + i))


@dataclass(frozen=True, eq=False)
class ColumnBlock:
    """Consecutive rows. A slice of it is still columns, and an array of indices gives rows."""

    format: RowFormat
    n_rows: int
    numbers: Sequence[NDArray[Any]]
    """Each in its own type, with NaN for a gap."""
    hashes: Sequence[NDArray[np.uint64]]
    """Of each category's levels."""
    vectors: Sequence[NDArray[Any]] = ()

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, rows: slice | Indices) -> Any:
        return self.only(rows) if isinstance(rows, slice) else next(rows_of([self], rows))

    def only(self, rows: slice | Indices) -> "ColumnBlock":
        count = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        kinds = self.numbers, self.hashes, self.vectors
        return ColumnBlock(self.format, count, *([own[rows] for own in kind] for kind in kinds))

    def in_rows(self, size: int) -> Iterator[NDArray[Any]]:
        """So many at a time, in one buffer."""
        packed, first = _room(self.format, self.n_rows), 0
        for room, values in zip(_lines(packed), (*self.numbers, *self.hashes), strict=True):
            room[: self.n_rows] = values
        for block in _in_rows(self.format, packed, size):
            for where, values in zip(self.format.vectors, self.vectors, strict=True):
                block[:, where] = values[first : first + size]
            first += size
            yield block


def _in_rows(form: RowFormat, packed: _Packed, size: int) -> Iterator[NDArray[Any]]:
    count = packed.numbers.shape[1] - _PADDING
    buffer = np.empty((min(size, count), form.width), form.dtype)
    for first in range(0, max(count, 1), size):
        block = buffer[: count - first]
        _write_rows(packed, first, form.gaps_are_levels, block)
        yield block


def _room(form: RowFormat, count: int) -> _Packed:
    numbers = np.empty((len(form.numbers), count + _PADDING), form.dtype)
    hashes = np.empty((len(form.categories), count + _PADDING), np.uint64)
    return _Packed(numbers, form.numbers, hashes, form.categories)


def _lines(packed: _Packed) -> list[NDArray[Any]]:
    return [*packed.numbers, *packed.hashes]


def _among(blocks: Sequence[ColumnBlock], rows: Indices) -> Iterator[tuple[ColumnBlock, Indices]]:
    """Each of some consecutive blocks, with those of some ascending rows that it has."""
    first = 0
    for block in blocks:
        start, stop = rows.searchsorted((first, first + len(block)))
        if start < stop:
            yield block, rows[start:stop] - first
        first += len(block)


def only(blocks: Sequence[ColumnBlock], rows: Indices) -> list[ColumnBlock]:
    return [block.only(own) for block, own in _among(blocks, rows)]


def rows_of(
    blocks: Sequence[ColumnBlock], rows: Indices, size: int = 2**62
) -> Iterator[NDArray[Any]]:
    """Some rows of consecutive blocks without vectors, in ascending order, so many at a time."""
    packed, done = _room(blocks[0].format, len(rows)), 0
    for block, own in _among(blocks, rows):
        for room, values in zip(_lines(packed), (*block.numbers, *block.hashes), strict=True):
            room[done : done + len(own)] = values.take(own, mode="clip")
        done += len(own)
    return _in_rows(blocks[0].format, packed, size)
