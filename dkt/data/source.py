"""What the rest of dkt sees of an input: numbered rows of numbers."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

BLOCK_BYTES = 2 << 20
"""The size of a block where we are free to choose it: small enough to stay in cache."""

SLAB_BYTES = 256 << 20
"""The most that is decoded at once. A larger row of chunks is read in several parts."""


def overlaps(edges: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Each part between two edges that meets a span, and where in it the span starts and stops.

    >>> list(overlaps([0, 4, 4, 10], 3, 6))
    [(0, 3, 4), (2, 0, 2)]
    """
    for part in range(bisect_right(edges, start) - 1, bisect_left(edges, min(stop, edges[-1]))):
        low, high = edges[part], edges[part + 1]
        if low < high:
            yield part, max(start, low) - low, min(stop, high) - low


class Rows(NamedTuple):
    """A picklable recipe for consecutive rows, followed inside a task.

    ``read(*values)`` yields the rows in order, as 2-D C-contiguous blocks of native float32,
    float64 or uint8, with NaN for a gap. A block may be read-only, and may be overwritten once
    the next is asked for. ``values`` are the results of ``inputs``: keyed Dask tasks, which may
    depend on the source's ``graph()``. A source that reads for itself has no inputs.
    """

    read: Callable[..., Iterator[Any]]
    inputs: tuple[Any, ...] = ()


class Precision(NamedTuple):
    """How finely a variable's numbers were stored."""

    itemsize: int = 8
    """Of the floating-point type that held them. Integers are exact, and count as the widest."""
    step: float = 0.0
    """Packed numbers are whole multiples of this, plus ``offset``."""
    offset: float = 0.0
    hearsay: bool = False
    """Whether they were unpacked elsewhere, so that they may have been changed since."""


class Coding(NamedTuple):
    """What was decided about a table's column, which later rows must follow."""

    spelt_gaps: bool = False
    """Whether text such as NA is a gap in every container, and not only in CSV."""
    literal: Sequence[str] = ()
    """Such text that is a level all the same."""
    keys: bool = False
    """Whether integers that are too long for a float are levels."""
    gaps_of: str | None = None
    """The column, itself set aside, whose gaps this variable marks with a 1."""
    dated: bool = False
    """Whether a placeholder such as 1970-01-01 is one of those gaps."""


@dataclass(frozen=True, eq=False)
class Variable:
    """One named part of a row: a table's column, or an array's cells in C order.

    Each cell takes ``span`` adjacent numeric columns: one for a number, and several for a
    category, whose level is hashed to a code of +1s and -1s.
    """

    name: str
    dims: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    coords: Mapping[str, tuple[tuple[str, ...], NDArray[Any]]] = field(default_factory=dict)
    span: int = 1
    origin: tuple[float, ...] | None = field(default=None, kw_only=True)
    """What was taken from each of its columns, if they hold integers beyond 2**53."""
    units: str | None = None
    precision: Precision = field(default=Precision())
    coding: Coding | None = None
    mixed: bool = field(default=False, kw_only=True)
    """Whether its files differ in precision. It then has the coarsest, until it is rounded."""
    boolean: bool = field(default=False, kw_only=True)
    """Whether its 0s and 1s were stored as False and True. Only the wording knows."""
    unflattened: tuple[int, ...] | None = field(default=None, kw_only=True)
    """The shape that its cells had in an array without names."""
    coord_units: Mapping[str, str] = field(default_factory=dict, kw_only=True, compare=False)

    def remembered(self) -> "Variable":
        """As a sketch or a witness keeps it, whether or not that is saved."""
        return replace(self, mixed=False, boolean=False, unflattened=None)

    @property
    def gaps_of(self) -> str | None:
        return self.coding.gaps_of if self.coding else None

    @property
    def width(self) -> int:
        return int(np.prod(self.shape, dtype=np.int64)) * self.span


