"""Turn distances into the values of a whole collection of kernels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import DTypeLike, NDArray

from dkt.kernels.catalogue import COSINE, EXPONENTIAL, MATERN, POWER, Kernel
from dkt.kernels.compiled import inlined, inner
from dkt.kernels.distances import DOT, SQUARED, TILE_SIZE, Floats, measure
from dkt.kernels.simd import (
    LANES,
    cos_turns,
    element,
    exp2,
    fma,
    load,
    maximum,
    minimum,
    power,
    sqrt,
    square,
    store,
    zeros_for,
)

SUM_BASE = 96.0
"""Sums of bounded features run from here, and so all round to one grid."""

_LOG2_E = math.log2(math.e)
_MOST_SQUARINGS = 9  # rounding error doubles with each, so a longer ladder starts afresh


class KernelTable(NamedTuple):
    """Kernels as compiled code reads them, one entry for each."""

    profile: NDArray[np.int64]
    metric: NDArray[np.int64]
    squarings: NDArray[np.int64]
    """If positive, the value is that of the kernel before, squared so many times."""
    rate: Floats
    shape: Floats
    polynomials: Floats
    """For a Matern kernel: the factors of exp(-z) in its value and its two slopes."""
    ladder: bool = False
    """Whether all are exponentials of one distance, for which there are faster loops."""


def _matern_polynomials(nu: float) -> NDArray[np.float64]:
    p = int(nu)
    value = Polynomial([2**i * math.comb(p, i) / math.perm(2 * p, i) for i in range(p + 1)])
    z = Polynomial([0, 1])
    slope = (value.deriv() - value) // z / 2
    curvature = z * (slope.deriv() - slope) / 2
    return np.array([np.pad(q.coef, (0, 5 - len(q.coef))) for q in (value, slope, curvature)])


def _blank_table(count: int, dtype: DTypeLike) -> KernelTable:
    profile, metric, squarings = np.zeros((3, count), np.int64)
    rate, shape = np.zeros((2, count), dtype)
    return KernelTable(profile, metric, squarings, rate, shape, np.zeros((count, 3, 5), dtype))


def kernel_table(kernels: Sequence[Kernel], dtype: DTypeLike) -> KernelTable:
    """Compile a collection. Exponential kernels whose rates double share one exponential."""
    table = _blank_table(len(kernels), dtype)
    previous, spent = 0.0, 0
    for k, (family, bandwidth) in enumerate(kernels):
        squared = family.metric == SQUARED and family.profile != MATERN
        # Past these bounds every kernel value is 0 or 1 anyway, and float32 would overflow.
        rate = family.gain / min(max(bandwidth, 1e-150), 1e150) ** (2 if squared else 1)
        table.rate[k] = min(rate, math.sqrt(np.finfo(table.rate.dtype).max))
        table.profile[k], table.metric[k], table.shape[k] = (
            family.profile,
            family.metric,
            family.shape,
        )
        if family.profile == MATERN:
            table.polynomials[k] = _matern_polynomials(family.shape)
        if family.profile == EXPONENTIAL and k and kernels[k - 1].family == family:
            steps = math.log2(rate) - math.log2(previous)
            if abs(steps - round(steps)) < 1e-12 and 0 < round(steps) <= _MOST_SQUARINGS - spent:
                table.squarings[k] = round(steps)
        previous, spent = rate, spent + table.squarings[k] if table.squarings[k] else 0
    alike = len({(family.profile, family.metric) for family, _ in kernels}) == 1
    return table._replace(ladder=alike and kernels[0].family.profile == EXPONENTIAL)


def wave_table(bandwidths: Sequence[float], dtype: DTypeLike) -> KernelTable:
    """The cosine and then the sine of a dot product over each bandwidth."""
    table = _blank_table(2 * len(bandwidths), dtype)
    table.profile[:], table.metric[:] = COSINE, DOT
    table.rate[:] = np.repeat(1 / (math.tau * np.asarray(bandwidths)), 2)
    table.shape[1::2] = -0.25
    return table


@inlined
def _quartic(c: Floats, z: Any) -> Any:
    return fma(fma(fma(fma(z, c[4], c[3]), z, c[2]), z, c[1]), z, c[0])


@inlined
def _matern_argument(table: KernelTable, k: int, distance: Any) -> Any:
    """The distance in bandwidths, cut off where the kernel has long since vanished."""
    z = (sqrt(distance) if table.metric[k] == SQUARED else distance) * table.rate[k]
    return minimum(z, 40.0 if table.rate.itemsize == 4 else 340.0)


@inner
def apply_profile(table: KernelTable, k: int, distances: Floats, size: int, out: Floats) -> None:
    """Write row ``k`` of ``out``. The rows before it must hold their kernels' values."""
    rate, shape, row = table.rate[k], table.shape[k], k * TILE_SIZE
    if table.squarings[k]:
        source = row - TILE_SIZE
        for _ in range(table.squarings[k]):
            for p in range(0, size, LANES):
                store(out, row + p, square(load(out, source + p)))
            source = row
    elif table.profile[k] == EXPONENTIAL:
        exponentials(table, k, distances, size, out[k])
    elif table.profile[k] == POWER:
        for p in range(0, size, LANES):
            base = fma(load(distances, p), rate, 1.0)
            if shape == 0.5:
                store(out, row + p, 1.0 / sqrt(base))
            else:
                store(out, row + p, 1.0 / (base if shape == 1 else power(base, shape)))
    elif table.profile[k] == MATERN:
        for p in range(0, size, LANES):
            z = _matern_argument(table, k, load(distances, p))
            store(out, row + p, _quartic(table.polynomials[k, 0], z) * exp2(z * -_LOG2_E))
    elif shape == 0:  # a cosine, which brings its sine
        _waves(rate, table.shape[k + 1], distances, size, out, row)


