"""Decide what each column holds, from its type and a sample of its values."""

import re
from collections.abc import Mapping, Sequence, Sized
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkt.data.matching import other_type
from dkt.data.tables.sampling import HEAD_ROWS, lengths_in
from dkt.data.tables.table import Table
from dkt.data.tables.values import (
    AMONG_NUMBERS,
    GAPS,
    family,
    fits,
    is_unset,
    to_numbers,
    to_text,
    to_whole,
)
from dkt.errors import ColumnError, InputError

_KEY_WORDS = {"id", "uid", "uuid", "key", "pk", "idx", "rowid", "unnamed"}
_SERIAL_WORDS = {"no", "nr", "num", "number", "index", "row", "seq", "serial", "code", "ref"}
_DATE_WORDS = {"date", "datetime", "timestamp", "stamp", "datum"}
_DATE_PARTS = {"year": range(1000, 3000), "month": range(1, 13), "day": range(1, 32)}
_TIME_WORDS = {"time", "ts", "epoch", "at", "day", "created", "updated"}
_FEW_LEVELS = 16
_NUMERAL = r"^\W*\d"


class SampledColumn(NamedTuple):
    """One column of one table."""

    table: Table
    name: str
    holds: str
    """``"numbers"``, ``"text"``, ``"dates"``, ``"lists"`` of any kind, or ``"gaps"`` alone."""
    sample: pa.Array
    spelling: str = "point"
    """How to read it as numbers, if it is stored as text."""
    tolerance: int = 0
    """How many of an identifier's values may be repeats, as where a row was loaded twice."""
    lengths: frozenset[int] = frozenset()
    """Of its lists, or 0 if they are not of numbers."""

    @property
    def few_words(self) -> tuple[str, ...]:
        """Its text, if that could yet prove to be signs for the gaps among numbers or dates."""
        levels = to_text(self.sample).drop_null().unique()
        if len(levels) > _FEW_LEVELS or len(_having(levels, _NUMERAL)):
            return ()
        return tuple(levels.to_pylist()) if len(_having(levels, r"\pL")) <= 3 else ()

    @property
    def may_be_codes(self) -> bool:
        """Codes that happen to be all digits in one CSV are still codes."""
        if self.holds != "numbers" or not self.table.is_untyped(self.name):
            return self.holds in ("text", "gaps")
        return all(map(str.isdigit, to_text(self.sample).drop_null().to_pylist()))

    @property
    def is_calendar(self) -> bool:
        """Whether it holds dates beyond doubt, and not numbers that look like them."""
        return self.spelling == "date" or family(self.sample.type) == "dates"


def is_settled(table: Table, older: bool, name: str, sample: pa.Array, seen: int) -> bool:
    """Whether a sample shows what its column holds, or could be nothing but signs for gaps."""
    kind = family(sample.type)
    if kind == "compound values":
        return bool(lengths_in(sample))
    if kind != "text":
        return not is_unset(sample, (), dated=kind == "dates").all()
    levels = to_text(sample, GAPS if older else AMONG_NUMBERS).drop_null().unique()
    if older:
        return len(levels) > 0
    # Numbers and booleans are checked as they are read. Dates may yet prove to be placeholders.
    checked = _having(levels, r"(?i)^([-+]?[.,]?\d|true$|false$)")
    if 0 < len(checked) == len(levels):
        return len(_having(levels, "^19[07]0-01-01")) < len(levels)
    # Words that have gone on for so long are taken for levels, and `require_words` checks them.
    if len(levels) and not len(_having(levels, _NUMERAL)) and seen > HEAD_ROWS:
        return True
    return len(_having(levels, r"\pL")) > 1 or len(levels) > _FEW_LEVELS


