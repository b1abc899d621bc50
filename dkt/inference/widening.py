"""Allow for dependence between the runs of a joint test. Each view is judged by its own runs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.inference.column_views import standardised
from dkt.inference.dependence import (
    RARE,
    LongRun,
    Series,
    Spectrum,
    pool_evidence,
    shows_dependence,
)
from dkt.inference.feature_runs import FeatureRuns
from dkt.inference.resampling import Resampled
from dkt.inference.runs import Runs, Summands
from dkt.inference.signs import Contrast
from dkt.kernels.distances import Floats

# A series that has hardly moved has not met its rare large values, so its mean strays further than
# its spectrum says: by this factor in variance, alone or beside another that lacks them too.
_UNSEEN = {1: 40.0, 2: 3.0}
_ROUNDING = 1e-12  # of a feature's mean square


class Dependence:
    """What the runs of one or two samples show of it.

    ``memory`` is the stated one, in rows. ``apart`` has for each series a stretch of runs with a
    mean of its own. If ``wary``, dependence counts as shown.
    """

    def __init__(
        self,
        runs: Runs,
        paired: bool,
        memory: int | None = None,
        apart: Sequence[slice] = (),
        *,
        wary: bool = False,
    ) -> None:
        self.runs, self.paired, self.memory, self._wary = runs, paired, memory, wary
        self._parts = [runs.sample(i) for i in range(1 if paired else len(runs.sizes))]
        self._unseen = _UNSEEN[len(runs.sizes)]
        self._apart = apart or [slice(0)] * len(self._parts)

    def _series(self, values: Sequence[Floats]) -> list[Series]:
        counts = (self.runs.counts[part] for part in self._parts)
        return list(map(Series, values, counts, self._apart))

    @cached_property
    def series(self) -> list[Series]:
        """Each sample's runs; or their differences, if paired, since what they share cancels."""
        gram = self.runs.gram
        if not self.paired:
            return self._series([gram[:, part, part] for part in self._parts])
        x, y = self.runs.sample(0), self.runs.sample(1)
        return self._series([gram[:, x, x] + gram[:, y, y] - gram[:, x, y] - gram[:, y, x]])

    @cached_property
    def views(self) -> Spectrum:
        return Spectrum.of_grams(self.series, self.runs.noise)

    def features(self, sums: Floats) -> FeatureRuns:
        """From groups x features."""
        values = [sums[part] for part in self._parts]
        values = [values[0] - sums[self.runs.sample(1)]] if self.paired else values
        squares = np.einsum("gf,gf->f", sums, sums) / self.runs.counts.sum() ** 2
        return FeatureRuns(self._series(values), _ROUNDING * (squares + _ROUNDING), self.model)

    @cached_property
    def _peaks(self) -> FeatureRuns:
        return self.features(np.hstack([np.zeros((len(self.runs.counts), 0)), *self.runs.peaks]))

    @cached_property
    def evidence(self) -> tuple[Floats, Floats]:
        """Of each view; and of the features of the peaks, to be pooled."""
        return self.views.evidence(), self._peaks.evidence()

    def _shown(self, evidence: Any) -> Any:
        assumed = self._wary or self.memory is not None
        return assumed | shows_dependence(evidence, min(self.runs.sizes))

    @cached_property
    def found(self) -> bool:
        """Whether there is any to allow for."""
        # Evidence from the views is not watered down by peaks that show none, nor the reverse.
        views, peaks = map(pool_evidence, self.evidence)
        evidence = np.logaddexp(views, peaks + np.log(RARE) * self.runs.seasonal)
        return self.memory != 0 and bool(self._shown(evidence))

    def shown_by(self, view: int) -> bool:
        """Whether this view, if it is no peak, shows any on its own."""
        return self.memory != 0 and bool(self._shown(self.evidence[0][view : view + 1]).any())

    @property
    def is_plain(self) -> bool:
        """Whether it is beyond doubt."""
        return pool_evidence(*self.evidence) > -np.log(RARE)

    def model(self, spectrum: Spectrum, *, share: bool = False) -> LongRun:
        runs = self.memory and self.memory / min(self.runs.totals) * spectrum.n_runs
        return LongRun(spectrum, share=share, memory=runs)

    @cached_property
    def of_views(self) -> LongRun:
        return self.model(self.views if self.memory else self.views.tempered())

    @cached_property
    def of_summands(self) -> list[tuple[Summands, FeatureRuns]]:
        return [(own, self.features(own.sums)) for own in self.runs.summands]

    def plain_variances(self) -> Floats:
        """Series x views: the variance of each mean, were the runs independent."""
        return np.array([one.plain_variance() for one in self.series])

    def without_slow_features(self) -> "Dependence":
        """A few slow features would silence a view that adds up many, or pass for a change in a
        total that hides their slowness. So sums and totals go without them."""
        runs, gram, peaks = self.runs, self.runs.gram.copy(), list(self.runs.peaks)
        for (view, sums, _), own in self.of_summands:
            gram[view] -= (slow := sums[:, own.slowest()]) @ slow.T
        for peak, blocks in runs.totalled:
            each = ((sums, sums[:, self.features(sums).slowest()]) for sums in blocks)
            totals = np.column_stack([sums.sum(axis=1) - slow.sum(axis=1) for sums, slow in each])
            (totals,) = standardised([totals], 0, runs, paired=self.paired).blocks
            peaks[peak] = np.hstack([totals, peaks[peak][:, len(blocks) :]])
        runs = replace(runs, gram=gram, peaks=tuple(peaks))
        return Dependence(runs, self.paired, self.memory, wary=self._wary)

    def with_ceilings(self, observed: Contrast) -> Contrast:
        """No feature of a peak counts for more than the score that its own runs allow it."""
        if not (peaks := self.runs.peaks):
            return observed
        means = self.runs.mean_weights @ np.hstack(peaks)
        ends = np.cumsum([peak.shape[1] for peak in peaks])[:-1]
        kin = np.arange(len(means))
        for peak, series in self.runs.cuts.items():
            np.split(kin, ends)[peak][:] = np.append(0, ends)[peak] + series
        scores = np.split(self._peaks.scores(means, kin, self._shown, self._unseen), ends)
        each = zip(observed.peaks, scores, strict=True)
        return observed._replace(peaks=[peak._replace(ceiling=most) for peak, most in each])

    def widened(
        self, nulls: list[Resampled], observed: Contrast, rng: np.random.Generator
    ) -> list[Resampled]:
        """Raise each view's resamples to the model's of the same rank, where those are higher.

        So the model says how far a view can stray, and the signs how the views go together.
        """
        count, views = nulls[0].statistics.shape[1] - 1, len(self.runs.gram)
        excess = (
            np.sort(self.of_views.draw(count, rng, self._unseen)) - self.runs.squared_mean[:, None]
        )
        unit = min(self.runs.totals) ** 2 / observed.pairs.sum()
        drawn, found = nulls[0].statistics[:views, :1] + unit * excess, []
        for null in nulls:
            statistics = null.statistics.copy()
            own = statistics[:views, 1:]
            ranks: NDArray[np.int64] = own.argsort().argsort()
            np.maximum(own, np.take_along_axis(drawn, ranks, axis=1), out=own)
            found.append(null._replace(statistics=statistics))
        return found
