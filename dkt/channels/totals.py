"""The plain sum of each column, from which `locate` tells how far its mean has moved."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from dkt.channels.base import Adder, Features
from dkt.channels.harmonics import GAP
from dkt.discrepancies.items import Slot
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import FAR, Scaling, fixed_scaling
from dkt.summaries.grouping import Batch, Indices

_LARGEST = float(np.finfo(np.float32).max)


@compiled
def _add_totals(batch: Batch, first: int, gap: float, limit: float, sums: Floats) -> None:
    for segment, group in enumerate(batch.groups):
        own = sums[group]
        for row in range(batch.bounds[segment], batch.bounds[segment + 1]):
            values = batch.items[row, first:]
            for column in range(len(own)):
                value = values[column]
                own[column] += value if abs(value) < limit else 0.0 if value == gap else np.nan


@dataclass(frozen=True, eq=False)
class Totals(Features):
    """Its sums are groups x columns, in the data's units and about the scaling's centres.

    A gap adds 0. A value that an item cannot hold makes the sum NaN, and not too small.
    """

    name: ClassVar[str] = "totals"

    columns: Indices
    scaling: Scaling
    unscaled: Indices
    """Those of the columns for which the pilot gave no safe scale: constant ones, and wild ones."""

    def slots(self) -> tuple[Slot, ...]:
        """What must follow the scaled row in an item: those columns once more, only centred."""
        if not (count := len(self.unscaled)):
            return ()
        centred = fixed_scaling(self.scaling.centre[self.unscaled], np.ones(count))
        centred.limit[:] = _LARGEST
        return (Slot(0, centred, partial(np.take, indices=self.unscaled, axis=1)),)

    def adders(self) -> list[Adder]:
        def adder(size: int, first: int, gap: float, limit: float) -> Adder:
            marks = np.float32(gap), np.float32(limit)
            return Adder(size, lambda batch, sums: _add_totals(batch, first, *marks, sums))

        width = self.scaling.width
        return [adder(width, 0, GAP, FAR), adder(len(self.unscaled), width + 1, 0, _LARGEST)]

    def tidy(self, *sums: Floats) -> Floats:
        totals = sums[0] / self.scaling.factor
        totals[:, self.unscaled] = sums[1]
        return totals.take(self.columns, axis=1)
