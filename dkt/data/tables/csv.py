"""Delimited text, cut into byte ranges that are counted once and then read inside the task."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from dkt.data.scanning import in_parallel
from dkt.data.source import Rows, overlaps
from dkt.data.tables.dialect import Dialect, find_dialect, last_record_end, not_utf8
from dkt.data.tables.files import Extract, File, FileTable, read_extracts
from dkt.data.tables.table import ArrowBatch, Selection
from dkt.data.tables.values import GAPS
from dkt.errors import InputError
from dkt.kernels.compiled import compiled

RANGE_BYTES = 2**22
RECORD_BYTES = 2**18
"""How far back from a cut its record's start is first looked for."""
_LONGEST_RECORD = 2**26
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


class _Range(NamedTuple):
    """Whole records of a file. Without a ``stop``, they run to its end."""

    file: File
    dialect: Dialect
    start: int
    stop: int | None


class _Count(NamedTuple):
    """What counting a range found."""

    span: _Range
    rows: int
    empty: int
    """How many of the rows have nothing in any field."""
    trailing: int
    """How many of those come after the last row that has something."""
    has_leading_zeros: bool


class _Part(NamedTuple):
    span: _Range
    rows: int
    drop_empty: bool


class CsvTable(FileTable):
    """One or more CSV files. Each byte range is a part, and so is a whole compressed file."""

    def __init__(self, name: str, files: Sequence[File]) -> None:
        # Spark and Hive write a part of no bytes for a partition with no rows.
        heads = [head for head in in_parallel(_read_dialect, files) if head]
        if not heads:
            raise InputError(f"{files[0].shown} is empty. Check that it was saved whole.")
        files, self._dialects = zip(*heads, strict=True)
        super().__init__(name, files, [dialect.positions for dialect in self._dialects])
        self.separator = self._dialects[0].separator
        self.unnamed = ("(unnamed first column)",) if self._dialects[0].row_labels else ()

    def measure(self, names: Sequence[str]) -> None:
        super().measure(names)
        if hasattr(self, "edges"):
            return
        ranges = list(map(_rough_ranges, self._files, self._dialects))
        every = [span for spans in ranges for span in spans]
        found = in_parallel(partial(_survey, _count), every)
        self.has_leading_zeros, counted = any(each.has_leading_zeros for each in found), iter(found)
        self._parts = [p for spans in ranges for p in _parts([next(counted) for _ in spans])]
        self.edges = [0, *accumulate(part.rows for part in self._parts)]

    def files(self) -> list[tuple[str, int]]:
        return [(part.span.file.shown, part.rows) for part in self._parts]

    def types(self, names: Sequence[str]) -> list[pa.DataType]:
        return [pa.string()] * len(names)

    def batches(self, selection: Selection, start: int, stop: int) -> Rows:
        parts = [(self._parts[i], rows) for i, *rows in overlaps(self.edges, start, stop)]
        extracts = [
            Extract(p.span.file, partial(_decode, p, selection), *rows) for p, rows in parts
        ]
        return Rows(partial(read_extracts, extracts))


def _survey(question: Callable[[_Range], Any], span: _Range) -> Any:
    return span.file.attempt(partial(question, span))


def _count(rough: _Range) -> _Count:
    dialect = rough.dialect
    rows, empty, trailing, last, zeros = 0, 0, 0, b"", False
    with rough.file.decompressed() as stream:
        span = rough._replace(
            start=_record_start(stream, dialect, rough.start),
            stop=rough.stop and _record_start(stream, dialect, rough.stop),
        )
        for block in _blocks(stream, span):
            if last_record_end(block, dialect.separator) != len(block):
                raise _open_quote(span.file)
            zeros = zeros or (dialect.has_digits and _has_leading_zeros(block, dialect.separator))
            void = _empty_rows(block, span)
            rows, empty = rows + len(void), empty + int(void.sum())
            if void.all():
                trailing += len(void)
            else:
                trailing, last = int(np.argmin(void[::-1])), block
        if span.stop is None and last:
            _refuse_totals(last, span)
    return _Count(span, rows, empty, trailing, zeros)


def _has_leading_zeros(block: bytes, separator: str) -> bool:
    """Whether a word starts as 007 does, and not as 07:30. Parsing would take ten times as long."""
    octets = (np.frombuffer(part, np.uint8) for part in (b"\n" + block[:3], block))
    return any(_zero_after_border(some, np.uint8(ord(separator))) for some in octets)


