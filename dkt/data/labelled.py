"""xarray objects and NetCDF files."""

import os
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dkt.data.conventions import coordinates_named, left_by_xarray, lost_zeros, packing
from dkt.data.dates import date_decoder
from dkt.data.failures import Secrets, attempt, require
from dkt.data.fields import Bundle, Field
from dkt.data.locations import is_url
from dkt.data.stored import Box, Lazy, Stored, from_numpy
from dkt.data.unwrapping import zarr_under


def open_xarray(
    name: str, data: Any, *, netcdf: bool = False, remote: Secrets | None = None
) -> Bundle:
    """Open a DataArray or Dataset. With ``netcdf``, its numbers are as a NetCDF file holds them."""
    if isinstance(data, xr.DataTree):
        data = data.to_dataset()
    if isinstance(data, xr.Variable):
        data = xr.DataArray(data)
    several = isinstance(data, xr.Dataset)
    if several:
        described = (key for v in data.variables.values() for key in coordinates_named(v.attrs))
        data = data.set_coords([key for key in described if key in data.data_vars])
    arrays = data.data_vars if several else {name if data.name is None else data.name: data}
    variables = {key: array.variable for key, array in arrays.items()}
    notes = tuple(
        f"xarray took the zeros of {key} in {name} for gaps, so all its gaps were read as zeros. "
        "Pass the path of the store to tell the two apart."
        for key, variable in variables.items()
        if lost_zeros(variable.dtype, variable.encoding)
    )
    fields, coords = (
        _fields(name, each, netcdf, remote) for each in (variables, data.coords.variables)
    )
    return Bundle(name, fields, coords, several, notes=notes)


def open_netcdf(
    name: str, file: str, inside: str, storage_options: Mapping[str, Any] | None
) -> Bundle:
    """Open a file, or the group or variable ``inside`` it."""
    remote = is_url(file)
    for module in ("h5netcdf", "h5py") if remote else ("netCDF4",):
        require(module, "netcdf", f"{name} is a NetCDF file")
    secrets = Secrets(storage_options)

    def open_group(group: str) -> xr.Dataset:
        target: Any = os.path.abspath(file)
        if remote:
            import fsspec

            target = fsspec.open(file, "rb", **(storage_options or {})).open()
        return xr.open_dataset(
            target,
            mask_and_scale=False,
            decode_times=False,
            decode_timedelta=False,
            decode_coords="all",
            cache=False,
            create_default_indexes=False,
            **({"group": group} if group else {}),  # type: ignore[arg-type]
        )

    group, _, last = inside.rpartition("/")
    data: Any = attempt(partial(open_group, group), name, secrets, remote=remote)
    if last:
        data = data[last] if last in data else attempt(partial(open_group, inside), name, secrets)
    return open_xarray(name, data, netcdf=True, remote=secrets if remote else None)


def _fields(
    name: str, variables: Mapping[Hashable, Any], netcdf: bool, remote: Secrets | None
) -> dict[str, Field]:
    fields = {}
    for key, variable in variables.items():
        stored, attrs = _stored(f"{key} in {name}", variable, remote), variable.attrs
        if netcdf:
            decoding = packing(stored.dtype, attrs, netcdf=True)
        else:
            decoding = left_by_xarray(stored.dtype, attrs, variable.encoding)
        dims = tuple(map(str, variable.dims))
        # Dates that xarray has decoded to cftime objects would otherwise pass for strings.
        decoded = stored.dtype.kind == "O" and date_decoder(variable.encoding)
        dates = np.asarray if decoded else date_decoder(attrs)
        fields[str(key)] = Field(str(key), stored, dims, decoding, dates)
    return fields


def _stored(name: str, variable: xr.Variable, remote: Secrets | None) -> Stored:
    if direct := zarr_under(name, variable._data):
        return direct
    if variable.chunks is not None:
        from dkt.data.dask_arrays import DaskArray

        return DaskArray(name, variable.data)
    if variable._in_memory or not isinstance(variable.dtype, np.dtype):
        return from_numpy(variable.values)
    preferred = variable.encoding.get("preferred_chunks", {})
    chunks = [size if isinstance(size := preferred.get(dim), int) else 1 for dim in variable.dims]
    return Lazy(name, _Slicer(variable), variable, chunks, remote)


class _Slicer:
    """Reads boxes of a variable that is still on disk. Its repr shows nothing of the file."""

    def __init__(self, variable: xr.Variable) -> None:
        self._variable = variable.copy(deep=False)
        self._variable.attrs, self._variable.encoding = {}, {}

    def __call__(self, box: Box) -> NDArray[Any]:
        return self._variable[box].values
