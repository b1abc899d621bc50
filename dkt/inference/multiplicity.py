"""Turn the evidence of all cells into p-values, and correct them for their number."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from dkt.inference.cell_signs import (
    MOST_DIRECTIONS,
    SMALLEST,
    VIEWS,
    share_tail,
    smallest_tails,
    view_ranks,
)
from dkt.inference.cells import Evidence
from dkt.inference.dependence import (
    DECISIVE,
    FEW,
    FEWEST_RUNS,
    LongRun,
    Series,
    Spectrum,
    n_bands,
    pooled_evidence,
    shows_dependence,
)
from dkt.inference.pairing import Pairing
from dkt.kernels.distances import Floats

CORRECTIONS = ("max_t", "fdr")

_WITNESSES = 1024  # cells that say whether any is dependent: so many spread out, and the likeliest
_STANDS_OUT = 0.2  # a term's tail at face value
_RUNS_PER_DIRECTION = 4  # independent ones, without which whitening would fit a slow wander


class Decisions(NamedTuple):
    """An entry for each cell that was tested."""

    cells: NDArray[np.int64]
    effect_size: Floats
    spread: Floats
    pvalue: Floats
    pvalue_adjusted: Floats
    reject: NDArray[np.bool_]
    inconclusive: NDArray[np.bool_]
    changed: NDArray[np.bool_]
    """Which are inconclusive because a stretch of rows stands far out, not for a slow wander."""
    n_groups: NDArray[np.int64]
    """How many groups of rows of each sample were about independent."""
    dependent: NDArray[np.bool_]
    """Which were judged by their long-run variance, and not by exact signs."""
    worth: float
    """How many independent cells they are worth together."""


def _spectra(
    found: NDArray[np.void], n_runs: int
) -> Iterator[tuple[int, NDArray[np.int64], Spectrum]]:
    """Each view, the cells that have it, and the spectra of the directions that it adds there."""
    for view, ranks in enumerate(view_ranks(found["rank"]).T):
        if len(cells := np.flatnonzero(ranks)):
            energy = found["energy"][cells, view, : n_bands(n_runs)]
            freedom = np.broadcast_to(found["freedom"][cells, view, None], energy.shape)
            yield view, cells, Spectrum(energy, freedom, np.ones(len(cells)), n_runs)


def _worth(grams: Floats) -> float:
    """How many independent cells they all are worth.

    It is read from the steps between runs, in which a slow cell has no more say than the others.
    """
    steps = np.diff(np.diff(grams, axis=-1), axis=-2)
    samples = [Series(own, np.ones(own.shape[-1])) for own in steps]
    return float(Spectrum.of_grams(samples).freedom[0, -1]) / len(samples)


def _clearly_dependent(found: NDArray[np.void], n_runs: int) -> NDArray[np.bool_]:
    """Cells whose runs leave no doubt, however many are asked."""
    clear = np.zeros(len(found), bool)
    for _, cells, spectrum in _spectra(found, n_runs):
        clear[cells] |= spectrum.evidence() > np.log(DECISIVE * len(found))
    return clear


def _any_dependent(found: NDArray[np.void], worth: float, n_runs: int) -> bool:
    """Whether in some view a few of the cells show dependence, or all of them together do; or the
    cell nearest to an alarm does, in its smoothest view. Its mean says nothing of its spectrum."""
    nearest = found[np.argsort(found["tail"], kind="stable")[:1]]
    spectra, energy, freedom = [own for *_, own in _spectra(nearest, n_runs)][:1], 0.0, 0.0
    for _, cells, own in _spectra(found, n_runs):
        share = min(worth / len(cells), 1) * own.freedom.astype(np.float64)
        energy += (share * own.energy).sum(axis=0, keepdims=True)
        freedom += share.sum(axis=0, keepdims=True)
        spectra += [own, Spectrum(energy / freedom, freedom + 0, np.ones(1), n_runs)]
    return any(shows_dependence(pooled_evidence(own), n_runs) for own in spectra)


def _dependent(found: NDArray[np.void], worth: float, n_runs: int) -> NDArray[np.bool_]:
    """The cells that give up exact signs: the clearly dependent, or all if the rest are so too.

    Of very many, some are asked first. Those nearest to an alarm are always among them.
    """
    spread_out = np.arange(0, len(found), -(-len(found) // _WITNESSES))
    asked = found[np.union1d(spread_out, np.argsort(found["tail"], kind="stable")[:_WITNESSES])]
    if not _any_dependent(asked, worth, n_runs):
        return np.zeros(len(found), bool)
    if _any_dependent(asked[~_clearly_dependent(asked, n_runs)], worth, n_runs):
        return np.ones(len(found), bool)
    return _clearly_dependent(found, n_runs)


def _allow_for_order(
    found: NDArray[np.void], worth: float, pairing: Pairing
) -> tuple[Floats, NDArray[np.int64], Floats]:
    """Each cell's terms under the long-run variance, the ranks of its views, and its runs.

    What each view adds to Hotelling's statistic shrinks to what would be as rare on independent
    runs. Cells share a prior, so that together they show what is too faint for any one. They
    are ``worth`` so many independent cells.
    """
    count, terms, ranks = pairing.n_signs, found["terms"].copy(), view_ranks(found["rank"])
    runs, worst = np.full(len(found), float(count)), np.ones(len(found))
    for view, cells, spectrum in _spectra(found, pairing.n_groups):
        long_run = LongRun(spectrum, share=True, worth=worth, memory=pairing.memory_in_runs)
        before, own = VIEWS[view] // 2, terms[cells, view]
        ranks[cells, view] *= _RUNS_PER_DIRECTION * before * worst[cells] <= count
        if view == 0:
            worst[cells] = np.maximum(long_run.variance, 1)
            runs /= worst
        # Only a term that stands out needs the far tail. The rest shrink as the smoother ones do.
        far = (ranks[cells, view] > 0) & (
            count * own > special.chdtri(ranks[cells, view] - before, _STANDS_OUT)
        )
        notable, focus = long_run.only(far), found["focus"][cells[far], view]
        scores = notable.scores(np.sqrt(count * own[far]))
        as_rare = np.expm1(scores**2 / (count - 1.5)) + SMALLEST
        inflation = worst[cells]
        inflation[far] = 1 + focus * np.maximum(own[far] / as_rare - 1, 0)
        terms[cells, view] /= inflation
        if view:
            worst[cells[far]] = np.maximum(worst[cells[far]], 1 + focus * (notable.variance - 1))
    return terms, ranks, runs


def _tails(terms: Floats, ranks: NDArray[np.int64], n_signs: int) -> Floats:
    """Each cell's smallest tail in any view that has a rank."""
    statistic, tails = terms.cumsum(axis=1)[ranks > 0], np.ones(ranks.shape)
    tails[ranks > 0] = share_tail(statistic / (1 + statistic), ranks[ranks > 0], n_signs)
    smallest: Floats = tails.min(axis=1)
    return smallest


