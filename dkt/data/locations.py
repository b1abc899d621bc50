"""Paths and URLs."""

import gc
import io
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

WEB = ("http://", "https://")


def is_url(location: str) -> bool:
    return "://" in location or bool(re.match(r"\w+::", location))


class RemoteFile(io.RawIOBase):
    """A file at a URL, which each process opens for itself. A cached file cannot be pickled."""

    def __init__(self, url: str, storage_options: Mapping[str, Any] | None) -> None:
        import fsspec

        self._place = (url, storage_options)
        filesystem, path = fsspec.url_to_fs(url, **(storage_options or {}))
        self._file = filesystem.open(path, "rb")

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFile, self._place

    def readinto(self, out: Any) -> int:
        # h5py holds its one lock while fsspec's thread fetches. If that thread collected garbage,
        # it could close another HDF5 file, and wait for the lock for ever.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return int(self._file.readinto(out))
        finally:
            if collecting:
                gc.enable()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()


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
