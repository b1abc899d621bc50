"""Cut wide inputs into bands of columns that can be read on their own."""

import copy
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import select_columns
from dkt.data.fields import FieldSource
from dkt.data.source import Source, Variable
from dkt.data.stored import Box, extents


class Region(NamedTuple):
    """A box of a grid, whose cells are the columns from ``first`` on."""

    first: int
    shape: tuple[int, ...]
    box: Box

    def columns(self) -> NDArray[np.int64]:
        indices = np.ix_(*(np.arange(part.start, part.stop) for part in self.box))
        return self.first + np.ravel(np.ravel_multi_index(indices, self.shape))


class Band(NamedTuple):
    place: Region
    sources: list[Source]
    """The same columns of each input."""


def cell_starts(source: Source) -> NDArray[np.int64]:
    """The first column of each cell, and then the number of columns."""
    variables = source.variables
    spans = np.repeat([v.span for v in variables], [prod(v.shape) for v in variables])
    return np.append(0, spans.cumsum())


def _grid(source: Any) -> FieldSource | None:
    """The stored array behind a source, if no step between them moves or mixes its columns."""
    if isinstance(source, FieldSource):
        return source
    if not hasattr(source, "columns"):
        return None
    grids = [_grid(part) for part in getattr(source, "parts", None) or [source.inner]]
    return grids[0] if all(grid and grid.width == source.width for grid in grids) else None


def _select_box(source: Any, box: Box) -> Source:
    variables = (Variable(source.name, ("feature",), (prod(extents(box)),)),)
    if isinstance(source, FieldSource):
        spans = dict(zip(source.feature_axes, box, strict=True))
        whole = tuple(spans.get(axis, slice(0, n)) for axis, n in enumerate(source.stored.shape))
        return source.within(whole, variables[0])
    narrow = copy.copy(source)
    if hasattr(source, "parts"):
        narrow.parts = tuple(_select_box(part, box) for part in source.parts)
    else:
        narrow.inner = _select_box(source.inner, box)
    narrow.variables = variables
    selected: Source = narrow
    return selected


def _evenly(start: int, stop: int, most: int) -> list[int]:
    """Where each of the fewest equal parts starts that are no longer than ``most``."""
    count = -(-(stop - start) // most)
    return [start + part * (stop - start) // count for part in range(count)]


def _boxes(grids: Sequence[FieldSource], fewest: int, most: int) -> Iterator[Box]:
    """Join chunks from the last axis on, and split any that are too large from the first."""
    shape = grids[0].feature_shape
    edges = [
        [*min((grid.stored.cuts(grid.feature_axes[axis]) for grid in grids), key=len), size]
        for axis, size in enumerate(shape)
    ]

    def sizes() -> list[int]:
        return [int(np.diff(along).max()) for along in edges]

    for axis in reversed(range(len(shape))):
        edges[axis] = [*edges[axis][: -1 : -(-fewest // prod(sizes()))], shape[axis]]
    for axis, size in enumerate(shape):
        longest = max(most * sizes()[axis] // prod(sizes()), 1)
        edges[axis] = [
            *(at for a, b in pairwise(edges[axis]) for at in _evenly(a, b, longest)),
            size,
        ]
    return product(*([slice(*span) for span in pairwise(along)] for along in edges))


def bands(sources: Sequence[Source], fewest: int, most: int) -> Iterator[Band]:
    """Bands of whole cells, with about ``fewest`` to ``most`` columns each.

    A large array of numbers is cut along its chunks. Anything else, and a chunk that is wider
    than ``most``, is shared between bands that each read all of it.
    """
    starts, first = cell_starts(sources[0]), 0

    def key(variable: Variable) -> Variable | None:
        return variable if variable.width > fewest and variable.span == 1 else None

    for large, together in groupby(sources[0].variables, key):
        last = first + sum(variable.width for variable in together)
        parts = [select_columns(source, first, last) for source in sources]
        grids = [grid for part in parts if large and (grid := _grid(part))]
        if len(grids) == len(parts) and len({grid.feature_shape for grid in grids}) == 1:
            for box in _boxes(grids, fewest, most):
                place = Region(first, grids[0].feature_shape, box)
                yield Band(place, [_select_box(part, box) for part in parts])
        else:
            edges = np.unique(starts[starts.searchsorted([*_evenly(first, last, most), last])])
            for start, stop in pairwise(edges.tolist()):
                place = Region(start, (stop - start,), (slice(0, stop - start),))
                yield Band(place, [select_columns(source, start, stop) for source in sources])
        first = last
