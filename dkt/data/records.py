"""Write and read dkt's own files: Zarr groups that are replaced atomically and checked on load.

A folder cannot be swapped for another in one step, but a file can. So each save puts its arrays in
a subgroup of its own, and then replaces the root's ``zarr.json``, which names that subgroup and
holds the SHA-256 of every file in it. docs/formats.md has the layout.
"""

import contextlib
import hashlib
import json
import os
import re
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkt.data.failures import Secrets, attempt, redact
from dkt.data.locations import is_url
from dkt.errors import InputError

VERSIONS = {"sketch": 1, "monitor": 1, "checkpoint": 2}
"""What is written. Every earlier version is read."""

T = TypeVar("T")
_ROOT = "zarr.json"
_GENERATION = re.compile(r"save-[0-9a-f]{16}")


class Record(NamedTuple):
    kind: str
    attributes: dict[str, Any]
    """Whatever JSON can hold."""
    arrays: dict[str, NDArray[Any]]
    version: int | None = None
    """That of the file which it was read from."""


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

    def _attempt(self, action: Callable[[], T]) -> T:
        return attempt(action, self.name, self._secrets, remote=self.remote)

    def _entries(self) -> list[str]:
        self._fs.invalidate_cache()
        if not self._fs.exists(self.path):
            return []
        return [entry.rstrip("/").rpartition("/")[2] for entry in self._fs.ls(self.path, False)]

    def _manifest(self) -> dict[str, Any] | None:
        """None where no save has been completed."""
        entries = self._attempt(self._entries)
        if all(_GENERATION.fullmatch(entry) for entry in entries):
            return None
        if _ROOT in entries:
            text = self._attempt(partial(self._fs.cat_file, f"{self.path}/{_ROOT}"))
            with contextlib.suppress(ValueError, KeyError, TypeError):
                manifest = json.loads(text)["attributes"]["dkt"]
                return {key: manifest[key] for key in ("kind", "version")} | manifest
        raise InputError(
            f"{self.name} holds something that dkt did not save, or its {_ROOT} is damaged. "
            "Check the path, or move that away."
        )

    @contextlib.contextmanager
    def _locked(self, *, writing: bool) -> Iterator[None]:
        """Keep other processes' saves out, on file systems that have locks."""
        with contextlib.ExitStack() as stack:
            if not self.remote and sys.platform != "win32":
                import fcntl

                with contextlib.suppress(OSError):
                    folder = stack.enter_context(_opened(self.path))
                    fcntl.flock(folder, fcntl.LOCK_EX if writing else fcntl.LOCK_SH)
            yield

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
        return self._manifest() is None

    def read(self, builders: Mapping[str, Callable[[Record], T]]) -> T:
        """Check the record that is here, and hand it to the builder for its kind."""
        with self._locked(writing=False):
            manifest = self._manifest()
            if manifest is None:
                raise InputError(f"No {' or '.join(builders)} is saved at {self.name}. Check it.")
            self._require_kind(manifest, tuple(builders))
            files = self._attempt(partial(self._checked_files, manifest))
        return self._attempt(lambda: builders[manifest["kind"]](_decode(manifest, files)))

    def _checked_files(self, manifest: dict[str, Any]) -> dict[str, bytes]:
        files = {}
        for key, digest in manifest["sha256"].items():
            files[key] = self._fs.cat_file(f"{self.path}/{manifest['generation']}/{key}")
            if hashlib.sha256(files[key]).hexdigest() != digest:
                raise ValueError(f"{key} is damaged")
        return files

    def write(self, record: Record, *, private: bool = False) -> None:
        """Replace the record that is here. Whenever this is killed, one of the two is whole.

        On a local disk, only its owner can read one that is ``private``.
        """
        files, generation = _encode(record), f"save-{uuid.uuid4().hex[:16]}"
        manifest = {
            "kind": record.kind,
            "version": VERSIONS[record.kind],
            "generation": generation,
            "sha256": {key: hashlib.sha256(files[key]).hexdigest() for key in sorted(files)},
        }
        root = {"zarr_format": 3, "node_type": "group", "attributes": {"dkt": manifest}}
        try:
            self._replace(manifest, files, json.dumps(root, indent=2).encode(), private)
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

    def _replace(
        self, manifest: dict[str, Any], files: dict[str, bytes], root: bytes, private: bool
    ) -> None:
        kind, generation = manifest["kind"], manifest["generation"]
        if not self.remote and not os.path.exists(self.path):
            os.makedirs(self.path, exist_ok=True)
        with self._locked(writing=True):
            if (old := self._manifest()) is not None:
                self._require_kind(old, (kind,))
            earlier = list(filter(_GENERATION.fullmatch, self._entries()))
            if self.remote:
                self._fs.pipe({f"{self.path}/{generation}/{k}": data for k, data in files.items()})
                self._fs.pipe_file(f"{self.path}/{_ROOT}", root)
            else:
                folder = Path(self.path, generation)
                folder.mkdir(0o700 if private else 0o777)
                for key, data in (files | {"next": root}).items():
                    _write_durably(folder / key, data)
                for inner, _, _ in os.walk(folder):
                    _flush(Path(inner))
                os.replace(folder / "next", folder.parent / _ROOT)
                _flush(folder.parent)
            for name in earlier:
                self._fs.rm(f"{self.path}/{name}", recursive=True)


def holds_record(data: Any) -> bool:
    """Whether an input is the local path of one of dkt's own files."""
    if not isinstance(data, str | os.PathLike):
        return False
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return "dkt" in json.loads(Path(data, _ROOT).expanduser().read_bytes())["attributes"]
    return False
