"""What every kind of table offers: named columns, read by row number as Arrow arrays."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dask
import pyarrow as pa

from dkt.errors import InputError

Batch = list[pa.Array]
"""Consecutive rows, as one array for each column asked for."""


class Batches(NamedTuple):
    """As `Rows`, but ``read`` yields batches that are yet to be encoded."""

    read: Callable[..., Iterator[Batch]]
    inputs: tuple[Any, ...] = ()


class Selection(NamedTuple):
    """The columns to read, and those among them that are known to hold levels."""

    names: tuple[str, ...]
    levels: frozenset[str] = frozenset()


class Table(ABC):
    """An opened table. Its columns are known at once, and its rows after `measure`."""

    name: str
    columns: tuple[str, ...]
    edges: Sequence[int]
    """The first row of each part, and then the number of rows."""
    in_memory = False
    is_series = False
    separator: str | None = None
    """Set for delimited text, whose columns have no types of their own."""
    unnamed: tuple[str, ...] = ()
    """Columns that are not offered, as they hold the row labels of whoever saved the table."""

    @abstractmethod
    def measure(self, names: Sequence[str]) -> None:
        """Count the rows, and check that every part has these columns."""

    @abstractmethod
    def types(self, names: Sequence[str]) -> list[pa.DataType]:
        """The columns' declared types, found without looking at a value."""

    @abstractmethod
    def batches(self, selection: Selection, start: int, stop: int) -> Batches:
        """The recipe for rows ``start`` to ``stop``."""

    def graph(self, selection: Selection) -> Mapping[Any, Any]:
        """The Dask tasks on which the inputs of `batches` depend."""
        return {}

    def overlaps(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Each part that holds some of these rows, and where in it they start and stop."""
        for part in range(bisect_right(self.edges, start) - 1, len(self.edges) - 1):
            first, last = self.edges[part], self.edges[part + 1]
            if first >= stop:
                return
            if last > first:
                yield part, max(start, first) - first, min(stop, last) - first


def batch_rows(n_columns: int) -> int:
    """How many rows to decode at once: enough to hide overheads, in some tens of megabytes."""
    return max(1024, min(2**17, 2**22 // max(n_columns, 1)))


def window(batches: Iterable[Batch], start: int, stop: int) -> Iterator[Batch]:
    """Rows ``start`` to ``stop`` of a stream, which is read no further than that."""
    for batch in batches:
        size = len(batch[0])
        if start < size > 0:
            yield [column[max(start, 0) : stop] for column in batch]
        start, stop = start - size, stop - size
        if stop <= 0:
            return
    raise EOFError("it has fewer rows than when they were counted")


def distinct_names(where: str, labels: Iterable[Any]) -> tuple[str, ...]:
    """Column labels as text, each of which must appear once."""
    names: dict[str, None] = {}
    for name in (str(label).strip() for label in labels):
        if name in names:
            raise InputError(f"{where} has two columns named {name!r}. Rename one of them.")
        names[name] = None
    return tuple(names)


def in_parallel(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Map over the items on the current client if there is one, else on threads."""
    step = len(items) // 1000 + 1
    tasks = [
        dask.delayed(_Mapped(function, items[i : i + step]), pure=False, traverse=False)()
        for i in range(0, len(items), step)
    ]
    return [result for results in dask.compute(*tasks) for result in results]


class _Mapped:
    """A call that Dask neither looks into nor prints, as its items may hold credentials."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self.function, self.items = function, items

    def __call__(self) -> list[Any]:
        return [self.function(item) for item in self.items]
