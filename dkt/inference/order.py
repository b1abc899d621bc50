"""Judge from the runs whether the stored rows depend on each other, and how far."""

import functools
from typing import NamedTuple

import numpy as np

from dkt.inference.runs import (
    Runs,
    centred,
    diagonals,
    equal_say,
    merge,
    off_diagonal_squares,
    projected_out,
    run_starts,
)
from dkt.kernels.distances import Floats

FEWEST_RUNS = 16
_CORRELATED = 2.0  # z-score of the neighbours' correlation at which runs are merged
_HINT = 0.8
_PLAINLY_CORRELATED = 3.5
_SLIGHT = 0.12  # a correlation between the longest runs
_FAR_OUT = 22.0  # minus the log of the chance, under a Gaussian bound, of such a stretch
_ROWS_OUT = 4.5  # and no fewer rows than this could account for it
_CLEARLY = 7.0  # z-score at which independent rows would plainly differ
_ROWS_IN_A_RUN = 16.0  # runs that are worth more independent rows than this hide little
_CANCELLING = 0.4  # of the squared mean that independent runs would give


class Stretch(NamedTuple):
    """Rows of one sample that stand far from the rest of it, as shares of its length."""

    sample: int
    start: float
    stop: float


class Order(NamedTuple):
    n_runs: int
    """How many runs of each sample are about independent."""
    merged: bool = False
    dependent: bool = False
    """Whether even those runs are correlated."""
    correlation: float = 0.0
    """And how much."""


class Series(NamedTuple):
    """One sequence of runs, centred on its own mean."""

    gram: Floats
    counts: Floats


def _lagged_products(series: Floats) -> Floats:
    return np.einsum("...g,...g->...", series[..., 1:], series[..., :-1])


class LagOne(NamedTuple):
    """The sums behind the lag-one autocorrelation of centred series."""

    products: Floats
    """Of each term with the next."""
    squares: Floats

    @classmethod
    def of(cls, series: Floats) -> "LagOne":
        """Of each series along the last axis."""
        return cls(_lagged_products(series), np.einsum("...g,...g->...", series, series))

    @classmethod
    def of_gram(cls, gram: Floats) -> "LagOne":
        """Of one series of vectors, from their inner products."""
        return cls(np.trace(gram, 1), np.trace(gram))

    def pooled(self) -> "LagOne":
        """Of all the series, as the coordinates of one."""
        return LagOne(*map(np.sum, self))

    @property
    def correlation(self) -> Floats:
        """It is 0 for a series that does not vary."""
        return self.products / np.where(self.squares > 0, self.squares, np.inf)


def series_of(runs: Runs, paired: bool) -> list[Series]:
    """Each sample's runs; or their differences, if paired, since what they share cancels."""
    parts = [runs.sample(i) for i in range(len(runs.sizes))]
    grams = [runs.gram[:, part, part] for part in parts]
    if paired:
        across = runs.gram[:, parts[0], parts[1]]
        grams = [grams[0] + grams[1] - across - across.transpose(0, 2, 1)]
    series = []
    for gram, part in zip(grams, parts, strict=False):
        gram = centred(gram, runs.counts[part])
        gram[np.trace(gram, axis1=1, axis2=2) <= runs.noise * runs.counts[part].sum() ** 2] = 0
        series.append(Series(gram, runs.counts[part]))
    return series


def blended(gram: Floats) -> Floats:
    """One geometry, in which every view has an equal say."""
    return np.tensordot(equal_say(gram), gram, 1)


def _stretch_sizes(counts: Floats) -> Floats:
    """The variance of the sum of centred rows over runs a to b, in rows' worth; or infinity."""
    ends = np.append(0, counts.cumsum())
    length = ends - ends[:, None]
    size = length * (1 - length / ends[-1])
    return np.where(size > 0, size, np.inf)


def _best_stretch(series: Series) -> tuple[int, int, float]:
    """The runs, from a to b, whose own mean explains most, and how much that is."""
    sums = np.pad(series.gram.cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))
    ends = diagonals(sums)
    explained = (ends[:, None] + ends - 2 * sums) / _stretch_sizes(series.counts)
    a, b = np.unravel_index(explained.argmax(), explained.shape)
    return int(a), int(b), float(explained[a, b])


def _without(gram: Floats, counts: Floats, a: int, b: int) -> Floats:
    """Centre the stretch, and the rest, each on its own mean."""
    inside = np.zeros(len(counts))
    inside[a:b] = 1
    for part in (inside, 1 - inside):
        if part.any():
            gram = projected_out(gram, counts * part, part / (counts @ part))
    return gram


