"""Find lasting changes in series that may also vary slowly.

A series is white noise plus an AR(1) part, of a strength and a memory that are not known. Its
cosine transform then has nearly independent terms, so the likelihood of every such spectrum, with
a step at every place, takes a few transforms. The evidence for a step is the ratio of the average
likelihood with one to the average without. A jump that slow variation could have made counts for
little, since that spectrum explains it too.
"""

import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, special

from dkt.inference.periods import Series, deviations
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Indices

SHORTEST = 3
"""The periods that a change must last, and that must come before it."""

_WHITE = 0.2  # the prior chance that periods are independent
_STRENGTHS = np.array([1, 4, 16, 64, 256, 2e3, 1e5])  # over the white part, at the first cosine
_MEMORIES = 6
_MARGIN = 2  # the likelihood ratio holds the level over the prior, and this for each spectrum
_BESIDE = 16  # periods
_TO_A_DEGREE = 12  # periods, for each degree of freedom that a series can vouch for
_STEPS = 4  # that one series may have, and not seem to be given to jumps
_NUMBERS = 2**13  # of the features that get the full reckoning, for each way to choose them


class _Spectra(NamedTuple):
    inverse: Floats
    """Spectra x cosines."""
    weight: Floats
    """The log of each one's prior, and of its likelihood's constant."""
    lengths: Floats
    """Spectra x places: the squared length of a step, once whitened."""


def _against_steps(cosines: Floats) -> Floats:
    """The product of each series with a step at each place from 1 on."""
    return np.asarray(fft.idct(cosines, norm="ortho")).cumsum(axis=-1)[..., :-1]


@functools.lru_cache(maxsize=4)
def _spectra(n: int) -> _Spectra:
    sines = 4 * np.sin(np.pi * np.arange(1, n) / (2 * n)) ** 2
    decay = np.geomspace(0.7, 0.5 / n, _MEMORIES)[:, None]
    slow = 1 / (decay**2 + (1 - decay) * sines)
    spectra = 1 + (_STRENGTHS[:, None, None] * (slow / slow[:, :1])).reshape(-1, n - 1)
    prior = np.append(_WHITE, np.full(len(spectra), (1 - _WHITE) / len(spectra)))
    inverse = 1 / np.vstack([np.ones(n - 1), spectra])
    # A step at c has the cosines sin(pi k c / n) / sin(pi k / 2n) / sqrt(2n), whose squares are a
    # constant less a cosine of twice the frequency.
    terms = np.pad(inverse / sines / n, ((0, 0), (1, 0)))
    lengths = terms.sum(axis=1, keepdims=True) - fft.fft(terms).real[:, 1:]
    weight = np.log(prior) + np.log(inverse).sum(axis=1) / 2
    return _Spectra(np.pad(inverse, ((0, 0), (1, 0))), weight, lengths)


def evidence(series: Floats) -> tuple[Floats, Floats]:
    """For each series, which is a row: the log p-value of a step, and the log chance of its place.

    Place ``c`` is that of a step which begins at period ``c + SHORTEST``.
    """
    n = series.shape[1]
    spectra, cosines, places = (
        _spectra(n),
        fft.dct(series, norm="ortho"),
        slice(SHORTEST - 1, n - SHORTEST),
    )
    squares = np.maximum(cosines**2 @ spectra.inverse.T, 1e-300)
    without = spectra.weight - (n - 1) / 2 * np.log(squares)
    without -= special.logsumexp(without, axis=1, keepdims=True)
    ratios = np.full((len(series), n - 2 * SHORTEST + 1), -np.inf)
    for at, (inverse, lengths) in enumerate(zip(spectra.inverse, spectra.lengths, strict=True)):
        share = _against_steps(cosines * inverse)[:, places] ** 2 / lengths[places]
        left = np.maximum(1 - share / squares[:, at, None], 1e-12)
        ratios = np.logaddexp(ratios, without[:, at, None] - (n - 2) / 2 * np.log(left))
    total = special.logsumexp(ratios, axis=1)
    return np.minimum(np.log(_MARGIN * ratios.shape[1]) - total, 0), ratios - total[:, None]


class Change(NamedTuple):
    start: int
    """The first period after it."""
    pvalue: float
    """Corrected for every feature and place, and for its stretch's share of the periods."""
    features: list[tuple[int, int, float, float]]
    """Of those that change there: the family, the feature, its p-value, and its step's t."""
    trace: Floats
    """The standard score of the first of them, over all periods."""


def levelled(series: Series, edges: Sequence[int]) -> Series:
    """With each stretch about its own usual value."""
    parts = [deviations(series.among(slice(*ends))).values for ends in pairwise(edges)]
    return series._replace(values=np.vstack(parts))


