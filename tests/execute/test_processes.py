"""Compilation, caches and threads, in fresh processes."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest

import dkt
from tests.cluster_tools import ROOT, output, started

# Every compiled routine has the same kind of cache. This one is the quickest to compile.
DRAW = "float(dkt.datasets.gaussian(99, 3, rng=0, chunks=None).sum())"
SCRIPT = f"import dkt; print({DRAW}, dkt.__file__)"


def test_nothing_need_be_writable(tmp_path):
    shutil.copytree(ROOT / "dkt", tmp_path / "dkt", ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions do not bind root, but nobody can make a folder where a file is.
    for folder in {path.parent for path in tmp_path.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (tmp_path / "file").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], f"{tmp_path}/file/home")
    before = set(tmp_path.rglob("*"))
    with started([sys.executable, "-c", SCRIPT], cwd=tmp_path, **homes) as process:
        assert output(process).split() == [repr(eval(DRAW)), f"{tmp_path}/dkt/__init__.py"]
    assert set(tmp_path.rglob("*")) == before


def test_the_workqueue_layer_survives_four_threads():
    call = "dkt.mmd_test(*(dkt.datasets.gaussian(10**5, 6, rng=i) for i in (0, 1)), rng=0).pvalue"
    settings = {"NUMBA_THREADING_LAYER": "workqueue", "DASK_NUM_WORKERS": "4"}
    with started([sys.executable, "-c", f"import dkt; print({call})"], **settings) as process:
        assert float(output(process)) == eval(call)


@pytest.mark.parametrize("name", ["mmd", "hsic"])
def test_products_from_several_threads_equal_the_serial_run(name):
    test = {"mmd": dkt.mmd_test, "hsic": dkt.hsic_test}[name]
    x, y = (dkt.datasets.gaussian(30_000, 40, rng=seed, chunks=4_000) for seed in (0, 1))
    with dask.config.set(scheduler="sync"):
        serial = test(x, y, rng=0)
    with dask.config.set(scheduler="threads", num_workers=4), ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda _: test(x, y, rng=0), range(3)):
            np.testing.assert_array_equal(result.null_distribution, serial.null_distribution)
            assert result.statistic == serial.statistic


BLAS = """
import numpy
from threadpoolctl import threadpool_info
from dkt.execute import execute
from dkt.execute.work import Call, Work

def threads(*_):
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

before = set(threads())
for _ in range(3):
    work = Work("count", [Call(threads, None, ())] * 20, (), lambda _, results: results)
    assert set(execute(work)) == {1}
    assert set(threads()) == before
    import scipy.linalg  # brings a second BLAS
"""


def test_tasks_hold_blas_to_one_thread_and_give_it_back():
    with started([sys.executable, "-c", BLAS], OPENBLAS_NUM_THREADS="2") as process:
        output(process)


def test_a_first_test_imports_no_slow_part_of_scipy():
    code = (
        "import dkt, sys; dkt.mmd_test; print({'scipy.stats', 'scipy.signal'} & set(sys.modules))"
    )
    with started([sys.executable, "-c", code]) as process:
        assert output(process) == "set()\n"
