"""Run tests in many orders, in separate processes on one cache, against a fresh cache for each.

python -m benchmarks.compilation [--caches N]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile

from benchmarks.common import header, row

CALLS = {
    "mmd": "dkt.mmd_test(x, y, rng=0)",
    "hsic": "dkt.hsic_test(x, y, rng=0)",
    "ksd": "dkt.ksd_test(x, np.negative, rng=0)",
    "block": "dkt.mmd_test(x, y, design='block', kernel='laplace', rng=0)",
}
SETUP = "import dkt, numpy as np; x, y = np.random.default_rng(0).normal(size=(2, 3000, 2))"


def at_once(orders, cache):
    """Start a process for each order of calls, and return every call's name and answer."""
    processes = []
    for names in orders:
        lines = [f"r = {CALLS[name]}; print('{name}', r.pvalue, r.statistic)" for name in names]
        command = [sys.executable, "-c", "\n".join([SETUP, *lines])]
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        processes.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE))
    answers = [line for process in processes for line in process.communicate()[0].splitlines()]
    assert len(answers) == sum(map(len, orders))
    return answers


def main(n_caches):
    right, rng = set(), random.Random(0)
    for name in CALLS:
        with tempfile.TemporaryDirectory() as cache:
            right |= set(at_once([[name]], cache))
    header("Compiled, two processes at a time", "Answers", "Unlike a fresh cache's")
    for _ in range(n_caches):
        first, answers = rng.sample(list(CALLS), len(CALLS)), []
        with tempfile.TemporaryDirectory() as cache:
            for pair in (first[:2], first[2:]):
                answers += at_once([[name] for name in pair], cache)
            for _ in range(3):
                answers += at_once([rng.sample(first, len(first)) for _ in "ab"], cache)
        row(", ".join(first), len(answers), sum(answer not in right for answer in answers))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caches", type=int, default=3)
    main(parser.parse_args().caches)
