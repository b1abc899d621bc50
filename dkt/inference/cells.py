"""From the group sums of some cells to the evidence in each. This runs on the workers."""

import functools
import operator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy import special

from dkt.inference import cell_drift, cell_signs
from dkt.inference.cell_signs import MOST_DIRECTIONS, SMALLEST, VIEWS
from dkt.inference.dependence import Series, Spectrum, n_bands
from dkt.inference.pairing import Pairing
from dkt.kernels.distances import Floats, panels_of
from dkt.kernels.series import ORDERS, gaussian_weights, spread_of, straight_line
from dkt.summaries.summary import Summary

RUNS = 64
"""Of each sample, unless the user gives groups."""

_LINE = straight_line()
UNEQUAL = 1.1
_TILE_SUMS = 2**18
_SMOOTH = 4  # directions in which an abrupt change is looked for
_ROWS_OUT = 6.0  # a stretch that so few rows could account for is no change
_COPY = 1e-3  # paired runs that differ by this share of their variance are copies but for rounding
_PRODUCTS = (0, 0), (0, 1), (1, 1)
_FLOOR = float(np.finfo(np.float16).tiny)

EVIDENCE = np.dtype(
    [
        ("cell", np.int64),
        ("effect_size", np.float64),
        ("spread", np.float64),  # the kernel's, in the pilot's units
        ("rank", np.int8),
        ("tail", np.float64),  # the observed statistic, as it was resampled
        ("reached", np.int32),  # by how many resamples
        ("terms", np.float64, len(VIEWS)),  # what each view adds to Hotelling's statistic
        # The spectrum of the directions that each view adds, in which white noise has energy 1.
        ("energy", np.float16, (len(VIEWS), n_bands(RUNS))),
        ("freedom", np.float16, len(VIEWS)),
        ("focus", np.float16, len(VIEWS)),  # the slowest of them, over their mean
        ("face_tail", np.float32),  # the observed statistic, were the order of the rows no matter
        ("step", np.bool_),  # a stretch of some sample has a mean of its own
        ("changed", np.bool_),  # in one sample alone, and more than a few rows could account for
    ]
)


@dataclass(frozen=True, eq=False)
class Evidence:
    """What some cells show. It is all that leaves the workers."""

    cells: tuple[NDArray[np.void], ...] = ()
    maxima: Floats = field(default_factory=lambda: np.zeros((), np.float32))
    """Ranks x resamples: the largest resampled share in any cell."""
    grams: Floats = field(default_factory=lambda: np.zeros(()))
    """Samples x 1 x runs x runs: inner products across the cells, in their smoothest direction."""
    pairing: Pairing | None = None
    shifts: tuple[NDArray[np.void], ...] = ()
    """What `dkt.inference.shifts.measure` gives, for the cells that hold numbers."""
    kept: Summary = field(default_factory=Summary)
    """Any sums that the calling process is to read for itself."""

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.cells + other.cells,
            np.maximum(self.maxima, other.maxima),
            self.grams + other.grams,
            self.pairing or other.pairing,
            self.shifts + other.shifts,
            self.kept + other.kept,
        )


