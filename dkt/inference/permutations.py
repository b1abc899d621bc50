"""Permutation tests: of groups between two samples, and of one variable's rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dkt.inference.peaks import Peak, with_peaks
from dkt.inference.resampling import (
    NEAR,
    Resampled,
    as_float32,
    batches,
    quadratic_forms,
    unit_scale,
)
from dkt.inference.runs import Runs, Units, diagonals, u_centred
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats, dot


def _movable(runs: Runs) -> NDArray[np.int64]:
    """Only groups of one size can trade places. A sample's last few rows stay where they are."""
    return np.flatnonzero(runs.counts == runs.counts.max())


def as_exchangeable(units: Units) -> Floats:
    """Groups x groups: from the sums of labelled groups to centred points that can trade places.

    Each is its group's mean. A smaller group's mean is noisier, which would pass for a difference
    in the sample that has fewer groups, so it is drawn towards the other sample until it is not.
    """
    counts, more = units.counts, np.zeros(len(units.counts), bool)
    more[units.sample(int(np.argmax(units.sizes)))] = True
    shrink = np.where(more, 1, np.sqrt(np.minimum(counts * np.mean(1 / counts[more]), 1)))
    points: Floats = shrink[:, None] * (np.eye(len(counts)) - more / more.sum()) / counts
    return points - points.mean(axis=0)


def _as_rows(runs: Runs) -> Runs:
    """Each labelled group as one row, whatever its size."""
    if runs.labels is None:
        return runs
    points, peaks = as_exchangeable(runs), []
    for peak in (points @ sums for sums in runs.peaks):
        peaks.append(peak / (np.sqrt(np.mean(peak**2, axis=0)) + 1e-30))
    gram, ones = points @ runs.gram @ points.T, np.ones(len(points))
    return replace(runs, gram=gram, counts=ones, peaks=tuple(peaks))


def splits_of(sizes: Sequence[int]) -> float:
    """How many different statistics permuting so many units can give, or a very large number."""
    return min(math.comb(sum(sizes), sizes[0]), 10**18) / (2 if sizes[0] == sizes[1] else 1)


def count_splits(runs: Runs) -> float:
    """The same for the groups that can trade places."""
    if runs.labels is not None:
        return splits_of(runs.sizes)
    movable = _movable(runs)
    in_x = int((movable < runs.sizes[0]).sum())
    splits = min(math.comb(len(movable), in_x), 10**18)
    return splits / 2 if 2 * in_x == len(runs.counts) else splits


def permute_groups(runs: Runs, count: int, rng: np.random.Generator) -> Resampled:
    """The two-sample U-statistic, over pairs from different groups, under random relabellings."""
    runs = _as_rows(runs)
    movable, (m, n) = _movable(runs), runs.totals
    in_x = np.tile(np.arange(len(runs.counts)) < runs.sizes[0], (count + 1, 1))
    in_x[1:, movable] = rng.permuted(in_x[1:, movable], axis=1)
    own_x, own_y = ((runs.counts[runs.sample(i)] ** 2).sum() for i in (0, 1))
    # A sample of one group has no pairs of its own.
    within_x, within_y = (pairs and 1 / pairs for pairs in (m * m - own_x, n * n - own_y))
    across = 1 / (m * n)
    # The rows of a centred Gram matrix sum to zero, so one quadratic form gives all three terms.
    # Indicators less their mean give the same form, with less to cancel.
    norms, off = diagonals(runs.gram), runs.gram.copy()
    diagonals(off)[:] = 0
    statistics = np.empty((len(off), count + 1))
    for some in batches(count + 1):
        weights = (in_x[some] - m / (m + n)).astype(np.float32)
        form = quadratic_forms(off, weights) + norms @ (weights.T.astype(np.float64) ** 2)
        statistics[:, some] = (within_x + within_y + 2 * across) * form
        statistics[:, some] -= norms @ np.where(in_x[some], within_x, within_y).T
    size = unit_scale(off)
    tolerance = NEAR * (size + norms.mean(axis=1)) * (within_x + within_y) + runs.noise
    pairs = max(min(m, n) * (min(m, n) - 1), 1)
    null = Resampled(statistics, tolerance, size / np.sqrt(pairs), pairs)
    # The features sum to zero, so their sum over x is a multiple of the difference in means.
    return with_peaks(null, [Peak(p * np.sqrt(1 / m + 1 / n)) for p in runs.peaks], in_x)


@compiled
def _add_permuted_products(
    k: Floats, m: Floats, orders: NDArray[np.uint16], row: Floats, out: Floats
) -> None:
    for b, order in enumerate(orders):
        for i in range(1, len(order)):
            for view in range(len(m)):
                source = m[view, order[i]]
                for j in range(i):
                    row[j] = source[order[j]]
                for other in range(len(k)):
                    out[other, view, b] += 2 * dot(k[other, i], row, i)


def draw_orders(n: int, count: int, rng: np.random.Generator) -> NDArray[np.uint16]:
    """The identity, then ``count`` random permutations."""
    orders = np.tile(np.arange(n, dtype=np.uint16), (count + 1, 1))
    orders[1:] = rng.permuted(orders[1:], axis=1)
    return orders


def permuted_products(k: Floats, m: Floats, orders: NDArray[np.uint16]) -> Floats:
    """For every two views and each order p, the sum of ``k[i, j] m[p[i], p[j]]`` over i != j."""
    scales = unit_scale(k), unit_scale(m)
    a, b = (as_float32(g / s[:, None, None]) for g, s in zip((k, m), scales, strict=True))
    out = np.zeros((len(k), len(m), len(orders)))
    _add_permuted_products(a, b, orders, np.zeros(k.shape[1], np.float32), out)
    return (out * np.outer(*scales)[:, :, None]).reshape(-1, len(orders))


def permute_rows(k: Floats, m: Floats, count: int, rng: np.random.Generator) -> Resampled:
    """The fourth-order HSIC U-statistic for every two views, as the second variable is permuted."""
    n = k.shape[1]
    rounding = 1e-14 * np.outer(np.abs(k).max(axis=(1, 2)), np.abs(m).max(axis=(1, 2))).ravel()
    k, m = u_centred(k), u_centred(m)
    pairs = n * (n - 3)
    statistics = permuted_products(k, m, draw_orders(n, count, rng)) / pairs
    spread = np.outer(unit_scale(k), unit_scale(m)).ravel() / pairs
    return Resampled(statistics, NEAR * spread + rounding, spread, pairs)
