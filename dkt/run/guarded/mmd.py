"""The two paths of a two-sample test. Both permute groups of one length between the samples."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.designs.features import Fourier
from dkt.designs.groups import Grouping
from dkt.designs.quadratic import Complete
from dkt.discrepancies.core import gram
from dkt.discrepancies.items import Lane, Stream
from dkt.discrepancies.mmd import TwoSamples
from dkt.inference import norms, sensitivity
from dkt.kernels.distances import Floats
from dkt.run.guarded.paths import MOST_HELD, Path, Setting, additions, fetch_work, pass_work
from dkt.run.options import generator
from dkt.summaries.feature_pass import FeaturePass
from dkt.summaries.passes import Tools
from dkt.summaries.quadratic_pass import QuadraticPass
from dkt.summaries.sums import GroupSums, PairSums, Parts

_MOST_GROUPS = 512  # aimed at in the larger sample; twice as many are allowed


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


def _pool(setting: Setting, length: int, most: int) -> _Pool:
    """A sample's rows after the first ``most`` make one group, which stays where it is."""
    lanes, groupings = [], []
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


def _in_groups(setting: Setting) -> _Pool:
    smaller, larger = sorted(setting.sizes)
    affordable = setting.options.runs or max(_MOST_GROUPS * smaller // larger, 1)
    length = smaller // min(setting.n_groups(smaller), affordable)
    return _pool(setting, length, 2 * _MOST_GROUPS * length)


def _row_by_row(setting: Setting) -> Path:
    pool = _pool(setting, 1, max(setting.sizes))
    fitted = TwoSamples(setting.sizes, setting.screens).bind(*setting.spaces)

    def resample(summary: Parts, count: int, rng: np.random.Generator) -> Floats:
        items = summary.arrays["items"]
        return norms.gram_norms(
            lambda start, stop: gram(fitted.core, items[:stop], items[start:stop]),
            pool.weights(count, rng),
        )

    bound = sensitivity.exact_mmd(setting.sizes, setting.kernel_steps + 2 * sum(setting.sizes))
    work = fetch_work("mmd", pool.streams, fitted.encoder, setting.sources)
    return Path(work, resample, bound, setting.sizes, 1)


def exact(setting: Setting) -> Path:
    held = sum(setting.sizes) * (setting.spaces[0].width + setting.options.n_resamples)
    if setting.options.order == "independent" and held <= MOST_HELD:
        return _row_by_row(setting)
    pool = _in_groups(setting)
    fitted = TwoSamples(setting.sizes, setting.screens).bind(*setting.spaces)
    survey = QuadraticPass(pool.streams, fitted.encoder.width, Complete(), pool.groupings)

    def resample(summary: PairSums, count: int, rng: np.random.Generator) -> Floats:
        between, own = summary.matrices(len(pool.counts))
        np.einsum("kii->ki", between)[:] += own
        return norms.gram_norms(
            lambda start, stop: between[:-1, :stop, start:stop], pool.weights(count, rng)
        )

    steps = setting.kernel_steps + int(pool.counts.max()) ** 2 + 2 * len(pool.counts)
    work = pass_work("mmd", survey, Tools(fitted.encoder, fitted.core), setting.sources)
    bound = sensitivity.exact_mmd(setting.sizes, steps)
    return Path(work, resample, bound, setting.sizes, pool.length)


def streamed(setting: Setting) -> Path:
    design, (space,), pool = setting.design, setting.spaces, _in_groups(setting)
    assert isinstance(design, Fourier)
    encoder = TwoSamples(setting.sizes, setting.screens).bind(space).encoder
    features = design.waves(space, generator(setting.seed, "features"))
    survey = FeaturePass(pool.streams, encoder.width, pool.groupings)

    def resample(summary: GroupSums, count: int, rng: np.random.Generator) -> Floats:
        sums = features.pick(summary.sums) / math.sqrt(design.per_kernel / 2)
        return norms.feature_norms(sums, pool.weights(count, rng))

    work = pass_work("mmd", survey, Tools(encoder, features.core, (features,)), setting.sources)
    steps = additions(work, int(pool.counts.max())) + len(pool.counts) + design.per_kernel
    bound = sensitivity.fourier_mmd(setting.sizes, steps)
    return Path(work, resample, bound, setting.sizes, pool.length)
