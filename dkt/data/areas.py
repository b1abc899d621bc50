"""Match ``cell_weight`` to the cells of a row."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import Transformed
from dkt.data.source import Source, Variable
from dkt.errors import InputError, listed

_NOTHING = 1e-9  # of the largest weight, as the cosine of a pole is


def _by_dims(weights: Any, variable: Variable) -> NDArray[Any] | None:
    """From a DataArray, by its dimensions' names and any labels along them."""
    import xarray as xr

    if not set(weights.dims) <= set(variable.dims):
        return None
    for dim in set(weights.indexes) & set(variable.coords):
        labels = variable.coords[dim][1]
        own = weights[dim].values
        if own.shape == labels.shape and own.dtype.kind == "f" and np.allclose(own, labels):
            continue
        if not np.isin(labels, own).all():
            raise InputError(f"cell_weight lacks some {dim} of {variable.name}. Give it them all.")
        weights = weights.sel({dim: labels})
    sizes = dict(zip(variable.dims, variable.shape, strict=True))
    if any(sizes[dim] != size for dim, size in weights.sizes.items()):
        return None
    return np.asarray(xr.Variable(weights.dims, weights.values).set_dims(sizes).transpose(*sizes))


def _by_shape(weights: Any, variable: Variable) -> NDArray[Any] | None:
    """From a plain array: of every cell, or as NumPy broadcasts it, or along its only like axis."""
    values, shape = np.asarray(weights), variable.unflattened or variable.shape
    if values.shape == (prod(shape),):
        return values
    if values.ndim == 1 and shape.count(len(values)) > 1:
        raise InputError(
            f"cell_weight could lie along either of two axes of {variable.name}, whose cells have "
            f"shape {shape}. Give it an axis of length 1 for the other, or give a DataArray."
        )
    if values.ndim == 1 and len(values) in shape:
        values = values.reshape([-1 if size == len(values) else 1 for size in shape])
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        return None


def _of_variable(weights: Any, variable: Variable) -> NDArray[Any] | None:
    """None if they are not for this one."""
    if isinstance(weights, Mapping):
        own = weights.get(variable.gaps_of or variable.name)
        return None if own is None else _of_variable(own, variable)
    if isinstance(weights, str):
        import xarray as xr

        if weights not in variable.coords:
            return None
        dims, values = variable.coords[weights]
        weights = xr.DataArray(values, dims=dims)
    if hasattr(weights, "dims") and variable.dims != ("feature",):
        return _by_dims(weights, variable)
    return _by_shape(weights, variable)


def cell_weights(weights: Any, sides: Sequence[Sequence[Variable]]) -> list[NDArray[np.float64]]:
    """For each side's columns, relative to its largest. A variable that they do not fit gets 1."""
    found, used = [], False
    each = (
        weights if isinstance(weights, tuple) and len(weights) == len(sides) == 2 else [weights] * 2
    )
    for own, variables in zip(each, sides, strict=False):
        own = (
            dict(own.items())
            if hasattr(own, "iloc") and own.index.dtype.kind in "OT" and variables[0].coding
            else own
        )
        if isinstance(own, Mapping) and (unknown := set(own) - {v.name for s in sides for v in s}):
            raise InputError(
                f"cell_weight names {listed(sorted(map(str, unknown)))}, which is not tested. "
                "Check the names."
            )
        cells = [v for v in variables if not v.gaps_of]
        if (
            not hasattr(own, "dims")
            and np.asarray(own).shape == (len(cells),)
            and not any(v.shape for v in cells)
        ):
            own = dict(zip((v.name for v in cells), own, strict=True))
        parts = [None if own is None else _of_variable(own, variable) for variable in variables]
        used |= any(part is not None for part in parts)
        found.append(_relative(parts, variables, fill=isinstance(own, Mapping)))
    if not used:
        shapes = listed(
            [f"{v.name} {dict(zip(v.dims, v.shape, strict=False))}" for s in sides for v in s]
        )
        raise InputError(
            f"cell_weight fits the cells of none of {shapes}. Give a weight for each cell or along "
            "some of those dimensions, the name of a coordinate, or a mapping from columns' names."
        )
    return found


def _relative(
    parts: Sequence[Any], variables: Sequence[Variable], fill: bool
) -> NDArray[np.float64]:
    """What has none weighs 1 if ``fill``, and else as much as the heaviest."""
    given = [np.ravel(part) for part in parts if part is not None]
    values = np.concatenate(given) if given else np.ones(1)
    if (
        values.dtype.kind not in "biuf"
        or not np.isfinite(values).all()
        or (
            values.min() < -1e-6 * values.max()
            or not (values.any() or (fill and len(given) < len(parts)))
        )
    ):
        raise InputError(
            "cell_weight must be finite numbers, none negative or missing, and not all 0. Give 0 "
            "to leave a cell out."
        )
    rest = 1.0 if fill else values.max()
    every = np.concatenate(
        [
            np.full(v.width, rest) if part is None else np.repeat(np.ravel(part), v.span)
            for part, v in zip(parts, variables, strict=True)
        ]
    ).astype(np.float64)
    return np.where(every > _NOTHING * every.max(), every / every.max(), 0)


def _blank(columns: NDArray[np.bool_], block: NDArray[Any]) -> NDArray[Any]:
    return np.where(columns, block.dtype.type(0), block)


def without_weightless(source: Source, weights: NDArray[np.float64]) -> Source:
    """With 0 in each column that weighs nothing, so that no channel sees a change there."""
    if weights.all():
        return source
    return Transformed(source, partial(_blank, weights == 0), source.variables)
