"""What every discrepancy provides. Nothing outside this folder asks which one it has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from dkt.designs import Design
from dkt.discrepancies.cores import Core
from dkt.discrepancies.items import Encoder, Lane, Stream
from dkt.kernels.catalogue import Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.space import KernelChoice, Space, fit_space


class Encoding(NamedTuple):
    """A discrepancy once its scales and kernels are chosen."""

    encoder: Encoder
    core: Core
    spaces: tuple[Space, ...]
    sample: Floats
    """Pilot items in random order, from which landmarks are taken."""
    series: tuple[tuple[int, int], ...] = ((0, 0),)
    """The vectors of an item that are rows of an input: each one's column, and its space."""
    factor: float = 1.0
    """What turns the core's values into the user's units."""

    def kernels(self) -> list[tuple[Kernel, ...]]:
        """For each of the core's values, its kernel on each space, in the user's units."""
        return list(product(*(space.reported_kernels() for space in self.spaces)))

    def columns_of(self, space: int) -> tuple[int, ...]:
        return tuple(column for column, own in self.series if own == space)


class Encoded(NamedTuple):
    """The estimate is the core's mean over the pairs of these items, times ``factor``."""

    core: Core
    items: Floats
    factor: float = 1.0


@dataclass(frozen=True, eq=False)
class Discrepancy(ABC):
    """How rows become streams of items, the core on two items, and the defaults that suit it."""

    name: ClassVar[str]
    """In results, and in the tables of rules and of weights."""
    n_samples: ClassVar[int] = 1
    """How many sets of rows there are. Those of one set go together, across the inputs."""
    n_spaces: ClassVar[int] = 1
    """How many variables there are, each with its own scales and kernels."""
    match: ClassVar[Literal["features", "rows", "both"]] = "features"
    against_model: ClassVar[bool] = False
    """If so, scales must be linear, gaps have no meaning, and signs are not exact."""
    needs_smooth_kernel: ClassVar[bool] = False
    fewest_rows: ClassVar[int] = 2
    largest: ClassVar[float] = 2.0
    """The most that it can be, with kernels between 0 and 1."""

    kernel: ClassVar[str] = "gaussian"
    rungs: ClassVar[int] = 5
    """Of the default ladder of bandwidths."""
    landmarks: ClassVar[int] = 64
    """Of the Nystrom design, where "auto" is that."""
    ridges: ClassVar[tuple[float, ...]] = ()
    """With which each kernel's features are whitened. A model's never are: a slow chain's pilot
    would take its own few excursions for the model's spread, and raise false alarms."""

    second_order: bool = field(default=False, kw_only=True)
    """Whether an item joins two rows, so that its core has mean zero under the null."""

    def inputs(self, x: Any, other: Any) -> dict[str, Any]:
        """The arguments that are to be opened, by name."""
        return {"x": x, "y": other}

    @property
    def calls_score(self) -> bool:
        """Whether rows are handed to a score function."""
        return False

    def for_rows(self, shapes: Mapping[str, tuple[int, ...]], by_name: bool) -> Self:
        """For rows of variables of these shapes, which a score may take ``by_name``."""
        return self

    def arranged(self, design: Design, *, plain: bool) -> Self:
        """As a test under this design takes it."""
        return self

    def as_second_order(self, wanted: bool) -> Self:
        return replace(self, second_order=wanted)

    def hybrid_landmarks(self, width: int) -> int:
        """Landmarks can tile a few columns. Wider rows gain little from more, and pay more."""
        return 32 if width > 32 else 64

    @property
    def draws_itself(self) -> bool:
        return False

    def draw(self, rng: np.random.Generator, n_rows: int) -> Any:
        """Rows from the model, if it `draws_itself`."""
        raise NotImplementedError

    def effect_kernel(self, chosen: str) -> str:
        """The family under which an effect size is stated, given the first in the test."""
        return self.kernel

    def streams(self, lanes: Sequence[Lane], window: int = 0) -> tuple[Stream, ...]:
        """From a lane for each whole input. Rows may be paired anywhere within a ``window``."""
        return (Stream(min(lane.n_rows for lane in lanes), tuple(lanes)),)

    def n_used(self, n_items: Sequence[int]) -> tuple[int, ...]:
        """The rows of each sample, given the items of each stream."""
        return tuple(n_items)

    def item_width(self, widths: Sequence[int]) -> int:
        """From that of each lane's rows, leaving aside the few numbers that a pilot may add."""
        return sum(width + 1 for width in widths)

    def variables(self, rows: Sequence[Floats]) -> list[Floats]:
        """The rows of each space, from those of each input."""
        return list(rows[: self.n_spaces])

    def fit(
        self,
        pilot: Sequence[Floats],
        choices: Sequence[KernelChoice],
        rng: np.random.Generator,
        most: int | None = None,
    ) -> Encoding:
        """Each variable is shuffled apart, and two samples together: a test is exact only if the
        fit knows nothing of what is under test."""
        pairs = zip(self.variables(pilot), choices, strict=True)
        return self.encoding(
            [fit_space(rng.permutation(rows)[:most], choice) for rows, choice in pairs]
        )

    @abstractmethod
    def encoding(self, spaces: Sequence[Space]) -> Encoding: ...

    @abstractmethod
    def encoded(self, rows: Sequence[Floats], spaces: Sequence[Space]) -> Encoded:
        """Some rows of each input, for the unbiased estimate under one kernel on each space."""


@dataclass(frozen=True, eq=False)
class AgainstModel(Discrepancy):
    """One sample, whose items also hold what a model says of each row."""

    against_model = True

    def fit(
        self,
        pilot: Sequence[Floats],
        choices: Sequence[KernelChoice],
        rng: np.random.Generator,
        most: int | None = None,
    ) -> Encoding:
        order = rng.permutation(len(pilot[0]))[:most]
        encoding = self.encoding([fit_space(pilot[0][order], choices[0], linear=True)])
        return encoding._replace(sample=encoding.encoder.encode([rows[order] for rows in pilot]))

    def encoded(self, rows: Sequence[Floats], spaces: Sequence[Space]) -> Encoded:
        encoding = self.encoding(spaces)
        return Encoded(encoding.core, encoding.encoder.encode(rows), encoding.factor)
