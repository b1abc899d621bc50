"""The sketch's pass for rows whose order means nothing: each block is a random draw of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.designs.feature_sums import FeatureAdder
from dkt.designs.groups import Batch
from dkt.discrepancies.items import ItemReader
from dkt.kernels.distances import Floats
from dkt.kernels.hashing import shuffled_indices
from dkt.summaries.passes import Job, Tools
from dkt.summaries.sketch_pass import SketchPass
from dkt.summaries.sums import GroupSums, Parts
from dkt.summaries.tally import BLOCK

_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class ScatteredPass(SketchPass):
    """It traces no items in their order, and makes its blocks of those that a shuffle draws."""

    key: int
    drawn: range
    """The places, after the shuffle, that are summed in blocks."""

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Parts:
        ((_, first, _),), (reader,) = job, readers
        scatterer: Any = _Scatterer(self, tools, reader, first)
        return Parts(
            {**super().summarise(tools, job, [scatterer]).arrays, "blocks": scatterer.sums}
        )


class _Scatterer:
    """A reader that also adds each item to its block."""

    def __init__(self, way: ScatteredPass, tools: Tools, reader: ItemReader, row: int) -> None:
        self._way, self._reader, self._row = way, reader, row
        self._adder, self._columns = FeatureAdder(tools.maps[0]), tools.maps[0].columns.ravel()
        count, width = len(way.drawn) // BLOCK, way.axes.matrix.shape[1]
        self.sums = GroupSums(np.arange(count), np.zeros(count, np.int64), np.zeros((count, width)))

    def read(self, count: int) -> Floats:
        way, items = self._way, self._reader.read(count)
        before, through = way.left_out.searchsorted([self._row, self._row + count]).tolist()
        kept = np.delete(np.arange(count), way.left_out[before:through] - self._row)
        places, n_items = np.empty(len(kept), np.int64), way.streams[0].n_items - len(way.left_out)
        shuffled_indices(way.key, n_items, self._row - before, places)
        picked = np.flatnonzero((places >= way.drawn.start) & (places < way.drawn.stop))
        picked = picked[places[picked].argsort()]
        for first in range(0, len(picked), _AT_ONCE):
            some = picked[first : first + _AT_ONCE]
            self._add(items[kept[some]], (places[some] - way.drawn.start) // BLOCK)
        self._row += count
        return items

    def _add(self, items: Floats, blocks: NDArray[np.int64]) -> None:
        """``blocks`` has each item's, in ascending order."""
        (groups, counts), (centre, matrix) = np.unique(blocks, return_counts=True), self._way.axes
        sums = np.zeros((len(groups), self._adder.size))
        self._adder.add(Batch(items, np.append(0, counts.cumsum()), np.arange(len(sums))), sums)
        self.sums.counts[groups] += counts
        self.sums.sums[groups] += (sums[:, self._columns] - counts[:, None] * centre) @ matrix
