"""The passes that compare every stretch with others: Complete and Cross."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np

from dkt.channels.base import Resampling
from dkt.channels.basis import Basis
from dkt.designs import Complete, Cross
from dkt.discrepancies.cores import gram
from dkt.discrepancies.items import ItemReader
from dkt.inference.runs import Runs
from dkt.kernels.distances import TILE_ROWS
from dkt.pairs.loops import Grouped, Totals, add_block, add_rectangle
from dkt.pairs.sums import pair_runs
from dkt.passes.base import Divider, Job, Pass, Stretch, Tools, stretches
from dkt.passes.order_watch import OrderWatch
from dkt.summaries.summary import Summary

_SLICE = 8 * TILE_ROWS


@dataclass(frozen=True, eq=False)
class QuadraticPass(Pass):
    """A job is two stretches to compare, or one to compare with itself."""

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

    def _cut(self, stream: int, start: int, stop: int) -> list[Stretch]:
        return stretches(stream, range(start, stop, self.length), stop)

    def jobs(self, divide: Divider) -> list[Job]:
        if isinstance(self.design, Cross):
            n = self.streams[0].n_items
            first, second = self._cut(0, 0, n // 2), self._cut(0, n // 2, n)
            # Each stretch is read once more, to judge the order.
            return [*product(first, second), *zip(first + second, strict=True)]
        every = [
            s for i, stream in enumerate(self.streams) for s in self._cut(i, 0, stream.n_items)
        ]
        return [(a,) if a == b else (a, b) for a, b in combinations_with_replacement(every, 2)]

    def _read(self, stretch: Stretch, reader: ItemReader) -> tuple[Grouped, int, int]:
        """A stretch's items with groups counted from its first; that group; and their number."""
        batch = self.groupings[stretch.stream].read(reader, stretch.start, stretch.stop).batch
        groups = np.repeat(batch.groups - batch.groups[0], batch.counts)
        first = sum(self.slots[: stretch.stream]) + int(batch.groups[0])
        return Grouped(batch.items, groups), first, int(groups[-1]) + 1

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Summary:
        if isinstance(self.design, Cross) and len(job) == 1:
            (_, start, stop), n_items = job[0], self.streams[0].n_items
            watch = OrderWatch(tools, n_items)
            watch.add(readers[0].read(stop - start), start, -(-128 * (stop - start) // n_items))
            return watch.summary()
        sides = [self._read(stretch, reader) for stretch, reader in zip(job, readers, strict=True)]
        (a, row, height), (b, column, width) = sides[0], sides[-1]
        totals = Totals.zeros(tools.core, height, width)
        if len(job) == 1:
            add_block(tools.core, a, totals)
        else:
            step = max(self.items_in(0.25) // TILE_ROWS, 4) * TILE_ROWS  # these stay in cache
            for at in range(0, len(a.items), step):
                part = Grouped(a.items[at : at + step], a.groups[at : at + step])
                add_rectangle(tools.core, part, b, totals)
        return totals.summary(row, column)

    def runs(self, basis: Basis, summary: Summary, how: Resampling) -> Runs:
        core, sample = basis.encoding.core, basis.encoding.sample
        return pair_runs(summary, core, sample, self.slots, labelled=self.groupings[0].labelled)


class MarginsPass(QuadraticPass):
    """For the fourth-order HSIC: the sum of K * L as "product", and each row's of K and of L."""

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Summary:
        sides = [reader.read(s.stop - s.start) for s, reader in zip(job, readers, strict=True)]
        a, b = sides[0], sides[-1]
        rows = [[np.zeros((core.n_values, len(side))) for side in (a, b)] for core in tools.core]
        total = np.zeros([core.n_values for core in tools.core])
        for i in range(0, len(a), _SLICE):
            for j in range(0, len(b), _SLICE):
                grams = [gram(core, a[i : i + _SLICE], b[j : j + _SLICE]) for core in tools.core]
                total += len(job) * np.einsum("kij,lij->kl", *grams)
                for (of_a, of_b), values in zip(rows, grams, strict=True):
                    of_a[:, i : i + _SLICE] += values.sum(axis=2)
                    of_b[:, j : j + _SLICE] += values.sum(axis=1)
        summary = Summary.of({"product": total})
        for stretch, x, y in zip(job, *rows, strict=False):
            summary += Summary.of({"x": x, "y": y}, 0, stretch.start)
        return summary


class ItemsPass(Pass):
    """Its summary is every item, for resampling that moves single rows."""

    @property
    def items_held(self) -> int:
        return sum(stream.n_items for stream in self.streams)

    def jobs(self, divide: Divider) -> list[Job]:
        return [tuple(Stretch(i, 0, stream.n_items) for i, stream in enumerate(self.streams))]

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Summary:
        parts = zip(job, readers, strict=True)
        return Summary.of({"items": np.vstack([reader.read(s.stop) for s, reader in parts])})
