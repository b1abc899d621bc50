"""A few cheap features of each series in an item, by which a pair design watches the row order."""

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Features
from dkt.channels.feature_maps import FeatureMap
from dkt.discrepancies.base import Encoding
from dkt.discrepancies.cores import KernelCore
from dkt.kernels.bandwidths import ladder
from dkt.kernels.catalogue import FAMILIES, Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.profiles import kernel_table
from dkt.kernels.simd import LANES
from dkt.kernels.space import distances_in, distinct
from dkt.passes.base import Tools
from dkt.summaries.grouping import Batch
from dkt.summaries.summary import Summary

ORDER_SUMS = ("order runs", "order strips", "order spans")

_CHECK_RUNS = 512  # about a strip each, until there are spans enough to compare


def probes(encoding: Encoding) -> dict[str, Features]:
    maps, gaussian = [], FAMILIES["gaussian"]
    for space in encoding.spaces:
        widest = ladder(distances_in(space.sample[:128], gaussian), rungs=2)[0]
        kernels = [Kernel(gaussian, widest), Kernel(gaussian, widest / 2)]
        core = KernelCore(kernel_table(kernels, space.sample.dtype), space.width)
        maps.append(FeatureMap.at_landmarks(core, distinct(space.sample, LANES)))
    return {f"probe {at}": maps[space].at(at) for at, space in encoding.series}


def strip_bounds(n_items: int, n_strips: int) -> NDArray[np.int64]:
    """Cut items into strips, the longer ones first."""
    strips = np.arange(min(n_strips, n_items) + 1)
    return strips * (n_items // n_strips) + np.minimum(strips, n_items % n_strips)


class OrderWatch:
    """Sums a few cheap features over the strips of each span that goes past."""

    def __init__(self, tools: Tools, n_items: int) -> None:
        self._adders = [probe.adders()[0] for probe in tools.features.values()]
        self._n_items = n_items
        width = max(adder.size for adder in self._adders) + 1
        self._runs = np.zeros((len(self._adders), _CHECK_RUNS, width))
        self._strips, self._spans = np.zeros((2, len(self._adders), width, width))

    def add(self, items: Floats, start: int, n_strips: int) -> None:
        bounds = strip_bounds(len(items), n_strips)
        batch = Batch(items, bounds, np.arange(len(bounds) - 1))
        runs = (start + bounds[:-1]) * _CHECK_RUNS // self._n_items
        firsts = np.flatnonzero(np.diff(runs, prepend=-1))
        for series, adder in enumerate(self._adders):
            sums = np.zeros((len(runs), adder.size))
            adder.add(batch, sums)
            strips = np.zeros((len(runs), self._runs.shape[2]))
            strips[:, : adder.size], strips[:, -1] = sums, batch.counts
            self._runs[series, runs[firsts]] += np.add.reduceat(strips, firsts)
            self._strips[series] += strips.T @ strips
            self._spans[series] += np.outer(strips.sum(axis=0), strips.sum(axis=0))

    def summary(self) -> Summary:
        return Summary.of(
            dict(zip(ORDER_SUMS, (self._runs, self._strips, self._spans), strict=True))
        )
