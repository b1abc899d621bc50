"""The two passes of a test of conditional independence: the regression, and then its residuals."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dkt.channels.partial import Covariates, Partial, Side, add_crossed
from dkt.discrepancies.items import ItemReader
from dkt.inference.runs import centred_sums
from dkt.kernels.distances import TILE_ROWS, Floats
from dkt.kernels.splines import Regressors, Splines
from dkt.passes.base import Job, Tools
from dkt.passes.channels import ChannelPass
from dkt.summaries.grouping import Batch
from dkt.summaries.strata import Usual, Weighing
from dkt.summaries.summary import Summary

GRAM = "gram"
_MOST_ENTRIES = 2**19  # of the regressors of a batch


def sides_of(features: Any) -> tuple[Side, Side]:
    x, y = (Side(*own) for own in features.sides())
    return x, y


@dataclass(frozen=True, eq=False, kw_only=True)
class RegressionPass(ChannelPass):
    """It sums the regressors' products with each other, and with each variable's features."""

    weighing: Weighing
    splines: Splines
    usual: tuple[Usual | None, ...]
    """For each variable."""

    @property
    def items_held(self) -> int:
        most = max(_MOST_ENTRIES // (self.splines.entries * TILE_ROWS), 1)
        return min(super().items_held, TILE_ROWS << most.bit_length() - 1)

    def fitted(self) -> Iterable[Floats]:
        return [np.array(self.weighing.scales), *(own.coefficients for own in self.usual if own)]

    def batches(self, job: Job, reader: ItemReader) -> Iterator[tuple[Batch, Covariates]]:
        ((_, first, last),), weighing = job, self.weighing
        for start in range(first, last, self.items_held):
            count = min(self.items_held, last - start)
            kinds, *where = weighing.cells.strata.located(given := reader.covariates(count))
            for lane, usual in enumerate(self.usual):
                if usual is not None:
                    reader.take_off(lane, usual.at(*where), kinds)
            batch, places, *_ = self.groupings[0].read(reader, start, start + count)
            weights = given[:, -1] * weighing.scales[0] if weighing.weighted else np.ones(count)
            if self.sorts:
                kinds[places], weights[places] = kinds.copy(), weights.copy()
            yield batch, Covariates(kinds, weights, *self.splines.at(*where)[:2])

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Summary:
        size = self.splines.size
        sides = {
            f"{name} {index}": side
            for name, features in tools.features.items()
            for index, side in enumerate(sides_of(features))
        }
        sums = {name: np.zeros((size, side.tile.shape[1])) for name, side in sides.items()}
        half = np.zeros((size, size))
        for batch, given in self.batches(job, readers[0]):
            regressors = Regressors(given.places, given.values, size)
            regressors.add_half_gram(np.bincount(given.kinds, given.weights), half)
            for name, side in sides.items():
                add_crossed(side, batch.items, given, sums[name])
        return Summary.of({GRAM: half + half.T, **sums})


@dataclass(frozen=True, eq=False, kw_only=True)
class PartialPass(RegressionPass):
    fits: Mapping[str, tuple[Floats, Floats]]
    """For each channel, the coefficients of each variable's features."""
    used: float
    """The share of the rows' degrees of freedom that the regressions took."""

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Summary:
        features: Mapping[str, Any] = tools.features
        touched = self.groupings[0].touched(range(*job[0][1:]))
        counts = np.zeros(len(touched))
        sums = {
            n: Partial(sides_of(own), self.fits[n], len(touched)) for n, own in features.items()
        }
        for batch, given in self.batches(job, readers[0]):
            batch = batch._replace(groups=batch.groups - touched.start)
            counts[batch.groups] += np.diff(np.append(0, given.weights.cumsum())[batch.bounds])
            for own in sums.values():
                own.add(batch, given)
        arrays = {n: features[n].of_parts(counts, *own.parts()) for n, own in sums.items()}
        return Summary.of({"counts": counts, **arrays}, touched.start)

    def finished(self, summary: Summary) -> Summary:
        """A product of residuals varies less from group to group than its total does by chance."""
        counts, more = summary["counts"], (1 - self.used) ** -0.5 - 1
        found = {n: summary[n] + more * centred_sums(summary[n], counts) for n in self.fits}
        rest = {p: a for p, a in summary.patches.items() if p.name not in found}
        return Summary(rest) + Summary.of(found)
