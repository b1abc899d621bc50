"""The plain sum of each column, from which `locate` tells how far its mean has moved."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from dkt.channels.base import Adder, Features
from dkt.channels.by_column import LINE
from dkt.channels.harmonics import GAP
from dkt.discrepancies.items import Slot
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import FAR, Scaling, fixed_scaling
from dkt.summaries.grouping import Batch, Indices

_LARGEST = float(np.finfo(np.float32).max)


@compiled
def _add_totals(batch: Batch, spans: Indices, gap: float, limit: float, sums: Floats) -> None:
    """``spans`` has the start and stop of each stretch of an item's columns that is wanted."""
    for segment, group in enumerate(batch.groups):
        for row in range(batch.bounds[segment], batch.bounds[segment + 1]):
            at = 0
            for span in range(len(spans)):
                values, own = batch.items[row, spans[span, 0] : spans[span, 1]], sums[group, at:]
                for column in range(len(values)):
                    value = values[column]
                    own[column] += value if abs(value) < limit else 0.0 if value == gap else np.nan
                at += len(values)


def _adder(columns: Indices, gap: float, limit: float) -> Adder:
    marks = np.float32(gap), np.float32(limit)
    apart = np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1)
    spans = np.array([(own[0], own[-1] + 1) for own in apart if len(own)], np.int64).reshape(-1, 2)
    return Adder(len(columns), lambda batch, sums: _add_totals(batch, spans, *marks, sums))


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
        centred = self.scaling.width + 1 + np.arange(len(self.unscaled))
        return [_adder(self.columns, GAP, FAR), _adder(centred, 0, _LARGEST)]

    def column_adders(self) -> list[Adder]:
        scaled, centred = _adder(np.arange(LINE), GAP, FAR), _adder(np.arange(LINE), 0, _LARGEST)
        scalings = [own for slot in self.slots() for own in slot.scaling.by_column()]

        def add(batch: Any, sums: Floats) -> None:
            sums[batch.groups] += batch.items.of_numbers(scaled)[:, 0]

        def add_unscaled(batch: Any, sums: Floats) -> None:
            if scalings:
                lines = batch.items.lines(self.unscaled, scalings)
                sums[batch.groups] += batch.items.of_numbers(centred, lines)[:, 0]

        return [Adder(len(self.columns), add), Adder(len(self.unscaled), add_unscaled)]

    def tidy(self, *sums: Floats) -> Floats:
        totals = sums[0] / self.scaling.factor[self.columns]
        totals[:, self.columns.searchsorted(self.unscaled)] = sums[1]
        return totals
