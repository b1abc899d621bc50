"""Turn an Arrow array of any type into numbers, text, hashes or marks of its gaps."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkt.data.levels import MISSING, hash_bytes
from dkt.data.tables.buffers import is_tidy, stored_numbers, text_buffers

Missing = Sequence[int | float | str]
"""The values that the user says are gaps."""

WHOLE = pa.decimal128(36, 0)
_NOT_A_TIME = -(2**63)
_UNSET = (19000101, 19700101, 99991231)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_LISTS = (
    *(pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray),
    *(pa.ListViewArray, pa.LargeListViewArray),
)
_EXTENSIONS = {"pandas.period": "dates", "pandas.interval": "text"}

GAPS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "-nan", "NaT", "NULL", "null", r"\N")
"""How text files spell a gap."""
AMONG_NUMBERS = (*GAPS, "None")
"""Text that can only be a gap in a column of numbers or dates, in any container."""

PLACEHOLDER = (
    r"^(?:\D*|0(?:\.0*)?|-[\d.]+|1970-0[12]-\d\d.\d\d:\d\d:\d\d\.\d*[1-9].*"
    r"|(?:(?:1970|1900|1753|1601|0001)\D?01\D?01|1969-12-31|1899-12-30|9999\D?12\D?31"
    r"|0000-00-00|0?1\D0?1\D(?:1970|1900))(?:\D.*)?)$"
)
"""What stands in for a date: the first or last day of a calendar, or a time read in too small a
unit, which falls in early 1970 and has a fraction of a second."""


def _number(mark: str, thousands: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}'\p{{Zs}}]\d{{3}})+)"
    return rf"[-+\x{{2212}}]?(?:(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:e[-+]?\d+)?|inf|infinity)"


_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR = r"[12]\d{3}"
_CLOCK = r"(?:(?:T|,? +|[:_])\d\d?[:.]\d\d.{0,32})?"
_DAYS = (
    rf"{_YEAR}[-/.]\d\d?[-/.]\d\d?",
    rf"\d{{4}}-\d\d-\d\d|{_YEAR}[-/](?:0[1-9]|1[0-2])|{_YEAR}-?[QW]\d\d?",
    rf"[0-3]?\d[-/.] ?[0-3]?\d[-/.] ?{_YEAR}|[0-3]?\d/[0-3]?\d/\d\d|[0-3]\d[-.][0-3]\d[-.]\d\d",
    rf"(?:\pL+,? )?\d\d?(?:st|nd|rd|th|\.)?[-/ ]?{_MONTH}[-/ ,]*(?:{_YEAR}|\d\d)",
    rf"(?:\pL+,? )?{_MONTH}[-/ ]\d\d?(?:st|nd|rd|th)?(?:[-/ ,]+|(?: [\d:]+ (?:\w+ )?)){_YEAR}",
    rf"{_MONTH}[- ]{_YEAR}|{_YEAR}-{_MONTH}-\d\d?|{_YEAR}[01]\d[0-3]\dT\d{{4,6}}Z?",
)

PATTERNS = {
    "point": _number(r"\.", ","),
    "comma": _number(",", "."),
    "boolean": "true|false",
    "duration": (
        r"(?:(?P<days>-?\d+) days?,? ?\+?)?"
        r"(?:(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d)"
        r"(?:\.(?P<fraction>\d{1,9}))?)? ?(?P<half>am|pm)?)?"
    ),
    "date": rf"(?:{'|'.join(_DAYS)}){_CLOCK}",
    # A number as accountants write it, or with its unit.
    "dressed": r"[-+(\x{2212}]?\p{Sc}? ?-?\pN[\pN.,\x{ff0e}]*(?: ?[%\p{Sc}]| [\pL°/]{1,5})?[-)]?",
}


class MisspeltError(ValueError):
    """A value does not follow its column's spelling. The value is the only argument."""


