"""The robust test of Schrab and Kim (2024), as a p-value."""

from typing import NamedTuple

import numpy as np

from dkt.inference.floors import Floor
from dkt.inference.sensitivity import Sensitivity
from dkt.kernels.distances import Floats


class RobustFinding(NamedTuple):
    statistic: float
    pvalue: float
    threshold: float
    """The test rejects if the statistic is above this."""
    allowance: float
    """The part of the threshold that is there for the corrupted rows."""


def allowance_for(sensitivity: Sensitivity, corrupted: int) -> float:
    """Corrupted rows can raise the observed statistic, and lower each resampled one as far."""
    return 2 * sensitivity.of(corrupted)


def robust_finding(
    statistics: Floats, floor: Floor | None, sensitivity: Sensitivity, corrupted: int, alpha: float
) -> RobustFinding:
    """Rank the first statistic among the others, each raised by the allowance."""
    allowance = allowance_for(sensitivity, corrupted)
    raised = np.sort(statistics[1:] + allowance)[::-1]
    if floor is not None:
        padding = sensitivity.of(corrupted) + floor.sensitivity.of(corrupted)
        raised = np.maximum(raised, floor.value + padding)
    pvalues = np.arange(1, len(statistics) + 1) / len(statistics)
    pvalue = pvalues[np.count_nonzero(raised >= statistics[0])]
    threshold = raised[np.count_nonzero(pvalues <= alpha) - 1]
    return RobustFinding(float(statistics[0]), float(pvalue), float(threshold), allowance)
