"""The passes that compare every stretch with others: Complete and Cross."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dkt.designs.groups import Grouping
from dkt.designs.pair_sums import Grouped, Totals, add_blocks, add_rectangle
from dkt.designs.quadratic import Complete, Cross, Stretch
from dkt.discrepancies.core import gram
from dkt.discrepancies.items import ItemReader
from dkt.kernels.distances import TILE_ROWS
from dkt.summaries.local_pass import OrderWatch
from dkt.summaries.passes import Divider, Job, Pass, Tools
from dkt.summaries.sums import PairSums, Parts

_SLICE = 8 * TILE_ROWS


@dataclass(frozen=True, eq=False)
class _Meetings(Pass):
    design: Complete | Cross

    @property
    def length(self) -> int:
        """Of a stretch. It follows from the shape of the data alone, so rounding does too."""
        total = sum(stream.n_items for stream in self.streams)
        wanted = min(max(total // 8, 2 * _SLICE), self.items_in(64), 2**16)
        return max(wanted // TILE_ROWS, 1) * TILE_ROWS

    @property
    def items_held(self) -> int:
        return 2 * self.length

    def jobs(self, divide: Divider) -> list[Job]:
        return self.design.meetings([stream.n_items for stream in self.streams], self.length)


@dataclass(frozen=True, eq=False)
class QuadraticPass(_Meetings):
    """Groups are numbered on from one stream to the next."""

    groupings: tuple[Grouping, ...]

    def jobs(self, divide: Divider) -> list[Job]:
        jobs = super().jobs(divide)
        if isinstance(self.design, Cross):  # each stretch is read once more, to judge the order
            jobs += [(stretch,) for stretch in sorted({s for job in jobs for s in job})]
        return jobs

    def _read(self, stretch: Stretch, reader: ItemReader) -> tuple[Grouped, int, int]:
        """A stretch's items with groups counted from its first; that group; and their number."""
        batch = self.groupings[stretch.stream].read(reader, stretch.start, stretch.stop)
        groups = np.repeat(batch.groups - batch.groups[0], batch.counts)
        first = sum(g.n_groups for g in self.groupings[: stretch.stream]) + int(batch.groups[0])
        return Grouped(batch.items, groups), first, int(groups[-1]) + 1

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> PairSums:
        if isinstance(self.design, Cross) and len(job) == 1:
            (_, start, stop), n_items = job[0], self.streams[0].n_items
            watch = OrderWatch(tools, n_items)
            watch.add(readers[0].read(stop - start), start, -(-128 * (stop - start) // n_items))
            return PairSums(order=watch.sums)
        sides = [self._read(stretch, reader) for stretch, reader in zip(job, readers, strict=True)]
        (a, row, height), (b, column, width) = sides[0], sides[-1]
        totals = Totals.zeros(tools.core, height, width)
        if len(job) == 1:
            add_blocks(tools.core, a, len(a.items), totals)
        else:
            step = max(self.items_in(0.25) // TILE_ROWS, 4) * TILE_ROWS  # these stay in cache
            for at in range(0, len(a.items), step):
                part = Grouped(a.items[at : at + step], a.groups[at : at + step])
                add_rectangle(tools.core, part, b, totals)
        blocks, own = {(row, column, height, width): totals.between}, {(row, height): totals.own}
        return PairSums(blocks, own, totals.squares.sum(axis=1))


@dataclass(frozen=True, eq=False)
class MarginsPass(_Meetings):
    """For the fourth-order HSIC: the sum of K * L, and the sum of each row of K and of L.

    Row sums go by ("x" or "y", first row); the sum, for each pair of kernels, by "product".
    """

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Parts:
        sides = [reader.read(s.stop - s.start) for s, reader in zip(job, readers, strict=True)]
        a, b = sides[0], sides[-1]
        rows = [[np.zeros((core.n_values, len(side))) for side in (a, b)] for core in tools.core]
        product = np.zeros([core.n_values for core in tools.core])
        for i in range(0, len(a), _SLICE):
            for j in range(0, len(b), _SLICE):
                grams = [gram(core, a[i : i + _SLICE], b[j : j + _SLICE]) for core in tools.core]
                product += len(job) * np.einsum("kij,lij->kl", *grams)
                for (of_a, of_b), values in zip(rows, grams, strict=True):
                    of_a[:, i : i + _SLICE] += values.sum(axis=2)
                    of_b[:, j : j + _SLICE] += values.sum(axis=1)
        margins = {
            (name, stretch.start): sums
            for name, both in zip("xy", rows, strict=True)
            for stretch, sums in zip(job, both, strict=False)
        }
        return Parts({"product": product, **margins})