def neighbour_correlation(gram: Floats, null: Floats) -> tuple[float, float]:
    """How alike neighbouring runs are: as a z-score, and as a correlation.

    ``null`` is, up to a factor, what ``gram`` would be on average for independent rows.
    """
    count, trace = len(gram), float(np.trace(gram))
    excess = gram - null * (trace / np.trace(null))
    spread = float(off_diagonal_squares(excess)) / count
    if spread <= 1e-12 * trace**2 / count:
        return 0.0, 0.0
    lag_one = float(LagOne.of_gram(excess).products)
    return lag_one / np.sqrt(spread), lag_one / trace


def neighbour_scores(series: Floats) -> Floats:
    """The same z-score for each centred column on its own. A few large values cannot raise it."""
    return _lagged_products(series.T) / np.sqrt(_lagged_products(np.square(series.T)) + 1e-30)


def check_order(series: list[Series], most_runs: int) -> Order:
    """Halve the number of runs while neighbours are correlated, and then once more.

    An abrupt change is a difference and not dependence, so the one stretch whose own mean
    explains most is first taken out of each series.
    """
    residuals = []
    for gram, counts in series:
        if len(counts) >= FEWEST_RUNS:
            gram = blended(gram)
            a, b, _ = _best_stretch(Series(gram, counts))
            rest = _without(np.stack([gram, np.diag(counts)]), counts, a, b)
            if np.trace(rest[0]) > 1e-9 * np.trace(gram):
                residuals.append(rest)

    @functools.cache
    def neighbours(count: int) -> list[tuple[float, float]]:
        merged = (merge(rest, run_starts(rest.shape[1], count)) for rest in residuals)
        return [neighbour_correlation(*rest) for rest in merged]

    def correlated(count: int, limit: float = _CORRELATED) -> bool:
        return any(score > limit for score, _ in neighbours(count))

    finest = max(len(counts) for _, counts in series)
    count = min(finest, most_runs)
    if not correlated(finest) and (count == finest or not correlated(count)):
        # Too faint a correlation to be sure of would still raise the level; halving costs little.
        return Order(count // 2 if count >= 4 * FEWEST_RUNS and correlated(count, _HINT) else count)
    while count > FEWEST_RUNS and correlated(count):
        count = max(count // 2, FEWEST_RUNS)
    count = max(count // 2, FEWEST_RUNS)
    # Chance alone can make one level look correlated, but hardly also the finest, and plainly.
    dependent = correlated(count) and correlated(finest, _PLAINLY_CORRELATED)
    size = max(found for _, found in neighbours(count))
    return Order(count, merged=True, dependent=dependent, correlation=size)


def _long_run_spread(series: Series, n_runs: int, means_taken: int = 1) -> tuple[Floats, Floats]:
    """The trace and Frobenius norm of the covariance per row, as long runs show it."""
    starts = run_starts(len(series.counts), n_runs)
    gram, count, length = merge(series.gram, starts), len(starts), series.counts.sum() / len(starts)
    freedom = max(count - means_taken, 1)
    trace = diagonals(gram).sum(axis=-1) / freedom
    return trace / length, np.sqrt(off_diagonal_squares(gram) / (freedom * (count - 1))) / length


def inflation(runs: Runs, series: list[Series], order: Order) -> list[float]:
    """For each series of `Runs.steadied`, how many rows are worth one independent row."""
    rows = runs.row_spread().trace * (len(runs.sizes) / len(series))
    usable = rows > 0
    ratios = [_long_run_spread(one, order.n_runs)[0][usable] / rows[usable] for one in series]
    found = [float(np.max(ratio, initial=1.0)) for ratio in ratios]
    # Dependence within a run leaves neighbours uncorrelated, and shows only here, roughly.
    return [ratio if order.merged or ratio > 2 else 1.0 for ratio in found]


def _squared_mean(runs: Runs) -> Floats:
    """The squared length of one sample's mean, or of the difference between two."""
    return runs.gram @ runs.mean_weights @ runs.mean_weights


def _rows_in_a_run(runs: Runs, series: list[Series], order: Order) -> float:
    """The independent rows that a merged run is worth, in the series with the fewest."""
    lengths = [one.counts.sum() / min(order.n_runs, len(one.counts)) for one in series]
    return float(np.divide(lengths, inflation(runs, series, order)).min())


def _still_dependent(runs: Runs, series: list[Series], order: Order) -> bool:
    """Many columns together can show a correlation that is too slight to hide anything."""
    return order.dependent and (
        order.correlation > _SLIGHT or _rows_in_a_run(runs, series, order) < _ROWS_IN_A_RUN / 4
    )


def _sorted_alike(runs: Runs, series: list[Series], order: Order) -> bool:
    """Whether the runs differ widely and yet nearly cancel, as do many classes stored in turn."""
    if not order.merged or _rows_in_a_run(runs, series, order) > _ROWS_IN_A_RUN:
        return False
    expected = sum(_long_run_spread(one, order.n_runs)[0] / one.counts.sum() for one in series)
    return bool((_squared_mean(runs) <= _CANCELLING * expected).all())


def _would_differ(runs: Runs, series: list[Series]) -> bool:
    """Whether the statistic would be plainly too large, were the rows independent."""
    squared, variance = _squared_mean(runs), sum(1 / total for total in runs.totals)
    trace, frobenius, _ = runs.row_spread()
    for one in series:  # a pilot can miss much of a sorted store, but rows vary no less than runs
        length = one.counts.mean()
        of_runs = _long_run_spread(one, len(one.counts))
        trace = np.maximum(trace, of_runs[0] / length)
        frobenius = np.maximum(frobenius, of_runs[1] / length)
    limit = variance * (trace + _CLEARLY * np.sqrt(2) * frobenius) + runs.noise
    return bool((squared > limit).any())


def _is_matched(runs: Runs, view: int, sample: int, stretch: slice, series: list[Series]) -> bool:
    """Whether the other sample has a stretch like this one, as when both are sorted alike."""
    own, other = runs.sample(sample), runs.sample(1 - sample)
    counts, other_counts = runs.counts[own], runs.counts[other]
    pick = np.zeros(len(counts))
    pick[stretch] = 1
    pick -= counts[stretch].sum() / counts.sum()

    def most_along(part: slice, sizes: Floats) -> float:
        along = pick @ runs.gram[view, own, part]
        ends = np.append(0, (along - sizes * along.sum() / sizes.sum()).cumsum())
        return float(((ends - ends[:, None]) ** 2 / _stretch_sizes(sizes)).max() / sizes.sum())

    return most_along(other, other_counts) > most_along(own, counts) / 3


def _far_stretches(runs: Runs, series: list[Series], order: Order) -> list[Stretch | None]:
    """The stretches that stand far from the rest of their series; None for a matched one."""
    found: list[Stretch | None] = []
    for sample, (gram, counts) in enumerate(series):
        if len(counts) < FEWEST_RUNS:
            continue
        a, b, _ = _best_stretch(Series(blended(gram), counts))
        squared = gram[:, a:b, a:b].sum(axis=(1, 2))
        rest = Series(_without(gram, counts, a, b), counts)
        trace, frobenius = _long_run_spread(rest, order.n_runs, means_taken=2)
        # The chi-squared bound of Laurent and Massart (2000).
        bound = trace + 2 * frobenius * (np.sqrt(_FAR_OUT) + _FAR_OUT)
        excess = squared / _stretch_sizes(counts)[a, b] - bound
        if (excess > 0).any():
            far = (excess > 0) & (squared > _ROWS_OUT**2 * runs.row_spread().largest)
            far &= ~runs.spiky
            views = np.flatnonzero(far).tolist()
            if (
                len(series) == 2
                and far.any()
                and all(_is_matched(runs, view, sample, slice(a, b), series) for view in views)
            ):
                found.append(None)
            elif far.any():
                ends = np.append(0, counts.cumsum()) / counts.sum()
                if ends[b] - ends[a] > 0.5 and (a == 0 or b == len(counts)):
                    a, b = (b, len(counts)) if a == 0 else (0, a)
                found.append(Stretch(sample, float(ends[a]), float(ends[b])))
    return found


def doubts(runs: Runs, series: list[Series], order: Order) -> Stretch | bool:
    """Whether a test that did not reject may have missed a plain difference.

    Signs cannot reject on a difference that sits in a few runs, nor see one through the spread
    of sorted rows. Returns the stretch, in the first case.
    """
    stretches = _far_stretches(runs, series, order)
    for stretch in stretches:
        if stretch is not None:
            return stretch
    suspect = any(test(runs, series, order) for test in (_still_dependent, _sorted_alike))
    return (suspect or bool(stretches)) and _would_differ(runs, series)
