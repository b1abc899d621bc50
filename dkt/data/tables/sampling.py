"""Fetch the first rows of a table, from which its columns are judged."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from dkt.data.tables.table import Batch, Selection, Table, compute
from dkt.data.tables.values import decoded, family, to_numbers, to_text

HEAD_ROWS = 4096
"""Counted from the table's first row, so that neither container nor partitioning matters."""


def sample_columns(table: Table, names: Sequence[str]) -> dict[str, pa.Array]:
    """Each column's first rows. Text that starts with only gaps is followed to its first values."""
    n_rows = table.edges[-1]
    seen = min(HEAD_ROWS, n_rows)
    samples = dict(zip(names, _fetch(table, names, [0, seen], skip_gaps=False), strict=True))
    while seen < n_rows and (blank := [n for n in names if _is_blank(samples[n])]):
        stop = min(n_rows, 16 * seen)
        edges = [seen, *(edge for edge in table.edges if seen < edge < stop), stop]
        for name, values in zip(blank, _fetch(table, blank, edges, skip_gaps=True), strict=True):
            samples[name] = _join([pa.nulls(1), values])
        seen = stop
    return samples


def _is_blank(sample: pa.Array) -> bool:
    return family(sample.type) in ("text", "gaps") and to_text(sample).null_count == len(sample)


def _fetch(table: Table, names: Sequence[str], edges: Sequence[int], *, skip_gaps: bool) -> Batch:
    """Up to `HEAD_ROWS` values of each column, with one task between each two edges."""
    selection = Selection(tuple(names))
    recipes = [table.batches(selection, *edges[i : i + 2]) for i in range(len(edges) - 1)]
    calls = [(partial(_first_values, read, skip_gaps), inputs) for read, inputs in recipes]
    if table.in_memory:
        found = [call() for call, _ in calls]
    else:
        found = compute(calls, table.graph(selection))
    return [_join(arrays) for arrays in zip(*found, strict=True)]


def _first_values(read: Any, skip_gaps: bool, *inputs: Any) -> Batch:
    kept = []
    for batch in read(*inputs):
        arrays = [decoded(array) for array in batch]
        if skip_gaps:
            arrays = [(to_text(a) if family(a.type) == "text" else a).drop_null() for a in arrays]
        kept.append([_join([array]) for array in arrays])
    return [_join(arrays) for arrays in zip(*kept, strict=True)]


def _join(arrays: Sequence[pa.Array]) -> pa.Array:
    """A copy of the first values of several arrays, in a type that holds them all."""
    if len({array.type for array in arrays}) > 1:
        arrays = _in_one_type(arrays)
    return pa.concat_arrays([pa.chunked_array(arrays)[:HEAD_ROWS].combine_chunks()])


def _in_one_type(arrays: Sequence[pa.Array]) -> list[pa.Array]:
    filled = [array for array in arrays if array.null_count < len(array)] or arrays[:1]
    families = {family(array.type) for array in filled}
    if len({array.type for array in filled}) == 1:
        dtype = filled[0].type
        return [a if a.type == dtype else pa.nulls(len(a), dtype) for a in arrays]
    if families == {"numbers"}:
        return [pa.array(to_numbers(array)) for array in arrays]
    if "compound values" in families:
        return [next(array for array in filled if family(array.type) == "compound values")]
    return [to_text(array).cast(pa.string()) for array in arrays]
