"""Reach a verdict: check the order of the rows, resample, and combine the kernels."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dkt.inference.combining import Combination, Combined, combine
from dkt.inference.order import (
    FEWEST_RUNS,
    Order,
    Stretch,
    check_order,
    doubts,
    inflation,
    series_of,
)
from dkt.inference.permutations import count_splits, permute_groups
from dkt.inference.resampling import Resampled, require_outcomes
from dkt.inference.runs import Runs
from dkt.inference.signs import Contrast, contrasts, flip_signs
from dkt.kernels.distances import Floats

_LEEWAY = 1.1  # merged runs may still be correlated by 5%, and then the null is this much wider
_WIDE_GAP = 4  # runs, for rows that are dependent however far they are merged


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
    doubt: Stretch | bool = False
    """Why a test that did not reject cannot be taken to show that there is no difference."""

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
    leeway: float = 1.0,
) -> Decision:
    """The wild bootstrap. ``n_signs`` is the number of groups in the smaller sample."""
    how, n_signs = procedure.combination, n_signs or tested[0].n_signs
    outcomes = 2.0 ** min(n_signs - 1, tested[0].free_signs, 64) * how.share
    if procedure.resampling != "permutation":  # else only the order of the rows is to blame
        remedy = "Give each sample more rows or more groups, or raise alpha."
        require_outcomes(outcomes, how.alpha, f"{n_signs} groups of rows", remedy)
    nulls = flip_signs(tested, procedure.draws, rng, sigma=how.normalize == "sigma")
    for null in nulls:
        null.statistics[:, 1:] *= leeway
    combined = combine(_with_spread(nulls, spread), how)
    return Decision(combined, "wild", n_signs, doubt=outcomes * how.alpha < 1)


def _with_spread(nulls: list[Resampled], spread: Floats | None) -> list[Resampled]:
    if spread is None or not np.isfinite(spread).all():  # huge scores overflow it
        return nulls
    return [null._replace(spread=spread) for null in nulls]


def _resample_runs(
    runs: Runs,
    order: Order,
    procedure: Procedure,
    rng: np.random.Generator,
    simulate: Simulator | None,
) -> Decision:
    how, spread = procedure.combination, runs.spread
    if procedure.resampling == "permutation" and not order.merged:
        sizes = " and ".join(f"{total:.0f}" for total in runs.totals)
        require_outcomes(
            count_splits(runs) * how.share, how.alpha, f"{sizes} rows", "Give more rows."
        )
        nulls = _with_spread([permute_groups(runs, procedure.draws, rng)], spread)
        return Decision(combine(nulls, how), "permutation", len(runs.counts))
    if order.merged and order.n_runs <= FEWEST_RUNS:
        # A peak has no gap, and reaches so far into the tail that any correlation left would tell.
        blank = (np.zeros((len(runs.counts), 1)),) * len(runs.peaks)
        runs = replace(runs, peaks=blank, surrogate_peaks=blank)
    runs = runs.merged(order.n_runs)
    if simulate is not None and not order.merged:
        observed = contrasts(runs, rng, gap=False, paired=False)[0]
        return Decision(
            combine([simulate(observed, procedure.draws)], how), "parametric", runs.sizes[0]
        )
    gap = _WIDE_GAP if order.dependent else int(procedure.ordered)
    tested = contrasts(runs, rng, gap=gap, paired=procedure.paired)
    leeway = _LEEWAY if order.merged else 1.0
    return by_signs(tested, procedure, rng, n_signs=min(runs.sizes), spread=spread, leeway=leeway)


def decide(
    runs: Runs, procedure: Procedure, rng: np.random.Generator, simulate: Simulator | None = None
) -> Decision:
    """Test the groups of one sample against zero, or those of two against each other."""
    if not procedure.ordered:
        return _resample_runs(runs, Order(procedure.most_runs), procedure, rng, simulate)
    alpha = procedure.combination.alpha
    overall, *single = (series_of(view, procedure.paired) for view in runs.watched())
    order = loosely = check_order(overall, procedure.most_runs)
    if single:
        order = check_order(overall + single[0], procedure.most_runs)
        # Between two samples, one slow column such as a day number widens the null, but casts no
        # doubt. Between two variables, it may be all that shows of a curve over sorted rows.
        loosely = loosely._replace(n_runs=order.n_runs) if len(runs.sizes) == 2 else order
    decision = _resample_runs(runs, order, procedure, rng, simulate)
    steady = runs.steadied()
    series = series_of(steady, procedure.paired)
    return decision._replace(
        inflation=tuple(inflation(steady, series, order)),
        doubt=decision.combined.pvalue > alpha
        and (doubts(steady, series, loosely) or decision.doubt),
    )
