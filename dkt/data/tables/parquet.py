"""Parquet files, whose row groups are read inside the task."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dkt.data.scanning import in_parallel
from dkt.data.source import Rows, overlaps
from dkt.data.tables.files import Extract, File, FileTable, read_extracts
from dkt.data.tables.table import ArrowBatch, Selection, Table, batch_rows, distinct_names
from dkt.data.tables.values import family, joined
from dkt.errors import InputError


class _Footer(NamedTuple):
    file: File
    fields: dict[str, pa.Field]
    counts: list[int]
    index: list[Any]  # type: ignore[assignment]
    """The fields that hold a saved pandas index. Like a DataFrame's, it is no column."""


class ParquetTable(FileTable):
    """One or more Parquet files. Each row group is a part."""

    def __init__(self, name: str, files: Sequence[File], *, public: bool) -> None:
        if public and any(file.keys for file in files):
            raise InputError(
                f"{name} is partitioned by a column, so the order of its rows depends on their "
                "values, which a private test cannot allow. Save it without partitions."
            )
        self._public, self._footers = public, in_parallel(partial(_ask, _footer), files)
        columns = [
            {name: field for name, field in footer.fields.items() if field.name not in footer.index}
            for footer in self._footers
        ]
        super().__init__(name, [footer.file for footer in self._footers], columns)
        self._parts = [(i, g) for i, f in enumerate(self._footers) for g in range(len(f.counts))]
        self.edges = [0, *accumulate(n for footer in self._footers for n in footer.counts)]

    def measure(self, names: Sequence[str]) -> None:
        super().measure(names)
        for name in names:
            self._require_one_family(name)

    def files(self) -> list[tuple[str, int]]:
        return [(footer.file.shown, sum(footer.counts)) for footer in self._footers]

    def types(self, names: Sequence[str]) -> list[pa.DataType]:
        return list(map(_common, self.stored_types(names)))

    def stored_types(self, names: Sequence[str]) -> list[set[pa.DataType]]:
        fields = [footer.fields for footer in self._footers]
        return [{own[name].type for own in fields if name in own} - {pa.null()} for name in names]

    def batches(self, selection: Selection, start: int, stop: int) -> Rows:
        extracts = []
        for i, group in groupby(overlaps(self.edges, start, stop), lambda o: self._parts[o[0]][0]):
            parts, starts, stops = zip(*group, strict=True)
            file, row_groups = self._files[i], [self._parts[part][1] for part in parts]
            decode = partial(_decode, file, row_groups, selection, sum(stops))
            extracts.append(Extract(file, decode, starts[0], sum(stops)))
        return Rows(partial(read_extracts, extracts))

    def index(self) -> tuple[Table, tuple[str, ...]]:
        return self, tuple(name for name in self._footers[0].fields if name not in self.columns)

    def extremes(self, names: Sequence[str]) -> dict[str, pa.Array]:
        found = in_parallel(partial(_ask, partial(_extremes, names)), self._files)
        known = [name for name in names if all(name in each for each in found)]
        return super().extremes(names) | {n: joined([each[n] for each in found]) for n in known}

    def _require_one_family(self, name: str) -> None:
        holders: dict[str, list[File]] = {}
        for file, fields, *_ in self._footers:
            if name in fields and (kind := family(fields[name].type)) != "gaps":
                holders.setdefault(kind, []).append(file)
        if len(holders) < 2:
            return
        # Writers give an arbitrary type to a column that holds only gaps.
        has_values = partial(_ask, partial(_has_values, name))
        witnesses = [
            f"{kind} in {first.shown}"
            for kind, files in holders.items()
            if (first := next((f for f in files if self._public or has_values(f)), None))
        ]
        if len(witnesses) > 1:
            raise InputError(
                f"Column {name!r} holds {' but '.join(witnesses)}. "
                f"Save it with one type, or pass exclude={name!r}."
            )


def _common(types: set[pa.DataType]) -> pa.DataType:
    """A type that stands for a column's types in all the files."""
    first, *others = sorted(types, key=str) or [pa.null()]
    return pa.float64() if others and family(first) == "numbers" else first


def _open(file: File) -> Any:
    return pa.OSFile(file.path) if file.is_local else file.fs.open(file.path)


