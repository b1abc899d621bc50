"""Open Zarr arrays and groups, read-only, from paths, URLs, zips, stores and sessions."""

import asyncio
import dataclasses
import os
import warnings
import zipfile
from collections.abc import Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from fsspec import url_to_fs
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import FsspecStore, LocalStore, StorePath, ZipStore

from dkt.data.conventions import coordinates_named, date_decoder, packing, units_of
from dkt.data.failures import Secrets, attempt
from dkt.data.fields import INNER_GROUP, Bundle, Field
from dkt.data.locations import enclosing_file, in_natural_order, is_url
from dkt.data.stored import InMemory
from dkt.data.zarr.chunks import holds
from dkt.data.zarr.decoding import ZarrArray
from dkt.data.zarr.inventory import is_remote
from dkt.errors import InputError

_METADATA = {"zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"}


def open_zarr(name: str, target: Any, storage_options: Mapping[str, Any] | None) -> Bundle:
    place = attempt(partial(_locate, target, storage_options), name, Secrets(storage_options))
    reader = _Reader(name, place.store, _secrets(place.store, storage_options))
    node = reader.node(place.path)
    if node is None:
        raise InputError(
            f"{name} holds no Zarr array or group. Check the path, which must lead to a folder "
            "with zarr.json, .zarray or .zgroup in it, or to a NetCDF, Parquet, CSV or .npy file."
        )
    return reader.array(node) if isinstance(node, zarr.Array) else reader.group(node)


def read_as_is(name: str, array: Any) -> ZarrArray:
    """An array that another library has opened, with the metadata that it saw."""
    place = _locate(array, None)
    array = _with_true_separator(zarr.Array(zarr.AsyncArray(array.metadata, place)))
    return ZarrArray(name, array, _secrets(place.store, None))


def _secrets(store: Any, storage_options: Mapping[str, Any] | None) -> Secrets:
    return Secrets(storage_options, getattr(getattr(store, "fs", None), "storage_options", None))


def _locate(target: Any, storage_options: Mapping[str, Any] | None) -> StorePath:
    if isinstance(target, str):
        return _locate_url(target, storage_options) if is_url(target) else _locate_path(target)
    place = getattr(target, "store_path", target)
    if not isinstance(place, StorePath):
        place = StorePath(getattr(target, "store", target))
    if isinstance(place.store, ZipStore):
        # A zip that is open for writing would be emptied by each worker that unpickled it.
        return StorePath(_open_zip(place.store.path), place.path)
    if type(place.store) is LocalStore:
        # A worker may have another working directory.
        return StorePath(LocalStore(place.store.root.absolute(), read_only=True), place.path)
    return place


def _locate_url(url: str, storage_options: Mapping[str, Any] | None) -> StorePath:
    # The store starts one level up, where an array's coordinates are.
    parent, _, child = url.rstrip("/").rpartition("/")
    if "?" in url or "::" in url or parent.endswith("/"):
        parent, child = url, ""
    if child.endswith(".zip"):
        parent, child = f"zip::{url}", ""
        storage_options = {url.partition("://")[0]: dict(storage_options or {})}
    options = dict(storage_options or {})
    if "cache::" in parent:
        filesystem, path = url_to_fs(parent, **options)
        return StorePath(FsspecStore(_Cached(filesystem), read_only=True, path=path), child)
    return StorePath(FsspecStore.from_url(parent, options, read_only=True), child)


class _Cached(AsyncFileSystemWrapper):
    """One of fsspec's caches, which are synchronous and take one caller at a time."""

    _TURN = asyncio.Semaphore()

    def __init__(self, filesystem: Any) -> None:
        super().__init__(filesystem, asynchronous=True, semaphore=self._TURN)


def _locate_path(location: str) -> StorePath:
    file, inside = enclosing_file(location)
    if file is None:
        path = Path(location).resolve()
        return StorePath(LocalStore(path.parent, read_only=True), path.name)
    with zipfile.ZipFile(file) as archive:
        found = [Path(entry) for entry in archive.namelist() if Path(entry).name in _METADATA]
    # A zip made from the folder above has the store one level down.
    top = os.path.commonpath([entry.parent for entry in found]) if found else ""
    if not Path(inside).is_relative_to(top):
        inside = f"{top}/{inside}"
    return StorePath(_open_zip(file), inside)


def _open_zip(path: Any) -> ZipStore:
    return sync(ZipStore.open(os.path.abspath(path), mode="r"))


