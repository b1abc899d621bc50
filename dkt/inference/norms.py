"""Resampled statistics that are lengths of vectors: the roots of V-statistics, in float64.

One row can move a length only so far, which is what privacy and robustness rest on. Each function
returns kernels x (1 + resamples), with the observed statistic first.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.compiled import compiled, inner
from dkt.kernels.distances import Floats
from dkt.kernels.simd import element

Orders = NDArray[np.uint16]

_PANEL = 256
_FEW_RUNS = 40


def relabellings(
    in_x: NDArray[np.bool_],
    movable: NDArray[np.bool_],
    sizes: Sequence[int],
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """Each group's weight in the difference of two means, as the movable ones trade places."""
    labels = np.tile(in_x, (count + 1, 1))
    labels[1:, movable] = rng.permuted(np.tile(in_x[movable], (count, 1)), axis=1)
    return np.array([-1 / sizes[1], 1 / sizes[0]])[labels.view(np.uint8)]


def sign_flips(n_groups: int, count: int, rng: np.random.Generator) -> Floats:
    signs = rng.choice([-1.0, 1.0], (count + 1, n_groups))
    signs[0] = 1
    return signs


def _root(squares: Floats) -> Floats:
    return np.sqrt(np.maximum(squares, 0))


def feature_norms(sums: Floats, weights: Floats) -> Floats:
    """The length of each weighted sum of the groups' features (kernels x groups x features)."""
    panels = [weights[at : at + _PANEL] for at in range(0, len(weights), _PANEL)]
    return np.array([np.hstack([np.linalg.norm(w @ own, axis=1) for w in panels]) for own in sums])


def gram_norms(columns: Callable[[int, int], Floats], weights: Floats) -> Floats:
    """The same from the groups' Gram matrices, of which only a few columns are held at a time.

    ``columns(start, stop)`` gives ``matrices[:, :stop, start:stop]``, which is then overwritten.
    """
    squares: Floats | float = 0.0
    for start in range(0, weights.shape[1], _PANEL):
        stop = min(start + _PANEL, weights.shape[1])
        panels, above, own = columns(start, stop), weights[:, :stop], weights[:, start:stop]
        panels[:, :start] *= 2
        squares += np.array([np.einsum("bg,bg->b", above @ panel, own) for panel in panels])
    return _root(np.asarray(squares))


@inner
def _gathered_dot(a: Floats, b: Floats, order: Orders, size: int) -> float:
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
def _add_row_traces(k: Floats, m: Floats, orders: Orders, places: Orders, out: Floats) -> None:
    # A row of m is read at random, so it serves many orders while it is in cache.
    for first in range(0, len(orders), 64):
        for source, row in enumerate(m):
            for b in range(first, min(first + 64, len(orders))):
                i = np.int64(places[b, source])
                out[b] += 2 * _gathered_dot(k[i], row, orders[b], i) + k[i, i] * row[source]


def _by_rows(k: Floats, m: Floats, orders: Orders, length: int) -> Floats:
    rows = np.tile(np.arange(len(k), dtype=np.uint16), (len(orders), 1))
    moved = (orders * length)[:, :, None] + np.arange(length, dtype=np.uint16)
    rows[:, : orders.shape[1] * length] = moved.reshape(len(orders), -1)
    places, traces = np.argsort(rows, kind="stable").astype(np.uint16), np.zeros(len(orders))
    _add_row_traces(k, np.ascontiguousarray(m), rows, places, traces)
    return traces


def _by_blocks(k: Floats, m: Floats, orders: Orders, length: int) -> Floats:
    """With few runs, one matrix product meets every block of k with every block of m."""
    count = orders.shape[1] + 1  # the last run holds any rows that are left, and stays in place
    ours, theirs = (
        np.pad(matrix, (0, count * length - len(k)))
        .reshape(count, length, count, length)
        .transpose(0, 2, 1, 3)
        .reshape(count**2, -1)
        for matrix in (k, m)
    )
    met, traces = (ours @ theirs.T).reshape((count,) * 4), np.zeros(len(orders))
    runs = np.column_stack([orders, np.full(len(orders), count - 1)])
    for run in range(count):
        traces += met[run, np.arange(count), runs[:, [run]], runs].sum(axis=1)
    return traces


def covariance_norms(k: Floats, m: Floats, orders: Orders, length: int) -> Floats:
    """The root of the HSIC V-statistic for every two kernels, as y's runs take each order."""
    traced = _by_blocks if orders.shape[1] <= _FEW_RUNS else _by_rows
    traces = []
    for on_x in k:
        means = on_x.mean(axis=1)
        centred = on_x - means[:, None] - (means - means.mean())
        traces += [traced(centred, on_y, orders, length) for on_y in m]
    return _root(np.array(traces)) / k.shape[1]
