"""The channel of two variables: outer products of each one's kernel features."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dkt.channels.base import Adder, Channel, Features, Pilot, Resampling, Setting, View
from dkt.channels.feature_loops import Factor, add_products
from dkt.channels.feature_maps import FeatureMap
from dkt.channels.landmarks import FEATURE_ROUNDING, Landmarks
from dkt.channels.weights import Weights, along
from dkt.designs import Design, FeatureDesign
from dkt.discrepancies.base import Discrepancy
from dkt.discrepancies.cores import gram
from dkt.inference.centring import centre_products, centring_repairs, outer_views, unexplained
from dkt.inference.runs import RowSpread, Runs, diagonals, inner_products
from dkt.kernels.catalogue import Kernel
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Batch

_SUM_ROUNDING = 3e-6  # the relative error of a tile of like terms, added in float32


@dataclass(frozen=True, eq=False)
class OuterProducts(Features):
    """Of differences between two halves; or plain ones, and then each variable's own features."""

    maps: tuple[FeatureMap, ...]
    columns: tuple[tuple[int, ...], ...]
    """For each variable: where it is in an item, and where any other half's is."""
    centres: tuple[Floats, ...] = ()
    """Features to take off before a plain product, lest its float32 sums cancel."""

    def _factors(self) -> list[Factor]:
        factors = []
        for side, own in enumerate(self.maps):
            centre = np.zeros(own.room, own.points.dtype)
            centre[own.columns.ravel()] = self.centres[side] if self.centres else 0
            factors.append(Factor.of(own.core, own.points, self.columns[side], centre))
        return factors

    def sides(self) -> list[tuple[Factor, Floats]]:
        """For `fill_tile`."""
        return [(factor, factor.features) for factor in self._factors()]

    def of_parts(self, counts: Floats, products: Floats, *margins: Floats) -> Floats:
        """Its sums, from those of the sides' products, and of each side and its square."""
        each = zip(margins[::2], self._factors(), strict=True)
        own = (sums + np.outer(counts, factor.centre) for sums, factor in each)
        return self.tidy(np.hstack([products.reshape(len(counts), -1), *own]))

    @property
    def _has_margins(self) -> bool:
        return bool(self.centres)

    @property
    def _size(self) -> int:
        x, y = (own.room for own in self.maps)
        return x * y + self._has_margins * (x + y)

    def adders(self) -> list[Adder]:
        return [Adder(self._size, functools.partial(add_products, *self._factors()))]

    def tidy(self, *sums: Floats) -> Floats:
        x, y = (own.columns.ravel() for own in self.maps)
        down, across = (own.room for own in self.maps)
        margins = [down * across + x, down * across + down + y] if self._has_margins else []
        wanted = np.concatenate([np.add.outer(x * across, y).ravel(), *margins])
        return sums[0].take(wanted, axis=1)

    def fitted(self) -> Iterable[Floats]:
        return [own.points for own in self.maps]

    def split(self, sums: Floats) -> list[Floats]:
        """Groups x features of x x features of y; then any sums of x's own, and of y's."""
        nx, ny = (own.columns.size for own in self.maps)
        products, *margins = np.split(sums, [nx * ny, nx * ny + nx], axis=1)
        return [products.reshape(-1, nx, ny), *margins]


