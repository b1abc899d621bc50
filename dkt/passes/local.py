"""The pass of the pair designs that stay within a span of nearby items."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.designs import Block, Diagonal, LocalDesign, Random
from dkt.discrepancies.cores import Core
from dkt.discrepancies.items import ItemReader
from dkt.kernels.hashing import draw32
from dkt.pairs.loops import Dealt, Totals, add_chosen, add_dealt_blocks, partner
from dkt.passes.base import Divider, Job, Pass, Stretch, Tools, stretches
from dkt.passes.order_watch import OrderWatch, strip_bounds
from dkt.summaries.summary import Summary

WINDOW = 64
"""A job never cuts a window of so many items, where pairs reach across spans."""

_STRIP = 256


class _Earlier(NamedTuple):
    """Every ``stride``-th item meets the ``turns`` items before it."""

    turns: int
    stride: int


@partner.register(_Earlier)
def _earlier(rule: _Earlier, item: int, turn: int, n_items: int) -> int:
    return item - 1 - turn if rule.stride == 1 or (item + 1) % rule.stride == 0 else -1


class _Drawn(NamedTuple):
    """Each item meets ``turns`` random ones among the ``window`` after it, round the span."""

    turns: int
    window: int
    key: int


@partner.register(_Drawn)
def _drawn(rule: _Drawn, item: int, turn: int, n_items: int) -> int:
    other = item + 1 + (draw32(rule.key, item * rule.turns + turn) * rule.window >> 32)
    return other if other < n_items else other - n_items


def _add_pairs(
    design: LocalDesign, core: Core, span: Dealt, carried: int, key: int, to: Totals
) -> None:
    """The first ``carried`` items belong to the span before."""
    match design:
        case Block(size):
            add_dealt_blocks(core, span, size, to)
        case Diagonal(diagonals):
            add_chosen(core, span, _Earlier(min(diagonals, len(span.items)), 1), carried, to)
        case Random(turns):
            window = min(max(512, 8 * turns), len(span.items) - 1)
            add_chosen(core, span, _Drawn(turns, window, key), 0, to)
        case _:
            add_chosen(core, span, _Earlier(1, 2), 0, to)


def strip_of_group(n_groups: int) -> NDArray[np.int64]:
    """Groups take strips from the two halves of a span in turn, so neighbours lie far apart."""
    groups = np.arange(n_groups)
    return groups // 2 + groups % 2 * -(-n_groups // 2)


def _dealing(n_items: int, n_groups: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The item at each position, when the groups take turns to draw from their strips."""
    lengths = np.diff(strip_bounds(n_items, n_groups))
    strips = strip_of_group(len(lengths))
    starts = np.append(0, lengths[np.argsort(strips)].cumsum())[strips]
    # Each strip starts anywhere, or periodic rows would meet only their own phase.
    offsets = rng.integers(lengths)
    turn, group = np.divmod(np.arange(n_items), n_groups)
    return starts[group] + (turn + offsets[group]) % lengths[group]


@dataclass(frozen=True, eq=False)
class LocalPass(Pass):
    design: LocalDesign
    striped: bool
    """Cut each span into strips, one to a group, and deal the design an item from each in turn.
    Items that meet then lie apart in the store. Otherwise the design sees stored order."""

    @property
    def slots(self) -> list[int]:
        return [self.design.n_groups]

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

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Summary:
        ((_, first, last),), (reader,) = job, readers
        count = self.design.n_groups
        totals = Totals.zeros(tools.core, count, count)
        watch = OrderWatch(tools, self.streams[0].n_items)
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
            span = Dealt(items, order, positions % count)
            _add_pairs(self.design, tools.core, span, len(carried), tools.key + start, totals)
            carried = items[len(items) - min(self._carried, len(items)) :].copy()
        return totals.summary() + watch.summary()
