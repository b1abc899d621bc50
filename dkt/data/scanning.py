"""Passes over a source that must end before the test can be planned."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import Blocks
from dkt.data.source import BLOCK_BYTES, Rows, Source

T = TypeVar("T")

STRETCH_BYTES = 64 << 20
MAX_STRETCHES = 20_000


def stretches(source: Source) -> list[tuple[int, int]]:
    """Cut the rows into stretches for one task each, at the source's own cuts."""
    length = max(
        1, STRETCH_BYTES // (source.width * source.itemsize), source.n_rows // MAX_STRETCHES
    )
    return list(pairwise(_edges(source.cuts(), length, source.n_rows)))


def _edges(cuts: Sequence[int], length: int, n_rows: int) -> Iterator[int]:
    index = 0
    while index < len(cuts):
        yield cuts[index]
        index = bisect_left(cuts, cuts[index] + length)
    yield n_rows


def scan(
    source: Source, spans: Sequence[tuple[int, int]], summarise: Callable[[Blocks], T]
) -> list[T]:
    """Summarise each span of rows, on the current client if there is one, or else on threads."""
    recipes = [source.rows(*span) for span in spans]
    return follow(recipes, summarise, source.graph(), here=source.in_memory)


def follow(
    recipes: Sequence[Rows],
    summarise: Callable[[Any], T],
    graph: Mapping[Any, Any],
    *,
    here: bool = False,
) -> list[T]:
    """Summarise what each recipe reads, in a task of its own unless the data are ``here``."""
    if here and not any(recipe.inputs for recipe in recipes):
        return [summarise(recipe.read()) for recipe in recipes]

    import dask.threaded
    from dask.base import get_scheduler
    from dask.task_spec import Task, TaskRef

    graph, name = dict(graph), f"scan-{uuid4().hex}"
    for index, recipe in enumerate(recipes):
        graph.update({task.key: task for task in recipe.inputs})
        inputs = (TaskRef(task.key) for task in recipe.inputs)
        graph[name, index] = Task((name, index), _summarise, summarise, recipe.read, *inputs)
    get = get_scheduler() or dask.threaded.get
    return list(get(graph, [(name, index) for index in range(len(recipes))]))


def glance(source: Source) -> NDArray[Any]:
    """A few rows from the start, the middle and the end."""
    count = min(max(1, BLOCK_BYTES // (8 * source.width)), 16, source.n_rows)
    starts = sorted({(source.n_rows - count) * part // 2 for part in range(3)})
    return np.concatenate(scan(source, [(start, start + count) for start in starts], _joined))


def _joined(blocks: Blocks) -> NDArray[Any]:
    return np.concatenate([block.copy() for block in blocks])


def _summarise(summarise: Callable[[Blocks], T], read: Callable[..., Blocks], *values: Any) -> T:
    return summarise(read(*values))
