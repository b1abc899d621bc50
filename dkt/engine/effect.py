"""Measure the effect size: every pair of a subsample of the rows, under one stated kernel."""

import math
from collections.abc import Sequence

import numpy as np

from dkt.engine.effect_kernel import EffectKernel
from dkt.engine.layout import groupings_for
from dkt.engine.problem import Problem
from dkt.inference.effect import Effect, effect_of
from dkt.inference.runs import SPREAD_ROWS, Runs
from dkt.kernels.distances import Floats
from dkt.pairs.loops import Grouped
from dkt.pairs.sums import all_pairs, pair_runs
from dkt.passes.weighted_pairs import weighted_pairs
from dkt.summaries.grouping import Indices

_RUNS = 128  # in all


def grouped(
    problem: Problem, sizes: Sequence[int], labels: Sequence[Floats], rng: np.random.Generator
) -> tuple[Indices, list[int]]:
    """The group of each row of the subsample, and how many group numbers each sample has."""
    ordered, paired = problem.options.ordered, problem.options.paired
    groupings = groupings_for(problem, sizes, None, count=_RUNS // len(sizes))
    codes = [own[:, 0] for own in labels] or [g.groups_of(range(g.n_items)) for g in groupings]
    if not ordered and not labels:
        codes = [rng.permutation(own) for own in codes]
        codes = codes[:1] * 2 if paired else codes
    slots = [grouping.n_groups for grouping in groupings]
    groups = np.concatenate([own + sum(slots[:index]) for index, own in enumerate(codes)])
    return groups.astype(np.int64), slots


def measure(
    problem: Problem,
    kernels: Sequence[EffectKernel],
    kept: Sequence[Floats],
    rng: np.random.Generator,
    weights: Floats | None = None,
    in_groups: tuple[Indices, list[int]] | None = None,
) -> tuple[Effect, Runs]:
    """``kept`` has the subsample's rows of each input, and then those of any group codes.

    They may come ``in_groups`` already, as from `grouped`.
    """
    discrepancy, ordered, paired = (
        problem.discrepancy,
        problem.options.ordered,
        problem.options.paired,
    )
    rows, labels = kept[: len(problem.sources)], kept[len(problem.sources) :]
    spaces, scales = zip(*map(EffectKernel.fit, kernels, discrepancy.variables(rows)), strict=True)
    sizes = [len(own) for own in rows[: discrepancy.n_samples]]
    groups, slots = in_groups or grouped(problem, sizes, labels, rng)
    core, items, factor = discrepancy.encoded(rows, spaces)
    if weights is None:
        summary = all_pairs(core, Grouped(items, groups), sum(slots))
    else:
        members = (
            np.eye(sum(slots))[groups] * weights[:, None] * (weights.sum() / (weights @ weights))
        )
        totals = weighted_pairs(core, [(items, members)])
        totals.own[-1] = members.sum(axis=0)  # the groups' sizes
        summary = totals.summary()
    few = items[:: -(-len(items) // SPREAD_ROWS)]
    runs = pair_runs(summary, core, few, slots, labelled=bool(labels), factor=factor)
    with_itself, with_others = (
        summary[n][0].sum() / summary[n][1].sum() for n in ("own", "between")
    )
    effect = effect_of(
        runs,
        tuple(space.reported_kernels()[0] for space in spaces),
        scales,
        largest=discrepancy.largest,
        ordered=ordered,
        paired=paired,
        memory=problem.memory and math.ceil(problem.memory * min(sizes) / min(problem.sizes)),
        row_variance=float(factor * (with_itself - with_others)),
    )
    return effect, runs
