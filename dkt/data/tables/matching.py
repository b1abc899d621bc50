"""Open the tables of one call, choose their columns, and match these to each other."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from typing import Any, NamedTuple

import dask
import pyarrow as pa
import pyarrow.compute as pc

from dkt.data.choosing import as_names, listed
from dkt.data.source import Coding, DataOptions, Precedent, Source, Variable
from dkt.data.tables.columns import (
    Column,
    are_long_keys,
    describe,
    has_real_epoch,
    is_identifier,
    is_named_as_date,
    is_named_as_key,
    is_settled,
    origin_of,
)
from dkt.data.tables.csv import CsvTable
from dkt.data.tables.encoding import Encoder, Field, Labeller, TableSource
from dkt.data.tables.files import find_files
from dkt.data.tables.formats import file_format, is_frame
from dkt.data.tables.frames import DaskTable, PandasTable, from_arrow
from dkt.data.tables.parquet import ParquetTable
from dkt.data.tables.sampling import find_any, sample_columns
from dkt.data.tables.spelling import GAPS
from dkt.data.tables.table import Table
from dkt.data.tables.values import family, to_text
from dkt.errors import InputError

SetAside = tuple[tuple[str, str], ...]


class Purpose(NamedTuple):
    """What the tables are opened for. `open_inputs` says what each field means."""

    match: str
    public: bool
    robust: bool
    alone: bool
    lasting: bool
    precedent: Precedent


def match_tables(
    inputs: Mapping[str, Any], options: DataOptions, purpose: Purpose
) -> tuple[tuple[Source, ...], SetAside, tuple[Source, ...] | None, tuple[str, ...]]:
    """The sources, the columns set aside, the sources of group labels, and any notes."""
    tables = [_open(name, data, options, purpose.public) for name, data in inputs.items()]
    group = options.groups if isinstance(options.groups, str) else None
    by_name = purpose.match != "rows"
    if purpose.alone:
        _require_known(tables, options, group, by_name=by_name)
    chosen = [_choose(table, options, group) for table in tables]
    if by_name and not all(table.is_series for table in tables):
        chosen = [_align(tables[0], chosen[0], *pair) for pair in zip(tables, chosen, strict=True)]
    labels = [group and _find(group, table.columns) for table in tables]
    described = [
        _describe(table, [*names, *filter(None, [label])], options, purpose)
        for table, names, label in zip(tables, chosen, labels, strict=True)
    ]
    columns = [[found[n] for n in names] for found, names in zip(described, chosen, strict=True)]

    sources: list[Source] = []
    set_aside = [(name, "row labels") for table in tables for name in table.unnamed]
    for together in [slice(None)] if by_name else [slice(i, i + 1) for i in range(len(tables))]:
        made, left_out = _sources(tables[together], columns[together], options, purpose)
        sources += made
        set_aside += left_out
    labelled = [
        _labels(table, found[label], options) if label else None
        for table, found, label in zip(tables, described, labels, strict=True)
    ]
    # Inputs that share their rows share their labels, so one of them may hold the column.
    shared = next(filter(None, labelled), None)
    groups = tuple(source or shared for source in labelled) if shared else None
    notes = tuple(note for table in tables for note in table.notes)
    return tuple(sources), tuple(dict.fromkeys(set_aside)), groups, notes


def _open(name: str, data: Any, options: DataOptions, public: bool) -> Table:
    if is_frame(data):
        return DaskTable(name, data) if dask.is_dask_collection(data) else PandasTable(name, data)
    if not isinstance(data, str | os.PathLike | list | tuple):
        return PandasTable(name, from_arrow(name, data))
    files, skipped = find_files(name, data, options.storage_options)
    # A file whose name does not tell is of the same format as the others.
    by_format = {kind: file for file in files if (kind := file_format(file.path))}
    if len(by_format) > 1:
        raise InputError(
            f"{by_format['csv'].shown} is CSV, but {by_format['parquet'].shown} is Parquet. "
            "Choose one kind with a pattern, such as folder/*.parquet."
        )
    is_csv = "csv" in by_format or files[0].path.lower().endswith(".zip")
    if is_csv and public:
        raise InputError(
            f"{name} is CSV, whose columns' types depend on its values, which a private test "
            "cannot allow. Pass a DataFrame or Parquet file with types that you chose."
        )
    table = CsvTable(name, files) if is_csv else ParquetTable(name, files, public=public)
    if skipped:
        table.notes = (f"Skipped these files of {name}, as they are no tables: {listed(skipped)}.",)
    return table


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
        for name in as_names(names):
            lacking = [table for table in tables if _find(name, table.columns) is None]
            if len(lacking) == len(tables) or (lacking and by_name and option != "exclude"):
                columns = lacking[0].columns
                offered = get_close_matches(name, columns, n=20, cutoff=0)
                raise InputError(
                    f"{option} names {name!r}, but {lacking[0].name} has no such column. "
                    f"Choose among its columns, such as {offered}."
                )


def _found(names: Any, table: Table) -> list[str]:
    return [found for name in as_names(names) if (found := _find(name, table.columns)) is not None]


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


def _describe(
    table: Table, names: list[str], options: DataOptions, purpose: Purpose
) -> dict[str, Column]:
    table.measure([*names, *(_marked(table, v) for v in purpose.precedent.variables if v.gaps_of)])
    if table.edges[-1] == 0:
        raise InputError(f"{table.name} has no rows. Check that it was saved whole.")
    if purpose.public:
        empty = [pa.nulls(0, dtype) for dtype in table.types(names)]
        return describe(table, dict(zip(names, empty, strict=True)))
    settled = partial(is_settled, table, purpose.precedent.older)
    samples = sample_columns(table, names, options.missing or (), settled)
    return describe(table, samples, older=purpose.precedent.older)


def _marked(table: Table, variable: Variable) -> str:
    """The column whose gaps a variable marks."""
    if (found := _find(name := str(variable.gaps_of), table.columns)) is None:
        raise InputError(
            f"{table.name} has no column {name!r}, which is set aside, but has its gaps tested. "
            f"Add it, or make the sketch or test again with exclude={name!r}."
        )
    return found


def _sources(
    tables: Sequence[Table], columns: Sequence[list[Column]], options: DataOptions, purpose: Purpose
) -> tuple[list[Source], SetAside]:
    """Sources for tables whose columns correspond, and the columns set aside from all of them."""
    named, earlier = set(_found(options.variables, tables[0])), purpose.precedent.variables
    like = {variable.name: variable for variable in earlier}
    are_series = all(table.is_series for table in tables)
    guarded = purpose.public or purpose.robust
    kept, set_aside, marks = {}, [], {}
    for alike in zip(*columns, strict=True):
        name, reason = alike[0].name, None
        known = (
            earlier[0]
            if len(like) == len(columns[0]) == 1
            else like.get(_find(name, [*like]) or "")
        )
        if name not in named and not are_series and not known:
            reason = (
                _robust_reason(tables, alike)
                if purpose.robust
                else _reason(tables, alike, purpose.public)
            )
        if not reason:
            kept[name] = _fields(tables, alike, known, *_coding(tables, alike, known, purpose))
            continue
        set_aside.append((name, reason))
        dated = reason == "dates" and (guarded or not any(map(has_real_epoch, alike)))
        coding = Coding(spelt_gaps=_has_csv(tables), gaps_of=name, dated=dated)
        marks[f"{name} (gaps)"] = [Field(c.name, "gaps", coding, dated) for c in alike]
    if not kept:
        listing = ", ".join(f"{name!r} ({reason})" for name, reason in set_aside[:20])
        raise InputError(
            f"Every column of {tables[0].name} was set aside: {listing}. "
            "Name those that you want tested in variables."
        )
    encoders = [
        Encoder(
            t.name,
            (),
            options.missing or (),
            bool(t.separator),
            purpose.precedent.older,
            purpose.public,
        )
        for t in tables
    ]
    if like:
        for v in earlier:
            if v.coding and v.gaps_of:
                kept[v.name] = [
                    Field(_marked(t, v), "gaps", v.coding, v.coding.dated) for t in tables
                ]
    elif marks and _are_compared(tables, purpose):
        kept |= marks if purpose.lasting or guarded else _with_gaps(tables, encoders, marks)
    sources: list[Source] = []
    for table, encoder, fields in zip(
        tables, encoders, zip(*kept.values(), strict=True), strict=True
    ):
        types = table.types([f.name for f in fields if f.spelling not in ("levels", "gaps")])
        encoder = replace(
            encoder,
            fields=fields,
            gaps_are_levels=options.nan_policy == "auto",
            itemsize=4 if all(dtype == pa.float32() for dtype in types) else 8,
        )
        sources.append(TableSource(table, encoder, list(kept)))
    return sources, tuple(set_aside)


def _with_gaps(
    tables: Sequence[Table], encoders: Sequence[Encoder], marks: Mapping[str, list[Field]]
) -> dict[str, list[Field]]:
    """Those marks of gaps that are not zero throughout every table."""
    found: set[str] = set()
    for i, (table, encoder) in enumerate(zip(tables, encoders, strict=True)):
        fields = {name: marks[name][i] for name in marks if name not in found}
        gappy = find_any(table, {f.name: partial(encoder.convert, f) for f in fields.values()})
        found |= {name for name, field in fields.items() if field.name in gappy}
    return {name: fields for name, fields in marks.items() if name in found}


def _has_csv(tables: Sequence[Table]) -> bool:
    return any(table.separator for table in tables)


def _coding(
    tables: Sequence[Table], alike: Sequence[Column], known: Variable | None, purpose: Purpose
) -> tuple[Coding, int]:
    """A column's coding and origin: those of a ``known`` variable, or as the samples suggest."""
    if known:
        coding = known.coding or Coding(spelt_gaps=purpose.precedent.older)
        return coding, int(known.origin[0]) if known.coding and known.origin else 0
    if purpose.public or purpose.robust:
        return Coding(spelt_gaps=_has_csv(tables)), 0
    # CSV cannot tell the text NA from a gap. Nor does a table beside it, unless it holds that text.
    literal = {
        word
        for table, column in zip(tables, alike, strict=True)
        if family(column.sample.type) == "text" and not table.separator
        for word in column.sample.filter(pc.is_in(column.sample, pa.array(GAPS[1:]))).to_pylist()
    }
    origin = origin_of(alike) if purpose.match == "rows" or _are_compared(tables, purpose) else 0
    keys = bool(origin) and are_long_keys(alike, origin)
    return Coding(_has_csv(tables), tuple(sorted(literal)), keys), origin


