"""Stop reading once the answer is certain. docs/early-stop.md has the reasoning."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dkt.data.excerpts import Excerpt
from dkt.engine.layout import Layout
from dkt.engine.looks import SHARE, Look, fewest_signs, unseen_effect
from dkt.engine.problem import Problem
from dkt.inference.decision import Procedure
from dkt.inference.drift import Drift
from dkt.inference.effect import Effect, Noise
from dkt.inference.runs import Runs, Units, centred
from dkt.inference.widening import Dependence
from dkt.questions.procedure import resamples_for
from dkt.questions.verdict import Outcome
from dkt.summaries.grouping import Indices
from dkt.summaries.summary import Summary

TOO_FEW = "early_stop had no effect, as there are too few chunks or groups. Every row was read."


def at_a_look(procedure: Procedure, problem: Problem) -> Procedure:
    """So few pieces cannot show that they are independent, so they are never taken to be."""
    needed = resamples_for(
        replace(problem.options, n_resamples=None), SHARE * procedure.combination.share
    )
    return procedure._replace(n_resamples=max(procedure.n_resamples, needed), wary=True)


def meets_enough_groups(layout: Layout, summary: Summary) -> bool:
    met = Units.of(summary["counts"], layout.way.slots).sizes
    return min(met) >= fewest_signs(layout.problem.options.alpha)


def in_pieces(excerpts: Sequence[Excerpt], keep: Sequence[Indices]) -> tuple[Indices, list[int]]:
    """The groups of a subsample of each sample, and how many each has."""
    slots = [len(own.spans) for own in excerpts]
    each = enumerate(zip(excerpts, keep, strict=False))
    return np.concatenate([own.span_of(rows) + sum(slots[:i]) for i, (own, rows) in each]), slots


def between_pieces(effect: Effect, runs: Runs, paired: bool) -> Effect:
    """The whole may differ from the part in the very direction in which the pieces vary most.

    An unbiased estimate does not show that, if it is one piece that stands out.
    """
    along = sum(
        np.linalg.eigvalsh(centred(gram[0], counts))[-1] / counts.sum() ** 2
        for gram, counts, _ in Dependence(runs, paired).series
    )
    return replace(effect, noise=effect.noise._replace(along=max(effect.noise.along, float(along))))


def no_surer_than(effect: Effect, other: Effect) -> Effect:
    noise = Noise(*map(max, effect.noise, other.noise))
    freedom = min(effect.noise.freedom, other.noise.freedom)
    return replace(effect, noise=noise._replace(freedom=freedom))


def may_be_within(problem: Problem, look: Look) -> bool:
    """Whether chunks so rare that the look could miss them all stay within the tolerance."""
    return unseen_effect(problem, look.unseen) <= (problem.options.tolerance or 0)


def is_certain(outcome: Outcome, within: bool) -> bool:
    """It may say ``within`` the tolerance only if that is allowed."""
    alpha, tolerance = outcome.procedure.combination.alpha, outcome.tolerance
    differ, level = outcome.decision.combined.pvalue <= alpha, alpha * outcome.share
    if not tolerance:
        return differ
    if differ and outcome.effect.pvalue(tolerance) / outcome.share <= alpha:
        return True
    return within and outcome.effect.interval(1 - 2 * level).high <= tolerance


def _as_stored(drift: Drift, spans: Indices, n_items: int) -> Drift:
    """With NaN for the rows that were not read."""
    lengths = np.diff(spans).ravel()
    values = np.full(2 * len(spans) + 1, np.nan)
    values[1::2] = drift.values[drift.edges.searchsorted(lengths.cumsum() - lengths / 2) - 1]
    edges = np.concatenate([[0], spans.ravel(), [n_items]]).astype(np.float64)
    some = np.diff(edges) > 0
    return Drift(np.append(0, edges[1:][some]), values[some])


def stopped(outcome: Outcome, whole: Layout, look: Look) -> Outcome:
    """From the outcome for the rows that a look has read, to that for the inputs."""
    problem, lengths = whole.problem, [stream.n_items for stream in whole.way.streams]
    sizes, notes = problem.sizes[: problem.discrepancy.n_samples], outcome.notes
    if outcome.tolerance and outcome.effect.interval().high <= outcome.tolerance:
        notes += (
            f"Unusual chunks that make up under {100 * look.unseen:.2g}% of the rows may have "
            "been missed. On their own they could make an effect size of "
            f"{unseen_effect(problem, look.unseen):.2g} at most.",
        )
    return outcome._replace(
        n_rows=sizes,
        notes=notes,
        drift=tuple(map(_as_stored, outcome.drift, look.spans, lengths)),
        circumstances=outcome.circumstances._replace(dates=problem.inputs.dates),
        stopped_early=True,
    )
