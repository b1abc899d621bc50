"""Take the pilot for a layout, and make its pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dkt.data.gaps import require_values
from dkt.data.opening import open_inputs
from dkt.data.source import DataOptions, Source
from dkt.designs.features import FeatureDesign, FeatureMap, landmark_map
from dkt.designs.hybrid import Hybrid
from dkt.designs.local import LocalDesign
from dkt.designs.quadratic import Cross
from dkt.discrepancies.core import Core, Fitted, KernelCore
from dkt.discrepancies.hsic import JointRows
from dkt.errors import InputError
from dkt.inference.pilot_order import look_independent
from dkt.kernels.bandwidths import ladder
from dkt.kernels.catalogue import FAMILIES, Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.profiles import kernel_table
from dkt.kernels.simd import LANES
from dkt.kernels.space import Space, distances_in, distinct
from dkt.run.execute import Executor, execute
from dkt.run.layout import Layout
from dkt.run.pilot import ROWS, choose_strips, fetch
from dkt.run.problem import Problem
from dkt.run.share import Indices, keeping, split_summary
from dkt.run.tasks import Work, all_sources, calls_of, parts_for
from dkt.summaries.passes import Tools

_LIGHT = 1.5e9  # pairs times their cost, below which threads would not pay


def _order_map(space: Space) -> FeatureMap:
    """The few features by which a pair design watches the order of the rows."""
    gaussian = FAMILIES["gaussian"]
    widest = ladder(distances_in(space.sample[:128], gaussian), rungs=2)[0]
    table = kernel_table(
        [Kernel(gaussian, widest), Kernel(gaussian, widest / 2)], space.sample.dtype
    )
    return landmark_map(KernelCore(table, space.width), distinct(space.sample, LANES))


def drawn(problem: Problem, n_rows: int, rng: np.random.Generator) -> Source:
    """Rows from the model, for the parametric bootstrap."""
    sampler = getattr(problem.options, "sampler", None) or problem.model.sample  # type: ignore[union-attr]
    rows, width = {"the sampler's rows": sampler(rng, n_rows)}, problem.sources[0].width
    (source,) = open_inputs(rows, DataOptions(), match="features").sources
    if (source.n_rows, source.width) != (n_rows, width):
        raise InputError(
            f"sampler returned {source.n_rows:,} rows of {source.width} columns. It must return as "
            f"many rows as it is asked for ({n_rows:,}), with x's {width} columns."
        )
    return source


@dataclass(frozen=True, eq=False)
class Study:
    """A layout with all that its pilot fixes."""

    layout: Layout
    fitted: Fitted
    tools: Tools
    pilot: list[Floats]
    """The pilot rows of each source, in stored order."""
    strips: list[list[range]]
    """Where they are."""

    @classmethod
    def begin(cls, layout: Layout, rng: np.random.Generator, run: Executor = execute) -> "Study":
        problem, design = layout.problem, layout.design
        pooled = problem.discrepancy == "mmd"
        # A model's close pairs are sought in the pilot alone.
        most = 2 * ROWS if isinstance(design, Hybrid) and problem.against_model else ROWS
        whole, landmarks = layout.permutes_rows, getattr(design, "landmarks", 0)
        strips = choose_strips(
            problem.sources, rng, pooled=pooled, whole=whole, most=most, landmarks=landmarks
        )
        pilot = fetch(problem.sources, strips, layout.form.screens, run)
        require_values(problem.sources, pilot, each=problem.discrepancy == "hsic")
        if layout.bolder and look_independent(pilot):
            layout = layout.bolder
        if layout.resampling == "parametric" and isinstance(design, FeatureDesign):
            # Landmarks taken from the sample would set it apart from the model's own samples.
            source = drawn(problem, len(pilot[0]), rng)
            pilot = fetch([source], [[range(source.n_rows)]], layout.form.screens)
        fitted = layout.form.fit(pilot, layout.choices, rng)
        maps: list[FeatureMap] = []
        if isinstance(design, FeatureDesign):
            for space, (core, sample) in zip(fitted.spaces, feature_sides(fitted), strict=True):
                features = design.feature_map(core, space, sample, rng)
                joint = isinstance(layout.form, JointRows)
                maps.append(features.centred_on(sample) if joint else features)
        elif isinstance(design, LocalDesign | Cross):
            maps = [_order_map(space) for space in fitted.spaces]
        key = int(rng.integers(2**61))
        widths = [space.width for space in fitted.spaces]
        columns = layout.columns(widths, fitted.series)
        tools = Tools(fitted.encoder, fitted.core, tuple(maps), fitted.series, key, columns)
        return cls(layout, fitted, tools, pilot, strips)

    @property
    def is_light(self) -> bool:
        return self.layout.n_pairs * (64 + self.layout.survey.item_width) < _LIGHT

    def work(self, sources: Sequence[Source]) -> Work:
        survey, name = self.layout.survey, self.layout.problem.discrepancy.split()[-1]
        calls = calls_of(survey, sources, parts_for(self.layout.problem.options))
        return Work(name, partial(survey.run, self.tools), calls, sources)

    def _run(self, work: Work, run: Executor) -> Any:
        return run(work, progress=self.layout.problem.options.progress, light=self.is_light)

    def summary(self, run: Executor = execute) -> Any:
        """Read the data, once."""
        return self._run(self.work(all_sources(self.layout.problem.inputs)), run)

    def summary_and_share(
        self, rows: Sequence[Indices], run: Executor = execute
    ) -> tuple[Any, list[Floats]]:
        """Read the data once, and keep some rows of each source on the way."""
        sources = all_sources(self.layout.problem.inputs)
        return split_summary(self._run(keeping(self.work(sources), rows), run), sources)


def feature_sides(fitted: Fitted) -> list[tuple[Core, Floats]]:
    """For each space, the core from which its features come, and its pilot items."""
    if len(fitted.spaces) == 1:
        return [(fitted.core, fitted.sample)]
    return [(KernelCore(space.table(), space.width), space.sample) for space in fitted.spaces]
