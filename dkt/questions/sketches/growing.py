"""Find the rows that were appended to an input, short of any that are still being written.

Zarr appends in two steps: it resizes an array, and then writes the chunks. In between, the new rows
read as the fill value. So do those of a dead sensor, which only a later look can tell apart.
"""

from bisect import bisect_left
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.arrays.opening import Opened, open_arrays
from dkt.data.combining import select_rows
from dkt.data.opening import open_like
from dkt.data.schema import Purpose, Schema, as_names
from dkt.data.source import Source
from dkt.data.tables import is_table
from dkt.engine.pilot import fetch
from dkt.kernels.distances import Floats
from dkt.options import DataOptions
from dkt.questions.sketches.reference import Bookmark

_FIRST_ROWS = 32
_MOST_NUMBERS = 2**22


def look_at(
    data: Any,
    schema: Schema,
    options: DataOptions,
    bookmark: Bookmark,
    remedy: str,
    *,
    strict: bool = False,
) -> tuple[Source, Bookmark]:
    """The rows to read now, and the bookmark after them.

    Chunks that stay absent are read as the fill value; if ``strict``, as ``absent_chunks`` says.
    """
    omitting = "omit" in (options.absent_chunks, options.nan_policy)  # which renumbers the rows
    lenient = options if omitting else replace(options, absent_chunks="fill")
    (source,) = open_like(schema, "x", data, lenient).sources
    bookmark.require_start_of(source, remedy)
    start, stop = bookmark.n_rows, source.n_rows
    if start < stop and (store := _zarr_store(data, schema, lenient)):
        stop = _written_end(source, start, stop if omitting else _stored_end(store, start, stop))
        if stop == start and bookmark.held_back:
            stop = min(start + bookmark.held_back, source.n_rows)
            if strict:
                (source,) = open_like(schema, "x", data, options).sources
    after = Bookmark.at_end(select_rows(source, 0, stop)) if stop > start else bookmark
    return select_rows(source, start, stop), after._replace(held_back=source.n_rows - stop)


def _zarr_store(data: Any, schema: Schema, options: DataOptions) -> Opened | None:
    if is_table(data, options.storage_options or {}):
        return None
    ignored = [*(name for name, _ in schema.ignored), *as_names(options.exclude)]
    options = replace(options, exclude=ignored or None, absent_chunks="fill")
    purpose = Purpose(older=schema.row_dims is None, like=schema)
    opened = open_arrays({"x": data}, options, purpose, schema)["x"]
    return opened if any(census for _, census in opened.stores.censuses) else None


def _stored_end(store: Opened, start: int, stop: int) -> int:
    """The first row that has no chunk."""
    for first in range(start, stop, _MOST_NUMBERS):
        stored = store.stores.stored(first, min(first + _MOST_NUMBERS, stop))
        if not stored.all():
            return first + int(stored.argmin())
    return stop


def _written_end(source: Source, start: int, stop: int) -> int:
    """Chunks are written in any order, so the one that had room to spare may be the last."""
    if start == stop:
        return stop
    watched = _watched(source, start)
    cuts = source.cuts()
    at = bisect_left(cuts, start)
    if (
        at < len(cuts)
        and start < cuts[at] < stop
        and _blank_from(source, start, cuts[at], watched) == start
    ):
        return start
    return _blank_from(source, start, stop, watched)


def _watched(source: Source, start: int) -> list[slice]:
    """The columns of each variable, as each is written on its own. Beside others that vary, one
    that was constant already tells nothing."""
    edges = [0, *accumulate(variable.width for variable in source.variables)]
    every = [slice(*ends) for ends in pairwise(edges)]
    if len(every) == 1 or not start:
        return every
    rows = fetch(source, [range(max(start - _FIRST_ROWS, 0), start)])
    return [part for part in every if not _equal(rows[:, part], rows[-1, part][0]).all()] or every


def _equal(rows: Floats, value: Any) -> NDArray[np.bool_]:
    return np.asarray((np.isnan(rows) if np.isnan(value) else rows == value).all(axis=1))


def _blank_from(source: Source, start: int, stop: int, watched: list[slice]) -> int:
    """The first of the trailing rows in which some variable holds one value throughout.

    Any value may be the fill value once it is decoded, but a lone number must be 0 or a gap.
    """
    last, end = fetch(source, [range(stop - 1, stop)])[0], stop
    for part in watched:
        value, first, count = last[part][0], stop, _FIRST_ROWS
        while first > start:
            blank = _equal(fetch(source, [range(max(first - count, start), first)])[:, part], value)
            if not blank.all():
                first -= int(blank[::-1].argmin())
                break
            first -= len(blank)
            count = min(8 * count, max(_MOST_NUMBERS // source.width, 1))
        if (stop - first) * len(last[part]) > 1 or value == 0 or np.isnan(value):
            end = min(end, first)
    return end
