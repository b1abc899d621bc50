"""A small seeded sample of strips, chosen by global row index, that fixes scales and kernels."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from dkt.data.scanning import stretches
from dkt.data.source import Source
from dkt.discrepancies.items import Cursor, Screen
from dkt.execute import execute
from dkt.execute.work import Call, Read, Work
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Indices
from dkt.summaries.summary import Summary

Strips = list[list[range]]
"""Of each input."""

ROWS = 2048
_FEWEST_ROWS = 160
_NUMBERS = 2**23
_WINDOW_BYTES = 2**22
_MOST_WINDOWS = 64
_MISSED = 0.02  # the share of the rows whose cells the windows need not meet


def _strip_count(sources: Sequence[Source]) -> int:
    """Each strip costs a chunk. That is nothing for a tiny store or a huge one."""
    size = sum(4 * source.n_rows * source.width for source in sources)
    return 64 if size <= 2**25 else min(max(size // 2**29, 8), 64)


def _strips(n_rows: int, wanted: int, count: int, phases: Floats) -> list[range]:
    """About ``wanted`` rows, in a strip from each of ``count`` equal parts."""
    if wanted >= n_rows:
        return [range(n_rows)]
    count = min(count, wanted)
    length, part = wanted // count, n_rows / count
    starts = [int(i * part + phase * (part - length)) for i, phase in enumerate(phases[:count])]
    return [range(start, start + length) for start in starts]


def choose_strips(
    sources: Sequence[Source],
    rng: np.random.Generator,
    *,
    pooled: bool,
    whole: bool = False,
    most: int = ROWS,
    landmarks: int = 0,
) -> list[list[range]]:
    """Pooled samples give rows in proportion to their size. Otherwise all give the same rows."""
    sizes, count = [source.n_rows for source in sources], _strip_count(sources)
    rows = min(max(_NUMBERS // max(source.width for source in sources), _FEWEST_ROWS), most)
    rows = max(rows, landmarks + count)  # each strip is rounded down
    if not pooled:
        count = max(_strip_count(sources[:1]) // 2, 8)  # the same whether or not a score is stored
        strips = _strips(sizes[0], sizes[0] if whole else rows, count, rng.random(count))
        return [strips] * len(sources)
    shares = [size / sum(sizes) for size in sizes]
    return [
        _strips(size, max(round(share * rows), 1), max(round(share * count), 1), rng.random(count))
        for size, share in zip(sizes, shares, strict=True)
    ]


def spread_out(
    sources: Sequence[Source],
    strips: Sequence[Sequence[range]],
    rows: Sequence[Indices],
    cells: Sequence[Indices],
    times: int = 1,
) -> list[list[range]]:
    """``times`` the rows, from every season: some ``rows`` of each sample lie in these ``cells``.

    Each strip is widened to a window, and windows are added until they meet nearly every cell.
    """
    row_bytes = 4 * sum(source.width for source in sources) // len(rows)
    sizes = [source.n_rows for source in sources[: len(rows)]]
    counts = [min(-(-n * row_bytes // _WINDOW_BYTES), n, 1024) for n in sizes]
    firsts, met = np.cumsum([0, *counts]), np.zeros((sum(counts), np.concatenate(cells).max() + 1))
    chosen = np.zeros(len(met), bool)
    for i, n in enumerate(sizes):
        np.add.at(met, (firsts[i] + rows[i] * counts[i] // n, cells[i]), 1)
        chosen[[firsts[i] + strip.start * counts[i] // n for strip in strips[i]]] = True
    while chosen.sum() < _MOST_WINDOWS:
        missed = met.sum(axis=0) * ~met[chosen].any(axis=0)
        if missed.sum() <= _MISSED * met.sum():
            break
        chosen[((met > 0) @ missed).argmax()] = True
    found = []
    for i, n in enumerate(sizes):
        parts, wanted = (
            np.flatnonzero(chosen[firsts[i] : firsts[i + 1]]),
            times * sum(map(len, strips[i])),
        )
        length = -(-wanted // len(parts))
        span = min(n // counts[i], max(_WINDOW_BYTES // row_bytes, length))
        own = [_stepped(part * n // counts[i], span, min(length, span)) for part in parts.tolist()]
        found.append(own if wanted < n else [range(n)])
    return found * (len(sources) // len(rows))


def _stepped(start: int, span: int, length: int) -> range:
    """Rows across a span, by a step that keeps time with no day, week or year."""
    step = -(-span // length)
    while math.gcd(step, 2 * 3 * 5 * 7 * 73) > 1 and step > 11:
        step += 1
    return range(start, start + (span - 1) // step * step + 1, step)


def _pick(
    argument: tuple[int, list[NDArray[np.int64]], Screen],
    blocks: Sequence[Sequence[Iterable[Floats]]],
) -> Summary:
    source, numbers, screen = argument
    pieces = []
    for rows, (lane,) in zip(numbers, blocks, strict=True):
        pieces += [piece for _, piece in Cursor(lane, rows[0]).pieces(rows)]
    screen.check(picked := np.concatenate(pieces), np.concatenate(numbers))
    return Summary.of({f"rows {source}": picked}, numbers[0][0])


def picks(index: int, source: Source, strips: Sequence[range], screen: Screen) -> list[Call]:
    """The calls that take some strips of one source. Those that start in one chunk share a read."""
    cuts = (0,) if source.in_memory and source.n_rows * source.width < 2**20 else source.cuts()
    numbers = [
        np.concatenate([np.arange(strip.start, strip.stop, strip.step) for strip in together])
        for _, together in groupby(strips, lambda strip: bisect_right(cuts, strip.start))
    ]
    return [
        Call(
            _pick,
            (index, some, screen),
            tuple((Read(index, int(r[0]), int(r[-1]) + 1),) for r in some),
        )
        for some in ([numbers] if source.in_memory else [[rows] for rows in numbers])
    ]


def rows_in(summary: Summary) -> list[Floats]:
    """The rows that were taken of each source that gave any, in stored order."""
    names = sorted((n for n in summary.names if n.startswith("rows ")), key=lambda n: int(n[5:]))
    return [np.concatenate(summary.pieces(name)) for name in names]


def lazily(sources: Sequence[Source]) -> list[Source]:
    """For `picks`, which then makes no row of a table that it does not take."""
    return [source.by_column() or source for source in sources]


def pilot_work(
    sources: Sequence[Source], strips: Sequence[Sequence[range]], screens: Sequence[Screen]
) -> Work:
    each = enumerate(zip(sources, strips, screens, strict=True))
    return Work(
        "pilot", [call for index, own in each for call in picks(index, *own)], lazily(sources)
    )


def fetch(source: Source, strips: Sequence[range], screen: Screen | None = None) -> Floats:
    """Bring some rows here. Without a screen, it is for a pass to refuse bad values."""
    screen = screen or Screen(source.name, policy="replace")
    return rows_in(execute(pilot_work([source], [strips], [screen]), light=True))[0]


def rows_at(source: Source, rows: Indices) -> Floats:
    """Some scattered rows, in ascending order. All between them are read."""
    parts = (rows[(rows >= start) & (rows < stop)] for start, stop in stretches(source))
    screen = Screen(source.name, policy="replace")
    calls = [
        Call(_pick, (0, [own], screen), ((Read(0, int(own[0]), int(own[-1]) + 1),),))
        for own in parts
        if len(own)
    ]
    return rows_in(execute(Work("pilot", calls, [source]), light=True))[0]
