"""Distances between items, for a tile of all pairs or for a list of chosen pairs.

An item is one row of a matrix that holds its vectors side by side, each followed by its squared
length. Both geometries write one flat run of distances, so all that follows is written once.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.compiled import inlined, inner, polymorphic
from dkt.kernels.registers import DOT, MANHATTAN, SQUARED, Strided, multiplier, totals
from dkt.kernels.simd import (
    LANES,
    absolute,
    aligned,
    element,
    fma,
    load,
    load_first,
    maximum,
    prefetch,
    store,
    zeros_for,
)

Floats = NDArray[Any]

TILE_ROWS = 48
TILE_PANELS = 2
TILE_SIZE = (TILE_PANELS * TILE_ROWS + LANES) * LANES
"""Room for a tile's values, and a little more so that such rows fall on different cache sets."""


class Tile(NamedTuple):
    """Every pair of up to `TILE_ROWS` items with those of up to `TILE_PANELS` panels.

    The pair of item i with item j of panel p is at ``(p * rows + i) * LANES + j``.
    """

    items: Floats
    start: int
    rows: int
    panels: Floats
    size: int


@inlined
def tile_of(items: Floats, start: int, rows: int, panels: Floats, first: int) -> Tile:
    """With as many panels from ``first`` on as it takes."""
    some = panels[first : first + TILE_PANELS]
    return Tile(items, start, rows, some, len(some) * rows * LANES)


class Pairs(NamedTuple):
    """Chosen pairs of items, no more than a tile has."""

    items: Floats
    left: NDArray[np.int32]
    right: NDArray[np.int32]
    size: int
    room: Floats
    """For four squares of `LANES` numbers a side."""


