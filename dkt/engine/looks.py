"""Read in an order that lets a test look at its sums on the way. It all follows from metadata.

Each stream is cut into pieces of whole chunks. A look has a piece drawn from each of some equal
parts of it, and a later look has those too. The pass itself is the usual one: a job that lies in
a drawn piece also hands in its total, as that piece's sums.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dkt.data.excerpts import Excerpt, Spans, dates_in
from dkt.data.scanning import stretches
from dkt.data.source import Source
from dkt.discrepancies.items import Stream
from dkt.engine.layout import Layout
from dkt.engine.problem import Problem
from dkt.engine.subsample import draw_rows, keeping
from dkt.execute.work import Call, Work
from dkt.inference.dependence import FEW
from dkt.inference.runs import run_starts
from dkt.kernels.distances import TILE_ROWS
from dkt.passes.base import Job
from dkt.passes.channels import ChannelPass
from dkt.summaries.grouping import Grouping, Indices
from dkt.summaries.summary import Summary

SHARE = 0.05
"""Of alpha, that each early look spends."""

_MOST_PIECES = 1024
_SECOND = 8  # the second look has one piece in so many
_SPARE_SIGNS = 5  # beyond the fewest that could reject, so that few resamples repeat the observed


class Look(NamedTuple):
    """For each stream, the items that it has, in as many spans as the look has signs."""

    spans: tuple[Spans, ...]
    slots: tuple[Indices | None, ...]
    """Which of the stream's drawn pieces those are. None if it has too few, and is read whole."""
    unseen: float
    """Unusual pieces that make up this share of a stream are all missed with chance alpha."""

    @property
    def n_signs(self) -> int:
        return len(self.spans[0])


def _between(edges: Indices) -> Spans:
    return np.column_stack([edges[:-1], edges[1:]])


