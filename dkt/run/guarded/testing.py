"""Carry out a private or a robust test, from its inputs to its decision."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from dkt.data.failures import ReadError
from dkt.data.source import Inputs, Source
from dkt.designs.base import Design
from dkt.designs.features import Fourier
from dkt.designs.quadratic import Complete
from dkt.errors import InputError
from dkt.inference.combining import pool
from dkt.inference.privacy import noise_scale, private_decision
from dkt.inference.robustness import RobustFinding, allowance_for, robust_finding
from dkt.kernels.catalogue import Kernel
from dkt.kernels.distances import Floats
from dkt.run.checkpoints import resumable
from dkt.run.execute import Executor, serial_blas
from dkt.run.guarded import hsic, mmd
from dkt.run.guarded.opening import discreetly, open_guarded
from dkt.run.guarded.options import GuardedOptions, PrivateOptions, RobustOptions
from dkt.run.guarded.paths import Path, Setting
from dkt.run.guarded.spaces import public_spaces
from dkt.run.options import generator, seed_from
from dkt.run.rules import check_guarded
from dkt.run.testing import kernel_weights

MOST_EXACT_ROWS = {"mmd": 20_000, "hsic": 4096}
MOST_KERNELS = 32
MOST_FEATURES = 2**17

_PATHS = {
    ("mmd", "complete"): mmd.exact,
    ("mmd", "fourier"): mmd.streamed,
    ("hsic", "complete"): hsic.exact,
    ("hsic", "fourier"): hsic.streamed,
}
_EXACT_ROWS = {"mmd": 8192, "hsic": 2048}  # up to which "auto" takes every pair
_EXACT_NUMBERS = 2**25
_FEATURES = {"mmd": 256, "hsic": 64}
_LIGHT = 2**21  # numbers, up to which rows in memory are not worth a graph


class Guarded(NamedTuple):
    """A test that is ready to run. For a private one, no row has been read yet."""

    discrepancy: str
    inputs: Inputs
    setting: Setting
    resampling: str
    path: Path
    kernels: list[tuple[Kernel, ...]]
    weights: Floats
    executor: Executor

    @property
    def nu(self) -> float:
        return float(self.setting.options.nu or min(self.setting.sizes))

    def statistics(self) -> Floats:
        """The pooled statistic, observed and then resampled. Nothing protects these."""
        options, work = self.setting.options, self.path.work
        light = _numbers(work.sources) <= _LIGHT
        with serial_blas():
            summary = self.executor(work, progress=options.progress, light=light)
            rng = generator(self.setting.seed, "resamples")
            each = self.path.resample(summary, int(options.n_resamples), rng)
        with np.errstate(all="ignore"):
            return pool(options.combine, each, self.weights, self.nu)


def _numbers(sources: Sequence[Source]) -> int:
    return sum(source.n_rows * source.width for source in sources)


def _design(discrepancy: str, given: Any, sources: Sequence[Source]) -> Any:
    n_rows = sum(source.n_rows for source in sources) // (1 if discrepancy == "mmd" else 2)
    if not isinstance(given, Design):
        small = n_rows <= _EXACT_ROWS[discrepancy] and _numbers(sources) <= _EXACT_NUMBERS
        return Complete() if small else Fourier(_FEATURES[discrepancy])
    if isinstance(given, Complete) and n_rows > MOST_EXACT_ROWS[discrepancy]:
        raise InputError(
            f"Complete() takes at most {MOST_EXACT_ROWS[discrepancy]:,} rows in this test, and "
            f"there are {n_rows:,}. Use design='auto' or dkt.Fourier(), which take any number."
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


def prepare(discrepancy: str, x: Any, y: Any, options: GuardedOptions) -> Guarded:
    options, executor = resumable(options, x, y)
    inputs, seed = open_guarded(discrepancy, x, y, options), seed_from(options.rng)
    sources, two_samples = inputs.sources, discrepancy == "mmd"
    design = _design(discrepancy, options.design, sources)
    resampling = check_guarded(discrepancy, design.name)
    # With no pilot to centre them, rows need all the digits that they were stored with.
    single = isinstance(design, Fourier) and all(source.itemsize <= 4 for source in sources)
    dtype = np.float32 if single else np.float64
    spaces = public_spaces(sources[:1] if two_samples else sources, options, dtype)
    kernels = list(product(*(space.reported_kernels() for space in spaces)))
    _check_size(design, kernels)
    setting = Setting(sources, spaces, design, options, seed)
    path = _PATHS[discrepancy, design.name](setting)
    weights = kernel_weights(options.weights, kernels)
    return Guarded(discrepancy, inputs, setting, resampling, path, kernels, weights, executor)


def run_private(test: Guarded, options: PrivateOptions) -> bool:
    """The decision. Nothing else that depends on the rows leaves this function."""
    scale = noise_scale(float(options.epsilon), float(options.delta))
    statistics = discreetly(test.statistics, ReadError)
    return private_decision(statistics, test.path.sensitivity, scale, float(options.alpha))


def run_robust(test: Guarded, options: RobustOptions) -> tuple[RobustFinding, bool]:
    """The finding, and whether the runs may have hidden a difference."""
    bound, alpha = test.path.sensitivity, float(options.alpha)
    allowance = allowance_for(bound, int(options.corrupted))
    if allowance >= bound.largest:
        most = math.ceil((bound.largest / 2 - bound.rounding) / bound.per_row) - 1
        raise InputError(
            f"corrupted={options.corrupted} rows could explain any statistic on so few rows, so "
            f"the test could never reject. Use more rows, or corrupted={most} at the very most."
        )
    finding = robust_finding(test.statistics(), allowance, alpha)
    beyond_chance = finding.statistic > bound.by_chance(alpha, len(test.kernels)) + allowance
    return finding, options.order == "auto" and beyond_chance and finding.pvalue > alpha
