"""The Dask graph of some work: a task for each call, and a tree that adds up their summaries."""

import functools
import operator
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from dkt.run.blas import serial_blas
from dkt.run.tasks import Call, Work

_FAN_IN = 8

Check = Callable[[], None]
"""Raises if the task that calls it should go no further."""


class Graph(NamedTuple):
    tasks: dict[Any, Any]
    total: Any
    """The key of the sum."""
    group: str
    """The first part of the key of each call."""


class _Opaque:
    """Keeps Dask from searching, copying, hashing or printing what is inside."""

    __slots__ = ("contents",)

    def __init__(self, *contents: Any) -> None:
        self.contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return _Opaque, self.contents


def _checked(blocks: Iterable[Any], check: Check) -> Iterator[Any]:
    check()
    for block in blocks:
        yield block
        check()


def _run(shared: _Opaque, own: _Opaque, *inputs: Any) -> Any:
    (function, check), (argument, readers), values = shared.contents, own.contents, iter(inputs)
    blocks = [
        [_checked(read(*(next(values) for _ in range(count))), check) for read, count in lanes]
        for lanes in readers
    ]
    with serial_blas():
        return function(argument, blocks)


def _add(*summaries: Any) -> Any:
    return functools.reduce(operator.add, summaries)


def _call_task(work: Work, call: Call, key: Any, shared: TaskRef, tasks: dict[Any, Any]) -> Task:
    recipes = [[work.sources[s].rows(a, b) for s, a, b in lanes] for lanes in call.reads]
    inputs = [node for lanes in recipes for rows in lanes for node in rows.inputs]
    for node in inputs:
        tasks.setdefault(node.key, node)
    readers = [[(rows.read, len(rows.inputs)) for rows in lanes] for lanes in recipes]
    return Task(key, _run, shared, _Opaque(call.argument, readers), *(n.ref() for n in inputs))


def build_graph(work: Work, check: Check = lambda: None) -> Graph:
    """Each call runs ``check`` between its blocks, so that it can be stopped partway."""
    token = uuid.uuid4().hex
    tasks: dict[Any, Any] = {}
    for source in work.sources:
        tasks.update(source.graph())
    fed, shared, group = bool(tasks), f"dkt-setup-{token}", f"dkt-{work.name}-{token}"
    tasks[shared] = DataNode(shared, _Opaque(work.function, check))
    level: list[Any] = [(group, index) for index in range(len(work.calls))]
    for key, call in zip(level, work.calls, strict=True):
        tasks[key] = _call_task(work, call, key, TaskRef(shared), tasks)
    depth = 0
    while len(level) > 1:
        parts = [level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN)]
        level, depth = [(f"dkt-add-{token}", depth, at) for at in range(len(parts))], depth + 1
        for key, part in zip(level, parts, strict=True):
            tasks[key] = Task(key, _add, *map(TaskRef, part))
    return Graph(cull(tasks, level)[0] if fed else tasks, level[0], group)
