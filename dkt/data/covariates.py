"""What ``given`` and ``sample_weight`` name, as columns of float64 beside an input's rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import end_to_end
from dkt.data.conventions import date_part
from dkt.data.levels import MISSING
from dkt.data.source import Covariate, Source, Variable
from dkt.errors import InputError

SEASONS = ("DJF", "MAM", "JJA", "SON")
UNNAMED = ("index", "time")
"""What a table's index goes by, if it has no name."""

_CYCLES = {"month": 12, "quarter": 4, "season": 4, "hour": 24, "dayofyear": 1}
"""The parts of a date that cut a smooth cycle, and into how many strata."""
_WITHIN_A_DAY = {"hour": "15m", "minute": "m", "second": "s"}
_OF_A_DAY = ("year", "quarter", "season", "month", "day", "dayofyear", "weekday", "dayofweek")
_PARTS = (*_OF_A_DAY, *_WITHIN_A_DAY)


def split(name: str, find: Callable[[str], str | None]) -> tuple[str, str] | None:
    """The column that a name refers to, and any part of its dates. ``find`` looks one up."""
    whole, _, part = name.rpartition(".")
    if (column := find(name)) is not None:
        return column, ""
    if not whole or (column := find(whole)) is None:
        return None
    if part not in _PARTS:
        raise InputError(
            f"{name!r} asks for the {part!r} of {column}. The parts of a date are "
            f"{', '.join(_PARTS)}."
        )
    return column, part


def no_dates(name: str, holder: str) -> InputError:
    return InputError(
        f"{name!r} asks for a part of a date, but in {holder} that holds no dates. Give it a type "
        "of dates, or write them as 2024-01-31."
    )


def label_column(hashes: NDArray[np.uint64]) -> NDArray[np.float64]:
    """The low 52 bits, which a float holds exactly, and which end in the level's code."""
    return np.where(hashes == MISSING, np.nan, hashes & np.uint64(2**52 - 1))


def date_columns(part: str, dates: NDArray[Any]) -> NDArray[np.float64]:
    """The part of each date; and for a cycle, how far through it the date lies, from 0 to 1."""
    if dates.dtype.kind != "M":
        return _date_columns(part, dates)
    unit = np.dtype(f"m8[{_WITHIN_A_DAY.get(part, 'D')}]")
    ticks: Any = np.ones((), unit) // np.ones((), dates.dtype.str.replace("M", "m"))
    steps = dates.astype(dates.dtype.newbyteorder("="), copy=False).view(np.int64) // max(
        int(ticks), 1
    )
    firsts = np.append(0, np.flatnonzero(steps[1:] != steps[:-1]) + 1)  # neighbours share a day
    return _date_columns(part, dates[firsts]).repeat(np.diff(firsts, append=len(dates)), axis=0)


def _part_of(dates: NDArray[Any], part: str) -> Any:
    import pandas as pd

    if dates.dtype.kind != "M":
        return date_part(dates, part)
    part = "day_of_week" if part in ("weekday", "dayofweek") else part
    return getattr(pd.DatetimeIndex(dates), part).to_numpy(np.float64)  # far quicker than xarray


def _date_columns(part: str, dates: NDArray[Any]) -> NDArray[np.float64]:
    of = partial(_part_of, dates)
    if part == "hour":
        return np.column_stack([of(part), (of(part) + of("minute") // 15 / 4) / 24])
    if part not in _CYCLES:
        return np.asarray(of(part), np.float64)[:, None]
    month = of("month")
    phase = (month - 1 + (of("day") - 0.5) / of("days_in_month")) / 12
    levels = {"month": month, "quarter": (month + 2) // 3, "season": month % 12 // 3}
    return np.column_stack([levels[part], phase] if part in levels else [phase])


def width_of(part: str) -> int:
    return 1 + (_CYCLES.get(part, 1) > 1)


def covariate_of(
    name: str, values: Source, part: str = "", labels: Source | None = None
) -> Covariate:
    """``labels`` is the same column as a category, if it holds text."""
    values.variables = (Variable(name, ("feature",), (width_of(part),)),)
    kind: Any = (
        "label" if labels else "season" if part == "season" else "part" if part else "number"
    )
    return Covariate(name, kind, values, _CYCLES.get(part, 0), labels)


def joined(files: Sequence[Mapping[str, Covariate]]) -> dict[str, Covariate]:
    """Those that all of an input's files hold, from one file to the next."""
    found = {}
    for name, first in files[0].items():
        if all(name in file and file[name].kind == first.kind for file in files):
            values = end_to_end(name, [file[name].values for file in files])
            labels = [own for file in files if (own := file[name].labels)]
            found[name] = first._replace(
                values=values, labels=end_to_end(name, labels) if labels else None
            )
    return found
