"""The part of a sketch that grows with its rows, and the rule that keeps its size bounded."""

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
"""A saved sum covers so many of the rows' values for each number that it holds, or more."""

FEWEST_SAVED_RUNS = 32
"""Merging to fewer would cost a test too much of its power."""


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
    blocks: Floats
    """Blocks x coordinates: the latest rows, at the grain that a monitor needs."""

    def __add__(self, other: "Tally") -> "Tally":
        joined = Tally(
            np.concatenate([self.counts, other.counts]),
            np.concatenate([self.sums, other.sums]),
            np.concatenate([self.waves, other.waves]),
            np.concatenate([self.wave_counts, other.wave_counts]),
            np.concatenate([self.blocks, other.blocks])[-MOST_BLOCKS:],
        )
        return joined.merged(_even_starts(joined.counts))

    def merged(self, starts: NDArray[np.int64]) -> "Tally":
        """Add up the runs from each start to the next."""
        if len(starts) == len(self.counts):
            return self
        parts = (self.counts, self.sums, self.waves, self.wave_counts)
        counts, sums, waves, wave_counts = (np.add.reduceat(part, starts) for part in parts)
        return Tally(counts, sums, waves, wave_counts, self.blocks)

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

    def concealed(self, width: int) -> "Tally | None":
        """With every run of that length, or None if too few would be left for a test."""
        fewest = self.hiding_rows(width)
        merged = self.settled(fewest)
        enough = min(len(self.settled().counts), FEWEST_SAVED_RUNS)
        return merged if merged.counts[0] >= fewest and len(merged.counts) >= enough else None

    def without_runs(self) -> "Tally":
        return Tally(
            self.counts[:0], self.sums[:0], self.waves[:0], self.wave_counts[:0], self.blocks
        )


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
