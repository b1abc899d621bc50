"""Distances between items, for a tile of all pairs or for a list of chosen pairs.

An item is one row of a matrix that holds its vectors side by side, each followed by its squared
length. Both geometries write one flat run of distances, so all that follows is written once.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.compiled import inlined, inner, polymorphic
from dkt.kernels.simd import (
    LANES,
    absolute,
    aligned,
    element,
    fma,
    load,
    maximum,
    store,
    zeros_for,
)

Floats = NDArray[Any]

SQUARED, MANHATTAN, DOT = 0, 1, 2

TILE_ROWS = 48
TILE_SIZE = TILE_ROWS * LANES
_SLAB = 384  # columns at a time, so that wide rows stay in cache


class Tile(NamedTuple):
    """Every pair of up to `TILE_ROWS` items with the `LANES` items of one panel."""

    items: Floats
    start: int
    rows: int
    panel: Floats
    size: int
    """``rows * LANES``: pair (i, j) is at ``i * LANES + j``."""


class Pairs(NamedTuple):
    """Up to `TILE_SIZE` chosen pairs of items."""

    items: Floats
    left: NDArray[np.int32]
    right: NDArray[np.int32]
    size: int


class Strided(NamedTuple):
    """Entry (i, j) of a matrix is at ``first + i * down + j * across`` in an array."""

    array: Floats
    first: int
    down: int
    across: int


def panels_of(items: Floats) -> Floats:
    """Transpose items in sets of `LANES`, padding the last set with zeros."""
    count = -(-len(items) // LANES)
    padded = np.zeros((count * LANES, items.shape[1]), items.dtype)
    padded[: len(items)] = items
    panels = aligned((count, items.shape[1], LANES), items.dtype)
    panels[:] = padded.reshape(count, LANES, -1).transpose(0, 2, 1)
    return panels


def _register_blocked(step: Any) -> Any:
    """Sum ``step`` over the inner index of a matrix and a panel, six rows at a time."""

    @inner
    def routine(a: Strided, rows: int, b: Strided, depth: int, out: Floats) -> None:
        for slab in range(0, depth, _SLAB):
            for row in range(0, rows, 6):
                at, last = row * LANES, rows - 1 - row
                a0 = a.first + row * a.down
                a1, a2 = a0 + min(1, last) * a.down, a0 + min(2, last) * a.down
                a3, a4 = a0 + min(3, last) * a.down, a0 + min(4, last) * a.down
                a5 = a0 + min(5, last) * a.down
                s0 = s1 = s2 = s3 = s4 = s5 = zeros_for(out)
                for j in range(slab, min(slab + _SLAB, depth)):
                    lanes, column = load(b.array, b.first + j * b.down), j * a.across
                    s0 = step(element(a.array, a0 + column), lanes, s0)
                    s1 = step(element(a.array, a1 + column), lanes, s1)
                    s2 = step(element(a.array, a2 + column), lanes, s2)
                    s3 = step(element(a.array, a3 + column), lanes, s3)
                    s4 = step(element(a.array, a4 + column), lanes, s4)
                    s5 = step(element(a.array, a5 + column), lanes, s5)
                _put(out, at, s0, slab > 0)
                _put(out, at + LANES, s1, slab > 0)
                _put(out, at + 2 * LANES, s2, slab > 0)
                _put(out, at + 3 * LANES, s3, slab > 0)
                _put(out, at + 4 * LANES, s4, slab > 0)
                _put(out, at + 5 * LANES, s5, slab > 0)

    return routine


@inlined
def _put(out: Floats, at: int, value: Any, add: bool) -> None:
    store(out, at, value + load(out, at) if add else value)


products = _register_blocked(inlined(lambda a, b, total: fma(a, b, total)))
_squares = _register_blocked(inlined(lambda a, b, total: fma(a - b, a - b, total)))
_absolutes = _register_blocked(inlined(lambda a, b, total: total + absolute(a - b)))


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
def add_notes(pairs: Any, column: int, factor: float, out: Floats) -> None:
    """Add ``factor`` times the sum of the two items' values in one column."""


@measure.register(Tile)
def _measure_tile(pairs: Tile, metric: int, left: int, right: int, width: int, out: Floats) -> None:
    stride = pairs.items.shape[1]
    a = Strided(pairs.items, pairs.start * stride + left, stride, 1)
    b = Strided(pairs.panel, right * LANES, LANES, 1)
    if metric == MANHATTAN:
        _absolutes(a, pairs.rows, b, width, out)
    elif metric == SQUARED and out.itemsize == 8:
        _squares(a, pairs.rows, b, width, out)  # twice the work, but nothing cancels
    else:
        products(a, pairs.rows, b, width, out)
        if metric == SQUARED:
            lengths = load(pairs.panel, (right + width) * LANES)
            for i in range(pairs.rows):
                both = lengths + element(pairs.items, a.first + i * stride + width)
                store(out, i * LANES, maximum(fma(load(out, i * LANES), -2.0, both), 0.0))


@add_notes.register(Tile)
def _add_tile_notes(pairs: Tile, column: int, factor: float, out: Floats) -> None:
    notes = load(pairs.panel, column * LANES)
    for i in range(pairs.rows):
        both = notes + pairs.items[pairs.start + i, column]
        store(out, i * LANES, fma(both, factor, load(out, i * LANES)))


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
