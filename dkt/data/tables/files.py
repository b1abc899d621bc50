"""Find the files of a table, and read them as they were when they were found."""

import glob
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from itertools import accumulate, product
from typing import IO, Any, NamedTuple, TypeVar
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds
from fsspec import AbstractFileSystem
from fsspec.compression import compr
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from dkt.data.failures import Secrets, attempt, redact, require
from dkt.data.locations import WEB, in_natural_order, is_url
from dkt.data.stamps import VERSIONS
from dkt.data.tables import file_format, is_hidden, is_part
from dkt.data.tables.table import ArrowBatch, Table, distinct_names
from dkt.errors import InputError

T = TypeVar("T")

_DOCUMENT = re.compile(
    r"(^|/)(readme|licen[cs]e|manifest)[^/]*$"
    r"|\.(txt|md|rst|html|pdf|png|json|ya?ml|toml|xml|log|crc|md5|sha256|py|ipynb|sql)$",
    re.IGNORECASE,
)
_LAKES = {
    "_delta_log": ("a Delta", "that folder alone, and choose its rows with filters"),
    ".hoodie": ("a Hudi", "the rows that Hudi's own reader gives, as a DataFrame"),
    "metadata": ("an Iceberg", "that folder alone, and choose its rows with filters"),
}
_LOG = re.compile(r"/(_delta_log|\.hoodie|metadata(?=/[^/]*\.metadata\.json))(/|$)")
_TAIL_BYTES = 1024


