"""Where a difference lies: among the values that rows take, and along the order of the rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dkt.designs.columns import ColumnFeatures
from dkt.designs.features import FeatureMap, landmark_map
from dkt.discrepancies.core import KernelCore
from dkt.inference.evidence import Geometry
from dkt.inference.runs import Runs, run_starts
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import Scaling
from dkt.kernels.space import Space, as_items

_MOST_POINTS = 512  # rows of each sample in a witness made of rows
_GAUGE_ROWS = 128
_NUMBERS_AT_ONCE = 2**18
_DRIFT_POINTS = 64


class Witness(NamedTuple):
    """A weighted sum of one kernel's features, less an offset.

    It is 0 midway between its means over x and over y, and has a standard deviation of about 1.
    """

    scaling: Scaling
    features: FeatureMap | ColumnFeatures
    weights: Floats
    offset: float

    def __call__(self, rows: Floats) -> Floats:
        scores = np.empty(len(rows))
        step = max(_NUMBERS_AT_ONCE // max(self.features.size, rows.shape[1]), 16)
        for at in range(0, len(rows), step):
            items = as_items(rows[at : at + step], self.scaling, np.float32)
            values = self.features.of(items).reshape(len(items), -1)
            scores[at : at + step] = np.einsum("ij,j->i", values, self.weights) - self.offset
        return scores


def _one_kernel(space: Space, kernel: int, points: Floats) -> FeatureMap:
    table = space._replace(kernels=space.kernels[kernel : kernel + 1]).table()
    return landmark_map(KernelCore(table, space.width), points)


def _gauged(
    space: Space,
    features: FeatureMap | ColumnFeatures,
    weights: Floats,
    middle: float,
    spread: float,
) -> Witness:
    spread = spread or 1.0
    return Witness(space.scaling, features, weights / spread, middle / spread)


def feature_witness(space: Space, geometry: Geometry, view: int, means: Floats) -> Witness:
    """The direction in one view between two samples, from the means of their flattened features."""
    kernel, matrix = int(geometry.whitening.kernels[view]), geometry.whitening.matrices[view]
    x, y = geometry.features.pick(means)[kernel]
    weights = matrix @ ((x - y) @ matrix)
    features = geometry.features._replace(columns=geometry.features.columns[kernel : kernel + 1])
    if features.landmarks:
        features = _one_kernel(space, kernel, features.points)
    spread = float((geometry.pilot[kernel] @ weights).std())
    return _gauged(space, features, weights, float((x + y) @ weights) / 2, spread)


def column_witness(
    space: Space, features: ColumnFeatures, weights: Floats, means: Floats
) -> Witness:
    """A direction among the features of columns, given their means over the two samples."""
    spread = float((features.of(space.sample[:_GAUGE_ROWS]) @ weights).std())
    return _gauged(space, features, weights, float(means.mean(axis=0) @ weights), spread)


def row_witness(space: Space, kernel: int, samples: Sequence[Floats]) -> Witness:
    """The mean of the kernel over some rows of x, less its mean over some rows of y."""
    x, y = (as_items(_at_most(_MOST_POINTS, rows), space.scaling, np.float32) for rows in samples)
    features = _one_kernel(space, kernel, np.concatenate([x, y]))
    weights = np.repeat([1 / len(x), -1 / len(y)], [len(x), len(y)])
    on_x, on_y = (features.of(_at_most(_GAUGE_ROWS, items))[0] @ weights for items in (x, y))
    middle, spread = (on_x.mean() + on_y.mean()) / 2, np.concatenate([on_x, on_y]).std()
    return _gauged(space, features, weights, float(middle), float(spread))


def _at_most(count: int, rows: Floats) -> Floats:
    return rows[run_starts(len(rows), count)]


class Drift(NamedTuple):
    """How far each stretch of one sample lies along the difference that was found."""

    edges: Floats
    """Row numbers, one more than there are stretches."""
    values: Floats
    """In units of their root mean square. For two samples, positive is typical of x."""


def drift_of(runs: Runs, view: int, lengths: Sequence[int]) -> tuple[Drift, ...]:
    """Each run meets the direction that the other runs give, so that it cannot flatter itself."""
    gram, weights = runs.gram_of(view), runs.mean_weights
    along = gram @ weights - np.diagonal(gram) * weights
    found = []
    for index, (size, length) in enumerate(zip(runs.sizes, lengths, strict=False)):
        starts, part = run_starts(size, _DRIFT_POINTS), runs.sample(index)
        counts = np.add.reduceat(runs.counts[part], starts)
        edges = np.append(0, counts.cumsum()) * (length / counts.sum())
        found.append(Drift(edges, np.add.reduceat(along[part], starts) / counts))
    unit = np.sqrt(np.mean(np.concatenate([drift.values for drift in found]) ** 2)) or 1.0
    return tuple(drift._replace(values=drift.values / unit) for drift in found)
