"""For each group of rows and each cell, the sums of that cell's own features."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.designs.groups import Grouping
from dkt.discrepancies.items import Cursor
from dkt.kernels.distances import Floats
from dkt.kernels.harmonics import EXACT_ROWS, N_FEATURES, add_harmonics, within_reach
from dkt.kernels.hashing import shuffled_indices
from dkt.kernels.scaling import fit_scaling, ignore_rounding
from dkt.kernels.simd import LANES, aligned
from dkt.kernels.space import read_only
from dkt.summaries.sums import Parts

BUCKETS = 256
"""The features of a category. A level adds its sign to one of them."""

_OWN_BUCKETS = 192
_TILE_NUMBERS = 2**17
_FEWEST_TILE_ROWS = 16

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
    """What turns some columns into the features of their cells."""

    numbers: Indices | slice
    """The columns that are cells of their own."""
    centre: Floats
    factor: Floats
    categories: tuple[Levels, ...]
    constant_columns: Indices = np.zeros(0, np.int64)
    """Among the numbers. Those that are 0 have no rounding, and are left out."""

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
        constant = np.intersect1d(scaling.constant_columns, np.flatnonzero(scaling.centre))
        return cls(numbers, scaling.centre, scaling.factor, categories, constant)


class Stretch(NamedTuple):
    """Consecutive rows of one sample."""

    sample: int
    rows: range
    grouping: Grouping
    refuse: Callable[[Floats, range], None]
    """Raises an error that names the first bad value in some rows, if there is one."""
    allows_gaps: bool

    @property
    def dtype(self) -> type[np.floating]:
        """The narrowest type in which a group's sums are exact."""
        n_rows, groups = self.grouping.n_items, self.grouping.n_groups
        longest = n_rows if self.grouping.labelled else -(-n_rows // groups)
        return np.float32 if longest <= EXACT_ROWS else np.float64

    def groups(self, rows: range, labels: Cursor | None) -> Indices:
        """The group of each of its next rows."""
        if labels is not None:
            return np.concatenate([piece[:, 0] for _, piece in labels.pieces(rows)]).astype(int)
        n_rows, _, per, every, key, _ = self.grouping
        indices = np.arange(rows.start, rows.stop)
        if key is not None:
            shuffled_indices(key, n_rows, rows.start, indices)
        return indices * per // every

    def tiles(self, blocks: Iterable[Floats], most: int) -> Iterator[tuple[range, Floats]]:
        done = 0
        for block in blocks:
            for start in range(0, len(block), most):
                tile = block[start : start + most]
                yield self.rows[done : done + len(tile)], tile
                done += len(tile)


def summarise_cells(
    stretch: Stretch,
    cells: CellMap,
    blocks: Iterable[Floats],
    labels: Iterable[Floats] | None = None,
) -> Parts:
    """Features x cells sums, and counts, by kind, sample and group."""
    touched = stretch.grouping.touched(stretch.rows.start, stretch.rows.stop)
    cursor = None if labels is None else Cursor(labels, stretch.rows.start)
    width = len(cells.centre)
    padded = -(-width // LANES) * LANES
    most = min(max(_TILE_NUMBERS // max(padded, LANES), _FEWEST_TILE_ROWS), len(stretch.rows))
    values, room = aligned((most, padded), np.float32), aligned((N_FEATURES, LANES), np.float32)
    counts = np.zeros(len(touched), np.int64)
    numbers = aligned((len(touched), N_FEATURES, padded), stretch.dtype)
    categories = np.zeros((len(touched), BUCKETS, len(cells.categories)))
    for rows, block in stretch.tiles(blocks, most):
        chosen = read_only(block[:, cells.numbers])
        unusual = within_reach(chosen, cells.centre, cells.factor, values)
        if len(cells.constant_columns):
            ignore_rounding(chosen, cells.centre, cells.constant_columns, values)
        if unusual or not stretch.allows_gaps:
            stretch.refuse(block, rows)
        groups = stretch.groups(rows, cursor) - touched.start
        order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups, None, len(touched))
        counts += sizes
        ends = sizes.cumsum()
        for group in np.flatnonzero(sizes):
            members = order[ends[group] - sizes[group] : ends[group]]
            for start in range(0, len(members), EXACT_ROWS):
                add_harmonics(values, members[start : start + EXACT_ROWS], room, numbers[group])
        for index, levels in enumerate(cells.categories):
            categories[:, :, index] += levels.sums(block, groups, len(touched))
    kinds = {"counts": counts, "numbers": numbers[..., :width], "categories": categories}
    return Parts(
        {
            (kind, stretch.sample, touched[group]): sums[group]
            for kind, sums in kinds.items()
            for group in np.flatnonzero(counts)
        }
    )
