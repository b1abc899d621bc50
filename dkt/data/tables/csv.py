"""Delimited text, cut into byte ranges that are counted once and then read inside the task."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkt.data.tables.csv_layout import last_record_end
from dkt.data.tables.csv_records import (
    Range,
    all_cells,
    blocks,
    empty_rows,
    open_quote,
    opened,
    parse_block,
    read_layout,
    record_start,
    rough_ranges,
)
from dkt.data.tables.files import File, all_columns, require_columns
from dkt.data.tables.spelling import GAPS
from dkt.data.tables.table import Batch, Batches, Selection, Table, in_parallel, window
from dkt.errors import InputError

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


class _Census(NamedTuple):
    """What counting a range found."""

    span: Range
    rows: int
    empty: int
    """How many of the rows have nothing in any field."""
    trailing: int
    """How many of those come after the last row that has something."""


class _Part(NamedTuple):
    span: Range
    rows: int
    drop_empty: bool


class CsvTable(Table):
    """One or more CSV files. Each byte range is a part, and so is a whole compressed file."""

    def __init__(self, name: str, files: Sequence[File]) -> None:
        self.name, self._files = name, files
        self._layouts = in_parallel(read_layout, files)
        self.columns = all_columns(files, [layout.positions for layout in self._layouts])
        self.separator = self._layouts[0].separator
        self.unnamed = ("(unnamed first column)",) if self._layouts[0].row_labels else ()

    def measure(self, names: Sequence[str]) -> None:
        ranges = []
        for file, layout in zip(self._files, self._layouts, strict=True):
            require_columns(file, layout.positions, names)
            ranges.append(rough_ranges(file, layout))
        counted = iter(in_parallel(_count, [span for spans in ranges for span in spans]))
        self._parts = [p for spans in ranges for p in _parts([next(counted) for _ in spans])]
        self.edges = [0, *accumulate(part.rows for part in self._parts)]

    def types(self, names: Sequence[str]) -> list[pa.DataType]:
        return [pa.string()] * len(names)

    def batches(self, selection: Selection, start: int, stop: int) -> Batches:
        pieces = [(self._parts[i], first, last) for i, first, last in self.overlaps(start, stop)]
        return Batches(partial(_read, pieces, selection))


def _count(rough: Range) -> _Census:
    layout = rough.layout
    rows, empty, trailing, last = 0, 0, 0, b""
    with opened(rough.file) as stream:
        span = rough._replace(
            start=record_start(stream, layout, rough.start),
            stop=rough.stop and record_start(stream, layout, rough.stop),
        )
        for block in blocks(stream, span):
            if last_record_end(block, layout.separator) != len(block):
                raise open_quote(span.file)
            void = empty_rows(block, span)
            rows, empty = rows + len(void), empty + int(void.sum())
            if void.all():
                trailing += len(void)
            else:
                trailing, last = int(np.argmin(void[::-1])), block
        if span.stop is None and last:
            _refuse_totals(last, span)
    return _Census(span, rows, empty, trailing)


def _gappy(span: Range) -> NDArray[np.bool_]:
    """Which fields are ever empty in a row that is not."""
    gappy = np.zeros(span.layout.width, bool)
    with opened(span.file) as stream:
        for block in blocks(stream, span):
            cells = all_cells(block, span)[1]
            gappy |= cells[:, ~cells.all(axis=0)].any(axis=1)
    return gappy


def _refuse_totals(block: bytes, span: Range) -> None:
    """Refuse a last row that is called a total, unless that is a level like any other."""
    tail = block.rstrip(b"\r\n\t ,;|")[-(2**16) :].lower()
    if b"total" not in tail and b"sum" not in tail:
        return
    batch, cells = all_cells(block, span)
    last = np.flatnonzero(~cells.all(axis=0))[-1]
    for column in batch.columns:
        cell = column[last].as_py() or ""
        if _TOTAL.fullmatch(cell.strip()) and column.index(cell).as_py() == last:
            raise InputError(f"{span.file.shown} ends in a row of totals ({cell!r}). Delete it.")


def _parts(ranges: Sequence[_Census]) -> list[_Part]:
    """Decide whether a file's empty rows are spacing, or rows in which every value is a gap."""
    span, empty, trailing = ranges[0].span, sum(census.empty for census in ranges), 0
    for census in ranges:
        trailing = census.trailing + (trailing if census.trailing == census.rows else 0)
    complete = set()
    if empty and span.layout.width > 1:
        gappy = np.any(in_parallel(_gappy, [census.span for census in ranges]), axis=0)
        complete = set(np.flatnonzero(~gappy).tolist())
    if complete:
        if empty - trailing > 2 and complete <= span.layout.measured:
            raise InputError(
                f"{span.file.shown} has {empty:,} empty rows, which could be spacing or rows of "
                "gaps. Delete them, or write NA in their cells (na_rep='NA' in pandas)."
            )
        return [_Part(c.span, c.rows - c.empty, drop_empty=c.empty > 0) for c in ranges]
    padding = trailing if trailing > empty - trailing + 1 else 0
    edges = np.cumsum([0, *(census.rows for census in ranges)])
    counts = np.diff(np.minimum(edges, edges[-1] - padding)).tolist()
    return [_Part(c.span, n, drop_empty=False) for c, n in zip(ranges, counts, strict=True)]


def _read(pieces: Sequence[tuple[_Part, int, int]], selection: Selection) -> Iterator[Batch]:
    for part, start, stop in pieces:
        with opened(part.span.file) as stream:
            yield from window(_decode(stream, part, selection), start, stop)


def _decode(stream: IO[bytes], part: _Part, selection: Selection) -> Iterator[Batch]:
    span, positions = part.span, part.span.layout.positions
    own = [name for name in selection.names if name in positions]
    text = dict.fromkeys([positions[name] for name in own] or [0], pa.string())
    typed = text | {positions[name]: pa.float64() for name in own if name in selection.plain}
    for block in blocks(stream, span):
        if part.drop_empty:
            batch, cells = all_cells(block, span)
            batch = batch.select(list(text)).filter(~cells.all(axis=0))
        else:
            try:
                batch = parse_block(block, span, typed, GAPS)
            except pa.ArrowInvalid:
                # As text, the number with a thousands separator is read, or the stray is named.
                batch = parse_block(block, span, text, GAPS)
        named = batch.rename_columns(own) if own else batch.select([])
        yield span.file.with_keys(named, selection.names)
