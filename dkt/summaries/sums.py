"""The summaries. Each holds only the groups that its stretches touched, so it travels light."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.distances import Floats

Key = TypeVar("Key", bound=Hashable)


def _union(a: Mapping[Key, Any], b: Mapping[Key, Any]) -> dict[Key, Any]:
    return {**a, **{key: a[key] + value if key in a else value for key, value in b.items()}}


@dataclass(frozen=True, eq=False)
class GroupSums:
    """For each group, in ascending order, the number of its items and the sum of their features."""

    groups: NDArray[np.int64]
    counts: NDArray[np.int64]
    sums: Floats

    def __add__(self, other: "GroupSums") -> "GroupSums":
        groups = np.union1d(self.groups, other.groups)
        counts, sums = np.zeros(len(groups), np.int64), np.zeros((len(groups), self.sums.shape[1]))
        for part in (self, other):
            at = np.searchsorted(groups, part.groups)
            counts[at] += part.counts
            sums[at] += part.sums
        return GroupSums(groups, counts, sums)


@dataclass(frozen=True, eq=False)
class OrderSums:
    """A few cheap features of each series in an item, from which to judge the order of the rows.

    The moments are sums of outer products of (feature sums, count), over strips and over spans.
    """

    runs: Floats
    """Series x runs x (features + 1): the feature sums, then the count."""
    strip_moments: Floats
    span_moments: Floats

    def __add__(self, other: "OrderSums") -> "OrderSums":
        return OrderSums(
            self.runs + other.runs,
            self.strip_moments + other.strip_moments,
            self.span_moments + other.span_moments,
        )


@dataclass(frozen=True, eq=False)
class PairSums:
    """Sums of a core between groups. The entry after the last kernel counts the pairs."""

    blocks: Mapping[tuple[int, int, int, int], Floats] = field(default_factory=dict)
    """Sums over pairs of different items, by the block's first row and column, and its shape."""
    own: Mapping[tuple[int, int], Floats] = field(default_factory=dict)
    """Sums over each item paired with itself, by the first group and the number of groups."""
    squares: Floats | float = 0.0
    order: OrderSums | None = None

    def __add__(self, other: "PairSums") -> "PairSums":
        order = (
            self.order + other.order if self.order and other.order else self.order or other.order
        )
        blocks, own = _union(self.blocks, other.blocks), _union(self.own, other.own)
        return PairSums(blocks, own, self.squares + other.squares, order)

    def matrices(self, n_groups: int) -> tuple[Floats, Floats]:
        """Symmetric sums over ordered pairs of different items, and the sums over own pairs."""
        depth = len(next(iter(self.blocks.values())))
        between, own = np.zeros((depth, n_groups, n_groups)), np.zeros((depth, n_groups))
        for (row, column, height, width), block in self.blocks.items():
            between[:, row : row + height, column : column + width] += block
        for (first, count), sums in self.own.items():
            own[:, first : first + count] += sums
        for matrix in between:
            matrix += matrix.T
        return between, own


@dataclass(frozen=True, eq=False)
class Parts:
    """Arrays by name. Those of one name add up."""

    arrays: Mapping[Any, Floats]

    def __add__(self, other: "Parts") -> "Parts":
        return Parts(_union(self.arrays, other.arrays))
