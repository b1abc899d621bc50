"""Compiled loops that add a core's values on pairs of items into sums between groups."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.discrepancies.cores import Core, evaluate, workspace
from dkt.kernels.compiled import compiled, inner, polymorphic
from dkt.kernels.distances import TILE_ROWS, TILE_SIZE, Floats, Pairs, Tile
from dkt.kernels.registers import Strided, transpose
from dkt.kernels.simd import (
    LANES,
    aligned,
    element,
    fma,
    load,
    maximum,
    padded,
    prefetch,
    put,
    signs_for,
    store,
    zeros_for,
)
from dkt.summaries.summary import Summary

_CHOSEN = 256  # pairs at a time, so that their values stay in the first cache
_TERMS = 256  # about so many are added in the items' own type, before they go into float64


class Grouped(NamedTuple):
    """Items, each with its row or column in the sums."""

    items: Floats
    groups: NDArray[np.int64]


class Totals(NamedTuple):
    """Running sums. After the kernels comes one more entry, which counts the pairs."""

    between: Floats
    """(kernels + 1) x groups x groups, over each pair of different items once."""
    own: Floats
    """(kernels + 1) x groups, over the pair of each item with itself."""
    squares: Floats
    """(kernels + 1) x `LANES`: partial sums of the squared values that went into ``between``."""

    @classmethod
    def zeros(cls, core: Core, rows: int, columns: int) -> "Totals":
        count = core.n_values + 1
        return cls(
            aligned((count, rows, columns), np.float64),
            np.zeros((count, rows)),
            np.zeros((count, LANES)),
        )

    def summary(self, row: int = 0, column: int = 0) -> Summary:
        """Given the first group of its rows and of its columns."""
        between, own = Summary.of({"between": self.between}, 0, row, column), {"own": self.own}
        return between + Summary.of(own, 0, row) + Summary.of({"squares": self.squares.sum(axis=1)})


@inner
def _add_tile(
    work: Floats, rows: NDArray[np.int64], columns: NDArray[np.int64], to: Totals
) -> None:
    """Add a tile of values, each times its weight. The weights follow the kernels in ``work``."""
    count, height, width = to.between.shape
    adjacent = len(columns) == LANES
    for j in range(1, len(columns)):
        adjacent &= columns[j] == columns[0] + j
    each_its_own = adjacent
    for i in range(1, len(rows)):
        each_its_own &= element(rows, i) == rows[0] + i
    weights = (count - 1) * TILE_SIZE
    for k in range(count):
        total = squares = others = zeros_for(work)
        corner = k * height * width + columns[0]
        for i in range(len(rows) if each_its_own else 0):
            value = load(work, k * TILE_SIZE + i * LANES) * load(work, weights + i * LANES)
            cell = corner + (element(rows, 0) + i) * width
            store(to.between, cell, load(to.between, cell) + value)
            squares, others = others, fma(value, value, squares)  # neither waits for its last term
        for i in range(0 if each_its_own else len(rows)):
            at = k * TILE_SIZE + i * LANES
            value = load(work, at) * load(work, weights + i * LANES)
            total, squares = total + value, fma(value, value, squares)
            row = element(rows, i)
            if i + 1 < len(rows) and element(rows, i + 1) == row:
                continue
            if adjacent:
                cell = corner + row * width
                store(to.between, cell, load(to.between, cell) + total)
            else:
                store(work, at, total)
                line = to.between[k, row]
                for j in range(len(columns)):
                    line[np.uint64(element(columns, j))] += element(work, at + j)
            total = zeros_for(work)
        store(to.squares, k * LANES, load(to.squares, k * LANES) + (squares + others))


@inner
def _transpose(items: Floats, first: int, lanes: int, panel: Floats) -> None:
    """Spare lanes repeat the last item."""
    width = items.shape[1]
    whole = width - width % LANES
    for c in range(0, whole, LANES):
        source = Strided(items, first * width + c, width, 1)
        transpose(source, lanes, Strided(panel, c * LANES, LANES, 1))
    for c in range(whole, width):
        for j in range(LANES):  # a fixed count unrolls
            put(panel, c * LANES + j, element(items, (first + min(j, lanes - 1)) * width + c))


@compiled
def _add_blocks(
    core: Core, a: Grouped, b: Grouped, size: int, panel: Floats, work: Floats, to: Totals
) -> None:
    weights = (len(to.between) - 1) * TILE_SIZE
    step = size or len(b.items)
    for block in range(0, len(b.items), step):
        end = min(block + step, len(b.items))
        for column in range(block, end, LANES):
            lanes = min(LANES, end - column)
            _transpose(b.items, column, lanes, panel)
            stop = column + lanes if size else len(a.items)
            for start in range(block, stop, TILE_ROWS):
                rows = min(TILE_ROWS, stop - start)
                evaluate(core, Tile(a.items, start, rows, panel, rows * LANES), work)
                for i in range(rows):
                    itself = max(start + i - column, -1) if size else -1
                    for k in range(len(to.own) if itself >= 0 else 0):
                        at = k * TILE_SIZE + i * LANES + itself
                        to.own[k, a.groups[start + i]] += element(work, at) if at < weights else 1
                    later = signs_for(work, (1 << lanes) - (1 << itself + 1))
                    store(work, weights + i * LANES, maximum(later, 0.0))
                _add_tile(work, a.groups[start : start + rows], b.groups[column:][:lanes], to)


def add_block(core: Core, items: Grouped, to: Totals) -> None:
    """Add every pair of some items, and each item with itself."""
    _add_blocks(core, items, items, len(items.items), *_scratch(core, items.items), to)


def add_blocks(core: Core, items: Grouped, size: int, to: Totals) -> None:
    """Add the pairs of different items within each block of ``size``, over one span."""
    # Where no two groups meet twice in a block, a span gives each sum few terms.
    dtype = items.items.dtype if size <= to.own.shape[1] else np.float64
    span = Totals(aligned(to.between.shape, dtype), to.own[:0], to.squares)
    _add_blocks(core, items, items, size, *_scratch(core, items.items), span)
    to.between[:] += span.between


def add_rectangle(core: Core, a: Grouped, b: Grouped, to: Totals) -> None:
    """Add every pair of an item of ``a`` with an item of ``b``."""
    _add_blocks(core, a, b, 0, *_scratch(core, a.items), to)


def _scratch(core: Core, items: Floats) -> tuple[Floats, Floats]:
    return aligned((1, items.shape[1], LANES), items.dtype), workspace(core, items.dtype)


@polymorphic
def n_partners(rule: Any, item: int) -> Any:
    """How many items this one meets: at most the rule's ``turns``, none over ``ahead`` after it."""


