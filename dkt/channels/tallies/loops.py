"""The loops that count. A tile of rows first becomes places among the sums, column by column."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Adder, Features
from dkt.channels.cells import GAP_CODE
from dkt.channels.tallies.bins import ROUNDING, Bins
from dkt.channels.tallies.codebook import Codebook, Places
from dkt.channels.tallies.relations import RATIOS
from dkt.kernels.compiled import compiled, inlined, inner, polymorphic
from dkt.kernels.distances import Floats
from dkt.kernels.hashing import mix
from dkt.kernels.scaling import LARGEST
from dkt.kernels.simd import LANES, element, load, load_first, positive_lanes, put, store
from dkt.summaries.grouping import Batch, Indices

_TILE = 32
_N_RATIOS = len(RATIOS) + 1


class _Room(NamedTuple):
    values: Floats
    """Series x rows."""
    slots: NDArray[np.uint32]
    """The same shape."""
    vectors: Floats
    """What each row adds to each segment that it is in."""
    segment_at: Indices
    """For each slot, where the sums of its segment start, or 0."""
    segmenters: Indices
    """The cells that have segments."""


class _Sums(NamedTuple):
    """Of one group."""

    sums: Floats


class _Scores(NamedTuple):
    """Of each row of a tile: its features, times their weights."""

    weights: Floats
    scores: Floats


@polymorphic
def _put(out: Any, row: int, place: Any, amount: float) -> None:
    """Note one feature of a row."""


@_put.register(_Sums)
def _put_in_sums(out: _Sums, row: int, place: Any, amount: float) -> None:
    out.sums[np.uintp(place)] += amount


@_put.register(_Scores)
def _put_in_scores(out: _Scores, row: int, place: Any, amount: float) -> None:
    out.scores[row] += amount * out.weights[place]


@polymorphic
def _put_all(out: Any, row: int, first: int, amounts: Floats) -> None:
    """Note consecutive features of a row."""


@_put_all.register(_Sums)
def _put_all_in_sums(out: _Sums, row: int, first: int, amounts: Floats) -> None:
    whole = len(amounts) - len(amounts) % LANES
    for k in range(0, whole, LANES):
        store(out.sums, first + k, load(out.sums, first + k) + load(amounts, k))
    for k in range(whole, len(amounts)):
        put(out.sums, first + k, element(out.sums, first + k) + element(amounts, k))


@_put_all.register(_Scores)
def _put_all_in_scores(out: _Scores, row: int, first: int, amounts: Floats) -> None:
    for k in range(len(amounts)):
        _put(out, row, first + k, amounts[k])


@inlined
def bucket_of(value: float, count: int) -> int:
    return int((mix(np.int64(value), 1) >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))


@inner
def _gather(book: Codebook, rows: Floats, values: Floats) -> None:
    columns, spans = book.cells
    for cell in range(len(columns)):
        first, out = np.uintp(columns[cell]), values[cell]
        for i in range(len(rows)):
            out[i] = rows[i, first] if abs(rows[i, first]) <= LARGEST else np.nan
        for i in range(len(rows) if spans[cell] > 1 else 0):
            code = positive_lanes(load_first(rows, i * rows.shape[1] + columns[cell], spans[cell]))
            out[i] = np.nan if code == GAP_CODE else code + 0 * out[i]
    terms, slopes, intercepts = book.residuals
    for residual in range(len(terms)):
        out = values[len(columns) + residual]
        for i in range(len(rows)):
            out[i] = intercepts[residual]
        for term in range(terms.shape[1]):
            own, slope = values[terms[residual, term]], slopes[residual, term]
            for i in range(len(rows) if terms[residual, term] >= 0 else 0):
                out[i] += slope * own[i]


@inner
def _find_slots(bins: Bins, count: int, room: _Room) -> None:
    """A binary search that takes each step for all rows, so that no row waits for another."""
    for series in range(len(room.values)):
        values, at, first = room.values[series], room.slots[series], bins.offsets[series]
        step, gap = np.uint32(bins.offsets[series + 1] - first), bins.starts[series + 1] - 1
        for i in range(count):
            at[i] = first
        while step > 1:
            step = np.uint32(step >> 1)
            for i in range(count):
                at[i] += step * np.uint32(bins.edges[np.uint32(at[i] + step - 1)] <= values[i])
        for i in range(count):
            at[i] = bins.pieces[at[i]] if values[i] == values[i] else gap


@inlined
def _is_multiple(value: float, unit: float, margin: float) -> bool:
    return abs(value - unit * np.rint(value * (1 / unit))) <= margin


@inner
def _add_cell(book: Codebook, places: Places, cell: int, count: int, room: _Room, out: Any) -> None:
    """Its score, its digits, its hashed values, and its tails."""
    values, slots, units = room.values[cell], room.slots[cell], book.units[cell]
    least, most = book.tolerance.least[cell], book.tolerance.most[cell]
    n_units, centre, reach = 0, book.centres[cell], book.reaches[cell]
    for unit in units:
        n_units += unit > 0
    usual = min(4 * least + ROUNDING * abs(centre), most)  # so that chance hits follow no shift
    finest, digits = units[n_units - 1], places.digits + cell * len(units)
    buckets, n_buckets = book.buckets[cell], book.buckets[cell + 1] - book.buckets[cell]
    for i in range(count):
        value = values[i]
        _put(out, i, places.scores + cell, book.scores[slots[i]])
        margin = min(least + ROUNDING * abs(value), most)
        if _is_multiple(value, finest, usual):
            coarsest = 0
            for k in range(n_units - 1):
                coarsest += not _is_multiple(value, units[k], usual)
            _put(out, i, digits + coarsest, 1.0)
        whole = np.rint(value)
        is_whole = abs(value - whole) <= margin and abs(whole) < 2.0**53
        if n_buckets and is_whole and np.isnan(book.bins.values[slots[i]]):
            _put(out, i, places.buckets + buckets + bucket_of(whole, n_buckets), 1.0)
        if abs(value - centre) > reach:
            tails, far = places.tails + 3 * cell, value - centre
            _put(out, i, tails, 1.0)
            _put(out, i, tails + 1, far - np.copysign(reach, far))
            _put(out, i, tails + 2, far * far - reach * reach)


@inner
def _add_pairs(book: Codebook, first: int, count: int, room: _Room, out: Any) -> None:
    (cells, fine, widths, offsets, tables), bins = book.pairs, book.bins
    for pair in range(len(cells)):
        a, b = cells[pair, 0], cells[pair, 1]
        for i in range(count):
            one, other = room.slots[a, i], room.slots[b, i]
            down = one - bins.starts[a] if fine[pair, 0] else bins.ranges[one]
            across = other - bins.starts[b] if fine[pair, 1] else bins.ranges[other]
            ratio = tables[np.uintp(offsets[pair] + down * widths[pair] + across)]
            _put(out, i, first + pair * _N_RATIOS + ratio, 1.0)


@inner
def _add_segments(book: Codebook, count: int, room: _Room, out: Any) -> None:
    n_cells, n_series, vectors = len(book.centres), len(room.slots), room.vectors
    stride = 1 + 3 * n_series
    for series in range(n_series):
        is_category, centre = False, 0.0
        if series < n_cells:
            is_category, centre = book.cells.spans[series] > 1, book.centres[series]
        values, slots = room.values[series], room.slots[series]
        for i in range(count):
            value, score, at = values[i], book.scores[slots[i]], i * stride + 1 + series
            amount = (score + 1) / 2 if is_category else value - centre
            put(vectors, at, value == value)
            put(vectors, at + n_series, score)
            put(vectors, at + 2 * n_series, amount if value == value else 0.0)
    for cell in room.segmenters:
        for i in range(count):
            first = room.segment_at[room.slots[cell, i]]
            if first:
                _put_all(out, i, first, room.vectors[i])


@inner
def _add_tile(book: Codebook, places: Places, rows: Floats, room: _Room, out: Any) -> None:
    count = len(rows)
    _gather(book, rows, room.values)
    _find_slots(book.bins, count, room)
    for series in range(len(room.slots)):
        for i in range(count):
            _put(out, i, room.slots[series, i], 1.0)
    for cell in range(len(book.centres)):
        _add_cell(book, places, cell, count, room, out)
    _add_pairs(book, places.ratios, count, room, out)
    _add_segments(book, count if len(room.segmenters) else 0, room, out)
    for i in range(count):
        _put(out, i, places.rows, 1.0)


@compiled
def _tally(book: Codebook, places: Places, batch: Batch, room: _Room, sums: Floats) -> None:
    for part, group in enumerate(batch.groups):
        stop = batch.bounds[part + 1]
        for start in range(batch.bounds[part], stop, _TILE):
            rows = batch.items[start : min(start + _TILE, stop)]
            _add_tile(book, places, rows, room, _Sums(sums[group]))


@compiled
def _score(book: Codebook, places: Places, rows: Floats, room: _Room, out: _Scores) -> None:
    for start in range(0, len(rows), _TILE):
        tile = _Scores(out.weights, out.scores[start:])
        _add_tile(book, places, rows[start : start + _TILE], room, tile)


@compiled
def _hash(values: Floats, count: int, out: Indices) -> None:
    for i in range(len(values)):
        out[i] = bucket_of(values[i], count)


def buckets_of(values: Floats, count: int) -> Indices:
    """For some whole numbers."""
    out = np.empty(len(values), np.int64)
    _hash(np.array(values, np.float64), count, out)
    return out


@dataclass(frozen=True, eq=False)
class Counts(Features):
    """Each row that it counts stands for ``step`` rows, so that any two sets of sums add."""

    book: Codebook
    step: int = 1

    @property
    def raw(self) -> int:
        return len(self.book.centres)

    def stepped(self, step: int) -> Self:
        return replace(self, step=step)

    @cached_property
    def places(self) -> Places:
        return self.book.places

    def _room(self) -> _Room:
        book, places = self.book, self.places
        shape, segment_at = (len(book.bins.starts) - 1, _TILE), np.zeros(len(book.scores), np.int64)
        segment_at[book.segments] = places.segments + places.stride * np.arange(len(book.segments))
        series = np.zeros(shape), np.zeros(shape, np.uint32)
        segmenters = np.unique(book.series_of(book.segments))
        return _Room(*series, np.ones((_TILE, places.stride)), segment_at, segmenters)

    def adders(self) -> list[Adder]:
        room = self._room()

        def add(batch: Batch, sums: Floats) -> None:
            rows = np.require(batch.items, np.float64, ["C", "W"])
            _tally(self.book, self.places, batch._replace(items=rows), room, sums)

        return [Adder(self.places.end, add)]

    def along(self, items: Floats, weights: Floats) -> Floats:
        out = _Scores(np.array(weights), np.zeros(len(items)))
        _score(self.book, self.places, np.require(items, np.float64, ["C", "W"]), self._room(), out)
        return out.scores

    def tidy(self, *sums: Floats) -> Floats:
        (own,), rows = sums, self.places.rows
        own *= self.step
        own[:, rows + 1] = own[:, rows] / self.step
        return own

    def fitted(self) -> list[Floats]:
        book = self.book
        return [np.nan_to_num(book.bins.edges), book.residuals.slopes, book.pairs.tables]
