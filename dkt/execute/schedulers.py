"""Hand some work to whichever Dask scheduler is current, and show its progress."""

import threading
import warnings
from concurrent.futures import CancelledError
from typing import Any

import dask
import dask.base
import dask.threaded
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from dkt.execute.graph import Graph
from dkt.execute.memory import process_memory, require_fit, task_memory
from dkt.execute.work import Work

with warnings.catch_warnings():
    # A notebook without ipywidgets gets the text bar, which needs no warning.
    warnings.filterwarnings("ignore", "IProgress not found")
    from tqdm.auto import tqdm

_SMALL = 2**28  # bytes that any machine has to spare


def _local_threads() -> int:
    return dask.config.get("num_workers", None) or CPU_COUNT


def _client_of(get: Any) -> Any:
    client = getattr(get, "__self__", None)
    return client if hasattr(client, "scheduler_info") else None


def count_threads() -> int:
    """Of the current scheduler. A cluster that has no worker yet counts as one."""
    get = dask.base.get_scheduler()
    if (client := _client_of(get)) is not None:
        return max(sum(client.nthreads().values()), 1)
    return 1 if get is dask.get else _local_threads()


def _threads_that_fit(work: Work) -> int:
    threads, task = _local_threads(), task_memory(work.calls, work.sources)
    if task * min(threads, len(work.calls)) <= _SMALL:
        return threads
    from distributed.system import MEMORY_LIMIT  # it knows of containers, but is slow to import

    require_fit(task, 1, MEMORY_LIMIT, "This process")
    return min(threads, (MEMORY_LIMIT - process_memory(task, 0)) // task)


def _get(get: Any, work: Work, graph: Graph, bar: tqdm, **options: Any) -> Any:
    total = work.lay_down(graph).key
    bar.reset(graph.counted.total())
    counter = Callback(
        posttask=lambda key, *_: bar.update(isinstance(key, tuple) and key[0] in graph.counted)
    )
    callbacks = [counter._callback, *Callback.active]
    return get(graph.tasks([total]), total, callbacks=callbacks, **options)


def _on_threads(work: Work, bar: tqdm) -> Any:
    threads, over = _threads_that_fit(work), threading.Event()

    def check() -> None:
        if over.is_set():
            raise CancelledError

    try:
        return _get(dask.threaded.get, work, Graph(work, check), bar, num_workers=threads)
    finally:
        over.set()  # after an error or Ctrl-C, Dask leaves the tasks under way running


def compute(work: Work, progress: bool) -> Any:
    """Run on the current `distributed.Client` or the configured scheduler, else on threads."""
    get = dask.base.get_scheduler() or dask.threaded.get
    with tqdm(total=len(work.calls), desc=work.name, unit="task", disable=not progress) as bar:
        if get is dask.threaded.get:
            summary = _on_threads(work, bar)
        elif (client := _client_of(get)) is not None:
            from dkt.execute.cluster import on_cluster

            summary = on_cluster(client, work, bar)
        else:
            summary = _get(get, work, Graph(work), bar)
        bar.update(bar.total - bar.n)
    return summary
