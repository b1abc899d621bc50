"""Apply a witness to any input: lazily to all of its rows, or to fetch the most telling."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dkt.channels.witness import Witness
from dkt.data.combining import Transformed, take_columns
from dkt.data.containers import open_container
from dkt.data.grids import cell_order
from dkt.data.opening import open_inputs
from dkt.data.scanning import stretches
from dkt.data.source import Inputs, Precedent, Source, Variable
from dkt.data.tables import is_table
from dkt.discrepancies.items import Screen
from dkt.errors import InputError
from dkt.execute import execute
from dkt.execute.work import Call, Read, Work
from dkt.kernels.distances import Floats
from dkt.options import DataOptions, check_choice, check_number
from dkt.report.result import Telling
from dkt.store.results import Tree, witness_from, witness_tree
from dkt.store.variables import variables_entries, variables_from

MOST_TELLING = 10_000
_READING = ("dim", "chosen", "row_dims", "missing")


@dataclass(frozen=True, eq=False)
class _Best:
    """Adding two keeps the best of both. The earlier row wins a tie, however rows are chunked."""

    count: int
    found: Telling

    def __add__(self, other: "_Best") -> "_Best":
        both = [np.concatenate(pair) for pair in zip(self.found, other.found, strict=True)]
        best = np.lexsort((both[0], -both[1]))[: self.count]
        return _Best(self.count, Telling(*(part[best] for part in both)))


def _scored(
    witness: Witness, screen: Screen, start: int, blocks: Iterable[Floats]
) -> Iterator[tuple[int, Floats, Floats]]:
    for block in blocks:
        screen.check(block, range(start, start + len(block)))
        yield start, block, witness(block)
        start += len(block)


def _scores(witness: Witness, screen: Screen, start: int, blocks: Any) -> Floats:
    return np.concatenate([scores for *_, scores in _scored(witness, screen, start, blocks[0][0])])


def _best(witness: Witness, screen: Screen, count: int, start: int, blocks: Any) -> _Best:
    total = None
    for first, block, scores in _scored(witness, screen, start, blocks[0][0]):
        top = np.argsort(-scores, kind="stable")[:count]
        best = _Best(count, Telling(first + top, scores[top], block[top]))
        total = best if total is None else total + best
    assert total is not None
    return total


def _work(
    source: Source, function: Callable[[int, Any], Any], spans: Sequence[tuple[int, int]]
) -> Work:
    return Work("witness", [Call(function, a, ((Read(0, a, b),),)) for a, b in spans], [source])


def _names_dims(data: Any, storage_options: Mapping[str, Any] | None) -> bool:
    if is_table(data, storage_options or {}):
        return False
    fields = open_container("rows", data, storage_options)[0].fields
    return any(field.dims for field in fields.values())


def _same_cells(a: Variable, b: Variable) -> bool:
    if (a.width, a.span) != (b.width, b.span):
        return False
    if set(a.dims) & set(b.dims) and (a.dims, a.shape) != (b.dims, b.shape):
        return False
    try:
        return cell_order(a, b, "") is None
    except InputError:
        return False


@dataclass(frozen=True, eq=False)
class Scorer:
    """A witness, with what it takes to read new rows as the tested ones were read."""

    witness: Witness
    variables: tuple[Variable, ...]
    dim: str | Sequence[str] | None = None
    chosen: bool = False
    """Whether the variables were picked from among others, so that even one goes by its name."""
    row_dims: tuple[str, ...] | None = None
    missing: Any = None

    @classmethod
    def of(cls, witness: Witness, inputs: Inputs, options: DataOptions) -> "Scorer":
        chosen = options.variables is not None or options.exclude is not None
        chosen |= bool(inputs.set_aside) or isinstance(options.groups, str)
        variables = inputs.sources[0].variables
        return cls(witness, variables, options.dim, chosen, inputs.row_dims, options.missing)

    def to_tree(self) -> Tree:
        reading, coordinates = variables_entries(self.variables)
        reading |= {name: getattr(self, name) for name in _READING} | {"coordinates": coordinates}
        return witness_tree(self.witness) | {"reading": reading}

    @classmethod
    def from_tree(cls, tree: Tree) -> "Scorer":
        reading = tree["reading"]
        variables = variables_from(reading, reading["coordinates"])
        return cls(witness_from(tree), variables, **{name: reading[name] for name in _READING})

    def _open(self, data: Any, storage_options: Mapping[str, Any] | None) -> tuple[Source, Screen]:
        names = [variable.name for variable in self.variables]
        may_have_names = isinstance(data, str | os.PathLike) or any(
            hasattr(data, attribute) for attribute in ("columns", "data_vars", "array_keys")
        )
        by_name = may_have_names and (len(names) > 1 or self.chosen)
        dim = self.dim if self.dim is not None and _names_dims(data, storage_options) else None
        stored = [variable.name for variable in self.variables if not variable.gaps_of]
        options = DataOptions(
            dim=dim,
            variables=stored if by_name else None,
            storage_options=storage_options,
            missing=self.missing,
        )
        precedent = Precedent(self.variables, self.row_dims)
        (source,) = open_inputs(
            {"rows": data}, options, match="features", precedent=precedent
        ).sources
        found = {variable.name: variable for variable in source.variables}
        if by_name and found.keys() == set(names):
            ends = dict(zip(found, np.cumsum([v.width for v in found.values()]), strict=True))
            columns = np.concatenate([np.arange(ends[n] - found[n].width, ends[n]) for n in names])
            ordered = tuple(found[name] for name in names)
            if list(found) != names:
                source = Transformed(source, partial(take_columns, columns), ordered)
        width = sum(variable.width for variable in self.variables)
        pairs = zip(source.variables, self.variables, strict=False)
        if source.width != width or (
            len(found) == len(names) and not all(_same_cells(*pair) for pair in pairs)
        ):
            raise InputError(
                f"{source.name} does not have the columns that were tested ({source.width:,} "
                f"numbers in a row, against {width:,}). Give rows with the same columns, types "
                "and grid, in the same order of dimensions."
            )
        return source, Screen(source.name, tuple((v.name, v.width) for v in source.variables))

    def scores(self, data: Any, storage_options: Mapping[str, Any] | None) -> Any:
        source, screen = self._open(data, storage_options)
        score = partial(_scores, self.witness, screen)
        if source.in_memory:
            return execute(_work(source, score, [(0, source.n_rows)]), light=True)
        from dkt.execute.graph import as_array  # importing Dask takes longer than a small test

        spans = stretches(source)
        return as_array(_work(source, score, spans), tuple(b - a for a, b in spans))

    def most_telling(
        self, data: Any, count: int, of: str, storage_options: Mapping[str, Any] | None
    ) -> Telling:
        check_number("count", count, 0, MOST_TELLING + 1, whole=True)
        check_choice("of", of, ("x", "y"))
        (source, screen), sign = self._open(data, storage_options), 1 if of == "x" else -1
        witness = self.witness._replace(
            weights=sign * self.witness.weights, offset=sign * self.witness.offset
        )
        work = _work(source, partial(_best, witness, screen, count), stretches(source))
        positions, scores, rows = execute(work, light=len(work.calls) == 1).found
        from_pandas = source.in_memory and hasattr(data, "iloc")
        return Telling(positions, sign * scores, data.iloc[positions] if from_pandas else rows)
