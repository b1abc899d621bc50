"""A small seeded sample of strips, chosen by global row index, that fixes scales and kernels."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from dkt.data.source import Source
from dkt.discrepancies.items import Cursor, Screen
from dkt.kernels.distances import Floats
from dkt.run.execute import Executor, execute
from dkt.run.tasks import Call, Read, Work
from dkt.summaries.sums import Parts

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
    argument: tuple[int, NDArray[np.int64], Screen], blocks: Sequence[Sequence[Iterable[Floats]]]
) -> Parts:
    source, rows, screen = argument
    picked = np.concatenate([piece for _, piece in Cursor(blocks[0][0], rows[0]).pieces(rows)])
    screen.check(picked, rows)
    return Parts({(source, int(rows[0])): picked})


def fetch(
    sources: Sequence[Source],
    strips: Sequence[Sequence[range]],
    screens: Sequence[Screen],
    run: Executor = execute,
) -> list[Floats]:
    """Bring some strips of each source here. Those that start in one chunk share a read."""
    calls = []
    for index, (source, screen) in enumerate(zip(sources, screens, strict=True)):
        cuts = (0,) if source.in_memory and source.n_rows * source.width < 2**20 else source.cuts()
        for _, together in groupby(strips[index], lambda s, c=cuts: bisect_right(c, s.start)):  # type: ignore[misc]
            rows = np.concatenate([np.arange(strip.start, strip.stop) for strip in together])
            read = Read(index, int(rows[0]), int(rows[-1]) + 1)
            calls.append(Call((index, rows, screen), ((read,),)))
    parts = run(Work("pilot", _pick, calls, sources), light=True).arrays
    return [
        np.concatenate([parts[key] for key in sorted(parts) if key[0] == index])
        for index in range(len(sources))
    ]
