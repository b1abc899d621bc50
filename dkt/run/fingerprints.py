"""Tell whether two calls are the same, from marks that hold neither rows nor credentials."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np

from dkt.data.stamps import content_stamp
from dkt.discrepancies.items import Encoder
from dkt.kernels.distances import Floats
from dkt.run.tasks import Work

_NOT_OF_THE_ANSWER = ("rng", "progress", "checkpoint", "storage_options")
_ROUNDING = 1e-5


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _plain(value: Any) -> Any:
    """What is the same of an option in every process. Functions and labels show in the work."""
    if isinstance(value, np.ndarray | np.generic) and value.size <= 1024:
        value = value.tolist()
    if isinstance(value, tuple | list) and len(value) <= 1024:
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return [[str(key), _plain(item)] for key, item in value.items()]
    if is_dataclass(value) and not isinstance(value, type):
        return [type(value).__name__, *(_plain(getattr(value, f.name)) for f in fields(value))]
    return value if isinstance(value, str | int | float | None) else type(value).__name__


def option_marks(options: Any) -> dict[str, str]:
    """A mark for each option that is not at its default, so that new options break no file."""
    return {
        option.name: _digest(given)
        for option in fields(options)
        if option.name not in _NOT_OF_THE_ANSWER
        and (given := _plain(getattr(options, option.name))) != _plain(option.default)
    }


def _numbers(value: Any) -> Iterator[Floats]:
    """The arrays of real numbers that a task's function carries: all that the pilot fixed."""
    if isinstance(value, Encoder):
        # A function has no name that outlasts its process, so it is known by what it returns.
        centre = value.slots[0].scaling.centre[None]
        with np.errstate(all="ignore"):
            yield from (slot.function(centre) for slot in value.slots if slot.function)
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "f":
            yield value
    elif isinstance(value, partial):
        yield from _numbers((value.args, value.keywords))
    elif isinstance(value, Mapping):
        yield from _numbers(list(value.values()))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _numbers(item)
    elif is_dataclass(value) and not isinstance(value, type):
        yield from _numbers([getattr(value, f.name) for f in fields(value)])


def _projection(values: Floats) -> list[float]:
    """Two weighted sums. Unlike a hash, they bear the rounding of another processor."""
    tamed = np.arcsinh(np.nan_to_num(values.astype(np.float64).ravel()))
    return [float(tamed @ np.cos(np.arange(len(tamed)) ** 2.0)), float(np.abs(tamed).sum())]


def work_marks(work: Work) -> dict[str, Any]:
    sources = work.sources
    reads = [[[tuple(map(int, r)) for r in part] for part in call.reads] for call in work.calls]
    return {
        "test": work.name,
        "shapes": [[int(source.n_rows), int(source.width)] for source in sources],
        "variables": _digest([[(v.name, v.width) for v in s.variables] for s in sources]),
        "values": _digest([content_stamp(source) for source in sources]),
        "chunks": _digest(reads),
        "pilot": [_projection(values) for values in _numbers(work.function)],
    }


def differing(saved: Mapping[str, Any], marks: Mapping[str, Any]) -> list[str]:
    """The names of the marks that are not the same."""

    def same(name: str) -> bool:
        old, new = saved.get(name), marks.get(name)
        if name != "pilot" or old is None or new is None or len(old) != len(new):
            return bool(old == new)
        pairs = zip(old, new, strict=True)
        return all(np.abs(np.subtract(a, b)).max() <= _ROUNDING * a[1] for a, b in pairs)

    return [name for name in {**marks, **saved} if not same(name)]
