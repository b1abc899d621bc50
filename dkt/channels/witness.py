"""The function of a row along which two samples were found to differ."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dkt.channels.base import Features
from dkt.channels.landmarks import one_kernel
from dkt.inference.runs import SPREAD_ROWS, Units, deviations, run_starts
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import Scaling
from dkt.kernels.space import Space, as_items

_MOST_POINTS = 512  # rows of each sample in a witness made of rows
_GAUGE_ROWS = 128
_NUMBERS_AT_ONCE = 2**18


class Witness(NamedTuple):
    """A weighted sum of some features, less an offset.

    It is 0 midway between its means over x and over y, and has a standard deviation of about 1.
    """

    scaling: Scaling
    features: Features
    weights: Floats
    offset: float

    def __call__(self, rows: Floats) -> Floats:
        scores = np.empty(len(rows))
        step = max(_NUMBERS_AT_ONCE // rows.shape[1], 16)
        for at in range(0, len(rows), step):
            some = rows[at : at + step]
            items = some if self.features.raw else as_items(some, self.scaling, np.float32)
            scores[at : at + step] = self.features.along(items, self.weights) - self.offset
        return scores


def _gauged(
    space: Space, features: Features, weights: Floats, middle: float, scores: Floats
) -> Witness:
    spread = float(scores.std()) or 1.0
    return Witness(space.scaling, features, weights / spread, float(middle) / spread)


def feature_witness(
    space: Space, units: Units, features: Features, sums: Floats, weights: Floats
) -> Witness:
    """From the groups' sums. Where the pilot is gone, the groups show how single rows vary."""
    pilot = space.sample[: 0 if features.raw else SPREAD_ROWS]
    scores = sums @ weights[:, None]
    rows = features.of(pilot) @ weights if len(pilot) else deviations(scores, units.counts)
    return _gauged(space, features, weights, units.means(scores).mean(), rows)


def row_witness(space: Space, kernel: int, samples: Sequence[Floats]) -> Witness:
    """The mean of the kernel over some rows of x, less its mean over some rows of y."""
    x, y = (as_items(_at_most(_MOST_POINTS, rows), space.scaling, np.float32) for rows in samples)
    features = one_kernel(space, kernel, np.concatenate([x, y]))
    weights = np.repeat([1 / len(x), -1 / len(y)], [len(x), len(y)])
    on_x, on_y = (features.of(_at_most(_GAUGE_ROWS, items)) @ weights for items in (x, y))
    return _gauged(space, features, weights, (on_x.mean() + on_y.mean()) / 2, np.append(on_x, on_y))


def _at_most(count: int, rows: Floats) -> Floats:
    return rows[run_starts(len(rows), count)]
