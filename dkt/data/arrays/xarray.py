"""xarray objects and NetCDF files."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from math import prod
from pathlib import PurePosixPath
from typing import Any, BinaryIO

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dkt.data.arrays.numpy import from_numpy
from dkt.data.arrays.unwrapping import origins_of, packing_under, watching, zarr_under
from dkt.data.conventions import (
    RANGES,
    SCALING,
    coordinates_named,
    date_decoder,
    left_by_xarray,
    lost_zeros,
    packing,
    terms_named,
    units_of,
)
from dkt.data.failures import Secrets, attempt, require
from dkt.data.fields import INNER_GROUP, Bundle, Field
from dkt.data.locations import RemoteFile, is_url
from dkt.data.precision import packed_precision
from dkt.data.stored import Box, Lazy, Stored
from dkt.errors import InputError

_ITEMSIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def open_xarray(
    name: str, data: Any, *, netcdf: bool = False, remote: Secrets | None = None
) -> Bundle:
    """Open a DataArray, Dataset or tree. With ``netcdf``, its numbers are as a file holds them."""
    inner = {}
    if isinstance(data, xr.DataTree):
        if "posterior" in data.children and not data.data_vars:
            data = data["posterior"]
        inner, data = dict.fromkeys(data.children, INNER_GROUP), data.to_dataset()
    if isinstance(data, xr.Variable):
        data = xr.DataArray(data)
    several, terms = isinstance(data, xr.Dataset), set()
    if several:
        said = [{**v.encoding, **v.attrs} for v in data.variables.values()]
        described = {key for attrs in said for key in coordinates_named(attrs)}
        described |= {key for key in data.variables if key in data.dims}
        terms = {key for attrs in said for key in terms_named(attrs) if key in data.variables}
        data = data.set_coords([key for key in data.data_vars if key in described])
        data = data.reset_coords([key for key in data.coords if key in terms - described])
    arrays = data.data_vars if several else {name if data.name is None else data.name: data}
    variables = {key: array.variable for key, array in arrays.items()}
    fields, coords = (
        {str(key): _field(name, str(key), v, netcdf, remote) for key, v in each.items()}
        for each in (variables, data.coords.variables)
    )
    return Bundle(name, fields, coords, several, inner, frozenset(terms))


def open_netcdf(
    name: str, file: str, inside: str, storage_options: Mapping[str, Any] | None
) -> Bundle:
    """Open a file, or the group or variable ``inside`` it."""
    remote = is_url(file)
    for module in ("h5netcdf", "h5py") if remote else ("netCDF4",):
        require(module, "netcdf", f"{name} is a NetCDF file")
    secrets = Secrets(storage_options)

    def open_groups() -> dict[str, xr.Dataset]:
        target: Any = os.path.abspath(file)
        if remote:
            target = RemoteFile(file, storage_options)
        return xr.open_groups(
            target,
            mask_and_scale=False,
            decode_times=False,
            decode_timedelta=False,
            cache=False,
            create_default_indexes=False,
        )

    if not remote:
        check_length(name, file)
    groups = attempt(open_groups, name, secrets, remote=remote)
    path = PurePosixPath("/", inside)
    if str(path) in groups and str(path / "posterior") in groups and not groups[str(path)]:
        path /= "posterior"
    data: Any = groups.get(str(path))
    if data is None and path.name in groups.get(str(path.parent), ()):
        data = groups[str(path.parent)][path.name]
    if data is None:
        raise InputError(f"{name} names no variable or group of the file. Check the path.")
    inner = [child.name for child in map(PurePosixPath, groups) if child.parent == path != child]
    bundle = open_xarray(name, data, netcdf=True, remote=secrets if remote else None)
    return bundle._replace(unreadable=dict.fromkeys(inner, INNER_GROUP))


def _field(name: str, key: str, variable: Any, netcdf: bool, remote: Secrets | None) -> Field:
    place, attrs, encoding = f"{key} in {name}", variable.attrs, variable.encoding
    origins = origins_of(variable._data)
    read: list[Any] = [a for a in origins.arrays if isinstance(a, xr.backends.BackendArray)]
    files = {getattr(getattr(array, "datastore", None), "_filename", None) for array in read}
    lengths = {
        file: length
        for file in {*files, encoding.get("source")}
        if isinstance(file, str) and (length := check_length(place, file))
    }
    stored, notes = _stored(place, variable, remote, lengths), []
    as_read = origins.unchanged and len(origins.arrays) == len(read) == 1
    # The encoding may have been set for a file that is yet to be written.
    as_read = as_read and np.dtype(encoding.get("dtype", object)).str[1:] == read[0].dtype.str[1:]
    if len(read) > 1 and stored.dtype.kind in "iu" and not attrs.keys().isdisjoint(SCALING):
        raise InputError(
            f"{place} joins packed values, and has kept only the first file's scale. Open the "
            "files with mask_and_scale=True, or give their paths."
        )
    if netcdf:
        decoding = packing(stored.dtype, attrs, netcdf=True)
    else:
        decoding = left_by_xarray(stored.dtype, attrs, encoding, as_read=as_read)
        decoding = decoding or packing_under(place, variable._data)
        ranged = decoding is not None and (decoding.low, decoding.high) != (None, None)
        if not ranged and not attrs.keys().isdisjoint(RANGES):
            notes.append(
                f"The valid range of {place} was not applied, as its values may have changed "
                "since they were read. Pass the path to apply it."
            )
        if lost_zeros(stored.dtype, encoding):
            outcome = "so all its gaps were read as zeros" if as_read else "and they stay gaps"
            notes.append(
                f"xarray took the zeros of {place} for gaps, {outcome}. "
                "Pass the path of the store to tell the two apart."
            )
    # Dates that xarray has decoded to cftime objects would otherwise pass for strings.
    decoded = stored.dtype.kind == "O" and (date_decoder(encoding) or _holds_cftime(variable))
    dates = np.asarray if decoded else date_decoder(attrs)
    dims = tuple(map(str, variable.dims))
    on_disk = np.dtype(encoding.get("dtype", stored.dtype))
    precision = packed_precision(on_disk, stored.dtype, encoding, hearsay=not as_read)
    return Field(key, stored, dims, decoding, dates, units_of(attrs), tuple(notes), precision)


def _holds_cftime(variable: xr.Variable) -> bool:
    first = variable.values.flat[0] if variable._in_memory and variable.size else None
    return type(first).__module__.startswith("cftime")


def _stored(
    name: str, variable: xr.Variable, remote: Secrets | None, lengths: Mapping[str, int]
) -> Stored:
    if direct := zarr_under(name, variable._data):
        return direct
    if variable.chunks is not None:
        from dkt.data.arrays.dask import DaskArray

        return DaskArray(name, variable.data)
    if variable._in_memory or not isinstance(variable.dtype, np.dtype):
        return from_numpy(variable.values)
    preferred = variable.encoding.get("preferred_chunks", {})
    chunks = [size if isinstance(size := preferred.get(dim), int) else 1 for dim in variable.dims]
    return Lazy(name, _Slicer(name, variable, lengths), variable, chunks, remote)


class _Slicer:
    """Reads boxes of a variable that is still on disk. Its repr shows nothing of the file."""

    def __init__(self, name: str, variable: xr.Variable, lengths: Mapping[str, int]) -> None:
        self._name, self._lengths = name, lengths
        self._variable = variable.copy(deep=False)
        self._variable.attrs, self._variable.encoding = {}, {}

    def watch(self) -> None:
        self._variable._data = watching(self._name, self._variable._data)

    def __call__(self, box: Box) -> NDArray[Any]:
        values = self._variable[box].values
        for file, length in self._lengths.items():
            require_length(self._name, file, length)
        return values


def check_length(name: str, path: str) -> int:
    """Refuse a NetCDF-3 file that is cut short. Return its length, or 0 for any other path."""
    if not os.path.isfile(path):
        return 0
    status = os.stat(path)
    length = attempt(partial(_length, path, (status.st_mtime_ns, status.st_size)), name)
    require_length(name, path, length)
    return length


def require_length(name: str, path: str, length: int) -> None:
    if (size := os.path.getsize(path)) < length:
        raise InputError(
            f"{name} is truncated: {os.path.basename(path)} has {size:,} bytes, and its header "
            f"promises {length:,}. Copy or write it again."
        )


@lru_cache(maxsize=1024)
def _length(path: str, version: tuple[int, int]) -> int:
    with open(path, "rb") as file:
        magic = file.read(4)
        return _end_of_data(file, magic[3]) if magic in (b"CDF\1", b"CDF\2", b"CDF\5") else 0


def _end_of_data(file: BinaryIO, version: int) -> int:
    """Follow the header's grammar, from "File Format Specifications" in the NetCDF User's Guide."""
    word = 8 if version == 5 else 4

    def number(size: int = word) -> int:
        if len(data := file.read(size)) < size:
            raise EOFError("its header is truncated")
        return int.from_bytes(data, "big")

    def skip(size: int) -> None:
        file.seek(size + -size % 4, os.SEEK_CUR)

    def named_items() -> Iterator[None]:
        number(4)
        for _ in range(number()):
            skip(number())
            yield

    def skip_attributes() -> None:
        for _ in named_items():
            skip(_ITEMSIZES[number(4)] * number())

    n_records = number()
    dims = [number() for _ in named_items()]
    skip_attributes()
    ends, records = [0], []
    for _ in named_items():
        shape = [dims[number()] for _ in range(number())]
        skip_attributes()
        size = _ITEMSIZES[number(4)] * prod(filter(None, shape))
        number()
        end = number(4 if version == 1 else 8) + size
        if 0 in shape:
            records.append((end, size))
        else:
            ends.append(end)
    if 0 < n_records < 256**word - 1:  # all ones means that they were not counted
        step = sum(size + (-size % 4 if len(records) > 1 else 0) for _, size in records)
        ends += [end + (n_records - 1) * step for end, _ in records]
    return max(ends)
