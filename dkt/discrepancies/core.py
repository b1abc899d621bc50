"""What every discrepancy provides, and the plain kernel as the simplest core."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dkt.discrepancies.items import Encoder, Lane, Screen, Stream
from dkt.kernels.catalogue import Kernel
from dkt.kernels.compiled import compiled, polymorphic
from dkt.kernels.distances import TILE_ROWS, TILE_SIZE, Floats, Tile, panels_of
from dkt.kernels.profiles import KernelTable, kernel_values
from dkt.kernels.simd import LANES, aligned, load, store
from dkt.kernels.space import KernelChoice, Space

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
        for p in range(len(panels)):
            evaluate(core, Tile(items, start, rows, panels[p], rows * LANES), work)
            for k in range(len(out)):
                for i in range(rows):
                    at = ((k * len(items) + start + i) * len(panels) + p) * LANES
                    store(out, at, load(work, k * TILE_SIZE + i * LANES))


def gram(core: Core, items: Floats, others: Floats) -> Floats:
    """The core on all pairs, as kernels x items x others."""
    panels = panels_of(others)
    out = np.empty((core.n_values, len(items), len(panels) * LANES), items.dtype)
    _fill_gram(core, np.ascontiguousarray(items), panels, workspace(core, items.dtype), out)
    return out[:, :, : len(others)]


class Fitted(NamedTuple):
    """A discrepancy once its scales and kernels are chosen."""

    encoder: Encoder
    core: Core
    spaces: tuple[Space, ...]
    sample: Floats
    """Pilot items in random order, from which landmarks are taken."""
    series: tuple[tuple[int, int], ...]
    """The vectors whose order in the store matters: each one's column, and its space."""
    factor: float = 1.0
    """What turns the core's values into the user's units."""

    def kernels(self) -> list[tuple[Kernel, ...]]:
        """For each of the core's values, its kernel on each space, in the user's units."""
        combined: list[tuple[Kernel, ...]] = [()]
        for space in self.spaces:
            combined = [(*old, new) for old in combined for new in space.reported_kernels()]
        return combined


@dataclass(frozen=True, eq=False)
class Form(ABC):
    """One way to lay a discrepancy out as streams of items. It needs only metadata."""

    sizes: tuple[int, ...]
    screens: tuple[Screen, ...]

    @abstractmethod
    def streams(self) -> tuple[Stream, ...]: ...

    @abstractmethod
    def fit(
        self, pilot: Sequence[Floats], choices: Sequence[KernelChoice], rng: np.random.Generator
    ) -> Fitted:
        """Choose scales and kernels from each source's pilot rows."""

    def row_stream(self) -> Stream:
        """The stream whose item ``i`` joins row ``i`` of every source."""
        return Stream(min(self.sizes), self.whole_lanes())

    def whole_lanes(self) -> tuple[Lane, ...]:
        sources = enumerate(zip(self.sizes, self.screens, strict=True))
        return tuple(Lane(source, 0, size, screen) for source, (size, screen) in sources)
