"""Run calls and add up their results: in this thread, on local threads, or on a cluster."""

import functools
import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from threadpoolctl import ThreadpoolController

from dkt.run.tasks import Call, Work


class Executor(Protocol):
    def __call__(self, work: Work, *, progress: bool = False, light: bool = False) -> Any: ...


def execute(work: Work, *, progress: bool = False, light: bool = False) -> Any:
    """``light`` work on rows that are in this process is not worth a graph, and needs no Dask."""
    if light and not progress and all(source.in_memory for source in work.sources):
        return functools.reduce(operator.add, (_directly(work, call) for call in work.calls))
    from dkt.run.graph import compute  # importing Dask takes longer than a small test

    return compute(work, progress)


def _directly(work: Work, call: Call) -> Any:
    blocks = [[work.sources[s].rows(a, b).read() for s, a, b in lanes] for lanes in call.reads]
    return work.function(call.argument, blocks)


class _SerialBlas:
    """Holds BLAS to one thread while any call is under way.

    Dask's threads already fill the cores, and a result must not depend on how many there are.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0

    @functools.cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._calls:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    self._limit.restore_original_limits()


serial_blas = _SerialBlas()
