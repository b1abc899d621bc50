"""Run calls and add up their results: in this thread, on local threads, or on a cluster."""

import functools
import operator
from typing import Any, Protocol

from dkt.run.blas import serial_blas
from dkt.run.tasks import Call, Work

__all__ = ["Executor", "execute", "serial_blas"]


class Executor(Protocol):
    def __call__(self, work: Work, *, progress: bool = False, light: bool = False) -> Any: ...


def execute(work: Work, *, progress: bool = False, light: bool = False) -> Any:
    """``light`` work on rows that are in this process is not worth a graph, and needs no Dask."""
    if light and not progress and all(source.in_memory for source in work.sources):
        return functools.reduce(operator.add, (_directly(work, call) for call in work.calls))
    from dkt.run.schedulers import compute  # importing Dask takes longer than a small test

    return compute(work, progress)


def _directly(work: Work, call: Call) -> Any:
    blocks = [[work.sources[s].rows(a, b).read() for s, a, b in lanes] for lanes in call.reads]
    return work.function(call.argument, blocks)
