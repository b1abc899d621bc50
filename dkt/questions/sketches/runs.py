"""A sketch's sums over runs of rows: how their number stays bounded, and how they hide the rows.

Beside ``counts`` and each channel's sums, the summary has `EFFECT`: the effect size's features,
scaled up to the whole run; ``effect_counts``, the rows that those rest on; and ``noisy_counts``,
the rows for which a save has added noise, which no later save repeats.
"""

from bisect import bisect_left

import numpy as np

from dkt.channels.basis import Basis
from dkt.channels.cells import Cells
from dkt.channels.tallies.bins import FEWEST
from dkt.channels.tallies.channel import Tallies
from dkt.execute.blas import serial_blas
from dkt.inference.runs import deviations
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import BLOCK, Indices
from dkt.summaries.summary import Summary

EFFECT = "effect"

EFFECT_ROWS = 2**18
"""Up to twice as many rows all count towards the effect size."""

RUNS = 128
"""A long sketch has from so many runs to twice as many."""

UNKNOWNS = 2
"""An exact saved sum covers at least so many of the rows' values for each number in it."""

FEWEST_SAVED_RUNS = 16
"""Merging to fewer would cost a test too much of its power."""

FEWEST_NOISY_ROWS = 16
"""A little noise cannot hide the rows of a shorter run."""

_AMPLE_ROWS = 2048  # from which twice the fewest runs are kept
_EFFECT_NOISE = 0.25  # of the sampling variance


def without_lone_values(rows: Floats, cells: Cells) -> Floats:
    """A pilot's rows. Where a number has only a few values, among its gaps or beside one constant,
    its centre, scale and quantiles would give them away. So they become as the other rows."""
    rows, numbers = rows.copy(), cells.columns[cells.spans == 1]
    own, few = rows[:, numbers], min(FEWEST - 1, len(rows) // 10)
    present = len(own) - np.isnan(own).sum(axis=0)
    middle = np.take_along_axis(np.sort(own, axis=0), present[None] // 2, axis=0)
    others = ~np.isnan(own) & (own != middle)
    others &= others.sum(axis=0) <= few
    own = np.where(others, middle, own)
    rows[:, numbers] = np.where(present - others.sum(axis=0) <= few, np.nan, own)
    return rows


def runs_of(summary: Summary, basis: Basis) -> Summary:
    """From what a pass leaves."""
    counts, waves, used = summary["counts"], summary[EFFECT][:, :-1], summary[EFFECT][:, -1]
    effect = {EFFECT: waves * (counts / used)[:, None], "effect_counts": used.astype(np.int64)}
    own = {name: summary[name] for name in basis.features}
    return Summary.of({"counts": counts, "noisy_counts": np.zeros_like(counts), **own, **effect})


def landmark_step(runs: Summary, basis: Basis) -> float:
    """The mean step of the landmarks. Each run's followed from that of the effect size."""
    skips = np.rint(runs["counts"] / runs["effect_counts"].clip(1))
    steps = [basis.step_for(skip * EFFECT_ROWS) for skip in skips.tolist()]
    return float(np.average(steps, weights=runs["counts"]))


def appended(runs: Summary, later: Summary) -> Summary:
    """Join neighbours for as long as they make at most one part in `RUNS` of the rows.

    Any two neighbours that are left make more than that, so at most twice `RUNS` remain.
    """
    both = runs.followed_by(later)
    most, starts, held = int(both["counts"].sum()) / RUNS, [0], 0
    for index, count in enumerate(both["counts"].tolist()):
        if held >= BLOCK and held + count > most:
            starts.append(index)
            held = 0
        held += count
    return both.merged(np.array(starts))


def _starts(counts: Indices, fewest: int) -> Indices:
    starts, held = [0], 0
    for index, count in enumerate(counts.tolist()):
        if held >= fewest:
            starts.append(index)
            held = 0
        held += count
    short = len(starts) > 1 and held < fewest
    return np.array(starts[: len(starts) - short])


def settled(runs: Summary) -> Summary:
    """With neighbours joined until each run has a block's worth of rows, or one run is left."""
    return runs.merged(_starts(runs["counts"], BLOCK))


def _hiding_rows(runs: Summary, width: int) -> int:
    """The length from which a run's sums are too few to solve for rows of this width."""
    names = set(runs.names) - {Tallies.name}  # counts cannot be solved
    numbers = sum(runs[name].shape[1] for name in names if runs[name].ndim == 2)
    return max(-(-UNKNOWNS * numbers // width), BLOCK)


def lengthened(runs: Summary, width: int) -> Summary | None:
    """With runs as near that length as leaves enough for a test. None if the rows are too few."""
    counts, hiding = runs["counts"], _hiding_rows(runs, width)
    total = int(counts.sum())
    wanted = FEWEST_SAVED_RUNS * (2 if total >= _AMPLE_ROWS else 1)
    lengths = range(min(max(total // (2 * wanted), FEWEST_NOISY_ROWS), hiding), hiding + 1)
    enough = min(len(_starts(counts, lengths[0])), wanted)
    too_long = bisect_left(lengths, True, key=lambda n: len(_starts(counts, n)) < enough)
    merged = runs.merged(_starts(counts, lengths[too_long - 1]))
    hidden = merged["counts"].min() >= hiding or total >= FEWEST_SAVED_RUNS * FEWEST_NOISY_ROWS
    return merged if hidden else None


def concealed(runs: Summary, basis: Basis, width: int) -> Summary | None:
    """With long runs, and noise in those that are still too short. None if the rows are too few.

    The noise comes from the operating system's entropy, as a seed would let it be taken out.
    """
    if (merged := lengthened(runs, width)) is None:
        return None
    return blurred(merged, runs, basis, width)


def blurred(merged: Summary, runs: Summary, basis: Basis, width: int) -> Summary:
    """With noise in the ``merged`` runs that are too short, of the size that ``runs`` show."""
    pooled = {c.name: c.pooled(merged[c.name], merged["counts"]) for c in basis.channels}
    merged = Summary.of({name: merged[name] for name in merged.names} | pooled)
    short, counts = merged["counts"] < _hiding_rows(runs, width), runs["counts"]
    fresh = np.where(short, merged["counts"] - merged["noisy_counts"], 0)
    if not fresh.any():
        return merged
    rng = np.random.default_rng()
    with serial_blas():
        noise = {c.name: c.noise(runs[c.name], counts, rng, len(fresh)) for c in basis.channels}
    spread = np.sqrt(_EFFECT_NOISE * np.mean(deviations(runs[EFFECT], counts) ** 2))
    noise[EFFECT] = spread * rng.standard_normal(merged[EFFECT].shape)
    scaled = {name: np.sqrt(fresh)[:, None] * values for name, values in noise.items()}
    return merged + Summary.of({**scaled, "noisy_counts": fresh})
