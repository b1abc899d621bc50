"""Stored arrays with their names, and the source that lays one out as rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import chain, trim_columns
from dkt.data.conventions import Packing, block_dtype, with_gaps
from dkt.data.levels import MISSING, SPAN, counted, hash_levels, signs
from dkt.data.precision import packed_precision, precision_of
from dkt.data.source import BLOCK_BYTES, SLAB_BYTES, Precision, Rows, Source, Variable
from dkt.data.stored import Box, Stored, narrowed
from dkt.errors import InputError
from dkt.options import DataOptions

NOT_STRINGS = "holds Python objects that are not all strings"
INNER_GROUP = "is an inner group, which is read if the path leads to it"


class Field(NamedTuple):
    """A stored array, and what its container says of it."""

    name: str
    stored: Stored
    dims: tuple[str, ...] | None = None
    packing: Packing | None = None
    dates: Callable[[NDArray[Any]], NDArray[Any]] | None = None
    """What turns the numbers into dates, if they stand for dates."""
    units: str | None = None
    notes: tuple[str, ...] = ()
    unpacked_from: Precision | None = None
    """How the numbers were stored, if xarray has decoded them."""

    @property
    def precision(self) -> Precision:
        if self.packing is None or self.packing.scale is None:
            return self.unpacked_from or precision_of(self.stored.dtype)
        attrs = {"scale_factor": self.packing.scale, "add_offset": self.packing.offset}
        return packed_precision(self.stored.dtype, self.packing.dtype, attrs, hearsay=False)

    def load(self) -> NDArray[Any]:
        values = self.stored.load()
        if self.dates is not None:
            return self.dates(values)
        return values if self.packing is None else self.packing.decode(values)


class Bundle(NamedTuple):
    """All that one input holds, before any choice of variables or dimensions."""

    name: str
    fields: Mapping[str, Field]
    coords: Mapping[str, Field] = {}
    several: bool = False
    """Whether it is a container of named variables, even if it holds just one."""
    unreadable: Mapping[str, str] = {}
    """The reason for each member that could not be opened as a variable."""
    terms: frozenset[str] = frozenset()
    """The variables that another names in its formula, measures or geometry."""

    @property
    def container(self) -> str:
        return "dataset" if self.several else "array"


class Cells(NamedTuple):
    """How raw values become numeric columns."""

    convert: Callable[[NDArray[Any]], NDArray[Any]]
    itemsize: int
    span: int = 1


def is_text(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "OSTU"


def are_strings(objects: NDArray[Any]) -> bool:
    """Whether each of these Python objects is a string or a gap."""
    others = [item for item in objects.flat if not isinstance(item, str | bytes)]
    return all(
        item != item if isinstance(item, float) else type(item).__name__ in ("NoneType", "NAType")
        for item in others
    )


def cells_of(field: Field, options: DataOptions) -> Cells:
    missing = options.missing or ()
    if is_text(field.stored.dtype):
        marks = hash_levels([str(mark) for mark in missing]) if missing else ()
        encode = partial(_encode_text, field.name, options.nan_policy == "auto", marks)
        return Cells(encode, 4, SPAN)
    packing = with_gaps(field.packing, field.stored.dtype, missing, field.stored.fill)
    if packing is not None:
        dtype = packing.dtype
    else:
        dtype = block_dtype(field.stored.dtype, field.stored.masked)
    return Cells(partial(_convert_numbers, dtype, packing), dtype.itemsize)


def hashes_of(field: Field) -> Cells:
    """One column that holds the top 52 bits of each label's hash."""
    decode = field.dates or (field.packing and field.packing.decode)
    return Cells(partial(_hash_labels, decode or None), 8)


def _convert_numbers(
    dtype: np.dtype[Any], packing: Packing | None, raw: NDArray[Any]
) -> NDArray[Any]:
    if hasattr(raw, "mask"):
        values = _convert_numbers(dtype, packing, np.asarray(raw))
        return np.where(raw.mask, np.float32("nan"), values)
    return np.ascontiguousarray(raw, dtype) if packing is None else packing.decode(raw)


