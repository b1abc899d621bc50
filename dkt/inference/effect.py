"""How large a discrepancy is: an unbiased estimate under one stated kernel, and its uncertainty.

With ``m`` the true mean of the features and ``e`` the error in it, of covariance ``S``, the
estimate is ``|m|^2 + 2 <m, e> + (|e|^2 - tr S)``. The middle term is normal and vanishes with the
effect; the last is skewed and does not. A standard error alone therefore fails near zero. Instead
each candidate size gets a gamma law with the estimate's first three cumulants at that size, and
the interval holds the sizes that the estimate does not refute.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from dkt.errors import InputError
from dkt.inference.dependence import FEW, FEWEST_RUNS
from dkt.inference.runs import Runs, Units, centred_sums, inner_products
from dkt.inference.widening import Dependence
from dkt.kernels.catalogue import Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.scales import Scales, stated_bandwidth

__all__ = ["Effect", "Interval", "effect_of", "stated_bandwidth"]

_MOST_RUNS = 64
_UNEQUAL = 1.5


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
    cautious : float, optional
        Set where the rows are sorted or have a trend. The estimate then describes them as they
        stand, while the p-value and the interval's lower end rest on this value, which takes the
        trend for chance.
    largest : float
        The most that the true size can be.
    """

    estimate: float
    kernels: tuple[Kernel, ...]
    scales: tuple[Scales, ...]
    n_rows: tuple[int, ...]
    noise: Noise
    cautious: float | None = None
    largest: float = math.inf

    @property
    def _least(self) -> float:
        return self.estimate if self.cautious is None else min(self.cautious, self.estimate)

    def interval(self, level: float = 0.95) -> Interval:
        """The sizes that are not refuted at this level, on either side. None is below 0."""
        if isinstance(level, bool) or not isinstance(level, int | float) or not 0 < level < 1:
            raise InputError(f"level={level!r}: give a number above 0 and below 1, such as 0.95.")
        if math.isnan(self.estimate):
            return Interval(0.0, self.largest)
        # An estimate that chance has put below zero is no proof that the size is tiny.
        high = self._size_at(max(self.estimate, 0.0), (1 - level) / 2)
        low = self._size_at(self._least, (1 + level) / 2)
        return Interval(max(min(low, self.estimate, self.largest), 0.0), min(high, self.largest))

    def pvalue(self, tolerance: float) -> float:
        """Against the hypothesis that the true size is at most ``tolerance``."""
        if math.isnan(self.estimate):
            return 1.0
        return self.noise.chance_above(tolerance, self._least)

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
        from scipy.optimize import brentq  # slow to import, and a test alone needs no interval

        def excess(size: float) -> float:
            return float(self.noise.quantile(size, chance)) - estimate

        return float(brentq(excess, low, high, xtol=1e-14 * high))


class _Terms(NamedTuple):
    """Hoeffding's decomposition of an estimate."""

    estimate: float
    first: Floats
    """Half of what each group adds to the error."""
    second: Floats
    """What each ordered pair of groups adds beyond that."""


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


def _decompose(runs: Runs, units: NDArray[np.int64], gap: bool) -> _Terms | None:
    """The U-statistic over pairs of independent groups, unless a sample has no such pair."""
    (gram,), counts = runs.gram, runs.counts
    kept = (np.abs(units[:, None] - units) > gap).astype(np.float64)
    parts = [runs.sample(index) for index in range(len(runs.sizes))]
    estimate, first, second = 0.0, np.zeros(len(counts)), np.empty_like(gram)
    for a, b in product(parts, parts):
        pairs = kept[a, b] * counts[a, None] * counts[b]
        if not pairs.any():
            return None
        weight, sums = (1 if a == b else -1) / pairs.sum(), gram[a, b] * kept[a, b]
        estimate += weight * sums.sum()
        rest = weight * (sums - pairs * (sums.sum() / pairs.sum()))
        first[a] += rest.sum(axis=1)
        rows, columns = (rest.sum(axis) / np.maximum(pairs.sum(axis), 1) for axis in (1, 0))
        second[a, b] = rest - pairs * (rows[:, None] + columns)
    return _Terms(float(estimate), first, second)


