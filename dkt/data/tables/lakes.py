"""Delta and Iceberg tables. Their libraries list one version's files, which tasks then read."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from dkt.data.failures import Secrets, attempt, redact, require
from dkt.data.gaps import Mask
from dkt.data.locations import is_url
from dkt.data.scanning import in_parallel
from dkt.data.tables import Lake
from dkt.data.tables.derived import Kept, pieces
from dkt.data.tables.files import File, constant
from dkt.data.tables.parquet import ParquetTable
from dkt.data.tables.table import ArrowBatch, Table, distinct_names
from dkt.data.tables.typed import Footer
from dkt.errors import InputError, listed

Remote = Mapping[str, Any] | None

_ID, _STORED = b"PARQUET:field_id", b"delta.columnMapping.physicalName"
_DELTA_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint"),
    *("vacuumProtocolCheck", "variantType", "catalogManaged"),
}
_SETTINGS = {
    "key": ("aws_access_key_id", "s3.access-key-id"),
    "secret": ("aws_secret_access_key", "s3.secret-access-key"),
    "token": ("aws_session_token", "s3.session-token"),
    "endpoint_url": ("aws_endpoint_url", "s3.endpoint"),
    "region_name": ("aws_region", "s3.region"),
    "anon": ("aws_skip_signature", "s3.anonymous"),
}
"""What deltalake and pyiceberg call the options of s3fs."""


class _Version(NamedTuple):
    """What the files of one version share."""

    columns: dict[str, pa.Field]
    open: Callable[[str], Any]
    aliases: Mapping[bytes, Sequence[str]] = {}
    """For each field's id, its names in files that were written without ids."""
    defaults: Mapping[str, pa.Scalar] = {}
    """For the files that are older than a column."""

    def place(self, wanted: pa.Field, stored: Sequence[pa.Field]) -> int | None:
        """Where a file has a field, which may have been renamed since."""
        marks = wanted.metadata or {}
        if number := marks.get(_ID) or marks.get(b"delta.columnMapping.id", b""):
            numbers = [(own.metadata or {}).get(_ID) for own in stored]
            if any(numbers):
                return numbers.index(number) if number in numbers else None
        names = self.aliases.get(number) or [marks.get(_STORED, wanted.name.encode()).decode()]
        return next((i for i, own in enumerate(stored) if own.name in names), None)

    def renamed(self, array: pa.Array, dtype: pa.DataType) -> pa.Array:
        """A file's struct, with the fields that the table has now."""
        if not (pa.types.is_struct(dtype) and pa.types.is_struct(array.type)):
            return array
        parts, places = array.flatten(), [self.place(own, list(array.type)) for own in dtype]
        kept = [(own, at) for own, at in zip(dtype, places, strict=True) if at is not None]
        arrays = [self.renamed(parts[at], own.type) for own, at in kept]
        names = [own.name for own, _ in kept]
        return pa.StructArray.from_arrays(arrays, names) if kept else pa.nulls(len(array))


@dataclass(frozen=True, kw_only=True)
class _LakeFile(File):
    """It is never changed, so it needs no stamp."""

    table: _Version = field(repr=False)
    deleted: Callable[[], NDArray[np.int64]] | None = field(repr=False)
    """Gives the positions of its deleted rows."""

    @property
    def is_local(self) -> bool:
        return not is_url(self.path)

    def open(self) -> Any:
        return pa.OSFile(self.path) if self.is_local else self.table.open(self.path)

    def stamped(self, *, may_grow: bool = False) -> File:
        return self

    def fields(self, schema: pa.Schema) -> dict[str, pa.Field]:
        stored = list(schema)
        places = {name: self.table.place(own, stored) for name, own in self.table.columns.items()}
        return {name: stored[at] for name, at in places.items() if at is not None}

    def with_keys(self, batch: pa.RecordBatch, names: Sequence[str]) -> ArrowBatch:
        table, own = self.table, set(batch.schema.names)
        absent = {**table.defaults, **self.keys}
        return [
            table.renamed(batch[name], table.columns[name].type)
            if name in own
            else constant(absent.get(name, pa.scalar(None, table.columns[name].type)), len(batch))
            for name in names
        ]


class _LakeTable(ParquetTable):
    def __init__(self, name: str, files: Sequence[Any], *, public: bool) -> None:
        super().__init__(name, files, public=public)
        self._declared = files[0].table.columns
        self.columns, self.keys = tuple(self._declared), {}

    def measure(self, names: Sequence[str]) -> None:
        """The log vouches for the columns. One that a file lacks is a gap there."""

    def stored_types(self, names: Sequence[str]) -> list[set[pa.DataType]]:
        return [{self._declared[name].type} for name in names]

    def live(self) -> Table:
        if not any(getattr(file, "deleted", None) for file in self._files):
            return self
        return Kept(self, (mask for own in in_parallel(_live, self._footers) for mask in own))