@dataclass(frozen=True)
class File:
    """One file of a table."""

    shown: str
    """How messages refer to it."""
    fs: AbstractFileSystem = field(repr=False)
    path: str = field(repr=False)
    secrets: Secrets
    keys: Mapping[str, Any]
    """The columns that its folders spell out, as in ``month=7/``, or to which a log gives types."""
    size: int | None = None
    version: str = ""
    tail: bytes = field(default=b"", repr=False)
    """Its last bytes, if it may be appended to while it is read."""
    owner: Any = field(default=None, repr=False)
    """What keeps a temporary file in being."""

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def compression(self) -> str | None:
        return infer_compression(self.path.partition("?")[0].lower())

    @property
    def is_whole(self) -> bool:
        """Whether it can be read only from its start."""
        return self.size is None or bool(self.compression)

    def open(self) -> Any:
        return pa.OSFile(self.path) if self.is_local else self.fs.open(self.path)

    @contextmanager
    def decompressed(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            stream = stack.enter_context(self.fs.open(self.path))
            if self.compression == "zip":
                archive = stack.enter_context(zipfile.ZipFile(stream))
                members = [m for m in archive.namelist() if not (is_hidden(m) or m.endswith("/"))]
                if len(members) != 1:
                    raise InputError(f"{self.shown} holds {len(members)} files, not one. Unzip it.")
                stream = stack.enter_context(archive.open(members[0]))
            elif self.compression:
                stream = stack.enter_context(compr[self.compression](stream, mode="rb"))
            yield stream

    def fields(self, schema: pa.Schema) -> dict[str, pa.Field]:
        """Its fields, under the names of their columns. Files that are alike share them."""
        distinct_names(self.shown, schema.names)
        return _by_name(tuple(schema))

    def attempt(self, read: Callable[[], T]) -> T:
        return attempt(read, self.shown, self.secrets, remote=not self.is_local, allowed=True)

    def stamped(self, *, may_grow: bool = False) -> "File":
        """The file with its present size and version, to which every later read is held."""
        if self.is_local:
            stat = os.stat(self.path)
            info = {"size": stat.st_size, "mtime": stat.st_mtime_ns}
        else:
            self.fs.invalidate_cache(self.path)
            info = self.fs.info(self.path)
        version = next((str(info[key]) for key in VERSIONS if key in info), "")
        file = replace(self, size=info.get("size"), version=version)
        return replace(file, tail=file._tail()) if may_grow and file.size else file

    def _tail(self) -> bytes:
        start = max((self.size or 0) - _TAIL_BYTES, 0)
        return self.fs.cat_file(self.path, start=start, end=self.size)

    def require_unchanged(self) -> None:
        now = self.stamped()
        if (now.size, now.version) == (self.size, self.version):
            return
        if not (self.tail and (now.size or 0) > (self.size or 0) and self._tail() == self.tail):
            raise InputError(
                f"{self.shown} changed while it was being read. Run again once it is written."
            )

    def with_keys(self, batch: pa.RecordBatch, names: Sequence[str]) -> ArrowBatch:
        """These columns, from the file's own batch or else from its folders."""
        own = dict(zip(batch.schema.names, batch.columns, strict=True))
        return [own[n] if n in own else constant(self.keys[n], len(batch)) for n in names]


@lru_cache(16)
def _by_name(fields: tuple[pa.Field, ...]) -> dict[str, pa.Field]:
    return {field.name.strip(): field for field in fields}


def constant(key: Any, n_rows: int) -> pa.Array:
    if isinstance(key, pa.Scalar):
        return pa.repeat(key, n_rows) if key.is_valid else pa.nulls(n_rows, key.type)
    zeros = pa.repeat(pa.scalar(0, pa.int8()), n_rows)
    return pa.DictionaryArray.from_arrays(zeros, pa.array([key], pa.string()))


class FileTable(Table):
    """A table in files, each of which has the columns ``own`` and those of its folders."""

    def __init__(self, name: str, files: Sequence[File], own: Sequence[Iterable[str]]) -> None:
        shared = cache(dict.fromkeys)
        self.name, self._files, self._own = name, files, [shared(tuple(names)) for names in own]
        inside = dict.fromkeys(name for names in self._own for name in names)
        keys = dict.fromkeys(key for file in files for key in file.keys if key not in inside)
        self.columns = (*inside, *keys)
        spelt = [k for k in keys if not any(isinstance(f.keys.get(k), pa.Scalar) for f in files)]
        self.keys = {k: pa.array([f.keys.get(k) for f in files], pa.string()) for k in spelt}

    def measure(self, names: Sequence[str]) -> None:
        for file, own in zip(self._files, self._own, strict=True):
            for name in names:
                if name not in own and name not in file.keys:
                    raise InputError(
                        f"{file.shown} has no column {name!r}, which other files of the table "
                        f"have. Add it, or pass exclude={name!r}."
                    )


class Extract(NamedTuple):
    """Rows ``start`` to ``stop`` of the batches that ``decode`` reads from a file."""

    file: File
    decode: Callable[[], Iterator[ArrowBatch]]
    start: int
    stop: int


def read_extracts(extracts: Sequence[Extract]) -> Iterator[ArrowBatch]:
    for extract in extracts:
        under_way: list[Iterator[ArrowBatch]] = []
        while extract.start < extract.stop:
            batch = extract.file.attempt(partial(_next_batch, extract, under_way))
            extract = extract._replace(start=extract.start + len(batch[0]))
            yield batch


def _next_batch(extract: Extract, under_way: list[Iterator[ArrowBatch]]) -> ArrowBatch:
    """A reader that fails is not put back, so the next try starts another at the same row."""
    batches = under_way.pop() if under_way else _window(extract)
    try:
        batch = next(batches)
    except Exception:
        extract.file.require_unchanged()
        raise
    if extract.file.is_local or extract.start + len(batch[0]) == extract.stop:
        extract.file.require_unchanged()
    under_way.append(batches)
    return batch


def _window(extract: Extract) -> Iterator[ArrowBatch]:
    _, decode, start, stop = extract
    for batch in decode():
        size = len(batch[0])
        if start <= 0 < size <= stop:
            yield batch
        elif start < size > 0:
            yield [column[max(start, 0) : stop] for column in batch]
        start, stop = start - size, stop - size
    raise EOFError("it has fewer rows than when they were counted")


def find_files(
    name: str, where: Any, storage_options: Mapping[str, Any] | None
) -> tuple[list[File], list[str]]:
    """The files of a path, folder, pattern or list, in natural order, and the documents skipped."""
    files, skipped, secrets = [], [], Secrets(storage_options)
    for url in map(os.fspath, where if isinstance(where, list | tuple) else [where]):
        shown, remote = f"{name} ({redact(url)})", is_url(url)
        if url.startswith("s3://"):
            require("s3fs", "s3", f"{shown} is on S3")
        listing = partial(_listing, shown, url, storage_options if remote else None)
        fs, root, sizes = attempt(listing, shown, secrets, remote=remote)
        if root in sizes:
            files.append(File(shown, fs, root, secrets, {}))
            continue
        inside = {path: path[len(root) :].lstrip("/") for path in in_natural_order(sizes)}
        paths = [p for p in inside if not is_hidden(inside[p]) and (sizes[p] or file_format(p))]
        parts = [p for p in paths if is_part(p) or not _DOCUMENT.search(inside[p])]
        parts = parts or [p for p in paths if file_format(p)]
        if not parts:
            raise InputError(
                f"{shown}: there is no Parquet or CSV file here, nor any other table. Check the "
                "path."
            )
        files += [File(f"{name} ({inside[p]})", fs, p, secrets, _keys(inside[p])) for p in parts]
        skipped += sorted(inside[p] for p in {*paths} - {*parts})
    return files, skipped


def _listing(
    shown: str, url: str, storage_options: Mapping[str, Any] | None
) -> tuple[AbstractFileSystem, str, dict[str, Any]]:
    """The file system, the path above any pattern, and the size of each file under the URL."""
    fs, path = url_to_fs(url, **(storage_options or {}))
    fs.invalidate_cache()
    local, web = isinstance(fs, LocalFileSystem), path.startswith(WEB)
    try:
        root, matches = path, {path: fs.info(path)}
    except FileNotFoundError as error:
        # fsspec says so of any failure on the web.
        if web and error.__cause__ and getattr(error.__cause__, "status", None) != 404:
            raise error.__cause__ from None
        root, matches = re.split(r"[*?[]", path)[0].rpartition("/")[0], {}
        if glob.has_magic(path) and local:  # fsspec's own follows no link to a folder
            matches = {match: fs.info(match) for match in glob.glob(path, recursive=True)}
        elif glob.has_magic(path) and not web:
            matches = fs.glob(path, detail=True)
    sizes: dict[str, Any] = {}
    for match, info in matches.items():
        is_folder = os.path.isdir(match) if local else info["type"] == "directory"
        sizes |= _under(fs, match.rstrip("/")) if is_folder else {match: info.get("size")}
    if root not in sizes and not web:
        _refuse_lakes(shown, fs, [os.path.realpath(m) if local else m for m in matches], sizes)
    return fs, root, sizes


def _raise(error: OSError) -> None:
    raise error


def _under(fs: AbstractFileSystem, folder: str) -> dict[str, Any]:
    if isinstance(fs, LocalFileSystem):
        # Asking its size refuses a link that is broken or circular. Arrow would drop or repeat it.
        walk = os.walk(folder, onerror=_raise, followlinks=True)
        paths = (
            f"{parent}/{name}".replace(os.sep, "/") for parent, _, names in walk for name in names
        )
        return {p: 0 if is_hidden(p[len(folder) :]) else os.path.getsize(p) for p in paths}
    # Object stores list in one request. Elsewhere fsspec walks, and would pass over a failure.
    walks = folder.startswith(WEB) or type(fs).find is AbstractFileSystem.find
    found = fs.find(folder, detail=True, **({"on_error": "raise"} if walks else {}))
    return {path: info.get("size") for path, info in found.items() if not path.endswith("/")}


def _refuse_lakes(
    shown: str, fs: AbstractFileSystem, matches: Sequence[str], below: Iterable[str]
) -> None:
    """Refuse files that lie beside or under a log, which alone tells which of them are live."""
    above = {
        folder
        for match in matches
        for folder in accumulate(match.split("/")[:-1], lambda a, b: f"{a}/{b}")
    }
    logs = []
    for folder, name in product(sorted(above), _LAKES):
        # Credentials may reach no further than the table. Asking of each partition would be slow.
        with suppress(PermissionError):
            is_cheap = isinstance(fs, LocalFileSystem) or "=" not in os.path.basename(folder)
            if is_cheap and fs.exists(log := f"{folder}/{name}"):
                logs += [log, *fs.glob(f"{glob.escape(log)}/*.metadata.json*")]
    for path in (*below, *logs):
        if found := _LOG.search(path):
            kind, remedy = _LAKES[found[1]]
            raise InputError(
                f"{shown} has files of {kind} table, {redact(path[: found.start()])}, which may "
                f"hold rows that were deleted or overwritten. Pass {remedy}."
            )


def _keys(relative_path: str) -> dict[str, str | None]:
    """Keys stay text, to be judged as a column of CSV is. DuckDB writes a gap as ``NULL``."""
    names = [unquote(name) for name in re.findall(r"([^/=]*)=[^/]*/", relative_path)]
    hive = ds.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
    keys = ds.get_partition_keys(hive.parse(relative_path))
    return {name: None if keys[name] in ("", "NULL") else keys[name] for name in names}
