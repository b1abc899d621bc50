"""The part of a sketch that grows with its rows, and the rule that keeps its size bounded."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.distances import Floats

RUNS = 128
"""A long sketch has from so many runs to twice as many."""

BLOCK = 8
"""The rows in a block. No sum over fewer rows than this is ever saved."""

MOST_BLOCKS = 8192

UNKNOWNS = 2
"""An exact saved sum covers at least so many of the rows' values for each number in it."""

FEWEST_SAVED_RUNS = 16
"""Merging to fewer would cost a test too much of its power."""

FEWEST_NOISY_ROWS = 16
"""A little noise cannot hide the rows of a shorter run."""

_AMPLE_ROWS = 2048  # from which twice the fewest runs are kept


@dataclass(frozen=True, eq=False)
class Tally:
    """Sums over runs of consecutive rows. Adding puts one's runs after the other's."""

    counts: NDArray[np.int64]
    sums: Floats
    """Runs x the features of every kernel."""
    waves: Floats
    """Runs x the Fourier features of the stated kernel, scaled up to the whole run."""
    wave_counts: NDArray[np.int64]
    """The rows of each run that ``waves`` rests on."""
    noisy_counts: NDArray[np.int64]
    """The rows of each run for which a save has added noise, which no later save repeats."""
    blocks: Floats
    """Blocks x coordinates: the latest rows, at the grain that a monitor needs."""

    def __add__(self, other: "Tally") -> "Tally":
        joined = Tally(
            np.concatenate([self.counts, other.counts]),
            np.concatenate([self.sums, other.sums]),
            np.concatenate([self.waves, other.waves]),
            np.concatenate([self.wave_counts, other.wave_counts]),
            np.concatenate([self.noisy_counts, other.noisy_counts]),
            np.concatenate([self.blocks, other.blocks])[-MOST_BLOCKS:],
        )
        return joined.merged(_even_starts(joined.counts))

    def merged(self, starts: NDArray[np.int64]) -> "Tally":
        """Add up the runs from each start to the next."""
        if len(starts) == len(self.counts):
            return self
        parts = (self.counts, self.sums, self.waves, self.wave_counts, self.noisy_counts)
        counts, sums, waves, wave_counts, noisy = (np.add.reduceat(p, starts) for p in parts)
        return Tally(counts, sums, waves, wave_counts, noisy, self.blocks)

    def settled(self, fewest: int = BLOCK) -> "Tally":
        """With neighbours joined until each run has so many rows, or one run is left."""
        starts, held = [0], 0
        for index, count in enumerate(self.counts.tolist()):
            if held >= fewest:
                starts.append(index)
                held = 0
            held += count
        short = len(starts) > 1 and held < fewest
        return self.merged(np.array(starts[: len(starts) - short]))

    def hiding_rows(self, width: int) -> int:
        """The length from which a run's sums are too few to solve for rows of this width."""
        return max(-(-UNKNOWNS * (self.sums.shape[1] + self.waves.shape[1]) // width), BLOCK)

    def lengthened(self, width: int) -> "Tally | None":
        """With runs as near that length as leaves enough for a test. None if rows are too few."""
        total, hiding = int(self.counts.sum()), self.hiding_rows(width)
        wanted = FEWEST_SAVED_RUNS * (2 if total >= _AMPLE_ROWS else 1)
        lengths = range(min(max(total // (2 * wanted), FEWEST_NOISY_ROWS), hiding), hiding + 1)
        enough = min(len(self.settled(lengths[0]).counts), wanted)
        too_long = bisect_left(lengths, True, key=lambda n: len(self.settled(n).counts) < enough)
        merged = self.settled(lengths[too_long - 1])
        hidden = merged.counts.min() >= hiding or total >= FEWEST_SAVED_RUNS * FEWEST_NOISY_ROWS
        return merged if hidden else None

    def without_runs(self) -> "Tally":
        none = self.counts[:0]
        return Tally(none, self.sums[:0], self.waves[:0], none, none, self.blocks)


def _even_starts(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Join neighbours for as long as they make at most one part in `RUNS` of the rows.

    Any two neighbours that are left make more than that, so at most twice `RUNS` remain.
    """
    most, starts, held = int(counts.sum()) / RUNS, [0], 0
    for index, count in enumerate(counts.tolist()):
        if held >= BLOCK and held + count > most:
            starts.append(index)
            held = 0
        held += count
    return np.array(starts)
