"""Products of two variables' features, each less its regression on the covariates.

Their mean is the partial cross-covariance, which is zero under conditional independence (Strobl,
Zhang and Visweswaran, 2019). Its bias is the product of the two regressions' errors (Shah and
Peters, 2020).
"""

from typing import Any, NamedTuple

import numpy as np

from dkt.channels.feature_loops import fill_tile, tile_end
from dkt.kernels.compiled import compiled, inner
from dkt.kernels.distances import Floats, add_outer_products
from dkt.kernels.keys import Codes
from dkt.kernels.simd import LANES, fma, load, store, zeros_for
from dkt.summaries.grouping import Batch


class Covariates(NamedTuple):
    """Of a batch's items."""

    kinds: Codes
    """For each item, which row of the regressors it has."""
    weights: Floats
    places: Codes
    values: Floats


class Side(NamedTuple):
    """One variable's features."""

    plan: Any
    """Registered with `fill_tile`."""
    tile: Floats


@compiled
def add_crossed(side: Side, items: Floats, given: Covariates, out: Floats) -> None:
    """Add each regressor times each feature."""
    width = side.tile.shape[1]
    for start in range(0, len(items), len(side.tile)):
        rows = min(len(side.tile), len(items) - start)
        fill_tile(side.plan, items, start, rows, side.tile)
        for i in range(rows):
            kind = given.kinds[start + i]
            for k in range(given.places.shape[1]):
                own, value = (
                    out[given.places[kind, k]],
                    given.values[kind, k] * given.weights[start + i],
                )
                row = side.tile[i]
                for j in range(width):
                    own[j] += value * row[j]


@inner
def _fill_residuals(
    side: Side, fit: Floats, items: Floats, start: int, rows: int, given: Covariates
) -> None:
    fill_tile(side.plan, items, start, rows, side.tile)
    width = side.tile.shape[1]
    for i in range(rows):
        kind = given.kinds[start + i]
        for k in range(given.places.shape[1]):
            first, value = given.places[kind, k] * width, np.float32(-given.values[kind, k])
            for j in range(0, width, LANES):
                at = i * width + j
                store(side.tile, at, fma(load(fit, first + j), value, load(side.tile, at)))


@inner
def _add_margins(tile: Floats, weights: Floats, weigh: bool, sums: Floats) -> None:
    """Each feature's weighted sum, and then its square's. ``weigh`` leaves the tile weighted."""
    width = tile.shape[1]
    for j in range(0, width, LANES):
        values = squares = zeros_for(tile)
        for i in range(len(weights)):
            value = load(tile, i * width + j)
            weighted = value * np.float32(weights[i])
            values, squares = values + weighted, fma(weighted, value, squares)
            if weigh:
                store(tile, i * width + j, weighted)
        store(sums, j, load(sums, j) + values)
        store(sums, width + j, load(sums, width + j) + squares)


@compiled
def _add_partial(
    x: Side,
    y: Side,
    fits: tuple[Floats, Floats],
    batch: Batch,
    given: Covariates,
    sums: Floats,
) -> None:
    down, across = x.tile.shape[1], y.tile.shape[1]
    for segment, group in enumerate(batch.groups):
        start, stop = batch.bounds[segment], batch.bounds[segment + 1]
        while start < stop:
            rows, own = tile_end(start, stop) - start, sums[group]
            _fill_residuals(x, fits[0], batch.items, start, rows, given)
            _fill_residuals(y, fits[1], batch.items, start, rows, given)
            weights = given.weights[start : start + rows]
            _add_margins(x.tile, weights, True, own[down * across :])
            _add_margins(y.tile, weights, False, own[down * across + 2 * down :])
            add_outer_products(x.tile, down, y.tile, rows, own)
            start += rows


class Partial:
    """One task's sums of one channel, by group. ``fits`` has each side's coefficients."""

    def __init__(
        self, sides: tuple[Side, Side], fits: tuple[Floats, Floats], n_groups: int
    ) -> None:
        self._sides, self._fits = sides, fits
        self._down, self._across = down, across = [side.tile.shape[1] for side in sides]
        self._sums = np.zeros((n_groups, down * across + 2 * (down + across)))

    def add(self, batch: Batch, given: Covariates) -> None:
        _add_partial(*self._sides, self._fits, batch, given, self._sums)

    def parts(self) -> list[Floats]:
        """The products, as groups x features x features; then each side's sums and squares."""
        down, across = self._down, self._across
        products, *margins = np.split(self._sums, np.cumsum([down * across, down, down, across]), 1)
        return [products.reshape(-1, down, across), *margins]
