"""Test every cell on its own, on the workers.

The columns are cut into bands that follow the chunks, and each band has a basis and a pass of its
own. The sums of a band are then cut into strips of cells, and a task tests each strip.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from dkt.channels.base import Features, Setting
from dkt.channels.basis import Basis
from dkt.channels.cells import Cells
from dkt.channels.harmonics import GAP, GAPS, REACH, Harmonics
from dkt.channels.levels import Buckets, Levels
from dkt.channels.routines import Routines
from dkt.channels.tallies.channel import Tallies
from dkt.channels.tallies.codebook import Codebook, fit_codebook
from dkt.channels.totals import Totals
from dkt.data.bands import bands, cell_starts
from dkt.data.scanning import stretches
from dkt.data.source import Inputs, Source, Variable
from dkt.designs import Design
from dkt.discrepancies.items import Lane, Stream
from dkt.engine.columnwise import by_column
from dkt.engine.conditioning import Conditioning, Regression
from dkt.engine.driver import Driver
from dkt.engine.layout import Layout, generator, groupings_for
from dkt.engine.pilot import choose_strips, lazily, picks, rows_in
from dkt.engine.problem import Problem
from dkt.errors import InputError
from dkt.execute import execute
from dkt.execute.work import Steps, Work, add, added
from dkt.inference.cells import RUNS, CellTest, Evidence
from dkt.inference.pairing import Pairing
from dkt.inference.relabelling import Relabelling
from dkt.inference.resampling import require_outcomes
from dkt.inference.runs import Units
from dkt.inference.shifts import measure
from dkt.kernels.catalogue import FAMILIES, Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import FAR, Scaling, fit_scaling, fixed_scaling
from dkt.kernels.space import Space
from dkt.passes.channels import ChannelPass
from dkt.passes.weighted import part_of
from dkt.questions.defaults import permutes_groups
from dkt.questions.naming import Naming, later_rows
from dkt.summaries.grouping import Indices
from dkt.summaries.strata import Usual
from dkt.summaries.summary import Summary

STRIP_CELLS = 4096
BAND_COLUMNS = 2**17
"""The widest band, whose sums take 1 GB with runs of up to 1,024 rows."""
MOST_SAVED_COLUMNS = 2**16
"""A checkpoint gathers the sums of every band in one process."""

MOST_COUNTED = 512
"""Cells. Wider rows are fields, for which the budget of sums would leave too few counts a cell."""

_MOST_PIECES = 128  # that a strip's task takes without adding them up first
_LIGHT = 2**22  # numbers
_ROUNDING = 1e-9  # of a sum of weights
_SUMS = {
    "numbers": ("numbers", Totals.name),
    "categories": ("categories",),
    Tallies.name: (Tallies.name,),
}  # of a kind of cell


class _Band(NamedTuple):
    cells: Indices
    spans: Indices
    layout: Layout

    @property
    def numbers(self) -> Indices:
        """The columns that are cells of their own."""
        return (self.spans.cumsum() - 1)[self.spans == 1]


class Signs(NamedTuple):
    """What every strip needs to draw the same pairing and the same signs."""

    seed: int
    draws: int
    alpha: float
    slots: list[int]
    labelled: bool
    kind: type[Pairing]
    ordered: bool
    paired: bool
    memory: int | None


class Counted(NamedTuple):
    """The tallies of two samples, and what it takes to word them."""

    basis: Basis
    units: Units
    sums: dict[str, Floats]
    """Of each channel that has words, by group."""
    names: Naming
    later: Callable[[], Floats]


class Searched(NamedTuple):
    """What a search saw, whether in rows or in a sketch."""

    inputs: Inputs
    variables: Sequence[Variable]
    names: tuple[str, ...]
    driver: Driver
    evidence: Evidence
    centres: Floats
    """For each cell. A category has NaN, here and among the scales."""
    scales: Floats
    grain: float
    """To what share of its scale a value was rounded, as it was summed."""
    counted: Counted | None
    n_used: tuple[int, ...] | None = None
    """The rows of each sample, where the pairing has their weights."""

    @property
    def pairing(self) -> Pairing:
        assert self.evidence.pairing is not None
        return self.evidence.pairing


def scales_of(factors: Floats) -> Floats:
    """0 where the pilot saw one value."""
    return np.where(factors < 1e149, 1 / factors, 0)


def _reach(scaling: Scaling, sample: Floats, numbers: Indices) -> None:
    """Widen the scale of each column in which the whole of a sample was taken for wild values.

    Cut off, a vast difference would be weaker evidence than a large one. Samples of one
    distribution all but never lie wholly apart, so the fit still cannot tell them from each other.
    """
    wild = np.flatnonzero((scaling.limit > REACH) & (scaling.limit < FAR))
    nearest = np.fmin.reduce(np.abs(sample[:, numbers[wild]] - scaling.centre[wild]), axis=0)
    beyond = nearest * scaling.factor[wild] > scaling.limit[wild] / 2
    scaling.factor[wild[beyond]] = REACH / 2 / nearest[beyond]


class _Fitting(NamedTuple):
    key: int
    routines: Routines
    widen: bool
    counts: bool
    """Whether the band has tallies too."""
    regression: Regression | None
    """On the pilot's covariates."""


