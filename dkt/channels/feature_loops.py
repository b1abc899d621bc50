"""Compiled loops that add features, or their outer products, into sums for each group.

Sums are in float32 within a tile and in float64 across tiles. Tiles start at multiples of
`TILE_ROWS` and at group boundaries, so the rounding does not depend on how rows were read.

Sums of bounded features start from a base larger than they can grow. Each value is then rounded
to the same grid, whatever came before it. Otherwise a row that repeats would be rounded one way in
long runs and another in short ones, and whitening would take that for a difference.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.discrepancies.cores import Core, KernelCore, evaluate, workspace
from dkt.kernels.compiled import compiled, inlined, inner, polymorphic
from dkt.kernels.distances import (
    TILE_PANELS,
    TILE_ROWS,
    TILE_SIZE,
    Floats,
    Tile,
    add_outer_products,
    measure,
    panels_of,
    tile_of,
)
from dkt.kernels.profiles import SUM_BASE, exponentials, square_sums
from dkt.kernels.simd import LANES, aligned, element, load, store, zeros_for
from dkt.summaries.grouping import Batch, Indices


@inlined
def tile_end(start: int, stop: int) -> int:
    return min(stop, start - start % TILE_ROWS + TILE_ROWS)


def _feature_loop(add_tile: Any) -> Any:
    @inlined
    def loop(core: Core, batch: Batch, panels: Floats, work: Floats, sums: Floats) -> None:
        stride = len(panels) * LANES
        for segment, group in enumerate(batch.groups):
            start, stop = batch.bounds[segment], batch.bounds[segment + 1]
            while start < stop:
                rows = tile_end(start, stop) - start
                for p in range(0, len(panels), TILE_PANELS):
                    tile = tile_of(batch.items, start, rows, panels, p)
                    add_tile(core, tile, work, sums[group], p * LANES, stride)
                start += rows

    return loop


def _tile_adder(base: float) -> Any:
    @inner
    def add(core: Core, tile: Tile, work: Floats, sums: Floats, first: int, stride: int) -> None:
        evaluate(core, tile, work)
        for k in range(len(sums) // stride):
            for p in range(len(tile.panels)):
                at, own = first + k * stride + p * LANES, k * TILE_SIZE + p * tile.rows * LANES
                store(sums, at, load(sums, at) + _column_sums(work, own, tile.rows, base))

    return add


@inner
def _add_ladder_tile(
    core: KernelCore, tile: Tile, work: Floats, sums: Floats, first: int, stride: int
) -> None:
    """The same for exponential kernels, whose values need never leave the registers."""
    measure(tile, core.table.metric[0], core.left, core.right, core.width, work[0])
    zero, size = zeros_for(work), tile.rows * LANES
    for p in range(len(tile.panels)):
        stage, totals = 0, (zero, zero, zero, zero)
        for k, squarings in enumerate(core.table.squarings):
            if squarings == 0:
                exponentials(core.table, k, work[0, p * size :], size, work[1])
            stage += squarings
            while stage > 3 or squarings == 0:
                totals = square_sums(work[1], size, 64.0)
                stage, squarings = (stage - 3, 1) if squarings else (0, 1)
            at = first + k * stride + p * LANES
            store(sums, at, load(sums, at) + totals[stage])


_any_loop, _bounded_loop = _feature_loop(_tile_adder(0.0)), _feature_loop(_tile_adder(SUM_BASE))
_ladder_loop = _feature_loop(_add_ladder_tile)


@compiled
def _add_bounded(core: Core, batch: Batch, panels: Floats, work: Floats, sums: Floats) -> None:
    _bounded_loop(core, batch, panels, work, sums)


@compiled
def _add_features(core: Core, batch: Batch, panels: Floats, work: Floats, sums: Floats) -> None:
    _any_loop(core, batch, panels, work, sums)


@compiled
def _add_ladder(core: Core, batch: Batch, panels: Floats, work: Floats, sums: Floats) -> None:
    _ladder_loop(core, batch, panels, work, sums)


@inlined
def _column_sums(work: Floats, first: int, rows: int, base: float) -> object:
    a = b = c = zeros_for(work) + base
    end = first + rows * LANES
    while first + 2 * LANES < end:
        a, b = a + load(work, first), b + load(work, first + LANES)
        c = c + load(work, first + 2 * LANES)
        first += 3 * LANES
    for at in range(first, end, LANES):
        a = a + load(work, at)
    return (a - base) + (b - base) + (c - base)


def feature_adder(core: Core, points: Floats) -> Callable[[Batch, Floats], None]:
    """It adds the core's values at the points, as values x padded points."""
    panels, work, add = panels_of(points), workspace(core, points.dtype), _add_features
    if isinstance(core, KernelCore):
        add = _add_ladder if core.table.ladder else _add_bounded
    return lambda batch, sums: add(core, batch, panels, work, sums)


