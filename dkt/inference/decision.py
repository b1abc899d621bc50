"""Reach a verdict: check the order of the rows, resample, and combine the kernels."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from dkt.inference.combining import Combination, Combined, combine
from dkt.inference.dependence import pool_evidence
from dkt.inference.doubts import (
    Doubt,
    Excursion,
    far_stretch,
    inflation,
    order_doubt,
    step_in_peaks,
    stretch_doubt,
)
from dkt.inference.permutations import count_splits, permute_groups
from dkt.inference.resampling import Resampled, require_outcomes
from dkt.inference.runs import Runs
from dkt.inference.signs import Contrast, contrasts, flip_signs
from dkt.inference.widening import Dependence
from dkt.kernels.distances import Floats

_HELD_BACK = 0.2  # of alpha: a p-value from signs alone that is not to pass without a word


class Procedure(NamedTuple):
    """How to get from a summary to a verdict."""

    combination: Combination
    resampling: str
    n_resamples: int
    ordered: bool
    """Whether the groups are runs in stored order, to be checked for dependence."""
    paired: bool = False
    most_runs: int = 128
    memory: int | None = None
    """If it is stated: rows further apart than this are independent."""
    wary: bool = False
    """Whether to allow for dependence between the runs even where they show none."""

    @property
    def draws(self) -> int:
        return self.n_resamples * (2 if self.combination.method == "bisection" else 1)


class Decision(NamedTuple):
    combined: Combined
    resampling: str
    """What was done in the end: dependent rows get signs, whatever was asked for."""
    n_groups: int
    inflation: tuple[float, ...] = (1.0,)
    """For each sample, or for all, how many rows are worth one independent row."""
    doubt: Doubt | None = None
    """Why a test that did not reject cannot be taken to show that there is no difference."""
    unwidened: float = 1.0
    """Where dependence widened the null distribution, the p-value before that."""

    @property
    def view(self) -> int:
        """That whose statistic is reported; or, of pooled ones, that with the least p-value."""
        combined = self.combined
        return int(np.lexsort((combined.pvalues, combined.statistics != combined.statistic))[0])


Simulator = Callable[[Contrast, int], Resampled]
"""Given the observed contrast and a count: the statistics of so many samples from the model."""


def by_signs(
    tested: list[Contrast],
    procedure: Procedure,
    rng: np.random.Generator,
    *,
    n_signs: int | None = None,
    spread: Floats | None = None,
    dependence: Dependence | None = None,
) -> Decision:
    """The wild bootstrap. ``n_signs`` is the number of groups in the smaller sample."""
    how, n_signs = procedure.combination, n_signs or tested[0].n_signs
    outcomes = 2.0 ** min(n_signs - 1, tested[0].free_signs, 64) * how.share
    if procedure.resampling != "permutation":  # else only the order of the rows is to blame
        remedy = "Give each sample more rows or more groups, or raise alpha."
        require_outcomes(outcomes, how.alpha, f"{n_signs} groups of rows", remedy)
    doubt = Doubt("few groups") if outcomes * how.alpha < 1 else None
    if dependence is not None:
        tested = [dependence.with_ceilings(tested[0]), *tested[1:]]
    nulls = flip_signs(tested, procedure.draws, rng, sigma=how.normalize == "sigma")
    combined = combine(nulls := _with_spread(nulls, spread), how)
    if dependence is None:
        return Decision(combined, "wild", n_signs, doubt=doubt)
    widened = combine(dependence.widened(nulls, tested[0], rng), how)
    return Decision(widened, "wild", n_signs, doubt=doubt, unwidened=combined.pvalue)


def _with_spread(nulls: list[Resampled], spread: Floats | None) -> list[Resampled]:
    if spread is None or not np.isfinite(spread).all():  # huge scores overflow it
        return nulls
    return [null._replace(spread=spread) for null in nulls]


def _as_independent(
    runs: Runs, procedure: Procedure, rng: np.random.Generator, simulate: Simulator | None
) -> Decision:
    how = procedure.combination
    if procedure.resampling == "permutation":
        sizes = " and ".join(f"{total:.0f}" for total in runs.totals)
        require_outcomes(
            count_splits(runs) * how.share, how.alpha, f"{sizes} rows", "Give more rows."
        )
        nulls = _with_spread([permute_groups(runs, procedure.draws, rng)], runs.spread)
        return Decision(combine(nulls, how), "permutation", len(runs.counts))
    if simulate is None:
        return _by_signs(runs, procedure, rng)
    runs = runs.merged(procedure.most_runs)
    observed = contrasts(runs, rng, gap=False, paired=False)[0]
    null = simulate(observed, procedure.draws)
    return Decision(combine([null], how), "parametric", runs.sizes[0])


def _by_signs(
    runs: Runs, procedure: Procedure, rng: np.random.Generator, seen: Dependence | None = None
) -> Decision:
    """Products between neighbouring runs are left out, for dependence too short to show."""
    runs = runs.merged(procedure.most_runs)
    tested = contrasts(runs, rng, gap=int(procedure.ordered), paired=procedure.paired)
    n_signs = min(runs.sizes)
    return by_signs(tested, procedure, rng, n_signs=n_signs, spread=runs.spread, dependence=seen)


def _past_a_step(seen: Dependence, plain: Excursion | None) -> tuple[Dependence, Excursion | None]:
    """An abrupt change in rows that are otherwise independent is a difference, not dependence.

    ``plain`` is any that the steady views show. Returns what is left to allow for, and the change.
    """
    if not (far := plain or step_in_peaks(seen.runs, seen.paired)):
        return seen, None
    apart = [far.runs if i == far.series else slice(0) for i in range(len(seen.series))]
    rest = Dependence(seen.runs, seen.paired, apart=apart)
    if pool_evidence(*rest.evidence) >= 0:
        return seen, None
    # Counts come in bursts, so theirs must be one step, and not there and back.
    return rest if plain or far.start == 0 or far.stop == 1 else seen, far


def decide(
    runs: Runs, procedure: Procedure, rng: np.random.Generator, simulate: Simulator | None = None
) -> Decision:
    """Test the groups of one sample against zero, or those of two against each other."""
    if not procedure.ordered:
        return _as_independent(runs, procedure, rng, simulate)
    alpha, paired = procedure.combination.alpha, procedure.paired
    seen = Dependence(runs, paired, procedure.memory, wary=procedure.wary)
    stretch = cache(partial(far_stretch, runs, paired))
    step = None
    if seen.found and procedure.memory is None and not procedure.wary:
        seen, step = _past_a_step(seen, stretch())
    decision = None if seen.found else _as_independent(runs, procedure, rng, simulate)
    # Faint dependence is lost among many views, and matters most in one that is about to reject.
    if decision is None or (decision.combined.pvalue <= alpha and seen.shown_by(decision.view)):
        tested = seen.without_slow_features()
        decision = _by_signs(tested.runs, procedure, rng, tested)
    doubt = None
    if decision.combined.pvalue > alpha:
        held_back = _HELD_BACK * alpha * (decision.unwidened <= _HELD_BACK * alpha)
        doubt = order_doubt(seen, held_back) if seen.found or held_back else None
        if (far := step or stretch()) and not (doubt and doubt.reason == "sorted"):
            doubt = stretch_doubt(seen, far)
    return decision._replace(inflation=inflation(seen), doubt=doubt or decision.doubt)
