"""Find the rows of Zarr stores that were never written, for ``absent_chunks="omit"``.

A write that stops inside a chunk pads it with the fill value. So rows of nothing but that value
are unwritten too, if they adjoin an absent chunk or the end of the store.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.data.absent import Census
from dkt.data.arranging import Arranged
from dkt.data.combining import Blocks, side_by_side
from dkt.data.fields import Cells, FieldSource
from dkt.data.omitting import Check
from dkt.data.scanning import scan
from dkt.data.source import Source, Variable, overlaps
from dkt.data.stored import is_fill
from dkt.errors import InputError

Flags = NDArray[np.bool_]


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


def fills_of(file: Arranged) -> Source:
    parts = []
    for part in file.parts:
        variable = Variable(part.variables[0].name, shape=part.feature_shape)
        cells = Cells(partial(_fills, part.stored.fill), 1)
        axes = part.row_axes, part.feature_axes
        parts.append(FieldSource(part.name, part.stored, axes, variable, cells))
    return side_by_side(file.source.name, parts)


def _fills(fill: Any, raw: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(is_fill(fill, raw), np.uint8)


def _blank(blocks: Blocks) -> Flags:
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
