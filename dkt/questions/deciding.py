"""From a test's summary to its decision, and on to all that it found."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dkt.channels.base import Resampling
from dkt.channels.basis import Basis
from dkt.channels.products import Products
from dkt.channels.witness import row_witness
from dkt.data.opening import open_inputs
from dkt.data.source import Source
from dkt.designs import Incomplete
from dkt.discrepancies.cores import KernelCore, gram
from dkt.engine.driver import PilotRows
from dkt.engine.effect import measure
from dkt.engine.effect_kernel import EffectKernel
from dkt.engine.layout import Layout
from dkt.engine.problem import Problem
from dkt.engine.scoring import Scorer
from dkt.errors import InputError
from dkt.execute import execute
from dkt.inference.combining import combine
from dkt.inference.decision import Decision, Procedure, by_signs, decide
from dkt.inference.dependence import RARE
from dkt.inference.doubts import Doubt, order_doubt
from dkt.inference.drift import Drift, drift_of
from dkt.inference.effect import Effect
from dkt.inference.permutations import permute_rows
from dkt.inference.resampling import NEAR, Resampled, require_outcomes
from dkt.inference.runs import Runs, Units, centred, equal_say, inner_products
from dkt.inference.signs import Contrast, contrasts
from dkt.inference.widening import Dependence
from dkt.kernels.distances import Floats
from dkt.kernels.space import as_items
from dkt.options import DataOptions
from dkt.questions.chains import result_for_chains
from dkt.questions.clocks import cycle_note, may_cycle, position_note
from dkt.questions.conditional import Conditional
from dkt.questions.findings import findings_of
from dkt.questions.incomplete import pair_contrast, refuse_ordered
from dkt.questions.naming import Naming, later_rows
from dkt.questions.procedure import procedure_for
from dkt.questions.reasons import Circumstances
from dkt.questions.verdict import Outcome
from dkt.report.result import Result
from dkt.summaries.grouping import Indices
from dkt.summaries.summary import Summary

_ORDERED_REMEDY = (
    "Use the default design, or Complete, which allow for it; or shuffle the rows, if "
    "their order means nothing."
)


def drawn_from_model(problem: Problem, n_rows: int, rng: np.random.Generator) -> Source:
    """Rows from the model, for the parametric bootstrap."""
    sampler = problem.options.sampler or problem.discrepancy.draw
    rows, width = {"the sampler's rows": sampler(rng, n_rows)}, problem.sources[0].width
    (source,) = open_inputs(rows, DataOptions(), match="features").sources
    if (source.n_rows, source.width) != (n_rows, width):
        raise InputError(
            f"sampler returned {source.n_rows:,} rows of {source.width} columns. It must return as "
            f"many rows as it is asked for ({n_rows:,}), with x's {width} columns."
        )
    return source


def _simulate(
    layout: Layout, basis: Basis, how: Resampling, observed: Contrast, count: int
) -> Resampled:
    """The parametric bootstrap: the same pass and kernels, on samples drawn from the model."""
    statistics = [observed.statistics]
    for _ in range(count):
        anew = replace(
            layout, sources=[drawn_from_model(layout.problem, layout.problem.sizes[0], how.rng)]
        )
        summary = execute(anew.work(basis), light=layout.is_light)
        if isinstance(layout.design, Incomplete):
            statistics.append(pair_contrast(layout, summary)[0].statistics)
        else:
            runs = layout.way.runs(basis, summary, how)
            statistics.append(contrasts(runs, how.rng, gap=False, paired=False)[0].statistics)
    values = np.array(statistics).T
    spread, pairs = values.std(axis=1) + 1e-300, float(observed.pairs.sum())
    return Resampled(values, NEAR * spread, spread * np.sqrt(pairs), pairs)


def _row_grams(basis: Basis, side: int, rows: Floats) -> Floats:
    """For one variable, the inner products between all of its rows, as views x rows x rows."""
    space = basis.encoding.spaces[side]
    items = as_items(rows, space.scaling, space.sample.dtype)
    for channel in basis.channels:
        if isinstance(channel, Products):
            own = (channel.x, channel.y)[side]
            values = own.map.values(items).astype(np.float64)
            return inner_products(own.whitening(values - values.mean(axis=1, keepdims=True)))
    return gram(KernelCore(space.table(), space.width), items, items)


def by_permuting_rows(
    basis: Basis, rows: list[Floats], procedure: Procedure, rng: np.random.Generator
) -> Decision | None:
    """None if the rows depend on each other, so that they cannot be permuted."""
    k, m = (_row_grams(basis, *side) for side in enumerate(rows))
    n, how = k.shape[1], procedure.combination
    require_outcomes(math.factorial(min(n, 20)), how.alpha, f"{n} rows", "Give more rows.")
    if procedure.ordered:
        units, grams = Units(np.ones(n), (n,)), (centred(each, np.ones(n)) for each in (k, m))
        blended = [np.tensordot(equal_say(each), each, 1) for each in grams]
        both = units.without_views().with_grams(blended, [0, 0])
        if Dependence(both, False, procedure.memory).found:
            return None
    return Decision(combine([permute_rows(k, m, procedure.draws, rng)], how), "permutation", n)


def _decide(
    layout: Layout, basis: Basis, summary: Summary, procedure: Procedure, rng: np.random.Generator
) -> tuple[Decision, Runs | None]:
    """An incomplete design has no runs."""
    how = Resampling(rng, procedure.ordered, procedure.paired)
    simulate = (
        partial(_simulate, layout, basis, how) if procedure.resampling == "parametric" else None
    )
    if not isinstance(layout.design, Incomplete):
        runs = layout.way.runs(basis, summary, how)
        return decide(runs, procedure, rng, simulate), runs
    refuse_ordered(layout, summary, only_sorted=not procedure.ordered, remedy=_ORDERED_REMEDY)
    contrast, spread = pair_contrast(layout, summary)
    if simulate is None:
        return by_signs([contrast], procedure, rng, spread=spread), None
    null = simulate(contrast, procedure.draws)
    return Decision(combine([null], procedure.combination), "parametric", contrast.n_signs), None


def _with_second_opinion(
    decision: Decision, procedure: Procedure, effect: Effect, runs: Runs
) -> Decision:
    """Differences between two halves fold the rows, and so can hide a wander or feign one.

    The effect size takes plain products, and does neither. Where those wander, both must reject.
    Where they reject beyond doubt, with their own allowance for dependence, the halves need none.
    """
    seen, pvalue = Dependence(runs, False, procedure.memory), decision.combined.pvalue
    doubt = order_doubt(seen) if seen.found else None
    if effect.pvalue(0.0) < RARE:
        pvalue, doubt = min(pvalue, decision.unwidened), Doubt("cycle")
    elif doubt:
        pvalue = max(pvalue, effect.pvalue(0.0))
    combined = decision.combined._replace(pvalue=pvalue)
    return decision._replace(combined=combined, doubt=doubt or decision.doubt)


def _circumstances(problem: Problem, basis: Basis, halves: bool) -> Circumstances:
    """A remedy is an option that is not yet in use, and that this call would take."""
    options, spaces = problem.options, basis.encoding.spaces
    unordered = "If the order of the rows means nothing, use order='independent'"
    unordered += "." if options.memory is None else " in place of memory."
    if not options.ordered:
        unordered = f"Give more {'rows' if problem.inputs.groups is None else 'groups'}."
    pairable = problem.discrepancy.n_samples == 2 and len(set(problem.sizes)) == 1
    variables = [source.variables for source in problem.sources[: len(spaces)]]
    pairable = pairable and not options.paired
    return Circumstances(unordered, variables, spaces, pairable, halves, problem.inputs.dates)


def _clock_notes(
    problem: Problem,
    pilot: PilotRows,
    keep: Sequence[Indices],
    kept: Sequence[Floats],
    pvalue: float,
) -> list[str]:
    dates, options, apart = problem.inputs.dates, problem.options, problem.discrepancy.n_spaces == 2
    if problem.discrepancy.against_model or not any(dates):
        return []
    notes = position_note(dates, [source.name for source in problem.sources]) if apart else []
    if options.given is None and not options.paired and all(map(may_cycle, pilot.rows)):
        notes += cycle_note(
            dates, keep, kept[:2], apart, options.ordered and pvalue > options.alpha
        )
    return notes


class Fitted(NamedTuple):
    """All that is fixed before the rows are read."""

    layout: Layout
    basis: Basis
    pilot: PilotRows
    kernels: Sequence[EffectKernel]
    seed: int
    rng: np.random.Generator
    effect_rng: np.random.Generator
    like: Conditional | None = None

    def procedure(self) -> Procedure:
        layout, problem = self.layout, self.layout.problem
        most_runs = layout.way.slots[0] if problem.inputs.groups else layout.design.runs
        return procedure_for(
            problem.options,
            self.basis.views(),
            layout.n_used,
            str(layout.resampling),
            most_runs,
            problem.memory,
        )


class Seen(NamedTuple):
    """What was read, and the decision on it."""

    summary: Summary
    keep: Sequence[Indices]
    kept: Sequence[Floats]
    procedure: Procedure
    decision: Decision
    runs: Runs | None = None
    share: float = 1.0
    """Of alpha, that it was made with."""


def decided(
    test: Fitted,
    procedure: Procedure,
    summary: Summary,
    keep: Sequence[Indices],
    kept: Sequence[Floats],
    share: float = 1.0,
) -> Seen:
    how = procedure.combination
    own = procedure._replace(combination=how._replace(alpha=how.alpha * share))
    decision, runs = _decide(test.layout, test.basis, summary, own, test.rng)
    return Seen(summary, keep, kept, procedure, decision, runs, share)


def outcome_of(test: Fitted, seen: Seen, measured: tuple[Effect, Runs] | None = None) -> Outcome:
    layout, basis, like, problem = test.layout, test.basis, test.like, test.layout.problem
    discrepancy, options = problem.discrepancy, problem.options
    summary, keep, kept, procedure, decision, runs, share = seen
    effect, own_runs = measured or (like.measure if like else measure)(
        problem, test.kernels, kept, test.effect_rng
    )
    halves = discrepancy.n_spaces == 2 and discrepancy.second_order
    if halves and decision.resampling == "wild" and procedure.ordered:
        decision = _with_second_opinion(decision, procedure, effect, own_runs)
    pvalue = min(decision.combined.pvalue / share, 1.0)
    decision = decision._replace(combined=decision.combined._replace(pvalue=pvalue))
    drift: tuple[Drift, ...] = ()
    if procedure.ordered:
        lengths = [stream.n_items for stream in layout.way.streams]
        drift = (
            drift_of(runs, decision.view, lengths) if runs else drift_of(own_runs, 0, problem.sizes)
        )
    scorer = None
    if discrepancy.n_samples == 2 and options.given is None and all(map(np.all, problem.areas)):
        # The witness of the best view. Channels give it from every row.
        if runs and basis.channels:
            witness = basis.witness(decision.view, runs, summary, options.paired)
        else:
            witness = row_witness(basis.encoding.spaces[0], decision.view, kept[:2])
        scorer = Scorer.of(witness, problem.inputs, options)
    outcome = Outcome(
        test=discrepancy.name,
        design=repr(layout.design),
        inputs=tuple(source.name for source in problem.sources),
        n_rows=problem.sizes[: discrepancy.n_samples],
        n_used=layout.n_used,
        procedure=procedure,
        decision=decision,
        seed=test.seed,
        views=basis.views(),
        effect=effect,
        circumstances=_circumstances(problem, basis, halves),
        tolerance=options.tolerance,
        factor=basis.encoding.factor,
        set_aside=problem.inputs.set_aside,
        notes=(*problem.inputs.notes, *_clock_notes(problem, test.pilot, keep, kept, pvalue)),
        drift=drift,
        scorer=scorer,
        share=share,
    )
    if runs and basis.channels:
        sides = [source.variables for source in problem.sources[: discrepancy.n_spaces]]
        names = Naming(sides, problem.sources, inputs=outcome.inputs if len(sides) == 2 else ())
        later = partial(later_rows, problem.sources[-1], test.rng)
        names, weighed = like.findings(basis, summary, names) if like else (names, None)
        seek = partial(findings_of, basis, runs, summary, procedure, test.rng, names, later)
        outcome = outcome._replace(findings=partial(seek, kept=kept, weighed=weighed))
    return like.noted(outcome) if like else outcome


def result_with_chains(test: Fitted, seen: Seen, outcome: Outcome) -> Result:
    return result_for_chains(outcome, test.layout.problem, seen.kept[0], seen.keep[0])
