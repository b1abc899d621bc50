"""The errors that dkt raises."""

from collections.abc import Sequence
from typing import Any


class InputError(ValueError):
    """The data or the options cannot be used. The message names the cause and the remedy."""


def listed(names: Sequence[Any]) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return ", ".join(map(str, names[:12])) + more
