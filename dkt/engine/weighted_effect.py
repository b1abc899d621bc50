"""The effect size of what is left: from features of a subsample, weighted and adjusted."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dkt.channels.feature_maps import FeatureMap
from dkt.engine.conditioning import Conditioning, Kept
from dkt.engine.effect import grouped
from dkt.engine.effect_kernel import EffectKernel
from dkt.inference.effect import Effect, effect_of_waves
from dkt.inference.residuals import Adjustment
from dkt.inference.runs import Runs, Units
from dkt.kernels.distances import Floats
from dkt.kernels.space import as_items
from dkt.kernels.splines import Regressors
from dkt.summaries.strata import Cells, Usual

_WAVES = 1024
_ROWS_AT_ONCE = 512
_ROWS_TO_A_CELL = 100


def _summed(waves: FeatureMap, items: Floats, into: Regressors) -> Floats:
    """The features' weighted sums, in the places that each row names."""
    sums = np.zeros((into.size, waves.columns.size))
    for at in range(0, len(items), _ROWS_AT_ONCE):
        some = slice(at, at + _ROWS_AT_ONCE)
        sums += Regressors(into.places[some], into.values[some], into.size).crossed(
            waves.of(items[some])
        )
    return sums


def measure_left(
    conditioning: Conditioning,
    usual: Usual | None,
    kernel: EffectKernel,
    drawn: Sequence[Kept],
    kept: Sequence[Floats],
    rng: np.random.Generator,
) -> tuple[Effect, Runs]:
    """For two samples. ``kept`` has the rows that were ``drawn``, and then any group codes."""
    problem, given = conditioning.problem, np.vstack([own.given for own in drawn])
    options, sizes = problem.options, [len(own.rows) for own in drawn]
    rows = conditioning.anomalies(usual, given, np.concatenate(kept[:2]))
    space, scales = kernel.fit(rows)
    groups, slots = grouped(problem, sizes, kept[2:], rng)
    weights = np.concatenate([w * (w.sum() / (w @ w)) for *_, w in drawn])
    cells = Cells.fit(conditioning.strata, given, len(given) / _ROWS_TO_A_CELL)
    within, count = cells.of(*conditioning.strata.of(given)), sum(slots)
    places = np.column_stack([groups, count + within]).astype(np.int32)
    into = Regressors(places, np.column_stack([weights, weights]), count + cells.size)
    waves = FeatureMap.drawn(space, _WAVES, rng)
    sums = _summed(waves, as_items(rows, space.scaling, np.float32), into)
    table = np.zeros((count, cells.size, 2))
    np.add.at(table, (groups, within), np.column_stack([weights, weights**2]))
    used = min(usual.freedom / problem.n_rows, 0.5) if usual else 0.0
    adjustment = Adjustment.of(
        table[..., 0], table[..., 1], slots, None if options.paired else used
    )
    counts = table[..., 0].sum(axis=1)
    units = Units.of(counts, slots, labelled=len(kept) > 2)
    effect, runs = effect_of_waves(
        units,
        adjustment(sums[:count], sums[count:])[counts > 0],
        kernels=space.reported_kernels(),
        scales=(scales,),
        largest=problem.discrepancy.largest,
        ordered=options.ordered,
        paired=options.paired and len(set(units.sizes)) == 1,
        memory=problem.memory and math.ceil(problem.memory * min(sizes) / min(conditioning.worth)),
    )
    return replace(effect, n_rows=tuple(sizes)), runs
