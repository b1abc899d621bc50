"""Cut wide inputs into bands of adjacent columns, along their chunks."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod

import numpy as np
from numpy.typing import NDArray

from dkt.data.fields import FieldSource
from dkt.data.source import Source


def column_cuts(source: Source) -> Sequence[int]:
    """The columns at which `select_columns` can start with no waste, ascending from 0."""
    if isinstance(source, FieldSource):
        for axis, size in zip(source.feature_axes, source.feature_shape, strict=True):
            if size > 1:
                return [cut * (source.width // size) for cut in source.stored.cuts(axis)]
    if not hasattr(source, "columns"):
        return [0]
    if hasattr(source, "inner"):
        return column_cuts(source.inner)
    parts: Sequence[Source] = getattr(source, "parts", ())
    if not parts:
        return [0]
    if parts[0].width == source.width:
        return column_cuts(parts[0])
    offsets = accumulate((part.width for part in parts), initial=0)
    return [at + cut for at, part in zip(offsets, parts, strict=False) for cut in column_cuts(part)]


def cell_spans(source: Source) -> NDArray[np.int64]:
    """How many columns each cell takes."""
    variables = source.variables
    return np.repeat([v.span for v in variables], [prod(v.shape) for v in variables])


def bands(sources: Sequence[Source], fewest: int, most: int) -> list[tuple[slice, slice]]:
    """The cells and the columns of each band, which has about ``fewest`` to ``most`` columns.

    A chunk wider than ``most`` is shared between bands, each of which reads all of it.
    """
    starts = np.append(0, cell_spans(sources[0]).cumsum())
    cuts, width = np.array(min(map(column_cuts, sources), key=len)), int(starts[-1])
    edges = [0]
    while edges[-1] < width:
        at = cuts.searchsorted(edges[-1] + fewest)
        stop = int(cuts[at]) if at < len(cuts) else width
        count = -(-(stop - edges[-1]) // most)
        edges += np.linspace(edges[-1], stop, count + 1)[1:].round().astype(int).tolist()
    cells = np.unique(starts.searchsorted(edges)).tolist()
    return [(slice(a, b), slice(int(starts[a]), int(starts[b]))) for a, b in pairwise(cells)]
