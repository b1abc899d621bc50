"""Arrays as they are stored: raw N-D values, read one box at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.failures import Secrets, attempt
from dkt.data.source import BLOCK_BYTES, SLAB_BYTES, Rows

Box = tuple[slice, ...]
"""One slice for each axis, with its start and stop given."""


class Stored(ABC):
    """An array that is open but not read."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    in_memory = False
    masked = False
    fill: Any = None
    """The raw value that Zarr gives to what was never written."""

    @abstractmethod
    def cuts(self, axis: int) -> Sequence[int]:
        """The indices along ``axis`` at which chunks start."""

    @abstractmethod
    def slabs(self, box: Box, axis: int) -> Rows:
        """A recipe that yields the raw values of ``box`` in consecutive parts along ``axis``."""

    def graph(self) -> Mapping[Any, Any]:
        return {}

    def watch(self) -> None:  # noqa: B027
        """If another library reads it from Zarr, refuse from now on to fill a deleted chunk."""

    def load(self) -> NDArray[Any]:
        """All the values. This is for coordinates, which are small."""
        whole = tuple(slice(0, size) for size in self.shape)
        return np.concatenate([slab.copy() for slab in self.slabs(whole, 0).read()])


def narrowed(box: Box, axis: int, start: int, stop: int) -> Box:
    return (*box[:axis], slice(start, stop), *box[axis + 1 :])


def extents(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def steps(start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
    """Cut ``start`` to ``stop`` at the multiples of ``step``."""
    for edge in range(start - start % step, stop, step):
        yield max(edge, start), min(edge + step, stop)


def slab_boxes(box: Box, axis: int, chunk: int, itemsize: int, target: int) -> Iterator[Box]:
    """Cut ``box`` along ``axis`` into whole chunks, about ``target`` bytes at a time."""
    index_bytes = max(1, itemsize * prod(extents(narrowed(box, axis, 0, 1))))
    most = max(1, SLAB_BYTES // index_bytes)
    step = chunk * max(1, target // (chunk * index_bytes))
    for start, stop in steps(box[axis].start, box[axis].stop, step):
        for first in range(start, stop, most):
            yield narrowed(box, axis, first, min(first + most, stop))


def is_fill(fill: Any, raw: NDArray[Any]) -> NDArray[np.bool_]:
    """Where these raw values are Zarr's fill value. With none, Zarr fills with zeros."""
    fill = np.zeros((), raw.dtype) if fill is None else fill
    return np.asarray(raw != raw if fill != fill else raw == fill)


def _only(values: Any) -> Iterator[Any]:
    yield values


class InMemory(Stored):
    """A NumPy array. A recipe holds a view, so that pickling it copies those rows alone."""

    in_memory = True

    def __init__(self, values: NDArray[Any]) -> None:
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.masked = hasattr(values, "mask")

    def cuts(self, axis: int) -> range:
        return range(self.shape[axis])

    def slabs(self, box: Box, axis: int) -> Rows:
        return Rows(partial(_only, self.values[box]))


class Lazy(Stored):
    """Anything picklable that reads a box when asked, such as a variable of a NetCDF file.

    Reads are retried if it is ``remote``, in which case that holds the secrets to hide.
    """

    def __init__(
        self,
        name: str,
        get: Callable[[Box], NDArray[Any]],
        like: Any,
        chunks: Sequence[int] | None = None,
        remote: Secrets | None = None,
    ) -> None:
        self.shape, self.dtype = tuple(like.shape), np.dtype(like.dtype)
        self._name, self._get, self._remote = name, get, remote
        self._chunks = chunks or (1,) * len(self.shape)

    def cuts(self, axis: int) -> range:
        return range(0, self.shape[axis], self._chunks[axis])

    def watch(self) -> None:
        if hasattr(self._get, "watch"):
            self._get.watch()

    def slabs(self, box: Box, axis: int) -> Rows:
        return Rows(partial(self._read, box, axis))

    def _read(self, box: Box, axis: int) -> Iterator[NDArray[Any]]:
        for part in slab_boxes(box, axis, self._chunks[axis], self.dtype.itemsize, 4 * BLOCK_BYTES):
            where = f"rows {part[axis].start:,} to {part[axis].stop:,} of {self._name}"
            read = partial(self._get, part)
            yield attempt(read, where, self._remote, remote=bool(self._remote), allowed=True)
