"""A channel is one kind of feature, with its views. docs/architecture.md says how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dkt.channels.cells import Cells
from dkt.channels.clues import Clues
from dkt.channels.routines import Routines
from dkt.channels.weights import Weights
from dkt.designs import Design
from dkt.discrepancies.base import Discrepancy, Encoding
from dkt.inference.runs import Runs, deviations
from dkt.kernels.catalogue import Kernel
from dkt.kernels.distances import Floats
from dkt.pairs.loops import Grouped
from dkt.summaries.grouping import Batch, Indices

Arrays = dict[str, NDArray[Any]]

_NUMBERS_AT_ONCE = 2**18

NOISE_SHARE = 0.1
"""Of the sampling variance, that a saved sketch adds to runs that are too short to hide rows."""


class Adder(NamedTuple):
    """``add(batch, sums)`` adds the features of each group's items to its row of ``size`` sums."""

    size: int
    add: Callable[[Batch, Floats], None]
    dtype: Any = np.float64


class Features(ABC):
    """The part of a channel that goes to the workers: how items become sums."""

    @property
    def by_level(self) -> bool:
        """Whether a pass keeps its sums apart for each level of the covariates."""
        return False

    @property
    def raw(self) -> int:
        """If not 0, its batches hold rows as the input has them, and it reads so many cells."""
        return 0

    def stepped(self, step: int) -> Self:
        """For a pass in which each of those rows stands for ``step`` of the input's."""
        return self

    @abstractmethod
    def adders(self) -> list[Adder]:
        """Each with scratch space of its own, for one task."""

    def column_adders(self) -> list[Adder]:
        """If it needs only single columns or a few rows: the same, for batches of `ColumnItems`."""
        return []

    def tidy(self, *sums: Floats) -> Floats:
        """From the adders' sums to those of a summary, which owe nothing to the loops' layout."""
        return sums[0]

    def fitted(self) -> Iterable[Floats]:
        """What the pilot decided, beyond the scales. A checkpoint is refused if it has changed."""
        return ()

    def summed(self, batch: Batch) -> Floats:
        """For each group of one batch."""
        adders, count = self.adders(), len(batch.groups)
        sums = [np.zeros((count, adder.size), adder.dtype) for adder in adders]
        for adder, own in zip(adders, sums, strict=True):
            adder.add(batch._replace(groups=np.arange(count)), own)
        return self.tidy(*sums)

    def of(self, items: Floats) -> Floats:
        """The features of each item."""
        return self.summed(Batch.of(items, np.arange(len(items))))

    def along(self, items: Floats, weights: Floats) -> Floats:
        """Those, times their weights."""
        step = max(_NUMBERS_AT_ONCE // len(weights), 16)
        parts = (self.of(items[at : at + step]) for at in range(0, len(items), step))
        return np.concatenate([np.einsum("ij,j->i", part, weights) for part in parts])


class Setting(NamedTuple):
    """What a channel is for, whether it is fitted or read from a file."""

    discrepancy: Discrepancy
    design: Design
    encoding: Encoding
    whiten: bool = False
    categories: tuple[Cells, ...] = ()
    """For each space, which of its columns make up a category, if any may."""
    areas: Sequence[Floats] = ()
    """For each space, the weights of its columns, if they have any."""

    def cells(self, side: int = 0) -> Cells:
        width = len(self.encoding.spaces[side].scaling.centre)
        return self.categories[side] if self.categories else Cells.of_spans([1] * width)

    def owners(self, side: int = 0) -> Indices:
        """For each scaled column, the input's column at which its cell starts. Those of y follow
        those of x. The last is -1, for a feature that belongs to none."""
        cells, marks = self.cells(side), self.encoding.spaces[side].scaling.gap_columns
        own = cells.columns.repeat(cells.spans) + side * self.cells(0).spans.sum()
        return np.concatenate([own, own[marks], [-1]])


class Pilot(NamedTuple):
    """What a channel may be fitted with, beside the shuffled items in the encoding."""

    rng: np.random.Generator
    n_rows: int
    """Of the input."""
    in_groups: Callable[[], Grouped]
    """The pilot's items in stored order, each with its group."""
    hide_rows: bool = False
    """Whether the channel will be saved, and so must keep none of them."""
    routines: Routines = Routines()
    rows: Sequence[Floats] = ()
    """Of each space, as the inputs have them. They must be shuffled before they are looked at."""
    ranks: Sequence[Indices | None] = (None, None)
    """For each column of each space that has several variables, where its own comes by name.
    Draws, ties and rounding go by that, so that no result depends on the order of the columns."""


class View(NamedTuple):
    """One statistic, which takes part in the test's one p-value."""

    kernel: int
    """Which of its channel's `Channel.kernels` a result lists it under."""
    weight: float = 1.0
    peak: bool = False
    """Whether it is a soft maximum over features, and not a squared length."""


class Resampling(NamedTuple):
    """How the groups will be resampled."""

    rng: np.random.Generator
    ordered: bool
    paired: bool


@dataclass(frozen=True, eq=False)
class Channel(ABC):
    """It is fitted without knowing the samples apart, and everything else happens on its sums."""

    name: ClassVar[str]
    """Of its sums, in summaries and in files."""

    setting: Setting

    @classmethod
    @abstractmethod
    def serves(cls, discrepancy: Discrepancy, design: Design) -> bool: ...

    @classmethod
    @abstractmethod
    def most_features(cls, design: Any, widths: list[int], kernels: list[int]) -> int:
        """For a plan, from each space's columns and its most kernels."""

    @classmethod
    def takes(cls, setting: Setting) -> bool:
        """Whether it can do with rows of this kind."""
        return True

    @classmethod
    def fit(cls, setting: Setting, pilot: Pilot) -> Self:
        return cls(setting)

    @property
    @abstractmethod
    def features(self) -> Features | None:
        """None if it needs nothing of the pass."""

    @abstractmethod
    def kernels(self) -> list[tuple[Kernel, ...]]:
        """How a result lists it."""

    @abstractmethod
    def views(self, weights: Weights) -> list[View]:
        """In the order in which `read` appends them, with the peaks last."""

    @abstractmethod
    def read(self, runs: Runs, sums: Floats, how: Resampling) -> Runs:
        """Append its views, given its sums for each of the groups."""

    def direction(
        self, view: int, runs: Runs, sums: Floats, paired: bool
    ) -> tuple[Features, Floats, Floats]:
        """Features, their sums, and the weights along which a view sees two samples differ."""
        raise NotImplementedError

    def clues(self, sums: Floats, counts: Floats) -> list[Clues]:
        """Those of its features that can be put into words, given its sums for some groups."""
        return []

    def stored(self) -> Arrays:
        """What a sketch needs, beside the setting, to make it again."""
        return {}

    @classmethod
    def restored(cls, setting: Setting, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(setting)

    def pooled(self, sums: Floats, counts: Floats) -> Floats:
        """Its sums over runs as a file may hold them, with none that is over a few rows only."""
        return sums

    def noise(self, sums: Floats, counts: Floats, rng: np.random.Generator, count: int) -> Floats:
        """So many draws of one row's noise, given the sums of some runs."""
        spread = np.sqrt(NOISE_SHARE * np.mean(deviations(sums, counts) ** 2, axis=0))
        return spread * rng.standard_normal((count, len(spread)))


def rounded_at_random(sums: Floats, units: Floats | float) -> Floats:
    """Up or down without bias, and by no seed. A sum that is rounded already stays as it is."""
    whole, part = np.divmod(sums / units, 1)
    return units * (whole + (np.random.default_rng().random(part.shape) < part))
