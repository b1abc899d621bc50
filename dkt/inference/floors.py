"""What slow dependence alone could make of a private or robust test's statistic.

Such a test cannot check its runs, as one row could trip the check. But the distance between two
parts of one sample moves little with a row, and owes nothing to the difference under test. The
statistic must pass a floor made of such distances. docs/privacy.md has the proofs.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.inference.runs import run_starts
from dkt.inference.sensitivity import Sensitivity
from dkt.kernels.distances import Floats

# `python -m benchmarks.guarded_power floor` measures what these three give.
CONTRASTS = 4
_SLOPE = 1.5
_LEFT_TO_RUNS = 0.25  # times the root of a run's length: the inflation of a variance that is free

Lengths = Callable[[Floats], Floats]
"""From rows of weights for the groups to the length of each weighted sum, as kernels x rows."""


class Floor(NamedTuple):
    value: Floats
    """For each kernel, or pooled."""
    sensitivity: Sensitivity


def far_contrasts(runs: NDArray[np.int64], n_groups: int, used: int) -> Floats:
    """Weights that set parts of the first half of some ``runs`` against parts of the second.

    The parts take up to ``used`` of the runs, and no run is in two of them.
    """
    half, pairs = len(runs) // 2, used // 2
    starts, weights = run_starts(pairs, CONTRASTS), np.zeros((min(pairs, CONTRASTS), n_groups))
    for row, start, size in zip(weights, starts, np.diff(starts, append=pairs), strict=True):
        part = start * half // pairs + np.arange(size)
        row[runs[part]], row[runs[part + half]] = 1, -1
    return weights


def two_sample_floor(
    lengths: Lengths,
    counts: NDArray[np.int64],
    in_x: NDArray[np.bool_],
    run: int,
    bound: Sensitivity,
) -> Floor:
    """How far the parts of each sample lie apart, less what independent rows would give.

    Only the groups of ``run`` rows are runs. Features have unit length.
    """
    smaller, floor = min(counts[in_x].sum(), counts[~in_x].sum()), 0.0
    free = math.sqrt(max(_LEFT_TO_RUNS * math.sqrt(run), 1))
    for own in (in_x, ~in_x):
        parts = far_contrasts(np.flatnonzero(own & (counts == run)), len(counts), smaller // run)
        found = lengths(np.vstack([own / counts[own].sum(), parts / smaller]))
        chance = _SLOPE * free * np.sqrt(np.abs(parts) @ counts).sum() / smaller
        # The last term keeps the product with `chance` to half of the mean's sensitivity.
        spread = np.sqrt(np.maximum(1 - found[:, 0] ** 2, 0) + (2 * chance) ** 2)
        floor += _SLOPE * found[:, 1:].sum(axis=1) - chance * spread
    return Floor(np.asarray(floor), bound.times(_SLOPE + 0.5))


def product_floor(on_x: Floats, on_y: Floats, each_row: float, bound: Sensitivity) -> Floor:
    """Two variables covary by chance as far as both wander.

    ``on_x`` and ``on_y`` are how far their parts lie apart under each of their kernels, which one
    row moves by at most ``each_row``.
    """
    most = bound.per_row / (4 * each_row)
    floor = 2 * np.outer(np.minimum(on_x, most), np.minimum(on_y, most)).ravel()
    return Floor(floor, bound._replace(rounding=2 * bound.rounding))
