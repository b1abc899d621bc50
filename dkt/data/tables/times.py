"""Find the times of a table's rows."""

from functools import partial

from dkt.data.tables.columns import is_settled
from dkt.data.tables.encoding import BatchEncoder, ColumnFormat, TableSource
from dkt.data.tables.sampling import sample_columns
from dkt.data.tables.table import Table
from dkt.data.tables.values import Missing, family, fits, to_text
from dkt.data.times import IN_ROWS, Times
from dkt.errors import InputError, listed


def date_columns(table: Table, missing: Missing, guarded: bool) -> tuple[Table, list[str]]:
    """Those of its index if that holds dates, or else its own; and which of the two they are in.

    If ``guarded``, no row is read to find them.
    """
    index, levels = table.index()
    names = _typed(index, levels, "dates")
    if names:
        table = index
    else:
        names = _typed(table, table.columns, "dates")
        if not guarded and (text := _typed(table, table.columns, "text")):
            samples = sample_columns(table, text, missing, partial(is_settled, table, False))
            words = {name: to_text(s) for name, s in samples.items() if family(s.type) == "text"}
            spelt = {name: fits(own.drop_null(), "date") for name, own in words.items()}
            names += [name for name, fit in spelt.items() if fit.true_count > len(fit) / 2]
    return table, names


def table_times(whole: Table, missing: Missing, guarded: bool) -> Times | None:
    """From its one column of dates."""
    table, names = date_columns(whole, missing, guarded)
    if len(names) > 1:
        raise InputError(
            f"memory is a duration, and {table.name} has several columns of dates: "
            f"{listed(names)}. Make the rows' own time its only index, or {IN_ROWS}."
        )
    if not names:
        return None
    fields, is_csv = (ColumnFormat(names[0], "date"),), bool(table.separator)
    encoder = BatchEncoder(
        table.name, fields, missing, is_csv, True, 8, older=False, public=guarded
    )
    return Times(TableSource(table, encoder, names), table is not whole)


def _typed(table: Table, names: tuple[str, ...], kind: str) -> list[str]:
    return [n for n, dtype in zip(names, table.types(names), strict=True) if family(dtype) == kind]
