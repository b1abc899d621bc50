"""A statistic for a difference that lies in a few features among many: the soft maximum."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dkt.inference.resampling import Resampled
from dkt.kernels.distances import Floats

SHARPNESS = 0.4
"""As in the likelihood ratio for one feature whose mean is off by about two standard errors."""

_TIE = 2e-5
_NUMBERS_AT_ONCE = 2**17


class Peak(NamedTuple):
    terms: Floats
    """Groups x features. Under the null, each feature's sum has unit variance."""
    skewed: bool = False
    """Whether a term may be skewed, in which case signs understate the tail of that sum."""
    ceiling: Floats | None = None
    """The most that each observed sum may count for."""


def _maxima(scores: Floats) -> Floats:
    """The soft one and the hard one, of the squares in each row, which it overwrites."""
    np.square(scores, out=scores)
    top = scores.max(axis=1)
    scores -= top[:, None]
    np.maximum(scores, -100, out=scores)  # denormals are slow
    scores *= SHARPNESS
    return np.stack([top + np.log(np.exp(scores, out=scores).mean(axis=1)) / SHARPNESS, top])


def overstatement(terms: Floats, scores: Floats) -> Floats:
    """By what factor skewness may have raised each column's standard score (Hall, JRSS B 1992).

    A sample that lacks a skewed feature's rare large values has a low mean and a low spread, so
    that side counts the more.
    """
    deviations = terms - terms.mean(axis=0)
    skew = (deviations**3).sum(axis=0) / ((deviations**2).sum(axis=0) + 1e-30) ** 1.5
    return 1 + np.maximum(-skew * scores, skew * scores / 2) / 2


def _statistics(peak: Peak, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """The soft maxima, the observed scores, and the hard maxima of the resamples."""
    terms, step = peak.terms.astype(np.float32), max(_NUMBERS_AT_ONCE // peak.terms.shape[1], 64)
    parts = (weights[at : at + step].astype(np.float32) for at in range(0, len(weights), step))
    statistics, tops = np.hstack([_maxima(part @ terms) for part in parts])
    scores = np.abs(weights[0] @ peak.terms)
    if peak.skewed or peak.ceiling is not None:
        scores = peak.terms.sum(axis=0)
        scores = np.abs(scores / overstatement(peak.terms, scores) if peak.skewed else scores)
        statistics[:1] = _maxima((scores := scores.clip(0, peak.ceiling))[None].copy())[0]
    return statistics, scores, tops[1:]


def with_peaks(null: Resampled, peaks: Sequence[Peak], weights: Floats) -> Resampled:
    """Append a view for each peak. Each row of ``weights`` adds up the groups for one resample."""
    if not peaks:
        return null
    statistics, scores, tops = zip(*(_statistics(peak, weights) for peak in peaks), strict=True)
    return null._replace(
        statistics=np.vstack([null.statistics, *statistics]),
        scores=scores,
        tops=tops,
        tolerance=np.append(null.tolerance, np.full(len(peaks), _TIE)),
        spread=np.append(null.spread, np.ones(len(peaks))),
    )
