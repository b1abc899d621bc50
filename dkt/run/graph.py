"""The Dask graph of some work: a task for each call, and a tree that adds up their summaries."""

import functools
import operator
import uuid
from collections.abc import Sequence
from typing import Any

import dask.base
import dask.threaded
from dask.callbacks import Callback
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef
from tqdm.auto import tqdm

from dkt.run.tasks import Call, Work

_FAN_IN = 8

Graph = dict[Any, Any]


class _Opaque:
    """Keeps Dask from searching, copying or hashing what is inside."""

    def __init__(self, *contents: Any) -> None:
        self.contents = contents


def _run(shared: _Opaque, own: _Opaque, *inputs: Any) -> Any:
    (function,), (argument, readers), values = shared.contents, own.contents, iter(inputs)
    blocks = [
        [read(*(next(values) for _ in range(count))) for read, count in lanes] for lanes in readers
    ]
    return function(argument, blocks)


def _add(*summaries: Any) -> Any:
    return functools.reduce(operator.add, summaries)


def _tick(_: Any) -> None:
    """Tells the client that a task is done, without keeping or sending its summary."""


def _call_task(work: Work, call: Call, key: Any, shared: TaskRef, graph: Graph) -> Task:
    recipes = [[work.sources[s].rows(a, b) for s, a, b in lanes] for lanes in call.reads]
    inputs = [node for lanes in recipes for rows in lanes for node in rows.inputs]
    for node in inputs:
        graph.setdefault(node.key, node)
    readers = [[(rows.read, len(rows.inputs)) for rows in lanes] for lanes in recipes]
    return Task(key, _run, shared, _Opaque(call.argument, readers), *(n.ref() for n in inputs))


def build_graph(work: Work) -> tuple[Graph, Any, list[Any]]:
    """The graph, the key of the total, and the key of each call."""
    token = uuid.uuid4().hex
    graph: Graph = {}
    for source in work.sources:
        graph.update(source.graph())
    fed, shared = bool(graph), f"dkt-setup-{token}"
    graph[shared] = DataNode(shared, _Opaque(work.function))
    leaves: list[Any] = [(f"dkt-{work.name}-{token}", index) for index in range(len(work.calls))]
    for key, call in zip(leaves, work.calls, strict=True):
        graph[key] = _call_task(work, call, key, TaskRef(shared), graph)
    level, depth = leaves, 0
    while len(level) > 1:
        parts = [level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN)]
        level, depth = [(f"dkt-add-{token}", depth, at) for at in range(len(parts))], depth + 1
        for key, part in zip(level, parts, strict=True):
            graph[key] = Task(key, _add, *map(TaskRef, part))
    return cull(graph, level)[0] if fed else graph, level[0], leaves


def _on_cluster(client: Any, graph: Graph, total: Any, watched: Sequence[Any], bar: tqdm) -> Any:
    from distributed import as_completed

    ticks = [(name.replace("dkt-", "dkt-progress-", 1), index) for name, index in watched]
    graph.update({t: Task(t, _tick, TaskRef(key)) for t, key in zip(ticks, watched, strict=True)})
    futures = client.get(graph, [total, *ticks], sync=False)
    try:
        for future in as_completed(futures, loop=client.loop):
            if future is futures[0] or future.status != "finished":
                break
            bar.update()
        return futures[0].result()
    finally:
        client.cancel(futures)


def compute(work: Work, progress: bool) -> Any:
    """Run on the current `distributed.Client` or the configured scheduler, else on threads."""
    graph, total, leaves = build_graph(work)
    get = dask.base.get_scheduler() or dask.threaded.get
    client, counted = getattr(get, "__self__", None), set(leaves)
    with tqdm(total=len(leaves), desc=work.name, unit="task", disable=not progress) as bar:
        if hasattr(client, "scheduler_info"):
            summary = _on_cluster(client, graph, total, leaves if progress else [], bar)
        else:
            counter = Callback(posttask=lambda key, *_: bar.update(key in counted))
            summary = get(graph, total, callbacks=[counter._callback, *Callback.active])
        bar.update(bar.total - bar.n)
    return summary
