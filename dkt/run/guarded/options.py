"""The options of the private and the robust tests, and the checks that need no data."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from dkt.errors import InputError
from dkt.inference.combining import WEIGHTINGS
from dkt.inference.resampling import require_resamples
from dkt.run.options import Options, check_choice, check_number
from dkt.run.rules import GUARDED_OPTIONS, check_guarded_option

MOST_RESAMPLES = 20_000
MOST_RUNS = 512


@dataclass(frozen=True, eq=False)
class GuardedOptions(Options):
    """What both kinds share."""

    center: Any = 0.0
    scale: Any = 1.0
    alpha: float = 0.05
    order: str = "auto"
    runs: int | None = None
    n_resamples: int = 500
    combine: str = "fuse"
    weights: Any = "uniform"
    nu: float | None = None
    checkpoint: Any = None

    def __post_init__(self) -> None:
        for name in GUARDED_OPTIONS:
            check_guarded_option(name, getattr(self, name))
        super().__post_init__()
        check_number("alpha", self.alpha, 0, 1)
        check_choice("order", self.order, ("auto", "independent"))
        check_number("n_resamples", self.n_resamples, 0, MOST_RESAMPLES + 1, whole=True)
        require_resamples(self.n_resamples, MOST_RESAMPLES, self.alpha)
        if self.runs is not None:
            check_number("runs", self.runs, 0, MOST_RUNS + 1, whole=True)
            if self.order == "independent":
                raise InputError("runs has no effect with order='independent'. Leave one out.")
        if isinstance(self.weights, str):
            check_choice("weights", self.weights, WEIGHTINGS)
        if self.nu is not None:
            check_number("nu", self.nu, 0.5, 10**18)
            if self.combine != "fuse":
                raise InputError("nu goes with combine='fuse' only. Leave it out.")


@dataclass(frozen=True, eq=False)
class PrivateOptions(GuardedOptions):
    epsilon: Any = None
    delta: float = 0.0
    n_resamples: int = 2000
    unprotected_checkpoint: bool = False

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon, 0, math.inf)
        if not isinstance(self.delta, Real) or not 0 <= self.delta < 1:
            raise InputError(f"delta={self.delta!r}: give a number from 0 up, and below 1.")
        check_choice("unprotected_checkpoint", self.unprotected_checkpoint, (True, False))
        if self.checkpoint is not None and not self.unprotected_checkpoint:
            raise InputError(
                "checkpoint would store sums of the private rows with no noise. Leave it out, or "
                "pass unprotected_checkpoint=True and guard it as you do the data."
            )
        super().__post_init__()


@dataclass(frozen=True, eq=False)
class RobustOptions(GuardedOptions):
    corrupted: Any = None

    def __post_init__(self) -> None:
        check_number("corrupted", self.corrupted, -1, math.inf, whole=True)
        super().__post_init__()
