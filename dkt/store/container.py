"""Write and read dkt's own files: Zarr groups that are replaced atomically and checked on load.

A folder cannot be swapped for another in one step, but a file can. So each save puts its arrays in
a subgroup of its own, and then replaces the root's ``zarr.json``, which names that subgroup and
holds the SHA-256 of every file in it. Until then the new root waits in the subgroup, and marks it
as unfinished. docs/formats.md has the layout.
"""

import contextlib
import hashlib
import json
import os
import re
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkt.data.failures import Secrets, attempt, redact
from dkt.data.locations import is_url
from dkt.errors import InputError

VERSIONS = {"sketch": 2, "monitor": 2, "checkpoint": 3, "result": 1}
VERSIONS |= {"sketch by periods": 1, "monitor by periods": 1}
"""What is written. Every earlier version is read."""

T = TypeVar("T")
_ROOT, _NEXT = "zarr.json", "next"
_GENERATION = re.compile(r"save-[0-9a-f]{16}")
_HELD: ContextVar[tuple[str, ...]] = ContextVar("held", default=())
"""The folders that this thread has locked."""


class Record(NamedTuple):
    kind: str
    attributes: dict[str, Any]
    """Whatever JSON can hold."""
    arrays: dict[str, NDArray[Any]]
    version: int | None = None
    """That of its format, if it was read from a file or is not in the latest."""


def _encode(record: Record) -> dict[str, bytes]:
    """The files of a Zarr group."""
    import zarr

    buffers: dict[str, Any] = {}
    group = zarr.create_group(zarr.storage.MemoryStore(buffers), attributes=record.attributes)
    for name, values in record.arrays.items():
        chunks = tuple(max(size, 1) for size in values.shape)
        group.create_array(name, data=values, chunks=chunks)
    return {key: buffer.to_bytes() for key, buffer in buffers.items()}


def _decode(manifest: Mapping[str, Any], files: Mapping[str, bytes]) -> Record:
    import zarr
    from zarr.core.buffer.cpu import Buffer

    buffers: Any = {key: Buffer.from_bytes(data) for key, data in files.items()}
    group = zarr.open_group(zarr.storage.MemoryStore(buffers, read_only=True), mode="r")
    arrays = {name: np.asarray(array[...]) for name, array in group.arrays()}
    return Record(manifest["kind"], dict(group.attrs), arrays, manifest["version"])


def _flush(folder: Path) -> None:
    """Make the names in a folder outlast a power cut, where the system has a way to."""
    with contextlib.suppress(OSError), _opened(folder) as descriptor:
        os.fsync(descriptor)


