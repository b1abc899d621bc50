"""Kernel thinning: compress each run of rows, then compare the coresets completely."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Resampling
from dkt.channels.basis import Basis
from dkt.designs import Thinned
from dkt.discrepancies.cores import KernelCore, gram
from dkt.discrepancies.items import ItemReader
from dkt.discrepancies.mmd import PairedCore
from dkt.inference.doubts import far_stretch
from dkt.inference.runs import Runs
from dkt.inference.widening import Dependence
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats
from dkt.pairs.loops import Grouped
from dkt.pairs.sums import all_pairs, pair_runs
from dkt.passes.base import Divider, Job, Pass, Tools, stretches
from dkt.summaries.summary import Summary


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


@dataclass(frozen=True, eq=False)
class ThinningPass(Pass):
    """A job is one run. Its coreset is the patch of "coresets" at the run's number."""

    design: Thinned

    @property
    def items_held(self) -> int:
        return 32 * self.design.size

    def jobs(self, divide: Divider) -> list[Job]:
        return [
            (stretch,)
            for index, grouping in enumerate(self.groupings)
            for stretch in stretches(index, grouping.starts().tolist(), grouping.n_items)
        ]

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Summary:
        ((stream, start, stop),), (reader,), size = job, readers, self.design.size
        grouping = self.groupings[stream]
        run = sum(self.slots[:stream]) + grouping.touched(range(start, stop)).start
        compressor = Compressor(tools.core, size, np.random.default_rng([tools.key, run]))
        for at in range(start, stop, 2 * size):
            compressor.add(reader.read(min(2 * size, stop - at)))
        levels = max(math.ceil(math.log2(grouping.longest / size)), 0)
        return Summary.of({"coresets": compressor.coreset(levels)}, run)

    def runs(self, basis: Basis, summary: Summary, how: Resampling) -> Runs:
        coresets, core = summary.pieces("coresets"), basis.encoding.core
        groups = np.repeat(np.arange(len(coresets)), list(map(len, coresets)))

        def runs_of(groups: NDArray[np.int64]) -> Runs:
            sums = all_pairs(core, Grouped(np.concatenate(coresets), groups), len(coresets))
            return pair_runs(sums, core, basis.encoding.sample, self.slots)

        runs = runs_of(groups)
        if how.ordered or not (
            Dependence(runs, how.paired).is_plain or far_stretch(runs, how.paired)
        ):
            return runs
        # Runs of sorted rows are no random sets. Their items are dealt out anew, which errs on the
        # side of caution: the null is then that of so many rows, had they not been thinned.
        samples = np.split(groups, [groups.searchsorted(self.slots[0])])
        return runs_of(np.concatenate([how.rng.permutation(own) for own in samples]))
