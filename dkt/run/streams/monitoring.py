"""Turn batches into spaced blocks, as the reference's were, and hand them to a watch."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import select_rows
from dkt.data.source import DataOptions, Source
from dkt.inference.spacing import Spacing, choose_spacing
from dkt.inference.watching import Watch, WatchState
from dkt.kernels.distances import Floats
from dkt.run.options import check_choice, generator
from dkt.run.streams.building import held, refuse, screen_of, survey
from dkt.run.streams.digests import Bookmark, Digest, rows_of
from dkt.summaries.sketch_pass import blocks_of
from dkt.summaries.tally import BLOCK

_JITTER = 0.15  # a twentieth of a block's spread: it breaks ties, and drowns rounding
_ROWS_AT_ONCE = 2**21


@dataclass(frozen=True, eq=False)
class FeedOptions(DataOptions):
    progress: bool = False

    def __post_init__(self) -> None:
        check_choice("progress", self.progress, (True, False))
        refuse(self, ("groups",), "a monitor, which takes rows in their order")


@dataclass(eq=False)
class Feed:
    """How far the rows have come."""

    partial: Floats
    """The sum of the blocks so far in the spaced sum that is under way."""
    partial_start: tuple[int, int] = (0, 0)
    """Its first row, and that row's batch."""
    n_rows: int = 0
    n_batches: int = 0
    n_blocks: int = 0
    bookmark: Bookmark = field(default_factory=Bookmark)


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
            Feed(np.zeros(width)),
            WatchState.empty(width),
        )
        self.watch = Watch(self.spacing.of(blocks), alpha, self.spacing.share, state)
        self._waiting: list[Floats] = []

    def _jittered(self, blocks: Floats, purpose: str) -> Floats:
        noise = generator(self.reference.seed, purpose).standard_normal(blocks.shape, np.float32)
        return blocks + _JITTER * noise.astype(np.float64)

    def _open(self, name: str, data: Any, given: FeedOptions) -> tuple[Source, FeedOptions]:
        options = self.reference.schema.completed(given)
        return self.reference.schema.open(name, data, options).sources[0], options

    def update(self, batch: Any, given: FeedOptions) -> None:
        self._add_batch(*self._open("the batch", batch, given))

    def _add_batch(self, source: Source, options: FeedOptions) -> None:
        """Fewer rows than a block wait for more. Rows after the last whole block are skipped,
        since they could be carried over only as a sum that gives them away."""
        feed, end = self.feed, self.feed.n_rows + source.n_rows
        if source.n_rows < BLOCK:
            rows = rows_of(source, range(source.n_rows))
            screen_of(source, options).check(rows, range(len(rows)))
            self._waiting.append(rows)
            source = held(self._waiting, source)
        if source.n_rows >= BLOCK:
            self._take(source, end - source.n_rows, options)
            self._waiting = []
        feed.n_rows, feed.n_batches = end, feed.n_batches + 1

    def catch_up(self, store: Any, given: FeedOptions) -> None:
        """Rows after the last whole block stay in the store until it is whole."""
        source, options = self._open("x", store, given)
        new = self.feed.bookmark.unread(source, "Give it a monitor of its own, or use update.")
        if count := new.n_rows // BLOCK * BLOCK:
            bookmark = Bookmark.at_end(select_rows(source, 0, self.feed.bookmark.n_rows + count))
            self._add_batch(select_rows(new, 0, count), options)
            self.feed.bookmark = bookmark

    def _take(self, source: Source, first_row: int, options: FeedOptions) -> None:
        """A bad value is refused before the state moves, unless the batch takes several passes."""
        for start in range(0, source.n_rows - BLOCK + 1, _ROWS_AT_ONCE):
            part = select_rows(source, start, min(start + _ROWS_AT_ONCE, source.n_rows))
            traced = range(part.n_rows // BLOCK * BLOCK)
            summary = survey(part, self.reference.basis, options, runs=None, traced=traced)
            blocks = self._jittered(blocks_of(summary), f"block {self.feed.n_blocks}")
            self.watch.add(*self._spaced(blocks, first_row + start))

    def _spaced(self, blocks: Floats, first_row: int) -> tuple[Floats, NDArray[np.int64]]:
        """The spaced sums that these blocks complete, and where each starts and ends."""
        feed, (length, gap) = self.feed, self.spacing
        sums, marks = [], []
        for start in range(-(feed.n_blocks % (length + gap)), len(blocks), length + gap):
            if start >= 0:
                feed.partial = np.zeros(blocks.shape[1])
                feed.partial_start = (first_row + BLOCK * start, feed.n_batches)
            if (stop := start + length) > 0:
                feed.partial = feed.partial + blocks[max(start, 0) : stop].sum(axis=0)
            if 0 < stop <= len(blocks):
                sums.append(feed.partial)
                marks.append((*feed.partial_start, first_row + BLOCK * stop - 1, feed.n_batches))
        feed.n_blocks += len(blocks)
        return np.array(sums), np.array(marks)
