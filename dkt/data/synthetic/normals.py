"""Standard normal draws in float32, by a loop that the compiler can vectorise."""

import math

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.compiled import compiled, inlined
from dkt.kernels.hashing import mix

_F = np.float32
_TILE = 1024
# Taylor coefficients in the square of the argument, highest first.
_ATANH = tuple(_F(1 / k) for k in (11, 9, 7, 5, 3, 1))
_SINE = tuple(_F((-1) ** (k // 2) / math.factorial(k)) for k in (11, 9, 7, 5, 3, 1))
_COSINE = tuple(_F((-1) ** (k // 2) / math.factorial(k)) for k in (10, 8, 6, 4, 2, 0))
_ROOT_HALF = int(_F(math.sqrt(0.5)).view(np.int32))


@inlined
def _series(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    # Spelled out, as a loop over a tuple would keep the caller's loop from vectorising.
    (a, b, c, d, e, f), y = coefficients, x * x
    return ((((a * y + b) * y + c) * y + d) * y + e) * y + f


@inlined
def _log(u: np.float32) -> np.float32:
    """Split off the power of two that leaves a number near 1, whose series is short."""
    bits = _F(u).view(np.int32)
    exponent = np.int32(np.int32(bits - _ROOT_HALF) >> 23)
    rest = np.int32(bits - (exponent << 23)).view(np.float32)
    ratio = (rest - _F(1)) / (rest + _F(1))
    return _F(exponent) * _F(math.log(2)) + _F(2) * ratio * _series(_ATANH, ratio)


@inlined
def _pairs(first: NDArray[np.float32], second: NDArray[np.float32], key: int, start: int) -> None:
    """Box and Muller (1958): 31 bits give the radius, 32 half a turn, and one the other half.

    Three short loops run faster than one long one, as the processor overlaps their iterations.
    """
    for i in range(len(first)):
        bits = mix(key, start + i)
        first[i] = _F(np.int32(bits >> np.uint64(32)))
        second[i] = _F(np.int32(bits))
    for i in range(len(first)):
        radius = np.sqrt(_F(-2) * _log((abs(first[i]) + _F(0.5)) * _F(2.0**-31)))
        first[i] = -radius if first[i] < 0 else radius
    for i in range(len(first)):
        radius, angle = first[i], second[i] * _F(math.pi * 2.0**-32)
        first[i] = radius * angle * _series(_SINE, angle)
        second[i] = radius * _series(_COSINE, angle)


@compiled
def _fill(first: NDArray[np.float32], second: NDArray[np.float32], key: int) -> None:
    for start in range(0, len(first), _TILE):
        _pairs(first[start : start + _TILE], second[start : start + _TILE], key, start)


def fill_normal(out: NDArray[np.float32], key: int) -> NDArray[np.float32]:
    """Overwrite a C-contiguous array with draws that depend on a 63-bit key, and return it."""
    flat = out.reshape(-1)
    if len(flat) % 2:
        flat[:] = fill_normal(np.empty(len(flat) + 1, np.float32), key)[:-1]
    else:
        _fill(*flat.reshape(2, -1), key)
    return out
