"""Cores: the functions of two items that a discrepancy averages. The kernel is the simplest."""

from typing import Any, NamedTuple

import numpy as np

from dkt.kernels.compiled import compiled, polymorphic
from dkt.kernels.distances import TILE_PANELS, TILE_ROWS, TILE_SIZE, Floats, panels_of, tile_of
from dkt.kernels.profiles import KernelTable, kernel_values
from dkt.kernels.simd import LANES, aligned, load, store

Core = Any
"""A named tuple registered with `evaluate`, with properties ``n_values`` and ``work_rows``."""


@polymorphic
def evaluate(core: Core, pairs: Any, work: Floats) -> None:
    """Write the core's values on some pairs to the first rows of ``work``, one for each kernel."""


def workspace(core: Core, dtype: Any) -> Floats:
    return aligned((core.work_rows, TILE_SIZE), dtype)


class KernelCore(NamedTuple):
    """``k(x, y)``, for the vectors at column ``left`` of one item and ``right`` of the other."""

    table: KernelTable
    width: int
    left: int = 0
    right: int = 0

    @property
    def n_values(self) -> int:
        return len(self.table.rate)

    @property
    def work_rows(self) -> int:
        return self.n_values + 1


@evaluate.register(KernelCore)
def _kernel_core(core: KernelCore, pairs: Any, work: Floats) -> None:
    kernel_values(core.table, pairs, core.left, core.right, core.width, work)


@compiled
def _fill_gram(core: Core, items: Floats, panels: Floats, work: Floats, out: Floats) -> None:
    for start in range(0, len(items), TILE_ROWS):
        rows = min(TILE_ROWS, len(items) - start)
        for first in range(0, len(panels), TILE_PANELS):
            tile = tile_of(items, start, rows, panels, first)
            evaluate(core, tile, work)
            for k in range(len(out)):
                for p in range(len(tile.panels)):
                    for i in range(rows):
                        at = ((k * len(items) + start + i) * len(panels) + first + p) * LANES
                        store(out, at, load(work, k * TILE_SIZE + (p * rows + i) * LANES))


def gram(core: Core, items: Floats, others: Floats) -> Floats:
    """The core on all pairs, as kernels x items x others."""
    panels = panels_of(others)
    out = np.empty((core.n_values, len(items), len(panels) * LANES), items.dtype)
    _fill_gram(core, np.ascontiguousarray(items), panels, workspace(core, items.dtype), out)
    return out[:, :, : len(others)]


def row_sums(core: Core, items: Floats) -> Floats:
    """Kernels x items: the sum of the core over each item's pairs, its own included."""
    step = max(2**18 // len(items) // LANES, 1) * LANES  # so that the values stay in cache
    parts = (gram(core, items, items[at : at + step]) for at in range(0, len(items), step))
    return np.hstack([part.sum(axis=1, dtype=np.float64) for part in parts])