def _fit(
    spans: Indices, numbers: Indices, how: _Fitting, *picked: Summary
) -> list[tuple[Totals, Buckets, Codebook | None, Usual | None]]:
    """From pilot rows pooled over both samples. The signs of a category stay as they are."""
    samples, ends = rows_in(add(*picked)), spans.cumsum()
    rows = whole = np.concatenate(samples)
    usual = how.regression and Usual.fit(*how.regression, rows, (spans == 1).repeat(spans))
    if usual and how.regression:
        rows = rows - how.regression[1].times(usual.coefficients)
        samples = np.split(rows, [len(samples[0])])
    scaling = fixed_scaling(np.zeros(ends[-1]), np.ones(ends[-1]))
    unscaled = numbers[:0]
    if len(numbers):
        own = fit_scaling(
            rows[:, numbers],
            np.ones(len(numbers)),
            standardize=True,
            linear=False,
            describe=how.routines.describe,
        )
        for sample in samples if how.widen else ():
            _reach(own, sample, numbers)
        scaling.centre[numbers], scaling.factor[numbers], scaling.gap_value[numbers] = (
            own.centre,
            own.factor,
            GAP,
        )
        constant = own.constant_columns[own.centre[own.constant_columns] != 0]  # 0 has no rounding
        scaling = scaling._replace(constant_columns=numbers[constant])
        unscaled = numbers[own.limit < FAR]
    categories = (
        Levels.fit(rows, slice(ends[i] - spans[i], ends[i]), how.key)
        for i in np.flatnonzero(spans > 1)
    )
    book = None
    if how.counts:
        book = fit_codebook(
            generator(how.key, "tallies").permutation(whole),
            Cells.of_spans(spans),
            scaling,
            relate=False,
        )
    return [(Totals(numbers, scaling, unscaled), Buckets(tuple(categories)), book, usual)]


def _in_band(band: int, function: Callable[..., Summary], job: Any, blocks: Any) -> Summary:
    patches = function(job, blocks).patches
    return Summary({p._replace(name=f"{band} {p.name}"): sums for p, sums in patches.items()})


def _cut(band: int, kind: str, cells: slice, summary: Summary) -> Summary:
    """A band's counts, and the sums of some of its cells of one kind."""
    cut = Summary()
    for patch, sums in summary.patches.items():
        own, _, name = patch.name.partition(" ")
        channel, is_sum = part_of(name)
        if own == str(band) and channel in ("counts", *_SUMS[kind]):
            cut += Summary.of({name: sums[..., cells] if is_sum else sums}, *patch.corner)
    return cut


