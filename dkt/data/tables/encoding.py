"""Encode a table's batches as rows of numbers, inside the task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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
from dkt.kernels.compiled import compiled
from dkt.kernels.simd import element, put, signs_for, store

_BLOCK_BYTES = 2**21
_FEWEST_ROWS = 64
_TILE_ROWS = 32
_NARROW = {pa.float16(): Precision(2), pa.float32(): Precision(4)}


class ColumnFormat(NamedTuple):
    """How one column is encoded: as ``"levels"``, as marks of its ``"gaps"``, or as numbers."""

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


class _Columns(NamedTuple):
    """A batch, column by column, and where in a row each of them goes."""

    numbers: NDArray[Any]
    places: NDArray[np.int64]
    hashes: NDArray[np.uint64]
    starts: NDArray[np.int64]


@compiled
def _write_rows(columns: _Columns, first: int, gaps_are_levels: bool, block: NDArray[Any]) -> None:
    numbers, places, hashes, starts = columns
    width, stride = block.shape[1], numbers.shape[1]
    for top in range(0, len(block), _TILE_ROWS):
        rows = range(top, min(top + _TILE_ROWS, len(block)))
        for j in range(len(starts)):
            for i in rows:
                hashed, at = element(hashes, j * stride + first + i), i * width + starts[j]
                store(block, at, signs_for(block, hashed))
                if hashed == MISSING and not gaps_are_levels:
                    store(block, at, np.nan)
        for j in range(len(places)):
            place = places[j]
            for i in rows:
                put(block, i * width + place, element(numbers, j * stride + first + i))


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

    def blocks(self, batch: ArrowBatch) -> Iterator[NDArray[Any]]:
        """The batch's rows, in blocks that fit the cache and share one buffer."""
        edges = np.cumsum([0, *(field.length or field.span for field in self.fields)])
        n_rows, dtype = len(batch[0]), f"f{self.itemsize}"
        spellings = np.array([field.spelling for field in self.fields])
        places = edges[:-1][~np.isin(spellings, ("levels", "vector"))]
        starts = edges[:-1][spellings == "levels"]
        # The padding keeps the columns out of each other's cache sets.
        numbers = np.empty((len(places), n_rows + 16), dtype)
        hashes, vectors = np.empty((len(starts), n_rows + 16), np.uint64), []
        free = {False: iter(numbers), True: iter(hashes)}
        for field, array, start in zip(self.fields, batch, edges, strict=False):
            if field.length:
                vectors.append((slice(start, start + field.length), self._vectors(field, array)))
            else:
                next(free[field.spelling == "levels"])[:n_rows] = self.convert(field, array)
        size = min(n_rows, max(_FEWEST_ROWS, _BLOCK_BYTES // (self.itemsize * edges[-1])))
        buffer, columns = (
            np.empty((size, edges[-1]), dtype),
            _Columns(numbers, places, hashes, starts),
        )
        for first in range(0, n_rows, size):
            block = buffer[: n_rows - first]
            _write_rows(columns, first, self.gaps_are_levels, block)
            for where, values in vectors:
                block[:, where] = values[first : first + size]
            yield block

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
        is_exact = pa.types.is_integer(array.type) and not array.null_count
        if (is_exact or array.type == pa.float32()) and not field.origin:
            return np.asarray(array)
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
            tuple(field.name for field in fields),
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

    def levels(self, name: str) -> list[Source]:
        fields = dict(zip((v.name for v in self.variables), self._encoder.fields, strict=True))
        field = fields.get(find(name, fields) or "") if len(fields) > 1 else self._encoder.fields[0]
        if field is None or field.spelling != "levels":
            return []
        counter = replace(_Counter(**vars(self._encoder)), fields=(field,))
        source = TableSource(self._table, counter, [name])
        source.variables = (Variable(name),)
        return [source]


def _variable(name: str, field: ColumnFormat, types: set[pa.DataType]) -> Variable:
    origin = (float(field.origin),) if field.origin else None
    variable = Variable(name, span=field.span, origin=origin, coding=field.coding)
    if field.length:
        variable = replace(variable, dims=(f"{name}_index",), shape=(field.length,))
    each = {_NARROW.get(element_type(dtype), Precision()) for dtype in types or [pa.null()]}
    return stored_at(variable, each)


def _encode(
    encoder: BatchEncoder, read: Callable[..., Iterator[ArrowBatch]], *inputs: Any
) -> Iterator[NDArray[Any]]:
    for batch in read(*inputs):
        yield from encoder.blocks(batch)
