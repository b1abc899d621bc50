"""From a test's options and its views to the procedure by which it decides."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dkt.channels.basis import Views
from dkt.engine.problem import positive_numbers
from dkt.errors import InputError
from dkt.inference.combining import WEIGHTINGS, Combination
from dkt.inference.decision import Procedure
from dkt.inference.resampling import require_resamples
from dkt.kernels.catalogue import Kernel
from dkt.kernels.distances import Floats
from dkt.options import MOST_RESAMPLES, Options

_RESAMPLES = 999


def kernel_weights(given: Any, kernels: list[tuple[Kernel, ...]]) -> Floats:
    """A named weighting goes by the rank of each bandwidth within its family."""
    if not isinstance(given, str):
        weights = np.array(positive_numbers("weights", given))
        if len(weights) != len(kernels):
            raise InputError(
                f"weights has {len(weights)} entries, but there are {len(kernels)} kernels. Give "
                "one for each kernel and bandwidth, or name a weighting."
            )
        return weights / weights.sum()
    weights = np.ones(len(kernels))
    for side in zip(*kernels, strict=True):
        for family in {kernel.family for kernel in side}:
            members = [index for index, kernel in enumerate(side) if kernel.family == family]
            sizes, ranks = np.unique([side[i].bandwidth for i in members], return_inverse=True)
            weights[members] *= WEIGHTINGS[given](ranks + 1.0, len(sizes))
    return weights / weights.sum()


def resamples_for(options: Options, share: float = 1.0) -> int:
    """As given; or else enough for the ``share`` of alpha that the heaviest view must reach."""
    alpha, most = float(options.alpha), MOST_RESAMPLES[options.question]
    enough = min(math.ceil((5 if share < 1 else 10) / (alpha * share)) - 1, most)
    require_resamples(count := options.n_resamples or max(_RESAMPLES, enough), most, alpha, share)
    return count


def procedure_for(
    options: Options,
    views: Views,
    n_used: Sequence[int],
    resampling: str,
    most_runs: int,
    memory: int | None = None,
) -> Procedure:
    weights = views.weights
    if weights is None:
        weights = kernel_weights(options.weights, views.listed)[views.kernels]
    nu = options.nu(min(n_used)) if callable(options.nu) else options.nu
    how = Combination(
        options.combine, weights / weights.sum(), float(options.alpha), options.normaliser, nu
    )
    count = resamples_for(options, how.share)
    return Procedure(how, resampling, count, options.ordered, options.paired, most_runs, memory)
