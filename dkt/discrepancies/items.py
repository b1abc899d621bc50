"""Gather rows of one or more sources into items, the things that cores compare."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.errors import InputError
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import LARGEST, Scaling, standardise
from dkt.kernels.space import read_only


class Screen(NamedTuple):
    """What to do about values that are not finite, and how to say where they are."""

    name: str
    variables: tuple[tuple[str, int], ...] = ()
    """Each variable's name and width."""
    policy: Literal["gaps", "raise", "meaningless", "replace"] = "gaps"
    columns: Callable[[], NDArray[np.int64]] | None = None
    """If it checks only a band of the input's columns: which those are."""

    def check(self, block: Floats, rows: Sequence[int] | NDArray[np.int64]) -> None:
        """Refuse the first bad value in a block, whose rows have the given numbers."""
        if self.policy == "replace" or block.dtype.kind != "f":
            return
        limit = min(LARGEST, float(np.finfo(block.dtype).max))
        bad = np.abs(block) > limit if self.policy == "gaps" else ~(np.abs(block) <= limit)
        if bad.any():
            row, column = np.unravel_index(bad.argmax(), bad.shape)
            value = block[row, column]
            place = f"{self.name} has {value} in row {rows[int(row)]}, {self._column(int(column))}"
            raise InputError(f"{place}. {self._remedy(value)}")

    def _column(self, column: int) -> str:
        column = column if self.columns is None else int(self.columns()[column])
        if len(self.variables) > 1:
            for name, width in self.variables:
                if column < width:
                    return f"column {name!r}"
                column -= width
        return f"column {column}"

    def _remedy(self, value: float) -> str:
        if not np.isnan(value):
            return (
                f"Values must be finite and within {LARGEST:g}: clip or rescale them, or replace "
                "them with NaN to count them as gaps."
            )
        omit = "nan_policy='omit' to leave such rows out"
        if self.policy == "raise":
            return f"Use {omit}, or 'auto' to count gaps as part of the distribution."
        return f"A gap has no meaning under a model: fill it, or use {omit}."


class Lane(NamedTuple):
    """The rows of one source that feed a stream. If it has more rows than the stream has items,
    they are picked evenly."""

    source: int
    first: int
    n_rows: int
    screen: Screen = Screen("The input")
    window: int = 0
    """If set, the picks in each window of so many items are rotated against the other lanes."""


def scatter(index: Any) -> Any:
    """Numbers from 0 to 1 that keep step with no period."""
    return index * 0.6180339887498949 % 1


def _rotated(start: int, count: int, window: int) -> NDArray[np.int64]:
    """A permutation of some items that rotates each window by an amount of its own."""
    items = np.arange(count)
    number = (start + items) // window
    first = np.maximum(number * window - start, 0)
    length = np.minimum((number + 1) * window - start, count) - first
    return first + (items - first + (scatter(number + 1) * length).astype(np.int64)) % length


class Stream(NamedTuple):
    """A numbered sequence of items. Item ``i`` joins the ``i``-th pick of each lane."""

    n_items: int
    lanes: tuple[Lane, ...]
    labels: Lane | None = None
    given: Lane | None = None
    """The covariates and weights."""

    @property
    def all_lanes(self) -> tuple[Lane, ...]:
        return (*self.lanes, *(lane for lane in (self.given, self.labels) if lane is not None))

    def row(self, lane: Lane, item: Any) -> Any:
        """The row of a lane's source for an item, or for an array of items."""
        if lane.n_rows == self.n_items:
            return lane.first + item
        # One row from each stratum. A fixed stride would see only one phase of periodic rows.
        low, high = (np.int64(at * (lane.n_rows / self.n_items)) for at in (item, item + 1))
        return lane.first + low + np.int64(scatter(item) * (high - low))

    def rows(self, lane: Lane, start: int, stop: int) -> tuple[int, int]:
        """The range of rows under a range of items."""
        return int(self.row(lane, start)), int(self.row(lane, stop - 1)) + 1


class Slot(NamedTuple):
    """One vector of an item: a lane's row, or a function of it."""

    lane: int
    scaling: Scaling
    function: Callable[[Floats], Floats] | None = None
    screen: Screen | None = None
    """For the function's values. Rows themselves pass their lane's screen."""


class Piece(NamedTuple):
    """Some rows of a lane, with their numbers in its source."""

    block: Floats
    rows: range | NDArray[np.int64]
    screen: Screen


@dataclass(frozen=True, eq=False)
class Encoder:
    """The layout of an item: each slot's vector and squared length, then any note."""

    slots: tuple[Slot, ...]
    dtype: Any
    note: Callable[[Floats], Floats] | None = None

    def column(self, slot: int) -> int:
        return sum(earlier.scaling.width + 1 for earlier in self.slots[:slot])

    @property
    def width(self) -> int:
        return self.column(len(self.slots)) + (self.note is not None)

    def write(self, lane: int, piece: Piece, items: Floats, places: NDArray[np.int32]) -> None:
        """Fill every slot that draws on one lane."""
        for index, slot in enumerate(self.slots):
            if slot.lane == lane:
                values = piece.block if slot.function is None else slot.function(piece.block)
                unusual, gaps = standardise(
                    read_only(values), slot.scaling, items, places, self.column(index)
                )
                screen = slot.screen or piece.screen
                if unusual > (gaps if screen.policy == "gaps" else 0):
                    screen.check(values, piece.rows)

    def encode(self, blocks: Sequence[Floats]) -> Floats:
        """Items from one block for each lane. Bad values are left for the pass to place."""
        count = len(blocks[0])
        items = np.empty((count, self.width), self.dtype)
        lenient = replace(self, slots=tuple(slot._replace(screen=None) for slot in self.slots))
        for lane, block in enumerate(blocks):
            piece = Piece(block, range(count), Screen("", policy="replace"))
            lenient.write(lane, piece, items, np.arange(count, dtype=np.int32))
        return self.annotate(items)

    def annotate(self, items: Floats) -> Floats:
        if self.note is not None:
            items[:, -1] = self.note(items)
        return items


