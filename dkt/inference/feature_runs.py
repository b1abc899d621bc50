"""The model of dependence for thousands of single features, at the cost of a few hundred.

A rough look at the lowest cosines picks those for which the answer could matter. An even spread of
the others stands for them all.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.inference.dependence import INFLATED, LOW, LongRun, Series, Spectrum, credibility
from dkt.kernels.distances import Floats

_SOME = 96  # features in an even spread
_NOTABLE = 1.5  # standard errors, or times the usual variance, at a rough look


class FeatureRuns:
    """``floor`` is each one's squared mean that is only rounding. ``model`` makes a `LongRun`."""

    def __init__(
        self, series: Sequence[Series], floor: Floats, model: Callable[..., LongRun]
    ) -> None:
        self._series, self._floor, self._model = series, floor, model
        self._few = len(floor) <= 2 * _SOME
        self._spread = np.arange(0, len(floor), 1 if self._few else len(floor) // _SOME | 1)

    def _some(self, which: NDArray[Any] | slice) -> list[Series]:
        return [one._replace(values=one.values[:, which]) for one in self._series]

    def _spectrum(self, which: NDArray[Any] | slice) -> Spectrum:
        spectrum = Spectrum.of_features(self._some(which), self._floor[which])
        fits = spectrum.energy.max(initial=0) < np.finfo(np.float32).max ** 0.5
        return spectrum._replace(energy=spectrum.energy.astype(np.float32)) if fits else spectrum

    @cached_property
    def _typical(self) -> Spectrum:
        return self._spectrum(self._spread)

    @cached_property
    def _shared(self) -> LongRun:
        return self._model(self._typical, share=True)

    @cached_property
    def long_run(self) -> LongRun:
        """Of every feature."""
        return self._shared if self._few else self._shared.of(self._spectrum(slice(None)))

    @cached_property
    def plain_variances(self) -> Floats:
        """Of each mean, were the runs independent."""
        return self._floor + sum(one.plain_variance() for one in self._series)

    @cached_property
    def _rough(self) -> Floats:
        """Cosines x features: the variance of the mean, from the cosines up to each."""
        count = min(2 * LOW, *(max(len(one.counts) - 2, 1) for one in self._series))
        squares = sum((one.cosines(count) @ one.values) ** 2 for one in self._series)
        return np.cumsum(squares, axis=0) / np.arange(1, count + 1)[:, None] + self._floor

    def _evidence(self, which: NDArray[Any], spectrum: Spectrum) -> Floats:
        found = spectrum.evidence()
        found[found > 0] *= credibility(self._some(which[found > 0]))
        return found

    def evidence(self) -> Floats:
        """Logs of Bayes factors against independence, whose mean factor is that of all features."""
        typical = self._evidence(self._spread, self._typical)
        if self._few:
            return typical
        # How much likelier the lowest cosines are with a variance of their own.
        ratios = np.maximum(self._rough / self.plain_variances, 1)
        gains = np.arange(1, len(ratios) + 1)[:, None] * (ratios - 1 - np.log(ratios))
        likeliest = np.argpartition(gains.max(axis=0), -_SOME)[-_SOME:]
        rest = typical[~np.isin(self._spread, likeliest)]
        rest = rest + np.log((len(self._floor) - _SOME) / max(len(rest), 1))
        found = np.append(self._evidence(likeliest, self._spectrum(likeliest)), rest)
        return found + np.log(len(found) / len(self._floor))

    def slowest(self) -> NDArray[np.bool_]:
        """Those that are much slower than most."""
        varies, slow = self.plain_variances > 2 * self._floor, np.zeros(len(self._floor), bool)
        if not varies[self._spread].any():
            return slow
        widening = self._shared.variance / self.plain_variances[self._spread]
        limit = INFLATED * np.median(widening[varies[self._spread]])
        if self._few:
            return widening > limit
        rough = self._rough[:LOW][-1] / self.plain_variances
        asked = rough > _NOTABLE * np.median(rough[varies])
        variances = self._shared.of(self._spectrum(asked)).variance
        slow[asked] = variances > limit * self.plain_variances[asked]
        return slow

    def scores(
        self, means: Floats, kin: NDArray[np.int64], shown: Callable[[Floats], Any], unseen: float
    ) -> Floats:
        """For each, the size of a standard normal score as rare as its mean.

        One is spared the tail of what it may hide unless its evidence has ``shown`` dependence, or
        that of its ``kin`` has: the features with its number, which are of one series.
        """
        scores = np.abs(means) / np.sqrt(self._rough[:LOW][-1])
        related = np.isin(kin, kin[scores > 2 * _NOTABLE])
        asked = np.flatnonzero(self._few | (scores > _NOTABLE) | related)
        spectrum = self._typical if self._few else self._spectrum(asked)
        model, own = self._shared.of(spectrum), np.abs(means[asked])
        evidence, kin = self._evidence(asked, spectrum), kin[asked]
        pooled = np.full(len(means), -np.inf)
        np.logaddexp.at(pooled, kin, evidence - np.log(np.bincount(kin)[kin]))
        # Among many, some seem dependent by chance, and it takes more to stand out.
        many = np.log(max(len(means) / (2 * _SOME), 1)) / 2
        doubtful = shown(np.maximum(evidence, pooled[kin]) - many)
        own[doubtful] = model.only(doubtful).scores(own[doubtful], unseen)
        own[~doubtful] /= np.sqrt(model.only(~doubtful).variance)
        scores[asked] = own
        return scores
