"""A few coordinates that keep most of what the features of every kernel can tell, for a monitor."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dkt.channels.base import Adder, Features, Pilot
from dkt.channels.feature_maps import FeatureMap
from dkt.channels.landmarks import Landmarks, weighed
from dkt.inference.whitening import Whitening, fit_whitening
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Batch

COMPONENTS = 88
_RIDGE = 0.02
_LEAST_SPREAD = 1e-2  # of a feature's size, which keeps rounding from ever looking like a change
_ROWS = 1024
_GROUPS_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class Coordinates(Features):
    """``(features - centre) @ matrix``."""

    map: FeatureMap
    centre: Floats
    matrix: Floats

    @classmethod
    def fit(cls, landmarks: Landmarks, most: int, pilot: Pilot) -> "Coordinates":
        """Every kernel is whitened alike, and little, whatever the test's views."""
        features, setting, largest = (
            landmarks.map,
            landmarks.setting,
            pilot.routines.largest_eigenvalue,
        )
        values = features.values(weighed(setting.encoding.sample, features, pilot))
        ridges = [setting.discrepancy.ridges[:1]] * len(values)
        whitening = fit_whitening(
            features.metric(), values if setting.whiten else None, ridges, largest
        )
        rows = min(len(setting.encoding.sample), _ROWS)
        return cls(features, *_axes(values[:, :rows], whitening, most, pilot.rng))

    def fitted(self) -> Iterable[Floats]:
        return [self.matrix]

    def _add(self, batch: Batch, sums: Floats) -> None:
        for at in range(0, len(batch.groups), _GROUPS_AT_ONCE):
            groups = batch.groups[at : at + _GROUPS_AT_ONCE]
            part = Batch(batch.items, batch.bounds[at : at + len(groups) + 1], groups)
            centred = self.map.summed(part) - part.counts[:, None] * self.centre
            sums[groups] += centred.astype(np.float32) @ self.matrix

    def adders(self) -> list[Adder]:
        return [Adder(self.matrix.shape[1], self._add)]


def _axes(
    pilot: Floats, whitening: Whitening, most: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """From kernels x pilot rows x features. Each coordinate has a variance of up to about 1.

    The first are principal components across the kernels, in which each has an equal say. Then
    comes each kernel's mean feature, which falls for rows unlike any in the pilot. Of the ``most``
    that there may be, those take up to a quarter.
    """
    (n_kernels, n_rows, size), centre = pilot.shape, pilot.mean(axis=1, dtype=np.float64)
    matrices = whitening.matrices.astype(np.float32)
    points = (pilot - centre[:, None]).astype(np.float32) @ matrices / np.float32(n_rows**0.5)
    norms = np.linalg.norm(points.transpose(0, 2, 1) @ points, axis=(1, 2))
    floors = _LEAST_SPREAD**2 * ((centre[:, None] @ matrices) ** 2).mean(axis=(1, 2))
    say = ((norms + floors + 1e-30) ** -0.5).astype(np.float32)[:, None, None]
    n_means = min(n_kernels, max(most // 4, 1))
    count = min(COMPONENTS, most - n_means)
    directions, variances = _components(np.hstack(list(points * say)), count, rng)
    components = matrices * say @ directions.reshape(n_kernels, size, -1)

    levels = pilot.mean(axis=2, dtype=np.float64)
    spreads = levels.std(axis=1) + _LEAST_SPREAD * np.abs(centre).mean(axis=1) + 1e-20
    means = np.repeat(np.diag(1 / (size * spreads)), size, axis=0)
    means = means[:, (2 * np.arange(n_means) + 1) * n_kernels // (2 * n_means)]
    matrix = np.hstack([np.vstack(list(components)) / np.sqrt(variances + _RIDGE), means])
    return centre.ravel(), matrix.astype(np.float32)


def _components(points: Floats, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The leading right singular vectors and squared values, by the randomised method of Halko,
    Martinsson and Tropp (SIAM Review, 2011)."""
    probes = rng.standard_normal((len(points), COMPONENTS + 16), dtype=np.float32)
    span = np.linalg.qr(points.T @ (points @ np.linalg.qr(points.T @ probes)[0]))[0]
    inside = (points @ span).astype(np.float64)
    variances, vectors = np.linalg.eigh(inside.T @ inside)
    return span @ vectors[:, ::-1][:, :count], variances[::-1][:count]
