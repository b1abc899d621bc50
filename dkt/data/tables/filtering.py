"""Apply ``filters``: to the keys of files, then to row groups' statistics, and last to rows."""

import datetime
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkt.data.gaps import Mask
from dkt.data.matching import find
from dkt.data.scanning import scan
from dkt.data.tables.derived import Kept, Marks, pieces
from dkt.data.tables.files import File
from dkt.data.tables.table import ArrowBatch, Batches, Bounds, Selection, Table
from dkt.data.tables.values import GAPS, Missing, by_level, family, parse, plain, to_text, without
from dkt.errors import InputError, listed

Condition = tuple[str, str, Any]
Filters = Sequence[Sequence[Condition]]
"""A row is kept if it meets every condition of some one list."""
Flags = NDArray[np.bool_]

_COMPARISONS = {
    "==": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}


def files_that_may_match(
    name: str, files: Sequence[File], filters: Filters, missing: Missing
) -> list[File]:
    def may_meet(condition: Condition) -> Flags:
        column = find(condition[0], files[0].keys)
        if column is None or not all(column in file.keys for file in files):
            return np.ones(len(files), bool)
        keys = [file.keys[column] for file in files]
        is_untyped = not isinstance(keys[0], pa.Scalar)
        return _meets(name, condition, missing, is_untyped, pa.array(keys))

    if not (flags := _any_of(filters, may_meet)).any():
        raise _none_left(name)
    return [file for file, flag in zip(files, flags, strict=True) if flag]


def filtered(tables: Sequence[Table], filters: Filters, missing: Missing) -> list[Table]:
    """Tables whose rows go together, without those that fail in any that has the columns."""
    names = list(dict.fromkeys(name for own in filters for name, *_ in own))
    holders = [t for t in tables if all(find(name, t.columns) is not None for name in names)]
    if not holders:
        columns = tables[0].columns
        raise InputError(
            f"filters names {next(n for n in names if find(n, columns) is None)!r}, but "
            f"{tables[0].name} has no such column. Choose among {listed(columns)}."
        )
    marks = [Marks(_matches(table, names, filters, missing)) for table in holders]
    kept: list[Table] = []
    for table in tables:
        masks = marks[0].masks
        if len(tables) > 1:
            table.measure(table.columns[:1])
            if any(each.edges[-1] != table.edges[-1] for each in marks):
                raise InputError(
                    f"{listed([t.name for t in tables])} differ in length. Their rows go "
                    "together, so give them the same number."
                )
            spans = (span for part in pairwise(table.edges) for span in pieces(*part))
            masks = [Mask.of(np.all([each.flags(*s) for each in marks], axis=0)) for s in spans]
        if not any(mask.total for mask in masks):
            raise _none_left(table.name)
        kept.append(Kept(table, masks))
    return kept


def _none_left(name: str) -> InputError:
    return InputError(f"No row of {name} meets filters. Check their values and types.")


def _any_of(filters: Filters, meets: Callable[[Condition], Flags]) -> Flags:
    return np.asarray(np.any([np.all([*map(meets, own)], axis=0) for own in filters], axis=0))


def _matches(table: Table, names: list[str], filters: Filters, missing: Missing) -> list[Mask]:
    columns = tuple(str(find(name, table.columns)) for name in names)
    table.measure(columns)
    parts, stated = list(pairwise(table.edges)), table.bounds(columns)
    types = dict(zip(columns, table.stored_types(columns), strict=True))

    def may_meet(condition: Condition) -> Flags:
        column = columns[names.index(condition[0])]
        if column not in stated or len(types[column]) != 1:
            return np.ones(len(parts), bool)
        return _may_meet(condition, stated[column], *types[column])

    possible = _any_of(filters, may_meet)
    wanted = [
        part for part, flag in zip(parts, possible, strict=True) if flag and part[0] < part[1]
    ]
    untyped = dict(zip(names, map(table.is_untyped, columns), strict=True))
    masks = partial(_masks, table.name, filters, missing, untyped)
    batches = Batches(table, Selection(columns))
    found = dict(zip(wanted, scan(batches, wanted, masks) if wanted else (), strict=True))
    return [
        mask
        for part in parts
        for mask in found.get(part) or (Mask(b"", b - a, 0) for a, b in pieces(*part))
    ]


