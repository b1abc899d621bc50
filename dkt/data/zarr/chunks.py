"""Find and fetch the stored bytes of a Zarr array's chunks, inside shards too."""

import asyncio
import io
import json
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import accumulate, compress, islice, product
from math import prod
from typing import Any, BinaryIO, TypeVar, cast

import numcodecs
import numpy as np
from numpy.typing import NDArray
from zarr.abc.store import ByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore, StorePath

from dkt.data.failures import Secrets, attempt
from dkt.data.zarr.inventory import IN_PLACE, Inventory, deleted, inventory_of, is_remote
from dkt.errors import InputError

T = TypeVar("T")
Index = tuple[int, ...]
ByteRange = tuple[str, ByteRequest | None]

REQUESTS = 32
"""How many requests one reader has open at a remote store."""

_REMOTE_BYTES = 32 << 20
_EMPTY = 2**64 - 1


class Chunks:
    """Where an array's chunks are. It pickles small, and its repr shows no credential.

    ``shape`` is that of the smallest chunks that can be fetched on their own, or the largest of
    them if the grid is not ``regular``. Along each axis they start at ``starts``.
    """

    regular = True

    def __init__(self, name: str, array: Any, secrets: Secrets) -> None:
        self.name, self.secrets = name, secrets
        self._store, self._prefix = array.store, f"{array.path}/".lstrip("/")
        self._root = str(self._store.root) if type(self._store) is LocalStore else None
        self.remote = is_remote(self._store)
        metadata = array.metadata
        self._encoding = getattr(metadata, "chunk_key_encoding", None)
        self._separator = getattr(metadata, "dimension_separator", ".")
        self._extent = array.shape
        self._absent: bytes | None = None
        self._inventory: Inventory | None = None
        self.filled = False
        """Whether a read in this process has met an absent chunk."""
        self.codecs = [codec.to_dict() for codec in getattr(metadata, "codecs", ())]
        self._metadata_key = "zarr.json" if metadata.zarr_format == 3 else ".zarray"
        self._itemsize = array.dtype.itemsize
        self._per_shard: Index | None = None
        self.starts: list[Sequence[int]]
        try:
            self.shape: Index = array.shards or array.chunks
        except NotImplementedError:  # a rectilinear grid
            sizes = array.write_chunk_sizes
            self.shape, self.regular = tuple(max(along, default=1) for along in sizes), False
            self.starts = [[0, *accumulate(along)][:-1] for along in sizes]
            return
        if [codec["name"] for codec in self.codecs] == ["sharding_indexed"]:
            self._enter_shards(self.codecs[0]["configuration"])
        self.starts = [range(0, *sizes) for sizes in zip(array.shape, self.shape, strict=True)]

    def _enter_shards(self, sharding: dict[str, Any]) -> None:
        first, *rest = sharding["index_codecs"]
        little = first.get("configuration", {}).get("endian", "little") == "little"
        if first["name"] == "bytes" and little and rest in ([], [{"name": "crc32c"}]):
            inner = tuple(sharding["chunk_shape"])
            self._per_shard = tuple(a // b for a, b in zip(self.shape, inner, strict=True))
            self.shape, self.codecs = inner, list(sharding["codecs"])
            self._checked, self._index_last = bool(rest), sharding["index_location"] == "end"

    @property
    def batch(self) -> int:
        """How many chunks to ask for at once: enough to hide a remote store's latency."""
        fit = _REMOTE_BYTES // max(1, self._itemsize * prod(self.shape))
        return min(REQUESTS, max(1, fit)) if self.remote else 1

    def key(self, index: Index) -> str:
        """The key of the object that holds this chunk."""
        if self._per_shard:
            index = tuple(i // n for i, n in zip(index, self._per_shard, strict=True))
        if self._encoding is None:
            return self._separator.join(map(str, index))
        return str(self._encoding.encode_chunk_key(index))

    def attempt(self, read: Callable[[], T], index: Index, *, retry: bool = False) -> T:
        where = f"chunk {self.key(index)} of {self.name}"
        return attempt(read, where, self.secrets, remote=retry and self.remote, allowed=True)

    def exist(self, indices: Sequence[Index]) -> list[bool]:
        if self._per_shard:
            return [place is not None for place in self._places(indices, {})]
        return self._exist([self.key(index) for index in indices], indices)

    def count_absent(self) -> int:
        """Look for every chunk. Any other that is absent later has been deleted since."""
        absent = ~np.array(self.exist(list(product(*(range(len(s)) for s in self.starts)))), bool)
        self._absent = np.packbits(absent).tobytes()
        return int(absent.sum())

    def take_inventory(self) -> None:
        """List the objects instead, where there are too many to look for each."""
        per_shard = self._per_shard or (1,) * len(self.starts)
        grid = tuple(-(-len(s) // n) for s, n in zip(self.starts, per_shard, strict=True))
        self._inventory = inventory_of(StorePath(self._store, self._prefix), grid)

    def allow_absent(self, indices: Sequence[Index]) -> None:
        """Refuse to fill these chunks if the array is not as it was on opening."""
        self.filled = True
        self.require_array()
        if self._inventory is not None:
            keys = {self.key(index): index for index in indices}
            had = list(compress(keys, self._inventory.had([*keys])))
            # A shard that is still there need not hold every chunk.
            for key, found in zip(had, self._exist(had, [keys[key] for key in had]), strict=True):
                if not found:
                    raise deleted(key, self.name)
        if self._absent is None:
            return
        absent, grid = np.unpackbits(np.frombuffer(self._absent, "u1")), [*map(len, self.starts)]
        for index in indices:
            if not absent[np.ravel_multi_index(index, grid)]:
                raise deleted(self.key(index), self.name)

    def require_array(self) -> None:
        """Refuse to take chunks for absent when the array cannot be seen, or has shrunk."""
        origin = (0,) * len(self.shape)
        (metadata,) = self._get([(self._metadata_key, None)], [origin])
        if metadata is None:
            raise InputError(
                f"A worker cannot find {self.name}. Keep it in place while the test runs, on "
                "storage that every worker can reach."
            )
        shape = self.attempt(lambda: tuple(json.loads(bytes(metadata))["shape"]), origin)
        if any(now < then for now, then in zip(shape, self._extent, strict=False)):
            raise InputError(f"{self.name} has shrunk from {self._extent} to {shape}. {IN_PLACE}")

    def _exist(self, names: list[str], indices: Sequence[Index]) -> list[bool]:
        if self._root is None:
            return self._ask(
                [partial(holds, self._store, self._prefix + n) for n in names], indices
            )
        return [
            self.attempt(partial(_is_file, f"{self._root}/{self._prefix}{name}"), index)
            for name, index in zip(names, indices, strict=True)
        ]

    def fetch(self, indices: Iterator[Index]) -> Iterator[BinaryIO | None]:
        """Each chunk's bytes, or None if it is absent. They last until the next are asked for."""
        if self._root is not None and not self._per_shard:
            for index in indices:
                file = self.attempt(partial(self._open, self.key(index)), index)
                with file or nullcontext():
                    yield file
            return
        shards: dict[str, Any] = {}
        batches = iter(lambda: list(islice(indices, self.batch)), [])
        found = (self._get(self._places(some, shards), some) for some in batches)
        for datas in found if self._root is not None else _one_ahead(found):
            for data in datas:
                yield None if data is None else cast(BinaryIO, _View(data))

    def _places(self, indices: Sequence[Index], shards: dict[str, Any]) -> list[ByteRange | None]:
        keys = [self.key(index) for index in indices]
        if not self._per_shard:
            return [(key, None) for key in keys]
        if len(shards) > 1024:
            shards.clear()
        new = {key: index for key, index in zip(keys, indices, strict=True) if key not in shards}
        size = 16 * prod(self._per_shard) + 4 * self._checked
        part = SuffixByteRequest(size) if self._index_last else RangeByteRequest(0, size)
        found = self._get([(key, part) for key in new], list(new.values()))
        for (key, index), data in zip(new.items(), found, strict=True):
            shards[key] = None if data is None else self.attempt(partial(self._table, data), index)
        places: list[ByteRange | None] = []
        for key, index in zip(keys, indices, strict=True):
            within = tuple(i % n for i, n in zip(index, self._per_shard, strict=True))
            start, size = (_EMPTY, 0) if shards[key] is None else shards[key][within].tolist()
            places.append(None if start == _EMPTY else (key, RangeByteRequest(start, start + size)))
        return places

    def _table(self, data: Any) -> NDArray[np.uint64]:
        if self._checked:
            data = numcodecs.get_codec({"id": "crc32c"}).decode(data)
        return np.frombuffer(data, "<u8").reshape(*self._per_shard or (), 2)

    def _open(self, key: str) -> BinaryIO | None:
        try:
            return open(f"{self._root}/{self._prefix}{key}", "rb")
        except FileNotFoundError:
            return None

    def _get(self, places: Sequence[ByteRange | None], indices: Sequence[Index]) -> list[Any]:
        if self._root is None:
            return self._ask([partial(self._download, place) for place in places], indices)
        return [
            self.attempt(partial(self._read, *place), index) if place else None
            for place, index in zip(places, indices, strict=True)
        ]

    def _read(self, key: str, part: Any) -> bytes | None:
        file = self._open(key)
        if file is None:
            return None
        with file:
            if part is None:
                return file.read()
            if isinstance(part, SuffixByteRequest):
                file.seek(-part.suffix, os.SEEK_END)
                return file.read()
            file.seek(part.start)
            return file.read(part.end - part.start)

    async def _download(self, place: ByteRange | None) -> Any:
        if place is None:
            return None
        data = await self._store.get(self._prefix + place[0], default_buffer_prototype(), place[1])
        return None if data is None else data.as_numpy_array()

    def _ask(self, requests: list[Callable[[], Awaitable[T]]], indices: Sequence[Index]) -> list[T]:
        """Make the requests together, and then any that failed on its own, with retries."""

        async def gather(some: list[Callable[[], Awaitable[T]]], forgive: bool) -> list[Any]:
            return await asyncio.gather(*(ask() for ask in some), return_exceptions=forgive)

        def alone(request: Callable[[], Awaitable[T]]) -> Any:
            return sync(gather([request], False))[0]

        answers = []
        for start in range(0, len(requests), REQUESTS):
            answers += sync(gather(requests[start : start + REQUESTS], True))
        return [
            self.attempt(partial(alone, request), index, retry=True)
            if isinstance(answer, BaseException)
            else answer
            for answer, request, index in zip(answers, requests, indices, strict=True)
        ]


async def holds(store: Any, key: str) -> bool:
    """A store's ``exists`` may take any failure for absence, but its ``get`` does not."""
    return await store.exists(key) or await store.get(key, default_buffer_prototype()) is not None


def _is_file(path: str) -> bool:
    """Unlike those of os.path, this does not take a lack of permission for absence."""
    try:
        os.stat(path)
    except FileNotFoundError:
        return False
    return True


def _one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Wait for the next item in another thread, while the caller works on this one."""
    pool = ThreadPoolExecutor(1)
    try:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
    finally:
        # The garbage collector may get here on Zarr's event loop, which a wait would deadlock.
        pool.shutdown(wait=False)


class _View(io.RawIOBase):
    """A buffer as a file. BytesIO would copy it first."""

    def __init__(self, data: Any) -> None:
        self._data, self._at = memoryview(data).cast("B"), 0

    def readinto(self, out: Any) -> int:
        part = self._data[self._at : self._at + len(out)]
        np.copyto(np.frombuffer(out, np.uint8)[: len(part)], np.frombuffer(part, np.uint8))
        self._at += len(part)
        return len(part)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, len(self._data))[whence]
        return self._at
