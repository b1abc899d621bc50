"""Time whole calls on Zarr stores beside Dask's mean of the same stores.

python -m benchmarks.speed [--gigabytes 2] [--folder DIR]
"""

import argparse
import tempfile
from pathlib import Path

import dask
import dask.array as da

import dkt
from benchmarks.common import header, machine, median_times, row
from dkt import datasets


def store(folder, name, gigabytes, d, seed, sign=1):
    """A float32 store of normal rows, with default compression and chunks of 32 MB."""
    n, path = int(gigabytes * 1e9 / (4 * d)), Path(folder) / f"{name}-{gigabytes}-{d}.zarr"
    if not path.exists():
        (sign * datasets.gaussian(n, d, rng=seed, chunks=32_000_000 // (4 * d))).to_zarr(path)
    return str(path)


def compare(label, test, *paths):
    arrays = [da.from_zarr(path) for path in paths]
    mean, ours = median_times(
        lambda: dask.compute(*(array.mean(axis=0) for array in arrays)),
        lambda: test(*paths, rng=0),
    )
    n, d = arrays[0].shape
    row(label, d, f"{n:,}", f"{mean:.2f}", f"{ours:.2f}", f"{ours / mean:.2f}")


def main(folder, gigabytes, widths, tests):
    print(machine())
    header("Test", "d", "Rows a store", "Dask's mean, s", "dkt, s", "Ratio")
    for d in widths:
        x, y = (store(folder, name, gigabytes, d, seed) for seed, name in enumerate("xy"))
        if "mmd" in tests:
            compare("MMD", dkt.mmd_test, x, y)
        if d == 64 and "hsic" in tests:
            compare("HSIC", dkt.hsic_test, x, y)
        if d == 64 and "ksd" in tests:
            compare("KSD", dkt.ksd_test, x, store(folder, "score", gigabytes, d, 0, sign=-1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2.0, help="of each store")
    parser.add_argument("--folder", help="keep the stores here, for the next run")
    parser.add_argument("--widths", type=int, nargs="+", default=[8, 64, 784])
    parser.add_argument("--tests", nargs="+", default=["mmd", "hsic", "ksd"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(args.folder or scratch, args.gigabytes, args.widths, args.tests)
