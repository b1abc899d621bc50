"""What every kind of table offers: named columns, read by row number as Arrow arrays."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from dkt.data.source import Rows
from dkt.data.tables.values import plain
from dkt.errors import InputError

_BATCH_BYTES = 2**25

ArrowBatch = list[pa.Array]
"""Consecutive rows, as one array for each column asked for."""


class Selection(NamedTuple):
    """The columns to read, and what is known about some of them, which readers may exploit."""

    names: tuple[str, ...]
    text: frozenset[str] = frozenset()
    plain: frozenset[str] = frozenset()
    """Numbers with a decimal point."""


class Bounds(NamedTuple):
    """What metadata say of a column in one part. They leave NaN out."""

    least: Any
    greatest: Any
    has_null: bool


class Table(ABC):
    """An opened table. Its columns are known at once, and its rows after `measure`."""

    name: str
    columns: tuple[str, ...]
    edges: Sequence[int]
    """The first row of each part, and then the number of rows."""
    in_memory = False
    container = "table"
    separator: str | None = None
    """Set for delimited text, whose columns have no types of their own."""
    unnamed: tuple[str, ...] = ()
    """Columns that are not offered, as they hold the row labels of whoever saved the table."""
    keys: Mapping[str, pa.Array] = {}
    """For each column that folders spell out, its text for each file. These have no types."""
    structs: Mapping[str, Sequence[str]] = {}
    """For each struct, the columns that hold its fields."""
    notes: tuple[str, ...] = ()
    has_leading_zeros = False
    """Whether some cell may be digits with a zero in front, though the first rows hold numbers."""

    @abstractmethod
    def measure(self, names: Sequence[str]) -> None:
        """Count the rows, and check that every part has these columns."""

    @abstractmethod
    def types(self, names: Sequence[str]) -> list[pa.DataType]:
        """The columns' declared types, found without looking at a value."""

    @abstractmethod
    def batches(self, selection: Selection, start: int, stop: int) -> Rows:
        """The recipe for rows ``start`` to ``stop``, as batches that are yet to be encoded."""

    def stored_types(self, names: Sequence[str]) -> list[set[pa.DataType]]:
        """For each column, the types that it has in the table's several files."""
        return [{dtype} for dtype in self.types(names)]

    def graph(self, selection: Selection) -> Mapping[Any, Any]:
        """The Dask tasks on which the inputs of `batches` depend."""
        return {}

    def bounds(self, names: Sequence[str]) -> dict[str, list[Bounds | None]]:
        """For those columns that have such metadata, what they say of each part."""
        return {}

    def extremes(self, names: Sequence[str]) -> dict[str, pa.Array]:
        """The least and greatest values and any null, of those columns whose metadata tell."""
        found = {name: self.keys[name] for name in names if name in self.keys}
        for name, parts in self.bounds([name for name in names if name not in found]).items():
            if all(part and not isinstance(part.least, float) for part in parts):
                ends = [(a, b, None if gap else b) for a, b, gap in filter(None, parts)]
                with suppress(pa.ArrowException, TypeError):  # files with unlike types
                    found[name] = pa.array(chain(*ends))
        return found

    def index(self) -> tuple["Table", tuple[str, ...]]:
        """The measured table that holds the labels of these rows, and its columns that do."""
        return self, ()

    def files(self) -> list[tuple[str, int]]:
        """For each part of a measured table that is in files: its file's name, and its rows."""
        return []

    def is_untyped(self, name: str) -> bool:
        """Whether a column is text only because its container holds nothing else."""
        return self.separator is not None or name in self.keys


class Batches:
    """Some columns of a table, for a task to read as they are stored."""

    def __init__(self, table: Table, selection: Selection) -> None:
        self._table, self._selection, self.in_memory = table, selection, table.in_memory

    def rows(self, start: int, stop: int) -> Rows:
        return self._table.batches(self._selection, start, stop)

    def graph(self) -> Mapping[Any, Any]:
        return self._table.graph(self._selection)

    def memory(self) -> tuple[int, int]:
        return _BATCH_BYTES, 0


def batch_rows(n_columns: int, text_bytes: float = 0) -> int:
    """How many rows to decode at once: enough to hide overheads, in some tens of megabytes."""
    rows = max(1024, min(2**17, 2**22 // max(n_columns, 1)))
    return max(1, min(rows, int(_BATCH_BYTES / (text_bytes + 1))))


def in_batches(table: pa.Table) -> Iterator[pa.RecordBatch]:
    """In batches of a good size, whatever its chunks."""
    firsts = [plain(chunk) for column in table[:64].columns for chunk in column.chunks]
    held = sum(getattr(chunk, "indices", chunk).nbytes for chunk in firsts)
    size = batch_rows(table.num_columns, held / min(max(len(table), 1), 64))
    for start in range(0, len(table), size):
        chunks = [[*map(plain, column.chunks)] for column in table[start : start + size].columns]
        columns = [own[0] if len(own) == 1 else pa.concat_arrays(own) for own in chunks]
        yield pa.record_batch(columns, table.column_names)


def saved_index(schema: pa.Schema) -> list[Any]:
    """The fields in which pandas saved its index."""
    return list((schema.pandas_metadata or {}).get("index_columns", []))


def distinct_names(where: str, labels: Iterable[Any]) -> tuple[str, ...]:
    """Column labels as text, each of which must appear once."""
    names: dict[str, None] = {}
    for name in (str(label).strip() for label in labels):
        if name in names:
            raise InputError(f"{where} has two columns named {name!r}. Rename one of them.")
        names[name] = None
    return tuple(names)