def _ask(question: Any, file: File) -> Any:
    """The answer of a function of the file and its reader."""

    def answer() -> Any:
        stamped = file if file.size else file.stamped()
        with _open(stamped) as stream:
            return question(stamped, pq.ParquetFile(stream))

    return file.attempt(answer)


def _fields(file: File, reader: pq.ParquetFile) -> dict[str, pa.Field]:
    fields = list(reader.schema_arrow)
    return dict(zip(distinct_names(file.shown, (f.name for f in fields)), fields, strict=True))


def _chunks(reader: pq.ParquetFile, field: pa.Field, row_groups: Sequence[int]) -> list[Any]:
    """The metadata of a column in these row groups. A nested column has none of its own."""
    at = [i for i, path in enumerate(reader.reader.column_paths) if path == [field.name]]
    return [reader.metadata.row_group(group).column(i) for i in at for group in row_groups]


def _footer(file: File, reader: pq.ParquetFile) -> _Footer:
    counts = [reader.metadata.row_group(g).num_rows for g in range(reader.num_row_groups)]
    index = (reader.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    return _Footer(file, _fields(file, reader), counts, index)


def _has_values(name: str, file: File, reader: pq.ParquetFile) -> bool:
    batches = reader.iter_batches(columns=[_fields(file, reader)[name].name])
    return any(batch[0].null_count < len(batch) for batch in batches)


def _extremes(names: Sequence[str], file: File, reader: pq.ParquetFile) -> dict[str, pa.Array]:
    fields, found = _fields(file, reader), {}
    for name in fields.keys() & names:
        chunks = _chunks(reader, fields[name], range(reader.num_row_groups))
        stats = [chunk.statistics for chunk in chunks if chunk.num_values]
        # Statistics leave out NaN, and know an extension type only by its storage.
        dtype = fields[name].type
        plain = not pa.types.is_floating(dtype) and not isinstance(dtype, pa.BaseExtensionType)
        if plain and all(s is not None and s.has_min_max and s.has_null_count for s in stats):
            with suppress(OverflowError, ValueError):  # a year that Python does not have
                ends = [end for s in stats for end in (s.min, s.max)]
                found[name] = pa.array(ends + [None for s in stats if s.null_count])
    return found


def _decode(
    file: File, row_groups: list[int], selection: Selection, stop: int
) -> Iterator[ArrowBatch]:
    with _open(file) as stream:
        reopen = partial(pq.ParquetFile, stream, pre_buffer=not file.is_local)
        footer = reopen()
        fields = _fields(file, footer)
        own = [name for name in selection.names if name in fields]
        stored = [fields[name].name for name in own]
        text = [name for name in own if family(fields[name].type) == "text"]
        # One row group at a time, or all of them would be buffered at once.
        for group in row_groups:
            chunks = {name: c for name in text for c in _chunks(footer, fields[name], [group])}
            levels = [n for n in chunks if n in selection.repetitive and _is_indexed(chunks[n])]
            indexed = [fields[name].name for name in levels]
            reader = reopen(metadata=footer.metadata, read_dictionary=indexed) if levels else footer
            text_bytes = sum(_row_bytes(reader, group, chunk) for chunk in chunks.values())
            size = min(batch_rows(len(own), text_bytes), stop)
            for batch in reader.iter_batches(size, [group], stored, use_threads=False):
                named = batch.select(stored).rename_columns(own) if own else batch
                yield file.with_keys(named, selection.names)


def _is_indexed(chunk: Any) -> bool:
    """Whether text is stored as positions in a dictionary, and Arrow can keep it so."""
    encodings = " ".join(chunk.encodings)
    is_text = chunk.physical_type == "BYTE_ARRAY"
    return is_text and "DICTIONARY" in encodings and "DELTA" not in encodings


def _row_bytes(reader: pq.ParquetFile, group: int, chunk: Any) -> float:
    """The mean size of a column's text. Where a prefix is stored once, only reading tells."""
    if "DELTA_BYTE_ARRAY" in chunk.encodings:
        first = next(reader.iter_batches(64, [group], [chunk.path_in_schema], use_threads=False))
        return max(first.nbytes / len(first), chunk.total_uncompressed_size / chunk.num_values)
    return chunk.total_uncompressed_size / chunk.num_values
