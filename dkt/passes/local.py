"""The pass of the pair designs that stay within a span of nearby items."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.designs import Block, Diagonal, LocalDesign, Random
from dkt.discrepancies.cores import Core
from dkt.discrepancies.items import ItemReader
from dkt.kernels.compiled import compiled
from dkt.kernels.hashing import draw32
from dkt.pairs.loops import Grouped, Totals, add_blocks, add_chosen, n_partners, partner
from dkt.passes.base import Divider, Job, Pass, Stretch, Tools, stretches
from dkt.passes.order_watch import OrderWatch, strip_bounds
from dkt.summaries.grouping import Indices
from dkt.summaries.summary import Summary

WINDOW = 64
"""A job never cuts a window of so many items, where pairs reach across spans."""

_STRIP = 256


class _Earlier(NamedTuple):
    """Every ``stride``-th item meets the ``turns`` items before it."""

    turns: int
    stride: int
    ahead: int = 0


@n_partners.register(_Earlier)
def _n_earlier(rule: _Earlier, item: int) -> int:
    return min(rule.turns, item) if (item + 1) % rule.stride == 0 else 0


@partner.register(_Earlier)
def _earlier(rule: _Earlier, item: int, turn: int, n_items: int) -> int:
    return item - 1 - turn


class _Drawn(NamedTuple):
    """Each item meets ``turns`` random ones among the ``ahead`` after it, round the span."""

    turns: int
    ahead: int
    key: int


@n_partners.register(_Drawn)
def _n_drawn(rule: _Drawn, item: int) -> int:
    return rule.turns


@partner.register(_Drawn)
def _drawn(rule: _Drawn, item: int, turn: int, n_items: int) -> int:
    other = item + 1 + (draw32(rule.key, item * rule.turns + turn) * rule.ahead >> 32)
    return other if other < n_items else other - n_items


def _add_pairs(
    design: LocalDesign, core: Core, span: Grouped, carried: int, key: int, to: Totals
) -> None:
    """The first ``carried`` items belong to the span before."""
    match design:
        case Block(size):
            add_blocks(core, span, size, to)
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


class _Strips(NamedTuple):
    """A span cut into a strip for each group. The groups take turns to draw from them."""

    starts: Indices
    lengths: Indices
    """Of each group's strip."""
    bounds: Indices
    """Of all strips, in stored order."""
    of_position: Indices

    @classmethod
    def of(cls, n_items: int, n_groups: int) -> "_Strips":
        lengths = np.diff(strip_bounds(n_items, n_groups))
        strips = strip_of_group(len(lengths))
        bounds = np.append(0, lengths[np.argsort(strips)].cumsum())
        return cls(bounds[strips], lengths, bounds, np.resize(strips, n_items))

    def dealt(self, rng: np.random.Generator) -> NDArray[np.int32]:
        """The position of each item."""
        places = np.empty(len(self.of_position), np.int32)
        # Each strip starts anywhere, or periodic rows would meet only their own phase.
        _deal(self.starts, self.lengths, rng.integers(self.lengths), places)
        return places


@compiled
def _deal(starts: Indices, lengths: Indices, offsets: Indices, places: NDArray[np.int32]) -> None:
    for group in range(len(starts)):
        own = places[starts[group] :][: lengths[group]]
        for i in range(len(own)):
            turn = i - offsets[group]
            own[i] = (turn + len(own) * (turn < 0)) * len(starts) + group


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
        groups = np.arange(self._carried + min(2 * self.span, last - first) + count) % count
        strips_of = functools.cache(functools.partial(_Strips.of, n_groups=count))
        for start, stop in pairwise([*starts, last]):
            if self.striped:
                strips, rng = strips_of(stop - start), np.random.default_rng(tools.key + start)
                items = reader.read(stop - start, strips.dealt(rng))
                watch.add_dealt(items, start, strips.bounds, strips.of_position)
            else:
                watch.add(items := reader.read(stop - start), start, count)
                items = np.concatenate([carried, items]) if len(carried) else items
            span = Grouped(items, groups[-len(carried) % count :][: len(items)])
            _add_pairs(self.design, tools.core, span, len(carried), tools.key + start, totals)
            carried = items[len(items) - min(self._carried, len(items)) :].copy()
        return totals.summary() + watch.summary()
