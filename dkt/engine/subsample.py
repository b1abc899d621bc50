"""Keep a seeded subsample of the rows as the pass goes by, so that they need no second read."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from dkt.engine.problem import Problem
from dkt.execute.work import Call, Read, Work
from dkt.inference.mixing import BATCHES
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Indices
from dkt.summaries.summary import Summary

Tap = tuple[int, int, Read, Indices]
"""Which part and lane of a call to listen to, what it reads, and the rows to keep."""

_FEWEST_ROWS = 2048
_NARROW = 24  # columns, beyond which that many rows would slow a small test
_CHEAP = 2e9  # squared rows times columns, which take a few hundredths of a second
_MOST_ROWS = 32_768
_MOST_BYTES = 2**26
_GROWN_BYTES = 2**24  # they all end on one worker, and are copied on their way to the client
_ROWS_HOWEVER_WIDE = 64
_PRECISION = 100  # rows times tolerance, at which the estimate is good to about a fifth of it


def subsample_size(problem: Problem) -> int:
    """Rows in all. Their pairs grow as the rows of the data do, and so cost a fixed part."""
    two_samples = problem.discrepancy.n_samples == 2
    total, tolerance = problem.n_rows, problem.options.tolerance
    width = max(source.width for source in problem.sources)
    fewest = _FEWEST_ROWS // (2 if two_samples and width > _NARROW else 1)
    cheap = min(total / 8, 2 * _FEWEST_ROWS, math.sqrt(_CHEAP / width))
    widths = [source.width * source.itemsize for source in problem.sources]
    row_bytes, growing = max(widths) if two_samples else sum(widths), 3 * math.sqrt(total)
    if not (tolerance or problem.older):
        growing = min(growing, _GROWN_BYTES / row_bytes * (1 if two_samples else 2))
    wanted = min(max(growing, fewest, cheap), _MOST_ROWS)
    if problem.chains:  # enough to compare them
        wanted = min(max(wanted, 4 * BATCHES * len(problem.chains.names)), _MOST_ROWS)
    if tolerance:
        wanted = min(max(2 * wanted, _PRECISION / tolerance), 2 * _MOST_ROWS)
    # The other cores cost about four times as much for each pair.
    wanted = min(wanted if two_samples else wanted / 2, _MOST_BYTES / row_bytes)
    return min(max(int(wanted), _ROWS_HOWEVER_WIDE), total)


def draw_rows(n_rows: int, count: int, rng: np.random.Generator, ordered: bool) -> Indices:
    """A row from each of ``count`` equal strata; or, if order means nothing, any rows."""
    if not ordered:
        return np.sort(rng.choice(n_rows, count, replace=False))
    edges = np.arange(count + 1) * n_rows // count
    return rng.integers(edges[:-1], edges[1:])


def choose_subsample(problem: Problem, rng: np.random.Generator) -> list[Indices]:
    """The rows to keep of each input, and then of each sample's group codes."""
    sizes, size, n_samples = problem.sizes, subsample_size(problem), problem.discrepancy.n_samples
    ordered, paired = problem.options.order == "auto", problem.options.paired
    if n_samples == 2 and not paired:
        counts = [min(own, max(size // 2, size - other)) for own, other in (sizes, sizes[::-1])]
        rows = [draw_rows(n, count, rng, ordered) for n, count in zip(sizes, counts, strict=True)]
    else:
        rows = [draw_rows(sizes[0], size // 2 if paired else size, rng, ordered)] * len(sizes)
    return rows if problem.inputs.groups is None else rows + rows[:n_samples]


def _listen(
    blocks: Iterable[Floats], read: Read, rows: Indices, kept: dict[tuple[int, int], Floats]
) -> Iterator[Floats]:
    start, done, pieces = read.start, 0, []
    for block in blocks:
        upto = int(np.searchsorted(rows, start + len(block)))
        if upto > done:
            pieces.append(block[rows[done:upto] - start])
            if upto == len(rows):
                kept[read.source, int(rows[0])] = np.concatenate(pieces)
        start, done = start + len(block), upto
        yield block


def _with_taps(
    function: Callable[[Any, Any], Any], argument: tuple[Any, Sequence[Tap]], blocks: Any
) -> Summary:
    job, taps = argument
    kept: dict[tuple[int, int], Floats] = {}
    blocks = [list(lanes) for lanes in blocks]
    for part, lane, read, rows in taps:
        blocks[part][lane] = _listen(blocks[part][lane], read, rows, kept)
    summary = Summary() if job is None else function(job, blocks)
    for part, lane, read, rows in taps:
        if (read.source, int(rows[0])) not in kept:
            deque(blocks[part][lane], maxlen=0)
    return sum(
        (Summary.of({f"rows {s}": rows}, first) for (s, first), rows in kept.items()), summary
    )


def keeping(work: Work, keep: Sequence[Indices]) -> Work:
    """The same work, whose summary also holds these rows of each source."""
    free = [np.ones(len(rows), bool) for rows in keep]

    def taps(reads: Sequence[Sequence[Read]]) -> Iterator[Tap]:
        for part, lanes in enumerate(reads):
            for lane, read in enumerate(lanes):
                if read.source >= len(keep):
                    continue
                rows, unclaimed = keep[read.source], free[read.source]
                first, last = rows.searchsorted((read.start, read.stop))
                wanted = first + np.flatnonzero(unclaimed[first:last])
                unclaimed[wanted] = False
                for together in np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1):
                    if len(together):
                        yield part, lane, read, rows[together]

    function = partial(_with_taps, work.calls[0].function)
    calls = [Call(function, (c.argument, tuple(taps(c.reads))), *c[2:]) for c in work.calls]
    # A design may skip a row, such as the odd one out. The subsample must not depend on that.
    for source, rows in enumerate(keep):
        for row in rows[free[source]].tolist():
            reads = ((Read(source, row, row + 1),),)
            calls.append(Call(function, (None, tuple(taps(reads))), reads))
    return work._replace(calls=calls)
