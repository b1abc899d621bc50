"""The pass of kernel thinning: a coreset for each run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dkt.designs.groups import Grouping
from dkt.designs.pair_sums import Grouped, Totals, add_blocks
from dkt.designs.thinned import Compressor, Thinned
from dkt.discrepancies.core import Core
from dkt.discrepancies.items import ItemReader
from dkt.summaries.passes import Divider, Job, Pass, Tools, stretches
from dkt.summaries.sums import PairSums, Parts


@dataclass(frozen=True, eq=False)
class ThinningPass(Pass):
    """A job is one run. Its coreset goes by the run's number, counted on across the streams."""

    design: Thinned
    groupings: tuple[Grouping, ...]

    @property
    def items_held(self) -> int:
        return 32 * self.design.size

    def jobs(self, divide: Divider) -> list[Job]:
        return [
            (stretch,)
            for index, grouping in enumerate(self.groupings)
            for stretch in stretches(index, grouping.starts().tolist(), grouping.n_items)
        ]

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Parts:
        ((stream, start, stop),), (reader,), size = job, readers, self.design.size
        grouping = self.groupings[stream]
        run = sum(g.n_groups for g in self.groupings[:stream]) + grouping.touched(start, stop).start
        compressor = Compressor(tools.core, size, np.random.default_rng([tools.key, run]))
        for at in range(start, stop, 2 * size):
            compressor.add(reader.read(min(2 * size, stop - at)))
        longest = -(-grouping.n_items // grouping.n_groups)
        return Parts({run: compressor.coreset(max(math.ceil(math.log2(longest / size)), 0))})


def coreset_sums(core: Core, coresets: Parts) -> PairSums:
    """The complete design on the coresets, with each as a group."""
    ordered = [coresets.arrays[run] for run in sorted(coresets.arrays)]
    count = len(ordered)
    items = Grouped(np.concatenate(ordered), np.repeat(np.arange(count), list(map(len, ordered))))
    totals = Totals.zeros(core, count, count)
    add_blocks(core, items, len(items.groups), totals)
    blocks, own = {(0, 0, count, count): totals.between}, {(0, count): totals.own}
    return PairSums(blocks, own, totals.squares.sum(axis=1))