@contextlib.contextmanager
def _opened(folder: str | Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _remove_if_empty(folder: str) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(folder)


def _write_durably(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


class Place:
    """A folder or URL for one record. Its repr shows no credential."""

    def __init__(self, path: Any, storage_options: Mapping[str, Any] | None = None) -> None:
        from fsspec import url_to_fs

        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise InputError(f"Give a path or URL for dkt's own file, not a {type(path).__name__}.")
        location = os.fspath(path).removeprefix("file://")
        self.name, self.remote = redact(location), is_url(location)
        self._secrets = Secrets(storage_options)
        options = (storage_options or {}) if self.remote else {}
        self._fs, self.path = self._attempt(partial(url_to_fs, location, **options))
        self.address = self.name.rstrip("/") if self.remote else os.path.realpath(self.path)
        self.generation: str | None = None
        """The save that was last read or written through this object."""

    def _attempt(self, action: Callable[[], T]) -> T:
        return attempt(action, self.name, self._secrets, remote=self.remote)

    def _entries(self, folder: str = "") -> list[str]:
        self._fs.invalidate_cache()
        if not self._fs.exists(path := f"{self.path}/{folder}".removesuffix("/")):
            return []
        return [entry.rstrip("/").rpartition("/")[2] for entry in self._fs.ls(path, False)]

    def _is_unfinished(self, entry: str) -> bool:
        return bool(_GENERATION.fullmatch(entry)) and _NEXT in (self._entries(entry) or [_NEXT])

    def _manifest(self) -> dict[str, Any] | None:
        """None where no save has been completed."""
        entries = self._attempt(self._entries)
        if _ROOT in entries:
            text = self._attempt(partial(self._fs.cat_file, f"{self.path}/{_ROOT}"))
            with contextlib.suppress(ValueError, KeyError, TypeError):
                manifest = json.loads(text)["attributes"]["dkt"]
                return {key: manifest[key] for key in ("kind", "version", "generation")} | manifest
        elif self._attempt(lambda: all(map(self._is_unfinished, entries))):
            return None
        raise InputError(
            f"{self.name} holds something that dkt did not save, or its {_ROOT} is damaged or "
            "lost. Check the path, restore that file, or move the folder away. A pickle opens "
            "after dkt migrate."
        )

    @contextlib.contextmanager
    def locked(self, *, writing: bool = True) -> Iterator[None]:
        """Keep other saves out, on file systems that have locks. Blocks may be nested.

        For ``writing`` the folder is made, and is taken away again if nothing is saved in it.
        """
        with contextlib.ExitStack() as stack:
            if not self.remote and sys.platform != "win32" and self.address not in _HELD.get():
                with contextlib.suppress(OSError):  # reading or writing will name the cause
                    self._lock(stack, writing)
                stack.callback(_HELD.reset, _HELD.set((*_HELD.get(), self.address)))
            yield

    def _lock(self, stack: contextlib.ExitStack, writing: bool) -> None:
        import fcntl

        while True:
            if made := writing and not os.path.exists(self.path):
                os.makedirs(self.path, exist_ok=True)
            folder = stack.enter_context(_opened(self.path))
            if made:
                stack.callback(_remove_if_empty, self.path)
            fcntl.flock(folder, fcntl.LOCK_EX if writing else fcntl.LOCK_SH)
            with contextlib.suppress(FileNotFoundError):  # it was removed during the wait
                if os.path.samestat(os.fstat(folder), os.stat(self.path)):
                    return

    def _require_kind(self, manifest: dict[str, Any], kinds: tuple[str, ...]) -> None:
        if manifest["kind"] not in kinds:
            raise InputError(
                f"{self.name} holds a {manifest['kind']}, not a {' or '.join(kinds)}. "
                "Give another path."
            )
        if manifest["version"] not in range(1, (latest := VERSIONS[manifest["kind"]]) + 1):
            raise InputError(
                f"{self.name} is in version {manifest['version']} of the format, and this dkt "
                f"knows none after {latest}. Upgrade dkt."
            )

    def is_vacant(self) -> bool:
        with self.locked(writing=False):
            return self._manifest() is None

    def read(self, builders: Mapping[str, Callable[[Record], T]]) -> T:
        """Check the record that is here, and hand it to the builder for its kind."""
        with self.locked(writing=False):
            manifest = self._manifest()
            if manifest is None:
                kinds = dict.fromkeys(kind.split()[0] for kind in builders)
                raise InputError(f"No {' or '.join(kinds)} is saved at {self.name}. Check it.")
            self._require_kind(manifest, tuple(builders))
            files = self._attempt(partial(self._checked_files, manifest))
        self.generation = manifest["generation"]
        return self._attempt(lambda: builders[manifest["kind"]](_decode(manifest, files)))

    def _checked_files(self, manifest: dict[str, Any]) -> dict[str, bytes]:
        files = {}
        for key, digest in manifest["sha256"].items():
            files[key] = self._fs.cat_file(f"{self.path}/{manifest['generation']}/{key}")
            if hashlib.sha256(files[key]).hexdigest() != digest:
                raise ValueError(f"{key} is damaged")
        return files

    def write(self, record: Record, *, private: bool = False, update: bool = False) -> None:
        """Replace the record that is here. Whenever this is killed, one of the two is whole.

        On a local disk, only its owner can read one that is ``private``. An ``update`` replaces
        no save but `generation`, so that it cannot erase what another writer has saved since.
        """
        files = _encode(record)
        manifest = {
            "kind": record.kind,
            "version": record.version or VERSIONS[record.kind],
            "generation": f"save-{uuid.uuid4().hex[:16]}",
            "sha256": {key: hashlib.sha256(files[key]).hexdigest() for key in sorted(files)},
        }
        try:
            with self.locked():
                if (old := self._manifest()) is not None:
                    self._require_kind(old, (record.kind,))
                    if update and old["generation"] != self.generation:
                        raise InputError(
                            f"Another {record.kind} has been saved at {self.name} meanwhile, and "
                            "this save would erase it. Load that one, and repeat the update on it."
                        )
                    if update and old["sha256"] == manifest["sha256"]:
                        return
                self._replace(manifest, files, private)
        except InputError:
            raise
        except Exception as error:
            cause = self._secrets.hide(f"{type(error).__name__}: {error}")[:300]
        else:
            return
        raise InputError(
            f"Cannot write {self.name} ({cause}). Check that you may write there and that there "
            "is room."
        )

    def _replace(self, manifest: dict[str, Any], files: dict[str, bytes], private: bool) -> None:
        group = {"zarr_format": 3, "node_type": "group", "attributes": {"dkt": manifest}}
        root, new = json.dumps(group, indent=2).encode(), manifest["generation"]
        generations = [*filter(_GENERATION.fullmatch, self._entries()), new]
        try:
            if self.remote:
                self._fs.pipe_file(f"{self.path}/{new}/{_NEXT}", root)
                self._fs.pipe({f"{self.path}/{new}/{key}": data for key, data in files.items()})
                self._fs.pipe_file(f"{self.path}/{_ROOT}", root)
                self._fs.rm_file(f"{self.path}/{new}/{_NEXT}")
            else:
                folder = Path(self.path, new)
                folder.mkdir(0o700 if private else 0o777, parents=True)
                for key, data in ({_NEXT: root} | files).items():
                    _write_durably(folder / key, data)
                for inner, _, _ in os.walk(folder):
                    _flush(Path(inner))
                os.replace(folder / _NEXT, folder.parent / _ROOT)
                _flush(folder.parent)
            self.generation = new
        finally:
            # Only the root can tell how far a save came. What stays, the next one removes.
            with contextlib.suppress(Exception):
                current = (self._manifest() or {}).get("generation")
                for name in generations:
                    if name != current:
                        self._fs.rm(f"{self.path}/{name}", recursive=True)


def holds_record(data: Any) -> bool:
    """Whether an input is the local path of one of dkt's own files."""
    if not isinstance(data, str | os.PathLike):
        return False
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return "dkt" in json.loads(Path(data, _ROOT).expanduser().read_bytes())["attributes"]
    return False
