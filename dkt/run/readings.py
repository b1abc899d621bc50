"""Read a study's summary as what inference takes: runs, or a contrast of fixed groups."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.designs.features import FeatureDesign
from dkt.designs.local import LocalDesign
from dkt.designs.quadratic import Cross
from dkt.designs.thinned import Thinned
from dkt.discrepancies.core import gram
from dkt.discrepancies.hsic import Halves
from dkt.inference.evidence import (
    SPREAD_ROWS,
    Geometry,
    complete_runs,
    feature_runs,
    product_runs,
    sample_means,
)
from dkt.inference.pair_order import refuse_ordered
from dkt.inference.runs import Runs, inner_products
from dkt.inference.signs import Contrast, apart, contrast_of
from dkt.inference.whitening import RIDGES
from dkt.inference.witness import Witness, feature_witness
from dkt.kernels.catalogue import Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.space import as_items
from dkt.run.study import Study, feature_sides
from dkt.summaries.local_pass import LocalPass, strip_of_group
from dkt.summaries.sums import PairSums
from dkt.summaries.thinning_pass import coreset_sums

_PRODUCT_RIDGES = (0.03,)


class Reading:
    """Knows the views of a study's kernels, and applies them to any summary of its pass."""

    def __init__(self, study: Study) -> None:
        self.study, self.layout = study, study.layout
        self.incomplete = isinstance(self.layout.design, LocalDesign | Cross)

    @cached_property
    def geometries(self) -> list[Geometry]:
        """One for each space, under a feature design."""
        design = self.layout.design
        if not isinstance(design, FeatureDesign):
            return []
        # A model's features are never whitened by their covariance: a slow chain's pilot would
        # take its own few excursions for the model's spread, and raise false alarms.
        # Nor are those of labelled groups: it would be fitted to a few clusters, and favour the
        # sample whose clusters are larger.
        whiten = (
            design.whiten and bool(self.layout.resampling) and not self.layout.problem.inputs.groups
        )
        by_name = {"mmd": RIDGES, "hsic": _PRODUCT_RIDGES} if whiten else {}
        ridges = by_name.get(self.layout.problem.discrepancy, ())
        sides = zip(self.study.tools.maps, feature_sides(self.study.fitted), strict=True)
        return [Geometry.fit(features, sample, ridges) for features, (_, sample) in sides]

    @property
    def kernels(self) -> NDArray[np.int64]:
        """The kernel of each view."""
        if not self.geometries:
            return np.arange(len(self.study.fitted.kernels()))
        kernels = np.zeros(1, np.int64)
        for features, whitening, *_ in self.geometries:
            kernels = np.add.outer(kernels * len(features.columns), whitening.kernels).ravel()
        return kernels

    @property
    def weights(self) -> Floats | None:
        """Of the views, if the design sets them and not the user."""
        return None

    def listed_kernels(self) -> list[tuple[Kernel, ...]]:
        return self.study.fitted.kernels()

    def witness(self, summary: Any, runs: Runs, view: int) -> Witness:
        """Of two samples, under a feature design."""
        (space,), (geometry,) = self.study.fitted.spaces, self.geometries
        return feature_witness(space, geometry, view, sample_means(summary, runs))

    def runs(self, summary: Any, rng: np.random.Generator) -> Runs:
        layout, fitted = self.layout, self.study.fitted
        slots = [grouping.n_groups for grouping in layout.groupings]
        labelled = layout.problem.inputs.groups is not None
        if len(self.geometries) == 1:
            return feature_runs(summary, self.geometries[0], slots, labelled=labelled)
        if self.geometries:
            x, y = self.geometries
            return product_runs(summary, x, y, rng, differenced=isinstance(layout.form, Halves))
        if isinstance(layout.design, Thinned):
            summary = coreset_sums(fitted.core, summary)
        sample = fitted.sample[:SPREAD_ROWS]
        return complete_runs(
            summary, lambda: gram(fitted.core, sample, sample), slots, labelled=labelled
        )

    @property
    def n_groups(self) -> int:
        """The size of a pair design's sums."""
        design = self.layout.design
        return (
            design.n_groups
            if isinstance(design, LocalDesign)
            else self.layout.groupings[0].n_groups
        )

    def contrast(self, summary: PairSums) -> tuple[Contrast, Floats]:
        """An incomplete design's sums between groups, and the root mean square of its core."""
        between, _ = summary.matrices(self.n_groups)
        spread = np.sqrt(2 * np.asarray(summary.squares)[:-1] / between[-1].sum())
        survey = self.layout.survey
        if (
            isinstance(survey, LocalPass)
            and survey.striped
            and survey.streams[0].n_items > self.n_groups
        ):
            between *= apart(
                strip_of_group(self.n_groups), 1
            )  # rows of adjacent strips may be near
        return contrast_of(between[:-1], between[-1], np.zeros(len(spread))), spread

    def refuse_ordered(self, summary: PairSums, *, only_sorted: bool, remedy: str) -> None:
        assert summary.order is not None
        lanes, sources = self.layout.survey.streams[0].lanes, self.layout.problem.sources
        names = [sources[lane.source].name for lane in lanes[: len(summary.order.runs)]]
        design = type(self.layout.design).__name__
        refuse_ordered(summary.order, names, design, only_sorted=only_sorted, remedy=remedy)

    def row_grams(self) -> list[Floats]:
        """For each variable, the inner products between all of its rows, as views x rows x rows."""
        fitted, grams = self.study.fitted, []
        for side, (core, sample) in enumerate(feature_sides(fitted)):
            items = as_items(self.study.pilot[side], fitted.spaces[side].scaling, sample.dtype)
            if self.geometries:
                features, whitening, *_ = self.geometries[side]
                values = features.of(items).astype(np.float64)
                grams.append(inner_products(whitening(values - values.mean(axis=1, keepdims=True))))
            else:
                grams.append(gram(core, items, items))
        return grams