def _pieces(sources: Sequence[Source], streams: Sequence[Stream]) -> Spans:
    """For streams that go together. They follow the input with the longest chunks."""
    n_items = streams[0].n_items
    lanes = (sources[lane.source] for stream in streams for lane in stream.lanes)
    length = max(-(-n_items // _MOST_PIECES), TILE_ROWS)
    if not (stored := [own for own in lanes if not own.in_memory]):
        return _between(np.append(np.arange(0, n_items, length), n_items))
    source = max(stored, key=lambda own: own.chunk_rows)
    spans = np.array(stretches(source, length * source.width * source.itemsize))
    return spans[spans[:, 0] < n_items].clip(max=n_items)


def _unseen(count: int, totals: Sequence[int], alpha: float) -> float:
    """A draw from each part misses k pieces with chance at most ``(1 - count / total)^k``."""
    drawn = (total for total in totals if 2 * count <= total)
    return max((math.log(alpha) / (n * math.log1p(-count / n)) for n in drawn), default=0.0)


def unseen_effect(problem: Problem, share: float) -> float:
    """The most effect size that so large a share of the rows can make on its own."""
    discrepancy = problem.discrepancy
    return math.inf if math.isinf(discrepancy.largest) else 2**discrepancy.n_spaces * share**2


def fewest_signs(alpha: float) -> int:
    """With which a look is made."""
    return max(FEW, math.ceil(-math.log2(alpha * SHARE)) + _SPARE_SIGNS)


def _counts(layout: Layout, totals: Sequence[int]) -> list[int]:
    """Of the pieces in each look. None is made that would read over half of the rows."""
    problem, sizes = layout.problem, [stream.n_items for stream in layout.way.streams]
    alpha, tolerance = float(problem.options.alpha), problem.options.tolerance or 0
    first, most = fewest_signs(alpha), min(max(totals) // 2, layout.design.runs, *sizes)
    if min(layout.way.slots) < first:
        return []
    enough = (
        count
        for count in range(first, most + 1)
        if unseen_effect(problem, _unseen(count, totals, alpha)) <= tolerance
    )
    second = min(max(2 * first, -(-max(totals) // _SECOND), next(enough, 0)), most)

    def saves(count: int) -> bool:
        shares = [count / total if 2 * count <= total else 1 for total in totals]
        return count <= most and bool(np.average(shares, weights=sizes) <= 0.5)

    return list(filter(saves, [first, second] if second >= 1.5 * first else [first]))


def _drawn(
    pieces: Spans, counts: Sequence[int], rng: np.random.Generator
) -> tuple[Spans, list[Indices | None]]:
    """The pieces of the last look that draws any, and which of them each look has."""
    drawing = [count for count in counts if 2 * count <= len(pieces)]
    slots: list[Indices | None] = [None] * (len(counts) - len(drawing))
    if not drawing:
        return pieces[:0], slots
    pieces, some = pieces[draw_rows(len(pieces), drawing[-1], rng, True)], np.arange(drawing[-1])
    for count in reversed(drawing):
        slots.insert(0, some := some[draw_rows(len(some), count, rng, True)])
    return pieces, slots


def _with_total(
    function: Callable[[Any, Any], Summary], argument: tuple[Job, int], blocks: Any
) -> Summary:
    job, slot = argument
    summary = function(job, blocks)
    if slot < 0:
        return summary
    totals = {
        f"{name} in pieces of {job[0].stream}": sum(a.sum(axis=0) for a in summary.pieces(name))
        for name in summary.names
    }
    return summary + Summary.of({name: np.array([own]) for name, own in totals.items()}, slot)


@dataclass(frozen=True, eq=False)
class Schedule:
    """The early looks of one pass, and the waves of work that lead to each and to the end."""

    layout: Layout
    looks: Sequence[Look]
    pieces: Sequence[Spans]
    """For each stream, those that any look draws."""

    @classmethod
    def of(cls, layout: Layout, rng: np.random.Generator) -> "Schedule":
        """It has no looks if the inputs have too few chunks."""
        streams, options = layout.way.streams, layout.problem.options
        teams = [streams] if options.paired else [[stream] for stream in streams]
        copies, every = len(teams[0]), [_pieces(layout.sources, team) for team in teams]
        totals = [len(own) for own in every] * copies
        if layout.resampling != "wild" or not (counts := _counts(layout, totals)):
            return cls(layout, (), ())
        pieces, slots = zip(*[_drawn(own, counts, rng) for own in every] * copies, strict=True)
        looks = []
        for count, *chosen in zip(counts, *slots, strict=True):
            spans = (
                _between(np.arange(count + 1) * stream.n_items // count)
                if some is None
                else own[some]
                for stream, own, some in zip(streams, pieces, chosen, strict=True)
            )
            looks.append(Look(tuple(spans), tuple(chosen), _unseen(count, totals, options.alpha)))
        usual = layout.dividing

        def divider(stream: Stream, _: int, end: int) -> list[int]:
            # At the very edges of chunks, so that none is read twice.
            own = next(own for each, own in zip(streams, pieces, strict=True) if each is stream)
            return sorted({*usual(stream, 1, end), *own.ravel().tolist()} - {end})

        return cls(replace(layout, divider=divider), looks, pieces)

    def _place(self, job: Job) -> tuple[int, int]:
        """The first look that has a job, or else the number of looks; and its piece, or -1."""
        ((stream, start, _),) = job
        spans = self.pieces[stream]
        slot = int(spans[:, 0].searchsorted(start, "right")) - 1
        slot = slot if slot >= 0 and start < spans[slot, 1] else -1
        has = [(own := look.slots[stream]) is None or slot in own for look in self.looks]
        return [*has, True].index(True), slot

    def waves(self, work: Work, keep: Sequence[Indices]) -> Iterator[tuple[Work, list[Indices]]]:
        """For each look and then for the end: the further work, and the rows kept by then."""
        function = partial(_with_total, work.calls[0].function)
        places = [self._place(call.argument) for call in work.calls]
        kept = [np.zeros(len(rows), bool) for rows in keep]
        for number, look in enumerate([*self.looks, None]):
            calls = [
                Call(function, (call.argument, slot), *call[2:])
                for call, (first, slot) in zip(work.calls, places, strict=True)
                if first == number
            ]
            before, kept = kept, [np.ones(len(rows), bool) for rows in keep]
            if look is not None:
                spans = (own.ravel() for own in self.rows_of(look))
                each = zip(spans, keep, strict=False)
                kept = [own.searchsorted(rows, "right") % 2 == 1 for own, rows in each]
            new = [rows[now & ~old] for rows, now, old in zip(keep, kept, before, strict=True)]
            name = f"{work.name} look {number + 1}"
            yield (
                keeping(work._replace(name=name, calls=calls), new),
                [rows[now] for rows, now in zip(keep, kept, strict=True)],
            )

    def rows_of(self, look: Look) -> list[Spans]:
        """For each input, and then for any group codes, which go with the inputs in turn."""
        problem = self.layout.problem
        found: list[list[Spans]] = [[] for _ in problem.sources]
        for stream, spans in zip(self.layout.way.streams, look.spans, strict=True):
            for lane in stream.lanes:
                found[lane.source].append(lane.first + spans)
        return [np.vstack(own) for own in found + found[: len(problem.beside)]]

    def excerpts(self, look: Look) -> list[Excerpt]:
        problem = self.layout.problem
        return list(map(Excerpt, (*problem.sources, *problem.beside), self.rows_of(look)))

    def part(self, look: Look) -> Layout:
        """What a look has read, as a problem of its own whose groups are its pieces."""
        layout, excerpts, inputs = self.layout, self.excerpts(look), self.layout.problem.inputs
        sources, codes = excerpts[: len(inputs.sources)], excerpts[len(inputs.sources) :]
        read = max(own.n_rows / own.inner.n_rows for own in sources)
        inputs = inputs._replace(
            sources=tuple(sources),
            groups=inputs.groups and inputs.groups._replace(codes=tuple(codes)),
            memory=inputs.memory and math.ceil(inputs.memory * read),
            chains=None,
            dates=tuple(
                dates and partial(dates_in, dates, own.spans)
                for dates, own in zip(inputs.dates, sources, strict=False)
            ),
        )
        streams = (problem := replace(layout.problem, inputs=inputs)).streams()
        groupings = tuple(Grouping.even(stream.n_items, look.n_signs) for stream in streams)
        way = ChannelPass(streams, layout.way.item_width, groupings)
        return replace(layout, problem=problem, way=way, sources=(), divider=None)

    def by_piece(self, look: Look, summary: Summary, names: Sequence[str]) -> Summary:
        """The summary of a look's `part`. A stream that is read whole gives its own groups."""
        ends = np.cumsum([0, *self.layout.way.slots])

        def sums(name: str, stream: int) -> Any:
            if (slots := look.slots[stream]) is not None:
                return summary[f"{name} in pieces of {stream}"][slots]
            own = slice(ends[stream], ends[stream + 1])
            groups = summary[name][own][summary["counts"][own] > 0]
            found = np.zeros((look.n_signs, *groups.shape[1:]), groups.dtype)
            found[: len(groups)] = np.add.reduceat(groups, run_starts(len(groups), look.n_signs))
            return found

        streams = range(len(look.spans))
        return Summary.of({n: np.concatenate([sums(n, s) for s in streams]) for n in names})