class CellTest:
    """Tests cells under one pairing and one set of signs."""

    def __init__(self, pairing: Pairing, signs: Floats) -> None:
        self._pairing, self._signs = pairing, (panels_of(signs.T), signs.shape[1])
        self._shares, self._pair_weights = pairing.shares(), pairing.pair_weights()
        self._counts = np.concatenate(pairing.counts)
        self._most = min(max(pairing.n_groups // 4, 2), pairing.n_signs - 1, MOST_DIRECTIONS)

    def __call__(self, cells: NDArray[np.int64], sums: Floats, *, numbers: bool) -> Evidence:
        """From groups x features x cells. The cells hold ``numbers``, or else categories."""
        step = max(_TILE_SUMS // (sums.shape[0] * sums.shape[1]), 1)
        tiles = (
            self._tile(cells[at : at + step], sums[..., at : at + step], numbers)
            for at in range(0, len(cells), step)
        )
        found = functools.reduce(operator.add, tiles)
        return Evidence((np.concatenate(found.cells),), found.maxima, found.grams, self._pairing)

    def _tile(self, cells: NDArray[np.int64], raw: Floats, numbers: bool) -> Evidence:
        sums = np.ascontiguousarray(raw.copy().T, np.float64)  # the first copy stays in cache
        means = sums @ np.ones(sums.shape[2]) / self._counts.sum()
        if numbers:
            land = means[:, 2] > 1 - 1e-12
            if land.any():
                cells, sums, means = cells[~land], sums[~land], means[~land]
        found = np.zeros(len(cells), EVIDENCE)
        if not len(cells):
            return Evidence((found,))
        sums -= means[..., None] * self._counts
        differences = _times(sums, self._shares)
        found["cell"], found["spread"] = cells, spread_of(means) if numbers else np.nan
        weights = gaussian_weights(found["spread"]) if numbers else 1.0
        squares = np.einsum("cfg,cfg->cf", _times(differences, self._pair_weights), differences)
        found["effect_size"] = (weights * squares).sum(axis=1)
        biased = (weights * differences.sum(axis=2) ** 2).sum(axis=1)
        # No quadratic form has a heavier tail than one square (Szekely and Bakirov, 2003).
        per_row = (1 / self._pairing.totals).sum()
        beyond_few = np.maximum(biased - (_ROWS_OUT * per_row) ** 2, 0)
        by_rows = np.maximum(_row_variance(means, weights, numbers) * per_row, SMALLEST)
        found["face_tail"] = special.erfc(np.sqrt(beyond_few / (2 * by_rows)))
        if self._pairing.paired and self._pairing.checks_order:
            differences *= ~_repeats(sums)[:, None]
            if numbers:  # what a pair shares cancels in a straight line, however far it is shifted
                sums[:, 0], differences[:, 0] = _LINE @ sums, _LINE @ differences
        if not numbers:  # buckets carry random signs, so adding them up makes a smaller sketch
            sums, differences = _folded(sums), _folded(differences)
        return self._test(found, sums, differences)

    def _test(self, found: NDArray[np.void], sums: Floats, differences: Floats) -> Evidence:
        n_signs = self._pairing.n_signs
        basis, maps, found["rank"] = cell_signs.orthonormal(differences, self._most)
        ranks, along = cell_signs.view_ranks(found["rank"]), basis.sum(axis=2) / np.sqrt(n_signs)
        bands = np.eye(len(VIEWS))[np.searchsorted(VIEWS, np.arange(along.shape[1]), "right")]
        tails = cell_signs.share_tail((along**2 @ bands).cumsum(axis=1), ranks, n_signs)
        found["tail"] = tail = np.where(ranks > 0, tails, 1).min(axis=1)
        found["reached"], maxima = cell_signs.resample_cells(basis, ranks, tail, *self._signs)

        terms, maps = cell_signs.about_the_mean(along, maps)
        series = self._series(maps @ sums)
        terms /= self._own_variation(series)
        found["terms"] = terms @ bands
        if not self._pairing.checks_order:
            return Evidence((found,), maxima)
        return Evidence((found,), maxima, self._read_order(found, terms, series, maps, bands))

    def _series(self, whitened: Floats) -> list[Floats]:
        """Each sample's groups about its own mean, as shares of that mean."""
        parts = np.split(whitened, [len(self._pairing.counts[0])], axis=2)
        found = []
        for part, counts in zip(parts, self._pairing.counts, strict=True):
            found.append(own := part / counts.sum())
            own -= (own @ np.ones(len(counts)))[..., None] * (counts / counts.sum())
        return found

    def _own_variation(self, series: list[Floats]) -> Floats | float:
        """By what factor the larger sample's groups say that each direction should vary more.

        The smaller sample can lack a rare value by chance, which signs take for a difference.
        """
        (m, n), larger = sorted(self._pairing.totals), int(self._pairing.totals.argmax())
        if n <= UNEQUAL * m or self._pairing.is_permuted:
            return 1.0
        return np.maximum(np.einsum("cfg,cfg->cf", series[larger], series[larger]) * (1 + n / m), 1)

    def _read_order(
        self,
        found: NDArray[np.void],
        terms: Floats,
        parts: list[Floats],
        maps: Floats,
        bands: Floats,
    ) -> Floats:
        paired, totals = self._pairing.paired, self._pairing.totals
        # Single precision is twice as fast, and the runs have been centred and whitened.
        series = np.stack([parts[0] - parts[1]] if paired else parts, axis=2, dtype=np.float32)
        drift = cell_drift.drift_tail(terms[:, :_SMOOTH], series[:, :_SMOOTH], totals)
        found["face_tail"] = np.minimum(found["face_tail"], drift)
        excess = cell_drift.take_out_changes(series[:, :_SMOOTH]) * totals[: series.shape[2]]
        one_row = 2 * np.linalg.norm(maps[:, :_SMOOTH], axis=2)[..., None]  # features span -1 to 1
        gross = (excess > _ROWS_OUT * one_row).any(axis=(1, 2))
        samples_with = (excess > 0).any(axis=1).sum(axis=1)
        found["step"], found["changed"] = samples_with > 0, gross & (samples_with == 1)

        runs = series.reshape(-1, *series.shape[2:])
        samples = zip(runs.transpose(1, 2, 0), self._pairing.counts, totals, strict=False)
        spectrum = Spectrum.of_features([Series(own, counts / n) for own, counts, n in samples])
        if not paired:  # samples that go together show one spectrum, not two
            xx, xy, yy = (np.vecdot(runs[:, i], runs[:, j]).astype(float) for i, j in _PRODUCTS)
            alike = xy**2 / (xx * yy + SMALLEST)
            spectrum.freedom[:] /= 1 + alike[:, None]
        _pool(found, spectrum, bands)
        smoothest = np.ascontiguousarray(series[:, :1].transpose(2, 1, 0, 3), np.float64)
        return smoothest.swapaxes(2, 3) @ smoothest


def _pool(found: NDArray[np.void], spectrum: Spectrum, bands: Floats) -> None:
    """Keep one spectrum for the directions that each view adds."""
    energy = spectrum.energy.reshape(len(found), len(bands), -1)
    present = np.arange(len(bands)) < found["rank"][:, None]
    sizes = np.maximum(present @ bands, 1)
    pooled = bands.T @ energy / sizes[..., None]
    found["energy"][..., : energy.shape[2]] = np.clip(pooled, _FLOOR, 1 / _FLOOR)
    # A slow part may lie in one direction alone.
    slow = energy[..., : (energy.shape[2] + 1) // 2].mean(axis=2) * present + _FLOOR * present
    focus = (slow[..., None] * bands).max(axis=1) * sizes / np.maximum(slow @ bands, _FLOOR)
    found["focus"] = focus = np.maximum(focus, 1)
    freedom = spectrum.freedom[:, 0].reshape(present.shape) * present
    found["freedom"] = np.maximum(freedom @ bands / focus, 1)


def _repeats(sums: Floats) -> NDArray[np.bool_]:
    """Cells x signs: where y is x but for rounding, the pairs of runs that repeat an earlier pair.

    Repeated values, such as a climatology that fills a gap, repeat their rounding errors too.
    """
    x, y = np.split(sums, 2, axis=2)
    apart, spread = (np.einsum("cfg,cfg->c", each, each) for each in (x - y, x))
    copies, repeats = np.flatnonzero(apart < _COPY * spread), np.zeros(x.shape[::2], bool)
    keys = (x[copies] + np.pi * y[copies]).sum(axis=1)
    repeats[copies] = np.tril(keys[:, :, None] == keys[:, None], -1).any(axis=2)
    return repeats


def _row_variance(means: Floats, weights: Floats | float, numbers: bool) -> Floats:
    """Of a row's features, added up under the kernel's weights."""
    squares: Floats | float = 1 / means.shape[1]  # a level puts its sign in one bucket
    if numbers:  # a sine and its cosine share a weight, and their squares add up to 1
        gaps = means[:, ORDERS == 0]
        squares = np.where(ORDERS == 0, gaps, (1 - gaps) / 2)
    variance: Floats = (weights * (squares - means**2)).sum(axis=1)
    return variance


def _times(stack: Floats, matrix: Floats) -> Floats:
    """``stack @ matrix``, as one large product."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:-1], -1)


def _folded(buckets: Floats) -> Floats:
    folded: Floats = buckets.reshape(len(buckets), -1, MOST_DIRECTIONS, buckets.shape[2]).sum(1)
    return folded
