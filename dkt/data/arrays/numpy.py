"""NumPy arrays, memory maps and .npy files, the last two read by ranges of bytes."""

import mmap
import os
from collections.abc import Iterator, Mapping
from functools import partial
from math import prod
from operator import mul
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from dkt.data.failures import Secrets, attempt
from dkt.data.locations import is_url
from dkt.data.source import BLOCK_BYTES, Rows
from dkt.data.stored import Box, InMemory, Lazy, Stored, extents, slab_boxes, steps


class Mapped(Stored):
    """A memory map. A recipe holds the place in the file, and the worker reads from there.

    It makes no map of its own, which would end the process if the file were cut short.
    """

    def __init__(self, values: NDArray[Any], path: str, offset: int) -> None:
        self.shape, self.dtype = values.shape, values.dtype
        self._path, self._offset, self._strides = path, offset, values.strides

    def cuts(self, axis: int) -> range:
        return range(self.shape[axis])

    def slabs(self, box: Box, axis: int) -> Rows:
        return Rows(partial(self._read, box, axis))

    def _read(self, box: Box, axis: int) -> Iterator[NDArray[Any]]:
        strides, room = self._strides, np.empty(0, self.dtype)
        in_turn = abs(strides[axis]) == max(map(abs, strides))
        # Columns that lie a power of two apart evict each other from the cache when transposed.
        target = BLOCK_BYTES // 2 if in_turn else 3_900_000
        order = sorted(range(len(box)), key=lambda i: -abs(strides[i]))
        with attempt(partial(open, self._path, "rb"), self._path) as file:
            for part in slab_boxes(box, axis, 1, self.dtype.itemsize, target):
                shape = [extents(part)[i] for i in order]
                room = room if room.size >= prod(shape) else np.empty(prod(shape), self.dtype)
                out = room[: prod(shape)].reshape(shape)
                start = self._offset + sum(map(mul, (s.start for s in part), strides))
                attempt(partial(_gather, file, start, [strides[i] for i in order], out), self._path)
                yield out.transpose(np.argsort(order))


def _gather(file: Any, start: int, strides: list[int], out: NDArray[Any]) -> None:
    """Fill a C-ordered array with values that lie at these descending strides in a file."""
    axes = [axis for axis, size in enumerate(out.shape) if size > 1]
    if all(strides[axis] == out.strides[axis] for axis in axes):
        return _read_runs(file, start, 0, out.reshape(1, -1))
    axis, stride = axes[0], strides[axes[0]]
    # Reading through a short gap costs less than another call.
    step = max(1, BLOCK_BYTES // max(1, abs(stride))) if abs(stride) < 1 << 15 else 1
    if step == 1 and all(strides[inner] == out.strides[inner] for inner in axes[1:]):
        return _read_runs(file, start, stride, out.reshape(out.shape[axis], -1))
    if step < out.shape[axis]:
        for low, high in steps(0, out.shape[axis], step):
            _gather(
                file,
                start + low * stride,
                strides,
                out[(slice(None),) * axis + (slice(low, high),)],
            )
        return
    reach = [(size - 1) * stride for size, stride in zip(out.shape, strides, strict=True)]
    before = -sum(min(0, each) for each in reach)
    data = np.empty(sum(map(abs, reach)) + out.itemsize, np.uint8)
    _gather(file, start - before, [1], data)
    out[...] = np.ndarray(out.shape, out.dtype, data, before, strides)


def _read_runs(file: Any, start: int, stride: int, runs: NDArray[Any]) -> None:
    for index, run in enumerate(runs.view(np.uint8)):
        file.seek(start + index * stride)
        if file.readinto(run) < len(run):
            raise EOFError("it is truncated")


def from_numpy(values: NDArray[Any]) -> Stored:
    root = values
    while isinstance(root.base, np.ndarray):
        root = root.base
    # A copy-on-write map may differ from its file, and a temporary file may have no name.
    if (
        isinstance(root, np.memmap)
        and isinstance(root.base, mmap.mmap)
        and root.mode != "c"
        and os.path.exists(root.filename or "")
        and not hasattr(values, "mask")
    ):
        offset = root.offset + values.ctypes.data - root.ctypes.data
        return Mapped(values, str(root.filename), offset)
    return InMemory(values if hasattr(values, "mask") else np.asarray(values))


def open_npy(name: str, location: str, storage_options: Mapping[str, Any] | None) -> Stored:
    if not is_url(location):
        return from_numpy(attempt(partial(np.load, location, mmap_mode="r"), name))
    secrets = Secrets(storage_options)
    file = attempt(partial(_Remote, location, storage_options), name, secrets, remote=True)
    return Lazy(name, file, file, remote=secrets)


class _Remote:
    def __init__(self, url: str, storage_options: Mapping[str, Any] | None) -> None:
        import fsspec

        self._filesystem, self._path = fsspec.url_to_fs(url, **(storage_options or {}))
        with self._filesystem.open(self._path, block_size=4096) as file:
            old = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            self.shape, fortran, self.dtype = read_header(file)
            self._start = file.tell()
        if fortran or self.dtype.hasobject:
            raise ValueError("a remote .npy file must hold plain values in C order")

    def __call__(self, box: Box) -> NDArray[Any]:
        row_bytes = self.dtype.itemsize * prod(self.shape[1:])
        start, stop = (self._start + row * row_bytes for row in (box[0].start, box[0].stop))
        data = self._filesystem.cat_file(self._path, start=start, end=stop)
        rows = np.frombuffer(data, self.dtype).reshape(box[0].stop - box[0].start, *self.shape[1:])
        return rows[(slice(None), *box[1:])]
