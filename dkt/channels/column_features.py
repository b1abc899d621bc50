"""Features of single columns and of pairs of columns, and the loops that sum them.

A kernel on whole rows spreads its attention over every column. These let a test look at each.
They are made from standardised values that are cut off at `REACH` and divided by it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Adder, Features
from dkt.channels.by_column import LINE
from dkt.channels.feature_loops import fill_tile, tile_end
from dkt.kernels.compiled import compiled, inlined, inner, polymorphic
from dkt.kernels.distances import TILE_ROWS, Floats, add_outer_products
from dkt.kernels.simd import (
    LANES,
    absolute,
    aligned,
    fma,
    load,
    load_first,
    maximum,
    minimum,
    padded,
    prefetch,
    store,
    zeros_for,
)
from dkt.summaries.grouping import Batch

REACH = 3.0
DEGREES = 4
MOST_PAIRED = 32
"""Columns, up to which every two of them also have a feature."""

_MOST_PLACES = 2048
_MOST_CROSSED = 4096
_WIDE = 512
_SLOPES = np.full(LANES, 1 / REACH, np.float32)
_BASE = 192.0  # sums start here, so that each value is rounded alike in long runs and short ones


class Columns(NamedTuple):
    """One vector of an item. Where it is very wide, nearby columns are added into one place."""

    first: int
    width: int
    fold: int
    """How many vectors of columns share one vector of places."""

    @classmethod
    def of(cls, first: int, width: int, most: int = _MOST_PLACES) -> "Columns":
        return cls(first, width, -(-width // most))

    @property
    def places(self) -> int:
        return self.width if self.fold == 1 else padded(-(-self.width // self.fold))


@inlined
def _values(items: Floats, row: int, columns: Columns, offset: int) -> Any:
    at = row * items.shape[1] + columns.first + offset
    left = columns.width - offset
    # What the next tile will want; or, if that is too far off to stay in cache, the next columns.
    prefetch(items, at + (TILE_ROWS * items.shape[1] if items.shape[1] < _WIDE else 4 * LANES))
    return load(items, at) if left >= LANES else load_first(items, at, left)


@inlined
def _cut(values: Any) -> Any:
    return minimum(maximum(values * (1 / REACH), -1.0), 1.0)


@inlined
def _place(columns: Columns, offset: int) -> int:
    return offset // (LANES * columns.fold) * LANES


@inlined
def _add_degrees(sums: Floats, at: int, stride: int, totals: Any) -> None:
    for degree in range(DEGREES):
        store(sums, at + degree * stride, load(sums, at + degree * stride) + totals[degree])


class _Room(NamedTuple):
    """A tile of the two factors of an outer product."""

    left: Floats
    right: Floats


@polymorphic
def _add_tile(plan: Any, items: Floats, start: int, rows: int, room: _Room, sums: Floats) -> None:
    """Add the features of some consecutive items."""


@compiled
def _add_tiles(plan: Any, batch: Batch, room: _Room, sums: Floats) -> None:
    for segment, group in enumerate(batch.groups):
        start, stop = batch.bounds[segment], batch.bounds[segment + 1]
        while start < stop:
            rows = tile_end(start, stop) - start
            _add_tile(plan, batch.items, start, rows, room, sums[group])
            start += rows


class _PowerPlan(NamedTuple):
    x: Columns
    stride: int
    paired: bool


@_add_tile.register(_PowerPlan)
def _add_powers(
    plan: _PowerPlan, items: Floats, start: int, rows: int, room: _Room, sums: Floats
) -> None:
    x, stride, paired = plan
    for offset in range(0, x.width, LANES):
        a = b = c = d = zeros_for(items) + _BASE
        for i in range(rows):
            v = _cut(_values(items, start + i, x, offset))
            square = v * v
            a, b, c, d = a + v, b + square, fma(square, v, c), fma(square, square, d)
            if paired:
                store(room.left, i * stride + offset, v)
        _add_degrees(sums, _place(x, offset), stride, (a - _BASE, b - _BASE, c - _BASE, d - _BASE))
    if paired:
        pairs = sums[DEGREES * stride :]
        add_outer_products(room.left, x.width - 1, room.left, rows, pairs)


class _SteinPlan(NamedTuple):
    x: Columns
    score: Columns
    stride: int
    paired: bool


@_add_tile.register(_SteinPlan)
def _add_stein_powers(
    plan: _SteinPlan, items: Floats, start: int, rows: int, room: _Room, sums: Floats
) -> None:
    x, score, stride, paired = plan
    for offset in range(0, x.width, LANES):
        a = b = c = d = zeros_for(items)
        steepest = load_first(_SLOPES, 0, x.width - offset)
        for i in range(rows):
            raw, s = _values(items, start + i, x, offset), _values(items, start + i, score, offset)
            v, slope = _cut(raw), minimum(maximum((REACH - absolute(raw)) * 1e8, 0.0), steepest)
            second = fma(s, v, slope)
            third = (second + slope) * v
            a, b, c, d = a + s, b + second, c + third, fma(fma(slope, v, third), v, d)
            if paired:
                store(room.left, i * stride + offset, v)
                store(room.right, i * stride + offset, s)
        _add_degrees(sums, _place(x, offset), stride, (a, b, c, d))
    if paired:
        pairs = sums[DEGREES * stride :]
        add_outer_products(room.left, x.width, room.right, rows, pairs)


class _CrossPlan(NamedTuple):
    x: Columns
    other_x: Columns
    y: Columns
    other_y: Columns
    height: int


@inner
def _fill_differences(
    items: Floats, start: int, rows: int, one: Columns, other: Columns, out: Floats
) -> None:
    for offset in range(0, one.width, LANES):
        place, fresh = _place(one, offset), offset % (LANES * one.fold) == 0
        for i in range(rows):
            at = i * out.shape[1] + place
            difference = _cut(_values(items, start + i, one, offset))
            if other.width:
                difference = difference - _cut(_values(items, start + i, other, offset))
            store(out, at, difference if fresh else difference + load(out, at))


@fill_tile.register(Columns)
def _fill_columns(plan: Columns, items: Floats, start: int, rows: int, tile: Floats) -> None:
    _fill_differences(items, start, rows, plan, Columns(0, 0, 1), tile)


@inner
def _add_moments(tile: Floats, rows: int, sums: Floats) -> None:
    width = tile.shape[1]
    for place in range(0, width, LANES):
        values = squares = zeros_for(tile)
        for i in range(rows):
            value = load(tile, i * width + place)
            values, squares = values + value, fma(value, value, squares)
        store(sums, place, load(sums, place) + values)
        store(sums, width + place, load(sums, width + place) + squares)


@_add_tile.register(_CrossPlan)
def _add_crossed(
    plan: _CrossPlan, items: Floats, start: int, rows: int, room: _Room, sums: Floats
) -> None:
    _fill_differences(items, start, rows, plan.x, plan.other_x, room.left)
    _fill_differences(items, start, rows, plan.y, plan.other_y, room.right)
    add_outer_products(room.left, plan.height, room.right, rows, sums)
    if plan.other_x.width == 0:
        at = plan.height * room.right.shape[1]
        _add_moments(room.left, rows, sums[at:])
        _add_moments(room.right, rows, sums[at + 2 * room.left.shape[1] :])


def _adder(plan: Any, size: int, factors: tuple[int, int]) -> list[Adder]:
    room = _Room(*(aligned((TILE_ROWS, padded(width)), np.float32) for width in factors))
    return [Adder(size, lambda batch, sums: _add_tiles(plan, batch, room, sums))]


@dataclass(frozen=True)
class Powers(Features):
    """Each column's first four powers, then the product of every two columns."""

    width: int

    @property
    def _x(self) -> Columns:
        return Columns.of(0, self.width)

    @property
    def _stride(self) -> int:
        return padded(self._x.places)

    @property
    def _paired(self) -> int:
        """How many columns have products."""
        return self.width if 1 < self.width <= MOST_PAIRED else 0

    @property
    def sizes(self) -> list[int]:
        """Of each block of like features."""
        return [*[self._x.places] * DEGREES, self._paired * (self._paired - 1) // 2]

    def columns(self) -> list[NDArray[np.int64]]:
        """For each block, the columns that each feature concerns."""
        own = _single(self._x.places, self.width)[:, None]
        return [*[own] * DEGREES, np.column_stack(np.triu_indices(self._paired, 1))]

    def weighted(self, areas: Floats) -> list[Floats]:
        """For each block, the weight of each feature, given those of the columns."""
        columns = np.arange(self.width)
        places = columns // (LANES * self._x.fold) * LANES + columns % LANES
        own = np.bincount(places, areas, self._x.places) / self._x.fold
        return [*[own] * DEGREES, areas[self.columns()[-1]].prod(axis=1)]

    def _plan(self) -> Any:
        return _PowerPlan(self._x, self._stride, self._paired > 0)

    def adders(self) -> list[Adder]:
        return _adder(self._plan(), (DEGREES + self._paired) * self._stride, (self._paired,) * 2)

    def column_adders(self) -> list[Adder]:
        if self._paired or self._x.fold > 1 or type(self) is not Powers:
            return []
        (line,) = Powers(LINE).adders()

        def add(batch: Any, sums: Floats) -> None:
            degrees = sums.reshape(len(sums), DEGREES, -1)
            degrees[batch.groups, :, : self.width] += batch.items.of_all(line)

        return [Adder(DEGREES * self._stride, add)]

    def _joined(self, degrees: Floats, pairs: Floats) -> Floats:
        above = pairs[:, *np.triu_indices(self._paired, 1)]
        return np.hstack([degrees.reshape(len(degrees), -1), above])

    def tidy(self, *sums: Floats) -> Floats:
        lines = sums[0].reshape(len(sums[0]), -1, self._stride)[:, :, : self._x.places]
        return self._joined(lines[:, :DEGREES], lines[:, DEGREES:])


@dataclass(frozen=True)
class SteinPowers(Powers):
    """Features whose mean under a model is zero: ``s f(x) + f'(x)``, with s a column's score.

    The functions f are the first Hermite polynomials of the column, and each other column. For a
    normal model the features are then uncorrelated, with about unit variance.
    """

    def _plan(self) -> Any:
        return _SteinPlan(self._x, Columns.of(self.width + 1, self.width), *super()._plan()[1:])

    def _joined(self, degrees: Floats, pairs: Floats) -> Floats:
        a, b, c, d = (degrees[:, degree] * REACH**degree for degree in range(DEGREES))
        pairs = (pairs + pairs.transpose(0, 2, 1)) * (REACH / 2) if self._paired else pairs
        hermite = a, b / np.sqrt(2), (c - a) / np.sqrt(6), (d - 3 * b) / np.sqrt(24)
        return super()._joined(np.stack(hermite, axis=1), pairs)


@dataclass(frozen=True)
class Crossed(Features):
    """Each column of x times each of y. Both are differenced between the two halves of the rows;
    or else each one's sums and sums of squares follow, by which to centre them afterwards."""

    widths: tuple[int, int]
    firsts: tuple[tuple[int, ...], ...]
    """For x and for y: where it is in an item, and where any other half's is."""

    def _plan(self) -> _CrossPlan:
        """The narrower variable lies down the product, which pads only the other."""
        sides, most = [], int(np.sqrt(_MOST_CROSSED))
        for width, (first, *other) in sorted(zip(self.widths, self.firsts, strict=True)):
            own = Columns.of(first, width, most)
            sides += [own, own._replace(first=other[0]) if other else own._replace(width=0)]
            most = min(_MOST_CROSSED // own.places // LANES * LANES, _MOST_PLACES)
        return _CrossPlan(sides[0], sides[1], sides[2], sides[3], sides[0].places)

    @property
    def sizes(self) -> list[int]:
        """Of the products; then of any sums and squares of the variable down them, and across."""
        plan = self._plan()
        down, across = plan.x.places, plan.y.places
        return [down * across, *([] if plan.other_x.width else [down, down, across, across])]

    def columns(self) -> list[NDArray[np.int64]]:
        """For the block of products, the columns that each concerns. Those of y follow x's."""
        plan, firsts = self._plan(), (0, self.widths[0])
        sides = sorted(zip(self.widths, self.firsts, firsts, strict=True))
        down, across = (
            _single(own.places, width, first)
            for own, (width, _, first) in zip((plan.x, plan.y), sides, strict=True)
        )
        return [np.column_stack([down.repeat(len(across)), np.tile(across, len(down))])]

    def _room(self) -> list[int]:
        plan = self._plan()
        return [plan.height * padded(plan.y.places), *map(padded, self.sizes[1:])]

    def adders(self) -> list[Adder]:
        plan = self._plan()
        return _adder(plan, sum(self._room()), (plan.height, plan.y.places))

    def sides(self) -> list[tuple[Columns, Floats]]:
        """For `fill_tile`: the variable down the products, and that across."""
        plan = self._plan()
        return [
            (own, aligned((TILE_ROWS, padded(own.places)), np.float32)) for own in (plan.x, plan.y)
        ]

    def of_parts(self, counts: Floats, products: Floats, *margins: Floats) -> Floats:
        """Its sums, from those of the sides' products, and of each side and its square."""
        down = products[:, : self._plan().height].reshape(len(counts), -1)
        return self.tidy(np.hstack([down, *margins]))

    def tidy(self, *sums: Floats) -> Floats:
        plan, (products, *margins) = self._plan(), blocks_of(sums[0], self._room())
        products = products.reshape(len(products), plan.height, -1)[:, :, : plan.y.places]
        cut = (own[:, :size] for own, size in zip(margins, self.sizes[1:], strict=True))
        return np.hstack([products.reshape(len(products), -1), *cut])


def _single(places: int, width: int, first: int = 0) -> NDArray[np.int64]:
    """The column at each place; or -1, where several are added together."""
    return first + np.arange(places) if places == width else np.full(places, -1)


def blocks_of(sums: Floats, sizes: list[int]) -> list[Floats]:
    return np.split(sums, np.cumsum(sizes)[:-1], axis=1)
