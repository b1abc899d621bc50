"""The groups of two samples, paired off under shared signs."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.inference.cell_signs import draw_signs
from dkt.inference.dependence import FEWEST_RUNS
from dkt.inference.resampling import require_outcomes
from dkt.inference.runs import Units
from dkt.inference.signs import affordable, apart, partners_of
from dkt.kernels.distances import Floats


class Pairing(NamedTuple):
    """Which group of each sample takes each sign. It is the same for every cell."""

    counts: tuple[Floats, Floats]
    partners: NDArray[np.int64]
    """Samples x signs: the group, or -1."""
    ordered: bool
    paired: bool
    memory: int | None
    """Rows further apart than this are independent, if the user says so."""

    @classmethod
    def of(
        cls,
        units: Units,
        rng: np.random.Generator,
        *,
        ordered: bool,
        paired: bool,
        memory: int | None,
    ) -> "Pairing":
        """Groups with one label go together, and the others by size and then by chance."""
        counts = units.counts[units.sample(0)], units.counts[units.sample(1)]
        return cls(counts, partners_of(units, paired, rng), ordered, paired, memory)

    @property
    def n_signs(self) -> int:
        return self.partners.shape[1]

    @property
    def n_groups(self) -> int:
        """Of the sample that has fewer."""
        return min(map(len, self.counts))

    @property
    def outcomes(self) -> float:
        """How many different statistics resampling can give."""
        return float(2.0 ** (self.n_groups - 1))

    @property
    def is_permuted(self) -> bool:
        return False

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Signs x resamples, each column of unit length."""
        return draw_signs(self.n_signs, count, rng)

    @property
    def totals(self) -> Floats:
        return np.array([counts.sum() for counts in self.counts])

    @property
    def checks_order(self) -> bool:
        return self.ordered and self.n_groups >= FEWEST_RUNS

    @property
    def memory_in_runs(self) -> float | None:
        return None if self.memory is None else self.memory * self.n_groups / self.totals.min()

    def require(self, alpha: float) -> None:
        remedy = "Give more rows or more groups, or raise alpha."
        require_outcomes(self.outcomes, alpha, f"{self.n_groups} groups of rows", remedy)

    def shares(self) -> Floats:
        """Groups x signs: each sign takes a share of x's mean, less a share of y's."""
        parts = zip(self.counts, self.partners, self.totals * [1, -1], strict=True)
        return np.concatenate([(np.arange(len(c))[:, None] == p) / n for c, p, n in parts])

    def pair_weights(self) -> Floats:
        """Signs x signs: the form that estimates a squared distance between the means.

        It leaves out each sign's own pairs and, in stored order, those of neighbouring runs, as
        far as any stated memory reaches.
        """
        reach = math.ceil(self.memory_in_runs or 1) * self.ordered
        (m, n), gap = self.totals, affordable(reach, self.n_groups)
        kept = apart(self.partners[0], gap) & apart(self.partners[1], gap)
        size = np.concatenate([self.counts[0] * n, -self.counts[1] * m]) @ self.shares() / (m + n)
        weights: Floats = kept / (size @ kept @ size)
        return weights
