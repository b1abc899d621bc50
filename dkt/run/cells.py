"""Carry out a test for each cell: a pilot, the pass, and the resampling, all on the workers.

The columns are cut into bands that follow the chunks, and each band's rows into stretches. The
sums of a band are then cut into strips of cells, and a task tests each strip.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import TaskRef
from numpy.typing import NDArray

from dkt.data.bands import Place, bands, cell_starts
from dkt.data.scanning import stretches
from dkt.data.source import DataOptions, Inputs, Source
from dkt.designs.groups import Grouping
from dkt.discrepancies.items import Cursor, Screen
from dkt.errors import InputError
from dkt.inference.cell_signs import draw_signs
from dkt.inference.cells import CellTest, Evidence
from dkt.inference.multiplicity import CORRECTIONS
from dkt.inference.pairing import Pairing
from dkt.inference.resampling import require_outcomes, require_resamples
from dkt.kernels.distances import Floats
from dkt.run.execute import Executor, execute
from dkt.run.options import check_choice, check_number, generator
from dkt.run.pilot import choose_strips
from dkt.run.stages import Stages, add
from dkt.run.tasks import Call, Read, Work
from dkt.summaries.cell_sums import CellMap, Stretch, summarise_cells
from dkt.summaries.sums import Parts

RUNS = 64
MOST_RESAMPLES = 100_000
STRIP_CELLS = 4096
BAND_COLUMNS = 2**17
"""The widest band, whose sums take 870 MB with runs of up to 1,024 rows."""
MOST_SAVED_COLUMNS = 2**16
"""A checkpoint gathers the sums of every band in one process."""

_MOST_PIECES = 64  # of one sample, that a strip's task takes without adding them up first


@dataclass(frozen=True, eq=False)
class LocateOptions(DataOptions):
    correction: str = "max_t"
    alpha: float = 0.05
    n_resamples: int | None = None
    order: str = "auto"
    paired: bool = False
    rng: Any = None
    progress: bool = False
    checkpoint: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("correction", self.correction, CORRECTIONS)
        check_number("alpha", self.alpha, 0, 1)
        check_choice("order", self.order, ("auto", "independent"))
        check_choice("paired", self.paired, (True, False))
        check_choice("progress", self.progress, (True, False))
        if self.n_resamples is not None:
            check_number("n_resamples", self.n_resamples, 0, MOST_RESAMPLES + 1, whole=True)
        require_resamples(self.draws, MOST_RESAMPLES, self.alpha)

    @property
    def draws(self) -> int:
        return int(self.n_resamples or min(max(999, 10 / self.alpha - 1), MOST_RESAMPLES))


class _BandScreen(NamedTuple):
    """Refuses a bad value in a band, and names its place in the whole input."""

    screen: Screen
    place: Place

    def check(self, block: Floats, rows: Sequence[int] | NDArray[np.int64]) -> None:
        try:
            self.screen.check(block, rows)
        except InputError:
            columns = self.place.columns()
            for values, row in zip(block, rows, strict=True):
                whole = np.zeros((1, columns[-1] + 1), block.dtype)
                whole[0, columns] = values
                self.screen.check(whole, [row])


class _Band(NamedTuple):
    cells: NDArray[np.int64]
    spans: NDArray[np.int64]
    sources: list[Source]
    screens: list[_BandScreen]


class _Resampling(NamedTuple):
    """What every strip needs to draw the same pairing and the same signs."""

    seed: int
    draws: int
    alpha: float
    labelled: bool
    ordered: bool
    paired: bool


def _pick(
    strips: Sequence[Sequence[range]], screen: _BandScreen, *reads: Iterable[Floats]
) -> Floats:
    pieces, numbers = [], [np.concatenate(together) for together in strips]
    for rows, blocks in zip(numbers, reads, strict=True):
        pieces += [piece for _, piece in Cursor(blocks, rows[0]).pieces(rows)]
    picked = np.concatenate(pieces)
    screen.check(picked, np.concatenate(numbers))
    return picked


def _fit(band: int, spans: NDArray[np.int64], key: int, *rows: Floats) -> Parts:
    fitted: Any = CellMap.fit(np.concatenate(rows), spans, key)
    return Parts({band: fitted})


def _sum_in_band(maps: Mapping[int, CellMap], job: tuple[int, Stretch], blocks: Any) -> Parts:
    band, stretch = job
    sums = summarise_cells(stretch, maps[band], *blocks[0])
    return Parts({(band, *key): array for key, array in sums.arrays.items()})


def _cut(kind: str, cells: slice, sums: Parts) -> Parts:
    """The counts, and the sums of some cells of one kind."""
    return Parts(
        {
            key: array if key[0] == "counts" else array[:, cells]
            for key, array in sums.arrays.items()
            if key[0] in ("counts", kind)
        }
    )


def _test_strip(how: _Resampling, kind: str, cells: NDArray[np.int64], *pieces: Parts) -> Evidence:
    arrays, rng = add(*pieces).arrays, generator(how.seed, "signs")
    groups = [sorted(g for name, s, g in arrays if (name, s) == (kind, i)) for i in (0, 1)]
    x, y = (np.array([arrays["counts", i, g] for g in groups[i]], np.float64) for i in (0, 1))
    labels = (np.array(groups[0]), np.array(groups[1])) if how.labelled else None
    pairing = Pairing.of((x, y), labels, rng, ordered=how.ordered, paired=how.paired)
    pairing.require(how.alpha)
    sums = np.stack([arrays[kind, i, g] for i in (0, 1) for g in groups[i]])
    test = CellTest(pairing, draw_signs(pairing.n_signs, how.draws, rng))
    return test(cells, sums, numbers=kind == "numbers")


def _no_evidence(_: Parts) -> Evidence:
    return Evidence()


class Search:
    """The search of two opened samples for the cells in which they differ."""

    def __init__(
        self, inputs: Inputs, options: LocateOptions, seed: int, run: Executor = execute
    ) -> None:
        self._inputs, self._options, self._seed, self._run = inputs, options, seed, run
        self._groupings = self._group()
        savable = MOST_SAVED_COLUMNS * RUNS // max(self._groupings[0].n_groups, RUNS)
        if options.checkpoint is not None and inputs.sources[0].width > savable:
            raise InputError(
                f"checkpoint can hold the sums of {savable:,} columns, and there are "
                f"{inputs.sources[0].width:,}. Leave it out, or search a part of them at a time."
            )
        most = BAND_COLUMNS
        if self._groupings[0].scattered:  # each stretch then has sums for every group
            most //= 8 * -(-self._groupings[0].n_groups // RUNS)
        starts = cell_starts(inputs.sources[0])
        self._bands, self._n_cells, spans = [], len(starts) - 1, np.diff(starts)
        policy: Any = "raise" if options.nan_policy == "raise" else "gaps"
        names = tuple((variable.name, variable.width) for variable in inputs.sources[0].variables)
        for place, sources in bands(inputs.sources, STRIP_CELLS, most):
            cells = np.unique(starts.searchsorted(place.columns(), "right") - 1)
            screens = [_BandScreen(Screen(s.name, names, policy), place) for s in inputs.sources]
            self._bands.append(_Band(cells, spans[cells], sources, screens))
        self._maps = self._pilot()

    def _group(self) -> list[Grouping]:
        sizes, labels = [source.n_rows for source in self._inputs.sources], self._inputs.groups
        remedy = "Give more rows, or raise alpha. Rows lie along the first axis, or along dim."
        outcomes = 2.0 ** (min(*sizes, RUNS) - 1)
        require_outcomes(outcomes, self._options.alpha, f"{min(sizes)} rows", remedy)
        if labels is not None:
            return [Grouping.by_label(size, labels.count) for size in sizes]
        keys: list[Any] = generator(self._seed, "groups").integers(2**62, size=2).tolist()
        if self._options.order == "auto":
            keys = [None, None]
        return [
            Grouping.even(size, min(*sizes, RUNS), keys[0 if self._options.paired else index])
            for index, size in enumerate(sizes)
        ]

    def _pilot(self) -> dict[int, CellMap]:
        """The same rows serve every band, so that no cell's scale depends on the chunks."""
        rng, stages = generator(self._seed, "pilot"), Stages("pilot", self._inputs.sources)
        strips = choose_strips(self._inputs.sources, rng, pooled=True)
        key = int(rng.integers(2**32))
        for index, band in enumerate(self._bands):
            picks = []
            for source, screen, own in zip(band.sources, band.screens, strips, strict=True):
                chunk_of = partial(bisect_right, source.cuts())
                reads = [list(some) for _, some in groupby(own, lambda s: chunk_of(s.start))]  # noqa: B023
                for task in [reads] if source.in_memory else [[read] for read in reads]:
                    recipes = [source.rows(read[0].start, read[-1].stop) for read in task]
                    picks.append(stages.read("pick", partial(_pick, task, screen), recipes))
            stages.keep(stages.step("scale", partial(_fit, index, band.spans, key), *picks))
        return dict(stages.total().arrays)

    def scales(self) -> Floats:
        """The pilot's scale for each cell: 0 where it saw one value, and NaN for a category."""
        scales = np.full(self._n_cells, np.nan)
        for index, band in enumerate(self._bands):
            factor = self._maps[index].factor
            scales[band.cells[band.spans == 1]] = np.where(factor < 1e149, 1 / factor, 0)
        return scales

    def _stretches(self, band: _Band, sample: int) -> Iterator[Stretch]:
        check, gaps = band.screens[sample].check, self._options.nan_policy != "raise"
        for start, stop in stretches(band.sources[sample]):
            yield Stretch(sample, range(start, stop), self._groupings[sample], check, gaps)

    def _saved_sums(self) -> list[Parts]:
        """The summary of each band, from a pass that a checkpoint can stop and resume."""
        labels, calls = self._inputs.groups, []
        sources = list(labels.codes if labels else ())
        for index, band in enumerate(self._bands):
            for sample, source in enumerate(band.sources):
                lanes = [len(sources), sample] if labels else [len(sources)]
                sources.append(source)
                for stretch in self._stretches(band, sample):
                    reads = (Read(lane, stretch.rows.start, stretch.rows.stop) for lane in lanes)
                    calls.append(Call((index, stretch), (tuple(reads),)))
        work = Work("locate", partial(_sum_in_band, self._maps), calls, sources)
        by_band: list[dict[Any, Floats]] = [{} for _ in self._bands]
        for key, array in self._run(work, progress=self._options.progress).arrays.items():
            by_band[key[0]][key[1:]] = array
        return list(map(Parts, by_band))

    def _summarise(self, stages: Stages, index: int) -> list[TaskRef]:
        """The steps whose sum is the summary of one band."""
        band, labels, sums = self._bands[index], self._inputs.groups, []
        cells = stages.value("scales", self._maps[index])
        for sample, (source, grouping) in enumerate(
            zip(band.sources, self._groupings, strict=True)
        ):
            lanes, steps = [source, *(labels.codes[sample : sample + 1] if labels else ())], []
            for stretch in self._stretches(band, sample):
                recipes = [lane.rows(stretch.rows.start, stretch.rows.stop) for lane in lanes]
                steps.append(stages.read("sum", partial(summarise_cells, stretch), recipes, cells))
                stages.keep(stages.step("count", _no_evidence, steps[-1]))
            sums += stages.added(steps, 1 if grouping.scattered else _MOST_PIECES)
        return sums

    def evidence(self, *, resample: bool = True) -> Evidence:
        """Read both samples and test every cell. Without ``resample``, only make the pass."""
        labels, options = self._inputs.groups, self._options
        stages = Stages("locate", (*self._inputs.sources, *(labels.codes if labels else ())))
        ordered = options.order == "auto" and labels is None
        how = _Resampling(
            self._seed, options.draws, options.alpha, labels is not None, ordered, options.paired
        )
        saved = None if options.checkpoint is None else self._saved_sums()
        for index, band in enumerate(self._bands):
            sums = [stages.value("sums", saved[index])] if saved else self._summarise(stages, index)
            kinds = {"numbers": band.spans == 1, "categories": band.spans > 1} if resample else {}
            for kind, chosen in kinds.items():
                cells = band.cells[chosen]
                step = STRIP_CELLS if kind == "numbers" else STRIP_CELLS // 16
                for start in range(0, len(cells), step):
                    strip, pieces = slice(start, start + step), sums
                    if len(cells) > step:
                        pieces = [stages.step("cut", partial(_cut, kind, strip), s) for s in sums]
                    test = partial(_test_strip, how, kind, cells[strip])
                    stages.keep(stages.step("resample", test, *pieces))
        found: Evidence = stages.total(progress=options.progress)
        if resample and not sum(map(len, found.cells)):
            names = " and ".join(source.name for source in self._inputs.sources)
            raise InputError(f"{names} hold nothing but gaps. Check the inputs.")
        return found
