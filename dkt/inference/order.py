"""The lag-one autocorrelation, for checks that see rows or strips and have no runs to model."""

from typing import NamedTuple

import numpy as np

from dkt.inference.runs import off_diagonal_squares
from dkt.kernels.distances import Floats

FEWEST_RUNS = 16


def _lagged_products(series: Floats) -> Floats:
    return np.einsum("...g,...g->...", series[..., 1:], series[..., :-1])


class LagOne(NamedTuple):
    """The sums behind the lag-one autocorrelation of centred series."""

    products: Floats
    """Of each term with the next."""
    squares: Floats

    @classmethod
    def of(cls, series: Floats) -> "LagOne":
        """Of each series along the last axis."""
        return cls(_lagged_products(series), np.einsum("...g,...g->...", series, series))

    @classmethod
    def of_gram(cls, gram: Floats) -> "LagOne":
        """Of one series of vectors, from their inner products."""
        return cls(np.trace(gram, 1), np.trace(gram))

    def pooled(self) -> "LagOne":
        """Of all the series, as the coordinates of one."""
        return LagOne(*map(np.sum, self))

    @property
    def correlation(self) -> Floats:
        """It is 0 for a series that does not vary."""
        return self.products / np.where(self.squares > 0, self.squares, np.inf)


def neighbour_correlation(gram: Floats, null: Floats) -> tuple[float, float]:
    """How alike neighbouring runs are: as a z-score, and as a correlation.

    ``null`` is, up to a factor, what ``gram`` would be on average for independent rows.
    """
    count, trace = len(gram), float(np.trace(gram))
    excess = gram - null * (trace / np.trace(null))
    spread = float(off_diagonal_squares(excess)) / count
    if spread <= 1e-12 * trace**2 / count:
        return 0.0, 0.0
    lag_one = float(LagOne.of_gram(excess).products)
    return lag_one / np.sqrt(spread), lag_one / trace


def neighbour_scores(series: Floats) -> Floats:
    """The same z-score for each centred column on its own. A few large values cannot raise it."""
    return _lagged_products(series.T) / np.sqrt(_lagged_products(np.square(series.T)) + 1e-30)
