"""Fourier features whose length is bounded whatever the row holds.

The plain features take the cosine and the sine of a phase that is rounded twice. For a huge row
the two roundings differ, and both features can be 1. Here one reduced phase serves both.
They also lie on a grid on which a tile's float32 sum is exact, so no row sways another's share.
"""

from typing import Any, NamedTuple

import numpy as np

from dkt.designs.features import FeatureMap, Fourier
from dkt.designs.groups import Batch
from dkt.discrepancies.core import evaluate, gram
from dkt.kernels.compiled import inner
from dkt.kernels.distances import DOT, TILE_ROWS, TILE_SIZE, Floats, measure
from dkt.kernels.simd import LANES, cos_turns, load, maximum, minimum, store
from dkt.kernels.space import Space

_SNAP = 0.75 * 2 ** TILE_ROWS.bit_length()  # adding it rounds off the bits that a sum would lose


class WaveCore(NamedTuple):
    """For each bandwidth, the cosine and then the sine of an item's phase at a frequency."""

    rates: Floats
    """Turns for each unit of the dot product."""
    width: int
    left: int = 0

    @property
    def n_values(self) -> int:
        return 2 * len(self.rates)

    @property
    def work_rows(self) -> int:
        return self.n_values + 1


@inner
def _waves(core: WaveCore, pairs: Any, work: Floats) -> None:
    dots = work[2 * len(core.rates)]
    measure(pairs, DOT, core.left, 0, core.width, dots)
    most = 2.0**22 if work.itemsize == 4 else 2.0**51
    for k, rate in enumerate(core.rates):
        for p in range(0, pairs.size, LANES):
            # The cut-off also catches a dot product that overflowed to infinity or NaN.
            turns = minimum(maximum(load(dots, p) * rate, -most), most)
            phase = turns - ((turns + 3 * most) - 3 * most)  # the sum rounds to a whole number
            store(work, 2 * k * TILE_SIZE + p, cos_turns(phase) + _SNAP - _SNAP)
            store(work, (2 * k + 1) * TILE_SIZE + p, cos_turns(phase - 0.25) + _SNAP - _SNAP)


@evaluate.register(WaveCore)
def _wave_core(core: WaveCore, pairs: Any, work: Floats) -> None:
    _waves(core, pairs, work)


def wave_map(design: Fourier, space: Space, rng: np.random.Generator) -> FeatureMap:
    """The design's features, each kernel's of squared length ``design.per_kernel / 2``."""
    rates = [1 / (2 * np.pi * kernel.bandwidth) for kernel in space.kernels]
    core = WaveCore(np.array(rates, space.sample.dtype), space.width)
    return design.feature_map(core, space, space.sample, rng)._replace(core=core)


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