def _are_compared(tables: Sequence[Table], purpose: Purpose) -> bool:
    """Whether only tables meet these. An array or a model knows of no origin or further column."""
    return purpose.alone and purpose.match == "features" and (len(tables) > 1 or purpose.lasting)


def _fields(
    tables: Sequence[Table],
    alike: Sequence[Column],
    known: Variable | None,
    coding: Coding,
    origin: int,
) -> list[Field]:
    """How each table encodes a column."""
    if all(column.holds == "gaps" for column in alike):
        is_text = known.span > 1 if known else any(map(_has_words, tables, alike))
    else:
        are_codes = known and known.span > 1 and all(map(_may_be_codes, tables, alike))
        is_text = coding.keys or bool(are_codes) or _common_kind(tables, alike) == "text"
    if is_text:
        texts = [to_text(column.sample) for column in alike]
        repeats = [len(text.unique()) <= len(text) / 2 for text in texts]
        return [Field(c.name, "levels", coding, r) for c, r in zip(alike, repeats, strict=True)]
    if known and known.span > 1:
        raise InputError(
            f"Column {known.name!r} holds {alike[-1].holds} in {tables[-1].name}, but was tested "
            "as text. Give it the same type."
        )
    return [Field(column.name, column.spelling, coding, origin=origin) for column in alike]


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


