"""Plans, the cutting of a pass into tasks, and the size of its graph."""

import pickle
import tracemalloc
from itertools import pairwise

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec

import dkt
from benchmarks.scale import graph_of
from dkt.engine import tasks
from dkt.execute import execute, schedulers
from dkt.execute.memory import process_memory
from dkt.execute.work import Call, Work
from tests.cluster_tools import assert_same, write_samples


def calls_in(graph):
    return [task for key, task in graph.items() if key[0].startswith("dkt-mmd-")]


def empty_stores(folder, rows):
    paths = [f"{folder}/x.zarr", f"{folder}/y.zarr"]
    for path in paths:
        zarr.create_array(path, shape=(rows, 64), chunks=(2**17, 64), dtype="f4")
    return paths


def test_a_plan_computes_nothing():
    def refuse(*_, **__):
        raise AssertionError("something was computed")

    x, y = da.ones((10**6, 5), chunks=(10**4, 5)), da.ones((3 * 10**5, 5), chunks=(999, 2))
    with dask.config.set(scheduler=refuse):
        plan = dkt.plan("mmd", x, y)
    assert plan.bytes == plan.bytes_read == x.nbytes + y.nbytes
    assert plan.rows == plan.n_used == (10**6, 3 * 10**5)
    assert "52 MB of 52 MB" in repr(plan)


def test_the_graph_for_100_terabytes_is_small(tmp_path):
    paths = empty_stores(tmp_path, 10**14 // 512)
    plan, graph = dkt.plan("mmd", *paths), graph_of(paths)
    assert plan.bytes_read == 10**14 and plan.worker_memory(4) < 400e6
    assert len(calls_in(graph)) == plan.tasks <= 16_000
    assert len(cloudpickle.dumps(graph)) < 10e6


@pytest.mark.parametrize("design", ["auto", "block"])
def test_the_cutting_does_not_change_the_result(tmp_path, monkeypatch, design):
    paths = write_samples(tmp_path, 100_000)
    count = dkt.plan("mmd", *paths, design=design).tasks
    expected = dkt.mmd_test(*paths, design=design, rng=1)
    for items in (777, 10**9):
        monkeypatch.setattr(tasks, "_items_per_task", lambda *_, items=items: items)
        assert_same(dkt.mmd_test(*paths, design=design, rng=1), expected)
    assert dkt.plan("mmd", *paths, design=design).tasks < count


@pytest.mark.parametrize(
    "layout",
    [
        {"chunks": (150_000, 64)},
        {"chunks": (150_000, 64), "compressors": BloscCodec(cname="lz4")},
        {"chunks": (150_000, 16), "compressors": None},
    ],
)
def test_the_plan_follows_what_each_reader_holds(tmp_path, layout):
    rows = dkt.datasets.gaussian(300_000, 64, rng=0, chunks=None)
    x = zarr.create_array(tmp_path / "x.zarr", data=rows, **layout)
    with dask.config.set(scheduler="sync"):
        dkt.mmd_test(rows[:9000], rows[:9000])  # compiles
        tracemalloc.start()
        dkt.mmd_test(x, x, rng=0)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    # The allowance is for the pilot and the resampling, which belong to the client.
    planned, allowance = dkt.plan("mmd", x, x).memory, 40e6
    assert planned / 1.5 < peak < 1.5 * planned + allowance


def test_fewer_local_threads_are_used_where_memory_is_short(monkeypatch):
    work = Work("count", [Call(lambda *_: 1, None, (), scratch=10**9)] * 20, [])
    with dask.config.set(scheduler="threads", num_workers=8):
        monkeypatch.setattr("distributed.system.MEMORY_LIMIT", process_memory(10**9, 3))
        assert schedulers._threads_that_fit(work) == 3
        assert execute(work) == 20
        monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 10**9)
        with pytest.raises(dkt.InputError, match="may use 1 GB, but would need"):
            execute(work)


def test_a_task_shows_nothing_of_its_store(tmp_path):
    graph = graph_of(empty_stores(tmp_path, 10**9))
    task = calls_in(graph)[0]
    assert str(tmp_path).encode() in pickle.dumps(task)
    assert str(tmp_path) not in repr(task) + repr(task.args)


def test_tasks_cover_each_row_once_and_start_at_chunks(tmp_path):
    graph = graph_of(empty_stores(tmp_path, 10**9 + 5))
    jobs = [task.args[1].contents[0] for task in calls_in(graph)]
    for stream in (0, 1):
        own = sorted((job.start, job.stop) for (job,) in jobs if job.stream == stream)
        assert own[0][0] == 0 and own[-1][1] == 10**9 + 5
        assert all(a[1] == b[0] for a, b in pairwise(own))
        assert not np.any(np.array(own)[:, 0] % 2**17)
