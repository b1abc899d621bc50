"""List the periods of an input, and give each row the number of its own."""

import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.data.calendar import Stepwise
from dkt.data.combining import RowBlocks, Transformed
from dkt.data.scanning import scan, stretches
from dkt.data.source import Labelling, Source, Variable
from dkt.errors import InputError
from dkt.summaries.grouping import Indices

MOST_PERIODS = 200_000


class Periods(NamedTuple):
    """In their own order, wherever their rows lie."""

    labels: NDArray[Any]
    kind: str
    counts: Indices
    spans: Indices
    """Periods x 2: the first row of each, and the row after its last."""
    codes: Source
    """One column: the number of each row's period."""


def every(length: int, source: Source) -> Labelling:
    """So many rows at a time, each labelled by its first."""
    _require_few(-(-source.n_rows // length), source.name)
    starts = np.arange(0, source.n_rows, length)
    return Labelling(Stepwise([*starts.tolist(), source.n_rows], starts.astype(float)), "number")


def _require_few(count: int, name: str) -> None:
    if count > MOST_PERIODS:
        raise InputError(
            f"by cuts {name} into more than {MOST_PERIODS:,} periods, which is the limit. Take "
            "longer ones, such as by='1D' for a column of timestamps."
        )


def _joined(name: str, labels: NDArray[Any], counts: Indices, spans: Indices) -> tuple[Any, ...]:
    """With one entry for each label, in the order of their first rows."""
    import pandas as pd

    codes, distinct = pd.factorize(labels)
    if (codes < 0).any():
        raise InputError(
            f"Some rows of {name} have a gap in what by names, and so belong to no period. Fill "
            "those gaps, or leave the rows out."
        )
    _require_few(len(distinct), name)
    ends = np.empty((len(distinct), 2), np.int64)
    ends[:] = spans.max(), 0
    np.minimum.at(ends[:, 0], codes, spans[:, 0])
    np.maximum.at(ends[:, 1], codes, spans[:, 1])
    return np.asarray(distinct, labels.dtype), np.bincount(codes, counts).astype(np.int64), ends


def _census(name: str, blocks: RowBlocks) -> tuple[Any, ...]:
    found, row = list[tuple[Any, ...]](), 0
    for block in filter(len, blocks):
        edges = np.flatnonzero(np.r_[True, block[1:, 0] != block[:-1, 0], True])
        found.append((block[edges[:-1], 0], np.diff(edges), np.c_[edges[:-1], edges[1:]] + row))
        found, row = (
            [_joined(name, *map(np.concatenate, zip(*found, strict=True)))],
            row + len(block),
        )
    return found[0]


def order_of(labels: NDArray[Any]) -> Indices:
    """Text is in order of its numbers if only those differ, and otherwise stays as it came."""
    if labels.dtype.kind != "O":
        return labels.argsort(kind="stable")
    parts = [re.split(r"(\d+)", label) for label in labels]
    if len({tuple(own[::2]) for own in parts}) > 1:
        return np.arange(len(labels))
    return np.array(sorted(range(len(parts)), key=lambda at: [*map(int, parts[at][1::2])]))


def _codes(labels: NDArray[Any], block: NDArray[Any]) -> NDArray[np.float64]:
    import pandas as pd

    if ((codes := pd.Index(labels).get_indexer(block[:, 0])) < 0).any():
        raise InputError("The periods changed while they were read. Run again once it is written.")
    return np.asarray(codes, np.float64)[:, None]


def periods_of(labelling: Labelling, name: str) -> Periods:
    """It reads the labels alone. The pass reads them again only if periods are interleaved."""
    source, found = labelling.source, list[tuple[Any, ...]]()
    if isinstance(source, Stepwise):
        sizes, ends = np.diff(source.edges), np.c_[source.edges[:-1], source.edges[1:]]
        found = [_joined(name, source.values[sizes > 0], sizes[sizes > 0], ends[sizes > 0])]
    else:
        every = stretches(source)
        for some in (every[at : at + 256] for at in range(0, len(every), 256)):
            each = zip(some, scan(source, some, partial(_census, name)), strict=True)
            found += [(*own, ends + start) for (start, _), (*own, ends) in each]
            found = [_joined(name, *map(np.concatenate, zip(*found, strict=True)))]
    order = order_of(found[0][0])
    labels, counts, spans = (values[order] for values in found[0])
    codes: Source = Transformed(source, partial(_codes, labels), (Variable("by"),))
    if (spans[:, 1] - spans[:, 0] == counts).all():
        stored = spans[:, 0].argsort()
        codes = Stepwise([*spans[stored, 0].tolist(), source.n_rows], stored.astype(float))
    return Periods(labels, labelling.kind, counts, spans, codes)
