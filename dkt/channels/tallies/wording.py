"""Say what a feature shows, from the sums of the earlier rows and of the later."""

from itertools import pairwise

import numpy as np

from dkt.channels.clues import Statement, Totals
from dkt.channels.phrases import and_joined, apart, in_share, number, percents, spelt
from dkt.channels.tallies.codebook import Codebook
from dkt.channels.tallies.loops import buckets_of
from dkt.channels.tallies.relations import RATIOS
from dkt.kernels.distances import Floats

_BARS = 12
_DIGITS = 4  # of a measurement that names a segment
_SWAPPED = 3  # the factor by which two shares move, where one value has taken the place of another


def _ratio(sums: Floats, rows: Floats) -> list[float]:
    return (sums / rows.clip(1e-300)).tolist()


def _stated(kind: str, figures: Floats, text: str) -> Statement:
    return Statement(kind, float(figures[0]), float(figures[1]), text)


def _predicted_by(names: list[str]) -> str:
    return f"what {and_joined(names)} predict{'s' * (len(names) == 1)}"


class Words:
    def __init__(self, book: Codebook, channel: str) -> None:
        self._book, self._bins, self._places, self._channel = book, book.bins, book.places, channel

    def _name(self, totals: Totals, cell: int) -> str:
        return totals.names.column(int(self._book.cells.columns[cell]))

    def _spelt(self, totals: Totals, cell: int, value: float, later: bool = True) -> str:
        return spelt(*totals.names.values(int(self._book.cells.columns[cell]), [value], [later]))

    def _shares(self, totals: Totals, series: int, places: slice) -> Floats:
        """Of the rows in which a series has no gap."""
        sums = totals.sums[self._channel]
        present = sums[:, self._bins.slots(series)][:, :-1].sum(axis=1, keepdims=True)
        return sums[:, places] / present.clip(1e-300)

    def gaps(self, totals: Totals, cell: int) -> Statement:
        sums = totals.sums[self._channel][:, self._bins.slots(cell)]
        before, after = _ratio(sums[:, -1], sums.sum(axis=1))
        text = f"{self._name(totals, cell)} is missing {in_share(before, after)}"
        return Statement("gaps", before, after, text)

    def _newcomer(self, totals: Totals, cell: int) -> tuple[float, float, float] | None:
        """A value without a slot that accounts for the hashed count that rose most, and that count
        before and after."""
        first, last = self._places.buckets + self._book.buckets[cell : cell + 2]
        before, after = self._shares(totals, cell, slice(first, last))
        rises = (after - before) / np.sqrt(after + before + 1e-300)
        if first == last or after[bucket := rises.argmax()] <= 2 * before[bucket]:
            return None
        (values,) = self._book.cells.only([cell]).of(totals.rows())
        values = values[
            (values == values.round().clip(-(2**53), 2**53))
            & np.isnan(self._bins.values[self._bins.of(cell, values)])
        ]
        seen, counts = np.unique(
            values[buckets_of(values, last - first) == bucket], return_counts=True
        )
        if counts.sum() < 3 or counts.max() <= counts.sum() / 2:
            return None
        return seen[counts.argmax()], before[bucket], after[bucket]

    def _moved(
        self, totals: Totals, cell: int, value: float, before: float, after: float, bound: str = ""
    ) -> Statement:
        """One value's share, and that of any other which moved about as far the other way."""
        own, bound = self._bins.slots(cell), bound if before else ""
        text = f"{self._name(totals, cell)} is {self._spelt(totals, cell, value, after > before)} "
        text += in_share(before, after, bound=bound)
        shares, values = self._shares(totals, cell, own), self._bins.values[own]
        against = np.where(np.isnan(values), 0, (shares[0] - shares[1]) / (after - before or 1))
        other = values[slot := against.argmax()], *shares[:, slot]
        if against[slot] < 0.5 and after < before:
            other = self._newcomer(totals, cell) or other
        moved = (other[1] - other[2]) / (after - before or 1)
        swap = max(other[1:]) > _SWAPPED * min(other[1:]) and moved < 2
        if moved >= 0.5 and swap and not np.isnan(other[0]):
            was, now = percents(*other[1:])
            text += (
                f"; {self._spelt(totals, cell, other[0], after < before)} went from {was} to {now}"
            )
        return Statement("value", float(before), float(after), text)

    def value(self, totals: Totals, slot: int) -> Statement:
        cell = self._book.series_of(slot)
        shares = self._shares(totals, cell, slice(slot, slot + 1))[:, 0]
        return self._moved(totals, cell, self._bins.values[slot], *shares)

    def rare(self, totals: Totals, cell: int, place: int) -> Statement:
        """Of the hashed count at this place; or, if that is -1, of them all."""
        first, last = self._places.buckets + self._book.buckets[cell : cell + 2]
        before, after = self._shares(totals, cell, slice(first, last)).sum(axis=1).tolist()
        new = self._newcomer(totals, cell)
        if new and new[2] - new[1] > abs(after - before) / 2:
            return self._moved(totals, cell, *new, bound="at most ")
        what = "level" if self._book.cells.spans[cell] > 1 else "whole number"
        if place >= 0:
            before, after = self._shares(totals, cell, slice(place, place + 1))[:, 0].tolist()
            text = f"{self._name(totals, cell)} has one of a few rare {what}s "
            return Statement("value", before, after, text + in_share(before, after))
        text = f"{self._name(totals, cell)} has a rare or new {what} {in_share(before, after)}"
        return Statement("value", before, after, text)

    def mix(self, totals: Totals, cell: int) -> Statement:
        """Its figures are the shares of the value, or the hashed values, that moved most."""
        first, last = self._places.buckets + self._book.buckets[cell : cell + 2]
        own, name = self._bins.slots(cell), self._name(totals, cell)
        common = self._shares(totals, cell, own)[:, ~np.isnan(self._bins.values[own])]
        shares = np.hstack([common, self._shares(totals, cell, slice(first, last))])
        best = np.abs(np.diff(np.sqrt(shares), axis=0)).argmax()
        text = f"{name} has another mix of values: many are commoner or rarer than before"
        if best < common.shape[1]:
            value = self._bins.values[own][~np.isnan(self._bins.values[own])][best]
            was, now = percents(*shares[:, best])
            level = self._spelt(totals, cell, value, shares[1, best] > shares[0, best])
            text += f", such as {level}, which went from {was} to {now}"
        return _stated("value", shares[:, best], text)

    def digits(self, totals: Totals, cell: int, rank: int) -> Statement:
        first, unit = (
            self._places.digits + cell * self._book.units.shape[1],
            self._book.units[cell, rank],
        )
        before, after = (
            self._shares(totals, cell, slice(first, first + rank + 1)).sum(axis=1).tolist()
        )
        what = "a whole number" if np.isclose(unit, 1) else f"a multiple of {number(unit)}"
        text = f"{self._name(totals, cell)} is {what} {in_share(before, after)}"
        return Statement("value", before, after, text)

    def _below(self, totals: Totals, slot: int) -> tuple[int, Floats]:
        series = self._book.series_of(slot)
        below = self._shares(totals, series, slice(self._bins.starts[series], slot + 1))
        return series, below.sum(axis=1).clip(0, 1).round(14)

    def _cut(self, totals: Totals, cell: int, slot: int) -> str:
        cut, spread = self._bins.cuts[slot], self._book.reaches[cell] / 3
        (held,) = totals.names.values(int(self._book.cells.columns[cell]), [cut])
        return number(held, int(np.clip(np.log10((abs(held) + spread) / spread) + 3, 3, 15)))

    def quantile(self, totals: Totals, slot: int) -> Statement:
        cell, below = self._below(totals, slot)
        cut, high = self._cut(totals, cell, slot), below.mean() > 0.25
        side, shares = (f"above {cut}", 1 - below) if high else (f"{cut} or less", below)
        text = f"{self._name(totals, cell)} is {side} "
        return _stated("quantile", shares, text + in_share(*shares))._replace(cut=slot)

    def ranks(self, totals: Totals, cell: int) -> Statement:
        """By the cut at which the two samples are furthest apart."""
        own = self._bins.slots(cell)
        gaps = np.abs(np.diff(self._shares(totals, cell, own).cumsum(axis=1), axis=0))[0]
        return self.quantile(
            totals, own.start + np.where(np.isnan(self._bins.cuts[own]), -1, gaps).argmax()
        )

    def residual(self, totals: Totals, slot: int) -> Statement:
        series, below = self._below(totals, slot)
        cell, *terms = self._book.residuals.terms[series - len(self._book.centres)].tolist()
        others, cut = (
            [self._name(totals, term) for term in terms if term >= 0],
            self._bins.cuts[slot],
        )
        if exact := abs(cut) < 1e-5 * self._book.reaches[cell]:
            side, shares = ("above", 1 - below) if below.mean() > 0.5 else ("below", below)
        else:
            side, shares = ("above", 1 - below) if cut > 0 else ("below", below)
        text = f"{self._name(totals, cell)} is {'' if exact else f'over {number(abs(cut), 2)} '}"
        text += f"{side} {_predicted_by(others)} {in_share(*shares)}"
        return _stated("relation", shares, text)

    def pair(self, totals: Totals, pair: int, rank: int) -> Statement:
        first = self._places.ratios + pair * (len(RATIOS) + 1)
        sums = totals.sums[self._channel][:, first : first + len(RATIOS) + 1]
        before, after = _ratio(sums[:, : rank + 1].sum(axis=1), sums.sum(axis=1))
        how = "seldom go together" if RATIOS[rank] < 0.5 else "are not a typical pair"
        names = and_joined([self._name(totals, cell) for cell in self._book.pairs.cells[pair]])
        text = f"{names} have values that {how} {in_share(before, after)}"
        return Statement("relation", before, after, text)

    def _segment(self, totals: Totals, segment: int) -> tuple[str, Floats]:
        """Which rows it has, and its sums."""
        slot, first = self._book.segments[segment], self._places.segments
        cell, first = self._book.series_of(slot), first + segment * self._places.stride
        level = self._spelt(totals, cell, value := self._bins.values[slot])
        if value % 1 and len(level) > len(short := number(value, _DIGITS)):
            level = f"about {short}"
        where = f"where {self._name(totals, cell)} is {level}"
        return where, totals.sums[self._channel][:, first : first + self._places.stride]

    def gaps_in(self, totals: Totals, segment: int, cell: int) -> Statement:
        where, sums = self._segment(totals, segment)
        before, after = _ratio(sums[:, 0] - sums[:, 1 + cell], sums[:, 0])
        text = (
            f"{self._name(totals, cell)} is missing {in_share(before, after, f'the rows {where}')}"
        )
        return Statement("gaps", before, after, text)

    def mean_in(self, totals: Totals, segment: int, series: int) -> Statement:
        where, sums = self._segment(totals, segment)
        rows, _, values = np.split(sums[:, 1:], 3, axis=1)
        means = values / rows.clip(1e-300)
        if series >= len(self._book.centres):
            return self._residual_in(totals, where, series, means)
        name, means = self._name(totals, series), means[:, series]
        if self._book.cells.spans[series] > 1:
            own = self._bins.slots(series)
            commonest = self._bins.values[own][self._book.scores[own].argmax()]
            text = f"{name} is {self._spelt(totals, series, commonest)} "
            return _stated("value", means, text + in_share(means[0], means[1], f"the rows {where}"))
        column = int(self._book.cells.columns[series])
        before, after = totals.names.values(column, means + self._book.centres[series])
        was, now = apart(before, after)
        text = f"{name} averages {now} {where}, against {was} before"
        present = totals.sums[self._channel][:, self._bins.slots(series)][:, :-1].sum()
        share = rows[:, series].sum() / max(present, 1)
        return Statement("mean", float(before), float(after), text, share=float(share))

    def _residual_in(self, totals: Totals, where: str, series: int, means: Floats) -> Statement:
        """It is put down to the term whose own mean did most to move it."""
        terms, slopes, _ = (each[series - len(self._book.centres)] for each in self._book.residuals)
        terms, slopes, moves = terms[terms >= 0], slopes[terms >= 0], means[1] - means[0]
        cell = terms[best := (slopes * moves[terms] * moves[series]).argmax()]
        before, after = (means[:, series] / slopes[best]).tolist()
        was, now = (f"{number(abs(v), 2)} {'above' if v > 0 else 'below'}" for v in (before, after))
        others = [self._name(totals, other) for other in terms if other != cell]
        text = f"{self._name(totals, cell)} averages {now} {_predicted_by(others)} {where}, "
        column = int(self._book.cells.columns[cell])
        return Statement("relation", before, after, f"{text}against {was} before", column)

    def profile(self, totals: Totals, cell: int, cut: int | None) -> tuple[list[str], Floats]:
        """A few levels or ranges of a cell, and each sample's share of its rows in them. One range
        ends with the slot ``cut``, and the outer ones are open."""
        own, column = self._bins.slots(cell), int(self._book.cells.columns[cell])
        sums, values = totals.sums[self._channel][:, own], self._bins.values[own]
        shares, common = (
            sums / sums.sum(axis=1, keepdims=True).clip(1e-300),
            np.flatnonzero(~np.isnan(values)),
        )
        few = len(common) <= _BARS and shares[:, common].sum() > 0.9 * shares[:, :-1].sum()
        if few or self._book.cells.spans[cell] > 1:
            interest = np.abs(np.diff(np.sqrt(shares), axis=0))[0] + shares.mean(axis=0) / 2
            shown = common if few else common[np.argsort(-interest[common])[:_BARS]]
            names = totals.names.values(column, values[shown], shares[1, shown] > shares[0, shown])
            labels = [*(name if isinstance(name, str) else spelt(name) for name in names), "others"]
            bars = [*shares[:, shown].T, shares[:, :-1].sum(axis=1) - shares[:, shown].sum(axis=1)]
        else:
            ends = np.flatnonzero(~np.isnan(self._bins.cuts[own]))
            below = shares.sum(axis=0)[:-1].cumsum()
            inner = ends[(below[ends] > 0) & (below[ends] < below[-1])]
            ends = inner if len(inner) else ends[:1]
            step = -(-len(ends) // _BARS)
            ends = ends[0 if cut is None else ends.searchsorted(cut - own.start) % step :: step]
            cuts = [self._cut(totals, cell, own.start + end) for end in ends]
            labels = [f"up to {cuts[0]}", *map(" to ".join, pairwise(cuts)), f"above {cuts[-1]}"]
            bars = list(np.add.reduceat(shares[:, :-1], np.append(0, ends + 1), axis=1).T)
        table = np.array([*bars, shares[:, -1]]).clip(0).round(12)
        filled = table.any(axis=1)
        return np.array([*labels, "missing"], object)[filled].tolist(), table[filled].T
