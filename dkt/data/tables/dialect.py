"""Find the separator, the header and the ends of records in delimited text."""

import csv
import io
import re
from collections import Counter
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from dkt.data.tables.table import distinct_names
from dkt.data.tables.values import AMONG_NUMBERS
from dkt.errors import InputError

# In a tie the comma comes last, as it also turns up in numbers and in names.
_SEPARATORS = "\t;|,"
_QUOTED_WORDS = re.compile(r'("[^"]*"\r?\n)?"[^"]*" [^\s,;|]')
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)(e[-+]?\d+)?|nan", re.IGNORECASE)


class Dialect(NamedTuple):
    """How a file is laid out."""

    separator: str
    width: int
    positions: dict[str, int]
    """The field that holds each named column."""
    start: int
    """The byte at which the rows start."""
    padded: bool
    """Whether a space may come between a separator and an opening quote."""
    row_labels: bool
    """Whether the first field has no name, as when pandas or R saves an index."""
    measured: frozenset[int]
    """The fields whose first values are numbers that do not just count the rows."""
    has_digits: bool
    """Whether some field's first values are digits with no zero in front, and so may be codes."""


class _Record(NamedTuple):
    cells: list[str]
    end: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def last_record_end(data: bytes, separator: str) -> int:
    """The offset after the last line break that is outside quotes, or 0 if there is none."""
    line_break = b"\n" if b"\n" in data else b"\r"
    if b'"' not in data:
        return data.rfind(line_break) + 1
    octets = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(octets == ord('"'))
    firsts = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
    # An even run of quotes changes nothing. An odd one in mid-field closes the field or is an
    # inch mark, and one between a border and text opens it. Both settle the state whatever came
    # before, so the data may start within a quoted field. Between two borders, a run toggles.
    odd = np.diff(firsts, append=len(quotes)) % 2 == 1
    starts, stops = quotes[firsts[odd]], quotes[np.append(firsts[1:], len(quotes))[odd] - 1] + 1
    borders = list(f"{separator}\n\r".encode())
    flips = np.isin(octets[starts - 1], borders) | (starts == 0)
    settles = ~flips | ~np.isin(octets.take(stops, mode="clip"), borders)
    count = np.cumsum(flips)
    before = np.maximum.accumulate(np.where(settles, count - flips, 0))
    inside = np.append(0, (count - before) % 2)
    breaks = np.flatnonzero(octets == ord(line_break))
    ends = breaks[inside[np.searchsorted(starts, breaks)] == 0]
    return int(ends[-1]) + 1 if len(ends) else 0


def find_dialect(shown: str, head: bytes) -> Dialect:
    """The dialect of a file that starts with these whole lines."""
    try:
        text = head.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise not_utf8(shown) from None
    stream = io.StringIO(text, newline="")
    separator, records = max(
        ((separator, _records(stream, separator)) for separator in _SEPARATORS),
        key=lambda candidate: _evidence(*candidate),
    )
    if not any(record.filled for record in records):
        raise InputError(f"{shown} is empty. Check that it was saved whole.")
    if _QUOTED_WORDS.match(text) or (_usual_width(records)[0] == 1 and _are_spaced(shown, records)):
        separator, records = " ", _records(stream, " ")
    width = _usual_width(records)[0]
    at = next((i for i in range(len(records)) if not _is_preamble(records, i, width)), 0)
    # R's write.table quotes its row names, and gives them no field in the header.
    is_short = len(records[0].cells) == width - 1 and (at == 0 or separator == " ")
    if is_short and re.match(r'".*"\r?\n"', text):
        at, records[0] = 0, records[0]._replace(cells=["", *records[0].cells])
    header = records[at].cells
    rows = [r.cells for r in records[at + 1 :] if r.filled and len(r.cells) == width]
    if len(header) != width and any(any(row[len(header) :]) for row in rows):
        raise InputError(
            f"The header of {shown} has {len(header)} fields, but its rows have {width}. "
            "Give it one name for each column, row names included (col.names=NA in R), and "
            "delete any lines above it."
        )
    if _is_data(shown, records[: at + 1]):
        header, at = [str(i) for i in range(width)], at - 1
    named = [i for i, name in enumerate(header[:width]) if name]
    for i in sorted(set(range(1, width)) - set(named)):
        if any(row[i] for row in rows):
            raise InputError(
                f"Column {i + 1} of {shown} has no name. Give the file a single header row, "
                "with a name for each column."
            )
    skipped = len(text[: records[at].end].encode()) if at >= 0 else 0
    return Dialect(
        separator,
        width,
        dict(zip(distinct_names(shown, (header[i] for i in named)), named, strict=True)),
        start=len(head) - len(text.encode()) + skipped,
        padded=_records(stream, separator, padded=False) != _records(stream, separator),
        row_labels=not header[0] and any(row[0] for row in rows),
        measured=frozenset(i for i in range(width) if _is_measured([row[i] for row in rows])),
        has_digits=any(map(_are_digits, zip(*rows, strict=True))),
    )


