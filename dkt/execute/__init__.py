"""Run calls on rows and add up their results: in this thread, on threads, or on a cluster."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dkt.execute.work import Call, Readable, Work


class _AtOnce(NamedTuple):
    sources: Sequence[Readable]

    def call(self, call: Call) -> Any:
        blocks = [[self.sources[s].rows(a, b)[0]() for s, a, b in part] for part in call.reads]
        return call.function(call.argument, blocks)

    def step(
        self, name: str, function: Callable[..., Any], *taken: Any, counted: bool = False
    ) -> Any:
        return function(*taken)


def _is_here(work: Work) -> bool:
    return all(source.in_memory for source in work.sources)


def threads_for(work: Work, *, light: bool = False) -> int:
    """How many of its calls `execute` could now run at once."""
    if light and _is_here(work):
        return 1
    from dkt.execute.schedulers import count_threads

    return count_threads()


def execute(work: Work, *, progress: bool = False, light: bool = False) -> Any:
    """``light`` work on rows that are in this process is not worth a graph, and needs no Dask."""
    if light and not progress and _is_here(work):
        return work.lay_down(_AtOnce(work.sources))
    from dkt.execute.schedulers import compute  # importing Dask takes longer than a small test

    return compute(work, progress)
