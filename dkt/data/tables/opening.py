"""Open the tables of one call, choose their columns, and decide how each is encoded."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from difflib import get_close_matches
from functools import partial
from typing import Any, NamedTuple

import dask
import pyarrow as pa
import pyarrow.compute as pc

from dkt.data.failures import ReadError, attempt
from dkt.data.locations import is_url
from dkt.data.matching import by_name, find, order_of, other_type
from dkt.data.schema import TABLES, Purpose, Schema, as_names
from dkt.data.source import Coding, Covariate, Dates, Labelling, Source, Variable
from dkt.data.tables import file_format, find_lake, is_frame
from dkt.data.tables.columns import (
    SampledColumn,
    are_long_keys,
    common_kind,
    describe,
    has_real_epoch,
    is_settled,
    origin_of,
    vector_length,
    why_set_aside,
)
from dkt.data.tables.covariates import columns_named, table_covariates
from dkt.data.tables.csv import CsvTable
from dkt.data.tables.derived import flattened
from dkt.data.tables.encoding import BatchEncoder, ColumnFormat, Labeller, TableSource
from dkt.data.tables.files import File, find_files
from dkt.data.tables.filtering import files_that_may_match, filtered
from dkt.data.tables.frames import DaskTable, PandasTable
from dkt.data.tables.jsonl import JsonTable
from dkt.data.tables.lakes import open_lake
from dkt.data.tables.parquet import ParquetTable
from dkt.data.tables.periods import by_column, row_dates, table_periods
from dkt.data.tables.sampling import (
    HEAD_ROWS,
    Probe,
    Repeats,
    gaps_in,
    lengths_in,
    matches_in,
    sample_columns,
    spelt_gaps_in,
    survey,
)
from dkt.data.tables.streams import open_stream
from dkt.data.tables.table import Table
from dkt.data.tables.times import table_times
from dkt.data.tables.typed import IpcTable, TypedTable
from dkt.data.tables.values import GAPS, element_type, family, spans_no_gap, to_text
from dkt.data.times import Times
from dkt.errors import ColumnError, InputError, listed
from dkt.options import DataOptions

_TYPED: dict[str, type[TypedTable]] = {
    "Parquet": ParquetTable,
    "JSON": JsonTable,
    "Arrow": IpcTable,
}
_SHORT_LIST = 16
"""Lists up to this length may have it by chance in the first rows, and so are all measured."""

SetAside = tuple[tuple[str, str], ...]


class OpenedTables(NamedTuple):
    """The tables of one call, matched to each other."""

    sources: tuple[Source, ...]
    set_aside: tuple[tuple[str, str], ...]
    """The name of each column left out, with the reason."""
    labels: tuple[Source, ...] | None
    """If ``groups`` names a column: the top 52 bits of its hashes, as float64, for each input."""
    notes: tuple[str, ...]
    containers: tuple[str, ...]
    times: list[Times | None]
    """Found only if ``memory`` is a duration."""
    periods: Labelling | None = None
    """Of the first table, if it has what ``by`` names."""
    covariates: Sequence[Mapping[str, Covariate]] = ()
    dates: Sequence[Dates] = ()


def open_tables(inputs: Mapping[str, Any], options: DataOptions, purpose: Purpose) -> OpenedTables:
    """Open each table under its argument's name. A column is judged from all that share it."""
    tables = [flattened(_open(name, data, options, purpose)) for name, data in inputs.items()]
    group = options.groups if isinstance(options.groups, str) else None
    shared = purpose.match != "rows"
    if purpose.alone:
        _require_known(tables, options, group, purpose)
    by = by_column(tables[0], options.by)
    chosen = [_choose(table, options, group, by, *options.covariates) for table in tables]
    if shared:
        chosen = _paired(tables, chosen, purpose.like)
    if options.filters is not None:
        teams = [tables] if purpose.joint else [[table] for table in tables]
        tables = [t for own in teams for t in filtered(own, options.filters, options.missing or ())]
    labels = [group and find(group, table.columns) for table in tables]
    given = [columns_named(table, options.covariates) for table in tables]
    described = [
        _describe(table, [*names, *filter(None, [label, by]), *more], options, purpose)
        for table, names, label, more in zip(tables, chosen, labels, given, strict=True)
    ]
    periods = table_periods(tables[0], options.by, options.missing or ())
    if periods and periods.column:  # a length of time names no column until the rows are seen
        chosen = [[name for name in names if name != periods.column] for names in chosen]
    columns = [[found[n] for n in names] for found, names in zip(described, chosen, strict=True)]

    sources: list[Source] = []
    set_aside = [(name, "row labels") for table in tables for name in table.unnamed]
    for together in [columns] if shared else [[own] for own in columns]:
        made, left_out = _sources(together, options, purpose)
        sources += made
        set_aside += left_out
    labelled = [
        _labels(found[label], options, purpose) if label else None
        for found, label in zip(described, labels, strict=True)
    ]
    # Inputs that share their rows share their labels, so one of them may hold the column.
    held = next(filter(None, labelled), None)
    groups = tuple(source or held for source in labelled) if held else None
    notes = tuple(note for table in tables for note in table.notes)
    containers = tuple(table.container for table in tables)
    timed = isinstance(options.memory, timedelta)
    times = [
        table_times(t, options.missing or (), purpose.guarded) if timed else None for t in tables
    ]
    left_out = tuple(dict.fromkeys(set_aside))
    known = [table_covariates(t, options.covariates, options.missing or ()) for t in tables]
    dates = [partial(row_dates, table, options.missing or ()) for table in tables]
    return OpenedTables(
        tuple(sources), left_out, groups, notes, containers, times, periods, known, dates
    )