def _has_words(table: Table, column: Column) -> bool:
    """Whether a column with nothing but signs for gaps has some that count as levels."""
    text = to_text(column.sample, GAPS if table.separator else ())
    return family(column.sample.type) == "text" and text.null_count < len(text)


def _common_kind(tables: Sequence[Table], alike: Sequence[Column]) -> str:
    """What a column holds in all the tables."""
    pairs = list(zip(tables, alike, strict=True))
    holders = {column.holds: table.name for table, column in pairs if column.holds != "gaps"}
    if len(holders) < 2:
        return next(iter(holders), "numbers")
    if holders.keys() == {"dates", "numbers"} and not any(c.is_calendar for c in alike):
        return "numbers"
    if holders.keys() == {"text", "numbers"} and all(map(_may_be_codes, tables, alike)):
        return "text"
    kinds = " but ".join(f"{holds} in {name}" for holds, name in holders.items())
    raise InputError(
        f"Column {alike[0].name!r} holds {kinds}. Give it the same type in both, "
        f"or pass exclude={alike[0].name!r}."
    )


def _may_be_codes(table: Table, column: Column) -> bool:
    """Codes that happen to be all digits in one CSV are still codes."""
    if column.holds != "numbers" or not table.is_untyped(column.name):
        return column.holds in ("text", "gaps")
    return all(map(str.isdigit, to_text(column.sample).drop_null().to_pylist()))


def _labels(table: Table, column: Column, options: DataOptions) -> Source:
    field = Field(column.name, "text" if column.holds in ("text", "gaps") else column.spelling)
    labeller = Labeller(table.name, (field,), options.missing or (), bool(table.separator))
    return TableSource(table, labeller, [column.name])
