"""A result for programs to read: as JSON, and as an xarray Dataset."""

import json
import math
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from dkt.version import __version__

if TYPE_CHECKING:
    import xarray as xr

    from dkt.report.result import Result

FORMAT = 1
"""It goes up when a field of the JSON is removed or changes its meaning."""

_NOT_PLAIN = ("kernels", "effect", "null_distribution", "drift", "_scorer")
_FINDINGS = ("pvalue", "reject", "statistic", "effect_size")
_BY_SAMPLE = ("n_rows", "n_used", "n_effective")


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _one_or_both(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _record(result: "Result") -> dict[str, Any]:
    effect = result.effect
    plain = {f.name: getattr(result, f.name) for f in fields(result) if f.name not in _NOT_PLAIN}
    scales = [{name: np.asarray(v).tolist() for name, v in s.items()} for s in effect.scales]
    return {
        "format": FORMAT,
        "version": __version__,
        **plain,
        "statistic": _finite(result.statistic),
        "effect_size": _finite(effect.estimate),
        "confidence_interval": [_finite(end) for end in effect.interval()],
        "effect_kernel": _one_or_both([kernel.family.name for kernel in effect.kernels]),
        "effect_bandwidth": _one_or_both([kernel.bandwidth for kernel in effect.kernels]),
        "effect_rows": effect.n_rows,
        "kernels": [asdict(kernel) for kernel in result.kernels],
        "scales": _one_or_both(scales),
    }


def to_json(result: "Result") -> str:
    return json.dumps(_record(result), indent=2, allow_nan=False)


def to_dataset(result: "Result") -> "xr.Dataset":
    import xarray as xr  # slow to import, and a test does not need it

    kernels = result.kernels
    sides = ("kernel", "side") if isinstance(kernels[0].bandwidth, tuple) else ("kernel",)
    variables: dict[str, Any] = {name: getattr(result, name) for name in _FINDINGS}
    variables["confidence_interval"] = ("end", list(result.confidence_interval()), {"level": 0.95})
    variables |= {name: ("sample", list(getattr(result, name))) for name in _BY_SAMPLE}
    for name in ("weight", "statistic", "pvalue"):
        variables[f"kernel_{name}"] = ("kernel", [getattr(kernel, name) for kernel in kernels])
    variables["null_distribution"] = ("resample", result.null_distribution.copy())
    coords = {
        "end": ["low", "high"],
        "input": ("sample", list(result.inputs[: len(result.n_rows)])),
        "family": (sides, np.array([kernel.kernel for kernel in kernels])),
        "bandwidth": (sides, np.array([kernel.bandwidth for kernel in kernels])),
    }
    record = _record(result)
    attrs = {
        name: value
        for name, value in record.items()
        if name not in variables and name != "format" and isinstance(value, str | int | float)
    }
    # A seed can be larger than any integer that NetCDF has.
    attrs |= {"seed": str(result.seed), "summary": str(result)}
    return xr.Dataset(variables, coords, attrs)
