"""Time whole calls across widths, types, sizes, chunks, interfaces and designs.

python -m benchmarks.matrix [widths rows chunks interfaces designs cold] [--seed N] [--folder DIR]

Each table varies one or two things about a base case: the default test on two Zarr stores of 64
float32 columns, in chunks of 16 MB, on threads, warm. The seed draws the numbers of rows and the
chunk lengths, so that no shape is tuned to. A cell gives seconds per GB of input, and in brackets
the ratio to Dask's mean of the same stores. "!" marks one that is over three times as slow per byte
as a neighbour. The table of interfaces gives plain seconds.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr

import dkt
from benchmarks.common import header, machine, median_times, row
from dkt.rules import RULES

TESTS = {"mmd": dkt.mmd_test, "hsic": dkt.hsic_test, "ksd": dkt.ksd_test}
# pip leaves bytecode behind it. Without that, imports take three times as long.
_ENVIRONMENT = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
WIDTHS = (1, 8, 64, 784, 12_288, 116_412)


class Stores:
    """Seeded stores of normal rows, made when first asked for."""

    def __init__(self, folder, seed, megabytes):
        self.folder, self.megabytes = Path(folder), megabytes
        self.stretch = np.random.default_rng(seed).uniform(0.8, 1.25, 2)

    def path(self, name, n, d, dtype, chunks):
        path = self.folder / f"{name}-{n}x{d}-{dtype}-{chunks[0]}x{chunks[1]}.zarr"
        if not path.exists():
            rows = dkt.datasets.gaussian(n, d, rng=int(name == "y"), chunks=chunks[0])
            rows = -rows if name == "score" else rows
            rows = (128 + 30 * rows).clip(0, 255) if dtype == "uint8" else rows
            rows.astype(dtype).rechunk(chunks).to_zarr(path)
        return str(path)

    def pair(self, test, d=64, dtype="float32", n=None, chunk_mb=(16, 16), bands=1, share=1.0):
        size = d * np.dtype(dtype).itemsize
        n = n or int(self.stretch[0] * share * self.megabytes * 1e6 / max(size, 16))
        lengths = [min(max(int(self.stretch[1] * mb * 1e6 / size), 1), n) for mb in chunk_mb]
        names = "x", "score" if test == "ksd" else "y"
        return [
            self.path(name, n, d, dtype, (length, -(-d // bands)))
            for name, length in zip(names, lengths, strict=True)
        ]


def cell(call, paths, repeats=1):
    """Seconds per GB, the ratio to Dask's mean, and seconds."""
    arrays = [da.from_zarr(path) for path in paths]
    means = [array.mean(axis=0) for array in arrays]
    theirs, ours = median_times(lambda: dask.compute(*means), call, repeats=repeats)
    return ours / sum(array.nbytes for array in arrays) * 1e9, ours / theirs, ours


def default_cell(test, paths, repeats=1, **options):
    return cell(partial(TESTS[test], *paths, rng=0, **options), paths, repeats)


def table(corner, columns, lines):
    """``lines`` maps each row's name to its cells, with None for a cell that does not exist."""
    header(corner, *columns)
    rates = np.array([[c[0] if c else np.nan for c in cells] for cells in lines.values()])
    around = np.pad(rates, 1, constant_values=np.nan)
    least = np.fmin.reduce(
        [around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]]
    )
    for (name, cells), marks in zip(lines.items(), rates > 3 * least, strict=True):
        texts = (
            c and f"{c[0]:.3g} ({c[1]:.2g}){' !' * bool(m)}"
            for c, m in zip(cells, marks, strict=True)
        )
        row(name, *(text or "" for text in texts))


def widths(stores):
    kinds = [("mmd", dtype) for dtype in ("float32", "float64", "uint8")]
    kinds += [("hsic", "float32"), ("ksd", "float32")]
    lines = {
        f"{d:,}": [default_cell(test, stores.pair(test, d, dtype)) for test, dtype in kinds]
        for d in WIDTHS
    }
    table("Columns", [f"{test.upper()}, {dtype}" for test, dtype in kinds], lines)


def rows(stores):
    """Seconds, since the least inputs have no rate to speak of."""
    header("Rows a side, 8 columns", *(f"{test.upper()}, s" for test in TESTS))
    sizes = [int(stores.stretch[0] * 10**power) for power in range(3, 8)]
    for n in (200, *sizes, 100_000_000):
        cells = (default_cell(t, stores.pair(t, 8, n=n), 5 if n < 1e6 else 1) for t in TESTS)
        row(f"{n:,}", *(f"{seconds:.3g} ({ratio:.2g})" for _, ratio, seconds in cells))


