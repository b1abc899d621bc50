"""Pair designs whose pairs lie within a span of nearby items, so that one read serves them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

from dkt.designs.base import Design, between
from dkt.designs.pair_sums import Dealt, Totals, add_chosen, add_dealt_blocks, partner
from dkt.discrepancies.core import Core
from dkt.kernels.hashing import draw32


class Span(NamedTuple):
    """Nearby items, read together."""

    dealt: Dealt
    carried: int
    """How many of them, at the front, belong to the span before."""
    key: int
    """A seed of the span's own."""


@dataclass(frozen=True)
class LocalDesign(Design, ABC):
    @property
    def n_groups(self) -> int:
        """An item's group is its position modulo this."""
        return 128

    @property
    def period(self) -> int:
        """A span's length must be a multiple of this."""
        return self.n_groups

    @property
    def reach(self) -> int:
        """How far back, into the span before, a pair may go."""
        return 0

    @abstractmethod
    def n_pairs(self, n_items: int) -> int: ...

    @abstractmethod
    def add_pairs(self, core: Core, span: Span, to: Totals) -> None: ...


@dataclass(frozen=True)
class Block(LocalDesign):
    """All pairs within blocks of ``size`` rows: the B-statistic (Zaremba et al., NeurIPS 2013).

    A shorter last block counts by its number of pairs.
    """

    size: int = field(default=64, metadata=between(2, 2**20))

    @property
    def n_groups(self) -> int:
        return self.size * -(-64 // self.size) if self.size <= 256 else 256

    @property
    def period(self) -> int:
        return max(self.size, self.n_groups)

    def n_pairs(self, n_items: int) -> int:
        whole, rest = divmod(n_items, self.size)
        return (whole * self.size * (self.size - 1) + rest * (rest - 1)) // 2

    def add_pairs(self, core: Core, span: Span, to: Totals) -> None:
        add_dealt_blocks(core, span.dealt, self.size, to)


class _Earlier(NamedTuple):
    """Every ``stride``-th item meets the ``turns`` items before it."""

    turns: int
    stride: int


@partner.register(_Earlier)
def _earlier(rule: _Earlier, item: int, turn: int, n_items: int) -> int:
    return item - 1 - turn if rule.stride == 1 or (item + 1) % rule.stride == 0 else -1


@dataclass(frozen=True)
class Diagonal(LocalDesign):
    """Each row meets the ``diagonals`` rows after it (Schrab et al., NeurIPS 2022)."""

    diagonals: int = field(default=200, metadata=between(1, 2**20))

    @property
    def n_groups(self) -> int:
        return 128 if self.diagonals < 128 else 256

    @property
    def reach(self) -> int:
        return self.diagonals

    def n_pairs(self, n_items: int) -> int:
        r = min(self.diagonals, n_items - 1)
        return r * (2 * n_items - r - 1) // 2

    def add_pairs(self, core: Core, span: Span, to: Totals) -> None:
        turns = min(self.diagonals, len(span.dealt.items))
        add_chosen(core, span.dealt, _Earlier(turns, 1), span.carried, to)


@dataclass(frozen=True)
class Linear(LocalDesign):
    """Each row is in one pair: the linear-time statistic (Gretton et al., JMLR 2012)."""

    def n_pairs(self, n_items: int) -> int:
        return n_items // 2

    def add_pairs(self, core: Core, span: Span, to: Totals) -> None:
        add_chosen(core, span.dealt, _Earlier(1, 2), 0, to)


class _Drawn(NamedTuple):
    """Each item meets ``turns`` random ones among the ``window`` after it, round the span."""

    turns: int
    window: int
    key: int


@partner.register(_Drawn)
def _drawn(rule: _Drawn, item: int, turn: int, n_items: int) -> int:
    other = item + 1 + (draw32(rule.key, item * rule.turns + turn) * rule.window >> 32)
    return other if other < n_items else other - n_items


@dataclass(frozen=True)
class Random(LocalDesign):
    """Each row meets ``pairs_per_row`` random others: an incomplete U-statistic (Blom, 1976).

    Partners are drawn with replacement from a window that fits in cache.
    """

    pairs_per_row: int = field(default=32, metadata=between(1, 2**16))

    def n_pairs(self, n_items: int) -> int:
        return n_items * self.pairs_per_row

    def add_pairs(self, core: Core, span: Span, to: Totals) -> None:
        window = min(max(512, 8 * self.pairs_per_row), len(span.dealt.items) - 1)
        add_chosen(core, span.dealt, _Drawn(self.pairs_per_row, window, span.key), 0, to)
