"""Encode a table's batches as rows of numbers, inside the task."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkt.data.levels import MISSING, SPAN, counted, hash_levels
from dkt.data.matching import find
from dkt.data.precision import stored_at
from dkt.data.source import Coding, Precision, Rows, Source, Variable
from dkt.data.tables.buffers import stored_numbers
from dkt.data.tables.columns import not_a_number, require_words
from dkt.data.tables.sampling import lengths_in
from dkt.data.tables.table import ArrowBatch, Selection, Table
from dkt.data.tables.values import (
    AMONG_NUMBERS,
    GAPS,
    Missing,
    MisspeltError,
    by_level,
    element_type,
    family,
    is_unset,
    parse,
    to_hashes,
    to_numbers,
    to_text,
    to_vectors,
    without,
)
from dkt.errors import InputError
from dkt.kernels.columns import ColumnBlock, RowFormat

_BLOCK_BYTES = 2**21
_FEWEST_ROWS = 64
_LOOPED = tuple(map(np.dtype, ("f8", "f4", "i8", "i4", "?")))
"""The types that a column may keep. Each makes a loop compile once more."""
_NARROW = {pa.float16(): Precision(2), pa.float32(): Precision(4)}


class ColumnFormat(NamedTuple):
    """How one column is encoded: as ``"levels"``, as marks of its ``"gaps"``, or as numbers.

    Marks that are known to be ``"zeros"`` are not read.
    """

    name: str
    spelling: str
    coding: Coding = Coding()
    repetitive: bool = False
    origin: int = 0
    words: tuple[str, ...] = ()
    """The first rows' levels, if later rows may yet show them to be signs for gaps."""
    length: int = 0
    """Of its lists, if it is a ``"vector"``."""

    @property
    def span(self) -> int:
        return SPAN if self.spelling == "levels" else 1


