"""Find the files of a table, and open them without letting a credential into a message."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from glob import has_magic
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs

from dkt.data.failures import Secrets, redact, require
from dkt.data.locations import in_natural_order, is_url
from dkt.data.tables.formats import file_format, is_hidden
from dkt.data.tables.table import Batch
from dkt.errors import InputError


@dataclass(frozen=True)
class File:
    """One file of a table."""

    shown: str
    """How messages refer to it."""
    fs: AbstractFileSystem = field(repr=False)
    path: str = field(repr=False)
    secrets: Secrets
    size: int | None
    keys: Mapping[str, int | str | None]
    """The columns that its folders spell out, as in ``month=7/``."""

    @property
    def is_local(self) -> bool:
        return "file" in self.fs.protocol

    @property
    def format(self) -> str:
        return file_format(self.path) or (
            "csv" if self.path.lower().endswith(".zip") else "parquet"
        )

    def with_keys(self, batch: pa.RecordBatch, names: Sequence[str]) -> Batch:
        """These columns, from the file's own batch or else from its folders."""
        own = dict(zip(batch.schema.names, batch.columns, strict=True))
        return [own[n] if n in own else pa.repeat(self.keys[n], len(batch)) for n in names]


@contextmanager
def reading(shown: str, secrets: Secrets, *, explain: bool = True) -> Iterator[None]:
    """Turn a reader's failure into an InputError.

    Only with ``explain`` are the reader's own words passed on, as they may quote a value.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}" if explain else type(error).__name__
        refusal = InputError(
            f"Cannot read {shown} ({secrets.hide(cause)[:300]}). Check that it is whole, that it "
            "is what its name says, and that you may read it; credentials go in storage_options."
        )
        try:
            raise refusal from None
        finally:
            refusal.__context__ = None  # It could hold a credential.


def find_files(name: str, where: Any, storage_options: Mapping[str, Any] | None) -> list[File]:
    """The files that a path, folder, pattern or list of these stands for, in natural order."""
    files: list[File] = []
    for url in map(os.fspath, where if isinstance(where, list | tuple) else [where]):
        shown = f"{name} ({redact(url)})"
        if url.startswith("s3://"):
            require("s3fs", "s3", f"{shown} is on S3")
        with reading(shown, Secrets(storage_options)):
            found = _expand(name, url, storage_options if is_url(url) else None)
        if not found:
            raise InputError(f"{shown}: there is no Parquet or CSV file here. Check the path.")
        files += found
    return _with_whole_keys(files)


def _expand(name: str, url: str, storage_options: Mapping[str, Any] | None) -> list[File]:
    fs, path = url_to_fs(url, **(storage_options or {}))
    fs.invalidate_cache()
    secrets = Secrets(storage_options)
    info = {"type": "pattern"}
    try:
        info = fs.info(path)
    except FileNotFoundError:
        if url.startswith("http") or not has_magic(path):
            return []
    if info["type"] == "file":
        return [File(f"{name} ({redact(url)})", fs, path, secrets, _size(info), {})]
    if info["type"] == "pattern":
        root = re.split(r"[*?[]", path)[0].rpartition("/")[0]
        entries: dict[str, Any] = {}
        for match, entry in fs.glob(path, detail=True).items():
            is_folder = entry["type"] == "directory"
            entries.update(fs.find(match, detail=True) if is_folder else {match: entry})
    else:
        root, entries = path.rstrip("/"), fs.find(path, detail=True)
    inside = {p: p[len(root) :].lstrip("/") for p in entries if not p.endswith("/")}
    paths = [p for p in inside if not is_hidden(inside[p])]
    # Hive names its parts 000000_0, and a README may sit beside parts that have a suffix.
    paths = (
        [p for p in paths if file_format(p) and not p.lower().endswith(".txt")]
        or [p for p in paths if file_format(p)]
        or paths
    )
    return [
        File(f"{name} ({inside[p]})", fs, p, secrets, _size(entries[p]), _keys(inside[p]))
        for p in in_natural_order(paths)
    ]


def _size(info: Mapping[str, Any]) -> int | None:
    # The size that is listed for a link is not that of its target.
    return None if info.get("islink") else info.get("size")


def _keys(relative_path: str) -> dict[str, int | str | None]:
    pairs = [step.split("=", 1) for step in relative_path.split("/")[:-1] if "=" in step]
    return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def _with_whole_keys(files: list[File]) -> list[File]:
    """Make integers of the keys that are integers in every folder."""
    text = {
        k for f in files for k, v in f.keys.items() if not re.fullmatch(r"-?\d{1,18}", f"{v or 0}")
    }
    return [
        replace(f, keys={k: v if v is None or k in text else int(v) for k, v in f.keys.items()})
        for f in files
    ]


def all_columns(files: Sequence[File], own: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Every column that any file has, with those of the folders last."""
    in_files = [name for names in own for name in names]
    return tuple(dict.fromkeys([*in_files, *(key for file in files for key in file.keys)]))


def require_columns(file: File, own: Sequence[str], names: Sequence[str]) -> None:
    """Refuse a file that lacks one of its table's columns."""
    present = {*own, *file.keys}
    for name in names:
        if name not in present:
            raise InputError(
                f"{file.shown} has no column {name!r}, which other files of the table have. "
                f"Add it, or pass exclude={name!r}."
            )
