"""Rules that choose bandwidths from the distances between pilot rows."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from dkt.kernels.catalogue import Family
from dkt.kernels.distances import SQUARED, Floats

_RESOLUTION = 2.0**-18  # of scaled rows in float32
_LOW = 0.01  # the lowest quantile that a rule looks at


class Distances(NamedTuple):
    """What a rule may look at."""

    values: Floats
    """The positive distances between scaled pilot rows, in the family's norm."""
    family: Family
    width: int

    def quantiles(self, *shares: float) -> Floats:
        return np.quantile(np.sort(self.values), shares, overwrite_input=True)  # sorted is faster


Rule = Callable[[Distances], Sequence[float] | Floats]


def positive_distances(rows: Floats, family: Family) -> Floats:
    """Distances between rows that differ by more than rounding; 1 if none do."""
    distances = pdist(rows, "euclidean" if family.metric == SQUARED else "cityblock")
    distances = distances[distances > 0]
    if np.count_nonzero(distances < _RESOLUTION) > _LOW * len(distances):  # too many for chance
        distances = distances[distances >= _RESOLUTION]
    return distances if len(distances) else np.ones(1)


def ladder(distances: Distances, rungs: int, most_squarings: int = 64) -> Floats:
    """At most ``rungs`` bandwidths, from wide to narrow, that span the distances.

    Each rung's kernel is the one before squared a whole number of times, so that one exponential
    serves them all. If ``most_squarings`` is too few, the ladder stops short of the narrow end.
    """
    exponent = 2 if distances.family.metric == SQUARED else 1
    low, middle, high = distances.quantiles(_LOW, 0.5, 0.95)
    top = math.sqrt(2) * min(high, 100 * middle)  # an outlier among few rows must not stretch it
    doublings = exponent * math.log2(top / max(low / 2, top * 2.0**-12))
    step = min(math.ceil(doublings / (rungs - 1)), most_squarings)
    return top * 2.0 ** (-step / exponent * np.arange(min(round(doublings / step) + 1, rungs)))


def median(distances: Distances) -> Floats:
    return np.median(distances.values, keepdims=True)


def quantiles(distances: Distances) -> Floats:
    """Eleven bandwidths evenly spaced from the 5% to the 95% quantile of the distances."""
    low, high = distances.quantiles(0.05, 0.95)
    return np.unique(np.linspace(low, high, 11))
