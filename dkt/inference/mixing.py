"""Whether Markov chains agree. A Stein test cannot tell, as each mode fits the score on its own."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from dkt.kernels.distances import Floats

BATCHES = 5
"""Into which each chain is cut, to see how far its mean strays by chance."""
_FALSE_ALARMS = 0.002


class Disagreement(NamedTuple):
    chains: NDArray[np.int64]
    """Those that stand apart from the middle one."""
    columns: NDArray[np.int64]
    """In which they do, the plainest first."""


def _normal_scores(values: Floats) -> Floats:
    from scipy.stats import rankdata  # half a second, which a test without chains is spared

    scores: Floats = special.ndtri(rankdata(values, axis=0) / (len(values) + 1))
    return scores


def disagreement(rows: Floats, chains: NDArray[np.int64]) -> Disagreement | None:
    """Compare each chain's means with the others', by the method of batch means.

    They are of the values, and of the ranks and folded ranks of Vehtari et al. (2021), which see
    through heavy tails and show a change of spread. Each chain's rows are in their order.
    """
    present, counts = np.unique(chains, return_counts=True)
    present, counts = present[counts >= BATCHES], counts[counts >= BATCHES]
    if len(present) < 2:
        return None
    kept = np.flatnonzero(np.isin(chains, present))
    rows = rows[kept[chains[kept].argsort(kind="stable")]].astype(np.float64)
    rows -= np.median(rows, axis=0)
    starts = (counts.cumsum() - counts)[:, None] + np.arange(BATCHES) * counts[:, None] // BATCHES
    sizes, found = np.diff(starts.ravel(), append=len(rows)).reshape(-1, BATCHES, 1), []
    for values in (rows, _normal_scores(rows), _normal_scores(np.abs(rows))):
        sums = np.add.reduceat(values, starts.ravel()).reshape(len(present), BATCHES, -1)
        means = sums.sum(axis=1) / counts[:, None]
        squares = (sums - sizes * means[:, None]) ** 2 / sizes
        # Batches that agree by chance must not make the rows seem better than independent.
        within = np.mean((values - np.repeat(means, counts, axis=0)) ** 2, axis=0)
        long_run = np.maximum(squares.mean(axis=(0, 1)) * BATCHES / (BATCHES - 1), within)
        variance = np.outer(1 / counts + 1 / (counts.sum() - counts), long_run)
        # Of two chains the median lies halfway, and of more it lies among those that agree.
        apart = (means - np.median(means, axis=0)) * (2 if len(present) == 2 else 1)
        found.append(np.abs(apart) / np.sqrt(variance + 1e-24 * np.mean(values**2, 0) + 1e-300))
    scores = np.max(found, axis=0)
    limit = -special.stdtrit(len(present) * (BATCHES - 1), _FALSE_ALARMS / (2 * np.size(found)))
    if not (far := scores > limit).any():
        return None
    columns = np.argsort(-scores.max(axis=0), kind="stable")[: far.any(axis=0).sum()]
    return Disagreement(present[far.any(axis=1)], columns)
