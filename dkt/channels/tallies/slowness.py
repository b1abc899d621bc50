"""A count can be 0 in all of one sample and 1 in all of the other because its column is slow.

It then has no spectrum by which to tell that from a difference, so its column must speak for it.
"""

import numpy as np
from numpy.typing import NDArray

from dkt.channels.tallies.codebook import Codebook
from dkt.inference.runs import Units, run_starts
from dkt.kernels.distances import Floats

_PARTS = 16  # of a sample
_SLOW = 0.25  # of a column's variation, that lies between those


def _parts(sums: Floats, units: Units, sample: int) -> Floats:
    own = sums[units.sample(sample)]
    return np.add.reduceat(own, run_starts(len(own), min(_PARTS, max(len(own) // 4, 1))))


def _variation(hits: Floats, rows: Floats) -> Floats:
    """Of some shares: that between the parts, beyond what chance gives; and that in all."""
    total = rows.sum(axis=0).clip(1e-300)
    share = hits.sum(axis=0) / total
    between = ((hits - rows * share) ** 2 / rows.clip(1e-300)).sum(axis=0)
    return share * (1 - share) * np.array([[1 - len(hits)], [0]]) + [
        between,
        share * (1 - share) * total,
    ]


def slow_series(book: Codebook, sums: Floats, units: Units) -> NDArray[np.bool_]:
    """Those whose values lie in few long stretches, in the samples taken each on its own."""
    starts, found = book.bins.starts, np.zeros((2, len(book.bins.starts) - 1))
    sizes, is_number = np.diff(starts), np.ones(len(starts) - 1, bool)
    is_number[: len(book.centres)] = book.cells.spans == 1
    for sample in range(len(units.sizes)):
        slots = _parts(sums[:, : starts[-1]], units, sample)
        rows = slots[:, : starts[1]].sum(axis=1, keepdims=True)
        below = slots.cumsum(axis=1) - rows * np.arange(len(sizes)).repeat(sizes)
        hits = np.where(is_number.repeat(sizes), below, slots)
        found += np.add.reduceat(_variation(hits, rows), starts[:-1], axis=1)
    return found[0] > _SLOW * found[1] + 1e-6


def saturated(hits: Floats, rows: Floats, units: Units) -> NDArray[np.bool_]:
    """The shares that vary as much between the parts of two samples as a slow column does."""
    both = (np.vstack([_parts(own, units, sample) for sample in (0, 1)]) for own in (hits, rows))
    between, total = _variation(*both)
    return between > _SLOW * total
