"""Tell what kind of array an input is, and open it. A library is imported only for its own kind."""

import glob
import operator
import os
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.failures import Secrets, attempt, redact, require
from dkt.data.fields import Bundle, Field
from dkt.data.locations import enclosing_file, in_natural_order, is_url
from dkt.data.stored import Box, Lazy, Stored, from_numpy
from dkt.errors import InputError

_NETCDF = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")


def open_container(name: str, data: Any, storage_options: Mapping[str, Any] | None) -> list[Bundle]:
    """Open an input as one bundle, or as one for each file that a glob matches."""
    if isinstance(data, str | os.PathLike):
        return _open_location(name, os.fspath(data), storage_options)
    if _is(data, "xarray", "DataArray", "Dataset", "DataTree", "Variable"):
        from dkt.data.labelled import open_xarray

        return [open_xarray(name, data)]
    if (
        _is(data, "zarr", "Array", "Group")
        or _is(data, "zarr.abc.store", "Store")
        or _is(data, "zarr.storage", "StorePath")
        or _is(data, "icechunk", "Session")
    ):
        from dkt.data.zarr_stores import open_zarr

        return [open_zarr(name, data, storage_options)]
    return [Bundle(name, {name: Field(name, _stored(name, data))})]


def _is(data: Any, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(data, getattr(loaded, c, ())) for c in classes)


def _stored(name: str, data: Any) -> Stored:
    if isinstance(data, np.ndarray):
        return from_numpy(data)
    if _is(data, "dask.array", "Array"):
        from dkt.data.dask_arrays import DaskArray

        return DaskArray(name, data)
    if _is(data, "scipy.sparse", "sparray", "spmatrix") and data.ndim == 2:
        return Lazy(name, partial(_densify, data.tocsr()), data)
    if _is(data, "h5py", "Dataset"):
        return Lazy(name, partial(operator.getitem, data), data, data.chunks)
    try:
        return from_numpy(np.asanyarray(data))
    except ValueError:
        raise InputError(
            f"The rows of {name} differ in length. Give every row the same features, with NaN "
            "for those that are missing."
        ) from None


def _densify(matrix: Any, box: Box) -> NDArray[Any]:
    return np.asarray(matrix[box].toarray())


def _open_location(name: str, location: str, options: Mapping[str, Any] | None) -> list[Bundle]:
    location = os.path.expanduser(location.removeprefix("file://"))
    if location.startswith("s3://"):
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
        return in_natural_order(map(filesystem.unstrip_protocol, filesystem.glob(path)))
    files, inside = pattern, ""
    if not glob.has_magic(os.path.basename(pattern)) and not glob.glob(pattern):
        files, inside = os.path.split(pattern)
    matches = in_natural_order(glob.glob(files, recursive=True))
    return [os.path.join(match, inside) if inside else match for match in matches]


def _open_one(name: str, location: str, options: Mapping[str, Any] | None) -> Bundle:
    file: str | None
    if is_url(location):
        netcdf = location.partition("?")[0].lower().endswith(_NETCDF)
        file, inside, magic = location, "", b"CDF" if netcdf else b"PK"
    else:
        file, inside = enclosing_file(location)
        if file is None and not os.path.isdir(location):
            raise InputError(f"{name} does not exist. Check the path.")
        magic = b"PK" if file is None else attempt(partial(_first_bytes, file), name)
    if file is not None and magic.startswith((b"CDF", b"\x89HDF")):
        from dkt.data.labelled import open_netcdf

        return open_netcdf(name, file, inside, options)
    if magic.startswith(b"\x93NUMPY") and not inside:
        values = attempt(partial(np.load, location, mmap_mode="r"), name)
        return Bundle(name, {name: Field(name, from_numpy(values))})
    if not magic.startswith(b"PK"):
        raise InputError(
            f"{name} is in no format that dkt knows. Give Zarr, NetCDF, .npy, Parquet or CSV."
        )
    from dkt.data.zarr_stores import open_zarr

    return open_zarr(name, location, options)


def _first_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(8)
