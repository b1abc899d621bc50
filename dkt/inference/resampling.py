"""What every way of resampling returns."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from dkt.errors import InputError
from dkt.kernels.distances import Floats

NEAR = 2e-6
"""Statistics this close, as a share of their spread, are ties: the sums are in float32."""


class Resampled(NamedTuple):
    statistics: Floats
    """Views x (1 + resamples). The observed statistic comes first."""
    tolerance: Floats
    """For each view, the difference below which two statistics are equal."""
    spread: Floats
    """For each view, the root mean square of the core. Resampling leaves it unchanged."""
    n_pairs: float
    sigma: Floats | None = None
    """The spread of the core's row means, computed anew for each resample."""
    scores: tuple[Floats, ...] = ()
    """For each view that is a peak, the observed standard score of each of its features."""
    tops: tuple[Floats, ...] = ()
    """And the largest squared score in each resample."""


def require_outcomes(outcomes: float, alpha: float, what: str, remedy: str) -> None:
    """Refuse a test that could never reject, having too few outcomes to resample from."""
    if outcomes * alpha < 1:
        raise InputError(
            f"With {what}, the smallest possible p-value is {1 / outcomes:.2g}, so the test could "
            f"never reject at alpha={alpha:g}. {remedy}"
        )


def require_resamples(count: int, most: int, alpha: float, share: float = 1.0) -> None:
    """Refuse too few resamples for a ``share`` of alpha. No more than ``most`` may be asked for."""
    if (most + 1) * share * alpha >= 1:
        remedy = f"Use n_resamples={min(round(10 / (alpha * share)) - 1, most)}."
    else:
        least = 1.1 / ((count + 1) * share)  # enough, even once it is rounded
        remedy = f"No number of resamples up to the limit of {most:,} is enough. Raise alpha"
        remedy += f" to {least:.2g}." if least < 0.5 else " and n_resamples."
    require_outcomes((count + 1) * share, alpha, f"n_resamples={count}", remedy)


def unit_scale(matrices: Floats) -> Floats:
    """Each matrix's Frobenius norm, or 1 if it is zero. Over it, entries fit in float32."""
    norms = np.sqrt(np.einsum("vij,vij->v", matrices, matrices))
    return np.where(norms > 0, norms, 1.0)


def batches(count: int) -> list[slice]:
    """Resamples are worked on some at a time, so that a million need little more memory."""
    return [slice(start, start + 8192) for start in range(0, count, 8192)]


def quadratic_forms(matrices: Floats, vectors: Floats) -> Floats:
    """``z' M z`` for each symmetric matrix and each row ``z``, as matrices x rows."""
    forms = np.empty((len(matrices), len(vectors)))
    for view, (matrix, scale) in enumerate(zip(matrices, unit_scale(matrices), strict=True)):
        halved = as_float32(matrix / scale)
        halved.flat[:: len(matrix) + 1] /= 2
        for some in batches(len(vectors)):
            columns = np.ascontiguousarray(vectors[some], np.float32).T
            products = blas.strmm(1.0, halved.T, columns)  # one triangle is half the work
            forms[view, some] = np.einsum("gb,gb->b", products, columns)
        forms[view] *= 2 * scale
    return forms


def as_float32(matrix: Floats) -> Floats:
    """A matrix of unit norm in float32, with no entry so small as to be slow."""
    single = matrix.astype(np.float32)
    single += np.float32(1e-20)
    single -= np.float32(1e-20)
    return single
