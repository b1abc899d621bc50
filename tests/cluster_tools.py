"""What the tests of processes, clusters and the command line share."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import zarr

ROOT = Path(__file__).parents[1]
DKT = [sys.executable, "-m", "dkt"]


def write_samples(folder, rows=60_000, **options):
    """Two stores with one distribution, so that the p-value is away from its floor."""
    paths = [f"{folder}/x.zarr", f"{folder}/y.zarr"]
    samples = np.random.default_rng(5).standard_normal((2, rows, 6), np.float32)
    for path, values, chunk in zip(paths, samples, (3_000, 4_700), strict=True):
        zarr.create_array(path, data=values, chunks=(chunk, 6), **options)
    return paths


def assert_same(result, expected):
    assert 0.01 < expected.pvalue < 1
    assert result.pvalue == expected.pvalue
    assert result.statistic == pytest.approx(expected.statistic, rel=1e-6)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


@contextmanager
def started(command, cwd=ROOT, **variables):
    """A process that ends with the block."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = list(map(str, command))
    with subprocess.Popen(command, cwd=cwd, env=os.environ | variables, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def output(process, code=0):
    out, errors = process.communicate(timeout=600)
    assert process.returncode == code, out + errors
    return out


def only_if_asked(request, marker):
    if marker not in request.config.option.markexpr:
        pytest.skip(f"runs under: pytest -m {marker}")
