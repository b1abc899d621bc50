"""The pass over channels, for rows with covariates or weights.

The channels' loops know nothing of either. Rows are sorted into segments that share a group, a
cell and a weight, and each segment's sums are then added, times that weight, to its group's and to
its cell's. So this serves every channel.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Features, Resampling
from dkt.channels.basis import Basis
from dkt.discrepancies.items import ItemReader
from dkt.inference.residuals import Adjustment
from dkt.inference.runs import Runs
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats
from dkt.kernels.keys import row_keys
from dkt.kernels.simd import aligned
from dkt.passes.base import Job, Tools
from dkt.passes.channels import ChannelPass
from dkt.summaries.grouping import Batch, Indices
from dkt.summaries.strata import Usual, Weighing
from dkt.summaries.summary import Summary

_COUNTS, _WEIGHTS, _IN_CELLS = "counts", " weights", " in cells"

_SUMS_AT_ONCE = 2**16
_TRACE = 1e-12  # the weight of a group that is there only to keep its partner's place


@compiled
def _spread(sums: Floats, weights: Floats, targets: Indices, out: Floats) -> None:
    """Add each row of sums, times its weight, to each of its targets that is not negative. The
    sums are left at zero. They are taken a line of the cache at a time, as most may be zero."""
    for i in range(len(weights)):
        row, weight = sums[i], weights[i]
        for start in range(0, len(row), 32):
            part, any_set = row[start : start + 32], False
            for j in range(len(part)):
                any_set |= part[j] != 0
            if any_set:
                for target in targets[i]:
                    if target >= 0:
                        own = out[target, start : start + 32]
                        for j in range(len(part)):
                            own[j] += weight * part[j]
                part[:] = 0


def part_of(name: str) -> tuple[str, bool]:
    """The channel that a summary's array belongs to, and whether it holds sums of its features."""
    channel = name.removesuffix(_WEIGHTS).removesuffix(_IN_CELLS)
    return channel, channel != _COUNTS and not name.endswith(_WEIGHTS)


def is_sparse(features: Features) -> bool:
    return bool(features.raw or features.by_level)