@dataclass(frozen=True, eq=False)
class ExactDifferences(OuterProducts):
    """The products of differences in float64, as the bounds of a private or robust test need."""

    margins: bool = True
    """Whether each variable's own differences are summed too."""

    def _differences(self, side: int, items: Floats) -> Floats:
        own = self.maps[side]
        one, other = (gram(own.at(at).core, items, own.points) for at in self.columns[side])
        out = np.zeros((len(items), len(one), own.room // len(one)))
        np.subtract(one, other, out=out[:, :, : len(own.points)].transpose(1, 0, 2))
        return out.reshape(len(items), own.room)

    def _add(self, batch: Batch, sums: Floats) -> None:
        x, y = (self._differences(side, batch.items) for side in (0, 1))
        for group, start, stop in zip(batch.groups, batch.bounds, batch.bounds[1:], strict=False):
            a, b = x[start:stop], y[start:stop]
            margins = [np.ones(len(a)) @ own for own in (a, b) if self.margins]
            sums[group] += np.concatenate([(a.T @ b).ravel(), *margins])

    @property
    def _has_margins(self) -> bool:
        return self.margins

    def adders(self) -> list[Adder]:
        return [Adder(self._size, self._add)]


@dataclass(frozen=True, eq=False)
class Products(Channel):
    """Their mean is the cross-covariance. Every view of x goes with every view of y."""

    name = "products"

    x: Landmarks
    y: Landmarks
    outer: OuterProducts

    @classmethod
    def serves(cls, discrepancy: Discrepancy, design: Design) -> bool:
        return discrepancy.n_spaces == 2 and isinstance(design, FeatureDesign)

    @classmethod
    def most_features(cls, design: Any, widths: list[int], kernels: list[int]) -> int:
        return Landmarks.most_features(design, widths, kernels)

    @classmethod
    def fit(cls, setting: Setting, pilot: Pilot) -> Self:
        encoding, (x, y) = (
            setting.encoding,
            (Landmarks.fit(setting, pilot, side) for side in (0, 1)),
        )
        plain = (
            () if setting.discrepancy.second_order else zip((x, y), encoding.spaces, strict=True)
        )
        centres = tuple(own.map.values(space.sample).mean(axis=1).ravel() for own, space in plain)
        if centres:
            x, y = (_above_rounding(side, pilot.n_rows) for side in (x, y))
        columns = encoding.columns_of(0), encoding.columns_of(1)
        return cls(setting, x, y, OuterProducts((x.map, y.map), columns, centres))

    @property
    def features(self) -> OuterProducts:
        return self.outer

    def less(self, items: Floats, fitted: Sequence[Floats]) -> Self:
        """With guards that rest on some items' features less what was ``fitted`` to each side's."""
        x, y = (
            replace(own, pilot=own.map.at(at).values(items) - own.map.by_kernel(own.map.tidy(fit)))
            for own, (at,), fit in zip((self.x, self.y), self.outer.columns, fitted, strict=True)
        )
        return replace(self, x=x, y=y)

    def kernels(self) -> list[tuple[Kernel, ...]]:
        return self.setting.encoding.kernels()

    def views(self, weights: Weights) -> list[View]:
        of_x, of_y = self.x.whitening.kernels, self.y.whitening.kernels
        kernels = np.add.outer(of_x * len(self.y.map.columns), of_y).ravel().tolist()
        each = np.outer(*(along(weights.get("ladder", (1, 1)), len(own)) for own in (of_x, of_y)))
        return list(map(View, kernels, [*each.ravel()[:-1], weights.get("clumps", 1.0)]))

    def _grams(self, sums: Floats) -> Floats:
        """From groups x features of x x features of y."""
        grams, (x, y) = [], (side.whitening for side in (self.x, self.y))
        sums = sums.reshape(len(sums), *self.x.map.columns.shape, *self.y.map.columns.shape)
        for of_x, left in zip(x.kernels, x.matrices, strict=True):
            half = left.T @ sums[:, of_x].reshape(len(sums), len(left), -1)
            for of_y, right in zip(y.kernels, y.matrices, strict=True):
                block = half.reshape(-1, *self.y.map.columns.shape)[:, of_y]
                points = (block @ right).reshape(len(sums), -1)
                grams.append(points @ points.T)
        return np.stack(grams)

    def _plain(self, sums: Floats, counts: Floats, how: Resampling) -> tuple[Floats, Floats]:
        """The inner products of centred products, and those of their stand-ins."""
        products, *margins = self.outer.split(sums)
        on_x, on_y = (
            m - np.outer(counts, c) for m, c in zip(margins, self.outer.centres, strict=True)
        )
        grams = self._grams(centre_products(products, on_x, on_y, counts))
        # Signs alone fail here on sparse data, where no two rare values may chance to coincide.
        # Gaussian stand-ins with each variable's covariance show what chance could have given.
        stand_ins = [_stand_ins(side, len(counts), how.rng) for side in (self.x, self.y)]
        within = counts - (len(counts) > 3)  # the groups' own means get theirs below
        surrogate = outer_views(*stand_ins) * np.sqrt(np.outer(within, within))
        if len(counts) <= 3:
            return grams, surrogate
        a, b = _between_means(self.x, on_x, counts), _between_means(self.y, on_y, counts)
        mending, between = centring_repairs(a, b, counts, how.rng)
        # The pilot may lack a rare value, and knows nothing of bursts. The groups show both.
        more = unexplained(*map(_inflation, (self.x, self.y), (a, b), (counts, counts)))
        between *= 1 + more[:, None, None] * np.sqrt(np.outer(within, within))
        return grams + mending, surrogate + between

    def _row_spread(self) -> RowSpread:
        # Under independence the covariance is a Kronecker product. The pilot could not show that
        # itself, as it seldom holds a row where both variables take a rare value.
        x, y = (side.row_spread(side.steady()) for side in (self.x, self.y))
        return RowSpread(*(np.outer(a, b).ravel() for a, b in zip(x, y, strict=True)))

    def read(self, runs: Runs, sums: Floats, how: Resampling) -> Runs:
        (x, y), surrogate = (self.x, self.y), None
        if self.outer.centres:
            grams, surrogate = self._plain(sums, runs.counts, how)
        else:
            grams = self._grams(self.outer.split(sums)[0]) / 4
        heights = [(_whitened_pilot(side, 8) ** 2).sum(axis=2).mean(axis=1) for side in (x, y)]
        noise = FEATURE_ROUNDING * 1e-2 * np.outer(*heights).ravel() / runs.counts.sum()
        steady, of_x, of_y = None, x.steady(), y.steady()
        if of_x is not None and of_y is not None:
            steady = np.add.outer(of_x * len(y.whitening.kernels), of_y).ravel()
        return replace(
            runs.with_grams(grams, noise),
            row_spread=functools.cache(self._row_spread),
            surrogate=surrogate,
            steady=steady,
            spiky=np.logical_or.outer(x.clump_views(), y.clump_views()).ravel(),
        )


def _whitened_pilot(side: Landmarks, most: int | None = None) -> Floats:
    assert side.pilot is not None
    return side.whitening(side.pilot[:, :most])


def _above_rounding(side: Landmarks, n_rows: int) -> Landmarks:
    """Rows that recur repeat their rounding, which then does not average out as sampling error
    does. Whitening must not magnify it, so it gets a floor that grows with the rows."""
    assert side.pilot is not None
    _, counts = np.unique(side.pilot.sum(axis=(0, 2), dtype=float), return_counts=True)
    recur = counts @ (counts - 1) / counts.sum() ** 2
    if not recur:
        return side
    variances = _whitened_pilot(side).var(axis=1).sum(axis=1).clip(_SUM_ROUNDING)
    floors = _SUM_ROUNDING * recur * np.sqrt(n_rows) / variances
    return replace(side, whiten=functools.partial(side.whitening.floored, floors))


def _between_means(side: Landmarks, sums: Floats, counts: Floats) -> Floats:
    return inner_products(side.points(sums / counts[:, None] - sums.sum(axis=0) / counts.sum()))


def _inflation(side: Landmarks, between_means: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """For each view, how much more the groups vary than sets of the pilot's rows would; and the
    same had it met three more rows far from the rest, as it well might have."""
    pilot = _whitened_pilot(side).astype(np.float64)
    mean = pilot.mean(axis=1, keepdims=True)
    squares = ((pilot - mean) ** 2).sum(axis=2)
    far = np.maximum(squares.max(axis=1), (mean**2).sum(axis=(1, 2)))
    of_groups = diagonals(between_means) @ counts / (len(counts) - 1) * pilot.shape[1]
    return tuple(of_groups / (squares.sum(axis=1) + more * far + 1e-30) for more in (0, 3))


def _stand_ins(side: Landmarks, count: int, rng: np.random.Generator) -> Floats:
    pilot = _whitened_pilot(side)
    mixing = rng.standard_normal((count, pilot.shape[1])) / np.sqrt(pilot.shape[1])
    return inner_products(mixing @ (pilot - pilot.mean(axis=1, keepdims=True)))
