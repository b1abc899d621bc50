"""A kernel's features: its core's values at landmarks, or its random Fourier features."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Adder, Features
from dkt.channels.feature_loops import feature_adder
from dkt.discrepancies.cores import Core, KernelCore, gram
from dkt.discrepancies.items import scatter
from dkt.kernels.distances import Floats
from dkt.kernels.profiles import wave_table
from dkt.kernels.simd import padded
from dkt.kernels.space import Space
from dkt.summaries.grouping import Batch


@dataclass(frozen=True, eq=False)
class FeatureMap(Features):
    """The loops lay the core's values out as values x padded points."""

    core: Core
    points: Floats
    columns: NDArray[np.int64]
    """Kernels x features: where each kernel's features are in that layout."""
    landmarks: bool
    """Whether the points are items. If not, the features' dot product over half their number
    estimates the kernel."""

    @classmethod
    def at_landmarks(cls, core: Core, points: Floats) -> "FeatureMap":
        starts = np.arange(core.n_values) * padded(len(points))
        return cls(core, points, starts[:, None] + np.arange(len(points)), landmarks=True)

    @classmethod
    def at_frequencies(cls, space: Space, points: Floats) -> "FeatureMap":
        """``points`` has as many frequencies for each of the space's families, in turn."""
        families = space.families
        count, stride = len(points) // len(families), padded(len(points))
        table = wave_table([kernel.bandwidth for kernel in space.kernels], points.dtype)
        own = np.add.outer([0, stride], np.arange(count)).ravel()
        starts = [
            2 * k * stride + families.index(kernel.family) * count
            for k, kernel in enumerate(space.kernels)
        ]
        core = KernelCore(table, space.width)
        return cls(core, points, np.add.outer(starts, own), landmarks=False)

    @classmethod
    def drawn(cls, space: Space, n_features: int, rng: np.random.Generator) -> "FeatureMap":
        shape = n_features // 2, space.width
        waves = np.vstack([family.frequencies(rng, shape) for family in space.families])
        return cls.at_frequencies(space, np.pad(waves, ((0, 0), (0, 1))).astype(space.sample.dtype))

    def at(self, column: int) -> "FeatureMap":
        """For the vector that starts at this column of an item."""
        return replace(self, core=self.core._replace(left=column))

    @property
    def room(self) -> int:
        return int(self.core.n_values) * padded(len(self.points))

    def adders(self) -> list[Adder]:
        return [Adder(self.room, feature_adder(self.core, self.points))]

    def tidy(self, *sums: Floats) -> Floats:
        return sums[0].take(self.columns.ravel(), axis=1)

    def fitted(self) -> Iterable[Floats]:
        return [self.points]

    def by_kernel(self, sums: Floats) -> Floats:
        """From rows of sums to kernels x rows x features."""
        return sums.reshape(len(sums), *self.columns.shape).transpose(1, 0, 2)

    def values(self, items: Floats) -> Floats:
        """Kernels x items x features."""
        values = gram(self.core, items, self.points)
        if self.landmarks:
            return values
        row, point = np.divmod(self.columns, padded(len(self.points)))
        return values[row, :, point].transpose(0, 2, 1)

    def of(self, items: Floats) -> Floats:
        return self.values(items).transpose(1, 0, 2).reshape(len(items), -1)

    def metric(self) -> Floats:
        """For each kernel, the matrix M such that it is about ``f(x)' M^-1 f(y)``."""
        if self.landmarks:
            return self.values(self.points).astype(np.float64)
        kernels, count = self.columns.shape
        return np.tile(np.eye(count) * count / 2, (kernels, 1, 1))


@dataclass(frozen=True, eq=False)
class Subsampled(Features):
    """A map's features of every so many items, followed by the number of those items."""

    map: FeatureMap
    step: int

    def _some(self, batch: Batch) -> Batch:
        items = batch.items.take(np.arange(0, len(batch.items), self.step), axis=0)
        return Batch(items, -(-batch.bounds // self.step), batch.groups)

    def _count(self, batch: Batch, sums: Floats) -> None:
        sums[batch.groups, 0] += np.diff(-(-batch.bounds // self.step))

    def adders(self) -> list[Adder]:
        ((size, add, _),) = self.map.adders()
        return [
            Adder(size, lambda batch, sums: add(self._some(batch), sums)),
            Adder(1, self._count),
        ]

    def column_adders(self) -> list[Adder]:
        return self.adders()

    def tidy(self, *sums: Floats) -> Floats:
        return np.hstack([self.map.tidy(sums[0]), sums[1]])

    def fitted(self) -> Iterable[Floats]:
        return self.map.fitted()


@dataclass(frozen=True, eq=False)
class Drawn(Features):
    """A map's sums, estimated from about one item in ``step``.

    Each group's part of a batch is scaled up to its own count, so a constant adds up exactly.
    The draws depend on where a batch starts.
    """

    map: FeatureMap
    step: int

    def adders(self) -> list[Adder]:
        ((size, add_all, dtype),) = self.map.adders()

        def add(batch: Batch, sums: Floats) -> None:
            counts = batch.counts
            drawn = -(-counts // self.step)
            bounds, widths = np.append(0, drawn.cumsum()), counts / drawn.clip(1)
            strata = np.arange(bounds[-1]) - bounds[:-1].repeat(drawn)
            places = ((strata + scatter(strata + 1)) * widths.repeat(drawn)).astype(np.int64)
            items = batch.items.take(places + batch.bounds[:-1].repeat(drawn), axis=0)
            own = np.zeros((len(counts), size), dtype)
            add_all(Batch(items, bounds, np.arange(len(counts))), own)
            sums[batch.groups] += own * widths[:, None]

        return [Adder(size, add, dtype)]

    def column_adders(self) -> list[Adder]:
        return self.adders()

    def tidy(self, *sums: Floats) -> Floats:
        return self.map.tidy(*sums)

    def fitted(self) -> Iterable[Floats]:
        return self.map.fitted()
