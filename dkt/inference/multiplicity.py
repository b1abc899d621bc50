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


def _allowing_for_order(
    found: NDArray[np.void], order: Floats, pairing: Pairing
) -> tuple[Floats, NDArray[np.int64]]:
    """Each cell's smallest tail, deflated and with fewer degrees of freedom; and its groups."""
    inflation = found["inflation"]
    if order.ndim:
        inflation = np.maximum(inflation, cell_order.field_inflation(order))
    ranks = view_ranks(found["rank"])
    groups = pairing.n_groups >> np.maximum.accumulate(found["halvings"], axis=1).astype(np.int64)
    usable = (ranks > 0) & (ranks <= np.maximum(groups // 4, 2))
    k, count = ranks[usable], groups[usable]
    statistic = (found["terms"] / inflation).cumsum(axis=1)[usable]
    statistic *= (pairing.n_signs - k) / np.maximum(count - k, 1)
    tails = np.ones(ranks.shape)
    tails[usable] = share_tail(statistic / (1 + statistic), k, np.maximum(count, k + 1))
    # Rows that are dependent however far they are merged say no more than signs on so few runs.
    last_resort = (groups < pairing.n_groups) & (groups < 2 * cell_order.LAST_RESORT)
    tails = np.maximum(tails, np.where(last_resort, 2.0 ** (1 - groups), SMALLEST))
    return np.maximum(tails.min(axis=1), found["tail"]), groups[:, 0]


def decide_cells(evidence: Evidence, n_resamples: int, correction: str, alpha: float) -> Decisions:
    """Westfall and Young's (1993) single-step correction, or Benjamini and Hochberg's (1995)."""
    pairing, found = evidence.pairing, np.concatenate(evidence.cells)
    assert pairing is not None
    tail, groups = _allowing_for_order(found, evidence.order, pairing)
    pvalue = (1 + found["reached"]) / (1 + n_resamples) * (tail / found["tail"])
    # Beyond every resample, the views' tails add up to a bound. No p-value is below the chance
    # of drawing the observed signs.
    bound = tail * (view_ranks(found["rank"]) > 0).sum(axis=1)
    pvalue = np.where(found["reached"] == 0, np.minimum(pvalue, bound), pvalue)
    pvalue = np.where(found["rank"] > 0, np.clip(pvalue, 2.0 ** (1 - pairing.n_groups), 1), 1)
    if correction == "fdr":
        adjusted = stats.false_discovery_control(pvalue)
    else:
        null = np.sort(smallest_tails(evidence.maxima, pairing.n_signs))
        adjusted = np.maximum((1 + null.searchsorted(tail, "right")) / (1 + n_resamples), pvalue)
    reject = adjusted <= alpha
    doubt = found["changed"] | (found["plain"] & (found["inflation"].max(axis=1) > _SUSPECT))
    return Decisions(
        found["cell"],
        found["effect_size"],
        found["spread"],
        pvalue,
        adjusted,
        reject,
        doubt & ~reject,
        groups,
    )
