"""Make views from the features of single columns, given their sums over runs.

The features are scaled by their spread over the runs themselves, in a way that no flip of signs
or permutation changes. That needs no pilot, and allows for dependence within a run.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dkt.inference.cell_order import LAST_RESORT, cell_inflation, correlations
from dkt.inference.runs import Runs
from dkt.kernels.distances import Floats

_NO_VARIANCE = 1e-12  # in a row; features lie between -1 and 1
_NOTHING_NEW = 1e-6  # of a feature's variance, once the lower powers are taken out
_ROUNDING = 1e-12  # of a scaled feature's square


class View(NamedTuple):
    blocks: tuple[int, ...]
    peak: bool
    """Whether it looks for a few features that stand out, or adds up all."""


class Scaled(NamedTuple):
    """Blocks of features as groups x features, and how each came from the blocks as summed."""

    blocks: list[Floats]
    recipes: list[dict[int, Floats]]
    """For each block, the factors of the same place in those that went into it."""


def _variation(block: Floats, runs: Runs, paired: bool) -> Floats:
    """Terms whose squares add up to a row's variance, under the null."""
    if paired:
        block = block[runs.sample(0)] - block[runs.sample(1)]
    return block / np.sqrt(runs.counts.sum())


def _centred(block: Floats, counts: Floats) -> Floats:
    return block - np.outer(counts / counts.sum(), block.sum(axis=0))


def standardised(blocks: Sequence[Floats], nested: int, runs: Runs, *, paired: bool) -> Scaled:
    """Give each feature unit variance. The first ``nested`` blocks are a column's rising powers,
    and each is also freed of those before it."""
    done = Scaled([], [])
    for index, block in enumerate(blocks):
        block = _centred(block, runs.counts) if len(runs.sizes) == 2 else block.copy()
        recipe, own = {index: np.ones(block.shape[1])}, _variation(block, runs, paired)
        least = _NOTHING_NEW * np.einsum("gf,gf->f", own, own) + _NO_VARIANCE
        for lower, its_recipe in zip(*done, strict=True) if index < nested else ():
            share = np.einsum("gf,gf->f", own, _variation(lower, runs, paired))
            block -= lower * share
            for source, factors in its_recipe.items():
                recipe[source] = recipe.get(source, 0) - factors * share
        own = _variation(block, runs, paired)
        variance = np.einsum("gf,gf->f", own, own)
        scale = (variance > least) / np.sqrt(variance + least)
        done.blocks.append(block * scale)
        done.recipes.append({source: factors * scale for source, factors in recipe.items()})
    return done


def slowness(block: Floats, runs: Runs, *, paired: bool) -> Floats:
    """For each feature, the factor by which correlation between runs widens its sum.

    The order check looks at all features together, and would miss one slow column among many.
    """
    parts = [runs.sample(i) for i in range(len(runs.sizes))]
    series = [block[parts[0]] - block[parts[1]]] if paired else [block[part] for part in parts]
    factor = np.ones(block.shape[1])
    for values, part in zip(series, parts, strict=False):
        if len(values) >= LAST_RESORT:
            values = _centred(values, runs.counts[part]).T / np.sqrt(runs.counts[part].sum())
            found = correlations(np.ascontiguousarray(values)[:, None, None], np.ones((1, 1)))
            factor = np.maximum(factor, cell_inflation(found)[0][:, 0])
    return np.sqrt(factor)


def with_views(runs: Runs, views: Sequence[View], summed: Scaled, peaked: Scaled) -> Runs:
    """Append the views, whose sums must come before their peaks."""
    grams, noise, peaks = [], [], []
    for view in views:
        points = np.hstack([(peaked if view.peak else summed).blocks[i] for i in view.blocks])
        if view.peak:
            peaks.append(points)
        else:
            grams.append(points @ points.T)
            noise.append(_ROUNDING * points.shape[1] / runs.counts.sum())
    return replace(runs.with_grams(grams, noise), peaks=tuple(peaks))
