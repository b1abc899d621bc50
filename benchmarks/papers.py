"""The papers' tests in plain NumPy, with a sign or a place in the permutation for every row.

They follow the defaults of the authors' packages, with their floors in absolute units, and import
nothing from dkt. Each takes the two inputs, a Generator and a number of resamples, and says
whether it rejects at level 0.05.
"""

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.special import logsumexp

from tests.naive import aggregated_test

ALPHA = 0.05
DIAGONALS = 200
LAPLACE, GAUSSIAN = ("cityblock", 1), ("euclidean", 2)


def kernels(x, y, family, bandwidths):
    metric, power = family
    exponents = cdist(x, y, metric).astype(np.float32) ** power
    for bandwidth in bandwidths:
        values = exponents * np.float32(-(bandwidth**-power))
        yield np.exp(np.maximum(values, -30, out=values), out=values)  # denormals are slow


def paired(x, y, family, bandwidths):
    each = (kernels(a, b, family, bandwidths) for a, b in ((x, x), (y, y), (x, y)))
    return (xx + yy - xy - xy.T for xx, yy, xy in zip(*each, strict=True))


def forms(matrix, vectors):
    return np.einsum("bi,bi->b", vectors @ matrix, vectors)


def aggregated(cores, n, rng, count, diagonals=None):
    """The wild bootstrap, over all pairs or over the first diagonals."""
    signs = rng.choice(np.float32([-1, 1]), (1 + 2 * count, n))
    signs[0] = 1
    design = np.tril(np.triu(np.ones((n, n), np.float32), 1), diagonals or n)
    statistics = np.array([forms(core * design, signs) for core in cores])
    weights = np.full(len(statistics), 1 / len(statistics))
    observed, for_quantiles, for_level = np.split(statistics, [1, 1 + count], axis=1)
    return aggregated_test(observed[:, 0], for_quantiles, for_level, weights, ALPHA)[0]


def mmd_bandwidths(x, y, family):
    distances = cdist(x[:500], y[:500], family[0])
    least = distances.min()
    least = least if least >= 0.1 else max(np.quantile(distances, 0.05), 0.1)
    return np.geomspace(least / 2, 2 * max(distances.max(), 0.3), 10)


def mmd_cores(x, y, families):
    for family in families:
        yield from paired(x, y, family, mmd_bandwidths(x, y, family))


def mmdagg(x, y, rng, count):
    return aggregated(mmd_cores(x, y, (LAPLACE, GAUSSIAN)), len(x), rng, count)


def mmdagginc(x, y, rng, count):
    return aggregated(mmd_cores(x, y, (GAUSSIAN,)), len(x), rng, count, DIAGONALS)


def mmdfuse(x, y, rng, count):
    """For samples of one size, where the U-statistic is a quadratic form plus a constant."""
    n, rows, normalised = len(x), np.vstack([x, y]), []
    sides = np.tile(np.repeat(np.float32([1, -1]), n), (1 + count, 1))
    sides[1:] = rng.permuted(sides[1:], axis=1)
    for family, convention in ((LAPLACE, 0.5**0.5), (GAUSSIAN, 2**0.5)):
        low, high = np.quantile(pdist(rows, family[0]), [0.05, 0.95])
        for k in kernels(rows, rows, family, np.linspace(low / 2, 2 * high, 10) * convention):
            np.fill_diagonal(k, 0)
            everything, contrast = k.sum(dtype=float), forms(k, sides).astype(float)
            within, between = (everything + contrast) / 2, (everything - contrast) / 2
            statistics = within / (n * (n - 1)) - between / n**2
            normalised.append(statistics / np.sqrt(np.vdot(k, k) / (n * (n - 1))))
    fused = logsumexp(n * (n - 1) * np.array(normalised), axis=0)
    return np.mean(fused >= fused[0]) <= ALPHA


def hsicagginc(x, y, rng, count):
    steps = 2.0 ** np.arange(-2, 3)
    on_x, on_y = (
        list(paired(*np.split(z, 2), GAUSSIAN, np.median(pdist(z[:500])) * steps)) for z in (x, y)
    )
    return aggregated((a * b for a in on_x for b in on_y), len(x) // 2, rng, count, DIAGONALS)


def stein_cores(x, scores):
    d, squared, own = x.shape[1], cdist(x, x, "sqeuclidean"), (x * scores).sum(axis=1)
    cross = own[:, None] + own - x @ scores.T - scores @ x.T + d
    t, cross, products = (np.float32(each) for each in (squared, cross, scores @ scores.T))
    for bandwidth in np.geomspace(1, max(np.sqrt(squared[:500, :500].max()), 2), 10) / d:
        rate = np.float32(bandwidth**-2)
        w = 1 / (1 + rate * t)
        yield np.sqrt(w) * (products + rate * w * (cross - 3 * rate * t * w))


def ksdagg(x, scores, rng, count):
    return aggregated(stein_cores(x, scores), len(x), rng, count)


def ksdagginc(x, scores, rng, count):
    return aggregated(stein_cores(x, scores), len(x), rng, count, DIAGONALS)
