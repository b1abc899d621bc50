"""From a duration to the most rows that it spans."""

from datetime import timedelta
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import RowBlocks
from dkt.data.scanning import scan, stretches
from dkt.data.source import Source
from dkt.errors import InputError

_MOST_SLICES = 2**20
IN_ROWS = "give memory as a number of rows"


class Times(NamedTuple):
    seconds: Source
    """One column: each row's time, from any origin."""
    is_index: bool
    """Whether they label the rows' positions, and are no part of the rows."""


def rows_spanned(times: Source, duration: timedelta) -> int:
    """How far apart two rows can be whose times are no further apart than ``duration``.

    Beyond a million rows, times are kept by slices of rows, which errs on the long side.
    """
    n_rows = times.n_rows
    step = -(-n_rows // _MOST_SLICES)
    edges = [*sorted({start - start % step for start, _ in stretches(times)}), n_rows]
    low, high = np.hstack(scan(times, list(pairwise(edges)), partial(_extremes, step)))
    if np.isnan(low).any():
        raise InputError(f"Some rows of {times.name} have no time. Leave them out, or {IN_ROWS}.")
    reach = duration.total_seconds() + 4 * np.spacing(max(-low.min(), high.max()))
    slices, is_sorted = len(low), False
    for first, last in ((low, high), (-high, -low)):  # time may run either way
        earliest_to_come = np.minimum.accumulate(first[::-1])[::-1]
        within = earliest_to_come.searchsorted(last + reach, "right") - np.arange(len(first))
        slices, is_sorted = min(slices, within.max()), is_sorted or (last[:-1] <= first[1:]).all()
    rows = min(int(slices) * step, n_rows) - 1
    if 2 * rows >= n_rows and not is_sorted:
        raise InputError(
            f"The rows of {times.name} are not in the order of their times. Sort them by time, "
            f"or name time first in dim; or, if they are separate series end to end, {IN_ROWS}."
        )
    return rows


def _extremes(step: int, blocks: RowBlocks) -> NDArray[np.float64]:
    seconds = np.concatenate([block.flatten() for block in blocks])
    starts = np.arange(0, len(seconds), step)
    return np.array([np.minimum.reduceat(seconds, starts), np.maximum.reduceat(seconds, starts)])
