"""Judge from the pilot whether either of two variables is like itself in the row before."""

from collections.abc import Sequence

import numpy as np

from dkt.inference.order import neighbour_scores
from dkt.kernels.distances import Floats

_FEWEST_UNUSUAL = 8
_CHANCE = 0.02
_MOST_COLUMNS = 128


def _judged(rows: Floats) -> tuple[bool, bool]:
    """Whether no column is like itself in the row before, in level, in spread or in its gaps; and
    whether all vary enough for that to show."""
    step = -(-rows.shape[1] // _MOST_COLUMNS)
    columns = np.array(rows[:, ::step].T, np.float64, order="C")
    gaps, middle = np.isnan(columns), slice(len(rows) // 2, len(rows) // 2 + 1)
    columns[gaps] = 0
    columns -= np.sort(columns)[:, middle]
    sizes = np.abs(columns)
    marks = np.vstack([columns > 0, columns < 0, sizes > np.sort(sizes)[:, middle], gaps])
    marks = marks.astype(np.float32)
    scores = neighbour_scores((marks - marks.mean(axis=1, keepdims=True)).T)
    unordered = scores.max() < np.sqrt(2 * np.log(len(scores) / _CHANCE))
    return unordered, step == 1 and np.count_nonzero(sizes, axis=1).min() >= _FEWEST_UNUSUAL


def look_independent(variables: Sequence[Floats]) -> bool:
    """Neither may show any order, and one must be seen well: a column that hardly varies in the
    pilot could come in bursts elsewhere."""
    unordered, well_seen = zip(*map(_judged, variables), strict=True)
    return all(unordered) and any(well_seen)
