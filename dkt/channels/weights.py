"""The default design's fitted numbers. fit_weights.py, beside this file, refits the weights.

A tuple runs evenly along a ladder of bandwidths, from wide to narrow. A view that is not listed
weighs 1. All were fitted on the tuning part of benchmarks/problems.py.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dkt.kernels.distances import Floats

Weights = Mapping[str, Any]

WEIGHTS: dict[str, Weights] = {
    "mmd": {
        "ladder": (1, 1, 1, 0.7, 0.3),
        "ladder in a few columns": (0.3, 1, 2, 0.3, 0.1),
        "ladder in one column": (0.6, 2, 0.6, 0.1, 0.05),
        "clumps": 1.5,
        "means": 1.1,
        "spreads": 0.3,
        "shapes": 0.4,
        "one mean or spread": 1.2,
        "one shape or product": 0.7,
        "all columns alike": 1.8,
        # Those of the tallies were set on the tuning half of benchmarks/faults.py. The views of
        # one column have the most, as there a plain test of each column is a close rival.
        "gaps": 7,
        "few levels": 7,
        "mix of levels": 8,
        "ranks": 8,
        "quantiles": 5,
        "levels": 5,
        "values": 2,
        "mix of integers": 1.5,
        "rare values": 1.5,
        "digits": 1.5,
        "pairs": 2,
        "residuals": 2,
        "gaps in segments": 2,
        "means in segments": 2,
        "tallies of plain numbers": 0.1,
    },
    "hsic": {
        "ladder": (2, 1.4, 1, 0.7),
        "clumps": 1.5,
        "products": 1.5,
        "one product": 3.5,
        "levels": 1.5,
        "one level": 1.5,
    },
    "ksd": {
        "ladder": (1.8, 1.8, 1.8, 0.8, 0.4),
        "clumps": 1.5,
        "means": 2.4,
        "spreads": 0.7,
        "shapes": 0.4,
        "products": 0.8,
        "one mean": 0.5,
        "all columns alike": 1.3,
    },
}

# Wide kernels are smooth, and need whitening to see more than the mean. The narrowest is left
# alone, since it is there for clumps, and whitening would flatten them.
RIDGES = (0.03, 0.002, 0.001, 0.1, 10.0)
PRODUCT_RIDGES = ([0.1, 0.003], [0.03], [10.0])

BROAD = 8
"""Columns, from which the weights for two samples apply in full. In one or two, the middle of the
ladder sees nearly all that there is to see."""


def along(knots: Any, count: int) -> Floats:
    return np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(knots)), knots)


def breadth(width: int) -> float:
    return min(width / BROAD, 1)
