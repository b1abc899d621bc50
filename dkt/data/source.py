"""What the rest of dkt sees of an input: numbered rows of numbers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.errors import InputError

POLICIES = {"nan_policy": ("auto", "omit", "raise"), "absent_chunks": ("auto", "fill", "omit")}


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


class Groups(NamedTuple):
    """The user's labels, as one single-column source of codes below ``count`` for each input.

    A label has the same code in every input. Labels share codes only when there are too many.
    """

    codes: tuple[Source, ...]
    count: int  # type: ignore[assignment]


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


class Precedent(NamedTuple):
    """How an earlier input was read, for later ones to follow."""

    variables: tuple[Variable, ...] = ()
    row_dims: tuple[str, ...] | None = ()
    """None if it was read by 0.2.0, which did not record them, and whose rules then apply."""

    @property
    def older(self) -> bool:
        return self.row_dims is None


@dataclass(frozen=True, eq=False)
class DataOptions:
    """The options that say how to read the inputs."""

    dim: str | Sequence[str] | None = None
    variables: str | Sequence[str] | None = None
    exclude: str | Sequence[str] | None = None
    groups: Any = None
    nan_policy: str = "auto"
    absent_chunks: str = "auto"
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    missing: Any = None
    """Further values that mean a gap. They are kept as a tuple of numbers and strings, or None."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "missing", _as_marks(self.missing))


def _as_marks(missing: Any) -> tuple[int | float | str, ...] | None:
    if missing is None:
        return None
    several = isinstance(missing, Collection) and not isinstance(missing, str | bytes | Mapping)
    given = list(missing) if several and getattr(missing, "ndim", None) != 0 else [missing]
    marks = [mark.item() if getattr(mark, "ndim", None) == 0 else mark for mark in given]
    if not all(type(mark) in (int, float, str) for mark in marks):
        raise InputError(f"missing={missing!r}: give a number or a string, or a list of them.")
    return tuple(sorted({mark for mark in marks if mark == mark}, key=repr)) or None
