"""Find the Zarr array under a Dask array or an xarray variable that has changed nothing in it.

Reading it directly is faster, and shows which chunks are absent. Anything that is not
recognised here is read through its own library instead, with the same values.
"""

import sys
from functools import partial
from typing import Any

from dkt.data.failures import attempt
from dkt.data.stored import Stored
from dkt.errors import InputError

_TRANSPARENT = {
    "ImplicitToExplicitIndexingAdapter",
    "MemoryCachedArray",
    "CopyOnWriteArray",
    "LazilyIndexedArray",
}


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
    from dkt.data.zarr_stores import read_as_is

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
