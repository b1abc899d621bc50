"""The numerical routines on whose last digits a fitted basis depends."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2

from dkt.inference.whitening import largest_eigenvalue
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import location_and_spread


def _k_means(items: Floats, start: Floats) -> Floats:
    """Two steps of it. A mean carries less noise than a single row."""
    with warnings.catch_warnings():  # a centre that loses all its rows stays where it is
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        centres, _ = kmeans2(items[:, :-1], start[:, :-1], 2, minit="matrix")
    return np.column_stack([centres, np.einsum("ij,ij->i", centres, centres)])


class Routines(NamedTuple):
    """A checkpoint's basis is fitted anew, so it must be by the routines that first fitted it."""

    k_means: Callable[[Floats, Floats], Floats] = _k_means
    largest_eigenvalue: Callable[[Floats, Floats], float] = largest_eigenvalue
    describe: Callable[[Floats], Floats] = location_and_spread
