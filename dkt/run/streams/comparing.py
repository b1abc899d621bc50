"""A two-sample test in which a sketch stands for one sample, or for both."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dkt.data.schema import NAME
from dkt.data.source import Inputs
from dkt.errors import InputError
from dkt.inference.decision import Procedure, decide
from dkt.inference.effect import Effect, effect_of
from dkt.inference.evidence import Geometry, feature_runs, sample_means
from dkt.inference.runs import RowSpread, Runs, inner_products, run_starts
from dkt.inference.witness import drift_of, feature_witness
from dkt.kernels.catalogue import Kernel
from dkt.run.checkpoints import resumable
from dkt.run.execute import serial_blas
from dkt.run.memory import task_memory
from dkt.run.options import TestOptions, generator, seed_from
from dkt.run.outcome import Outcome, best_view
from dkt.run.planning import Plan
from dkt.run.scoring import Scorer
from dkt.run.streams.basis import Basis
from dkt.run.streams.building import FIXED_BY_THE_PILOT, batch_pass, refuse, survey
from dkt.run.streams.digests import Digest
from dkt.run.tasks import calls_of, parts_for
from dkt.run.testing import procedure_for
from dkt.summaries.sketch_pass import tally_of
from dkt.summaries.sums import GroupSums
from dkt.summaries.tally import RUNS, Tally


class _Side(NamedTuple):
    name: str
    n_rows: int
    tally: Tally


def _check(options: TestOptions) -> None:
    refuse(options, (*FIXED_BY_THE_PILOT, "scales"), "a sketch, which fixed it when it was made")
    refuse(options, ("groups", "paired", "sampler"), "a sketch, which keeps only runs of rows")
    if options.resampling != "wild":
        refuse(options, ("resampling",), "a sketch, whose runs take signs")


def _procedure(basis: Basis, options: TestOptions, fewest_rows: int) -> Procedure:
    kernels: list[tuple[Kernel, ...]] = [(kernel,) for kernel in basis.space.kernels]
    procedure = procedure_for(
        options,
        kernels,
        basis.whitening.kernels,
        n_used=[fewest_rows],
        resampling="wild",
        most_runs=RUNS,
    )
    # A sketch may be a sum of several, so its runs are in order whatever its parts' were.
    return procedure._replace(ordered=True)


def _summary(basis: Basis, tallies: list[Tally]) -> GroupSums:
    """The runs of both samples, with their features laid out as a pass would leave them."""
    counts = np.concatenate([tally.counts for tally in tallies])
    sums = np.zeros((len(counts), basis.features.size))
    sums[:, basis.features.columns.ravel()] = np.vstack([tally.sums for tally in tallies])
    return GroupSums(np.arange(len(counts)), counts, sums)


def _geometry(basis: Basis, summary: GroupSums) -> Geometry:
    """The pilot is gone. Runs, centred and scaled, vary as its rows did."""
    counts = summary.counts[:, None]
    rows = (summary.sums - counts * summary.sums.sum(axis=0) / counts.sum()) / np.sqrt(counts)
    return Geometry(basis.features, basis.whitening, basis.features.pick(rows))


def _effect(digest: Digest, tallies: list[Tally], runs: Runs) -> Effect:
    counts, waves = runs.counts, np.vstack([tally.waves for tally in tallies])
    waves = waves - counts[:, None] * waves.sum(axis=0) / counts.sum()
    n_frequencies = waves.shape[1] // 2
    gram = inner_products(waves[None]) / n_frequencies
    # The estimate is a mean over random frequencies, whose own spread the runs cannot show.
    x, y = (waves[runs.sample(i)].sum(axis=0) / runs.totals[i] for i in (0, 1))
    between = float(((x - y) ** 2).reshape(2, -1).sum(axis=0).var()) / n_frequencies
    plain = Runs(gram, counts, runs.sizes, np.array([1e-11 / counts.sum()]), runs.row_spread)
    stated = digest.basis.stated.reported_kernels()
    effect = effect_of(plain, stated, (digest.scales,), extra_variance=between)
    return replace(effect, n_rows=tuple(int(tally.wave_counts.sum()) for tally in tallies))


def _sides(
    inputs: dict[str, Any], like: Digest, options: TestOptions
) -> tuple[list[_Side], Inputs, int]:
    """Read whichever input is not a sketch. Also returns what opening it found, and the seed."""
    rows = {name: data for name, data in inputs.items() if not isinstance(data, Digest)}
    if not rows:
        refuse(options, ("checkpoint",), "two sketches, whose test reads nothing")
        inputs["x"].require_kin(inputs["y"])
    options, run = resumable(like.schema.completed(options), *rows.values())
    seed, sides, opened = seed_from(options.rng), [], Inputs(())
    for name, data in inputs.items():
        if name in rows:
            opened = like.schema.open(name, data, options)
            (source,) = opened.sources
            tally = tally_of(
                survey(batch_pass(source, like, options, seed), source, like.basis, options, run)
            )
            sides.append(_Side(source.name, source.n_rows, tally))
        else:
            shown = f"{name} ({NAME})"
            sides.append(_Side(shown, data.bookmark.n_rows, data.tally.settled()))
        if (count := sides[-1].n_rows) < 2:
            raise InputError(f"{sides[-1].name} has {count} row, and a test needs more.")
    return sides, opened, seed


def plan_against(x: Any, y: Any, options: TestOptions) -> Plan:
    """What `compare` would cost. A sketch is in memory already, so it counts for no bytes."""
    _check(options)
    like = x if isinstance(x, Digest) else y
    basis, options = like.basis, like.schema.completed(options)
    _procedure(basis, options, like.bookmark.n_rows)
    sides, size, n_read, n_tasks, memory = [], 0, 0, 0, 0
    for name, data in {"x": x, "y": y}.items():
        if isinstance(data, Digest):
            like.require_kin(data)
            sides.append((f"{name} ({NAME})", data.bookmark.n_rows, int(data.tally.counts.sum())))
        else:
            (source,) = like.schema.open(name, data, options).sources
            calls = calls_of(batch_pass(source, like, options, 0), [source], parts_for(options))
            n_read, n_tasks, memory = source.n_rows, len(calls), task_memory(calls, [source])
            size = n_read * source.width * source.itemsize
            sides.append((source.name, n_read, n_read))
    names, rows, n_used = zip(*sides, strict=True)
    return Plan(
        discrepancy="mmd",
        design=repr(basis.design),
        resampling="wild",
        names=names,
        rows=rows,
        columns=(like.schema.width,) * 2,
        n_used=n_used,
        bytes=size,
        bytes_read=size,
        tasks=n_tasks,
        pairs=n_read * len(basis.points),
        memory=memory
        + 2 * (basis.points.nbytes + basis.frequencies.nbytes + like.tally.sums.nbytes),
    )


def _advice(inputs: dict[str, Any], options: TestOptions) -> str:
    """A sketch's runs were fixed when it was made; those of rows are fixed by the test."""
    sketches = {name: data for name, data in inputs.items() if isinstance(data, Digest)}
    remake = [f"the sketch of {name}" for name, made in sketches.items() if made.order == "auto"]
    which = " and ".join(remake) if len(sketches) == 2 else "the sketch"
    ways = [f"make {which} again"] if remake else []
    ways += ["run the test"] if len(sketches) == 1 and options.order == "auto" else []
    if ways:
        return (
            f"If the order of the rows means nothing, {' and '.join(ways)} with "
            "order='independent'."
        )
    return (
        "A sketch that was built up from batches keeps them in their order. If that means nothing, "
        "sketch all of its rows in one call. Otherwise, give more rows."
    )