def family(dtype: pa.DataType) -> str:
    """What a type holds, in the words that messages use."""
    types = pa.types
    if types.is_floating(dtype) or types.is_integer(dtype):
        return "numbers"
    if types.is_dictionary(dtype) or types.is_run_end_encoded(dtype):
        return family(dtype.value_type)
    if isinstance(dtype, pa.BaseExtensionType):
        return _EXTENSIONS.get(dtype.extension_name) or family(dtype.storage_type)
    if types.is_null(dtype):
        return "gaps"
    if types.is_timestamp(dtype) or types.is_date(dtype):
        return "dates"
    if dtype in _TEXT or dtype in _BYTES or types.is_fixed_size_binary(dtype):
        return "text"
    numeric = (
        types.is_decimal,
        types.is_boolean,
        types.is_duration,
        types.is_time,
        types.is_interval,
    )
    if any(test(dtype) for test in numeric):
        return "numbers"
    return "compound values"


def plain(array: pa.Array) -> pa.Array:
    """Without views, runs and intervals, which few of Arrow's functions take."""
    if pa.types.is_run_end_encoded(array.type):
        array = pc.run_end_decode(array)
    if pa.types.is_interval(array.type):  # as in DuckDB, a month has 30 days
        parts = np.frombuffer(array.buffers()[1], "i4,i4,i8", len(array), 16 * array.offset)
        ticks = (parts["f0"] * np.int64(30) + parts["f1"]) * 86_400_000_000 + parts["f2"] // 1000
        return pa.array(ticks, pa.duration("us"), np.asarray(array.is_null()))
    return array if (dtype := _unviewed(array.type)) == array.type else array.cast(dtype)


