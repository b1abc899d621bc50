"""Run some work on a `distributed` cluster that others share and whose workers come and go."""

import pkgutil
import uuid
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from distributed import Client, Future, KilledWorker, Reschedule, get_worker, wait, worker_client
from distributed.worker import thread_state

from dkt.errors import InputError
from dkt.execute.graph import Graph
from dkt.execute.memory import require_fit, task_memory
from dkt.execute.work import Work
from dkt.version import __version__

_POLL_SECONDS = 0.25
_UNFINISHED = ("waiting", "queued", "no-worker", "processing")

# A worker without dkt dies of the first task that refers to it, so this uses the standard library.
_read_version = partial(pkgutil.resolve_name, "dkt.version:__version__")


def _require_version(who: str, found: object, wanted: str = __version__) -> None:
    if isinstance(found, ImportError):
        cause = f"cannot import dkt ({found})"
    elif isinstance(found, str) and found != wanted:
        cause = f"has dkt {found}"
    else:  # the same version, or a worker that left before it could answer
        return
    raise InputError(
        f"{who} {cause}, and the client has dkt {wanted}. Install the same version for the "
        "client, the scheduler and every worker, and restart them."
    )


def _check_task(client_version: str) -> None:
    """Runs in each task, so it also covers the workers that join later."""
    worker = get_worker()
    _require_version(f"Worker {worker.address}", __version__, client_version)
    task = worker.state.tasks.get(thread_state.key)
    if task is None or task.state == "cancelled":
        raise Reschedule  # harmless, should the scheduler want the task again by now


def _wait_for(future: Future, meanwhile: Callable[[], Any]) -> None:
    while not future.done():
        with suppress(TimeoutError):
            wait(future, _POLL_SECONDS)
            return
        meanwhile()


def _meet_first_worker(client: Client, bar: Any) -> None:
    """An adaptive cluster starts its workers only once it has a task."""
    probe = client.submit(_read_version, key=f"dkt-version-{uuid.uuid4().hex}")
    try:
        bar.set_postfix_str("waiting for a worker")
        _wait_for(probe, bar.refresh)
        _require_version("The first worker", probe.exception() or probe.result())
        bar.set_postfix_str("")
    finally:
        probe.cancel()


def _check_cluster(client: Client, work: Work, bar: Any) -> None:
    try:
        found = client.run_on_scheduler(_read_version)
    except ImportError as error:
        found = error
    _require_version("The scheduler", found)
    if not client.nthreads():
        _meet_first_worker(client, bar)
    for address, found in client.run(_read_version, on_error="return").items():
        _require_version(f"Worker {address}", found)
    task = task_memory(work.calls, work.sources)
    for address, (threads, limit) in client.run_on_scheduler(_capacities).items():
        if limit:
            require_fit(task, min(threads, len(work.calls)), limit, f"Worker {address}")


def _capacities(dask_scheduler: Any) -> dict[str, tuple[int, int]]:
    return {name: (w.nthreads, w.memory_limit) for name, w in dask_scheduler.workers.items()}


def _unfinished(groups: list[str], dask_scheduler: Any) -> int | None:
    """Asking costs the graph nothing, and counts again the work that a lost worker took away."""
    known = [dask_scheduler.task_groups[g] for g in groups if g in dask_scheduler.task_groups]
    return sum(tasks.states[state] for tasks in known for state in _UNFINISHED) if known else None


def on_cluster(client: Client, work: Work, bar: Any) -> Any:
    """However this ends, the cluster keeps no task and no data of it."""

    def show_progress() -> None:
        left = None if bar.disable else client.run_on_scheduler(_unfinished, list(graph.counted))
        if left is not None:
            bar.update(bar.total - left - bar.n)

    # A task that waits for other tasks must give up its thread, or it may wait for ever.
    with worker_client() if getattr(thread_state, "key", None) else nullcontext():
        _check_cluster(client, work, bar)
        graph = Graph(work, partial(_check_task, __version__))
        keys = [work.lay_down(graph).key]
        bar.reset(graph.counted.total())
        (future,) = client.get(graph.tasks(keys), keys, sync=False)
        try:
            _wait_for(future, show_progress)
            return future.result()
        except KilledWorker as error:
            error.add_note(
                "The usual causes are too little memory (see dkt.plan), a job's time limit, and "
                "workers that joined without dkt installed."
            )
            raise
        finally:
            future.cancel()
