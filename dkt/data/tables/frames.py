"""pandas and Dask DataFrames and Series."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.task_spec import DataNode, Task, TaskRef

from dkt.data.scanning import scan
from dkt.data.source import Rows, overlaps
from dkt.data.tables.table import (
    ArrowBatch,
    Selection,
    Table,
    batch_rows,
    distinct_names,
)
from dkt.data.tables.values import plain
from dkt.errors import InputError


class _Frame(Table):
    def __init__(self, name: str, data: Any) -> None:
        self.name = name
        if data.ndim == 1:
            self.container = "series"
            data = data.to_frame(name if data.name is None else data.name)
        self._frame = data
        self.columns = distinct_names(name, data.columns)
        self._labels = dict(zip(self.columns, data.columns, strict=True))

    def types(self, names: Sequence[str]) -> list[pa.DataType]:
        dtypes = self._frame.dtypes
        own = [_plain(dtypes[self._labels[name]]) for name in names]
        arrow = {d: _to_arrow(pd.Series([], dtype=d), as_text=True).type for d in set(own)}
        return [arrow[dtype] for dtype in own]

    def index(self) -> tuple[Table, tuple[str, ...]]:
        labels = self._frame.index.to_frame(index=False) if self.in_memory else None
        table = type(self)(self.name, self._frame.index.to_frame() if labels is None else labels)
        table.measure(table.columns)
        return table, table.columns

    def _select(self, names: Sequence[str], frame: Any) -> Any:
        return frame[[self._labels[name] for name in names]]


class PandasTable(_Frame):
    """A frame in memory. Only the rows that a task asks for are ever converted."""

    in_memory = True

    def __init__(self, name: str, data: Any, *, public: bool = True) -> None:
        """Unless only ``public`` types may decide, a column of dicts becomes one of structs."""
        super().__init__(name, data)
        self.edges = [0, len(self._frame)]
        for label, dtype in () if public else self._frame.dtypes.items():
            if dtype == np.dtype(object):
                values = (v for v in self._frame[label] if v is not None and v is not np.nan)
                if isinstance(next(values, None), dict):
                    structs = _to_arrow(self._frame[label], as_text=False)
                    self._frame = self._frame.copy(deep=False)
                    self._frame[label] = pd.arrays.ArrowExtensionArray(structs)

    def measure(self, names: Sequence[str]) -> None:
        pass

    def batches(self, selection: Selection, start: int, stop: int) -> Rows:
        rows = self._select(selection.names, self._frame.iloc[start:stop])
        # A task takes along only the levels that it needs, if there are many.
        for label, dtype in rows.dtypes.items():
            if isinstance(dtype, pd.CategoricalDtype) and len(dtype.categories) > len(rows):
                rows = rows.copy(deep=False)
                rows[label] = rows[label].cat.remove_unused_categories()
        return Rows(partial(_read, selection, rows))


class DaskTable(_Frame):
    """A Dask frame. Each partition is a part."""

    def __init__(self, name: str, data: Any) -> None:
        super().__init__(name, data)
        self._projections: dict[tuple[str, ...], list[Any]] = {}
        steps = {type(step).__name__ for step in self._frame.expr.lower_completely().walk()}
        self._is_shuffled = any("Shuffle" in step or "P2P" in step for step in steps)

    def measure(self, names: Sequence[str]) -> None:
        if hasattr(self, "edges"):
            return
        partitions = self._partitions(tuple(names[:1]))
        counts = scan(_Lengths(partitions), pairwise(range(len(partitions) + 1)), sum)
        self.edges = [0, *accumulate(counts)]

    def batches(self, selection: Selection, start: int, stop: int) -> Rows:
        partitions, token = self._partitions(selection.names), uuid4().hex
        labels, inputs = [self._labels[name] for name in selection.names], []
        for part, first, last in overlaps(self.edges, start, stop):
            count = self.edges[part + 1] - self.edges[part]
            cut = DataNode(None, _Cut(self.name, count, slice(first, last), labels))
            inputs.append(
                Task((f"dkt-rows-{token}", part), _cut, TaskRef(partitions[part].key), cut)
            )
        return Rows(partial(_read, selection), tuple(inputs))

    def graph(self, selection: Selection) -> Mapping[Any, Any]:
        return dict(self._partitions(selection.names)[0].dask)

    def _partitions(self, names: tuple[str, ...]) -> list[Any]:
        """The partitions, with these columns at least."""
        if names not in self._projections:
            # Simplifying pushes the choice of columns down to the reader. Optimising would also
            # fuse partitions, in a way that depends on that choice.
            frame = self._select(names, self._frame).simplify()
            # Two shuffles of different columns need not put the rows in the same order.
            if self._is_shuffled or frame.npartitions != self._frame.npartitions:
                frame = self._frame
            self._projections[names] = frame.to_delayed(optimize_graph=False)
        return self._projections[names]


class _Lengths:
    """One row for each partition, which holds its length."""

    in_memory = False

    def __init__(self, partitions: list[Any]) -> None:
        self._partitions, self._name = partitions, f"dkt-length-{uuid4().hex}"

    def rows(self, start: int, stop: int) -> Rows:
        keys = enumerate((partition.key for partition in self._partitions[start:stop]), start)
        return Rows(_in_turn, tuple(Task((self._name, i), len, TaskRef(key)) for i, key in keys))

    def graph(self) -> Mapping[Any, Any]:
        return dict(self._partitions[0].dask)

    def memory(self) -> tuple[int, int]:
        return 0, 0


def _in_turn(*lengths: int) -> Iterator[int]:
    return iter(lengths)


class _Cut(NamedTuple):
    table: str
    length: int
    rows: slice
    labels: list[Any]


def _cut(partition: pd.DataFrame, cut: _Cut) -> pd.DataFrame:
    if len(partition) != cut.length:
        raise InputError(
            f"The partitions of {cut.table} change from one computation to the next. "
            "Call persist() on it first, or save it as Parquet."
        )
    return partition.iloc[cut.rows][cut.labels]


def _read(selection: Selection, *frames: pd.DataFrame) -> Iterator[ArrowBatch]:
    for frame in frames:
        # Arrow copies a Python string for each row that refers to it.
        objects = [s for _, s in frame.iloc[:64].items() if s.dtype.kind == "O"]
        sizes = ((v, len(s)) for s in objects for v in s if isinstance(v, Sized))
        text_bytes = sum(len(v) * (1 if isinstance(v, str | bytes) else 8) / n for v, n in sizes)
        size = batch_rows(len(selection.names), text_bytes)
        for start in range(0, len(frame), size):
            columns = zip(selection.names, frame.iloc[start : start + size].items(), strict=True)
            yield [_to_arrow(s, as_text=name in selection.text) for name, (_, s) in columns]


def _plain(dtype: Any) -> Any:
    """The type of the values, however they are stored."""
    if isinstance(dtype, pd.CategoricalDtype):
        return dtype.categories.dtype
    return dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype


def _to_arrow(series: pd.Series, *, as_text: bool) -> pa.Array:
    """Convert a column. Python objects become text if asked, or if they share no other type."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        positions = series.cat.codes.to_numpy()
        levels, gaps = dtype.categories, positions < 0
        if len(levels) > len(series):
            levels, positions = levels[positions], np.arange(len(series))
        return pa.DictionaryArray.from_arrays(
            positions, _to_arrow(levels.to_series(), as_text=as_text), mask=gaps
        )
    if isinstance(dtype, pd.SparseDtype):
        return _to_arrow(series.sparse.to_dense(), as_text=as_text)
    if isinstance(dtype, np.dtype) and dtype.kind == "c":
        values = series.to_numpy(np.complex128)
        return pa.StructArray.from_arrays([values.real, values.imag], ["real", "imag"])
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        native = np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")
        return pa.array(series.to_numpy(native))
    try:
        array = pa.array(
            series,
            pa.string() if as_text and dtype.kind == "O" and isinstance(dtype, np.dtype) else None,
        )
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        if not as_text and all(isinstance(v, list | dict | np.ndarray) for v in series.dropna()):
            return pa.array([None if gap else {} for gap in series.isna()], pa.struct([]))
        text = [None if gap else _spell(v) for v, gap in zip(series, series.isna(), strict=True)]
        return pa.array(text, pa.string())
    return plain(array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array)


def _spell(value: Any) -> str:
    raw = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
    return raw.decode(errors="backslashreplace")
