"""One p-value from many kernels: aggregation, Bonferroni's correction, and pooling."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from dkt.inference.resampling import Resampled
from dkt.kernels.distances import Floats

_JUST_BELOW = 1 - 1e-12
_CHANCE_LEAD = 2.0  # standard deviations by which the largest resample may well lead the next


class Combination(NamedTuple):
    """How to combine."""

    method: str
    weights: Floats
    """One for each view, summing to 1."""
    alpha: float
    normalize: str | None = None
    nu: float | None = None

    @property
    def share(self) -> float:
        """Under Bonferroni's correction a view must reach alpha times its weight, alone."""
        return float(self.weights.max()) if self.method == "bonferroni" else 1.0


class Combined(NamedTuple):
    statistic: float
    pvalue: float
    null: Floats
    """The resampled values of ``statistic``."""
    statistics: Floats
    """Each view's own."""
    pvalues: Floats
    """Each view's own p-value, with no correction."""
    levels: Floats | None = None
    """The level at which each view is tested, where the method sets one."""
    nulls: tuple[Resampled, ...] = ()
    """Those from which it was combined."""


def _at_least(null: Floats, values: Floats, tolerance: Floats) -> Floats:
    """For each view and value, how many null statistics are as large or tied with it."""
    rows = zip(np.sort(null), values - tolerance[:, None], strict=True)
    return null.shape[1] - np.array([np.searchsorted(ordered, row) for ordered, row in rows])


def _own_pvalues(resampled: Resampled) -> Floats:
    statistics = resampled.statistics
    return (statistics >= statistics[:, :1] - resampled.tolerance[:, None]).mean(axis=1)


def _standardised(resampled: Resampled) -> Floats:
    """Statistics in units of their spread over all columns, so it treats the observed alike."""
    statistics = resampled.statistics
    spread = statistics.std(axis=1) + 1e4 * resampled.tolerance
    return (statistics - statistics.mean(axis=1, keepdims=True)) / spread[:, None]


def _of_best_view(
    resampled: Resampled, how: Combination, pvalue: float, levels: Floats | None = None
) -> Combined:
    pvalues = _own_pvalues(resampled)
    best = np.lexsort((-_standardised(resampled)[:, 0], pvalues / how.weights))[0]
    statistics = resampled.statistics[best]
    return Combined(
        float(statistics[0]),
        float(pvalue),
        statistics[1:],
        resampled.statistics[:, 0],
        pvalues,
        levels,
    )


def _refined_ranks(resampled: Resampled) -> Floats:
    """Each statistic's rank in its view. One that leads the rest by far ranks better than 1.

    Otherwise a view of little weight could never give a small p-value, however plain its evidence.
    """
    statistics, tolerance = resampled.statistics, resampled.tolerance
    ranks = _at_least(statistics, statistics, tolerance).astype(np.float64)
    ordered = np.sort(statistics)
    lead = (ordered[:, -1] - ordered[:, -2]) / (ordered[:, :-1].std(axis=1) + 1e4 * tolerance)
    gain = np.exp(-np.clip(lead - _CHANCE_LEAD, 0, 20))
    return np.where(ranks == 1, gain[:, None], ranks)


def _aggregate(resampled: Resampled, how: Combination) -> Combined:
    """Rank the smallest weighted p-value among its own resampled values.

    With many views it ties at its floor. The largest standardised statistic breaks the tie.
    """
    smallest = (_refined_ranks(resampled) / how.weights[:, None]).min(axis=0)
    largest = _standardised(resampled).max(axis=0)
    tied = np.isclose(smallest, smallest[0], rtol=1e-12, atol=0)
    extreme = np.where(tied, largest >= largest[0] - 1e-4, smallest < smallest[0])
    return _of_best_view(resampled, how, extreme.mean())


def _bisection(resampled: Resampled, how: Combination) -> Combined:
    """The aggregated test of Schrab et al. (JMLR 2023).

    Half of the resamples give each view's quantiles. The other half give the largest u such that
    testing each view at u times its weight keeps the level. The paper finds it by bisection, whose
    limit is an order statistic.
    """
    statistics, split = resampled.statistics, 1 + (resampled.statistics.shape[1] - 1) // 2
    judged = np.delete(statistics, slice(1, split), axis=1)
    pvalues = (1 + _at_least(statistics[:, 1:split], judged, resampled.tolerance)) / split
    smallest = (pvalues / how.weights[:, None]).min(axis=0)
    keeps_level = np.arange(1, len(smallest) + 1) / len(smallest) <= how.alpha
    bounds = np.concatenate([[0], np.sort(smallest[1:]), [np.inf]])
    largest_u = min(bounds[keeps_level.sum()], 1 / how.weights.max()) * _JUST_BELOW
    extreme = smallest <= smallest[0]
    if smallest[0] == smallest.min():  # many tie at the floor, and alpha may be below their share
        largest = np.delete(_standardised(resampled).max(axis=0), slice(1, split))
        extreme &= largest >= largest[0] - 1e-4
    pvalue = extreme.mean()
    return _of_best_view(resampled, how, pvalue, levels=largest_u * how.weights)


def _bonferroni(resampled: Resampled, how: Combination) -> Combined:
    pvalue = min((_own_pvalues(resampled) / how.weights).min(), 1.0)
    return _of_best_view(resampled, how, pvalue, levels=how.alpha * how.weights)


def pool(method: str, values: Floats, weights: Floats, nu: float) -> Floats:
    """The mean, the maximum or the soft maximum with parameter ``nu``, over the first axis."""
    if method == "mean":
        return weights @ values
    if method == "max":
        return values.max(axis=0)
    return special.logsumexp(nu * values.T, axis=-1, b=weights) / nu


def _pooled(resampled: Resampled, how: Combination) -> Combined:
    normaliser = np.ones((len(how.weights), 1))
    if how.normalize is not None:
        chosen = resampled.sigma if how.normalize == "sigma" else resampled.spread[:, None]
        assert chosen is not None
        normaliser = chosen + 1e3 * resampled.tolerance[:, None]
    nu = how.nu or float(np.sqrt(resampled.n_pairs))
    pooled = pool(how.method, resampled.statistics / normaliser, how.weights, nu)
    tolerance = (resampled.tolerance / normaliser[:, 0]).max()
    pvalue = (pooled >= pooled[0] - tolerance).mean()
    return Combined(
        float(pooled[0]),
        float(pvalue),
        pooled[1:],
        resampled.statistics[:, 0],
        _own_pvalues(resampled),
    )


METHODS: dict[str, Callable[[Resampled, Combination], Combined]] = {
    "aggregate": _aggregate,
    "bisection": _bisection,
    "bonferroni": _bonferroni,
    "fuse": _pooled,
    "max": _pooled,
    "mean": _pooled,
}


def combine(nulls: list[Resampled], how: Combination) -> Combined:
    """Combine the views under each null distribution, and keep the largest p-value."""
    each = (METHODS[how.method](null, how) for null in nulls)
    return max(each, key=lambda combined: combined.pvalue)._replace(nulls=tuple(nulls))


WEIGHTINGS: dict[str, Callable[[Floats, int], Floats]] = {
    "uniform": lambda rank, n: np.ones_like(rank),
    "increasing": lambda rank, n: 1 / (n + 1 - rank),
    "decreasing": lambda rank, n: 1 / rank,
    "centred": lambda rank, n: 1 / (np.abs((n + 1) / 2 - rank) + (1 if n % 2 else 0.5)),
}
"""Weights from the rank of each of ``n`` bandwidths, 1 being the narrowest."""
