"""Tell a table from other inputs. Importing this needs neither pandas nor Arrow."""

import os
import re
import sys
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from glob import escape, has_magic
from typing import Any, NamedTuple

from dkt.data.failures import ReadError, attempt
from dkt.data.locations import WEB, is_url

_PACKED = r"(\.(gz|bz2|xz|zst|zip))?$"
_FORMATS = {
    "Parquet": r"\.(parquet|parq|pq)(\.(gzip|gz|snappy|zstd?|lz4|br))?$",
    "CSV": rf"\.(csv|tsv|tab|txt){_PACKED}",
    "JSON": rf"\.(jsonl|ndjson|json){_PACKED}",
    "Arrow": r"\.(arrows?|feather|ipc)$",
}
_NOTE = re.compile(r"\.txt$|(^|/)(?!part-)[^/]*\.json$", re.IGNORECASE)
_ARRAYS = re.compile(r"\.(zarr(\.zip)?|nc4?|h5|npy|icechunk)(/|$)", re.IGNORECASE)
_ZARR_METADATA = {"zarr.json", ".zarray", ".zgroup"}


class Lake(NamedTuple):
    """A table whose log says which of its files are live."""

    kind: str
    """``"delta"`` or ``"iceberg"``."""
    table: Any
    """Its location, or its library's object."""
    version: int | None = None


def file_format(path: str) -> str | None:
    """A key of `_FORMATS`, if the name says so."""
    name = (path.partition("?")[0] if path.startswith("http") else path).rstrip("/")
    if os.path.basename(name) in _ZARR_METADATA:
        return None
    return next((kind for kind, end in _FORMATS.items() if re.search(end, name, re.I)), None)


def is_part(path: str) -> bool:
    """Whether its name alone makes a file in a folder part of a table. Text may be a note."""
    return file_format(path) is not None and not _NOTE.search(path)


def find_lake(obj: Any, storage_options: Mapping[str, Any] | None) -> Lake | None:
    """The Delta or Iceberg table that this is, or names. ``PATH@v3`` names a version."""
    if not isinstance(obj, str | os.PathLike):
        kinds = {f"{kind.__module__}.{kind.__name__}" for kind in type(obj).__mro__}
        if "deltalake.table.DeltaTable" in kinds:
            return Lake("delta", obj, obj.version())
        if "pyiceberg.table.Table" in kinds:
            return Lake("iceberg", obj, obj.metadata.current_snapshot_id)
        return None
    from fsspec.core import url_to_fs

    url = os.fspath(obj)
    pinned = re.fullmatch(r"(.+)@v(\d+)", url)
    for place, version in [(url, None), *([(pinned[1], int(pinned[2]))] if pinned else [])]:
        if place.endswith(".metadata.json"):
            return Lake("iceberg", place, version)
        if not place.rpartition("::")[2].startswith(WEB):
            fs, path = url_to_fs(place, **((storage_options or {}) if is_url(place) else {}))
            place = place if is_url(place) else path
            fs.invalidate_cache(path)
            with suppress(PermissionError):  # credentials may reach one file and no further
                if fs.exists(f"{path}/_delta_log"):
                    return Lake("delta", place, version)
                if fs.exists(log := f"{path}/metadata") and fs.glob(
                    f"{escape(log)}/*.metadata.json"
                ):
                    return Lake("iceberg", place, version)
    return None


def is_hidden(relative_path: str) -> bool:
    """Whether this is a writer's own file, such as ``_SUCCESS`` or ``.part.crc``."""
    return any(step.startswith((".", "_")) and "=" not in step for step in relative_path.split("/"))


def is_frame(obj: Any) -> bool:
    """Whether this is a pandas or Dask DataFrame or Series."""
    # An object of a library that nobody has imported cannot exist.
    modules = filter(None, map(sys.modules.get, ("pandas", "dask.dataframe")))
    return any(isinstance(obj, module.DataFrame | module.Series) for module in modules)


def _has_columns(obj: Any) -> bool:
    """Whether this is another library's table or Series, or a query or stream that gives one."""
    has = partial(hasattr, type(obj))
    is_named = any(map(has, ("columns", "schema", "to_frame")))
    is_arrow = has("__arrow_c_stream__") and (is_named or not has("__len__"))
    ways = ("__dataframe__", "collect_schema", "to_batches", "to_arrow_batch_reader")
    return is_arrow or any(map(has, ways)) or find_lake(obj, None) is not None


def is_table(obj: Any, storage_options: Mapping[str, Any] | None = None) -> bool:
    """Whether this is a table or a Series, or names the files of one.

    A folder or archive whose name does not tell is looked into. A remote one is looked into only
    if ``storage_options`` is given, even as an empty mapping.
    """
    if isinstance(obj, list | tuple):
        return bool(obj) and all(
            isinstance(path, str | os.PathLike) and is_table(path, storage_options) for path in obj
        )
    if not isinstance(obj, str | os.PathLike):
        return is_frame(obj) or _has_columns(obj)
    url = os.fspath(obj)
    if file_format(url):
        return True
    is_remote = "://" in url and not url.startswith("file://")
    if _ARRAYS.search(url) or (is_remote and storage_options is None):
        return False
    try:
        look = partial(_holds_table, url, storage_options if is_remote else None)
        return attempt(look, "the input", remote=is_remote)
    except ReadError:
        # Whoever opens the path next meets the same failure, and reports it.
        return False


def _holds_table(url: str, storage_options: Mapping[str, Any] | None) -> bool:
    from fsspec.core import url_to_fs

    if find_lake(url, storage_options):
        return True
    fs, path = url_to_fs(url, **(storage_options or {}))
    if has_magic(path) and not fs.exists(path):
        matches = [match for match in fs.glob(path) if not is_hidden(os.path.basename(match))]
        if any(map(is_part, matches)) or not matches:
            return bool(matches)
        path = matches[0]
    if fs.isfile(path):
        if not path.lower().endswith(".zip"):
            return file_format(path) is not None or fs.cat_file(path, 0, 4) == b"PAR1"
        with fs.open(path) as stream, zipfile.ZipFile(stream) as archive:
            return all(file_format(m) == "CSV" for m in archive.namelist() if not is_hidden(m))
    if any(fs.exists(f"{path}/{name}") for name in _ZARR_METADATA):
        return False
    for folder, folders, files in fs.walk(path):
        names = [name for name in files if not is_hidden(name)]
        if any(map(_ARRAYS.search, names + folders)) or not _ZARR_METADATA.isdisjoint(files):
            return False
        if any(map(is_part, names)):
            return True
        # The first may be a link to a folder, or a part with no suffix, as Hive writes them.
        firsts = (fs.unstrip_protocol(f"{folder}/{name}") for name in sorted(names)[:3])
        if not is_hidden(folder[len(path) :]) and any(
            _holds_table(first, storage_options) for first in firsts
        ):
            return True
    return False
