"""Tell whether two calls are the same, from marks that hold neither rows nor credentials."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from dkt.data.stamps import content_stamp
from dkt.execute.work import Work
from dkt.kernels.distances import Floats
from dkt.options import Options, taken_by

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
    if isinstance(value, timedelta | date | Decimal):
        return str(value)
    return value if isinstance(value, str | int | float | None) else type(value).__name__


def option_marks(options: Options) -> dict[str, str]:
    """A mark for each option that is not at its default, so that new options break no file."""
    return {
        name: _digest(given)
        for name, option in taken_by(options.question).items()
        if name not in _NOT_OF_THE_ANSWER
        and (given := _plain(getattr(options, name)))
        != _plain(option.default_for(options.question))
    }


def _projection(values: Floats) -> list[float]:
    """Two weighted sums. Unlike a hash, they bear the rounding of another processor."""
    tamed = np.arcsinh(np.nan_to_num(values.astype(np.float64).ravel()))
    return [float(tamed @ np.cos(np.arange(len(tamed)) ** 2.0)), float(np.abs(tamed).sum())]


def work_marks(work: Work, fingerprint: Iterable[Floats]) -> dict[str, Any]:
    sources: Any = work.sources
    reads = [[[tuple(map(int, r)) for r in part] for part in call.reads] for call in work.calls]
    return {
        "test": work.name,
        "shapes": [[int(source.n_rows), int(source.width)] for source in sources],
        "variables": _digest([[(v.name, v.width) for v in s.variables] for s in sources]),
        "values": _digest([content_stamp(source) for source in sources]),
        "chunks": _digest(reads),
        "pilot": [_projection(values) for values in fingerprint],
    }


def _among(wanted: list[list[float]], saved: list[list[float]]) -> bool:
    """Whether each projection has one of its own among those saved, in any order."""
    left = list(saved)
    for one in wanted:
        near = [old for old in left if np.abs(np.subtract(old, one)).max() <= _ROUNDING * old[1]]
        if not near:
            return False
        left.remove(near[0])
    return True


def differing(saved: Mapping[str, Any], marks: Mapping[str, Any]) -> list[str]:
    """The names of the marks that are not the same."""
    return [
        name
        for name in {**marks, **saved}
        if not (
            _among(marks[name], saved[name])
            if name == "pilot"
            else saved.get(name) == marks.get(name)
        )
    ]
