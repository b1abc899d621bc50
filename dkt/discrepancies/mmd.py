"""The maximum mean discrepancy between two samples (Gretton et al., JMLR 2012)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dkt.discrepancies.core import Fitted, Form, KernelCore, evaluate
from dkt.discrepancies.items import Encoder, Slot, Stream
from dkt.kernels.compiled import inner
from dkt.kernels.distances import TILE_SIZE, Floats, measure
from dkt.kernels.profiles import KernelTable, double_differences, kernel_values
from dkt.kernels.simd import LANES, fma, load, store
from dkt.kernels.space import KernelChoice, Space, fit_space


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
        return 2 * self.n_values + 3


@inner
def paired_values(core: PairedCore, pairs: Any, work: Floats) -> None:
    count = len(core.table.rate)
    x, y = core.column, core.column + core.width + 1
    term = work[count:]
    # In this order the terms cancel exactly where x equals y.
    if core.table.ladder:
        for row, (left, right) in enumerate(((x, x), (x, y), (y, y), (y, x))):
            measure(pairs, core.table.metric[0], left, right, core.width, term[row])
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


def pooled_space(pilot: Sequence[Floats], choice: KernelChoice, rng: np.random.Generator) -> Space:
    """Fit to both samples' rows, shuffled: the test is exact only if the fit cannot tell them
    apart."""
    pooled = np.concatenate(pilot)
    return fit_space(pooled[rng.permutation(len(pooled))], choice)


class TwoSamples(Form):
    """Each row of either sample is an item, and the core is the kernel."""

    def streams(self) -> tuple[Stream, ...]:
        return tuple(Stream(lane.n_rows, (lane,)) for lane in self.whole_lanes())

    def fit(
        self, pilot: Sequence[Floats], choices: Sequence[KernelChoice], rng: np.random.Generator
    ) -> Fitted:
        return self.bind(pooled_space(pilot, choices[0], rng))

    def bind(self, space: Space) -> Fitted:
        slots = (Slot(0, space.scaling),)
        core = KernelCore(space.table(), space.width)
        return Fitted(Encoder(slots, space.sample.dtype), core, (space,), space.sample, ((0, 0),))


class PairedSamples(Form):
    """An item is a row of each sample. The larger sample is thinned evenly to the smaller."""

    def streams(self) -> tuple[Stream, ...]:
        return (self.row_stream(),)

    def fit(
        self, pilot: Sequence[Floats], choices: Sequence[KernelChoice], rng: np.random.Generator
    ) -> Fitted:
        space = pooled_space(pilot, choices[0], rng)
        encoder = Encoder((Slot(0, space.scaling), Slot(1, space.scaling)), space.sample.dtype)
        core = PairedCore(space.table(), space.width)
        return Fitted(encoder, core, (space,), space.sample[:0], ((0, 0), (encoder.column(1), 0)))
