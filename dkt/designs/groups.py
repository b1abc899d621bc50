"""Groups of items. One random sign belongs to each, and every worker agrees on who is in it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.discrepancies.items import ItemReader
from dkt.kernels.distances import TILE_ROWS, Floats
from dkt.kernels.hashing import shuffled_indices


class Batch(NamedTuple):
    """Items sorted by group: those from ``bounds[i]`` to ``bounds[i + 1]`` are in ``groups[i]``."""

    items: Floats
    bounds: NDArray[np.int64]
    groups: NDArray[np.int64]

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.diff(self.bounds)


class Grouping(NamedTuple):
    """Item ``i`` is in group ``i * per // every``: runs of consecutive items.

    With a ``key``, the items are shuffled first. If ``labelled``, the user's labels decide.
    """

    n_items: int
    n_groups: int
    per: int
    every: int
    key: int | None = None
    labelled: bool = False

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
    def by_label(cls, n_items: int, count: int) -> "Grouping":
        return cls(n_items, count, count, n_items, labelled=True)

    @property
    def scattered(self) -> bool:
        return self.labelled or self.key is not None

    def anchor(self, batch_size: int) -> int:
        """A stretch may start at any multiple of this and leave every float32 sum the same."""
        return batch_size if self.scattered else TILE_ROWS

    def touched(self, start: int, stop: int) -> range:
        """The groups that some items can be in."""
        if self.scattered:
            return range(self.n_groups)
        return range(start * self.per // self.every, (stop - 1) * self.per // self.every + 1)

    def starts(self) -> NDArray[np.int64]:
        """The first item of each run."""
        return -(-np.arange(self.n_groups) * self.every // self.per)

    def groups_of(self, items: NDArray[np.int64]) -> NDArray[np.int64]:
        """For some items in ascending order, unless labels decide."""
        if self.key is not None:
            strips = np.split(items, np.flatnonzero(np.diff(items) > 1) + 1)
            items = np.concatenate([self._shuffled(int(s[0]), len(s)) for s in strips])
        return items * self.per // self.every

    def _shuffled(self, start: int, count: int) -> NDArray[np.int64]:
        indices = np.empty(count, np.int64)
        shuffled_indices(self.key, self.n_items, start, indices)
        return indices

    def read(self, reader: ItemReader, start: int, stop: int) -> Batch:
        """Read the reader's next items, which are those from ``start`` to ``stop``."""
        if not self.scattered:
            groups = np.array(self.touched(start, stop))
            bounds = np.append(np.maximum(self.starts()[groups], start), stop)
            return Batch(reader.read(stop - start), bounds - start, groups)
        if self.labelled:
            codes = reader.labels(stop - start)
        else:
            codes = (self._shuffled(start, stop - start) * self.per // self.every).astype(np.int16)
        places = np.empty(len(codes), np.int32)
        places[np.argsort(codes, kind="stable")] = np.arange(len(codes))
        counts = np.bincount(codes)
        groups = np.flatnonzero(counts)
        return Batch(reader.read(len(codes), places), np.append(0, counts[groups].cumsum()), groups)
