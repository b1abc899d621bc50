"""Sources made of other sources: side by side, end to end, cut down or mapped."""

from bisect import bisect_right
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, islice
from math import lcm
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.source import BLOCK_BYTES, Rows, Source, Variable, overlaps

RowBlocks = Iterator[NDArray[Any]]
_DTYPES = {1: np.uint8, 4: np.float32, 8: np.float64}


def select_columns(source: Source, start: int, stop: int) -> Source:
    """The numeric columns ``start`` to ``stop``. Arrays read only the chunks that hold them."""
    if not 0 <= start < stop <= source.width:
        raise IndexError(f"{source.name} has no columns {start} to {stop}")
    if stop - start == source.width:
        return source
    narrow = getattr(source, "columns", partial(trim_columns, source))
    selected: Source = narrow(start, stop)
    return selected


def select_rows(source: Source, start: int, stop: int) -> Source:
    """The rows ``start`` to ``stop``, numbered from 0."""
    if not 0 <= start <= stop <= source.n_rows:
        raise IndexError(f"{source.name} has no rows {start} to {stop}")
    return source if stop - start == source.n_rows else _RowRange(source, start, stop)


def trim_columns(source: Source, start: int, stop: int) -> Source:
    """Read whole rows and keep some of the columns."""
    take = partial(take_columns, slice(start, stop))
    return Transformed(source, take, _plain(source.name, stop - start))


