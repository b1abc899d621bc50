"""Covariates that a table's columns or its index hold."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkt.data.covariates import UNNAMED, covariate_of, date_columns, label_column, no_dates, split
from dkt.data.matching import find
from dkt.data.source import Covariate
from dkt.data.tables.columns import describe, is_settled
from dkt.data.tables.encoding import BatchEncoder, ColumnFormat, TableSource
from dkt.data.tables.sampling import sample_columns
from dkt.data.tables.table import ArrowBatch, Table
from dkt.data.tables.values import Missing, decoded


@dataclass(frozen=True)
class _Values(BatchEncoder):
    part: str

    def blocks(self, batch: ArrowBatch) -> Iterator[NDArray[Any]]:
        (field,), (array,) = self.fields, batch
        if field.spelling == "levels":
            yield label_column(self.convert(field, array))[:, None]
        elif not self.part:
            yield np.ascontiguousarray(self.convert(field, array), np.float64)[:, None]
        else:
            if getattr((array := decoded(array)).type, "tz", None):  # the clock on the wall
                array = pc.local_timestamp(array)
            yield date_columns(self.part, np.floor(self.convert(field, array)).astype("M8[s]"))


def columns_named(table: Table, names: Iterable[str]) -> list[str]:
    """The columns that these names refer to, whole or in part."""
    found = (split(name, partial(find, columns=table.columns)) for name in names)
    return [own[0] for own in found if own]


def table_covariates(whole: Table, names: Iterable[str], missing: Missing) -> dict[str, Covariate]:
    """Those that a measured table holds."""
    found = {}
    for name in names:
        table, columns = (whole, whole.columns) if columns_named(whole, [name]) else whole.index()
        lookup = (
            dict.fromkeys(UNNAMED, "0").get if table is not whole and columns == ("0",) else None
        )
        if (named := split(name, lookup or partial(find, columns=columns))) is None:
            continue
        own, part = named
        samples = sample_columns(table, [own], missing, partial(is_settled, table, False))
        column = describe(table, samples)[own]
        if part and not column.is_calendar:
            raise no_dates(name, whole.name)
        is_text = column.holds == "text"
        field = ColumnFormat(own, "levels" if is_text else column.spelling, repetitive=is_text)
        reading = whole.name, (field,), missing, bool(table.separator), True, 8, False, False
        labels = TableSource(table, BatchEncoder(*reading), [own]) if is_text else None
        values = TableSource(table, _Values(*reading, part), [own])
        found[name] = covariate_of(name, values, part, labels)
    return found