def _unviewed(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(dtype) and dtype.value_type in _VIEWS:
        return pa.dictionary(pa.int32(), _VIEWS[dtype.value_type])
    fields = [dtype.field(i) for i in range(dtype.num_fields)]
    if (own := [field.with_type(_unviewed(field.type)) for field in fields]) == fields:
        return _VIEWS.get(dtype, dtype)
    if pa.types.is_map(dtype):
        return pa.map_(*own[0].type)
    return pa.struct(own) if pa.types.is_struct(dtype) else pa.large_list(own[0])


def vector_lengths(array: pa.Array) -> set[int] | None:
    """None unless it holds lists of numbers. An empty list is a gap, and has no length."""
    array, count = getattr(array, "storage", array), 1
    if not isinstance(array, _LISTS) or pa.types.is_map(array.type):
        return None if array.null_count < len(array) or not len(array) else set()
    inner = array.type.value_type
    while pa.types.is_fixed_size_list(inner):
        inner, count = inner.value_type, count * inner.list_size
    if family(inner) not in ("numbers", "gaps"):
        return None
    if pa.types.is_fixed_size_list(array.type):
        return {count * array.type.list_size} - {0}
    return {count * n for n in array.value_lengths().unique().to_pylist() if n}


def to_vectors(array: pa.Array, length: int, missing: Missing) -> NDArray[Any]:
    """Rows of numbers from lists of that length, with a row of NaN for a gap."""
    if array.null_count == len(array):
        return np.full((len(array), length), np.nan)
    values = lists = getattr(array, "storage", array)
    while isinstance(values, _LISTS):
        if values is not lists and values.null_count:
            values = values.fill_null([None] * values.type.list_size)
        values = values.flatten()
    values = without(values, missing)
    flat = np.asarray(values) if values.type == pa.float32() else to_numbers(values)
    if len(flat) == len(array) * length:
        return flat.reshape(-1, length)
    rows = np.full((len(array), length), np.nan, flat.dtype)
    rows[np.asarray(pc.list_value_length(lists).fill_null(0)) > 0] = flat.reshape(-1, length)
    return rows


def element_type(dtype: pa.DataType) -> pa.DataType:
    """Of the values in any lists."""
    inner = getattr(getattr(dtype, "storage_type", dtype), "value_field", None)
    return dtype if inner is None else element_type(inner.type)


def decoded(array: pa.Array) -> pa.Array:
    """The values themselves, if the array holds positions in a dictionary."""
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def by_level(convert: Callable[[pa.Array], Any], array: pa.Array) -> NDArray[Any]:
    """Convert each value. A dictionary's values are converted once, and never written out."""
    if not pa.types.is_dictionary(array.type):
        return np.asarray(convert(array))
    levels, positions = array.dictionary, array.indices
    if len(levels) > len(array):
        used = positions.dictionary_encode()
        levels, positions = levels.take(used.dictionary), used.indices
    converted = np.asarray(convert(pa.concat_arrays([levels, pa.nulls(1, levels.type)])))
    if positions.null_count:
        positions = positions.cast(pa.int64()).fill_null(len(levels))
    return converted.take(np.asarray(positions), axis=0, mode="clip")


def to_text(array: pa.Array, gaps: Sequence[str] = AMONG_NUMBERS) -> pa.Array:
    """Tidy text, with a null for each gap."""
    return tidy(_strings(decoded(array)), gaps)


def to_hashes(array: pa.Array, gaps: Sequence[str] = ()) -> NDArray[np.uint64]:
    """The hash of each value's tidy text."""
    text = to_text(array, gaps)
    hashes = hash_bytes(*text_buffers(text))
    if text.null_count:
        hashes[np.asarray(text.is_null())] = MISSING
    return hashes


def to_whole(array: pa.Array) -> pa.Array | None:
    """Every digit of an array of integers, however they are stored. A float has lost some."""
    is_text = family(array.type) == "text"
    if is_text or pa.types.is_integer(array.type) or pa.types.is_decimal(array.type):
        with suppress(pa.ArrowInvalid):
            return (to_text(array) if is_text else array).cast(WHOLE)
    return None


def to_numbers(array: pa.Array, spelling: str = "point", origin: int = 0) -> NDArray[np.float64]:
    """Numbers from ``origin``, with NaN for a gap. Times are in seconds."""
    array = decoded(array)
    if origin:
        if (whole := to_whole(array)) is None:
            return to_numbers(array, spelling) - float(origin)
        return np.asarray(pc.subtract(whole, pa.scalar(Decimal(origin), WHOLE)).cast(pa.float64()))
    if family(array.type) == "text":
        array = parse(_strings(array), spelling)
    if isinstance(array, pa.ExtensionArray):
        is_period = family(array.type) == "dates"
        array = pa.array(array.to_pandas().dt.start_time) if is_period else array.storage
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    if pa.types.is_temporal(array.type):
        ticks = array.view(pa.int64() if array.type.bit_width == 64 else pa.int32())
        per_second = _PER_SECOND[array.type.unit]
        seconds, rest = np.divmod(np.asarray(ticks.fill_null(0)), per_second)
        return np.where(np.asarray(ticks.is_null()), np.nan, seconds + rest / per_second)
    if (stored := stored_numbers(array)) is not None:
        return stored.astype(np.float64, copy=False)
    if pa.types.is_decimal(array.type):
        # The direct cast can miss the nearest float, which the same digits in a CSV would give.
        if array.type.bit_width == 128 and 0 <= array.type.scale <= 22:
            with suppress(pa.ArrowInvalid):
                digits = array.view(pa.decimal128(38, 0)).cast(pa.int64()).cast(pa.float64())
                return np.asarray(digits) / 10.0**array.type.scale
        array = array.cast(pa.string())
    return np.asarray(array if array.type == pa.float64() else array.cast(pa.float64(), safe=False))


def without(array: pa.Array, missing: Missing, *, nat: bool = True) -> pa.Array:
    """The array with a null for each missing value, and for NumPy's ``nat`` among times."""
    is_time = pa.types.is_duration(array.type) or pa.types.is_timestamp(array.type)
    if nat and is_time and (is_nat := pc.equal(array.view(pa.int64()), _NOT_A_TIME)).true_count:
        array = pc.if_else(is_nat, None, array)
    if not missing or family(array.type) in ("gaps", "compound values"):
        return array
    gaps = by_level(partial(_is_missing, missing), array)
    return array.take(pa.array(np.arange(len(array)), mask=gaps)) if gaps.any() else array


def _is_missing(missing: Missing, array: pa.Array) -> NDArray[np.bool_]:
    words = [str(mark).strip() for mark in missing]
    numbers = [
        Decimal(word) for word in words if re.fullmatch(r"[-+]?(inf|\d*\.?\d+(e[-+]?\d+)?)", word)
    ]
    if pa.types.is_floating(array.type):
        values = np.asarray(array)
        with np.errstate(over="ignore"):
            return np.isin(values, np.array(numbers, float).astype(values.dtype))
    if pa.types.is_integer(array.type):
        bounds = np.iinfo(array.type.to_pandas_dtype())
        whole = [int(n) for n in numbers if bounds.min <= n <= bounds.max and n == int(n)]
        return np.asarray(pc.is_in(array, pa.array(whole, array.type)))
    # A number may be written with further zeros, and with either decimal mark.
    digits = (format(number.normalize(), "f").partition(".") for number in numbers)
    spelt = [rf"{a}[.,]{b}0*" if b else rf"{a}([.,]0*)?" for a, _, b in digits]
    pattern = "|".join([*spelt, *(rf"\Q{w}\E" for w in tidy(pa.array(words), ()).to_pylist())])
    found = pc.match_substring_regex(to_text(array, ()), f"^({pattern})$")
    return np.asarray(found.fill_null(False))


def is_unset(array: pa.Array, gaps: Sequence[str], dated: bool) -> NDArray[np.bool_]:
    """Which values are gaps or, if ``dated``, what programs write where they have no date."""
    kind = family(array.type)
    if spans_no_gap(array, dated):
        return np.zeros(len(array), bool)
    if kind == "text":
        array = to_text(array, gaps)
    unset = np.array(array.is_null(nan_is_null=True))
    if dated and kind == "numbers":
        numbers = to_numbers(array)
        unset |= (numbers <= 0) | np.isin(numbers, _UNSET)
    elif dated and kind in ("dates", "text"):
        # Spelling and matching a date are slow, so the usual ones are spared both.
        odd = ~(unset | are_usual_dates(array))
        text = to_text(array.filter(odd), ())
        unset[odd] = np.asarray(pc.match_substring_regex(text, PLACEHOLDER))
    return unset


def spans_no_gap(array: pa.Array, dated: bool) -> bool:
    """Whether its least and greatest values show that none can be what `is_unset` looks for."""
    dtype = array.type
    is_text, is_integer = dtype in _TEXT[:2], pa.types.is_integer(dtype)
    if array.null_count or not len(array):
        return False
    if not (is_text or is_integer or pa.types.is_timestamp(dtype) or pa.types.is_date(dtype)):
        return False
    if not (is_text or dated):
        return True
    ends = pa.array(pc.min_max(array).values(), dtype)
    if is_integer:
        least, most = ends.to_pylist()
        return least > 0 and not any(least <= unset <= most for unset in _UNSET)
    if dated:
        return bool(are_usual_dates(ends).all())
    return all(value[:1].isdigit() and value.isascii() for value in ends.to_pylist())


def are_usual_dates(array: pa.Array) -> NDArray[np.bool_]:
    """Which values start with a year from 1971 to 9000, and so are neither gap nor placeholder."""
    if family(array.type) != "text":
        return np.asarray(abs(to_numbers(array) - 1.11e11) <= 1.11e11 - 3e7)
    usual = pc.and_(pc.greater_equal(array, "1971"), pc.less(array, "9"))
    return np.asarray(usual.fill_null(False))


def joined(arrays: Sequence[pa.Array]) -> pa.Array:
    """A copy of several arrays, end to end, in a type that holds them all."""
    filled = [array for array in arrays if array.null_count < len(array)] or arrays[:1]
    families = {family(array.type) for array in filled}
    if len({array.type for array in filled}) == 1:
        dtype = filled[0].type
        return pa.concat_arrays([a if a.type == dtype else pa.nulls(len(a), dtype) for a in arrays])
    if families == {"numbers"}:
        return pa.array(np.concatenate([to_numbers(array) for array in arrays]))
    if "compound values" in families:
        # Lists of numbers differ in type from one file or batch to the next.
        if all(vector_lengths(array) is not None for array in filled):
            with suppress(pa.ArrowException):
                lists = pa.large_list(pa.float64())
                return pa.concat_arrays([array.cast(lists, safe=False) for array in filled])
        return next(array for array in filled if family(array.type) == "compound values")
    return pa.concat_arrays([to_text(array, ()).cast(pa.string()) for array in arrays])


def _strings(array: pa.Array) -> pa.Array:
    if array.type in _TEXT[:2]:
        return array
    if isinstance(array, pa.ExtensionArray):
        return pa.array(
            [str(v) for v in array.to_pandas()], pa.string(), np.asarray(array.is_null())
        )
    if array.type in _BYTES or pa.types.is_fixed_size_binary(array.type):
        raw = array.to_pylist()
        text = [None if b is None else b.decode(errors="backslashreplace") for b in raw]
        return pa.array(text, pa.string())
    return array.cast(pa.string())


def fits(text: pa.Array, spelling: str) -> pa.BooleanArray:
    """Which values of tidy text follow a spelling."""
    return pc.match_substring_regex(text, f"(?i)^(?:{PATTERNS[spelling]})$")


def tidy(text: pa.Array, gaps: Sequence[str]) -> pa.Array:
    """Trim text, spell its accents and spaces in one way, and turn ``gaps`` into nulls."""
    if not is_tidy(text):
        if pc.all(pc.string_is_ascii(text)).as_py() is False:
            text = pc.utf8_normalize(pc.replace_substring_regex(text, r"\p{Zs}", " "), "NFD")
        text = pc.ascii_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, pa.array(gaps, text.type)), None, text) if gaps else text


