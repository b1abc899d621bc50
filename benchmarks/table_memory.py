"""The peak memory of a test on Parquet, at N and 10 N rows, in layouts that tend to defeat readers.

    python -m benchmarks.table_memory [--cases "long strings" ...]

Each figure is from a fresh process with two threads. It needs Linux.
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dask
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import dkt
from benchmarks.common import header, machine, row
from benchmarks.memory import peak
from dkt.execute.memory import in_units


def table(count, seed, text=8):
    """Six numbers, a few levels, and many levels of so many bytes."""
    rng = np.random.default_rng(seed)
    columns = {f"v{i}": rng.standard_normal(count) for i in range(6)}
    columns["few"] = pa.array(list("abcde")).take(rng.integers(5, size=count))
    many = pa.array((1e6 ** rng.random(count)).astype(int)).cast(pa.large_string())
    return pa.table(columns | {"many": pc.utf8_lpad(many, text, "x")})


def files(count, rows, text=8):
    def write(folder, scale):
        for number in range(count * scale):
            pq.write_table(table(rows, number, text), folder / f"{number}.parquet")

    return write


def one_group(rows, text=8):
    def write(folder, scale):
        whole = pa.concat_tables(table(rows, number, text) for number in range(scale))
        pq.write_table(whole, folder / "0.parquet", row_group_size=len(whole))

    return write


CASES = {
    "files of 250,000 rows": files(4, 250_000),
    "500, then 5,000 small files": files(500, 200),
    "one row group": one_group(1_000_000),
    "long strings": one_group(20_000, 10_000),
    "a lazy Polars frame": files(4, 250_000),
}


def measure(folder, lazy):
    with dask.config.set(num_workers=2):
        x = pl.scan_parquet(folder) if lazy else folder
        return dkt.mmd_test(x, folder, rng=0).n_rows[0], peak()


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(cases):
    print(machine())
    dkt.mmd_test(table(20_000, 0), table(20_000, 1), rng=0)  # compiles, for the others to load
    header("Case", "N a side", "Peak at N", "Peak at 10 N")
    for name in cases:
        found = []
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                CASES[name](Path(folder), scale)
                found.append(in_fresh_process(measure, folder, "lazy" in name))
        row(name, f"{found[0][0]:,}", *(in_units(size) for _, size in found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    main(parser.parse_args().cases)
