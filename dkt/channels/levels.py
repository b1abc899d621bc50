"""The features of a category, for a test of each column on its own."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Adder, Features
from dkt.kernels.compiled import compiled, inlined
from dkt.kernels.distances import Floats
from dkt.kernels.simd import LANES, element, load, load_first, positive_lanes
from dkt.summaries.grouping import Batch, Indices

BUCKETS = 256
"""A level adds its sign to one of them."""

_OWN_BUCKETS = 192
_TILE_ROWS = 64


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

    def table(self) -> NDArray[np.int16]:
        """For every code: twice its bucket, and 1 more if its sign is negative."""
        codes, taken = np.arange(2**LANES), len(self.known) - 1
        hashes = (codes + self.key) * 0x2545F4914F6CDD1D
        hashes = (hashes ^ hashes >> 29) * 0x1E3779B97F4A7C15 >> 32
        buckets = taken + (hashes >> 1) % (BUCKETS - taken)
        buckets[self.known[:-1]] = self.buckets[:-1]
        return (2 * buckets + (hashes & 1)).astype(np.int16)


def _codes(signs: Floats) -> Indices:
    codes: Indices = ((signs > 0) @ 2.0 ** np.arange(signs.shape[1])).astype(np.int64)
    return codes


@inlined
def _add_level(tables: NDArray[np.int16], category: int, code: int, sums: Floats) -> None:
    entry = np.int64(element(tables, (category << LANES) + code))
    sums[np.uintp((entry >> 1) * len(tables) + category)] += 1 - 2 * (entry & 1)


@compiled
def _add_signs(batch: Batch, columns: Indices, tables: NDArray[np.int16], sums: Floats) -> None:
    items = batch.items
    for segment, group in enumerate(batch.groups):
        end, own = batch.bounds[segment + 1], sums[group]
        for start in range(batch.bounds[segment], end, _TILE_ROWS):
            for index in range(len(columns)):
                first, width = columns[index, 0], columns[index, 1] - columns[index, 0]
                for row in range(start, min(start + _TILE_ROWS, end)):
                    at = row * items.shape[1] + first
                    signs = load(items, at) if width == LANES else load_first(items, at, width)
                    _add_level(tables, index, positive_lanes(signs), own)


@compiled
def _add_hashes(batch: Batch, category: int, tables: NDArray[np.int16], sums: Floats) -> None:
    for segment, group in enumerate(batch.groups):
        own = sums[group]
        for hashed in batch.items[batch.bounds[segment] : batch.bounds[segment + 1]]:
            _add_level(tables, category, np.int64(hashed) & (2**LANES - 1), own)


@dataclass(frozen=True, eq=False)
class Buckets(Features):
    """Its sums are groups x buckets x categories."""

    categories: tuple[Levels, ...]

    @cached_property
    def _tables(self) -> NDArray[np.int16]:
        return np.stack([levels.table() for levels in self.categories])

    def adders(self) -> list[Adder]:
        columns = np.array([(own.columns.start or 0, own.columns.stop) for own in self.categories])

        def add(batch: Batch, sums: Floats) -> None:
            _add_signs(batch, columns, self._tables, sums)

        return [Adder(BUCKETS * len(self.categories), add)]

    def column_adders(self) -> list[Adder]:
        def add(batch: Any, sums: Floats) -> None:
            for category in range(len(self.categories)):
                for hashes, bounds in batch.items.hashes(category):
                    _add_hashes(Batch(hashes, bounds, batch.groups), category, self._tables, sums)

        return [Adder(BUCKETS * len(self.categories), add)]

    def tidy(self, *sums: Floats) -> Floats:
        return sums[0].reshape(len(sums[0]), BUCKETS, -1)
