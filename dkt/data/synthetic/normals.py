"""Standard normal draws in float32, by a loop that the compiler can vectorise."""

import math

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.compiled import compiled, inlined
from dkt.kernels.hashing import mix

_F = np.float32
# Taylor coefficients in the square of the argument, highest first.
_ATANH = tuple(_F(1 / k) for k in (9, 7, 5, 3, 1))
_SINE = tuple(_F((-1) ** (k // 2) / math.factorial(k)) for k in (11, 9, 7, 5, 3, 1))
_COSINE = tuple(_F((-1) ** (k // 2) / math.factorial(k)) for k in (12, 10, 8, 6, 4, 2, 0))
_ROOT_HALF = int(_F(math.sqrt(0.5)).view(np.int32))


@inlined
def _series(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * (x * x) + coefficient
    return total


@inlined
def _log(u: np.float32) -> np.float32:
    """Split off the power of two that leaves a number near 1, whose series is short."""
    bits = _F(u).view(np.int32)
    exponent = np.int32(np.int32(bits - _ROOT_HALF) >> 23)
    rest = np.int32(bits - (exponent << 23)).view(np.float32)
    ratio = (rest - _F(1)) / (rest + _F(1))
    return _F(exponent) * _F(math.log(2)) + _F(2) * ratio * _series(_ATANH, ratio)


@inlined
def _pair(bits: np.uint64) -> tuple[np.float32, np.float32]:
    """Box and Muller (1958): 31 bits give the radius, 32 half a turn, and one the other half."""
    high, low = np.int32(bits >> np.uint64(32)), np.int32(bits)
    uniform = (_F(np.int32(high & 0x7FFFFFFF)) + _F(0.5)) * _F(2.0**-31)
    radius = np.sqrt(_F(-2) * _log(uniform))
    angle = _F(low) * _F(math.pi * 2.0**-32)
    mirrored = -radius if high < 0 else radius
    return radius * angle * _series(_SINE, angle), mirrored * _series(_COSINE, angle)


@compiled
def _fill(first: NDArray[np.float32], second: NDArray[np.float32], key: int) -> None:
    for i in range(len(second)):
        first[i], second[i] = _pair(mix(key, i))
    if len(first) > len(second):
        first[-1] = _pair(mix(key, len(second)))[0]


def fill_normal(out: NDArray[np.float32], key: int) -> NDArray[np.float32]:
    """Overwrite a C-contiguous array with draws that depend on a 63-bit key, and return it."""
    flat, half = out.reshape(-1), (out.size + 1) // 2
    _fill(flat[:half], flat[half:], key)
    return out
