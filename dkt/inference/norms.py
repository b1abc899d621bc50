"""Resampled statistics that are lengths of vectors: the roots of V-statistics, in float64.

One row can move a length only so far, which is what privacy and robustness rest on. Each function
returns kernels x (1 + resamples), with the observed statistic first.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dkt.inference.permutations import draw_orders
from dkt.kernels.compiled import compiled, inner
from dkt.kernels.distances import Floats
from dkt.kernels.simd import element

_PANEL = 256


def relabellings(
    in_x: NDArray[np.bool_],
    movable: NDArray[np.bool_],
    sizes: Sequence[int],
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """Each group's weight in the difference of two means, as the movable ones trade places."""
    labels = np.tile(in_x, (count + 1, 1))
    labels[1:, movable] = rng.permuted(labels[1:, movable], axis=1)
    return np.where(labels, 1 / sizes[0], -1 / sizes[1])


def sign_flips(n_groups: int, count: int, rng: np.random.Generator) -> Floats:
    signs = rng.choice([-1.0, 1.0], (count + 1, n_groups))
    signs[0] = 1
    return signs


def run_orders(
    n_rows: int, length: int, count: int, rng: np.random.Generator
) -> NDArray[np.uint16]:
    """Orders of the rows that keep each run whole. The last few rows stay where they are."""
    starts = draw_orders(n_rows // length, count, rng) * length
    moved = (starts[:, :, None] + np.arange(length, dtype=np.uint16)).reshape(count + 1, -1)
    rest = np.arange(moved.shape[1], n_rows, dtype=np.uint16)
    return np.hstack([moved, np.tile(rest, (count + 1, 1))])


def _root(squares: Floats) -> Floats:
    return np.sqrt(np.maximum(squares, 0))


def feature_norms(sums: Floats, weights: Floats) -> Floats:
    """The length of each weighted sum of the groups' features (kernels x groups x features)."""
    panels = [weights[at : at + _PANEL] for at in range(0, len(weights), _PANEL)]
    return np.array([np.hstack([np.linalg.norm(w @ own, axis=1) for w in panels]) for own in sums])


def gram_norms(grams: Floats, weights: Floats) -> Floats:
    """The same from the groups' symmetric Gram matrices, of which one triangle is read."""
    squares = np.zeros((len(grams), len(weights)))
    for start in range(0, weights.shape[1], _PANEL):
        stop = start + _PANEL
        for total, matrix in zip(squares, grams, strict=True):
            panel = matrix[:stop, start:stop].copy()
            panel[:start] *= 2
            total += np.einsum("bg,bg->b", weights[:, :stop] @ panel, weights[:, start:stop])
    return _root(squares)


@inner
def _gathered_dot(a: Floats, b: Floats, order: NDArray[np.uint16], size: int) -> float:
    s0 = s1 = s2 = s3 = 0.0
    for j in range(0, size - 3, 4):
        s0 += element(a, j) * element(b, element(order, j))
        s1 += element(a, j + 1) * element(b, element(order, j + 1))
        s2 += element(a, j + 2) * element(b, element(order, j + 2))
        s3 += element(a, j + 3) * element(b, element(order, j + 3))
    for j in range(size - size % 4, size):
        s0 += a[j] * b[order[j]]
    return s0 + s1 + s2 + s3


@compiled
def _add_permuted_traces(k: Floats, m: Floats, orders: NDArray[np.uint16], out: Floats) -> None:
    # A few orders at a time, so that a row of k is used by all of them while it is in cache.
    for first in range(0, len(orders), 8):
        for i in range(len(k)):
            for b in range(first, min(first + 8, len(orders))):
                row = m[orders[b, i]]
                out[b] += 2 * _gathered_dot(k[i], row, orders[b], i) + k[i, i] * row[orders[b, i]]


def covariance_norms(k: Floats, m: Floats, orders: NDArray[np.uint16]) -> Floats:
    """The root of the HSIC V-statistic for every two kernels, as y's rows take each order."""
    traces = np.zeros((len(k), len(m), len(orders)))
    for on_x, totals in zip(k, traces, strict=True):
        means = on_x.mean(axis=1)
        centred = on_x - means[:, None] - (means - means.mean())
        for on_y, total in zip(m, totals, strict=True):
            _add_permuted_traces(centred, np.ascontiguousarray(on_y), orders, total)
    return _root(traces.reshape(-1, len(orders))) / k.shape[1]
