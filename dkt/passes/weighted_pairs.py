"""Every pair of rows, each times the product of its two weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dkt.discrepancies.cores import Core, gram
from dkt.discrepancies.items import ItemReader
from dkt.kernels.distances import TILE_ROWS, Floats
from dkt.pairs.loops import Totals
from dkt.passes.base import Job, Tools
from dkt.passes.quadratic import QuadraticPass
from dkt.summaries.summary import Summary

_SLICE = 8 * TILE_ROWS


def _slices(a: Floats, b: Floats) -> Iterator[tuple[slice, slice]]:
    for i in range(0, len(a), _SLICE):
        for j in range(0, len(b), _SLICE):
            yield slice(i, i + _SLICE), slice(j, j + _SLICE)


def weighted_pairs(core: Core, sides: Sequence[tuple[Floats, Floats]]) -> Totals:
    """Of one set of items with itself, or of two. Each has its weights, as items x groups."""
    (a, of_a), (b, of_b) = sides[0], sides[-1]
    totals = Totals.zeros(core, of_a.shape[1], of_b.shape[1])
    for i, j in _slices(a, b):
        values = gram(core, a[i], b[j]).astype(np.float64)
        values = np.concatenate([values, np.ones_like(values[:1])])
        if len(sides) == 1 and i == j:
            own = np.einsum("kii->ki", values)
            totals.own[:] += own @ of_a[i] ** 2
            own[:] = 0
        totals.between[:] += of_a[i].T @ values @ of_b[j] * (len(sides) / 2)
    return totals


@dataclass(frozen=True, eq=False)
class WeightedPairsPass(QuadraticPass):
    """For an estimate, in which each sample is one group."""

    scales: tuple[float, ...]

    def _weighted(self, job: Job, readers: Sequence[ItemReader]) -> list[tuple[Floats, Floats]]:
        found = []
        for (stream, start, stop), reader in zip(job, readers, strict=True):
            weights = reader.covariates(stop - start) * self.scales[stream]
            found.append((reader.read(stop - start), weights))
        return found

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Summary:
        totals = weighted_pairs(tools.core, self._weighted(job, readers))
        return totals.summary(job[0].stream, job[-1].stream)


class WeightedMarginsPass(WeightedPairsPass):
    """For the fourth-order HSIC, over pairs of different rows: each row's weighted sums of K and of
    L; and as "products", the sums of K * L under each weight or its square."""

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Summary:
        sides = self._weighted(job, readers)
        (a, of_a), (b, of_b) = (
            (items, w ** np.array([1, 2])) for items, w in (sides[0], sides[-1])
        )
        rows = [[np.zeros((core.n_values, len(side))) for side in (a, b)] for core in tools.core]
        total = np.zeros((*(core.n_values for core in tools.core), 2, 2))
        for i, j in _slices(a, b):
            k, m = grams = [gram(core, a[i], b[j]) for core in tools.core]
            for (on_a, on_b), values in zip(rows, grams, strict=True):
                if len(job) == 1 and i == j:
                    np.einsum("kii->ki", values)[:] = 0
                on_a[:, i] += values @ of_b[j, 0]
                on_b[:, j] += of_a[i, 0] @ values
            total += np.stack([of_a[i].T @ (own * m) @ of_b[j] for own in k])
        summary = Summary.of({"products": (total + total.swapaxes(2, 3)) * (len(job) / 2)})
        if len(job) == 1:
            summary += Summary.of({"weights": of_a[:, 0]}, job[0].start)
        for stretch, x, y in zip(job, *rows, strict=False):
            summary += Summary.of({"x": x, "y": y}, 0, stretch.start)
        return summary


def weighted_hsic(summary: Summary, biased: bool) -> Floats:
    """Each term is the weighted mean over its tuples of rows: all, or those of different rows."""
    w, k, m, products = (summary[name] for name in ("weights", "x", "y", "products"))
    p1, p2, p3, p4 = ((w**power).sum() for power in range(1, 5))
    if biased:  # every kernel is 1 between a row and itself
        k, m, pairs = k + w, m + w, products[..., 0, 0] + p2
        return np.ravel(pairs / p1**2 - 2 * (k * w) @ m.T / p1**3 + np.outer(k @ w, m @ w) / p1**4)
    triples = (k * w) @ m.T - products[..., 0, 1]
    fours = np.outer(k @ w, m @ w) - 4 * (k * w**2) @ m.T + 2 * products[..., 1, 1]
    return np.ravel(
        products[..., 0, 0] / (p1**2 - p2)
        - 2 * triples / (p1**3 - 3 * p1 * p2 + 2 * p3)
        + fours / (p1**4 - 6 * p1**2 * p2 + 3 * p2**2 + 8 * p1 * p3 - 6 * p4)
    )