def compare(x: Any, y: Any, options: TestOptions) -> Outcome:
    """At least one of the two is a `Digest`."""
    _check(options)
    like = x if isinstance(x, Digest) else y
    basis, schema = like.basis, like.schema
    _procedure(basis, options, like.bookmark.n_rows)  # refuses before anything is read
    sides, opened, seed = _sides({"x": x, "y": y}, like, options)
    tallies = [side.tally.merged(run_starts(len(side.tally.counts), RUNS)) for side in sides]
    n_used = tuple(int(tally.counts.sum()) for tally in tallies)
    procedure, summary = _procedure(basis, options, min(n_used)), _summary(basis, tallies)
    with serial_blas():
        geometry = _geometry(basis, summary)
        runs = feature_runs(summary, geometry, [len(tally.counts) for tally in tallies])
        spread = RowSpread(*(values[geometry.steady_views()] for values in basis.spread))
        runs = replace(runs, row_spread=lambda: spread)
        finding = decide(runs, procedure, generator(seed, "test"))
        view, n_rows = best_view(finding), tuple(side.n_rows for side in sides)
        witness = feature_witness(basis.space, geometry, view, sample_means(summary, runs))
        effect = _effect(like, tallies, runs)
    chosen = bool(schema.ignored or schema.options.variables)
    return Outcome(
        test="mmd",
        design=repr(basis.design),
        inputs=tuple(side.name for side in sides),
        n_rows=n_rows,
        n_used=n_used,
        procedure=procedure,
        finding=finding,
        seed=seed,
        kernels=[(kernel,) for kernel in basis.space.reported_kernels()],
        views=basis.whitening.kernels,
        effect=effect,
        advice=_advice({"x": x, "y": y}, options),
        tolerance=options.tolerance,
        set_aside=opened.set_aside,
        notes=opened.notes,
        drift=drift_of(runs, view, n_rows),
        scorer=Scorer(
            witness, schema.variables, schema.options.dim, chosen, schema.row_dims, options.missing
        ),
    )
