"""What there is to run, whoever runs it."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

_FAN_IN = 8


class Readable(Protocol):
    """What it takes to get rows to a task. See `dkt.data.source.Source`."""

    in_memory: bool

    def rows(self, start: int, stop: int) -> tuple[Callable[..., Iterator[NDArray[Any]]], Any]: ...

    def graph(self) -> Mapping[Any, Any]: ...

    def memory(self) -> tuple[int, int]: ...


class Read(NamedTuple):
    source: int
    start: int
    stop: int


class Call(NamedTuple):
    """One task: ``function(argument, blocks)``, with the blocks of each of its reads."""

    function: Callable[[Any, Any], Any]
    """Calls that share one function object send it to the workers once."""
    argument: Any
    reads: tuple[tuple[Read, ...], ...]
    scratch: int = 0
    """The bytes that it holds, beside those of its readers."""


class Steps(Protocol):
    """Where work is laid down. A step's result stays where it was made until another takes it."""

    def call(self, call: Call) -> Any: ...

    def step(
        self, name: str, function: Callable[..., Any], *taken: Any, counted: bool = False
    ) -> Any:
        """If ``counted``, the progress bar counts it as it does a call."""


class Work(NamedTuple):
    """Some calls, whose results are added up."""

    name: str
    """What the tasks are called on the dashboard and beside the progress bar."""
    calls: Sequence[Call]
    sources: Sequence[Readable]
    finish: Callable[[Steps, list[Any]], list[Any]] | None = None
    """Lays down further steps on the results, and returns those to add up in their place."""
    fan_in: int = _FAN_IN
    """The results that are added at once. All but one of them wait in memory for the last."""

    def lay_down(self, steps: Steps) -> Any:
        """The step that gives the total."""
        results = [steps.call(call) for call in self.calls]
        return added(
            steps, self.finish(steps, results) if self.finish else results, 1, self.fan_in
        )[0]


def add(*values: Any) -> Any:
    return functools.reduce(operator.add, values)


def added(steps: Steps, results: list[Any], most: int = 1, fan_in: int = _FAN_IN) -> list[Any]:
    """Add up neighbours until at most ``most`` sums are left."""
    while len(results) > most:
        parts = (results[at : at + fan_in] for at in range(0, len(results), fan_in))
        results = [steps.step("add", add, *part) for part in parts]
    return results
