"""Groups of rows as points in feature space, known by their inner products.

Feature designs and the complete design both end here, so what follows is written once. A *view*
is one geometry for the points: a kernel, and for whitened features a ridge as well.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dkt.kernels.distances import Floats


class RowSpread(NamedTuple):
    """How single rows vary, for each view, in terms of their covariance C."""

    trace: Floats
    frobenius: Floats
    largest: Floats
    """About the most that one row can add to a squared length."""

    @classmethod
    def of(cls, grams: Floats, *, bounded: bool) -> "RowSpread":
        """Estimate from the inner products between pilot rows."""
        grams, count = grams.astype(np.float64), grams.shape[1]
        # Under a bounded kernel a far row has features of zero: it lies as far off as the mean.
        far = grams.mean(axis=(1, 2)) if bounded else 0.0
        grams = centred(grams, np.ones(count))
        norms = diagonals(grams)
        frobenius = np.sqrt(off_diagonal_squares(grams) / max(count * (count - 1), 1))
        return cls(norms.mean(axis=1), frobenius, np.maximum(norms.max(axis=1), far))


class Summands(NamedTuple):
    """The single features whose squares a view adds up."""

    view: int
    sums: Floats
    """Groups x features."""
    columns: NDArray[np.int64]
    """For each feature, the columns that it concerns, or -1. Those of y follow those of x."""


SPREAD_ROWS = 256
"""Pilot items from which the spread of single rows is estimated."""


@dataclass(frozen=True, eq=False)
class Units:
    """The groups that have any rows."""

    counts: Floats
    sizes: tuple[int, ...]
    """How many of the groups, taken in order, belong to each sample."""
    labels: NDArray[np.int64] | None = None
    """Each group's label, where the user gave them."""

    @staticmethod
    def of(counts: Floats, slots: Sequence[int], *, labelled: bool = False) -> "Units":
        """From the count for each group number, and how many numbers each sample has."""
        groups = np.flatnonzero(counts)
        sizes = np.diff(np.searchsorted(groups, np.cumsum(slots)), prepend=0)
        labels = groups % slots[0] if labelled else None
        return Units(counts[groups].astype(np.float64), tuple(sizes.tolist()), labels)

    def sample(self, index: int) -> slice:
        first = sum(self.sizes[:index])
        return slice(first, first + self.sizes[index])

    @property
    def totals(self) -> list[float]:
        return [float(self.counts[self.sample(i)].sum()) for i in range(len(self.sizes))]

    @property
    def mean_weights(self) -> Floats:
        """What adds the groups up to one sample's mean, or to the difference between two."""
        return np.repeat([(-1) ** i / total for i, total in enumerate(self.totals)], self.sizes)

    def means(self, sums: Floats) -> Floats:
        """Of every feature, over each sample."""
        return np.stack([sums[self.sample(i)].sum(axis=0) / n for i, n in enumerate(self.totals)])

    def without_views(self) -> "Runs":
        none, count = np.zeros(0), len(self.counts)
        gram, spread = np.zeros((0, count, count)), RowSpread(none, none, none)
        return Runs(
            self.counts, self.sizes, self.labels, gram=gram, noise=none, row_spread=lambda: spread
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Runs(Units):
    """The sum of the features in each group. Two samples are centred on their pooled mean."""

    gram: Floats
    """Views x groups x groups."""
    noise: Floats
    """For each view, the size below which a statistic is only rounding."""
    row_spread: Callable[[], RowSpread]
    surrogate: Floats | None = None
    """Inner products between stand-ins for the groups, which give a second null distribution."""
    spread: Floats | None = None
    """The root mean square of the core between rows, where the pass measured it."""
    steady: NDArray[np.int64] | None = None
    """The few views that ``row_spread`` describes, if not all."""
    spiky: Any = np.False_
    """Which of those look for clumps, so that a few rows can make a stretch stand out."""
    peaks: tuple[Floats, ...] = ()
    """Further views, each as groups x features whose variance in a single row is 1."""
    skewed: bool = False
    """Whether their mean under the null is zero without their being symmetric."""
    surrogate_peaks: tuple[Floats, ...] = ()
    summands: tuple[Summands, ...] = ()
    totalled: tuple[tuple[int, list[Floats]], ...] = ()
    """The peaks whose first features are the totals of some blocks, each with those blocks."""
    cuts: Mapping[int, NDArray[np.int64]] = field(default_factory=dict)
    """For each peak that counts the rows below some cuts: the series that each feature cuts."""
    seasonal: bool = False
    """Whether the covariates follow the order of the rows, so that a peak's feature may live in a
    few runs, and can then show neither dependence nor its absence."""
    overall: tuple[Floats, ...] = ()
    """Features of whole rows, which a later channel may set beside the totals of its own."""
    thinned: Mapping[tuple[bool, int], float] = field(default_factory=dict)
    """For each view that counts fewer of the larger sample's rows than of the smaller's: by what
    factor the runs of the larger overstate the variance of a difference. A key says whether the
    view is a peak, and which."""

    def with_grams(self, grams: ArrayLike, noise: ArrayLike) -> "Runs":
        gram = np.reshape(grams, (-1, *self.gram.shape[1:]))
        gram = np.concatenate([self.gram, gram]) if len(self.gram) else gram
        return replace(self, gram=gram, noise=np.append(self.noise, noise))

    def gram_of(self, view: int) -> Floats:
        """For a peak, that of its most telling feature."""
        if view < len(self.gram):
            return self.gram[view]
        features = self.peaks[view - len(self.gram)]
        best = features[:, np.abs(self.mean_weights @ features).argmax()]
        return np.outer(best, best)

    @property
    def squared_mean(self) -> Floats:
        """For each view, the squared length of one sample's mean, or of the difference of two."""
        return self.gram @ self.mean_weights @ self.mean_weights

    def steadied(self) -> "Runs":
        """Only the views in which stretches of rows are compared with single ones."""
        if self.steady is None:
            return self
        return replace(
            self, gram=self.gram[self.steady], noise=self.noise[self.steady], steady=None
        )

    def merged(self, count: int) -> "Runs":
        """Join neighbours until each sample has at most ``count`` runs."""
        if max(self.sizes) <= count:
            return self
        starts = [self.sample(i).start + run_starts(n, count) for i, n in enumerate(self.sizes)]
        joined = np.concatenate(starts)
        return replace(
            self,
            gram=merge(self.gram, joined),
            counts=np.add.reduceat(self.counts, joined),
            sizes=tuple(len(part) for part in starts),
            surrogate=None if self.surrogate is None else merge(self.surrogate, joined),
            peaks=tuple(np.add.reduceat(p, joined) for p in self.peaks),
            summands=(),
            totalled=(),
            surrogate_peaks=tuple(np.add.reduceat(p, joined) for p in self.surrogate_peaks),
        )


def run_starts(n_groups: int, count: int) -> NDArray[np.int64]:
    count = min(count, n_groups)
    return np.arange(count) * n_groups // count


def merge(gram: Floats, starts: NDArray[np.int64]) -> Floats:
    """Inner products after adding up the groups from each start to the next."""
    if len(starts) == gram.shape[-1]:
        return gram
    if np.array_equal(starts, np.arange(0, gram.shape[-1] - 1, 2)) and gram.shape[-1] % 2 == 0:
        rows = gram[..., ::2, :] + gram[..., 1::2, :]  # the usual case, and much the quicker
        return rows[..., ::2] + rows[..., 1::2]
    member = np.searchsorted(starts, np.arange(gram.shape[-1]), side="right") - 1
    adder = (member == np.arange(len(starts))[:, None]).astype(gram.dtype)
    return adder @ gram @ adder.T


def projected_out(gram: Floats, counts: Floats, weights: Floats) -> Floats:
    """Inner products after taking ``counts[g]`` times a weighted sum of the groups off each."""
    with_sum = gram @ weights
    pull = with_sum - (with_sum @ weights)[..., None] * counts / 2
    both = np.stack([pull, np.broadcast_to(counts, pull.shape)], axis=-2)
    taken = np.swapaxes(both, -1, -2) @ both[..., ::-1, :].copy()
    return np.subtract(gram, taken, out=taken)


def centred(gram: Floats, counts: Floats) -> Floats:
    """Inner products after taking the mean row off every row."""
    return projected_out(gram, counts, np.full(len(counts), 1 / counts.sum()))


def centred_sums(sums: Floats, counts: Floats) -> Floats:
    """The same for the groups' sums themselves."""
    return sums - np.outer(counts / counts.sum(), sums.sum(axis=0))


def deviations(sums: Floats, counts: Floats) -> Floats:
    """The groups' sums, centred and scaled to vary as single rows do."""
    return centred_sums(sums, counts) / np.sqrt(counts)[:, None]


def u_centred(grams: Floats) -> Floats:
    """The centring of Szekely and Rizzo (2014), under which a plain sum is the U-statistic."""
    n, grams = grams.shape[1], grams.astype(np.float64)
    diagonals(grams)[:] = 0
    sums = grams.sum(axis=2)
    pull = sums / (n - 2) - sums.sum(axis=1, keepdims=True) / (2 * (n - 1) * (n - 2))
    grams -= pull[:, :, None] + pull[:, None, :]
    diagonals(grams)[:] = 0
    return grams


def diagonals(gram: Floats) -> Floats:
    """A writable view of the diagonals."""
    return np.einsum("...ii->...i", gram)


def off_diagonal_squares(gram: Floats) -> Floats:
    total = np.einsum("...ij,...ij->...", gram, gram)
    return np.maximum(total - (diagonals(gram) ** 2).sum(axis=-1), 0)


def equal_say(gram: Floats) -> Floats:
    """Weights under which all views vary alike, once centring has spread the diagonal about."""
    leak = 4 * (diagonals(gram) ** 2).mean(axis=-1)
    size = np.sqrt(off_diagonal_squares(gram) + leak)
    return np.divide(1, size, out=np.zeros_like(size), where=size > 0)


def inner_products(points: Floats) -> Floats:
    """From views x points x features."""
    out = np.empty((len(points), points.shape[1], points.shape[1]), points.dtype)
    for view, gram in zip(points, out, strict=True):
        np.matmul(view, view.T, out=gram)
    return out
