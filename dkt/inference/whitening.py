"""Weigh the directions of feature space. It acts on the summary, so it costs the pass nothing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigvalsh, lapack

from dkt.kernels.distances import Floats

_JITTER = 1e-5  # above float32's rounding in the landmarks' kernel matrix


class Whitening(NamedTuple):
    matrices: Floats
    """Views x features x features."""
    kernels: NDArray[np.int64]
    """The kernel of each view."""

    def only(self, views: NDArray[np.int64]) -> "Whitening":
        return Whitening(self.matrices[views], self.kernels[views])

    def floored(self, floors: Floats) -> "Whitening":
        """As if each view's features had so much more variance in every direction."""
        each = zip(self.matrices, floors, strict=True)
        matrices = [w @ _inverse_root(np.eye(len(w)) + floor * w.T @ w) for w, floor in each]
        return self._replace(matrices=np.stack(matrices))

    def __call__(self, features: Floats) -> Floats:
        """Map kernels x points x features to views x points x features."""
        out = np.empty((len(self.kernels), *features.shape[1:]))
        for view, kernel in enumerate(self.kernels):
            np.matmul(features[kernel], self.matrices[view], out=out[view])
        return out


def _inverse_root(matrix: Floats) -> Floats:
    """A matrix W with ``W W' = matrix^-1``."""
    factor, failed = lapack.dpotrf(matrix)
    if not failed:
        return lapack.dtrtri(factor)[0]
    values, vectors = np.linalg.eigh(matrix)  # Matern kernels of l1 distance can be indefinite
    return vectors / np.sqrt(np.maximum(np.abs(values), _JITTER * np.abs(values).max() + 1e-300))


def largest_eigenvalue(covariance: Floats, root: Floats) -> float:
    """Of ``root' covariance root``; or 0 if it is only rounding, as for constant features."""
    (value,) = eigvalsh(root.T @ covariance @ root, subset_by_index=[len(root) - 1] * 2)
    return float(value) if value >= 1e-9 else 0.0


def fit_whitening(
    metric: Floats,
    pilot: Floats | None,
    ridges: Sequence[Sequence[float]],
    largest: Callable[[Floats, Floats], float] = largest_eigenvalue,
) -> Whitening:
    """Map each kernel's features by ``metric^(-1/2)``, then by ``(C + r c I)^(-1/2)``.

    C is the covariance of the ``pilot`` features after the first step, c its largest eigenvalue,
    and r each of that kernel's ridges. Both steps together take one Cholesky factor, of
    ``covariance + r c metric``. With no pilot only the first is taken, and a view is a kernel.
    """
    matrices, kernels = [], []
    for kernel, matrix in enumerate(metric):
        matrix = matrix + _JITTER * np.trace(matrix) / len(matrix) * np.eye(len(matrix))
        views = [_inverse_root(matrix)]
        if pilot is not None:
            features = pilot[kernel].astype(np.float64)
            mean = np.ones(len(features)) @ features / len(features)
            covariance = features.T @ features / len(features) - np.outer(mean, mean)
            top = largest(covariance, views[0]) or 1.0
            views = [_inverse_root(covariance / top + ridge * matrix) for ridge in ridges[kernel]]
        matrices += views
        kernels += [kernel] * len(views)
    return Whitening(np.stack(matrices), np.array(kernels))
