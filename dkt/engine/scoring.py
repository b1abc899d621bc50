"""Apply a witness to any input: lazily to all of its rows, or to fetch the most telling."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dkt.channels.witness import Witness
from dkt.data.opening import open_inputs
from dkt.data.scanning import stretches
from dkt.data.schema import Schema
from dkt.data.source import Inputs, Source, Variable
from dkt.discrepancies.items import Screen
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
        chosen |= (
            bool(inputs.set_aside) or isinstance(options.groups, str) or bool(options.covariates)
        )
        variables = tuple(v.remembered() for v in inputs.sources[0].variables)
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

    @property
    def _schema(self) -> Schema:
        several, names = len(self.variables) > 1, [v.name for v in self.variables if not v.gaps_of]
        container = "dataset" if several or self.chosen else "array"
        if container == "dataset" and not any(v.shape for v in self.variables):
            container = "table" if several else "series"
        return Schema(
            container,
            self.variables,
            options=DataOptions(
                dim=self.dim,
                variables=None if container == "array" else names,
                missing=self.missing,
            ),
            row_dims=self.row_dims,
            name="the witness",
            remake="run the test again",
        )

    def _open(self, data: Any, storage_options: Mapping[str, Any] | None) -> tuple[Source, Screen]:
        like, older = self._schema, self.row_dims is None
        options = replace(like.options, storage_options=storage_options)
        (source,) = open_inputs(
            {"rows": data}, options, match="features", older=older, like=like
        ).sources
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
