"""Quadratic-time oracles that read like the definitions. They import nothing from dkt."""

import itertools
import math

import numpy as np


def kernel(name, x, y, bandwidth):
    gaps = np.asarray(x, float)[:, None] - np.asarray(y, float)
    l1 = name == "laplace" or name.endswith("l1")
    u = (np.abs(gaps).sum(-1) if l1 else np.sqrt((gaps**2).sum(-1))) / bandwidth
    if name.startswith("matern"):
        nu = float(name.split("_")[1])
        p, z, f = int(nu), np.sqrt(2 * nu) * u, math.factorial
        terms = sum(f(p + i) / (f(i) * f(p - i)) * (2 * z) ** (p - i) for i in range(p + 1))
        return np.exp(-z) * f(p) / f(2 * p) * terms
    if name.startswith("rq"):
        a = float(name[3:] or 1)
        return (1 + u**2 / (2 * a)) ** -a
    return {"gaussian": np.exp(-(u**2)), "laplace": np.exp(-u), "imq": (1 + u**2) ** -0.5}[name]


def mean(matrix, biased=False):
    n = len(matrix)
    return matrix.mean() if biased else (matrix.sum() - matrix.trace()) / (n * (n - 1))


def mmd(x, y, name, bandwidth, biased=False):
    xx, yy, xy = (kernel(name, a, b, bandwidth) for a, b in ((x, x), (y, y), (x, y)))
    return mean(xx, biased) + mean(yy, biased) - 2 * xy.mean()


def mmd_core(x, y, name, bandwidth):
    xx, yy, xy = (kernel(name, a, b, bandwidth) for a, b in ((x, x), (y, y), (x, y)))
    return xx + yy - xy - xy.T


def hsic_core(x, y, name, bandwidths):
    half = len(x) // 2
    on_x, on_y = (
        mmd_core(z[:half], z[half : 2 * half], name, bandwidth)
        for z, bandwidth in zip((x, y), bandwidths, strict=True)
    )
    return on_x * on_y / 4


def hsic(x, y, name, bandwidths, biased=False):
    """The mean of the fourth-order core over all tuples of rows, or all of distinct rows."""
    k, m = kernel(name, x, x, bandwidths[0]), kernel(name, y, y, bandwidths[1])
    rows = range(len(x))
    tuples = itertools.product(rows, repeat=4) if biased else itertools.permutations(rows, 4)
    i, j, r, s = np.array(list(tuples)).T
    return (k[i, j] * (m[i, j] - m[i, s] - m[r, j] + m[r, s])).mean()


def stein_core(x, scores, name, bandwidth, step=1e-4):
    """The Stein kernel by central differences."""
    core = scores @ scores.T * kernel(name, x, x, bandwidth)
    for column, e in enumerate(step * np.eye(x.shape[1])):
        s = scores[:, column]
        slope = (kernel(name, x + e, x, bandwidth) - kernel(name, x - e, x, bandwidth)) / (2 * step)
        core += slope * s + slope.T * s[:, None]
        for a, b in itertools.product((1, -1), repeat=2):
            core += a * b * kernel(name, x + a * e, x + b * e, bandwidth) / (4 * step**2)
    return core


def gaussian_model_core(x, centre, cov, bandwidth):
    """k(x, y) - E k(x, Y) - E k(Y, y) + E k(Y, Y'), by Gauss-Hermite quadrature in 2 dimensions."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    points = centre + np.array(list(itertools.product(nodes, nodes))) @ np.linalg.cholesky(cov).T
    weights = np.outer(weights, weights).ravel() / weights.sum() ** 2
    embedding = kernel("gaussian", x, points, bandwidth) @ weights
    norm = weights @ kernel("gaussian", points, points, bandwidth) @ weights
    return kernel("gaussian", x, x, bandwidth) - embedding - embedding[:, None] + norm


def design_mean(core, design, size=None):
    i, j = np.indices(core.shape)
    chosen = {
        "complete": lambda: True,
        "block": lambda: i // size == j // size,
        "diagonal": lambda: j - i <= size,
        "linear": lambda: i // 2 == j // 2,
        "cross": lambda: (i < len(core) // 2) & (j >= len(core) // 2),
    }[design]()
    return core[chosen & (i < j)].mean()


def aggregated_test(observed, for_quantiles, for_level, weights, alpha):
    """Algorithm 1 of MMDAgg: bisect for the correction u, then test each kernel at u * weight."""
    ordered = np.sort(np.column_stack([for_quantiles, np.full(len(weights), np.inf)]), axis=1)

    def quantiles(u):
        ranks = np.ceil(ordered.shape[1] * (1 - u * weights)).astype(int).clip(1) - 1
        return ordered[np.arange(len(weights)), ranks]

    low, high = 0, 1 / weights.max()
    for _ in range(50):
        u = (low + high) / 2
        exceeded = (for_level > quantiles(u)[:, None]).any(axis=0).sum()
        low, high = (u, high) if (1 + exceeded) / (1 + for_level.shape[1]) <= alpha else (low, u)
    return (observed > quantiles(low)).any(), low
