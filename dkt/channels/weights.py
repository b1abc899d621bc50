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
        "gaps": 0.5,
        "values": 2.0,
        "rare values": 1.0,
        "mixes of values": 1.0,
        "digits": 1.0,
        "quantiles": 1.0,
        "pairs": 2.0,
        "residuals": 2.0,
        "gaps in segments": 1.0,
        "means in segments": 2.0,
    },
    "hsic": {"ladder": (2, 1.4, 1, 0.7), "clumps": 1.5, "products": 1.5, "one product": 3.5},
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

FINDINGS: Weights = {"mixes of values": 0.5, "gaps in segments": 0.5, "shapes": 0.5}
"""Each family's share of alpha, when a test has rejected and its findings are sought."""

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
