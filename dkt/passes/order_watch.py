"""A few cheap features of each series in an item, by which a pair design watches the row order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Features
from dkt.channels.feature_loops import item_adder
from dkt.channels.feature_maps import FeatureMap
from dkt.discrepancies.base import Encoding
from dkt.discrepancies.cores import KernelCore
from dkt.kernels.bandwidths import ladder
from dkt.kernels.catalogue import FAMILIES, Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.profiles import kernel_table
from dkt.kernels.simd import LANES, aligned
from dkt.kernels.space import distances_in, distinct
from dkt.passes.base import Tools
from dkt.summaries.grouping import Indices
from dkt.summaries.summary import Summary

ORDER_SUMS = ("order runs", "order strips", "order spans")

_CHECK_RUNS = 512  # about a strip each, until there are spans enough to compare
_SPANS_AT_ONCE = 16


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
        maps: list[Any] = list(tools.features.values())
        self._adders = [(own.room, item_adder(own.core, own.points)) for own in maps]
        self._n_items = n_items
        width = max(own.room for own in maps) + 1
        self._runs = np.zeros((len(maps), _CHECK_RUNS, width))
        self._strips, self._spans = np.zeros((2, len(maps), width, width))
        self._waiting: list[tuple[Indices, list[Floats]]] = []

    def add(self, items: Floats, start: int, n_strips: int) -> None:
        """Of items in stored order."""
        bounds = strip_bounds(len(items), n_strips)
        self.add_dealt(items, start, bounds, np.arange(len(bounds) - 1).repeat(np.diff(bounds)))

    def add_dealt(self, items: Floats, start: int, bounds: Indices, strips: Indices) -> None:
        """Of items in any order, given the strips' bounds in stored order and each item's strip."""
        sums = [aligned((len(bounds) - 1, size), np.float64) for size, _ in self._adders]
        for (_, add), own in zip(self._adders, sums, strict=True):
            add(items, strips, own)
        self._waiting.append((start + bounds, sums))
        if len(self._waiting) == _SPANS_AT_ONCE:
            self._settle()

    def _settle(self) -> None:
        bounds, sums = zip(*self._waiting, strict=True)
        starts, stops = (np.concatenate([own[cut] for own in bounds]) for cut in np.s_[:-1, 1:])
        runs = starts * _CHECK_RUNS // self._n_items
        firsts = np.flatnonzero(np.diff(runs, prepend=-1))
        first_strips = np.cumsum([0, *(len(own) - 1 for own in bounds[:-1])])
        for series, own in enumerate(zip(*sums, strict=True)):
            strips = np.zeros((len(runs), self._runs.shape[2]))
            strips[:, : own[0].shape[1]], strips[:, -1] = np.vstack(own), stops - starts
            spans = np.add.reduceat(strips, first_strips)
            self._runs[series, runs[firsts]] += np.add.reduceat(strips, firsts)
            self._strips[series] += strips.T @ strips
            self._spans[series] += spans.T @ spans
        self._waiting.clear()

    def summary(self) -> Summary:
        if self._waiting:
            self._settle()
        return Summary.of(
            dict(zip(ORDER_SUMS, (self._runs, self._strips, self._spans), strict=True))
        )