def _masks(
    table: str,
    filters: Filters,
    missing: Missing,
    untyped: dict[str, bool],
    batches: Iterable[ArrowBatch],
) -> list[Mask]:
    def meets(columns: dict[str, pa.Array], condition: Condition) -> Flags:
        return _meets(table, condition, missing, untyped[condition[0]], columns[condition[0]])

    named = (dict(zip(untyped, batch, strict=True)) for batch in batches)
    return [Mask.of(_any_of(filters, partial(meets, columns))) for columns in named]


def _may_meet(condition: Condition, bounds: Sequence[Bounds | None], dtype: pa.DataType) -> Flags:
    """For each part, whether its least and greatest value leave room for a row that does."""
    (_, operator, value), flags = condition, np.ones(len(bounds), bool)
    known = [i for i, own in enumerate(bounds) if own]
    values, dtype = value if operator == "in" else [value], getattr(dtype, "value_type", dtype)
    # Whatever cannot be compared here is read, and so is compared or refused there.
    with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
        low, high = (plain(pa.array([own[end] for own in bounds if own], dtype)) for end in (0, 1))
        is_spelt = family(low.type) == "text" and not all(isinstance(v, str) for v in values)
        if known and not is_spelt and operator in ("<", "<=", ">", ">="):
            flags[known] = _compare(operator, value, low if "<" in operator else high)
        elif known and not is_spelt and operator in ("==", "in"):
            each = (_compare("<=", v, low) & _compare(">=", v, high) for v in values)
            flags[known] = sum(each, np.zeros(len(known), bool))
    return flags


def _meets(
    table: str, condition: Condition, missing: Missing, is_untyped: bool, array: pa.Array
) -> Flags:
    name, operator, value = condition
    if is_untyped:
        value = tuple(map(_tidy, value)) if operator.endswith("in") else _tidy(value)

    def meets(array: pa.Array) -> Flags:
        array = without(to_text(array, GAPS) if is_untyped else array, missing)
        return _compare(operator, value, array)

    try:
        return by_level(meets, array)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"filters cannot compare column {name!r} of {table} with {str(value)[:60]!r} "
            f"({str(error)[:120]}). Give a value of the column's type."
        ) from None


def _tidy(value: Any) -> Any:
    return to_text(pa.array([value]), ())[0].as_py() if isinstance(value, str) else value


def _compare(operator: str, value: Any, array: pa.Array) -> Flags:
    """As in Arrow, a gap meets ``not in``, and no comparison."""
    gaps = np.asarray(array.is_null(nan_is_null=True))
    values = value if operator.endswith("in") else [value]
    if operator.startswith("is"):
        return gaps == (operator == "is")
    if gaps.all() or not values:
        return np.full(len(array), operator == "not in")
    array = _as_kind_of(values[0], array)
    values = [_as_value_of(array.type, value) for value in values]
    if operator in _COMPARISONS:
        return np.asarray(_COMPARISONS[operator](array, values[0]).fill_null(False)) & ~gaps
    return np.asarray(pc.is_in(array, pa.array(values))) == (operator == "in")


def _as_kind_of(value: Any, array: pa.Array) -> pa.Array:
    """Text is read as the number, boolean or date that it is compared with."""
    if family(array.type) == "text" and not isinstance(value, str | bytes):
        text = to_text(array)
        if isinstance(value, bool | datetime.date):
            return parse(text, "boolean" if isinstance(value, bool) else "date")
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.int64())
        return text.cast(pa.float64())
    return array.cast(pa.timestamp("ms")) if pa.types.is_date(array.type) else array


def _as_value_of(dtype: pa.DataType, value: Any) -> Any:
    if pa.types.is_timestamp(dtype) and isinstance(value, str | datetime.date):
        time = pd.Timestamp(value)
        time = time.tz_localize(dtype.tz) if time.tz is None else time.tz_convert(dtype.tz)
        return pa.scalar(time, pa.timestamp("ns" if time.nanosecond else "us", dtype.tz))
    if dtype == pa.uint64() and isinstance(value, int) and value >= 0:
        return pa.scalar(value, dtype)
    if pa.types.is_decimal(dtype) and not isinstance(value, bool):
        return Decimal(str(value))
    if pa.types.is_floating(dtype) and isinstance(value, float | Decimal):
        return pa.scalar(float(value), dtype)
    if isinstance(value, str) and family(dtype) != "text":
        return pa.scalar(value).cast(dtype)
    return value
