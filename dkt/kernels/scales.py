"""The scales of a variable's columns, in a form that can be read, kept and given again."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dkt.kernels.distances import Floats
from dkt.kernels.scaling import LARGEST, Scaling


class Column(NamedTuple):
    """A named part of a row. Each of its cells takes ``span`` numbers: several, for a category."""

    name: str
    cells: int = 1
    span: int = 1


def column_weights(columns: tuple[Column, ...]) -> Floats:
    """What makes the numbers of one category count as much as one number."""
    return np.repeat([c.span**-0.5 for c in columns], [c.cells * c.span for c in columns])


def stated_bandwidth(n_cells: float) -> float:
    """The root mean square distance between two rows of so many standardised cells.

    Examples
    --------
    >>> stated_bandwidth(8)
    4.0
    """
    return math.sqrt(2 * n_cells)


@dataclass(frozen=True, eq=False, repr=False)
class Scales(Mapping[str, Any]):
    """What each column is divided by: a mapping from its name to a number, or to an array.

    A scale of 0 marks a constant column, from which any departure counts as one fixed step.
    Beyond the numbers shown, it fixes how gaps are counted.
    """

    columns: tuple[Column, ...]
    scaling: Scaling
    unit: float = 1.0
    """A further divisor in ``scaling``, which only keeps the numbers in float32's range."""

    @property
    def n_cells(self) -> int:
        return sum(column.cells for column in self.columns)

    @cached_property
    def _by_name(self) -> dict[str, Any]:
        spreads = column_weights(self.columns) / (self.scaling.factor * self.unit)
        spreads[spreads < 2 / LARGEST] = 0
        ends = np.cumsum([column.cells * column.span for column in self.columns])
        parts = zip(self.columns, np.split(spreads, ends[:-1]), strict=True)
        return {column.name: part.item() if part.size == 1 else part for column, part in parts}

    def __getitem__(self, name: str) -> Any:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Mapping)
            and self.keys() == other.keys()
            and all(np.array_equal(self[name], other[name]) for name in self)
        )

    def __repr__(self) -> str:
        with np.printoptions(precision=3, threshold=8, edgeitems=2):
            return f"Scales({self._by_name})"
