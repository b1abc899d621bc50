"""Rank new scores among fixed ones, and bound the tail of the sum of such ranks."""

import functools

import numpy as np

from dkt.kernels.distances import Floats

_EXACT = 64  # scores on the smaller side, up to which the normal bound would waste much
_TILTS = np.geomspace(0.25, 1e4, 96)
_APART = 2.0**24


class Ranker:
    """Holds reference rows of several scores."""

    def __init__(self, reference: Floats) -> None:
        self.count, columns = reference.shape
        # Each score gets a range of its own, so that one search serves them all.
        self._offsets = _APART * np.arange(columns)
        self._keys = np.sort(self._keyed(reference).T).ravel()
        self._middles = self.count * (np.arange(columns) + 0.5)

    def _keyed(self, scores: Floats) -> Floats:
        return np.arcsinh(scores) * 2.0**16 + self._offsets

    def __call__(self, scores: Floats) -> Floats:
        """How many of the reference lie below each score, less half of their number."""
        return self._keys.searchsorted(self._keyed(scores).T).T - self._middles


def _log_sinhc(x: Floats) -> Floats:
    """``log(sinh(x / 2) / (x / 2))``."""
    return x / 2 + np.log(-np.expm1(-x) / x)


@functools.lru_cache(maxsize=256)
def _cumulants(fewer: int, more: int) -> tuple[Floats, Floats]:
    """Some values of t, and ``log E exp(t U)`` at each."""
    tilts = _TILTS / _spread(fewer, more)
    steps = np.arange(1, fewer + 1)[:, None]
    return tilts, (_log_sinhc((more + steps) * tilts) - _log_sinhc(steps * tilts)).sum(axis=0)


def _spread(m: int, n: int) -> float:
    return float(np.sqrt(m * n * (m + n + 1.0) / 12))


def surprise(sums: Floats, m: int, n: int) -> Floats:
    """A lower bound on ``-log P(U >= sums)``, if all ``m + n`` scores are exchangeable.

    U is the centred statistic of Mann and Whitney (1947). Its generating function is a Gaussian
    binomial coefficient, which gives Chernoff's bound. That function never exceeds the normal
    one of the same variance, because ``log sinhc(x) - x^2 / 24`` falls with x.
    """
    if min(m, n) > _EXACT:
        return np.maximum(sums / _spread(m, n), 0) ** 2 / 2
    tilts, cumulants = _cumulants(min(m, n), max(m, n))
    return (sums[:, None] * tilts - cumulants).max(axis=1, initial=0)
