"""A channel's features one by one: which columns each concerns, and how to say what it shows."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Indices


class Names(Protocol):
    """The user's words for a row's columns, which are numbered as the input has them."""

    def column(self, column: int) -> str: ...

    def value(self, column: int, value: float) -> Any:
        """The level that has this code, or else the number as the input holds it."""


class Totals(NamedTuple):
    """What a sentence is made from. Two samples give two rows of each array: before, and after."""

    counts: Floats
    sums: Mapping[str, Floats]
    """By channel."""
    names: Names
    rows: Callable[[], Floats]
    """Some of the later rows, as the input has them, by which to name a value that is new."""


class Statement(NamedTuple):
    kind: str
    before: float
    after: float
    text: str


class Clues(NamedTuple):
    """A family of like features. Each one's mean is its sum over its rows."""

    name: str
    """In the table of weights."""
    sums: Floats
    """Groups x features."""
    rows: Floats | None
    """The same shape, or one column for all. None stands for all of each group's rows."""
    shares: bool
    """Whether a row's feature is 0 or 1. If not, it is a score of about unit variance."""
    columns: Indices
    """For each feature, the input's columns that it concerns, and then -1. Its subject is first."""
    word: Callable[[int, Totals], Statement]
    """Given a feature's number."""
    segments: Floats | None = None
    """For each feature, the column and the value of the rows to which it is confined."""
    together: bool = False
    """Whether its view adds up the features' squares, or else looks for one that stands out."""
    clarity: float = 1.0
    """How much a sentence of this family is preferred to another with the same evidence."""


def single(columns: Any) -> Indices:
    return np.asarray(columns, np.int64).reshape(-1, 1)
