"""How far out is a period, or a set of them, among all periods?

Every step treats all periods alike, the new ones included. So if they are exchangeable, the rank of
a new one's score is uniform, whatever the features and however they depend on each other.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Indices

_NUMBERS_AT_ONCE = 2**21
_ORDINARY = 0.75  # a ratio below this is no evidence, however small the others are
_UNSHARED = 0.01  # of the noise in a mean
_TAIL = 20  # periods, whose scores tell how heavy the tail is


class Series(NamedTuple):
    """A family of features, period by period."""

    values: Floats
    """Periods x features."""
    precision: Floats
    """One over the variance that sampling alone gives each value, and 0 where there is none."""
    views: Indices
    """A label for each feature. Those with the same are judged against the same swings."""
    together: bool = False
    """Whether a view's score is the root mean square of its features', or else their largest."""
    least: float = 0.0
    """If they are arcsine roots of shares: the least step in a share that counts as a change."""

    @classmethod
    def of(cls, sums: Floats, rows: Floats, shares: bool, views: Indices) -> "Series":
        """The arcsine root of a share has the same noise whatever the share."""
        means = sums / np.where(rows > 0, rows, np.inf)
        if shares:
            return cls(np.arcsin(np.sqrt(means.clip(0, 1))), 4 * rows, views)
        return cls(means, rows, views)

    def within(self, sets: Indices) -> "Series":
        """Each feature less the period's mean over the features of its set."""
        order, sizes = sets.argsort(kind="stable"), np.bincount(sets)
        total, weight = (
            np.add.reduceat(each[:, order], sizes.cumsum() - sizes, axis=1)
            for each in (self.values * self.precision, self.precision)
        )
        return self._replace(values=self.values - (total / np.maximum(weight, 1e-300))[:, sets])

    def among(self, periods: slice | Indices) -> "Series":
        return self._replace(values=self.values[periods], precision=self.precision[periods])


class Deviations(NamedTuple):
    values: Floats
    """From each feature's usual value. Where there is no value, 0."""
    noise: Floats
    """The variance from sampling."""
    usual_noise: Floats


