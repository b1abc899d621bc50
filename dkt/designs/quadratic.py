"""Pair designs that join distant items. A task takes a pair of stretches."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from typing import NamedTuple

from dkt.designs.base import Design


class Stretch(NamedTuple):
    """Consecutive items of one stream."""

    stream: int
    start: int
    stop: int


def _stretches(stream: int, start: int, stop: int, length: int) -> list[Stretch]:
    return [Stretch(stream, at, min(at + length, stop)) for at in range(start, stop, length)]


@dataclass(frozen=True)
class Complete(Design):
    """Every pair of rows: the exact U- and V-statistics, in quadratic time."""

    def n_pairs(self, n_items: int) -> int:
        return n_items * (n_items - 1) // 2

    def meetings(self, sizes: Sequence[int], length: int) -> list[tuple[Stretch, ...]]:
        """The pairs of stretches to compare. A stretch alone is compared with itself."""
        stretches = [s for stream, n in enumerate(sizes) for s in _stretches(stream, 0, n, length)]
        return [(a,) if a == b else (a, b) for a, b in combinations_with_replacement(stretches, 2)]


@dataclass(frozen=True)
class Cross(Design):
    """Each row of the first half meets each of the second (Shekhar et al., NeurIPS 2022)."""

    def n_pairs(self, n_items: int) -> int:
        return n_items // 2 * (n_items - n_items // 2)

    def meetings(self, sizes: Sequence[int], length: int) -> list[tuple[Stretch, ...]]:
        (n,) = sizes
        return list(product(_stretches(0, 0, n // 2, length), _stretches(0, n // 2, n, length)))
