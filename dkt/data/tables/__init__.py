"""Open DataFrames, Parquet and CSV as sources. Importing this needs neither pandas nor Arrow."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

from dkt.data.source import DataOptions, Source
from dkt.data.tables.formats import is_table
from dkt.errors import InputError

__all__ = ["OpenedTables", "is_table", "open_tables"]


class OpenedTables(NamedTuple):
    """The tables of one call, matched to each other."""

    sources: tuple[Source, ...]
    set_aside: tuple[tuple[str, str], ...]
    """The name of each column left out, with the reason."""
    labels: tuple[Source, ...] | None
    """If ``groups`` names a column: the top 52 bits of its hashes, as float64, for each input."""


def open_tables(
    inputs: Mapping[str, Any],
    options: DataOptions,
    *,
    match: Literal["features", "rows", "both"],
    public: bool = False,
) -> OpenedTables:
    """Open each table under its argument's name, with one variable for each column.

    Columns are matched by name unless ``match`` is ``"rows"``. With ``public``, nothing that is
    decided or reported depends on a value in the tables.
    """
    if find_spec("pyarrow") is None:
        raise InputError(
            f"{next(iter(inputs))} is a table, and reading tables needs pyarrow. "
            "Install it with: pip install pyarrow"
        )
    from dkt.data.tables.matching import match_tables

    return OpenedTables(*match_tables(inputs, options, by_name=match != "rows", public=public))