def describe(
    table: Table, samples: Mapping[str, pa.Array], *, older: bool = False
) -> dict[str, SampledColumn]:
    """Judge each column of a table by its sample, which may be empty."""
    distinct = {
        name: to_text(sample, GAPS if older else AMONG_NUMBERS).drop_null().unique()
        for name, sample in samples.items()
        if family(sample.type) == "text" and len(sample)
    }
    marks = {name: _marks(text) for name, text in distinct.items()}
    settled = {fitting[0] for fitting in marks.values() if len(fitting) == 1}
    usual = settled.pop() if len(settled) == 1 else None
    columns, tolerance = {}, 0 if older else (table.edges[-1] - 1) // HEAD_ROWS
    for name, sample in samples.items():
        holds, spelling = family(sample.type), "point"
        if holds == "compound values":
            lengths = frozenset(lengths_in(sample))
            columns[name] = SampledColumn(table, name, "lists", sample, lengths=lengths)
            continue
        if older and name in table.keys and to_whole(distinct[name]) is not None:
            holds = "numbers"
        elif name in distinct:
            holds, spelling = _read_text(table, name, distinct[name], marks[name], usual)
        if holds == "numbers" and len(sample):
            numbers = to_numbers(sample, spelling)
            numbers = numbers[~np.isnan(numbers)]
            if not len(numbers):
                holds = "gaps"
            elif _are_dates(name, numbers) or _are_parts_of_dates(name, numbers, table.columns):
                holds = "dates"
        columns[name] = SampledColumn(table, name, holds, sample, spelling, tolerance)
    return columns


def common_kind(alike: Sequence[SampledColumn]) -> str:
    """What a column holds in all the tables."""
    holders = {column.holds: column.table.name for column in alike if column.holds != "gaps"}
    if len(holders) < 2:
        return next(iter(holders), "numbers")
    if holders.keys() == {"dates", "numbers"} and not any(c.is_calendar for c in alike):
        return "numbers"
    if all(column.may_be_codes for column in alike):
        return "text"
    raise other_type(alike[0].name, holders)


def vector_length(alike: Sequence[SampledColumn], otherwise: int) -> int:
    """The one length of a column's lists of numbers."""
    common_kind(alike)
    lengths = {n: column.table.name for column in alike for n in column.lengths}
    if not _is_nested(alike) and len(lengths) > 1:
        raise other_type(alike[0].name, {f"lists of {n}": table for n, table in lengths.items()})
    if any(len(c.lengths) > 1 for c in alike) or not (length := min(lengths, default=otherwise)):
        raise InputError(
            f"Column {alike[0].name!r} holds compound values that are not lists of numbers of one "
            "length. Give each part a column of its own, or leave it out."
        )
    return length


def _is_nested(alike: Sequence[SampledColumn]) -> bool:
    """Whether it holds anything compound that is no vector."""
    lengths = [column.lengths for column in alike if column.holds == "lists"]
    return bool(lengths) and (not any(lengths) or any(0 in n or len(n) > 1 for n in lengths))


def why_set_aside(alike: Sequence[SampledColumn], *, robust: bool, older: bool) -> str | None:
    """The reason, if any. If ``robust``, values can at most get a column refused."""
    table, name = alike[0].table, alike[0].name
    if any(column.holds == "lists" for column in alike):
        common_kind(alike)
        if not _is_nested(alike):
            return None
        if all(0 in lengths_in(pa.nulls(0, c.sample.type)) for c in alike) or not robust:
            return "nested values"
        reason = "lists of several lengths"
    elif robust and (_words(name)[-1] in _DATE_WORDS or _date_part(name, table.columns)):
        return "dates"
    elif robust and _is_named_as_key(name):
        reason = "identifiers"
    elif common_kind(alike) == "dates":
        reason = "dates"
    elif _is_identifier(alike, older):
        reason = "identifiers"
    else:
        return None
    if not robust:
        return reason
    if any(family(column.table.types([column.name])[0]) == "dates" for column in alike):
        return "dates"
    raise InputError(
        f"Column {name!r} seems to hold {reason}. Corrupted rows must not decide which columns "
        f"are tested, so pass exclude={name!r}, or name it in variables."
    )


def _is_identifier(columns: Sequence[SampledColumn], older: bool) -> bool:
    """Whether a column, given once for each input, names its rows instead of measuring them.

    Hardly a value may repeat within an input, and some input must show more than chance would.
    """
    if any(column.holds == "text" for column in columns):
        texts = [to_text(column.sample).drop_null() for column in columns]
        enough = 2 if _words(columns[0].name)[-1] in _KEY_WORDS else 20
        distinct = (_hardly_repeat(c, t, t.unique()) for c, t in zip(columns, texts, strict=True))
        return all(distinct) and max(map(len, texts)) >= enough
    if not all(_is_countable(column) for column in columns):
        return False
    numbers = [to_numbers(c.sample, c.spelling, origin_of([c])) for c in columns]
    numbers = numbers if older else [n[~np.isnan(n)] for n in numbers]
    if not all(np.isfinite(n).all() and (n == np.rint(n)).all() for n in numbers):
        return False
    firsts = [n[np.sort(np.unique(n, return_index=True)[1])] for n in numbers]
    if not all(map(_hardly_repeat, columns, numbers, firsts)):
        return False
    for column, values in zip(columns, firsts, strict=True):
        if _is_named_as_key(column.name) or _counts(values):
            return True
        # Sorted measurements increase too, so the name must agree.
        is_serial = _words(column.name)[-1] in _SERIAL_WORDS
        if is_serial and len(values) >= 10 and (np.diff(values) > 0).all():
            return True
    return False


