"""Tell what kind of array an input is, and open it. A library is imported only for its own kind."""

import array
import glob
import os
import re
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.arrays.numpy import from_numpy, open_npy
from dkt.data.arrays.unwrapping import packing_under, zarr_under
from dkt.data.failures import Secrets, attempt, redact, require
from dkt.data.fields import Bundle, Field
from dkt.data.locations import enclosing_file, in_natural_order, is_url
from dkt.data.stored import Box, Lazy, Stored
from dkt.errors import InputError, listed

_PATH = re.compile(r"\.(nc[34]?|cdf|netcdf|h5|hdf5|zarr|zarr\.zip|npy)([/?]|$)", re.IGNORECASE)
_NETCDF = re.compile(r"((?:.*://.*/|\w+::).*\.(?:nc[34]?|cdf|netcdf))(?:/(.*))?", re.IGNORECASE)
_SIGNATURES = {b"CDF": "netcdf", b"\x89HDF": "netcdf", b"\x93NUMPY": "npy", b"PK": "zarr"}


def open_container(name: str, data: Any, storage_options: Mapping[str, Any] | None) -> list[Bundle]:
    """Open an input as one bundle, or as one for each file in a glob or a list."""
    if isinstance(data, str | os.PathLike):
        return _open_location(name, os.fspath(data), storage_options)
    if isinstance(data, list | tuple) and data and all(map(_is_path, data)):
        return [bundle for path in data for bundle in open_container(name, path, storage_options)]
    if _is(data, "arviz.data.inference_data", "InferenceData"):
        if "posterior" not in data:
            raise InputError(f"{name} has no posterior. Give one of its groups: {listed([*data])}.")
        data = data["posterior"]
    if _is(data, "xarray", "DataArray", "Dataset", "DataTree", "Variable"):
        from dkt.data.arrays.xarray import open_xarray

        return [open_xarray(name, data)]
    if (
        _is(data, "zarr", "Array", "Group")
        or _is(data, "zarr.abc.store", "Store")
        or _is(data, "zarr.storage", "StorePath")
        or _is(data, "icechunk", "Session")
    ):
        from dkt.data.zarr.stores import open_zarr

        return [open_zarr(name, data, storage_options)]
    field = Field(name, _stored(name, data), packing=packing_under(name, data))
    return [Bundle(name, {name: field})]


def _is_path(item: Any) -> bool:
    if isinstance(item, str):
        return bool(_PATH.search(item))
    return isinstance(item, os.PathLike)


def _is(data: Any, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(data, getattr(loaded, c, ())) for c in classes)


def _stored(name: str, data: Any) -> Stored:
    if isinstance(data, np.ndarray):
        return from_numpy(data)
    if _is(data, "dask.array", "Array"):
        from dkt.data.arrays.dask import DaskArray

        return zarr_under(name, data) or DaskArray(name, data)
    if _is(data, "scipy.sparse", "sparray", "spmatrix") and data.ndim == 2:
        return Lazy(name, partial(_densify, data.tocsr()), data)
    if _is(data, "h5py", "Dataset"):
        return Lazy(name, data.__getitem__, data, data.chunks)
    if (unknown := _not_understood(data)) is not None:
        kind = f"{type(unknown).__module__.partition('.')[0]}.{type(unknown).__name__}"
        raise InputError(
            f"{name} {'is' if unknown is data else 'holds'} a {kind.removeprefix('builtins.')}, "
            "which dkt cannot read. Convert it to a table (a pandas, Polars or Arrow one, or a "
            "DuckDB relation from sql()) or an xarray Dataset, whose columns are matched by name, "
            "or to a NumPy array."
        )
    masked = isinstance(data, list | tuple) and any(hasattr(row, "mask") for row in data)
    try:
        return from_numpy((np.ma if masked else np).asanyarray(data))
    except ValueError:
        raise InputError(
            f"The rows of {name} differ in length. Give every row the same features, with NaN "
            "for those that are missing."
        ) from None


