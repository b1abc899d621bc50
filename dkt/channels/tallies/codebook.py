"""All that the pilot decides about what is counted, and where each count lies among the sums.

A series is a cell of the row, or the residual of one.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from dkt.channels.cells import Cells
from dkt.channels.column_features import REACH
from dkt.channels.tallies import relations
from dkt.channels.tallies.bins import MOST_CUTS, ROUNDING, Bins, Sample, Tolerance, fit_bins
from dkt.channels.tallies.relations import RATIOS, Codings, Pairs, Residuals
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import Scaling
from dkt.summaries.grouping import Indices

SUMS = 2**14
"""About the most that a group has."""

FEWEST_BUCKETS = 16

_MOST_VALUES, _MOST_BUCKETS = 255, 256
_UNITS = np.array([1, 0.5, 0.1, 0.05, 0.01, 0.005, 0.001, 0.0001])  # each divides those before it
_ROUND = 1000  # tolerances, that the finest unit must span
_SEGMENT_LEVELS, _SEGMENT_SHARE = 16, 0.005
_ALL_PAIRS, _MOST_CODINGS = 24, 96
_ALL_CUTS = 768  # among many numbers, only the tails are cut: their powers see to the middle
_KIN = 16
_DISCRETE = 0.9


class Places(NamedTuple):
    """Where each part of a group's sums starts. The slots of the series come before them all."""

    buckets: int
    digits: int
    ratios: int
    scores: int
    """Each cell's, summed."""
    rows: int
    """And next, how many of them were counted."""
    segments: int
    stride: int
    """Of a segment: its rows; then the rows of each series, their scores, and their values."""
    tails: int
    """For each cell, the rows beyond its reach, and what those add to its sum and its squares."""
    end: int


class Codebook(NamedTuple):
    cells: Cells
    """In any order."""
    tolerance: Tolerance
    centres: Floats
    reaches: Floats
    """How far from its centre each cell is before the channel of powers cuts it off."""
    bins: Bins
    scores: Floats
    """For each slot: its normal score; or for a category, whether it is the commonest level."""
    buckets: Indices
    """Where each cell's hashed counts start, for levels and integers that have no slot."""
    units: Floats
    """Cells x units, descending, of which a number may be a multiple; or NaN."""
    discrete: NDArray[np.bool_]
    """For each cell, whether nearly all of its values are common ones."""
    residuals: Residuals
    pairs: Pairs
    segments: Indices
    """The slot of each."""
    kin: Indices
    """For each cell, the others that are most closely tied to it."""
    ties: Floats
    """How closely, as a correlation."""

    @property
    def places(self) -> Places:
        n_cells = len(self.centres)
        stride = 1 + 3 * (n_cells + len(self.residuals.terms))
        sizes = (
            *(self.bins.starts[-1], self.buckets[-1], self.units.size),
            *(len(self.pairs.cells) * (len(RATIOS) + 1), n_cells, 2, len(self.segments) * stride),
            3 * n_cells,
        )
        *starts, tails, end = np.cumsum(sizes).tolist()
        return Places(*starts, stride, tails, end)  # type: ignore[call-arg]

    def series_of(self, slots: Any) -> Any:
        return self.bins.starts.searchsorted(slots, "right") - 1

    def stored(self) -> dict[str, NDArray[Any]]:
        arrays: dict[str, NDArray[Any]] = {}
        for name, part in self._asdict().items():
            if isinstance(part, tuple):
                arrays |= {f"{name}_{k}": v for k, v in part._asdict().items()}  # type: ignore[attr-defined]
            else:
                arrays[name] = part
        return arrays

    @classmethod
    def restored(cls, arrays: Mapping[str, NDArray[Any]], width: int) -> "Codebook":
        parts: list[Any] = [
            kind(*(np.array(arrays[f"{name}_{field}"]) for field in kind._fields))
            if hasattr(kind, "_fields")
            else np.array(arrays[name])
            for name, kind in cls.__annotations__.items()
        ]
        if not (book := cls(*parts))._is_whole(width):
            raise ValueError("its tallies do not fit together")
        return book

    def _is_whole(self, width: int) -> bool:
        """Compiled code trusts every index, so a file's are checked."""
        bins, pairs, terms, n_cells = self.bins, self.pairs, self.residuals.terms, len(self.centres)
        lengths, slots = np.diff(bins.offsets), np.diff(bins.starts)
        by_cell = (
            *self.cells,
            *self.tolerance,
            self.reaches,
            self.buckets[1:],
            self.units,
            self.discrete,
        )
        every = np.arange(len(lengths))
        in_row = self.cells.only(self.cells.columns[: len(self.cells.spans)].argsort())
        return bool(
            {len(each) for each in by_cell} == {n_cells}
            and len(lengths) == len(slots) == n_cells + len(terms)
            and self.residuals.slopes.shape == terms.shape
            and len(self.residuals.intercepts) == len(terms)
            and (in_row.columns == in_row.spans.cumsum() - in_row.spans).all()
            and self.cells.spans.min() > 0 == self.buckets[0] == bins.offsets[0] == bins.starts[0]
            and self.cells.spans.sum() == width
            and (np.bitwise_count(lengths) == 1).all()
            and np.diff(self.buckets).min() >= 0 < slots.min()
            and len(bins.edges) == len(bins.pieces) == bins.offsets[-1]
            and len(bins.values) == len(bins.ranges) == len(self.scores) == bins.starts[-1]
            and np.array_equal(self.series_of(bins.pieces), every.repeat(lengths))
            and np.isin(terms, range(-1, n_cells)).all()
            and np.isin(pairs.cells, range(n_cells)).all()
            and np.isin(self.series_of(self.segments), range(n_cells)).all()
            and bins.ranges.min() >= 0 == pairs.offsets[0]
            and pairs.tables.max(initial=0) <= len(RATIOS)
            and len(pairs.tables) == pairs.offsets[-1]
            and np.array_equal((sizes := _sizes(bins, pairs.cells, pairs.fine))[:, 1], pairs.widths)
            and np.array_equal(sizes.prod(axis=1), np.diff(pairs.offsets))
        )


