"""The verdict on what a test found, with or without a tolerance, and why it may be withheld."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dkt.channels.basis import Views
from dkt.engine.scoring import Scorer
from dkt.execute.blas import serial_blas
from dkt.inference.decision import Decision, Procedure
from dkt.inference.dependence import INFLATED
from dkt.inference.drift import Drift
from dkt.inference.effect import Effect
from dkt.kernels.catalogue import named
from dkt.kernels.distances import Floats
from dkt.questions.findings import Found
from dkt.questions.reasons import Circumstances
from dkt.report.fields import KernelResult
from dkt.report.findings import Finding
from dkt.report.result import Result


class Outcome(NamedTuple):
    """All that a test found."""

    test: str
    """The name of the discrepancy."""
    design: str
    inputs: tuple[str, ...]
    n_rows: tuple[int, ...]
    n_used: tuple[int, ...]
    procedure: Procedure
    decision: Decision
    seed: int
    views: Views
    effect: Effect
    circumstances: Circumstances
    tolerance: float | None = None
    factor: float = 1.0
    """What turns a statistic into the user's units."""
    set_aside: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()
    drift: tuple[Drift, ...] = ()
    scorer: Scorer | None = None
    findings: Callable[[float], Found] = lambda pvalue: Found()
    """They are sought only if the test rejects."""
    share: float = 1.0
    """Of alpha, if the test had several looks. The decision's p-value is divided by it already."""
    stopped_early: bool = False


class Judgement(NamedTuple):
    verdict: str
    pvalue: float
    statistic: float
    null: Floats
    notes: tuple[str, ...] = ()


def _effect_against(outcome: Outcome, size: float) -> tuple[float, Floats]:
    """The effect size as a statistic, and its distribution were this the true one."""
    effect, count = outcome.effect, outcome.procedure.n_resamples
    return effect.estimate, effect.quantiles(size, (np.arange(count) + 0.5) / count)


def _against_zero(outcome: Outcome) -> Judgement:
    combined, how = outcome.decision.combined, outcome.procedure.combination
    factor = 1.0 if how.normalize else outcome.factor
    found = combined.pvalue, combined.statistic * factor, combined.null * factor
    if combined.pvalue <= how.alpha:
        return Judgement("difference", *found)
    if doubt := outcome.decision.doubt:
        note = outcome.circumstances.note(doubt, outcome.inputs, outcome.n_rows)
        return Judgement("inconclusive", *found, (note,))
    return Judgement("no difference", *found)


def _against_tolerance(outcome: Outcome, tolerance: float, plain: Judgement) -> Judgement:
    effect, alpha = outcome.effect, outcome.procedure.combination.alpha
    pvalue = min(effect.pvalue(tolerance) / outcome.share, 1.0)
    if outcome.stopped_early:  # a few chunks say too little of dependence for the effect size alone
        pvalue = max(pvalue, plain.pvalue)
    found = pvalue, *_effect_against(outcome, tolerance)
    if pvalue <= alpha:
        return Judgement("difference", *found)
    ruled_out = effect.interval().high <= tolerance
    if plain.verdict == "inconclusive" and not ruled_out:
        return Judgement("inconclusive", *found, plain.notes)
    if plain.verdict != "difference":
        return Judgement("no difference", *found)
    note = f"Against a tolerance of 0 the test would reject (p = {plain.pvalue:.3g})."
    if ruled_out or effect.pvalue(0.0) <= alpha:
        return Judgement("no difference", *found, (note,))
    # The effect size cannot even see a difference that is known to be there.
    note += " The effect size is too uncertain to set against so small a tolerance."
    blurred = effect.cautious is not None or max(outcome.decision.inflation) > INFLATED
    note += f" {outcome.circumstances.unordered}" if blurred else " Raise it, or leave it out."
    return Judgement("inconclusive", *found, (note,))


def judge(outcome: Outcome) -> Judgement:
    plain = _against_zero(outcome)
    return _against_tolerance(outcome, outcome.tolerance, plain) if outcome.tolerance else plain


def _kernel_rows(outcome: Outcome) -> tuple[KernelResult, ...]:
    combined, weights, rows = outcome.decision.combined, outcome.procedure.combination.weights, []
    for index, parts in enumerate(outcome.views.listed):
        views = np.flatnonzero(outcome.views.kernels == index)
        best = views[combined.pvalues[views].argmin()]
        rows.append(
            KernelResult(
                *named(parts),
                weight=float(weights[views].sum()),
                statistic=float(combined.statistics[best] * outcome.factor),
                pvalue=float(min(combined.pvalues[best] * len(views), 1)),
                level=None if combined.levels is None else float(combined.levels[views].sum()),
            )
        )
    return tuple(rows)


def _drift_dates(outcome: Outcome) -> tuple[tuple[str, ...], ...]:
    samples = enumerate(outcome.n_rows[: len(outcome.drift)])
    return tuple(tuple(outcome.circumstances.dates_along(*each).values()) for each in samples)


def _findings(outcome: Outcome, judged: Judgement) -> Found:
    """A joint finding rests on the test as a whole, and may have no size but its effect size."""
    if judged.verdict != "difference":
        return Found()
    with serial_blas():
        found, notes = outcome.findings(outcome.decision.combined.pvalue)
    text = "It shows in whole rows, and was not traced to any one column"
    first, *others = found or (Finding("joint", (), {}, np.nan, np.nan, np.nan, text),)
    if np.isnan(first.after):
        first = replace(first, before=0.0, after=outcome.effect.estimate)
    first = replace(first, pvalue=judged.pvalue) if np.isnan(first.pvalue) else first
    return Found((first, *others), notes)


def result_of(outcome: Outcome) -> Result:
    procedure, decision, judged = outcome.procedure, outcome.decision, judge(outcome)
    judged.null.flags.writeable = False
    found = _findings(outcome, judged)
    return Result(
        test=outcome.test,
        verdict=judged.verdict,
        reject=judged.verdict == "difference",
        pvalue=judged.pvalue,
        statistic=judged.statistic,
        alpha=procedure.combination.alpha,
        tolerance=None if outcome.tolerance is None else float(outcome.tolerance),
        n_resamples=procedure.n_resamples,
        resampling=decision.resampling,
        combine=procedure.combination.method,
        design=outcome.design,
        seed=outcome.seed,
        inputs=outcome.inputs,
        n_rows=outcome.n_rows,
        n_used=outcome.n_used,
        n_effective=tuple(np.divide(outcome.n_used, decision.inflation).tolist()),
        n_groups=decision.n_groups,
        kernels=_kernel_rows(outcome),
        set_aside=outcome.set_aside,
        notes=(*found.notes, *outcome.notes, *judged.notes),
        effect=outcome.effect,
        null_distribution=judged.null,
        drift=outcome.drift,
        # Dates may cost a read of their own, which is spared when there is nothing to place.
        drift_dates=() if judged.verdict == "no difference" else _drift_dates(outcome),
        findings=found.findings,
        stopped_early=outcome.stopped_early,
        alpha_share=outcome.share,
        _scorer=outcome.scorer,
    )
