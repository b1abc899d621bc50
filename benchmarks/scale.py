"""The default test on a `distributed` cluster, over up to a terabyte that is made as it is read.

    python -m benchmarks.scale runs --gigabytes 10 100 1000 --control 100 --scan 1000
    python -m benchmarks.scale workers
    python -m benchmarks.scale graph
    python -m benchmarks.scale model

Every value is a fresh uniform draw, and none is stored. In y, one column is moved by a twentieth
of a standard deviation, but for the control. The store that is scanned has 1,000 periods, and that
shift in period 617 alone.
"""

import argparse
import os
import tempfile
import threading
import time
import tracemalloc
from contextlib import contextmanager
from functools import partial

import cloudpickle
import numba
import numpy as np
import psutil
import xarray as xr
import zarr
from xarray.core import indexing

import dkt
from benchmarks.common import header, machine, median_times, row
from benchmarks.memory import stores
from benchmarks.processes import cluster
from benchmarks.stages import laid_out
from dkt.execute import execute
from dkt.execute.graph import Graph
from dkt.execute.memory import in_units
from dkt.execute.work import Call, Work
from dkt.kernels.hashing import mix

SHIFT = 0.05 / 12**0.5
PERIODS, BAD = 1000, 617


@numba.njit(nogil=True)
def fill(values, key, first):
    for i in range(len(values)):
        values[i] = np.int64(mix(key, first + i)) * 2.0**-64


class Generated(xr.backends.BackendArray):
    """Like a file that xarray has opened lazily: any rows can be had without the others."""

    def __init__(self, shape, dtype, seed, shift, where=None):
        self.shape, self.dtype, self.shift = shape, np.dtype(dtype), shift
        self.where = where or range(shape[0])
        self.key = int(np.random.default_rng(seed).integers(2**63))

    def __getitem__(self, key):
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self.read)

    def read(self, key):
        rows, width = range(self.shape[0])[key[0]], self.shape[1]
        block = np.empty((len(rows), width), self.dtype)
        fill(block.reshape(-1), self.key, rows.start * width)
        first, last = (max(at - rows.start, 0) for at in (self.where.start, self.where.stop))
        block[first:last, 0] += self.shift
        return block[:, key[1]]


def generated(rows, given, *how):
    array = Generated((rows, given.columns), given.dtype, *how)
    return xr.DataArray(xr.Variable(("row", "column"), indexing.LazilyIndexedArray(array)))


def rows_in(gigabytes, given):
    return int(gigabytes * 1e9 / (given.columns * np.dtype(given.dtype).itemsize))


def samples(gigabytes, given, shift=SHIFT):
    return [generated(rows_in(gigabytes / 2, given), given, *how) for how in ((1, 0), (2, shift))]


@contextmanager
def watching(client):
    """Five times a second, the resident memory of the largest worker, the scheduler and this."""
    roles = [client.run(os.getpid).values(), [client.run_on_scheduler(os.getpid)], [os.getpid()]]
    roles = [[psutil.Process(pid) for pid in pids] for pids in roles]
    history, done = [], threading.Event()

    def watch():
        while not done.wait(0.2):
            history.append([max(p.memory_info().rss for p in role) for role in roles])

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield history
    finally:
        done.set()
        thread.join()


def by_quarter(sizes):
    quarters = np.array_split(sizes, min(4, len(sizes)))
    return " / ".join(f"{quarter.max() / 1e6:.0f}" for quarter in quarters)


def two_samples(gigabytes, given, shift=SHIFT):
    x, y = samples(gigabytes, given, shift)
    result = dkt.mmd_test(x, y, design=given.design, rng=0)
    assert result.n_used == (len(x), len(y))
    return f"{result.verdict}, p = {result.pvalue:.3g}", *map(str, result.findings[:1])


def one_bad_stretch(gigabytes, given):
    length = rows_in(gigabytes, given) // PERIODS
    bad = range(BAD * length, (BAD + 1) * length)
    found = dkt.scan(generated(PERIODS * length, given, 1, SHIFT, bad), by=length, rng=0)
    odd, changes = (np.flatnonzero(found[name]).tolist() for name in ("odd", "change"))
    return f"odd periods {odd}, changes {changes}", found["findings"].values[BAD]