def deviations(series: Series) -> Deviations:
    known = np.broadcast_to(series.precision > 0, series.values.shape)
    count = known.sum(axis=0).clip(1)
    ordered = np.sort(np.where(known, series.values, np.inf), axis=0)
    middle = np.take_along_axis(ordered, count[None] // 2, axis=0)
    noise = 1 / np.maximum(series.precision, 1e-300)
    usual = count / np.maximum(series.precision.sum(axis=0), 1e-300)
    return Deviations(np.where(known, series.values - middle, 0), noise, usual)


def _beyond(values: Floats, spare: int) -> Floats:
    """For each column, the largest value but for ``spare`` of them."""
    at = max(len(values) - 1 - spare, 0)
    return np.partition(values, at, axis=0)[at]


def standard_scores(series: Series, spare: int) -> tuple[Floats, Floats]:
    """Each feature over its own swing between periods, or its noise if that is more; and the swing.

    The ``spare`` furthest periods are drawn in, so that they cannot widen it and hide themselves.
    """
    values, noise, usual = deviations(series)
    squares, count = values**2, np.maximum((series.precision > 0).sum(axis=0) - 1, 1)
    swing = np.minimum(squares, _beyond(squares, spare)).sum(axis=0) / count
    return values / np.sqrt(np.maximum(swing - usual, 0) + noise), np.sqrt(np.maximum(swing, usual))


class Joint(NamedTuple):
    """Features that move together, as a model's variables do. Hotelling's T-squared sees a period
    that is ordinary in each of them, but not in their relations."""

    components: Floats
    """Periods x principal components, each of length up to 1."""
    residuals: Floats
    """Periods x features: what the other features do not explain of each, with unit variance."""

    @classmethod
    def of(cls, values: Floats, noise: Floats) -> "Joint":
        """No relation is taken to be tighter than a part of each feature's ``noise`` allows."""
        values, (count, width) = values - values.mean(axis=0), values.shape
        # With few periods for each feature, the faint components are not known well enough.
        faint = 1e-12 if 2 * width < count else width / count
        ridges = faint * (values**2).sum(axis=0) + _UNSHARED * count * noise
        left, sizes, right = np.linalg.svd(values / np.sqrt(ridges), full_matrices=False)
        residuals = left * (sizes / (sizes**2 + 1)) @ right
        residuals /= np.maximum(residuals.std(axis=0), 1e-300)
        return cls(left * (sizes / np.sqrt(sizes**2 + 1)), residuals)

    def scores(self, sets: Indices) -> Floats:
        """The root of T-squared between each set and the other periods."""
        count, size = len(self.components), sets.shape[1]
        share = (
            (self.components[sets].sum(axis=1) ** 2).sum(axis=1) * count / (size * (count - size))
        )
        return np.sqrt(count * share / np.maximum(1 - share, 1e-12))


class Pool:
    """Periods with their views. A view's **ratio** is its score over that of the two furthest
    ordinary periods, so a view that storms upset counts for little, and a steady one for much.

    Up to ``spare`` periods may be out of the ordinary.
    """

    def __init__(self, families: Sequence[Series], joint: Joint, spare: int) -> None:
        self.count, self.joint = len(joint.components), joint
        self.ends = np.cumsum([len(family.views) for family in families])
        self.scores = np.hstack([standard_scores(family, spare)[0] for family in families])
        """Periods x the features of all families."""
        self._labels, labels = zip(
            *(np.unique(f.views, return_inverse=True) for f in families), strict=True
        )
        sizes = [*map(len, self._labels)]
        firsts = np.cumsum([0, *sizes])
        self.views = np.concatenate([own + at for own, at in zip(labels, firsts, strict=False)])
        self.together = np.repeat([family.together for family in families], sizes)
        self._order, self._sizes = self.views.argsort(kind="stable"), np.bincount(self.views)
        each = np.vstack([*map(self._view_scores, self._in_parts(self.singles))])
        # No view is taken to be steadier than normal scores would be.
        reach = math.sqrt(2 * math.log(self.count / (spare + 1) + 1))
        floors = np.where(
            self.together,
            1 + reach / np.sqrt(2 * self._sizes),
            np.sqrt(reach**2 + np.log(self._sizes)),
        )
        furthest = np.sqrt(_beyond(each, spare) * _beyond(each, spare + 1))
        self.scales = np.maximum(furthest, floors := np.append(floors, reach))
        """Of each view, and last of the joint one."""
        self._ratios, self._tops = each / self.scales, np.maximum(each, floors / 2)
        self.largest = self._ratios.max(axis=1)
        """Each period's largest ratio."""

    def evened(self, joint: bool) -> Floats:
        """The same, with no view's tail heavier than that of a normal score. Otherwise the top
        periods could come from a view with a heavy tail, and those below from views with light.

        The first family holds the means. Where one swings wildly, so will its column's other views.
        """
        tail = _tail(self.count)
        heaviness = _spacings(self._tops)[1 : 1 + tail].mean(axis=0)
        of_means = dict(zip(self._labels[0].tolist(), heaviness, strict=False))
        shared = [of_means.get(label, 0) for label in np.concatenate(self._labels).tolist()]
        heaviness = np.maximum(heaviness, [*shared, max(of_means.values(), default=0)])
        normal = 1 / (1 + special.ndtri(tail / (4 * self.count)) ** 2)
        evened = self._ratios ** (normal / np.maximum(heaviness, normal))
        return np.asarray(evened[:, : None if joint else -1].max(axis=1).clip(_ORDINARY))

    @property
    def singles(self) -> Indices:
        return np.arange(self.count)[:, None]

    def _in_parts(self, sets: Indices) -> Iterator[Indices]:
        step = max(_NUMBERS_AT_ONCE // (sets.shape[1] * self.scores.shape[1]), 1)
        return (sets[at : at + step] for at in range(0, len(sets), step))

    def _of_sets(self, sets: Indices) -> Floats:
        return np.asarray(self.scores[sets].sum(axis=1) / math.sqrt(sets.shape[1]))

    def _view_scores(self, sets: Indices) -> Floats:
        squares, starts = (
            self._of_sets(sets)[:, self._order] ** 2,
            self._sizes.cumsum() - self._sizes,
        )
        means = np.add.reduceat(squares, starts, axis=1) / self._sizes
        own = np.where(self.together, means, np.maximum.reduceat(squares, starts, axis=1))
        return np.column_stack([np.sqrt(own), self.joint.scores(sets)])

    def statistics(self, sets: Indices) -> Floats:
        """The largest ratio of each set of periods, which is a row of ``sets``."""
        parts = (self._view_scores(some) / self.scales for some in self._in_parts(sets))
        return np.concatenate([part.max(axis=1) for part in parts])

    def ratios(self, periods: Indices) -> tuple[list[Floats], float]:
        """For one set and each family: its features' ratios. Then the joint ratio.

        Where a view adds up its features, its ratio goes to the largest of them.
        """
        (scores,), (views,) = self._of_sets(periods[None]), self._view_scores(periods[None])
        sizes, largest = np.abs(scores), np.zeros(len(self._sizes))
        np.maximum.at(largest, self.views, sizes)
        whole = np.where(sizes == largest[self.views], views[self.views], 0)
        ratios = np.where(self.together[self.views], whole, sizes) / self.scales[self.views]
        return np.split(ratios, self.ends[:-1]), float(views[-1] / self.scales[-1])


def rank_pvalues(statistics: Floats, null: Floats) -> Floats:
    """Near ties count as ties."""
    below = np.sort(null).searchsorted(np.asarray(statistics) * (1 - 1e-9))
    return np.asarray((1 + len(null) - below) / (1 + len(null)))


def periods_needed(alpha: float, n_new: int) -> int:
    """The fewest earlier periods among which so many new ones can reach a p-value of alpha."""
    low, high = 1, math.ceil(1 / alpha)
    while low < high:
        middle = (low + high) // 2
        enough = math.comb(middle + n_new, n_new) * alpha >= 1 - 1e-9
        low, high = (low, middle) if enough else (middle + 1, high)
    return low


def _tail(count: int) -> int:
    return min(_TAIL, count // 2)


def _spacings(statistics: Floats) -> Floats:
    """From the top down. Under a power law they are independent and exponential (Renyi, 1953)."""
    logs = np.log(np.sort(statistics.T)[..., ::-1].clip(1e-3))
    return np.asarray(-np.diff(logs) * np.arange(1, len(statistics))).T


def _chance_of_gap(gap: Floats | float, below: Floats, count: int) -> Floats:
    """That of so wide a spacing, given those below it. No tail counts as lighter than normal."""
    return np.asarray(
        (1 + gap / max(below.sum(), len(below) / (2 * math.log(count)))) ** -float(len(below))
    )


def tail_pvalue(statistic: float, null: Floats) -> float:
    """Its rank; and beyond all the others, less as far as their tail warrants."""
    spacings = _spacings(null)[: _tail(len(null))]
    gap = math.log(max(statistic / max(null.max(), 1e-3), 1))
    return float(rank_pvalues(np.array(statistic), null) * _chance_of_gap(gap, spacings, len(null)))


def outlier_pvalues(statistics: Floats, most: int) -> Floats:
    """For each period, the least level at which it is among up to ``most`` that stand apart.

    Some period is always the furthest out, so a rank says nothing. The gap below the top few is set
    against the gaps further down, which holds the level for any tail no heavier than a power law.
    """
    spacings, count = _spacings(statistics), len(statistics)
    tail, ranks = _tail(count), np.arange(1, most + 1)
    chances = [_chance_of_gap(spacings[j - 1], spacings[j : j + tail], count) for j in ranks]
    shares = ranks**-1.5 / (ranks**-1.5).sum()
    pvalues = np.ones(count)
    top = np.argsort(-statistics, kind="stable")[:most]
    pvalues[top] = np.minimum.accumulate((np.array(chances) / shares)[::-1])[::-1].clip(0, 1)
    return pvalues
