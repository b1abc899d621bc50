"""Compiled loops that add a core's values on pairs of items into sums between groups."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.discrepancies.cores import Core, evaluate, workspace
from dkt.kernels.compiled import compiled, inner, polymorphic
from dkt.kernels.distances import TILE_ROWS, TILE_SIZE, Floats, Pairs, Tile
from dkt.kernels.registers import Strided, transpose
from dkt.kernels.simd import LANES, aligned, element, fma, load, put, store, zeros_for
from dkt.summaries.summary import Summary


class Grouped(NamedTuple):
    """Items, each with its row or column in the sums."""

    items: Floats
    groups: NDArray[np.int64]


class Dealt(NamedTuple):
    """Items, with the order in which a design sees them, and the group of each place in it."""

    items: Floats
    order: NDArray[np.int64]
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
    weights = (count - 1) * TILE_SIZE
    for k in range(count):
        total = squares = zeros_for(work)
        corner = k * height * width + columns[0]
        for i in range(len(rows)):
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
        store(to.squares, k * LANES, load(to.squares, k * LANES) + squares)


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
    count = len(to.between) - 1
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
                    itself = start + i - column if size else -1
                    store(work, count * TILE_SIZE + i * LANES, 1.0)
                    if itself >= 0:
                        for k in range(count + 1):
                            to.own[k, a.groups[start + i]] += work[k, i * LANES + itself]
                    for j in range(itself + 1):
                        work[count, i * LANES + j] = 0
                    for j in range(lanes, LANES):
                        work[count, i * LANES + j] = 0
                _add_tile(work, a.groups[start : start + rows], b.groups[column:][:lanes], to)


def add_blocks(core: Core, items: Grouped, size: int, to: Totals) -> None:
    """Add the pairs within each block of ``size`` consecutive items."""
    _add_blocks(core, items, items, size, *_scratch(core, items.items), to)


def add_dealt_blocks(core: Core, dealt: Dealt, size: int, to: Totals) -> None:
    """The same in a given order. Blocks are gathered a few at a time, to stay in cache."""
    items, order, groups = dealt
    step = min(size * max(2**18 // (size * items[0].nbytes), 1), len(order))
    gathered, scratch = np.empty_like(items[:step]), _scratch(core, items)
    for at in range(0, len(order), step):
        some = order[at : at + step]
        part = Grouped(items.take(some, 0, gathered[: len(some)], "clip"), groups[at : at + step])
        _add_blocks(core, part, part, size, *scratch, to)


def add_rectangle(core: Core, a: Grouped, b: Grouped, to: Totals) -> None:
    """Add every pair of an item of ``a`` with an item of ``b``."""
    _add_blocks(core, a, b, 0, *_scratch(core, a.items), to)


def _scratch(core: Core, items: Floats) -> tuple[Floats, Floats]:
    return aligned((1, items.shape[1], LANES), items.dtype), workspace(core, items.dtype)


@polymorphic
def partner(rule: Any, item: int, turn: int, n_items: int) -> Any:
    """The item that ``item`` meets on one of the rule's ``turns``, or a negative number."""


@compiled
def _add_chosen(
    core: Core,
    dealt: Dealt,
    rule: Any,
    first: int,
    chosen: NDArray[np.int32],
    work: Floats,
    to: Totals,
) -> None:
    items, order, groups = dealt
    left, right, cells = chosen[0], chosen[1], chosen[2]
    count, width, flat = len(to.own) - 1, to.own.shape[1], to.between[0, 0]
    depth = count + 1
    item, turn = first, 0
    while item < len(items):
        size = 0
        while size < TILE_SIZE and item < len(items):
            other = partner(rule, item, turn, len(items))
            left[size], right[size] = order[item], order[max(other, 0)]
            cells[size] = (groups[item] * width + groups[max(other, 0)]) * depth
            size += other >= 0
            item, turn = (item, turn + 1) if turn + 1 < rule.turns else (item + 1, 0)
        evaluate(core, Pairs(items, left, right, size), work)
        for p in range(size):
            for k in range(count):
                flat[np.uint64(cells[p] + k)] += element(work, k * TILE_SIZE + p)
            flat[cells[p] + count] += 1
        for k in range(count):
            for p in range(size, -(-size // LANES) * LANES):
                work[k, p] = 0
            squares = zeros_for(work)
            for p in range(k * TILE_SIZE, k * TILE_SIZE + size, LANES):
                squares = fma(load(work, p), load(work, p), squares)
            store(to.squares, k * LANES, load(to.squares, k * LANES) + squares)


def add_chosen(core: Core, items: Dealt, rule: Any, first: int, to: Totals) -> None:
    """Add the pairs that a rule gives each item from ``first`` on."""
    by_cell = np.zeros((*to.between.shape[1:], len(to.between)))  # a pair's sums lie together
    chosen, work = np.zeros((3, TILE_SIZE), np.int32), workspace(core, items.items.dtype)
    _add_chosen(
        core, items, rule, first, chosen, work, to._replace(between=by_cell.reshape(1, 1, -1))
    )
    to.between[:] += by_cell.transpose(2, 0, 1)
