"""The wild bootstrap with one sign for each group: a resampled statistic is ``e' H e``."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.inference.dependence import FEW
from dkt.inference.peaks import Peak, overstatement, with_peaks
from dkt.inference.resampling import NEAR, Resampled, quadratic_forms, unit_scale
from dkt.inference.runs import Runs, Units, centred, centred_sums, projected_out
from dkt.kernels.distances import Floats

_UNEQUAL = 1.1


class Contrast(NamedTuple):
    """Sums of a core between groups that each get one sign, with what is left out set to zero."""

    sums: Floats
    pairs: Floats
    """Groups x groups: the number of pairs in each sum."""
    noise: Floats
    peaks: Sequence[Peak] = ()
    skewed: bool = False
    """Whether signs may understate the tail, for want of symmetry and of a second null."""

    @property
    def n_signs(self) -> int:
        return int(self.pairs.any(axis=0).sum())

    @property
    def free_signs(self) -> int:
        """How many signs matter: flipping all of a connected set of groups changes nothing."""
        met = self.pairs > 0
        in_twos = met.sum(axis=0).max() <= 1
        return self.n_signs // 2 if in_twos else self.n_signs - 1

    @property
    def statistics(self) -> Floats:
        return self.sums.sum(axis=(1, 2)) / self.pairs.sum()


def apart(positions: NDArray[np.int64], gap: int) -> NDArray[np.bool_]:
    """Which groups are more than ``gap`` apart. -1 is no position."""
    near = np.abs(positions[:, None] - positions) <= gap
    return ~(near & (positions[:, None] >= 0) & (positions >= 0))


def affordable(gap: int, n_groups: int) -> int:
    """A gap must leave enough pairs of groups to resample."""
    return min(gap, n_groups // 4) if n_groups >= FEW else 0


def contrast_of(sums: Floats, pairs: Floats, noise: Floats, *, gap: int = 0) -> Contrast:
    """Leave out each group's own pairs and those between groups up to ``gap`` apart."""
    kept = apart(np.arange(len(pairs)), affordable(gap, len(pairs)))
    return Contrast(sums * kept, pairs * kept, noise)


def partners_of(runs: Units, paired: bool, rng: np.random.Generator) -> NDArray[np.int64]:
    """For each sign, the group that it takes from each sample, or -1."""
    if paired and runs.labels is None:
        return np.tile(np.arange(runs.sizes[0]), (2, 1))
    shared: list[NDArray[np.int64]] = [np.zeros(0, np.int64)] * 2
    if runs.labels is not None:
        of_x, of_y = (runs.labels[runs.sample(i)] for i in (0, 1))
        shared = list(np.intersect1d(of_x, of_y, return_indices=True)[1:])
    partners = np.full((2, max(runs.sizes)), -1)
    for i, first in enumerate(shared):
        # Swapping is exact only between groups of one size, so like goes with like.
        rest = rng.permutation(np.setdiff1d(np.arange(runs.sizes[i]), first))
        rest = rest[np.argsort(-runs.counts[runs.sample(i)][rest], kind="stable")]
        partners[i, : runs.sizes[i]] = np.concatenate([first, rest])
    return partners


def _difference(runs: Runs, partners: NDArray[np.int64], gap: int) -> Contrast:
    """Each sign's group is a share of the mean of x, less a share of the mean of y."""
    gap = affordable(gap, min(runs.sizes))
    kept = apart(partners[0], gap) & apart(partners[1], gap)
    if runs.labels is not None:
        # One huge group would pull the centre its way, and set all the others pointing back.
        say = np.minimum(runs.counts, np.median(runs.counts))
        say /= say.sum() * runs.counts
        runs = replace(
            runs,
            gram=projected_out(runs.gram, runs.counts, say),
            peaks=tuple(peak - np.outer(runs.counts, say @ peak) for peak in runs.peaks),
        )
    (m, n), smaller = runs.totals, min(runs.totals)
    a, b = partners[0], runs.sizes[0] + partners[1]
    of_x, of_y = (partners >= 0) * np.array([[smaller / m], [smaller / n]])
    sums = np.empty((len(runs.gram), len(a), len(a)))
    for view, out in zip(runs.gram, sums, strict=True):
        half = of_x[:, None] * view[a] - of_y[:, None] * view[b]
        np.multiply(half.take(a, axis=1) * of_x - half.take(b, axis=1) * of_y, kept, out=out)
    # Under a difference, a group's sum is its size times that difference.
    size = (of_x * runs.counts[a] * n + of_y * runs.counts[b] * m) / (m + n)
    unit = smaller * np.sqrt(1 / m + 1 / n)
    peaks = (Peak((of_x[:, None] * p[a] - of_y[:, None] * p[b]) / unit) for p in runs.peaks)
    return Contrast(sums, np.outer(size, size) * kept, runs.noise, tuple(peaks))


