"""How large a discrepancy is: an unbiased estimate under one stated kernel, and its uncertainty.

With ``m`` the true mean of the features and ``e`` the error in it, of covariance ``S``, the
estimate is ``|m|^2 + 2 <m, e> + (|e|^2 - tr S)``. The middle term is normal and vanishes with the
effect; the last is skewed and does not. A standard error alone therefore fails near zero. Instead
each candidate size gets a gamma law with the estimate's first three cumulants at that size, and
the interval holds the sizes that the estimate does not refute.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from dkt.errors import InputError
from dkt.inference.order import check_order, series_of
from dkt.inference.runs import Runs
from dkt.kernels.catalogue import Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.scales import Scales, stated_bandwidth

__all__ = ["Effect", "Interval", "effect_of", "stated_bandwidth"]

_MOST_RUNS = 64
_LAST_RESORT = 8  # runs, for rows that are dependent however far they are merged
_FEWEST_FOR_GAP = 8
_BISECTIONS = 60


class Interval(NamedTuple):
    low: float
    high: float


class Noise(NamedTuple):
    """What the law of an estimate follows from, at any true size."""

    along: float
    """The variance of the error along the true mean."""
    squares: float
    """``tr S^2``."""
    cubes: float
    """``tr S^3``."""
    freedom: float
    """The degrees of freedom with which those are known."""
    extra: float = 0.0
    """Any variance that the runs do not show."""

    def gamma(self, size: float) -> tuple[float, float]:
        """The shape and scale of the error at a true size, but for its mean."""
        linear = self.along * max(size, 0.0)
        variance = 4 * linear + 2 * self.squares + self.extra
        scale = (24 * linear * self.along + 8 * self.cubes) / (2 * variance)
        shape = min(variance / scale**2, 1e8)  # normal by then
        return shape, math.sqrt(variance / shape)

    def quantile(self, size: float, chance: Any) -> Any:
        """Of the estimate, with tails widened as Student's t widens the normal's."""
        shape, scale = self.gamma(size)
        z = special.stdtrit(self.freedom, chance)
        tail = np.maximum(special.ndtr(-np.abs(z)), 1e-300)
        point = np.where(z > 0, special.gammainccinv(shape, tail), special.gammaincinv(shape, tail))
        return size + scale * (point - shape)

    def chance_above(self, size: float, estimate: float) -> float:
        """The inverse of `quantile`, from the other end."""
        shape, scale = self.gamma(size)
        tail = special.gammaincc(shape, max((estimate - size) / scale + shape, 0.0))
        return float(special.stdtr(self.freedom, special.ndtri(max(tail, 1e-300))))


@dataclass(frozen=True, eq=False)
class Effect:
    """An estimate of a squared discrepancy. Being unbiased, it can fall below zero.

    Attributes
    ----------
    kernels, scales : tuple
        The stated kernel and the scales of its columns: one of each, or for HSIC x's and y's.
    n_rows : tuple
        The rows of each sample that it rests on.
    """

    estimate: float
    kernels: tuple[Kernel, ...]
    scales: tuple[Scales, ...]
    n_rows: tuple[int, ...]
    noise: Noise

    def interval(self, level: float = 0.95) -> Interval:
        """The sizes that are not refuted at this level, on either side."""
        if isinstance(level, bool) or not isinstance(level, int | float) or not 0 < level < 1:
            raise InputError(f"level={level!r}: give a number above 0 and below 1, such as 0.95.")
        if math.isnan(self.estimate):
            return Interval(-math.inf, math.inf)
        # An estimate that chance has put below zero is no proof that the size is tiny.
        high = self._size_at(max(self.estimate, 0.0), (1 - level) / 2)
        low = self._size_at(self.estimate, (1 + level) / 2)
        return Interval(min(low, self.estimate), high)

    def pvalue(self, tolerance: float) -> float:
        """Against the hypothesis that the true size is at most ``tolerance``."""
        if math.isnan(self.estimate):
            return 1.0
        return self.noise.chance_above(tolerance, self.estimate)

    def quantiles(self, size: float, chances: Floats) -> Floats:
        """Of the estimate, were this the true size."""
        if math.isnan(self.estimate):
            return np.full(len(chances), math.nan)
        return self.noise.quantile(size, chances)

    def _size_at(self, estimate: float, chance: float) -> float:
        """The true size at which an estimate would be the quantile for ``chance``."""
        at_zero = float(self.noise.quantile(0.0, chance))
        if at_zero >= estimate:
            return estimate - at_zero
        low, high = 0.0, abs(estimate) + abs(at_zero)
        while self.noise.quantile(high, chance) < estimate:
            low, high = high, 2 * high
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            below = self.noise.quantile(middle, chance) < estimate
            low, high = (middle, high) if below else (low, middle)
        return high


def _units(runs: Runs, paired: bool) -> NDArray[np.int64]:
    """A number for each group. Groups that share one depend on each other."""
    if runs.labels is not None:
        return np.unique(runs.labels, return_inverse=True)[1]
    apart = 0 if paired else runs.sizes[0] + 1
    return np.concatenate([np.arange(size) + i * apart for i, size in enumerate(runs.sizes)])


def _by_unit(matrix: Floats, units: NDArray[np.int64]) -> Floats:
    if (np.diff(units) > 0).all():
        return matrix
    member = (np.unique(units)[:, None] == units).astype(np.float64)
    return member @ matrix @ member.T


def _measure(runs: Runs, units: NDArray[np.int64], gap: bool) -> tuple[float, Noise]:
    """The U-statistic over pairs of independent groups, and its Hoeffding decomposition."""
    (gram,), counts = runs.gram, runs.counts
    sample = np.repeat(np.arange(len(runs.sizes)), runs.sizes)
    member = (sample[:, None] == np.arange(len(runs.sizes))).astype(np.float64)
    kept = (np.abs(units[:, None] - units) > gap).astype(np.float64)
    pairs = kept * np.outer(counts, counts)
    n_pairs = member.T @ pairs @ member
    if not n_pairs.all():
        return math.nan, Noise(math.inf, math.inf, math.inf, 1.0)
    signs = (-1.0) ** np.add.outer(range(len(runs.sizes)), range(len(runs.sizes)))
    means = member.T @ (gram * kept) @ member / n_pairs
    estimate = float((signs * means).sum())

    weights = member @ (signs / n_pairs) @ member.T * kept
    rest = gram * kept - member @ means @ member.T * pairs
    first_order = np.bincount(units, (weights * rest).sum(axis=1))
    own = rest @ member / np.maximum((kept * counts) @ member, 1) @ member.T * counts
    second_order = _by_unit(weights * (rest - own - own.T), units)
    # Groups of unequal size are worth fewer of equal size.
    worth = float(((counts @ member) ** 2 / (counts**2 @ member)).min())
    lost = worth / max(worth - 2, 1)
    squares = float((second_order**2).sum()) * lost
    linear = max(float(first_order @ first_order) * lost - squares, 0.0)
    cubes = float((second_order @ second_order * second_order).sum()) * lost**1.5

    # Runs cannot show a kind of row that none of them holds, so one row is the least noise.
    one_row = 2 / min(runs.totals) ** 2
    squares += one_row**2
    typical = min(max(cubes / squares, math.sqrt(squares) / 8), math.sqrt(squares))
    # Where the effect is lost in the noise so is its direction, and a typical one stands in.
    doubt = math.sqrt(2 * squares)
    along = (linear + doubt * typical) / (max(estimate, 0.0) + doubt) + one_row
    return estimate, Noise(along, squares, typical * squares, max(worth - 1, 1.0))


def effect_of(
    runs: Runs,
    kernels: tuple[Kernel, ...],
    scales: tuple[Scales, ...],
    *,
    ordered: bool = True,
    paired: bool = False,
    extra_variance: float = 0.0,
) -> Effect:
    """Estimate the squared length of one sample's mean, or of the difference between two.

    Parameters
    ----------
    runs : Runs
        With one view, whose inner products are those of the stated kernel.
    ordered : bool
        Whether the groups are runs in stored order. They are then merged until they are about
        independent, and pairs of neighbours are left out.
    extra_variance : float
        Variance of the estimate that the runs do not show, such as that between frequencies.
    """
    ordered = ordered and runs.labels is None
    if ordered:
        order = check_order(series_of(runs, paired), _MOST_RUNS)
        runs = runs.merged(_LAST_RESORT if order.dependent else order.n_runs)
    gap = ordered and min(runs.sizes) >= _FEWEST_FOR_GAP
    estimate, noise = _measure(runs, _units(runs, paired), gap)
    n_rows = tuple(round(total) for total in runs.totals)
    return Effect(estimate, kernels, scales, n_rows, noise._replace(extra=extra_variance))
