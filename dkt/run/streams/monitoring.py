"""Turn batches into spaced blocks, as the reference's were, and hand them to a watch."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import Wrapper, end_to_end, select_rows
from dkt.data.source import DataOptions, Source
from dkt.inference.spacing import Spacing, choose_spacing
from dkt.inference.watching import Watch, WatchState
from dkt.kernels.distances import Floats
from dkt.run.options import check_choice, generator
from dkt.run.pilot import fetch
from dkt.run.streams.building import (
    held,
    key_for,
    pass_over,
    refuse,
    scatter_key,
    screen_of,
    survey,
)
from dkt.run.streams.digests import Bookmark, Digest
from dkt.run.streams.growing import look_at
from dkt.summaries.blocks import items_of, next_starts
from dkt.summaries.sketch_pass import blocks_of
from dkt.summaries.tally import BLOCK

_JITTER = 0.15  # a twentieth of a block's spread: it breaks ties, and drowns rounding
_ROWS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class FeedOptions(DataOptions):
    progress: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("progress", self.progress, (True, False))
        refuse(self, ("groups",), "a monitor, which takes rows in their order")


@dataclass(eq=False)
class Feed:
    """How far the rows have come."""

    partial: Floats
    """The sum of the blocks so far in the spaced sum that is under way."""
    waiting: Floats
    """Real rows, too few for a block, which go into the next batch's."""
    partial_start: tuple[int, int] = (0, 0)
    """Its first row, and that row's batch."""
    n_rows: int = 0
    n_batches: int = 0
    n_blocks: int = 0
    bookmark: Bookmark = field(default_factory=Bookmark)


def _checked_rows(source: Source, rows: NDArray[np.int64], options: FeedOptions) -> Floats:
    if not len(rows):
        return np.zeros((0, source.width))
    strips = [range(row, row + 1) for row in rows.tolist()]
    return fetch([source], [strips], [screen_of(source, options)])[0]


class Watcher:
    def __init__(
        self,
        reference: Digest,
        alpha: float,
        resumed: tuple[Spacing, Feed, WatchState] | None = None,
    ) -> None:
        self.reference, self.alpha = reference, alpha
        blocks = self._jittered(reference.tally.blocks, "reference")
        width = blocks.shape[1]
        self.spacing, self.feed, state = resumed or (
            choose_spacing(blocks),
            Feed(np.zeros(width), np.zeros((0, reference.schema.width))),
            WatchState.empty(width),
        )
        self.watch = Watch(self.spacing.of(blocks), alpha, self.spacing.share, state)

    def _jittered(self, blocks: Floats, purpose: str) -> Floats:
        noise = generator(self.reference.seed, purpose).standard_normal(blocks.shape, np.float32)
        return blocks + _JITTER * noise.astype(np.float64)

    def update(self, batch: Any, given: FeedOptions) -> None:
        schema = self.reference.schema
        options = schema.completed(given)
        self._add_batch(schema.open("the batch", batch, options).sources[0], options)

    def catch_up(self, store: Any, given: FeedOptions) -> None:
        schema, remedy = self.reference.schema, "Give it a monitor of its own, or use update."
        options = schema.completed(given)
        new, bookmark = look_at(store, schema, options, self.feed.bookmark, remedy)
        if new.n_rows:
            self._add_batch(new, options)
        self.feed.bookmark = bookmark

    def _add_batch(self, batch: Source, options: FeedOptions) -> None:
        """A bad value is refused before the state moves, unless the batch takes several passes."""
        feed, basis, source = self.feed, self.reference.basis, self._after_waiting(batch)
        key = scatter_key(self.reference.order, self.reference.seed, f"batch {feed.n_batches}")
        if key is None:
            skips = key_for(self.reference.seed, "stream skips")
            starts = next_starts(skips, feed.n_blocks, source.n_rows)
        else:
            starts = BLOCK * np.arange(source.n_rows // BLOCK)
        first_row, edges = feed.n_rows - len(feed.waiting), np.append(0, starts + BLOCK)
        spare = np.arange(edges[-1], source.n_rows)
        if key is not None:  # the last rows of a sorted batch are no fair draw from it
            spare = np.sort(np.random.default_rng(key).choice(source.n_rows, len(spare), False))
        waiting = _checked_rows(source, spare, options)
        for first in range(0, len(starts), _ROWS_AT_ONCE // BLOCK):
            some = starts[first : first + _ROWS_AT_ONCE // BLOCK]
            rows = range(edges[first], edges[first + len(some)])
            if key is None:
                part = select_rows(source, rows.start, rows.stop)
                way = pass_over(part, basis, options, runs=None, traced=items_of(some - rows.start))
            else:
                part = source
                way = pass_over(
                    part, basis, options, runs=None, drawn=rows, left_out=spare, key=key
                )
            blocks = blocks_of(survey(way, part, basis, options))
            blocks = self._jittered(blocks, f"block {feed.n_blocks}")
            self.watch.add(*self._spaced(blocks, first_row + some))
        feed.waiting = waiting
        feed.n_rows, feed.n_batches = feed.n_rows + batch.n_rows, feed.n_batches + 1

    def _after_waiting(self, batch: Source) -> Source:
        if not (count := len(self.feed.waiting)):
            return batch
        joined = Wrapper(end_to_end("", [held([self.feed.waiting], batch), batch]))
        joined.name = f"{batch.name}, counting from the {count} rows that waited before it,"
        return joined

    def _spaced(
        self, blocks: Floats, starts: NDArray[np.int64]
    ) -> tuple[Floats, NDArray[np.int64]]:
        """The spaced sums that these blocks complete, and where each starts and ends."""
        feed, (length, gap) = self.feed, self.spacing
        sums, marks = [], []
        for start in range(-(feed.n_blocks % (length + gap)), len(blocks), length + gap):
            if start >= 0:
                feed.partial = np.zeros(blocks.shape[1])
                feed.partial_start = (int(starts[start]), feed.n_batches)
            if (stop := start + length) > 0:
                feed.partial = feed.partial + blocks[max(start, 0) : stop].sum(axis=0)
            if 0 < stop <= len(blocks):
                sums.append(feed.partial)
                marks.append((*feed.partial_start, starts[stop - 1] + BLOCK - 1, feed.n_batches))
        feed.n_blocks += len(blocks)
        return np.array(sums), np.array(marks)