def not_utf8(shown: str) -> InputError:
    """The error for bytes that are not text."""
    return InputError(f"{shown} is not UTF-8 text. Save it again as CSV UTF-8.")


def _records(stream: io.StringIO, separator: str, *, padded: bool = True) -> list[_Record]:
    stream.seek(0)
    reader = csv.reader(iter(stream.readline, ""), delimiter=separator, skipinitialspace=padded)
    records = []
    try:
        for cells in islice(reader, 200):
            records.append(_Record([cell.strip() for cell in cells], stream.tell()))
    except csv.Error:
        pass  # A cell is too long for this parser. The records before it will do.
    return records


def _usual_width(records: list[_Record]) -> tuple[int, int]:
    """The commonest number of fields, with later records winning a tie, and its count."""
    widths = Counter(len(r.cells) for r in reversed(records) if r.filled and not _is_comment(r))
    return widths.most_common(1)[0] if widths else (1, 0)


def _evidence(separator: str, records: list[_Record]) -> tuple[bool, int]:
    width, count = _usual_width(records)
    return width > 1, count


def _are_spaced(shown: str, records: list[_Record]) -> bool:
    """Whether lines hold several numbers between spaces, and not one number such as 1 234."""
    header, *lines = [record.cells[0].split(" ") for record in records if record.filled]
    numeric = all(
        len(line) > 1 and all(map(_NUMBER.fullmatch, filter(None, line))) for line in lines
    )
    if not numeric and len(header) > 1 and len(set(map(len, lines))) == 1:
        fields = list(zip(*lines, strict=True))
        has_numbers = any(all(map(_NUMBER.fullmatch, cells)) for cells in fields)
        if has_numbers and len(fields) - len(header) in (0, 1):
            raise InputError(
                f"{shown} seems to have spaces between fields, and text without quotes. Save it "
                "with commas (write.csv in R), or if it is one column, pass it as a DataFrame."
            )
    return numeric and not all(re.fullmatch(r"\d{3}([.,]\d+)?", line[-1]) for line in lines)


def _is_comment(record: _Record) -> bool:
    return record.filled > 0 and re.match(r"#( |#|$)|sep=", record.cells[0]) is not None


def _is_preamble(records: list[_Record], i: int, width: int) -> bool:
    """Whether a record is a title, a comment or a blank line above the header."""
    record = records[i]
    if not record.filled or (_is_comment(record) and record.filled != width):
        return True
    if len(record.cells) >= width and (width <= 2 and not record.cells[0]):
        return False
    fullest = max(r.filled for r in records[i:] if len(r.cells) <= max(width, len(record.cells)))
    before_blank = any(not later.filled for later in records[i + 1 : i + 2])
    return record.filled <= fullest / 2 or (before_blank and record.filled < fullest - 1)


def _is_data(shown: str, records: list[_Record]) -> bool:
    """Whether the last of these, the would-be header, is a row of numbers."""
    cells = [cell for cell in records[-1].cells if cell]
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    if cells == ["0"] or (len(cells) > 1 and _counts_up(cells)):
        return False
    if len(numbers) < len(cells) and not any(re.search("[.,]", cell) for cell in numbers):
        return False
    titled = any(record.filled and not _is_comment(record) for record in records[:-1])
    if len(numbers) < len(cells) or titled or (len(cells) > 3 and _ascend(numbers)):
        raise InputError(
            f"{shown} has numbers, such as {numbers[0]}, where its header should be. Give it a "
            "header row with one name for each column, each starting with a letter."
        )
    return True


def _ascend(numbers: list[str]) -> bool:
    """Whether numbers might be names, as wavelengths or years are."""
    values = [float(re.sub(r"[.,](?=.*[.,])", "", n).replace(",", ".")) for n in numbers]
    return values[0] > 0 and all(a < b for a, b in pairwise(values))


def _counts_up(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and all(int(b) - int(a) == 1 for a, b in pairwise(cells))


def _are_digits(cells: tuple[str, ...]) -> bool:
    return all(re.fullmatch(r"0|[1-9]\d*", cell) or cell in AMONG_NUMBERS for cell in cells)


def _is_measured(cells: list[str]) -> bool:
    return all(_NUMBER.fullmatch(cell) for cell in cells if cell) and not _counts_up(cells)
