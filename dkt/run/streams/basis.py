"""What a sketch's pilot fixes for good. Sketches add, and compare, only if they share it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dkt.designs.features import FeatureDesign, FeatureMap, Fourier, Nystrom, landmark_map
from dkt.designs.synthetic import synthetic_items
from dkt.discrepancies.core import KernelCore
from dkt.discrepancies.items import Encoder, Slot
from dkt.inference.axes import fit_axes
from dkt.inference.evidence import Geometry
from dkt.inference.runs import RowSpread
from dkt.inference.whitening import RIDGES, Whitening
from dkt.kernels.catalogue import FAMILIES, Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.scales import stated_bandwidth
from dkt.kernels.space import KernelChoice, Space, as_items, distinct, fit_space
from dkt.summaries.passes import Tools
from dkt.summaries.sketch_pass import Axes

_MOST_FREQUENCIES = 256
_FEWEST_FREQUENCIES = 64
_FREQUENCY_NUMBERS = 2**18
_AXES_ROWS = 1024
_GRAIN = 1024  # rows closer than one part in so many of a scale count as repeats
_BLUR = 0.25  # of the narrowest bandwidth


@dataclass(frozen=True, eq=False)
class Basis:
    space: Space
    """With no sample."""
    design: FeatureDesign
    points: Floats
    """The landmarks, or the frequencies, as items."""
    real_landmarks: bool
    whitening: Whitening
    spread: RowSpread
    """For every view."""
    axes: Axes
    stated: Kernel
    """That of the effect size, in scaled units."""
    frequencies: Floats
    """Of the stated kernel."""

    @cached_property
    def features(self) -> FeatureMap:
        return _feature_map(self.space, self.design, self.points)

    @cached_property
    def tools(self) -> Tools:
        stated = self.space._replace(kernels=(self.stated,))
        waves = _feature_map(stated, Fourier(2 * len(self.frequencies)), self.frequencies)
        encoder = Encoder((Slot(0, self.space.scaling),), self.points.dtype)
        return Tools(encoder, self.features.core, (self.features, waves))

    @cached_property
    def identity(self) -> str:
        kernels = [(kernel.family.name, kernel.bandwidth) for kernel in self.space.kernels]
        digest = hashlib.sha256(repr(kernels).encode())
        for values in (*self.space.scaling, self.points, self.frequencies, *self.axes):
            digest.update(values.tobytes())
        return digest.hexdigest()[:12]


def _feature_map(space: Space, design: FeatureDesign, points: Floats) -> FeatureMap:
    core = KernelCore(space.table(), space.width)
    if isinstance(design, Nystrom):
        return landmark_map(core, points)
    return design.feature_map(core, space, points, np.random.default_rng(0))._replace(points=points)


def _recentred(space: Space, rows: Floats) -> Space:
    """A median is one of the values, so centre each column on a mean instead."""
    scaling = space.scaling
    shift = np.clip(space.sample[:, : len(scaling.centre)], -3, 3).mean(axis=0, dtype=np.float64)
    scaling = scaling._replace(centre=scaling.centre + shift / scaling.factor)
    return space._replace(scaling=scaling, sample=as_items(rows, scaling, _precision(space)))


def _precision(space: Space) -> type[np.floating]:
    """Where rows repeat, so do their rounding errors, which then never average out. In float32
    they depend on the length of a run and on the processor, and would pass for a difference."""
    cells = np.rint(space.sample[:, :-1] * _GRAIN) + 0.0
    return np.float32 if len(distinct(cells, len(cells))) > 0.99 * len(cells) else np.float64


def _stated(space: Space, choice: KernelChoice, n_cells: int) -> Kernel:
    """The user's kernel if they named exactly one, and else one that follows from the width."""
    first, *others = space.kernels
    if others or callable(choice.bandwidth) or not first.family.has_spectrum:
        return Kernel(FAMILIES["gaussian"], stated_bandwidth(n_cells))
    return first


def fit_basis(
    rows: Floats,
    choice: KernelChoice,
    design: FeatureDesign,
    n_cells: int,
    rng: np.random.Generator,
    *,
    real_landmarks: bool,
) -> Basis:
    """From pilot rows, none of which it keeps unless as ``real_landmarks``."""
    rows = rows[rng.permutation(len(rows))]
    space = _recentred(fit_space(rows, choice), rows)
    core, sample = KernelCore(space.table(), space.width), space.sample
    if isinstance(design, Nystrom) and not real_landmarks:
        blur = _BLUR * min(kernel.bandwidth for kernel in space.kernels)
        features = landmark_map(core, synthetic_items(sample, design.landmarks, blur, rng))
        # Real landmarks are among the rows that set the whitening, which keeps it from trusting a
        # feature that few rows reach. Without that, power on clustered data falls by a quarter.
        weighed = np.vstack([sample, features.points])
    else:
        features, weighed = design.feature_map(core, space, sample, rng), sample
    geometry = Geometry.fit(features, weighed, RIDGES if design.whiten else ())
    geometry = geometry._replace(pilot=geometry.pilot[:, : len(sample)])
    whitening = geometry.whitening._replace(
        matrices=geometry.whitening.matrices.astype(np.float32).astype(np.float64)  # as saved
    )
    stated = _stated(space, choice, n_cells)
    count = min(max(_FREQUENCY_NUMBERS // space.width, _FEWEST_FREQUENCIES), _MOST_FREQUENCIES)
    waves = Fourier(2 * count).feature_map(core, space._replace(kernels=(stated,)), sample, rng)
    return Basis(
        space._replace(sample=np.zeros((0, space.width + 1), sample.dtype)),
        design,
        features.points,
        real_landmarks and isinstance(design, Nystrom),
        whitening,
        RowSpread.of(geometry.pilot_grams(), two_samples=True),
        fit_axes(features.of(sample[:_AXES_ROWS]), whitening, rng),
        stated,
        waves.points,
    )