class _Reader:
    """Reads each node's own metadata, as a consolidated copy may be out of date."""

    def __init__(self, name: str, store: Any, secrets: Secrets) -> None:
        self._name, self._store, self._secrets = name, store, secrets
        self._remote = is_remote(store)

    def node(self, path: str) -> Any:
        return self._attempt(partial(self._node, StorePath(self._store, path)))

    def array(self, array: Any) -> Bundle:
        field = self._field(array, self._name)
        parent = array.path.rpartition("/")[0]
        names = [*(field.dims or ()), *coordinates_named(array.attrs)] if array.path else []
        try:
            siblings = (
                self._members(parent, names)[0] if names and self.node(parent) is not None else {}
            )
        except InputError:
            siblings = {}  # The right to read an array does not include the level above it.
        coords = {
            key: self._field(node, f"{key} beside {self._name}") for key, node in siblings.items()
        }
        return Bundle(self._name, {field.name: field}, coords)

    def group(self, group: Any) -> Bundle:
        arrays, unreadable = self._members(group.path, self._attempt(partial(self._list, group)))
        if not arrays and unreadable.get("posterior") == INNER_GROUP:
            return self.group(self.node(f"{group.path}/posterior"))
        if not arrays and set(unreadable.values()) <= {INNER_GROUP}:
            raise InputError(
                f"{self._name} is a Zarr group with no arrays directly in it. "
                "Add the name of an array or of an inner group to the path."
            )
        fields = {
            key: self._field(array, f"{key} in {self._name}") for key, array in arrays.items()
        }
        named = {
            key
            for node in (group, *arrays.values())
            for key in coordinates_named(node.metadata.attributes)
        }
        named.update(dim for field in fields.values() for dim in field.dims or ())
        coords = {key: fields.pop(key) for key in list(fields) if key in named}
        return Bundle(self._name, fields, coords, True, unreadable)

    def _attempt(self, read: Any) -> Any:
        return attempt(read, f"the metadata of {self._name}", self._secrets, remote=self._remote)

    @staticmethod
    def _node(place: StorePath) -> Any:
        with warnings.catch_warnings(), zarr.config.set({"array.rectilinear_chunks": True}):
            warnings.filterwarnings("ignore", "Numcodecs codecs are not in the Zarr")
            for version in (3, 2):
                for open_node in (
                    zarr.AsyncArray.open,
                    partial(zarr.AsyncGroup.open, use_consolidated=False),
                ):
                    try:
                        node = sync(open_node(place, zarr_format=version))
                    except (
                        FileNotFoundError,
                        NotADirectoryError,
                        zarr.errors.NodeTypeValidationError,
                    ):
                        continue
                    return zarr.Array(node) if isinstance(node, zarr.AsyncArray) else node
        return None

    def _list(self, group: Any) -> list[str]:
        names = set()
        if self._store.supports_listing:
            names = set(collect_aiterator(self._store.list_dir(group.path))) - _METADATA
        if not names:
            # A web server lists nothing, and then consolidated metadata has the only names.
            version = group.metadata.zarr_format
            known = sync(zarr.AsyncGroup.open(group.store_path, zarr_format=version))
            names = set(getattr(known.metadata.consolidated_metadata, "metadata", ()))
        return in_natural_order(names)

    def _members(self, path: str, names: list[str]) -> tuple[dict[str, Any], dict[str, str]]:
        arrays, unreadable = {}, {}
        for key in names:
            node = self._attempt(partial(self._member, f"{path}/{key}"))
            if isinstance(node, Exception):
                unreadable[key] = f"cannot be read ({self._secrets.hide(str(node))[:200]})"
            elif isinstance(node, zarr.Array):
                arrays[key] = node
            elif node is not None:
                unreadable[key] = INNER_GROUP
        return arrays, unreadable

    def _member(self, path: str) -> Any:
        """The node, or why its metadata makes no sense. A failure to fetch it is raised."""
        try:
            return self._node(StorePath(self._store, path))
        except (ValueError, TypeError, KeyError) as error:
            return error

    def _field(self, array: Any, name: str) -> Field:
        key, attrs = array.basename or self._name, attributes_of(array)
        if not array.ndim:
            return Field(key, InMemory(np.empty((), array.dtype)), ())
        if array.metadata.zarr_format == 2:
            array = self._attempt(partial(_with_true_separator, array))
        stored = self._attempt(partial(ZarrArray, name, array, self._secrets))
        decoding, dates = packing(array.dtype, attrs, netcdf=False), date_decoder(attrs)
        return Field(key, stored, _dims(array), decoding, dates, units_of(attrs))


def _dims(array: Any) -> tuple[str, ...] | None:
    dims = array.attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None)
    return tuple(dims) if dims and None not in dims and len(dims) == array.ndim else None


def attributes_of(array: Any) -> dict[str, Any]:
    attrs = dict(array.attrs)
    # In Zarr 2 xarray keeps _FillValue as the fill value. Zero is the default, and marks no gap.
    follows_cf = _dims(array) or "scale_factor" in attrs or "add_offset" in attrs
    numbers = array.metadata.zarr_format == 2 and array.dtype.kind in "iuf"
    if follows_cf and numbers and array.fill_value:
        attrs.setdefault("_FillValue", array.fill_value)
    return attrs


def _with_true_separator(array: Any) -> Any:
    """Early writers nested the chunks in folders without saying so in the metadata."""
    if array.ndim < 2 or getattr(array.metadata, "dimension_separator", "/") == "/":
        return array
    if isinstance(array.store, LocalStore):
        with os.scandir(array.store.root / array.path) as entries:
            nested = any(entry.name.isdigit() and entry.is_dir() for entry in islice(entries, 16))
    else:
        nested = sync(holds(array.store, (array.store_path / "/".join("0" * array.ndim)).path))
    if not nested:
        return array
    metadata = dataclasses.replace(array.metadata, dimension_separator="/")
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path))
