"""Paths and URLs."""

import os
import re
from collections.abc import Iterable
from pathlib import Path


def is_url(location: str) -> bool:
    return "://" in location


def enclosing_file(location: str) -> tuple[str | None, str]:
    """Split a path such as ``data.nc/wind`` into the file and the part inside it."""
    path = Path(location)
    for file in (path, *path.parents):
        if os.path.isfile(file):
            return str(file), "/".join(path.relative_to(file).parts)
    return None, ""


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sort names so that ``f2`` comes before ``f10``."""

    def key(name: str) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", name)
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], name

    return sorted(names, key=key)
