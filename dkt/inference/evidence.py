"""Read each kind of summary as `Runs`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.designs.features import FeatureMap
from dkt.inference.runs import RowSpread, Runs, centred, diagonals, inner_products, u_centred
from dkt.inference.whitening import Whitening, fit_whitening
from dkt.kernels.distances import Floats
from dkt.summaries.sums import GroupSums, PairSums

SPREAD_ROWS = 256
"""Pilot items from which the spread of single rows is estimated."""

_FEATURE_ROUNDING = 1e-11  # of a feature's square, from float32
_KERNEL_ROUNDING = 1e-5  # of a kernel value


class Geometry(NamedTuple):
    """A feature map, the views of its features, and the features of the pilot."""

    features: FeatureMap
    whitening: Whitening
    pilot: Floats
    steady: NDArray[np.int64] | None = None
    """The views that are little whitened, if not the first of each kernel."""
    spiky: NDArray[np.bool_] | None = None
    """For each view, whether it looks for clumps."""

    @classmethod
    def fit(cls, features: FeatureMap, sample: Floats, ridges: Sequence[Any]) -> "Geometry":
        """Every kernel takes all the ridges, unless they are in a list for each.

        With none the features are not whitened, and each view is its kernel.
        """
        if ridges and np.isscalar(ridges[0]):
            ridges = [ridges] * len(features.columns)
        pilot = features.of(sample if ridges else sample[:SPREAD_ROWS])
        whitening = fit_whitening(features.metric(), pilot if ridges else None, ridges)
        return cls(features, whitening, pilot[:, :SPREAD_ROWS].copy())

    def points(self, sums: Floats) -> Floats:
        """From rows of flattened features to views x rows x features."""
        return self.whitening(self.features.pick(sums))

    def pilot_grams(self, views: NDArray[np.int64] | None = None) -> Floats:
        whitening = self.whitening if views is None else self.whitening.only(views)
        return inner_products(whitening(self.pilot))

    def spiky_views(self) -> Any:
        """Among the steady ones."""
        return np.False_ if self.spiky is None else self.spiky[self.steady_views()]

    def steady_views(self) -> NDArray[np.int64]:
        """Up to four little whitened views, across the collection."""
        _, firsts = np.unique(self.whitening.kernels, return_index=True)
        views = firsts if self.steady is None else self.steady
        return views[:: -(-len(views) // 4)]


def _split(
    groups: NDArray[np.int64], slots: Sequence[int], labelled: bool
) -> tuple[tuple[int, ...], NDArray[np.int64] | None]:
    """How many of the groups each sample has, and the label of each, given its numbers' count."""
    ends = np.searchsorted(groups, np.cumsum(slots))
    return tuple(np.diff(ends, prepend=0).tolist()), groups % slots[0] if labelled else None


def _lazy_spread(grams: Callable[[], Floats], sizes: Sequence[int]) -> Callable[[], RowSpread]:
    return functools.cache(lambda: RowSpread.of(grams(), bounded=len(sizes) == 2))


def feature_runs(
    summary: GroupSums, geometry: Geometry, slots: Sequence[int], *, labelled: bool = False
) -> Runs:
    """``slots`` is how many group numbers each sample had at its disposal."""
    sizes, labels = _split(summary.groups, slots, labelled)
    counts = summary.counts.astype(np.float64)
    mean = summary.sums.sum(axis=0, keepdims=True) / counts.sum()
    sums = summary.sums - counts[:, None] * mean if len(sizes) == 2 else summary.sums
    gram = inner_products(geometry.points(sums))
    noise = _FEATURE_ROUNDING * (geometry.points(mean) ** 2).sum(axis=(1, 2)) / counts.sum()
    noise += 1e-14 * diagonals(gram).sum(axis=1) / counts.sum() ** 2
    steady = geometry.steady_views()
    spread = _lazy_spread(functools.partial(geometry.pilot_grams, steady), sizes)
    return Runs(
        gram, counts, sizes, noise, spread, labels, steady=steady, spiky=geometry.spiky_views()
    )


def sample_means(summary: GroupSums, runs: Runs) -> Floats:
    """The mean of every feature over each of two samples."""
    return np.stack([summary.sums[runs.sample(i)].sum(axis=0) / runs.totals[i] for i in (0, 1)])


def outer_views(a: Floats, b: Floats) -> Floats:
    """Inner products between outer products: every view of one times every view of the other."""
    return (a[:, None] * b).reshape(-1, *a.shape[1:])


def _product_grams(sums: Floats, x: Geometry, y: Geometry) -> Floats:
    """From groups x features of x x features of y."""
    grams = []
    sides = [
        list(zip(s.features.columns[s.whitening.kernels], s.whitening.matrices, strict=True))
        for s in (x, y)
    ]
    for rows, left in sides[0]:
        half = left.T @ sums.take(rows, axis=1)
        for columns, right in sides[1]:
            block = half.take(columns, axis=2).reshape(-1, len(columns))
            points = (block @ right).reshape(len(sums), -1)
            grams.append(points @ points.T)
    return np.stack(grams)


