"""A small seeded sample of strips, chosen by global row index, that fixes scales and kernels."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from dkt.data.source import Source
from dkt.discrepancies.items import Cursor, Screen
from dkt.execute import execute
from dkt.execute.work import Call, Read, Work
from dkt.kernels.distances import Floats
from dkt.summaries.summary import Summary

ROWS = 2048
_FEWEST_ROWS = 160
_NUMBERS = 2**23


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
        np.concatenate([np.arange(strip.start, strip.stop) for strip in together])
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


def pilot_work(
    sources: Sequence[Source], strips: Sequence[Sequence[range]], screens: Sequence[Screen]
) -> Work:
    each = enumerate(zip(sources, strips, screens, strict=True))
    return Work("pilot", [call for index, own in each for call in picks(index, *own)], sources)


def fetch(source: Source, strips: Sequence[range], screen: Screen | None = None) -> Floats:
    """Bring some rows here. Without a screen, it is for a pass to refuse bad values."""
    screen = screen or Screen(source.name, policy="replace")
    return rows_in(execute(pilot_work([source], [strips], [screen]), light=True))[0]
