"""The four ways to bounded statistics: MMD or HSIC, exact or through Fourier features.

A path is laid out from metadata and the seed. It then knows its work and its sensitivity, and can
turn the summary into resampled statistics.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dkt.data.source import Source
from dkt.designs.features import Fourier
from dkt.designs.groups import Grouping
from dkt.designs.quadratic import Complete
from dkt.designs.waves import wave_map
from dkt.discrepancies.core import gram
from dkt.discrepancies.hsic import Halves, JointRows
from dkt.discrepancies.items import ItemReader, Lane, Screen, Stream
from dkt.discrepancies.mmd import TwoSamples
from dkt.inference import norms, sensitivity
from dkt.inference.resampling import require_outcomes
from dkt.kernels.distances import Floats
from dkt.kernels.space import Space
from dkt.run.guarded.options import GuardedOptions
from dkt.run.options import generator
from dkt.run.tasks import Call, Read, Work, calls_of
from dkt.summaries.feature_pass import FeaturePass
from dkt.summaries.passes import Pass, Tools
from dkt.summaries.quadratic_pass import QuadraticPass
from dkt.summaries.sums import Parts
from dkt.summaries.wave_pass import DifferencePass

_GRAM_ENTRIES = 2**24  # up to which single rows are permuted
_MOST_GROUPS = 1024
_SCATTERED_GROUPS = 256


class Setting(NamedTuple):
    """All that a path may depend on."""

    sources: tuple[Source, ...]
    spaces: list[Space]
    design: Complete | Fourier
    options: GuardedOptions
    seed: int

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(source.n_rows for source in self.sources)

    @property
    def screens(self) -> tuple[Screen, ...]:
        return tuple(Screen(source.name, policy="replace") for source in self.sources)

    @property
    def kernel_steps(self) -> float:
        """The roundings in one kernel value grow with the width, and with any power taken."""
        shape = max(kernel.family.shape for space in self.spaces for kernel in space.kernels)
        return max(space.width for space in self.spaces) + 4 * shape

    def n_groups(self, n_items: int) -> int:
        """More runs give more power, and longer runs outlast more dependence, so both grow."""
        if self.options.order == "independent":
            return min(_SCATTERED_GROUPS, n_items)
        return min(self.options.runs or min(max(round(n_items ** (1 / 3)), 16), 128), n_items)

    def key(self, stream: int) -> int | None:
        """What scatters a stream's items over its groups, if their order means nothing."""
        if self.options.order != "independent":
            return None
        return int(generator(self.seed, f"groups {stream}").integers(2**62))

    def require(self, outcomes: float, what: str) -> None:
        remedy = "Use more rows or more runs, or raise alpha."
        require_outcomes(min(outcomes, 10**18), self.options.alpha, what, remedy)


class Path(NamedTuple):
    work: Work
    resample: Callable[[Any, int, np.random.Generator], Floats]
    """From the summary and a count to statistics, as kernels x (1 + count)."""
    sensitivity: sensitivity.Sensitivity
    n_used: tuple[int, ...]
    group_size: int
    """The rows, or pairs of rows, that are resampled together."""


def _quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    """A warning of overflow, as a value is decoded, would tell of that value."""
    with np.errstate(all="ignore"):
        return function(*arguments)


def _work(name: str, survey: Pass, tools: Tools, sources: Sequence[Source]) -> Work:
    return Work(name, partial(_quietly, survey.run, tools), calls_of(survey, sources), sources)


def _additions(work: Work, longest_group: int) -> int:
    """The most additions that an item's features go through on the way to its group's sum."""
    longest_call = max(read.stop - read.start for call in work.calls for read in call.reads[0])
    return min(longest_group, longest_call + len(work.calls))


class _Pool(NamedTuple):
    """Two samples in groups, of which those of one length can trade places."""

    streams: tuple[Stream, ...]
    groupings: tuple[Grouping, ...]
    length: int
    counts: Any
    in_x: Any

    def weights(self, count: int, rng: np.random.Generator) -> Floats:
        sizes = self.counts[self.in_x].sum(), self.counts[~self.in_x].sum()
        return norms.relabellings(self.in_x, self.counts == self.length, sizes, count, rng)


