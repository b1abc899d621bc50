"""How large is a discrepancy? A number for each kernel, in float64."""

from dataclasses import replace
from typing import Any

import numpy as np

from dkt.channels.base import Resampling
from dkt.channels.basis import Basis
from dkt.designs import Block, Complete, Design, Fourier, Incomplete
from dkt.discrepancies.base import Discrepancy
from dkt.engine.conditioning import Conditioning
from dkt.engine.driver import Driver
from dkt.engine.layout import Layout, groupings_for, pass_for
from dkt.engine.problem import Problem
from dkt.errors import InputError
from dkt.execute.blas import serial_blas
from dkt.inference.signs import contrasts
from dkt.kernels.distances import Floats
from dkt.options import Options
from dkt.pairs.sums import matrices
from dkt.passes.quadratic import MarginsPass, QuadraticPass
from dkt.passes.weighted_pairs import WeightedMarginsPass, WeightedPairsPass, weighted_hsic
from dkt.questions.incomplete import refuse_ordered
from dkt.rules import RULES, check_estimate
from dkt.summaries.summary import Summary

_EXACT = 20_000  # rows a side, up to which "auto" takes every pair
_SORTED_REMEDY = "Use design=dkt.Complete(), on every so many rows if there are very many."
_FEWEST_CHECKED = 256


def _lay_out(problem: Problem) -> Layout:
    discrepancy, design, estimator = (
        problem.discrepancy,
        problem.options.design,
        problem.options.estimator,
    )
    chosen, choices = not isinstance(design, Design), problem.choices(None, np.float64)
    if chosen:
        spectral = discrepancy.n_samples == 2 and all(f.has_spectrum for f in choices[0].families)
        scalable = Fourier(1024) if spectral else Block(256)
        takes = estimator in RULES[discrepancy.name, scalable.name].estimators
        design = scalable if takes and max(problem.sizes) > _EXACT else Complete()
    check_estimate(discrepancy.name, design.name, estimator)
    by_waves = isinstance(design, Fourier) and discrepancy.n_samples == 2
    if problem.inputs.given and (
        estimator.startswith("paired") or not (by_waves or isinstance(design, Complete))
    ):
        raise InputError(
            f"sample_weight does not go with estimator={estimator!r} under {design}. Use 'u' or "
            "'v' with design=dkt.Complete(), or take the effect size of a test."
        )
    paired = estimator.startswith("paired")
    if paired and len(set(problem.sizes)) > 1:
        raise InputError(
            f"estimator={estimator!r} needs as many rows in x as in y, but they have "
            f"{problem.sizes[0]:,} and {problem.sizes[1]:,}. Use estimator={estimator[-1]!r}."
        )
    products = isinstance(design, Fourier) and discrepancy.n_spaces == 2
    discrepancy = discrepancy.as_second_order(paired or products or isinstance(design, Incomplete))
    problem = replace(problem, discrepancy=discrepancy)
    sizes = [stream.n_items for stream in problem.streams()]
    groupings = groupings_for(problem, sizes, None, count=32 if products else 1)
    way = pass_for(
        problem, design, groupings, striped=chosen, free=chosen and not isinstance(design, Complete)
    )
    return Layout(problem, design, way, choices).checked()


def _weighted(layout: Layout, seed: int) -> Layout:
    known, way = Conditioning(layout.problem, seed), layout.way
    if not isinstance(way, QuadraticPass):
        return replace(layout, way=known.weighted(way, None))
    kind = WeightedMarginsPass if isinstance(way, MarginsPass) else WeightedPairsPass
    way = kind(way.streams, way.item_width, way.groupings, way.design, known.weighing.scales)
    return replace(layout, way=way)


def _from_pairs(summary: Summary, slots: list[int], biased: bool) -> Floats:
    """The mean of the core over the design's pairs; if ``biased``, over each item's own too."""
    between, own = matrices(summary, sum(slots))
    totals = between + biased * own[:, :, None] * np.eye(sum(slots))
    if len(slots) == 1:
        return totals[:-1].sum(axis=(1, 2)) / totals[-1].sum()
    means = totals[:-1] / totals[-1]  # each sample is one group
    return means[:, 0, 0] - 2 * means[:, 0, 1] + means[:, 1, 1]


def _from_waves(summary: Summary, basis: Basis, biased: bool) -> Floats:
    """The MMD from Fourier features, under which every row has a squared length of one."""
    counts, (name,) = summary["counts"].astype(np.float64), basis.features
    x, y = (summary[name] / counts[:, None]).reshape(2, len(basis.encoding.kernels()), -1)
    scale = 2 / x.shape[1]
    estimate = scale * ((x - y) ** 2).sum(axis=1)
    for mean, count in zip(() if biased else (x, y), counts, strict=False):
        estimate -= (1 - scale * (mean**2).sum(axis=1)) / (count - 1)
    return estimate


def _from_margins(summary: Summary, n: int, biased: bool) -> Floats:
    """The HSIC V-statistic, or the U-statistic of Song et al. (JMLR 2012), for each two kernels."""
    own = 0 if biased else 1  # every kernel is 1 between a row and itself
    k, m = summary["x"] - own, summary["y"] - own
    product, totals = summary["product"] - own * n, np.outer(k.sum(axis=1), m.sum(axis=1))
    if biased:
        return ((product - 2 * k @ m.T / n + totals / n**2) / n**2).ravel()
    terms = product - 2 * k @ m.T / (n - 2) + totals / ((n - 1) * (n - 2))
    return (terms / (n * (n - 3))).ravel()


def run_estimate(discrepancy: Discrepancy, x: Any, other: Any, options: Options) -> Floats:
    driver, problem = Driver(options), Problem.pose(discrepancy, x, other, options)
    problem.require_shapes()
    layout, biased, rng = _lay_out(problem), options.estimator.endswith("v"), driver.rng("estimate")
    with serial_blas():
        layout = _weighted(layout, driver.seed) if problem.inputs.given else layout
        basis = driver.fit(layout, driver.pilot(layout, rng), rng)
        summary = driver.summarise(layout, basis)
        if isinstance(layout.way, WeightedMarginsPass):
            return weighted_hsic(summary, biased)
        if "product" in summary.names:
            return _from_margins(summary, problem.sizes[0], biased)
        if basis.channels and discrepancy.n_samples == 2:
            return _from_waves(summary, basis, biased)
        if basis.channels:
            runs = layout.way.runs(basis, summary, Resampling(rng, ordered=False, paired=False))
            return contrasts(runs, rng, gap=False, paired=False)[0].statistics
        if isinstance(layout.design, Incomplete) and min(problem.sizes) >= _FEWEST_CHECKED:
            refuse_ordered(
                layout, summary, only_sorted=options.design != "auto", remedy=_SORTED_REMEDY
            )
        return _from_pairs(summary, layout.way.slots, biased) * basis.encoding.factor
