"""Zarr chunks that are not in the store: lost, never written, or all of the fill value.

Where a row has some chunk stored, its absent ones are taken for a mask and filled. Where it has
none, nothing tells the three causes apart, so the user must choose.

A write that stops inside a chunk pads it with the fill value. So for ``absent_chunks="omit"``, rows
of nothing but that value are unwritten too, if they adjoin an absent chunk or the end of the store.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, islice, pairwise, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import RowBlocks, Wrapper, select_columns, side_by_side, together
from dkt.data.fields import Cells, FieldSource
from dkt.data.gaps import Check
from dkt.data.scanning import scan
from dkt.data.source import Rows, Source, Variable, overlaps
from dkt.data.stored import is_fill
from dkt.errors import InputError

COUNTED = 4096
"""Up to this many local chunks are looked for on opening. Larger stores are checked as read."""

_REMOTE_COST = 16

Flags = NDArray[np.bool_]


class _Array:
    """Looks for one array's chunks, by row."""

    def __init__(self, part: FieldSource) -> None:
        self.chunks = part.stored.chunks  # type: ignore[attr-defined]
        self._axes = part.row_axes + part.feature_axes
        self.starts = [self.chunks.starts[axis] for axis in part.row_axes]
        self.grid = [len(starts) for starts in self.chunks.starts]
        self._across = [range(self.grid[axis]) for axis in part.feature_axes]
        self.per_row = prod(map(len, self._across))

    def index(self, row: Sequence[int], cell: Sequence[int] | None = None) -> tuple[int, ...]:
        leading = [bisect_right(at, i) - 1 for i, at in zip(row, self.starts, strict=True)]
        both = [*leading, *(cell or [0] * len(self._across))]
        return tuple(i for _, i in sorted(zip(self._axes, both, strict=True)))

    def without_chunks(self, rows: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
        cells, count = product(*self._across), 1
        while rows and (some := list(islice(cells, count))):
            found = self.chunks.exist([self.index(row, cell) for row in rows for cell in some])
            stored: Any = np.reshape(found, (len(rows), -1)).any(axis=1)
            rows = [row for row, any_stored in zip(rows, stored, strict=True) if not any_stored]
            count = min(2 * count, 64)
        return rows


class Census:
    """Finds the rows of an input that have no chunk in any of its arrays."""

    def __init__(self, parts: Sequence[FieldSource]) -> None:
        self._name, self._shape = parts[0].name, parts[0].row_shape
        self._arrays = [_Array(part) for part in parts]

    @property
    def small(self) -> bool:
        costs = (prod(a.grid) * (_REMOTE_COST if a.chunks.remote else 1) for a in self._arrays)
        return sum(costs) <= COUNTED

    def watch(self) -> None:
        """Guard against deletion those chunks that could pass for a mask beside another."""
        if sum(array.per_row for array in self._arrays) > 1:
            for array in self._arrays:
                array.chunks.take_inventory()

    def count(self) -> tuple[int, int]:
        """How many chunks are absent, and of how many."""
        absent = sum(array.chunks.count_absent() for array in self._arrays)
        return absent, sum(prod(array.grid) for array in self._arrays)

    @property
    def filled(self) -> bool:
        return any(array.chunks.filled for array in self._arrays)

    def stored(self, start: int, stop: int) -> NDArray[np.bool_]:
        """Whether each of these rows has a chunk."""
        inner = prod(self._shape[1:])
        first, last = start // inner, -(-stop // inner)
        mask = np.ones((last - first, *self._shape[1:]), bool)
        for box in self._empty_boxes(first, last):
            mask[(slice(box[0].start - first, box[0].stop - first), *box[1:])] = False
        return mask.ravel()[start - first * inner : stop - first * inner]

    def refuse_empty(self, start: int, stop: int) -> None:
        inner = prod(self._shape[1:])
        for box in self._empty_boxes(start // inner, -(-stop // inner)):
            array = self._arrays[0]
            array.chunks.require_array()
            key = array.chunks.key(array.index([span.start for span in box]))
            raise InputError(
                f"{self._name} has no chunk stored for rows {box[0].start:,} to {box[0].stop:,} "
                f"(chunk {key} is absent). They may be lost, not yet written, or all equal to the "
                'fill value. Pass absent_chunks="fill" to read them as the fill value, or '
                'absent_chunks="omit" to leave them out.'
            )

    def _empty_boxes(self, first: int, last: int) -> Iterator[tuple[slice, ...]]:
        ends = []
        for level, size in enumerate(self._shape):
            low, high = (0, size) if level else (first, last)
            every = (array.starts[level] for array in self._arrays)
            inside = (at[bisect_right(at, low) : bisect_left(at, high)] for at in every)
            edges = sorted({low, high}.union(*inside))
            ends.append(dict(pairwise(edges)))
        corners = list(product(*ends))
        for array in self._arrays:
            corners = array.without_chunks(corners)
        for corner in corners:
            yield tuple(slice(i, end[i]) for i, end in zip(corner, ends, strict=True))


def census_of(parts: Sequence[FieldSource]) -> Census | None:
    return Census(parts) if all(hasattr(part.stored, "chunks") for part in parts) else None


def guard(source: Source, census: Census, policy: str) -> tuple[Source, list[str]]:
    """Apply ``absent_chunks``: at once in a small store, and task by task in a large one."""
    if not census.small:
        if policy != "fill":
            census.watch()
        return _Checked(source, census) if policy == "auto" else source, []
    absent, total = census.count()
    if not absent or policy == "omit":
        return source, []
    if policy == "auto":
        census.refuse_empty(0, source.n_rows)
    return source, [
        f"{absent:,} of the {total:,} chunks of {source.name} are absent, "
        "and were read as the fill value."
    ]


class _Checked(Wrapper):
    def __init__(self, inner: Source, census: Census) -> None:
        super().__init__(inner)
        self._census = census

    def rows(self, start: int, stop: int) -> Rows:
        return together(partial(_check, self._census, start, stop), [self.inner.rows(start, stop)])

    def columns(self, start: int, stop: int) -> Source:
        return _Checked(select_columns(self.inner, start, stop), self._census)


def _check(census: Census, start: int, stop: int, streams: list[RowBlocks]) -> Iterator[Any]:
    census.refuse_empty(start, stop)
    left = stop - start
    for block in streams[0]:
        left -= len(block)
        if not left and census.filled:  # chunks may have been deleted since the first look
            census.refuse_empty(start, stop)
        yield block


class Stores(NamedTuple):
    """The files of an input in turn: each one's number of rows, and its census if it is Zarr."""

    censuses: Sequence[tuple[int, Census | None]] = ()
    fills: Sequence[Source] = ()
    """For each file, whether each value is the fill value. Without them, only chunks count."""

    def stored(self, start: int, stop: int) -> Flags:
        """Whether each of these rows has a chunk."""
        flags = np.ones(stop - start, bool)
        for _, census, span, place in self._overlaps(start, stop):
            flags[place] = census.stored(*span)
        return flags

    def written(self, start: int, stop: int) -> Flags:
        if not self.fills:
            return self.stored(start, stop)
        flags = np.ones(stop - start, bool)
        for index, census, span, place in self._overlaps(start, stop):
            flags[place] = _written(census, self.fills[index], *span)
        return flags

    def check(self, name: str) -> Check | None:
        """What tells of deleted chunks in large stores. A small one's readers know of their own."""
        large = any(census and not census.small for _, census in self.censuses)
        return partial(Stores(self.censuses)._require, name) if large else None

    def _require(self, name: str, start: int, kept: Flags) -> None:
        """Refuse rows that were kept, if a read has since found their chunks gone."""
        filled = any(census and census.filled for _, census in self.censuses)
        if filled and not self.stored(start, start + len(kept))[kept].all():
            raise InputError(
                f"Chunks of {name} were deleted. Leave the store as it is while the test runs, "
                "or test a copy."
            )

    def _overlaps(
        self, start: int, stop: int
    ) -> Iterator[tuple[int, Census, tuple[int, int], slice]]:
        edges = [0, *accumulate(size for size, _ in self.censuses)]
        for index, low, high in overlaps(edges, start, stop):
            if (census := self.censuses[index][1]) is not None:
                first = edges[index] - start
                yield index, census, (low, high), slice(first + low, first + high)


def fills_of(fields: Sequence[FieldSource]) -> Source:
    parts = []
    for part in fields:
        variable = Variable(part.variables[0].name, shape=part.feature_shape)
        cells = Cells(partial(_fills, part.stored.fill), 1)
        axes = part.row_axes, part.feature_axes
        parts.append(FieldSource(part.name, part.stored, axes, variable, cells))
    return side_by_side(fields[0].name, parts)


def _fills(fill: Any, raw: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(is_fill(fill, raw), np.uint8)


def _blank(blocks: RowBlocks) -> Flags:
    return np.concatenate([block.all(axis=1) for block in blocks])


def _written(census: Census, fills: Source, start: int, stop: int) -> Flags:
    cuts, end = fills.cuts(), fills.n_rows
    low, after = cuts[bisect_right(cuts, start) - 1], bisect_left(cuts, stop)
    high = cuts[after] if after < len(cuts) else end
    # Whole chunks, and a row on either side of them.
    absent = ~census.stored(max(low - 1, 0), min(high + 1, end))
    absent = np.concatenate(
        [np.zeros(int(low == 0), bool), absent, np.ones(int(high == end), bool)]
    )
    blank = absent.copy()
    if absent.any() and not absent[1:-1].all():
        (blank[1:-1],) = scan(fills, [(low, high)], _blank)
    runs = np.cumsum(~blank)
    return ~(blank & np.isin(runs, runs[absent]))[1 + start - low : 1 + stop - low]