def _without_spikes(series: Floats) -> Floats:
    """A running median follows a step, and passes over one or two odd periods."""
    around = ndimage.median_filter(series, (1, 2 * SHORTEST - 1), mode="mirror")
    steps = np.abs(np.diff(series))
    usual = np.minimum(steps, np.quantile(steps, 0.9, axis=1, keepdims=True))
    reach = 3 * np.sqrt(np.mean(usual**2, axis=1, keepdims=True))
    return np.asarray(np.where(np.abs(series - around) > reach, around, series))


class _Features(NamedTuple):
    """Those of all families."""

    values: Floats
    """Features x periods, from each one's usual value."""
    lapses: NDArray[np.bool_]
    """Where it has no value for some periods running, which would look like a step."""
    middles: Floats
    noise: Floats
    """The variance that sampling gives it in a usual period."""
    least: Floats
    costs: Floats
    """Minus the log of its share of alpha."""
    freedom: Floats
    """That of all jumps in its column's mean, unless it is that mean. Its own may show few of them,
    as a share does that rests at 0."""


def _promise(features: _Features) -> tuple[Floats, Floats]:
    """Quick guesses at the evidence: the t of the best step under white noise, and the sharpest
    jump. Slow series all have the first, and a step among them only the second."""
    n = features.values.shape[1]
    # A step lasts, so this keeps it whole; and one or two wild periods no longer drown it.
    ends = np.partition(features.values, (SHORTEST - 1, n - SHORTEST))
    values = features.values.clip(ends[:, SHORTEST - 1, None], ends[:, n - SHORTEST, None])
    means = values.mean(axis=1, keepdims=True)
    centred, sizes = values - means, np.arange(SHORTEST, n - SHORTEST + 1)
    running = np.pad(centred.cumsum(axis=1), ((0, 0), (1, 0)))
    within = running[:, SHORTEST : n - SHORTEST + 1]
    explained = within**2 * (n / (sizes * (n - sizes)))
    best = explained.argmax(axis=1)[:, None]
    most, total = (np.take_along_axis(each, best, axis=1)[:, 0] for each in (explained, within))
    left = np.maximum((np.einsum("ij,ij->i", centred, centred) - most) / n, features.noise)
    jumps = np.abs(running[:, 2 * SHORTEST :] - 2 * within + running[:, : -2 * SHORTEST])
    sharpest = jumps.max(axis=1) / np.maximum(jumps.mean(axis=1), np.sqrt(features.noise))
    levels = features.middles + means[:, 0] + total / np.stack([sizes, sizes - n])[:, best[:, 0]]
    matters = np.ptp(np.sin(levels) ** 2, axis=0) >= features.least
    return np.sqrt(most / left) * matters, sharpest * matters


def _unrest(series: Floats, starts: Indices) -> Floats:
    """How much more each series varies beside its step than elsewhere, beyond what chance gives.

    A share that rests at 0 and then swells, or a sum that swings more as it grows, would otherwise
    be judged by its quiet stretches.
    """
    squares = np.diff(series) ** 2
    away = np.arange(1, series.shape[1]) - starts[:, None]
    sides = [away != 0, (away >= -_BESIDE) & (away < 0), (away > 0) & (away <= _BESIDE)]
    usual, *near = ((squares * side).sum(axis=1) / side.sum(axis=1) for side in sides)
    return np.asarray(np.maximum(np.maximum(*near) / np.maximum(usual, 1e-300) / 1.5, 1))


