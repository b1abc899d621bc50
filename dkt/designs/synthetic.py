"""Landmarks that lie where the rows do, and are none of them."""

import numpy as np
from scipy.spatial.distance import cdist

from dkt.kernels.distances import Floats
from dkt.kernels.space import distinct

NEIGHBOURS = 8


def synthetic_items(sample: Floats, count: int, blur: float, rng: np.random.Generator) -> Floats:
    """Draw each item from the normal law of the `NEIGHBOURS` items nearest to a pilot item.

    That follows clusters and thin shapes, which one law for all rows would miss. The pilot item
    itself takes no part, so an outlier leaves no trace. Rows that coincide have no spread, so
    each draw is also moved by a distance of about ``blur``.
    """
    rows = sample[:, :-1].astype(np.float64)
    seeds = distinct(sample, count)[:, :-1].astype(np.float64)
    nearest = np.argsort(cdist(seeds, rows, "sqeuclidean"), axis=1, kind="stable")
    nearest = nearest[:, 1 : NEIGHBOURS + 1]
    # A sketch records its seed. The draws must not follow from that, or they could be undone.
    rng = np.random.default_rng([int(rng.integers(2**62)), *nearest[:16].ravel().tolist()])
    items = np.empty((count, sample.shape[1]), sample.dtype)
    for index, item in enumerate(items):
        near = rows[nearest[index % len(nearest)]]
        mean = near.mean(axis=0)
        item[:-1] = mean + rng.standard_normal(len(near)) @ (near - mean) / np.sqrt(len(near))
        item[:-1] += rng.standard_normal(len(mean)) * blur / np.sqrt(len(mean))
        item[-1] = item[:-1] @ item[:-1]
    return items
