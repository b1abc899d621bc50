"""Estimates of a discrepancy from each kind of summary, one for each kernel."""

import numpy as np

from dkt.designs.features import FeatureMap
from dkt.kernels.distances import Floats
from dkt.summaries.sums import GroupSums, PairSums, Parts


def mean_core(summary: PairSums, n_groups: int, *, biased: bool) -> Floats:
    """The mean of the core over the design's pairs; if ``biased``, over each item's own too."""
    between, own = summary.matrices(n_groups)
    totals = between.sum(axis=(1, 2)) + biased * own.sum(axis=1)
    return totals[:-1] / totals[-1]


def two_sample(summary: PairSums, *, biased: bool) -> Floats:
    """The complete MMD U- or V-statistic, from sums with each sample as one group."""
    between, own = summary.matrices(2)
    totals = between + biased * own[:, :, None] * np.eye(2)
    means = totals[:-1] / totals[-1]
    return means[:, 0, 0] - 2 * means[:, 0, 1] + means[:, 1, 1]


def two_sample_fourier(summary: GroupSums, features: FeatureMap, *, biased: bool) -> Floats:
    """The same from Fourier features, under which every row has a squared length of one."""
    counts = summary.counts.astype(np.float64)
    x, y = (features.pick(summary.sums / counts[:, None])).transpose(1, 0, 2)
    scale = 2 / x.shape[1]
    estimate = scale * ((x - y) ** 2).sum(axis=1)
    for mean, count in zip(() if biased else (x, y), counts, strict=False):
        estimate -= (1 - scale * (mean**2).sum(axis=1)) / (count - 1)
    return estimate


def fourth_order_hsic(summary: Parts, n: int, *, biased: bool) -> Floats:
    """The HSIC V-statistic, or the U-statistic of Song et al. (JMLR 2012), for each two kernels."""
    arrays, own = summary.arrays, 0 if biased else 1  # every kernel is 1 between a row and itself
    starts = sorted(key[1] for key in arrays if key[0] == "x")
    k, m = (np.hstack([arrays[name, start] for start in starts]) - own for name in "xy")
    product, totals = arrays["product"] - own * n, np.outer(k.sum(axis=1), m.sum(axis=1))
    if biased:
        return ((product - 2 * k @ m.T / n + totals / n**2) / n**2).ravel()
    terms = product - 2 * k @ m.T / (n - 2) + totals / ((n - 1) * (n - 2))
    return (terms / (n * (n - 3))).ravel()
