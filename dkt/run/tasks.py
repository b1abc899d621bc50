"""Cut a pass into tasks that follow the chunks of its inputs."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from math import lcm
from typing import Any, NamedTuple

from dkt.data.source import Inputs, Source
from dkt.discrepancies.items import Stream
from dkt.summaries.passes import Job, Pass

_MB = 2**20
_PARTS = 16  # tasks for each stream, where its size allows
_ROW_COST = 256  # the work on a row, however narrow, in bytes' worth of reading
_MOST_TASKS = 8_000  # for each stream: the graph stays small, and round numbers of threads fill up


class Read(NamedTuple):
    source: int
    start: int
    stop: int


class Call(NamedTuple):
    """One task: an argument, and for each of its parts the rows of each lane."""

    argument: Any
    reads: tuple[tuple[Read, ...], ...]
    scratch: int = 0
    """The bytes that it holds, beside those of its readers."""


class Work(NamedTuple):
    """The sum of ``function(argument, blocks)`` over some calls."""

    name: str
    """What the tasks are called on the dashboard and beside the progress bar."""
    function: Callable[[Any, Any], Any]
    calls: Sequence[Call]
    sources: Sequence[Source]


def all_sources(inputs: Inputs) -> tuple[Source, ...]:
    """The sources that lanes refer to: the inputs, then the codes of any groups."""
    return (*inputs.sources, *(inputs.groups.codes if inputs.groups else ()))


def chunk_rows(source: Source) -> int:
    return -(-source.n_rows // len(source.cuts()))


def is_fed(source: Source) -> bool:
    """Whether other tasks compute its rows, so that a task holds all of its own at once."""
    return bool(source.rows(0, 1).inputs)


def _items_per_task(stream: Stream, sources: Sequence[Source], chunk: int, parts: int) -> int:
    lanes = [(sources[lane.source], lane.n_rows / stream.n_items) for lane in stream.lanes]
    cost = sum((source.width * source.itemsize + _ROW_COST) * rows for source, rows in lanes)
    size = min(max(cost * stream.n_items / parts, 64 * _MB / parts), 512 * _MB)
    if any(is_fed(source) for source, _ in lanes):
        return max(int(min(size, 64 * _MB) / cost), chunk)
    # A chunk that two tasks share is read twice, so a task takes several where there are enough.
    several = min(4 * chunk, 2 * stream.n_items // parts)
    return max(int(size / cost), chunk, several, -(-stream.n_items // _MOST_TASKS))


def _divide(
    sources: Sequence[Source], parts: int, stream: Stream, anchor: int, end: int
) -> list[int]:
    """Boundaries on the anchor's grid, at the start of a chunk or just after it."""
    lane = max(stream.lanes, key=lambda lane: chunk_rows(sources[lane.source]) / lane.n_rows)
    cuts, per_item = sources[lane.source].cuts(), lane.n_rows / stream.n_items
    chunk = int(chunk_rows(sources[lane.source]) / per_item) or 1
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


def _reads(survey: Pass, job: Job) -> tuple[tuple[Read, ...], ...]:
    streams = [survey.streams[stretch.stream] for stretch in job]
    return tuple(
        tuple(Read(lane.source, *stream.rows(lane, start, stop)) for lane in stream.all_lanes)
        for stream, (_, start, stop) in zip(streams, job, strict=True)
    )


def parts_for(options: Any) -> int:
    """A checkpoint is saved between waves of tasks, so it needs enough tasks to fill each wave."""
    return _PARTS if getattr(options, "checkpoint", None) is None else 8 * _PARTS


def calls_of(survey: Pass, sources: Sequence[Source], parts: int = _PARTS) -> list[Call]:
    items = min(survey.items_held, 2 * sum(stream.n_items for stream in survey.streams))
    jobs, scratch = survey.jobs(partial(_divide, sources, parts)), 4 * items * survey.item_width
    return [Call(job, _reads(survey, job), scratch) for job in jobs]
