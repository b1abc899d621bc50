"""Time dkt on arrays in memory: its pair designs, and its default beside other packages.

pip install goodpoints hyppo dcor
python -m benchmarks.peers pairs | actt | small
"""

import argparse
import contextlib
import io
import time

import numpy as np

import dkt
from benchmarks.common import header, machine, median_times, row


def samples(n, d, dtype=np.float32):
    return np.random.default_rng(0).standard_normal((2, n, d), dtype)


def pairs():
    """A core takes four kernel values: between x and x', x and y', y and x', and y and y'.

    Each counts as two operations a column. The matrix product has the same cores, and should have
    the same vectors: set OPENBLAS_CORETYPE if NumPy's BLAS does not know the processor.
    """
    x, y = samples(2**22, 64)
    bandwidths, a = 18 * 2.0 ** (-np.arange(8) / 2), np.ones((4096, 4096), np.float32)
    header("Design", "Seconds", "M cores/s", "GFLOP/s", "Matrix product, GFLOP/s", "Share")
    for design in (dkt.Block(64), dkt.Random(32)):
        options = {"design": design, "bandwidth": bandwidths, "rng": 0}
        seconds, product = median_times(lambda o=options: dkt.mmd_test(x, y, **o), lambda: a @ a)
        cores = dkt.plan("mmd", x, y, **options).pairs / seconds
        ours, limit = cores * 4 * 2 * x.shape[1] / 1e9, 2 * len(a) ** 3 / product / 1e9
        rates = (f"{rate:.0f}" for rate in (cores / 1e6, ours, limit))
        row(f"`{design}`", f"{seconds:.2f}", *rates, f"{ours / limit:.0%}")


def actt():
    from goodpoints.ctt import actt as peer

    x, y = samples(262_144, 64, np.float64)
    (ours,) = median_times(lambda: dkt.mmd_test(x, y, rng=0), repeats=5)
    bandwidths, start = 8 * 2.0 ** np.arange(-2, 3), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        peer(x, y, g=2, lam=bandwidths, weights=np.full(5, 0.2), null_seed=0, statistic_seed=0)
    theirs = time.perf_counter() - start
    header("262,144 x 64 a side, float64", "Seconds", "M rows/s", "Against aCTT")
    for name, seconds in (("goodpoints aCTT, g=2, 5 bandwidths", theirs), ("dkt", ours)):
        row(name, f"{seconds:.2f}", f"{2 * len(x) / seconds / 1e6:.3f}", f"{theirs / seconds:.0f}x")


def small():
    import dcor
    from hyppo.ksample import MMD

    x, y = samples(1000, 10, np.float64)
    MMD().test(x[:30], y[:30], reps=5, auto=False)  # compiles
    calls = {
        "dkt": (lambda: dkt.mmd_test(x, y, rng=0), 999),
        "hyppo MMD": (lambda: MMD().test(x, y, reps=19, auto=False), 19),
        "dcor energy test": (lambda: dcor.homogeneity.energy_test(x, y, num_resamples=19), 19),
    }
    header("1,000 x 10 a side", "Resamples", "Seconds")
    for name, (call, resamples) in calls.items():
        row(name, resamples, f"{median_times(call, repeats=21 if name == 'dkt' else 1)[0]:.3f}")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (pairs, actt, small)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", choices=tables, nargs="+")
    print(machine())
    for name in parser.parse_args().tables:
        tables[name]()
