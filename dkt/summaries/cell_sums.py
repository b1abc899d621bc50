"""For each group of rows and each cell, the sums of that cell's own features."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.designs.groups import Grouping
from dkt.discrepancies.items import Screen
from dkt.kernels.distances import Floats
from dkt.kernels.harmonics import EXACT_ROWS, GAP, N_FEATURES, REACH, add_harmonics
from dkt.kernels.hashing import shuffled_indices
from dkt.kernels.scaling import Scaling, fit_scaling, fixed_scaling, standardise
from dkt.kernels.simd import LANES, aligned
from dkt.kernels.space import read_only
from dkt.summaries.sums import Parts

BUCKETS = 256
"""The features of a category. A level adds its sign to one of them."""

_OWN_BUCKETS = 192
_TILE_NUMBERS = 2**19

Indices = NDArray[np.int64]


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


class CellMap(NamedTuple):
    """What turns some adjacent columns into the features of their cells."""

    numbers: Indices | slice
    """The columns that are cells of their own."""
    centre: Floats
    factor: Floats
    categories: tuple[Levels, ...]

    @classmethod
    def fit(cls, rows: Floats, spans: Indices, key: int) -> "CellMap":
        """From pilot rows pooled over both samples, and the number of columns in each cell."""
        starts = np.append(0, spans.cumsum())
        categories = tuple(
            Levels.fit(rows, slice(*starts[cell : cell + 2]), key)
            for cell in np.flatnonzero(spans > 1)
        )
        numbers = starts[:-1][spans == 1] if categories else slice(None)
        if len(categories) == len(spans):
            return cls(numbers, np.zeros(0), np.zeros(0), categories)
        weights = np.ones(len(spans) - len(categories))
        scaling = fit_scaling(rows[:, numbers], weights, standardize=True, linear=False)
        return cls(numbers, scaling.centre, scaling.factor, categories)

    def scaling(self) -> Scaling:
        plain = fixed_scaling(self.centre, self.factor, REACH)
        return plain._replace(gap_value=np.full(len(self.centre), GAP))


class Stretch(NamedTuple):
    """Consecutive rows of one sample."""

    sample: int
    rows: range
    grouping: Grouping
    screen: Screen

    @property
    def dtype(self) -> type[np.floating]:
        """The narrowest type in which a group's sums are exact."""
        n_rows, groups = self.grouping.n_items, self.grouping.n_groups
        longest = n_rows if self.grouping.labelled else -(-n_rows // groups)
        return np.float32 if longest <= EXACT_ROWS else np.float64

    def groups(self, labels: Iterable[Floats] | None) -> Indices:
        """The group of each row."""
        if labels is not None:
            return np.concatenate([block[:, 0].astype(np.int64) for block in labels])
        n_rows, _, per, every, key, _ = self.grouping
        indices = np.arange(self.rows.start, self.rows.stop)
        if key is not None:
            shuffled_indices(key, n_rows, self.rows.start, indices)
        return indices * per // every


def _tiles(blocks: Iterable[Floats], most: int) -> Iterator[tuple[slice, Floats]]:
    done = 0
    for block in blocks:
        for start in range(0, len(block), most):
            tile = block[start : start + most]
            yield slice(done, done + len(tile)), tile
            done += len(tile)


def summarise_cells(
    stretch: Stretch,
    cells: CellMap,
    blocks: Iterable[Floats],
    labels: Iterable[Floats] | None = None,
) -> Parts:
    """Features x cells sums, and counts, by kind, sample and group."""
    codes = stretch.groups(labels)
    counts = np.bincount(codes)
    present, groups = np.flatnonzero(counts), (np.cumsum(counts > 0) - 1)[codes]
    scaling, width = cells.scaling(), len(cells.centre)
    padded = -(-width // LANES) * LANES
    most = min(max(_TILE_NUMBERS // (padded + LANES), 1), 4 * EXACT_ROWS, len(codes))
    values, places = aligned((most, padded + LANES), np.float32), np.arange(most, dtype=np.int32)
    room = aligned((N_FEATURES, LANES), np.float32)
    numbers = aligned((len(present), N_FEATURES, padded), stretch.dtype)
    categories = np.zeros((len(present), BUCKETS, len(cells.categories)))
    for at, block in _tiles(blocks, most):
        unusual, gaps = standardise(read_only(block[:, cells.numbers]), scaling, values, places, 0)
        if unusual > gaps or (stretch.screen.policy == "raise" and (gaps or cells.categories)):
            stretch.screen.check(block, stretch.rows[at])
        order = np.argsort(groups[at], kind="stable")
        start = 0
        for group, stop in enumerate(np.bincount(groups[at]).cumsum().tolist()):
            for first in range(start, stop, EXACT_ROWS):
                rows = order[first : min(first + EXACT_ROWS, stop)]
                add_harmonics(values, rows, room, numbers[group])
            start = stop
        for index, levels in enumerate(cells.categories):
            categories[:, :, index] += levels.sums(block, groups[at], len(present))
    kinds = {"counts": counts[present], "numbers": numbers[..., :width], "categories": categories}
    return Parts(
        {
            (kind, stretch.sample, group): sums[index]
            for kind, sums in kinds.items()
            for index, group in enumerate(present.tolist())
        }
    )