def hash_values(raw: NDArray[Any]) -> NDArray[np.uint64]:
    values = np.asarray(raw).ravel()
    hashes = hash_levels(values.astype(object) if values.dtype.kind == "T" else values)
    return np.where(np.ravel(raw.mask), MISSING, hashes) if hasattr(raw, "mask") else hashes


def _encode_text(name: str, gaps_are_levels: bool, marks: Any, raw: NDArray[Any]) -> NDArray[Any]:
    if raw.dtype.kind == "O" and not are_strings(np.asarray(raw)):
        raise InputError(f"{name} {NOT_STRINGS}. Convert it with astype(float) or astype(str).")
    hashes = hash_values(raw)
    hashes[np.isin(hashes, marks)] = MISSING
    codes = signs(hashes)
    if not gaps_are_levels:
        codes[hashes == MISSING] = np.nan
    return codes


def _count_levels(cells: Cells, raw: NDArray[Any]) -> NDArray[Any]:
    encoded = cells.convert(raw)
    hashes = ((encoded > 0) @ (1 << np.arange(SPAN))).astype(np.uint64)
    hashes[np.isnan(encoded[:, 0]) | (hashes == MISSING % 2**SPAN)] = MISSING
    return counted(hashes, 1, np.asarray(raw).ravel())


def _hash_labels(decode: Callable[..., NDArray[Any]] | None, raw: NDArray[Any]) -> NDArray[Any]:
    return (hash_values(raw if decode is None else decode(raw)) >> np.uint64(12)).astype(np.float64)


