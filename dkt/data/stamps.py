"""Cheap signs of whether an input has changed, which need no read of a stored row."""

import hashlib
import os
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from glob import has_magic
from typing import Any

import numpy as np

from dkt.data.failures import Secrets, attempt, redact
from dkt.data.locations import WEB, enclosing_file, is_url
from dkt.data.source import BLOCK_BYTES, Source
from dkt.data.stored import steps
from dkt.data.tables import find_lake, is_table
from dkt.kernels.columns import ColumnBlock

VERSIONS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified")


def content_stamp(source: Source) -> int | None:
    """A checksum of every row, if they are in memory."""
    if not source.in_memory:
        return None
    checksum, step = 0, max(1, 8 * BLOCK_BYTES // (source.width * source.itemsize))
    for start, stop in steps(0, source.n_rows, step):
        for block in source.rows(start, stop).read():
            for rows in block.in_rows(step) if isinstance(block, ColumnBlock) else [block]:
                checksum = zlib.crc32(rows.data, checksum)
    return checksum


def storage_stamp(data: Any, storage_options: Mapping[str, Any] | None, ignore: str) -> str:
    """A digest of the name, size and version of each file under an input, but for ``ignore``."""
    digest = hashlib.sha256()
    lake = attempt(partial(find_lake, data, storage_options), "an input", Secrets(storage_options))
    if lake and lake.version is not None:  # which later commits leave as it is
        place = lake.table if isinstance(lake.table, str) else getattr(lake.table, "table_uri", "")
        return hashlib.sha256(repr((redact(str(place)), lake.version)).encode()).hexdigest()
    for held in _backing(data):
        if isinstance(held, np.ndarray):
            digest.update(str(zlib.crc32(held.tobytes())).encode())
        else:
            listing = partial(_listing, held, storage_options, ignore)
            found = attempt(listing, redact(held), Secrets(storage_options), remote=is_url(held))
            digest.update(repr(found).encode())
    return digest.hexdigest()


def is_vouched_for(data: Any) -> bool:
    """Whether `storage_stamp` covers all that an input's rows depend on."""
    if isinstance(data, str | os.PathLike):
        return not os.fspath(data).startswith(WEB)
    return type(data).__module__.startswith("zarr.") and any(_backing(data))


def _backing(data: Any) -> Iterator[Any]:
    """The paths, URLs and arrays that an input is known to draw on."""
    if isinstance(data, str | os.PathLike):
        yield os.fspath(data)
    elif isinstance(data, list | tuple):
        if is_table(data):  # a list of files, and not of labels
            yield from map(os.fspath, data)
    elif isinstance(data, np.memmap) and data.filename:
        yield str(data.filename)
    elif type(data).__module__.startswith("zarr."):
        store = getattr(data, "store", data)
        while hasattr(store, "_store"):
            store = store._store
        on_disk = "file" in getattr(getattr(store, "fs", None), "protocol", ())
        if root := store.path if on_disk else getattr(store, "root", None):
            yield os.path.join(root, getattr(data, "path", ""))
    elif type(data).__module__.startswith("xarray."):
        yield from _backing(data.encoding.get("source"))
        for variable in getattr(data, "data_vars", {"": data}).values():
            if getattr(variable, "chunks", None):
                yield from _backing(variable.data)
    elif type(data).__module__.startswith("dask.array"):
        for layer in data.dask.layers.values():
            for value in layer.values() if layer.is_materialized() else ():
                held = getattr(value, "value", value)
                if type(held) is np.ndarray and not held.dtype.hasobject:
                    yield held
                elif not isinstance(held, str | list | tuple):
                    yield from _backing(held)


def _listing(location: str, options: Mapping[str, Any] | None, ignore: str) -> list[Any]:
    from fsspec import url_to_fs

    if location.startswith(WEB):
        return []  # a web server need not list its folders
    remote = is_url(location)
    location = location if remote else enclosing_file(os.path.expanduser(location))[0] or location
    fs, path = url_to_fs(location, **((options or {}) if remote else {}))
    fs.invalidate_cache()
    roots = fs.glob(path) if has_magic(path) and not fs.exists(path) else [path]
    return sorted(
        (name.removeprefix(root), info["size"], [str(info.get(key)) for key in VERSIONS])
        for root in roots
        for name, info in fs.find(root, detail=True).items()
        if not name.startswith(f"{ignore}/")
    )
