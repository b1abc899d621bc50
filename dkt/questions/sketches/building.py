"""Make a sketch from an input, from batches, or from the rows that were appended to an input."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from dkt.channels.basis import Basis
from dkt.data.calendar import Stepwise
from dkt.data.combining import Wrapper, end_to_end
from dkt.data.opening import open_inputs, open_like
from dkt.data.schema import Schema
from dkt.data.source import Given, Groups, Inputs, Source
from dkt.data.tables import is_table
from dkt.designs import Hybrid
from dkt.discrepancies.mmd import MMD
from dkt.engine.columnwise import by_column
from dkt.engine.conditioning import Conditioning
from dkt.engine.driver import Driver
from dkt.engine.layout import Layout, generator, groupings_for
from dkt.engine.pilot import fetch
from dkt.engine.problem import Problem
from dkt.errors import InputError, listed
from dkt.execute.blas import serial_blas
from dkt.kernels.distances import TILE_ROWS, Floats
from dkt.options import DataOptions, Options
from dkt.passes.channels import BLOCKS, ChannelPass
from dkt.questions.periods.ranges import OUTSIDE, Ranges, Room, fit_ranges
from dkt.questions.periods.strata import PERIOD, STRATUM, Keys, parts_of, require_same_given
from dkt.questions.sketches.blocks import items_of, latest_starts
from dkt.questions.sketches.calibration import MOST_NUMBERS, TERMS, calibrated, terms, unmatched
from dkt.questions.sketches.fitting import FEWEST_ROWS, fit_reference
from dkt.questions.sketches.growing import look_at
from dkt.questions.sketches.reference import MOST_BLOCKS, Bookmark, Reference
from dkt.questions.sketches.runs import EFFECT, EFFECT_ROWS, RUNS, runs_of
from dkt.questions.sketches.strata import Stratified
from dkt.summaries.grouping import BLOCK, Blocks, Grouping, Indices
from dkt.summaries.summary import Summary

FIXED_BY_THE_PILOT = ("design", "kernel", "bandwidth", "standardize", "real_landmarks")

_NO_ROWS = np.zeros(0, np.int64)
_BATCH = 4096
_LONG = 2**20  # rows, from which larger batches still leave enough tasks
_MOST_PARTS = 2048
_ROWS_TO_A_CELL, _MOST_CELLS = 400, 32  # where numbers are given
_MOST_SKIPPED = 32
_FEW_ROWS = 512  # for which holding BLAS to one thread would cost more than the pass
_GATHERED_ROWS = 2**16
_GATHERED_NUMBERS = 2**23


def problem_of(source: Source, options: Options) -> Problem:
    """One sample of two."""
    return Problem(MMD(), Inputs((source,)), options)


def lay_out(
    problem: Problem,
    like: Reference,
    seed: int | None,
    n_runs: int,
    blocks: Blocks | None = None,
    left_out: Indices = _NO_ROWS,
) -> Layout:
    (grouping,) = groupings_for(problem, [problem.n_rows - len(left_out)], seed, count=n_runs)
    way = ChannelPass(
        problem.streams(), like.space.width + 1, (grouping._replace(left_out=left_out),), blocks
    )
    is_hybrid = isinstance(like.basis.setting.design, Hybrid)
    is_long = grouping.scattered or (is_hybrid and grouping.n_items > _LONG)
    batch = min(max(way.items_in(4) // TILE_ROWS, 1) * TILE_ROWS, _BATCH * (16 if is_long else 1))
    return Layout(problem, like.basis.setting.design, replace(way, batch=batch), name="sketch")


def _summarise(
    layout: Layout, basis: Basis, driver: Driver, like: Reference
) -> tuple[Summary, Floats]:
    with serial_blas() if layout.problem.n_rows > _FEW_ROWS else nullcontext():
        summary = driver.summarise(layout, basis)
    none = np.zeros((0, like.coordinates.matrix.shape[1]))
    return summary, (summary[BLOCKS] if BLOCKS in summary.names else none).astype(np.float32)


def summed(layout: Layout, like: Reference, driver: Driver) -> Reference:
    """Read the rows, once."""
    step = min(max(layout.way.groupings[0].n_items // EFFECT_ROWS, 1), _MOST_SKIPPED)
    basis = like.for_runs(step)
    summary, blocks = _summarise(by_column(layout, basis), basis, driver, like)
    return replace(like, runs=runs_of(summary, like.basis), blocks=blocks)


def blocks_of(layout: Layout, like: Reference) -> Floats:
    return _summarise(layout, like.for_blocks(), Driver(layout.problem.options), like)[1]


def key_for(seed: int, purpose: str) -> int:
    return int(generator(seed, purpose).integers(2**62))


def _sketch(
    source: Source, like: Reference, options: Options, driver: Driver, left_out: Indices = _NO_ROWS
) -> Reference:
    n_items = source.n_rows - len(left_out)
    options = replace(options, order=like.order) if options.order == "auto" else options
    if options.order == "auto":
        skips = key_for(like.seed, f"skips after row {like.bookmark.n_rows}")
        blocks = Blocks(items_of(latest_starts(skips, source.n_rows, left_out)))
    else:
        n_drawn = BLOCK * min(n_items // BLOCK, MOST_BLOCKS)
        blocks = Blocks(
            np.arange(n_items - n_drawn, n_items), key_for(like.seed, "blocks"), n_items
        )
    n_runs = min(max(n_items // BLOCK, 1), RUNS)
    layout = lay_out(problem_of(source, options), like, like.seed, n_runs, blocks, left_out)
    return replace(
        summed(layout, like, driver), bookmark=Bookmark.at_end(source), order=options.order
    )


def held(parts: list[Any], like: Source) -> Source:
    rows = open_inputs({"x": np.concatenate(parts)}, DataOptions(), match="features").sources[0]
    source = Wrapper(rows)
    source.name, source.variables = like.name, like.variables
    return source


def _gathered(batches: Iterable[Source]) -> Iterator[Source]:
    """Small batches joined into large ones. They are copied, as a producer may reuse its buffer."""
    parts: list[Any] = []
    count, first = 0, 0
    for source in batches:
        enough = min(_GATHERED_ROWS, max(_GATHERED_NUMBERS // source.width, 16 * FEWEST_ROWS))
        if small := source.n_rows < enough:
            parts.append(fetch(source, [range(source.n_rows)]))
        count += source.n_rows
        if count >= enough:
            yield _joined(parts, source, first, also=not small)
            parts, count, first = [], 0, first + count
    if parts:
        yield _joined(parts, source, first, also=False)


def _joined(parts: list[Any], last: Source, first_row: int, *, also: bool) -> Source:
    pieces = ([held(parts, last)] if parts else []) + ([last] if also else [])
    joined = Wrapper(end_to_end("", pieces))
    joined.name = f"the stream, counting from its row {first_row:,},"
    return joined


def is_empty(batch: Any) -> bool:
    shape = getattr(batch, "shape", None)
    return bool(shape) and isinstance(shape[0], int) and shape[0] == 0  # type: ignore[index]


def _following(like: Reference, options: Options) -> Options:
    options.refuse(FIXED_BY_THE_PILOT, "an earlier sketch, which has fixed it")
    return replace(with_its_given(like, options), rng=like.seed)


def with_its_given(like: Reference, options: Options) -> Options:
    names = [*like.strata.given] if like.strata else []
    require_same_given(names, options)
    return replace(options, given=names or None)


def _ranges_for(given: Given, driver: Driver) -> Ranges:
    most = _MOST_PARTS * 8 // RUNS
    room = Room(most, min(given.sources[0].n_rows / _ROWS_TO_A_CELL, most / 2), _MOST_CELLS)
    if len(ranges := fit_ranges(given, None, room, driver.rng("ranges"))) > MOST_NUMBERS:
        raise InputError(
            f"given has the numbers {listed([*ranges])}, and a sketch without by takes up to "
            f"{MOST_NUMBERS}. Give fewer, or test the rows themselves."
        )
    return ranges


def by_strata(
    opened: Inputs,
    like: Reference,
    options: Options,
    driver: Driver,
    left_out: Indices = _NO_ROWS,
    *,
    tested: bool = False,
) -> Reference:
    """Read the rows, once. Those ``left_out`` make a last run of their own, which is dropped.

    If they are to be ``tested`` against the sketch, they are weighted to its numbers.
    """
    (source,), given = opened.sources, opened.given
    assert given is not None
    if any(each[0].cycle == 1 for each in given.covariates):
        raise InputError("A sketch by strata keeps no day of the year. Give the month, or by too.")
    ranges = like.strata.ranges if like.strata else _ranges_for(given, driver)
    keys = Keys.for_rows(given, ranges, True, source.name)
    summed = {TERMS: partial(terms, keys.cutter)} if ranges else {}
    for count in (min(most, source.n_rows) for most in (RUNS, RUNS // 8)):
        starts = np.arange(count) * source.n_rows // count
        edges = np.unique(np.concatenate([starts, left_out, left_out + 1, [source.n_rows]]))
        runs = np.where(np.isin(edges, left_out), count, starts.searchsorted(edges, "right") - 1)
        codes = Stepwise(edges.tolist(), runs[:-1].astype(float))
        cut, about, values = parts_of(codes, given, keys, summed, source.name)
        if len(cut.counts) <= _MOST_PARTS:
            break
    else:
        raise InputError(
            f"given makes {len(values):,} strata, and a sketch has room for about "
            f"{_MOST_PARTS // count}. Merge the rare levels, or test the rows themselves."
        )
    weights = None
    if tested and like.strata and ranges:
        weights = calibrated(given.sources[0], keys, like.strata.parts)
        if weights is None:
            raise unmatched(source.name, ranges)
    groups = Groups((cut.codes,), len(cut.counts))
    problem = Problem(MMD(), Inputs((source,), groups, given=weights), options)
    grouping = Grouping.by_label(source.n_rows, len(cut.counts))
    way = ChannelPass(problem.streams(), like.space.width + 1, (grouping,))
    way = Conditioning(problem, driver.seed).weighted(way, None) if weights else way
    layout = Layout(problem, like.basis.setting.design, way, name="sketch")
    basis = replace(like.basis, further={EFFECT: like.for_runs(1).further[EFFECT]})
    with serial_blas():
        found = driver.summarise(layout, basis)
    # Rows beyond the ranges stay only in a test, which tells of them.
    kept = (about[PERIOD] < count) & (tested | (about[STRATUM] & OUTSIDE != OUTSIDE))
    if not (kept := kept & (found["counts"] > 1e-9)).any():
        raise unmatched(source.name, ranges)
    sums = runs_of(Summary.of({n: found[n][kept] for n in ("counts", *basis.features)}), like.basis)
    parts = sums + Summary.of({name: about[name][kept] for name in (PERIOD, STRATUM, *summed)})
    names = tuple(each[0].name for each in given.covariates)
    strata = Stratified(names, parts, values, ranges).bounded()
    none = np.zeros((0, like.coordinates.matrix.shape[1]), np.float32)
    return replace(like.with_strata(strata), blocks=none, bookmark=Bookmark.at_end(source))


def build(data: Any, like: Reference | None, options: Options) -> Reference:
    if streamed := isinstance(data, Iterator) and not is_table(data):
        options.refuse(["checkpoint"], "an iterator, which cannot be read again")
    options = options if like is None else _following(like, options)
    if streamed:
        options.refuse(["given"], "an iterator. Add each batch with dkt.sketch(rows, like=first)")
    if options.given is not None:
        options.refuse(["order"], "a sketch by strata, whose runs are in stored order")
    driver = Driver(options, data)
    batches = (batch for batch in data if not is_empty(batch)) if streamed else iter([data])
    first, name = next(batches, None), "a batch" if streamed else "x"
    if first is None:
        raise InputError("There are no rows to sketch. Check the input, or use a fresh iterator.")
    if like is None:
        opened = open_inputs(
            {name: first}, options, match="features", lasting=True, older=driver.rules.older
        )
        schema = Schema.of(opened, options)
    else:
        schema, options = like.schema, like.schema.completed(options)
        opened = open_like(schema, name, first, options)
    later = (open_like(schema, name, batch, options).sources[0] for batch in batches)
    sources = _gathered(chain(opened.sources, later)) if streamed else iter(opened.sources)
    source, left_out = next(sources), _NO_ROWS
    if like is None:
        like, left_out = fit_reference(problem_of(source, options), schema, driver)
    if opened.given:
        return by_strata(opened, like, options, driver, left_out)
    total = _sketch(source, like, options, driver, left_out)
    for source in sources:
        total += _sketch(source, total, options, driver)
    return total


def extend(sketch: Reference, data: Any, options: Options) -> Reference:
    options = sketch.schema.completed(_following(sketch, options))
    if sketch.strata:
        raise InputError("A sketch by strata grows by sketch + dkt.sketch(rows, like=sketch).")
    driver, remedy = (
        Driver(options, data),
        "To add other rows, use sketch + dkt.sketch(rows, like=sketch).",
    )
    new, bookmark = look_at(data, sketch.schema, options, sketch.bookmark, remedy, strict=True)
    grown = sketch + _sketch(new, sketch, options, driver) if new.n_rows else sketch
    return replace(grown, bookmark=bookmark)