class _Sums:
    """Of one kind of feature, by cell and then by group. ``levels`` are those of `WeightedPass`."""

    def __init__(self, features: Features, n_groups: int, levels: Indices) -> None:
        self._features, self._n_cells = features, len(levels)
        self._levels = levels if features.by_level else np.zeros((len(levels), 1), np.int64)
        self._each = int(self._levels.max()) + 1
        self._parts = [
            (
                adder.add,
                aligned((max(_SUMS_AT_ONCE // (adder.size + 16), 1), adder.size), adder.dtype),
                np.zeros((self._n_cells + n_groups * self._each, adder.size)),
            )
            for adder in features.adders()
        ]

    def add(self, batch: Batch, cells: Indices, weights: Floats) -> None:
        """Each of the batch's segments has a group, a cell and a weight."""
        levels = self._levels[cells]
        targets = self._n_cells + batch.groups[:, None] * self._each + levels
        targets = np.column_stack([cells, np.where(levels < 0, -1, targets)])
        filled = np.flatnonzero(batch.counts)
        bounds = np.append(batch.bounds[filled], batch.bounds[-1])
        targets, weights = targets[filled], weights[filled]
        for add, room, out in self._parts:
            for at in range(0, len(filled), len(room)):
                some, own = slice(at, at + len(room)), bounds[at : at + len(room) + 1]
                add(Batch(batch.items, own, np.arange(len(own) - 1)), room)
                _spread(room, weights[some], targets[some], out)

    def arrays(self) -> tuple[Floats, Floats]:
        sums = self._features.tidy(*(out for *_, out in self._parts))
        by_cell, by_group = sums[: self._n_cells], sums[self._n_cells :]
        return by_cell, by_group.reshape(
            -1, self._each, sums.shape[1]
        ) if self._features.by_level else by_group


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
        touched, cells = grouping.touched(range(first, last)), self.weighing.cells
        sums = {name: _Sums(own, len(touched), self.levels) for name, own in features.items()}
        tabled = [_COUNTS, *(name for name, own in features.items() if is_sparse(own))]
        tables = {name: np.zeros((len(touched), cells.size, 2)) for name in tabled}
        for start in range(first, last, self.items_held):
            rows = range(start, min(start + self.items_held, last))
            located = cells.strata.located(given := reader.covariates(len(rows)))
            within = cells.of(*located[1:]).take(located.kinds)
            weights = self.weighing.for_pass(stream, given, located, rows)
            if self.usual is not None:
                reader.take_off(0, self.usual.at(*located[1:]), located.kinds)
            alike = row_keys(weights, [0, 1]) + within.view(np.uint64)
            batch, places, raw, _ = grouping.read(reader, start, rows.stop, step, alike)
            order = np.empty_like(places)
            order[places] = np.arange(len(places), dtype=places.dtype)
            within, weights = (own[order[batch.bounds[:-1]]] for own in (within, weights))
            for name in (_COUNTS, *features):
                sparse = name in tabled[1:]
                own, each = (raw, step) if raw and sparse and features[name].raw else (batch, 1)
                own, weight = (
                    own._replace(groups=own.groups - touched.start),
                    weights[:, int(sparse)],
                )
                if name in tables:
                    moments = (own.counts * np.stack([each * weight, (each * weight) ** 2])).T
                    np.add.at(tables[name], (own.groups, within), moments)
                if name in sums:
                    sums[name].add(own, within, weight)
        arrays = {name: own.arrays() for name, own in sums.items()}
        return as_summary(tables, arrays, stream, sum(self.slots[:stream]) + touched.start)

    def runs(self, basis: Basis, summary: Summary, how: Resampling) -> Runs:
        return replace(super().runs(basis, summary, how), seasonal=is_seasonal(summary))

    def finished(self, summary: Summary) -> Summary:
        """As the plain pass would leave it, had both samples one mix and every row one weight."""
        n_rows = sum(stream.n_items for stream in self.streams)
        used = min(self.usual.freedom / n_rows, 0.5) if self.usual else 0.0
        return adjusted(summary, self.slots, self.levels, None if self.paired else used)


def as_summary(
    tables: Mapping[str, Floats],
    arrays: Mapping[str, tuple[Floats, Floats]],
    sample: int,
    first: int,
) -> Summary:
    """From tables of weights, and each channel's sums by cell and by group, from the ``first``."""
    by_group = {name + _WEIGHTS: table for name, table in tables.items()}
    by_cell = {_COUNTS + _IN_CELLS: tables[_COUNTS][..., 0].sum(axis=0)}
    for name, own in arrays.items():
        by_cell[name + _IN_CELLS], by_group[name] = own
    return Summary.of(by_group, first) + Summary.of(by_cell, sample * tables[_COUNTS].shape[1])


def is_seasonal(summary: Summary) -> bool:
    """Whether the covariates follow the rows: the runs tell apart more than one pair of cells."""
    weights = summary[_COUNTS + _WEIGHTS][..., 0]
    shares = weights**2 / np.outer(weights.sum(axis=1), weights.sum(axis=0)).clip(1e-300)
    return bool(shares.sum() > 2 + weights.size / weights.sum())


def membership(levels: Indices) -> NDArray[np.bool_]:
    """Levels x cells."""
    return (levels == np.arange(levels.max(initial=-1) + 1)[:, None, None]).any(axis=2)


def by_cell(summary: Summary, n_cells: int) -> Iterator[tuple[str, Floats]]:
    """The counts and each channel's sums, as samples x cells x the rest."""
    for name in summary.names:
        if name.endswith(_IN_CELLS):
            yield (
                name.removesuffix(_IN_CELLS),
                (sums := summary[name]).reshape(-1, n_cells, *sums.shape[1:]),
            )


def adjusted(
    summary: Summary, slots: Sequence[int], levels: Indices, used: float | None
) -> Summary:
    """Sums by level are laid side by side, each after the level's weight."""

    @functools.cache
    def adjustment(name: str) -> Adjustment:
        table = summary.add_to(name + _WEIGHTS, np.zeros((sum(slots), len(levels), 2)))
        return Adjustment.of(table[..., 0], table[..., 1], slots, used)

    counts = adjustment(_COUNTS).weights.sum(axis=1)
    if used is None:
        counts = np.maximum(counts, np.tile(counts.reshape(2, -1).any(axis=0) * _TRACE, 2))
    found = {_COUNTS: counts}
    for name, totals in by_cell(summary, len(levels)) if len(levels) > 1 else ():
        if name == _COUNTS:
            continue
        own, sums = adjustment(name if name + _WEIGHTS in summary.names else _COUNTS), summary[name]
        if sums.ndim < totals.ndim:
            found[name] = own(sums, totals.sum(axis=0))
        else:
            parts = [
                (own.weights @ cells[:, None], own(level, totals.sum(axis=0), cells))
                for level, cells in zip(sums.swapaxes(0, 1), membership(levels), strict=True)
            ]
            found[name] = np.hstack([part for pair in parts for part in pair])
    rest = {p: a for p, a in summary.patches.items() if p.name not in found}
    return Summary(rest) + Summary.of(found)
