"""Where landmarks go: on rows of the pilot, on its clusters, or near them but on no row."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from dkt.channels.feature_maps import FeatureMap
from dkt.discrepancies.cores import KernelCore, gram
from dkt.kernels.distances import Floats
from dkt.kernels.space import Space, distinct
from dkt.summaries.grouping import Batch, Indices

_ROWS_FOR_A_CLUMP = 16  # one landmark in so many goes to a clump
_SEARCH_WORK = 4e8  # pairs of rows times columns
_NEIGHBOURS = 8
_BLUR = 0.25  # of the narrowest bandwidth


def on_clusters(
    space: Space, count: int, centres_from: Callable[[Floats, Floats], Floats]
) -> Floats:
    """The middle of the pilot, then its densest spots, then k-means centres."""
    rows = distinct(space.sample, count + 1)
    if len(rows) <= count:
        return rows
    clumps = _clumps(space, count // _ROWS_FOR_A_CLUMP)
    centres = centres_from(space.sample, rows[: count - len(clumps) - 1])
    return distinct(np.vstack([np.zeros_like(rows[0]), clumps, centres]), count)


def _clumps(space: Space, count: int) -> Floats:
    """The pilot rows that have the most close neighbours, and are not close to each other."""
    items = space.sample
    narrowest = min(space.kernels, key=lambda kernel: kernel.bandwidth)
    close = narrowest._replace(bandwidth=narrowest.bandwidth / np.sqrt(2))
    core = KernelCore(space._replace(kernels=(close,)).table(), space.width)
    candidates = items[: max(int(_SEARCH_WORK / items.size), count)]
    together = Batch.of(items, np.zeros(len(items), np.int64))
    (sums,) = FeatureMap.at_landmarks(core, candidates).summed(together)
    neighbours, chosen = np.maximum(sums - 1, 0) + 1e-9, []
    for _ in range(count):
        chosen.append(int(neighbours.argmax()))
        nearness = gram(core, candidates, candidates[chosen[-1:]])[0, :, 0]
        neighbours *= (1 - nearness**0.25) ** 2
        neighbours[chosen] = 0
    return candidates[chosen]


def by_name(space: Space, ranks: Indices | None, choose: Callable[[Space], Floats]) -> Floats:
    """The points that are chosen while the columns stand in the order of their ``ranks``."""
    if ranks is None:
        return choose(space)
    order = np.append(ranks, len(ranks) + ranks[space.scaling.gap_columns]).argsort(kind="stable")
    rows = space.sample.take(order, axis=1)
    points = choose(space._replace(sample=np.column_stack([rows, (rows * rows).sum(axis=1)])))
    return points.take(np.append(order.argsort(), -1), axis=1)


def near(seeds: Floats, space: Space, count: int, rng: np.random.Generator) -> Floats:
    """Draw each item from the normal law of the few pilot rows around one of the ``seeds``.

    That follows clusters and thin shapes, which one law for all rows would miss. The nearest row
    takes no part, so an outlier leaves no trace. Rows that coincide have no spread, so each draw is
    also moved a little.
    """
    rows = space.sample[:, :-1].astype(np.float64)
    blur = _BLUR * min(k.bandwidth for k in space.kernels)
    nearest = np.argsort(cdist(seeds[:, :-1], rows, "sqeuclidean"), axis=1, kind="stable")
    nearest = nearest[:, 1 : _NEIGHBOURS + 1]
    # A sketch records its seed. The draws must not follow from that, or they could be undone.
    rng = np.random.default_rng([int(rng.integers(2**62)), *nearest[:16].ravel().tolist()])
    items = np.empty((count, seeds.shape[1]), seeds.dtype)
    for index, item in enumerate(items):
        around = rows[nearest[index % len(nearest)]]
        mean = around.mean(axis=0)
        item[:-1] = mean + rng.standard_normal(len(around)) @ (around - mean) / np.sqrt(len(around))
        item[:-1] += rng.standard_normal(len(mean)) * blur / np.sqrt(len(mean))
        item[-1] = item[:-1] @ item[:-1]
    return items
