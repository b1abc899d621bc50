"""Which objects a Zarr array had on opening, so that one deleted since is not read as absent.

Listing takes one request for a thousand objects, where asking for each takes a thousand.
"""

import os
import re
import zlib
from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.core.sync import collect_aiterator
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, WrapperStore, ZipStore

from dkt.errors import InputError

LISTED = 2**18
"""The most objects of a local array that are listed."""
REMOTE_COST = 16
IN_PLACE = "Leave the store as it is while the test runs, or test a copy."

_KEY = re.compile(r"(?:c[./])?(\d+(?:[./]\d+)*)")


def is_remote(store: Any) -> bool:
    return not isinstance(store, LocalStore | MemoryStore | ZipStore)


def deleted(key: str, name: str) -> InputError:
    return InputError(f"Chunk {key} of {name} was deleted. {IN_PLACE}")


class Inventory(NamedTuple):
    """One bit for each chunk or shard, compressed: a few bytes if all are stored."""

    grid: tuple[int, ...]
    packed: bytes

    def had(self, keys: list[str]) -> list[bool]:
        bits = zlib.decompress(self.packed)
        places = (_place(key, self.grid) for key in keys)
        return [at is not None and bool(bits[at >> 3] & 128 >> (at & 7)) for at in places]


def _place(key: str, grid: tuple[int, ...]) -> int | None:
    found, place = _KEY.fullmatch(key), 0
    index = [*map(int, found[1].replace(".", "/").split("/"))] if found else []
    if len(index) != len(grid) or any(i >= size for i, size in zip(index, grid, strict=True)):
        return None
    for i, size in zip(index, grid, strict=True):
        place = place * size + i
    return place


def inventory_of(place: StorePath, grid: tuple[int, ...]) -> Inventory | None:
    """None if the array is too large to list, or its store will not."""
    if not grid or prod(grid) * (REMOTE_COST if is_remote(place.store) else 1) > LISTED:
        return None
    try:
        places = [_place(key, grid) for key in _keys(place)]
    except Exception:  # the right to read does not include the right to list
        return None
    stored = np.zeros(prod(grid), bool)
    stored[[at for at in places if at is not None]] = True
    return Inventory(grid, zlib.compress(np.packbits(stored).data))


def _keys(place: StorePath) -> Iterator[str]:
    store, prefix = place.store, f"{place.path}/".lstrip("/")
    if isinstance(store, LocalStore):  # whose own listing takes several times as long
        root = os.path.join(store.root, prefix)
        for folder, _, names in os.walk(root):
            yield from (f"{folder[len(root) :]}/{name}".lstrip("/") for name in names)
    elif not (isinstance(store, FsspecStore) and "http" in store.fs.protocol):
        yield from (key[len(prefix) :] for key in collect_aiterator(store.list_prefix(prefix)))
        if isinstance(store, FsspecStore):
            store.fs.invalidate_cache()  # or the listing would answer for what is there later


class _Watched(WrapperStore[Any]):
    def __init__(self, store: Any, path: str, inventory: Inventory, name: str) -> None:
        super().__init__(store)
        self._prefix, self._inventory, self._name = f"{path}/".lstrip("/"), inventory, name

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data, inside = await self._store.get(key, prototype, byte_range), key[len(self._prefix) :]
        if data is None and self._inventory.had([inside])[0]:
            raise deleted(inside, self._name)
        return data


def watched(name: str, array: Any) -> Any:
    """The same array for another library to read, on a store that refuses a deleted chunk."""
    try:
        sizes = array.shards or array.chunks
        grid = tuple(-(-size // step) for size, step in zip(array.shape, sizes, strict=True))
    except NotImplementedError:  # a rectilinear grid
        grid = tuple(map(len, array.write_chunk_sizes))
    if (inventory := inventory_of(array.store_path, grid)) is None:
        return array
    place = StorePath(_Watched(array.store, array.path, inventory, name), array.path)
    return zarr.Array(zarr.AsyncArray(array.metadata, place))