def centre_products(products: Floats, on_x: Floats, on_y: Floats, counts: Floats) -> Floats:
    """Sums of outer products, as if each variable's mean had been taken off every row."""
    mean_x, mean_y = on_x.sum(axis=0) / counts.sum(), on_y.sum(axis=0) / counts.sum()
    products = products - on_x[:, :, None] * mean_y
    products -= mean_x[:, None] * (on_y - counts[:, None] * mean_y)[:, None, :]
    return products


def centring_repairs(
    a: Floats, b: Floats, counts: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """What to add to the inner products of centred products, and to those of their stand-ins.

    ``a`` and ``b`` are each variable's inner products between the groups' centred means. The error
    of the two overall means enters every group alike, and would pass for dependence. In the part
    that lies between the groups' own means, U-centring takes it out.
    """
    mending = outer_views(u_centred(a), u_centred(b)) - outer_views(a, b)
    diagonals(mending)[:] = 0
    # Whole groups can be as sparse as rows, so that part gets stand-ins too.
    mixings = rng.standard_normal((2, len(counts), len(counts))) / np.sqrt(len(counts))
    between = outer_views(*(m @ side @ m.T for m, side in zip(mixings, (a, b), strict=True)))
    return mending * np.outer(counts, counts), between * np.outer(counts, counts)


def product_runs(
    summary: GroupSums, x: Geometry, y: Geometry, rng: np.random.Generator, *, differenced: bool
) -> Runs:
    """Runs whose mean is the cross-covariance of two variables' features."""
    counts, nx, ny = summary.counts.astype(np.float64), x.features.size, y.features.size
    products, on_x, on_y, _ = np.split(summary.sums, np.cumsum([nx * ny, nx, ny]), axis=1)
    products = products.reshape(-1, nx, ny)
    surrogate: Any = None
    if differenced:
        products = products / 2
    else:
        assert x.features.centre is not None and y.features.centre is not None
        on_x, on_y = (
            on_x - np.outer(counts, x.features.centre),
            on_y - np.outer(counts, y.features.centre),
        )
        products = centre_products(products, on_x, on_y, counts)
        # Signs alone fail here on sparse data, where no two rare values may chance to coincide.
        # Gaussian stand-ins with each variable's covariance show what chance could have given.
        stand_ins = [_stand_ins(side, len(counts), rng) for side in (x, y)]
        within = counts - (len(counts) > 3)  # the groups' own means get theirs below
        surrogate = outer_views(*stand_ins) * np.sqrt(np.outer(within, within))

    @functools.cache
    def spread() -> RowSpread:
        # Under independence the covariance is a Kronecker product. The pilot could not show that
        # itself, as it seldom holds a row where both variables take a rare value.
        sides = [RowSpread.of(side.pilot_grams(side.steady), bounded=True) for side in (x, y)]
        return RowSpread(*(np.outer(a, b).ravel() for a, b in zip(*sides, strict=True)))

    heights = [(side.whitening(side.pilot[:, :8]) ** 2).sum(axis=2).mean(axis=1) for side in (x, y)]
    noise = _FEATURE_ROUNDING * 1e-2 * np.outer(*heights).ravel() / counts.sum()
    gram = _product_grams(products, x, y)
    if not differenced and len(counts) > 3:
        a, b = _between_means(x, on_x, counts), _between_means(y, on_y, counts)
        mending, between = centring_repairs(a, b, counts, rng)
        gram, surrogate = gram + mending, surrogate + between
    steady, spiky = None, np.logical_or.outer(x.spiky_views(), y.spiky_views()).ravel()
    if x.steady is not None and y.steady is not None:
        steady = np.add.outer(x.steady * len(y.whitening.kernels), y.steady).ravel()
    return Runs(
        gram, counts, (len(counts),), noise, spread, surrogate=surrogate, steady=steady, spiky=spiky
    )


def _between_means(side: Geometry, sums: Floats, counts: Floats) -> Floats:
    return inner_products(side.points(sums / counts[:, None] - sums.sum(axis=0) / counts.sum()))


def _stand_ins(side: Geometry, count: int, rng: np.random.Generator) -> Floats:
    pilot = side.whitening(side.pilot - side.pilot.mean(axis=1, keepdims=True))
    mixing = rng.standard_normal((count, pilot.shape[1])) / np.sqrt(pilot.shape[1])
    return inner_products(mixing @ pilot)


def complete_runs(
    summary: PairSums,
    pilot_grams: Callable[[], Floats],
    slots: Sequence[int],
    *,
    labelled: bool = False,
) -> Runs:
    """The core is a kernel, so its sums between groups are inner products too."""
    between, own = summary.matrices(sum(slots))
    groups = np.flatnonzero(own[-1])
    sizes, labels = _split(groups, slots, labelled)
    diagonals(between)[:] += own
    gram, counts = between[:-1], own[-1, groups]
    if len(groups) < sum(slots):
        gram = gram[:, groups[:, None], groups]
    noise = _KERNEL_ROUNDING * np.abs(gram).sum(axis=(1, 2)) / counts.sum() ** 3
    if len(sizes) == 2:
        for view in gram:
            view[:] = centred(view, counts)
    smaller = min(part.sum() for part in np.split(counts, np.cumsum(sizes)[:-1]))
    spread = np.sqrt(2 * np.asarray(summary.squares)[:-1] / max(smaller * (smaller - 1), 1))
    return Runs(gram, counts, sizes, noise, _lazy_spread(pilot_grams, sizes), labels, spread=spread)
