"""Fetch the values by which a table's columns are judged."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkt.data.scanning import scan
from dkt.data.tables.table import Batch, Batches, Selection, Table
from dkt.data.tables.values import Missing, family, joined, to_hashes, to_text, without

HEAD_ROWS = 4096
"""Counted from the table's first row, so that neither container nor partitioning matters."""
_LONGEST = 256


def sample_columns(
    table: Table,
    names: Sequence[str],
    missing: Missing,
    is_settled: Callable[[str, pa.Array], bool],
) -> dict[str, pa.Array]:
    """Each column's first rows and, until these settle what it holds, its later values."""
    n_rows = table.edges[-1]
    seen = min(HEAD_ROWS, n_rows)
    head = _scan(table, names, 0, seen, [partial(_short, missing)] * len(names), joined)
    samples = dict(zip(names, head, strict=True))
    for name in table.keys.keys() & samples.keys():
        samples[name] = _condensed([_short(missing, table.keys[name])] * 2)
    unread = [name for name in names if name not in table.keys]
    while seen < n_rows and (unread := [n for n in unread if not is_settled(n, samples[n])]):
        stop, steps = min(n_rows, 16 * seen), [partial(_distinct, missing)] * len(unread)
        later = _scan(table, unread, seen, stop, steps, _condensed)
        for name, values in zip(unread, later, strict=True):
            samples[name] = joined([pa.nulls(1), _condensed([samples[name], values])])
        seen = stop
    return samples


def find_any(table: Table, tests: Mapping[str, Callable[[pa.Array], Any]]) -> set[str]:
    """The columns in which some value passes a test that only a null or an extreme value can."""
    if not tests:
        return set()
    found = {name: _any(tests[name], ends) for name, ends in table.extremes([*tests]).items()}
    if unread := [name for name in tests if name not in found]:
        steps = [partial(_any, tests[name]) for name in unread]
        found |= zip(unread, _scan(table, unread, 0, table.edges[-1], steps, any), strict=True)
    return {name for name in tests if found[name]}


def _any(test: Callable[[pa.Array], Any], array: pa.Array) -> bool:
    return bool(test(array).any())


def _scan(
    table: Table, names: Sequence[str], start: int, stop: int, steps: Sequence[Any], join: Any
) -> list[Any]:
    """For each column, what its step makes of each batch, joined. Each part is a task."""
    selection = Selection(tuple(names), repetitive=frozenset(names))
    edges = [start, *(edge for edge in sorted(set(table.edges)) if start < edge < stop), stop]
    found = scan(Batches(table, selection), pairwise(edges), partial(_fold, steps, join))
    return [join(parts) for parts in zip(*found, strict=True)]


def _fold(steps: Sequence[Any], join: Any, batches: Iterable[Batch]) -> list[Any]:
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
    with suppress(pa.ArrowNotImplementedError):  # a type that Arrow does not hash
        values, counts = array.value_counts()[:HEAD_ROWS].flatten()
        array = values.take(np.repeat(np.arange(len(values)), np.minimum(counts, 2)))
    return array[: 2 * HEAD_ROWS]
