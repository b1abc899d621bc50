"""The designs that users name: which pairs of rows are compared, or which features each is given.

They hold only settings. `dkt.channels` and `dkt.pairs` do the work.
"""

from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any, ClassVar

from dkt.errors import InputError


def _size(default: int, low: int, high: int) -> Any:
    return field(default=default, metadata={"limits": (low, high)})


@dataclass(frozen=True)
class Design:
    """Whole-number fields are checked against their limits."""

    runs: ClassVar[int] = 128
    """How many runs of rows a test cuts each sample into."""

    def __post_init__(self) -> None:
        for each in fields(self):
            if "limits" in each.metadata:
                value, (low, high) = getattr(self, each.name), each.metadata["limits"]
                whole = isinstance(value, Integral) and not isinstance(value, bool)
                if not whole or not low <= int(value) <= high:
                    raise InputError(
                        f"{type(self).__name__}({each.name}={value!r}): give a whole number from "
                        f"{low} to {high:,}."
                    )
                object.__setattr__(self, each.name, int(value))

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def n_pairs(self, n_items: int) -> int:
        """The pairs of items, or of an item and a point, on which the core is evaluated."""
        raise NotImplementedError

    def n_used(self, n_items: int) -> int:
        return n_items


@dataclass(frozen=True)
class FeatureDesign(Design):
    """Each item meets a fixed set of landmarks or frequencies."""

    whiten: bool = field(default=True, kw_only=True, repr=False)

    @property
    def per_kernel(self) -> int:
        """The number of features for each kernel."""
        raise NotImplementedError

    def n_pairs(self, n_items: int) -> int:
        return n_items * self.per_kernel

    def for_products(self) -> "FeatureDesign":
        """The design for each of two variables, whose features multiply."""
        return self


@dataclass(frozen=True)
class Hybrid(FeatureDesign):
    """Compare each row with ``landmarks`` points, and look at each column and pair of columns.

    The landmarks see clusters and fine structure. The columns' own features see a change in a few
    columns among many, at little cost. It chooses its own kernels and weights.
    """

    landmarks: int = _size(64, 2, 2048)

    @property
    def per_kernel(self) -> int:
        return self.landmarks


@dataclass(frozen=True)
class Nystrom(FeatureDesign):
    """Compare each row with ``landmarks`` rows of the pilot.

    With ``whiten``, two-sample and independence tests weigh each direction of the features by its
    spread, which finds differences in shape that the plain MMD is slow to see.
    """

    landmarks: int = _size(128, 1, 2048)

    @property
    def per_kernel(self) -> int:
        return self.landmarks


class _Default(int):
    """A default that can be told from the same number given by the user."""


@dataclass(frozen=True)
class Fourier(FeatureDesign):
    """Give each row ``features`` random Fourier features (Rahimi and Recht, NeurIPS 2007).

    They are the cosines and sines of half as many frequencies. Unlike landmarks they hold no row
    of the data, and give unbiased estimates. ``whiten`` is as for `Nystrom`.

    If their number is left out it is 256, or 64 for each variable in `hsic_test`.
    """

    features: int = _size(_Default(256), 2, 4096)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_left_out", isinstance(self.features, _Default))
        super().__post_init__()

    @property
    def per_kernel(self) -> int:
        return self.features // 2 * 2

    def for_products(self) -> "Fourier":
        return replace(self, features=64) if vars(self).get("_left_out") else self


@dataclass(frozen=True)
class Incomplete(Design):
    """Only some pairs of items meet, and their groups are fixed before the pass."""


@dataclass(frozen=True)
class LocalDesign(Incomplete):
    """Pairs lie within a span of nearby items, so that one read serves them."""

    @property
    def n_groups(self) -> int:
        """An item's group is its position modulo this."""
        return 128

    @property
    def period(self) -> int:
        """A span's length must be a multiple of this."""
        return self.n_groups

    @property
    def reach(self) -> int:
        """How far back, into the span before, a pair may go."""
        return 0


@dataclass(frozen=True)
class Block(LocalDesign):
    """All pairs within blocks of ``size`` rows: the B-statistic (Zaremba et al., NeurIPS 2013).

    A shorter last block counts by its number of pairs.
    """

    size: int = _size(64, 2, 2**20)

    @property
    def n_groups(self) -> int:
        return self.size * -(-64 // self.size) if self.size <= 256 else 256

    @property
    def period(self) -> int:
        return max(self.size, self.n_groups)

    def n_pairs(self, n_items: int) -> int:
        whole, rest = divmod(n_items, self.size)
        return (whole * self.size * (self.size - 1) + rest * (rest - 1)) // 2


@dataclass(frozen=True)
class Random(LocalDesign):
    """Each row meets ``pairs_per_row`` random others: an incomplete U-statistic (Blom, 1976).

    Partners are drawn with replacement from a window that fits in cache.
    """

    pairs_per_row: int = _size(32, 1, 2**16)

    def n_pairs(self, n_items: int) -> int:
        return n_items * self.pairs_per_row


@dataclass(frozen=True)
class Diagonal(LocalDesign):
    """Each row meets the ``diagonals`` rows after it (Schrab et al., NeurIPS 2022)."""

    diagonals: int = _size(200, 1, 2**20)

    @property
    def n_groups(self) -> int:
        return 128 if self.diagonals < 128 else 256

    @property
    def reach(self) -> int:
        return self.diagonals

    def n_pairs(self, n_items: int) -> int:
        r = min(self.diagonals, n_items - 1)
        return r * (2 * n_items - r - 1) // 2


@dataclass(frozen=True)
class Linear(LocalDesign):
    """Each row is in one pair: the linear-time statistic (Gretton et al., JMLR 2012)."""

    def n_pairs(self, n_items: int) -> int:
        return n_items // 2

    def n_used(self, n_items: int) -> int:
        return n_items - n_items % 2


@dataclass(frozen=True)
class Cross(Incomplete):
    """Each row of the first half meets each of the second (Shekhar et al., NeurIPS 2022)."""

    runs = 32

    def n_pairs(self, n_items: int) -> int:
        return n_items // 2 * (n_items - n_items // 2)


@dataclass(frozen=True)
class Complete(Design):
    """Every pair of rows: the exact U- and V-statistics, in quadratic time."""

    runs = 256

    def n_pairs(self, n_items: int) -> int:
        return n_items * (n_items - 1) // 2


@dataclass(frozen=True)
class Thinned(Design):
    """Compress each run to about ``size`` rows that keep its mean embedding, then test those.

    This is Compress Then Test (Domingo-Enrich, Dwivedi and Mackey, AISTATS 2023), with a greedy
    kernel halving and a coreset whose size does not grow with the run.
    """

    runs = 64
    size: int = _size(128, 2, 1024)

    def n_pairs(self, n_items: int) -> int:
        return n_items * 4 * self.size


DESIGNS: dict[str, type[Design]] = {
    kind.__name__.lower(): kind
    for kind in (
        *(Hybrid, Nystrom, Fourier),
        *(Block, Random, Diagonal, Linear, Cross, Complete, Thinned),
    )
}
