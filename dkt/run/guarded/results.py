"""From what a private or robust test found to its result."""

from numbers import Real
from typing import Any

from dkt.inference.robustness import RobustFinding
from dkt.report.result import PooledKernel, PrivateResult, RobustResult
from dkt.run.guarded.options import PrivateOptions, RobustOptions
from dkt.run.guarded.testing import Guarded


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