class Cursor:
    """Hands out consecutive rows of a lane, however its blocks are cut."""

    def __init__(self, blocks: Iterable[Any], first_row: int) -> None:
        self._blocks = iter(blocks)
        self._block: Floats = np.empty((0, 0))
        self._first = first_row

    def pieces(self, rows: range | NDArray[np.int64]) -> Iterator[tuple[slice, Floats]]:
        """The wanted rows, a block at a time, each piece with its place among them."""
        done = 0
        while done < len(rows):
            while rows[done] >= self._first + len(self._block):
                self._first += len(self._block)
                self._block = next(self._blocks)
            end = self._first + len(self._block)
            if isinstance(rows, range):
                upto = min(len(rows), end - rows.start)
                piece = self._block[rows[done] - self._first :][: upto - done]
            else:
                upto = int(np.searchsorted(rows, end))
                piece = self._block[rows[done:upto] - self._first]
            yield slice(done, upto), piece
            done = upto


@compiled
def _copy_rows(
    block: Floats, places: NDArray[np.int32], spots: NDArray[np.int32], out: Floats, column: int
) -> None:
    for i in range(len(places)):
        spot = spots[places[i]]
        if spot >= 0:
            row, kept = block[i], out[spot, column:]
            for j in range(len(row)):
                kept[j] = row[j]


class Tap:
    """Keeps the rows under some of a batch's items, as the inputs have them, side by side."""

    def __init__(self, places: NDArray[np.int32], count: int, widths: Sequence[int]) -> None:
        self._spots, self._starts = np.full(count, -1, np.int32), np.cumsum([0, *widths])
        self._spots[places] = np.arange(len(places))
        self.rows = np.empty((len(places), self._starts[-1]))

    def write(self, lane: int, block: Floats, places: NDArray[np.int32]) -> None:
        _copy_rows(read_only(block), places, self._spots, self.rows, self._starts[lane])


class ItemReader:
    """Reads the items of one stretch of a stream, in order, from the blocks of each lane."""

    def __init__(
        self, stream: Stream, encoder: Encoder, start: int, blocks: Sequence[Iterable[Floats]]
    ) -> None:
        self._stream, self._encoder, self._next = stream, encoder, start
        self._cursors = [
            Cursor(lane_blocks, int(stream.row(lane, start)))
            for lane, lane_blocks in zip(stream.all_lanes, blocks, strict=True)
        ]
        self._buffer: Floats = np.empty((0, encoder.width), encoder.dtype)
        self._usual: dict[int, tuple[Floats, NDArray[np.int32]]] = {}

    def _rows(self, lane: Lane, count: int) -> range | NDArray[np.int64]:
        if lane.n_rows == self._stream.n_items:
            return range(lane.first + self._next, lane.first + self._next + count)
        return self._stream.row(lane, np.arange(self._next, self._next + count))

    def labels(self, count: int) -> NDArray[np.int32]:
        """The group codes of the next items. Call it before reading them."""
        assert self._stream.labels is not None
        codes = np.empty(count, np.int32)
        for where, piece in self._cursors[-1].pieces(self._rows(self._stream.labels, count)):
            codes[where] = piece[:, 0]
        return codes

    def covariates(self, count: int) -> Floats:
        """Those of the next items, and any weights. Call it before reading them."""
        assert self._stream.given is not None
        rows = self._rows(self._stream.given, count)
        return np.concatenate(
            [p.copy() for _, p in self._cursors[len(self._stream.lanes)].pieces(rows)]
        )

    def take_off(self, lane: int, usual: Floats, numbers: NDArray[np.int32]) -> None:
        """From each of a lane's next rows, its row of ``usual``. A tap still gets them whole."""
        self._usual[lane] = usual, numbers

    @property
    def widths(self) -> list[int]:
        """Of each lane's rows."""
        slots = self._encoder.slots
        return list({s.lane: len(s.scaling.centre) for s in slots if not s.function}.values())

    def columns(self, count: int) -> tuple[list[Any], range | NDArray[np.int64]]:
        """In place of reading the next items: the one lane's blocks, and their rows' numbers."""
        rows = self._rows(self._stream.lanes[0], count)
        self._next += count
        return [block for _, block in self._cursors[0].pieces(rows)], rows

    def read(
        self, count: int, places: NDArray[np.int32] | None = None, tap: Tap | None = None
    ) -> Floats:
        """The next items, each put at its place. The next call overwrites them."""
        if count > len(self._buffer):
            self._buffer = np.empty((count, self._encoder.width), self._encoder.dtype)
        items = self._buffer[:count]
        places = np.arange(count, dtype=np.int32) if places is None else places
        for index, lane in enumerate(self._stream.lanes):
            rows = self._rows(lane, count)
            own = places[_rotated(self._next, count, lane.window)] if lane.window else places
            for where, block in self._cursors[index].pieces(rows):
                piece = Piece(block, rows[where], lane.screen)
                if index in self._usual:
                    usual, numbers = self._usual[index]
                    own_usual = usual.take(numbers[where], axis=0)
                    out = own_usual if own_usual.dtype == block.dtype else None
                    piece = piece._replace(block=np.subtract(block, own_usual, out=out))
                self._encoder.write(index, piece, items, own[where])
                if tap is not None:
                    tap.write(index, block, own[where])
        self._next += count
        return self._encoder.annotate(items)
