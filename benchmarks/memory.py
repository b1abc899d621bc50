"""The peak memory of a worker process, at N and 10 N rows, beside what `dkt.plan` says.

    python -m benchmarks.memory

Each row of the table has a fresh worker with two threads. It needs Linux.
"""

import argparse
import re
import tempfile
from pathlib import Path

import dask.array as da
import zarr
from zarr.codecs import BloscCodec

import dkt
from benchmarks.common import header, machine, row
from benchmarks.processes import cluster
from dkt.execute.memory import in_units

THREADS = 2


def peak():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def stores(folder, rows, chunk, **codecs):
    """Two stores of 64 float32 columns."""
    paths = [f"{folder}/{name}-{rows}-{chunk}-{len(codecs)}.zarr" for name in "xy"]
    for seed, path in enumerate(paths):
        array = zarr.create_array(path, shape=(rows, 64), chunks=(chunk, 64), dtype="f4", **codecs)
        da.store(dkt.datasets.gaussian(rows, 64, rng=seed, chunks=chunk), array, lock=False)
    return paths


def measure(label, name, inputs, **options):
    test = {"mmd": dkt.mmd_test, "hsic": dkt.hsic_test}[name]
    few = [dkt.datasets.gaussian(20_000, 64, rng=seed) for seed in (0, 1)]
    test(*few, rng=0, **options)  # compiles here, so that the worker finds it cached
    plan = dkt.plan(name, *inputs, **options)
    with cluster(1, THREADS) as client:
        test(*inputs, rng=0, **options)
        (measured,) = client.run(peak).values()
    planned = plan.worker_memory(THREADS)
    sizes = map(in_units, (plan.bytes, measured, planned))
    row(label, f"{plan.rows[0]:,}", *sizes, f"{planned / measured:.2f}")


def main(rows):
    print(machine())
    header("Case", "Rows a side", "Input", "Worker's peak", "Planned", "Planned / peak")
    with tempfile.TemporaryDirectory() as folder:
        small, large = (stores(folder, count, 2**16) for count in (rows, 10 * rows))
        for inputs in (small, large):
            measure("MMD, Zarr in 17 MB chunks", "mmd", inputs)
        for inputs in (small, large):
            measure("The same, `Block(64)`", "mmd", inputs, design=dkt.Block(64))
        for inputs in (small, large):
            measure("The same, HSIC", "hsic", inputs)
        measure("MMD, 128 MB chunks, Zstandard", "mmd", stores(folder, 2 * rows, 500_000))
        blosc = stores(folder, 2 * rows, 500_000, compressors=BloscCodec(cname="lz4"))
        measure("MMD, 128 MB chunks, Blosc", "mmd", blosc)
    for count in (rows, 10 * rows):
        lazy = [dkt.datasets.gaussian(count, 64, rng=seed) for seed in (0, 1)]
        measure("MMD, Dask arrays in 17 MB chunks", "mmd", lazy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=500_000, help="N")
    main(parser.parse_args().rows)
