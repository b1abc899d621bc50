"""Turn the evidence of all cells into p-values, and correct them for their number."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from dkt.inference import cell_order
from dkt.inference.cell_signs import SMALLEST, share_tail, smallest_tails, view_ranks
from dkt.inference.cells import Evidence
from dkt.inference.pairing import Pairing
from dkt.kernels.distances import Floats

CORRECTIONS = ("max_t", "fdr")

_SUSPECT = 4.0  # an inflation that chance does not give, and behind which a difference may hide
_DEPENDENT = 2.0  # an inflation that chance seldom gives
_STRIKING = 1e-4  # a tail that is worth a doubt, however few the cells
_DRIFT_MARGIN = 100.0  # runs that chance has made alike have small steps, and so too small a tail


class Decisions(NamedTuple):
    """An entry for each cell that was tested."""

    cells: NDArray[np.int64]
    effect_size: Floats
    spread: Floats
    pvalue: Floats
    pvalue_adjusted: Floats
    reject: NDArray[np.bool_]
    inconclusive: NDArray[np.bool_]
    n_groups: NDArray[np.int64]
    """How many groups of rows of each sample were about independent."""


def _allowance(
    found: NDArray[np.void], order: Floats, pairing: Pairing
) -> tuple[Floats, NDArray[np.int64]]:
    """Cells x views: the inflation that the order of the rows calls for, and the groups left."""
    inflation = found["inflation"]
    if order.ndim:
        inflation = np.maximum(inflation, cell_order.field_inflation(order))
    halvings = np.maximum.accumulate(found["halvings"], axis=1).astype(np.int64)
    return inflation, pairing.n_groups >> halvings


def _tails(
    found: NDArray[np.void], inflation: Floats, groups: NDArray[np.int64], pairing: Pairing
) -> Floats:
    """Each cell's smallest tail, deflated and with fewer degrees of freedom."""
    ranks = view_ranks(found["rank"])
    usable = (ranks > 0) & (ranks <= np.maximum(groups // 4, 2))
    k, count = ranks[usable], groups[usable]
    statistic = (found["terms"] / inflation).cumsum(axis=1)[usable]
    statistic *= (pairing.n_signs - k) / np.maximum(count - k, 1)
    tails = np.ones(ranks.shape)
    tails[usable] = share_tail(statistic / (1 + statistic), k, np.maximum(count, k + 1))
    # Rows that are dependent however far they are merged say no more than signs on so few runs.
    last_resort = (groups < pairing.n_groups) & (groups < 2 * cell_order.LAST_RESORT)
    tails = np.maximum(tails, np.where(last_resort, 2.0 ** (1 - groups), SMALLEST))
    smallest: Floats = np.maximum(tails.min(axis=1), found["tail"])
    return smallest


def _doubts(
    found: NDArray[np.void], inflation: Floats, pairing: Pairing, critical: float
) -> NDArray[np.bool_]:
    """Whether the order of the rows may hide a difference, in each cell.

    A difference that grows along the rows looks like dependence, and so deflates itself. Hence a
    cell is in doubt if its tail was below ``critical`` before dependence was allowed for, or is
    so when the drift is not counted as noise.
    """
    most = inflation.max(axis=1)
    dependent = (most > _DEPENDENT) | found["halvings"].any(axis=1)
    all_groups = np.full(inflation.shape, pairing.n_groups)
    at_face_value = _tails(found, np.ones_like(inflation), all_groups, pairing)
    tail = np.minimum(at_face_value, _DRIFT_MARGIN * found["drift_tail"])
    held_back = dependent & (tail < min(critical, _STRIKING))
    doubt: NDArray[np.bool_] = found["changed"] | held_back | (found["plain"] & (most > _SUSPECT))
    return doubt


def decide_cells(evidence: Evidence, n_resamples: int, correction: str, alpha: float) -> Decisions:
    """Westfall and Young's (1993) single-step correction, or Benjamini and Hochberg's (1995)."""
    pairing, found = evidence.pairing, np.concatenate(evidence.cells)
    assert pairing is not None
    inflation, groups = _allowance(found, evidence.order, pairing)
    tail = _tails(found, inflation, groups, pairing)
    null = np.sort(smallest_tails(evidence.maxima, pairing.n_signs))
    pvalue = (1 + found["reached"]) / (1 + n_resamples) * (tail / found["tail"])
    # Beyond every resample, the views' tails add up to a bound. No p-value is below the chance
    # of drawing the observed signs.
    bound = tail * (view_ranks(found["rank"]) > 0).sum(axis=1)
    pvalue = np.where(found["reached"] == 0, np.minimum(pvalue, bound), pvalue)
    pvalue = np.where(found["rank"] > 0, np.clip(pvalue, 2.0 ** (1 - pairing.n_groups), 1), 1)
    if correction == "fdr":
        adjusted = stats.false_discovery_control(pvalue)
    else:
        adjusted = np.maximum((1 + null.searchsorted(tail, "right")) / (1 + n_resamples), pvalue)
    reject = adjusted <= alpha
    doubt = _doubts(found, inflation, pairing, float(np.quantile(null, alpha)))
    return Decisions(
        found["cell"],
        found["effect_size"],
        found["spread"],
        pvalue,
        adjusted,
        reject,
        doubt & ~reject,
        groups[:, 0],
    )
