"""Find the period of each of a table's rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkt.data.calendar import FILE, By, by_files
from dkt.data.dates import SECONDS
from dkt.data.matching import find
from dkt.data.source import Labelling
from dkt.data.tables.columns import describe, is_settled
from dkt.data.tables.encoding import BatchEncoder, ColumnFormat, TableSource
from dkt.data.tables.sampling import sample_columns
from dkt.data.tables.table import ArrowBatch, Table
from dkt.data.tables.times import date_columns
from dkt.data.tables.values import Missing, decoded, to_text, without
from dkt.errors import InputError, listed


@dataclass(frozen=True)
class _Labels(BatchEncoder):
    by: By
    dated: bool

    def blocks(self, batch: ArrowBatch) -> Iterator[NDArray[Any]]:
        yield self.convert(self.fields[0], batch[0])[:, None]

    def _convert(self, field: ColumnFormat, array: pa.Array) -> NDArray[Any]:
        array = decoded(without(array, self.missing))
        if field.spelling == "text":
            return np.asarray(to_text(array, self._gaps(field)), object)
        if getattr(array.type, "tz", None) and self.by.part:  # a day begins at its own midnight
            array = pc.local_timestamp(array)
        numbers = self._numbers(field, array).astype(np.float64)
        if not (self.dated and self.by.part):
            return numbers
        return self.by.labels(np.floor(numbers).astype("M8[s]"))


def _holder(table: Table, by: str, missing: Missing) -> tuple[Table, By] | None:
    """The table itself or its index, whichever holds what ``by`` names."""
    found = By.of(by, lambda name: find(name, table.columns))
    if found and found.column:
        return table, found
    if found is None:
        index, levels = table.index()
        found = By.of(by, lambda name: find(name, levels))
        return found and (index, found)
    holder, names = date_columns(table, missing, False)
    if len(names) > 1:
        raise InputError(
            f"by is a length of time, and {table.name} has several columns of dates: "
            f"{listed(names)}. Name one, as in by='{names[0]}.{by}'."
        )
    return (holder, By(names[0], by)) if names else None


def by_column(table: Table, by: Any) -> str | None:
    """The column that ``by`` names, which is not tested."""
    found = By.of(by, lambda name: find(name, table.columns)) if isinstance(by, str) else None
    return found.column if found else None


def row_dates(table: Table, missing: Missing) -> Labelling | None:
    """From the first of its columns of dates."""
    _, names = date_columns(table, missing, False)
    return table_periods(table, f"{names[0]}.{SECONDS}", missing) if names else None


def table_periods(table: Table, by: Any, missing: Missing) -> Labelling | None:
    """Of a measured table. None if it lacks what ``by`` names."""
    if not isinstance(by, str):
        return None
    if by == FILE and FILE not in table.columns:
        files = table.files()
        return by_files(*zip(*files, strict=True)) if files else None
    if (found := _holder(table, by, missing)) is None:
        return None
    holder, how = found
    name = str(how.column)
    samples = sample_columns(holder, [name], missing, partial(is_settled, holder, False))
    column = describe(holder, samples)[name]
    if column.is_calendar:
        kind = how.kind(np.zeros(1, "M8[s]"))
    else:
        how.require_no_part(table.name)
        kind = "text" if column.holds in ("text", "gaps") else "number"
    spelling = "text" if kind == "text" and not column.is_calendar else column.spelling
    field, is_csv = ColumnFormat(name, spelling, repetitive=True), bool(holder.separator)
    reading = table.name, (field,), missing, is_csv, True, 8, False, False
    source = TableSource(holder, _Labels(*reading, how, column.is_calendar), [name])
    return Labelling(source, kind, name)