def _not_understood(data: Any, is_row: bool = False) -> Any:
    """The container, or a row of it, that may know more of its columns than their positions."""
    if isinstance(data, list | tuple | deque) and not (is_row and hasattr(data, "_fields")):
        kinds = {type(row): row for row in data}.values()
        return next((u for row in kinds if (u := _not_understood(row, True)) is not None), None)
    plain = isinstance(data, str | bytes | range | memoryview | array.array | np.ndarray)
    if plain or hasattr(data, "__dlpack__") or hasattr(data, "__array_namespace__"):
        return None
    if not hasattr(data, "__array__"):
        return data if isinstance(data, Iterable) or not (is_row or _is_scalar(data)) else None
    # One column has no order to mistake, but the items of a row have.
    rank = len(data.shape) if hasattr(data, "shape") else np.ndim(data)
    has_fields = bool(getattr(getattr(data, "dtype", None), "fields", None))
    return data if rank + is_row > 1 or has_fields else None


def _is_scalar(data: Any) -> bool:
    return data is None or np.isscalar(data)


def _densify(matrix: Any, box: Box) -> NDArray[Any]:
    return np.asarray(matrix[box].toarray())


def _open_location(name: str, location: str, options: Mapping[str, Any] | None) -> list[Bundle]:
    location = os.path.expanduser(location.removeprefix("file://"))
    if "s3://" in location:
        require("s3fs", "s3", f"{name} is on S3")
    plain = location.partition("?")[0] if is_url(location) else location
    if not glob.has_magic(plain) or os.path.exists(location):
        return [_open_one(f"{name} ({redact(location)})", location, options)]
    shown = f"{name} ({redact(location)})"
    matches = attempt(partial(_expand, location, options), shown, Secrets(options))
    if not matches:
        raise InputError(f"No file matches {shown}. Check the pattern.")
    return [_open_one(f"{name} ({redact(match)})", match, options) for match in matches]


def _expand(pattern: str, options: Mapping[str, Any] | None) -> list[str]:
    if is_url(pattern):
        import fsspec

        filesystem, path = fsspec.url_to_fs(pattern, **(options or {}))
        caches = re.match(r"(\w*cache::)*", pattern)[0]  # type: ignore[index]
        inner = filesystem.fs if caches else filesystem
        return in_natural_order(caches + inner.unstrip_protocol(p) for p in inner.glob(path))
    files, inside = pattern, ""
    if not glob.has_magic(os.path.basename(pattern)) and not glob.glob(pattern):
        files, inside = os.path.split(pattern)
    matches = in_natural_order(glob.glob(files, recursive=True))
    return [os.path.join(match, inside) if inside else match for match in matches]


def _open_one(name: str, location: str, options: Mapping[str, Any] | None) -> Bundle:
    kind, file, inside = _remote_kind(location) if is_url(location) else _local_kind(name, location)
    if kind == "netcdf":
        from dkt.data.arrays.xarray import open_netcdf

        return open_netcdf(name, file, inside, options)
    if kind == "npy":
        return Bundle(name, {name: Field(name, open_npy(name, location, options))})
    from dkt.data.zarr.stores import open_zarr

    return open_zarr(name, location, options)


def _remote_kind(url: str) -> tuple[str, str, str]:
    """The format by the URL's suffix, the URL of the file, and the path inside the file."""
    plain, mark, query = url.partition("?")
    if netcdf := _NETCDF.fullmatch(plain):
        return "netcdf", netcdf[1] + mark + query, netcdf[2] or ""
    return "npy" if plain.endswith(".npy") else "zarr", url, ""


def _local_kind(name: str, path: str) -> tuple[str, str, str]:
    """The format by the file's signature, the path of the file, and the path inside it."""
    file, inside = enclosing_file(path)
    if file is None:
        if not os.path.isdir(path):
            raise InputError(f"{name} does not exist. Check the path.")
        return "zarr", path, ""
    start = attempt(partial(_first_bytes, file), name)
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            return kind, file, inside
    raise InputError(
        f"{name} is in no format that dkt knows. Give Zarr, NetCDF, .npy, Parquet or CSV."
    )


def _first_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(8)