def _freedom(series: Floats, spare: bool = True) -> Floats:
    """That of a t whose tails are as heavy as each series' jumps, but for a ``spare`` few.

    Without those, a t has an excess kurtosis near ``2 / (freedom - 2)``, and a normal law none.
    A short series cannot show that its tails are light.
    """
    spared = min(max(series.shape[1] // 100, 2), _STEPS) * spare
    squares = np.sort(np.diff(series) ** 2, axis=1)[:, : -spared or None]
    excess = (squares**2).mean(axis=1) / np.maximum(squares.mean(axis=1) ** 2, 1e-300) - 3
    return np.asarray(np.minimum(2 + 2 / excess.clip(1e-6), 2 + series.shape[1] / _TO_A_DEGREE))


def _for_jumps(logs: Floats, series: Floats, starts: Indices, freedom: Floats) -> Floats:
    """In a slow series, or near an end, the evidence for a step rests on one jump or a few. Weather
    has its fronts, so that is judged by the tails of the series' own jumps."""
    n = series.shape[1]
    later = np.arange(n) >= starts[:, None]
    means = [(series * side).sum(axis=1) / side.sum(axis=1) for side in (later, ~later)]
    left = series - np.where(later, means[0][:, None], means[1][:, None])
    slow = 2 * (left[:, 1:] * left[:, :-1]).sum(axis=1) > (left**2).sum(axis=1)
    squared_t = n * np.expm1(2 * (np.log(n) - logs) / n)
    heavy = np.log(n) - (freedom + 1) / 2 * np.log1p(squared_t / freedom)
    return np.where(slow | (np.minimum(starts, n - starts) < _BESIDE), heavy.clip(logs, 0), logs)


def _best(
    features: _Features, stretch: slice, alpha: float, rng: np.random.Generator
) -> tuple[int, Indices, Floats, Floats]:
    """In one stretch: the place; and the features that change there, with log p-values and t."""
    t, sharpest = _promise(features._replace(values=features.values[:, stretch]))
    n, lapsed = stretch.stop - stretch.start, features.lapses[:, stretch].any(axis=1)
    t[lapsed] = sharpest[lapsed] = 0
    costs, most = features.costs + np.log(features.values.shape[1] / n), max(_NUMBERS // n, 8)
    tried = np.unique([np.argsort(key)[:most] for key in (costs - t**2 / 2, -sharpest, costs)])
    tried = tried[t[tried] > 0] if t[tried].any() else tried[:1]
    costs[t == 0] = np.inf
    whole = features.values[tried]
    # What is steadier than sampling allows, as the share of a rare value is, gets that noise.
    lacking = (features.noise[tried] - np.median(np.diff(whole[:, stretch]) ** 2, axis=1)).clip(0)
    whole = whole + np.sqrt(lacking)[:, None] * rng.standard_normal(whole.shape)
    whole = _without_spikes(whole / np.abs(whole).max(axis=1, keepdims=True))
    logs, places = evidence(series := whole[:, stretch])
    starts = places.argmax(axis=1) + SHORTEST
    freedom = np.minimum(_freedom(whole), features.freedom[tried])
    logs = _for_jumps(logs / _unrest(series, starts), series, starts, freedom) + costs[tried]
    first = int(logs.argmin())
    here = np.abs(places.argmax(axis=1) - places[first].argmax()) <= SHORTEST
    kept = np.flatnonzero(here & (logs <= max(np.log(alpha), logs[first])))
    kept = kept[logs[kept].argsort(kind="stable")]
    return int(places[first].argmax()) + SHORTEST, tried[kept], logs[kept], t[tried[kept]]


def changes(families: Sequence[Series], alpha: float, rng: np.random.Generator) -> list[Change]:
    """By binary segmentation, in order. With them comes the best candidate of each stretch that is
    left whole. The first family has half of alpha, and the others share the rest."""
    parts, owners = [], list[tuple[int, int]]()
    sought = [(number, family) for number, family in enumerate(families) if not family.together]
    means = deviations(families[0]).values.T
    means = _freedom(
        _without_spikes(means / np.abs(means).max(axis=1, keepdims=True).clip(1e-300)), False
    )
    of_view = {view: np.median(means[families[0].views == view]) for view in {*families[0].views}}
    for number, family in sought:
        values, _, noise = deviations(family)
        count, middles = values.shape[1], np.median(family.values - values, axis=0)
        cost = np.log(2 * max(count, 1) * (len(sought) - 1 if number else 1))
        constants = (
            np.broadcast_to(each, count) for each in (noise.clip(0, 1e200), family.least, cost)
        )
        freedom = np.array([of_view.get(view, np.inf) for view in family.views.tolist()])
        freedom += np.inf if number == 0 else 0
        unknown = np.broadcast_to(family.precision == 0, values.shape).T
        lapses = ndimage.minimum_filter1d(unknown, SHORTEST, mode="constant")
        parts.append((values.T, lapses, middles, *constants, freedom))
        owners += [(number, feature) for feature in range(count)]
    every = _Features(*map(np.concatenate, zip(*parts, strict=True)))
    found, stretches = list[Change](), [(0, every.values.shape[1])]
    while stretches:
        start, stop = stretches.pop()
        if stop - start < 2 * SHORTEST + 2:
            continue
        place, features, logs, t = _best(every, slice(start, stop), alpha, rng)
        pvalues, trace = np.exp(logs.clip(-690, 0)).tolist(), every.values[features[0]]
        each = [
            (*owners[f], p, score)
            for f, p, score in zip(features, pvalues, t.tolist(), strict=True)
        ]
        found.append(Change(start + place, pvalues[0], each, trace / max(trace.std(), 1e-300)))
        if pvalues[0] <= alpha:
            stretches += [(start, start + place), (start + place, stop)]
    return sorted(found, key=lambda change: change.start)
