"""Open the tables of one call, choose their columns, and match these to each other."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import dask
import pyarrow as pa

from dkt.data.source import DataOptions, Source
from dkt.data.tables.columns import (
    Column,
    describe,
    is_identifier,
    is_named_as_date,
    is_named_as_key,
)
from dkt.data.tables.csv import CsvTable
from dkt.data.tables.encoding import Encoder, Field, Labeller, TableSource
from dkt.data.tables.files import find_files
from dkt.data.tables.formats import is_frame
from dkt.data.tables.frames import DaskTable, PandasTable
from dkt.data.tables.parquet import ParquetTable
from dkt.data.tables.sampling import sample_columns
from dkt.data.tables.table import Table
from dkt.data.tables.values import family, to_text
from dkt.errors import InputError

SetAside = tuple[tuple[str, str], ...]


def match_tables(
    inputs: Mapping[str, Any],
    options: DataOptions,
    *,
    by_name: bool,
    public: bool,
    robust: bool,
    alone: bool,
) -> tuple[tuple[Source, ...], SetAside, tuple[Source, ...] | None]:
    """The sources, the columns set aside, and the sources of group labels."""
    tables = [_open(name, data, options, public) for name, data in inputs.items()]
    group = options.groups if isinstance(options.groups, str) else None
    if alone:
        _require_known(tables, options, group, by_name=by_name)
    chosen = [_choose(table, options, group) for table in tables]
    if by_name and not all(table.is_series for table in tables):
        chosen = [_align(tables[0], chosen[0], *pair) for pair in zip(tables, chosen, strict=True)]
    labels = [group and _find(group, table.columns) for table in tables]
    described = [
        _describe(table, [*names, *filter(None, [label])], public)
        for table, names, label in zip(tables, chosen, labels, strict=True)
    ]
    columns = [[found[n] for n in names] for found, names in zip(described, chosen, strict=True)]

    sources: list[Source] = []
    set_aside = [(name, "row labels") for table in tables for name in table.unnamed]
    for together in [slice(None)] if by_name else [slice(i, i + 1) for i in range(len(tables))]:
        made, left_out = _sources(tables[together], columns[together], options, public, robust)
        sources += made
        set_aside += left_out
    labelled = [
        _labels(table, found[label]) if label else None
        for table, found, label in zip(tables, described, labels, strict=True)
    ]
    # Inputs that share their rows share their labels, so one of them may hold the column.
    shared = next(filter(None, labelled), None)
    groups = tuple(source or shared for source in labelled) if shared else None
    return tuple(sources), tuple(dict.fromkeys(set_aside)), groups


def _open(name: str, data: Any, options: DataOptions, public: bool) -> Table:
    if is_frame(data):
        return DaskTable(name, data) if dask.is_dask_collection(data) else PandasTable(name, data)
    files = find_files(name, data, options.storage_options)
    by_format = {file.format: file for file in files}
    if len(by_format) > 1:
        raise InputError(
            f"{by_format['csv'].shown} is CSV, but {by_format['parquet'].shown} is Parquet. "
            "Choose one kind with a pattern, such as folder/*.parquet."
        )
    if "parquet" in by_format:
        return ParquetTable(name, files, public=public)
    if public:
        raise InputError(
            f"{name} is CSV, whose columns' types depend on its values, which a private test "
            "cannot allow. Pass a DataFrame or Parquet file with types that you chose."
        )
    return CsvTable(name, files)


def _listed(names: Any) -> list[str]:
    if names is None:
        return []
    return [str(name) for name in ([names] if isinstance(names, str | int) else names)]


def _find(name: str, columns: Sequence[str]) -> str | None:
    """The column of this name, or else the only one that differs from it in letter case alone."""
    if name in columns:
        return name
    alike = [column for column in columns if column.casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def _require_known(
    tables: Sequence[Table], options: DataOptions, group: str | None, *, by_name: bool
) -> None:
    asked = {"variables": options.variables, "exclude": options.exclude, "groups": group}
    for option, names in asked.items():
        for name in _listed(names):
            lacking = [table for table in tables if _find(name, table.columns) is None]
            if len(lacking) == len(tables) or (lacking and by_name and option != "exclude"):
                columns = lacking[0].columns
                offered = get_close_matches(name, columns, n=20, cutoff=0)
                raise InputError(
                    f"{option} names {name!r}, but {lacking[0].name} has no such column. "
                    f"Choose among its columns, such as {offered}."
                )


def _found(names: Any, table: Table) -> list[str]:
    return [found for name in _listed(names) if (found := _find(name, table.columns)) is not None]


def _choose(table: Table, options: DataOptions, group: str | None) -> list[str]:
    wanted = set(_found(options.variables, table) or table.columns)
    wanted -= {*_found(options.exclude, table), *_found(group, table)}
    if not wanted:
        raise InputError(f"{table.name} has no column to test. Check variables and exclude.")
    return [name for name in table.columns if name in wanted]


def _align(first: Table, order: list[str], table: Table, names: list[str]) -> list[str]:
    """A table's names, in the order of the first table's."""
    wanted, present = set(order), set(names)
    spare = [name for name in names if name not in wanted]
    aligned = []
    for name in order:
        found = name if name in present else _find(name, spare)
        if found is None:
            raise _unshared(name, first, table)
        if found != name:
            spare.remove(found)
        aligned.append(found)
    if spare:
        raise _unshared(spare[0], table, first)
    return aligned


def _unshared(name: str, holder: Table, other: Table) -> InputError:
    return InputError(
        f"{holder.name} has a column {name!r}, and {other.name} does not. Columns are matched "
        f"by name: rename it, or pass exclude={name!r}."
    )


def _describe(table: Table, names: list[str], public: bool) -> dict[str, Column]:
    table.measure(names)
    if table.edges[-1] == 0:
        raise InputError(f"{table.name} has no rows. Check that it was saved whole.")
    if public:
        empty = [pa.nulls(0, dtype) for dtype in table.types(names)]
        return describe(table, dict(zip(names, empty, strict=True)))
    return describe(table, sample_columns(table, names))


def _sources(
    tables: Sequence[Table],
    columns: Sequence[list[Column]],
    options: DataOptions,
    public: bool,
    robust: bool,
) -> tuple[list[Source], SetAside]:
    """Sources for tables whose columns correspond, and the columns set aside from all of them."""
    named = set(_found(options.variables, tables[0]))
    kept, set_aside = [], []
    for alike in zip(*columns, strict=True):
        name, reason = alike[0].name, None
        if name not in named and not all(table.is_series for table in tables):
            reason = _robust_reason(tables, alike) if robust else _reason(tables, alike, public)
        if reason:
            set_aside.append((name, reason))
        else:
            holds = _common_kind(tables, alike)
            kept.append([_field(column, holds) for column in alike])
    if not kept:
        listing = ", ".join(f"{name!r} ({reason})" for name, reason in set_aside[:20])
        raise InputError(
            f"Every column of {tables[0].name} was set aside: {listing}. "
            "Name those that you want tested in variables."
        )
    names = [fields[0].name for fields in kept]
    sources: list[Source] = [
        TableSource(table, _encoder(table, fields, options, public), names)
        for table, fields in zip(tables, zip(*kept, strict=True), strict=True)
    ]
    return sources, tuple(set_aside)


def _reason(tables: Sequence[Table], alike: Sequence[Column], public: bool) -> str | None:
    """Why a column is set aside, if it is."""
    if _common_kind(tables, alike) == "dates":
        return "dates"
    return "identifiers" if not public and is_identifier(alike) else None


def _robust_reason(tables: Sequence[Table], alike: Sequence[Column]) -> str | None:
    """Only a name or a stored type sets a column aside. Values can at most get it refused."""
    name = alike[0].name
    if is_named_as_date(name, tables[0].columns):
        return "dates"
    reason = "identifiers" if is_named_as_key(name) else _reason(tables, alike, public=False)
    if reason is None:
        return None
    stored = (table.types([column.name])[0] for table, column in zip(tables, alike, strict=True))
    if "dates" in map(family, stored):
        return "dates"
    raise InputError(
        f"Column {name!r} seems to hold {reason}. Corrupted rows must not decide which columns "
        f"are tested, so pass exclude={name!r}, or name it in variables."
    )


def _encoder(
    table: Table, fields: tuple[Field, ...], options: DataOptions, public: bool
) -> Encoder:
    types = table.types([field.name for field in fields if field.spelling != "levels"])
    itemsize = 4 if all(dtype == pa.float32() for dtype in types) else 8
    return Encoder(table.name, fields, public, options.nan_policy == "auto", itemsize)


def _field(column: Column, holds: str) -> Field:
    if holds != "text":
        return Field(column.name, column.spelling)
    text = to_text(column.sample)
    return Field(column.name, "levels", len(text.unique()) <= len(text) / 2)


def _common_kind(tables: Sequence[Table], alike: Sequence[Column]) -> str:
    """What a column holds in all the tables."""
    pairs = list(zip(tables, alike, strict=True))
    holders = {column.holds: table.name for table, column in pairs if column.holds != "gaps"}
    if len(holders) < 2:
        return next(iter(holders), "numbers")
    if holders.keys() == {"dates", "numbers"} and not any(c.is_calendar for c in alike):
        return "numbers"
    # Codes that happen to be all digits in one CSV are still codes.
    if holders.keys() == {"text", "numbers"} and all(
        table.separator and _is_digits(column)
        for table, column in pairs
        if column.holds == "numbers"
    ):
        return "text"
    kinds = " but ".join(f"{holds} in {name}" for holds, name in holders.items())
    raise InputError(
        f"Column {alike[0].name!r} holds {kinds}. Give it the same type in both, "
        f"or pass exclude={alike[0].name!r}."
    )


def _is_digits(column: Column) -> bool:
    return all(value.strip().isdigit() for value in column.sample.drop_null().to_pylist())


def _labels(table: Table, column: Column) -> Source:
    field = Field(column.name, "text" if column.holds in ("text", "gaps") else column.spelling)
    return TableSource(table, Labeller(table.name, (field,)), [column.name])
