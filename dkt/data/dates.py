"""The dates of some of an input's rows, for a report to show in place of their numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dkt.data.combining import RowBlocks
from dkt.data.gaps import Mask, keep_rows
from dkt.data.scanning import scan
from dkt.data.source import Dates, Labelling
from dkt.errors import InputError

SECONDS = "1s"
"""As ``by`` spells the rows' own times."""

_DAY = "T00:00:00"


def dates_at(dates: Dates | None, rows: Sequence[int]) -> tuple[str, ...]:
    """For rows in ascending order. It gives none unless each has one, and they are in order."""
    try:
        if (found := dates and dates()) is None:
            return ()
        values = scan(found.source, [(row, row + 1) for row in rows], _first)
    except InputError:  # dates that cannot be read are no part of the test
        return ()
    if found.kind == "date":
        values = np.array(values).astype("M8[s]").astype(str).tolist()
    if {None, "NaT"} & {*values} or sorted(values) not in (values, values[::-1]):
        return ()
    return _shortened([text if "T" in text else text + _DAY for text in values])


def kept_dates(dates: Dates, masks: Sequence[Mask]) -> Labelling | None:
    found = dates()
    return found and found._replace(source=keep_rows(found.source, masks))


def _first(blocks: RowBlocks) -> Any:
    return np.concatenate(list(blocks))[0, 0]


def _shortened(texts: list[str]) -> tuple[str, ...]:
    """To the day or the minute, if that tells them apart as well as the second does."""
    if len(set(texts)) == 1:
        return ()
    for cut in (len(_DAY), len(":00"), 0):
        short = tuple(text[: len(text) - cut].replace("T", " ") for text in texts)
        if len(set(short)) == len(set(texts)):
            break
    return short