@inlined
def _waves(rate: float, lag: float, dots: Floats, size: int, out: Floats, row: int) -> None:
    """Write cosines and sines whose squares add up to 1, whatever the row holds.

    Privacy rests on that, so one reduced phase serves both: for a huge row, two roundings of it
    would differ. They also lie on the grid on which tiles are summed, so no row sways another's
    share.
    """
    most = 2.0**22 if out.itemsize == 4 else 2.0**51
    for p in range(0, size, LANES):
        # The cut-off also catches a dot product that overflowed to infinity or NaN.
        turns = minimum(maximum(load(dots, p) * rate, -most), most)
        phase = turns - ((turns + 3 * most) - 3 * most)  # the sum rounds to a whole number
        store(out, row + p, cos_turns(phase) + SUM_BASE - SUM_BASE)
        store(out, row + TILE_SIZE + p, cos_turns(phase + lag) + SUM_BASE - SUM_BASE)


@inlined
def exponentials(table: KernelTable, k: int, distances: Floats, size: int, out: Floats) -> None:
    factor = table.rate[k] * -_LOG2_E
    for p in range(0, size, LANES):
        store(out, p, exp2(load(distances, p) * factor))


@inner
def double_differences(table: KernelTable, distances: Floats, size: int, out: Floats) -> None:
    """For a ladder: ``k(a) - k(b) - k(c) + k(d)``, from four rows of distances and four of room."""
    first, count, values = 0, len(table.rate), distances[4:]
    while first < count:
        for row in range(4):
            exponentials(table, first, distances[row], size, values[row])
        stop = first + 1
        while stop < count and table.squarings[stop]:
            stop += 1
        for p in range(0, size, LANES):
            a, b = load(values, p), load(values, p + TILE_SIZE)
            c, d = load(values, p + 2 * TILE_SIZE), load(values, p + 3 * TILE_SIZE)
            store(out, first * TILE_SIZE + p, (a - b) + (d - c))
            for k in range(first + 1, stop):
                a, b, c, d = square(a), square(b), square(c), square(d)
                for _ in range(1, element(table.squarings, k)):
                    a, b, c, d = square(a), square(b), square(c), square(d)
                store(out, k * TILE_SIZE + p, (a - b) + (d - c))
        first = stop


@inlined
def square_sums(values: Floats, size: int, base: float) -> tuple[Any, Any, Any, Any]:
    """Square some values three times, in place. Returns the sum down each lane at each stage.

    The sums run from ``base``, which sets their rounding.
    """
    a = b = c = d = zeros_for(values) + base
    for p in range(0, size, LANES):
        value = load(values, p)
        once = square(value)
        twice = square(once)
        thrice = square(twice)
        store(values, p, thrice)
        a, b, c, d = a + value, b + once, c + twice, d + thrice
    return a - base, b - base, c - base, d - base


@inlined
def relative_slopes(table: KernelTable, k: int, t: Any, value: Any) -> tuple[Any, Any]:
    """``f'(t) / f(t)`` and ``t f''(t) / f(t)`` for a smooth profile ``f`` of squared distance."""
    rate, shape = table.rate[k], table.shape[k]
    if table.profile[k] == EXPONENTIAL:
        return fma(t, 0.0, -rate), minimum(t * rate, 400.0) * rate
    if table.profile[k] == POWER:
        w = (value * value if shape == 0.5 else 1.0 / fma(t, rate, 1.0)) * rate
        return w * -shape, (w * t) * w * (shape * (shape + 1))
    z = _matern_argument(table, k, t)
    scale = rate * rate / _quartic(table.polynomials[k, 0], z)
    return _quartic(table.polynomials[k, 1], z) * scale, _quartic(
        table.polynomials[k, 2], z
    ) * scale


@inner
def kernel_values(
    table: KernelTable, pairs: Any, left: int, right: int, width: int, out: Floats
) -> None:
    """Write each kernel's values to its row of ``out``, and distances to the row after them."""
    distances = out[len(table.rate)]
    for k in range(len(table.rate)):
        if k == 0 or table.metric[k] != table.metric[k - 1]:
            measure(pairs, table.metric[k], left, right, width, distances)
        apply_profile(table, k, distances, pairs.size, out)
