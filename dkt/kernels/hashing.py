"""Random draws that are pure functions of a key and an index, for use on the workers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.compiled import compiled, inlined

MISSING = np.uint64(0x9E3779B97F4A7C15)
"""The hash of a gap among a category's levels."""


@inlined
def mix(key: int, index: int) -> np.uint64:
    """Output number ``index`` of SplitMix64 (Steele, Lea and Flood, 2014)."""
    z = np.uint64(key) + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def draw32(key: int, index: int) -> Any:
    """32 random bits, as a signed integer that is safe to multiply."""
    return np.int64(mix(key, index) >> np.uint64(32))


@compiled
def shuffled_indices(key: int, n: int, start: int, out: NDArray[np.int64]) -> None:
    """Write where a random permutation of ``range(n)`` sends ``start`` and the indices after it.

    The permutation is a Feistel network, applied again until it lands below ``n``.
    """
    half = 1
    while 1 << 2 * half < n:
        half += 1
    mask = (1 << half) - 1
    for i in range(len(out)):
        index = start + i
        while True:
            high, low = index >> half, index & mask
            for turn in range(4):
                high, low = low, high ^ (draw32(key, 4 * low + turn) & mask)
            index = high << half | low
            if index < n:
                break
        out[i] = index