def evidence_in(how: Signs, kind: str, cells: Indices, *pieces: Summary) -> Evidence:
    """Test some cells of one kind."""
    summary, rng = add(*pieces), generator(how.seed, "signs")
    units = Units.of(summary["counts"], how.slots, labelled=how.labelled)
    pairing = how.kind.of(units, rng, ordered=how.ordered, paired=how.paired, memory=how.memory)
    pairing.require(how.alpha)
    test = CellTest(pairing, pairing.draw(how.draws, rng))
    found = test(cells, sums := summary.filled(kind), numbers=kind == "numbers")
    if Totals.name not in summary.names:
        return found
    present = units.counts[:, None] - sums[:, GAPS]
    present[np.abs(present) < _ROUNDING * units.counts[:, None]] = 0
    return replace(found, shifts=(measure(pairing, cells, summary.filled(Totals.name), present),))


def _finished(finish: Callable[[Summary], Summary], *pieces: Summary) -> Summary:
    return finish(add(*pieces))


def _kept(*pieces: Summary) -> Evidence:
    return Evidence(kept=add(*pieces))


def _at_cuts(sources: Sequence[Source], stream: Stream, *_: int) -> list[int]:
    """The sums are exact, so a task may start at any row."""
    return [start for start, _ in stretches(sources[stream.lanes[0].source])]