def runs(given):
    print(f"{given.workers} workers of one thread. Memory is the peak of each quarter, in MB.")
    header("Input", "Question", "s", "GB/s", "Worker", "Scheduler", "Client", "Answer")
    cases = [("MMD", two_samples, size) for size in given.gigabytes]
    cases += [("MMD, no shift", partial(two_samples, shift=0), size) for size in given.control]
    cases += [("scan", one_bad_stretch, size) for size in given.scan]
    with cluster(given.workers) as client:
        for question in {question for _, question, _ in cases}:
            question(0.4, given)  # compiles
        for name, question, size in cases:
            with watching(client) as history:
                start = time.perf_counter()
                answer = question(size, given)
                seconds = time.perf_counter() - start
            speed = f"{seconds:.1f}", f"{size / seconds:.2f}"
            memory = map(by_quarter, np.transpose(history))
            row(in_units(size * 1e9), name, *speed, *memory, ": ".join(answer))


def workers(given):
    x, y = samples(given.gigabytes[0], given)

    def test(client):
        with client.as_current():
            dkt.mmd_test(x, y, rng=0)

    with cluster(1) as one, cluster(2) as two:
        times = median_times(partial(test, one), partial(test, two))
    header("Input", "One worker, s", "Two workers, s", "Ratio")
    size = in_units(given.gigabytes[0] * 1e9)
    row(size, *(f"{seconds:.2f}" for seconds in times), f"{times[0] / times[1]:.2f}")


def graph_of(paths):
    """All that a test does to make its tasks. The pilot only adds one small shared node."""
    work = laid_out("mmd", *paths).work(None)
    return (graph := Graph(work)).tasks([work.lay_down(graph).key])


@contextmanager
def empty_stores(size):
    """Two Zarr arrays of 64 float32 columns in chunks of 34 MB, of which only metadata exists."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/x.zarr", f"{folder}/y.zarr"]
        for path in paths:
            zarr.create_array(path, shape=(int(size / 512), 64), chunks=(2**17, 64), dtype="f4")
        yield paths


def graph(_):
    header("Input", "Tasks", "Built in, s", "On the client", "Pickled")
    for size in (1e12, 1e14, 1e15):
        with empty_stores(size) as paths:
            (seconds,) = median_times(partial(graph_of, paths), repeats=1)
            tracemalloc.start()
            tasks = graph_of(paths)
            held, _ = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        sizes = in_units(held), in_units(len(cloudpickle.dumps(tasks)))
        row(in_units(size), f"{len(tasks):,}", f"{seconds:.2f}", *sizes)


def constants():
    """Seconds for a call, for a byte on one thread, and for a task that does nothing."""
    counts, idle = (2**18, 2**22), Work("idle", [Call(lambda *_: 0, None, ())] * 2000, [])
    with tempfile.TemporaryDirectory() as folder:
        small, large = (stores(folder, rows, 2**17) for rows in counts)
        with cluster(1):
            tests = [partial(dkt.mmd_test, *paths, rng=0) for paths in (small, large)]
            short, long, idling = median_times(*tests, partial(execute, idle), repeats=2)
    per_byte = (long - short) / (512 * (counts[1] - counts[0]))
    return short - 512 * counts[0] * per_byte, per_byte, idling / len(idle.calls)


def model(_):
    per_call, per_byte, per_task = constants()
    header("Each call, s", "Each thread, GB/s", "Each task, ms")
    row(f"{per_call:.2f}", f"{1e-9 / per_byte:.2f}", f"{1e3 * per_task:.2f}")
    header("Input", "Workers of 4 threads", "Tasks", "Modelled time, s", "Storage must give, GB/s")
    for size, count in [(1e12, 10), (1e12, 100), (1e13, 100), (1e14, 100), (1e14, 1000)]:
        with empty_stores(size) as paths:
            tasks = dkt.plan("mmd", *paths).tasks
        reading = -(-tasks // (4 * count)) * size / tasks * per_byte
        seconds = per_call + tasks * per_task + reading
        cells = f"{count:,}", f"{tasks:,}", f"{seconds:,.0f}", f"{size / reading / 1e9:,.0f}"
        row(in_units(size), *cells)


if __name__ == "__main__":
    parts = {"runs": runs, "workers": workers, "graph": graph, "model": model}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--gigabytes", type=float, nargs="*", default=[10], help="x and y together")
    parser.add_argument("--control", type=float, nargs="*", default=[], help="sizes with no shift")
    parser.add_argument("--scan", type=float, nargs="*", default=[], help="sizes to scan")
    parser.add_argument("--columns", type=int, default=256)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float64")
    parser.add_argument("--design", default="auto", help="for the runs")
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    print(machine())
    if given.part in ("runs", "workers"):
        print(f"{given.columns} columns of {given.dtype}.")
    parts[given.part](given)