def open_covariates(name: str, data: Any, options: DataOptions) -> list[Covariate]:
    """Every column of a table."""
    table = flattened(_open(name, data, replace(options, filters=None), Purpose()))
    table.measure(table.columns)
    return list(table_covariates(table, table.columns, options.missing or ()).values())


def _open(name: str, data: Any, options: DataOptions, purpose: Purpose) -> Table:
    public, remote = purpose.public, options.storage_options

    def prune(files: list[File]) -> list[File]:
        if options.filters is None or purpose.joint:
            return files
        return files_that_may_match(name, files, options.filters, options.missing or ())

    if is_frame(data):
        is_lazy = dask.is_dask_collection(data)
        return DaskTable(name, data) if is_lazy else PandasTable(name, data, public=purpose.guarded)
    is_remote = isinstance(data, str) and is_url(data)
    try:
        lake = attempt(partial(find_lake, data, remote), name, remote=is_remote)
    except ReadError:  # listing the files meets the same failure, and reports it
        lake = None
    if lake:
        return open_lake(name, lake, remote, prune, public)
    if not isinstance(data, str | os.PathLike | list | tuple):
        return open_stream(name, data, public=public)
    files, skipped = find_files(name, data, remote)
    # A file whose name does not tell is of the same format as the others.
    by_format = {kind: file for file in files if (kind := file_format(file.path))}
    if len(by_format) > 1:
        kinds = ", but ".join(f"{file.shown} is {kind}" for kind, file in sorted(by_format.items()))
        raise InputError(f"{kinds}. Choose one kind with a pattern, such as folder/*.parquet.")
    kind = next(iter(by_format), "CSV" if files[0].path.lower().endswith(".zip") else "Parquet")
    if kind in ("CSV", "JSON") and public:
        raise InputError(
            f"{name} is {kind}, whose columns' types depend on its values, which a private test "
            "cannot allow. Pass a DataFrame or Parquet file with types that you chose."
        )
    files = prune(files)
    table = CsvTable(name, files) if kind == "CSV" else _TYPED[kind](name, files, public=public)
    if skipped:
        table.notes = (f"Skipped these files of {name}, as they are no tables: {listed(skipped)}.",)
    return table


def _require_known(
    tables: Sequence[Table], options: DataOptions, group: str | None, purpose: Purpose
) -> None:
    asked = {"variables": options.variables, "exclude": options.exclude, "groups": group}
    for option, names in asked.items():
        for name in as_names(names):
            lacking = [table for table in tables if not _found(name, table)]
            needed = purpose.match != "rows" and option != "exclude"
            if name not in purpose.known and (len(lacking) == len(tables) or (lacking and needed)):
                columns = lacking[0].columns
                offered = get_close_matches(name, columns, n=20, cutoff=0)
                raise InputError(
                    f"{option} names {name!r}, but {lacking[0].name} has no such column. "
                    f"Choose among its columns, such as {offered}."
                )


def _found(names: Any, table: Table) -> list[str]:
    """The columns of these names. A struct's stands for all of its fields."""
    known = dict.fromkeys([*table.columns, *table.structs])
    found = [own for name in as_names(names) if (own := find(name, known)) is not None]
    return [column for name in found for column in table.structs.get(name, [name])]


