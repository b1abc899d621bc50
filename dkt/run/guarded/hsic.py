"""The two paths of an independence test."""

import math

import numpy as np

from dkt.designs.features import Fourier
from dkt.designs.groups import Grouping
from dkt.discrepancies.core import gram
from dkt.discrepancies.hsic import Halves, JointRows
from dkt.errors import InputError
from dkt.inference import norms, sensitivity
from dkt.inference.permutations import draw_orders
from dkt.kernels.distances import Floats
from dkt.run.guarded.paths import MOST_HELD, Path, Setting, additions, fetch_work, pass_work
from dkt.run.options import generator
from dkt.summaries.passes import Tools
from dkt.summaries.sums import GroupSums, Parts
from dkt.summaries.wave_pass import DifferencePass


def exact(setting: Setting) -> Path:
    """Permute y's runs, or its rows, against x."""
    form, n_rows = JointRows(setting.sizes, setting.screens), setting.sizes[0]
    held = n_rows * sum(space.width + n_rows * len(space.kernels) for space in setting.spaces)
    if held > MOST_HELD:
        raise InputError(
            f"Complete() would hold {held:,} numbers for these rows and kernels, and the limit is "
            f"{MOST_HELD:,}. Use design=dkt.Fourier(64), or fewer kernels."
        )
    fitted = form.bind(*setting.spaces)
    length = 1 if setting.options.order == "independent" else n_rows // setting.n_groups(n_rows)
    n_runs = n_rows // length
    setting.require(math.factorial(min(n_runs, 20)), f"{n_runs} groups to permute")

    def resample(summary: Parts, count: int, rng: np.random.Generator) -> Floats:
        items = summary.arrays["items"]
        on_x, on_y = (gram(core, items, items) for core in fitted.core)
        return norms.covariance_norms(on_x, on_y, draw_orders(n_runs, count, rng), length)

    work = fetch_work("hsic", form.streams(), fitted.encoder, setting.sources)
    bound = sensitivity.exact_hsic(n_rows, setting.kernel_steps + length**2 + 2 * n_rows)
    return Path(work, resample, bound, (n_rows,), length)


def streamed(setting: Setting) -> Path:
    """Give signs to runs of the pairs that join row ``i`` with row ``i + N // 2``."""
    design, half = setting.design, setting.sizes[0] // 2
    assert isinstance(design, Fourier)
    form, draws = Halves(setting.sizes, setting.screens), generator(setting.seed, "features")
    fitted = form.bind(*setting.spaces)
    maps = x, y = tuple(design.waves(space, draws) for space in setting.spaces)
    grouping = Grouping.even(half, setting.n_groups(half), setting.key(0))
    setting.require(2 ** (grouping.n_groups - 1), f"{grouping.n_groups} groups to give signs to")
    survey = DifferencePass(form.streams(), fitted.encoder.width, (grouping,))

    def resample(summary: GroupSums, count: int, rng: np.random.Generator) -> Floats:
        columns = [np.add.outer(a * y.size, b).ravel() for a in x.columns for b in y.columns]
        # A product of two features has length per_kernel / 2, and each pair counts half.
        sums = np.array([summary.sums[:, own] for own in columns]) / (design.per_kernel * half)
        return norms.feature_norms(sums, norms.sign_flips(grouping.n_groups, count, rng))

    tools = Tools(fitted.encoder, None, maps, fitted.series)
    work, longest = pass_work("hsic", survey, tools, setting.sources), -(-half // grouping.n_groups)
    steps = additions(work, longest) + grouping.n_groups + design.per_kernel**2
    return Path(work, resample, sensitivity.fourier_hsic(2 * half, steps), (2 * half,), longest)
