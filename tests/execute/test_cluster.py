"""Real worker processes on loopback: one answer, good manners, and faults."""

import json
import os
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster

import dkt
from dkt.cli.cluster import local_cluster
from tests.cluster_tools import DKT, assert_same, output, started, until, write_samples


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    return write_samples(tmp_path_factory.mktemp("stores"))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with local_cluster(str(tmp_path_factory.mktemp("workers")), threads=1) as client:
        yield client


def on_threads(test, *inputs, threads=3, **options):
    with dask.config.set(scheduler="threads", num_workers=threads):
        return test(*inputs, rng=1, **options)


def is_idle(client):
    on_workers = client.run(lambda dask_worker: len(dask_worker.state.tasks))
    on_scheduler = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    return not on_scheduler and not any(on_workers.values())


@pytest.mark.parametrize("test", [dkt.mmd_test, dkt.hsic_test])
def test_covariates_give_one_answer(client, tmp_path, test):
    rng = np.random.default_rng(0)
    z = np.column_stack([rng.integers(3, size=40_000), rng.normal(size=40_000)])
    x, y, given = paths = [str(tmp_path / f"{name}.zarr") for name in "xyz"]
    for path, rows in zip(paths, (*(3 * z + rng.normal(size=(2, *z.shape))), z), strict=True):
        zarr.create_array(path, data=rows, chunks=(9000, 2))
    found, expected = test(x, y, given=given, rng=1), on_threads(test, x, y, given=given)
    assert found.pvalue == expected.pvalue
    assert found.statistic == pytest.approx(expected.statistic, rel=1e-6)


def gated_score(folder):
    """The standard normal's score. On a worker it signs in, and soon waits for a file."""
    here = os.getpid()

    def score(rows):
        if os.getpid() != here:
            with open(folder / f"{os.getpid()}.pid", "a") as log:
                log.write(".")
                while log.tell() > 6 and not (folder / "open").exists():
                    time.sleep(0.02)
        return -rows

    return score


def waiting(folder):
    return [int(log.stem) for log in folder.glob("*.pid") if log.stat().st_size >= 6]


@pytest.mark.parametrize(
    ("name", "options"),
    [("mmd", {}), ("mmd", {"design": "block"}), ("mmd", {"order": "independent"}), ("hsic", {})],
)
def test_threads_and_processes_agree(client, stores, name, options):
    test = {"mmd": dkt.mmd_test, "hsic": dkt.hsic_test}[name]
    expected = on_threads(test, *(zarr.open(path)[:] for path in stores), threads=1, **options)
    assert_same(on_threads(test, *stores, **options), expected)
    assert_same(test(*stores, rng=1, **options), expected)
    computed = [da.from_zarr(path).rechunk((7_001, 4)) + 0 for path in stores]
    assert_same(test(*computed, rng=1, **options), expected)


def test_tasks_have_names_and_a_bar_and_leave_nothing(client, stores, capsys):
    dkt.mmd_test(*stores, rng=1, progress=True)
    out, errors = capsys.readouterr()
    assert not out and re.search(r"mmd: 100%.* (\d+)/\1 ", errors)
    names = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert {"dkt-setup", "dkt-pilot", "dkt-mmd", "dkt-add"} <= set(names)
    until(lambda: is_idle(client))


def test_a_relative_path_is_the_clients(client, stores, monkeypatch):
    monkeypatch.chdir(Path(stores[0]).parent)
    assert_same(dkt.mmd_test("x.zarr", "y.zarr", rng=1), on_threads(dkt.mmd_test, *stores))


