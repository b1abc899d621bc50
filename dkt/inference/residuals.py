"""Take from each group's sums what its rows' covariates account for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dkt.kernels.distances import Floats

_LEAST = 1e-4  # of its variance, that a direction must keep to be restored in full


class Adjustment(NamedTuple):
    """A group's residual sum is its sum less its weight in each cell times that cell's mean.

    The means come from the same rows, so the residuals vary too little, most of all where a run
    lies within one season. Each sample's are stretched to vary as its plain sums would, by the
    bias-reduced linearisation of Bell and McCaffrey (Survey Methodology, 2002). That leaves the
    samples' means as they are.
    """

    weights: Floats
    """Groups x cells."""
    stretching: Floats
    """Groups x groups."""

    @classmethod
    def of(
        cls, weights: Floats, squares: Floats, slots: Sequence[int], used: float | None
    ) -> "Adjustment":
        """From the sums of the weights and of their squares, as groups x cells.

        ``used`` is the share of the rows' degrees of freedom that an earlier fit took. It is None
        for paired groups, from whose differences the means cancel.
        """
        counts, variances = weights.sum(axis=1), squares.sum(axis=1)
        shares = weights / np.maximum(weights.sum(axis=0), 1e-300)
        stretching = np.eye(len(counts))
        for start, count in zip(np.cumsum([0, *slots]), slots, strict=False):
            own = start + np.flatnonzero(variances[start : start + count])
            if used is None or len(own) < 2 or weights.shape[1] == 1:
                continue
            mean = np.outer(counts[own] / counts[own].sum(), np.ones(len(own)))
            scale = np.sqrt(variances[own])
            about = (np.eye(len(own)) - mean) / scale[:, None]
            lost = shares[own] @ (squares[own] - shares[own] * squares.sum(axis=0) / 2).T
            plain = np.diag(variances[own])
            wanted, found = (about @ c @ about.T for c in (plain, plain - lost - lost.T))
            restored = scale[:, None] * _power(wanted, 0.5) @ _power(found, -0.5) @ about
            stretching[np.ix_(own, own)] = mean + restored / np.sqrt(1 - used)
        return cls(weights, stretching)

    def __call__(self, sums: Floats, totals: Floats, cells: Any = slice(None)) -> Floats:
        """The groups' sums as they would be if each had the pooled mix of cells, given the cells'
        own. The first may be over some ``cells`` only."""
        weights, totals = self.weights[:, cells], totals[cells].reshape(-1, sums[0].size)
        pooled = weights.sum(axis=0).clip(1e-300)
        left = self.stretching @ (sums.reshape(len(sums), -1) - weights / pooled @ totals)
        left += np.outer(weights.sum(axis=1) / pooled.sum(), totals.sum(axis=0))
        return left.reshape(sums.shape)


def _power(matrix: Floats, power: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    kept = values > _LEAST**2
    return (vectors * kept * np.maximum(values, _LEAST) ** power) @ vectors.T
