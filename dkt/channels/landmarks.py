"""The channel of a kernel on whole rows, through landmarks or through Fourier features."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dkt.channels import placing
from dkt.channels.base import (
    NOISE_SHARE,
    Arrays,
    Channel,
    Features,
    Pilot,
    Resampling,
    Setting,
    View,
)
from dkt.channels.feature_maps import Drawn, FeatureMap
from dkt.channels.weights import BROAD, PRODUCT_RIDGES, RIDGES, Weights, along, breadth
from dkt.designs import Design, FeatureDesign, Fourier, Hybrid
from dkt.discrepancies.base import Discrepancy
from dkt.discrepancies.cores import KernelCore
from dkt.inference.column_views import standardised
from dkt.inference.runs import (
    SPREAD_ROWS,
    RowSpread,
    Runs,
    deviations,
    diagonals,
    inner_products,
    run_starts,
)
from dkt.inference.whitening import Whitening, fit_whitening
from dkt.kernels.catalogue import Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.space import Space, distinct

FEATURE_ROUNDING = 1e-11
"""Of a feature's square, from float32."""

_STEADY = 0.02  # the least ridge at which the pilot shows how other rows vary
_UNSEEN = 1e-6  # of a view's largest gain, below which there is only rounding


def _ridges(setting: Setting, n_kernels: int) -> Sequence[Sequence[float]]:
    """For each kernel. With none its features are not whitened, and it is its own view."""
    discrepancy = setting.discrepancy
    if not setting.whiten or not discrepancy.ridges:
        return []
    if not isinstance(setting.design, Hybrid):
        return [discrepancy.ridges] * n_kernels
    if discrepancy.n_spaces == 2:
        return PRODUCT_RIDGES[:n_kernels]
    return np.exp(along(np.log(RIDGES), n_kernels))[:, None].tolist()


def _points(design: Any, pilot: Pilot, space: Space) -> Floats:
    if isinstance(design, Fourier):
        return FeatureMap.drawn(space, design.features, pilot.rng).points
    if isinstance(design, Hybrid):
        points = placing.on_clusters(space, design.landmarks, pilot.routines.k_means)
    else:
        points = distinct(space.sample, design.landmarks)
    if not pilot.hide_rows:
        return points
    middle = int(isinstance(design, Hybrid))
    seeds = points[middle:] if len(points) > 1 else points
    made_up = placing.near(seeds, space, design.landmarks - middle, pilot.rng)
    return np.vstack([np.zeros_like(points[:middle]), made_up])


def _feature_map(setting: Setting, pilot: Pilot, side: int) -> FeatureMap:
    design: Any = setting.design
    space, is_fourier = setting.encoding.spaces[side], isinstance(design, Fourier)
    if setting.discrepancy.against_model and not is_fourier:
        # A model's features at points that were fitted to the rows would not have mean zero.
        points = distinct(setting.encoding.sample, design.landmarks)
        return FeatureMap.at_landmarks(setting.encoding.core, points)
    points = placing.by_name(space, pilot.ranks[side], functools.partial(_points, design, pilot))
    if is_fourier:
        return FeatureMap.at_frequencies(space, points)
    return FeatureMap.at_landmarks(KernelCore(space.table(), space.width), points)


def weighed(sample: Floats, features: FeatureMap, pilot: Pilot) -> Floats:
    """The items that set the whitening. Real landmarks are among them, which keeps it from trusting
    a feature that few rows reach. Without that, power on clusters falls by a quarter."""
    return (
        np.vstack([sample, features.points]) if pilot.hide_rows and features.landmarks else sample
    )