def _live(footer: Footer) -> list[Mask]:
    deleted = getattr(footer.file, "deleted", None)
    gone = np.sort(footer.file.attempt(deleted)) if deleted else np.zeros(0, np.int64)
    masks, edge = [], 0
    for count in footer.counts:
        for start, stop in pieces(edge, edge := edge + count):
            flags = np.ones(stop - start, bool)
            flags[gone[slice(*gone.searchsorted([start, stop]))] - start] = False
            masks.append(Mask.of(flags))
    return masks


def open_lake(
    name: str, lake: Lake, options: Remote, prune: Callable[[list[File]], list[File]], public: bool
) -> Table:
    module = {"delta": "deltalake", "iceberg": "pyiceberg"}[lake.kind]
    require(module, lake.kind, f"{name} is a table of {lake.kind.title()}")
    is_path, held = isinstance(lake.table, str), getattr(lake.table, "io", None)
    shown = f"{name} ({redact(lake.table)})" if is_path else name
    own = getattr(held, "properties", None) or getattr(lake.table, "_storage_options", None)
    secrets = Secrets(options, own)
    listing = partial(_delta if lake.kind == "delta" else _iceberg, name, lake, options, secrets)
    kept = "" if lake.version is None else f", and still keeps version {lake.version}"
    remedy, remote = f"Check that it can be reached{kept}.", is_path and is_url(lake.table)
    files, version = attempt(listing, shown, secrets, remote=remote, remedy=remedy)
    if not files:
        raise InputError(f"{shown} has no rows at {version}. Give another version.")
    table = _LakeTable(name, prune(files), public=public)
    table.notes = (f"{name} was read at {version}.",)
    return table.live()


def _settings(options: Remote, library: int) -> dict[str, str]:
    given = {**(options or {}), **(options or {}).get("client_kwargs", {})}
    if endpoint := given.get("endpoint_url") or os.environ.get("AWS_ENDPOINT_URL"):
        # Without a region, both libraries would ask Amazon for it.
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION", "us-east-1")
        given = {"region_name": region, **given, "endpoint_url": endpoint}
        given["allow_http"] = endpoint.startswith("http://")
    return {
        _SETTINGS[key][library] if key in _SETTINGS else key: text
        for key, value in given.items()
        if isinstance(value, str | bool)
        for text in [value if isinstance(value, str) else str(value).lower()]
    }


def _columns(name: str, schema: pa.Schema) -> dict[str, pa.Field]:
    return dict(zip(distinct_names(name, schema.names), schema, strict=True))


def _in_order(files: Sequence[tuple[Sequence[Any], _LakeFile]]) -> list[File]:
    """By their ranks, of which a gap comes last."""
    ranks = [[(value is None, str(type(value)), value or 0) for value in own] for own, _ in files]
    return [files[i][1] for i in sorted(range(len(files)), key=ranks.__getitem__)]


def _delta(name: str, lake: Lake, options: Remote, secrets: Secrets) -> tuple[list[File], str]:
    from deltalake import DeltaTable
    from deltalake.fs import DeltaStorageHandler

    table = lake.table
    if isinstance(table, str):
        table = DeltaTable(table, lake.version, _settings(options, 0) if is_url(table) else None)
    if unknown := sorted(set(table.protocol().reader_features or ()) - _DELTA_FEATURES):
        raise InputError(
            f"{name} uses features of Delta that dkt cannot read: {listed(unknown)}. "
            "Pass DeltaTable(path).scan()."
        )
    root = table.table_uri.rstrip("/") + "/"
    store = partial(DeltaStorageHandler, root, table._storage_options)
    columns = _columns(name, pa.schema(table.schema().to_arrow()))
    version = _Version(columns, _DeltaStore(unquote(root), store))
    actions = pa.table(table.get_add_actions())
    deleted = {}
    if "deletionVectors" in (table.protocol().reader_features or ()):
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
            for path, flags in zip(*batch.columns, strict=True):
                deleted[unquote(path.as_py())] = partial(_unset, Mask.of(np.asarray(flags.values)))
    files = []
    for i, relative in enumerate(map(unquote, actions["path"].to_pylist())):
        path = relative if is_url(relative) else unquote(root) + relative
        keys = dict(actions["partition"][i]) if table.metadata().partition_columns else {}
        place = f"{name} ({redact(relative)})", None, path.removeprefix("file://"), secrets, keys
        rank = *(key.as_py() for key in keys.values()), actions["modification_time"][i].as_py()
        file = _LakeFile(*place, table=version, deleted=deleted.pop(path, None))
        files.append(((*rank, relative), file))
    if deleted:
        raise InputError(f"{name} deletes rows of files that it lacks. Pass its scan().")
    return _in_order(files), f"version {table.version()}"


class _DeltaStore:
    """Opens files with deltalake's own client, which each process makes for itself."""

    def __init__(self, root: str, connect: Callable[[], Any]) -> None:
        self._root, self._connect, self._store = root, connect, None

    def __reduce__(self) -> tuple[Any, ...]:
        return _DeltaStore, (self._root, self._connect)

    def __call__(self, path: str) -> Any:
        self._store = store = self._store or self._connect()
        return store.open_input_file(path.removeprefix(self._root))


def _unset(mask: Mask) -> NDArray[np.int64]:
    return np.flatnonzero(~mask.flags())