@polymorphic
def partner(rule: Any, item: int, turn: int, n_items: int) -> Any:
    """The item that ``item`` meets on one of those turns."""


@inner
def _add_to_cells(
    work: Floats, cells: NDArray[np.int32], square: Floats, by_cell: Floats, squares: Floats
) -> None:
    """Add the values of some pairs, and a count of them, each to its cell."""
    size, count = len(cells), len(squares) - 1
    for k in range(count):
        store(work, k * TILE_SIZE + size, 0.0)
        total = zeros_for(work)
        for p in range(k * TILE_SIZE, k * TILE_SIZE + size, LANES):
            total = fma(load(work, p), load(work, p), total)
        store(squares, k * LANES, load(squares, k * LANES) + total)
    for p in range(0, size, LANES):
        store(work, count * TILE_SIZE + p, 1.0)
        for k in range(0, count + 1, LANES):
            values = Strided(work, k * TILE_SIZE + p, TILE_SIZE, 1)
            transpose(values, count + 1 - k, Strided(square, 0, LANES, 1))
            for lane in range(min(LANES, size - p)):
                at = element(cells, p + lane) + k
                store(by_cell, at, load(by_cell, at) + load(square, lane * LANES))


class _Room(NamedTuple):
    chosen: NDArray[np.int32]
    """For some pairs: their left items, their right items, and their cells."""
    lanes: Floats
    work: Floats


@compiled
def _add_chosen(
    core: Core,
    span: Grouped,
    rule: Any,
    places: tuple[int, int],
    room: _Room,
    by_cell: Floats,
    squares: Floats,
) -> None:
    (items, groups), (item, stop), (_, width, depth) = span, places, by_cell.shape
    left, right, cells, turn = room.chosen[0], room.chosen[1], room.chosen[2], 0
    while item < stop:
        size = 0
        while size < _CHOSEN and item < stop:
            turns = n_partners(rule, item)
            more, corner = min(turns - turn, _CHOSEN - size), element(groups, item) * width
            for t in range(more):
                put(left, size + t, item)
                put(right, size + t, partner(rule, item, turn + t, len(items)))
            for p in range(size, size + more):
                put(cells, p, (corner + element(groups, element(right, p))) * depth)
                prefetch(by_cell, element(cells, p))
            size, turn = size + more, turn + more
            if turn == turns:
                for j in range(0, items.shape[1], LANES):
                    prefetch(items, (item + rule.ahead + LANES) * items.shape[1] + j)
                item, turn = item + 1, 0
        evaluate(core, Pairs(items, left, right, size, room.lanes), room.work)
        _add_to_cells(room.work, cells[:size], room.lanes, by_cell, squares)


def add_chosen(core: Core, span: Grouped, rule: Any, first: int, to: Totals) -> None:
    """Add the pairs that a rule gives each item from ``first`` on."""
    (count, n_groups), n_items, dtype = to.own.shape, len(span.items), span.items.dtype
    chosen = np.zeros((3, _CHOSEN), np.int32)
    room = _Room(chosen, aligned((4, LANES, LANES), dtype), workspace(core, dtype))
    step = max(_TERMS * n_groups**2 // max(rule.turns, n_groups), 1)
    for start in range(first, n_items, step):
        by_cell = aligned((n_groups, n_groups, padded(count)), dtype)  # a pair's sums lie together
        _add_chosen(
            core, span, rule, (start, min(start + step, n_items)), room, by_cell, to.squares
        )
        to.between[:] += by_cell[:, :, :count].transpose(2, 0, 1)
