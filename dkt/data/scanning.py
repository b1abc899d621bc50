"""Passes over a source that must end before the test can be planned."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import RowBlocks
from dkt.data.source import BLOCK_BYTES, Source
from dkt.execute import execute
from dkt.execute.work import Call, Read, Readable, Work

T = TypeVar("T")

STRETCH_BYTES = 64 << 20
MAX_STRETCHES = 20_000


def stretches(source: Source, size: int = 0) -> list[tuple[int, int]]:
    """Cut the rows into stretches for one task each, at the source's own cuts."""
    length = max(
        1,
        (size or STRETCH_BYTES) // (source.width * source.itemsize),
        source.n_rows // MAX_STRETCHES,
    )
    return list(pairwise(_edges(source.cuts(), length, source.n_rows)))


def _edges(cuts: Sequence[int], length: int, n_rows: int) -> Iterator[int]:
    index = 0
    while index < len(cuts):
        yield cuts[index]
        index = bisect_left(cuts, cuts[index] + length)
    yield n_rows


def scan(
    source: Readable, spans: Iterable[tuple[int, int]], summarise: Callable[[Any], T]
) -> list[T]:
    """Summarise the blocks of each span of rows, in a task of its own unless they are in memory."""
    function = partial(_summarise, summarise)
    calls = [Call(function, None, ((Read(0, *span),),)) for span in spans]
    return list(execute(Work("scan", calls, [source]), light=True))


def in_parallel(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Map a function over the items, in at most a thousand tasks."""
    each, step = partial(_each, function), len(items) // 1000 + 1
    calls = [Call(each, items[i : i + step], ()) for i in range(0, len(items), step)]
    return list(execute(Work("scan", calls, []), light=len(calls) == 1)) if calls else []


def glance(source: Source) -> NDArray[Any]:
    """A few rows from the start, the middle and the end."""
    count = min(max(1, BLOCK_BYTES // (8 * source.width)), 16, source.n_rows)
    starts = sorted({(source.n_rows - count) * part // 2 for part in range(3)})
    return np.concatenate(scan(source, [(start, start + count) for start in starts], _joined))


def _joined(blocks: RowBlocks) -> NDArray[Any]:
    return np.concatenate([block.copy() for block in blocks])


def _summarise(summarise: Callable[[Any], T], _: None, blocks: Any) -> list[T]:
    return [summarise(blocks[0][0])]


def _each(function: Callable[[Any], T], items: Sequence[Any], _: Any) -> list[T]:
    return list(map(function, items))
