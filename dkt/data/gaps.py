"""Leave rows out as if they had been dropped beforehand, and refuse inputs of nothing but gaps."""

import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import RowBlocks, Wrapper, select_columns, together
from dkt.data.levels import MISSING, signs
from dkt.data.scanning import glance, scan, stretches
from dkt.data.source import Rows, Source, overlaps
from dkt.errors import InputError

Check = Callable[[int, NDArray[np.bool_]], None]
"""Called at the end of a read, with its first row and which of its rows were kept."""


class Mask(NamedTuple):
    """Booleans, packed and compressed: a few bytes where they seldom change."""

    packed: bytes
    size: int
    total: int

    @classmethod
    def of(cls, flags: NDArray[np.bool_]) -> "Mask":
        return cls(zlib.compress(np.packbits(flags).data, 1), len(flags), int(flags.sum()))

    def flags(self) -> NDArray[np.bool_]:
        bits = np.frombuffer(zlib.decompress(self.packed) if self.total else b"\0", np.uint8)
        return np.unpackbits(bits, count=self.size).view(bool)


def rows_where(source: Source, keep: Callable[[int, int], NDArray[np.bool_]]) -> list[Mask]:
    return [Mask.of(keep(*span)) for span in stretches(source)]


def complete_rows(source: Source) -> tuple[list[Mask], NDArray[np.bool_]]:
    """Which rows have no gap, and which columns are all gaps and so do not count (such as land)."""
    found = scan(source, stretches(source), _complete)
    land = np.ones(source.width, bool)
    for _, empty in found:
        land &= empty.flags()
    # A stretch with more empty columns than the whole source has a true gap in every row.
    masks = [
        mask if empty.total == land.sum() else Mask.of(np.zeros(mask.size, bool))
        for mask, empty in found
    ]
    return masks, land


def _complete(blocks: RowBlocks) -> tuple[Mask, Mask]:
    counts: list[NDArray[Any]] = []
    empty: Any = True
    for block in blocks:
        gaps = np.isnan(block)
        if gaps.any():
            counts.append(np.count_nonzero(gaps, axis=1).astype(np.int32))
            empty = empty & gaps.all(axis=0)
        elif len(block):
            counts.append(np.zeros(len(block), np.int32))
            empty = gaps[0].copy()
    return Mask.of(np.concatenate(counts) == empty.sum()), Mask.of(empty)


def keep_rows(source: Source, masks: Sequence[Mask], check: Check | None = None) -> Source:
    """The rows of ``source`` that are set in ``masks``, which cover it from end to end."""
    whole = check is None and all(mask.total == mask.size for mask in masks)
    return source if whole else _Kept(source, masks, check)


class _Kept(Wrapper):
    def __init__(self, inner: Source, masks: Sequence[Mask], check: Check | None) -> None:
        super().__init__(inner)
        self._masks, self._check = masks, check
        self._before = [0, *accumulate(mask.size for mask in masks)]
        self._after = [0, *accumulate(mask.total for mask in masks)]
        self.n_rows = self._after[-1]
        self._recent: tuple[int, Any] = (-1, None)

    def cuts(self) -> Sequence[int]:
        if self.in_memory:
            return range(self.n_rows)
        inner, cuts = self.inner.cuts(), {0}
        for index, mask in enumerate(self._masks):
            start = self._before[index]
            own = inner[bisect_right(inner, start - 1) : bisect_right(inner, start + mask.size - 1)]
            offsets = np.array(own[:: max(1, len(own) // 32)], np.int64) - start
            cuts.update(
                (self._after[index] + self._positions(index).searchsorted(offsets)).tolist()
            )
        return sorted(cuts - {self.n_rows})

    def rows(self, start: int, stop: int) -> Rows:
        recipes, masks = [], []
        for index, first, last in overlaps(self._after, start, stop):
            kept = self._positions(index)[first:last]
            if len(kept):
                flags = np.zeros(kept[-1] + 1 - kept[0], bool)
                flags[kept - kept[0]] = True
                low = self._before[index] + int(kept[0])
                recipes.append(self.inner.rows(low, low + len(flags)))
                masks.append((low, Mask.of(flags)))
        return together(partial(_filter, masks, self._check), recipes)

    def columns(self, start: int, stop: int) -> Source:
        return _Kept(select_columns(self.inner, start, stop), self._masks, self._check)

    def _positions(self, index: int) -> NDArray[np.intp]:
        recent = self._recent
        if recent[0] != index:
            recent = self._recent = (index, np.flatnonzero(self._masks[index].flags()))
        return recent[1]


def _filter(
    masks: list[tuple[int, Mask]], check: Check | None, streams: list[RowBlocks]
) -> RowBlocks:
    for (first, mask), stream in zip(masks, streams, strict=True):
        flags = mask.flags()
        for block in stream:
            keep, flags = flags[: len(block)], flags[len(block) :]
            if check is not None and not len(flags):
                check(first, mask.flags())
            if keep.any():
                yield block if keep.all() else block.compress(keep, axis=0)


def require_values(
    sources: Sequence[Source], pilots: Sequence[NDArray[Any]] = (), *, each: bool = False
) -> None:
    """Require a value in some source, or in ``each``. All rows are read only if the ``pilots``,
    which are some rows of each source, hold none."""
    if each:
        for index, source in enumerate(sources):
            require_values([source], pilots[index : index + 1])
        return
    seen = zip(sources, pilots or map(glance, sources), strict=False)
    if any(_holds_value(_spans(source), [rows]) for source, rows in seen):
        return
    if not any(any(scan(s, stretches(s), partial(_holds_value, _spans(s)))) for s in sources):
        names = " and ".join(source.name for source in sources)
        raise InputError(
            f"There is nothing but gaps in {names}, and so nothing to test. Check that the values "
            "were written, and which of them missing, a fill value or a valid range marks as gaps."
        )


def _spans(source: Source) -> list[tuple[int, int, int]]:
    """The start, width and span of each variable, but for those that only mark gaps."""
    starts = accumulate((variable.width for variable in source.variables), initial=0)
    pairs = zip(starts, source.variables, strict=False)
    return [(start, v.width, v.span) for start, v in pairs if not v.gaps_of]


def _holds_value(spans: list[tuple[int, int, int]], blocks: Iterable[NDArray[Any]]) -> bool:
    for block in blocks:
        for start, width, span in spans:
            cells = block[:, start : start + width]
            gaps = np.isnan(cells)
            if span > 1:
                gaps |= cells == np.tile(signs(np.array([MISSING])), width // span)
            if not gaps.all():
                return True
    return False