def _iceberg(name: str, lake: Lake, options: Remote, secrets: Secrets) -> tuple[list[File], str]:
    from pyiceberg.io.pyarrow import schema_to_pyarrow
    from pyiceberg.table import StaticTable
    from pyiceberg.transforms import IdentityTransform

    scan = lake.table
    if isinstance(scan, str):
        scan = StaticTable.from_metadata(_metadata_file(name, scan, options), _settings(options, 1))
    is_current = lake.version in (None, scan.metadata.current_snapshot_id)
    scan = scan.scan(snapshot_id=None if is_current else lake.version)
    metadata, schema, snapshot, io = (
        scan.table_metadata,
        scan.projection(),
        scan.snapshot(),
        scan.io,
    )
    if snapshot is None:
        return [], "that snapshot"
    columns = _columns(name, schema_to_pyarrow(schema))
    names = {own.field_id: column for own, column in zip(schema.fields, columns, strict=True)}

    def typed(number: int, value: Any) -> pa.Scalar:
        return pa.scalar(value, columns[names[number]].type)

    defaults = {names[f.field_id]: typed(f.field_id, f.initial_default) for f in schema.fields}
    opener = partial(_open_with, io)
    version = _Version(columns, opener, _aliases(metadata.name_mapping() or ()), defaults)
    ages = {
        entry.data_file.file_path: (entry.sequence_number, entry.snapshot_id, place)
        for manifest in snapshot.manifests(io)
        for place, entry in enumerate(manifest.fetch_manifest_entry(io))
    }
    times = {each.snapshot_id: each.timestamp_ms for each in metadata.snapshots}
    files, specs = [], metadata.specs()
    for task in scan.plan_files():
        path, parts = task.file.file_path, specs[task.file.spec_id].fields
        if any(
            each.file_format.name not in ("PARQUET", "PUFFIN")
            for each in (task.file, *task.delete_files)
        ):
            raise InputError(
                f"{name} is not all Parquet. Pass table.scan().to_arrow_batch_reader()."
            )
        values = [task.file.partition[i] for i in range(len(parts))]
        keys = {
            names[part.source_id] if is_own else f"({part.name})": typed(part.source_id, value)
            if is_own
            else None
            for part, value in zip(parts, values, strict=True)
            for is_own in [
                isinstance(part.transform, IdentityTransform) and part.source_id in names
            ]
        }
        logs = [(each.file_path, each.file_format.name) for each in task.delete_files]
        deleted = partial(_positions, opener, logs, path) if logs else None
        shown = f"{name} ({redact(path).removeprefix(metadata.location).lstrip('/')})"
        place = shown, None, path.removeprefix("file://").removeprefix("file:"), secrets, keys
        number, added, order = ages[path]
        rank = task.file.spec_id, *values, number, times.get(added, 0), order
        files.append((rank, _LakeFile(*place, table=version, deleted=deleted)))
    return _in_order(files), f"snapshot {snapshot.snapshot_id}"


def _metadata_file(name: str, location: str, options: Remote) -> str:
    """Without a catalog, a table's folder stands for its latest file of metadata."""
    from fsspec import url_to_fs

    location = location if is_url(location) else os.path.abspath(os.path.expanduser(location))
    if location.endswith(".metadata.json"):
        return location
    fs, path = url_to_fs(location, **((options or {}) if is_url(location) else {}))
    fs.invalidate_cache()
    listing = (os.path.basename(file) for file in fs.ls(f"{path}/metadata", detail=False))
    found = filter(None, (re.fullmatch(r"v?(\d+)\b.*\.metadata\.json", file) for file in listing))
    files = sorted((int(match[1]), match[0]) for match in found)
    numbers = [number for number, _ in files]
    if not files or numbers.count(numbers[0]) + numbers.count(numbers[-1]) > 2:
        raise InputError(
            f"Only its catalog can tell which file of {name} ({redact(location)}) is current. "
            "Pass catalog.load_table(...), or the path of that .metadata.json file."
        )
    return f"{location.rstrip('/')}/metadata/{files[-1][1]}"


def _aliases(mapping: Any) -> dict[bytes, Sequence[str]]:
    found: dict[bytes, Sequence[str]] = {}
    for each in mapping:
        found |= {str(each.field_id).encode(): each.names, **_aliases(each.fields)}
    return found


def _open_with(io: Any, path: str) -> Any:
    return io.new_input(path).open()


def _positions(
    opener: Callable[[str], Any], logs: Sequence[tuple[str, str]], path: str
) -> NDArray[np.int64]:
    """What some files of deletes say of one file of data."""
    found = []
    for log, kind in logs:
        with opener(log) as stream:
            if kind == "PARQUET":
                found.append(pq.read_table(stream, filters=[("file_path", "==", path)])["pos"])
                continue
            from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
            from pyiceberg.table.puffin import PuffinFile

            vectors = deletion_vectors_from_puffin_file(PuffinFile(stream.read()))
            found += [each.to_vector() for each in vectors if each.referenced_data_file == path]
    return np.concatenate([np.zeros(0, np.int64), *found]).astype(np.int64)