class Source(ABC):
    """An opened input. It lives on the client; only its `Rows` go to the workers."""

    name: str
    """How messages and results refer to the input. It never holds a credential."""
    n_rows: int
    variables: tuple[Variable, ...]
    itemsize: int
    """Bytes for each number in the blocks."""
    in_memory: bool = False
    """Whether the rows are in this process already, so that any of them is cheap to reach."""

    @property
    def width(self) -> int:
        return sum(variable.width for variable in self.variables)

    @abstractmethod
    def cuts(self) -> Sequence[int]:
        """The rows at which a read can start with no waste, ascending from 0.

        Regular chunks give a ``range``, which stays small however large the store is.
        """

    @abstractmethod
    def rows(self, start: int, stop: int) -> Rows:
        """The recipe for rows ``start`` to ``stop``. Making it reads nothing."""

    def graph(self) -> Mapping[Any, Any]:
        """The Dask tasks on which the inputs of `rows` depend."""
        return {}

    def by_column(self) -> "Source | None":
        """The same rows in a `ColumnBlock` at a time, if they are stored as columns."""
        return None

    def levels(self, name: str) -> list["Source"]:
        """Sources of a category's own values, in blocks that `counted` makes."""
        return []

    @property
    def chunk_rows(self) -> int:
        return -(-self.n_rows // len(self.cuts()))

    @property
    def is_fed(self) -> bool:
        """Whether other tasks compute its rows, so that a task holds all of its own at once."""
        return bool(self.rows(0, 1).inputs)

    def buffer_bytes(self) -> int:
        """What it holds as it reads for itself, however many rows it is asked for."""
        return 2 * min(max(self.chunk_rows * self.width * self.itemsize, BLOCK_BYTES), SLAB_BYTES)

    def memory(self) -> tuple[int, int]:
        """The bytes that a task needs to read it: so many, and so many more for each row."""
        if self.is_fed:  # the next chunk is on its way
            return self.chunk_rows * self.width * self.itemsize, self.width * self.itemsize
        return 0 if self.in_memory else self.buffer_bytes(), 0


class Groups(NamedTuple):
    """The user's labels, as one single-column source of codes below ``count`` for each input.

    A label has the same code in every input. Labels share codes only when there are too many.
    """

    codes: tuple[Source, ...]
    count: int  # type: ignore[assignment]
    sizes: tuple[int, ...] = ()
    """How many labels each input has, unless they share codes."""


class Labels(NamedTuple):
    names: list[Any]
    codes: Source
    """One column: each row's place in ``names``."""


class Labelling(NamedTuple):
    """The period of each row."""

    source: Source
    """One column: floats, or Python strings. Dates are in seconds since 1970."""
    kind: str
    """One of "date", "number" and "text"."""
    column: str | None = None
    """The table's column that they are read from."""


Dates = Callable[[], Labelling | None]
"""Looks for each row's date, which only a report needs."""


class Covariate(NamedTuple):
    """One thing that is given of each row of a sample."""

    name: str
    kind: Literal["number", "label", "part", "season"]
    values: Source
    """One column of float64. For a part of a date that cuts a cycle, then the phase of that."""
    cycle: int = 0
    """Into how many strata it cuts a cycle. If 1, it is the phase alone."""
    labels: Source | None = None
    """For a label, the same column as a category, by which to spell its levels."""


class Given(NamedTuple):
    sources: tuple[Source, ...]
    """For each sample: the covariates' columns, and then any weight."""
    covariates: tuple[tuple[Covariate, ...], ...]
    """Each as every sample has it."""
    weighted: bool


class Inputs(NamedTuple):
    """The inputs of one call, opened and matched to each other."""

    sources: tuple[Source, ...]
    groups: Groups | None = None
    set_aside: tuple[tuple[str, str], ...] = ()
    """The name of each column left out, with the reason."""
    notes: tuple[str, ...] = ()
    """Sentences for the result, such as how many rows were omitted."""
    row_dims: tuple[str, ...] = ()
    """The dimensions along which the first input's rows lie, if they have names."""
    memory: int | None = None
    """The most rows that the stated memory spans in any input."""
    container: str = "array"
    """What kind of thing the first input is. See `Schema`."""
    chains: Labels | None = None
    """Those of the first input, if its rows lie along a dimension or coordinate ``chain``."""
    periods: Labelling | None = None
    """Those of the first input, if it has what ``by`` names."""
    given: Given | None = None
    dates: tuple[Dates | None, ...] = ()
    """For each source."""
