"""NumPy's .npy files: local or remote, read by ranges of bytes."""

from collections.abc import Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from dkt.data.failures import Secrets, attempt
from dkt.data.locations import is_url
from dkt.data.stored import Box, Lazy, Stored, from_numpy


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