@compiled
def _zero_after_border(octets: NDArray[np.uint8], separator: np.uint8) -> bool:
    """Line ends, spaces and quotes, which are borders too, have codes up to 34."""
    firsts, seconds, thirds, found = octets[1:], octets[2:], octets[3:], False
    for i in range(len(thirds)):
        before, digit, after = octets[i], seconds[i], thirds[i]
        starts = ((before == separator) | (before <= 34)) & (firsts[i] == 48)
        goes_on = (after == separator) | (after <= 34) | ((after >= 48) & (after <= 57))
        found |= starts & (digit >= 48) & (digit <= 57) & goes_on
    return found


def _gappy(span: _Range) -> NDArray[np.bool_]:
    """Which fields are ever empty in a row that is not."""
    gappy = np.zeros(span.dialect.width, bool)
    with span.file.decompressed() as stream:
        for block in _blocks(stream, span):
            cells = _all_cells(block, span)[1]
            gappy |= cells[:, ~cells.all(axis=0)].any(axis=1)
    return gappy


def _refuse_totals(block: bytes, span: _Range) -> None:
    """Refuse a last row that is called a total, unless that is a level like any other."""
    tail = block.rstrip(b"\r\n\t ,;|")[-(2**16) :].lower()
    if b"total" not in tail and b"sum" not in tail:
        return
    batch, cells = _all_cells(block, span)
    last = np.flatnonzero(~cells.all(axis=0))[-1]
    for column in batch.columns:
        cell = column[last].as_py() or ""
        if _TOTAL.fullmatch(cell.strip()) and column.index(cell).as_py() == last:
            raise InputError(f"{span.file.shown} ends in a row of totals ({cell!r}). Delete it.")


def _parts(ranges: Sequence[_Count]) -> list[_Part]:
    """Decide whether a file's empty rows are spacing, or rows in which every value is a gap."""
    span, empty, trailing = ranges[0].span, sum(count.empty for count in ranges), 0
    for count in ranges:
        trailing = count.trailing + (trailing if count.trailing == count.rows else 0)
    complete = set()
    if empty and span.dialect.width > 1:
        gappy = np.any(in_parallel(partial(_survey, _gappy), [c.span for c in ranges]), axis=0)
        complete = set(np.flatnonzero(~gappy).tolist())
    if complete:
        if empty - trailing > 2 and complete <= span.dialect.measured:
            raise InputError(
                f"{span.file.shown} has {empty:,} empty rows, which could be spacing or rows of "
                "gaps. Delete them, or write NA in their cells (na_rep='NA' in pandas)."
            )
        return [_Part(c.span, c.rows - c.empty, drop_empty=c.empty > 0) for c in ranges]
    padding = trailing if trailing > empty - trailing + 1 else 0
    edges = np.cumsum([0, *(count.rows for count in ranges)])
    counts = np.diff(np.minimum(edges, edges[-1] - padding)).tolist()
    return [_Part(c.span, n, drop_empty=False) for c, n in zip(ranges, counts, strict=True)]


def _decode(part: _Part, selection: Selection) -> Iterator[ArrowBatch]:
    span, positions = part.span, part.span.dialect.positions
    own = [name for name in selection.names if name in positions]
    text = dict.fromkeys([positions[name] for name in own] or [0], pa.string())
    typed = text | {positions[name]: pa.float64() for name in own if name in selection.plain}
    with span.file.decompressed() as stream:
        for block in _blocks(stream, span):
            if part.drop_empty:
                batch, cells = _all_cells(block, span)
                batch = batch.select(list(text)).filter(~cells.all(axis=0))
            else:
                try:
                    batch = _parse_block(block, span, typed)
                except pa.ArrowInvalid:
                    # As text, a number with a thousands separator is read, or the stray is named.
                    batch = _parse_block(block, span, text)
            named = batch.rename_columns(own) if own else batch.select([])
            yield span.file.with_keys(named, selection.names)


def _read_dialect(file: File) -> tuple[File, Dialect] | None:
    file = file.attempt(partial(file.stamped, may_grow=True))
    head = file.attempt(partial(_head, file))
    return (file, find_dialect(file.shown, head)) if head.strip() else None


def _head(file: File) -> bytes:
    with file.decompressed() as stream:
        head = stream.read(4 * RECORD_BYTES)
        return (
            head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1 or None]
            if stream.read(1)
            else head
        )


def _rough_ranges(file: File, dialect: Dialect) -> list[_Range]:
    """Ranges at regular offsets, which `_record_start` moves back to where records start."""
    cuts = (
        []
        if file.is_whole
        else list(range(dialect.start + RANGE_BYTES, file.size or 0, RANGE_BYTES))
    )
    edges = zip([dialect.start, *cuts], [*cuts, None], strict=True)
    return [_Range(file, dialect, start, stop) for start, stop in edges]


