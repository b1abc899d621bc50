"""The channels that see, for HSIC, whether one variable depends on the level of the other.

A kernel blurs levels that are many, or rare, or that are numbered in no order. These take each
level's indicator times each column of the other variable.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Adder, Features, Pilot, Setting
from dkt.channels.clues import Clues, Statement, Totals
from dkt.channels.column_features import REACH
from dkt.channels.columns import CrossedColumns
from dkt.channels.phrases import apart, spelt
from dkt.channels.tallies.bins import FEWEST
from dkt.inference.centring import centred_products
from dkt.inference.column_views import ColumnView
from dkt.kernels.catalogue import COUNTS, Kernel
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Batch, Indices

_PRODUCTS, _MOST_SLOTS = 8192, 256
_MOST_CELLS, _MOST_COLUMNS = 64, 256
_SMOOTH = 8  # values of a number, up to which a kernel tells them all apart
_MIXERS = np.random.default_rng(0).integers(2**63, size=64, dtype=np.uint64) * 2 + 1


def _keys(values: Floats) -> NDArray[np.uint64]:
    """One for each row of a cell's scaled columns."""
    bits = (values + np.float32(0)).view(np.uint32).astype(np.uint64)
    return (bits ^ bits >> np.uint64(15)) @ _MIXERS[: bits.shape[1]]


class _Cell(NamedTuple):
    """Its commonest levels have a slot each. The others share some more, by their hash."""

    column: int
    span: int
    keys: NDArray[np.uint64]
    """Ascending."""
    values: Floats
    """For each slot, the level's code or number; or NaN."""

    def slots(self, items: Floats) -> Indices:
        keys = _keys(items[:, self.column : self.column + self.span])
        at, shared = self.keys.searchsorted(keys), len(self.values) - len(self.keys)
        hashed = len(self.keys) + (keys >> np.uint64(40)).astype(np.int64) % shared
        return np.where(np.append(self.keys, np.uint64(0))[at] == keys, at, hashed)


