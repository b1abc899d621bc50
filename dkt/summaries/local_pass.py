"""The pass of the pair designs that stay within a span of nearby items."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from dkt.designs.feature_sums import FeatureAdder
from dkt.designs.groups import Batch
from dkt.designs.local import LocalDesign, Span
from dkt.designs.pair_sums import Dealt, Totals
from dkt.designs.quadratic import Stretch
from dkt.discrepancies.items import ItemReader
from dkt.kernels.distances import Floats
from dkt.summaries.passes import Divider, Job, Pass, Tools, stretches
from dkt.summaries.sums import OrderSums, PairSums

WINDOW = 64
"""A job never cuts a window of so many items, where pairs reach across spans."""

_STRIP = 256
_CHECK_RUNS = 512  # about a strip each, until there are spans enough to compare


def _strip_bounds(n_items: int, n_strips: int) -> NDArray[np.int64]:
    """Cut items into strips, the longer ones first."""
    strips = np.arange(min(n_strips, n_items) + 1)
    return strips * (n_items // n_strips) + np.minimum(strips, n_items % n_strips)


def strip_of_group(n_groups: int) -> NDArray[np.int64]:
    """Groups take strips from the two halves of a span in turn, so neighbours lie far apart."""
    groups = np.arange(n_groups)
    return groups // 2 + groups % 2 * -(-n_groups // 2)


def _dealing(n_items: int, n_groups: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The item at each position, when the groups take turns to draw from their strips."""
    lengths = np.diff(_strip_bounds(n_items, n_groups))
    strips = strip_of_group(len(lengths))
    starts = np.append(0, lengths[np.argsort(strips)].cumsum())[strips]
    # Each strip starts anywhere, or periodic rows would meet only their own phase.
    offsets = rng.integers(lengths)
    turn, group = np.divmod(np.arange(n_items), n_groups)
    return starts[group] + (turn + offsets[group]) % lengths[group]


class OrderWatch:
    """Sums a few cheap features over the strips of each span that goes past."""

    def __init__(self, tools: Tools, n_items: int) -> None:
        self._adders = [FeatureAdder(tools.maps[space], column) for column, space in tools.series]
        self._n_items = n_items
        width = max(adder.size for adder in self._adders) + 1
        moments = np.zeros((2, len(self._adders), width, width))
        self.sums = OrderSums(np.zeros((len(self._adders), _CHECK_RUNS, width)), *moments)

    def add(self, items: Floats, start: int, n_strips: int) -> None:
        bounds = _strip_bounds(len(items), n_strips)
        batch = Batch(items, bounds, np.arange(len(bounds) - 1))
        runs = (start + bounds[:-1]) * _CHECK_RUNS // self._n_items
        firsts = np.flatnonzero(np.diff(runs, prepend=-1))
        for series, adder in enumerate(self._adders):
            sums = np.zeros((len(runs), adder.size))
            adder.add(batch, sums)
            strips = np.zeros((len(runs), self.sums.runs.shape[2]))
            strips[:, : adder.size], strips[:, -1] = sums, batch.counts
            self.sums.runs[series, runs[firsts]] += np.add.reduceat(strips, firsts)
            self.sums.strip_moments[series] += strips.T @ strips
            self.sums.span_moments[series] += np.outer(strips.sum(axis=0), strips.sum(axis=0))


@dataclass(frozen=True, eq=False)
class LocalPass(Pass):
    design: LocalDesign
    striped: bool
    """Cut each span into strips, one to a group, and deal the design an item from each in turn.
    Items that meet then lie apart in the store. Otherwise the design sees stored order."""

    @property
    def span(self) -> int:
        design = self.design
        wanted = min(_STRIP * design.n_groups, self.items_in(64)) if self.striped else 0
        wanted = max(wanted, min(self.items_in(8), 2**15), 4 * design.reach, 1)
        return -(-wanted // design.period) * design.period

    @property
    def items_held(self) -> int:
        return 2 * min(2 * self.span, self.streams[0].n_items)

    @property
    def _carried(self) -> int:
        return 0 if self.striped else -(-self.design.reach // WINDOW) * WINDOW

    def _last_start(self) -> int:
        """The last span takes the rest too, so that no span is short."""
        return max(self.streams[0].n_items // self.span - 1, 0) * self.span

    def jobs(self, divide: Divider) -> list[Job]:
        (stream,) = self.streams
        boundaries = divide(stream, self.span, self._last_start() + 1)
        return [
            (Stretch(0, max(start - self._carried, 0), stop),)
            for _, start, stop in stretches(0, boundaries, stream.n_items)
        ]

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> PairSums:
        ((_, first, last),), (reader,) = job, readers
        count = self.design.n_groups
        totals, watch = (
            Totals.zeros(tools.core, count, count),
            OrderWatch(tools, self.streams[0].n_items),
        )
        carried = reader.read(self._carried if first else 0).copy()
        starts = range(first + len(carried), min(last, self._last_start() + 1), self.span)
        for start, stop in pairwise([*starts, last]):
            items = reader.read(stop - start)
            watch.add(items, start, count)
            positions = np.arange(-len(carried), len(items))
            order = np.arange(len(positions))
            if self.striped:
                order = _dealing(len(items), count, np.random.default_rng(tools.key + start))
            elif len(carried):
                items = np.concatenate([carried, items])
            span = Span(Dealt(items, order, positions % count), len(carried), tools.key + start)
            self.design.add_pairs(tools.core, span, totals)
            carried = items[len(items) - min(self._carried, len(items)) :].copy()
        block = {(0, 0, count, count): totals.between}
        return PairSums(block, squares=totals.squares.sum(axis=1), order=watch.sums)
