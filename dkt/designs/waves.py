"""Products of Fourier features for the private and robust tests, whose bounds need float64."""

import numpy as np

from dkt.designs.features import FeatureMap
from dkt.designs.groups import Batch
from dkt.discrepancies.core import gram
from dkt.kernels.distances import Floats


class DifferenceAdder:
    """Adds ``(f(x) - f(x')) (g(y) - g(y'))'`` for items (x, x', y, y'), in float64."""

    def __init__(self, maps: tuple[FeatureMap, ...], series: tuple[tuple[int, int], ...]) -> None:
        self._maps = maps
        self._columns = [[at for at, space in series if space == side] for side in (0, 1)]
        self.size = maps[0].size * maps[1].size

    def _differences(self, side: int, items: Floats) -> Floats:
        core, points, size = self._maps[side].core, self._maps[side].points, self._maps[side].size
        one, other = (gram(core._replace(left=at), items, points) for at in self._columns[side])
        out = np.zeros((len(items), core.n_values, size // core.n_values))
        np.subtract(one, other, out=out[:, :, : len(points)].transpose(1, 0, 2))
        return out.reshape(len(items), size)

    def add(self, batch: Batch, sums: Floats) -> None:
        x, y = (self._differences(side, batch.items) for side in (0, 1))
        for group, start, stop in zip(batch.groups, batch.bounds, batch.bounds[1:], strict=False):
            sums[group] += (x[start:stop].T @ y[start:stop]).ravel()