def _hardly_repeat(column: SampledColumn, values: Sized, distinct: Sized) -> bool:
    """In a sample. Repeats come in bursts, so it may hold more than its share of them."""
    return len(values) > 0 and len(values) - len(distinct) <= min(
        column.tolerance, len(values) >> 8
    )


def origin_of(columns: Sequence[SampledColumn]) -> int:
    """What to count from, if these are integers so large that neighbours are the same float."""
    columns = [column for column in columns if column.holds != "gaps"]
    if not columns or not all(_is_countable(c) and c.spelling == "point" for c in columns):
        return 0
    if max(np.nanmax(abs(to_numbers(column.sample))) for column in columns) < 2**53:
        return 0
    wholes = [to_whole(column.sample) for column in columns]
    if any(whole is None for whole in wholes):
        return 0
    values = pa.concat_arrays(wholes).drop_null().sort()
    return int(float(values[len(values) // 2].as_py())) or 1


def are_long_keys(columns: Sequence[SampledColumn], origin: int) -> bool:
    """Whether integers repeat, and lie too far apart for any origin to keep all their digits."""
    numbers = np.concatenate([to_numbers(column.sample, "point", origin) for column in columns])
    numbers = numbers[~np.isnan(numbers)]
    return bool(np.ptp(numbers) >= 2**53) and len(np.unique(numbers)) <= len(numbers) / 2


def has_real_epoch(column: SampledColumn) -> bool:
    """Whether the dates that look like placeholders have real ones beside them."""
    unset = is_unset(column.sample, AMONG_NUMBERS, dated=True)
    if not (unset & ~is_unset(column.sample, AMONG_NUMBERS, dated=False)).any():
        return False
    return len(_having(to_text(column.sample.filter(~unset)), r"(^|\D)19[07][01](\D|\d{4}$|$)")) > 0


def _is_named_as_key(name: str) -> bool:
    words = _words(name)
    return words[0] == "id" or words[-1] in _KEY_WORDS


def _is_countable(column: SampledColumn) -> bool:
    dtype = column.sample.type
    is_time = pa.types.is_temporal(dtype) or column.spelling == "duration"
    return column.holds == "numbers" and len(column.sample) > 0 and not is_time


def _counts(distinct: NDArray[np.float64]) -> bool:
    """Whether distinct integers are too regular, or too crowded, to be measurements."""
    steps = np.diff(distinct)
    if len(steps) >= 9 and steps[0] != 0 and (steps == steps[0]).all():
        return True
    # Among measurements, a tie is at least half as likely as a step of 1 between neighbours.
    return int((np.diff(np.sort(distinct)) == 1).sum()) >= 30


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)] or [""]


def _are_dates(name: str, numbers: NDArray[np.float64]) -> bool:
    """Whether both name and range say that these are dates: 20240131, Unix or spreadsheet time."""
    word, low, high = _words(name)[-1], numbers.min(), numbers.max()
    ranges = [(6e8 * unit, 4e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]
    if np.isfinite(numbers).all() and (numbers % 100 <= 31).all():
        ranges.append((19000101, 21001231))
    if word in _DATE_WORDS:
        ranges.append((20_000, 70_000))
    return word in _DATE_WORDS | _TIME_WORDS and any(a <= low and high <= b for a, b in ranges)


def _date_part(name: str, columns: Sequence[str]) -> range | None:
    """Its range, if this is one of three columns that are named for year, month and day."""
    *prefix, part = _words(name)
    if part not in _DATE_PARTS:
        return None
    siblings = {words[-1] for words in map(_words, columns) if words[:-1] == prefix}
    return _DATE_PARTS[part] if siblings >= _DATE_PARTS.keys() else None


def _are_parts_of_dates(name: str, numbers: NDArray[np.float64], columns: Sequence[str]) -> bool:
    allowed = _date_part(name, columns)
    return allowed is not None and bool(np.isin(numbers, allowed).all())


def _count(text: pa.Array, spelling: str) -> int:
    return int(fits(text, spelling).true_count)


def _marks(text: pa.Array) -> list[str]:
    """The decimal marks with which every value is a number."""
    if len(text) > 64 and len(first := _marks(text[:64])) < 2:
        return [mark for mark in first if _count(text, mark) == len(text)]
    return [mark for mark in ("point", "comma") if _count(text, mark) == len(text)]


def _having(text: pa.Array, pattern: str) -> pa.Array:
    return text.filter(pc.match_substring_regex(text, pattern))


def _read_text(
    table: Table, name: str, text: pa.Array, marks: list[str], usual: str | None
) -> tuple[str, str]:
    """What distinct values of text stand for, and their spelling.

    ``marks`` are the decimal marks that fit them, and ``usual`` is the one in the other columns.
    """
    if not len(text):
        return "gaps", "point"
    if marks and len(_having(text, r"^0\d+$")):
        return "text", "point"
    if "point" in marks and name in table.keys:
        return "numbers", "point"
    if marks and table.separator:
        return "numbers", marks[0] if len(marks) == 1 else usual or _guess_mark(table, name, text)
    # Whoever stored whole numbers as text meant codes. Dask stores decimals as text unasked.
    if "point" in marks and len(_having(text, r"\.")):
        return "numbers", "point"
    for spelling in ("boolean", "duration"):
        if _count(text, spelling) == len(text):
            return "numbers", spelling
    if _count(text, "date") > len(text) / 2:
        return "dates", "date"
    _refuse_spoilt_numbers(table.name, bool(table.separator), name, text)
    return "text", "point"


def _guess_mark(table: Table, name: str, text: pa.Array) -> str:
    doubtful = _having(text, "[.,]" if table.separator == ";" else ",")
    if len(doubtful):
        raise InputError(
            f"In column {name!r} of {table.name}, the mark in {doubtful[0].as_py()!r} could "
            "separate decimals or thousands. Save the file with commas between fields, decimal "
            "points and no thousands separators, or pass it as a DataFrame."
        )
    return "point"


def require_words(
    table: str, is_csv: bool, name: str, words: Sequence[str], rows: pa.Array
) -> None:
    """Refuse later rows which show that the first ``words`` stood for gaps, and were no levels."""
    levels = rows.dictionary if pa.types.is_dictionary(rows.type) else rows.unique()
    are_known = len(levels) <= len(words) and set(levels.to_pylist()) <= set(words)
    if are_known or family(rows.type) != "text" or not len(_having(to_text(levels), r"\d")):
        return
    later = to_text(rows.unique()).drop_null().cast(pa.string())
    text = pa.concat_arrays([pa.array(words, pa.string()), later]).unique()
    if _count(text, "date") > len(text) / 2:
        raise InputError(
            f"Column {name!r} of {table} holds dates, after many rows of {words[0]!r}. "
            f"If that means a gap, add it to missing. Or pass exclude={name!r}."
        )
    _refuse_spoilt_numbers(table, is_csv, name, text)


def _refuse_spoilt_numbers(table: str, is_csv: bool, name: str, text: pa.Array) -> None:
    """Refuse measurements with stray text among them, which as levels would lose their order."""
    plain = max((fits(text, mark) for mark in ("point", "comma")), key=lambda f: f.true_count)
    strays = text.filter(pc.invert(plain))
    fractions = len(_having(text.filter(plain), "[.,]"))
    if is_csv:
        alike = pc.or_(plain, fits(text, "dressed")).true_count
        # A header that is repeated, or a sign for a gap, may hide among only a few numbers.
        signs = [s == name or re.fullmatch(r"[-?.]+|#.+[!?]", s) for s in strays.to_pylist()]
        spoilt = (
            (plain.true_count > 0 and all(signs))
            or alike >= max(10, 0.8 * len(text))
            or fractions > max(1, len(text) / 2)
        )
    else:
        spoilt = fractions >= 10 and len(strays) <= 2
    if spoilt and len(strays):
        raise not_a_number(table, name, strays[0].as_py())


def not_a_number(table: str, column: str, value: str | None) -> InputError:
    """The error for text in a column of numbers. Without a value, none is shown."""
    shown = "text" if value is None else repr(value[:60])
    return ColumnError(
        f"Column {column!r} of {table} seems to hold numbers, but {shown} is not a plain number. "
        f"If it means a gap, add it to missing. Or correct it (remove units, rows of units and "
        f"totals), or pass exclude={column!r}. If these are codes, start each with a letter.",
        "retyped",
        [column],
    )
