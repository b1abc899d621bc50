"""How far each cell's mean has moved: an interval, and a test against a tolerance.

The mean is a ratio, of a sum to the rows that are not gaps. Its error is that of the groups'
residuals: cluster-robust where the groups are independent, and else from the long-run variance.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from dkt.inference.cells import UNEQUAL, Evidence
from dkt.inference.dependence import LongRun, Series, Spectrum, n_bands
from dkt.inference.multiplicity import Decisions
from dkt.inference.pairing import Pairing
from dkt.kernels.distances import Floats

Records = NDArray[np.void]

_FLOOR = float(np.finfo(np.float16).tiny)
_SECANT_STEPS = 3  # which find a quantile to within a hundredth


def measure(pairing: Pairing, cells: NDArray[np.int64], sums: Floats, rows: Floats) -> Records:
    """From groups x cells: the sums of the values, and how many there were."""
    bands = n_bands(pairing.n_groups) * pairing.checks_order
    found = np.zeros(
        len(cells),
        [
            ("cell", np.int64),
            ("baseline", np.float64),
            ("shift", np.float64),
            ("error", np.float64),  # the standard error, were the groups independent
            ("freedom", np.float32),
            ("energy", np.float16, (bands,)),  # the spectrum, over the square of that error
            ("samples", np.float16),  # how many it is worth
        ],
    )
    means, residuals, leverages = [], [], []
    with np.errstate(invalid="ignore", divide="ignore"):  # a sample may have nothing but gaps
        for own in np.split(np.arange(len(sums)), [len(pairing.counts[0])]):
            leverages.append(rows[own] / rows[own].sum(axis=0))
            means.append(sums[own].sum(axis=0) / rows[own].sum(axis=0))
            residuals.append((sums[own] - means[-1] * rows[own]) / rows[own].sum(axis=0))
        found["cell"], found["baseline"], found["shift"] = cells, means[0], means[1] - means[0]
        found["error"], found["freedom"] = _error(pairing, residuals, leverages)
    if bands:
        unit = np.where(found["error"] > 0, found["error"], np.inf)
        parts = [residuals[0] - residuals[1]] if pairing.paired else residuals
        spectrum = Spectrum.of_features(
            [
                Series(np.nan_to_num(part) / unit, counts / counts.sum())
                for part, counts in zip(parts, pairing.counts, strict=False)
            ]
        )
        found["energy"] = np.clip(spectrum.energy, _FLOOR, 1 / _FLOOR)
        found["samples"] = spectrum.freedom[:, 0]
    if not pairing.is_permuted:
        found["error"] = np.maximum(found["error"], _implied_error(pairing, residuals))
    return found


def _implied_error(pairing: Pairing, residuals: list[Floats]) -> Floats | float:
    """What the larger sample implies. The smaller one can lack a skewed column's rare values, which
    moves its mean and shrinks its spread at once."""
    (m, n), larger = sorted(pairing.totals), int(pairing.totals.argmax())
    return (
        np.linalg.norm(residuals[larger], axis=0) * np.sqrt(1 + n / m) if n > UNEQUAL * m else 0.0
    )


def _error(
    pairing: Pairing, residuals: list[Floats], leverages: list[Floats]
) -> tuple[Floats, Floats | int]:
    """With its degrees of freedom. Groups that share a sign may go together."""
    rows = np.repeat(pairing.totals, list(map(len, pairing.counts)))[:, None]
    if pairing.is_permuted:  # too few on one side to show their own spread, so it is pooled
        squares = ((pairing.shares().T @ (rows * np.vstack(residuals))) ** 2).sum(axis=0)
        return np.sqrt(squares * pairing.n_signs / (pairing.n_signs - 1)), pairing.n_signs - 1
    # A group pulls the mean towards itself, and so hides a part of its residual (HC2).
    unbiased = np.vstack(residuals) / np.sqrt(1 - np.vstack(leverages))
    error = np.linalg.norm(pairing.shares().T @ (rows * unbiased), axis=0)
    return error, 1 / np.max([(own**2).sum(axis=0) for own in leverages], axis=0) - 1


class Shifts(NamedTuple):
    """An entry for each cell that was tested. One that has no mean in both samples has NaN."""

    baseline: Floats
    """The mean of x, from the origin of the sums."""
    shift: Floats
    margin: Floats
    """Half of the interval's width."""
    pvalue: Floats
    """That the shift is within the tolerance. It is below alpha if the interval lies beyond."""


def _margins(long_run: LongRun, score: float) -> Floats:
    """The means that are as rare as a normal score, by the secant method on logarithms."""
    at, slope = np.log(score * np.sqrt(long_run.variance)), 1.0
    miss = np.log(long_run.scores(np.exp(at)) / score)
    for _ in range(_SECANT_STEPS - 1):
        step, before = -miss / slope, miss
        at += step
        miss = np.log(long_run.scores(np.exp(at)) / score)
        slope = np.clip((miss - before) / np.where(step == 0, 1, step), 0.1, 1)
    return np.exp(at - miss / slope)


def judge_shifts(
    evidence: Evidence, decided: Decisions, alpha: float, tolerances: Floats, rounding: Floats
) -> Shifts:
    """The two arrays have an entry for each cell that was tested. No error is below rounding."""
    cells, pairing = decided.cells, evidence.pairing
    shifts = Shifts(*np.full((4, len(cells)), np.nan))
    if not evidence.shifts or pairing is None:
        return shifts
    found = np.concatenate(evidence.shifts)
    found = found[np.argsort(found["cell"])]
    found = found[np.isfinite(found["shift"])]
    at, error = cells.searchsorted(found["cell"]), found["error"]
    shifts.baseline[at], shifts.shift[at] = found["baseline"], found["shift"]
    excess = np.maximum(np.abs(found["shift"]) - tolerances[at] - rounding[at], 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.minimum(np.where(excess > 0, excess / error, 0), 1e15)
    margin = special.stdtrit(found["freedom"], 1 - alpha / 2)
    tail = special.stdtr(found["freedom"], -ratio)
    if (slow := decided.dependent[at] & (error > 0)).any():
        energy = found["energy"][slow]
        freedom = np.broadcast_to(found["samples"][slow, None], energy.shape)
        spectrum = Spectrum(energy, freedom, np.ones(len(energy)), pairing.n_groups)
        memory = pairing.memory_in_runs
        long_run = LongRun(spectrum, share=True, worth=decided.worth, memory=memory)
        margin[slow] = _margins(long_run, special.ndtri(1 - alpha / 2))
        if tolerances.any():
            tail[slow] = special.ndtr(-long_run.scores(ratio[slow]))
    # Where one group holds all of a sample's values, nothing shows how far they stray.
    shifts.margin[at] = np.nan_to_num(margin * error, nan=np.inf, posinf=np.inf) + rounding[at]
    shifts.pvalue[at] = np.nan_to_num(2 * tail, nan=1.0)
    return shifts


def corrected(pvalues: Floats, correction: str) -> Floats:
    """For their number: by Benjamini and Hochberg (1995), or else by Holm (1979)."""
    if correction == "fdr":
        adjusted: Floats = stats.false_discovery_control(pvalues)
        return adjusted
    order, adjusted = np.argsort(pvalues), np.empty(len(pvalues))
    adjusted[order] = np.maximum.accumulate(pvalues[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
