"""The one driver. Every question fits its basis and reads its rows through it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from dkt.channels.base import Pilot, Setting
from dkt.channels.basis import Basis
from dkt.channels.routines import Routines
from dkt.channels.tallies.channel import Tallies, pilot_rows
from dkt.data.gaps import require_values
from dkt.data.source import Variable
from dkt.designs import FeatureDesign, Hybrid, Incomplete
from dkt.discrepancies.base import Encoding
from dkt.engine.checkpoints import WAVES, Checkpoint, Rules
from dkt.engine.layout import Layout, generator, seed_from
from dkt.engine.looks import Schedule
from dkt.engine.pilot import ROWS, Strips, choose_strips, fetch, pilot_work, rows_in
from dkt.engine.problem import cells_of
from dkt.engine.subsample import keeping
from dkt.execute import execute
from dkt.execute.work import Work
from dkt.kernels.distances import Floats
from dkt.kernels.space import KernelChoice
from dkt.options import Options
from dkt.pairs.loops import Grouped
from dkt.passes.order_watch import probes
from dkt.store import migrations
from dkt.summaries.grouping import Indices
from dkt.summaries.summary import Summary


class PilotRows(NamedTuple):
    rows: list[Floats]
    """Of each input, in stored order."""
    strips: list[list[range]]
    """Where they are."""
    anomalies: list[Floats] | None = None
    """The same rows less what any covariates explain, which is what the kernels see."""


class Driver:
    """It holds one call's seed and its checkpoint. ``inputs`` are as the user gave them."""

    def __init__(self, options: Options, *inputs: Any) -> None:
        self._progress = options.progress
        self._checkpoint = None if options.checkpoint is None else Checkpoint(options, inputs)
        self.seed = self._checkpoint.seed if self._checkpoint else seed_from(options.rng)
        self.rules = self._checkpoint.rules if self._checkpoint else Rules()
        self.routines = migrations.ROUTINES if self.rules.older else Routines()

    def rng(self, purpose: str) -> np.random.Generator:
        return generator(self.seed, purpose)

    def rows_to_count(self, layout: Layout) -> int:
        """How large a pilot the tallies want, if they take part."""
        problem = layout.problem
        wanted = Tallies.name in self.rules.channels and Tallies.serves(
            problem.discrepancy, layout.design
        )
        return wanted * pilot_rows(len(cells_of(problem.sources[0].variables).spans))

    def pilot(
        self,
        layout: Layout,
        rng: np.random.Generator,
        arrange: Callable[[Strips], Strips] | None = None,
    ) -> PilotRows:
        problem, design = layout.problem, layout.design
        # A model's close pairs are sought in the pilot alone.
        larger = isinstance(design, Hybrid) and problem.discrepancy.against_model
        most = max(2 * ROWS if larger else ROWS, self.rows_to_count(layout))
        strips = choose_strips(
            problem.sources,
            rng,
            pooled=problem.discrepancy.n_samples == 2,
            whole=layout.permutes_rows,
            most=most,
            landmarks=getattr(design, "landmarks", 0),
        )
        strips = strips if arrange is None else arrange(strips)
        work, saved = pilot_work(problem.sources, strips, problem.screens()), self._checkpoint
        # Unless the files vouch for the rows, reading these again is what shows a change in them.
        rows = rows_in(
            saved.run(work, waves=1) if saved and saved.vouched else execute(work, light=True)
        )
        require_values(problem.sources, rows, each=problem.discrepancy.n_spaces == 2)
        return PilotRows(rows, strips)

    def fitting(
        self, layout: Layout, encoding: Encoding, pilot: PilotRows, rng: np.random.Generator
    ) -> Pilot:
        in_groups = partial(_in_groups, layout, encoding, pilot)
        rows = layout.problem.discrepancy.variables(pilot.rows)
        fitting = Pilot(rng, layout.problem.sizes[0], in_groups, routines=self.routines, rows=rows)
        if Tallies.name not in self.rules.channels:  # an earlier checkpoint drew by place
            return fitting
        return fitting._replace(ranks=[_ranks(own.variables) for own in layout.problem.sources])

    def choices(self, layout: Layout) -> list[KernelChoice]:
        return [replace(choice, describe=self.routines.describe) for choice in layout.choices]

    def fit_channels(self, layout: Layout, encoding: Encoding, pilot: Pilot) -> Basis:
        problem, design = layout.problem, layout.design
        # Labelled groups are not whitened: the covariance would be fitted to a few clusters, and
        # favour the sample whose clusters are larger.
        whiten = isinstance(design, FeatureDesign) and design.whiten and not problem.inputs.groups
        cells = tuple(cells_of(source.variables) for source in problem.sources)
        setting = Setting(
            problem.discrepancy,
            design,
            encoding,
            whiten and bool(layout.resampling),
            cells,
            problem.areas,
        )
        return Basis.fit(setting, pilot, self.rules.channels)

    def fit(self, layout: Layout, pilot: PilotRows, rng: np.random.Generator) -> Basis:
        most = ROWS if self.rows_to_count(layout) or pilot.anomalies else None
        encoding = layout.problem.discrepancy.fit(
            pilot.anomalies or pilot.rows, self.choices(layout), rng, most
        )
        basis = self.fit_channels(layout, encoding, self.fitting(layout, encoding, pilot, rng))
        further = probes(encoding) if isinstance(layout.design, Incomplete) else {}
        return replace(basis, further=further, key=int(rng.integers(2**61)))

    def summarise(self, layout: Layout, basis: Basis, keep: Sequence[Indices] = ()) -> Summary:
        """Read the data once, and on the way ``keep`` some rows of each source."""
        work = keeping(layout.work(basis), keep) if keep else layout.work(basis)
        marks = self._marks(layout, basis)
        return layout.way.finished(self.run(work, layout, basis, marks, light=layout.is_light))

    def summarise_by_looks(
        self, schedule: Schedule, basis: Basis, keeps: Sequence[Sequence[Indices]]
    ) -> Iterator[tuple[Summary, list[Floats]]]:
        """The sum so far at each look and at the end, each with the rows that it ``keeps``."""
        layout, total = schedule.layout, Summary()
        wanted = [np.unique(np.concatenate(own)) for own in zip(*keeps, strict=True)]
        whole = layout.work(basis)
        for keep, (work, held) in zip(keeps, schedule.waves(whole, wanted), strict=True):
            share = _rows_read(work) / _rows_read(whole)
            marks, light = self._marks(layout, basis), layout.is_light_for(share)
            total += self.run(work, layout, basis, marks, light=light, share=share)
            each = zip(rows_in(total), held, keep, strict=True)
            yield total, [rows[places.searchsorted(own)] for rows, places, own in each]

    def _marks(self, layout: Layout, basis: Basis) -> Iterator[Floats]:
        unmarked = migrations.UNMARKED if self.rules.older else ()
        return chain(basis.fingerprint(unmarked), layout.way.fitted())

    def run(
        self,
        work: Work,
        layout: Layout,
        basis: Basis,
        fingerprint: Iterable[Floats],
        *,
        light: bool,
        share: float = 1.0,
    ) -> Any:
        """The work is this ``share`` of a pass."""
        if self._checkpoint is None:
            return execute(work, progress=self._progress, light=light)
        shape, waves = (basis.features, layout.way.slots), math.ceil(WAVES * share)
        return self._checkpoint.run(
            work, fingerprint, *shape, waves=waves, progress=self._progress, light=light
        )


def _ranks(variables: Sequence[Variable]) -> Indices | None:
    ranks = np.unique([v.name for v in variables], return_inverse=True)[1]
    return ranks.repeat([v.width for v in variables]) if len(variables) > 1 else None


def _rows_read(work: Work) -> int:
    return sum(read.stop - read.start for call in work.calls for own in call.reads for read in own)


def _in_groups(layout: Layout, encoding: Encoding, pilot: PilotRows) -> Grouped:
    (grouping, *_), strips, labels = (
        layout.way.groupings,
        pilot.strips[0],
        layout.problem.inputs.groups,
    )
    if labels is None:
        groups = np.concatenate([grouping.groups_of(strip) for strip in strips])
    else:
        groups = fetch(labels.codes[0], strips)[:, 0].astype(np.int64)
    return Grouped(encoding.encoder.encode(pilot.rows), groups)
