"""Choose blocks of rows that are about independent of each other, by looking at the reference."""

from typing import NamedTuple

import numpy as np

from dkt.errors import InputError
from dkt.inference.dependence import FEW
from dkt.kernels.distances import Floats

_SIGNIFICANT = 4.0  # z-score of a correlation, which is the largest of some hundreds
_BRIDGED = 0.25  # a correlation between neighbours that leaves next to none across a gap
_LONG_CYCLE = 16  # blocks in half of it
_LENGTHS = 12  # at least as many as there are to choose from, with a gap


class Spacing(NamedTuple):
    """Add up ``length`` blocks, skip ``gap`` blocks, and so on."""

    length: int = 1
    gap: int = 0

    @property
    def share(self) -> float:
        """Its part of alpha. The parts add up to at most 1, which pays for having chosen."""
        return 0.5 / _LENGTHS if self.gap else 0.5

    def of(self, blocks: Floats) -> Floats:
        """The spaced sums, ending with the last whole one."""
        period = self.length + self.gap
        periods = blocks[len(blocks) % period :].reshape(-1, period, blocks.shape[1])
        return periods[:, : self.length].sum(axis=1)


def correlations_of(blocks: Floats) -> Floats:
    """Of each coordinate's ranks, between neighbouring blocks."""
    ranks = np.empty(blocks.shape[::-1])
    np.put_along_axis(ranks, blocks.T.argsort(axis=1), np.linspace(-1, 1, len(blocks)), axis=1)
    return np.einsum("cb,cb->c", ranks[:, 1:], ranks[:, :-1]) / (ranks**2).sum(axis=1)


def choose_spacing(blocks: Floats) -> Spacing:
    """Every block, if they are uncorrelated at each scale. Otherwise the shortest sums that are
    only weakly correlated, there and at all longer scales, with gaps of their own length."""
    if len(blocks) < FEW:
        raise InputError(
            f"The reference has {len(blocks)} blocks of 8 rows beside its pilot, and a monitor "
            f"needs {FEW}. Make the sketch from more rows."
        )
    longest = max(len(blocks) // (2 * FEW), 1)
    chosen = Spacing()
    for length in (2**power for power in range(longest.bit_length())):
        sums = Spacing(length).of(blocks)
        correlations = correlations_of(sums)
        correlation = correlations.max()
        # Neighbours that alternate are half a cycle long. A sum must span it, an alarm takes many.
        alternate = -correlations.min() * np.sqrt(len(sums)) > _SIGNIFICANT
        if chosen.gap and alternate and length >= _LONG_CYCLE:
            raise InputError(
                f"The reference's rows run in a cycle of {16 * length:,} rows or so, as those of a "
                "day do, so a monitor would take many cycles to see even a gross change. Test each "
                "cycle as a whole; or make the sketch with order='independent', if the rows are "
                "only sorted and every batch is a whole cycle."
            )
        if correlation * np.sqrt(len(sums)) > _SIGNIFICANT:
            enough = 2 * length if correlation > _BRIDGED else max(chosen.length, 1)
            chosen = Spacing(enough, enough)
    if chosen.gap and len(chosen.of(blocks)) < FEW:
        raise InputError(
            "The reference's latest rows are sorted, or drift, or depend on each other for too "
            "long to calibrate a monitor. Take out trends and cycles, thin the rows, or shuffle "
            "them if their order means nothing; or test each batch with mmd_test."
        )
    return chosen


def leftover_inflation(sums: Floats) -> float:
    """By how much any correlation that remains could inflate the variance of a sum of ranks."""
    correlation = min(max(correlations_of(sums).max() - 1.5 / np.sqrt(len(sums)), 0.0), 0.9)
    return float((1 + correlation) / (1 - correlation))
