"""Sum an input by periods: with features that are fitted to it, or with a sketch's own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Setting
from dkt.channels.basis import Basis
from dkt.channels.period_features import Moments, Repeats, ScaledSums
from dkt.channels.tallies import codebook
from dkt.channels.tallies.channel import Tallies
from dkt.data.calendar import FILE
from dkt.data.combining import Transformed, select_rows
from dkt.data.gaps import require_values
from dkt.data.matching import find
from dkt.data.opening import open_inputs, open_like
from dkt.data.periods import Periods, every, periods_of
from dkt.data.schema import EXCLUDED, Schema
from dkt.data.source import Given, Groups, Inputs, Source, Variable
from dkt.designs import Hybrid
from dkt.discrepancies.mmd import MMD
from dkt.engine.driver import Driver
from dkt.engine.layout import Layout
from dkt.engine.pilot import fetch
from dkt.engine.problem import Problem, cells_of
from dkt.engine.survey import MOST_STRATA
from dkt.errors import ColumnError, InputError
from dkt.execute.blas import serial_blas
from dkt.kernels.catalogue import FAMILIES, Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import Scaling, fit_scaling
from dkt.kernels.space import Space
from dkt.options import Options
from dkt.passes.channels import ChannelPass
from dkt.questions.naming import common_levels
from dkt.questions.periods.hiding import grain_of
from dkt.questions.periods.history import GRAIN, MOMENTS, REPEATS, SCALED, History, require_room
from dkt.questions.periods.ranges import Ranges, Room, fit_ranges
from dkt.questions.periods.strata import NUMBERS, PERIOD, Keys, Parts, parts_of, require_same_given
from dkt.questions.periods.wording import usual_novelty
from dkt.questions.sketches.runs import without_lone_values
from dkt.summaries.grouping import BLOCK, Grouping, Indices
from dkt.summaries.summary import Summary

SUMS = 2**23
"""Over all periods, that the tallies may take. Rows in any order make every task hold them all."""

_PILOT_ROWS, _PILOT_NUMBERS = 8192, 2**23
_ONE_IN = 8  # periods gives rows to the pilot
_STRIPS = 64
_LABELS = "period"
_FEWEST_SUMS = 32
_STEP_ROWS, _LONGEST_STEP = 512, 64  # a period of k * k times so many has one row in k tallied
_MOST_BUCKETS = 512
_ROWS_TO_A_CELL, _MOST_CELLS, _MOST_PARTS = 48, 16, 2048  # where numbers are given


def setting_for(scaling: Scaling, variables: Sequence[Variable]) -> Setting:
    """No feature of a period has a kernel, but the encoder of rows is made from a space."""
    no_sample = np.zeros((0, scaling.width + 1), np.float32)
    space = Space(scaling, (Kernel(FAMILIES["gaussian"], 1.0),), 1.0, no_sample)
    return Setting(MMD(), Hybrid(), MMD().encoding([space]), categories=(cells_of(variables),))


def _pilot(problem: Problem, periods: Periods, rng: np.random.Generator) -> Floats:
    """Rows of one period in eight. Features fitted to all would know every period but today."""
    (source,), count = problem.sources, len(periods.counts)
    starts = np.arange(0, count, _ONE_IN)
    chosen = starts + rng.integers(np.minimum(count - starts, _ONE_IN))
    rows = min(max(_PILOT_NUMBERS // source.width, 160), _PILOT_ROWS)
    places = rng.permutation(chosen)[:_STRIPS]
    length, wanted = rows // len(places), list[NDArray[np.int64]]()
    for (start, stop), own in zip(periods.spans[places], periods.counts[places], strict=True):
        together = own == stop - start and own >= length
        reach = min(length * (1 if together else _ONE_IN), source.n_rows)
        if own == stop - start and count <= _STRIPS * _ONE_IN:
            reach = min(reach, own)
        first = min(start + rng.integers(max(stop - start - reach, 0) + 1), source.n_rows - reach)
        wanted.append(np.arange(first, first + reach))
    near = np.unique(np.concatenate(wanted))
    kept = near[np.isin(fetch(periods.codes, _strips(near))[:, 0], chosen)]
    kept = np.sort(rng.permutation(kept)[:rows]) if len(kept) else near[:rows]
    return fetch(source, _strips(kept), *problem.screens())


def _strips(rows: NDArray[np.int64]) -> list[range]:
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    return [range(run[0], run[-1] + 1) for run in runs]


def _fit(problem: Problem, periods: Periods, n_parts: int, rng: np.random.Generator) -> Basis:
    (source,), rows = problem.sources, _pilot(problem, periods, rng)
    require_values([source], [rows])
    rows = without_lone_values(rows, cells_of(source.variables))
    with serial_blas():
        scaling = fit_scaling(rows, np.ones(source.width), standardize=True, linear=False)
        # A median is one of the values, so centre each column on a mean instead.
        scaled = np.nan_to_num((rows - scaling.centre) * scaling.factor).clip(-3, 3)
        scaling = scaling._replace(centre=scaling.centre + scaled.mean(axis=0) / scaling.factor)
        setting = setting_for(scaling, source.variables)
        most = min(SUMS // n_parts, codebook.SUMS)
        if np.median(periods.counts) < BLOCK or most < _FEWEST_SUMS or not Tallies.takes(setting):
            return Basis(setting)
        return Basis(setting, (Tallies.fitted(setting, rng.permutation(rows), most, True),))


def _without_lone_rows(tallies: Tallies, sums: Floats) -> Floats:
    """The sums of a segment with few rows would give them away, and those of the tails are not
    read. Today's are dropped like any other period's, so that all stay alike."""
    sums = np.require(sums, requirements="W")
    places, step = tallies.book.places, tallies.steps(sums)
    for start in range(places.segments, places.tails, places.stride):
        sums[sums[:, start] < BLOCK * step, start : start + places.stride] = 0
    sums[:, places.tails :] = 0
    return sums


def _summed(
    problem: Problem, whole: Periods, like: History, driver: Driver, parts: Parts | None
) -> History:
    """Read the rows, once. How many of them are tallied follows from a period's size alone."""
    periods = parts.cut if parts else whole
    count, usual = len(periods.counts), int(np.median(whole.counts))
    require_room(count, problem.sources[0].width, like.basis)
    problem = replace(
        problem, inputs=problem.inputs._replace(groups=Groups((periods.codes,), count))
    )
    space, buckets = (
        like.basis.encoding.spaces[0],
        min(2 * usual, _MOST_BUCKETS, SUMS // 8 // count),
    )
    further = {
        MOMENTS: Moments(space.scaling.centre),
        SCALED: ScaledSums(len(space.scaling.centre)),
        REPEATS: Repeats(buckets).for_periods_of(usual),
    }
    grouping = Grouping.by_label(problem.n_rows, count)._replace(spans=periods.spans)
    steps = (min(max(math.isqrt(usual // _STEP_ROWS), 1), _LONGEST_STEP),)
    way = ChannelPass(problem.streams(), space.width + 1, (grouping,), steps=steps)
    layout = Layout(problem, like.basis.setting.design, way, name="periods")
    summary = driver.summarise(layout, replace(like.basis, further=further))
    arrays = {name: summary[name] for name in summary.names}
    arrays[MOMENTS], reach = Moments.condensed(arrays[MOMENTS])
    arrays[GRAIN] = grain_of(arrays, reach, space.scaling)
    if tallies := like.basis.channel(Tallies):
        arrays[Tallies.name] = _without_lone_rows(tallies, arrays[Tallies.name])
    if parts:
        kept = {name: own for name, own in arrays.items() if name != REPEATS} | parts.about
        like = replace(like, parts=Summary.of(kept), strata=parts.strata)
        starts = parts.about[PERIOD].searchsorted(range(len(whole.counts)))
        arrays = {name: np.add.reduceat(own, starts) for name, own in arrays.items()}
    arrays[REPEATS] = Repeats.condensed(arrays[REPEATS])
    return replace(like, labels=tuple(whole.labels.tolist()), sums=Summary.of(arrays))


def _room(periods: Periods) -> Room:
    usual = float(np.median(periods.counts))
    cells = min(usual / _ROWS_TO_A_CELL, _MOST_PARTS / len(periods.counts))
    return Room(np.clip(usual / BLOCK, 128, MOST_STRATA), cells, _MOST_CELLS)


def _parts(periods: Periods, given: Given, ranges: Ranges, holder: str) -> Parts:
    keys = Keys.for_rows(given, ranges, False, holder)
    return parts_of(
        periods.codes, given, keys, {NUMBERS: keys.cutter.overall} if ranges else {}, holder
    )


class Today(NamedTuple):
    """An input that has been summed."""

    history: History
    inputs: Inputs
    faults: dict[str, str]
    """For each column that is not as in the sketch: "new", "lost" or "retyped"."""
    unread: NDArray[np.bool_]
    """The sketch's numeric columns for which it has only gaps, on that account."""
    spans: Indices
    """Where its periods lie."""


def name_of(by: Any) -> int | str:
    """Labels that came as an array go by a name, under which later rows may also hold them."""
    return by if isinstance(by, int | str) else _LABELS


def _posed(source: Source, options: Options) -> Problem:
    problem = Problem(MMD(), Inputs((source,)), options)
    problem.require_shapes(1)
    return problem


def first_history(data: Any, options: Options, fewest: int = 1) -> Today:
    driver, by = Driver(options, data), name_of(options.by)
    opened = open_inputs({"x": data}, options, match="features", lasting=True)
    (source,) = opened.sources
    labelling = every(by, source) if isinstance(by, int) else opened.periods
    if labelling is None:
        raise InputError(
            f"by={by!r}, but {source.name} {'is not in files' if by == FILE else 'has no such'}"
            f"{' column, coordinate or dates' * (by != FILE)}. Give a column or coordinate, a part "
            "of a date such as 'time.year', a length of time such as '1D' for rows that have one "
            "date each, 'file', or a number of rows."
        )
    problem, periods = _posed(source, options), periods_of(labelling, source.name)
    require_room(count := len(periods.counts), source.width)
    if count < fewest:
        raise InputError(
            f"by={by!r} cuts {source.name} into {count} periods, and {fewest} are needed."
        )
    ranges, parts = {}, None
    if opened.given:
        ranges = fit_ranges(opened.given, periods.codes, _room(periods), driver.rng("ranges"))
        parts = _parts(periods, opened.given, ranges, source.name)
    basis = _fit(problem, periods, len(parts.cut.counts) if parts else count, driver.rng("periods"))
    scaling, constants = basis.encoding.spaces[0].scaling, np.full(source.width, np.nan)
    constants[scaling.constant_columns] = scaling.centre[scaling.constant_columns]
    schema = replace(Schema.of(opened, options), constants=constants)
    if labelling.column and labelling.column not in str(by):  # later inputs may hold it or not
        schema = replace(schema, ignored=(*schema.ignored, (labelling.column, EXCLUDED)))
    blank = History(schema, basis, by, periods.kind, driver.seed, common_levels(basis, source))
    given = tuple(each[0].name for each in opened.given.covariates) if opened.given else ()
    history = _summed(problem, periods, replace(blank, given=given, ranges=ranges), driver, parts)
    history = replace(history, novelty=usual_novelty(history))
    return Today(history, opened, {}, np.zeros(source.width, bool), periods.spans)


class Arrival(NamedTuple):
    """A later input, opened as a sketch's was."""

    inputs: Inputs
    periods: Periods
    options: Options

    @classmethod
    def of(cls, data: Any, name: str, like: History, schema: Schema, given: Options) -> "Arrival":
        """Rows that do not say which period they are make one."""
        by = like.by if given.by is None else given.by
        if name_of(by) != like.by:
            raise InputError(f"by={name_of(by)!r}, but the sketch is by {like.by!r}. Leave by out.")
        require_same_given(like.given, given)
        options = replace(schema.completed(given), by=by, given=[*like.given] or None)
        if hasattr(data, "expand_dims") and like.by in {*(schema.row_dims or ())} - {*data.dims}:
            data = data.expand_dims(like.by)
        opened = open_like(schema, name, data, options)
        (source,) = opened.sources
        labelling = every(like.by, source) if isinstance(like.by, int) else opened.periods
        periods = periods_of(labelling or every(source.n_rows, source), source.name)
        if labelling is None:
            periods = periods._replace(labels=np.array([None]))
        elif periods.kind != like.kind:
            raise InputError(
                f"{like.by} holds a {periods.kind} in {source.name}, but a {like.kind} in the "
                "sketch. Give it the same type, or leave it out."
            )
        return cls(opened, periods, options)

    def summed(self, like: History, driver: Driver, wanted: Any = slice(None)) -> History:
        """The ``wanted`` periods, from the stretch of rows in which they lie."""
        (source,), periods = self.inputs.sources, self.periods
        start, stop = int(periods.spans[wanted, 0].min()), int(periods.spans[wanted, 1].max())
        met = np.flatnonzero((periods.spans[:, 0] < stop) & (periods.spans[:, 1] > start))
        # Others' rows may lie between, and are summed too.
        renumber = partial(_renumbered, met)
        codes = Transformed(
            select_rows(periods.codes, start, stop), renumber, periods.codes.variables
        )
        some = Periods(
            periods.labels[met],
            periods.kind,
            periods.counts[met],
            periods.spans[met] - start,
            codes,
        )
        given = self.inputs.given
        given = given and given._replace(sources=(select_rows(given.sources[0], start, stop),))
        problem = _posed(select_rows(source, start, stop), self.options)
        found = _summed(
            problem, some, like, driver, given and _parts(some, given, like.ranges, source.name)
        )
        return found.take(met.searchsorted(np.arange(len(periods.counts))[wanted]))


def _renumbered(kept: NDArray[np.int64], codes: Floats) -> Floats:
    return kept.searchsorted(codes).astype(np.float64)


def later_history(data: Any, like: History, options: Options) -> History:
    options = replace(options, rng=like.seed)
    return Arrival.of(data, "x", like, like.schema, options).summed(like, Driver(options, data))


def extended(history: History, data: Any, options: Options) -> History:
    """With the periods that it lacks or that have grown, but not those that it has dropped."""
    options = replace(options, rng=history.seed)
    arrival, driver = Arrival.of(data, "x", history, history.schema, options), Driver(options, data)
    labels, counts = arrival.periods.labels.tolist(), arrival.periods.counts
    places = {label: at for at, label in enumerate(history.labels) if label is not None}
    own = np.array([places.get(label, -1) for label in labels])
    if not len(shared := np.flatnonzero(own >= 0)):
        return history + arrival.summed(history, driver)
    wanted = (own < 0) | (counts != history.counts[own])
    wanted[: shared[0]], wanted[shared[-1]] = False, True  # one is read again, to know the input
    new, own = arrival.summed(history, driver, wanted), own[wanted]
    before, after = history.digests(), new.digests()
    for at in np.flatnonzero(own >= 0).tolist():
        if after[at][0] <= before[own[at]][0] and after[at] != before[own[at]]:
            raise InputError(
                f"The sketch holds {new.name(at)} already, with other rows. Give each period "
                "whole; or, to put these in its place, sketch the history again."
            )
    kept = history.take(np.setdiff1d(np.arange(len(history)), own))
    require_room(len(kept) + len(new), history.schema.width, history.basis)
    return kept.followed_by(new).in_order()


def _with_gaps(unread: NDArray[np.bool_], block: Floats) -> Floats:
    whole = np.full((len(block), len(unread)), np.nan)
    whole[:, ~unread] = block
    return whole


def today_of(data: Any, like: History, options: Options) -> Today:
    """Sum those of its columns that match the sketch's."""
    faults, whole = dict[str, str](), like.schema
    while True:
        read = [find(v.gaps_of or v.name, faults) is None for v in whole.variables]
        unread = ~np.repeat(read, [v.width for v in whole.variables])
        schema = replace(
            whole,
            variables=tuple(v for v, kept in zip(whole.variables, read, strict=True) if kept),
            ignored=(*whole.ignored, *((name, EXCLUDED) for name in faults)),
            constants=None if whole.constants is None else whole.constants[~unread],
        )
        try:
            arrival = Arrival.of(data, "today", like, schema, options)
            if unread.any():
                filled = Transformed(
                    arrival.inputs.sources[0], partial(_with_gaps, unread), whole.variables
                )
                filled.itemsize = 8
                lenient = replace(arrival.options, nan_policy="auto")
                arrival = Arrival(
                    arrival.inputs._replace(sources=(filled,)), arrival.periods, lenient
                )
            driver = Driver(replace(options, rng=like.seed), data)
            return Today(
                arrival.summed(like, driver), arrival.inputs, faults, unread, arrival.periods.spans
            )
        except ColumnError as error:
            more = dict.fromkeys(error.columns, error.fault) | faults
            spent = isinstance(data, Iterator)  # a reader gives its rows only once
            if spent or len(more) == len(faults) or all(find(c, more) for c in whole.columns):
                raise
            faults |= more
