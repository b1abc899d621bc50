"""Open the inputs of one call and match them to each other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.arrays.opening import Opened, check_limits, open_arrays
from dkt.data.arrays.periods import labelling_of
from dkt.data.combining import side_by_side
from dkt.data.dates import kept_dates
from dkt.data.failures import require
from dkt.data.gaps import Mask, complete_rows, keep_rows, rows_where
from dkt.data.given import open_given
from dkt.data.grouping import check_lengths, encode_groups, open_labels
from dkt.data.matching import conform, find, other_units, require_same_units
from dkt.data.origins import count_from_origins
from dkt.data.precision import at_one_precision, at_precision_of
from dkt.data.schema import EXCLUDED, Match, Purpose, Schema, as_names
from dkt.data.source import Inputs, Source
from dkt.data.tables import is_table
from dkt.data.times import IN_ROWS, rows_spanned
from dkt.errors import InputError, listed
from dkt.options import DataOptions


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
    older: bool = False,
    like: Schema | None = None,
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
    older : bool
        Whether to read as 0.2.0 did, for a sketch or a checkpoint of that release.
    like : Schema, optional
        What they conform to, in place of the first input.

    Examples
    --------
    >>> x = np.array([[1.0, 2.0], [np.nan, 4.0], [5.0, 6.0]])
    >>> opened = open_inputs({"x": x}, DataOptions(nan_policy="omit"), match="features")
    >>> opened.sources[0].n_rows, opened.notes
    (2, ('Omitted 1 of the 3 rows of x, which had gaps.',))
    """
    _check_policies(options, public)
    purpose = Purpose(match, public, robust, lasting, older, like, paired=paired)
    opened, joint = _open_all(inputs, options, purpose), purpose.joint
    sources = [each.source for each in opened]
    _check_shapes(sources, joint)
    if not isinstance(options.by, str | int | None):
        opened[0] = opened[0]._replace(periods=labelling_of(options.by, sources[0]))
    labels = _labels(opened, options, joint)
    given = open_given(opened, options, len(sources) if match == "features" else 1)
    beside = list(given.sources if given else ())
    notes = list(dict.fromkeys(note for each in opened for note in each.notes))
    for source in sources[1:] if match == "features" else ():
        both = f"{sources[0].name} and {source.name}"
        notes += other_units(sources[0].variables, source.variables, both)

    memory = options.memory
    if isinstance(memory, timedelta):
        memory = _in_rows(memory, opened, joint, public or robust)
        notes.append(f"The stated memory spans up to {memory:,} rows.")
        if like:
            notes.append("A sketch keeps no times, so its rows were taken to lie no closer.")

    if not (public or robust):
        free = match == "rows" or (match == "features" and (len(sources) > 1 or lasting))
        rests = [each.remainders for each in opened]
        earlier = like.variables if like else ()
        for team in [[i] for i in range(len(rests))] if match == "rows" else [range(len(rests))]:
            notes += count_from_origins(team, sources, rests, earlier, free)
    if "omit" in (options.absent_chunks, options.nan_policy):
        everyone = list(range(len(sources)))
        for team in [everyone] if joint else [[index] for index in everyone]:
            notes += _omit(team, opened, sources, [labels, beside], options)
    if match == "features" and not exact and (len(sources) > 1 or lasting):
        sources = at_one_precision(sources)
    return Inputs(
        tuple(sources),
        encode_groups(labels, public=public) if labels else None,
        tuple(dict.fromkeys([item for each in opened for item in each.set_aside])),
        tuple(notes),
        opened[0].row_dims,
        memory,
        opened[0].container,
        opened[0].chains,
        opened[0].periods,
        given and given._replace(sources=tuple(beside)),
        tuple(each.dates for each in opened),
    )


