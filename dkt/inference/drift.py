"""Where a difference lies along the order of the rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dkt.inference.runs import Runs, run_starts
from dkt.kernels.distances import Floats

_DRIFT_POINTS = 64


class Drift(NamedTuple):
    """How far each stretch of one sample lies along the difference that was found."""

    edges: Floats
    """Row numbers, one more than there are stretches."""
    values: Floats
    """In units of their root mean square. For two samples, positive is typical of x. NaN is for
    rows that were not read."""


def drift_of(runs: Runs, view: int, lengths: Sequence[int]) -> tuple[Drift, ...]:
    """Each run meets the direction that the other runs give, so that it cannot flatter itself."""
    gram, weights = runs.gram_of(view), runs.mean_weights
    along = gram @ weights - np.diagonal(gram) * weights
    found = []
    for index, (size, length) in enumerate(zip(runs.sizes, lengths, strict=False)):
        starts, part = run_starts(size, _DRIFT_POINTS), runs.sample(index)
        counts = np.add.reduceat(runs.counts[part], starts)
        edges = np.append(0, counts.cumsum()) * (length / counts.sum())
        found.append(Drift(edges, np.add.reduceat(along[part], starts) / counts))
    unit = np.sqrt(np.mean(np.concatenate([drift.values for drift in found]) ** 2)) or 1.0
    return tuple(drift._replace(values=drift.values / unit) for drift in found)
