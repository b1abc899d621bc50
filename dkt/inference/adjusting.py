"""Each single feature's p-value, corrected for every feature and view that was looked at."""

import numpy as np
from scipy import special

from dkt.inference.resampling import Resampled
from dkt.kernels.distances import Floats

_TAIL = 0.03  # of the resamples, from which the rest of the tail is carried on
_LEAST = 1e-300


def tail(null: Floats, values: Floats) -> Floats:
    """The chance of reaching each value. Beyond the resamples it falls off exponentially, as
    that of a maximum of squares does, and that of a sum of squares at the slowest."""
    ordered, count = np.sort(null).astype(np.float64), max(round(_TAIL * len(null)), 1)
    seen = len(null) - ordered.searchsorted(values - 1e-4 * np.abs(values))
    start, scale = ordered[-count], max(ordered[-count:].mean() - ordered[-count], null.std() / 2)
    further = count * np.exp(-(values - start).clip(0) / (scale + _LEAST))
    return np.maximum(seen, further) / len(null)


def adjusted(nulls: tuple[Resampled, ...], view: int, share: float) -> Floats:
    """For each feature of a peak, from the largest in each resample (Westfall and Young, 1993).
    Any other view has one p-value. The view has this ``share`` of alpha."""
    first = nulls[0]
    peak = view - (len(first.statistics) - len(first.scores))
    if peak < 0:
        observed = first.statistics[view, :1] - first.tolerance[view]
        found = np.max([tail(null.statistics[view, 1:], observed) for null in nulls], axis=0)
    else:
        scores = first.scores[peak]
        each = [tail(null.tops[peak], scores**2) for null in nulls]
        found = np.max([*each, 2 * special.ndtr(-scores)], axis=0)
    return (found / share).clip(_LEAST, 1)
