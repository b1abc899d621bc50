"""The Hilbert-Schmidt independence criterion (Gretton et al., ALT 2005)."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from dkt.designs import Design, FeatureDesign
from dkt.discrepancies.base import Discrepancy, Encoded, Encoding
from dkt.discrepancies.cores import KernelCore, evaluate, row_sums
from dkt.discrepancies.items import Encoder, Lane, Slot, Stream
from dkt.discrepancies.mmd import PairedCore, paired_values
from dkt.kernels.distances import TILE_SIZE, Floats, add_notes
from dkt.kernels.profiles import kernel_values
from dkt.kernels.simd import LANES, load, store
from dkt.kernels.space import Space, as_items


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


class CentredProduct(NamedTuple):
    """An item is x, then y, then what centres the one kernel of each, from column ``notes``.

    The centring is that of Szekely and Rizzo (Annals of Statistics, 2014). Under it every pair of
    different rows has the same expectation, so any set of them gives an unbiased estimate.
    """

    x: KernelCore
    y: KernelCore
    notes: int

    @property
    def n_values(self) -> int:
        return 1

    @property
    def work_rows(self) -> int:
        return 1 + self.y.work_rows


@evaluate.register(CentredProduct)
def _centred_product(core: CentredProduct, pairs: Any, work: Floats) -> None:
    x, y, notes = core
    kernel_values(x.table, pairs, x.left, x.right, x.width, work)
    add_notes(pairs, notes, -1.0, work[0])
    kernel_values(y.table, pairs, y.left, y.right, y.width, work[1:])
    add_notes(pairs, notes + 1, -1.0, work[1])
    for p in range(0, pairs.size, LANES):
        store(work, p, load(work, p) * load(work, TILE_SIZE + p))


def _centring(core: KernelCore, items: Floats) -> Floats:
    """Each row's note. Every kernel is 1 between a row and itself."""
    sums, n = row_sums(core, items)[0] - 1, len(items)
    return ((sums - np.sum(sums) / (2 * (n - 1))) / (n - 2)).astype(np.float32)


class HSIC(Discrepancy):
    """An item is one row of x and of y, and the core is a kernel for each, kept apart.

    At second order an item is rows ``i`` and ``i + N // 2`` of both.
    """

    name = "hsic"
    n_spaces = 2
    match = "rows"
    fewest_rows = 4
    largest = 0.25
    rungs = 3
    landmarks = 32
    ridges = (0.03,)

    def arranged(self, design: Design, *, plain: bool) -> Self:
        """Plain products have more power, but fail on sparse rows that come in unseen bursts."""
        return self.as_second_order(not (plain and isinstance(design, FeatureDesign)))

    def hybrid_landmarks(self, width: int) -> int:
        return self.landmarks

    def streams(self, lanes: Sequence[Lane], window: int = 0) -> tuple[Stream, ...]:
        if not self.second_order:
            return super().streams(lanes)
        # Where the period of x divides N / 2, row i and row i + N / 2 would never differ.
        half = lanes[0].n_rows // 2
        halves = [
            lane._replace(first=at, n_rows=half, window=window * bool(at))
            for lane in lanes
            for at in (0, half)
        ]
        return (Stream(half, tuple(halves)),)

    def n_used(self, n_items: Sequence[int]) -> tuple[int, ...]:
        return (n_items[0] * (2 if self.second_order else 1),)

    def encoding(self, spaces: Sequence[Space]) -> Encoding:
        (x, y), copies = spaces, 1 + self.second_order
        slots = tuple(Slot(lane, spaces[lane // copies].scaling) for lane in range(2 * copies))
        encoder = Encoder(slots, x.sample.dtype)
        series = tuple((encoder.column(slot), slot // copies) for slot in range(len(slots)))
        at = encoder.column(copies)
        if not self.second_order:
            cores = KernelCore(x.table(), x.width), KernelCore(y.table(), y.width, at, at)
            return Encoding(encoder, cores, (x, y), x.sample[:0], series)
        core = HalvesCore(PairedCore(x.table(), x.width), PairedCore(y.table(), y.width, at))
        half = min(len(x.sample), len(y.sample)) // 2
        sample = np.hstack([s.sample[first : first + half] for s in (x, y) for first in (0, half)])
        return Encoding(encoder, core, (x, y), sample, series)

    def encoded(self, rows: Sequence[Floats], spaces: Sequence[Space]) -> Encoded:
        sides = [as_items(own, s.scaling, np.float32) for own, s in zip(rows, spaces, strict=True)]
        x, y = cores = [KernelCore(space.table(), space.width) for space in spaces]
        items, at = np.column_stack([*sides, *map(_centring, cores, sides)]), sides[0].shape[1]
        core = CentredProduct(x, y._replace(left=at, right=at), items.shape[1] - 2)
        return Encoded(core, items, (len(items) - 1) / (len(items) - 3))
