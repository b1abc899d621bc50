"""Zarr chunks that are not in the store: lost, never written, or all of the fill value.

Where a row has some chunk stored, its absent ones are taken for a mask and filled. Where it has
none, nothing tells the three causes apart, so the user must choose.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, pairwise, product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import Blocks, Wrapper, select_columns, together
from dkt.data.fields import FieldSource
from dkt.data.source import Rows, Source
from dkt.errors import InputError

COUNTED = 4096
"""Up to this many local chunks are looked for on opening. Larger stores are checked as read."""

_REMOTE_COST = 16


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


def _check(census: Census, start: int, stop: int, streams: list[Blocks]) -> Iterator[Any]:
    census.refuse_empty(start, stop)
    left = stop - start
    for block in streams[0]:
        left -= len(block)
        if not left and census.filled:  # chunks may have been deleted since the first look
            census.refuse_empty(start, stop)
        yield block
