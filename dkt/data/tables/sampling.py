"""Fetch the values by which a table's columns are judged."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkt.data.levels import MISSING
from dkt.data.scanning import scan
from dkt.data.tables.table import ArrowBatch, Batches, Selection, Table
from dkt.data.tables.values import (
    AMONG_NUMBERS,
    GAPS,
    Missing,
    by_level,
    family,
    joined,
    to_hashes,
    to_text,
    vector_lengths,
    without,
)

HEAD_ROWS = 4096
"""Counted from the table's first row, so that neither container nor partitioning matters."""
_LONGEST = 256
_MOST_HASHES = 2**18
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

Probe = Callable[[pa.Array], list[Any]]


def sample_columns(
    table: Table,
    names: Sequence[str],
    missing: Missing,
    is_settled: Callable[[str, pa.Array, int], bool],
) -> dict[str, pa.Array]:
    """Each column's first rows and, until these settle what it holds, its later values."""
    n_rows = table.edges[-1]
    seen = min(HEAD_ROWS, n_rows)
    head = _scan(table, names, 0, seen, [partial(_short, missing)] * len(names), joined)
    samples = dict(zip(names, head, strict=True))
    for name in table.keys.keys() & samples.keys():
        samples[name] = _condensed([_short(missing, table.keys[name])] * 2)
    unread = [name for name in names if name not in table.keys]
    while seen < n_rows and (unread := [n for n in unread if not is_settled(n, samples[n], seen)]):
        stop, steps = min(n_rows, 16 * seen), [partial(_distinct, missing)] * len(unread)
        later = _scan(table, unread, seen, stop, steps, _condensed)
        for name, values in zip(unread, later, strict=True):
            samples[name] = joined([pa.nulls(1), _condensed([samples[name], values])])
        seen = stop
    return samples


def survey(table: Table, probes: Sequence[tuple[str, Probe]]) -> list[list[Any]]:
    """All that each probe finds in its column, in one pass over the whole table."""
    if not probes:
        return []
    names = list(dict.fromkeys(name for name, _ in probes))
    steps = [[probe for name, probe in probes if name == own] for own in names]
    each = [partial(_each, own) for own in steps]
    found = _scan(table, names, 0, table.edges[-1], each, _side_by_side)
    left = dict(zip(names, map(iter, found), strict=True))
    return [next(left[name]) for name, _ in probes]


def _each(probes: Sequence[Probe], array: pa.Array) -> list[list[Any]]:
    return [probe(array) for probe in probes]


def _side_by_side(parts: Sequence[list[list[Any]]]) -> list[list[Any]]:
    return [[*chain(*found)] for found in zip(*parts, strict=True)]


def gaps_in(marks: Callable[[pa.Array], Any], array: pa.Array) -> list[bool]:
    """A probe for a gap."""
    return [True] if marks(array).any() else []


def lengths_in(array: pa.Array) -> list[int]:
    """A probe for the lengths of lists of numbers. Anything else has length 0."""
    return [0] if (lengths := vector_lengths(array)) is None else sorted(lengths)[:2]


def matches_in(pattern: str, missing: Missing, array: pa.Array) -> list[str]:
    """A probe for the first few distinct values that match."""
    if family(array.type) != "text":
        return []
    if pa.types.is_dictionary(array.type) and not matches_in(pattern, missing, array.dictionary):
        return []
    text = to_text(without(array.unique(), missing), ())
    return list(text.filter(pc.match_substring_regex(text, pattern))[: len(GAPS)].to_pylist())


def spelt_gaps_in(missing: Missing, array: pa.Array) -> list[str]:
    """A probe for the words that CSV would take for gaps."""
    if family(array.type) != "text":
        return []
    if pa.types.is_dictionary(array.type):
        if not spelt_gaps_in(missing, array.dictionary):
            return []
        array = array.unique()
    text = to_text(without(array, missing), ())
    short = text.filter(pc.less_equal(pc.binary_length(text), max(map(len, GAPS))))
    return list(short.filter(pc.is_in(short, pa.array(GAPS[1:], text.type))).unique().to_pylist())


