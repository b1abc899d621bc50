"""The user's own names for a row's columns, and for the levels that its codes stand for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dkt.channels.basis import Basis
from dkt.channels.tallies.channel import Tallies
from dkt.data.naming import names_of
from dkt.data.source import Source, Variable
from dkt.engine.pilot import choose_strips, fetch
from dkt.kernels.distances import Floats

_LATER_ROWS = 2**15

Levels = Mapping[str, Mapping[int, Any]]
"""For each variable, the level of each of some codes."""


def common_levels(basis: Basis, source: Source) -> dict[str, dict[int, Any]]:
    """Those that have a slot, for a sketch to remember."""
    levels: dict[str, dict[int, Any]] = {}
    if (tallies := basis.channel(Tallies)) is None:
        return levels
    book, names, codes = tallies.book, Naming([source.variables]), dict[str, set[int]]()
    for cell in np.flatnonzero(book.cells.spans > 1):
        values = book.bins.values[book.bins.slots(cell)]
        own = codes.setdefault(names.variable(book.cells.columns[cell]).name, set())
        own.update(map(int, values[~np.isnan(values)]))
    return {name: names_of(source, name, own) for name, own in codes.items()}


def later_rows(source: Source, rng: np.random.Generator) -> Floats:
    """Enough of them to show a new value that one row in a thousand has."""
    (strips,) = choose_strips([source], rng, pooled=True, most=_LATER_ROWS)
    return fetch(source, strips)


class Naming:
    """``sides`` has the variables of each space. Levels are sought among the ``known``, and then
    in the ``sources``: the earlier sample and the later, where they are at hand."""

    def __init__(
        self,
        sides: Sequence[Sequence[Variable]],
        sources: Sequence[Source] = (),
        known: Levels | None = None,
        inputs: Sequence[str] = (),
    ) -> None:
        self._variables = [variable for side in sides for variable in side]
        self._starts = np.cumsum([0, *(variable.width for variable in self._variables)])
        self._alone = [len(side) == 1 for side in sides for _ in side]
        self._inputs = [name for side, name in zip(sides, inputs, strict=False) for _ in side]
        self._sources, self._levels = sources, {k: dict(v) for k, v in (known or {}).items()}

    def _find(self, column: int) -> tuple[int, int]:
        """Its variable's number, and which cell of that it is."""
        at = int(self._starts.searchsorted(column, "right")) - 1
        return at, int(column - self._starts[at]) // self._variables[at].span

    def variable(self, column: int) -> Variable:
        return self._variables[self._find(column)[0]]

    def is_boolean(self, column: int) -> bool:
        name = self.variable(column).name
        return any(v.boolean and v.name == name for own in self._sources for v in own.variables)

    def _is_plain(self, at: int) -> bool:
        """Whether it is an array with no names, and so is known by position."""
        variable = self._variables[at]
        return (
            self._alone[at]
            and variable.dims in ((), ("feature",))
            and not (variable.coding or variable.coords)
        )

    def key(self, column: int) -> str | int:
        """As `Finding.columns` has it."""
        at, cell = self._find(column)
        return (
            cell if self._is_plain(at) else self._variables[at].gaps_of or self._variables[at].name
        )

    def column(self, column: int) -> str:
        (at, cell), variable = self._find(column), self.variable(column)
        place = [int(index) for index in np.unravel_index(cell, variable.shape)]
        if self._is_plain(at):
            if not self._inputs:
                return f"column {cell}"
            return f"column {cell} of " * (variable.width > variable.span) + self._inputs[at]
        name, where = variable.gaps_of or variable.name, []
        for axis, index in enumerate(place):
            dim = variable.dims[axis] if variable.dims else None
            along, labels = variable.coords.get(dim or "", ((), None))
            label = labels[index] if labels is not None and along == (dim,) else index
            label = f"{label:.6g}" if isinstance(label, float | np.floating) else label
            where.append(f"{dim}={label}" if dim else str(label))
        return f"{name}[{', '.join(where)}]" if where else name

    def values(self, column: int, values: Iterable[float], later: Iterable[bool] = ()) -> list[Any]:
        (_, cell), variable = self._find(column), self.variable(column)
        if variable.span == 1 and self.is_boolean(column):
            return [bool(v) if v in (0, 1) else float(v) for v in values]
        if variable.span == 1:
            origin = int(variable.origin[cell]) if variable.origin else 0
            # Far from its origin, an integer has lost its last digits.
            return [origin + (round(v) if origin and abs(v) < 2**53 else float(v)) for v in values]
        codes, known = [int(value) for value in values], self._levels.setdefault(variable.name, {})
        sides = dict(zip(codes, later, strict=False))
        # Each is sought first where it is the commoner, since a search in vain reads the most.
        for likely in (True, False):
            for index, source in enumerate(self._sources):
                is_later = index == len(self._sources) - 1
                wanted = {
                    c
                    for c in codes
                    if c not in known and (sides.get(c, True) == is_later) == likely
                }
                known |= names_of(source, variable.name, wanted) if wanted else {}
        return [known.get(code, "a rare level") for code in codes]
