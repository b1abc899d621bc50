"""Dask arrays, whose chunks reach a reader as the results of tasks."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from itertools import accumulate, product
from math import isnan, prod
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize
from numpy.typing import NDArray

from dkt.data.arrays.unwrapping import watching
from dkt.data.source import Rows, overlaps
from dkt.data.stored import Box, Stored
from dkt.errors import InputError


class DaskArray(Stored):
    def __init__(self, name: str, array: da.Array) -> None:
        if any(isnan(size) for size in array.shape):
            array = array.copy().compute_chunk_sizes()
        self._name, self._array, self.shape, self.dtype = name, array, array.shape, array.dtype
        self.masked = hasattr(array._meta, "mask")
        self._edges = [[0, *accumulate(sizes)] for sizes in array.chunks]

    def cuts(self, axis: int) -> list[int]:
        return sorted(set(self._edges[axis]) - {self.shape[axis]})

    def slabs(self, box: Box, axis: int) -> Rows:
        parts = [self._parts(edges, span) for edges, span in zip(self._edges, box, strict=True)]
        tasks = []
        for leading in parts[axis]:
            for pieces in product(*parts[:axis], [leading], *parts[axis + 1 :]):
                index, spans, shape = zip(*pieces, strict=True)
                chunk = (self._array.name, *index)
                # The key depends on the piece alone, so readers that share a piece share its task.
                key = (f"piece-{self._token}", *index, *(end for span in spans for end in span))
                tasks.append(
                    Task(key, _piece, TaskRef(chunk), spans, shape, f"{index} of {self._name}")
                )
        grid = tuple(1 if i == axis else len(pieces) for i, pieces in enumerate(parts))
        return Rows(partial(_assemble, grid), tuple(tasks))

    def graph(self) -> Mapping[Any, Any]:
        return self._graph

    def watch(self) -> None:
        self._array = watching(self._name, self._array)

    def load(self) -> NDArray[Any]:
        return np.asarray(self._array)

    @cached_property
    def _token(self) -> str:
        return tokenize(self._array.name, self._name)

    @cached_property
    def _graph(self) -> Mapping[Any, Any]:
        array = self._array
        return dict(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))

    @staticmethod
    def _parts(edges: list[int], span: slice) -> list[tuple[int, tuple[int, int], int]]:
        """For each chunk that meets ``span``: its index, the part of it needed, and its size."""
        met = overlaps(edges, span.start, span.stop)
        return [(i, (low, high), edges[i + 1] - edges[i]) for i, low, high in met]


def _piece(
    chunk: Any, spans: tuple[tuple[int, int], ...], shape: tuple[int, ...], where: str
) -> NDArray[Any]:
    chunk = np.asanyarray(chunk.toarray() if hasattr(chunk, "toarray") else chunk)
    if chunk.shape != shape:
        raise InputError(
            f"Chunk {where} has shape {chunk.shape}, but the Dask array says {shape}. "
            "Give map_blocks the true chunks, or call compute_chunk_sizes()."
        )
    piece = chunk[tuple(slice(*span) for span in spans)]
    # A view would keep the whole chunk in memory for as long as the piece waits.
    return piece.copy() if 2 * piece.size < chunk.size else piece


def _assemble(grid: tuple[int, ...], *pieces: NDArray[Any]) -> Iterator[NDArray[Any]]:
    count = prod(grid)
    for start in range(0, len(pieces), count):
        level = list(pieces[start : start + count])
        join = np.ma.concatenate if any(hasattr(p, "mask") for p in level) else np.concatenate
        for axis, size in reversed(list(enumerate(grid))):
            if size > 1:
                level = [join(level[i : i + size], axis) for i in range(0, len(level), size)]
        yield level[0]
