"""What a test found, and its forms for programs to read: JSON, and an xarray Dataset."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from dkt.inference.drift import Drift
from dkt.inference.effect import Effect, Interval
from dkt.kernels.distances import Floats
from dkt.report.findings import Finding
from dkt.version import __version__

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 1
"""It goes up when a field of the JSON is removed or changes its meaning."""

_NOT_PLAIN = ("kernels", "effect", "null_distribution", "drift", "drift_dates", "findings")
_FIGURES = ("pvalue", "reject", "statistic", "effect_size")
_BY_SAMPLE = ("n_rows", "n_used", "n_effective")


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(record: Mapping[str, Any]) -> str:
    """A number that is not finite becomes null, and a date becomes text."""
    return json.dumps(_finite(record), indent=2, default=str)


def _one_or_both(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


@dataclass(frozen=True)
class KernelResult:
    """One kernel's part in a test. For HSIC, ``kernel`` and ``bandwidth`` hold x's and y's."""

    kernel: str | tuple[str, ...]
    bandwidth: float | tuple[float, ...]
    """In the units of the data, or of its scaled columns if they were standardised."""
    weight: float
    statistic: float
    pvalue: float
    """Its own, with no correction for the other kernels."""
    level: float | None = None
    """The level at which it was tested, under ``combine="bisection"`` or ``"bonferroni"``."""


@dataclass(frozen=True, eq=False, repr=False)
class ResultFields:
    """The numbers of a `Result`, from which its words, pictures and pages are made."""

    test: str
    verdict: str
    reject: bool
    pvalue: float
    statistic: float
    alpha: float
    tolerance: float | None
    n_resamples: int
    resampling: str
    combine: str
    design: str
    seed: int
    inputs: tuple[str, ...]
    n_rows: tuple[int, ...]
    n_used: tuple[int, ...]
    n_effective: tuple[float, ...]
    n_groups: int
    kernels: tuple[KernelResult, ...]
    set_aside: tuple[tuple[str, str], ...]
    notes: tuple[str, ...]
    effect: Effect
    null_distribution: Floats
    drift: tuple[Drift, ...] = ()
    drift_dates: tuple[tuple[str, ...], ...] = ()
    """For each drift, those of evenly spaced rows along it, if the rows are in their order."""
    findings: tuple[Finding, ...] = ()
    stopped_early: bool = False
    alpha_share: float = 1.0

    @property
    def effect_size(self) -> float:
        """An unbiased estimate of the squared discrepancy under one stated kernel.

        It can fall below zero by chance. docs/effect-size.md says what its values mean.
        """
        return self.effect.estimate

    @property
    def scales(self) -> Any:
        """What each column was divided by for the effect size; for HSIC, x's and y's.

        Pass it, or the result itself, as ``scales`` to get effect sizes that can be compared.
        """
        return self.effect.scales[0] if len(self.effect.scales) == 1 else self.effect.scales

    def confidence_interval(self, level: float = 0.95) -> Interval:
        """The ``(low, high)`` range of effect sizes that fit the data, allowing for their order.

        Examples
        --------
        >>> import dkt, numpy as np
        >>> x, y = np.random.default_rng(0).normal(size=(2, 5000, 1))
        >>> low, high = dkt.mmd_test(x, y + 0.5, scales=1, rng=0).confidence_interval()
        >>> 0.02 < low < 0.047 < high < 0.09  # the true size is 0.047
        True
        """
        return self.effect.interval(level)

    def _plain(self) -> dict[str, Any]:
        names = (field.name for field in fields(ResultFields))
        return {name: getattr(self, name) for name in names if name not in _NOT_PLAIN}

    def _record(self) -> dict[str, Any]:
        effect = self.effect
        scales = [{name: np.asarray(v).tolist() for name, v in s.items()} for s in effect.scales]
        return {
            "format": FORMAT,
            "version": __version__,
            "findings": [asdict(finding) for finding in self.findings],
            **self._plain(),
            "effect_size": effect.estimate,
            "confidence_interval": effect.interval(),
            "effect_kernel": _one_or_both([kernel.family.name for kernel in effect.kernels]),
            "effect_bandwidth": _one_or_both([kernel.bandwidth for kernel in effect.kernels]),
            "effect_rows": effect.n_rows,
            "kernels": [asdict(kernel) for kernel in self.kernels],
            "scales": _one_or_both(scales),
        }

    def to_json(self) -> str:
        """The findings and settings. It holds no row of the data and no null distribution."""
        return to_json(self._record())

    def to_dataset(self) -> "xr.Dataset":
        """The findings, the kernels and the null distribution, ready for NetCDF or Zarr."""
        import xarray as xr  # slow to import, and a test does not need it

        kernels = self.kernels
        sides = ("kernel", "side") if isinstance(kernels[0].bandwidth, tuple) else ("kernel",)
        variables: dict[str, Any] = {name: getattr(self, name) for name in _FIGURES}
        variables["confidence_interval"] = (
            "end",
            list(self.confidence_interval()),
            {"level": 0.95},
        )
        variables |= {name: ("sample", list(getattr(self, name))) for name in _BY_SAMPLE}
        for name in ("weight", "statistic", "pvalue"):
            variables[f"kernel_{name}"] = ("kernel", [getattr(kernel, name) for kernel in kernels])
        variables["null_distribution"] = ("resample", self.null_distribution.copy())
        coords = {
            "end": ["low", "high"],
            "input": ("sample", list(self.inputs[: len(self.n_rows)])),
            "family": (sides, np.array([kernel.kernel for kernel in kernels])),
            "bandwidth": (sides, np.array([kernel.bandwidth for kernel in kernels])),
        }
        record = self._record()
        attrs = {
            name: value
            for name, value in record.items()
            if name not in variables and name != "format" and isinstance(value, str | int | float)
        }
        # A seed can be larger than any integer that NetCDF has.
        attrs |= {"seed": str(self.seed), "summary": str(self)}
        attrs["stopped_early"] = int(self.stopped_early)  # nor has it a truth value
        return xr.Dataset(variables, coords, attrs)
