"""Parquet files, whose row groups are read inside the task."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dkt.data.tables.files import File, all_columns, reading, require_columns
from dkt.data.tables.table import (
    Batch,
    Batches,
    Selection,
    Table,
    batch_rows,
    distinct_names,
    in_parallel,
    window,
)
from dkt.data.tables.values import family
from dkt.errors import InputError


class _Footer(NamedTuple):
    fields: dict[str, pa.Field]
    counts: list[int]


class _Piece(NamedTuple):
    """Rows ``start`` to ``stop`` of some consecutive row groups."""

    file: File
    row_groups: list[int]
    start: int
    stop: int


class ParquetTable(Table):
    """One or more Parquet files. Each row group is a part."""

    def __init__(self, name: str, files: Sequence[File], *, public: bool) -> None:
        if public and any(file.keys for file in files):
            raise InputError(
                f"{name} is partitioned by a column, so the order of its rows depends on their "
                "values, which a private test cannot allow. Save it without partitions."
            )
        self.name, self._files, self._public = name, files, public
        self._footers = in_parallel(_read_footer, files)
        self.columns = all_columns(files, [footer.fields for footer in self._footers])
        self._parts = [(i, g) for i, f in enumerate(self._footers) for g in range(len(f.counts))]
        self.edges = [0, *accumulate(n for footer in self._footers for n in footer.counts)]

    def measure(self, names: Sequence[str]) -> None:
        for file, footer in zip(self._files, self._footers, strict=True):
            require_columns(file, footer.fields, names)
        for name in names:
            self._require_one_family(name)

    def types(self, names: Sequence[str]) -> list[pa.DataType]:
        fields = [footer.fields for footer in self._footers]
        return [_common({own[name].type for own in fields if name in own}) for name in names]

    def batches(self, selection: Selection, start: int, stop: int) -> Batches:
        pieces = []
        for i, group in groupby(self.overlaps(start, stop), lambda o: self._parts[o[0]][0]):
            parts, starts, stops = zip(*group, strict=True)
            row_groups = [self._parts[part][1] for part in parts]
            pieces.append(_Piece(self._files[i], row_groups, starts[0], sum(stops)))
        return Batches(partial(_read, pieces, selection, explain=not self._public))

    def _require_one_family(self, name: str) -> None:
        holders: dict[str, list[File]] = {}
        for file, footer in zip(self._files, self._footers, strict=True):
            if name in footer.fields and (kind := family(footer.fields[name].type)) != "gaps":
                holders.setdefault(kind, []).append(file)
        if len(holders) < 2:
            return
        # Writers give an arbitrary type to a column that holds only gaps.
        witnesses = [
            f"{kind} in {first.shown}"
            for kind, files in holders.items()
            if (first := next((f for f in files if self._public or _has_values(f, name)), None))
        ]
        if len(witnesses) > 1:
            raise InputError(
                f"Column {name!r} holds {' but '.join(witnesses)}. "
                f"Save it with one type, or pass exclude={name!r}."
            )


def _common(types: set[pa.DataType]) -> pa.DataType:
    """A type that stands for a column's types in all the files."""
    first, *others = sorted(types - {pa.null()}, key=str) or [pa.null()]
    return pa.float64() if others and family(first) == "numbers" else first


@contextmanager
def _opened(file: File, *, explain: bool = True) -> Iterator[pa.NativeFile]:
    with (
        reading(file.shown, file.secrets, explain=explain),
        pa.OSFile(file.path) if file.is_local else file.fs.open(file.path) as stream,
    ):
        yield stream


def _fields(file: File, schema: pa.Schema) -> dict[str, pa.Field]:
    """The file's columns. A saved pandas index is left out, as a DataFrame's is."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    fields = [field for field in schema if field.name not in index]
    return dict(zip(distinct_names(file.shown, (f.name for f in fields)), fields, strict=True))


def _read_footer(file: File) -> _Footer:
    with _opened(file) as stream:
        reader = pq.ParquetFile(stream)
        counts = [reader.metadata.row_group(g).num_rows for g in range(reader.num_row_groups)]
        return _Footer(_fields(file, reader.schema_arrow), counts)


def _has_values(file: File, name: str) -> bool:
    with _opened(file) as stream:
        reader = pq.ParquetFile(stream)
        batches = reader.iter_batches(columns=[_fields(file, reader.schema_arrow)[name].name])
        return any(batch[0].null_count < len(batch) for batch in batches)


def _read(pieces: Sequence[_Piece], selection: Selection, *, explain: bool) -> Iterator[Batch]:
    for piece in pieces:
        with _opened(piece.file, explain=explain) as stream:
            yield from window(_decode(stream, piece, selection), piece.start, piece.stop)


def _decode(stream: pa.NativeFile, piece: _Piece, selection: Selection) -> Iterator[Batch]:
    footer = pq.ParquetFile(stream)
    fields = _fields(piece.file, footer.schema_arrow)
    own = [name for name in selection.names if name in fields]
    levels = [fields[name] for name in own if name in selection.repetitive]
    reader = pq.ParquetFile(
        stream,
        metadata=footer.metadata,
        read_dictionary=[f.name for f in levels if f.type in (pa.string(), pa.large_string())],
        pre_buffer=not piece.file.is_local,
    )
    size = min(batch_rows(len(own)), piece.stop)
    # One row group at a time, or all of them would be buffered at once.
    for group in piece.row_groups:
        stored = [fields[name].name for name in own]
        for batch in reader.iter_batches(size, [group], stored, use_threads=False):
            named = batch.select(stored).rename_columns(own) if own else batch
            yield piece.file.with_keys(named, selection.names)
