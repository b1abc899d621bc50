"""Files that state their columns' types: what their tables share, and Arrow's own format."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import pyarrow as pa

from dkt.data.scanning import in_parallel
from dkt.data.source import Rows, overlaps
from dkt.data.tables.files import Extract, File, FileTable, read_extracts
from dkt.data.tables.table import ArrowBatch, Selection, Table, in_batches, saved_index
from dkt.data.tables.values import family
from dkt.errors import InputError

Decoder = Callable[[File, list[int], Selection, int], Iterator[ArrowBatch]]
"""Reads some parts of a file, of whose rows no more than so many are wanted."""


class Footer(NamedTuple):
    """What a file holds."""

    file: File
    fields: dict[str, pa.Field]
    counts: list[int]
    """The rows in each of its parts."""
    index: list[Any]  # type: ignore[assignment]
    """The fields that hold a saved pandas index. Like a DataFrame's, it is no column."""

    @classmethod
    def of(cls, file: File, schema: pa.Schema, counts: list[int]) -> "Footer":
        return cls(file, file.fields(schema), counts, saved_index(schema))


class TypedTable(FileTable):
    def __init__(self, name: str, files: Sequence[File], *, public: bool) -> None:
        if public and any(file.keys for file in files):
            raise InputError(
                f"{name} is partitioned by a column, so the order of its rows depends on their "
                "values, which a private test cannot allow. Save it without partitions."
            )
        self._public, self._footers = public, self._read_footers(files)
        columns = [
            [name for name, field in footer.fields.items() if field.name not in footer.index]
            for footer in self._footers
        ]
        super().__init__(name, [footer.file for footer in self._footers], columns)
        self._parts = [(i, g) for i, f in enumerate(self._footers) for g in range(len(f.counts))]
        self.edges = [0, *accumulate(n for footer in self._footers for n in footer.counts)]

    @abstractmethod
    def _read_footers(self, files: Sequence[File]) -> list[Footer]: ...

    @abstractmethod
    def _decoder(self) -> Decoder: ...

    def measure(self, names: Sequence[str]) -> None:
        super().measure(names)
        for name in names:
            self._require_one_family(name)

    def types(self, names: Sequence[str]) -> list[pa.DataType]:
        return list(map(common_type, self.stored_types(names)))

    def stored_types(self, names: Sequence[str]) -> list[set[pa.DataType]]:
        fields = {id(footer.fields): footer.fields for footer in self._footers}.values()
        return [{own[name].type for own in fields if name in own} - {pa.null()} for name in names]

    def batches(self, selection: Selection, start: int, stop: int) -> Rows:
        extracts = []
        for i, group in groupby(overlaps(self.edges, start, stop), lambda o: self._parts[o[0]][0]):
            parts, starts, stops = zip(*group, strict=True)
            file, own = self._files[i], [self._parts[part][1] for part in parts]
            decode = partial(self._decoder(), file, own, selection, sum(stops))
            extracts.append(Extract(file, decode, starts[0], sum(stops)))
        return Rows(partial(read_extracts, extracts))

    def files(self) -> list[tuple[str, int]]:
        return [(footer.file.shown, count) for footer in self._footers for count in footer.counts]

    def index(self) -> tuple[Table, tuple[str, ...]]:
        return self, tuple(name for name in self._footers[0].fields if name not in self.columns)

    def _require_one_family(self, name: str) -> None:
        if len(set(map(family, *self.stored_types([name])))) < 2:
            return
        holders: dict[str, list[Footer]] = {}
        for footer in self._footers:
            if name in footer.fields:
                holders.setdefault(family(footer.fields[name].type), []).append(footer)

        def has_values(footer: Footer) -> bool:
            parts, column = [*range(len(footer.counts))], Selection((name,))
            batches = self._decoder()(footer.file, parts, column, sum(footer.counts))
            return footer.file.attempt(lambda: any(a.null_count < len(a) for (a,) in batches))

        # Writers give an arbitrary type to a column that holds only gaps.
        witnesses = [
            f"{kind} in {first.file.shown}"
            for kind, footers in holders.items()
            if kind != "gaps"
            and (first := next((f for f in footers if self._public or has_values(f)), None))
        ]
        if len(witnesses) > 1:
            raise InputError(
                f"Column {name!r} holds {' but '.join(witnesses)}. "
                f"Save it with one type, or pass exclude={name!r}."
            )


def common_type(types: set[pa.DataType]) -> pa.DataType:
    """A type that stands for a column's types in all the files."""
    first, *others = sorted(types, key=str) or [pa.null()]
    return pa.float64() if others and family(first) == "numbers" else first


def ask(question: Callable[[File, Any], Any], file: File) -> Any:
    """The answer of a function of the file, once it is stamped, and of its open stream."""

    def answer() -> Any:
        stamped = file if file.size else file.stamped()
        with stamped.open() as stream:
            return question(stamped, stream)

    return file.attempt(answer)


class IpcTable(TypedTable):
    """Arrow or Feather files. Each record batch is a part, and so is a whole saved stream."""

    def _read_footers(self, files: Sequence[File]) -> list[Footer]:
        return in_parallel(partial(ask, _footer), files)

    def _decoder(self) -> Decoder:
        return _decode


def _reader(stream: Any, fields: list[int] | None = None) -> Any:
    stream.seek(0)
    opener = pa.ipc.open_file if stream.read(6) == b"ARROW1" else pa.ipc.open_stream
    stream.seek(0)
    return opener(stream, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields))


def _footer(file: File, stream: Any) -> Footer:
    schema, reader = _reader(stream).schema, _reader(stream, [0])
    if isinstance(reader, pa.RecordBatchReader):
        return Footer.of(file, schema, [sum(map(len, reader))])
    counts = [len(reader.get_batch(i)) for i in range(reader.num_record_batches)]
    return Footer.of(file, schema, counts)


def _decode(file: File, parts: list[int], selection: Selection, _: int) -> Iterator[ArrowBatch]:
    with file.open() as stream:
        names = list(file.fields(_reader(stream).schema))
        places = [i for i, name in enumerate(names) if name in selection.names] or [0]
        reader = _reader(stream, places)
        is_stream = isinstance(reader, pa.RecordBatchReader)
        for stored in reader if is_stream else map(reader.get_batch, parts):
            for batch in in_batches(pa.table(stored.columns, [names[i] for i in places])):
                yield file.with_keys(batch, selection.names)
