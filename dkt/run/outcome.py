"""All that a test found, in plain fields: what a result is made from."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.inference.decision import Finding, Procedure
from dkt.inference.effect import Effect
from dkt.inference.witness import Drift
from dkt.kernels.catalogue import Kernel
from dkt.run.scoring import Scorer


class Outcome(NamedTuple):
    test: str
    """The name of the discrepancy."""
    design: str
    inputs: tuple[str, ...]
    n_rows: tuple[int, ...]
    n_used: tuple[int, ...]
    procedure: Procedure
    finding: Finding
    seed: int
    kernels: list[tuple[Kernel, ...]]
    views: NDArray[np.int64]
    """The kernel of each view."""
    effect: Effect
    advice: str
    """What is left to try, should the order of the rows leave the verdict in doubt."""
    tolerance: float | None = None
    factor: float = 1.0
    """What turns a statistic into the user's units."""
    set_aside: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()
    drift: tuple[Drift, ...] = ()
    scorer: Scorer | None = None


def best_view(finding: Finding) -> int:
    """The view whose statistic is reported; or, of pooled ones, that with the least p-value."""
    combined = finding.combined
    return int(np.lexsort((combined.pvalues, combined.statistics != combined.statistic))[0])