def _sizes(bins: Bins, cells: Indices, fine: Indices) -> Indices:
    """How many codes each cell has."""
    coarse = np.maximum.reduceat(bins.ranges, bins.starts[:-1]) + 1
    return np.where(fine, np.diff(bins.starts)[cells], coarse[cells])


def _units(spreads: Floats, tolerance: Tolerance, middles: Floats, count: int) -> Floats:
    """Round numbers below each spread. Where few are kept, they are those in the middle."""
    with np.errstate(divide="ignore"):
        top = 10 ** np.floor(np.log10(2 * spreads))
    first = min((len(_UNITS) - count + 1) // 2, 2)
    units = top[:, None] * _UNITS[first : first + count]
    least = _ROUND * tolerance.at(slice(None), middles)
    return np.where(units > least[:, None], units, np.nan)


def _scores(bins: Bins, counts: Floats, sample: Sample, numbers: NDArray[np.bool_]) -> Floats:
    counts, sizes = counts.astype(np.float64), np.diff(bins.starts)
    counts[gaps := bins.starts[1:] - 1] = 0
    totals = np.add.reduceat(counts, bins.starts[:-1])
    below = counts.cumsum() - counts / 2 - (totals.cumsum() - totals).repeat(sizes)
    # The other rows of a range lie among its common values, though their slot comes after them.
    for cell in np.flatnonzero(numbers & bins.repeats[: len(numbers)]):
        own, ordered = bins.slots(cell), sample.ordered[cell, : sample.present[cell]]
        slots, ranks = bins.of(cell, ordered) - own.start, np.arange(len(ordered)) + 0.5
        summed = np.bincount(slots, ranks, sizes[cell])
        np.divide(summed, counts[own], out=below[own], where=counts[own] > 0)
    scores = special.ndtri((below + 1) / (totals.repeat(sizes) + 2))
    for own in map(bins.slots, np.flatnonzero(~numbers)):
        commonest = np.where(np.isnan(bins.values[own]), -1, counts[own]).argmax()
        scores[own] = np.where(np.arange(own.stop - own.start) == commonest, 1, -1)
    scores[gaps] = 0
    return scores


def _codings(bins: Bins, slots: NDArray[np.int32], covered: Floats, numbers: Any) -> Codings:
    """A cell that mostly has common values is known by its slot, and a number also by its range.
    Among many cells, numbers are left to regression."""
    every = np.arange(len(covered))
    sizes = _sizes(bins, np.stack([every, every]), np.array([[0], [1]]))
    fine = covered > 0.5
    coarse = numbers & (len(every) <= _ALL_PAIRS) & (~fine | (sizes[1] > 3 * sizes[0]))
    # Categories come first, as nothing else looks at how they go together.
    own = every[fine][np.argsort(numbers[fine], kind="stable")]
    cells = np.append(own, every[coarse])[:_MOST_CODINGS]
    is_fine = (np.arange(len(cells)) < len(own)).astype(np.int64)
    codes = slots[cells] - bins.starts[cells, None].astype(np.int32)
    codes[len(own) :] = bins.ranges[slots[cells[len(own) :]]]
    return Codings(codes, cells, is_fine, sizes[is_fine, cells])


def _segments(bins: Bins, shares: Floats, numbers: Any, most: int) -> Indices:
    """The commonest levels of the cells that have few. Those of categories come first."""
    common = np.where(np.isnan(bins.values), 0, shares)
    chosen = [np.zeros(0, np.int64)]
    for cell in np.flatnonzero(np.add.reduceat(common, bins.starts[:-1])[: len(numbers)] > 0):
        own = bins.slots(cell)
        top = own.start + np.argsort(-common[own], kind="stable")[:_SEGMENT_LEVELS]
        top = top[common[top] >= _SEGMENT_SHARE]
        if len(top) > 1 and common[top].sum() > (2 / 3 if numbers[cell] else 1 / 4):
            chosen.append(top)
    slots = np.concatenate(chosen)
    later = numbers[bins.starts.searchsorted(slots, "right") - 1]
    return np.sort(slots[np.lexsort((-common[slots], later))][:most])


def _kin(related: Floats, codings: Codings, gains: Floats) -> tuple[Indices, Floats]:
    ties = np.abs(related)
    np.maximum.at(ties, np.ix_(codings.cells, codings.cells), np.sqrt(-np.expm1(-2 * gains)))
    kin, tied = np.zeros((len(ties), min(_KIN, len(ties))), np.int64), ties.any(axis=1)
    kin[tied] = np.argpartition(-ties[tied], kin.shape[1] - 1)[:, : kin.shape[1]]
    return kin, np.take_along_axis(ties, kin, axis=1).astype(np.float64)


def fit_codebook(
    rows: Floats,
    layout: Cells,
    scaling: Scaling,
    most: int = SUMS,
    hide_rows: bool = False,
    relate: bool = True,
) -> Codebook:
    """From pilot rows in random order, with about ``most`` sums for a group.

    Unless it is to ``relate`` the cells, it has no residuals, pairs or segments.
    """
    cells, numbers = layout.of(rows), layout.spans == 1
    sample, each = Sample.of(cells), max(most // (4 * len(cells)), 2)
    spreads, middles = sample.spreads() * numbers, sample.quantiles((0.5,))[:, 0]
    whole = ~(np.abs(cells[:, :256] - cells[:, :256].round().clip(-(2**53), 2**53)) > 0).any(axis=1)
    tolerance, n_cuts = (
        Tolerance.of(spreads, middles),
        min(each, MOST_CUTS, max(_ALL_CUTS // len(cells), 4)),
    )
    tolerance.most[~numbers] = 0
    bins = fit_bins(sample, tolerance, n_cuts * numbers, min(each, _MOST_VALUES), whole)

    # A category's code is no quantity, so regression sees it as a constant.
    plain = cells if numbers.all() else np.where(numbers[:, None], cells, 0)
    of_plain = (
        sample if numbers.all() else Sample(sample.ordered * numbers[:, None], sample.present)
    )
    related = relations.correlations(plain, of_plain) if relate else np.zeros((len(cells),) * 2)
    terms = 6 if len(cells) <= 64 else 2
    residuals = relations.fit_residuals(plain, of_plain, related, most // 64, terms)
    left = residuals.of(plain)
    margin = ROUNDING * (np.abs(residuals.slopes) * (spreads + abs(middles))[residuals.terms])
    own = Tolerance(*[4 * margin.sum(axis=1)] * 2)
    bins = bins.then(
        fit_bins(Sample.of(left), own, np.full(len(left), max(n_cuts, 9)), 0, own.least < 0)
    )

    # Among many numbers that are all unrelated and never repeat, nothing needs the pilot's slots.
    repeats = bins.repeats
    series = [*cells, *left] if repeats.any() or len(cells) <= _ALL_PAIRS else []
    slots = np.zeros((len(repeats), len(rows) if series else 0), np.int32)
    for index, values in enumerate(series):
        slots[index] = bins.of(index, values)
    counts = np.bincount(slots.ravel(), minlength=bins.starts[-1])
    shares = counts / len(rows)
    covered = np.add.reduceat(shares * ~np.isnan(bins.values), bins.starts[:-1])[: len(cells)]
    codings = _codings(bins, slots, covered * len(rows) / sample.present.clip(1), numbers)
    gains = codings.gains() if relate else np.zeros((len(codings.cells),) * 2)

    others = (sample.present - covered * len(rows)) * (whole | ~numbers)
    buckets = others.clip(FEWEST_BUCKETS, _MOST_BUCKETS).astype(np.int64).clip(0, each)
    buckets[(others < 1) & numbers & (each < FEWEST_BUCKETS)] = 0
    stride = 1 + 3 * (len(cells) + len(left))
    return Codebook(
        layout,
        tolerance,
        scaling.centre[layout.columns] * numbers,
        np.where(numbers, REACH / scaling.factor[layout.columns], np.inf),
        bins,
        _scores(bins, counts, sample, numbers),
        np.cumsum(np.append(0, buckets)),
        _units(spreads, tolerance, middles, min(max(each // 2, 1), len(_UNITS))),
        covered * len(rows) > _DISCRETE * sample.present,
        residuals,
        relations.fit_pairs(codings, gains, most // 128, hide_rows),
        _segments(bins, shares, numbers, relate * most // (2 * stride)),
        *_kin(related, codings, gains),
    )
