"""Count 64-bit integers from an origin where neighbours would be the same float64.

Kernels see only differences, so an origin that the samples share changes nothing else.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import Transformed, side_by_side
from dkt.data.fields import Cells, Field, cells_of
from dkt.data.scanning import glance
from dkt.data.source import Source, Variable
from dkt.options import DataOptions

Floats = NDArray[np.float64]

EXACT = 2**53


def is_long(field: Field) -> bool:
    dtype, packing = field.stored.dtype, field.packing
    packed = packing is not None and (packing.scale, packing.offset, packing.view) != (None,) * 3
    return dtype.kind in "iu" and dtype.itemsize == 8 and not packed


def remainders_of(field: Field, options: DataOptions) -> Cells:
    """What `cells_of` loses of each long integer, and NaN for anything else."""
    span = cells_of(field, options).span
    return Cells(_remainders if is_long(field) else partial(_nothing, span), 8, span)


def _remainders(raw: NDArray[Any]) -> Floats:
    # The two parts, and the difference of the first from the rounded whole, are exact floats.
    raw = np.ascontiguousarray(raw)
    low = raw & 0xFFFFFFFF
    remainders: Floats = ((raw - low).astype(np.float64) - raw.astype(np.float64)) + low
    return remainders


def _nothing(span: int, raw: NDArray[Any]) -> Floats:
    return np.full((raw.size, span), np.nan)


def count_from_origins(
    team: Sequence[int],
    sources: list[Source],
    remainders: Sequence[Source | None],
    earlier: Sequence[Variable],
    free: bool,
) -> list[str]:
    """Give a ``team`` of sources, in place, the origins of an ``earlier`` input, or new ones.

    They are not ``free`` to have any if they meet a model, which knows the values as they are.
    """
    rests = [rest for index in team if (rest := remainders[index])]
    if earlier:
        # A table takes its own origins away as it is read.
        uncounted = [i for i in team if not any(v.origin for v in sources[i].variables)]
        for index in uncounted if any(variable.origin for variable in earlier) else ():
            origins = np.concatenate([v.origin or np.zeros(v.width) for v in earlier])
            sources[index] = _counted(origins, sources[index], remainders[index])
        return []
    long = [sources[index] for index in team if remainders[index]]
    if not long or not (origins := _medians(long)).any():
        return []
    whole = ~np.isnan([glance(rest)[0] for rest in rests])
    shared = whole.all(axis=0) & (free and len(rests) == len(team))
    for index in team:
        sources[index] = _counted(origins * shared, sources[index], remainders[index])
    if not origins[whole.any(axis=0) & ~shared].any():
        return []
    return [
        f"Integers beyond 2**53 in {' and '.join(source.name for source in long)} were rounded to "
        "float64. To keep every digit, subtract one number from them in every input."
    ]


def _medians(sources: Sequence[Source]) -> Floats:
    """For each column its median, if most of some pooled rows are too large, or else 0."""
    rows = np.concatenate([glance(source) for source in sources]).astype(np.float64)
    rows[(rows == 0) | ~np.isfinite(rows)] = np.nan  # as where nothing is written yet
    middle = np.maximum(np.count_nonzero(~np.isnan(rows), axis=0) - 1, 0) // 2
    medians = np.sort(rows, axis=0)[middle, np.arange(rows.shape[1])]
    return np.where(np.abs(medians) >= EXACT, medians, 0.0)


def _counted(origins: Floats, source: Source, remainders: Source | None) -> Source:
    if not origins.any():
        return source
    parts = np.split(origins, np.cumsum([variable.width for variable in source.variables]))
    variables = tuple(
        replace(variable, origin=tuple(part.tolist()) if part.any() else None)
        for variable, part in zip(source.variables, parts, strict=False)
    )
    both = side_by_side(source.name, [source, remainders] if remainders else [source])
    counted = Transformed(both, partial(_subtract, origins), variables)
    counted.itemsize = 8
    return counted


def _subtract(origins: Floats, block: NDArray[Any]) -> Floats:
    values = block[:, : len(origins)] - origins
    if block.shape[1] > len(origins):
        values += np.where(origins != 0, np.nan_to_num(block[:, len(origins) :]), 0)
    return values