def _run_length(setting: Setting) -> int:
    smaller, total = min(setting.sizes), sum(setting.sizes)
    single = total**2 * len(setting.spaces[0].kernels) <= _GRAM_ENTRIES
    if setting.options.order == "independent" and single:
        return 0
    affordable = max(2 * _MOST_GROUPS * smaller // (2 * max(setting.sizes)), 1)
    return smaller // min(setting.n_groups(smaller), affordable)


def _pool(setting: Setting) -> _Pool:
    length = _run_length(setting)
    # A sample too large to cut up whole keeps its further rows in one group, which never moves.
    most = 2 * _MOST_GROUPS * length if length else max(setting.sizes)
    length, lanes, groupings = max(length, 1), [], []
    for source, (size, screen) in enumerate(zip(setting.sizes, setting.screens, strict=True)):
        lanes.append(Lane(source, 0, min(size, most), screen))
        groupings.append(Grouping.of_length(min(size, most), length, setting.key(source)))
        if size > most:
            lanes.append(Lane(source, most, size - most, screen))
            groupings.append(Grouping.even(size - most, 1))
    counts = np.concatenate([np.diff(g.starts(), append=g.n_items) for g in groupings])
    in_x = np.repeat([lane.source == 0 for lane in lanes], [g.n_groups for g in groupings])
    movable = counts == length
    splits = math.comb(int(movable.sum()), int((movable & in_x).sum()))
    mirrored = len(set(setting.sizes)) == 1 and movable.all()
    setting.require(splits // 2 if mirrored else splits, f"{movable.sum()} groups to permute")
    streams = tuple(Stream(lane.n_rows, (lane,)) for lane in lanes)
    return _Pool(streams, tuple(groupings), length, counts, in_x)


def exact_mmd(setting: Setting) -> Path:
    pool, fitted = _pool(setting), TwoSamples(setting.sizes, setting.screens).bind(*setting.spaces)
    survey = QuadraticPass(pool.streams, fitted.encoder.width, Complete(), pool.groupings)

    def resample(summary: Any, count: int, rng: np.random.Generator) -> Floats:
        between, own = summary.matrices(len(pool.counts))
        np.einsum("kii->ki", between)[:] += own
        return norms.gram_norms(between[:-1], pool.weights(count, rng))

    steps = setting.kernel_steps + int(pool.counts.max()) ** 2 + 2 * len(pool.counts)
    work = _work("mmd", survey, Tools(fitted.encoder, fitted.core), setting.sources)
    bound = sensitivity.exact_mmd(setting.sizes, steps)
    return Path(work, resample, bound, setting.sizes, pool.length)


def fourier_mmd(setting: Setting) -> Path:
    design, (space,), pool = setting.design, setting.spaces, _pool(setting)
    assert isinstance(design, Fourier)
    encoder = TwoSamples(setting.sizes, setting.screens).bind(space).encoder
    features = wave_map(design, space, generator(setting.seed, "features"))
    survey = FeaturePass(pool.streams, encoder.width, pool.groupings)

    def resample(summary: Any, count: int, rng: np.random.Generator) -> Floats:
        sums = features.pick(summary.sums) / math.sqrt(design.per_kernel / 2)
        return norms.feature_norms(sums, pool.weights(count, rng))

    work = _work("mmd", survey, Tools(encoder, features.core, (features,)), setting.sources)
    steps = _additions(work, int(pool.counts.max())) + len(pool.counts) + design.per_kernel
    bound = sensitivity.fourier_mmd(setting.sizes, steps)
    return Path(work, resample, bound, setting.sizes, pool.length)


def _all_items(
    stream: Stream, tools: Tools, _: Any, blocks: Sequence[Sequence[Iterable[Floats]]]
) -> Parts:
    return Parts({"items": ItemReader(stream, tools.encoder, 0, blocks[0]).read(stream.n_items)})


def exact_hsic(setting: Setting) -> Path:
    form, n_rows = JointRows(setting.sizes, setting.screens), setting.sizes[0]
    fitted = form.bind(*setting.spaces)
    length = 1 if setting.options.order == "independent" else n_rows // setting.n_groups(n_rows)
    setting.require(
        math.factorial(min(n_rows // length, 20)), f"{n_rows // length} groups to permute"
    )

    def resample(summary: Any, count: int, rng: np.random.Generator) -> Floats:
        items = summary.arrays["items"]
        on_x, on_y = (gram(core, items, items) for core in fitted.core)
        return norms.covariance_norms(on_x, on_y, norms.run_orders(n_rows, length, count, rng))

    fetch = partial(_quietly, _all_items, form.row_stream(), Tools(fitted.encoder, fitted.core))
    call = Call(None, ((Read(0, 0, n_rows), Read(1, 0, n_rows)),))
    bound = sensitivity.exact_hsic(n_rows, setting.kernel_steps + 2 * n_rows)
    return Path(Work("hsic", fetch, [call], setting.sources), resample, bound, (n_rows,), length)


def fourier_hsic(setting: Setting) -> Path:
    design, form, half = (
        setting.design,
        Halves(setting.sizes, setting.screens),
        setting.sizes[0] // 2,
    )
    assert isinstance(design, Fourier)
    fitted, rng = form.bind(*setting.spaces), generator(setting.seed, "features")
    maps = x, y = tuple(wave_map(design, space, rng) for space in setting.spaces)
    grouping = Grouping.even(half, setting.n_groups(half), setting.key(0))
    setting.require(2 ** (grouping.n_groups - 1), f"{grouping.n_groups} groups to give signs to")
    survey = DifferencePass(form.streams(), fitted.encoder.width, (grouping,))

    def resample(summary: Any, count: int, rng: np.random.Generator) -> Floats:
        columns = [np.add.outer(a * y.size, b).ravel() for a in x.columns for b in y.columns]
        sums = summary.sums[:, columns].transpose(1, 0, 2) / (design.per_kernel * half)
        signs = norms.sign_flips(grouping.n_groups, count, rng)
        return norms.feature_norms(np.ascontiguousarray(sums), signs)

    work = _work("hsic", survey, Tools(fitted.encoder, None, maps, fitted.series), setting.sources)
    longest = -(-half // grouping.n_groups)
    steps = _additions(work, longest) + grouping.n_groups + design.per_kernel**2
    return Path(work, resample, sensitivity.fourier_hsic(2 * half, steps), (2 * half,), longest)


PATHS: dict[tuple[str, str], Callable[[Setting], Path]] = {
    ("mmd", "complete"): exact_mmd,
    ("mmd", "fourier"): fourier_mmd,
    ("hsic", "complete"): exact_hsic,
    ("hsic", "fourier"): fourier_hsic,
}
