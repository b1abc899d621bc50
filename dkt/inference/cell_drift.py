"""Differences that lie in the order of the rows, and would pass for dependence: for many cells.

An abrupt change is taken out of the runs before their spectrum is read. A gradual one cannot be
told from a slow wander, so it only gives cause for doubt.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from dkt.inference.dependence import FEWEST_RUNS, Series, Spectrum
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats

_FAR_OUT = 100.0  # the F ratio of a stretch that may be a change
_NO_VARIANCE = 1e-9  # the series are scaled to a sum of squares near 1


def drift_tail(terms: Floats, series: Floats, totals: Floats) -> Floats:
    """Each cell's smallest tail in any direction, against noise that leaves out a drift.

    The noise is read from the steps between neighbouring runs (von Neumann, 1941). A drift in
    both samples, as when they are sorted alike, is no sign of a difference. So for two series the
    noise is at least what the steadier implies.
    """
    count = series.shape[-1]
    steps = np.diff(series)
    noise = np.vecdot(steps, steps).sum(axis=2, dtype=np.float64) / 2
    if series.shape[2] == 2:
        steadier = (np.vecdot(series, series) * totals).min(axis=2)
        noise = np.maximum(noise, steadier * (1 / totals).sum())
    ratio = (terms / np.maximum(noise, _NO_VARIANCE)).max(axis=1)
    freedom = 2 * (count - 1) / 3  # neighbouring steps overlap
    tail: Floats = special.fdtrc(1, freedom, (count - 1) * ratio)
    return tail


@compiled
def _find_ends(sums: Floats, weights: Floats, ends: NDArray[np.int64]) -> None:
    for i in range(len(sums)):
        other = end = sums.shape[1] - 1
        for _ in range(3):
            other, end, most = end, 0, 0.0
            for place in range(sums.shape[1]):
                explained = (sums[i, place] - sums[i, other]) ** 2 * weights[other, place]
                end, most = (place, explained) if explained > most else (end, most)
        ends[0, i], ends[1, i] = min(end, other) + 1, max(end, other) + 1


def _best_stretch(series: Floats) -> NDArray[np.int64]:
    """The ends of the stretch whose own mean explains most, found one end at a time."""
    count, ends = series.shape[-1], np.empty((2, len(series)), np.int64)
    length = np.abs(np.arange(count)[:, None] - np.arange(count))
    weights = count / np.where(length > 0, length * (count - length), np.inf)
    _find_ends(series @ np.tri(count, dtype=series.dtype).T, weights, ends)
    return ends


def take_out_changes(series: Floats) -> Floats:
    """Find the abrupt changes in cells x directions x samples x runs, which are centred.

    A change must explain its series better than any dependence does. It is removed, in place, if
    it is the only one in that direction and leaves no dependence: a random walk has its steps too.
    Returns the excess sum over each stretch that was found, or 0.
    """
    count = series.shape[-1]
    if count < 4 * FEWEST_RUNS:
        return np.zeros(series.shape[:-1])
    flat = series.reshape(-1, count)
    start, stop = _best_stretch(flat)
    inside = (start[:, None] <= np.arange(count)) & (np.arange(count) < stop[:, None])
    step = inside - ((stop - start) / count).astype(flat.dtype)[:, None]
    excess, size = np.vecdot(step, flat), np.vecdot(step, step)
    height = excess / np.maximum(size, 0.5)
    left = np.maximum(np.vecdot(flat, flat) - excess * height, _NO_VARIANCE)
    ratio = excess * height / left
    far = (ratio * (count - 2) > _FAR_OUT).reshape(series.shape[:-1])
    long = far & (np.minimum(stop - start, count - stop + start) > 1).reshape(far.shape)
    # Schwarz's approximation of its Bayes factor pays for the stretch's two ends and its height.
    as_change = (count - 1) / 2 * np.log1p(ratio[long.ravel()]) - 2.5 * np.log(count)
    far[long] = as_change > _evidence(series[long][:, None])
    alone = (far.sum(axis=2) == 1) & (far & long).any(axis=2)  # one run alone has a flat spectrum
    heights = (height.reshape(far.shape) * far)[alone]
    rest = series[alone] - step.reshape(series.shape)[alone] * heights[..., None]
    plain = _evidence(rest) < 0
    alone[alone] = plain
    series[alone] = rest[plain]
    return np.abs(excess).reshape(far.shape) * far


def _evidence(series: Floats) -> Floats:
    """Of dependence, in each of many x samples x runs."""
    if not len(series):
        return np.zeros(0)
    samples = [Series(own, np.ones(len(own))) for own in series.transpose(1, 2, 0)]
    spectrum = Spectrum.of_features(samples)
    energy = spectrum.energy * series.shape[2] ** 2 + _NO_VARIANCE
    return spectrum._replace(energy=energy.astype(np.float32)).evidence()
