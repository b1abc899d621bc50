"""Match the cells of two variables by their coordinates, whatever those are called."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.source import Variable
from dkt.errors import InputError


def cell_order(ours: Variable, theirs: Variable, both: str) -> NDArray[np.intp] | None:
    """Our cells in the order of theirs, if that is another. A different grid is refused."""
    pairs = _pairs(ours, theirs)
    orders: dict[str, NDArray[np.intp]] = {}
    for key, other in pairs:
        (dims, values), (_, wanted) = ours.coords[key], theirs.coords[other]
        if len(dims) == 1 and values.shape == wanted.shape and not _same(values, wanted):
            ranks = np.argsort(np.argsort(wanted, kind="stable"))
            orders.setdefault(dims[0], np.argsort(values, kind="stable")[ranks])
    for key, other in pairs:
        if not _same(*_by_cell((ours, key, orders), (theirs, other, {}))):
            names = key if key == other else f"{other} and {key}"
            raise InputError(
                f"{both} are on different grids: their values of {names} differ. Interpolate one "
                f"to the other's grid, or drop the coordinate {key} to compare them by position."
            )
    if not orders:
        return None
    index = [orders.get(dim, np.arange(n)) for dim, n in zip(ours.dims, ours.shape, strict=True)]
    return np.ravel(np.ravel_multi_index(np.ix_(*index), ours.shape))


def _pairs(ours: Variable, theirs: Variable) -> list[tuple[str, str]]:
    """Coordinates go together by name, by indexing the same axis, or by holding the same values."""
    pairs = {key: key for key in ours.coords if key in theirs.coords}
    axes = [[d for d, n in zip(v.dims, v.shape, strict=True) if n > 1] for v in (ours, theirs)]
    for key, other in zip(*axes, strict=True) if len(axes[0]) == len(axes[1]) else ():
        if key in ours.coords and other in theirs.coords and not {key, other} & pairs.keys():
            pairs[key] = other
    for arrange in (np.asarray, _sorted):  # a coordinate that agrees as it lies has first choice
        for key, other in product(ours.coords, theirs.coords):
            free = key not in pairs and other not in pairs.values()
            if free and _same(arrange(ours.coords[key][1]), arrange(theirs.coords[other][1])):
                pairs[key] = other
    return sorted(pairs.items(), key=lambda pair: pair[0] not in ours.dims)


def _sorted(values: NDArray[Any]) -> NDArray[Any]:
    return np.sort(values.astype(str) if values.dtype.kind == "O" else values, axis=None)


def _by_cell(*sides: tuple[Variable, str, dict[str, NDArray[np.intp]]]) -> list[NDArray[Any]]:
    """The two coordinates, laid out so that equal places belong to the same cell."""
    laid = []
    for variable, key, orders in sides:
        dims, values = variable.coords[key]
        for axis, dim in enumerate(dims):
            values = values.take(orders[dim], axis) if dim in orders else values
        values = values.transpose([dims.index(dim) for dim in variable.dims if dim in dims])
        laid.append(values[tuple(slice(None) if dim in dims else None for dim in variable.dims)])
    if laid[0].shape == laid[1].shape:
        return laid
    return [np.broadcast_to(v, side[0].shape).ravel() for v, side in zip(laid, sides, strict=True)]


def _same(one: NDArray[Any], other: NDArray[Any]) -> bool:
    if one.shape != other.shape:
        return False
    kinds = {one.dtype.kind, other.dtype.kind}
    if "f" in kinds and kinds <= set("iuf"):
        # One grid is often kept in float32 here and in float64 there.
        tolerance = 2e-7 * float(np.abs(other[np.isfinite(other)]).max(initial=0))
        return bool(np.allclose(one, other, rtol=0, atol=tolerance, equal_nan=True))
    if len(kinds) == 1 and kinds != {"O"}:
        return bool(np.array_equal(one, other, equal_nan=kinds <= set("mM")))
    return list(map(str, one.flat)) == list(map(str, other.flat))
