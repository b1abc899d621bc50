"""A question about some opened inputs: which discrepancy, and under which kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from dkt.data.opening import open_inputs
from dkt.data.source import Inputs, Source
from dkt.discrepancies.items import Screen
from dkt.discrepancies.models import Model
from dkt.errors import InputError
from dkt.kernels import bandwidths
from dkt.kernels.catalogue import Family, family_named
from dkt.kernels.space import KernelChoice
from dkt.run.options import EstimateOptions, Options, check_choice

MOST_KERNELS = 256
MOST_COLUMNS = 500_000


@dataclass(frozen=True, eq=False)
class Problem:
    discrepancy: str
    """A name in the table of rules."""
    inputs: Inputs
    options: Options
    score: Callable[[Any], Any] | None = None
    model: Model | None = None

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.inputs.sources

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(source.n_rows for source in self.sources)

    @property
    def against_model(self) -> bool:
        return self.discrepancy in ("ksd", "one-sample mmd")

    def screens(self) -> tuple[Screen, ...]:
        policy: Literal["gaps", "raise", "meaningless"] = "gaps"
        if self.against_model:
            policy = "meaningless"
        elif self.options.nan_policy == "raise":
            policy = "raise"
        return tuple(
            Screen(source.name, tuple((v.name, v.width) for v in source.variables), policy)
            for source in self.sources
        )

    def choices(self, rungs: int | None, dtype: Any) -> list[KernelChoice]:
        """The kernels for each space. "auto" is a ladder of ``rungs``, or else the median."""
        kernel, bandwidth = self.options.kernel, self.options.bandwidth
        if kernel is None:
            kernel = "imq" if self.discrepancy == "ksd" else "gaussian"
        sides = [(kernel, bandwidth)]
        if self.discrepancy == "hsic":
            sides = list(zip(_for_each_side(kernel), _for_each_side(bandwidth), strict=True))
        rules = [_bandwidth_rule(given, rungs) for _, given in sides]
        choices = []
        for (names, _), rule, source in zip(sides, rules, self.sources, strict=False):
            families = _families(names, smooth=self.discrepancy == "ksd")
            wish = self.options.standardize
            standardize = callable(rule) if wish == "auto" else bool(wish)
            weights = [np.full(v.width, v.span**-0.5) for v in source.variables]
            choices.append(
                KernelChoice(families, rule, standardize, np.concatenate(weights), dtype)
            )
        if np.prod([choice.most_kernels for choice in choices]) > MOST_KERNELS:
            raise InputError(
                f"kernel and bandwidth make more than {MOST_KERNELS} kernels. Give fewer of them."
            )
        return choices


def _for_each_side(value: Any) -> tuple[Any, Any]:
    """For HSIC, a tuple of two holds a value for x and one for y. Anything else serves both."""
    return value if isinstance(value, tuple) and len(value) == 2 else (value, value)


def _families(names: Any, *, smooth: bool) -> tuple[Family, ...]:
    listed = names if isinstance(names, list | tuple) and names else [names]
    families = tuple(dict.fromkeys(family_named(name) for name in listed))
    for family in families:
        if smooth and not family.smooth:
            raise InputError(
                f"kernel={family.name!r} does not go with KSD, which needs a kernel that is twice "
                "differentiable. Use 'imq', 'gaussian', 'rq', or 'matern_1.5_l2' and above."
            )
    return families


def _bandwidth_rule(given: Any, rungs: int | None) -> bandwidths.Rule | tuple[float, ...]:
    if isinstance(given, str):
        named: dict[str, bandwidths.Rule] = {
            "auto": partial(bandwidths.ladder, rungs=rungs) if rungs else bandwidths.median,
            "median": bandwidths.median,
            "quantiles": bandwidths.quantiles,
        }
        check_choice("bandwidth", given, named)
        return named[given]
    return given if callable(given) else positive_numbers("bandwidth", given)


def positive_numbers(name: str, given: Any) -> tuple[float, ...]:
    try:
        values = np.array(given, np.float64, ndmin=1)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim > 1 or not len(values) or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"{name}={given!r}: give one or several finite numbers above 0.")
    return tuple(values.tolist())


def _check_shapes(problem: Problem, sources: Sequence[Source]) -> None:
    fewest = 4 if problem.discrepancy == "hsic" else 2
    for source in sources:
        if source.n_rows < fewest:
            raise InputError(
                f"{source.name} has too few rows ({source.n_rows}): at least {fewest} are needed. "
                "Rows lie along the first axis, or along dim."
            )
        if not 0 < source.width <= MOST_COLUMNS:
            raise InputError(
                f"{source.name} has {source.width:,} numeric columns, and a joint test takes 1 to "
                f"{MOST_COLUMNS:,}. Choose some with variables or exclude."
            )
        for variable in source.variables:
            if problem.against_model and variable.span > 1:
                raise InputError(
                    f"{variable.name!r} in {source.name} holds categories, and a model needs "
                    "numbers. Leave it out with exclude."
                )


def pose(discrepancy: str, x: Any, other: Any, options: Options) -> Problem:
    """Open the inputs. ``other`` is a second sample or variable, a model, or the score."""
    check_choice("The discrepancy", discrepancy, ("mmd", "hsic", "ksd"))
    paired = bool(getattr(options, "paired", False))
    score = other if discrepancy == "ksd" and callable(other) else None
    model = other if discrepancy == "mmd" and isinstance(other, Model) else None
    if paired and (discrepancy != "mmd" or model is not None):
        raise InputError("paired goes with a two-sample test only. Leave it out.")
    if score is not None or model is not None:
        inputs = open_inputs({"x": x}, options, match="features")
    elif discrepancy == "mmd":
        # Only scales that are fitted to the rows can magnify rounding.
        fitted = isinstance(options.bandwidth, str) or options.standardize not in ("auto", False)
        exact = isinstance(options, EstimateOptions) and not fitted
        inputs = open_inputs(
            {"x": x, "y": other}, options, match="features", paired=paired, exact=exact
        )
    elif discrepancy == "hsic":
        inputs = open_inputs({"x": x, "y": other}, options, match="rows")
    else:
        inputs = open_inputs({"x": x, "score": other}, options, match="both")
    name = discrepancy if model is None else "one-sample mmd"
    problem = Problem(name, inputs, options, score, model)
    _check_shapes(problem, inputs.sources)
    return problem
