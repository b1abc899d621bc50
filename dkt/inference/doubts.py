"""Why a test that did not reject may have missed a plain difference in the order of the rows."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from dkt.inference.dependence import (
    CLEARLY,
    FEW,
    FEWEST_RUNS,
    INFLATED,
    RARE,
    LongRun,
    Series,
    Spectrum,
    pool_evidence,
)
from dkt.inference.runs import (
    Runs,
    Summands,
    centred,
    centred_sums,
    diagonals,
    equal_say,
    off_diagonal_squares,
)
from dkt.inference.widening import Dependence
from dkt.kernels.distances import Floats

_SURE = 0.9  # the chance that dependence is lasting, at which that alone is grounds
_FAR_OUT = 22.0  # minus the log of the chance, under a Gaussian bound, of such a stretch
_ROWS_OUT = 4.5  # and no fewer rows than this could account for it
_WILD = 3.0  # standard deviations of a run
_ALIKE = 2 / 3  # the share of one sample's slow swings that the other has too


class Excursion(NamedTuple):
    """Runs of one series that stand far from the rest of it."""

    series: int
    runs: slice
    start: float
    stop: float
    """As shares of its rows."""


class Doubt(NamedTuple):
    reason: Literal["stretch", "sorted", "shared trend", "slow", "uncertain", "cycle", "few groups"]
    columns: tuple[int, ...] = ()
    """Those concerned, where single columns were looked at, as `Summands.columns` numbers them."""
    stretch: Excursion | None = None


def _stretch_sizes(counts: Floats) -> Floats:
    """The variance of the sum of centred rows over runs a to b, in rows' worth; or infinity."""
    ends = np.append(0, counts.cumsum())
    length = ends - ends[:, None]
    size = length * (1 - length / ends[-1])
    return np.where(size > 0, size, np.inf)


def _best_stretch(gram: Floats, counts: Floats) -> slice:
    """The runs whose own mean explains most, in a geometry where every view has an equal say."""
    blended = np.tensordot(equal_say(gram), gram, 1)
    sums = np.pad(blended.cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))
    ends = diagonals(sums)
    explained = (ends[:, None] + ends - 2 * sums) / _stretch_sizes(counts)
    a, b = map(int, np.unravel_index(explained.argmax(), explained.shape))
    if counts[a:b].sum() > counts.sum() / 2 and (a == 0 or b == len(counts)):
        return slice(b, len(counts)) if a == 0 else slice(0, a)
    return slice(a, b)


def _is_matched(runs: Runs, view: int, sample: int, stretch: slice) -> bool:
    """Whether the other sample has a stretch like this one, as when both are sorted alike."""
    own, other = runs.sample(sample), runs.sample(1 - sample)
    counts = runs.counts[own]
    pick = np.zeros(len(counts))
    pick[stretch] = 1
    pick -= counts[stretch].sum() / counts.sum()

    def most_along(part: slice) -> float:
        along, sizes = pick @ runs.gram[view, own, part], runs.counts[part]
        ends = np.append(0, (along - sizes * along.sum() / sizes.sum()).cumsum())
        return float(((ends - ends[:, None]) ** 2 / _stretch_sizes(sizes)).max() / sizes.sum())

    return most_along(other) > (1 - _ALIKE) * most_along(own)


def far_stretch(runs: Runs, paired: bool) -> Excursion | None:
    """One that neither the dependence in the rest of its sample explains, nor a few odd rows."""
    runs = runs.steadied()
    series = Dependence(runs, paired).series
    for index, (gram, counts, _) in enumerate(series):
        if len(counts) < 2 * FEWEST_RUNS:
            continue
        at = _best_stretch(gram := centred(gram, counts), counts)
        squared, total = gram[:, at, at].sum(axis=(1, 2)), counts.sum()
        rest = Spectrum.of_grams([Series(gram, counts, at)], runs.noise)
        # The chi-squared bound of Laurent and Massart (2000).
        bound = 1 + 2 * (np.sqrt(_FAR_OUT) + _FAR_OUT) / np.sqrt(rest.directions)
        bound *= (
            LongRun(rest.tempered()).variance * total * _stretch_sizes(counts)[at.start, at.stop]
        )
        far = (squared > bound) & ~runs.spiky
        if runs.skewed:  # such features have no bound, so any one run may hold a wild row
            far &= squared > 2 * diagonals(gram)[:, at].max(axis=1, initial=0)
        if far.any():
            views = np.flatnonzero(far & (squared > _ROWS_OUT**2 * runs.row_spread().largest))
            if any(len(series) == 1 or not _is_matched(runs, int(v), index, at) for v in views):
                ends = np.append(0, counts.cumsum()) / total
                return Excursion(index, at, float(ends[at.start]), float(ends[at.stop]))
    return None


