"""Groups of items. One random sign belongs to each, and every worker agrees on who is in it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.discrepancies.items import ItemReader, Tap, scatter
from dkt.kernels.distances import Floats
from dkt.kernels.hashing import shuffled_indices
from dkt.kernels.keys import Keys, numbered, sorting

Indices = NDArray[np.int64]

BLOCK = 8
"""The rows in one of the monitor's blocks. No sum over fewer rows is ever saved in a sketch."""


class Batch(NamedTuple):
    """Items sorted by group: those from ``bounds[i]`` to ``bounds[i + 1]`` are in ``groups[i]``."""

    items: Floats
    bounds: Indices
    groups: Indices

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.diff(self.bounds)

    @classmethod
    def of(cls, items: Floats, groups: Indices) -> "Batch":
        """From the group of each item, in ascending order."""
        firsts = np.flatnonzero(np.diff(groups, prepend=-1))
        return cls(items, np.append(firsts, len(groups)), groups[firsts])


class Reading(NamedTuple):
    batch: Batch
    places: NDArray[np.int32]
    """Where in the batch each item was put."""
    raw: Batch | None = None
    """Some of the same rows, as the inputs have them, in float64."""
    drawn: NDArray[np.int32] | None = None
    """Where in the batch those are."""


def one_in(step: int, items: range) -> Indices:
    """Where among some items is the one that is drawn from each ``step`` consecutive ones."""
    strata = np.arange(items.start // step, -(-items.stop // step))
    drawn = strata * step + (scatter(strata) * step).astype(np.int64) - items.start
    return drawn[(drawn >= 0) & (drawn < len(items))]


def _shuffled(key: int | None, n_items: int, items: range) -> Indices:
    places = np.empty(len(items), np.int64)
    shuffled_indices(key, n_items, items.start, places)
    return places


class Grouping(NamedTuple):
    """Item ``i`` is in group ``i * per // every``: runs of consecutive items.

    With a ``key``, the items are shuffled first. If ``labelled``, the user's labels decide.
    Items are numbered without the rows that are ``left_out``.
    """

    n_items: int
    n_groups: int
    per: int
    every: int
    key: int | None = None
    labelled: bool = False
    left_out: Indices = np.zeros(0, np.int64)
    spans: Indices | None = None
    """Where it is known for labels: each group's first item, and the one after its last."""
    edges: Indices | None = None
    """The first item of each run, if they are not of one length."""

    @classmethod
    def even(cls, n_items: int, count: int, key: int | None = None) -> "Grouping":
        """At most ``count`` groups, whose sizes differ by at most one."""
        count = min(count, n_items)
        return cls(n_items, count, count, n_items, key if count < n_items else None)

    @classmethod
    def of_length(cls, n_items: int, length: int, key: int | None = None) -> "Grouping":
        """Groups of one size, which can be permuted, and a smaller last one for any rest."""
        return cls(n_items, -(-n_items // length), 1, length, key if length > 1 else None)

    @classmethod
    def of_series(cls, n_items: int, n_series: int, count: int) -> "Grouping":
        """At most ``count`` runs of series of one length: parts of one series, or whole ones."""
        if n_series <= count:
            return cls.even(n_items, count - count % n_series)
        return cls.of_length(n_items, n_items // n_series * -(-n_series // count))

    @classmethod
    def by_label(cls, n_items: int, count: int) -> "Grouping":
        return cls(n_items, count, count, n_items, labelled=True)

    @property
    def scattered(self) -> bool:
        return self.labelled or self.key is not None

    @property
    def longest(self) -> int:
        """The most items that a group can have."""
        return (
            self.n_items if self.labelled or self.edges is not None else -(-self.every // self.per)
        )

    @property
    def patch(self) -> int:
        """The most groups in one patch of a summary. Only patches that coincide add in place."""
        return self.n_groups if self.spans is None else -(-self.n_groups // 64)

    def items_among(self, start: int, stop: int) -> range:
        """The numbers of the items in some rows."""
        before, through = self.left_out.searchsorted([start, stop]).tolist()
        return range(start - before, stop - through)

    def touched(self, items: range) -> range:
        """The groups that some items can be in."""
        if self.spans is not None and items:
            met = np.flatnonzero((self.spans[:, 0] < items.stop) & (self.spans[:, 1] > items.start))
            step = self.patch
            return range(met[0] // step * step, min((met[-1] // step + 1) * step, self.n_groups))
        if self.scattered or not items:
            return range(self.n_groups if items else 0)
        if self.edges is not None:
            first, last = self.edges.searchsorted([items[0], items[-1]], "right").tolist()
            return range(first - 1, last)
        return range(items[0] * self.per // self.every, items[-1] * self.per // self.every + 1)

    def starts(self) -> Indices:
        """The first item of each run."""
        if self.edges is not None:
            return self.edges
        return -(-np.arange(self.n_groups) * self.every // self.per)

    def groups_of(self, items: range) -> Indices:
        """Unless labels decide."""
        if self.edges is not None:
            lengths = np.diff(self.edges.clip(items.start, items.stop), append=items.stop)
            return np.arange(self.n_groups).repeat(lengths)
        if self.key is None:
            return np.arange(items.start, items.stop) * self.per // self.every
        return _shuffled(self.key, self.n_items, items) * self.per // self.every

    def runs_among(self, items: range) -> tuple[Indices, Indices]:
        """The bounds and the groups of a batch of these items."""
        groups = np.array(self.touched(items), np.int64)
        bounds = np.append(np.maximum(self.starts()[groups], items.start), items.stop)
        return bounds - items.start, groups

    def read(
        self, reader: ItemReader, start: int, stop: int, step: int = 0, alike: Keys | None = None
    ) -> Reading:
        """The reader's next rows, which are ``start`` to ``stop``. One in ``step`` is kept raw.

        If items are ``alike`` only in part, a group comes once for each kind, in no order.
        """
        items = self.items_among(start, stop)
        places = np.arange(len(items), dtype=np.int32)
        if self.scattered or alike is not None:
            codes = reader.labels(len(items)) if self.labelled else self.groups_of(items)
        if alike is not None:
            found = numbered(alike + (codes.astype(np.uint64) << np.uint64(32)))
            (places, bounds), groups = sorting(found), codes[found.firsts].astype(np.int64)
        elif self.scattered:
            narrow = codes.astype(np.int16) if self.n_groups <= 2**15 else codes  # sorts by radix
            places[np.argsort(narrow, kind="stable")] = places.copy()
            counts = np.bincount(codes)
            groups = np.flatnonzero(counts)
            bounds = np.append(0, counts[groups].cumsum())
        else:
            bounds, groups = self.runs_among(items)
        spots = places
        if gone := stop - start - len(items):  # they all land on a spare row at the end
            before = self.left_out[start - items.start :][:gone] - start - np.arange(gone)
            spots = np.insert(places, before, len(items))
        if not step:
            batch = Batch(reader.read(stop - start, spots)[: len(items)], bounds, groups)
            return Reading(batch, places)
        drawn = np.sort(places[one_in(step, items)])
        tap = Tap(drawn, stop - start, reader.widths)
        batch = Batch(reader.read(stop - start, spots, tap)[: len(items)], bounds, groups)
        return Reading(batch, places, Batch(tap.rows, drawn.searchsorted(bounds), groups), drawn)


class Blocks(NamedTuple):
    """Some of the items, `BLOCK` at a time: the ``chosen`` ones, in ascending order.

    With a ``key``, the ``n_items`` are shuffled first, and ``chosen`` is a range of places.
    """

    chosen: Indices
    key: int | None = None
    n_items: int = 0

    def touched(self, items: range) -> range:
        if self.key is not None:
            return range(len(self.chosen) // BLOCK)
        start, stop = self.chosen.searchsorted([items.start, items.stop]).tolist()
        return range(start // BLOCK, -(-stop // BLOCK))

    def among(self, items: range) -> tuple[Indices, Indices]:
        """Where the chosen ones are among some items, and the block of each, by block."""
        if self.key is None or not len(self.chosen):
            start, stop = self.chosen.searchsorted([items.start, items.stop]).tolist()
            return self.chosen[start:stop] - items.start, np.arange(start, stop) // BLOCK
        places = _shuffled(self.key, self.n_items, items) - self.chosen[0]
        picked = np.flatnonzero((places >= 0) & (places < len(self.chosen)))
        picked = picked[places[picked].argsort()]
        return picked, places[picked] // BLOCK
