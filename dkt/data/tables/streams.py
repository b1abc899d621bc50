"""Whatever gives an Arrow stream. It is read once: into memory if it is short, or else to disk."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import dask
import pyarrow as pa

from dkt.data.failures import attempt
from dkt.data.source import Rows
from dkt.data.tables.files import find_files
from dkt.data.tables.table import (
    ArrowBatch,
    Selection,
    Table,
    distinct_names,
    in_batches,
    saved_index,
)
from dkt.data.tables.typed import IpcTable
from dkt.data.tables.values import plain
from dkt.errors import InputError

HELD_BYTES = 2**25
"""A longer stream is spooled, in files of about this size."""


class ArrowTable(Table):
    """A table in Arrow's memory."""

    in_memory = True

    def __init__(self, name: str, table: pa.Table) -> None:
        names, index = distinct_names(name, table.column_names), saved_index(table.schema)
        self.name, self._table, self.edges = name, table.rename_columns(names), [0, len(table)]
        self.columns = tuple(name for name in names if name not in index)

    def measure(self, names: Sequence[str]) -> None:
        pass

    def types(self, names: Sequence[str]) -> list[pa.DataType]:
        return [self._table.field(name).type for name in names]

    def index(self) -> tuple[Table, tuple[str, ...]]:
        return self, tuple(name for name in self._table.column_names if name not in self.columns)

    def batches(self, selection: Selection, start: int, stop: int) -> Rows:
        return Rows(_Slice(self._table.select(selection.names)[start:stop]))


class _Slice:
    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __call__(self) -> Iterator[ArrowBatch]:
        return (batch.columns for batch in in_batches(self._table))

    def __reduce__(self) -> tuple[Any, ...]:
        """Arrow would pickle all of the buffers that a slice looks into."""
        columns = [pa.concat_arrays([*map(plain, c.chunks)]) for c in self._table.columns]
        return _Slice, (pa.table(columns, self._table.column_names),)


class _Folder:
    """It lasts while a file in it is referred to, in the process that made it."""

    def __init__(self) -> None:
        self.name = tempfile.mkdtemp(
            prefix="dkt-", dir=dask.config.get("temporary-directory", None)
        )
        weakref.finalize(self, shutil.rmtree, self.name, ignore_errors=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self.name,)


class _Spooled(IpcTable):
    def files(self) -> list[tuple[str, int]]:
        return []


def open_stream(name: str, data: Any, *, public: bool) -> Table:
    is_series = hasattr(type(data), "to_frame")
    drain = partial(_drained, name, data.to_frame(data.name or name) if is_series else data, public)
    remedy = "Check that its rows can be computed, in its own library."
    table = attempt(drain, f"{name}, a {type(data).__name__}", remedy=remedy)
    table.container = "series" if is_series else table.container
    return table


def _reader(name: str, data: Any) -> pa.RecordBatchReader:
    if hasattr(type(data), "collect_batches"):  # Polars
        data = data.collect_batches()
    elif hasattr(type(data), "scanner"):  # an Arrow dataset, which would read far ahead
        data = data.scanner(batch_readahead=1, fragment_readahead=1).to_reader()
    elif hasattr(type(data), "projected_schema"):
        data = data.to_reader()
    elif hasattr(type(data), "to_arrow_batch_reader"):  # a scan of Iceberg
        data = data.to_arrow_batch_reader()
    if not hasattr(data, "__arrow_c_stream__"):
        raise InputError(
            f"{name} is a {type(data).__name__}, which gives no Arrow stream. Save it as Parquet, "
            "or if it fits in memory, pass a pandas, Polars or Arrow table of its rows."
        )
    try:
        return pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{name} has no columns, or one of a type that Arrow lacks, such as Int128 ({error}). "
            "Cast it, or drop it."
        ) from None


def _drained(name: str, data: Any, public: bool) -> Table:
    reader = _reader(name, data)
    if hasattr(type(data), "__array__") and hasattr(type(data), "shape"):  # it is in memory
        return ArrowTable(name, reader.read_all())
    distinct_names(name, reader.schema.names)
    pieces = _pieces(reader)
    firsts = list(islice(pieces, 2))
    if not firsts:
        raise InputError(
            f"{name} has no rows. Check its query. If it is a reader, it may have been read "
            "already: open it again."
        )
    if len(firsts) == 1:
        return ArrowTable(name, firsts[0])
    folder, options = _Folder(), pa.ipc.IpcWriteOptions(compression="lz4", unify_dictionaries=True)
    for number, piece in enumerate(chain((firsts.pop(0) for _ in "12"), pieces)):
        with pa.ipc.new_file(f"{folder.name}/{number}.arrow", piece.schema, options=options) as out:
            out.write_table(piece)
    shown = f"{name} (spooled to {folder.name}; workers must share Dask's temporary-directory)"
    files = [replace(f, shown=shown, owner=folder) for f in find_files(name, folder.name, None)[0]]
    return _Spooled(name, files, public=public)


def _pieces(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in chain((batch for batch in reader if len(batch)), [None]):
        if batch is not None:
            held.append(batch)
            size += batch.nbytes + 2**10 * batch.num_columns
        if held and (size > HELD_BYTES or batch is None):
            batches = list(in_batches(pa.Table.from_batches(held)))
            held, size = [], 0
            yield pa.Table.from_batches(batches).replace_schema_metadata(reader.schema.metadata)
