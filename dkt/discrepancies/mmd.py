"""The maximum mean discrepancy between two samples (Gretton et al., JMLR 2012)."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from dkt.designs import Design, Incomplete
from dkt.discrepancies.base import Discrepancy, Encoded, Encoding
from dkt.discrepancies.cores import KernelCore, evaluate
from dkt.discrepancies.items import Encoder, Lane, Slot, Stream
from dkt.kernels.compiled import inner
from dkt.kernels.distances import TILE_SIZE, Floats, measure_four
from dkt.kernels.profiles import KernelTable, double_differences, kernel_values
from dkt.kernels.simd import LANES, fma, load, store
from dkt.kernels.space import Space, as_items


class PairedCore(NamedTuple):
    """``k(x, x') - k(x, y') - k(y, x') + k(y, y')``, with x at ``column`` and y after it."""

    table: KernelTable
    width: int
    column: int = 0

    @property
    def n_values(self) -> int:
        return len(self.table.rate)

    @property
    def work_rows(self) -> int:
        return self.n_values + max(self.n_values + 1, 8)


@inner
def paired_values(core: PairedCore, pairs: Any, work: Floats) -> None:
    count = len(core.table.rate)
    x, y = core.column, core.column + core.width + 1
    term = work[count:]
    # In this order the terms cancel exactly where x equals y.
    if core.table.ladder:
        measure_four(pairs, core.table.metric[0], x, core.width, term)
        double_differences(core.table, term, pairs.size, work)
        return
    kernel_values(core.table, pairs, x, x, core.width, work)
    for left, right, sign in ((x, y, -1.0), (y, y, 1.0), (y, x, -1.0)):
        kernel_values(core.table, pairs, left, right, core.width, term)
        for k in range(count):
            for p in range(k * TILE_SIZE, k * TILE_SIZE + pairs.size, LANES):
                store(work, p, fma(load(term, p), sign, load(work, p)))


@evaluate.register(PairedCore)
def _paired_core(core: PairedCore, pairs: Any, work: Floats) -> None:
    paired_values(core, pairs, work)


class MMD(Discrepancy):
    """Each row of either sample is an item, and the core is the kernel.

    At second order an item is a row of each sample, and the larger is thinned to the smaller.
    """

    name = "mmd"
    n_samples = 2
    rungs = 8
    landmarks = 128
    ridges = (0.1, 0.001)

    def arranged(self, design: Design, *, plain: bool) -> Self:
        return self.as_second_order(isinstance(design, Incomplete))

    def hybrid_landmarks(self, width: int) -> int:
        return 48 if 4 < width <= 32 else super().hybrid_landmarks(width)

    def streams(self, lanes: Sequence[Lane], window: int = 0) -> tuple[Stream, ...]:
        if self.second_order:
            return super().streams(lanes)
        return tuple(Stream(lane.n_rows, (lane,)) for lane in lanes)

    def n_used(self, n_items: Sequence[int]) -> tuple[int, ...]:
        return tuple(n_items) * (2 if self.second_order else 1)

    def variables(self, rows: Sequence[Floats]) -> list[Floats]:
        return [np.concatenate(rows)]

    def encoding(self, spaces: Sequence[Space]) -> Encoding:
        (space,) = spaces
        slots = tuple(Slot(lane, space.scaling) for lane in range(1 + self.second_order))
        encoder, kind = (
            Encoder(slots, space.sample.dtype),
            PairedCore if self.second_order else KernelCore,
        )
        series = tuple((encoder.column(slot), 0) for slot in range(len(slots)))
        sample = space.sample[:0] if self.second_order else space.sample
        return Encoding(encoder, kind(space.table(), space.width), (space,), sample, series)

    def encoded(self, rows: Sequence[Floats], spaces: Sequence[Space]) -> Encoded:
        (space,), (pooled,) = spaces, self.variables(rows)
        items = as_items(pooled, space.scaling, np.float32)
        return Encoded(KernelCore(space.table(), space.width), items)
