"""Turn batches into spaced blocks, as the reference's were, and hand them to a watch."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import Wrapper, end_to_end, select_rows
from dkt.data.opening import open_like
from dkt.data.source import Source
from dkt.engine.layout import generator
from dkt.engine.pilot import fetch
from dkt.errors import InputError
from dkt.inference.spacing import Spacing, choose_spacing
from dkt.inference.watching import Watch, WatchState
from dkt.kernels.distances import Floats
from dkt.options import Options
from dkt.questions.sketches.blocks import items_of, next_starts
from dkt.questions.sketches.building import blocks_of, held, key_for, lay_out, problem_of
from dkt.questions.sketches.formats import sketch_from, sketch_record
from dkt.questions.sketches.growing import look_at
from dkt.questions.sketches.reference import Bookmark, Reference
from dkt.store.container import Record
from dkt.summaries.grouping import BLOCK, Blocks
from dkt.summaries.summary import Summary

MONITOR = "monitor"

_JITTER = 0.15  # a twentieth of a block's spread: it breaks ties, and drowns rounding
_ROWS_AT_ONCE = 2**20
_LONGEST_WAIT = 4096  # rows, for an alarm at a change that every block shows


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


def _checked_rows(source: Source, rows: NDArray[np.int64], options: Options) -> Floats:
    if not len(rows):
        return np.zeros((0, source.width))
    strips = [range(row, row + 1) for row in rows.tolist()]
    return fetch(source, strips, *problem_of(source, options).screens())


class Watcher:
    def __init__(
        self,
        reference: Reference,
        alpha: float,
        resumed: tuple[Spacing, Feed, WatchState] | None = None,
    ) -> None:
        self.reference, self.alpha = reference, alpha
        blocks = self._jittered(reference.blocks, "reference")
        width = blocks.shape[1]
        self.spacing, self.feed, state = resumed or (
            choose_spacing(blocks),
            Feed(np.zeros(width), np.zeros((0, reference.schema.width))),
            WatchState.empty(width),
        )
        self.watch = Watch(self.spacing.of(blocks), alpha, self.spacing.share, state)
        if not resumed:
            self._require_sight()

    def _require_sight(self) -> None:
        rows = self.watch.soonest() * sum(self.spacing) * BLOCK
        if rows <= _LONGEST_WAIT:
            return
        cause, remedy = "is too short", "Make the sketch from more rows, or raise alpha."
        if self.spacing.gap:
            cause = "has rows that depend on each other for too long"
            remedy = (
                "Sketch it by periods, such as by='date' or a number of rows; or with "
                "order='independent', if the rows are only sorted."
            )
        wait = f"need {rows:,.0f} rows" if np.isfinite(rows) else "never be able"
        raise InputError(
            f"The reference {cause}: at alpha={self.alpha:g} a monitor would {wait} to see even a "
            f"gross change. {remedy}"
        )

    def _jittered(self, blocks: Floats, purpose: str) -> Floats:
        noise = generator(self.reference.seed, purpose).standard_normal(blocks.shape, np.float32)
        return blocks + _JITTER * noise.astype(np.float64)

    def update(self, batch: Any, given: Options) -> None:
        schema = self.reference.schema
        options = schema.completed(given)
        self._add_batch(open_like(schema, "the batch", batch, options).sources[0], options)

    def catch_up(self, store: Any, given: Options) -> None:
        schema, remedy = self.reference.schema, "Give it a monitor of its own, or use update."
        options = schema.completed(given)
        new, bookmark = look_at(store, schema, options, self.feed.bookmark, remedy)
        if new.n_rows:
            self._add_batch(new, options)
        self.feed.bookmark = bookmark

    def _add_batch(self, batch: Source, options: Options) -> None:
        """A bad value is refused before the state moves, unless the batch takes several passes."""
        feed, like, source = self.feed, self.reference, self._after_waiting(batch)
        key = None if like.order == "auto" else key_for(like.seed, f"batch {feed.n_batches}")
        if key is None:
            skips = key_for(like.seed, "stream skips")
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
                part, left_out = select_rows(source, rows.start, rows.stop), spare[:0]
                chosen = Blocks(items_of(some - rows.start))
            else:
                part, left_out = source, spare
                chosen = Blocks(np.array(rows), key, source.n_rows - len(spare))
            blocks = blocks_of(
                lay_out(problem_of(part, options), like, None, 1, chosen, left_out), like
            )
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


def monitor_record(watcher: Watcher) -> Record:
    """Its reference, without the runs, and its own state. docs/formats.md describes it."""
    _, attributes, arrays, _ = sketch_record(watcher.reference, Summary())
    feed, (plain, watched) = watcher.feed, watcher.watch.state.stored()
    attributes["monitor"] = {
        "alpha": watcher.alpha,
        "spacing": watcher.spacing._asdict(),
        "n_rows": feed.n_rows,
        "n_batches": feed.n_batches,
        "n_blocks": feed.n_blocks,
        "partial_start": feed.partial_start,
        "bookmark": feed.bookmark._asdict(),
        **plain,
    }
    fed = {"monitor_partial": feed.partial, "monitor_waiting": feed.waiting}
    return Record(MONITOR, attributes, arrays | watched | fed)


def monitor_from(record: Record) -> Watcher:
    held, arrays = record.attributes["monitor"], record.arrays
    feed = Feed(
        arrays["monitor_partial"],
        arrays["monitor_waiting"],
        tuple(held["partial_start"]),
        held["n_rows"],
        held["n_batches"],
        held["n_blocks"],
        Bookmark(**held["bookmark"]),
    )
    state = WatchState.restored(held, arrays)
    return Watcher(sketch_from(record), held["alpha"], (Spacing(**held["spacing"]), feed, state))
