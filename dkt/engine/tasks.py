"""Cut a pass into tasks that follow the chunks of its inputs."""

from bisect import bisect_left
from collections.abc import Sequence
from math import lcm

from dkt.data.source import Source
from dkt.discrepancies.items import Stream

_MB = 2**20
_ROW_COST = 256  # the work on a row, however narrow, in bytes' worth of reading
_MOST_TASKS = 8_000  # for each stream: the graph stays small, and round numbers of threads fill up


def _items_per_task(stream: Stream, sources: Sequence[Source], chunk: int, parts: int) -> int:
    lanes = [(sources[lane.source], lane.n_rows / stream.n_items) for lane in stream.lanes]
    cost = sum((source.width * source.itemsize + _ROW_COST) * rows for source, rows in lanes)
    size = min(max(cost * stream.n_items / parts, 64 * _MB / parts), 512 * _MB)
    if any(source.is_fed for source, _ in lanes):
        return max(int(min(size, 64 * _MB) / cost), chunk)
    # A chunk that two tasks share is read twice, so a task takes several where there are enough.
    several = min(4 * chunk, 2 * stream.n_items // parts)
    return max(int(size / cost), chunk, several, -(-stream.n_items // _MOST_TASKS))


def divide(
    sources: Sequence[Source], parts: int, stream: Stream, anchor: int, end: int
) -> list[int]:
    """Boundaries on the anchor's grid, at the start of a chunk or just after it.

    There are about ``parts`` tasks, where the stream's size allows.
    """
    lane = max(stream.lanes, key=lambda lane: sources[lane.source].chunk_rows / lane.n_rows)
    cuts, per_item = sources[lane.source].cuts(), lane.n_rows / stream.n_items
    chunk = int(sources[lane.source].chunk_rows / per_item) or 1
    step = _items_per_task(stream, sources, chunk, parts)
    if isinstance(cuts, range) and (period := lcm(cuts.step, anchor)) <= step:
        # Where both grids meet, no chunk is fetched twice.
        step = period * max(round(step / period), -(-stream.n_items // (_MOST_TASKS * period)))
    boundaries = [0]
    for target in range(step, end, step):
        at = bisect_left(cuts, stream.row(lane, max(target - anchor, 0)) + 1)
        if at < len(cuts):
            boundary = -(-int((cuts[at] - lane.first) / per_item) // anchor) * anchor
            if boundaries[-1] < boundary < end:
                boundaries.append(boundary)
    return boundaries
