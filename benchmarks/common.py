"""What the benchmarks share: timing, tables, and a record of the machine."""

import os
import platform
import time
from pathlib import Path

import numpy as np


def machine():
    """One line on what the figures were measured with."""
    info = Path("/proc/cpuinfo")
    names = (
        [line for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    cpu = names[0].split(":")[1].strip() if names else platform.processor()
    coretype = os.environ.get("OPENBLAS_CORETYPE", "unset")
    return (
        f"{cpu}, {os.cpu_count()} cores; Python {platform.python_version()}, NumPy "
        f"{np.__version__}; OPENBLAS_CORETYPE {coretype}."
    )


def median_times(*functions, repeats=3, clock=time.perf_counter):
    """The median time of each function, warm. They take turns, so that drift hits all alike."""
    times = np.empty((repeats + 1, len(functions)))
    for row in times:
        for index, function in enumerate(functions):
            start = clock()
            function()
            row[index] = clock() - start
    return np.median(times[1:], axis=0).tolist()


def header(*names):
    """Start a Markdown table."""
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
