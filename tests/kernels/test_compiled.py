"""No answer depends on what any process compiled before, in what order, or from what source."""

import itertools
import os
import shutil
import sys
from contextlib import ExitStack

import numpy as np
import pytest

import dkt
from tests.cluster_tools import ROOT, output, started

# Routines that compile in a moment, built as the real ones are: closures of one function, with
# one signature, and a constant from a module that holds no compiled code.
PROBE = """
from dkt.constant import FACTOR
from dkt.kernels.compiled import compiled, inner

def _routine(step):
    @inner
    def routine(x):
        for _ in range(x):  # too long to be inlined, so it keeps its symbol
            {}
        return FACTOR * step + 100 * x
    return routine

_one, _two = _routine(1), _routine(2)

@compiled
def one(x):
    return _one(x) + _one(x + 1)

@compiled
def two(x):
    return _two(x) + _two(x + 1)
""".format("; ".join(f"x = (x * x + {i} * step) % 1009 // (1 + x % 3)" for i in range(12)))
CALL = """
import sys
from dkt import probe
routines = [getattr(probe, name) for name in sys.argv[1:]]
print([routine(3) % 100 for routine in routines], [len(r.stats.cache_hits) for r in routines])
"""


class Package:
    """A copy of the compiling machinery with the probe beside it, and a cache of its own."""

    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        (folder / "dkt/kernels").mkdir(parents=True)
        shutil.copy(ROOT / "dkt/kernels/compiled.py", folder / "dkt/kernels")
        for name in ("__init__.py", "kernels/__init__.py"):
            (folder / "dkt" / name).touch()
        (folder / "dkt/probe.py").write_text(PROBE)
        self.edit(10)

    def edit(self, factor):
        (self.folder / "dkt/constant.py").write_text(f"FACTOR = {factor}\n")

    def start(self, *names, before=""):
        settings = {"NUMBA_CACHE_DIR": str(self.cache), "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-c", before + CALL, *names]
        return started(command, cwd=self.folder, **settings)

    def call(self, *names, before=""):
        with self.start(*names, before=before) as process:
            return output(process).strip()


@pytest.fixture
def package(tmp_path):
    return Package(tmp_path)


def test_closures_from_different_processes_stay_apart(package):
    with package.start("one") as first, package.start("two") as second:
        assert [output(first).strip(), output(second).strip()] == ["[20] [0]", "[40] [0]"]
    assert package.call("one", "two") == "[20, 40] [1, 1]"
    assert package.call("two", "one") == "[40, 20] [1, 1]"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_closures_from_forked_processes_stay_apart(package):
    fork = (
        "import os; from dkt import probe\n"
        "for routine in (probe.one, probe.two):\n"
        "    os.wait() if os.fork() else os._exit(routine(3) % 100)\n"
    )
    assert package.call("one", "two", before=fork) == "[20, 40] [1, 1]"


def test_an_edit_anywhere_is_compiled_even_if_it_cannot_be_cached(package):
    assert package.call("one") == "[20] [0]"
    package.edit(11)
    full_disk = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (999, 999))\n"
    assert package.call("one", before=full_disk) == "[22] [0]"
    assert len([path for path in package.cache.rglob("*") if path.is_file()]) == 1
    assert package.call("one") == "[22] [0]"


def test_a_process_that_outlives_an_edit_leaves_no_old_code(package):
    edit = "from dkt import probe; open('dkt/constant.py', 'w').write('FACTOR = 12')\n"
    assert package.call("one", before=edit) == "[20] [0]"
    assert package.call("one") == "[24] [0]"


def test_a_damaged_file_is_a_miss_and_is_replaced(package):
    package.call("one", "two")
    empty, flipped = sorted(package.cache.rglob("*.dktc"))
    empty.write_bytes(b"")
    flipped.write_bytes(flipped.read_bytes()[:-9] + bytes(9))
    assert package.call("one", "two") == "[20, 40] [0, 0]"
    assert package.call("one", "two") == "[20, 40] [1, 1]"


def test_the_files_of_numba_s_own_cache_are_never_opened(package):
    """Release 0.2.0 left its code in them."""
    watch = "import sys; sys.addaudithook(lambda e, a: e == 'open' and {} and sys.exit(9))\n"
    before = watch.format("str(a[0]).endswith(('.nbi', '.nbc'))")
    assert package.call("one", before=before) == "[20] [0]"


TESTS = """
import dkt, numpy as np
x, y = np.random.default_rng(0).normal(size=(2, 3000, 2))
def run(name):
    result = getattr(dkt, f"{name}_test")(x, np.negative if name == "ksd" else y, rng=0)
    return f"{name} {result.pvalue} {result.statistic} {result.effect_size}"
"""


def test_tests_compiled_at_once_give_one_answer_in_every_order(tmp_path):
    def start(*names):
        script = f"{TESTS}\nfor name in {names}: print(run(name))"
        return started([sys.executable, "-c", script], NUMBA_CACHE_DIR=str(tmp_path))

    exec(TESTS, here := {"dkt": dkt, "np": np})
    expected = {name: here["run"](name) for name in ("hsic", "ksd")}
    for orders in ([("hsic",), ("ksd",)], list(itertools.permutations(expected))):
        with ExitStack() as stack:
            processes = [stack.enter_context(start(*names)) for names in orders]
            for names, process in zip(orders, processes, strict=True):
                assert output(process).splitlines() == [expected[name] for name in names]