def _cells(setting: Setting, side: int) -> list[_Cell]:
    """Those of one variable whose rows mostly share their level with other rows."""
    (space, other), cells = setting.encoding.spaces[:: 1 - 2 * side], setting.cells(side)
    if (
        setting.discrepancy.second_order
        or len(cells.spans) > _MOST_CELLS
        or other.width > _MOST_COLUMNS
    ):
        return []
    found, scaling = [], space.scaling
    for column, span in zip(*(each.tolist() for each in cells), strict=True):
        own = slice(column, column + span)
        keys, firsts, counts = np.unique(_keys(space.sample[:, own]), True, return_counts=True)
        if (
            len(keys) > (_SMOOTH if span == 1 else 2)
            and counts[counts > 1].sum() > counts.sum() / 2
        ):
            raw = scaling.centre[own] + space.sample[firsts, own] / scaling.factor[own]
            values = raw[:, 0] if span == 1 else (raw > 0) @ 2.0 ** np.arange(span)
            found.append((column, span, keys, values, counts))
    chosen, most = [], min(_PRODUCTS // other.width // max(len(found), 1), _MOST_SLOTS)
    for column, span, keys, values, counts in found if most > 2 else ():
        top = np.argsort(-counts, kind="stable")[: min((counts >= FEWEST).sum(), most // 2)]
        shared = min(max(len(keys) - len(top), 1), most - len(top))
        top.sort()
        chosen.append(_Cell(column, span, keys[top], np.append(values[top], [np.nan] * shared)))
    return chosen


@compiled
def _add_by_level(batch: Batch, first: int, slots: Indices, cut: Floats, sums: Floats) -> None:
    width = len(cut)
    n_slots = (sums.shape[1] - 2 * width) // (width + 1)
    for part, group in enumerate(batch.groups):
        own = sums[group]
        counts, margins = own[n_slots * width :], own[n_slots * (width + 1) :]
        for i in range(batch.bounds[part], batch.bounds[part + 1]):
            for k in range(width):
                cut[k] = min(max(batch.items[i, first + k] / REACH, -1.0), 1.0)
                margins[k] += cut[k]
                margins[width + k] += cut[k] * cut[k]
            for slot in slots[:, i]:
                counts[slot] += 1
                for k in range(width):
                    own[slot * width + k] += cut[k]


@dataclass(frozen=True, eq=False)
class ByLevel(Features):
    """Laid out as `Crossed`, with the levels' indicators down the products."""

    cells: list[_Cell]
    firsts: tuple[int, int]
    """Where the variable with the levels is in an item, and where the other is."""
    widths: tuple[int, int]
    offsets: tuple[int, int]
    """The number of each one's first column, where those of y follow those of x."""

    @property
    def _lengths(self) -> list[int]:
        return [len(cell.values) for cell in self.cells]

    @property
    def sizes(self) -> list[int]:
        down, across = sum(self._lengths), self.widths[1]
        return [down * across, down, down, across, across]

    def columns(self) -> list[Indices]:
        down = np.repeat([cell.column for cell in self.cells], self._lengths) + self.offsets[0]
        across = np.arange(self.widths[1]) + self.offsets[1]
        return [np.column_stack([down.repeat(len(across)), np.tile(across, len(down))])]

    def adders(self) -> list[Adder]:
        starts, cut = np.cumsum([0, *self._lengths[:-1]])[:, None], np.zeros(self.widths[1])

        def add(batch: Batch, sums: Floats) -> None:
            slots = [cell.slots(batch.items[:, self.firsts[0] :]) for cell in self.cells]
            _add_by_level(batch, self.firsts[1], starts + np.stack(slots), cut, sums)

        return [Adder(sum(self.sizes) - self.sizes[1], add)]

    def tidy(self, *sums: Floats) -> Floats:
        """An indicator is its own square."""
        products, down, *_ = self.sizes
        return np.hstack([sums[0][:, : products + down], sums[0][:, products:]])


@dataclass(frozen=True, eq=False)
class _LevelMeans(CrossedColumns):
    side: ClassVar[int]
    of_levels = True
    offered: ClassVar = {
        "levels": ColumnView((0,), "sum"),
        "one level": ColumnView((0,), "peak"),
    }

    cells: list[_Cell]

    @classmethod
    def takes(cls, setting: Setting) -> bool:
        return bool(_cells(setting, cls.side))

    @classmethod
    def most_features(cls, design: Any, widths: list[int], kernels: list[int]) -> int:
        return min(_PRODUCTS, _MOST_SLOTS * widths[0] * widths[1])

    @classmethod
    def fit(cls, setting: Setting, pilot: Pilot) -> Self:
        return cls(setting, _cells(setting, cls.side))

    @property
    def features(self) -> Any:
        encoding, own, other = self.setting.encoding, self.side, 1 - self.side
        widths = [space.width for space in encoding.spaces]
        return ByLevel(
            self.cells,
            (*encoding.columns_of(own), *encoding.columns_of(other)),  # type: ignore[arg-type]
            (widths[own], widths[other]),
            (own * widths[0], other * widths[0]),
        )

    def kernels(self) -> list[tuple[Kernel, ...]]:
        ((usual, _),) = super().kernels()
        return [(Kernel(COUNTS, 0.0), usual)[:: 1 - 2 * self.side]]

    def clues(self, sums: Floats, counts: Floats) -> list[Clues]:
        (plain, rows, _, *margins), (pairs,) = self._blocks(sums), self.features.columns()
        products, _ = centred_products(plain, [(rows, rows), (margins[0], margins[1])], counts)
        other, width = 1 - self.side, self.features.widths[1]
        scaling, spans = (
            self.setting.encoding.spaces[other].scaling,
            self.setting.cells(other).spans,
        )
        columns = np.append(self.setting.owners(0)[:-1], self.setting.owners(1))[pairs]
        levels = np.concatenate([cell.values for cell in self.cells]).repeat(width)
        is_number = np.append(spans.repeat(spans) == 1, [False] * len(scaling.gap_columns))

        def mixed(at: int, totals: Totals) -> Statement:
            a, b = map(totals.names.column, columns[at])
            size = float(abs(products[:, at].sum()) / counts.sum())
            return Statement("relation", 0.0, size, f"{b} depends on the value of {a}")

        def word(at: int, totals: Totals) -> Statement:
            (slot, k), (a, b) = divmod(at, width), map(totals.names.column, columns[at])
            if np.isnan(levels[at]):
                return mixed(at, totals)
            (level,) = totals.names.values(columns[at, 0], [float(f"{levels[at]:.6g}")])
            where = f"where {a} is {'missing' if level is None else spelt(level)}"
            if not is_number[k]:
                return mixed(at, totals)._replace(text=f"{b} is distributed otherwise {where}")
            inside, size = plain[:, at].sum(), rows[:, slot].sum()
            means = np.array([margins[0][:, k].sum() - inside, inside]) / [
                counts.sum() - size,
                size,
            ]
            means = scaling.centre[k] + means * REACH / scaling.factor[k]
            before, after = map(float, totals.names.values(columns[at, 1], means))
            elsewhere, there = apart(before, after)
            text = f"{b} averages about {there} {where}, against {elsewhere} elsewhere"
            return Statement("relation", before, after, text)

        one = Clues("levels", "relation", products, counts[:, None], False, columns, word)
        return [one, one._replace(word=mixed, together=True, clarity=0.1)]


class LevelsOfX(_LevelMeans):
    name = "levels_of_x"
    side = 0


class LevelsOfY(_LevelMeans):
    name = "levels_of_y"
    side = 1
