"""Stop reading once the answer is certain. docs/early-stop.md has the reasoning."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dkt.data.excerpts import Excerpt
from dkt.engine.driver import Driver
from dkt.engine.effect import measure
from dkt.engine.layout import Layout
from dkt.engine.looks import SHARE, Look, Schedule, fewest_signs, unseen_effect
from dkt.engine.problem import Problem
from dkt.engine.subsample import choose_subsample
from dkt.inference.decision import Procedure
from dkt.inference.drift import Drift
from dkt.inference.effect import Effect, Noise
from dkt.inference.resampling import require_resamples
from dkt.inference.runs import Runs, Units, centred
from dkt.inference.widening import Dependence
from dkt.kernels.distances import Floats
from dkt.options import MOST_RESAMPLES
from dkt.questions.deciding import (
    Fitted,
    decided,
    outcome_of,
    result_with_chains,
)
from dkt.questions.procedure import resamples_for
from dkt.questions.verdict import Outcome, result_of
from dkt.report.result import Result
from dkt.summaries.grouping import Indices
from dkt.summaries.summary import Summary

TOO_FEW = "early_stop had no effect, as there are too few chunks or groups. Every row was read."


def _procedure(part: Fitted) -> Procedure:
    """So few pieces cannot show that they are independent, so they are never taken to be."""
    procedure, options = part.procedure(), part.layout.problem.options
    needed = resamples_for(replace(options, n_resamples=None), SHARE * procedure.combination.share)
    return procedure._replace(n_resamples=max(procedure.n_resamples, needed), wary=True)


def _meets_enough_groups(layout: Layout, summary: Summary) -> bool:
    met = Units.of(summary["counts"], layout.way.slots).sizes
    return min(met) >= fewest_signs(layout.problem.options.alpha)


def _in_pieces(excerpts: Sequence[Excerpt], keep: Sequence[Indices]) -> tuple[Indices, list[int]]:
    """The groups of a subsample of each sample, and how many each has."""
    slots = [len(own.spans) for own in excerpts]
    each = enumerate(zip(excerpts, keep, strict=False))
    return np.concatenate([own.span_of(rows) + sum(slots[:i]) for i, (own, rows) in each]), slots


def _between_pieces(effect: Effect, runs: Runs, paired: bool) -> Effect:
    """The whole may differ from the part in the very direction in which the pieces vary most.

    An unbiased estimate does not show that, if it is one piece that stands out.
    """
    along = sum(
        np.linalg.eigvalsh(centred(gram[0], counts))[-1] / counts.sum() ** 2
        for gram, counts, _ in Dependence(runs, paired).series
    )
    return replace(effect, noise=effect.noise._replace(along=max(effect.noise.along, float(along))))


def _no_surer_than(effect: Effect, other: Effect) -> Effect:
    noise = Noise(*map(max, effect.noise, other.noise))
    freedom = min(effect.noise.freedom, other.noise.freedom)
    return replace(effect, noise=noise._replace(freedom=freedom))


def _may_be_within(problem: Problem, look: Look) -> bool:
    """Whether chunks so rare that the look could miss them all stay within the tolerance."""
    return unseen_effect(problem, look.unseen) <= (problem.options.tolerance or 0)


def _is_certain(outcome: Outcome, within: bool) -> bool:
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


def _stopped(outcome: Outcome, whole: Layout, look: Look) -> Outcome:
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


def _at_a_look(
    part: Fitted,
    schedule: Schedule,
    look: Look,
    total: Summary,
    keep: Sequence[Indices],
    kept: Sequence[Floats],
) -> Outcome | None:
    """The same test, of the part that has been read, with its pieces for groups. None unless that
    is certain. The user's own groups, if there are any, must make it certain too."""
    layout, whole, problem = part.layout, schedule.layout, part.layout.problem
    if problem.inputs.groups and not _meets_enough_groups(whole, total):
        return None
    procedure, within = _procedure(part), _may_be_within(problem, look)
    by_piece = schedule.by_piece(look, total, ["counts", *part.basis.features])
    seen = decided(part, procedure, by_piece, keep, kept, SHARE)
    if not (within or seen.decision.combined.pvalue / SHARE <= procedure.combination.alpha):
        return None
    pieces = _in_pieces(schedule.excerpts(look)[: problem.discrepancy.n_samples], keep)
    rows = kept[: len(problem.sources)]
    effect, runs = measure(problem, part.kernels, rows, part.rng, in_groups=pieces)
    effect = _between_pieces(effect, runs, procedure.paired)
    if problem.inputs.groups:
        way = replace(layout.way, groupings=whole.way.groupings)
        part, least = part._replace(layout=replace(layout, way=way)), seen.decision.combined.pvalue
        seen = decided(part, _procedure(part), total, keep, kept, SHARE)
        combined = seen.decision.combined._replace(pvalue=max(seen.decision.combined.pvalue, least))
        seen = seen._replace(decision=seen.decision._replace(combined=combined))
        by_group, runs = measure(problem, part.kernels, kept, part.rng)
        effect = _no_surer_than(by_group, effect)
    outcome = outcome_of(part, seen, (effect, runs))
    return _stopped(outcome, whole, look) if _is_certain(outcome, within) else None


def by_looks(test: Fitted, driver: Driver, schedule: Schedule, keep: Sequence[Indices]) -> Result:
    """``keep`` has the rows for the effect size, should it read to the end."""
    # A channel that reads the pilot alone has nothing to say of a piece.
    basis = replace(test.basis, channels=tuple(c for c in test.basis.channels if c.features))
    procedure, share = test.procedure(), 1 - SHARE * len(schedule.looks)
    how = procedure.combination
    require_resamples(procedure.n_resamples, MOST_RESAMPLES["test"], how.alpha, share * how.share)
    parts, keeps, places = [], [], []
    for number, look in enumerate(schedule.looks):
        layout, rng = schedule.part(look), driver.rng(f"look {number}")
        parts.append(test._replace(layout=layout, basis=basis, rng=rng))
        keeps.append(choose_subsample(layout.problem, rng))
        places.append(list(map(Excerpt.places, schedule.excerpts(look), keeps[-1])))
    reading = driver.summarise_by_looks(schedule, test.basis, [*places, keep])
    for look, part, own in zip(schedule.looks, parts, keeps, strict=True):
        total, kept = next(reading)
        if outcome := _at_a_look(part, schedule, look, total, own, kept):
            return result_of(outcome)
    total, kept = next(reading)
    seen = decided(test, procedure, total, keep, kept, share)
    return result_with_chains(test, seen, outcome_of(test, seen))
