"""Tables made of another table: its structs taken apart, or some of its rows left out."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkt.data.combining import together
from dkt.data.gaps import Mask
from dkt.data.source import Rows, overlaps
from dkt.data.tables.table import Bounds, Selection, Table, distinct_names
from dkt.data.tables.typed import common_type
from dkt.data.tables.values import plain

MASK_ROWS = 2**20

Path = tuple[str, ...]


class _Derived(Table):
    def __init__(self, inner: Table) -> None:
        self._inner, self.name, self.columns = inner, inner.name, inner.columns
        self.in_memory, self.container, self.notes = inner.in_memory, inner.container, inner.notes
        self.separator, self.unnamed, self.keys = inner.separator, inner.unnamed, inner.keys
        self.structs, self.has_leading_zeros = inner.structs, inner.has_leading_zeros

    def measure(self, names: Sequence[str]) -> None:
        self._inner.measure(names)

    def types(self, names: Sequence[str]) -> list[pa.DataType]:
        return self._inner.types(names)

    def stored_types(self, names: Sequence[str]) -> list[set[pa.DataType]]:
        return self._inner.stored_types(names)

    def graph(self, selection: Selection) -> Mapping[Any, Any]:
        return self._inner.graph(selection)

    def bounds(self, names: Sequence[str]) -> dict[str, list[Bounds | None]]:
        return self._inner.bounds(names)

    def files(self) -> list[tuple[str, int]]:
        parts = zip(self._inner.files(), pairwise(self.edges), strict=False)
        return [(name, stop - start) for (name, _), (start, stop) in parts]


def flattened(table: Table) -> Table:
    """The table with a column for each field of its structs, named as ``address.city`` is."""
    leaves: dict[Path, set[pa.DataType]] = {}
    for name, types in zip(table.columns, table.stored_types(table.columns), strict=True):
        leaves |= _leaves((name,), types)
    return table if all(len(path) == 1 for path in leaves) else _Flattened(table, leaves)


def _leaves(path: Path, types: set[pa.DataType]) -> dict[Path, set[pa.DataType]]:
    fields: dict[str, set[pa.DataType]] = {}
    if all(map(pa.types.is_struct, types)):
        for field in (field for dtype in sorted(types, key=str) for field in dtype):
            fields.setdefault(field.name, set()).update({field.type} - {pa.null()})
    inner = (_leaves((*path, name), own) for name, own in fields.items())
    return {leaf: own for each in inner for leaf, own in each.items()} or {path: types}


class _Flattened(_Derived):
    def __init__(self, inner: Table, leaves: Mapping[Path, set[pa.DataType]]) -> None:
        super().__init__(inner)
        self.container, self.columns = "table", distinct_names(self.name, map(".".join, leaves))
        self._paths = dict(zip(self.columns, leaves, strict=True))
        self._types = dict(zip(self.columns, leaves.values(), strict=True))
        structs: dict[str, list[str]] = {}
        for name, path in self._paths.items():
            for depth in range(1, len(path)):
                structs.setdefault(".".join(path[:depth]), []).append(name)
        self.structs = structs

    def _outer(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._paths[name][0] for name in names))

    def measure(self, names: Sequence[str]) -> None:
        self._inner.measure(self._outer(names))
        self.edges = self._inner.edges

    def types(self, names: Sequence[str]) -> list[pa.DataType]:
        return list(map(common_type, self.stored_types(names)))

    def stored_types(self, names: Sequence[str]) -> list[set[pa.DataType]]:
        return [self._types[name] for name in names]

    def batches(self, selection: Selection, start: int, stop: int) -> Rows:
        outer = self._outer(selection.names)
        rows = self._inner.batches(selection._replace(names=outer), start, stop)
        return together(partial(_taken, outer, [self._paths[n] for n in selection.names]), [rows])

    def graph(self, selection: Selection) -> Mapping[Any, Any]:
        return self._inner.graph(selection._replace(names=self._outer(selection.names)))

    def bounds(self, names: Sequence[str]) -> dict[str, list[Bounds | None]]:
        return self._inner.bounds([name for name in names if len(self._paths[name]) == 1])

    def index(self) -> tuple[Table, tuple[str, ...]]:
        return self._inner.index()


def _taken(outer: Sequence[str], paths: Sequence[Path], streams: Any) -> Iterator[Any]:
    for batch in streams[0]:
        columns = dict(zip(outer, batch, strict=True))
        yield [_field(columns[first], rest) for first, *rest in paths]


def _field(array: pa.Array, path: Sequence[str]) -> pa.Array:
    for name in path:
        place = array.type.get_field_index(name) if pa.types.is_struct(array.type) else -1
        array = array.flatten()[place] if place >= 0 else pa.nulls(len(array))
    return plain(array)


class Marks:
    """A flag for each row of a table, in compressed pieces."""

    def __init__(self, masks: Iterable[Mask]) -> None:
        self.masks = list(masks)
        self.edges = [0, *accumulate(mask.size for mask in self.masks)]

    def flags(self, start: int, stop: int) -> NDArray[np.bool_]:
        spans = overlaps(self.edges, start, stop)
        return np.concatenate([self.masks[i].flags()[first:last] for i, first, last in spans])


def pieces(start: int, stop: int) -> list[tuple[int, int]]:
    return [(first, min(first + MASK_ROWS, stop)) for first in range(start, stop, MASK_ROWS)]


class Kept(_Derived):
    """The rows of a measured table that are set in some masks, none of which spans two parts."""

    def __init__(self, inner: Table, masks: Iterable[Mask]) -> None:
        super().__init__(inner)
        self._marks = marks = Marks(masks)
        self._kept = [0, *accumulate(mask.total for mask in marks.masks)]
        self.edges = [self._kept[bisect_right(marks.edges, edge) - 1] for edge in inner.edges]

    def batches(self, selection: Selection, start: int, stop: int) -> Rows:
        marks, parts = self._marks, self._inner.edges
        reads: list[list[int]] = []
        for i, first, last in overlaps(self._kept, start, stop):
            low, high = marks.edges[i], marks.edges[i + 1]
            if last - first < marks.masks[i].total:
                kept = np.flatnonzero(marks.masks[i].flags())
                low, high = low + int(kept[first]), low + int(kept[last - 1]) + 1
            # To start afresh within a part would decode it again from its beginning.
            if reads and parts[bisect_right(parts, low) - 1] <= reads[-1][1]:
                reads[-1][1] = high
            else:
                reads.append([low, high])
        masks = [[(marks.masks[i], a, b) for i, a, b in overlaps(marks.edges, *r)] for r in reads]
        return together(partial(_kept, masks), [self._inner.batches(selection, *r) for r in reads])

    def index(self) -> tuple[Table, tuple[str, ...]]:
        table, names = self._inner.index()
        return Kept(table, self._marks.masks), names

    def extremes(self, names: Sequence[str]) -> dict[str, pa.Array]:
        """Metadata tell of all rows, and not of these."""
        return {}


def _kept(masks: Sequence[Sequence[tuple[Mask, int, int]]], streams: Any) -> Iterator[Any]:
    for own, stream in zip(masks, streams, strict=True):
        left, flags = iter(own), np.zeros(0, bool)
        for batch in stream:
            while len(flags) < len(batch[0]):
                mask, first, last = next(left)
                flags = np.append(flags, mask.flags()[first:last])
            keep, flags = pa.array(flags[: len(batch[0])]), flags[len(batch[0]) :]
            if keep.true_count:
                yield [column.filter(keep) for column in batch] if keep.false_count else batch