@dataclass(frozen=True, eq=False)
class Landmarks(Channel):
    """A view is a kernel with a ridge, by which its features are whitened."""

    name = "landmarks"

    map: FeatureMap
    whiten: Callable[[], Whitening]
    pilot: Floats | None
    """Kernels x rows x features, for a few rows. A file keeps only their ``spread``."""
    spread: RowSpread | None = None
    steps: tuple[float, ...] = (1, 1)
    """For each sample, how many rows each one that it sums stands for."""

    @classmethod
    def serves(cls, discrepancy: Discrepancy, design: Design) -> bool:
        return discrepancy.n_spaces == 1 and isinstance(design, FeatureDesign)

    @classmethod
    def most_features(cls, design: Any, widths: list[int], kernels: list[int]) -> int:
        return int(np.prod([count * design.per_kernel for count in kernels]))

    @classmethod
    def fit(cls, setting: Setting, pilot: Pilot, side: int = 0) -> Self:
        space = setting.encoding.spaces[side]
        sample = setting.encoding.sample if setting.discrepancy.against_model else space.sample
        features, ridges = _feature_map(setting, pilot, side), _ridges(setting, len(space.kernels))
        few = min(len(sample), SPREAD_ROWS)
        values = features.values(weighed(sample, features, pilot) if ridges else sample[:few])
        largest = pilot.routines.largest_eigenvalue

        def whiten() -> Whitening:
            return fit_whitening(features.metric(), values if ridges else None, ridges, largest)

        return cls(setting, features, whiten, values[:, :few].copy())

    @functools.cached_property
    def whitening(self) -> Whitening:
        """Made on demand: it is cubic in the features, and an estimate of the MMD needs none."""
        return self.whiten()

    @property
    def features(self) -> FeatureMap | Drawn:
        return self.map if self.steps[0] == 1 else Drawn(self.map, int(self.steps[0]))

    def kernels(self) -> list[tuple[Kernel, ...]]:
        return self.setting.encoding.kernels()

    def views(self, weights: Weights) -> list[View]:
        kernels = self.whitening.kernels.tolist()
        ladder = along(weights.get("ladder", (1, 1)), len(kernels))
        if weights and self.setting.discrepancy.n_samples == 2:
            share = breadth(self.setting.encoding.spaces[0].width)
            narrow = weights[
                "ladder in a few columns" if share > 1 / BROAD else "ladder in one column"
            ]
            ladder = share * ladder + (1 - share) * along(narrow, len(ladder))
            ladder[-1] = share * weights["clumps"]
        return list(map(View, kernels, ladder))

    def points(self, sums: Floats) -> Floats:
        """From rows of sums to views x rows x features."""
        return self.whitening(self.map.by_kernel(sums))

    def _view_ridges(self) -> Floats | None:
        """Where they are the Hybrid design's, which differ from view to view."""
        ridges = _ridges(self.setting, len(self.map.columns))
        return (
            np.concatenate(ridges) if ridges and isinstance(self.setting.design, Hybrid) else None
        )

    def steady(self) -> NDArray[np.int64] | None:
        """Under the Hybrid design, up to four views that are little whitened."""
        if (ridges := self._view_ridges()) is None:
            return None
        views = np.flatnonzero(ridges >= _STEADY)
        return views[run_starts(len(views), 4)]

    def steady_views(self) -> NDArray[np.int64]:
        """Those, or else the first views of up to four kernels across the collection."""
        firsts, steady = np.unique(self.whitening.kernels, return_index=True)[1], self.steady()
        return firsts[:: -(-len(firsts) // 4)] if steady is None else steady

    def clump_views(self) -> Any:
        """Which of the steady views look for clumps."""
        ridges = self._view_ridges()
        return np.False_ if ridges is None else (ridges > 1)[self.steady_views()]

    def row_spread(self, views: NDArray[np.int64] | None, bounded: bool = True) -> RowSpread:
        views = np.arange(len(self.whitening.kernels)) if views is None else views
        if self.spread is not None:
            return RowSpread(*(values[views] for values in self.spread))
        assert self.pilot is not None
        return RowSpread.of(inner_products(self.whitening.only(views)(self.pilot)), bounded=bounded)

    def read(self, runs: Runs, sums: Floats, how: Resampling) -> Runs:
        counts, two, steady = runs.counts, len(runs.sizes) == 2, self.steady_views()
        mean = sums.sum(axis=0, keepdims=True) / counts.sum()
        gram = inner_products(self.points(sums - counts[:, None] * mean if two else sums))
        noise = FEATURE_ROUNDING * (self.points(mean) ** 2).sum(axis=(1, 2)) / counts.sum()
        noise += 1e-14 * diagonals(gram).sum(axis=1) / counts.sum() ** 2
        radial: list[Floats] = []
        if two and isinstance(self.setting.design, Hybrid):
            # The widest kernels at the first landmark tell how far rows are from the middle.
            values = self.map.by_kernel(sums)[:3, :, :1]
            radial = standardised(list(values), 3, runs, paired=how.paired).blocks
        thinned, most = dict(runs.thinned), max(self.steps)
        if len(set(self.steps)) > 1:
            sizes = np.array(runs.totals)
            share = np.average(self.steps, weights=1 / sizes) / self.steps[sizes.argmax()]
            thinned |= {(False, len(runs.gram) + view): share for view in range(len(gram))}

        def row_spread() -> RowSpread:
            trace, frobenius, largest = self.row_spread(steady, two)
            return RowSpread(most * trace, most * frobenius, most**2 * largest)

        return replace(
            runs.with_grams(gram, noise),
            row_spread=functools.cache(row_spread),
            thinned=thinned,
            steady=steady,
            spiky=self.clump_views(),
            overall=tuple(radial),
        )

    def direction(
        self, view: int, runs: Runs, sums: Floats, paired: bool
    ) -> tuple[Features, Floats, Floats]:
        kernel, matrix = int(self.whitening.kernels[view]), self.whitening.matrices[view]
        own, (space,) = self.map.by_kernel(sums)[kernel], self.setting.encoding.spaces
        features = replace(self.map, columns=self.map.columns[kernel : kernel + 1])
        if features.landmarks:
            features = one_kernel(space, kernel, features.points)
        return features, own, matrix @ (runs.mean_weights @ own @ matrix)

    def stored(self) -> Arrays:
        spread = self.row_spread(None)
        return {
            "points": self.map.points,
            "whitening": self.whitening.matrices.astype(np.float32),
            "views": self.whitening.kernels,
            "spread": np.stack([spread.trace, spread.frobenius, spread.largest]),
        }

    @classmethod
    def restored(cls, setting: Setting, arrays: Mapping[str, NDArray[Any]]) -> Self:
        (space,), points = setting.encoding.spaces, arrays["points"]
        if points.shape[1:] != (space.width + 1,):  # compiled code trusts the sizes of its arrays
            raise ValueError(f"points has shape {points.shape}")
        features = FeatureMap.at_landmarks(setting.encoding.core, points)
        if isinstance(setting.design, Fourier):
            features = FeatureMap.at_frequencies(space, points)
        whitening = arrays["whitening"].astype(np.float64), arrays["views"]
        return cls(
            setting,
            features,
            functools.partial(Whitening, *whitening),
            None,
            RowSpread(*arrays["spread"]),
        )

    def noise(self, sums: Floats, counts: Floats, rng: np.random.Generator, count: int) -> Floats:
        """It is even in each kernel's most whitened view. So it follows the features' own
        variation, and has the view's ridge for a floor."""
        views, noise = (
            dict(zip(self.whitening.kernels.tolist(), self.whitening.matrices, strict=True)),
            [],
        )
        for kernel, rows in enumerate(self.map.by_kernel(deviations(sums, counts))):
            (gram,) = inner_products((rows @ views[kernel])[None])
            trace = gram.diagonal().mean()
            typical = np.mean(gram[np.triu_indices(len(gram), 1)] ** 2) / (trace or 1)
            directions, gains, _ = np.linalg.svd(views[kernel], full_matrices=False)
            gains = np.where(gains > _UNSEEN * gains[0], gains, gains[0] or 1)
            size = np.sqrt(NOISE_SHARE * max(typical, trace / len(gains)))
            noise.append(rng.standard_normal((count, len(gains))) @ (directions * size / gains).T)
        return np.hstack(noise)


def one_kernel(space: Space, kernel: int, points: Floats) -> FeatureMap:
    table = space._replace(kernels=space.kernels[kernel : kernel + 1]).table()
    return FeatureMap.at_landmarks(KernelCore(table, space.width), points)
