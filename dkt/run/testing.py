"""Carry out a test, from its layout to what it finds."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.data.opening import open_inputs
from dkt.data.source import DataOptions
from dkt.errors import InputError
from dkt.inference.combining import WEIGHTINGS, Combination, combine
from dkt.inference.decision import Finding, Procedure, by_signs, decide
from dkt.inference.order import Series, check_order
from dkt.inference.permutations import permute_rows
from dkt.inference.resampling import NEAR, Resampled, require_outcomes
from dkt.inference.runs import centred
from dkt.inference.signs import Contrast, contrasts
from dkt.kernels.catalogue import Kernel
from dkt.kernels.distances import Floats
from dkt.run.execute import Executor, execute, serial_blas
from dkt.run.layout import Layout, lay_out_test
from dkt.run.options import MOST_RESAMPLES, TestOptions, generator, seed_from
from dkt.run.problem import Problem, positive_numbers
from dkt.run.readings import Reading
from dkt.run.study import Study

_RESAMPLES = 999
_ORDERED_REMEDY = (
    "Use the default design, or Fourier or Complete, which allow for it; or shuffle the rows, if "
    "their order means nothing."
)


class Outcome(NamedTuple):
    layout: Layout
    procedure: Procedure
    finding: Finding
    seed: int
    kernels: list[tuple[Kernel, ...]]
    views: NDArray[np.int64]
    """The kernel of each view."""
    factor: float
    """What turns a statistic into the user's units."""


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


def _procedure(reading: Reading, options: TestOptions) -> Procedure:
    layout, views, alpha = reading.layout, reading.kernels, float(options.alpha)
    weights = kernel_weights(options.weights, reading.study.fitted.kernels())[views]
    weights /= weights.sum()
    # Under Bonferroni's correction a view must reach alpha times its weight, alone.
    share = float(weights.max()) if options.combine == "bonferroni" else 1.0
    enough = min(math.ceil((5 if share < 1 else 10) / (alpha * share)) - 1, MOST_RESAMPLES)
    n_resamples = int(options.n_resamples or max(_RESAMPLES, enough))
    remedy = f"Use n_resamples={enough} or more."
    require_outcomes((n_resamples + 1) * share, alpha, f"n_resamples={n_resamples}", remedy)
    nu = options.nu(min(layout.n_used)) if callable(options.nu) else options.nu
    assert layout.resampling is not None
    return Procedure(
        Combination(options.combine, weights, alpha, options.normaliser, nu),
        layout.resampling,
        n_resamples,
        ordered=options.order == "auto" and layout.problem.inputs.groups is None,
        paired=bool(options.paired),
        most_runs=layout.most_runs,
    )


def _simulate(
    reading: Reading, options: TestOptions, rng: np.random.Generator, observed: Contrast, count: int
) -> Resampled:
    """The parametric bootstrap: the same pass and kernels, on samples drawn from the model."""
    study, problem = reading.study, reading.layout.problem
    sampler = options.sampler or problem.model.sample  # type: ignore[union-attr]
    (given,), statistics = problem.sources, [observed.statistics]
    for _ in range(count):
        drawn = {"the sampler's rows": sampler(rng, given.n_rows)}
        (source,) = open_inputs(drawn, DataOptions(), match="features").sources
        if (source.n_rows, source.width) != (given.n_rows, given.width):
            raise InputError(
                f"sampler returned {source.n_rows:,} rows of {source.width} columns. It must "
                f"return as many as it is asked for ({given.n_rows:,}), with x's {given.width}."
            )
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
    options: TestOptions,
    rng: np.random.Generator,
) -> Finding:
    parametric = procedure.resampling == "parametric"
    simulate = partial(_simulate, reading, options, rng) if parametric else None
    if not reading.incomplete:
        return decide(reading.runs(summary, rng), procedure, rng, simulate)
    reading.refuse_ordered(summary, only_sorted=not procedure.ordered, remedy=_ORDERED_REMEDY)
    contrast, spread = reading.contrast(summary)
    if simulate is None:
        return by_signs([contrast], procedure, rng, spread=spread)
    null = simulate(contrast, procedure.draws)
    return Finding(combine([null], procedure.combination), "parametric", contrast.n_signs)


def run_test(problem: Problem, options: TestOptions, run: Executor = execute) -> Outcome:
    seed = seed_from(options.rng)
    layout, rng = lay_out_test(problem, options, seed), generator(seed, "test")
    with serial_blas():
        reading = Reading(Study.begin(layout, rng))
        procedure = _procedure(reading, options)
        finding = _by_permuting_rows(reading, procedure, rng) if layout.permutes_rows else None
        if finding is None:
            if layout.permutes_rows:
                layout = replace(layout, resampling="wild")
                procedure = procedure._replace(resampling="wild")
            finding = _find(reading, reading.study.summary(run), procedure, options, rng)
    fitted = reading.study.fitted
    return Outcome(
        layout, procedure, finding, seed, fitted.kernels(), reading.kernels, fitted.factor
    )
