"""What the private and the robust tests return."""

import json
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from dkt.inference.robustness import RobustFinding
from dkt.run.guarded.options import PrivateOptions, RobustOptions
from dkt.run.guarded.testing import Guarded

_HEADLINES = {
    ("mmd", "difference"): "{} and {} differ",
    ("mmd", "no difference"): "No difference found between {} and {}",
    ("hsic", "difference"): "{} and {} are dependent",
    ("hsic", "no difference"): "No dependence found between {} and {}",
}
_REMEDY = "If the order of the rows means nothing, order='independent' has more power."
_UNIT_SCALE = (
    "The columns were taken to have unit scale. If their spread is far from 1, a difference can "
    "be missed: give scale."
)


@dataclass(frozen=True)
class PooledKernel:
    """For HSIC, ``kernel`` and ``bandwidth`` hold x's and y's. Bandwidths are in scaled units."""

    kernel: str | tuple[str, ...]
    bandwidth: float | tuple[float, ...]
    weight: float


@dataclass(frozen=True, repr=False)
class _Decision:
    """A decision, with settings that follow from the call and the inputs' metadata."""

    test: str
    verdict: str
    reject: bool
    alpha: float
    n_resamples: int
    resampling: str
    order: str
    group_size: int
    design: str
    combine: str
    kernels: tuple[PooledKernel, ...]
    unit_scale: bool
    """Whether numeric columns were tested with ``scale`` and ``bandwidth`` at their defaults."""
    sensitivity: float
    inputs: tuple[str, ...]
    n_rows: tuple[int, ...]
    n_used: tuple[int, ...]
    set_aside: tuple[tuple[str, str], ...]

    def __repr__(self) -> str:
        return str(self)

    def to_json(self) -> str:
        """Every field."""
        return json.dumps(asdict(self), indent=2, allow_nan=False)

    def _text(self, figures: str, kind: str, *notes: str) -> str:
        headline = _HEADLINES.get((self.test, self.verdict), "Inconclusive").format(*self.inputs)
        rows = " and ".join(f"{count:,}" for count in self.n_used)
        unit = "runs" if self.order == "auto" else "random groups"
        groups = f"in {unit} of {self.group_size:,}" if self.group_size > 1 else "one by one"
        kernels = (
            f"{self.combine} of {len(self.kernels)} kernels" if self.kernels[1:] else "1 kernel"
        )
        lines = [
            f"{headline} ({figures}; alpha = {self.alpha:g}).",
            f"{kind} {self.test.upper()} test on {rows} rows, resampled {groups}; {self.design}; "
            f"{kernels}.",
            *(f"Set aside: {name} ({reason})." for name, reason in self.set_aside),
            *([_UNIT_SCALE] if self.unit_scale else []),
        ]
        return "\n".join([*lines, *notes])


@dataclass(frozen=True, repr=False)
class PrivateResult(_Decision):
    """The decision of a private test. Every other field is a public setting.

    It has no statistic, p-value or seed, and may be published whole.

    Attributes
    ----------
    verdict : str
        "difference" if ``reject``, and otherwise "no difference".
    epsilon, delta : float
        What this one call spent.
    sensitivity : float
        The most that one row can move a statistic, rounding included.
    group_size : int
        The rows that were resampled together.
    """

    epsilon: float
    delta: float

    def __str__(self) -> str:
        notes = ["Each further test on these rows spends more of the budget."]
        if not self.reject and self.order == "auto" and self.group_size > 1:
            notes.append(f"Sorted rows can hide a difference from runs. {_REMEDY}")
        return self._text(f"epsilon = {self.epsilon:g}, delta = {self.delta:g}", "Private", *notes)


@dataclass(frozen=True, repr=False)
class RobustResult(_Decision):
    """The outcome of a robust test.

    Attributes
    ----------
    verdict : str
        "difference", "no difference", or "inconclusive" where resampling by runs finds nothing
        although independent rows would clearly differ.
    statistic : float
        The root of the V-statistic, pooled over the kernels.
    pvalue : float
        Valid whichever ``corrupted`` rows were replaced, and by whatever.
    threshold, allowance : float
        What the statistic had to exceed, and the part of that owed to corruption.
    seed : int
        Pass it as ``rng`` to get the same result again.
    """

    corrupted: int
    statistic: float
    pvalue: float
    threshold: float
    allowance: float
    seed: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        floor = ", the floor" if self.pvalue <= 1 / (self.n_resamples + 1) else ""
        notes = [
            f"Statistic {self.statistic:.3g} against a threshold of {self.threshold:.3g}, of which "
            f"{self.allowance:.3g} allows for {self.corrupted:,} corrupted rows; seed {self.seed}.",
            *self.notes,
        ]
        if self.verdict == "inconclusive":
            notes.append(f"Were the rows independent, the finding would be clear. {_REMEDY}")
        return self._text(f"p = {self.pvalue:.3g}{floor}", "Robust", *notes)


def _has_unit_scale(test: Guarded) -> bool:
    scale, bandwidth = test.setting.options.scale, test.setting.options.bandwidth
    numeric = any(v.span == 1 for source in test.inputs.sources for v in source.variables)
    return numeric and isinstance(scale, Real) and float(scale) == 1 and isinstance(bandwidth, str)


def _decision(test: Guarded, reject: bool, doubt: bool = False) -> dict[str, Any]:
    options, kernels = test.setting.options, []
    for parts, weight in zip(test.kernels, test.weights.tolist(), strict=True):
        both = zip(*((part.family.name, part.bandwidth) for part in parts), strict=True)
        names, bandwidths = (each if len(parts) > 1 else each[0] for each in both)
        kernels.append(PooledKernel(names, bandwidths, weight))
    return {
        "test": test.discrepancy,
        "verdict": "difference" if reject else "inconclusive" if doubt else "no difference",
        "reject": reject,
        "alpha": float(options.alpha),
        "n_resamples": int(options.n_resamples),
        "resampling": test.resampling,
        "order": options.order,
        "group_size": int(test.path.group_size),
        "design": repr(test.setting.design),
        "combine": options.combine,
        "kernels": tuple(kernels),
        "unit_scale": _has_unit_scale(test),
        "sensitivity": test.path.sensitivity.of(1),
        "inputs": tuple(source.name for source in test.inputs.sources),
        "n_rows": test.setting.sizes[: len(test.path.n_used)],
        "n_used": test.path.n_used,
        "set_aside": test.inputs.set_aside,
    }


def private_result(test: Guarded, options: PrivateOptions, reject: bool) -> PrivateResult:
    return PrivateResult(
        **_decision(test, reject), epsilon=float(options.epsilon), delta=float(options.delta)
    )


def robust_result(
    test: Guarded, options: RobustOptions, finding: RobustFinding, doubt: bool
) -> RobustResult:
    return RobustResult(
        **_decision(test, bool(finding.pvalue <= options.alpha), doubt),
        **finding._asdict(),
        corrupted=int(options.corrupted),
        seed=test.setting.seed,
        notes=test.inputs.notes,
    )
