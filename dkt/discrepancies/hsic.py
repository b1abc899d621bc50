"""The Hilbert-Schmidt independence criterion (Gretton et al., ALT 2005)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dkt.discrepancies.core import Fitted, Form, KernelCore, evaluate
from dkt.discrepancies.items import Encoder, Slot, Stream
from dkt.discrepancies.mmd import PairedCore, paired_values
from dkt.kernels.distances import TILE_SIZE, Floats
from dkt.kernels.simd import LANES, load, store
from dkt.kernels.space import KernelChoice, Space, fit_space


class HalvesCore(NamedTuple):
    """A quarter of the product of the paired MMD cores of x and of y, between two halves."""

    x: PairedCore
    y: PairedCore

    @property
    def n_values(self) -> int:
        return self.x.n_values * self.y.n_values

    @property
    def work_rows(self) -> int:
        return self.n_values + self.x.work_rows + self.y.work_rows


@evaluate.register(HalvesCore)
def _halves_core(core: HalvesCore, pairs: Any, work: Floats) -> None:
    nx, ny = len(core.x.table.rate), len(core.y.table.rate)
    on_x, on_y = work[nx * ny :], work[nx * ny + nx :]
    paired_values(core.x, pairs, on_x)
    paired_values(core.y, pairs, on_y)
    for k in range(nx * ny):
        a, b = k // ny * TILE_SIZE, k % ny * TILE_SIZE
        for p in range(0, pairs.size, LANES):
            store(work, k * TILE_SIZE + p, load(on_x, a + p) * 0.25 * load(on_y, b + p))


def _spaces(
    pilot: Sequence[Floats], choices: Sequence[KernelChoice], rng: np.random.Generator
) -> tuple[Space, ...]:
    """Each variable is shuffled apart, so that nothing is learnt of how they go together."""
    pairs = zip(pilot, choices, strict=True)
    return tuple(fit_space(rows[rng.permutation(len(rows))], choice) for rows, choice in pairs)


class Halves(Form):
    """An item is rows ``i`` and ``i + N // 2`` of x and of y: the second-order statistics."""

    def streams(self) -> tuple[Stream, ...]:
        half = self.sizes[0] // 2
        lanes = [x._replace(first=at, n_rows=half) for x in self.whole_lanes() for at in (0, half)]
        return (Stream(half, tuple(lanes)),)

    def fit(
        self, pilot: Sequence[Floats], choices: Sequence[KernelChoice], rng: np.random.Generator
    ) -> Fitted:
        return self.bind(*_spaces(pilot, choices, rng))

    def bind(self, x: Space, y: Space) -> Fitted:
        slots = tuple(Slot(lane, space.scaling) for lane, space in enumerate((x, x, y, y)))
        encoder = Encoder(slots, x.sample.dtype)
        core = HalvesCore(
            PairedCore(x.table(), x.width), PairedCore(y.table(), y.width, encoder.column(2))
        )
        series = tuple((encoder.column(slot), slot // 2) for slot in range(4))
        half = min(len(x.sample), len(y.sample)) // 2
        sample = np.hstack([s.sample[at : at + half] for s in (x, y) for at in (0, half)])
        return Fitted(encoder, core, (x, y), sample, series)


class JointRows(Form):
    """An item is one row of x and of y. The core is a kernel for each, kept apart."""

    def streams(self) -> tuple[Stream, ...]:
        return (self.row_stream(),)

    def fit(
        self, pilot: Sequence[Floats], choices: Sequence[KernelChoice], rng: np.random.Generator
    ) -> Fitted:
        return self.bind(*_spaces(pilot, choices, rng))

    def bind(self, x: Space, y: Space) -> Fitted:
        encoder = Encoder((Slot(0, x.scaling), Slot(1, y.scaling)), x.sample.dtype)
        at = encoder.column(1)
        cores = KernelCore(x.table(), x.width), KernelCore(y.table(), y.width, at, at)
        return Fitted(encoder, cores, (x, y), x.sample[:0], ((0, 0), (at, 1)))
