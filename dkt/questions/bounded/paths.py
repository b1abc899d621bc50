"""The four ways to bounded statistics: MMD and HSIC, over every pair or over Fourier features.

A path is laid out from metadata and the seed. It then knows its pass and its sensitivity, and can
turn the summary into resampled statistics.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Features, Setting
from dkt.channels.basis import Basis
from dkt.channels.feature_maps import FeatureMap
from dkt.channels.products import ExactDifferences
from dkt.designs import Complete
from dkt.discrepancies.base import Encoding
from dkt.discrepancies.cores import gram
from dkt.discrepancies.items import Lane, Stream
from dkt.engine.layout import PARTS, Layout, generator
from dkt.engine.problem import Problem
from dkt.engine.tasks import divide
from dkt.errors import InputError
from dkt.inference import floors, norms, sensitivity
from dkt.inference.permutations import draw_orders
from dkt.inference.resampling import require_outcomes
from dkt.inference.runs import run_starts
from dkt.kernels.distances import Floats
from dkt.kernels.space import Space
from dkt.pairs.sums import grams
from dkt.passes.base import Pass
from dkt.passes.channels import ChannelPass
from dkt.passes.quadratic import ItemsPass, QuadraticPass
from dkt.summaries.grouping import Grouping
from dkt.summaries.summary import Summary

MOST_HELD = 2**27
"""The float64 numbers, of rows or of kernel matrices, that a path may hold at once."""

_SCATTERED_GROUPS = 256
_MOST_GROUPS = 512  # aimed at in the larger sample; twice as many are allowed
_MEMORIES_IN_A_RUN = 4, 16  # at the least; and wherever that leaves a few runs
_FEW_RUNS = 8


class Public(NamedTuple):
    """All that a path may depend on."""

    problem: Problem
    spaces: list[Space]
    design: Any
    seed: int
    older: bool
    """Whether it goes on with a checkpoint of 0.2.0, which summed less."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.problem.sizes

    @property
    def encoding(self) -> Encoding:
        return self.problem.discrepancy.encoding(self.spaces)

    @property
    def kernel_steps(self) -> float:
        """The roundings in one kernel value grow with the width, and with any power taken."""
        shape = max(kernel.family.shape for space in self.spaces for kernel in space.kernels)
        return max(space.width for space in self.spaces) + 4 * shape

    def n_groups(self, n_items: int) -> int:
        """More runs give more power, and longer runs outlast more dependence, so both grow."""
        if self.problem.options.order == "independent":
            return min(_SCATTERED_GROUPS, n_items)
        count = self.problem.options.runs or min(max(round(n_items ** (1 / 3)), 16), 128)
        if memory := self.problem.memory:
            short, long = (n_items // (memories * memory) for memories in _MEMORIES_IN_A_RUN)
            count = min(count, max(long, min(short, _FEW_RUNS), 1))
        return min(count, n_items)

    def key(self, stream: int) -> int | None:
        """What scatters a stream's items over its groups, if their order means nothing."""
        if self.problem.options.order != "independent":
            return None
        return int(generator(self.seed, f"groups {stream}").integers(2**62))

    def require(self, outcomes: float, what: str) -> None:
        remedy = "Use more rows or more runs, or raise alpha."
        if memory := self.problem.memory:
            least = _MEMORIES_IN_A_RUN[0] * memory
            remedy = f"With this memory a run needs {least:,} rows. Use more rows, or raise alpha."
        require_outcomes(min(outcomes, 10**18), self.problem.options.alpha, what, remedy)

    def waves(self) -> list[FeatureMap]:
        draws = generator(self.seed, "features")
        return [FeatureMap.drawn(space, self.design.features, draws) for space in self.spaces]

    def laid_out(self, way: Pass, **features: Features) -> tuple[Layout, Basis]:
        # The bound on rounding counts the tasks, so a checkpoint must not change them.
        layout = Layout(
            self.problem, self.design, way, divider=partial(divide, self.problem.sources, PARTS)
        )
        return layout, Basis(
            Setting(self.problem.discrepancy, self.design, self.encoding), (), features
        )


class Path(NamedTuple):
    layout: Layout
    basis: Basis
    resample: Callable[[Summary, int, np.random.Generator], Floats]
    """From the summary and a count to statistics, as kernels x (1 + count)."""
    sensitivity: sensitivity.Sensitivity
    n_used: tuple[int, ...]
    group_size: int
    """The rows, or pairs of rows, that are resampled together."""
    floor: Callable[[Summary], floors.Floor] | None = None


def _additions(layout: Layout, longest_group: int) -> int:
    """The most additions that an item's features go through on the way to its group's sum."""
    longest_call = max(
        read.stop - read.start for reads in layout.jobs.values() for read in reads[0]
    )
    return min(longest_group, longest_call + len(layout.jobs))


class _Pool(NamedTuple):
    """Two samples in groups, of which those of ``length`` rows can trade places."""

    streams: tuple[Stream, ...]
    groupings: tuple[Grouping, ...]
    length: int
    counts: NDArray[np.int64]
    in_x: NDArray[np.bool_]

    def weights(self, count: int, rng: np.random.Generator) -> Floats:
        sizes = self.counts[self.in_x].sum(), self.counts[~self.in_x].sum()
        return norms.relabellings(self.in_x, self.counts == self.length, sizes, count, rng)

    def path(
        self,
        public: Public,
        laid_out: tuple[Layout, Basis],
        lengths: Callable[[Summary], floors.Lengths],
        bound: sensitivity.Sensitivity,
    ) -> Path:
        def resample(summary: Summary, count: int, rng: np.random.Generator) -> Floats:
            return lengths(summary)(self.weights(count, rng))

        def floor(summary: Summary) -> floors.Floor:
            shape = self.counts, self.in_x, self.length
            return floors.two_sample_floor(lengths(summary), *shape, bound)

        return Path(*laid_out, resample, bound, public.sizes, self.length, floor)


def _pool(public: Public, length: int, most: int) -> _Pool:
    """A sample's rows after the first ``most`` make one group, which stays where it is."""
    lanes, groupings = [], []
    for source, (size, screen) in enumerate(
        zip(public.sizes, public.problem.screens(), strict=True)
    ):
        lanes.append(Lane(source, 0, min(size, most), screen))
        groupings.append(Grouping.of_length(min(size, most), length, public.key(source)))
        if size > most:
            lanes.append(Lane(source, most, size - most, screen))
            groupings.append(Grouping.even(size - most, 1))
    counts = np.concatenate([np.diff(g.starts(), append=g.n_items) for g in groupings])
    in_x = np.repeat([lane.source == 0 for lane in lanes], [g.n_groups for g in groupings])
    movable = counts == length
    splits = math.comb(int(movable.sum()), int((movable & in_x).sum()))
    mirrored = len(set(public.sizes)) == 1 and movable.all()
    public.require(splits // 2 if mirrored else splits, f"{movable.sum()} groups to permute")
    streams = tuple(Stream(lane.n_rows, (lane,)) for lane in lanes)
    return _Pool(streams, tuple(groupings), length, counts, in_x)


def _in_groups(public: Public) -> _Pool:
    smaller, larger = sorted(public.sizes)
    affordable = public.problem.options.runs or max(_MOST_GROUPS * smaller // larger, 1)
    length = smaller // min(public.n_groups(smaller), affordable)
    return _pool(public, length, 2 * _MOST_GROUPS * length)


def _gram_columns(core: Any, items: Floats, start: int, stop: int) -> Floats:
    return gram(core, items[:stop], items[start:stop])


def _row_by_row(public: Public) -> Path:
    pool, (encoder, core, *_) = _pool(public, 1, max(public.sizes)), public.encoding

    def lengths(summary: Summary) -> floors.Lengths:
        return partial(norms.gram_norms, partial(_gram_columns, core, summary["items"]))

    bound = sensitivity.exact_mmd(public.sizes, public.kernel_steps + 2 * sum(public.sizes))
    way = ItemsPass(pool.streams, encoder.width, pool.groupings)
    return pool.path(public, public.laid_out(way), lengths, bound)


def exact_mmd(public: Public) -> Path:
    """Permute groups of one length between the samples."""
    options = public.problem.options
    held = sum(public.sizes) * (public.spaces[0].width + int(options.n_resamples or 0))
    if options.order == "independent" and held <= MOST_HELD:
        return _row_by_row(public)
    pool = _in_groups(public)

    def lengths(summary: Summary) -> floors.Lengths:
        sums, _ = grams(summary, len(pool.counts))
        return partial(norms.gram_norms, lambda a, b: sums[:, :b, a:b].copy())

    steps = public.kernel_steps + int(pool.counts.max()) ** 2 + 2 * len(pool.counts)
    way = QuadraticPass(pool.streams, public.encoding.encoder.width, pool.groupings, Complete())
    bound = sensitivity.exact_mmd(public.sizes, steps)
    return pool.path(public, public.laid_out(way), lengths, bound)


def streamed_mmd(public: Public) -> Path:
    pool, (waves,), size = _in_groups(public), public.waves(), public.design.per_kernel

    def lengths(summary: Summary) -> floors.Lengths:
        return partial(norms.feature_norms, waves.by_kernel(summary["waves"]) / math.sqrt(size / 2))

    way = ChannelPass(pool.streams, public.encoding.encoder.width, pool.groupings)
    layout, basis = public.laid_out(way, waves=waves)
    steps = _additions(layout, int(pool.counts.max())) + len(pool.counts) + size
    bound = sensitivity.fourier_mmd(public.sizes, steps)
    return pool.path(public, (layout, basis), lengths, bound)


def exact_hsic(public: Public) -> Path:
    """Permute y's runs, or its rows, against x."""
    (encoder, cores, *_), n_rows = public.encoding, public.sizes[0]
    held = n_rows * sum(space.width + n_rows * len(space.kernels) for space in public.spaces)
    if held > MOST_HELD:
        raise InputError(
            f"Complete() would hold {held:,} numbers for these rows and kernels, and the limit is "
            f"{MOST_HELD:,}. Use design=dkt.Fourier(64), or fewer kernels."
        )
    length = (
        1 if public.problem.options.order == "independent" else n_rows // public.n_groups(n_rows)
    )
    n_runs = n_rows // length
    public.require(math.factorial(min(n_runs, 20)), f"{n_runs} groups to permute")

    def resample(summary: Summary, count: int, rng: np.random.Generator) -> Floats:
        items = summary["items"]
        on_x, on_y = (gram(core, items, items) for core in cores)
        return norms.covariance_norms(on_x, on_y, draw_orders(n_runs, count, rng), length)

    def floor(summary: Summary) -> floors.Floor:
        items = summary["items"]
        parts = floors.far_contrasts(np.arange(n_rows), n_rows, n_rows) / n_rows
        on_x, on_y = (
            norms.gram_norms(partial(_gram_columns, core, items), parts).sum(axis=1)
            for core in cores
        )
        return floors.product_floor(on_x, on_y, math.sqrt(2) / n_rows, bound)

    way = ItemsPass(public.problem.streams(), encoder.width, ())
    bound = sensitivity.exact_hsic(n_rows, public.kernel_steps + length**2 + 2 * n_rows)
    return Path(*public.laid_out(way), resample, bound, (n_rows,), length, floor)


def streamed_hsic(public: Public) -> Path:
    """Give signs to runs of the pairs that join row ``i`` with row ``i + N // 2``."""
    problem = replace(public.problem, discrepancy=public.problem.discrepancy.as_second_order(True))
    public = public._replace(problem=problem)
    half, size, encoding = public.sizes[0] // 2, public.design.per_kernel, public.encoding
    grouping = Grouping.even(half, public.n_groups(half), public.key(0))
    public.require(2 ** (grouping.n_groups - 1), f"{grouping.n_groups} groups to give signs to")

    def resample(summary: Summary, count: int, rng: np.random.Generator) -> Floats:
        shape = grouping.n_groups, len(public.spaces[0].kernels), size, -1, size
        sums = products.split(summary["products"])[0].reshape(shape).transpose(1, 3, 0, 2, 4)
        # A product of two features has length size / 2, and each pair counts half.
        sums = sums.reshape(-1, grouping.n_groups, size**2) / (size * half)
        return norms.feature_norms(sums, norms.sign_flips(grouping.n_groups, count, rng))

    def floor(summary: Summary) -> floors.Floor:
        # Pairs of rows leave the null wider than the exact test's, so the parts are shorter.
        starts = run_starts(grouping.n_groups, 2 * floors.CONTRASTS)
        on_x, on_y = (
            np.linalg.norm(own.by_kernel(np.add.reduceat(sums, starts)), axis=2).sum(axis=1)
            / (2 * half * math.sqrt(size / 2))
            for own, sums in zip(
                products.maps, products.split(summary["products"])[1:], strict=True
            )
        )
        return floors.product_floor(on_x, on_y, bound.per_row / 2, bound)

    columns = encoding.columns_of(0), encoding.columns_of(1)
    products = ExactDifferences(tuple(public.waves()), columns, margins=not public.older)
    way = ChannelPass(problem.streams(), encoding.encoder.width, (grouping,))
    layout, basis = public.laid_out(way, products=products)
    steps = _additions(layout, grouping.longest) + grouping.n_groups + size**2
    bound = sensitivity.fourier_hsic(2 * half, steps)
    return Path(
        layout,
        basis,
        resample,
        bound,
        (2 * half,),
        grouping.longest,
        floor if products.margins else None,
    )