def open_like(schema: Schema, name: str, data: Any, options: DataOptions) -> Inputs:
    """Open one input as a sketch's was, under its `completed` options."""
    excluded, chosen = as_names(options.exclude), as_names(options.variables)
    if schema.container != "array" and (
        any((v.gaps_of or v.name) in excluded for v in schema.variables)
        or (chosen and not all(_is_among(column, chosen) for column in schema.columns))
    ):
        raise InputError(
            f"{name} must be read with the sketch's columns, which are {listed(schema.columns)}. "
            "To test fewer, give variables or exclude when making the sketch, and not here."
        )
    options = replace(options, exclude=[*dict(schema.ignored), *excluded] or None)
    older = schema.row_dims is None
    opened = open_inputs({name: data}, options, match="features", older=older, like=schema)
    (source,) = opened.sources
    both = f"{schema.name} and {source.name}"
    if {v.span for v in source.variables} != {v.span for v in schema.variables}:
        raise InputError(f"Only one of {both} holds text. Give them the same columns and types.")
    require_same_units(schema.variables, source.variables, both)
    if schema.constants is not None:
        source = at_precision_of(source, schema.variables, schema.constants)
    set_aside = {name: why for name, why in schema.ignored if why != EXCLUDED}
    set_aside |= dict(opened.set_aside)
    return opened._replace(sources=(source,), set_aside=tuple(set_aside.items()))


def _is_among(column: str, names: Sequence[str]) -> bool:
    """Whether they name the column, or a struct that holds it."""
    return any(find(own, names) for own in accumulate(column.split("."), "{}.{}".format))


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


def _open_all(inputs: Mapping[str, Any], options: DataOptions, purpose: Purpose) -> list[Opened]:
    remote, like = options.storage_options or {}, purpose.like
    tables = {name: data for name, data in inputs.items() if is_table(data, remote)}
    arrays = {name: data for name, data in inputs.items() if name not in tables}
    purpose = purpose._replace(alone=not (tables and arrays))
    if arrays and options.filters is not None:
        raise InputError(
            f"filters chooses among the rows of tables, and {next(iter(arrays))} is no table, or "
            "cannot be found. Check it, or select its rows beforehand."
        )
    opened: dict[str, Opened] = {}
    if tables:
        require("pyarrow", "tables", f"{next(iter(tables))} is a table")
        from dkt.data.tables.opening import open_tables

        found = open_tables(tables, options, purpose)
        labels = found.labels or [None] * len(tables)
        for i, name in enumerate(tables):
            own = found.sources[i], labels[i], found.containers[i]
            opened[name] = Opened(
                *own, found.set_aside, found.notes, times=found.times[i], periods=found.periods
            )._replace(covariates=found.covariates[i], dates=found.dates[i])
    first, shared = next(iter(inputs)), purpose.match != "rows"
    if arrays:
        schema = like or (opened[first].schema if shared and first in tables else None)
        opened |= open_arrays(arrays, options, purpose, schema)
    if like or (shared and first in arrays):
        for name in tables:
            source, _, container, *_ = opened[name]
            source = conform(source, container, like or opened[first].schema)
            opened[name] = opened[name]._replace(source=source)
    return [opened[name] for name in inputs]


def _check_shapes(sources: Sequence[Source], joint: bool) -> None:
    first = sources[0]
    for source in sources:
        check_limits(source.name, source.n_rows, source.width)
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
    opened: list[Opened],
    sources: list[Source],
    beside: list[list[Source]],
    options: DataOptions,
) -> list[str]:
    """Leave the same rows out of the ``team`` of sources and of those beside them, in place."""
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
            for others in beside:
                if index < len(others):
                    others[index] = keep_rows(others[index], masks)
            if chains := opened[index].chains:
                chains = chains._replace(codes=keep_rows(chains.codes, masks))
                opened[index] = opened[index]._replace(chains=chains)
            if periods := opened[index].periods:
                periods = periods._replace(source=keep_rows(periods.source, masks))
                opened[index] = opened[index]._replace(periods=periods)
            if dates := opened[index].dates:
                opened[index] = opened[index]._replace(dates=partial(kept_dates, dates, masks))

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
