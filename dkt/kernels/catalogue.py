"""The kernels that dkt knows. Adding one touches this file alone."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.errors import InputError
from dkt.kernels.distances import DOT, MANHATTAN, SQUARED

EXPONENTIAL, POWER, MATERN, COSINE = range(4)


@dataclass(frozen=True)
class Family:
    """A kernel but for its bandwidth.

    With ``t`` the metric's value (a squared distance, for `SQUARED`) at bandwidth 1, the profiles
    are ``exp(-gain t)``, ``(1 + gain t) ** -shape``, and the Matern function of order ``shape``
    at ``gain`` times the distance.
    """

    name: str
    metric: int
    profile: int
    gain: float = 1.0
    shape: float = 0.0

    @property
    def smooth(self) -> bool:
        """Whether it is twice differentiable, as a Stein kernel needs."""
        return self.metric == SQUARED and (self.profile != MATERN or self.shape > 1)

    @property
    def has_spectrum(self) -> bool:
        """Whether it is positive definite in every dimension, and so has Fourier features."""
        return self.metric == SQUARED or self.profile == EXPONENTIAL or self.shape == 0.5

    def frequencies(self, rng: np.random.Generator, shape: tuple[int, int]) -> NDArray[np.float64]:
        """Draw rows ``w`` such that the kernel at bandwidth 1 is the mean of ``cos(w (x - y))``."""
        if self.metric == MANHATTAN:
            return self.gain * rng.standard_cauchy(shape)
        normal = rng.standard_normal(shape)
        if self.profile == EXPONENTIAL:
            return math.sqrt(2 * self.gain) * normal
        mixing = rng.gamma(self.shape, size=(shape[0], 1))
        if self.profile == POWER:
            return np.sqrt(2 * self.gain * mixing) * normal
        return self.gain * normal / np.sqrt(2 * mixing)


class Kernel(NamedTuple):
    family: Family
    bandwidth: float


def named(parts: tuple[Kernel, ...]) -> tuple[Any, Any]:
    """The name and the bandwidth of one kernel; or, for one on each of two variables, both's."""
    names, bandwidths = zip(*((part.family.name, part.bandwidth) for part in parts), strict=True)
    return (names, bandwidths) if len(parts) > 1 else (names[0], bandwidths[0])


def _rational_quadratic(name: str, a: float) -> Family:
    return Family(name, SQUARED, POWER, 1 / (2 * a), a)


FAMILIES = {
    family.name: family
    for family in (
        Family("gaussian", SQUARED, EXPONENTIAL),
        Family("laplace", MANHATTAN, EXPONENTIAL),
        Family("imq", SQUARED, POWER, 1.0, 0.5),
        _rational_quadratic("rq", 1.0),
        *(
            Family(f"matern_{nu}_{norm}", metric, MATERN, math.sqrt(2 * nu), nu)
            for norm, metric in (("l1", MANHATTAN), ("l2", SQUARED))
            for nu in (0.5, 1.5, 2.5, 3.5, 4.5)
        ),
    )
}


COLUMNS = Family("columns", DOT, POWER)
COUNTS = Family("counts", DOT, POWER)
"""How a result lists the features of single columns. It cannot be chosen as a kernel."""


def family_named(name: object) -> Family:
    """Look a kernel up. ``"rq_2.5"`` is the rational quadratic kernel with a = 2.5."""
    key = str(name).lower()
    if key in FAMILIES:
        return FAMILIES[key]
    shape = key.removeprefix("rq_")
    if shape != key and shape.replace(".", "", 1).isdecimal() and float(shape) > 0:
        return _rational_quadratic(key, float(shape))
    raise InputError(f"kernel={name!r} is unknown. Use one or several of: {', '.join(FAMILIES)}.")