def _choose(table: Table, options: DataOptions, *labels: str | None) -> list[str]:
    wanted = set(_found(options.variables, table) or table.columns)
    wanted -= {*_found(options.exclude, table), *_found([*filter(None, labels)], table)}
    if not wanted:
        raise InputError(f"{table.name} has no column to test. Check variables and exclude.")
    return [name for name in table.columns if name in wanted]


def _paired(
    tables: Sequence[Table], chosen: list[list[str]], like: Schema | None
) -> list[list[str]]:
    """Each table's names in one order, so that even those to be set aside are in all of them."""
    if like is None or like.container not in TABLES:
        variables = tuple(map(Variable, chosen[0]))
        like = Schema(tables[0].container, variables, name=tables[0].name, remake=None)
    schema = replace(like, variables=tuple(v for v in like.variables if not v.gaps_of))
    return [
        [names[i] for i in order_of(names, table.name, table.container, schema)]
        if by_name(table.container, len(names), schema)
        else names
        for table, names in zip(tables, chosen, strict=True)
    ]


def _describe(
    table: Table, names: list[str], options: DataOptions, purpose: Purpose
) -> dict[str, SampledColumn]:
    names = list(dict.fromkeys(names))
    codings = [v.coding for v in purpose.earlier if v.coding and v.gaps_of]
    table.measure([*names, *(_mark(table, coding).name for coding in codings)])
    if table.edges[-1] == 0:
        raise InputError(f"{table.name} has no rows. Check that it was saved whole.")
    if purpose.public:
        empty = [pa.nulls(0, dtype) for dtype in table.types(names)]
        return describe(table, dict(zip(names, empty, strict=True)))
    settled = partial(is_settled, table, purpose.older)
    samples = sample_columns(table, names, options.missing or (), settled)
    columns = describe(table, samples, older=purpose.older)
    short = [name for name, c in columns.items() if 0 < max(c.lengths, default=0) <= _SHORT_LIST]
    short = [name for name in short if not pa.types.is_fixed_size_list(samples[name].type)]
    if short and table.edges[-1] > HEAD_ROWS and not purpose.robust:
        for name, found in zip(short, survey(table, [(n, lengths_in) for n in short]), strict=True):
            columns[name] = columns[name]._replace(lengths=frozenset(found))
    if purpose.older or not table.has_leading_zeros or table.edges[-1] <= HEAD_ROWS:
        return columns
    digits = [name for name, c in columns.items() if c.holds == "numbers" and c.may_be_codes]
    probe = partial(matches_in, r"^0\d+$", options.missing or ())
    for name, codes in zip(digits, survey(table, [(n, probe) for n in digits]), strict=True):
        if codes:
            columns[name] = columns[name]._replace(holds="text")
    return columns


