"""Carry out a test, from its layout to what it finds."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.designs.hybrid import Hybrid
from dkt.discrepancies.hsic import Halves
from dkt.errors import InputError
from dkt.inference.combining import WEIGHTINGS, Combination, combine
from dkt.inference.decision import Finding, Procedure, by_signs, decide
from dkt.inference.effect import Effect
from dkt.inference.order import Series, check_order, doubts, series_of
from dkt.inference.permutations import permute_rows
from dkt.inference.resampling import NEAR, Resampled, require_outcomes, require_resamples
from dkt.inference.runs import Runs, centred
from dkt.inference.signs import Contrast, contrasts
from dkt.inference.witness import Drift, drift_of, row_witness
from dkt.kernels.catalogue import Kernel
from dkt.kernels.distances import Floats
from dkt.run.checkpoints import Checkpoint
from dkt.run.effects import measure
from dkt.run.execute import Executor, execute, serial_blas
from dkt.run.hybrid import HybridReading
from dkt.run.layout import lay_out_test
from dkt.run.options import MOST_RESAMPLES, TestOptions, generator, seed_from
from dkt.run.outcome import Outcome, best_view
from dkt.run.problem import Problem, positive_numbers
from dkt.run.readings import Reading
from dkt.run.rules import rule_for
from dkt.run.scoring import Scorer
from dkt.run.share import choose_share, share_size
from dkt.run.stated import statements
from dkt.run.study import Study, drawn

_RESAMPLES = 999
_PLAIN = 1e-4
_ORDERED_REMEDY = (
    "Use the default design, or Complete, which allow for it; or shuffle the rows, if "
    "their order means nothing."
)


def kernel_weights(given: Any, kernels: list[tuple[Kernel, ...]]) -> Floats:
    """A named weighting goes by the rank of each bandwidth within its family."""
    if not isinstance(given, str):
        weights = np.array(positive_numbers("weights", given))
        if len(weights) != len(kernels):
            raise InputError(
                f"weights has {len(weights)} entries, but there are {len(kernels)} kernels. Give "
                "one for each kernel and bandwidth, or name a weighting."
            )
        return weights / weights.sum()
    weights = np.ones(len(kernels))
    for side in zip(*kernels, strict=True):
        for family in {kernel.family for kernel in side}:
            members = [index for index, kernel in enumerate(side) if kernel.family == family]
            sizes, ranks = np.unique([side[i].bandwidth for i in members], return_inverse=True)
            weights[members] *= WEIGHTINGS[given](ranks + 1.0, len(sizes))
    return weights / weights.sum()


def procedure_for(
    options: TestOptions,
    kernels: list[tuple[Kernel, ...]],
    views: NDArray[np.int64],
    *,
    n_used: Sequence[int],
    resampling: str,
    most_runs: int,
    grouped: bool = False,
    weights: Floats | None = None,
) -> Procedure:
    """``views`` holds the kernel of each view. ``weights`` are the design's, if it sets them."""
    if weights is None:
        weights = kernel_weights(options.weights, kernels)[views]
    alpha, weights = float(options.alpha), weights / weights.sum()
    nu = options.nu(min(n_used)) if callable(options.nu) else options.nu
    combination = Combination(options.combine, weights, alpha, options.normaliser, nu)
    share = combination.share
    enough = min(math.ceil((5 if share < 1 else 10) / (alpha * share)) - 1, MOST_RESAMPLES)
    n_resamples = int(options.n_resamples or max(_RESAMPLES, enough))
    require_resamples(n_resamples, MOST_RESAMPLES, alpha, share)
    return Procedure(
        combination,
        resampling,
        n_resamples,
        ordered=options.order == "auto" and not grouped,
        paired=bool(options.paired),
        most_runs=most_runs,
    )


def _simulate(
    reading: Reading, rng: np.random.Generator, observed: Contrast, count: int
) -> Resampled:
    """The parametric bootstrap: the same pass and kernels, on samples drawn from the model."""
    study, statistics = reading.study, [observed.statistics]
    for _ in range(count):
        source = drawn(reading.layout.problem, reading.layout.problem.sizes[0], rng)
        summary = execute(study.work([source]), light=study.is_light)
        if reading.incomplete:
            statistics.append(reading.contrast(summary)[0].statistics)
        else:
            runs = reading.runs(summary, rng)
            statistics.append(contrasts(runs, rng, gap=False, paired=False)[0].statistics)
    values = np.array(statistics).T
    spread, pairs = values.std(axis=1) + 1e-300, float(observed.pairs.sum())
    return Resampled(values, NEAR * spread, spread * np.sqrt(pairs), pairs)


def _by_permuting_rows(
    reading: Reading, procedure: Procedure, rng: np.random.Generator
) -> Finding | None:
    """None if the rows depend on each other, so that they cannot be permuted."""
    k, m = reading.row_grams()
    n, how = k.shape[1], procedure.combination
    require_outcomes(math.factorial(min(n, 20)), how.alpha, f"{n} rows", "Give more rows.")
    ones = np.ones(n)
    if (
        procedure.ordered
        and check_order([Series(centred(g, ones), ones) for g in (k, m)], n).merged
    ):
        return None
    return Finding(combine([permute_rows(k, m, procedure.draws, rng)], how), "permutation", n)


