"""Work in several stages, whose intermediate results stay on the workers.

The stages pose as a source with one row for each result, so that `execute` runs them and adds up
those results, with its progress bar and its care for clusters.
"""

import functools
import operator
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef

from dkt.data.combining import together
from dkt.data.source import Rows, Source
from dkt.run.blas import serial_blas
from dkt.run.execute import execute
from dkt.run.tasks import Call, Read, Work
from dkt.summaries.sums import Parts

_FAN_IN = 4


@sizeof.register(Parts)
def _size_of_parts(parts: Parts) -> int:
    """Lets a cluster bring tasks to large sums, and spill them."""
    return sum(map(sizeof, parts.arrays.values()))


class Stages(Source):
    """A graph under construction. Each step is a task, which later steps may take."""

    variables, itemsize = (), 1

    def __init__(self, name: str, sources: Sequence[Source]) -> None:
        self.name, self.n_rows, self._token = name, 0, uuid.uuid4().hex
        self._graph = {key: task for source in sources for key, task in source.graph().items()}
        self._results: list[Task] = []

    def _key(self, name: str) -> tuple[str, int]:
        return f"dkt-{name}-{self._token}", len(self._graph)

    def value(self, name: str, value: Any) -> TaskRef:
        key = self._key(name)
        self._graph[key] = DataNode(key, value)
        return TaskRef(key)

    def step(self, name: str, function: Callable[..., Any], *taken: TaskRef) -> TaskRef:
        key = self._key(name)
        self._graph[key] = Task(key, _call, _Function(function), *taken)
        return TaskRef(key)

    def read(
        self, name: str, function: Callable[..., Any], recipes: Sequence[Rows], *taken: TaskRef
    ) -> TaskRef:
        """A step that calls ``function(*taken, *blocks)``, with the blocks of each recipe."""
        read, inputs = together(iter, recipes)  # type: ignore[arg-type]
        self._graph.update({task.key: task for task in inputs})
        reader = partial(_read, function, read, len(taken))
        return self.step(name, reader, *taken, *(task.ref() for task in inputs))

    def added(self, steps: Sequence[TaskRef], most: int = 1) -> list[TaskRef]:
        """Add up neighbours until at most ``most`` sums are left."""
        while len(steps) > most:
            parts = [steps[at : at + _FAN_IN] for at in range(0, len(steps), _FAN_IN)]
            steps = [self.step("add", add, *part) for part in parts]
        return list(steps)

    def keep(self, step: TaskRef) -> None:
        """Count a step's result in the total, and the step on the progress bar."""
        self._results.append(self._graph[step.key])
        self.n_rows += 1

    def total(self, *, progress: bool = False) -> Any:
        calls = [Call(None, ((Read(0, row, row + 1),),)) for row in range(self.n_rows)]
        return execute(Work(self.name, _first, calls, [self]), progress=progress)

    def cuts(self) -> Sequence[int]:
        return range(self.n_rows)

    def rows(self, start: int, stop: int) -> Rows:
        return Rows(_each, tuple(self._results[start:stop]))

    def graph(self) -> Mapping[Any, Any]:
        return self._graph


class _Function:
    """Keeps Dask from searching, copying or hashing a function's bound arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


def _call(held: _Function, *values: Any) -> Any:
    with serial_blas():
        return held.function(*values)


def _read(function: Callable[..., Any], read: Callable[..., Any], count: int, *values: Any) -> Any:
    return function(*values[:count], *read(*values[count:]))


def add(*values: Any) -> Any:
    return functools.reduce(operator.add, values)


def _each(*values: Any) -> Iterator[Any]:
    yield from values


def _first(_: None, blocks: Any) -> Any:
    (value,) = blocks[0][0]
    return value