def take_columns(columns: slice | NDArray[np.intp], block: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(block[:, columns])


def _plain(name: str, width: int) -> tuple[Variable, ...]:
    return (Variable(name, ("feature",), (width,)),)


def together(merge: Callable[[list[RowBlocks]], RowBlocks], recipes: Sequence[Rows]) -> Rows:
    """One recipe that hands the blocks of several to ``merge``."""
    reads = tuple((recipe.read, len(recipe.inputs)) for recipe in recipes)
    inputs = tuple(task for recipe in recipes for task in recipe.inputs)
    return Rows(partial(_read_together, merge, reads), inputs)


def _read_together(
    merge: Callable[[list[RowBlocks]], RowBlocks],
    reads: tuple[tuple[Callable[..., RowBlocks], int], ...],
    *values: Any,
) -> RowBlocks:
    left = iter(values)
    return merge([read(*islice(left, count)) for read, count in reads])


def chain(recipes: Sequence[Rows]) -> Rows:
    return recipes[0] if len(recipes) == 1 else together(_one_by_one, recipes)


def _one_by_one(streams: list[RowBlocks]) -> RowBlocks:
    for stream in streams:
        yield from stream


class Wrapper(Source):
    """A source that differs from another only in what it overrides."""

    def __init__(self, inner: Source) -> None:
        self.inner, self.name, self.n_rows = inner, inner.name, inner.n_rows
        self.variables, self.itemsize = inner.variables, inner.itemsize
        self.in_memory = inner.in_memory

    def cuts(self) -> Sequence[int]:
        return self.inner.cuts()

    def rows(self, start: int, stop: int) -> Rows:
        return self.inner.rows(start, stop)

    def graph(self) -> Mapping[Any, Any]:
        return self.inner.graph()

    def levels(self, name: str) -> list[Source]:
        return self.inner.levels(name if len(self.variables) > 1 else self.inner.variables[0].name)

    def buffer_bytes(self) -> int:
        return self.inner.buffer_bytes()


class Transformed(Wrapper):
    """Each block of a source, passed through a picklable function that keeps its rows."""

    def __init__(
        self,
        inner: Source,
        function: Callable[[NDArray[Any]], NDArray[Any]],
        variables: tuple[Variable, ...],
    ) -> None:
        super().__init__(inner)
        self._function, self.variables = function, variables

    def rows(self, start: int, stop: int) -> Rows:
        return together(partial(_apply, self._function), [self.inner.rows(start, stop)])


def _apply(function: Callable[[NDArray[Any]], NDArray[Any]], streams: list[RowBlocks]) -> RowBlocks:
    yield from map(function, streams[0])


class _RowRange(Wrapper):
    def __init__(self, inner: Source, start: int, stop: int) -> None:
        super().__init__(inner)
        self._start, self.n_rows = start, stop - start

    def cuts(self) -> Sequence[int]:
        cuts, start = self.inner.cuts(), self._start
        if isinstance(cuts, range) and start % cuts.step == 0:
            return range(0, self.n_rows, cuts.step)
        inside = cuts[bisect_right(cuts, start) : bisect_right(cuts, start + self.n_rows - 1)]
        return [0, *(cut - start for cut in inside)]

    def rows(self, start: int, stop: int) -> Rows:
        return self.inner.rows(self._start + start, self._start + stop)

    def columns(self, start: int, stop: int) -> Source:
        narrow = select_columns(self.inner, start, stop)
        return _RowRange(narrow, self._start, self._start + self.n_rows)


class _Several(Source):
    def __init__(self, name: str, parts: Sequence[Source]) -> None:
        self.name, self.parts = name, tuple(parts)
        self.itemsize = max(part.itemsize for part in parts)
        self.in_memory = all(part.in_memory for part in parts)

    def graph(self) -> Mapping[Any, Any]:
        return dict(ChainMap(*(part.graph() for part in self.parts)))  # type: ignore[arg-type]

    def levels(self, name: str) -> list[Source]:
        holders = [part for part in self.parts if name in (v.name for v in part.variables)]
        if len(self.variables) == 1:
            holders = list(self.parts)
        return [source for part in holders for source in part.levels(name)]

    def buffer_bytes(self) -> int:
        abreast = all(part.n_rows == self.n_rows for part in self.parts)
        return (sum if abreast else max)(part.buffer_bytes() for part in self.parts)


def side_by_side(name: str, parts: Sequence[Source]) -> Source:
    return parts[0] if len(parts) == 1 else _SideBySide(name, parts)


class _SideBySide(_Several):
    def __init__(self, name: str, parts: Sequence[Source]) -> None:
        super().__init__(name, parts)
        self.n_rows = parts[0].n_rows
        self.variables = tuple(variable for part in parts for variable in part.variables)
        self._edges = [0, *accumulate(part.width for part in parts)]

    def cuts(self) -> Sequence[int]:
        every = [part.cuts() for part in self.parts]
        coarsest = min(every, key=len)
        regular = [cuts.step for cuts in every if isinstance(cuts, range)]
        if len(regular) == len(every) and lcm(*regular) <= 4 * max(regular):
            return range(0, self.n_rows, lcm(*regular))
        return coarsest

    def rows(self, start: int, stop: int) -> Rows:
        merge = partial(_abreast, self._edges[-1], self.itemsize)
        return together(merge, [part.rows(start, stop) for part in self.parts])

    def columns(self, start: int, stop: int) -> Source:
        parts = [
            select_columns(self.parts[i], *span) for i, *span in overlaps(self._edges, start, stop)
        ]
        return side_by_side(self.name, parts)


def _abreast(width: int, itemsize: int, streams: list[RowBlocks]) -> RowBlocks:
    most = max(1, BLOCK_BYTES // (width * itemsize))
    held = [np.empty((0, 0))] * len(streams)
    while True:
        for index, stream in enumerate(streams):
            while not len(held[index]):
                block = next(stream, None)
                if block is None:
                    # The others may have a check left to make after their last block.
                    for other in streams:
                        next(other, None)
                    return
                held[index] = block
        count = min(most, *map(len, held))
        dtype = np.result_type(_DTYPES[itemsize], *{block.dtype for block in held})
        joined = np.empty((count, width), dtype)
        yield np.concatenate([block[:count] for block in held], axis=1, out=joined)
        held = [block[count:] for block in held]


def end_to_end(name: str, parts: Sequence[Source]) -> Source:
    return parts[0] if len(parts) == 1 else _EndToEnd(name, parts)


class _EndToEnd(_Several):
    def __init__(self, name: str, parts: Sequence[Source]) -> None:
        super().__init__(name, parts)
        self._edges = [0, *accumulate(part.n_rows for part in parts)]
        self.n_rows, self.variables = self._edges[-1], parts[0].variables

    def cuts(self) -> Sequence[int]:
        cuts: list[int] = []
        for edge, part in zip(self._edges, self.parts, strict=False):
            # A file that can be cut at any row needs no more cuts than one for each block.
            own = part.cuts()
            stride = max(
                1, len(own) * BLOCK_BYTES // max(1, part.n_rows * part.width * part.itemsize)
            )
            cuts.extend(edge + cut for cut in own[::stride])
        return cuts

    def rows(self, start: int, stop: int) -> Rows:
        recipes = [self.parts[i].rows(*span) for i, *span in overlaps(self._edges, start, stop)]
        return together(partial(_apply, partial(_widen, self.itemsize)), [chain(recipes)])

    def columns(self, start: int, stop: int) -> Source:
        return _EndToEnd(self.name, [select_columns(part, start, stop) for part in self.parts])


def _widen(itemsize: int, block: NDArray[Any]) -> NDArray[Any]:
    return block.astype(np.promote_types(block.dtype, _DTYPES[itemsize]), copy=False)


def in_order(source: Source, variables: Sequence[Variable], order: Sequence[int]) -> Source:
    """A source whose columns are these ``variables``, with them taken in this order."""
    if list(order) == sorted(order):
        return source
    edges = np.cumsum([0, *(variable.width for variable in variables)])
    columns = np.concatenate([np.arange(edges[i], edges[i + 1]) for i in order])
    return Transformed(source, partial(take_columns, columns), tuple(variables[i] for i in order))
