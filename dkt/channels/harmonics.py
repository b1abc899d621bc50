"""A Gaussian kernel on one column, as thirteen features.

On a bounded range the kernel is a short Fourier series, whose terms all follow from one sine and
one cosine. Each feature is rounded to a multiple of `GRAIN`, so sums are exact and come out the
same in any order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Adder, Features
from dkt.channels.by_column import LINE
from dkt.kernels.compiled import compiled, inlined
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import FAR
from dkt.kernels.series import FREQUENCY, ORDERS, REACH
from dkt.kernels.simd import (
    LANES,
    aligned,
    element,
    fma,
    load,
    load_first,
    maximum,
    minimum,
    padded,
    put,
    store,
    zeros_for,
)
from dkt.summaries.grouping import Batch

GRAIN = 2.0**-14
EXACT_ROWS = 1024
"""How many rows' features add up exactly in float32."""

N_FEATURES = len(ORDERS)
GAPS = int(ORDERS.argmin())
"""The feature that counts them."""

GAP = 4 * FAR
"""What stands for a gap among standardised values."""

_TILE_COLUMNS = 256  # whose features fit in the nearest cache
_SHIFTER = np.float32(1.5 * 2**23 * GRAIN)  # adding this rounds to a multiple of the grain
_ZERO, _ONE, _MINUS = np.float32(0), np.float32(1), np.float32(-1)
_REACH, _PER_FAR, _MINUS_TWO = np.float32(REACH), np.float32(1 / FAR), np.float32(-2)


def _in_squares(function: Callable[[Floats], Floats]) -> tuple[np.float32, ...]:
    """An even function of a value within reach, as a polynomial in its square."""
    fit = np.polynomial.Chebyshev.interpolate(lambda s: function(np.sqrt(s)), 4, (0, REACH**2))
    return tuple(fit.convert(kind=np.polynomial.Polynomial).coef.astype(np.float32))


_COSINE = _in_squares(lambda value: np.cos(FREQUENCY * value))
_SINE_OVER_VALUE = _in_squares(lambda value: np.sin(FREQUENCY * value) / value)


@inlined
def _polynomial(x: Any, c: tuple[np.float32, ...]) -> Any:
    return fma(fma(fma(fma(x, c[4], c[3]), x, c[2]), x, c[1]), x, c[0])


@inlined
def _add(tile: Floats, at: int, value: Any) -> None:
    store(tile, at, load(tile, at) + (value + _SHIFTER - _SHIFTER))


@inlined
def _add_features(value: Any, tile: Floats, at: int) -> None:
    gap = minimum(maximum(fma(value, _PER_FAR, _MINUS_TWO), _ZERO), _ONE)
    value = minimum(maximum(value, -_REACH), _REACH)
    square, present = value * value, _ONE - gap
    sine = _polynomial(square, _SINE_OVER_VALUE) * (value * present)
    cosine = _polynomial(square, _COSINE) * present
    _add(tile, at, sine)
    _add(tile, at + LANES, cosine)
    store(tile, at + 2 * LANES, load(tile, at + 2 * LANES) + gap)
    twice, last_sine, last_cosine = cosine + cosine, zeros_for(tile), present
    for feature in range(3, N_FEATURES, 2):
        sine, last_sine = fma(twice, sine, last_sine * _MINUS), sine
        cosine, last_cosine = fma(twice, cosine, last_cosine * _MINUS), cosine
        _add(tile, at + feature * LANES, sine)
        _add(tile, at + (feature + 1) * LANES, cosine)


@inlined
def _add_rows(items: Floats, start: int, stop: int, first: int, last: int, tile: Floats) -> None:
    for row in range(start, stop):
        for column in range(first, last, LANES):
            at, left = row * items.shape[1] + column, last - column
            value = load(items, at) if left >= LANES else load_first(items, at, left)
            _add_features(value, tile, (column - first) * N_FEATURES)


@compiled
def _add_harmonics(batch: Batch, width: int, tile: Floats, sums: Floats) -> None:
    """``tile`` is zeroed room for the features of `_TILE_COLUMNS`, a vector of them at a time."""
    stride = sums.shape[1] // N_FEATURES
    for segment, group in enumerate(batch.groups):
        end = batch.bounds[segment + 1]
        for start in range(batch.bounds[segment], end, EXACT_ROWS):
            for first in range(0, width, _TILE_COLUMNS):
                last = min(first + _TILE_COLUMNS, width)
                _add_rows(batch.items, start, min(start + EXACT_ROWS, end), first, last, tile)
                for column in range(first, last, LANES):
                    for feature in range(N_FEATURES):
                        at = group * sums.shape[1] + feature * stride + column
                        held = (column - first) * N_FEATURES + feature * LANES
                        store(sums, at, load(sums, at) + load(tile, held))
                        store(tile, held, _ZERO)


@compiled
def _take(items: Floats, columns: NDArray[np.int64], out: Floats) -> None:
    """Several times as fast as NumPy's ``take`` along rows."""
    for i in range(len(items)):
        for j, column in enumerate(columns):
            put(out, i * len(columns) + j, element(items, i * items.shape[1] + column))


@dataclass(frozen=True, eq=False)
class Harmonics(Features):
    """Its sums are groups x features x columns. A gap must have been scaled to `GAP`."""

    columns: NDArray[np.int64]
    longest: int
    """The most rows in a group, which says in what type the sums are exact."""

    def adders(self) -> list[Adder]:
        tile, width = aligned((_TILE_COLUMNS, N_FEATURES), np.float32), len(self.columns)

        def add(batch: Batch, sums: Floats) -> None:
            if self.columns[-1] >= width:  # other columns lie among them
                items = np.empty((len(batch.items), width), batch.items.dtype)
                _take(batch.items, self.columns, items)
                batch = batch._replace(items=items)
            _add_harmonics(batch, width, tile, sums)

        dtype = np.float32 if self.longest <= EXACT_ROWS else np.float64
        return [Adder(N_FEATURES * padded(width), add, dtype)]

    def column_adders(self) -> list[Adder]:
        (line,), (own,) = Harmonics(np.arange(LINE), self.longest).adders(), self.adders()

        def add(batch: Any, sums: Floats) -> None:
            features = sums.reshape(len(sums), N_FEATURES, -1)
            features[batch.groups, :, : len(self.columns)] += batch.items.of_numbers(line)

        return [own._replace(add=add)]

    def tidy(self, *sums: Floats) -> Floats:
        return sums[0].reshape(len(sums[0]), N_FEATURES, -1)[..., : len(self.columns)]