def step_in_peaks(runs: Runs, paired: bool) -> Excursion | None:
    """The stretch in which one feature of a peak stands furthest out, if that is very far. The
    steady views do not see a fault that only a count shows."""
    if not runs.peaks or min(runs.sizes) < 2 * FEWEST_RUNS:
        return None
    if pool_evidence(Dependence(runs.steadied(), paired).views.evidence()) > 0:
        return None  # what they do see, they judge: a slow trend is no step
    features, found = np.hstack(runs.peaks), []
    for index in range(1 if paired else len(runs.sizes)):
        counts = runs.counts[own := runs.sample(index)]
        sums = centred_sums(features[own] - (features[runs.sample(1)] if paired else 0), counts)
        # They vary as if a row's variance were 1. Cut off, a few wild runs make no step.
        most, sizes = _WILD * np.sqrt(counts)[:, None], _stretch_sizes(counts)
        sums = centred_sums(sums.clip(-most, most), counts)
        best = (sums.cumsum(axis=0) ** 2 / sizes[0, 1:, None]).max(axis=0).argmax()
        at = _best_stretch(np.outer(sums[:, best], sums[:, best])[None], counts)
        squared = sums[at, best].sum() ** 2 / sizes[at.start, at.stop]
        ends = np.append(0, counts.cumsum()) / counts.sum()
        found.append((squared, Excursion(index, at, float(ends[at.start]), float(ends[at.stop]))))
    squared, stretch = max(found, key=lambda each: each[0])
    return stretch if squared > 2 * _FAR_OUT else None


def _would_differ(runs: Runs, paired: bool) -> bool:
    """Whether the statistic would be plainly too large, were the rows independent."""
    runs = runs.steadied()
    trace, frobenius, _ = runs.row_spread()
    # A pilot can miss much of a sorted store, but rows vary no less than the runs' means do.
    for gram, counts, _ in Dependence(runs, paired).series:
        means = centred(gram, counts) / counts.mean() ** 2
        trace = np.maximum(trace, diagonals(means).mean(axis=1))
        frobenius = np.maximum(frobenius, np.sqrt(off_diagonal_squares(means)) / len(counts))
    limit = sum(1 / total for total in runs.totals) * (trace + CLEARLY * np.sqrt(2) * frobenius)
    return bool((runs.squared_mean > limit + runs.noise).any())


