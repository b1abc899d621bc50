"""The pass that makes a sketch: sums over runs, and the coordinates of the latest blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.designs.feature_sums import FeatureAdder
from dkt.designs.groups import Batch, Grouping
from dkt.discrepancies.items import ItemReader
from dkt.kernels.distances import TILE_ROWS, Floats
from dkt.summaries.passes import Divider, Job, Pass, Tools, stretches
from dkt.summaries.sums import GroupSums, Parts
from dkt.summaries.tally import BLOCK, Tally

_MOST_HELD = 4096
_WAVE_ROWS = 2**18  # up to twice as many rows all count towards the effect size
_MOST_SKIPPED = 8


class Axes(NamedTuple):
    """From the flattened features of a row to its few coordinates."""

    centre: Floats
    matrix: Floats


class _Held(NamedTuple):
    """Items that have been read, for a grouping to sort."""

    items: Floats

    def read(self, count: int, places: NDArray[np.int32] | None = None) -> Floats:
        if places is None:
            return self.items
        sorted_items = np.empty_like(self.items)
        sorted_items[places] = self.items
        return sorted_items


@dataclass(frozen=True, eq=False)
class SketchPass(Pass):
    """Its tools hold two maps: the kernels' features, then the stated kernel's waves.

    Items are numbered without the rows that are ``left_out``.
    """

    left_out: NDArray[np.int64]
    runs: Grouping | None
    traced: NDArray[np.int64]
    """The items that are also summed in blocks, in ascending order."""
    axes: Axes

    @property
    def items_held(self) -> int:
        most = 16 * _MOST_HELD if self.runs and self.runs.scattered else _MOST_HELD
        return min(max(self.items_in(4) // TILE_ROWS, 1) * TILE_ROWS, most)

    def jobs(self, divide: Divider) -> list[Job]:
        (stream,) = self.streams
        boundaries = divide(stream, self.items_held, stream.n_items)
        return [(stretch,) for stretch in stretches(0, boundaries, stream.n_items)]

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Parts:
        ((_, first, last),), (reader,) = job, readers
        runs = _RunSums(tools, self.runs, self._items(first, last)) if self.runs else None
        blocks = _BlockSums(tools, self.axes, self.traced, self._items(first, last))
        for start in range(first, last, self.items_held):
            stop = min(start + self.items_held, last)
            items, numbers = reader.read(stop - start), self._items(start, stop)
            if len(numbers) < len(items):
                gone = self.left_out[start - numbers.start : stop - numbers.stop]
                items = np.delete(items, gone - start, axis=0)
            if runs and numbers:
                runs.add(items, numbers)
            blocks.add(items, numbers)
        totals: dict[str, Any] = {"blocks": blocks.total()}
        totals.update(runs.totals() if runs else {})
        return Parts(totals)

    def _items(self, start: int, stop: int) -> range:
        """The numbers of the items among some rows."""
        before, through = self.left_out.searchsorted([start, stop]).tolist()
        return range(start - before, stop - through)


def blocks_of(summary: Parts) -> Floats:
    blocks: Any = summary.arrays["blocks"]
    return blocks.sums.astype(np.float32)


def tally_of(summary: Parts) -> Tally:
    parts: Any = summary.arrays
    runs, waves = parts["runs"], parts["waves"]
    scaled = waves.sums * (runs.counts / waves.counts)[:, None]
    exact = np.zeros_like(runs.counts)
    return Tally(runs.counts, runs.sums, scaled, waves.counts, exact, blocks_of(summary))


class _RunSums:
    def __init__(self, tools: Tools, grouping: Grouping, numbers: range) -> None:
        self._grouping, self._maps = grouping, tools.maps
        self._touched = grouping.touched(numbers.start, numbers.stop) if numbers else range(0)
        self._step = min(max(grouping.n_items // _WAVE_ROWS, 1), _MOST_SKIPPED)
        self._adders = [FeatureAdder(features) for features in tools.maps]
        self._counts = np.zeros((2, len(self._touched)), np.int64)
        self._sums = [np.zeros((len(self._touched), adder.size)) for adder in self._adders]

    def add(self, items: Floats, numbers: range) -> None:
        held: Any = _Held(items)
        batch = share = self._grouping.read(held, numbers.start, numbers.stop)
        if self._step > 1:
            picked = np.ascontiguousarray(batch.items[:: self._step])
            share = Batch(picked, -(-batch.bounds // self._step), batch.groups)
        groups = batch.groups - self._touched.start
        for index, part in enumerate((batch, share)):
            self._counts[index, groups] += part.counts
            self._adders[index].add(part._replace(groups=groups), self._sums[index])

    def totals(self) -> dict[str, GroupSums]:
        groups = np.arange(self._touched.start, self._touched.stop)
        parts = zip(("runs", "waves"), self._maps, self._counts, self._sums, strict=True)
        return {
            name: GroupSums(groups, counts, sums.take(features.columns.ravel(), axis=1))
            for name, features, counts, sums in parts
        }


class _BlockSums:
    def __init__(self, tools: Tools, axes: Axes, traced: NDArray[np.int64], numbers: range) -> None:
        self._features, self._axes, self._traced = tools.maps[0], axes, traced
        self._adder = FeatureAdder(self._features)
        self._grouping = Grouping.of_length(len(traced), BLOCK)
        start, stop = self._within(numbers)
        self._touched = self._grouping.touched(start, stop) if start < stop else range(0)
        self._counts = np.zeros(len(self._touched), np.int64)
        self._sums = np.zeros((len(self._touched), axes.matrix.shape[1]))

    def _within(self, numbers: range) -> tuple[int, int]:
        """Where some items start and stop among those that are traced."""
        start, stop = self._traced.searchsorted([numbers.start, numbers.stop]).tolist()
        return start, stop

    def add(self, items: Floats, numbers: range) -> None:
        start, stop = self._within(numbers)
        if start >= stop:
            return
        held: Any = _Held(items[self._traced[start:stop] - numbers.start])
        batch = self._grouping.read(held, start, stop)
        sums = np.zeros((len(batch.groups), self._adder.size))
        self._adder.add(batch._replace(groups=np.arange(len(sums))), sums)
        sums = sums.take(self._features.columns.ravel(), axis=1)
        sums -= batch.counts[:, None] * self._axes.centre
        self._counts[batch.groups - self._touched.start] += batch.counts
        self._sums[batch.groups - self._touched.start] += (
            sums.astype(np.float32) @ self._axes.matrix
        )

    def total(self) -> GroupSums:
        groups = np.arange(self._touched.start, self._touched.stop)
        return GroupSums(groups, self._counts, self._sums)