def parse(text: pa.Array, spelling: str) -> pa.Array:
    """Read text as numbers or as timestamps, or raise `MisspeltError`."""
    if spelling == "point":
        try:
            return text.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    text = tidy(text, AMONG_NUMBERS)
    strays = text.filter(pc.invert(fits(text, spelling)))
    if len(strays):
        raise MisspeltError(strays[0].as_py())
    return _PARSERS[spelling](text)


def _point(text: pa.Array) -> pa.Array:
    plain = pc.replace_substring_regex(text, r"[,'\p{Zs}]", "")
    return pc.replace_substring(plain, "\N{MINUS SIGN}", "-").cast(pa.float64())


def _comma(text: pa.Array) -> pa.Array:
    return _point(pc.replace_substring(pc.replace_substring(text, ".", ""), ",", "."))


def _duration(text: pa.Array) -> pa.Array:
    fields = pc.extract_regex(pc.utf8_lower(text.fill_null("")), f"^{PATTERNS['duration']}$")

    def whole(digits: pa.Array) -> NDArray[np.int64]:
        return np.asarray(pc.utf8_lpad(digits, 1, "0").cast(pa.int64()))

    days, hours, minutes, seconds = (whole(fields.field(i)) for i in range(4))
    half = np.asarray(fields.field("half"))
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "pm"))
    seconds = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    nanoseconds = whole(pc.utf8_rpad(fields.field("fraction"), 9, "0"))
    return pa.array(seconds + nanoseconds / 1e9, mask=np.asarray(text.is_null()))


def _date(text: pa.Array) -> pa.Array:
    """Only ISO 8601 is read, as 01/02/2024 has two meanings."""
    for zone in (None, "UTC"):
        try:
            return text.cast(pa.timestamp("ns", zone))
        except pa.ArrowInvalid:
            continue
    raise MisspeltError(text.drop_null()[0].as_py())


_PARSERS: dict[str, Callable[[pa.Array], pa.Array]] = {
    "point": _point,
    "comma": _comma,
    "boolean": lambda text: pc.equal(pc.utf8_lower(text), "true"),
    "duration": _duration,
    "date": _date,
}