@dataclass(frozen=True)
class BatchEncoder:
    """Turns batches into blocks. It holds nothing that grows with the data."""

    table: str
    fields: tuple[ColumnFormat, ...]
    missing: Missing
    is_csv: bool
    gaps_are_levels: bool
    itemsize: int
    older: bool
    """Whether to read as a sketch of 0.2.0 did."""
    public: bool

    def turned_into(self, kind: type["BatchEncoder"]) -> "BatchEncoder":
        return kind(*(getattr(self, field.name) for field in dataclasses.fields(kind)))

    @cached_property
    def format(self) -> RowFormat:
        edges = np.cumsum([0, *(field.length or field.span for field in self.fields)])
        spellings = np.array([field.spelling for field in self.fields])
        return RowFormat(
            edges[:-1][~np.isin(spellings, ("levels", "vector"))],
            edges[:-1][spellings == "levels"],
            [slice(*edges[at : at + 2]) for at in np.flatnonzero(spellings == "vector")],
            int(edges[-1]),
            f"f{self.itemsize}",
            self.gaps_are_levels,
        )

    def columns(self, batch: ArrowBatch) -> ColumnBlock:
        numbers, hashes, vectors = [], [], []
        arrays = iter(batch)
        for field in self.fields:
            if field.spelling == "zeros":
                numbers.append(np.zeros(len(batch[0]), bool))
            elif field.length:
                vectors.append(self._vectors(field, next(arrays)))
            elif field.spelling == "levels":
                hashes.append(self.convert(field, next(arrays)))
            else:
                values = self.convert(field, next(arrays))
                numbers.append(values if values.dtype in _LOOPED else values.astype(np.float64))
        return ColumnBlock(self.format, len(batch[0]), numbers, hashes, vectors)

    def blocks(self, batch: ArrowBatch) -> Iterator[Any]:
        """The batch's rows, in blocks that fit the cache and share one buffer."""
        size = max(_FEWEST_ROWS, _BLOCK_BYTES // (self.itemsize * self.format.width))
        return self.columns(batch).in_rows(size)

    def convert(self, field: ColumnFormat, array: pa.Array) -> NDArray[Any]:
        """One column's hashes, marks or numbers."""
        if field.repetitive and array.type in (pa.string(), pa.large_string()):
            array = array.dictionary_encode()
        if field.words:
            rows = without(array, self.missing)
            require_words(self.table, self.is_csv, field.name, field.words, rows)
        return by_level(partial(self._convert, field), array)

    def _convert(self, field: ColumnFormat, array: pa.Array) -> NDArray[Any]:
        array = without(array, self.missing, nat=not self.older)
        if field.spelling == "gaps":
            return is_unset(array, self._gaps(field), field.coding.dated)
        return (self._hashes if field.spelling == "levels" else self._numbers)(field, array)

    def _vectors(self, field: ColumnFormat, array: pa.Array) -> NDArray[Any]:
        if not set(lengths_in(array)) <= {field.length}:
            raise InputError(
                f"Column {field.name!r} of {self.table} holds lists of {field.length} numbers, and "
                f"later something else. Give them all one length, or pass exclude={field.name!r}."
            )
        return to_vectors(array, field.length, self.missing)

    def _gaps(self, field: ColumnFormat) -> list[str]:
        spelt = self.is_csv or field.coding.spelt_gaps
        return [word for word in GAPS if spelt and word not in field.coding.literal]

    def _numbers(self, field: ColumnFormat, array: pa.Array) -> NDArray[Any]:
        if not field.origin and (stored := stored_numbers(array)) is not None:
            return stored
        try:
            return to_numbers(array, field.spelling, field.origin)
        except MisspeltError as error:
            value = None if self.public else error.args[0]
        if field.spelling == "date":
            raise InputError(
                f"Column {field.name!r} of {self.table} holds dates such as {value!r}. To test "
                "them, write them all as 2024-01-31 or as 2024-01-31T12:00:00."
            )
        raise not_a_number(self.table, field.name, value)

    def _hashes(self, field: ColumnFormat, array: pa.Array) -> NDArray[np.uint64]:
        is_key = field.coding.keys and not pa.types.is_floating(array.type)
        if family(array.type) == "text" or is_key:
            return to_hashes(array, self._gaps(field))
        if array.is_null(nan_is_null=True).false_count:
            raise InputError(
                f"Column {field.name!r} of {self.table} holds {family(array.type)} in some "
                "rows, where text was expected. Give it one type, or exclude it."
            )
        return np.full(len(array), MISSING)


class Labeller(BatchEncoder):
    """Encodes one column of group labels, as the top 52 bits of their hashes."""

    def blocks(self, batch: ArrowBatch) -> Iterator[NDArray[np.float64]]:
        hashes = self.convert(self.fields[0], batch[0])
        yield (hashes >> np.uint64(12)).astype(np.float64)[:, None]

    def _convert(self, field: ColumnFormat, array: pa.Array) -> NDArray[Any]:
        labels = without(array, self.missing)
        if family(labels.type) == "text":
            gaps = self._gaps(field) if field.spelling == "text" else AMONG_NUMBERS
            labels = self._as_typed(field, to_text(labels, gaps))
        return hash_levels(labels)

    def _as_typed(self, field: ColumnFormat, text: pa.Array) -> Any:
        """Labels as a typed table would hold them, so that they match across containers."""
        if field.spelling == "text":
            return text
        try:
            return text.cast(pa.int64())
        except pa.ArrowInvalid:
            pass
        try:
            return parse(text, field.spelling)
        except MisspeltError:
            if len(levels := text.drop_null().unique()) == 1:
                return text
        # Each label is judged alone, or its hash would depend on its neighbours in the batch.
        typed = {v.as_py(): self._as_typed(field, pa.array([v]))[0].as_py() for v in levels}
        return [typed.get(label) for label in text.to_pylist()]


class _Columns(BatchEncoder):
    """Leaves the columns as they are."""

    def blocks(self, batch: ArrowBatch) -> Iterator[ColumnBlock]:
        yield self.columns(batch)


class _Counter(BatchEncoder):
    """Counts the levels of one category."""

    def blocks(self, batch: ArrowBatch) -> Iterator[NDArray[Any]]:
        levels, counts = batch[0].value_counts().flatten()
        yield counted(self.convert(self.fields[0], levels), counts, levels.to_pylist())


class TableSource(Source):
    """Some columns of a table, as rows of numbers."""

    def __init__(self, table: Table, encoder: BatchEncoder, names: Sequence[str]) -> None:
        self._table, self._encoder, self.itemsize = table, encoder, encoder.itemsize
        self.name, self.n_rows, self.in_memory = table.name, table.edges[-1], table.in_memory
        types = table.stored_types([field.name for field in encoder.fields])
        self.variables = tuple(map(_variable, names, encoder.fields, types))

    @cached_property
    def _selection(self) -> Selection:
        # A long integer would not survive as a float.
        fields, exact = self._encoder.fields, isinstance(self._encoder, Labeller)
        plain = [f for f in fields if f.spelling == "point" and not (exact or f.origin)]
        return Selection(
            tuple(field.name for field in fields if field.spelling != "zeros"),
            text=frozenset(f.name for f in fields if f.spelling in ("levels", "text")),
            plain=frozenset(f.name for f in plain),
        )

    def cuts(self) -> Sequence[int]:
        if self.in_memory:
            return range(self.n_rows)
        return sorted(set(self._table.edges) - {self.n_rows})

    def rows(self, start: int, stop: int) -> Rows:
        read, inputs = self._table.batches(self._selection, start, stop)
        return Rows(partial(_encode, self._encoder, read), inputs)

    def graph(self) -> Mapping[Any, Any]:
        return self._table.graph(self._selection)

    def by_column(self) -> Source | None:
        """Not labels; nor vectors, which are rows already; nor categories that may hold NaN."""
        encoder = self._encoder
        if (
            type(encoder) is not BatchEncoder
            or encoder.format.vectors
            or not encoder.gaps_are_levels
        ):
            return None
        source = copy(self)
        source._encoder = encoder.turned_into(_Columns)
        return source

    def levels(self, name: str) -> list[Source]:
        fields = dict(zip((v.name for v in self.variables), self._encoder.fields, strict=True))
        field = fields.get(find(name, fields) or "") if len(fields) > 1 else self._encoder.fields[0]
        if field is None or field.spelling != "levels":
            return []
        counter = replace(self._encoder.turned_into(_Counter), fields=(field,))
        source = TableSource(self._table, counter, [name])
        source.variables = (Variable(name),)
        return [source]


def _variable(name: str, field: ColumnFormat, types: set[pa.DataType]) -> Variable:
    origin = (float(field.origin),) if field.origin else None
    boolean = field.spelling == "boolean" or (types == {pa.bool_()} and field.spelling == "point")
    variable = Variable(name, span=field.span, origin=origin, coding=field.coding, boolean=boolean)
    if field.length:
        variable = replace(variable, dims=(f"{name}_index",), shape=(field.length,))
    each = {_NARROW.get(element_type(dtype), Precision()) for dtype in types or [pa.null()]}
    return stored_at(variable, each)


def _encode(
    encoder: BatchEncoder, read: Callable[..., Iterator[ArrowBatch]], *inputs: Any
) -> Iterator[NDArray[Any]]:
    for batch in read(*inputs):
        yield from encoder.blocks(batch)
