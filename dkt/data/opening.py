"""Open the inputs of one call and match them to each other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dkt.data.arranging import check_limits, other_units
from dkt.data.arrays import Opened, open_arrays
from dkt.data.choosing import listed
from dkt.data.combining import (
    Transformed,
    select_columns,
    select_rows,
    side_by_side,
    take_columns,
)
from dkt.data.fields import is_text
from dkt.data.grouping import check_lengths, encode_groups, open_labels
from dkt.data.omitting import Mask, complete_rows, keep_rows, rows_where
from dkt.data.origins import count_from_origins
from dkt.data.precision import at_one_precision
from dkt.data.source import Inputs, Precedent, Source, Variable
from dkt.data.tables import is_table, open_tables
from dkt.data.times import IN_ROWS, rows_spanned
from dkt.errors import InputError
from dkt.options import DataOptions

__all__ = ["open_inputs", "select_columns", "select_rows"]

Match = Literal["features", "rows", "both"]


def open_inputs(
    inputs: Mapping[str, Any],
    options: DataOptions,
    *,
    match: Match,
    paired: bool = False,
    public: bool = False,
    robust: bool = False,
    exact: bool = False,
    lasting: bool = False,
    precedent: Precedent | None = None,
) -> Inputs:
    """Open each input, under its argument's name.

    Parameters
    ----------
    inputs : mapping
        Arrays, labelled arrays, tables, stores, paths or URLs.
    options : DataOptions
        How to read them.
    match : {"features", "rows", "both"}
        What they must share: their features (MMD), their rows (HSIC), or both (KSD).
    paired : bool
        Whether their rows go together, so that a row left out of one is left out of all.
    public : bool
        Whether decisions, notes and errors must depend on metadata alone, as privacy requires.
    robust : bool
        Whether only names and stored types may set a column aside, as some rows are corrupted.
    exact : bool
        Whether each sample keeps its precision beside a coarser one.
    lasting : bool
        Whether later inputs will be compared with these, as with a sketch.
    precedent : Precedent, optional
        How the input of a sketch or of an earlier test was read.

    Examples
    --------
    >>> x = np.array([[1.0, 2.0], [np.nan, 4.0], [5.0, 6.0]])
    >>> opened = open_inputs({"x": x}, DataOptions(nan_policy="omit"), match="features")
    >>> opened.sources[0].n_rows, opened.notes
    (2, ('Omitted 1 of the 3 rows of x, which had gaps.',))
    """
    _check_policies(options, public)
    precedent = precedent or Precedent()
    opened = _open_all(inputs, options, match, public, robust, lasting, precedent)
    sources = [each.source for each in opened]
    joint = paired or match != "features"
    _check_shapes(sources, match, joint)
    labels = _labels(opened, options, joint)
    notes = list(dict.fromkeys(note for each in opened for note in each.notes))
    for source in sources[1:] if match == "features" else ():
        both = f"{sources[0].name} and {source.name}"
        notes += other_units(sources[0].variables, source.variables, both)

    memory = options.memory
    if isinstance(memory, timedelta):
        memory = _in_rows(memory, opened, joint or bool(precedent.variables), public or robust)
        notes.append(f"The stated memory spans up to {memory:,} rows.")
        if precedent.variables:
            notes.append("A sketch keeps no times, so its rows were taken to lie no closer.")

    if not (public or robust):
        free = match == "rows" or (match == "features" and (len(sources) > 1 or lasting))
        rests = [each.remainders for each in opened]
        for team in [[i] for i in range(len(rests))] if match == "rows" else [range(len(rests))]:
            notes += count_from_origins(team, sources, rests, precedent.variables, free)
    if "omit" in (options.absent_chunks, options.nan_policy):
        everyone = list(range(len(sources)))
        for team in [everyone] if joint else [[index] for index in everyone]:
            notes += _omit(team, opened, sources, labels, options)
    if match == "features" and not exact:
        sources = at_one_precision(sources)
    return Inputs(
        tuple(sources),
        encode_groups(labels, public=public) if labels else None,
        tuple(dict.fromkeys([item for each in opened for item in each.set_aside])),
        tuple(notes),
        opened[0].row_dims,
        memory,
    )


def _in_rows(duration: timedelta, opened: Sequence[Opened], shared: bool, guarded: bool) -> int:
    """The most rows that a duration spans. If times are ``shared``, one input may hold them."""
    timed = [each.times for each in opened if each.times]
    if not timed or (len(timed) < len(opened) and not shared):
        name = [each.source.name for each in opened if not each.times][-1]
        raise InputError(
            f"memory is a duration, but the rows of {name} have no times. Give it a coordinate of "
            f"dates, a DatetimeIndex or a column of dates, or {IN_ROWS}."
        )
    for times in timed:
        if guarded and not times.is_index:
            raise InputError(
                f"The dates in {times.seconds.name} are part of its rows, which must not decide "
                f"how a private or robust test is laid out. Instead, {IN_ROWS}."
            )
    return max(rows_spanned(times.seconds, duration) for times in timed)


def _check_policies(options: DataOptions, public: bool) -> None:
    for option in ("nan_policy", "absent_chunks"):
        if public and getattr(options, option) == "omit":
            raise InputError(
                f'{option}="omit" would let the number of rows depend on the private values. '
                'Use "auto".'
            )


def _open_all(
    inputs: Mapping[str, Any],
    options: DataOptions,
    match: Match,
    public: bool,
    robust: bool,
    lasting: bool,
    precedent: Precedent,
) -> list[Opened]:
    remote = options.storage_options or {}
    tables = {name: data for name, data in inputs.items() if is_table(data, remote)}
    arrays = {name: data for name, data in inputs.items() if name not in tables}
    opened = (
        open_arrays(
            arrays, options, match=match, alone=not tables, public=public, precedent=precedent
        )
        if arrays
        else {}
    )
    if tables:
        found = open_tables(
            tables,
            options,
            match=match,
            public=public,
            robust=robust,
            alone=not arrays,
            lasting=lasting,
            precedent=precedent,
        )
        labels = found.labels or [None] * len(tables)
        for name, source, label, times in zip(
            tables, found.sources, labels, found.times, strict=True
        ):
            opened[name] = Opened(source, label, True, found.set_aside, found.notes, times=times)
    ordered = [opened[name] for name in inputs]
    if arrays and match != "rows":
        return [ordered[0], *(_in_order_of(each, ordered[0]) for each in ordered[1:])]
    return ordered


def _in_order_of(opened: Opened, model: Opened) -> Opened:
    """Match a table's columns, a Dataset's variables and an array's labels by name."""
    ours, theirs = _named_columns(opened), _named_columns(model)
    names, wanted = [v.name for v in ours], [v.name for v in theirs]
    labelled = [len(each.source.variables) == 1 for each in (opened, model)]
    if min(len(ours), len(theirs)) < 2 or names == wanted or all(labelled):
        return opened
    if any(labelled) and set(names).isdisjoint(wanted):
        return opened  # the labels are no names of columns
    if set(names) != set(wanted):
        raise InputError(
            f"Only one of {model.source.name} and {opened.source.name} has "
            f"{listed(sorted(set(names) ^ set(wanted)))}. "
            "Use variables or exclude to test what they share."
        )
    edges = np.cumsum([0, *(variable.width for variable in ours)])
    order = [names.index(name) for name in wanted]
    columns = np.concatenate([np.arange(edges[i], edges[i + 1]) for i in order])
    variables = tuple(ours[i] for i in order)
    ordered = partial(Transformed, function=partial(take_columns, columns), variables=variables)
    remainders = opened.remainders and ordered(opened.remainders)
    return opened._replace(source=ordered(opened.source), remainders=remainders)


