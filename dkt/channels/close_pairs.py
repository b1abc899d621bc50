"""The channel that looks for small clumps against a model, among the rows of the pilot."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dkt.channels.base import Channel, Pilot, Resampling, Setting, View
from dkt.channels.weights import Weights
from dkt.designs import Design, Hybrid
from dkt.discrepancies.base import Discrepancy
from dkt.inference.runs import Runs
from dkt.kernels.catalogue import Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.space import Space
from dkt.pairs.loops import Grouped
from dkt.pairs.sums import all_pairs, grams, rounding_of

_CLOSE = 0.35  # in scaled units; or a quarter of the narrowest bandwidth, if that is more
_WORK = 6e8  # pairs of rows times columns


@dataclass(frozen=True, eq=False)
class ClosePairs(Channel):
    """Every pair of pilot rows, under two narrow kernels. Landmarks would miss a small clump, and
    cannot be sent to one without making a chance clump look real."""

    name = "close_pairs"
    features = None

    rows: Grouped

    @classmethod
    def serves(cls, discrepancy: Discrepancy, design: Design) -> bool:
        return discrepancy.against_model and isinstance(design, Hybrid)

    @classmethod
    def most_features(cls, design: Any, widths: list[int], kernels: list[int]) -> int:
        return 0

    @classmethod
    def fit(cls, setting: Setting, pilot: Pilot) -> Self:
        items, groups = pilot.in_groups()
        most = max(int(np.sqrt(2 * _WORK / items.shape[1])), 2)
        some = np.argsort(groups, kind="stable")[:: -(-len(items) // most)]
        return cls(setting, Grouped(items[some], groups[some]))

    @property
    def _space(self) -> Space:
        (space,) = self.setting.encoding.spaces
        family, bandwidth = space.kernels[-1]
        close = max(_CLOSE, bandwidth / 4)
        return space._replace(kernels=(Kernel(family, close), Kernel(family, close / 3)))

    def kernels(self) -> list[tuple[Kernel, ...]]:
        return [(kernel,) for kernel in self._space.reported_kernels()]

    def views(self, weights: Weights) -> list[View]:
        return [View(kernel, weights["clumps"]) for kernel in (0, 1)]

    def read(self, runs: Runs, sums: Floats, how: Resampling) -> Runs:
        (items, groups), count = self.rows, len(runs.counts)
        groups = groups if runs.labels is None else runs.labels.searchsorted(groups)
        core = self.setting.encoding.core._replace(table=self._space.table())
        gram, _ = grams(all_pairs(core, Grouped(items, groups), count), count)
        return runs.with_grams(gram, rounding_of(gram, runs.totals[0]))
