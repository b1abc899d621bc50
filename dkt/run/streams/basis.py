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
from dkt.kernels.scales import Column, stated_bandwidth
from dkt.kernels.scaling import fit_scaling
from dkt.kernels.space import KernelChoice, Space, as_items, fit_space
from dkt.summaries.passes import Tools
from dkt.summaries.sketch_pass import Axes
from dkt.summaries.tally import BLOCK, UNKNOWNS

_MOST_FREQUENCIES = 256
_FEWEST_FREQUENCIES = 64
_FREQUENCY_NUMBERS = 2**18
_AXES_ROWS = 1024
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
    stated: Space
    """The kernel and scales of the effect size, with no sample."""
    frequencies: Floats
    """Of the stated kernel, for the items of ``space``."""
    n_varying: int
    """The cells of a row that vary in the pilot, and at least 1."""

    @cached_property
    def features(self) -> FeatureMap:
        return _feature_map(self.space, self.design, self.points)

    @cached_property
    def tools(self) -> Tools:
        waves = _feature_map(self.stated, Fourier(2 * len(self.frequencies)), self.frequencies)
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
    return space._replace(scaling=scaling, sample=as_items(rows, scaling, space.sample.dtype))


def _stated(space: Space, choice: KernelChoice, rows: Floats, n_cells: int) -> Space:
    """The user's kernel if they named exactly one. Otherwise one that follows from the width, on
    columns of unit spread."""
    first, *others = space.kernels
    if not others and not callable(choice.bandwidth) and first.family.has_spectrum:
        return space
    space = space._replace(kernels=(Kernel(FAMILIES["gaussian"], stated_bandwidth(n_cells)),))
    if choice.standardize:
        return space
    own, even = (
        space.scaling,
        fit_scaling(rows, choice.column_weights, standardize=True, linear=False),
    )
    # A constant column's fixed step is no multiple of its value, so it keeps the test's scale.
    factor = even.factor.copy()
    factor[even.constant_columns] = own.factor[even.constant_columns]
    ratio = factor / own.factor
    scaling = own._replace(
        factor=factor,
        gap_value=own.gap_value * ratio,
        gap_marks=own.gap_marks * ratio[own.gap_columns],
    )
    return space._replace(scaling=scaling, unit=1.0)


def _frequencies(space: Space, stated: Space, core: KernelCore, rng: np.random.Generator) -> Floats:
    """They carry the step from the test's scales to the stated ones, so a pass scales rows once."""
    count = min(max(_FREQUENCY_NUMBERS // space.width, _FEWEST_FREQUENCIES), _MOST_FREQUENCIES)
    points = Fourier(2 * count).feature_map(core, stated, space.sample, rng).points
    ratio = stated.scaling.factor / space.scaling.factor
    points[:, :-1] *= np.append(ratio, ratio[space.scaling.gap_columns])
    return points


def _count_varying(sample: Floats, columns: tuple[Column, ...]) -> int:
    spans = np.repeat([c.span for c in columns], [c.cells for c in columns])
    varying = (sample != sample[0]).any(axis=0)[: spans.sum()]
    return max(int(np.logical_or.reduceat(varying, spans.cumsum() - spans).sum()), 1)


def fit_basis(
    rows: Floats,
    choice: KernelChoice,
    design: FeatureDesign,
    columns: tuple[Column, ...],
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
    stated = _stated(space, choice, rows, sum(column.cells for column in columns))
    frequencies, n_varying = _frequencies(space, stated, core, rng), _count_varying(sample, columns)
    no_sample = np.zeros((0, space.width + 1), sample.dtype)
    return Basis(
        space._replace(sample=no_sample),
        design,
        features.points,
        real_landmarks and isinstance(design, Nystrom),
        whitening,
        RowSpread.of(geometry.pilot_grams(), bounded=True),
        fit_axes(features.of(sample[:_AXES_ROWS]), whitening, BLOCK * n_varying // UNKNOWNS, rng),
        stated._replace(sample=no_sample),
        frequencies,
        n_varying,
    )
