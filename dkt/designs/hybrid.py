"""The default design: a few well-placed landmarks, beside features of every column."""

from dataclasses import dataclass, field

import numpy as np

from dkt.designs.base import between
from dkt.designs.feature_sums import FeatureAdder
from dkt.designs.features import FeatureDesign, FeatureMap, landmark_map
from dkt.designs.groups import Batch
from dkt.discrepancies.core import Core, KernelCore, gram
from dkt.kernels.distances import Floats
from dkt.kernels.space import Space, distinct

_ROWS_FOR_A_CLUMP = 16  # one landmark in so many goes to a clump
_SEARCH_WORK = 4e8  # pairs of rows times columns
_LLOYD_STEPS = 2


@dataclass(frozen=True)
class Hybrid(FeatureDesign):
    """Compare each row with ``landmarks`` points, and look at each column and pair of columns.

    The landmarks see clusters and fine structure. The columns' own features see a change in a few
    columns among many, at little cost. It chooses its own kernels and weights.
    """

    landmarks: int = field(default=64, metadata=between(2, 2048))

    @property
    def per_kernel(self) -> int:
        return self.landmarks

    def feature_map(
        self, core: Core, space: Space, sample: Floats, rng: np.random.Generator
    ) -> FeatureMap:
        rows = distinct(sample, self.landmarks + 1)
        # A model's features at points that were fitted to the rows would not have mean zero.
        if len(rows) <= self.landmarks or not isinstance(core, KernelCore):
            return landmark_map(core, rows[: self.landmarks])
        clumps = _clumps(space, self.landmarks // _ROWS_FOR_A_CLUMP)
        centres = _centres(sample, rows[: self.landmarks - len(clumps) - 1])
        points = np.vstack([np.zeros_like(rows[0]), clumps, centres])  # the middle comes first
        return landmark_map(core, distinct(points, self.landmarks))


def _clumps(space: Space, count: int) -> Floats:
    """The pilot rows that have the most close neighbours, and are not close to each other."""
    items = space.sample
    narrowest = min(space.kernels, key=lambda kernel: kernel.bandwidth)
    close = narrowest._replace(bandwidth=narrowest.bandwidth / np.sqrt(2))
    core = KernelCore(space._replace(kernels=(close,)).table(), space.width)
    candidates = items[: max(int(_SEARCH_WORK / items.size), count)]
    adder = FeatureAdder(landmark_map(core, candidates))
    sums = np.zeros((1, adder.size))
    adder.add(Batch(items, np.array([0, len(items)]), np.zeros(1, np.int64)), sums)
    neighbours, chosen = np.maximum(sums[0, : len(candidates)] - 1, 0) + 1e-9, []
    for _ in range(count):
        chosen.append(int(neighbours.argmax()))
        nearness = gram(core, candidates, candidates[chosen[-1:]])[0, :, 0]
        neighbours *= (1 - nearness**0.25) ** 2
        neighbours[chosen] = 0
    return candidates[chosen]


def _centres(items: Floats, start: Floats) -> Floats:
    """A few steps of k-means (Lloyd, 1982). A mean carries less noise than a single row."""
    rows, centres = items[:, :-1], start.copy()
    for _ in range(_LLOYD_STEPS):
        nearest = (centres[:, -1] - 2 * (rows @ centres[:, :-1].T)).argmin(axis=1)
        members = (nearest == np.arange(len(centres))[:, None]).astype(items.dtype)
        counts = members.sum(axis=1)
        found = np.flatnonzero(counts)
        centres[found, :-1] = members[found] @ rows / counts[found, None]
        centres[:, -1] = np.einsum("ij,ij->i", centres[:, :-1], centres[:, :-1])
    return centres
