"""Kernel thinning: compress each run of rows, then compare the coresets completely."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dkt.designs.base import Design, between
from dkt.discrepancies.core import KernelCore, gram
from dkt.discrepancies.mmd import PairedCore
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats


@dataclass(frozen=True)
class Thinned(Design):
    """Compress each run to about ``size`` rows that keep its mean embedding, then test those.

    This is Compress Then Test (Domingo-Enrich, Dwivedi and Mackey, AISTATS 2023), with a greedy
    kernel halving and a coreset whose size does not grow with the run.
    """

    size: int = field(default=128, metadata=between(2, 1024))


@compiled
def _balance(between_pairs: Floats, signs: NDArray[np.float32]) -> None:
    """Choose signs, starting from zeros, to make ``signs' between_pairs signs`` small."""
    for _ in range(3):
        for i in range(len(signs)):
            signs[i] = 0
            pull = 0.0
            for j in range(len(signs)):
                pull += between_pairs[i, j] * signs[j]
            signs[i] = -1 if pull > 0 else 1


def _halve(core: KernelCore, items: Floats, rng: np.random.Generator) -> Floats:
    """Keep one of each two neighbours, such that the kept and the rest look alike.

    Every item is kept with probability one half, so the coreset is unbiased.
    """
    half = len(items) // 2
    pairs = items[: 2 * half].reshape(half, 2 * items.shape[1])
    signs = np.zeros(half, np.float32)
    if half:
        _balance(gram(PairedCore(core.table, core.width), pairs, pairs).sum(axis=0), signs)
    side = rng.integers(2)
    kept = np.append(2 * np.arange(half) + ((signs > 0) == side), 2 * half + side)
    return items[kept[kept < len(items)]]


class Compressor:
    """Halves a run as it streams past. An item on level ``i`` stands for ``2 ** i`` rows."""

    def __init__(self, core: KernelCore, size: int, rng: np.random.Generator) -> None:
        self._core, self._size, self._rng = core, size, rng
        self._levels: list[Floats] = []

    def add(self, items: Floats, level: int = 0) -> None:
        if level == len(self._levels):
            self._levels.append(items[:0])
        held = np.concatenate([self._levels[level], items])
        while len(held) >= 2 * self._size:
            self.add(_halve(self._core, held[: 2 * self._size], self._rng), level + 1)
            held = held[2 * self._size :]
        self._levels[level] = held

    def coreset(self, levels: int) -> Floats:
        """Raise what is left to the given level, where all items weigh the same."""
        for level in range(levels):
            self.add(_halve(self._core, self._levels[level], self._rng), level + 1)
        return self._levels[levels]