def _swing_alike(seen: Dependence, gram: Floats) -> bool:
    """Whether two samples slowly rise and fall together, given the runs' inner products."""
    if len(seen.series) == 1:
        return False
    count = min(min(seen.runs.sizes) // 2, FEW)
    sides = [(one.cosines(count), seen.runs.sample(i)) for i, one in enumerate(seen.series)]
    (x, across), (_, y) = [[np.vdot(a @ gram[i, j], b) for b, j in sides] for a, i in sides]
    return bool(2 * across > _ALIKE * (x + y))


def _cancel(seen: Dependence) -> bool:
    """Whether the runs differ widely and yet add up to little, as classes stored in turn do."""
    half, variance = np.minimum(seen.views.directions / 2, FEW), seen.of_views.variance
    plain = seen.plain_variances().sum(axis=0)
    varies = (plain > seen.runs.noise) & (seen.runs.squared_mean * FEW < plain * seen.views.n_runs)
    ratios = seen.runs.squared_mean[varies].clip(0) / variance[varies]
    return bool((special.gammainc(half[varies], half[varies] * ratios) < RARE**2).any())


def _is_monotone(seen: Dependence, sums: Floats) -> bool:
    """Whether one of these features only rises, or only falls, along a sample."""
    means = sums / seen.runs.counts[:, None]
    steps = (np.diff(means[seen.runs.sample(i)], axis=0) for i in range(len(seen.runs.sizes)))
    return any(((s >= 0).all(axis=0) ^ (s <= 0).all(axis=0)).any() for s in steps)


def _columns(chosen: Iterable[tuple[Summands, Any]]) -> tuple[int, ...]:
    return tuple(sorted({int(c) for own, at in chosen for c in own.columns[at].ravel() if c >= 0}))


def _only_by_the_tail(seen: Dependence, level: float) -> Doubt | None:
    """A mean may be plainly too large for its likeliest variance, and pass only because dependence
    might last longer than it seems to."""
    runs, half = seen.runs, np.minimum(seen.views.directions / 2, FEW)
    views = special.gammaincc(half, half * runs.squared_mean.clip(0) / seen.of_views.variance)
    each = level / max(sum(own.sums.shape[1] for own in runs.summands), 1)
    far = [
        (own, (runs.mean_weights @ own.sums) ** 2 > special.chdtri(1, each) * its.long_run.variance)
        for own, its in seen.of_summands
    ]
    found = views.min(initial=1) * len(views) < level or any(at.any() for _, at in far)
    return Doubt("uncertain", _columns(far)) if found else None


def order_doubt(seen: Dependence, held_back: float = 0.0) -> Doubt | None:
    """Given that the runs show dependence. Signs alone would have rejected at any level that is
    given as ``held_back``.

    Where dependence lasts, the test is all but blind, and a difference that grows along the rows
    looks like just that.
    """
    plain = seen.is_plain
    if seen.memory is not None or not (plain or held_back):
        return None
    limit, most = 0.5 if held_back else _SURE, min(seen.runs.sizes) / FEW

    def blind(model: LongRun, variances: Floats) -> Any:
        return (model.lasting > limit) | (plain & (model.least_variance(limit) > most * variances))

    slow = [(own, blind(its.long_run, its.plain_variances)) for own, its in seen.of_summands]
    sure = [(own, its.long_run.lasting > _SURE) for own, its in seen.of_summands]
    columns = _columns(sure) or _columns(slow)
    views = blind(seen.of_views, seen.plain_variances().sum(axis=0) + seen.runs.noise)
    lasting = views.any() or any(at.any() for _, at in slow)
    cancel = plain and _cancel(seen)
    if not (lasting or cancel):
        return _only_by_the_tail(seen, held_back) if held_back else None
    features = np.hstack([seen.runs.counts[:, None] * 0, *(own.sums[:, at] for own, at in slow)])
    view = seen.runs.gram[seen.evidence[0].argmax()]
    alike = _swing_alike(seen, features @ features.T if features.any() else view)
    if alike and not _would_differ(seen.runs, seen.paired):
        return None
    if (cancel and not alike) or any(_is_monotone(seen, own.sums[:, at]) for own, at in slow):
        return Doubt("sorted", columns)
    return Doubt("sorted" if not lasting else "shared trend" if alike else "slow", columns)


def stretch_doubt(seen: Dependence, stretch: Excursion) -> Doubt:
    """It concerns the columns in which the stretch explains more than the rest varies."""
    part, chosen = seen.runs.sample(stretch.series), []
    counts = seen.runs.counts[part]
    size = _stretch_sizes(counts)[stretch.runs.start, stretch.runs.stop] / counts.mean()
    for own in seen.runs.summands[:1]:
        sums = own.sums[part] - (own.sums[seen.runs.sample(1)] if seen.paired else 0)
        sums = centred_sums(sums, counts)
        chosen.append((own, 2 * sums[stretch.runs].sum(axis=0) ** 2 > size * (sums**2).sum(axis=0)))
    return Doubt("stretch", _columns(chosen), stretch)


def inflation(seen: Dependence) -> tuple[float, ...]:
    """For each series, how many rows are worth one independent row."""
    steady = Dependence(seen.runs.steadied(), seen.paired, seen.memory)
    runs, series, variances = steady.runs, steady.series, steady.plain_variances()
    if known := seen.found and (seen.is_plain or seen.memory is not None):
        each = [
            steady.model(Spectrum.of_grams([one], runs.noise).tempered()).variance for one in series
        ]
        variances = np.array(each)
    rows = runs.row_spread().trace * (len(runs.sizes) / len(series))
    totals = np.array(runs.totals[: len(series)])
    ratios = np.max(variances[:, rows > 0] * totals[:, None] / rows[rows > 0], axis=1, initial=1.0)
    # Dependence within a run leaves the spectrum flat, and shows only here, roughly.
    return tuple(np.where(known | (ratios > INFLATED), ratios, 1.0).tolist())