@dataclass(frozen=True)
class Repeats:
    """A probe for values that repeat or are fractions, as no identifier's do.

    It keeps a ``share`` of the hashes. A value that is very common shows by following itself.
    """

    share: float
    numeric: bool
    missing: Missing

    @classmethod
    def of(cls, table: Table, numeric: bool, missing: Missing) -> "Repeats":
        return cls(min(_MOST_HASHES / table.edges[-1], 1), numeric, missing)

    def __call__(self, array: pa.Array) -> list[tuple[int, NDArray[np.uint64]]]:
        hashes = self._hashes(without(array, self.missing))
        is_new = np.append(True, hashes[1:] != hashes[:-1])[: len(hashes)]
        kept = is_new & (hashes >> np.uint64(32) < self.share * 2**32)
        return [(len(hashes) - int(is_new.sum()), hashes.compress(kept))]

    def _hashes(self, array: pa.Array) -> NDArray[np.uint64]:
        if self.numeric and family(array.type) == "text":
            with suppress(pa.ArrowInvalid):
                is_tidy = array.type == pa.string() and pc.all(pc.ascii_is_decimal(array)).as_py()
                array = (array if is_tidy else to_text(array)).cast(pa.int64())
        if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
            hashes = by_level(partial(to_hashes, gaps=AMONG_NUMBERS), array)
            return np.asarray(hashes[hashes != MISSING])
        values = np.asarray(array.drop_null())
        if values.dtype.kind == "f":
            values = values[np.isfinite(values)].astype(np.float64)
            values = np.where(values == np.rint(values), values + 0.0, 0.5).view(np.uint64)
            values = values ^ (values >> np.uint64(32))
        return np.asarray(values.astype(np.uint64) * _GOLDEN)

    def total(self, found: Sequence[tuple[int, NDArray[np.uint64]]]) -> float:
        kept = np.sort(np.concatenate([hashes for _, hashes in found]))
        return sum(n for n, _ in found) + int((kept[1:] == kept[:-1]).sum()) / self.share


def _scan(
    table: Table,
    names: Sequence[str],
    start: int,
    stop: int,
    steps: Sequence[Any],
    join: Any,
) -> list[Any]:
    """For each column, what its step makes of each batch, joined. Each part is a task."""
    selection = Selection(tuple(names))
    edges = [start, *(edge for edge in sorted(set(table.edges)) if start < edge < stop), stop]
    found = scan(Batches(table, selection), pairwise(edges), partial(_fold, steps, join))
    return [join(parts) for parts in zip(*found, strict=True)]


def _fold(steps: Sequence[Any], join: Any, batches: Iterable[ArrowBatch]) -> list[Any]:
    total: list[Any] = []
    for batch in batches:
        found = [step(array) for step, array in zip(steps, batch, strict=True)]
        total = list(map(join, zip(*filter(None, (total, found)), strict=True)))
    return total


def _short(missing: Missing, array: pa.Array) -> pa.Array:
    """The values, with the end of any long text replaced by its hash."""
    if pa.types.is_dictionary(array.type):
        return _short(missing, array.dictionary).take(array.indices)
    array = without(array, missing)
    if family(array.type) != "text":
        return array
    text = to_text(array, ())
    is_long = pc.greater(pc.binary_length(text), _LONGEST)
    if not is_long.true_count:
        return text
    start, hashes = pc.utf8_slice_codeunits(text, 0, 64), pa.array(to_hashes(text)).cast(text.type)
    marked = pc.binary_join_element_wise(start, hashes, pa.scalar("#", text.type))
    return pc.if_else(is_long, marked, text)


def _distinct(missing: Missing, array: pa.Array) -> pa.Array:
    return _short(missing, _condensed([array]))


def _condensed(arrays: Sequence[pa.Array]) -> pa.Array:
    """The first distinct values, each twice if it repeats."""
    array = arrays[0] if len(arrays) == 1 else joined(arrays)
    array = array.filter(pc.invert(array.is_null(nan_is_null=True)))
    if family(array.type) == "compound values" and vector_lengths(array):
        array = array.filter(pc.greater(pc.list_value_length(getattr(array, "storage", array)), 0))
    with suppress(pa.ArrowNotImplementedError):  # a type that Arrow does not hash
        values, counts = array.value_counts()[:HEAD_ROWS].flatten()
        array = values.take(np.repeat(np.arange(len(values)), np.minimum(counts, 2)))
    return array[: 2 * HEAD_ROWS]
