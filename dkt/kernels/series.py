"""A Gaussian kernel on one bounded column, as a short Fourier series."""

import numpy as np

from dkt.kernels.distances import Floats

REACH = 4.0
"""Standardised values are cut off here."""
FREQUENCY = 2 * np.pi / (3 * REACH)

ORDERS = np.array([1, 1, 0, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6])
"""The harmonic of each feature: a sine, then a cosine. 0 marks gaps. The smoothest come first."""

_SPREADS = (0.8, 1.25)  # within these, the series is within 0.01 of the kernel


def straight_line() -> Floats:
    """The weights under which the features add up to the value itself, over `REACH`."""
    values, weights = np.linspace(0, REACH, 64), np.zeros(len(ORDERS))
    sines = np.unique(ORDERS, return_index=True)[1][1:]
    waves = np.sin(FREQUENCY * values[:, None] * ORDERS[sines])
    weights[sines] = np.linalg.lstsq(waves, values / REACH)[0]
    return weights


def spread_of(means: Floats) -> Floats:
    """The circular standard deviation of each column, from columns x features ``means``.

    For Gaussian values it is the standard deviation. It draws on every row, and so corrects the
    pilot's scale as far as the series allows.
    """
    length = np.hypot(means[:, 0], means[:, 1]) / np.maximum(1 - means[:, 2], 1e-12)
    return np.clip(np.sqrt(-2 * np.log(np.clip(length, 1e-12, 1))) / FREQUENCY, *_SPREADS)


def gaussian_weights(spread: Floats) -> Floats:
    """Columns x features weights, under which the features give ``exp(-d^2 / (2 spread^2))``.

    A gap has kernel value 1 with a gap and 0 with any number. The weights serve differences
    between means, in which the series' constant term is minus the feature for gaps.
    """
    step = FREQUENCY * spread[:, None]
    density = step / np.sqrt(2 * np.pi) * np.exp(-((step * ORDERS) ** 2) / 2)
    return np.where(ORDERS == 0, density + 1, 2 * density)
