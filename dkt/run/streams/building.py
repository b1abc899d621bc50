"""Make a sketch from an input, from batches, or from the rows that were appended to an input."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import Wrapper, end_to_end
from dkt.data.gaps import require_values
from dkt.data.opening import open_inputs
from dkt.data.schema import Schema
from dkt.data.source import DataOptions, Inputs, Source
from dkt.designs.features import FeatureDesign, Fourier, Nystrom
from dkt.designs.groups import Grouping
from dkt.discrepancies.items import Lane, Screen, Stream
from dkt.errors import InputError
from dkt.run.checkpoints import resumable
from dkt.run.execute import Executor, execute, serial_blas
from dkt.run.options import Options, check_choice, generator, seed_from
from dkt.run.pilot import choose_strips, fetch
from dkt.run.problem import MOST_COLUMNS, Problem
from dkt.run.stated import columns_of
from dkt.run.streams.basis import Basis, fit_basis
from dkt.run.streams.digests import Bookmark, Digest, rows_of
from dkt.run.streams.growing import look_at
from dkt.run.tasks import Work, calls_of, parts_for
from dkt.summaries.blocks import items_of, latest_starts
from dkt.summaries.scattered_pass import ScatteredPass
from dkt.summaries.sketch_pass import SketchPass, tally_of
from dkt.summaries.sums import Parts
from dkt.summaries.tally import BLOCK, MOST_BLOCKS, RUNS

FEWEST_ROWS = 100
FIXED_BY_THE_PILOT = ("design", "kernel", "bandwidth", "standardize", "real_landmarks")

_NO_ROWS = np.zeros(0, np.int64)
_RUNGS = 8
_PILOT_SHARE = 12  # leaves samples of one size near enough equal for plain signs
_LIGHT_NUMBERS = 2**23
_FEW_ROWS = 512  # for which holding BLAS to one thread would cost more than the pass
_GATHERED_ROWS = 2**16


@dataclass(frozen=True, eq=False)
class SketchOptions(Options):
    order: str = "auto"
    real_landmarks: bool = False
    checkpoint: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("order", self.order, ("auto", "independent"))
        check_choice("real_landmarks", self.real_landmarks, (True, False))
        if not isinstance(self.design, Nystrom | Fourier | str):
            fitted = isinstance(self.design, FeatureDesign)
            why = "fits its landmarks to both samples" if fitted else "pairs rows with each other"
            raise InputError(
                f"A sketch cannot use {self.design}, which {why}. Use "
                "dkt.Nystrom() or dkt.Fourier()."
            )
        refuse(self, ("groups",), "a sketch, which holds runs of consecutive rows")


def refuse(options: Any, names: Iterable[str], what: str) -> None:
    """Refuse any of these options that is not at its default."""
    for option in fields(options):
        given = getattr(options, option.name)
        plain = isinstance(given, str | bool | np.bool_ | None)
        if option.name in names and not (plain and given == option.default):
            raise InputError(f"{option.name} does not go with {what}. Leave it out.")


def screen_of(source: Source, options: DataOptions) -> Screen:
    return Problem("mmd", Inputs((source,)), options).screens()[0]  # type: ignore[arg-type]


def pass_over(
    source: Source,
    basis: Basis,
    options: Any,
    *,
    runs: Grouping | None,
    traced: NDArray[np.int64] = _NO_ROWS,
    drawn: range = range(0),
    left_out: NDArray[np.int64] = _NO_ROWS,
    key: int | None = None,
) -> SketchPass:
    """Blocks are of the ``traced`` items; or, with a key, of those that a shuffle has ``drawn``."""
    stream = Stream(source.n_rows, (Lane(0, 0, source.n_rows, screen_of(source, options)),))
    common = ((stream,), basis.space.width + 1, left_out, runs)
    if key is None:
        return SketchPass(*common, traced, basis.axes)
    return ScatteredPass(*common, _NO_ROWS, basis.axes, key, drawn)


def survey(
    way: SketchPass, source: Source, basis: Basis, options: Any, run: Executor = execute
) -> Parts:
    """Read the rows, once."""
    calls = calls_of(way, [source], parts_for(options))
    work = Work("sketch", partial(way.run, basis.tools), calls, [source])
    light = source.n_rows * (64 + source.width) < _LIGHT_NUMBERS
    with serial_blas() if source.n_rows > _FEW_ROWS else nullcontext():
        return run(work, progress=options.progress, light=light)


def key_for(seed: int, purpose: str) -> int:
    return int(generator(seed, purpose).integers(2**62))


def scatter_key(order: str, seed: int, purpose: str) -> int | None:
    return key_for(seed, purpose) if order == "independent" else None


def runs_over(n_items: int, count: int, order: str, seed: int) -> Grouping:
    return Grouping.even(n_items, count, scatter_key(order, seed, "groups"))


def _digest(
    source: Source,
    like: Digest,
    options: SketchOptions,
    run: Executor,
    left_out: NDArray[np.int64] = _NO_ROWS,
) -> Digest:
    n_items = source.n_rows - len(left_out)
    order = like.order if options.order == "auto" else options.order
    runs = runs_over(n_items, min(max(n_items // BLOCK, 1), RUNS), order, like.seed)
    over = partial(pass_over, source, like.basis, options, runs=runs, left_out=left_out)
    if (key := scatter_key(order, like.seed, "blocks")) is None:
        skips = key_for(like.seed, f"skips after row {like.bookmark.n_rows}")
        way = over(traced=items_of(latest_starts(skips, source.n_rows, left_out)))
    else:
        n_drawn = BLOCK * min(n_items // BLOCK, MOST_BLOCKS)
        way = over(drawn=range(n_items - n_drawn, n_items), key=key)
    summary = survey(way, source, like.basis, options, run)
    return replace(like, tally=tally_of(summary), bookmark=Bookmark.at_end(source), order=order)


def _pilot_strips(source: Source, rng: np.random.Generator) -> list[range]:
    """The usual strips, cut down to a small share of the rows."""
    (strips,) = choose_strips([source], rng, pooled=True)
    wanted = source.n_rows // _PILOT_SHARE
    if len(strips) == 1:  # at a fixed step, it would take one month out of monthly rows
        rows = np.arange(wanted) * _PILOT_SHARE + rng.integers(_PILOT_SHARE, size=wanted)
        return [range(row, row + 1) for row in rows.tolist()]
    strips = strips[:: -(-len(strips) // wanted)]
    return [strip[: max(wanted // len(strips), 1)] for strip in strips]


def _first_digest(source: Source, schema: Schema, options: SketchOptions, run: Executor) -> Digest:
    """The pilot's rows shape the landmarks, so they are left out of the sums."""
    if source.n_rows < FEWEST_ROWS or source.width > MOST_COLUMNS:
        raise InputError(
            f"{source.name} has {source.n_rows:,} rows of {source.width:,} numeric columns. A "
            f"first sketch takes at least {FEWEST_ROWS} rows and at most {MOST_COLUMNS:,} columns. "
            "If you meant a list of batches, pass iter(batches)."
        )
    design = options.design if isinstance(options.design, FeatureDesign) else Nystrom()
    (choice,) = Problem("mmd", Inputs((source,)), options).choices(_RUNGS, np.float32)
    for family in choice.families:
        if isinstance(design, Fourier) and not family.has_spectrum:
            raise InputError(f"kernel={family.name!r} has no Fourier features. Use dkt.Nystrom().")
    seed = seed_from(options.rng)
    rng, columns = generator(seed, "sketch"), columns_of(source)
    strips = _pilot_strips(source, rng)
    (rows,) = fetch([source], [strips], [screen_of(source, options)])
    require_values([source], [rows])
    with serial_blas():
        basis = fit_basis(rows, choice, design, columns, rng, real_landmarks=options.real_landmarks)
    scaling, constants = basis.space.scaling, np.full(source.width, np.nan)
    constants[scaling.constant_columns] = scaling.centre[scaling.constant_columns]
    schema = replace(schema, constants=constants)
    nothing: Any = None
    blank = Digest(schema, basis, nothing, Bookmark(), seed, options.order)
    return _digest(source, blank, options, run, np.concatenate([np.array(s) for s in strips]))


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
        enough = min(_GATHERED_ROWS, max(_LIGHT_NUMBERS // source.width, 16 * FEWEST_ROWS))
        if small := source.n_rows < enough:
            parts.append(rows_of(source, range(source.n_rows)))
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


def build(data: Any, like: Digest | None, options: SketchOptions) -> Digest:
    streamed = isinstance(data, Iterator)
    if streamed:
        refuse(options, ("checkpoint",), "an iterator, which cannot be read again")
    if like is not None:
        refuse(options, FIXED_BY_THE_PILOT, "an earlier sketch, which has fixed it")
        options = replace(options, rng=like.seed)
    options, run = resumable(options, data)
    batches = (batch for batch in data if not is_empty(batch)) if streamed else iter([data])
    first, name = next(batches, None), "a batch" if streamed else "x"
    if first is None:
        raise InputError("There are no rows to sketch. Check the input, or use a fresh iterator.")
    if like is None:
        opened = open_inputs({name: first}, options, match="features", lasting=True)
        schema = Schema.of(first, opened, options)
    else:
        schema, options = like.schema, like.schema.completed(options)
        opened = schema.open(name, first, options)
    later = (schema.open(name, batch, options).sources[0] for batch in batches)
    sources = _gathered(chain(opened.sources, later)) if streamed else iter(opened.sources)
    if like is None:
        total = _first_digest(next(sources), schema, options, run)
    else:
        total = _digest(next(sources), like, options, run)
    for source in sources:
        total += _digest(source, total, options, run)
    return total


def extend(digest: Digest, data: Any, options: SketchOptions) -> Digest:
    refuse(options, FIXED_BY_THE_PILOT, "an earlier sketch, which has fixed it")
    options, run = resumable(digest.schema.completed(replace(options, rng=digest.seed)), data)
    remedy = "To add other rows, use sketch + dkt.sketch(rows, like=sketch)."
    new, bookmark = look_at(data, digest.schema, options, digest.bookmark, remedy, strict=True)
    grown = digest + _digest(new, digest, options, run) if new.n_rows else digest
    return replace(grown, bookmark=bookmark)


def batch_pass(source: Source, like: Digest, options: Any, seed: int) -> SketchPass:
    """For an input that is tested and never saved, so that its runs may be single rows."""
    count = min(max(len(like.tally.counts), 16), RUNS)
    runs = runs_over(source.n_rows, count, options.order, seed)
    return pass_over(source, like.basis, options, runs=runs)
