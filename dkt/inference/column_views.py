"""Make views from the features of single columns, given their sums over runs.

The features are scaled by their spread over the runs themselves, in a way that no flip of signs
or permutation changes. That needs no pilot, and allows for dependence within a run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.inference.runs import Runs, Summands, centred_sums
from dkt.kernels.distances import Floats

NO_VARIANCE = 1e-12  # in a row; features lie between -1 and 1
NOTHING_NEW = 1e-6  # of a feature's variance, once the lower powers are taken out
_NEAR_THE_TOP = 0.8
_ROUNDING = 1e-12  # of a scaled feature's square


class ColumnView(NamedTuple):
    blocks: tuple[int, ...]
    kind: Literal["sum", "peak", "common"]
    """It adds up the features' squares; or looks for a few that stand out; or does that among
    the totals of the blocks, for a change that all columns share."""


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


def standardised(blocks: Sequence[Floats], nested: int, runs: Runs, *, paired: bool) -> Scaled:
    """Give each feature unit variance. The first ``nested`` blocks are a column's rising powers,
    and each is also freed of those before it."""
    done = Scaled([], [])
    for index, block in enumerate(blocks):
        block = centred_sums(block, runs.counts) if len(runs.sizes) == 2 else block.copy()
        recipe, own = {index: np.ones(block.shape[1])}, _variation(block, runs, paired)
        least = NOTHING_NEW * np.einsum("gf,gf->f", own, own) + NO_VARIANCE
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


def with_views(
    runs: Runs,
    views: Sequence[ColumnView],
    summed: Sequence[Floats],
    scaled: Sequence[Floats],
    columns: Sequence[NDArray[np.int64]],
    *,
    paired: bool,
) -> Runs:
    """Append the views: first sums over the blocks ``summed``, then peaks of those ``scaled``.

    ``columns`` has, for each block, those that each of its features concerns.
    """
    grams: list[Floats] = []
    noise, peaks, summands, totalled = (
        [],
        list(runs.peaks),
        list(runs.summands),
        list(runs.totalled),
    )
    for view in views:
        if view.kind == "common":
            totalled.append((len(peaks), [summed[index] for index in view.blocks]))
            totals = np.column_stack([*(summed[i].sum(axis=1) for i in view.blocks), *runs.overall])
            peaks += standardised([totals], 0, runs, paired=paired).blocks
        elif view.kind == "peak":
            peaks.append(np.hstack([scaled[index] for index in view.blocks]))
        else:
            points = np.hstack([summed[index] for index in view.blocks])
            concerned = np.vstack([columns[index] for index in view.blocks])
            summands.append(Summands(len(runs.gram) + len(grams), points, concerned))
            grams.append(points @ points.T)
            noise.append(_ROUNDING * points.shape[1] / runs.counts.sum())
    runs = runs.with_grams(grams, noise)
    return replace(runs, peaks=tuple(peaks), summands=tuple(summands), totalled=tuple(totalled))


def direction(scaled: Scaled, runs: Runs, view: ColumnView) -> Iterator[tuple[int, Floats]]:
    """The difference that a view sees, as factors of the blocks as they were summed."""
    gaps = {index: runs.mean_weights @ scaled.blocks[index] for index in view.blocks}
    if view.kind == "common":
        gaps = {i: np.full(len(gap), gap.sum() / max(len(gap), 1)) for i, gap in gaps.items()}
    top = max(np.abs(gap).max(initial=0) for gap in gaps.values())
    least = _NEAR_THE_TOP * top if view.kind == "peak" else 0
    for index, gap in gaps.items():
        for source, factors in scaled.recipes[index].items():
            yield source, factors * gap * (np.abs(gap) >= least)
