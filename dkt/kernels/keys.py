"""Tell equal rows apart from unequal ones, and sort by that, in time linear in their number."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats
from dkt.kernels.hashing import draw32, mix
from dkt.kernels.space import read_only

Keys = NDArray[np.uint64]
Codes = NDArray[np.int32]


class Numbered(NamedTuple):
    """The different keys, numbered as they first appear."""

    numbers: Codes
    firsts: Codes
    """Where each number first appears."""


@compiled
def _hash_rows(rows: Floats, columns: NDArray[np.int64], keys: Keys) -> None:
    for i in range(len(rows)):
        for j in columns:
            value = rows[i, j] + 0.0 if rows[i, j] == rows[i, j] else np.inf
            keys[i] = mix(keys[i] ^ np.float64(value).view(np.uint64), 1)


def row_keys(rows: Floats, columns: Iterable[int]) -> Keys:
    """A hash of some columns of each row. Both zeros count alike, and so do all gaps."""
    keys = np.zeros(len(rows), np.uint64)
    _hash_rows(read_only(rows), np.fromiter(columns, np.int64), keys)
    return keys


@compiled
def _number(keys: Keys, bits: int, slots: Codes, numbers: Codes, firsts: Codes) -> int:
    count = 0
    for i in range(len(keys)):
        at = np.int64(keys[i] * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits))
        while slots[at] and keys[firsts[slots[at] - 1]] != keys[i]:
            at = (at + 1) & (len(slots) - 1)
        if not slots[at]:
            slots[at], firsts[count], count = count + 1, i, count + 1
        numbers[i] = slots[at] - 1
    return count


def numbered(keys: Keys | NDArray[np.int64]) -> Numbered:
    """
    >>> numbered(np.array([7, 3, 7]))
    Numbered(numbers=array([0, 1, 0], dtype=int32), firsts=array([0, 1], dtype=int32))
    """
    bits, (numbers, firsts) = len(keys).bit_length() + 1, np.empty((2, len(keys)), np.int32)
    count = _number(keys.view(np.uint64), bits, np.zeros(1 << bits, np.int32), numbers, firsts)
    return Numbered(numbers, firsts[:count])


@compiled
def _place(numbers: Codes, bounds: NDArray[np.int64], places: Codes) -> None:
    for number in numbers:
        bounds[number + 2] += 1
    for k in range(2, len(bounds)):
        bounds[k] += bounds[k - 1]
    for i, number in enumerate(numbers):
        places[i] = bounds[number + 1]
        bounds[number + 1] += 1


def sorting(found: Numbered) -> tuple[Codes, NDArray[np.int64]]:
    """Where each key goes once equal ones are together, and the bounds between those."""
    places, bounds = np.empty_like(found.numbers), np.zeros(len(found.firsts) + 2, np.int64)
    _place(found.numbers, bounds, places)
    return places, bounds[:-1]


@compiled
def _round(key: int, start: int, bits: Keys) -> None:
    dropped = np.uint64(2**50 - 1)
    for i in range(len(bits)):
        drawn = mix(key, start + i) & dropped
        for j in range(bits.shape[1]):
            bits[i, j] = (bits[i, j] + drawn) & ~dropped


def rounded(values: Floats, key: int, start: int) -> Floats:
    """Positive numbers, to four steps in each doubling, by chances that keep their expectations.

    The chances follow from the key and from each row's index, which counts from ``start``.
    """
    _round(key, start, (values := values.astype(np.float64)).view(np.uint64))
    return values


@compiled
def _draw(key: int, start: int, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = draw32(key, start + i) * 2.0**-32


def uniforms(key: int, indices: range) -> Floats:
    """A number from 0 to 1 for each index."""
    _draw(key, indices.start, out := np.empty(len(indices)))
    return out
