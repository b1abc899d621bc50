"""A Gaussian kernel on one column, as thirteen features.

On a bounded range the kernel is a short Fourier series, whose terms all follow from one sine and
one cosine. Each feature is rounded to a multiple of `GRAIN`, so sums are exact and come out the
same in any order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.compiled import compiled, inlined
from dkt.kernels.distances import Floats
from dkt.kernels.simd import LANES, cos_turns, element, fma, load, maximum, store

REACH = 4.0
"""Standardised values are cut off here."""
GAP = 2 * REACH
"""What stands for a gap among them."""
GRAIN = 2.0**-14
EXACT_ROWS = 1024
"""How many rows' features add up exactly in float32."""

ORDERS = np.array([1, 1, 0, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6])
"""The harmonic of each feature: a sine, then a cosine. 0 marks gaps. The smoothest come first."""
N_FEATURES = len(ORDERS)

_PERIOD = 3 * REACH
_FREQUENCY = 2 * np.pi / _PERIOD
_SPREADS = (0.8, 1.25)  # within these, the series is within 0.01 of the kernel
_SHIFTER = np.float32(1.5 * 2**23 * GRAIN)  # adding this rounds to a multiple of the grain
_ZERO, _QUARTER, _ONE = np.float32(0), np.float32(0.25), np.float32(1)
_TURNS, _PER_REACH = np.float32(1 / _PERIOD), np.float32(1 / REACH)


@inlined
def _add(tile: Floats, feature: int, value: Any) -> None:
    store(tile, feature * LANES, load(tile, feature * LANES) + (value + _SHIFTER - _SHIFTER))


@compiled
def add_harmonics(values: Floats, rows: NDArray[np.int64], tile: Floats, sums: Floats) -> None:
    """Add the features of some ``rows`` of standardised ``values`` to features x columns ``sums``.

    Both are padded to whole vectors. ``tile`` is zeroed room for one vector of each feature.
    """
    stride, width = values.shape[1], sums.shape[1]
    for column in range(0, width, LANES):
        for index in range(len(rows)):
            value = load(values, element(rows, index) * stride + column)
            gap = maximum(value * _PER_REACH - _ONE, _ZERO)
            turns, present = value * _TURNS, _ONE - gap
            sine, cosine = cos_turns(turns - _QUARTER) * present, cos_turns(turns) * present
            _add(tile, 0, sine)
            _add(tile, 1, cosine)
            _add(tile, 2, gap)
            twice, last_sine, last_cosine = cosine + cosine, gap * _ZERO, present
            for feature in range(3, N_FEATURES, 2):
                sine, last_sine = fma(twice, sine, _ZERO - last_sine), sine
                cosine, last_cosine = fma(twice, cosine, _ZERO - last_cosine), cosine
                _add(tile, feature, sine)
                _add(tile, feature + 1, cosine)
        for feature in range(N_FEATURES):
            at = feature * width + column
            store(sums, at, load(sums, at) + load(tile, feature * LANES))
            store(tile, feature * LANES, _ZERO)


def spread_of(means: Floats) -> Floats:
    """The circular standard deviation of each column, from columns x features ``means``.

    For Gaussian values it is the standard deviation. It draws on every row, and so corrects the
    pilot's scale as far as the series allows.
    """
    length = np.hypot(means[:, 0], means[:, 1]) / np.maximum(1 - means[:, 2], 1e-12)
    return np.clip(np.sqrt(-2 * np.log(np.clip(length, 1e-12, 1))) / _FREQUENCY, *_SPREADS)


def gaussian_weights(spread: Floats) -> Floats:
    """Columns x features weights, under which the features give ``exp(-d^2 / (2 spread^2))``.

    A gap has kernel value 1 with a gap and 0 with any number. The weights serve differences
    between means, in which the series' constant term is minus the feature for gaps.
    """
    step = _FREQUENCY * spread[:, None]
    density = step / np.sqrt(2 * np.pi) * np.exp(-((step * ORDERS) ** 2) / 2)
    return np.where(ORDERS == 0, density + 1, 2 * density)
