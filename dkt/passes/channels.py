"""The one pass over channels: for each group, its count and every channel's sums."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dkt.channels.base import Features, Resampling
from dkt.channels.basis import Basis
from dkt.channels.by_column import ColumnItems
from dkt.discrepancies.items import ItemReader
from dkt.inference.runs import Runs, Units
from dkt.kernels.columns import only
from dkt.kernels.distances import TILE_ROWS, Floats
from dkt.kernels.simd import aligned
from dkt.passes.base import Divider, Job, Pass, Tools, stretches
from dkt.summaries.grouping import Batch, Blocks, Reading, one_in
from dkt.summaries.summary import Summary

BLOCKS = "blocks"
"""The name of the features that are summed by `Blocks`, and not by group."""


_RAW_CELLS = 2**22
_LONGEST_STEP = 64
_FEW_RUNS = 4


def step_for(n_rows: int, n_cells: int) -> int:
    """Raw rows cost far more than reading them, so a large input gives only one in so many."""
    return min(max(n_rows * n_cells // _RAW_CELLS, 1), _LONGEST_STEP)


class _Sums:
    """Of some features, over the groups that one job touches."""

    def __init__(
        self, features: Mapping[str, Features], touched: range, by_column: bool = False
    ) -> None:
        self._features, self._first = features, touched.start
        self.counts = np.zeros(len(touched), np.int64)
        self._sums = {
            name: [
                (each.add, aligned((len(touched), each.size), each.dtype))
                for each in (own.column_adders() if by_column and not own.raw else own.adders())
            ]
            for name, own in features.items()
        }

    def add(self, batch: Batch, raw: Batch | None = None) -> None:
        groups = batch.groups - self._first
        self.counts[groups] += batch.counts
        for name, parts in self._sums.items() if len(groups) else ():
            own = raw if raw is not None and self._features[name].raw else batch
            for add, sums in parts:
                add(own._replace(groups=groups), sums)

    def arrays(self) -> dict[str, Floats]:
        return {
            name: self._features[name].tidy(*(sums for _, sums in parts))
            for name, parts in self._sums.items()
        }


@dataclass(frozen=True, eq=False)
class ChannelPass(Pass):
    blocks: Blocks | None = None
    batch: int | None = None
    """The items that are read at once, for features whose sums depend on where a batch starts."""
    steps: tuple[int, ...] = ()
    """For each stream, the rows that each raw one stands for. By default, see `step_for`."""
    by_column: bool = False
    """Whether its sources give columns, of which only the rows that are drawn are made."""

    @property
    def sorts(self) -> bool:
        """Whether the items of a batch change places."""
        return self.groupings[0].scattered

    @property
    def items_held(self) -> int:
        # Scattered groups need many items in a batch to fill their tiles. Runs need enough that
        # threads seldom wait for the GIL.
        tiles = min(self.items_in(8 if self.sorts else 4) // TILE_ROWS, 512)
        return self.batch or TILE_ROWS << max(tiles, 1).bit_length() - 1

    def jobs(self, divide: Divider) -> list[Job]:
        jobs: list[Job] = []
        for index, stream in enumerate(self.streams):
            # A job may start at any multiple of this and leave every float32 sum the same.
            anchor = self.items_held if self.batch or self.sorts else TILE_ROWS
            boundaries = divide(stream, anchor, stream.n_items)
            jobs += [(stretch,) for stretch in stretches(index, boundaries, stream.n_items)]
        return jobs

    def step_of(self, stream: int, features: Mapping[str, Features]) -> int:
        """Samples of about one size share a step, so that signs stay exact between them."""
        if not (n_cells := sum(own.raw for own in features.values())):
            return 0
        if self.steps:
            return self.steps[stream]
        own, least = self.streams[stream].n_items, min(each.n_items for each in self.streams)
        return step_for(least if own < 2 * least else own, n_cells)

    def _read_columns(
        self, tools: Tools, stream: int, reader: ItemReader, rows: range, step: int
    ) -> Reading | None:
        """As `Grouping.read` does. None if all of the rows are left out."""
        grouping, (blocks, numbers) = self.groupings[stream], reader.columns(len(rows))
        if not (items := grouping.items_among(rows.start, rows.stop)):
            return None
        if len(items) < len(rows):
            kept = np.flatnonzero(~np.isin(np.arange(rows.start, rows.stop), grouping.left_out))
            blocks, numbers = only(blocks, kept), kept + numbers[0]
        bounds, groups = grouping.runs_among(items)
        columns: Any = ColumnItems(blocks, bounds, tools.encoder)
        columns.check(self.streams[stream].lanes[0].screen, numbers)
        drawn = one_in(step, items) if step else np.zeros(0, np.int64)
        raw = Batch(
            columns.rows(drawn).astype(float, copy=False), drawn.searchsorted(bounds), groups
        )
        return Reading(Batch(columns, bounds, groups), np.arange(len(items), dtype=np.int32), raw)

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Summary:
        ((stream, first, last),), (reader,) = job, readers
        grouping, features = self.groupings[stream], dict(tools.features)
        items, by_block = grouping.items_among(first, last), features.pop(BLOCKS, None)
        touched = grouping.touched(items)
        blocks = self.blocks.touched(items) if self.blocks and items else range(0)
        step = self.step_of(stream, features)
        sums = _Sums(
            {name: own.stepped(step) for name, own in features.items()}, touched, self.by_column
        )
        block_sums = _Sums({BLOCKS: by_block} if by_block and blocks else {}, blocks)
        for start in range(first, last, self.items_held):
            stop = min(start + self.items_held, last)
            if not self.by_column:
                batch, places, raw, _ = grouping.read(reader, start, stop, step)
            elif read := self._read_columns(tools, stream, reader, range(start, stop), step):
                batch, places, raw, _ = read
            else:
                continue
            sums.add(batch, raw)
            if self.blocks and blocks:
                picked, numbers = self.blocks.among(grouping.items_among(start, stop))
                block_sums.add(Batch.of(batch.items.take(places[picked], axis=0), numbers))
        arrays = {"counts": sums.counts, **sums.arrays()} if touched else {}
        own, corner = Summary(), sum(self.slots[:stream]) + touched.start
        # Where a run takes many jobs, their sums add up in place only if each run stands alone.
        step = 1 if len(touched) <= _FEW_RUNS and not grouping.scattered else grouping.patch
        for at in range(0, len(touched), step):
            own += Summary.of({name: a[at : at + step] for name, a in arrays.items()}, corner + at)
        return own + Summary.of(block_sums.arrays(), blocks.start)

    def runs(self, basis: Basis, summary: Summary, how: Resampling) -> Runs:
        units = Units.of(summary["counts"], self.slots, labelled=self.groupings[0].labelled)
        return basis.runs(units, summary, how)