def chunks(stores):
    shapes = {
        "0.1 MB": {"chunk_mb": (0.1, 0.1)},
        "1 MB": {"chunk_mb": (1, 1)},
        "16 MB": {},
        "128 MB": {"chunk_mb": (128, 128)},
        "7 MB against 23 MB": {"chunk_mb": (7, 23)},
        "16 MB, cut in five across the columns": {"bands": 5},
    }
    lines = {
        name: [default_cell(test, stores.pair(test, **shape)) for test in TESTS]
        for name, shape in shapes.items()
    }
    table("Chunks", [test.upper() for test in TESTS], lines)


def _frame(path):
    return pd.DataFrame(zarr.open_array(path, mode="r")[:]).add_prefix("c")


def _parquet(path):
    if not (file := Path(path).with_suffix(".parquet")).exists():
        _frame(path).to_parquet(file, row_group_size=65_536)
    return str(file)


def _dataset(path):
    if not (store := Path(path).with_suffix(".xarray.zarr")).exists():
        xr.Dataset({"v": (("time", "cell"), da.from_zarr(path))}).to_zarr(store, consolidated=False)
    return xr.open_zarr(store, consolidated=False)


def _command(*arguments):
    command = [sys.executable, "-m", "dkt", *arguments]
    done = subprocess.run(command, capture_output=True, env=_ENVIRONMENT, check=False)
    if done.returncode not in (0, 1, 3):
        raise RuntimeError(done.stderr.decode())


def _questions(stores):
    """For each: the stores that it reads, how to ask it, and its command."""
    (x, y), kept = stores.pair("mmd"), str(stores.folder / "sketch.zarr")
    by = zarr.open_array(x).shape[0] // 50
    found = {name.upper(): (stores.pair(name), test, [name]) for name, test in TESTS.items()}
    return found | {
        "`locate`": ([x, y], dkt.locate, ["locate"]),
        "`sketch`": ([x], dkt.sketch, ["sketch", kept]),
        "`scan`": ([x], partial(dkt.scan, by=by), ["scan", "--by", str(by)]),
    }


def interfaces(stores):
    from distributed import Client

    def line(ask):
        return [cell(ask(*question), question[0]) for question in questions.values()]

    def through(opened):
        return line(lambda paths, call, _: partial(call, *map(opened, paths), rng=0))

    kinds = {
        "NumPy": lambda path: zarr.open_array(path, mode="r")[:],
        "pandas": _frame,
        "Zarr path": str,
        "xarray": _dataset,
        "Dask array": lambda path: da.from_zarr(path) + 0,
        "Parquet": _parquet,
    }
    questions = _questions(stores)
    lines = {name: through(opened) for name, opened in kinds.items()}
    with Client(
        n_workers=os.cpu_count(), threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ):
        lines["Zarr path, worker processes"] = through(str)
    lines["Command line"] = line(
        lambda paths, _, words: partial(_command, words[0], *paths, *words[1:])
    )
    header("Interface", *questions)
    for name, cells in lines.items():
        row(name, *(f"{seconds:.2f} ({ratio:.2g})" for _, ratio, seconds in cells))


def designs(stores):
    """The quadratic designs get 4,000 rows, so their rate says little."""
    lines = {}
    for design in (
        "hybrid",
        "nystrom",
        "fourier",
        "linear",
        "block",
        "random",
        "diagonal",
        "thinned",
        "cross",
        "complete",
    ):
        size = {"n": 4000} if design in ("cross", "complete") else {"share": 0.25}
        lines[f"`{design.capitalize()}`"] = [
            default_cell(test, stores.pair(test, **size), design=design)
            if (test, design) in RULES
            else None
            for test in TESTS
        ]
    table("Design", [test.upper() for test in TESTS], lines)


def cold(stores):
    paths = [str(stores.folder / f"{name}.npy") for name in "xy"]
    for path, values in zip(
        paths, np.random.default_rng(0).normal(size=(2, 1000, 10)), strict=True
    ):
        np.save(path, values)
    script = "import dkt, numpy, sys; dkt.mmd_test(*map(numpy.load, sys.argv[1:]))"

    def first_test(cache):
        start = time.perf_counter()
        environment = _ENVIRONMENT | {"NUMBA_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-c", script, *paths], env=environment, check=True)
        return time.perf_counter() - start

    header("In a new process", "Seconds")
    row("`dkt --help`", f"{median_times(partial(_command, '--help'), repeats=5)[0]:.2f}")
    with tempfile.TemporaryDirectory() as cache:
        row("A first test of 1,000 x 10, which compiles", f"{first_test(cache):.1f}")
        row("The same, once compiled", f"{np.median([first_test(cache) for _ in range(5)]):.2f}")
    row("`dkt mmd` on those rows", f"{median_times(partial(_command, 'mmd', *paths))[0]:.2f}")


if __name__ == "__main__":
    tables = {t.__name__: t for t in (widths, rows, chunks, interfaces, designs, cold)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="by default all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--megabytes", type=float, default=400, help="of each store, roughly")
    parser.add_argument("--folder", help="keep the stores here, for the next run")
    args = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.tables or tables:
            tables[name](Stores(args.folder or scratch, args.seed, args.megabytes))