def panels_of(items: Floats) -> Floats:
    """Transpose items in sets of `LANES`, padding the last set with zeros."""
    count = -(-len(items) // LANES)
    padded = np.zeros((count * LANES, items.shape[1]), items.dtype)
    padded[: len(items)] = items
    panels = aligned((count, items.shape[1], LANES), items.dtype)
    panels[:] = padded.reshape(count, LANES, -1).transpose(0, 2, 1)
    return panels


# Squares of differences are twice the work, but nothing cancels: they serve float64.
_multiply = multiplier(lambda size: (DOT, MANHATTAN, SQUARED)[: 2 + (size == 8)], add=False)
_add_products = multiplier(lambda _: (DOT,), add=True)


@inner
def add_outer_products(left: Floats, height: int, right: Floats, rows: int, sums: Floats) -> None:
    """Add, over some rows, the first ``height`` columns of ``left`` times all of ``right``."""
    width = right.shape[1]
    a, b = Strided(left, 0, 1, left.shape[1]), Strided(right, 0, width, LANES)
    _add_products(DOT, a, height, b, width // LANES, rows, Strided(sums, 0, width, LANES))


def _dot(a: Floats, b: Floats, size: int) -> Any:
    total = a.dtype.type(0)
    for j in range(size):
        total += a[j] * b[j]
    return total


dot = inner(_dot, fastmath={"reassoc", "contract", "nsz"}, forceinline=True)
"""Of the first ``size`` numbers of two arrays, added in any order."""


@polymorphic
def measure(pairs: Any, metric: int, left: int, right: int, width: int, out: Floats) -> None:
    """Measure from the vector at column ``left`` of one item to that at ``right`` of the other."""


@polymorphic
def measure_four(pairs: Any, metric: int, first: int, width: int, out: Floats) -> None:
    """With x at column ``first`` and y after it, write the distances xx', xy', yx', yy'."""


@polymorphic
def add_notes(pairs: Any, column: int, factor: float, out: Floats) -> None:
    """Add ``factor`` times the sum of the two items' values in one column."""


@inner
def _measure_vectors(
    tile: Tile, metric: int, left: int, b: Strided, count: int, width: int, out: Strided
) -> None:
    """From one vector of the tile's items to ``count`` that are laid out as in a panel."""
    items, stride = tile.items, tile.items.shape[1]
    a = Strided(items, tile.start * stride + left, stride, 1)
    by_lengths = metric == SQUARED and items.itemsize == 4
    _multiply(DOT if by_lengths else metric, a, tile.rows, b, count, width, out)
    for p in range(count if by_lengths else 0):
        lengths = load(b.array, b.first + p * b.across + width * LANES)
        for i in range(tile.rows):
            both = lengths + element(items, a.first + i * stride + width)
            at = out.first + p * out.across + i * LANES
            store(out.array, at, maximum(fma(load(out.array, at), -2.0, both), 0.0))


@measure.register(Tile)
def _measure_tile(pairs: Tile, metric: int, left: int, right: int, width: int, out: Floats) -> None:
    b = Strided(pairs.panels, right * LANES, LANES, pairs.panels.shape[1] * LANES)
    to = Strided(out, 0, LANES, pairs.rows * LANES)
    _measure_vectors(pairs, metric, left, b, len(pairs.panels), width, to)


@measure_four.register(Tile)
def _measure_four_tile(pairs: Tile, metric: int, first: int, width: int, out: Floats) -> None:
    for p in range(len(pairs.panels)):
        at = (p * pairs.panels.shape[1] + first) * LANES
        b = Strided(pairs.panels, at, LANES, (width + 1) * LANES)
        for side in range(2):
            to = Strided(out, 2 * side * TILE_SIZE + p * pairs.rows * LANES, LANES, TILE_SIZE)
            _measure_vectors(pairs, metric, first + side * (width + 1), b, 2, width, to)


@add_notes.register(Tile)
def _add_tile_notes(pairs: Tile, column: int, factor: float, out: Floats) -> None:
    for p in range(len(pairs.panels)):
        notes = load(pairs.panels, (p * pairs.panels.shape[1] + column) * LANES)
        for i in range(pairs.rows):
            both, at = notes + pairs.items[pairs.start + i, column], (p * pairs.rows + i) * LANES
            store(out, at, fma(both, factor, load(out, at)))


@inlined
def _with_terms(metric: int, x: Any, y: Any, u: Any, v: Any, sums: Any) -> Any:
    a, b, c, d = x - u, x - v, y - u, y - v
    if metric == SQUARED:
        return fma(a, a, sums[0]), fma(b, b, sums[1]), fma(c, c, sums[2]), fma(d, d, sums[3])
    return (
        sums[0] + absolute(a),
        sums[1] + absolute(b),
        sums[2] + absolute(c),
        sums[3] + absolute(d),
    )


@measure_four.register(Pairs)
def _measure_four_pairs(pairs: Pairs, metric: int, first: int, width: int, out: Floats) -> None:
    """Each item is read once for all four, and the lanes of many pairs are added up together."""
    items, stride, gap = pairs.items, pairs.items.shape[1], width + 1
    if width < LANES:
        for row in range(4):
            _measure_each(
                pairs, metric, first + row // 2 * gap, first + row % 2 * gap, width, out[row]
            )
        return
    zero, rest = zeros_for(items), width % LANES
    for start in range(0, pairs.size, LANES):
        for lane in range(min(LANES, pairs.size - start)):
            a = element(pairs.left, start + lane) * stride + first
            b = element(pairs.right, start + lane) * stride + first
            soon = element(pairs.right, min(start + lane + 3, pairs.size - 1)) * stride + first - b
            sums, end = (zero, zero, zero, zero), a + width - rest
            while a < end:
                x, y = load(items, a), load(items, a + gap)
                sums = _with_terms(metric, x, y, load(items, b), load(items, b + gap), sums)
                prefetch(items, b + soon)
                prefetch(items, b + soon + gap)
                a, b = a + LANES, b + LANES
            if rest:
                x, y = load_first(items, a, rest), load_first(items, a + gap, rest)
                u, v = load_first(items, b, rest), load_first(items, b + gap, rest)
                sums = _with_terms(metric, x, y, u, v, sums)
            for row in range(4):
                store(pairs.room, (row * LANES + lane) * LANES, sums[row])
        for row in range(4):
            store(out, row * TILE_SIZE + start, totals(pairs.room, row * LANES * LANES))


@measure.register(Pairs)
def _measure_pairs(
    pairs: Pairs, metric: int, left: int, right: int, width: int, out: Floats
) -> None:
    _measure_each(pairs, metric, left, right, width, out)


def _measure_each_pair(
    pairs: Pairs, metric: int, left: int, right: int, width: int, out: Floats
) -> None:
    items, stride = pairs.items, pairs.items.shape[1]
    for p in range(pairs.size):
        a, b = pairs.left[p] * stride + left, pairs.right[p] * stride + right
        total = items.dtype.type(0)
        if metric == SQUARED:
            for j in range(width):
                gap = element(items, a + j) - element(items, b + j)
                total += gap * gap
        elif metric == MANHATTAN:
            for j in range(width):
                total += abs(element(items, a + j) - element(items, b + j))
        else:
            for j in range(width):
                total += element(items, a + j) * element(items, b + j)
        out[p] = total


_measure_each = inner(_measure_each_pair, fastmath={"reassoc", "contract", "nsz"})


@add_notes.register(Pairs)
def _add_pair_notes(pairs: Pairs, column: int, factor: float, out: Floats) -> None:
    for p in range(pairs.size):
        out[p] += factor * (
            pairs.items[pairs.left[p], column] + pairs.items[pairs.right[p], column]
        )