def test_everything_listens_on_loopback(client):
    psutil = pytest.importorskip("psutil")
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    hosts = {c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"}
    assert hosts == {"127.0.0.1"}


def test_tests_may_run_inside_tasks_that_fill_every_thread(client, stores):
    futures = [client.submit(dkt.mmd_test, *stores, rng=1, pure=False) for _ in range(2)]
    for future in futures:
        assert_same(future.result(timeout=120), on_threads(dkt.mmd_test, *stores))


def test_a_lasting_read_error_names_the_chunk(client, tmp_path):
    x, y = write_samples(tmp_path)
    Path(y, "c/7/0").write_bytes(b"damaged")
    with pytest.raises(dkt.InputError, match="chunk c/7/0 of y"):
        dkt.mmd_test(x, y, rng=1)
    until(lambda: is_idle(client))


def test_the_command_joins_by_scheduler_file(client, stores, tmp_path):
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": client.scheduler.address}))
    flags = ["--scheduler", tmp_path / "scheduler.json", "--seed", 1, "--json"]
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    with started([*DKT, "mmd", *stores, *flags]) as command:
        assert json.loads(output(command))["pvalue"] == on_threads(dkt.mmd_test, *stores).pvalue
    assert client.run(lambda dask_worker: dask_worker.state.executed_count) != before


SLOW_SCORE = """
import os, pathlib, threading, time

HERE, FOLDER = os.getpid(), pathlib.Path(__file__).parent

def score(rows):
    if os.getpid() != HERE or threading.current_thread() is not threading.main_thread():
        with open(FOLDER / "calls", "a") as log:
            log.write(".")
        time.sleep(0.3)
    return -rows
"""


@pytest.fixture
def interruptible():
    """A shell's background job ignores SIGINT, and so would the processes that it starts."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("on_cluster", [True, False])
def test_ctrl_c_stops_tasks_partway_and_leaves_nothing(client, tmp_path, on_cluster):
    (tmp_path / "model.py").write_text(SLOW_SCORE)
    # Each task here calls the score over a hundred times.
    zarr.create_array(tmp_path / "x.zarr", shape=(20_000_000, 6), chunks=(9_000, 6), dtype="f4")
    zarr.open(tmp_path / "x.zarr")[:9_000] = dkt.datasets.gaussian(9_000, 6, rng=0, chunks=None)
    flags = ["--absent-chunks", "fill", *["--scheduler", client.scheduler.address] * on_cluster]
    command = [*DKT, "ksd", tmp_path / "x.zarr", f"{tmp_path}/model.py:score", *flags]
    with started(command, DASK_NUM_WORKERS="2") as process:
        until(lambda: (tmp_path / "calls").exists() or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        assert output(process, code=130) == ""
    until(lambda: is_idle(client))
    assert (tmp_path / "calls").stat().st_size < 50


def test_a_lost_scheduler_gets_a_message(stores):
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        command = [*DKT, "mmd", *stores, "--json", "--scheduler", cluster.scheduler_address]
        with started(command, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="2s") as process:
            until(lambda: cluster.scheduler.tasks or process.poll() is not None)
            cluster.close()
            out, errors = process.communicate(timeout=120)
    assert process.returncode == 2 and "Traceback" not in errors
    assert json.loads(out)["error"].startswith("Lost the scheduler")


def test_a_worker_killed_and_one_added_leave_the_pvalue(client, stores, tmp_path):
    x = zarr.create_array(tmp_path / "x.zarr", shape=(240_000, 6), chunks=(3_000, 6), dtype="f4")
    x[:] = dkt.datasets.gaussian(240_000, 6, rng=2, chunks=None)
    expected = on_threads(dkt.ksd_test, x, lambda rows: -rows)
    with ThreadPoolExecutor(1) as pool:
        try:
            running = pool.submit(dkt.ksd_test, x, gated_score(tmp_path), rng=1)
            until(lambda: len(waiting(tmp_path)) == 2)
            first = set(waiting(tmp_path))
            os.kill(min(first), signal.SIGKILL)  # its nanny starts another
            until(lambda: set(waiting(tmp_path)) - first)
            assert not running.done()
        finally:
            (tmp_path / "open").touch()
        assert_same(running.result(), expected)


@contextmanager
def version_on_a_worker(client, module):
    def pretend(version):
        __import__(module)
        sys.modules[module].__version__ = version

    address = min(client.nthreads())
    client.run(__import__, "dkt.execute.cluster")
    client.run(pretend, "0.0.1", workers=[address])
    try:
        yield address
    finally:
        client.run(pretend, dkt.__version__)


# Only a task sees the second module's version, as with a worker that joins after the first check.
@pytest.mark.parametrize("module", ["dkt.version", "dkt.execute.cluster"])
def test_another_version_on_a_worker_is_refused(client, stores, module):
    with version_on_a_worker(client, module) as address:
        message = f"Worker {address} has dkt 0.0.1, and the client has dkt {dkt.__version__}"
        with pytest.raises(dkt.InputError, match=message):
            dkt.mmd_test(*stores)


def test_a_first_worker_without_dkt_is_named_and_survives(stores, tmp_path):
    (tmp_path / "dkt.py").write_text("raise ModuleNotFoundError('No module named dkt')")
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        worker += ["--no-nanny", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        with started(worker, cwd=tmp_path):
            for who in ("worker", "Worker tcp://.*"):
                with pytest.raises(dkt.InputError, match=f"(?i){who}.* cannot import dkt"):
                    dkt.mmd_test(*stores)
            assert client.submit(abs, -1).result() == 1


def test_a_run_that_cannot_fit_is_refused_before_any_chunk_is_made(client):
    def never(block):
        raise AssertionError("a chunk was computed")

    huge = da.empty((10**11, 64), chunks=(10**10, 64)).map_blocks(never, dtype="f8")
    with pytest.raises(dkt.InputError, match=r"Worker tcp.* would need about .* smaller chunks"):
        dkt.mmd_test(huge, huge)
    with pytest.raises(dkt.InputError, match=r"This process .* would need about"):
        on_threads(dkt.mmd_test, huge, huge)


def test_an_early_stop_gives_one_answer(client, tmp_path):
    x, y = paths = [str(tmp_path / f"{name}.zarr") for name in "xy"]
    for shift, path in enumerate(paths):
        rows = np.random.default_rng(shift).normal(shift, size=(4000, 2))
        zarr.create_array(path, data=rows, chunks=(100, 2))
    found = dkt.mmd_test(x, y, early_stop=True, rng=1)
    assert found.stopped_early
    assert found.to_json() == on_threads(dkt.mmd_test, x, y, early_stop=True).to_json()
