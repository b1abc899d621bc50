"""Find the levels that a category's codes stand for, by reading some of its values again."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.levels import MISSING, SPAN
from dkt.data.scanning import scan
from dkt.data.source import Source

_ROUNDS = ((4, 2**14), (32, 2**19), (2048, 2**24))
"""In how many places each round looks, and at how many values in all."""


def names_of(source: Source, variable_name: str, codes: Iterable[int]) -> dict[int, Any]:
    """The level of each code that is found: the commonest if several share it, None for a gap.

    Bit k of a level's code is set where the category's column k is positive.

    >>> from dkt.data.levels import hash_levels
    >>> from dkt.data.opening import DataOptions, open_inputs
    >>> x = np.array(["JFK", "LGA", "JFK"])
    >>> (source,) = open_inputs({"x": x}, DataOptions(), match="features").sources
    >>> [*names_of(source, "x", hash_levels(["LGA"]) % 2**SPAN).values()]
    ['LGA']
    """
    wanted, names = set(map(int, codes)), dict[int, Any]()
    parts = source.levels(variable_name)
    for places, budget in _ROUNDS:
        left, counts = [*(wanted - names.keys())], Counter[tuple[int, Any]]()
        for part in parts if left else ():
            spans = _spread(part, -(-places // len(parts)), budget // len(parts) // part.width)
            for found in scan(part, spans, partial(_count, left)):
                counts.update(found)
        names |= dict(pair for pair, _ in reversed(counts.most_common()))
        if sum(part.n_rows * part.width for part in parts) <= budget:
            break
    return names


def _spread(source: Source, places: int, rows: int) -> Iterator[tuple[int, int]]:
    """About so many rows, in evenly spaced spans that start where reading wastes nothing."""
    cuts = source.cuts()
    starts = cuts[:: -(-len(cuts) // min(places, max(rows, 1), 1 + source.n_rows // 4096))]
    for start, stop in pairwise([*starts, source.n_rows]):
        yield start, min(stop, start + 1 + (stop - start) * rows // source.n_rows)


def _count(wanted: list[int], blocks: Iterable[NDArray[Any]]) -> Counter[tuple[int, Any]]:
    counts = Counter[tuple[int, Any]]()
    for block in blocks:
        for hashed, count, level in block[np.isin(block["hash"] % 2**SPAN, wanted)].tolist():
            name = level.decode(errors="backslashreplace") if isinstance(level, bytes) else level
            counts[hashed % 2**SPAN, None if hashed == MISSING else name] += count
    return counts
