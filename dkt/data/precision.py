"""Compare two samples at the precision of the coarser, column by column.

A tenth in float32 is not a tenth in float64. Where values repeat, a test would find that.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import Transformed
from dkt.data.source import Precision, Source, Variable

Columns = dict[Precision, NDArray[np.intp]]

_UNPACKING = 2 * 2.0**-23  # what unpacking in float32 can lose, of the offset and the value


def precision_of(dtype: np.dtype[Any]) -> Precision:
    return Precision(min(dtype.itemsize, 8)) if dtype.kind == "f" else Precision()


def packed_precision(
    stored: np.dtype[Any], unpacked: np.dtype[Any], attrs: Mapping[str, Any], *, hearsay: bool
) -> Precision:
    """Of numbers that were packed by the CF attributes, if they were."""
    step, offset = attrs.get("scale_factor"), attrs.get("add_offset")
    if stored.kind not in "iu" or unpacked.kind != "f" or step is None or not np.all(step):
        return precision_of(unpacked if hearsay else stored)
    step, offset = (float(np.ravel(0 if given is None else given)[0]) for given in (step, offset))
    return Precision(unpacked.itemsize, step, offset, hearsay)


def _rounded(values: NDArray[Any], to: Precision) -> NDArray[np.float64]:
    """Values beyond the range of the type are left as they are."""
    values = values.astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        if to.step:
            nearest = np.rint((values - to.offset) / to.step) * to.step + to.offset
            slack = _UNPACKING * (abs(to.offset) + np.abs(values)) if to.hearsay else abs(to.step)
            values = np.where(np.abs(nearest - values) <= slack, nearest, values)
        narrow = values.astype(f"f{to.itemsize}")
    return np.where(np.isinf(narrow), values, narrow)


def _round_block(
    columns: Columns, constants: NDArray[Any] | None, block: NDArray[Any]
) -> NDArray[Any]:
    block = block.astype(np.float64)
    for precision, some in columns.items():
        where = slice(None) if len(some) == block.shape[1] else some
        values = _rounded(block[:, where], precision)
        if constants is not None:
            values = np.where(
                values == _rounded(constants[some], precision), constants[some], values
            )
        block[:, where] = values
    return block


def _coarsest(each: Collection[Precision]) -> Precision:
    grid = max(each, key=lambda precision: (abs(precision.step), precision))
    return grid._replace(itemsize=min(precision.itemsize for precision in each))


def stored_at(variable: Variable, each: Collection[Precision]) -> Variable:
    """The variable, as it comes from files with these distinct precisions."""
    return replace(variable, precision=_coarsest(each), mixed=len(each) > 1)


def _coarser(samples: Sequence[Sequence[Variable]]) -> Columns:
    """The columns whose precision is not the same in every sample, under the coarsest."""
    ends = [np.cumsum([variable.width for variable in variables]) for variables in samples]
    found: dict[Precision, list[NDArray[np.intp]]] = {}
    edges = sorted({0}.union(*(own.tolist() for own in ends)))
    holders = zip(*(own.searchsorted(edges[1:]).tolist() for own in ends), strict=True)
    for start, stop, places in zip(edges, edges[1:], holders, strict=False):
        own = [variables[at] for variables, at in zip(samples, places, strict=True)]
        each = {variable.precision for variable in own}
        if len(each) > 1 or any(variable.mixed for variable in own):
            found.setdefault(_coarsest(each), []).append(np.arange(start, stop))
    return {precision: np.concatenate(parts) for precision, parts in found.items()}


def _at(source: Source, columns: Columns, constants: NDArray[Any] | None = None) -> Source:
    if not columns:
        return source
    return Transformed(source, partial(_round_block, columns, constants), source.variables)


def at_one_precision(sources: Sequence[Source]) -> list[Source]:
    kinds = {(v.precision, v.mixed) for source in sources for v in source.variables}
    if len(kinds) == 1 and not kinds.pop()[1]:
        return list(sources)
    columns = _coarser([source.variables for source in sources])
    return [
        _at(source, {p: c for p, c in columns.items() if p.step or p.itemsize < source.itemsize})
        for source in sources
    ]


def at_precision_of(
    source: Source, variables: Sequence[Variable], constants: NDArray[Any]
) -> Source:
    """Round a source to meet a sample that has been summed already, and so cannot be rounded.

    ``constants`` has that sample's value in each column that had just one, and NaN elsewhere.
    A value that rounds as the constant does is read as the constant.
    """
    return _at(source, _coarser([variables, source.variables]), constants)
