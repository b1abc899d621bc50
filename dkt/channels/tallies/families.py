"""The features that are read from the sums. Each is a stretch of them, over another stretch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dkt.channels.clues import Statement, Totals, single
from dkt.channels.tallies.bins import ROUNDING
from dkt.channels.tallies.codebook import FEWEST_BUCKETS, Codebook
from dkt.channels.tallies.relations import RATIOS
from dkt.channels.tallies.wording import Words
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Indices

_FEW_LEVELS, _MOST_MIXES = 4, 12


class Stretches(NamedTuple):
    starts: Indices
    stops: Indices

    @classmethod
    def at(cls, places: Any) -> "Stretches":
        return cls(np.asarray(places).ravel(), np.asarray(places).ravel() + 1)

    def only(self, chosen: Any) -> "Stretches":
        return Stretches(self.starts[chosen], self.stops[chosen])

    def joined(self, other: "Stretches") -> "Stretches":
        return Stretches(np.append(self.starts, other.starts), np.append(self.stops, other.stops))

    def of(self, sums: Floats, running: Callable[[], Floats]) -> Floats:
        """``running`` gives the sum before each place, among those that are counts."""
        if (self.stops - self.starts == 1).all():
            return sums.take(self.starts, axis=1)
        found = running().take(self.stops, axis=1)
        found -= running().take(self.starts, axis=1)
        return found

    def spread(self, weights: Floats, size: int) -> Floats:
        """The weight of each sum, given that of each stretch."""
        steps = np.bincount(self.starts, weights, size + 1)
        found = (steps - np.bincount(self.stops, weights, size + 1)).cumsum()[:size]
        return np.where(np.abs(found) > 1e-12 * np.abs(weights).max(initial=0), found, 0)


class Family(NamedTuple):
    """As `Clues`, but for any sums."""

    name: str
    kind: str
    sums: Stretches
    rows: Stretches
    columns: Indices
    word: Callable[[int, Totals], Statement]
    series: Indices | None = None
    """For each share, the series whose slowness could account for it, or -1."""
    clarity: Any = 1.0
    segments: Floats | None = None
    shares: bool = True
    together: bool = False
    chance: Any = 0.0
    """For each share, what any smooth distribution would give it."""


def _each(word: Callable[..., Statement], *arguments: Any) -> Callable[[int, Totals], Statement]:
    return lambda feature, totals: word(totals, *(int(each[feature]) for each in arguments))


class Families:
    def __init__(self, book: Codebook, channel: str) -> None:
        self._book, self._places, self._words = book, book.places, Words(book, channel)
        self._cells = np.arange(len(book.centres))
        self._present = Stretches(book.bins.starts[:-1], book.bins.starts[1:] - 1)
        self._all = Stretches.at([self._places.rows])
        terms = book.residuals.terms
        own = np.pad(self._cells[:, None], ((0, 0), (0, terms.shape[1] - 1)), constant_values=-1)
        self._columns = np.append(book.cells.columns, -1)[np.vstack([own, terms])]

    def _within(self, name: str, kind: str, sums: Stretches, series: Indices, word: Any) -> Family:
        """Shares of the rows in which a series has no gap."""
        return Family(
            name,
            kind,
            sums,
            self._present.only(series),
            self._columns[series],
            word,
            single(series),
        )

    def _values(self) -> Iterator[Family]:
        """A column with few levels is spared the correction for all the values of the others."""
        book, cells, words = self._book, self._cells, self._words
        gaps, columns = Stretches.at(self._present.stops[cells]), single(book.cells.columns)
        yield Family(
            "gaps", "gaps", gaps, self._all, columns, _each(words.gaps, cells), clarity=2.0
        )
        slots = np.flatnonzero(~np.isnan(book.bins.values))
        owners, is_category = book.series_of(slots), book.cells.spans > 1
        sizes, starts = np.diff(book.buckets), self._places.buckets + book.buckets
        variety = np.bincount(owners, minlength=len(cells)) + sizes * (sizes > FEWEST_BUCKETS)
        few, named = variety[owners] <= _FEW_LEVELS, is_category[owners]
        for name, own in {
            "few levels": few,
            "levels": ~few & named,
            "values": ~few & ~named,
        }.items():
            word = _each(words.value, slots[own])
            yield self._within(name, "value", Stretches.at(slots[own]), owners[own], word)
        hashed, buckets = cells.repeat(sizes), np.arange(starts[0], starts[-1])
        rare = Stretches(starts[:-1], starts[1:]).only(sizes > 0).joined(Stretches.at(buckets))
        series = np.append(cells[sizes > 0], hashed)
        word = _each(words.rare, series, np.where(rare.stops - rare.starts > 1, -1, rare.starts))
        family = self._within("rare values", "value", rare, series, word)
        yield family._replace(clarity=np.where(rare.stops - rare.starts > 1, 0.1, 0.6))
        fractions = np.bincount(owners, book.bins.values[slots] % 1 != 0, len(cells))
        order = np.lexsort((-variety, ~is_category))
        for cell in np.sort(
            order[((variety > _FEW_LEVELS) & (fractions == 0))[order]][:_MOST_MIXES]
        ):
            own = Stretches.at(np.append(slots[owners == cell], buckets[hashed == cell]))
            series, name = (
                np.full(len(own.starts), cell),
                "levels" if is_category[cell] else "integers",
            )
            family = self._within(f"mix of {name}", "value", own, series, _each(words.mix, series))
            yield family._replace(clarity=0.1, together=True)

    def _ranks(self) -> Family:
        """The test of van der Waerden, on each number."""
        book = self._book
        scored = np.add.reduceat(np.abs(book.scores), book.bins.starts[:-1])[self._cells] > 0
        cells = self._cells[scored & (book.cells.spans == 1)]
        own = Stretches.at(self._places.scores + cells), cells, _each(self._words.ranks, cells)
        return self._within("ranks", "quantile", *own)._replace(
            series=None, shares=False, clarity=0.8
        )

    def _digits(self) -> Family:
        units = self._book.units
        cells, ranks = np.nonzero(units > 0)
        starts = self._places.digits + cells * units.shape[1]
        word = _each(self._words.digits, cells, ranks)
        family = self._within("digits", "value", Stretches(starts, starts + ranks + 1), cells, word)
        # However slow a number is, its last digits are not, unless it keeps to a few values.
        series = np.where(self._book.discrete[cells], cells, -1)
        least, most = (each[cells] for each in self._book.tolerance)
        margins = np.minimum(4 * least + ROUNDING * np.abs(self._book.centres[cells]), most)
        chance = 2 * margins / units[cells, ranks]
        return family._replace(series=single(series), clarity=0.9 - ranks / 50, chance=chance)

    def _ranges(self) -> Iterator[Family]:
        ends = np.flatnonzero(~np.isnan(self._book.bins.cuts))
        series = self._book.series_of(ends)
        for name, kind, word, own in (
            ("quantiles", "quantile", self._words.quantile, series < len(self._cells)),
            ("residuals", "relation", self._words.residual, series >= len(self._cells)),
        ):
            below = Stretches(self._present.starts[series[own]], ends[own] + 1)
            yield self._within(name, kind, below, series[own], _each(word, ends[own]))

    def _pairs(self) -> Family:
        cells = self._book.pairs.cells
        pairs, ranks = np.divmod(np.arange(len(cells) * len(RATIOS)), len(RATIOS))
        starts = self._places.ratios + pairs * (len(RATIOS) + 1)
        below, columns = Stretches(starts, starts + ranks + 1), self._book.cells.columns[cells]
        word = _each(self._words.pair, pairs, ranks)
        return Family("pairs", "relation", below, self._all, columns[pairs], word, cells[pairs])

    def _segments(self) -> Iterator[Family]:
        book, places, n_cells = self._book, self._places, len(self._cells)
        owners = book.series_of(book.segments)
        named = np.column_stack([book.cells.columns[owners], book.bins.values[book.segments]])
        segments, series = np.nonzero(self._columns[:, 0] != named[:, :1])
        first, plain = places.segments + segments * places.stride, series < n_cells
        present, scores = first + 1 + series, first + 1 + len(self._columns) + series
        family = partial(Family, clarity=0.8)
        yield family(
            "gaps in segments",
            "gaps",
            Stretches.at(present[plain]),
            Stretches.at(first[plain]),
            self._columns[series[plain]],
            _each(self._words.gaps_in, segments[plain], series[plain]),
            segments=named[segments[plain]],
            clarity=1.7,
        )
        word = _each(self._words.mean_in, segments, series)
        own = Stretches.at(scores), Stretches.at(present), self._columns[series], word
        yield family("means in segments", "mean", *own, segments=named[segments], shares=False)

    def listed(self) -> list[Family]:
        """Those that have any feature, with the peaks last."""
        every = (
            *self._values(),
            self._digits(),
            self._ranks(),
            *self._ranges(),
            self._pairs(),
            *self._segments(),
        )
        return sorted((f for f in every if len(f.columns)), key=lambda f: not f.together)