def _sources(
    columns: Sequence[list[SampledColumn]], options: DataOptions, purpose: Purpose
) -> tuple[list[Source], SetAside]:
    """Sources for tables whose columns correspond, and the columns set aside from all of them."""
    tables = [own[0].table for own in columns]
    named, like = set(_found(options.variables, tables[0])), purpose.like
    earlier = {variable.name: variable for variable in purpose.earlier}
    are_series = all(table.container == "series" for table in tables)
    # An array or a model beside the tables would know nothing of an origin or a further column.
    compared = purpose.alone and purpose.match == "features" and len(tables) + purpose.lasting > 1
    older = purpose.older
    spelt = Coding(spelt_gaps=older or any(table.separator for table in tables))
    pairs = {alike[0].name: alike for alike in zip(*columns, strict=True)}
    known = {name: earlier[found] for name in pairs if (found := find(name, earlier))}
    if len(earlier) == len(pairs) == 1:
        known = dict(zip(pairs, earlier.values(), strict=True))
    reasons = {
        name: reason
        for name, alike in pairs.items()
        if not (name in known or name in named or are_series)
        and (reason := why_set_aside(alike, robust=purpose.robust, older=older))
    }
    gaps = {
        name: spelt._replace(
            gaps_of=name,
            dated=why == "dates" and (purpose.guarded or not any(map(has_real_epoch, pairs[name]))),
        )
        for name, why in reasons.items()
        if compared and not (like or older)
    }
    later = _Later(set(), set(), defaultdict(set))
    if not (purpose.guarded or older):
        # Only beside CSV, now or later, does it matter which words for gaps are levels.
        meets_csv = purpose.lasting or spelt.spelt_gaps
        texts = [name for name in pairs if meets_csv and name not in known]
        sought = {} if purpose.lasting else gaps
        for own in columns:
            later.read(dict(zip(pairs, own, strict=True)), reasons, sought, texts, options, purpose)
    set_aside = [(name, why) for name, why in reasons.items() if name not in later.repeating]
    kept = {}
    for name, alike in pairs.items():
        if variable := known.get(name):
            coding = variable.coding or Coding(spelt_gaps=older)
            origin = int(variable.origin[0]) if variable.coding and variable.origin else 0
            if like and alike[0].is_calendar and not (name in named or are_series):
                holds = "text" if variable.span > 1 else "numbers"
                raise other_type(name, {holds: like.name, "dates": tables[0].name}, like)
            was_text, length = variable.span > 1, variable.width * bool(variable.shape)
            kept[name] = _fields(alike, coding, origin, older, was_text, length)
        elif name in reasons and name not in later.repeating:
            continue
        elif purpose.guarded or older:
            kept[name] = _fields(alike, spelt, 0, older)
        else:
            origin = origin_of(alike) if compared or purpose.match == "rows" else 0
            keys = bool(origin) and are_long_keys(alike, origin)
            literal = sorted(later.literal[name].union(_literal(alike, purpose.lasting)))
            kept[name] = _fields(alike, spelt._replace(literal=literal, keys=keys), origin, older)
    if not kept:
        listing = ", ".join(f"{name!r} ({reason})" for name, reason in set_aside[:20])
        raise InputError(
            f"Every column of {tables[0].name} was set aside: {listing}. "
            "Name those that you want tested in variables."
        )
    always = purpose.lasting or purpose.guarded
    marks = {v.name: v.coding for v in purpose.earlier if v.coding and v.gaps_of} | {
        f"{name} (gaps)": coding
        for name, coding in gaps.items()
        if name not in kept and (always or name in later.gappy)
    }
    sources: list[Source] = []
    for table, fields in zip(tables, zip(*kept.values(), strict=True), strict=True):
        fields += _marks(table, [*marks.values()], options, purpose)
        encoder = _encoder(BatchEncoder, table, fields, options, purpose)
        sources.append(TableSource(table, encoder, [*kept, *marks]))
    return sources, tuple(set_aside)


def _mark(table: Table, coding: Coding) -> ColumnFormat:
    """The field that marks the gaps of a column that is set aside."""
    if (found := find(name := str(coding.gaps_of), table.columns)) is None:
        raise ColumnError(
            f"{table.name} has no column {name!r}, which is set aside, but has its gaps tested. "
            f"Add it, or make the sketch or test again with exclude={name!r}.",
            "lost",
            [name],
        )
    return ColumnFormat(found, "gaps", coding)


def _marks(
    table: Table, codings: Sequence[Coding], options: DataOptions, purpose: Purpose
) -> tuple[ColumnFormat, ...]:
    """The same for several. A column need not be read if metadata show that it has no gap."""
    fields = [_mark(table, coding) for coding in codings]
    shown = {} if purpose.guarded else _gaps_shown(table, fields, options, purpose)
    return tuple(f._replace(spelling="zeros") if shown.get(f.name) is False else f for f in fields)


def _gaps_shown(
    table: Table, marks: Sequence[ColumnFormat], options: DataOptions, purpose: Purpose
) -> dict[str, bool]:
    """Whether each column has a gap, where metadata tell."""
    ends = table.extremes([f.name for f in marks]) if marks and not options.missing else {}
    convert = _encoder(BatchEncoder, table, (), options, purpose).convert
    shown = {}
    for field in (field for field in marks if field.name in ends):
        has_gap, is_whole = convert(field, ends[field.name]).any(), field.name in table.keys
        if has_gap or is_whole or spans_no_gap(ends[field.name], field.coding.dated):
            shown[field.name] = bool(has_gap)
    return shown


