"""The options of every test and estimate, and the checks that need no data."""

import difflib
import math
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from dkt.data.source import POLICIES, DataOptions
from dkt.designs.base import Design
from dkt.designs.features import Fourier, Nystrom
from dkt.designs.hybrid import Hybrid
from dkt.designs.local import Block, Diagonal, Linear, Random
from dkt.designs.quadratic import Complete, Cross
from dkt.designs.thinned import Thinned
from dkt.errors import InputError
from dkt.inference.combining import METHODS, POOLINGS, WEIGHTINGS

DESIGNS: dict[str, type[Design]] = {
    kind.__name__.lower(): kind
    for kind in (
        Hybrid,
        Nystrom,
        Fourier,
        Block,
        Random,
        Diagonal,
        Linear,
        Cross,
        Complete,
        Thinned,
    )
}
MOST_RESAMPLES = 1_000_000


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
        raise InputError(f"{name}={value!r} is not one of {', '.join(map(repr, choices))}.")


def check_number(name: str, value: object, low: float, high: float, *, whole: bool = False) -> None:
    """Require ``low < value < high``."""
    kind = Integral if whole else Real
    if isinstance(value, bool) or not isinstance(value, kind) or not low < float(value) < high:
        limit = "" if math.isinf(high) else f" and below {high:,}"
        number = "a whole number" if whole else "a number"
        raise InputError(f"{name}={value!r}: give {number} above {low}{limit}.")


def seed_from(rng: Any) -> int:
    """The seed that a call records, and from which all of its draws follow."""
    if rng is None:
        return secrets.randbits(52)  # JSON readers keep this many bits
    if isinstance(rng, np.random.Generator):
        return int(rng.integers(2**52))
    if isinstance(rng, Integral) and int(rng) >= 0:
        return int(rng)
    raise InputError(f"rng={rng!r}: give a whole number from 0 up, a NumPy Generator, or None.")


def generator(seed: int, purpose: str) -> np.random.Generator:
    """A stream of its own for each purpose, apart also from data drawn with the same seed."""
    return np.random.default_rng([seed, *purpose.encode()])


@dataclass(frozen=True, eq=False)
class Options(DataOptions):
    """What tests and estimates share."""

    design: Any = "auto"
    kernel: str | Sequence[Any] | None = None
    bandwidth: Any = "auto"
    standardize: bool | str = "auto"
    rng: Any = None
    progress: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("standardize", self.standardize, ("auto", True, False))
        for name, allowed in POLICIES.items():
            check_choice(name, getattr(self, name), allowed)
        check_choice("progress", self.progress, (True, False))
        design = DESIGNS.get(self.design.lower()) if isinstance(self.design, str) else self.design
        if isinstance(design, type) and issubclass(design, Design):
            object.__setattr__(self, "design", design())
        elif not isinstance(design, Design) and not (design is None and self.design == "auto"):
            names = ", ".join(f"dkt.{kind.__name__}()" for kind in DESIGNS.values())
            raise InputError(f"design={self.design!r} is unknown. Use 'auto' or one of {names}.")
        if isinstance(design, Fourier) and design.features % 2:
            raise InputError(f"{design}: give an even number, for a cosine and a sine each.")


@dataclass(frozen=True, eq=False)
class EstimateOptions(Options):
    estimator: str = "u"
    rng: Any = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("estimator", self.estimator, ("u", "v", "paired_u", "paired_v"))
        if self.groups is not None:
            raise InputError("groups has no effect on an estimate. Leave it out, or run a test.")


@dataclass(frozen=True, eq=False)
class TestOptions(Options):
    __test__ = False  # not a class for pytest to collect

    alpha: float = 0.05
    order: str = "auto"
    paired: bool = False
    resampling: str = "auto"
    n_resamples: int | None = None
    sampler: Callable[[np.random.Generator, int], Any] | None = field(default=None, repr=False)
    combine: str = "aggregate"
    weights: Any = "uniform"
    normalize: bool | str = "auto"
    tolerance: float | None = None
    scales: Any = field(default=None, repr=False)
    checkpoint: Any = None
    nu: float | Callable[[float], float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("alpha", self.alpha, 0, 1)
        check_choice("order", self.order, ("auto", "independent"))
        check_choice("paired", self.paired, (True, False))
        check_choice("resampling", self.resampling, ("auto", "permutation", "wild", "parametric"))
        check_choice("combine", self.combine, METHODS)
        check_choice("normalize", self.normalize, ("auto", True, False, "rms", "sigma"))
        if self.n_resamples is not None:
            check_number("n_resamples", self.n_resamples, 0, MOST_RESAMPLES + 1, whole=True)
        if self.tolerance is not None and (self.tolerance is False or self.tolerance != 0):
            check_number("tolerance", self.tolerance, 0, math.inf)
        if isinstance(self.weights, str):
            check_choice("weights", self.weights, WEIGHTINGS)
        if self.nu is not None and not callable(self.nu):
            check_number("nu", self.nu, 0, math.inf)
        if self.combine not in POOLINGS and (self.normalize != "auto" or self.nu is not None):
            raise InputError(
                f"normalize and nu have no effect with combine={self.combine!r}, which compares "
                f"p-values. Leave them out, or use one of {', '.join(map(repr, POOLINGS))}."
            )
        if self.sampler is not None and (
            not callable(self.sampler) or self.resampling not in ("auto", "parametric")
        ):
            raise InputError(
                "sampler must be a function of a NumPy Generator and a row count, and goes with "
                "resampling='parametric'."
            )

    @property
    def normaliser(self) -> str | None:
        if self.combine not in POOLINGS or not self.normalize:
            return None
        return "sigma" if self.normalize == "sigma" else "rms"


Parsed = TypeVar("Parsed")


def parse(kind: type[Parsed], given: Mapping[str, Any]) -> Parsed:
    """Build a dataclass of options, and name any that it does not have."""
    known = [option.name for option in fields(kind)]  # type: ignore[arg-type]
    for name in given.keys() - known:
        close = difflib.get_close_matches(name.replace("seed", "rng"), known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The options are: {', '.join(known)}."
        raise InputError(f"{name} is not an option here. {hint}")
    return kind(**given)
