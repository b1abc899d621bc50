"""Time whole calls on Zarr stores beside Dask's mean of the same stores.

python -m benchmarks.speed [--gigabytes 2] [--widths 64] [--codecs zstd] [--tests mmd]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import zarr
from zarr.codecs import BloscCodec, ZstdCodec

import dkt
from benchmarks.common import header, machine, median_times, row
from dkt import datasets

CODECS = {
    "zstd": [ZstdCodec()],
    "blosc": [BloscCodec(cname="lz4", shuffle="shuffle", typesize=4)],
    "none": [],
}
PERIODS = 100


def store(folder, name, gigabytes, d, seed, codec="zstd", sign=1):
    """A float32 store of normal rows, in chunks of 32 MB."""
    n, chunk = int(gigabytes * 1e9 / (4 * d)), 32_000_000 // (4 * d)
    path = Path(folder) / f"{name}-{gigabytes}-{d}-{codec}.zarr"
    if not path.exists():
        array = zarr.create_array(
            path, shape=(n, d), chunks=(chunk, d), dtype="f4", compressors=CODECS[codec]
        )
        (sign * datasets.gaussian(n, d, rng=seed, chunks=chunk)).store(array, lock=False)
    return str(path)


def each(function, x, y, **options):
    """A question of one sample is put to both, so that all read the same bytes."""
    return [function(path, **options) for path in (x, y)]


def calls(tests, x, y, score):
    by = zarr.open_array(x).shape[0] // PERIODS
    known = {
        "mmd": partial(dkt.mmd_test, x, y),
        "hsic": partial(dkt.hsic_test, x, y),
        "ksd": partial(dkt.ksd_test, x, score),
        "locate": partial(dkt.locate, x, y),
        "sketch": partial(each, dkt.sketch, x, y),
        "scan": partial(each, dkt.scan, x, y, by=by),
    }
    return [partial(known[test], rng=0) for test in tests]


def main(folder, given):
    print(machine())
    header("Columns", "Codec", "Dask's mean, s", *given.tests)
    for d in given.widths:
        for codec in given.codecs:
            make = partial(store, folder, gigabytes=given.gigabytes, d=d, codec=codec)
            x, y = make("x", seed=0), make("y", seed=1)
            score = make("score", seed=0, sign=-1) if "ksd" in given.tests else None
            means = [da.from_zarr(path).mean(axis=0) for path in (x, y)]
            mean, *ours = median_times(
                partial(dask.compute, *means),
                *calls(given.tests, x, y, score),
                repeats=given.repeats,
            )
            row(f"{d:,}", codec, f"{mean:.2f}", *(f"{seconds / mean:.2f}" for seconds in ours))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2.0, help="of each store")
    parser.add_argument("--folder", help="keep the stores here, for the next run")
    parser.add_argument("--widths", type=int, nargs="+", default=[64])
    parser.add_argument("--codecs", nargs="+", choices=CODECS, default=list(CODECS))
    parser.add_argument(
        "--tests", nargs="+", default=["mmd", "hsic", "ksd", "locate", "sketch", "scan"]
    )
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.folder or scratch, given)