class _Later(NamedTuple):
    """What the rows beyond the first show of each column, under its name in the first table."""

    gappy: set[str]
    repeating: set[str]
    """Those that seemed to be identifiers, and are not."""
    literal: dict[str, set[str]]

    def read(
        self,
        columns: Mapping[str, SampledColumn],
        reasons: Mapping[str, str],
        gaps: Mapping[str, Coding],
        texts: Sequence[str],
        options: DataOptions,
        purpose: Purpose,
    ) -> None:
        """Ask all that is still open of one table in one pass, or in none if its metadata tell."""
        table, missing = next(iter(columns.values())).table, options.missing or ()
        convert = _encoder(BatchEncoder, table, (), options, purpose).convert
        sought = {name: _mark(table, c) for name, c in gaps.items() if name not in self.gappy}
        shown = _gaps_shown(table, [*sought.values()], options, purpose)
        probes: dict[tuple[str, str], Probe] = {}
        for name, field in sought.items():
            if field.name not in shown:
                probes[name, "gaps"] = partial(gaps_in, partial(convert, field))
            elif shown[field.name]:
                self.gappy.add(name)
        for name, column in columns.items() if table.edges[-1] > HEAD_ROWS else ():
            if reasons.get(name) == "identifiers":
                probes[name, "repeats"] = Repeats.of(table, column.holds == "numbers", missing)
            elif name in texts and column.holds in ("text", "gaps") and not table.separator:
                probes[name, "words"] = partial(spelt_gaps_in, missing)
        answers = survey(table, [(columns[name].name, p) for (name, _), p in probes.items()])
        for ((name, question), probe), found in zip(probes.items(), answers, strict=True):
            if question == "words":
                self.literal[name].update(found)
            elif isinstance(probe, Repeats):
                if probe.total(found) > columns[name].tolerance:
                    self.repeating.add(name)
            elif found:
                self.gappy.add(name)


def _literal(alike: Sequence[SampledColumn], lasting: bool) -> list[str]:
    """CSV cannot tell the text NA from a gap. Nor does a table beside it, unless it holds that.

    A sketch cannot be read again by CSV's rule, so it also keeps "" if it has that and no null.
    """
    texts = [c.sample for c in alike if family(c.sample.type) == "text" and not c.table.separator]
    words = pa.array(GAPS if lasting and not any(t.null_count for t in texts) else GAPS[1:])
    return sorted({word for t in texts for word in t.filter(pc.is_in(t, words)).to_pylist()})


def _fields(
    alike: Sequence[SampledColumn],
    coding: Coding,
    origin: int,
    older: bool,
    was_text: bool | None = None,
    length: int = 0,
) -> list[ColumnFormat]:
    """How each table encodes a column. One of gaps alone is a vector if it had a ``length``."""
    if any(c.holds == "lists" for c in alike) or (length and alike[0].holds == "gaps"):
        length = vector_length(alike, length)
        return [ColumnFormat(c.name, "vector", coding, length=length) for c in alike]
    if was_text and all(column.may_be_codes for column in alike):
        is_text = True
    elif was_text is None and all(column.holds == "gaps" for column in alike):
        # Some signs for gaps count as levels.
        spelt = [column for column in alike if family(column.sample.type) == "text"]
        texts = [to_text(c.sample, GAPS if c.table.separator else ()) for c in spelt]
        is_text = any(text.null_count < len(text) for text in texts)
    else:
        is_text = coding.keys or common_kind(alike) == "text"
    if is_text:
        repeats = [len(to_text(c.sample).unique()) <= len(c.sample) / 2 for c in alike]
        words = [c.few_words if c.holds == "text" and not older else () for c in alike]
        each = zip(alike, repeats, words, strict=True)
        return [ColumnFormat(c.name, "levels", coding, r, words=w) for c, r, w in each]
    return [ColumnFormat(column.name, column.spelling, coding, origin=origin) for column in alike]


def _encoder(
    kind: type[BatchEncoder],
    table: Table,
    fields: tuple[ColumnFormat, ...],
    options: DataOptions,
    purpose: Purpose,
) -> BatchEncoder:
    types = table.types([f.name for f in fields if f.spelling not in ("levels", "gaps", "zeros")])
    return kind(
        table.name,
        fields,
        options.missing or (),
        is_csv=bool(table.separator),
        gaps_are_levels=options.nan_policy == "auto",
        itemsize=4
        if kind is BatchEncoder and all(element_type(t) == pa.float32() for t in types)
        else 8,
        older=purpose.older,
        public=purpose.public,
    )


def _labels(column: SampledColumn, options: DataOptions, purpose: Purpose) -> Source:
    if column.holds == "lists":
        raise InputError(
            f"groups names {column.name!r}, which holds lists. Name a column of labels."
        )
    field = ColumnFormat(
        column.name, "text" if column.holds in ("text", "gaps") else column.spelling
    )
    labeller = _encoder(Labeller, column.table, (field,), options, purpose)
    return TableSource(column.table, labeller, [column.name])