def _wandering(found: NDArray[np.void], worth: float, pairing: Pairing) -> NDArray[np.bool_]:
    """Whether each cell's dependence lasts through the sample, as a growing difference would.

    What happens within a stated memory is no sign of that.
    """
    lasting = np.zeros(len(found), bool)
    stretches = math.ceil(pairing.n_groups / max(pairing.memory_in_runs or 1, 1))
    for _, cells, spectrum in _spectra(found, stretches):
        lasting[cells] |= LongRun(spectrum, share=True, worth=worth).lasting > 0.5
    return lasting | (stretches < FEWEST_RUNS)


def _in_order(parts: Sequence[NDArray[np.void]]) -> NDArray[np.void]:
    """Joined by cell, whatever the strips were, with no second copy."""
    cells = np.sort(np.concatenate([part["cell"] for part in parts]))
    found = np.empty(len(cells), parts[0].dtype)
    for part in parts:
        found[cells.searchsorted(part["cell"])] = part
    return found


def decide_cells(evidence: Evidence, n_resamples: int, correction: str, alpha: float) -> Decisions:
    """Westfall and Young's (1993) single-step correction, or Benjamini and Hochberg's (1995)."""
    pairing, found = evidence.pairing, _in_order(evidence.cells)
    assert pairing is not None
    ranks, runs = view_ranks(found["rank"]), np.full(len(found), pairing.n_groups, np.float64)
    at_face_value = np.maximum(_tails(found["terms"], ranks, pairing.n_signs), found["tail"])
    tail, dependent, worth = at_face_value.copy(), np.zeros(len(found), bool), 1.0
    held = dependent
    if evidence.grams.ndim:
        worth = _worth(evidence.grams)
        dependent = _dependent(found, worth, pairing.n_groups)
        held = dependent if pairing.memory is None else np.full(len(found), pairing.memory > 0)
        some = found if held.all() else found[held]
        terms, ranks[held], runs[held] = _allow_for_order(some, worth, pairing)
        tail[held] = np.maximum(tail[held], _tails(terms, ranks[held], pairing.n_signs))
    null = np.sort(smallest_tails(evidence.maxima, pairing.n_signs))
    pvalue = (1 + found["reached"]) / (1 + n_resamples) * (tail / found["tail"])
    # Beyond every resample, the views' tails add up to a bound. No p-value is below the chance
    # of drawing the observed signs.
    bound = tail * (ranks > 0).sum(axis=1)
    pvalue = np.where(found["reached"] == 0, np.minimum(pvalue, bound), pvalue)
    pvalue = np.where(found["rank"] > 0, np.clip(pvalue, 1 / pairing.outcomes, 1), 1)
    if correction == "fdr":
        adjusted = stats.false_discovery_control(pvalue)
    else:
        adjusted = np.maximum((1 + null.searchsorted(tail, "right")) / (1 + n_resamples), pvalue)
    reject = adjusted <= alpha
    # A change or a drift in both samples, as when they are sorted alike, is no difference.
    plainly = alpha / (MOST_DIRECTIONS * len(found))
    suspect = ~reject & (np.minimum(found["face_tail"], at_face_value) < plainly)
    changed = ~reject & found["changed"] | suspect & found["step"]
    doubt = suspect & dependent
    blind = (runs < FEW) & (pairing.memory is None)
    doubt[doubt & ~blind] = _wandering(found[doubt & ~blind], worth, pairing)
    return Decisions(
        found["cell"],
        found["effect_size"],
        found["spread"],
        pvalue,
        adjusted,
        reject,
        doubt | changed,
        changed,
        np.ceil(runs).astype(np.int64),
        held,
        worth,
    )
