"""Centre sums of plain products of two variables, and guard against what that does to the null."""

from collections.abc import Sequence

import numpy as np

from dkt.inference.column_views import NO_VARIANCE, NOTHING_NEW
from dkt.inference.runs import centred_sums, diagonals, u_centred
from dkt.kernels.distances import Floats

_FEWEST_EPISODES = 8  # which give a variance to about a third


def is_well_seen(rows: Floats) -> bool:
    """Whether a pilot shows how every column varies: mostly, or in enough separate episodes.

    One that hardly varies there could come in bursts elsewhere.
    """
    changes = rows[1:] != rows[:-1]
    changes &= ~(np.isnan(rows[1:]) & np.isnan(rows[:-1]))
    episodes = (changes[1:] > changes[:-1]).sum(axis=0)
    return bool(((episodes >= _FEWEST_EPISODES) | (changes.mean(axis=0) > 0.5)).all())


def unexplained(on_x: tuple[Floats, Floats], on_y: tuple[Floats, Floats]) -> Floats:
    """For each product of views, the variance that the pilot's rows do not account for, as a share
    of the product of the two long-run variances.

    Each variable gives the groups' variance over the pilot's, as it is and at the least. By
    Bartlett's formula a product of independent series forgets as fast as either does, or faster.
    """
    bound = 1 / np.maximum.outer(on_x[1], on_y[1]).clip(1)
    return (bound - 1 / np.outer(on_x[0], on_y[0]).clip(1)).ravel().clip(0)


def outer_views(a: Floats, b: Floats) -> Floats:
    """Inner products between outer products: every view of one times every view of the other."""
    return (a[:, None] * b).reshape(-1, *a.shape[1:])


def centre_products(products: Floats, on_x: Floats, on_y: Floats, counts: Floats) -> Floats:
    """Sums of outer products, as if each variable's mean had been taken off every row."""
    mean_x, mean_y = on_x.sum(axis=0) / counts.sum(), on_y.sum(axis=0) / counts.sum()
    products = products - on_x[:, :, None] * mean_y
    products -= mean_x[:, None] * (on_y - counts[:, None] * mean_y)[:, None, :]
    return products


def centring_repairs(
    a: Floats, b: Floats, counts: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """What to add to the inner products of centred products, and to those of their stand-ins.

    ``a`` and ``b`` are each variable's inner products between the groups' centred means. The error
    of the two overall means enters every group alike, and would pass for dependence. In the part
    that lies between the groups' own means, U-centring takes it out.
    """
    mending = outer_views(u_centred(a), u_centred(b)) - outer_views(a, b)
    diagonals(mending)[:] = 0
    # Whole groups can be as sparse as rows, so that part gets stand-ins too.
    mixings = rng.standard_normal((2, len(counts), len(counts))) / np.sqrt(len(counts))
    between = outer_views(*(m @ side @ m.T for m, side in zip(mixings, (a, b), strict=True)))
    return mending * np.outer(counts, counts), between * np.outer(counts, counts)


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
        least = 10 * NOTHING_NEW * square + NO_VARIANCE
        scales.append((square - mean**2 > least) / np.sqrt(np.maximum(square - mean**2, least)))
    (on_x, _), (on_y, _) = margins
    products = centre_products(products.reshape(len(counts), len(means[0]), -1), on_x, on_y, counts)
    own = [
        centred_sums(sums, counts) * scale for (sums, _), scale in zip(margins, scales, strict=True)
    ]
    return (products * np.outer(*scales)).reshape(len(counts), -1), own


def stand_in_products(
    own: Sequence[Floats], rng: np.random.Generator, levels: bool = False
) -> Floats:
    """For each group, products of Gaussian columns that are correlated as the real ones are.

    The indicators of ``levels`` are not, and so few groups would show many of them to be.
    """
    count = len(own[0])
    a, b = (
        rng.standard_normal((count, count)) @ (sums / (np.linalg.norm(sums, axis=0) + 1e-30))
        for sums in own
    )
    a = rng.standard_normal(a.shape) * own[0].any(axis=0) if levels else a
    return (a[:, :, None] * b[:, None]).reshape(count, -1)
