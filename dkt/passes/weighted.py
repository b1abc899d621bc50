"""The pass over channels, for rows with covariates or weights.

The channels' loops know nothing of either. Rows are sorted into segments that share a group, a
cell and a weight, and each segment's sums are then added, times that weight, to its group's and to
its cell's. So this serves every channel.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Features
from dkt.discrepancies.items import ItemReader
from dkt.inference.residuals import Adjustment
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats
from dkt.kernels.keys import row_keys
from dkt.kernels.simd import aligned
from dkt.passes.base import Job, Tools
from dkt.passes.channels import ChannelPass
from dkt.summaries.grouping import Batch, Indices
from dkt.summaries.strata import Usual, Weighing
from dkt.summaries.summary import Summary

WEIGHTS, IN_CELLS = "weights", " in cells"

_SUMS_AT_ONCE = 2**16
_TRACE = 1e-12  # the weight of a group that is there only to keep its partner's place


@compiled
def _spread(sums: Floats, weights: Floats, targets: Indices, out: Floats) -> None:
    """Add each row of sums, times its weight, to each of its targets that is not negative."""
    for i in range(len(weights)):
        row, weight = sums[i], weights[i]
        for target in targets[i]:
            if target >= 0 and weight:
                own = out[target]
                for j in range(len(row)):
                    own[j] += weight * row[j]


class WeightedSums:
    """Of some features, by group and by cell. ``levels`` are those of `WeightedPass`."""

    def __init__(
        self, features: Mapping[str, Features], touched: range, n_cells: int, levels: Indices
    ) -> None:
        self._features, self._touched, self._levels = features, touched, levels
        self._table = np.zeros((len(touched), n_cells, 2))
        self._n_cells = n_cells * (n_cells > 1)
        self._parts = {
            name: [
                (
                    adder.add,
                    aligned((max(_SUMS_AT_ONCE // adder.size, 1), adder.size), adder.dtype),
                    np.zeros((self._n_cells + len(touched) * self._each(own), adder.size)),
                )
                for adder in own.adders()
            ]
            for name, own in features.items()
        }

    def _each(self, features: Features) -> int:
        return int(self._levels.max()) + 1 if features.by_level else 1

    def add(self, batch: Batch, raw: Batch | None, cells: Indices, weights: Floats) -> None:
        """Each of the batch's segments has a group, a cell and a weight."""
        groups, totals = batch.groups - self._touched.start, batch.counts * weights
        np.add.at(self._table, (groups, cells), np.column_stack([totals, totals * weights]))
        for name, parts in self._parts.items():
            features = self._features[name]
            own = raw if raw is not None and features.raw else batch
            levels = self._levels[cells] if features.by_level else np.zeros((len(cells), 1), int)
            targets = self._n_cells + groups[:, None] * self._each(features) + levels
            targets = np.column_stack(
                [cells - (not self._n_cells), np.where(levels < 0, -1, targets)]
            )
            for add, room, out in parts:
                for at in range(0, len(groups), len(room)):
                    some, count = slice(at, at + len(room)), min(len(room), len(groups) - at)
                    room[:count] = 0
                    add(Batch(own.items, own.bounds[at : at + count + 1], np.arange(count)), room)
                    _spread(room, weights[some], targets[some], out)

    def summary(self, first: int) -> Summary:
        """``first`` is the number of its stream's first group."""
        by_group, by_cell = {WEIGHTS: self._table}, {}
        for name, parts in self._parts.items():
            sums = self._features[name].tidy(*(out for *_, out in parts))
            by_group[name] = sums[self._n_cells :]
            if self._features[name].by_level:
                by_group[name] = by_group[name].reshape(len(self._touched), -1, sums.shape[1])
            if self._n_cells:
                by_cell[name + IN_CELLS] = sums[: self._n_cells]
        return Summary.of(by_group, first + self._touched.start) + Summary.of(by_cell)


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightedPass(ChannelPass):
    weighing: Weighing
    usual: Usual | None = None
    levels: Indices
    """Cells x covariates: the level in which each lies, numbered across covariates, or -1."""
    paired: bool = False

    @property
    def sorts(self) -> bool:
        return True

    def fitted(self) -> Iterable[Floats]:
        fits = (own.coefficients for own in (self.weighing.balance, self.usual) if own)
        return [np.array(self.weighing.scales), *fits]

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Summary:
        ((stream, first, last),), (reader,) = job, readers
        grouping, step = self.groupings[stream], self.step_of(stream, tools.features)
        features = {name: own.stepped(step) for name, own in tools.features.items()}
        touched, strata = grouping.touched(range(first, last)), self.weighing.cells.strata
        sums = WeightedSums(features, touched, self.weighing.cells.size, self.levels)
        for start in range(first, last, self.items_held):
            stop = min(start + self.items_held, last)
            given = reader.covariates(stop - start)
            cells, weights = self.weighing.of(stream, given, located := strata.located(given))
            weights = self.weighing.rounded(weights, start)
            if self.usual is not None:
                reader.take_off(0, self.usual.at(*located[1:]), located.kinds)
            alike = row_keys(weights[:, None], [0]) + cells.view(np.uint64)
            batch, places, raw, _ = grouping.read(reader, start, stop, step, alike)
            rows = np.empty_like(places)
            rows[places] = np.arange(len(places), dtype=places.dtype)
            firsts = rows[batch.bounds[:-1]]
            sums.add(batch, raw, cells[firsts], weights[firsts])
        return sums.summary(sum(self.slots[:stream]))

    def finished(self, summary: Summary) -> Summary:
        """As the plain pass would leave it, had both samples one mix and every row one weight."""
        n_rows = sum(stream.n_items for stream in self.streams)
        used = min(self.usual.freedom / n_rows, 0.5) if self.usual else 0.0
        return adjusted(summary, self.slots, self.levels, None if self.paired else used)


def membership(levels: Indices) -> NDArray[np.bool_]:
    """Levels x cells."""
    return (levels == np.arange(levels.max(initial=-1) + 1)[:, None, None]).any(axis=2)


def adjusted(
    summary: Summary, slots: Sequence[int], levels: Indices, used: float | None
) -> Summary:
    """Sums by level become residual ones, with each level's weight after them."""
    table = summary.add_to(WEIGHTS, np.zeros((sum(slots), len(levels), 2)))
    counts = table[..., 0].sum(axis=1)
    if used is None:
        counts = np.maximum(counts, np.tile(counts.reshape(2, -1).any(axis=0) * _TRACE, 2))
    found = {"counts": counts}
    names = [name.removesuffix(IN_CELLS) for name in summary.names if name.endswith(IN_CELLS)]
    adjustment = Adjustment.of(table[..., 0], table[..., 1], slots, used) if names else None
    for name in names:
        assert adjustment is not None
        sums, totals = summary[name], summary[name + IN_CELLS]
        if sums.ndim == totals.ndim:
            found[name] = adjustment(sums, totals)
        else:
            each = zip(sums.swapaxes(0, 1), membership(levels), strict=True)
            found[name] = np.stack([adjustment.residuals(s, totals, c) for s, c in each], axis=1)
    rest = {p: a for p, a in summary.patches.items() if p.name not in found}
    return Summary(rest) + Summary.of(found)
