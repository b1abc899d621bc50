"""The one builder of Dask graphs."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from dkt.execute.blas import serial_blas
from dkt.execute.work import Call, Work


class _Opaque:
    """Keeps Dask from searching, copying, hashing or printing what is inside."""

    __slots__ = ("contents",)

    def __init__(self, *contents: Any) -> None:
        self.contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return _Opaque, self.contents


def _checked(blocks: Iterable[Any], check: Callable[[], None]) -> Iterator[Any]:
    check()
    for block in blocks:
        yield block
        check()


def _call(shared: _Opaque, own: _Opaque, *inputs: Any) -> Any:
    (function, check), (argument, readers), values = shared.contents, own.contents, iter(inputs)
    blocks = [[_checked(read(*islice(values, n)), check) for read, n in part] for part in readers]
    with serial_blas():
        return function(argument, blocks)


def _step(held: _Opaque, *taken: Any) -> Any:
    with serial_blas():
        return held.contents[0](*taken)


class Graph:
    """The tasks of some work. A call stops between its blocks if ``check`` raises."""

    def __init__(self, work: Work, check: Callable[[], None] = lambda: None) -> None:
        self._work, self._check, self._token = work, check, uuid.uuid4().hex
        self._fed = {key: task for each in work.sources for key, task in each.graph().items()}
        self._shared: dict[int, TaskRef] = {}
        self._sizes: Counter[str] = Counter()
        self._tasks: dict[Any, Any] = {}
        self.counted: Counter[str] = Counter()
        """For the first part of each key that the progress bar counts, how many tasks have it."""

    def _add(self, name: str, make: Callable[[Any], Any], counted: bool = False) -> TaskRef:
        group = f"dkt-{name}-{self._token}"
        key = group, self._sizes[group]
        self._tasks[key] = make(key)
        self._sizes[group] += 1
        if counted:
            self.counted[group] += 1
        return TaskRef(key)

    def call(self, call: Call) -> TaskRef:
        if id(call.function) not in self._shared:
            held = _Opaque(call.function, self._check)
            self._shared[id(call.function)] = self._add("setup", lambda key: DataNode(key, held))
        recipes = [[self._work.sources[s].rows(a, b) for s, a, b in part] for part in call.reads]
        inputs = [task for part in recipes for _, tasks in part for task in tasks]
        self._fed |= {task.key: task for task in inputs if task.key not in self._fed}
        readers = [[(read, len(tasks)) for read, tasks in part] for part in recipes]
        taken = self._shared[id(call.function)], _Opaque(call.argument, readers)
        refs = [task.ref() for task in inputs]
        return self._add(self._work.name, lambda key: Task(key, _call, *taken, *refs), True)

    def step(
        self, name: str, function: Callable[..., Any], *taken: Any, counted: bool = False
    ) -> TaskRef:
        return self._add(name, lambda key: Task(key, _step, _Opaque(function), *taken), counted)

    def tasks(self, keys: list[Any]) -> dict[Any, Any]:
        """All that these keys need."""
        return cull(self._fed | self._tasks, keys)[0] if self._fed else self._tasks


def as_array(work: Work, chunks: tuple[int, ...]) -> Any:
    """The lazy Dask vector whose chunks are the results of the calls."""
    import dask.array

    graph = Graph(work)
    keys: list[Any] = [graph.call(call).key for call in work.calls]
    return dask.array.Array(graph.tasks(keys), keys[0][0], (chunks,), dtype="f8")