class FieldSource(Source):
    """A field whose ``row_axes``, in C order, number the rows, and whose other axes are features.

    ``box`` limits the features to a part of the grid.
    """

    def __init__(
        self,
        name: str,
        stored: Stored,
        axes: tuple[tuple[int, ...], tuple[int, ...]],
        variable: Variable,
        cells: Cells,
        box: Box | None = None,
    ) -> None:
        self.name, self.variables, self.stored, self._cells = name, (variable,), stored, cells
        self.row_axes, self.feature_axes = axes
        self.itemsize, self.in_memory = cells.itemsize, stored.in_memory
        self.row_shape = tuple([stored.shape[axis] for axis in self.row_axes])
        self.n_rows = prod(self.row_shape)
        self._box = box or tuple([slice(0, size) for size in stored.shape])
        self._width = cells.span * prod(self.feature_shape)
        # A slab is at least one index thick, so outer axes too thick for that are stepped through.
        self._outer = 0
        while self._outer < len(self.row_shape) - 1 and (
            prod(self.row_shape[self._outer + 1 :]) * self._width * self.itemsize > SLAB_BYTES // 4
        ):
            self._outer += 1

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return tuple([self._box[axis].stop - self._box[axis].start for axis in self.feature_axes])

    @property
    def width(self) -> int:
        return self._width

    def buffer_bytes(self) -> int:
        if (chunks := getattr(self.stored, "chunks", None)) is None:
            return super().buffer_bytes()
        chunk = prod(chunks.shape) * self.stored.dtype.itemsize
        fetched = 2 * chunks.batch * chunk if chunks.remote else 0
        whole_rows = self.row_axes[0] == 0 and chunks.shape[1:] == self.stored.shape[1:]
        streamed = (["bytes"], ["bytes", "zstd"], ["bytes", "gzip"])
        if whole_rows and [codec["name"] for codec in chunks.codecs] in streamed:
            return fetched + 2 * BLOCK_BYTES
        return fetched + super().buffer_bytes() // 2 + 2 * chunk  # as it is stored, and decoded

    def cuts(self) -> Sequence[int]:
        cuts = self.stored.cuts(self.row_axes[self._outer])
        inner = prod(self.row_shape[self._outer + 1 :])
        if self._outer == 0 and isinstance(cuts, range):
            return range(0, self.n_rows, cuts.step * inner)
        starts = range(0, self.n_rows, inner * self.row_shape[self._outer])
        if isinstance(cuts, range) and self.row_shape[self._outer] % cuts.step == 0:
            return range(0, self.n_rows, cuts.step * inner)
        return [start + cut * inner for start in starts for cut in cuts]

    def rows(self, start: int, stop: int) -> Rows:
        order = self.row_axes + self.feature_axes
        recipes = []
        for box, level in self._boxes(self._box, 0, start, stop):
            raw = self.stored.slabs(box, self.row_axes[level])
            layout = (order, len(self.row_axes), level, self._width)
            recipes.append(Rows(partial(_blocks, raw.read, layout, self._cells), raw.inputs))
        return chain(recipes)

    def graph(self) -> Mapping[Any, Any]:
        return self.stored.graph()

    def within(self, box: Box, variable: Variable) -> "FieldSource":
        """The same rows, with the features in another box of the grid."""
        axes = self.row_axes, self.feature_axes
        return FieldSource(self.name, self.stored, axes, variable, self._cells, box)

    def transposed(self, dims: tuple[str, ...]) -> "FieldSource":
        """The same rows, with the dimensions of their features in this order."""
        (own,) = self.variables
        order = [own.dims.index(dim) for dim in dims]
        axes = self.row_axes, tuple(self.feature_axes[i] for i in order)
        variable = replace(own, dims=dims, shape=tuple(own.shape[i] for i in order))
        return FieldSource(self.name, self.stored, axes, variable, self._cells, self._box)

    def converted(self, cells: Cells) -> "FieldSource":
        """The same values, made into columns in another way."""
        axes = self.row_axes, self.feature_axes
        return FieldSource(self.name, self.stored, axes, self.variables[0], cells, self._box)

    def levels(self, name: str) -> list[Source]:
        is_category = self._cells.span > 1
        return [self.converted(Cells(partial(_count_levels, self._cells), 8))] * is_category

    def columns(self, start: int, stop: int) -> Source:
        span = self._cells.span
        first, last = start // span, -(-stop // span)
        box, skipped, inner = self._box, 0, self._width // span
        for axis, size in zip(self.feature_axes, self.feature_shape, strict=True):
            inner //= size
            low, high = (first - skipped) // inner, -(-(last - skipped) // inner)
            box = narrowed(box, axis, box[axis].start + low, box[axis].start + high)
            skipped += low * inner
            if high - low > 1:
                break
        cover = self.within(box, self.variables[0])
        return trim_columns(cover, start - skipped * span, stop - skipped * span)

    def _boxes(self, box: Box, level: int, start: int, stop: int) -> Iterator[tuple[Box, int]]:
        """The boxes that hold these rows in order, each with the level of the axis to cut it on."""
        axis, inner = self.row_axes[level], prod(self.row_shape[level + 1 :])
        while start < stop:
            index, within = divmod(start, inner)
            whole = (stop - start) // inner
            if whole and not within and level >= self._outer:
                yield narrowed(box, axis, index, index + whole), level
                start += whole * inner
            else:
                count = min(inner - within, stop - start)
                one = narrowed(box, axis, index, index + 1)
                yield from self._boxes(one, level + 1, within, within + count)
                start += count


def _blocks(
    read: Callable[..., Iterator[NDArray[Any]]],
    layout: tuple[tuple[int, ...], int, int, int],
    cells: Cells,
    *values: Any,
) -> Iterator[NDArray[Any]]:
    order, row_rank, level, width = layout
    for raw in read(*values):
        slab = raw.transpose(order)[(0,) * level]
        index_bytes = prod(slab.shape[1 : row_rank - level]) * width * cells.itemsize
        step = max(1, BLOCK_BYTES // index_bytes)
        for start in range(0, len(slab), step):
            yield cells.convert(slab[start : start + step]).reshape(-1, width)
