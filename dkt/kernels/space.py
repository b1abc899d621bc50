"""One variable as the kernels see it: scaled columns, and a collection of kernels on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dkt.kernels.bandwidths import Distances, Rule, median, positive_distances
from dkt.kernels.catalogue import Family, Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.profiles import KernelTable, kernel_table
from dkt.kernels.scaling import Scaling, fit_scaling, location_and_spread, standardise

_DISTANCE_ROWS = 384
_DISTANCE_WORK = 2e8


@dataclass(frozen=True, eq=False)
class KernelChoice:
    """The user's wishes for one variable."""

    families: tuple[Family, ...]
    bandwidth: Rule | tuple[float, ...]
    standardize: bool
    column_weights: Floats
    dtype: Any = np.float32
    describe: Callable[[Floats], Floats] = location_and_spread
    areas: Floats | None = None
    """How much each column's squared differences count, up to 1."""

    @property
    def roots(self) -> Floats | float:
        """The factor that the areas put on each column. One that has none is constant anyway."""
        return 1.0 if self.areas is None else np.sqrt(np.where(self.areas > 0, self.areas, 1))

    @property
    def most_kernels(self) -> int:
        """About how many kernels there will be, before the pilot tells."""
        if callable(self.bandwidth):
            count = getattr(self.bandwidth, "keywords", {}).get("rungs", 10)
            return len(self.families) * (1 if self.bandwidth is median else count)
        return len(self.families) * len(self.bandwidth)


class Space(NamedTuple):
    scaling: Scaling
    kernels: tuple[Kernel, ...]
    """With bandwidths in scaled units."""
    unit: float
    """What turns those bandwidths into the ones that the user gives and sees."""
    sample: Floats
    """The pilot rows as items, in random order."""

    @property
    def width(self) -> int:
        return self.scaling.width

    @property
    def families(self) -> list[Family]:
        return list(dict.fromkeys(kernel.family for kernel in self.kernels))

    def table(self) -> KernelTable:
        return kernel_table(self.kernels, self.sample.dtype)

    def reported_kernels(self) -> tuple[Kernel, ...]:
        return tuple(Kernel(family, bandwidth * self.unit) for family, bandwidth in self.kernels)


def as_items(rows: Floats, scaling: Scaling, dtype: Any) -> Floats:
    """Scaled rows, each followed by its squared length."""
    items = np.empty((len(rows), scaling.width + 1), dtype)
    standardise(read_only(rows), scaling, items, np.arange(len(rows), dtype=np.int32), 0)
    return items


def read_only(array: Floats) -> Floats:
    """A read-only view: numba would compile once more for an array that can be written."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def distinct(items: Floats, count: int) -> Floats:
    """The first ``count`` different items, or all that there are."""
    first: dict[bytes, int] = {}
    for index, item in enumerate(items):
        first.setdefault(item.tobytes(), index)
        if len(first) == count:
            break
    return items[list(first.values())]


def fit_space(rows: Floats, choice: KernelChoice, *, linear: bool = False) -> Space:
    """Choose scales and bandwidths from pilot rows, which must be in random order."""
    scaling = fit_scaling(
        rows,
        choice.column_weights * choice.roots,
        standardize=choice.standardize,
        linear=linear,
        describe=choice.describe,
    )
    unit = 1.0 if choice.standardize else 1 / float(scaling.factor[0])
    if not choice.standardize:
        scaling = scaling._replace(factor=scaling.factor * choice.roots)
    sample = as_items(rows, scaling, choice.dtype)
    kernels: list[Kernel] = []
    for family in choice.families:
        if callable(choice.bandwidth):
            bandwidths = choice.bandwidth(distances_in(sample, family))
        else:
            bandwidths = np.divide(choice.bandwidth, unit)
        kernels += [Kernel(family, float(bandwidth)) for bandwidth in bandwidths]
    return Space(scaling, tuple(kernels), unit, sample)


def distances_in(sample: Floats, family: Family) -> Distances:
    width = sample.shape[1] - 1
    count = max(16, min(_DISTANCE_ROWS, int(np.sqrt(2 * _DISTANCE_WORK / width))))
    items = sample[:count]
    if (items == items[0]).all():
        items = distinct(sample, count)
    return Distances(positive_distances(items[:, :-1], family), family, width)
