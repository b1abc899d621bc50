"""Cut each series of numbers into slots: its common values, the ranges between, and its gaps."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.distances import Floats
from dkt.kernels.scaling import LARGEST
from dkt.summaries.grouping import Indices

FEWEST = 5
"""Pilot rows that must share a value before it is kept. A cut is the mean of as many."""

ROUNDING = 2.0**-21
"""Four steps of float32. Numbers that are closer, as a share of their size, are one value."""

_TAILS = (0.998, 0.002)
_FIRST_CUTS = (0.99, 0.01, 0.5, 0.875, 0.125, *_TAILS, 0.75, 0.25, 0.97, 0.03, 0.625, 0.375)
_CUTS = (*_FIRST_CUTS, *np.arange(1, 16, 2) / 16)
"""Quantiles, the most needed first. Before them all come two fences, far outside the pilot."""

MOST_CUTS = 2 + len(_CUTS)


class Bins(NamedTuple):
    """A series' slots run upwards: in each range its common values, then its other rows. The slot
    for gaps comes last."""

    edges: Floats
    """Of each series, ascending, and padded with infinity to a power of two."""
    pieces: NDArray[np.int32]
    """The slot of the numbers just below each edge."""
    offsets: Indices
    """Where each series starts among those two, and where the last one ends."""
    starts: Indices
    """The same among the slots."""
    values: Floats
    """Each slot's common value, or NaN."""
    ranges: NDArray[np.int32]
    """The number of each slot's range. Gaps have the one after the last."""
    cuts: Floats
    """For a slot that ends a range, the most that a number in the range can be. Or else NaN."""

    @property
    def repeats(self) -> NDArray[np.bool_]:
        """For each series, whether it has a common value."""
        return np.logical_or.reduceat(~np.isnan(self.values), self.starts[:-1])

    def slots(self, series: int | np.integer) -> slice:
        return slice(self.starts[series], self.starts[series + 1])

    def of(self, series: int | np.integer, values: Floats) -> NDArray[np.int32]:
        """The slot of each number."""
        at = slice(self.offsets[series], self.offsets[series + 1] - 1)
        slots = self.pieces[at.start + self.edges[at].searchsorted(values, "right")]
        return np.where(np.isnan(values), np.int32(self.starts[series + 1] - 1), slots)

    def then(self, later: "Bins") -> "Bins":
        """With another's series after its own."""
        moved = later._replace(
            pieces=later.pieces + np.int32(self.starts[-1]),
            offsets=later.offsets[1:] + self.offsets[-1],
            starts=later.starts[1:] + self.starts[-1],
        )
        return Bins._make(np.append(getattr(self, f), getattr(moved, f)) for f in self._fields)


