"""How gaps, numbers, booleans, durations and dates are spelled in text."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

GAPS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "-nan", "NaT", "NULL", "null", r"\N")
"""How text files spell a gap."""
AMONG_NUMBERS = (*GAPS, "None")
"""Text that can only be a gap in a column of numbers or dates, in any container."""

PLACEHOLDER = (
    r"^(?:\D*|0(?:\.0*)?|-[\d.]+|1970-0[12]-\d\d.\d\d:\d\d:\d\d\.\d*[1-9].*"
    r"|(?:(?:1970|1900|0001)\D?01\D?01|1899-12-30|9999\D?12\D?31|0000-00-00"
    r"|0?1\D0?1\D(?:1970|1900))(?:\D.*)?)$"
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


def fits(text: pa.Array, spelling: str) -> pa.BooleanArray:
    """Which values of tidy text follow a spelling."""
    return pc.match_substring_regex(text, f"(?i)^(?:{PATTERNS[spelling]})$")


def tidy(text: pa.Array, gaps: Sequence[str]) -> pa.Array:
    """Trim text, spell its accents and spaces in one way, and turn ``gaps`` into nulls."""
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
