"""Carry out a private or a robust test, from its inputs to its result."""

import math
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from dkt.designs import Complete, Design, Fourier
from dkt.discrepancies.base import Discrepancy
from dkt.engine.driver import Driver
from dkt.engine.problem import Problem
from dkt.errors import InputError
from dkt.execute.blas import serial_blas
from dkt.inference.combining import pool
from dkt.inference.floors import Floor
from dkt.inference.privacy import noise_scale, private_decision, with_floor
from dkt.inference.robustness import allowance_for, robust_finding
from dkt.kernels.catalogue import Kernel, named
from dkt.kernels.distances import Floats
from dkt.options import Options
from dkt.questions.bounded import paths
from dkt.questions.bounded.opening import discreetly, pose
from dkt.questions.bounded.spaces import public_spaces
from dkt.questions.procedure import kernel_weights, resamples_for
from dkt.report.result import PooledKernel, PrivateResult, RobustResult
from dkt.rules import check_bounded

MOST_KERNELS = 32
MOST_FEATURES = 2**17

_EXACT_NUMBERS = 2**25


class _Ways(NamedTuple):
    exact: Any
    streamed: Any
    exact_rows: int
    """Up to which "auto" takes every pair."""
    most_exact_rows: int
    features: int


_WAYS = {
    "mmd": _Ways(paths.exact_mmd, paths.streamed_mmd, 8192, 20_000, 256),
    "hsic": _Ways(paths.exact_hsic, paths.streamed_hsic, 2048, 4096, 64),
}


def _design(problem: Problem, ways: _Ways) -> Design:
    given, n_rows = problem.options.design, problem.n_rows
    if not isinstance(given, Design):
        numbers = sum(source.n_rows * source.width for source in problem.sources)
        small = n_rows <= ways.exact_rows and numbers <= _EXACT_NUMBERS
        return Complete() if small else Fourier(ways.features)
    if isinstance(given, Complete) and n_rows > ways.most_exact_rows:
        raise InputError(
            f"Complete() takes at most {ways.most_exact_rows:,} rows in this test, and there are "
            f"{n_rows:,}. Use design='auto' or dkt.Fourier(), which take any number."
        )
    return given


def _check_size(design: Design, kernels: list[tuple[Kernel, ...]]) -> None:
    each = design.per_kernel ** len(kernels[0]) if isinstance(design, Fourier) else 1
    if len(kernels) > MOST_KERNELS or len(kernels) * each > MOST_FEATURES:
        raise InputError(
            f"kernel and bandwidth make {len(kernels)} kernels under {design}. The limits are "
            f"{MOST_KERNELS} kernels and {MOST_FEATURES:,} features in all, where for HSIC x's "
            "and y's multiply. Give fewer."
        )


class Measured(NamedTuple):
    """Pooled over the kernels. Nothing protects these."""

    statistics: Floats
    """Observed, and then resampled."""
    floor: Floor | None


class BoundedTest:
    """A test that is ready to run. For a private one, no row has been read yet."""

    def __init__(self, discrepancy: Discrepancy, x: Any, y: Any, options: Options) -> None:
        self.options, self._draws = options, resamples_for(options)
        self._driver, ways = Driver(options, x, y), _WAYS[discrepancy.name]
        self.problem = pose(discrepancy, x, y, options, self._driver.rules.older)
        design, sources = _design(self.problem, ways), self.problem.sources
        self._resampling = check_bounded(discrepancy.name, design.name)
        # With no pilot to centre them, rows need all the digits that they were stored with.
        single = isinstance(design, Fourier) and all(source.itemsize <= 4 for source in sources)
        spaces = public_spaces(
            sources[: discrepancy.n_spaces], options, np.float32 if single else np.float64
        )
        public = paths.Public(
            self.problem, spaces, design, self._driver.seed, self._driver.rules.older
        )
        self.kernels = public.encoding.kernels()
        _check_size(design, self.kernels)
        self.path: paths.Path = (ways.streamed if isinstance(design, Fourier) else ways.exact)(
            public
        )
        self.weights = kernel_weights(options.weights, self.kernels)

    def measure(self) -> Measured:
        options, floor = self.options, None
        nu = float(options.nu or min(self.problem.sizes))
        pooled = partial(pool, options.combine, weights=self.weights, nu=nu)
        with serial_blas(), np.errstate(all="ignore"):
            summary = self._driver.summarise(self.path.layout, self.path.basis)
            each = self.path.resample(summary, self._draws, self._driver.rng("resamples"))
            if self.path.floor and options.ordered and self.problem.memory is None:
                floor = self.path.floor(summary)
                floor = floor._replace(value=pooled(floor.value[:, None])[0])
            return Measured(pooled(each), floor)

    def private(self) -> PrivateResult:
        """Nothing that depends on the rows leaves this method, but the decision."""
        epsilon, delta, alpha = map(
            float, (self.options.epsilon, self.options.delta, self.options.alpha)
        )
        statistics = with_floor(*discreetly(self.measure), self.path.sensitivity)
        reject = private_decision(
            statistics, self.path.sensitivity, noise_scale(epsilon, delta), alpha
        )
        return PrivateResult(**self._settings(reject), epsilon=epsilon, delta=delta)

    def robust(self) -> RobustResult:
        options, bound, alpha = self.options, self.path.sensitivity, float(self.options.alpha)
        allowance = allowance_for(bound, options.corrupted)
        if allowance >= bound.largest:
            most = math.ceil((bound.largest / 2 - bound.rounding) / bound.per_row) - 1
            raise InputError(
                f"corrupted={options.corrupted} rows could explain any statistic on so few rows, "
                f"so the test could never reject. Use more rows, or corrupted={most} at the very "
                "most."
            )
        finding = robust_finding(*self.measure(), bound, options.corrupted, alpha)
        beyond_chance = finding.statistic > bound.by_chance(alpha, len(self.kernels)) + allowance
        return RobustResult(
            **self._settings(finding.pvalue <= alpha, options.ordered and beyond_chance),
            **finding._asdict(),
            corrupted=options.corrupted,
            seed=self._driver.seed,
            notes=self.problem.inputs.notes,
        )

    def _settings(self, reject: bool, doubt: bool = False) -> dict[str, Any]:
        options, problem, kernels = self.options, self.problem, []
        for parts, weight in zip(self.kernels, self.weights.tolist(), strict=True):
            kernels.append(PooledKernel(*named(parts), weight))
        numeric = any(v.span == 1 for source in problem.sources for v in source.variables)
        unscaled = isinstance(options.scale, Real) and float(options.scale) == 1
        return {
            "test": problem.discrepancy.name,
            "verdict": "difference" if reject else "inconclusive" if doubt else "no difference",
            "reject": reject,
            "alpha": float(options.alpha),
            "n_resamples": self._draws,
            "resampling": self._resampling,
            "order": options.order,
            "group_size": int(self.path.group_size),
            "design": repr(self.path.layout.design),
            "combine": options.combine,
            "kernels": tuple(kernels),
            "unit_scale": numeric and unscaled and isinstance(options.bandwidth, str),
            "sensitivity": self.path.sensitivity.of(1),
            "inputs": tuple(source.name for source in problem.sources),
            "n_rows": problem.sizes[: len(self.path.n_used)],
            "n_used": self.path.n_used,
            "set_aside": problem.inputs.set_aside,
        }
