"""Feature designs: each item meets a fixed set of landmarks or frequencies."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.designs.base import Design, between
from dkt.discrepancies.core import Core, KernelCore, gram
from dkt.kernels.distances import Floats
from dkt.kernels.profiles import wave_table
from dkt.kernels.simd import padded
from dkt.kernels.space import Space, distinct


class FeatureMap(NamedTuple):
    """Features are the core's values at some points, flattened as values x padded points."""

    core: Core
    points: Floats
    columns: NDArray[np.int64]
    """Kernels x features: where each kernel's features are."""
    landmarks: bool
    """Whether the points are items. If not, the features' dot product over half their number
    estimates the kernel."""
    centre: Floats | None = None
    """Flattened features to take off before an outer product, lest its float32 sums cancel."""

    def centred_on(self, items: Floats) -> "FeatureMap":
        centre = np.zeros((self.core.n_values, padded(len(self.points))), items.dtype)
        centre[:, : len(self.points)] = gram(self.core, items, self.points).mean(axis=1)
        return self._replace(centre=centre.ravel())

    @property
    def size(self) -> int:
        return int(self.core.n_values) * padded(len(self.points))

    def of(self, items: Floats) -> Floats:
        """The features of some items, as kernels x items x features."""
        values = gram(self.core, items, self.points)
        if self.landmarks:
            return values
        row, point = np.divmod(self.columns, padded(len(self.points)))
        return values[row, :, point].transpose(0, 2, 1)

    def pick(self, sums: Floats) -> Floats:
        """Regroup rows of flattened features as kernels x rows x features."""
        return sums.take(self.columns, axis=1).transpose(1, 0, 2)

    def metric(self) -> Floats:
        """For each kernel, the matrix M such that it is about ``f(x)' M^-1 f(y)``."""
        if self.landmarks:
            return self.of(self.points).astype(np.float64)
        kernels, count = self.columns.shape
        return np.tile(np.eye(count) * count / 2, (kernels, 1, 1))


@dataclass(frozen=True)
class FeatureDesign(Design, ABC):
    whiten: bool = field(default=True, kw_only=True, repr=False)

    @property
    @abstractmethod
    def per_kernel(self) -> int:
        """The number of features for each kernel."""

    @abstractmethod
    def feature_map(
        self, core: Core, space: Space, sample: Floats, rng: np.random.Generator
    ) -> FeatureMap:
        """Features for a core, given pilot items in random order."""


@dataclass(frozen=True)
class Nystrom(FeatureDesign):
    """Compare each row with ``landmarks`` rows of the pilot.

    With ``whiten``, two-sample and independence tests weigh each direction of the features by its
    spread, which finds differences in shape that the plain MMD is slow to see.
    """

    landmarks: int = field(default=128, metadata=between(1, 2048))

    @property
    def per_kernel(self) -> int:
        return self.landmarks

    def feature_map(
        self, core: Core, space: Space, sample: Floats, rng: np.random.Generator
    ) -> FeatureMap:
        return landmark_map(core, distinct(sample, self.landmarks))


def landmark_map(core: Core, points: Floats) -> FeatureMap:
    starts = np.arange(core.n_values) * padded(len(points))
    return FeatureMap(core, points, starts[:, None] + np.arange(len(points)), landmarks=True)


class _Default(int):
    """A default that can be told from the same number given by the user."""


_LEFT_OUT = _Default(256)


@dataclass(frozen=True)
class Fourier(FeatureDesign):
    """Give each row ``features`` random Fourier features (Rahimi and Recht, NeurIPS 2007).

    They are the cosines and sines of half as many frequencies. Unlike landmarks they hold no row
    of the data, and give unbiased estimates. ``whiten`` is as for `Nystrom`.

    If their number is left out it is 256, or 64 for each variable in `hsic_test`.
    """

    features: int = field(default=_LEFT_OUT, metadata=between(2, 4096))

    def __post_init__(self) -> None:
        object.__setattr__(self, "_left_out", self.features is _LEFT_OUT)
        super().__post_init__()

    def for_products(self) -> "Fourier":
        """The design for each of two variables, whose features multiply."""
        return replace(self, features=64) if vars(self).get("_left_out") else self

    @property
    def per_kernel(self) -> int:
        return self.features // 2 * 2

    def feature_map(
        self, core: Core, space: Space, sample: Floats, rng: np.random.Generator
    ) -> FeatureMap:
        return self.waves(space, rng)

    def waves(self, space: Space, rng: np.random.Generator) -> FeatureMap:
        """Features that owe nothing to any row. A kernel's have squared length ``features / 2``."""
        count, dtype = self.features // 2, space.sample.dtype
        families = list(dict.fromkeys(kernel.family for kernel in space.kernels))
        points = np.zeros((len(families) * count, space.width + 1), dtype)
        points[:, :-1] = np.vstack([f.frequencies(rng, (count, space.width)) for f in families])
        table = wave_table([kernel.bandwidth for kernel in space.kernels], dtype)
        stride = padded(len(points))
        own = np.add.outer([0, stride], np.arange(count)).ravel()
        starts = [
            2 * k * stride + families.index(kernel.family) * count
            for k, kernel in enumerate(space.kernels)
        ]
        columns = np.add.outer(starts, own)
        return FeatureMap(KernelCore(table, space.width), points, columns, landmarks=False)
