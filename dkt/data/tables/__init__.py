"""Open DataFrames, Parquet and CSV as sources. Importing this needs neither pandas nor Arrow."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from dkt.data.failures import require
from dkt.data.source import DataOptions, Precedent, Source
from dkt.data.tables.formats import is_table

__all__ = ["OpenedTables", "is_table", "open_tables"]


class OpenedTables(NamedTuple):
    """The tables of one call, matched to each other."""

    sources: tuple[Source, ...]
    set_aside: tuple[tuple[str, str], ...]
    """The name of each column left out, with the reason."""
    labels: tuple[Source, ...] | None
    """If ``groups`` names a column: the top 52 bits of its hashes, as float64, for each input."""
    notes: tuple[str, ...]


def open_tables(
    inputs: Mapping[str, Any],
    options: DataOptions,
    *,
    match: Literal["features", "rows", "both"],
    public: bool = False,
    robust: bool = False,
    alone: bool = True,
    lasting: bool = False,
    precedent: Precedent | None = None,
) -> OpenedTables:
    """Open each table under its argument's name, with one variable for each column.

    Columns are matched by name unless ``match`` is ``"rows"``. With ``public``, nothing that is
    decided or reported depends on a value in the tables. With ``robust``, no value sets a column
    aside. Unless they are ``alone``, the options may name what only another input has.
    """
    require("pyarrow", "tables", f"{next(iter(inputs))} is a table")
    from dkt.data.tables.matching import Purpose, match_tables

    purpose = Purpose(match, public, robust, alone, lasting, precedent or Precedent())
    return OpenedTables(*match_tables(inputs, options, purpose))
