"""The private decision of Kim and Schrab (2023), with noise that floating point cannot betray.

Statistics are rounded down to a fine grid and the noise is drawn on that grid, in whole numbers
throughout, so its distribution is exactly the one that the proof needs.
"""

import math
from fractions import Fraction
from random import Random, SystemRandom

import numpy as np

from dkt.inference.floors import Floor
from dkt.inference.sensitivity import Sensitivity
from dkt.kernels.distances import Floats

STEPS = 2**20
"""Of the grid, in one sensitivity."""


def _with_chance_exp(numerator: int, denominator: int, entropy: Random) -> bool:
    """True with probability ``exp(-numerator / denominator)``, for a ratio from 0 to 1."""
    k = 1
    while entropy.randrange(denominator * k) < numerator:
        k += 1
    return k % 2 == 1


def discrete_laplace(scale: int, entropy: Random) -> int:
    """Draw z with probability in proportion to ``exp(-|z| / scale)``.

    This is the sampler of Canonne, Kamath and Steinke (NeurIPS 2020).
    """
    while True:
        size, negative = divmod(entropy.randrange(2 * scale), 2)
        if _with_chance_exp(size, scale, entropy):
            while _with_chance_exp(1, 1, entropy):
                size += scale
            if size or not negative:
                return -size if negative else size


def noise_scale(epsilon: float, delta: float) -> int:
    """``2 D / xi`` in steps of the grid, rounded up. Rounding to the grid adds to ``D``."""
    return math.ceil(2 * (STEPS + 2) / Fraction(epsilon - math.log1p(-delta)))


def with_floor(statistics: Floats, floor: Floor | None, sensitivity: Sensitivity) -> Floats:
    """Raise the resampled statistics until the first leads none by more than it leads the floor.

    That lead is shrunk, so that a row moves it no further than it does the others.
    """
    if floor is None:
        return statistics
    observed, shrink = statistics[0], 2 / (1 + floor.sensitivity.of(1) / sensitivity.of(1))
    least = observed - shrink * (observed - floor.value)
    return np.append(observed, np.maximum(statistics[1:], least))


def private_decision(
    statistics: Floats, sensitivity: Sensitivity, scale: int, alpha: float
) -> bool:
    """Whether the first statistic stands out once each has noise from the operating system."""
    entropy, step = SystemRandom(), sensitivity.of(1) / STEPS
    observed, *resampled = statistics.tolist()
    # Statistics that differ by rounding alone must not count as evidence.
    first, *others = (
        math.floor(value / step) + discrete_laplace(scale, entropy)
        for value in (observed - sensitivity.rounding, *resampled)
    )
    return (1 + sum(other >= first for other in others)) / len(statistics) <= alpha
