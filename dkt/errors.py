"""The errors that dkt raises."""

from collections.abc import Sequence
from typing import Any


class InputError(ValueError):
    """The data or the options cannot be used. The message names the cause and the remedy."""


class ColumnError(InputError):
    """An input's columns are not those that it must have."""

    def __init__(self, message: str, fault: str = "", columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.fault, self.columns = fault, tuple(columns)
        """Which of them are "new", "lost" or "retyped"."""


def listed(names: Sequence[Any]) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return ", ".join(map(str, names[:12])) + more
