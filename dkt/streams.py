"""Saved references, and a monitor that watches new rows against one."""

import os
from collections.abc import Mapping
from typing import Any

from dkt.report.streams import Status

Path = str | os.PathLike[str]
Remote = Mapping[str, Any] | None


class Sketch:
    """A small summary of one sample. ``str`` describes it, and ``n_rows`` counts its rows."""

    n_rows: int

    def __add__(self, other: "Sketch") -> "Sketch":
        raise NotImplementedError

    def extended(self, data: Any, **options: Any) -> "Sketch":
        """Add the rows appended to ``data`` since: ``load(out).extended(x).save(out)``."""
        raise NotImplementedError

    def save(self, path: Path, *, storage_options: Remote = None) -> None:
        raise NotImplementedError

    def to_json(self) -> str:
        raise NotImplementedError


def sketch(data: Any, *, like: Sketch | Path | None = None, **options: Any) -> Sketch:
    """Options: the data options, design, kernel, bandwidth, standardize, order, rng, progress,
    checkpoint and real_landmarks. `mmd_test` takes a sketch, or the local path of a saved one."""
    raise NotImplementedError


def load(path: Path, *, storage_options: Remote = None) -> Any:
    """The `Sketch` or `Monitor` that was saved at a path or URL."""
    raise NotImplementedError


class Monitor:
    status: Status

    def __init__(self, reference: Sketch | Path, *, alpha: float = 0.01) -> None:
        raise NotImplementedError

    @classmethod
    def resume(
        cls,
        state: Path,
        reference: Sketch | Path,
        *,
        alpha: float | None = None,
        storage_options: Remote = None,
    ) -> "Monitor":
        """The monitor saved at ``state``, or a new one if nothing is there yet."""
        raise NotImplementedError

    def update(self, batch: Any, **options: Any) -> Status:
        raise NotImplementedError

    def catch_up(self, store: Any, **options: Any) -> Status:
        """Take in the rows appended to a growing store since the last call."""
        raise NotImplementedError

    def save(self, path: Path, *, storage_options: Remote = None) -> None:
        raise NotImplementedError
