"""The effect size of what is left: from features of a subsample, weighted and adjusted."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dkt.channels.feature_maps import FeatureMap
from dkt.engine.conditioning import Conditioning, Kept, numeric_columns
from dkt.engine.effect import grouped
from dkt.engine.effect_kernel import EffectKernel
from dkt.inference.effect import Effect, effect_of, effect_of_waves
from dkt.inference.residuals import Adjustment
from dkt.inference.runs import Runs, Units, centred_sums, inner_products
from dkt.kernels.distances import Floats
from dkt.kernels.space import as_items
from dkt.kernels.splines import Regressors, freedom_of, solved
from dkt.summaries.strata import Cells, Usual

_WAVES, _WAVES_EACH = 1024, 96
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


def measure_partial(
    conditioning: Conditioning,
    kernels: Sequence[EffectKernel],
    drawn: Kept,
    kept: Sequence[Floats],
    rng: np.random.Generator,
) -> tuple[Effect, Runs]:
    """For two variables: the squared length of their features' partial cross-covariance."""
    problem, (_, given, weights) = conditioning.problem, drawn
    weights = weights * (weights.sum() / (weights @ weights))
    splines = conditioning.strata.splines(given, len(given))
    regressors = splines.at(*conditioning.strata.of(given))
    gram, fitted, sides = regressors.gram(weights), [], []
    for kernel, source, rows in zip(kernels, problem.sources, kept, strict=False):
        own = Usual.fit(splines, regressors, rows, numeric_columns(source))
        fitted.append(kernel.fit(rows := conditioning.anomalies(own, given, rows)))
        waves = FeatureMap.drawn(space := fitted[-1][0], _WAVES_EACH, rng)
        values = waves.of(as_items(rows, space.scaling, np.float32)) * (2 / _WAVES_EACH) ** 0.5
        fit = solved(gram, regressors.crossed(values * weights[:, None]))
        sides.append(values - regressors.times(fit.astype(np.float32)))
    groups, slots = grouped(problem, [len(given)], kept[2:], rng)
    units = Units.of(
        counts := np.bincount(groups, weights, slots[0]), slots, labelled=len(kept) > 2
    )
    x, y = sides[0] * weights[:, None].astype(np.float32), sides[1]
    sums = np.stack([(x[groups == g].T @ y[groups == g]).ravel() for g in np.flatnonzero(counts)])
    left = 1 - min(freedom_of(gram) / len(given), 0.5)
    sums = (sums + (left**-0.5 - 1) * centred_sums(sums, units.counts)) / left
    runs = units.without_views().with_grams(inner_products(sums[None]), 1e-13 / len(given))
    # The estimate is a mean over each variable's random frequencies.
    squares = ((units.mean_weights @ sums).reshape(2, _WAVES_EACH // 2, 2, -1) ** 2).sum(
        axis=(0, 2)
    )
    effect = effect_of(
        runs,
        tuple(space.reported_kernels()[0] for space, _ in fitted),
        tuple(scales for _, scales in fitted),
        largest=problem.discrepancy.largest,
        ordered=problem.options.ordered,
        memory=problem.memory and math.ceil(problem.memory * len(given) / conditioning.worth[0]),
        extra_variance=float(sum(squares.sum(axis).var() for axis in (0, 1)) * len(squares)),
    )
    return replace(effect, n_rows=(len(given),)), runs
