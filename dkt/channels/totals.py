"""The plain sum of each column, from which `locate` tells how far its mean has moved."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Adder, Features
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Batch, Indices


@compiled
def _add_totals(
    rows: Floats, bounds: Indices, groups: Indices, centres: Floats, sums: Floats
) -> None:
    for segment, group in enumerate(groups):
        own = sums[group]
        for row in rows[bounds[segment] : bounds[segment + 1]]:
            for column in range(len(centres)):
                value = row[column] - centres[column]
                own[column] += value if value == value else 0.0


@dataclass(frozen=True, eq=False)
class Totals(Features):
    """Its sums are groups x columns, in the data's units. Nothing is cut off, and a gap adds 0."""

    name: ClassVar[str] = "totals"

    columns: NDArray[np.int64]
    centres: Floats
    """Taken from every value, so that the sums keep their digits."""

    def _add(self, batch: Batch, sums: Floats) -> None:
        rows = batch.rows
        if self.columns[-1] >= len(self.columns):  # other columns lie among them
            rows = rows.take(self.columns, axis=1)
        _add_totals(rows, batch.bounds, batch.groups, self.centres, sums)

    def adders(self) -> list[Adder]:
        return [Adder(len(self.columns), self._add)]
