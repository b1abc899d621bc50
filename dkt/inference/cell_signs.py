"""The sign test of many cells at once, on studentised features.

A cell's differences between paired groups are made orthonormal, the smoothest feature first.
Flipping signs leaves that basis alone. The share of the sign vector that lies along the first k
directions is then a function of Hotelling's statistic: a squared MMD under a whitened kernel,
with about the same Beta law in every cell. A cell's *views* are its first 1, 2, 4, 8 and all
directions, and its statistic is the smallest of their tail probabilities.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats, dot
from dkt.kernels.registers import DOT, Strided, multiplier
from dkt.kernels.simd import LANES, aligned

VIEWS = np.array([1, 2, 4, 8, 16])
MOST_DIRECTIONS = int(VIEWS[-1])
SMALLEST = 1e-300

_TIE = 1e-5  # resampled shares are in float32
_RESAMPLES = 256  # at a time, so that their products stay in the nearest cache

_multiply = multiplier(lambda _: (DOT,), add=False)


@compiled
def _gram_schmidt(vectors: Floats, size: int, basis: Floats, ranks: NDArray[np.int64]) -> None:
    """Orthonormalise over the first ``size`` entries, and pass over what adds only rounding."""
    for cell in range(len(vectors)):
        for feature in range(vectors.shape[1]):
            if ranks[cell] == basis.shape[1]:
                break
            vector = vectors[cell, feature]
            before = np.sqrt(dot(vector, vector, size))
            for direction in range(ranks[cell]):
                earlier = basis[cell, direction]
                along = dot(vector, earlier, size)
                for i in range(len(vector)):
                    vector[i] -= along * earlier[i]
            length = np.sqrt(dot(vector, vector, size))
            if length > 1e-7 * before + 1e-14:
                row, factor = basis[cell, ranks[cell]], 1 / length
                for i in range(len(vector)):
                    row[i] = vector[i] * factor
                ranks[cell] += 1


def orthonormal(differences: Floats, most: int) -> tuple[Floats, Floats, NDArray[np.int64]]:
    """From cells x features x signs: the basis, the map from features to it, and each rank."""
    n_cells, n_features, size = differences.shape
    vectors = np.empty((n_cells, n_features, size + n_features))
    vectors[..., :size], vectors[..., size:] = differences, np.eye(n_features)
    basis = np.zeros((n_cells, min(most, n_features), size + n_features))
    ranks = np.zeros(n_cells, np.int64)
    _gram_schmidt(vectors, size, basis, ranks)
    return basis[..., :size], basis[..., size:], ranks


def about_the_mean(along: Floats, maps: Floats) -> tuple[Floats, Floats]:
    """Hotelling's statistic as a term for each direction, and maps that whiten about the mean.

    ``along`` holds the components of the unit vector of equal signs. Taking out the mean is an
    update of rank one, so the new basis has a closed form.
    """
    after = np.maximum(1 - np.cumsum(along**2, axis=1), 1e-12)
    before = np.column_stack([np.ones(len(along)), after[:, :-1]])
    mixing = np.tril((along / before)[:, :, None] * along[:, None], -1) + np.eye(along.shape[1])
    return along**2 / (before * after), np.sqrt(before / after)[..., None] * mixing @ maps


def share_tail(
    shares: Floats, ranks: NDArray[np.int64], n_signs: int | NDArray[np.int64]
) -> Floats:
    """The chance that so much of a random direction lies along ``ranks`` others."""
    tail = special.betainc((n_signs - ranks) / 2, ranks / 2, np.clip(1 - shares, 0, 1))
    return np.maximum(tail, SMALLEST)


def view_ranks(ranks: NDArray[np.int64]) -> NDArray[np.int64]:
    """Cells x views: how many directions each has, or 0 if no more than the view before."""
    return np.minimum(ranks[:, None], VIEWS) * (ranks[:, None] > VIEWS // 2)


@compiled
def _tally(
    basis: Floats,
    panels: Floats,
    ranks: NDArray[np.int64],
    thresholds: Floats,
    room: Floats,
    counts: NDArray[np.int64],
    maxima: Floats,
) -> None:
    """``room`` has a row for each direction's products with some resamples, and two more."""
    (n_cells, depth, n_signs), span = basis.shape, room.shape[1]
    shares, excess, products = room[-2], room[-1], Strided(room, 0, span, LANES)
    for start in range(0, maxima.shape[1], span):
        count = min(maxima.shape[1] - start, span)
        signs = Strided(panels, start * n_signs, LANES, n_signs * LANES)
        for cell in range(n_cells):
            own = Strided(basis, cell * depth * n_signs, n_signs, 1)
            _multiply(DOT, own, depth, signs, -(-count // LANES), n_signs, products)
            shares[:], excess[:] = 0, -1
            done = 0
            for view, rank in enumerate(ranks[cell]):
                if rank:
                    for direction in range(done, rank):
                        row = room[direction]
                        for b in range(count):
                            shares[b] += row[b] * row[b]
                    done, threshold = rank, thresholds[cell, view]
                    largest = maxima[rank - 1, start:]
                    for b in range(count):
                        largest[b] = max(largest[b], shares[b])
                        excess[b] = max(excess[b], shares[b] - threshold)
            reached = 0
            for b in range(count):
                reached += excess[b] >= 0
            counts[cell] += reached


def draw_signs(n_signs: int, count: int, rng: np.random.Generator) -> Floats:
    """Signs x resamples, each column of unit length."""
    signs = 2 * rng.integers(2, size=(n_signs, count), dtype=np.int8) - 1
    return (signs / np.sqrt(n_signs)).astype(np.float32)


def resample_cells(
    basis: Floats, ranks: NDArray[np.int64], tails: Floats, panels: Floats, count: int
) -> tuple[NDArray[np.int64], Floats]:
    """How many resamples reach each cell's tail; and ranks x resamples, the largest shares.

    ``panels`` holds the signs of ``count`` resamples, as `panels_of` lays them out.
    """
    n_cells, depth, n_signs = basis.shape
    some = np.maximum(ranks, 1)
    left = special.betaincinv((n_signs - some) / 2, some / 2, tails[:, None])
    thresholds = (1 - np.nan_to_num(left) - _TIE).astype(np.float32)
    counts, maxima = np.zeros(n_cells, np.int64), np.zeros((MOST_DIRECTIONS, count), np.float32)
    single, room = basis.astype(np.float32), aligned((depth + 2, _RESAMPLES), np.float32)
    _tally(single, panels, ranks, thresholds, room, counts, maxima)
    return counts, maxima


def smallest_tails(maxima: Floats, n_signs: int) -> Floats:
    """For each resample, the smallest tail in any cell and view. Near-ties count as ties."""
    ranks = np.flatnonzero(maxima.any(axis=1)) + 1
    tails = share_tail(maxima[ranks - 1].astype(np.float64) + _TIE, ranks[:, None], n_signs)
    return np.min(tails, axis=0, initial=1.0)
