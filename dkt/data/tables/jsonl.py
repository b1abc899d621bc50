"""JSON lines, cut into byte ranges that are typed and counted once, and read inside the task."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from math import inf

import pyarrow as pa
import pyarrow.json

from dkt.data.scanning import in_parallel
from dkt.data.tables.files import File
from dkt.data.tables.table import ArrowBatch, Selection, in_batches
from dkt.data.tables.typed import Decoder, Footer, TypedTable
from dkt.errors import InputError

RANGE_BYTES = 2**23

_TEXT_OR_NAN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|NaN')


class JsonTable(TypedTable):
    """A key that a line lacks is a gap. Each byte range is a part, and so is a compressed file."""

    def _read_footers(self, files: Sequence[File]) -> list[Footer]:
        files = in_parallel(_stamped, files)
        parts = [range(1 if f.is_whole else -(-(f.size or 0) // RANGE_BYTES)) for f in files]
        found = in_parallel(
            _survey, [(f, p) for f, own in zip(files, parts, strict=True) for p in own]
        )
        self._schema = _unified(files[0], [schema for schema, _ in found])
        if not self._schema.names:
            raise InputError(f"{files[0].shown} is empty. Check that it was saved whole.")
        counts = (count for _, count in found)
        return [
            Footer.of(file, self._schema, [next(counts) for _ in own])
            for file, own in zip(files, parts, strict=True)
        ]

    def _decoder(self) -> Decoder:
        return partial(_decode, self._schema)


def _stamped(file: File) -> File:
    return file.attempt(partial(file.stamped, may_grow=True))


def _blocks(file: File, part: int) -> Iterator[bytes]:
    """The lines that start in a range."""
    start, end = part * RANGE_BYTES, file.size or 0
    with file.decompressed() as stream:
        if start:
            stream.seek(start - 1)
            start += len(stream.readline()) - 1
        left = inf if file.is_whole else min((part + 1) * RANGE_BYTES, end) - start
        while left > 0 and (block := stream.read(int(min(left, RANGE_BYTES)))):
            block += b"" if block.endswith(b"\n") else stream.readline()
            left -= len(block)
            if not block.isspace():
                yield block


def _parse(file: File, block: bytes, schema: pa.Schema | None = None) -> pa.Table:
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    parsing = pyarrow.json.ParseOptions(schema, False, "infer" if schema is None else "ignore")
    try:
        return pyarrow.json.read_json(pa.BufferReader(block), reading, parsing)
    except pa.ArrowInvalid as error:
        if b"NaN" in block and (strict := _TEXT_OR_NAN.sub(_null_for_nan, block)) != block:
            return _parse(file, strict, schema)
        raise _misshapen(file, error) from None


def _null_for_nan(match: re.Match[bytes]) -> bytes:
    """JSON has no NaN, but Python's own writer puts it there."""
    return b"null" if match[0] == b"NaN" else match[0]


def _misshapen(file: File, error: Exception) -> InputError:
    return InputError(
        f"{file.shown} is not a table in JSON lines ({str(error)[:200]}). Write one object to a "
        "line, with null for a gap, and give each key values of one type."
    )


def _survey(place: tuple[File, int]) -> tuple[pa.Schema, int]:
    def read() -> tuple[pa.Schema, int]:
        found = [(t.schema, len(t)) for t in map(partial(_parse, place[0]), _blocks(*place))]
        return _unified(place[0], [schema for schema, _ in found]), sum(n for _, n in found)

    return place[0].attempt(read)


def _unified(file: File, schemas: Sequence[pa.Schema]) -> pa.Schema:
    plain = [pa.schema(map(_dates_as_text, schema)) for schema in schemas] or [pa.schema([])]
    try:
        return pa.unify_schemas(plain, promote_options="permissive")
    except pa.ArrowException as error:
        raise _misshapen(file, error) from None


def _dates_as_text(field: pa.Field) -> pa.Field:
    """Arrow takes text for dates in one range and not in the next."""
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_dates_as_text, field.type)))
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(_dates_as_text(field.type.value_field)))
    return field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field


def _decode(
    schema: pa.Schema, file: File, parts: list[int], selection: Selection, _: int
) -> Iterator[ArrowBatch]:
    fields = file.fields(schema)
    own = [name for name in selection.names if name in fields] or [*fields][:1]
    wanted = pa.schema(fields[name] for name in own)
    for block in (block for part in parts for block in _blocks(file, part)):
        for batch in in_batches(_parse(file, block, wanted).rename_columns(own)):
            yield file.with_keys(batch, selection.names)