def _noise(runs: Runs, terms: _Terms, units: NDArray[np.int64], widening: float) -> Noise:
    """``widening`` is the long-run variance, over that which the runs would give if independent."""
    counts = [runs.counts[runs.sample(index)] for index in range(len(runs.sizes))]
    # Groups of unequal size are worth fewer of equal size.
    worth = min(float(own.sum() ** 2 / (own @ own)) for own in counts)
    lost = worth / max(worth - 2, 1)
    first, second = np.bincount(units, terms.first), _by_unit(terms.second, units)
    squares = float(np.vdot(second, second)) * lost
    linear = max(float(first @ first) * lost - squares, 0.0)
    cubes = float(np.vdot(second @ second, second)) * lost**1.5
    peak = float(np.clip(cubes / squares**1.5, 1 / 8, 1)) if squares > 1e-200 else 1.0
    smaller, larger = min(runs.totals), max(runs.totals)
    if larger > _UNEQUAL * smaller:
        # The smaller sample may lack a rare kind of row by chance. The larger one shows it.
        part = runs.sample(runs.totals.index(larger))
        own = float((terms.second[part, part] ** 2).sum()) * lost
        squares = max(squares, own * (1 + larger / smaller) ** 2)
    linear, squares, worth = linear * widening, squares * widening**2, worth / widening
    # Neither may hold such a row, so the noise of a row or two is the least that is assumed.
    one_row = 2 / smaller**2
    squares += one_row**2
    # Where the effect is lost in the noise so is its direction, and a typical one stands in.
    typical, doubt = peak * math.sqrt(squares), math.sqrt(2 * squares)
    along = (linear + doubt * typical) / (max(terms.estimate, 0.0) + doubt) + 2 * one_row
    return Noise(along, squares, typical * squares, max(worth - 1, 1.0))


def _over_all_pairs(runs: Runs, row_variance: float) -> float:
    return float(runs.squared_mean[0] - row_variance * sum(1 / n for n in runs.totals))


def effect_of(
    runs: Runs,
    kernels: tuple[Kernel, ...],
    scales: tuple[Scales, ...],
    *,
    largest: float,
    ordered: bool = True,
    paired: bool = False,
    memory: int | None = None,
    extra_variance: float = 0.0,
    row_variance: float = 0.0,
) -> Effect:
    """Estimate the squared length of one sample's mean, or of the difference between two.

    Parameters
    ----------
    runs : Runs
        With one view, whose inner products are those of the stated kernel.
    ordered : bool
        Whether the groups are runs in stored order. Pairs of neighbours are then left out, and the
        noise follows their long-run variance. ``memory`` is the stated one, in these rows.
    extra_variance : float
        Variance of the estimate that the runs do not show, such as that between frequencies.
    row_variance : float
        The total variance of one row's features. Without it, the estimate for rows with a trend
        is too high by this over their number.
    """
    ordered, trend, widening, variance = ordered and runs.labels is None, False, 1.0, 0.0
    if ordered:
        seen = Dependence(runs, paired, memory)
        runs = runs.merged(FEW if seen.found else _MOST_RUNS)
        if seen.found:
            variance, trend = seen.of_views.variance[0], seen.of_views.lasting[0] > 0.5
            plain = Dependence(runs, paired).plain_variances().sum()
            widening = max(variance / plain, 1.0) if plain > 0 else 1.0
    gap = ordered and min(runs.sizes) >= FEWEST_RUNS
    units, n_rows = _units(runs, paired), tuple(round(total) for total in runs.totals)
    terms = _decompose(runs, units, gap)
    if terms is None:
        noise = Noise(math.inf, math.inf, math.inf, 1.0)
        return Effect(math.nan, kernels, scales, n_rows, noise, largest=largest)
    noise = _noise(runs, terms, units, widening)._replace(extra=extra_variance)
    if trend:
        # Each run then differs from the rest by design, and leaving out its pairs would bias.
        estimate = _over_all_pairs(runs, 0.0 if paired else row_variance)
        cautious = min(terms.estimate, float(runs.squared_mean[0] - variance))
        return Effect(estimate, kernels, scales, n_rows, noise, cautious, largest)
    return Effect(terms.estimate, kernels, scales, n_rows, noise, largest=largest)


def effect_of_waves(units: Units, sums: Floats, **how: Any) -> tuple[Effect, Runs]:
    """For two samples, from the groups' sums of random Fourier features. See `effect_of`."""
    waves = centred_sums(sums, units.counts)
    n_frequencies = waves.shape[1] // 2
    gram = inner_products(waves[None]) / n_frequencies
    runs = units.without_views().with_grams(gram, 1e-11 / units.counts.sum())
    # The estimate is a mean over random frequencies, whose own spread the runs cannot show.
    squares = (units.mean_weights @ waves).reshape(2, -1) ** 2
    extra = float(squares.sum(axis=0).var()) / n_frequencies
    return effect_of(runs, extra_variance=extra, **how), runs