def _record_start(stream: IO[bytes], dialect: Dialect, offset: int) -> int:
    """Where the record that holds an offset starts. Counting checks the answer."""
    while offset > dialect.start:
        first = max(dialect.start, offset - RECORD_BYTES)
        stream.seek(first)
        # The first quotes may be the rest of a run, whose length cannot be told.
        data = stream.read(offset - first).lstrip(b'"' if first > dialect.start else b"")
        if end := last_record_end(data, dialect.separator):
            return offset - len(data) + end
        offset = first
    return offset


def _blocks(stream: IO[bytes], span: _Range) -> Iterator[bytes]:
    """The range's bytes, in blocks of whole records."""
    stream.seek(span.start)
    separator, pending = span.dialect.separator, b""
    if span.stop is not None:
        yield stream.read(span.stop - span.start)
        return
    while len(pending) < _LONGEST_RECORD and (fresh := stream.read(RANGE_BYTES)):
        end = last_record_end(pending.rstrip(b"\r\n"), separator) if pending else 0
        if end:
            yield pending[:end]
        pending = pending[end:] + fresh
    if len(pending) >= _LONGEST_RECORD:
        raise _open_quote(span.file)
    # In a file of one column a blank line is a gap, except at the end.
    if pending := pending.rstrip(b"\r\n"):
        yield pending + b"\n"


def _open_quote(file: File) -> InputError:
    return InputError(
        f"{file.shown} has a quote that is never closed, or a quoted cell longer than "
        f"{RECORD_BYTES:,} bytes. Correct it, or pass the table as a DataFrame."
    )


def _parse_block(
    block: bytes, span: _Range, fields: Mapping[int, pa.DataType], *, blank_is_null: bool = False
) -> Any:
    """Some fields of a block, as a batch of these types. Text is left as it is spelt."""
    dialect, names, ragged = span.dialect, [str(field) for field in fields], []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(dialect.separator, "").strip():
            return "skip"
        ragged.append(row)
        return "error"

    if dialect.padded:
        block = block.replace(f'{dialect.separator} "'.encode(), f'{dialect.separator}"'.encode())
    if dialect.width == 1:
        block = block.replace(b"\r\r\n", b"\n")
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block or b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(block) + 1,
                column_names=[str(field) for field in range(dialect.width)],
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                newlines_in_values=True,
                ignore_empty_lines=dialect.width > 1 or not block,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict(zip(names, fields.values(), strict=True)),
                include_columns=names,
                null_values=["", " "] if blank_is_null else list(GAPS),
                strings_can_be_null=blank_is_null,
            ),
        )
    except pa.ArrowInvalid as error:
        if ragged:
            raise InputError(
                f"A row of {span.file.shown} has {ragged[0].actual_columns} fields, not "
                f"{dialect.width}: {ragged[0].text[:80]!r}. Correct or delete it. A cell that "
                f"holds {dialect.separator!r} needs quotes."
            ) from None
        raise not_utf8(span.file.shown) if "UTF8" in str(error) else error from None
    columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    return pa.record_batch(columns, names=names)


def _empty_rows(block: bytes, span: _Range) -> NDArray[np.bool_]:
    """For each row of a block, whether it has nothing in any field."""
    if b'"' not in block:
        # Without quotes, each line is a row. One that starts with a value is not empty.
        octets = np.frombuffer(block, np.uint8)
        ends = np.flatnonzero(octets == ord("\n"))
        firsts = octets[np.append(0, ends[:-1] + 1)] if block else octets
        returns = np.count_nonzero(octets == ord("\r")) if b"\r" in block else 0
        filled = (firsts > ord(" ")) & (firsts != ord(span.dialect.separator))
        if filled.all() and returns == np.count_nonzero(octets[ends - 1] == ord("\r")):
            return np.zeros(len(ends), bool)
    first = _parse_block(block, span, {0: pa.string()}, blank_is_null=True)[0]
    empty: Any = _all_cells(block, span)[1].all(axis=0) if first.null_count else first.is_null()
    return np.asarray(empty)


def _all_cells(block: bytes, span: _Range) -> tuple[Any, NDArray[np.bool_]]:
    """Every field of a block, and which cells are empty, by field and row."""
    fields = dict.fromkeys(range(span.dialect.width), pa.string())
    batch = _parse_block(block, span, fields, blank_is_null=True)
    return batch, np.array([np.asarray(column.is_null()) for column in batch.columns])