def _named_columns(opened: Opened) -> tuple[Variable, ...]:
    """The variables; or, for one array, the text labels along its one dimension of features."""
    first, *rest = opened.source.variables
    if not rest and len(first.dims) == 1 and first.dims[0] in first.coords:
        labels = first.coords[first.dims[0]][1]
        if is_text(labels.dtype) and len(set(labels)) == len(labels):
            return tuple(
                replace(first, name=str(label), dims=(), shape=(), coords={}) for label in labels
            )
    return opened.source.variables if opened.named else ()


def _check_shapes(sources: Sequence[Source], match: Match, joint: bool) -> None:
    first = sources[0]
    for source in sources:
        check_limits(source.name, source.n_rows, source.width)
        if match != "rows" and source.width != first.width:
            raise InputError(
                f"{first.name} has {first.width:,} numeric columns and {source.name} has "
                f"{source.width:,}. Give them the same features."
            )
        if joint and source.n_rows != first.n_rows:
            raise InputError(
                f"{first.name} has {first.n_rows:,} rows and {source.name} has "
                f"{source.n_rows:,}. Their rows go together, so give them the same number."
            )


def _labels(opened: Sequence[Opened], options: DataOptions, joint: bool) -> list[Source]:
    if options.groups is None:
        return []
    sources = [each.source for each in opened]
    if not isinstance(options.groups, str):
        return open_labels(options, sources)
    # Inputs whose rows go together need the labels only once.
    shared = next((each.labels for each in opened if each.labels and joint), None)
    labels = []
    for each in opened:
        label = each.labels or shared
        if label is None:
            raise InputError(
                f"groups names {options.groups!r}, but {each.source.name} has no such column, "
                "coordinate or variable. Check the name, or give the labels as an array."
            )
        labels.append(label)
    check_lengths(labels, sources)
    return labels


def _omit(
    team: list[int],
    opened: Sequence[Opened],
    sources: list[Source],
    labels: list[Source],
    options: DataOptions,
) -> list[str]:
    """Leave the same rows out of the ``team`` of sources and of their labels, in place."""
    name, notes = " and ".join(sources[index].name for index in team), []

    def keep(masks: list[Mask], why: str, checked: bool = False) -> None:
        total, kept = sum(mask.size for mask in masks), sum(mask.total for mask in masks)
        if not kept:
            raise InputError(f'Every row of {name} {why}, so "omit" leaves none. Use "auto".')
        if kept < total:
            notes.append(f"Omitted {total - kept:,} of the {total:,} rows of {name}, which {why}.")
        for index in team:
            check = opened[index].stores.check(sources[index].name) if checked else None
            sources[index] = keep_rows(sources[index], masks, check)
            if labels:
                labels[index] = keep_rows(labels[index], masks)

    def written(start: int, stop: int) -> NDArray[np.bool_]:
        return np.all([opened[index].stores.written(start, stop) for index in team], axis=0)

    if options.absent_chunks == "omit":
        keep(
            rows_where(sources[team[0]], written),
            "had no chunk stored or lay unwritten in one",
            True,
        )
    if options.nan_policy == "omit":
        masks, land = complete_rows(side_by_side(name, [sources[index] for index in team]))
        first = 0
        for index in team:
            if land[first : first + sources[index].width].all():
                raise InputError(f"{sources[index].name} holds nothing but gaps. Check the input.")
            first += sources[index].width
        keep(masks, "had gaps")
    return notes
