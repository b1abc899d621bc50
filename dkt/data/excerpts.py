"""Some ranges of an input's rows, end to end, as a source of their own."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import Wrapper, chain
from dkt.data.source import Dates, Labelling, Rows, Source, overlaps

Spans = NDArray[np.int64]
"""Ranges x 2: the start and the stop of each, in ascending order."""


class Excerpt(Wrapper):
    def __init__(self, inner: Source, spans: Spans) -> None:
        super().__init__(inner)
        self.spans, self.edges = spans, np.append(0, np.diff(spans).cumsum())
        self.n_rows = int(self.edges[-1])

    def span_of(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.edges.searchsorted(rows, "right") - 1

    def places(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Where some of its rows are in the whole."""
        at = self.span_of(rows)
        return self.spans[at, 0] + rows - self.edges[at]

    def cuts(self) -> Sequence[int]:
        if self.in_memory:
            return range(self.n_rows)
        inner, cuts = self.inner.cuts(), []
        for edge, (start, stop) in zip(self.edges.tolist(), self.spans.tolist(), strict=False):
            inside = inner[bisect_right(inner, start) : bisect_left(inner, stop)]
            cuts += [edge, *(edge + cut - start for cut in inside)]
        return cuts

    def rows(self, start: int, stop: int) -> Rows:
        firsts, parts = self.spans[:, 0].tolist(), overlaps(self.edges.tolist(), start, stop)
        return chain([self.inner.rows(firsts[i] + a, firsts[i] + b) for i, a, b in parts])

    def levels(self, name: str) -> list[Source]:
        whole, found = self.inner.n_rows, super().levels(name)
        return [Excerpt(own, self.spans) if own.n_rows == whole else own for own in found]


def dates_in(dates: Dates, spans: Spans) -> Labelling | None:
    found = dates()
    return found and found._replace(source=Excerpt(found.source, spans))
