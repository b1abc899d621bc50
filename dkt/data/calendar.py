"""What ``by`` names, and how the values that it names become the labels of periods."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.data.conventions import date_part
from dkt.data.source import BLOCK_BYTES, Labelling, Rows, Source, Variable, overlaps
from dkt.errors import InputError

FILE = "file"

_STEP = re.compile(r"([1-9]\d{0,5})? ?(s|min|h|D|d|W|M|MS|Y|YS)")
_UNITS = {"min": "m", "d": "D", "MS": "M", "YS": "Y"}
_MONDAY = np.timedelta64(4, "D")  # after the first day of 1970


class By(NamedTuple):
    column: str | None
    """None for the rows' own times."""
    part: str | None = None
    """Of a date: its name, or a length of time."""

    @classmethod
    def of(cls, by: str, find: Callable[[str], str | None]) -> "By | None":
        """``find`` gives the input's own name for a column, if it has it."""
        whole, _, part = by.rpartition(".")
        if (column := find(by)) is not None:
            return cls(column)
        if whole and (column := find(whole)) is not None:
            return cls(column, "1D" if part == "date" else part)
        return cls(None, by) if _STEP.fullmatch(by) else None

    def labels(self, dates: NDArray[Any]) -> NDArray[Any]:
        """Of NumPy's dates, or of cftime's, whose labels are text."""
        step = _STEP.fullmatch(self.part or "1s")
        if step is None:
            if (found := date_part(dates, str(self.part))) is None:
                raise InputError(
                    f"by asks for the {self.part!r} of {self.column}, which dates do not have. "
                    "Give a part such as date, month or year, or a length such as 6h, 1D or 1W."
                )
            return found.astype(np.float64 if found.dtype.kind in "biuf" else object)
        count, unit = int(step[1] or 1), _UNITS.get(step[2], step[2])
        if dates.dtype.kind == "O":
            return _in_own_calendar(dates, count, unit) if self.part else _spelt(dates)
        if self.part:
            origin = _MONDAY * (unit == "W")
            dates = (dates - origin).astype(f"M8[{count}{unit}]").astype("M8[s]") + origin
        return (dates - np.zeros((), dates.dtype)) / np.timedelta64(1, "s")

    def kind(self, dates: NDArray[Any]) -> str:
        """Of the labels of dates like these."""
        if self.labels(dates).dtype.kind == "O":
            return "text"
        return "date" if _STEP.fullmatch(self.part or "1s") else "number"

    def require_no_part(self, holder: str) -> None:
        if self.part:
            raise InputError(
                f"by asks for a part of {self.column} in {holder}, which holds no dates. Give it "
                "a type of dates, or write them as 2024-01-31."
            )


def _spelt(dates: NDArray[Any]) -> NDArray[Any]:
    return np.array([date.isoformat().removesuffix("T00:00:00") for date in dates], object)


def _in_own_calendar(dates: NDArray[Any], count: int, unit: str) -> NDArray[Any]:
    import xarray as xr

    if unit not in "MY":
        length = np.timedelta64(count, unit) // np.timedelta64(1, "s")  # type: ignore[call-overload]
        return _spelt(xr.CFTimeIndex(dates).floor(f"{length}s").values)
    count *= 12 if unit == "Y" else 1
    months = [(12 * date.year + date.month - 1) // count * count for date in dates]
    return np.array([f"{month // 12:04}-{month % 12 + 1:02}" for month in months], object)


class Stepwise(Source):
    """One column that holds one value from each edge to the next."""

    def __init__(self, edges: Sequence[int], values: NDArray[Any]) -> None:
        self.name, self.n_rows, self.variables = "by", edges[-1], (Variable("by"),)
        self.edges, self.values, self.itemsize, self.in_memory = edges, values, 8, True

    def cuts(self) -> Sequence[int]:
        return range(self.n_rows)

    def rows(self, start: int, stop: int) -> Rows:
        parts, firsts, lasts = np.array([*overlaps(self.edges, start, stop)]).T
        return Rows(partial(_repeated, self.values[parts], (lasts - firsts).cumsum()))


def _repeated(values: NDArray[Any], ends: NDArray[np.int64]) -> Iterator[NDArray[Any]]:
    for start in range(0, ends[-1], step := BLOCK_BYTES // 8):
        counts = np.diff(np.clip(ends, start, start + step), prepend=start)
        yield np.repeat(values, counts.astype(np.int64))[:, None]


def by_files(names: Sequence[str], sizes: Sequence[int]) -> Labelling:
    """A file is named as messages name it, less the input's own name."""
    paths = [re.sub(r"^[^(]*\((.*)\)$", r"\1", name) for name in names]
    return Labelling(Stepwise(np.cumsum([0, *sizes]).tolist(), np.array(paths, object)), "text")
