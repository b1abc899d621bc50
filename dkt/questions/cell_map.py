"""Lay out a value for each cell as an xarray Dataset, on the input's own coordinates."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dkt.data.source import Variable

_MEANINGS = {
    "shift": "mean of y less mean of x",
    "shift_low": "lower end of the interval for the shift",
    "shift_high": "upper end of the interval for the shift",
    "baseline": "mean of x",
    "tolerance": "largest shift that does not count as a difference",
    "effect_size": "squared maximum mean discrepancy",
    "pvalue": "p-value of this cell alone",
    "pvalue_adjusted": "p-value corrected for the number of cells",
    "reject": "whether the samples differ here",
    "inconclusive": "whether the order of the rows may hide a difference here",
    "bandwidth": "bandwidth of the effect size's Gaussian kernel, in the units of the data",
    "n_groups": "groups of rows of each sample that were about independent",
}

_IN_UNITS = ("shift", "shift_low", "shift_high", "baseline", "tolerance", "bandwidth")


def _names(variable: Variable) -> list[str]:
    if not variable.shape:
        return [variable.name]
    return [f"{variable.name}{list(index)}" for index in np.ndindex(variable.shape)]


def _layout(variables: Sequence[Variable]) -> tuple[dict[str, int], dict[str, Any]]:
    """The size of each dimension, and the coordinates."""
    first = variables[0]
    if not first.dims or any((v.dims, v.shape) != (first.dims, first.shape) for v in variables):
        names = [name for variable in variables for name in _names(variable)]
        return {"feature": len(names)}, {"feature": names}
    sizes: dict[str, int] = dict(zip(first.dims, first.shape, strict=True))
    coords: dict[str, Any] = {
        key: (*coord, {"units": first.coord_units[key]} if key in first.coord_units else {})
        for key, coord in first.coords.items()
    }
    if first.dims == ("feature",):
        coords.setdefault("feature", np.arange(first.shape[0]))
    if len(variables) == 1:
        return sizes, coords
    dim = "variable"
    while dim in sizes or dim in coords:
        dim += "_"
    return {dim: len(variables), **sizes}, {dim: [v.name for v in variables], **coords}


def cell_map(
    variables: Sequence[Variable],
    cells: NDArray[np.int64],
    values: Mapping[str, Any],
    attrs: Mapping[str, Any],
) -> xr.Dataset:
    """From values for the ``cells`` that were tested. The others get NaN, False or 0."""
    sizes, coords = _layout(variables)
    units, *others = {variable.units for variable in variables}
    measured = {"units": units} if units and not others else {}

    def spread_out(tested: NDArray[Any]) -> NDArray[Any]:
        full = np.full(
            prod(sizes.values()), np.nan if tested.dtype.kind == "f" else 0, tested.dtype
        )
        full[cells] = tested
        return full.reshape(tuple(sizes.values()))

    arrays = {
        name: (
            tuple(sizes),
            spread_out(values[name]),
            {"long_name": meaning, **(measured if name in _IN_UNITS else {})},
        )
        for name, meaning in _MEANINGS.items()
        if name in values
    }
    return xr.Dataset(arrays, {k: v for k, v in coords.items() if k not in arrays}, dict(attrs))
