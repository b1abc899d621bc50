"""Make views from the features of single columns, given their sums over runs.

The features are scaled by their spread over the runs themselves, in a way that no flip of signs
or permutation changes. That needs no pilot, and allows for dependence within a run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from dkt.inference.evidence import centre_products
from dkt.inference.order import neighbour_scores
from dkt.inference.runs import Runs, centred_sums
from dkt.kernels.distances import Floats

_NO_VARIANCE = 1e-12  # in a row; features lie between -1 and 1
_NOTHING_NEW = 1e-6  # of a feature's variance, once the lower powers are taken out
_NEAR_THE_TOP = 0.8
_SLOW = 3.0  # z-score
_CHANCE = 0.05  # times about a tenth, that independent rows give a suspect
_ROUNDING = 1e-12  # of a scaled feature's square


class View(NamedTuple):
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
    """For each feature, how alike neighbouring runs are, as a z-score."""
    parts = [runs.sample(i) for i in range(len(runs.sizes))]
    series = [block[parts[0]] - block[parts[1]]] if paired else [block[part] for part in parts]
    pairs = zip(series, parts, strict=False)
    return np.max(
        [neighbour_scores(centred_sums(own, runs.counts[part])) for own, part in pairs], 0
    )


def without_slow(block: Floats, scores: Floats) -> Floats:
    """Leave out a few features whose runs are correlated. Among many, the order check would
    miss them. If there are more than a few it does not, and choosing would bias their sum."""
    slow = scores > _SLOW
    return block * ~slow if 0 < slow.sum() <= np.sqrt(len(slow)) - 1 else block


def suspects(blocks: Sequence[Floats], scores: Sequence[Floats]) -> Floats | None:
    """Inner products of the features that are plainly slow, for the order check to look at."""
    limit = np.sqrt(2 * np.log(sum(map(len, scores)) / _CHANCE))
    points = np.hstack([block[:, z > limit] for block, z in zip(blocks, scores, strict=True)])
    return points @ points.T if points.size else None


def with_views(
    runs: Runs,
    views: Sequence[View],
    summed: Sequence[Floats],
    scaled: Sequence[Floats],
    further: Sequence[Floats],
    *,
    ordered: bool,
    paired: bool,
) -> Runs:
    """Append the views: first sums over the blocks ``summed``, then peaks of those ``scaled``.

    The ``further`` features join the blocks' totals.
    """
    if ordered:
        scores = [slowness(block, runs, paired=paired) for block in scaled]
        runs = replace(runs, suspects=suspects(scaled, scores))
        summed, scaled = (list(map(without_slow, blocks, scores)) for blocks in (summed, scaled))
    grams, noise, peaks = [], [], []
    for view in views:
        if view.kind == "common":
            totals = np.column_stack([*(summed[i].sum(axis=1) for i in view.blocks), *further])
            peaks += standardised([totals], 0, runs, paired=paired).blocks
        elif view.kind == "peak":
            peaks.append(np.hstack([scaled[index] for index in view.blocks]))
        else:
            points = np.hstack([summed[index] for index in view.blocks])
            grams.append(points @ points.T)
            noise.append(_ROUNDING * points.shape[1] / runs.counts.sum())
    return replace(runs.with_grams(grams, noise), peaks=tuple(peaks))


def direction(scaled: Scaled, runs: Runs, view: View) -> Iterator[tuple[int, Floats]]:
    """The difference that a view sees, as factors of the blocks as they were summed."""
    gaps = {index: runs.mean_weights @ scaled.blocks[index] for index in view.blocks}
    if view.kind == "common":
        gaps = {i: np.full(len(gap), gap.sum() / max(len(gap), 1)) for i, gap in gaps.items()}
    top = max(np.abs(gap).max(initial=0) for gap in gaps.values())
    least = _NEAR_THE_TOP * top if view.kind == "peak" else 0
    for index, gap in gaps.items():
        for source, factors in scaled.recipes[index].items():
            yield source, factors * gap * (np.abs(gap) >= least)


def centred_products(
    products: Floats, margins: Sequence[tuple[Floats, Floats]], counts: Floats
) -> tuple[Floats, list[Floats]]:
    """Sums of products of standardised columns, and of the columns themselves.

    They come from sums of plain products, and each variable's sums and sums of squares. Under
    independence a product has unit variance. Its own would be far too small where two sparse
    columns chance never to coincide.
    """
    means, scales = [sums.sum(axis=0) / counts.sum() for sums, _ in margins], []
    for mean, (_, squares) in zip(means, margins, strict=True):
        square = squares.sum(axis=0) / counts.sum()
        least = 10 * _NOTHING_NEW * square + _NO_VARIANCE
        scales.append((square - mean**2 > least) / np.sqrt(np.maximum(square - mean**2, least)))
    (on_x, _), (on_y, _) = margins
    products = centre_products(products.reshape(len(counts), len(means[0]), -1), on_x, on_y, counts)
    own = [
        centred_sums(sums, counts) * scale for (sums, _), scale in zip(margins, scales, strict=True)
    ]
    return (products * np.outer(*scales)).reshape(len(counts), -1), own


def stand_in_products(own: Sequence[Floats], rng: np.random.Generator) -> Floats:
    """For each group, products of Gaussian columns that are correlated as the real ones are."""
    count = len(own[0])
    a, b = (
        rng.standard_normal((count, count)) @ (sums / (np.linalg.norm(sums, axis=0) + 1e-30))
        for sums in own
    )
    return (a[:, :, None] * b[:, None]).reshape(count, -1)
