"""The features of a category, for a test of each column on its own."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dkt.channels.base import Adder, Features
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Batch, Indices

BUCKETS = 256
"""A level adds its sign to one of them."""

_OWN_BUCKETS = 192


class Levels(NamedTuple):
    """A count sketch of one category (Charikar, Chen and Farach-Colton, 2002).

    The commonest levels in the pilot have a bucket each, in order. All others share the rest.
    """

    columns: slice
    known: Indices
    """The codes of those levels, ascending, and then a code that none has."""
    buckets: Indices
    key: int

    @classmethod
    def fit(cls, rows: Floats, columns: slice, key: int) -> "Levels":
        codes, counts = np.unique(_codes(rows[:, columns]), return_counts=True)
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        own = ranks < _OWN_BUCKETS
        return cls(columns, np.append(codes[own], 2**62), np.append(ranks[own], 0), key)

    def sums(self, block: Floats, groups: Indices, count: int) -> Floats:
        """Groups x buckets."""
        codes, taken = _codes(block[:, self.columns]), len(self.known) - 1
        hashes = (codes + self.key) * 0x2545F4914F6CDD1D
        hashes = (hashes ^ hashes >> 29) * 0x1E3779B97F4A7C15 >> 32
        at = self.known.searchsorted(codes)
        shared = taken + (hashes >> 1) % (BUCKETS - taken)
        buckets = np.where(self.known[at] == codes, self.buckets[at], shared)
        sums = np.bincount(groups * BUCKETS + buckets, 1 - 2 * (hashes & 1), count * BUCKETS)
        return sums.reshape(count, BUCKETS)


def _codes(signs: Floats) -> Indices:
    codes: Indices = ((signs > 0) @ 2.0 ** np.arange(signs.shape[1])).astype(np.int64)
    return codes


@dataclass(frozen=True, eq=False)
class Buckets(Features):
    """Its sums are groups x buckets x categories."""

    categories: tuple[Levels, ...]

    def _add(self, batch: Batch, sums: Floats) -> None:
        groups, by_category = np.repeat(batch.groups, batch.counts), self.tidy(sums)
        for index, levels in enumerate(self.categories):
            by_category[:, :, index] += levels.sums(batch.items, groups, len(sums))

    def adders(self) -> list[Adder]:
        return [Adder(BUCKETS * len(self.categories), self._add)]

    def tidy(self, *sums: Floats) -> Floats:
        return sums[0].reshape(len(sums[0]), BUCKETS, -1)