@compiled
def _add_each(
    core: Core, panels: Floats, work: Floats, items: Floats, groups: Indices, sums: Floats
) -> None:
    for start in range(0, len(items), TILE_ROWS):
        rows = min(TILE_ROWS, len(items) - start)
        evaluate(core, Tile(items, start, rows, panels, rows * LANES), work)
        for k in range(sums.shape[1] // LANES):
            for i in range(rows):
                at = element(groups, start + i) * sums.shape[1] + k * LANES
                store(sums, at, load(sums, at) + load(work, k * TILE_SIZE + i * LANES))


def item_adder(core: Core, points: Floats) -> Callable[[Floats, Indices, Floats], None]:
    """The same for one panel of points, and items in any order, each with its group."""
    return functools.partial(_add_each, core, panels_of(points), workspace(core, points.dtype))


class Factor(NamedTuple):
    """One variable of an outer product."""

    core: KernelCore
    columns: NDArray[np.int64]
    """Where its vector is in the item; and a second one, if its features are to be taken off."""
    panels: Floats
    work: Floats
    features: Floats
    centre: Floats
    totals: Floats
    """Of each feature over the last tile, before its centre is taken off."""

    @classmethod
    def of(
        cls, core: KernelCore, points: Floats, columns: tuple[int, ...], centre: Floats
    ) -> "Factor":
        work, tile = workspace(core, points.dtype), aligned((TILE_ROWS, len(centre)), points.dtype)
        return cls(core, np.array(columns), panels_of(points), work, tile, centre, centre.copy())


@inner
def _fill_side(side: Factor, items: Floats, start: int, rows: int) -> None:
    core, columns, panels, work, features, centre, totals = side
    for turn, column in enumerate(columns):
        at_column = KernelCore(core.table, core.width, column, 0)
        for first in range(0, len(panels), TILE_PANELS):
            tile = tile_of(items, start, rows, panels, first)
            evaluate(at_column, tile, work)
            for k in range(len(core.table.rate)):
                for p in range(len(tile.panels)):
                    own = k * TILE_SIZE + p * rows * LANES
                    place = (k * len(panels) + first + p) * LANES
                    middle = load(centre, place)
                    for i in range(rows):
                        at = i * features.shape[1] + place
                        value = load(work, own + i * LANES) - middle
                        store(features, at, load(features, at) - value if turn else value)
                    store(totals, place, _column_sums(work, own, rows, SUM_BASE))


@polymorphic
def fill_tile(plan: Any, items: Floats, start: int, rows: int, tile: Floats) -> None:
    """Write one variable's features of some consecutive items."""


@fill_tile.register(Factor)
def _fill_factor(plan: Factor, items: Floats, start: int, rows: int, tile: Floats) -> None:
    _fill_side(plan, items, start, rows)  # its own tile is the one that is given


@inlined
def _add_totals(side: Factor, sums: Floats) -> None:
    for j in range(0, min(len(side.totals), len(sums)), LANES):
        store(sums, j, load(sums, j) + load(side.totals, j))


@compiled
def add_products(x: Factor, y: Factor, batch: Batch, sums: Floats) -> None:
    """If ``sums`` has room after the products, it gets the features of x and then those of y."""
    down, across = len(x.totals), len(y.totals)
    for segment, group in enumerate(batch.groups):
        start, stop = batch.bounds[segment], batch.bounds[segment + 1]
        while start < stop:
            rows, own = tile_end(start, stop) - start, sums[group]
            _fill_side(x, batch.items, start, rows)
            _fill_side(y, batch.items, start, rows)
            add_outer_products(x.features, down, y.features, rows, own)
            _add_totals(x, own[down * across :])
            _add_totals(y, own[down * across + down :])
            start += rows
