"""Judge, for every cell at once, how far its runs depend on each other.

As for a joint test, runs are merged while neighbours are correlated, and then once more. But
cells must share their signs, and a correction for many tests reaches so far into the tail that a
variance 10% too small doubles the false alarms. So the merging only measures: it gives a factor
that deflates the observed statistic, and the number of runs that this factor rests on.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from dkt.inference.order import FEWEST_RUNS, LagOne
from dkt.inference.runs import run_starts
from dkt.kernels.distances import Floats

LAST_RESORT = FEWEST_RUNS // 2

_CORRELATED = 2.5  # z-score at which a cell's runs are merged
_NOTICEABLE = 1.0  # and at which their correlation is allowed for without merging
_MOST_CORRELATION = 0.8
_FAR_OUT = 100.0  # the F ratio of a stretch that is a change, and not chance or dependence
_NO_VARIANCE = 1e-9  # the series are scaled to a sum of squares near 1
_FIELD_CELLS = 25  # however many cells there are, they may be worth no more independent ones


class Correlations(NamedTuple):
    """Between neighbouring runs, each time that their number is halved: cells x bands x levels."""

    values: Floats
    errors: Floats
    """Their standard errors, were the runs independent."""


def levels_of(n_runs: int) -> list[int]:
    return [n_runs >> i for i in range(n_runs.bit_length()) if n_runs >> i >= LAST_RESORT]


def _products(series: Floats) -> tuple[Floats, Floats]:
    """The sum of squares of centred series, and that of neighbours' products less its bias."""
    count = series.shape[-1]
    products, squares = LagOne.of(series)
    return np.where(squares > _NO_VARIANCE, squares, 0), (products + squares / count)


def correlations(series: Floats, bands: Floats) -> Correlations:
    """From cells x directions x samples x runs. ``bands`` says which directions are pooled."""
    n_runs, values, errors = series.shape[-1], [], []
    for count in levels_of(n_runs):
        merged = series
        if count < n_runs:
            adder = np.add.reduceat(np.eye(n_runs), run_starts(n_runs, count), axis=1)
            merged = (series.reshape(-1, n_runs) @ adder).reshape(*series.shape[:-1], count)
        squares, products = _products(merged)
        total = np.maximum(squares.sum(axis=2) @ bands, _NO_VARIANCE)
        values.append((products * (squares > 0)).sum(axis=2) @ bands / total * count / (count - 3))
        errors.append(np.sqrt((squares**2).sum(axis=2) @ bands / (count - 1)) / total)
    return Correlations(np.stack(values, axis=-1), np.stack(errors, axis=-1))


def _long_run_factors(values: Floats) -> Floats:
    """At each level: what merging has added to the variance, and what an AR(1) would still add."""
    values = np.clip(values, -_MOST_CORRELATION, _MOST_CORRELATION)
    factors: Floats = np.cumprod(1 + values, axis=-1) / (1 + np.minimum(values, 0))
    return factors / (1 - np.maximum(values, 0))


def _first_uncorrelated(correlated: NDArray[np.bool_]) -> NDArray[np.int64]:
    level: NDArray[np.int64] = np.cumprod(correlated[..., :-1], axis=-1).sum(axis=-1)
    return level


def cell_inflation(found: Correlations) -> tuple[Floats, NDArray[np.int64]]:
    """Each band's factor, and how many times its runs were halved."""
    values, errors = found
    first = _first_uncorrelated(values > _CORRELATED * errors)
    last = np.minimum(first + 1, values.shape[-1] - 1)
    factors = _long_run_factors(values)
    both = np.take_along_axis(factors, np.stack([first, last], axis=-1), axis=-1).max(axis=-1)
    noticeable = values[..., 0] > _NOTICEABLE * errors[..., 0]
    return np.where(noticeable, np.maximum(both, 1), 1), last * (first > 0)


def field_evidence(found: Correlations) -> Floats:
    """Sums over cells, of their correlations, standard errors and number: 3 x bands x levels.

    Correlation that a cell will find for itself is cut off, so that a few cannot speak for all.
    """
    values, errors = found
    cut = np.clip(values, -2 * _CORRELATED * errors, 2 * _CORRELATED * errors)
    return np.stack([cut, errors, errors > 0]).sum(axis=1)


def field_inflation(evidence: Floats) -> Floats:
    """For each band, the least factor for any cell: dependence too weak to show in one alone."""
    count = np.maximum(evidence[2], 1)
    values, errors = evidence[:2] / count
    correlated = values > _CORRELATED * errors / np.sqrt(np.minimum(count, _FIELD_CELLS**2))
    level = _first_uncorrelated(correlated)
    factors = np.take_along_axis(_long_run_factors(values), level[:, None], axis=1)[:, 0]
    return np.where(correlated[:, 0], np.maximum(factors, 1), 1)


def drift_tail(terms: Floats, series: Floats, totals: Floats) -> Floats:
    """Each cell's smallest tail in any direction, against noise that leaves out a drift.

    The noise is read from the steps between neighbouring runs (von Neumann, 1941). A drift in
    both samples, as when they are sorted alike, is no sign of a difference. So for two series the
    noise is at least what the steadier implies.
    """
    count = series.shape[-1]
    noise = (np.diff(series) ** 2).sum(axis=(2, 3)) / 2
    if series.shape[2] == 2:
        steadier = ((series**2).sum(axis=3) * totals).min(axis=2)
        noise = np.maximum(noise, steadier * (1 / totals).sum())
    ratio = (terms / np.maximum(noise, _NO_VARIANCE)).max(axis=1)
    freedom = 2 * (count - 1) / 3  # neighbouring steps overlap
    tail: Floats = special.fdtrc(1, freedom, (count - 1) * ratio)
    return tail


def _best_stretch(series: Floats) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The ends of the stretch whose own mean explains most, found one end at a time."""
    count = series.shape[-1]
    sums, places = series.cumsum(axis=-1), np.arange(count)
    length = np.abs(places[:, None] - places)
    weights = count / np.where(length > 0, length * (count - length), np.inf)
    rows = np.arange(len(series))
    other = end = np.full(len(series), count - 1)
    for _ in range(3):
        other, end = end, ((sums - sums[rows, end, None]) ** 2 * weights[end]).argmax(axis=-1)
    return np.minimum(end, other) + 1, np.maximum(end, other) + 1


def take_out_changes(series: Floats) -> Floats:
    """Remove an abrupt change, in place, from each series that is uncorrelated but for one.

    Such a change is a difference and not dependence. Returns the excess sum over each stretch
    that was removed, or 0.
    """
    count = series.shape[-1]
    if count < 2 * FEWEST_RUNS:
        return np.zeros(series.shape[:-1])
    flat = series.reshape(-1, count)
    start, stop = _best_stretch(flat)
    inside = (start[:, None] <= np.arange(count)) & (np.arange(count) < stop[:, None])
    step = inside - ((stop - start) / count)[:, None]
    excess, size = np.einsum("sg,sg->s", step, flat), np.einsum("sg,sg->s", step, step)
    rest = flat - step * (excess / np.maximum(size, 0.5))[:, None]
    squares, products = _products(rest)
    far = excess**2 > size * (_FAR_OUT * squares / (count - 2) + _NO_VARIANCE)
    far &= products * np.sqrt(count) <= _CORRELATED * squares + _NO_VARIANCE
    series[far.reshape(series.shape[:-1])] = rest[far]
    return np.abs(excess * far).reshape(series.shape[:-1])