class Search:
    """The search of two opened samples for the cells in which they differ."""

    def __init__(self, problem: Problem, driver: Driver) -> None:
        self._problem, self._driver, options = problem, driver, problem.options
        self._kind = Relabelling if permutes_groups(problem) else Pairing
        remedy = "Give more rows, or raise alpha. Rows lie along the first axis, or along dim."
        count, width = min(*problem.sizes, RUNS), problem.sources[0].width
        self._known = problem.inputs.given and Conditioning(problem, driver.seed)
        count = min(count, self._known.most_runs) if self._known else count
        if self._kind is Pairing:
            rows = f"{count if self._known else min(problem.sizes)} rows"
            require_outcomes(2.0 ** (count - 1), options.alpha, rows, remedy)
        self._groupings = groupings_for(problem, problem.sizes, driver.seed, count=count)
        self._usual: list[Usual | None] = []
        self._n_cells = self._known.weighing.cells.size if self._known else 0
        savable = (
            MOST_SAVED_COLUMNS * RUNS // max(self._groupings[0].n_groups + self._n_cells, RUNS)
        )
        if options.checkpoint is not None and width > savable:
            raise InputError(
                f"checkpoint can hold the sums of {savable:,} columns, and there are {width:,}. "
                "Leave it out, or search a part of them at a time."
            )
        self._light = width <= STRIP_CELLS and problem.n_rows * (width + 16) < _LIGHT
        self._sources: list[Source] = list(problem.beside)
        self._bands = self._lay_out()
        self._bases = self._fit()
        for index, (band, usual) in enumerate(zip(self._bands, self._usual, strict=True)):
            if self._known:
                way = self._known.weighted(band.layout.way, usual)
                self._bands[index] = band._replace(layout=replace(band.layout, way=way))
        if len(self._bands) == 1:
            layout = by_column(self._bands[0].layout, self._bases[0])
            self._bands, self._sources = [self._bands[0]._replace(layout=layout)], [*layout.sources]

    def _lay_out(self) -> list[_Band]:
        problem, most, found = self._problem, BAND_COLUMNS, []
        if self._groupings[0].scattered or self._known:  # each task has every group, or every cell
            most //= 8 * -(-(self._groupings[0].n_groups + self._n_cells) // RUNS)
        starts, divider = cell_starts(problem.sources[0]), partial(_at_cuts, self._sources)
        for place, sources in bands(problem.sources, STRIP_CELLS, most):
            cells, streams = np.unique(starts.searchsorted(place.columns(), "right") - 1), []
            for sample, (source, screen) in enumerate(zip(sources, problem.screens(), strict=True)):
                lane = Lane(
                    len(self._sources), 0, source.n_rows, screen._replace(columns=place.columns)
                )
                labels = Lane(sample, 0, source.n_rows) if problem.inputs.groups else None
                given = Lane(len(problem.beside) - 2 + sample, 0, source.n_rows)
                streams.append(
                    Stream(source.n_rows, (lane,), labels, given if self._known else None)
                )
                self._sources.append(source)
            way = ChannelPass(tuple(streams), sources[0].width + 1, self._groupings)
            layout = Layout(
                problem, Design(), way, name="locate", sources=self._sources, divider=divider
            )
            found.append(_Band(cells, np.diff(starts)[cells], layout))
        return found

    def _fit(self) -> list[Basis]:
        """The same rows serve every band, so that no cell's scale depends on the chunks."""
        rng, discrepancy = self._driver.rng("pilot"), self._problem.discrepancy
        strips, key = (
            choose_strips(self._problem.sources, rng, pooled=True),
            int(rng.integers(2**32)),
        )
        strips = known.spread_out(strips) if (known := self._known) else strips
        rules, (first, *others) = self._driver.rules, self._bands
        counts = Tallies.name in rules.channels and not others and len(first.cells) <= MOST_COUNTED
        counts &= not self._problem.options.paired  # a rounded copy is the same run of a model
        on = known.regression(np.vstack(known.of_pilot(strips))) if known else None
        how = _Fitting(key, self._driver.routines, not rules.older, counts, on)
        calls = [
            [
                call
                for (_, (lane,), *_), own in zip(band.layout.way.streams, strips, strict=True)
                for call in picks(lane.source, self._sources[lane.source], own, lane.screen)
            ]
            for band in self._bands
        ]

        def finish(steps: Steps, results: list[Any]) -> list[Any]:
            left = iter(results)
            return [
                steps.step(
                    "scale",
                    partial(_fit, band.spans, band.numbers, how),
                    *islice(left, len(own)),
                )
                for band, own in zip(self._bands, calls, strict=True)
            ]

        work, bases = (
            Work("pilot", [c for own in calls for c in own], lazily(self._sources), finish),
            [],
        )
        longest, kernel = (
            max(grouping.longest for grouping in self._groupings),
            Kernel(FAMILIES["gaussian"], 2**0.5),
        )
        for band, (totals, buckets, book, usual) in zip(
            self._bands, execute(work, light=self._light), strict=True
        ):
            self._usual.append(usual)
            no_items = np.zeros((0, totals.scaling.width + 1), np.float32)
            encoding = discrepancy.encoding([Space(totals.scaling, (kernel,), 1.0, no_items)])
            features: dict[str, Features] = {"categories": buckets} if buckets.categories else {}
            if len(band.numbers):
                features["numbers"] = Harmonics(band.numbers, longest)
                if Totals.name in self._driver.rules.channels:
                    features[Totals.name] = totals
                    slots = encoding.encoder.slots + totals.slots()
                    encoding = encoding._replace(encoder=replace(encoding.encoder, slots=slots))
            setting = Setting(discrepancy, Design(), encoding)
            bases.append(Basis(setting, (Tallies(setting, book),) if book else (), features))
        return bases

    def _number_scalings(self) -> list[tuple[Floats, Floats]]:
        scalings = (basis.encoding.spaces[0].scaling for basis in self._bases)
        pairs = zip(self._bands, scalings, strict=True)
        return [(own.centre[band.numbers], own.factor[band.numbers]) for band, own in pairs]

    def _scales(self) -> tuple[Floats, Floats]:
        """The pilot's centre and scale for each cell."""
        centres, scales = np.full((2, sum(len(band.cells) for band in self._bands)), np.nan)
        for band, (centre, factor) in zip(self._bands, self._number_scalings(), strict=True):
            numbers = band.cells[band.spans == 1]
            centres[numbers], scales[numbers] = centre, scales_of(factor)
        for band, usual in zip(self._bands, self._usual, strict=True):
            if usual and self._known:
                taken = self._known.mean_of(usual, np.ones(self._n_cells, bool))
                centres[band.cells[band.spans == 1]] += taken[band.numbers]
        return centres, scales

    def _test_band(self, steps: Steps, how: Signs, index: int, sums: list[Any]) -> list[Any]:
        band, tests = self._bands[index], []

        def cut(kind: str, cells: slice) -> list[Any]:
            pieces = [steps.step("cut", partial(_cut, index, kind, cells), own) for own in sums]
            finish = partial(_finished, band.layout.way.finished)
            return [steps.step("adjust", finish, *pieces)] if self._known else pieces

        for kind, step in (("numbers", STRIP_CELLS), ("categories", STRIP_CELLS // 16)):
            cells = band.cells[(band.spans == 1) == (kind == "numbers")]
            for strip in (slice(start, start + step) for start in range(0, len(cells), step)):
                pieces = cut(kind, strip)
                tests.append(
                    steps.step(
                        "resample",
                        partial(evidence_in, how, kind, cells[strip]),
                        *pieces,
                        counted=True,
                    )
                )
        if self._bases[index].channels:
            tests.append(steps.step("gather", _kept, *cut(Tallies.name, slice(None))))
        return tests

    def _counted(self, kept: Summary) -> Counted:
        sources, grouping = self._problem.sources, self._groupings[0]
        units = Units.of(
            kept["counts"], self._bands[0].layout.way.slots, labelled=grouping.labelled
        )
        later = partial(later_rows, sources[1], self._driver.rng("rows"))
        sums, names = (
            {Tallies.name: kept.filled(Tallies.name)},
            Naming([sources[0].variables], sources),
        )
        return Counted(self._bases[0], units, sums, names, later)

    def searched(self, draws: int) -> Searched:
        evidence, inputs = self.evidence(draws), self._problem.inputs
        if Totals.name not in self._driver.rules.channels:
            note = "An earlier release began this checkpoint, so it has no shifts."
            inputs = inputs._replace(notes=(*inputs.notes, note))
        if self._known:
            inputs = inputs._replace(notes=(*inputs.notes, *self._known.notes()))
        return Searched(
            inputs,
            inputs.sources[0].variables,
            tuple(source.name for source in inputs.sources),
            self._driver,
            evidence,
            *self._scales(),
            REACH * float(np.finfo(np.float32).eps),
            self._counted(evidence.kept) if evidence.kept.names else None,
            self._known.n_used if self._known else None,
        )

    def evidence(self, draws: int) -> Evidence:
        """Read both samples, and test every cell with so many resamples."""
        options, first, calls = self._problem.options, self._bands[0].layout, []
        for index, (band, basis) in enumerate(zip(self._bands, self._bases, strict=True)):
            own = band.layout.work(basis).calls
            function = partial(_in_band, index, own[0].function)
            calls.append([call._replace(function=function) for call in own])
        labelled = self._groupings[0].labelled
        how = Signs(
            self._driver.seed,
            draws,
            options.alpha,
            first.way.slots,
            labelled,
            self._kind,
            options.ordered,
            options.paired,
            self._problem.memory,
        )

        def finish(steps: Steps, results: list[Any]) -> list[Any]:
            left, tests = iter(results), []
            for index, own in enumerate(calls):
                # A checkpoint has added up the sums of all bands already.
                sums = results if len(results) == 1 else list(islice(left, len(own)))
                sums = added(
                    steps, sums, 1 if self._groupings[0].scattered or self._known else _MOST_PIECES
                )
                tests += self._test_band(steps, how, index, sums)
            return tests

        work = Work("locate", [call for own in calls for call in own], self._sources, finish)
        fingerprint = [values for pair in self._number_scalings() for values in pair]
        fingerprint += [a for own in self._bases[0].features.values() for a in own.fitted()]
        fingerprint += [values for band in self._bands for values in band.layout.way.fitted()]
        found: Evidence = self._driver.run(
            work, first, self._bases[0], fingerprint, light=self._light
        )
        return found
