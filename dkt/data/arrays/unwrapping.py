"""Find the stored arrays under a Dask array or an xarray variable.

Reading a Zarr array directly is faster, and shows which chunks are absent. Anything that is not
recognised here is read through its own library instead, with the values that it shows.
"""

import copy
import re
import sys
from functools import partial
from typing import Any, NamedTuple

from dkt.data.conventions import Packing, packing
from dkt.data.failures import attempt
from dkt.data.stored import Stored
from dkt.errors import InputError

_TRANSPARENT = {
    "ImplicitToExplicitIndexingAdapter",
    "MemoryCachedArray",
    "CopyOnWriteArray",
    "LazilyIndexedArray",
}
_MOVES = re.compile(
    "(original|open_dataset|xarray|from-zarr|array|getitem|rechunk|transpose|reshape|concatenate"
    "|stack)-"
)


class Origins(NamedTuple):
    arrays: list[Any]
    """What the values are read from: arrays of Zarr, h5py, NumPy or an xarray backend."""
    unchanged: bool
    """Whether values were at most selected and moved since."""


def origins_of(data: Any) -> Origins:
    """``data`` is an array, a Dask array, or the lazy array inside an xarray variable."""
    if not hasattr(data, "__dask_graph__"):
        return Origins([_innermost(data)], True)
    layers = getattr(data.__dask_graph__(), "layers", {})
    arrays = [_innermost(layers[name][name]) for name in layers if name.startswith("original-")]
    return Origins(arrays, all(map(_MOVES.match, layers)))


def _innermost(data: Any) -> Any:
    while type(data).__module__.startswith("xarray.") and hasattr(data, "array"):
        data = data.array
    return data


def watching(name: str, data: Any) -> Any:
    """A copy of a Dask array or of xarray's lazy one, whose Zarr arrays refuse deleted chunks."""
    if hasattr(data, "__dask_graph__"):
        graph = data.__dask_graph__()
        layers = getattr(graph, "layers", {})
        originals = {key: layers[key][key] for key in layers if key.startswith("original-")}
        new = {key: watching(name, array) for key, array in originals.items()}
        new = {key: {key: array} for key, array in new.items() if array is not originals[key]}
        if not new:
            return data
        graph = type(graph)(layers | new, graph.dependencies)
        return type(data)(graph, data.name, data.chunks, meta=data._meta)
    if isinstance(data, getattr(sys.modules.get("zarr"), "Array", ())):
        from dkt.data.zarr.inventory import watched

        return watched(name, data)
    inner = "_array" if type(data).__name__ == "ZarrArrayWrapper" else "array"
    if not (type(data).__module__.startswith("xarray.") and hasattr(data, inner)):
        return data
    if (array := watching(name, getattr(data, inner))) is not getattr(data, inner):
        setattr(data := copy.copy(data), inner, array)
    return data


def packing_under(name: str, data: Any) -> Packing | None:
    """What the attributes say of the Zarr or HDF5 arrays whose raw values ``data`` holds."""
    arrays, unchanged = origins_of(data)
    found = [_packing_of(array) for array in arrays] if unchanged else []
    if len(set(found)) > 1:
        raise InputError(
            f"{name} joins arrays that are not packed alike. Give a list of their paths."
        )
    return found[0] if any(found) and arrays[0].dtype == data.dtype else None


def _packing_of(array: Any) -> Packing | None:
    library = type(array).__module__.partition(".")[0]
    if library == "zarr":
        from dkt.data.zarr.stores import attributes_of

        return packing(array.dtype, attributes_of(array), netcdf=False)
    return packing(array.dtype, array.attrs, netcdf=False) if library == "h5py" else None


def zarr_under(name: str, data: Any) -> Stored | None:
    """``data`` is a Dask array, or the lazy array inside an xarray variable."""
    zarr = sys.modules.get("zarr")
    if zarr is None:
        return None
    inner = _given_to_dask(data) if hasattr(data, "__dask_graph__") else data
    while type(inner).__name__ in _TRANSPARENT and _takes_all(inner):
        inner = inner.array
    if type(inner).__name__ == "ZarrArrayWrapper":
        inner = inner.get_array()
    if not isinstance(inner, zarr.Array) or (inner.shape, inner.dtype) != (data.shape, data.dtype):
        return None
    if not inner.shape or inner.dtype.kind not in "biuf":
        return None
    from dkt.data.zarr.stores import read_as_is

    try:
        return attempt(partial(read_as_is, name, inner), name)
    except InputError:
        return None


def _given_to_dask(array: Any) -> Any:
    layers = getattr(array.__dask_graph__(), "layers", {})
    original = f"original-{array.name}"
    plain = array.name.startswith(("from-zarr-", "open_dataset-"))
    return layers[original][original] if plain and set(layers) == {original, array.name} else None


def _takes_all(wrapper: Any) -> bool:
    keys = getattr(getattr(wrapper, "key", None), "tuple", ())
    return all(
        isinstance(key, slice) and key.indices(size) == (0, size, 1)
        for key, size in zip(keys, wrapper.array.shape, strict=False)
    )