def _own_variation(runs: Runs, gap: int) -> Contrast:
    """What the larger sample's own runs say that the difference of two means should be."""
    larger = int(np.argmax(runs.totals))
    part, (m, n) = runs.sample(larger), sorted(runs.totals)
    counts = runs.counts[part]
    sums = centred(runs.gram[:, part, part], counts) * (1 + n / m)
    terms = [centred_sums(p[part], counts) / np.sqrt(n) for p in runs.peaks]
    for (peak, index), share in runs.thinned.items():
        (terms if peak else sums)[index] *= np.sqrt(share) if peak else share
    contrast = contrast_of(sums, np.outer(counts, counts), runs.noise, gap=gap)
    return contrast._replace(peaks=tuple(map(Peak, terms)))


def contrasts(runs: Runs, rng: np.random.Generator, *, gap: int, paired: bool) -> list[Contrast]:
    """The observed contrast, then any other whose null distribution it must also beat.

    Between groups of unequal size, signs are not exact: on sparse data the smaller sample can
    lack a rare value by chance, which they take for a difference.
    """
    if len(runs.sizes) == 1:
        pairs = np.outer(runs.counts, runs.counts)
        unit, found = np.sqrt(runs.totals[0]), []
        for gram, peaks in ((runs.gram, runs.peaks), (runs.surrogate, runs.surrogate_peaks)):
            if gram is not None:
                contrast = contrast_of(gram, pairs, runs.noise, gap=gap)
                contrast = contrast._replace(skewed=runs.skewed and runs.surrogate is None)
                found.append(contrast._replace(peaks=[Peak(p / unit, runs.skewed) for p in peaks]))
        return found
    found = [_difference(runs, partners_of(runs, paired, rng), gap)]
    if max(runs.totals) > _UNEQUAL * min(runs.totals):
        found.append(_own_variation(runs, gap))
    return found


def flip_signs(
    tested: list[Contrast], count: int, rng: np.random.Generator, *, sigma: bool = False
) -> list[Resampled]:
    """Resample each contrast. All get the first one's observed statistic."""
    signs = rng.integers(2, size=(count + 1, max(len(c.pairs) for c in tested)), dtype=np.int8)
    signs[0] = 1
    vectors = (2 * signs - 1).astype(np.float32)
    nulls: list[Resampled] = []
    for sums, pairs, noise, peaks, skewed in tested:
        e, total, size = vectors[:, : len(pairs)], pairs.sum(), unit_scale(sums)
        statistics = quadratic_forms(sums, e) / total
        if skewed:
            statistics[:, 1:] *= _skew_widening(sums / size[:, None, None])[:, None]
        sigmas = _sigmas(sums, pairs, e, statistics) if sigma else None
        tolerance = NEAR * size / total + noise
        null = Resampled(statistics, tolerance, size / np.sqrt(total), total, sigmas)
        null = with_peaks(null, peaks, e)
        if nulls:
            null.statistics[:, 0] = nulls[0].statistics[:, 0]
            null = nulls[0]._replace(statistics=null.statistics, sigma=sigmas, tops=null.tops)
        nulls.append(null)
    return nulls


def _skew_widening(sums: Floats) -> Floats:
    """For each view, from how far each group lies along the mean of the others.

    Only a long tail against that mean counts. One along it is what a small clump looks like.
    """
    along = sums.sum(axis=2).T
    scores = along.sum(axis=0).clip(0) / (np.linalg.norm(along, axis=0) + 1e-30)
    against = ((along - along.mean(axis=0)) ** 3).sum(axis=0) < 0
    return np.where(against, overstatement(along, scores), 1) ** 2


def _sigmas(sums: Floats, pairs: Floats, signs: Floats, statistics: Floats) -> Floats:
    """Twice the standard deviation of the core's mean over each group's pairs."""
    per_group = pairs.sum(axis=1)
    met = per_group > 0
    means = np.stack([((signs @ h[:, met] / per_group[met]) ** 2).mean(axis=1) for h in sums])
    return 2 * np.sqrt(np.maximum(means - statistics**2, 0))