class Sample(NamedTuple):
    """The pilot's values of some series."""

    ordered: Floats
    """Series x rows, ascending, with the gaps last."""
    present: Indices

    @classmethod
    def of(cls, series: Floats) -> "Sample":
        ordered = np.sort(series)
        gappy = np.flatnonzero(np.isnan(ordered[:, -1]))
        present = np.full(len(ordered), ordered.shape[1])
        present[gappy] -= np.isnan(ordered[gappy]).sum(axis=1)
        return cls(ordered, present)

    def quantiles(self, shares: Sequence[float]) -> Floats:
        """Series x shares. Each is a mean of neighbours, so that it is no single row's value."""
        last = np.maximum(self.present - 1, 0)[:, None, None]
        firsts = (last * np.array(shares)[:, None] - FEWEST // 2).round().astype(np.int64)
        places = np.minimum(firsts.clip(0, (last + 1 - FEWEST).clip(0)) + np.arange(FEWEST), last)
        near = self.ordered[np.arange(len(last))[:, None, None], places].astype(np.float64)
        return np.nan_to_num(near[:, :, 0] + (near - near[:, :, :1]).mean(axis=2))

    def spreads(self) -> Floats:
        """About a standard deviation, from the narrowest span of quantiles that has any width."""
        low, high = self.quantiles((0.16, 0.02, 0)), self.quantiles((0.84, 0.98, 1))
        # A constant and its rounding take a few values. Close numbers far from 0 take many.
        steps = self.quantiles((0.3, 0.35, 0.65, 0.7))
        stepped = (steps[:, ::2] == steps[:, 1::2]).any(axis=1, keepdims=True)
        spans = np.where(high - low > stepped * ROUNDING * abs(high), high - low, 0)
        return spans[np.arange(len(spans)), (spans > 0).argmax(axis=1)] / 2


class Tolerance(NamedTuple):
    """How far apart two of a series' numbers may be, and still differ by rounding alone."""

    least: Floats
    most: Floats

    @classmethod
    def of(cls, spreads: Floats, middles: Floats) -> "Tolerance":
        """Two integers always differ, and so do numbers that are a thousandth of a spread apart."""
        integers = np.where(np.abs(middles) + spreads < 2.0**64, 0.25, LARGEST)
        return cls(
            ROUNDING * spreads, np.minimum(np.where(spreads > 0, spreads / 1000, LARGEST), integers)
        )

    def at(self, series: Any, values: Floats) -> Floats:
        return np.minimum(self.least[series] + ROUNDING * np.abs(values), self.most[series])


def _cuts(sample: Sample, count: int) -> Floats:
    middle, tails = sample.quantiles((0.5,)), sample.quantiles(_TAILS)
    return np.hstack([2 * tails - middle, sample.quantiles(_CUTS)])[:, :count]


def _common(ordered: Floats, margins: Floats, most: int) -> tuple[Floats, Floats, Floats]:
    """The commonest values, ascending, each with the two ends of the numbers that count as it."""
    firsts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
    counts = np.diff(firsts, append=len(ordered))
    values, margins, counts = (
        each[counts >= FEWEST] for each in (ordered[firsts], margins[firsts], counts)
    )
    firsts = np.flatnonzero(np.diff(values, prepend=-np.inf) > margins)
    kept = np.sort(np.argsort(-np.add.reduceat(counts, firsts), kind="stable")[:most])
    first, last = firsts[kept], np.append(firsts[1:], len(values))[kept] - 1
    low, high = values[first] - margins[first], values[last] + margins[last]
    return values[first], low, np.nextafter(high, np.inf)


@functools.cache
def _only_ranges(n_cuts: int) -> tuple[Indices, Floats, Indices]:
    pieces = np.arange(1 << n_cuts.bit_length()).clip(0, n_cuts)
    return pieces, np.full(n_cuts + 2, np.nan), np.arange(n_cuts + 2)


def _with_values(cuts: Floats, above: Floats, common: tuple[Floats, Floats, Floats]) -> list[Any]:
    """A series' edges, pieces, values, ranges and cuts. A range ends just below each ``above``."""
    values, low, high = common
    own = above.searchsorted(values, "right")
    of_values, numbers = np.arange(len(values)) + own, np.arange(len(cuts) + 1)
    of_others = numbers + own.searchsorted(numbers, "right")
    edges = np.full(1 << (len(cuts) + 2 * len(values)).bit_length(), np.inf)
    edges[: len(cuts) + 2 * len(values)] = np.sort(np.concatenate([above, low, high]))
    floors = np.append(-np.inf, edges[:-1])
    nearest = low.searchsorted(floors, "right") - 1
    inside = (nearest >= 0) & (floors < high[nearest])
    pieces = np.where(inside, of_values[nearest], of_others[above.searchsorted(floors, "right")])
    held, ends = np.full((2, len(values) + len(cuts) + 2), np.nan)
    ranges = np.full(len(held), len(cuts) + 1)
    held[of_values], ends[of_others[:-1]] = values, cuts
    ranges[of_values], ranges[of_others] = own, numbers
    return [edges, pieces, held, ranges, ends]


def fit_bins(
    sample: Sample, tolerance: Tolerance, n_cuts: Indices, n_values: int, whole: NDArray[np.bool_]
) -> Bins:
    """With at most so many cuts for each series, and values. Cuts between ``whole`` numbers are."""
    cuts, every = _cuts(sample, int(n_cuts.max(initial=0))), np.arange(len(whole))[:, None]
    cuts[whole] = np.floor(cuts[whole])
    cuts[np.arange(cuts.shape[1]) >= n_cuts[:, None]] = np.nan
    cuts.sort()
    alike = sample.ordered[:, FEWEST - 1 :] == sample.ordered[:, : 1 - FEWEST]
    repeats = alike.any(axis=1) & (n_values > 0)
    # Only where values may lie on a cut, or within rounding of each other, does it need a margin.
    loose = (repeats | whole | (n_values == 0))[:, None]
    above = np.nextafter(cuts + loose * tolerance.at(every, cuts), np.inf)
    distinct = cuts > np.hstack([np.full((len(cuts), 1), -np.inf), above[:, :-1]])
    room = ((0, 0), (0, cuts.shape[1] + 2))
    cuts = np.pad(np.sort(np.where(distinct, cuts, np.nan)), room, constant_values=np.nan)
    above = np.pad(np.sort(np.where(distinct, above, np.inf)), room, constant_values=np.inf)
    parts: list[list[Any]] = [[np.zeros(0)] * 5]
    for series, count in enumerate(distinct.sum(axis=1).tolist()):
        pieces, values, ranges = _only_ranges(count)
        own = [above[series, : len(pieces)], pieces, values, ranges, cuts[series, : count + 2]]
        if repeats[series]:
            ordered = sample.ordered[series, : sample.present[series]].astype(np.float64)
            common = _common(ordered, tolerance.at(series, ordered), n_values)
            own = _with_values(cuts[series, :count], above[series, :count], common)
        parts.append(own)
    edges, pieces, values, ranges, ends = map(np.concatenate, zip(*parts, strict=True))
    offsets, starts = (np.cumsum([len(part[at]) for part in parts]) for at in (0, 2))
    pieces += starts[:-1].repeat(np.diff(offsets))
    return Bins(
        edges, pieces.astype(np.int32), offsets, starts, values, ranges.astype(np.int32), ends
    )
