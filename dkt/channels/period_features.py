"""What is summed for every period, however short: each column's moments, and repeated rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Adder, Features
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats
from dkt.kernels.hashing import mix
from dkt.summaries.grouping import Batch


@compiled
def _add_moments(batch: Batch, centre: Floats, sums: Floats) -> None:
    width = len(centre)
    for part, group in enumerate(batch.groups):
        own = sums[group]
        present, first, second = own[:width], own[width : 2 * width], own[2 * width :]
        third, fourth = own[3 * width :], own[4 * width :]
        own[-1] += batch.bounds[part + 1] - batch.bounds[part]
        for i in range(batch.bounds[part], batch.bounds[part + 1]):
            row = batch.items[i]
            for j in range(width):
                value = row[j] - centre[j] if row[j] == row[j] else 0.0
                present[j] += row[j] == row[j]
                first[j] += value
                square = value * value
                second[j] += square
                third[j] += square * value
                fourth[j] += square * square


class ColumnSums(NamedTuple):
    """Periods x columns. Values are counted from the centre."""

    rows: Floats
    """One column: those that were looked at."""
    present: Floats
    first: Floats
    second: Floats

    @classmethod
    def of(cls, sums: Floats) -> "ColumnSums":
        return cls(sums[:, -1:], *np.split(sums[:, :-1], 3, axis=1))

    def joined(self) -> Floats:
        return np.hstack([*self[1:], self.rows])

    @property
    def means(self) -> Floats:
        return self.first / np.maximum(self.present, 1)

    @property
    def variances(self) -> Floats:
        squares = self.second - self.first * self.means
        return np.where(squares > 1e-12 * self.second, squares, 0) / np.maximum(self.present - 1, 1)


@dataclass(frozen=True, eq=False)
class Moments(Features):
    """Unlike the channel of powers it cuts no value off, so linear relations stay exact."""

    centre: Floats

    @property
    def raw(self) -> int:
        return len(self.centre)

    def adders(self) -> list[Adder]:
        def add(batch: Batch, sums: Floats) -> None:
            _add_moments(batch, self.centre, sums)

        return [Adder(5 * len(self.centre) + 1, add)]

    @staticmethod
    def condensed(sums: Floats) -> tuple[Floats, Floats]:
        """What `ColumnSums` reads; and each column's reach, which is about how far from the mean
        those values lie that make its variance. Of a lone value among zeros, it is that value."""
        *lower, third, fourth = np.split(sums[:, :-1], 5, axis=1)
        own = ColumnSums(sums[:, -1:], *lower)
        mean, squares = own.means, own.variances * (own.present - 1).clip(0)
        with np.errstate(all="ignore"):
            ratio = (
                fourth - mean * (4 * third - mean * (6 * own.second - 3 * mean * own.first))
            ) / squares
        return own.joined(), np.sqrt(np.fmin(ratio, squares).clip(squares / own.present.clip(1)))


@compiled
def _add_items(batch: Batch, sums: Floats) -> None:
    for part, group in enumerate(batch.groups):
        own = sums[group]
        for i in range(batch.bounds[part], batch.bounds[part + 1]):
            for j in range(len(own)):
                own[j] += batch.items[np.uintp(i), j]


@dataclass(frozen=True, eq=False)
class ScaledSums(Features):
    """Of every row, where `Moments` gets only some. They give the mean of an ordinary column."""

    width: int

    def adders(self) -> list[Adder]:
        return [Adder(self.width, _add_items)]


@compiled
def _add_hashes(
    batch: Batch, words: NDArray[np.uint32], keys: NDArray[np.uint32], every: int, sums: Floats
) -> None:
    buckets = np.uint64((sums.shape[1] - 2) // 3)
    for part, group in enumerate(batch.groups):
        own = sums[group]
        for i in range(batch.bounds[part], batch.bounds[part + 1]):
            row, total = words[i], np.uint64(0)
            for j in range(len(keys)):
                word = np.uint32(row[j] ^ (row[j] >> np.uint32(15)))
                total += np.uint64(word) * np.uint64(keys[j])
            hashed = mix(total, 1)
            own[-1] += np.int64(hashed & np.uint64(0xFFFFFF))
            own[-2] += np.int64((hashed >> np.uint64(24)) & np.uint64(0xFFFFFF))
            place = (hashed >> np.uint64(32)) * buckets * np.uint64(every) >> np.uint64(32)
            if place < buckets:
                at, mark = 3 * np.int64(place), np.int64(hashed & np.uint64(0xFFF))
                own[at] += 1
                own[at + 1] += mark
                own[at + 2] += mark * mark


@dataclass(frozen=True, eq=False)
class Repeats(Features):
    """Whole rows are hashed into buckets, which sum a mark of each row and its square.

    Where the marks do not vary, a bucket holds copies of one row. Such buckets are a fair sample of
    the distinct rows. Two further sums are a digest of the period, whatever the order of its rows.
    """

    buckets: int
    every: int = 1
    """One distinct row in so many reaches a bucket."""

    def for_periods_of(self, n_rows: int) -> Self:
        return replace(self, every=min(max(n_rows // self.buckets, 1), 2**31 // self.buckets))

    def _add(self, batch: Batch, sums: Floats) -> None:
        width = batch.items.shape[1] - 1  # the squared length is rounded as the processor likes
        keys = np.random.PCG64(0).random_raw(width).astype(np.uint32) | np.uint32(1)
        _add_hashes(batch, batch.items.view(np.uint32), keys, self.every, sums)

    def adders(self) -> list[Adder]:
        return [Adder(3 * self.buckets + 2, self._add)]

    @staticmethod
    def condensed(sums: Floats) -> Floats:
        """For whole periods: the distinct rows sampled, those that repeat, and the digest."""
        count, marks, squares = (sums[:, at:-2:3] for at in range(3))
        alike = count * squares == marks**2
        found = [(alike & (count >= least)).sum(axis=1) for least in (1, 2)]
        return np.column_stack([*found, sums[:, -2:]])
