"""How far changing rows can move a statistic, as computed. docs/privacy.md has the proofs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_ROUNDOFF = 2.0**-53
_FLOAT32_SLACK = 2.0**-14  # features are within 2^-16 of unit length, and HSIC multiplies two


class Sensitivity(NamedTuple):
    """Bounds that hold for the observed statistic and for every resampled one."""

    per_row: float
    rounding: float
    """Twice the most that float64 rounding can add to a statistic."""
    largest: float
    """No statistic exceeds this."""
    chance: tuple[float, float]
    """Under the null, for independent rows: a bound on the observed statistic's mean, and the
    root of the sum of squares of what each row can move it by."""

    def of(self, rows: int) -> float:
        """The most that a statistic moves when so many rows are replaced."""
        return rows * self.per_row + self.rounding

    def times(self, factor: float) -> "Sensitivity":
        return self._replace(per_row=factor * self.per_row, rounding=factor * self.rounding)

    def by_chance(self, alpha: float, kernels: int) -> float:
        """A threshold that holds the level for any independent rows, by McDiarmid's inequality."""
        mean, spread = self.chance
        return mean + spread * math.sqrt(math.log(kernels / alpha) / 2)


def _two_samples(sizes: Sequence[int], diameter: float, rounding: float) -> Sensitivity:
    root = math.sqrt(sum(1 / size for size in sizes))
    return Sensitivity(diameter / min(sizes), rounding, diameter, (root, diameter * root))


def _gram_rounding(steps: float) -> float:
    """The square of the statistic errs by 8 roundings a step, so its root by the root of that.

    The constant covers the polynomial exponential, and nine squarings of it.
    """
    return 2 * math.sqrt(8 * (steps + 8192) * _ROUNDOFF)


def _feature_rounding(steps: float) -> float:
    return 16 * (steps + 16) * _ROUNDOFF


def exact_mmd(sizes: Sequence[int], steps: float) -> Sensitivity:
    """For kernels with values in [0, 1] (Kim and Schrab, 2023).

    Here and below, ``steps`` is the longest chain of float64 operations behind a statistic.
    """
    return _two_samples(sizes, math.sqrt(2), _gram_rounding(steps))


def fourier_mmd(sizes: Sequence[int], steps: float) -> Sensitivity:
    """For features of unit length."""
    return _two_samples(sizes, 2 * (1 + _FLOAT32_SLACK), _feature_rounding(steps))


def exact_hsic(n_rows: int, steps: float) -> Sensitivity:
    """For kernels with values in [0, 1], under any permutation (Kim and Schrab, 2023)."""
    per_row, root = 4 * (n_rows - 1) / n_rows**2, math.sqrt(n_rows)
    return Sensitivity(per_row, _gram_rounding(steps), 1.0, (1 / root, per_row * root))


def fourier_hsic(n_rows: int, steps: float) -> Sensitivity:
    """For differences of unit features between two halves, under any signs."""
    diameter, root = 2 * (1 + _FLOAT32_SLACK), math.sqrt(n_rows // 2)
    chance = 1 / root, 2 * diameter / root
    return Sensitivity(diameter / (n_rows // 2), _feature_rounding(steps), diameter, chance)
