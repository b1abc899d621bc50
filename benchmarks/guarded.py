"""Time the private and the robust tests: exact beside plain NumPy, streamed beside Dask's mean.

python -m benchmarks.guarded [exact] [streamed] [--rows 10000000] [--folder DIR]
"""

import argparse
import tempfile
from functools import partial

import dask
import dask.array as da
import numpy as np

import dkt
from benchmarks.common import header, machine, median_times, row
from benchmarks.speed import store

WIDTH = 64


def _gram(rows):
    lengths = (rows**2).sum(axis=1)
    return np.exp(-(lengths[:, None] + lengths - 2 * rows @ rows.T) / WIDTH)


def numpy_mmd(x, y, count):
    """The permuted statistics as one would first write them: a matrix, and one product."""
    weights = np.tile(np.repeat([1 / len(x), -1 / len(y)], [len(x), len(y)]), (count + 1, 1))
    weights[1:] = np.random.default_rng(0).permuted(weights[1:], axis=1)
    return np.sqrt((weights @ _gram(np.vstack([x, y])) * weights).sum(axis=1))


def numpy_hsic(x, y, count):
    rng, k, m = np.random.default_rng(0), _gram(x), _gram(y)
    k = k - k.mean(axis=0) - k.mean(axis=1)[:, None] + k.mean()
    orders = [np.arange(len(x)), *(rng.permutation(len(x)) for _ in range(count))]
    return np.sqrt([np.vdot(k, m.take(p, axis=0).take(p, axis=1)) for p in orders]) / len(x)


# The last entry is the warm time of the authors' JAX package on two Zen 4 cores, in seconds.
EXACT = {
    "dpMMD": (partial(dkt.dpmmd, epsilon=1), partial(numpy_mmd, count=2000), 1000, 1.85),
    "dpHSIC": (partial(dkt.dphsic, epsilon=1), partial(numpy_hsic, count=2000), 500, 0.64),
    "dcMMD": (partial(dkt.dcmmd, corrupted=10), partial(numpy_mmd, count=500), 1000, 0.33),
}


def exact():
    header(
        "Test",
        "Rows",
        "Resampling",
        "dkt, s",
        "NumPy, s",
        "NumPy / dkt",
        "Authors, s",
        "Authors / dkt",
    )
    for name, (test, plain, n, authors) in EXACT.items():
        x, y = np.random.default_rng(0).normal(size=(2, n, WIDTH))
        *times, baseline = median_times(
            partial(test, x, y), partial(test, x, y, order="independent"), partial(plain, x, y)
        )
        for unit, ours in zip(("runs", "rows"), times, strict=True):
            ratios = f"{baseline:.2f}", f"{baseline / ours:.1f}", authors, f"{authors / ours:.1f}"
            row(name, f"{n:,}", unit, f"{ours:.3f}", *ratios)


def streamed(folder, rows):
    """``rows`` are shared between two float32 Zarr stores."""
    gigabytes = rows / 2 * WIDTH * 4 / 1e9
    paths = [store(folder, name, gigabytes, WIDTH, seed) for seed, name in enumerate("xy")]
    arrays = [da.from_zarr(path) for path in paths]
    tests = {"dpMMD": partial(dkt.dpmmd, epsilon=1), "dpHSIC": partial(dkt.dphsic, epsilon=1)}
    mean, *times = median_times(
        lambda: dask.compute(*(array.mean(axis=0) for array in arrays)),
        *(partial(test, *paths) for test in tests.values()),
    )
    header("Test", "Rows a store", "Dask's mean, s", "dkt, s", "Ratio")
    for name, ours in zip(tests, times, strict=True):
        row(name, f"{len(arrays[0]):,}", f"{mean:.2f}", f"{ours:.2f}", f"{ours / mean:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["exact", "streamed"])
    parser.add_argument("--rows", type=int, default=10_000_000, help="in both stores together")
    parser.add_argument("--folder", help="keep the stores here, for the next run")
    args = parser.parse_args()
    print(machine())
    if "exact" in args.parts:
        exact()
    if "streamed" in args.parts:
        with tempfile.TemporaryDirectory() as scratch:
            streamed(args.folder or scratch, args.rows)
