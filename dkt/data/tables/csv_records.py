"""Read whole records of delimited text from a range of bytes."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from fsspec.compression import compr
from fsspec.utils import infer_compression
from numpy.typing import NDArray

from dkt.data.tables.csv_layout import Layout, find_layout, last_record_end, not_utf8
from dkt.data.tables.files import File, reading
from dkt.data.tables.formats import is_hidden
from dkt.errors import InputError

RANGE_BYTES = 2**22
RECORD_BYTES = 2**18
"""How far back from a cut its record's start is first looked for."""
_LONGEST_RECORD = 2**26


class Range(NamedTuple):
    """Whole records of a file. Without a ``stop``, they run to its end."""

    file: File
    layout: Layout
    start: int
    stop: int | None


def _compression(file: File) -> str | None:
    return infer_compression(file.path.partition("?")[0].lower())


@contextmanager
def opened(file: File) -> Iterator[IO[bytes]]:
    with reading(file.shown, file.secrets), ExitStack() as stack:
        stream = stack.enter_context(file.fs.open(file.path))
        if (compression := _compression(file)) == "zip":
            archive = stack.enter_context(zipfile.ZipFile(stream))
            members = [m for m in archive.namelist() if not (is_hidden(m) or m.endswith("/"))]
            if len(members) != 1:
                raise InputError(f"{file.shown} holds {len(members)} files, not one. Unzip it.")
            stream = stack.enter_context(archive.open(members[0]))
        elif compression:
            stream = stack.enter_context(compr[compression](stream, mode="rb"))
        yield stream


def read_layout(file: File) -> Layout:
    with opened(file) as stream:
        head = stream.read(4 * RECORD_BYTES)
        if stream.read(1):
            head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
    return find_layout(file.shown, head)


def rough_ranges(file: File, layout: Layout) -> list[Range]:
    """Ranges at regular offsets, which `record_start` moves back to where records start."""
    whole = file.size is None or _compression(file)
    cuts = [] if whole else list(range(layout.start + RANGE_BYTES, file.size or 0, RANGE_BYTES))
    edges = zip([layout.start, *cuts], [*cuts, None], strict=True)
    return [Range(file, layout, start, stop) for start, stop in edges]


def record_start(stream: IO[bytes], layout: Layout, offset: int) -> int:
    """Where the record that holds an offset starts. Counting checks the answer."""
    while offset > layout.start:
        first = max(layout.start, offset - RECORD_BYTES)
        stream.seek(first)
        # The first quotes may be the rest of a run, whose length cannot be told.
        data = stream.read(offset - first).lstrip(b'"' if first > layout.start else b"")
        if end := last_record_end(data, layout.separator):
            return offset - len(data) + end
        offset = first
    return offset


def blocks(stream: IO[bytes], span: Range) -> Iterator[bytes]:
    """The range's bytes, in blocks of whole records."""
    stream.seek(span.start)
    separator, pending = span.layout.separator, b""
    if span.stop is not None:
        yield stream.read(span.stop - span.start)
        return
    while len(pending) < _LONGEST_RECORD and (fresh := stream.read(RANGE_BYTES)):
        end = last_record_end(pending.rstrip(b"\r\n"), separator) if pending else 0
        if end:
            yield pending[:end]
        pending = pending[end:] + fresh
    if len(pending) >= _LONGEST_RECORD:
        raise open_quote(span.file)
    # In a file of one column a blank line is a gap, except at the end.
    if pending := pending.rstrip(b"\r\n"):
        yield pending + b"\n"


def open_quote(file: File) -> InputError:
    return InputError(
        f"{file.shown} has a quote that is never closed, or a quoted cell longer than "
        f"{RECORD_BYTES:,} bytes. Correct it, or pass the table as a DataFrame."
    )


def parse_block(
    block: bytes, span: Range, fields: Mapping[int, pa.DataType], gaps: Sequence[str] = ("", " ")
) -> Any:
    """Some fields of a block, as a batch of these types."""
    layout, names, ragged = span.layout, [str(field) for field in fields], []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(layout.separator, "").strip():
            return "skip"
        ragged.append(row)
        return "error"

    if layout.padded:
        block = block.replace(f'{layout.separator} "'.encode(), f'{layout.separator}"'.encode())
    if layout.width == 1:
        block = block.replace(b"\r\r\n", b"\n")
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block or b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(block) + 1,
                column_names=[str(field) for field in range(layout.width)],
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=True,
                ignore_empty_lines=layout.width > 1 or not block,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict(zip(names, fields.values(), strict=True)),
                include_columns=names,
                null_values=list(gaps),
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        if ragged:
            raise InputError(
                f"A row of {span.file.shown} has {ragged[0].actual_columns} fields, not "
                f"{layout.width}: {ragged[0].text[:80]!r}. Correct or delete it. A cell that "
                f"holds {layout.separator!r} needs quotes."
            ) from None
        raise not_utf8(span.file.shown) if "UTF8" in str(error) else error from None
    columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    return pa.record_batch(columns, names=names)


def empty_rows(block: bytes, span: Range) -> NDArray[np.bool_]:
    """For each row of a block, whether it has nothing in any field."""
    if b'"' not in block:
        # Without quotes, each line is a row. One that starts with a value is not empty.
        octets = np.frombuffer(block, np.uint8)
        ends = np.flatnonzero(octets == ord("\n"))
        firsts = octets[np.append(0, ends[:-1] + 1)] if block else octets
        returns = np.count_nonzero(octets == ord("\r")) if b"\r" in block else 0
        filled = (firsts > ord(" ")) & (firsts != ord(span.layout.separator))
        if filled.all() and returns == np.count_nonzero(octets[ends - 1] == ord("\r")):
            return np.zeros(len(ends), bool)
    first = parse_block(block, span, {0: pa.string()})[0]
    empty: Any = all_cells(block, span)[1].all(axis=0) if first.null_count else first.is_null()
    return np.asarray(empty)


def all_cells(block: bytes, span: Range) -> tuple[Any, NDArray[np.bool_]]:
    """Every field of a block, and which cells are empty, by field and row."""
    batch = parse_block(block, span, dict.fromkeys(range(span.layout.width), pa.string()))
    return batch, np.array([np.asarray(column.is_null()) for column in batch.columns])
