"""Parquet files, whose row groups are read inside the task."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from dkt.data.scanning import in_parallel
from dkt.data.tables.files import File
from dkt.data.tables.table import ArrowBatch, Bounds, Selection, batch_rows
from dkt.data.tables.typed import Decoder, Footer, TypedTable, ask
from dkt.data.tables.values import family

_BUFFER_BYTES = 2**19
_DICTIONARY_BYTES = 2**20
_KEPT_FOOTERS = 8
_FETCHED_BYTES = 2**27
"""A remote row group up to this size is fetched at once, and a larger one as it is decoded."""


class ParquetTable(TypedTable):
    """One or more Parquet files. Each row group is a part."""

    def _read_footers(self, files: Sequence[File]) -> list[Footer]:
        return in_parallel(partial(ask, _footer), files)

    def _decoder(self) -> Decoder:
        return partial(_decode, self._token)

    @cached_property
    def _token(self) -> str:
        """By which a process knows the footers that it has parsed for this opening of the table."""
        return uuid4().hex

    def bounds(self, names: Sequence[str]) -> dict[str, list[Bounds | None]]:
        found = in_parallel(partial(ask, partial(_bounds, names)), self._files) if names else []
        return {name: [*chain(*(each[name] for each in found))] for name in names}


def _chunks(reader: pq.ParquetFile, field: pa.Field, group: int) -> list[Any]:
    """The metadata of a column in a row group. A nested column has some for each leaf."""
    at = [i for i, path in enumerate(reader.reader.column_paths) if path[0] == field.name]
    return [reader.metadata.row_group(group).column(i) for i in at]


def _footer(file: File, stream: Any) -> Footer:
    reader = pq.ParquetFile(stream)
    counts = [reader.metadata.row_group(g).num_rows for g in range(reader.num_row_groups)]
    return Footer.of(file, reader.schema_arrow, counts)


def _bounds(names: Sequence[str], file: File, stream: Any) -> dict[str, list[Bounds | None]]:
    reader = pq.ParquetFile(stream)
    fields, groups = file.fields(reader.schema_arrow), range(reader.num_row_groups)
    return {name: [_stated(reader, fields.get(name), g) for g in groups] for name in names}


def _stated(reader: pq.ParquetFile, field: pa.Field | None, group: int) -> Bounds | None:
    # Statistics know an extension type only by its storage.
    if field is None or field.type.num_fields or isinstance(field.type, pa.BaseExtensionType):
        return None
    stats = _chunks(reader, field, group)[0].statistics
    if stats is not None and stats.has_min_max and stats.has_null_count:
        with suppress(OverflowError, ValueError):  # a year that Python does not have
            return Bounds(stats.min, stats.max, stats.null_count > 0)
    return None


@lru_cache(_KEPT_FOOTERS)
def _place_for_footer(token: str, path: str) -> list[pq.FileMetaData]:
    return []


def _decode(
    token: str, file: File, row_groups: list[int], selection: Selection, stop: int
) -> Iterator[ArrowBatch]:
    with file.open() as stream:
        parsed = _place_for_footer(token, file.path)
        footer = pq.ParquetFile(stream, metadata=next(iter(parsed), None), pre_buffer=False)
        parsed[:] = [footer.metadata]
        fields = file.fields(footer.schema_arrow)
        own = [name for name in selection.names if name in fields]
        stored = [fields[name].name for name in own]
        bulky = [n for n in own if family(fields[n].type) in ("text", "compound values")]
        # One row group at a time, or all of them would be buffered at once.
        for group in row_groups:
            chunks = {name: _chunks(footer, fields[name], group) for name in bulky}
            indexed = [
                fields[name].name
                for name, (chunk, *_) in chunks.items()
                if family(fields[name].type) == "text" and _is_indexed(chunk)
            ]
            metadata = footer.metadata.row_group(group)
            reader = pq.ParquetFile(
                stream,
                metadata=footer.metadata,
                read_dictionary=indexed,
                pre_buffer=not file.is_local and metadata.total_byte_size <= _FETCHED_BYTES,
                buffer_size=_BUFFER_BYTES if file.is_local else 4 * _BUFFER_BYTES,
            )
            held = sum(_row_bytes(reader, group, chunk) for chunk in chain(*chunks.values()))
            size = min(batch_rows(len(own), held), stop)
            for batch in reader.iter_batches(size, [group], stored, use_threads=False):
                named = batch.select(stored).rename_columns(own) if own else batch
                yield file.with_keys(named, selection.names)


def _is_indexed(chunk: Any) -> bool:
    """Whether text is stored as positions in a dictionary, and Arrow can keep it so.

    A writer whose dictionary is full goes on with plain text, of over four bytes a value. Arrow
    would add all of that to the dictionary.
    """
    encodings = " ".join(chunk.encodings)
    is_text = chunk.physical_type == "BYTE_ARRAY"
    is_small = chunk.total_uncompressed_size <= 4 * chunk.num_values + _DICTIONARY_BYTES
    return is_text and is_small and "DICTIONARY" in encodings and "DELTA" not in encodings


def _row_bytes(reader: pq.ParquetFile, group: int, chunk: Any) -> float:
    """The mean size of a column's values. Where text is stored only once, only reading tells."""
    rows, encodings = reader.metadata.row_group(group).num_rows, " ".join(chunk.encodings)
    stated = max(chunk.total_uncompressed_size, 8 * chunk.num_values) / rows
    is_shared = "DICTIONARY" in encodings or "DELTA_BYTE_ARRAY" in encodings
    if chunk.physical_type == "BYTE_ARRAY" and is_shared and not _is_indexed(chunk):
        first = next(reader.iter_batches(64, [group], [chunk.path_in_schema], use_threads=False))
        return max(first.nbytes / len(first), stated)
    return stated
