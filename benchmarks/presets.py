"""Time the papers' tests at d=64, beside a plain NumPy version and the authors' packages.

python -m benchmarks.presets
"""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from scipy.spatial.distance import cdist

import dkt
from benchmarks.common import header, machine, median_times, row

BANDWIDTHS = np.geomspace(4, 30, 10)


def signs(count, n):
    return np.random.default_rng(0).choice(np.float32([-1, 1]), (count, n))


def forms(matrices, vectors):
    """The work that dominates each test: a quadratic form for every kernel and resample."""
    return [((vectors @ np.float32(matrix)) * vectors).sum(axis=1) for matrix in matrices]


def grams(rows, metrics=("cityblock", "sqeuclidean"), bandwidths=BANDWIDTHS):
    for metric in metrics:
        distances = cdist(rows, rows, metric).astype(np.float32)
        yield from (np.exp(-distances / np.float32(bandwidth**2)) for bandwidth in bandwidths)


def paired(matrices):
    for k in matrices:
        n = len(k) // 2
        yield k[:n, :n] + k[n:, n:] - k[:n, n:] - k[n:, :n]


def stein(x):
    t, products = cdist(x, x, "sqeuclidean"), x @ x.T  # the score of a standard normal is -x
    for rate in BANDWIDTHS**-2:
        w = 1 / (1 + rate * t)
        yield np.sqrt(w) * (products - rate * w * (t - x.shape[1]) - 3 * rate**2 * t * w**2)


def banded(matrices):
    return (np.triu(np.tril(matrix, 200), 1) for matrix in matrices)


def plain_hsic(x, y):
    k, m = (list(paired(grams(z, ["sqeuclidean"], BANDWIDTHS[::2]))) for z in (x, y))
    return forms(banded(a * b for a in k for b in m), signs(1000, len(x) // 2))


# Rows a side, the authors' warm time in seconds on two Zen 4 cores, and the plain version.
CASES = {
    "mmdagg": (1000, 6.58, lambda x, y: forms(paired(grams(np.vstack([x, y]))), signs(4000, 1000))),
    "mmdfuse": (1000, 9.78, lambda x, y: forms(grams(np.vstack([x, y])), signs(2000, 2000))),
    "ksdagg": (1000, 0.62, lambda x, _: forms(stein(x), signs(4000, 1000))),
    "mmdagginc": (
        2000,
        1.48,
        lambda x, y: forms(
            banded(paired(grams(np.vstack([x, y]), ["sqeuclidean"]))), signs(1000, 2000)
        ),
    ),
    "hsicagginc": (2000, 0.70, plain_hsic),
    "ksdagginc": (2000, 1.25, lambda x, _: forms(banded(stein(x)), signs(1000, 2000))),
}


def measure(name):
    n, _, plain = CASES[name]
    x, y = np.random.default_rng(0).standard_normal((2, n, 64))
    y = -x if name.startswith("ksd") else y
    (ours,) = median_times(lambda: getattr(dkt, name)(x, y, rng=0), repeats=7)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return ours, peak, median_times(lambda: plain(x, y), repeats=1)[0]


if __name__ == "__main__":
    print(machine())
    header(
        "Test", "Rows a side", "dkt, s", "Peak, MB", "Plain NumPy, s", "Authors', s", "Times faster"
    )
    for name, (n, authors, _) in CASES.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # each has a peak of its own
            ours, peak, plain = pool.submit(measure, name).result()
        ratios = f"{plain / ours:.1f}, {authors / ours:.1f}"
        row(f"`{name}`", f"{n:,}", f"{ours:.3f}", f"{peak:.0f}", f"{plain:.2f}", authors, ratios)