def _find(
    reading: Reading,
    summary: Any,
    procedure: Procedure,
    rng: np.random.Generator,
) -> tuple[Finding, Runs | None]:
    """An incomplete design has no runs."""
    parametric = procedure.resampling == "parametric"
    simulate = partial(_simulate, reading, rng) if parametric else None
    if not reading.incomplete:
        runs = reading.runs(summary, rng)
        return decide(runs, procedure, rng, simulate), runs
    reading.refuse_ordered(summary, only_sorted=not procedure.ordered, remedy=_ORDERED_REMEDY)
    contrast, spread = reading.contrast(summary)
    if simulate is None:
        return by_signs([contrast], procedure, rng, spread=spread), None
    null = simulate(contrast, procedure.draws)
    return Finding(combine([null], procedure.combination), "parametric", contrast.n_signs), None


def _scorer(
    reading: Reading, summary: Any, runs: Runs | None, share: list[Floats], view: int
) -> Scorer | None:
    """The witness of the test's best view. A feature design gives it from every row."""
    problem, (space, *_) = reading.layout.problem, reading.study.fitted.spaces
    if problem.discrepancy != "mmd":
        return None
    if runs is not None and reading.geometries:
        witness = reading.witness(summary, runs, view)
    else:
        witness = row_witness(space, view, share[:2])
    options = problem.options
    chosen = options.variables is not None or options.exclude is not None
    chosen |= bool(problem.inputs.set_aside) or isinstance(options.groups, str)
    variables, row_dims = problem.sources[0].variables, problem.inputs.row_dims
    return Scorer(witness, variables, options.dim, chosen, row_dims, options.missing)


def _with_second_opinion(
    finding: Finding, procedure: Procedure, effect: Effect, runs: Runs
) -> Finding:
    """Differences between two halves are blind to what repeats in both, such as a slow cycle.

    The effect size takes every pair of its rows, and is not.
    """
    if finding.doubt or finding.combined.pvalue <= procedure.combination.alpha:
        return finding
    series = series_of(runs, paired=False)
    order = check_order(series, len(runs.counts))
    hidden = order.dependent and doubts(runs, series, order) is True
    blind = effect.pvalue(0.0) < _PLAIN
    return finding._replace(doubt=hidden or blind)


def _advice(problem: Problem, options: TestOptions) -> str:
    """Only options that are not yet in use, and that this call would take."""
    if problem.inputs.groups is not None:
        return "Give more groups."
    if options.order == "independent":
        return "Give more rows."
    ways = ["order='independent' if the order of the rows means nothing"]
    if problem.discrepancy == "mmd" and not options.paired and len(set(problem.sizes)) == 1:
        ways.append("paired=True if x and y follow one clock")
    if options.design == "auto" or rule_for(problem.discrepancy, options.design.name).groups:
        ways.append("groups= to name the independent units")
    return f"Use {', or '.join(ways)}."


def run_test(problem: Problem, options: TestOptions, run: Executor = execute) -> Outcome:
    seed, ordered, paired = seed_from(options.rng), options.order == "auto", bool(options.paired)
    hybrid = not isinstance(run, Checkpoint) or run.hybrid
    layout, rng = lay_out_test(problem, options, seed, hybrid), generator(seed, "test")
    stated, effect_rng = statements(layout, options.scales), generator(seed, "effect")
    size = share_size(problem, options.tolerance)
    kept = choose_share(problem, size, effect_rng, ordered=ordered, paired=paired)
    with serial_blas():
        study = Study.begin(layout, rng, run)
        layout = study.layout
        reading = (HybridReading if isinstance(layout.design, Hybrid) else Reading)(study)
        summary, runs = None, None
        procedure = procedure_for(
            options,
            reading.listed_kernels(),
            reading.kernels,
            n_used=layout.n_used,
            resampling=str(layout.resampling),
            most_runs=layout.most_runs,
            grouped=problem.inputs.groups is not None,
            weights=reading.weights,
        )
        finding = _by_permuting_rows(reading, procedure, rng) if layout.permutes_rows else None
        if finding is not None:
            share = [rows[some] for rows, some in zip(study.pilot, kept, strict=True)]
        else:
            if layout.permutes_rows:
                layout = replace(layout, resampling="wild")
                procedure = procedure._replace(resampling="wild")
            summary, share = study.summary_and_share(kept, run)
            finding, runs = _find(reading, summary, procedure, rng)
        effect, own_runs = measure(study, stated, share, effect_rng, ordered=ordered, paired=paired)
        if isinstance(layout.form, Halves) and finding.resampling == "wild" and procedure.ordered:
            finding = _with_second_opinion(finding, procedure, effect, own_runs)
        view = best_view(finding)
        drift: tuple[Drift, ...] = ()
        if procedure.ordered and runs is None:
            drift = drift_of(own_runs, 0, problem.sizes)
        elif procedure.ordered and runs is not None:
            drift = drift_of(runs, view, [stream.n_items for stream in layout.survey.streams])
        scorer = _scorer(reading, summary, runs, share, view)
    return Outcome(
        test=problem.discrepancy,
        design=repr(layout.design),
        inputs=tuple(source.name for source in problem.sources),
        n_rows=problem.sizes[: len(layout.n_used)],
        n_used=layout.n_used,
        procedure=procedure,
        finding=finding,
        seed=seed,
        kernels=reading.listed_kernels(),
        views=reading.kernels,
        effect=effect,
        advice=_advice(problem, options),
        tolerance=options.tolerance,
        factor=study.fitted.factor,
        set_aside=problem.inputs.set_aside,
        notes=problem.inputs.notes,
        drift=drift,
        scorer=scorer,
    )
