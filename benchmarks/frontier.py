"""Power against time, for the default two-sample test and its peers, as a table and a figure.

pip install goodpoints hyppo
python -m benchmarks.frontier [--trials N]

Trials go round the held-out problems of up to 30 columns. Everything runs on one thread.
"""

import argparse
import contextlib
import io
import time

import dask
import matplotlib.pyplot as plt
import numpy as np
from goodpoints.ctt import actt
from hyppo.ksample import MMD
from matplotlib.ticker import LogLocator
from scipy.spatial.distance import pdist
from threadpoolctl import threadpool_limits

import dkt
from benchmarks.common import header, machine, row
from benchmarks.problems import MMD as SUITE

FIGURE = "power-against-time.png"
PROBLEMS = [
    problem
    for label, problem in SUITE["held out"].items()
    if not label.startswith(("images", "one of 1,000"))
]


def ours(test, **options):
    return lambda x, y, seed: test(x, y, rng=seed, **options).reject


def compressed(x, y, seed):
    median = np.median(pdist(np.vstack([x[:128], y[:128]])))
    bandwidths, weights = median * 2.0 ** np.arange(-4, 1), np.full(5, 0.2)
    with contextlib.redirect_stdout(io.StringIO()):
        found = actt(
            x, y, g=2, lam=bandwidths, weights=weights, null_seed=seed, statistic_seed=seed
        )
    return bool(found.rejects)


def chi_squared(x, y, seed):
    return MMD().test(x, y).pvalue <= 0.05


TESTS = {
    "dkt": (ours(dkt.mmd_test), (256, 512, 1024, 2048)),
    "MMDAgg, as dkt runs it": (ours(dkt.mmdagg), (256, 512, 1024, 2048)),
    "MMDAggInc, as dkt runs it": (ours(dkt.mmdagginc), (512, 1024, 2048, 4096)),
    "goodpoints aCTT": (compressed, (1024, 4096, 16384)),
    "hyppo MMD": (chi_squared, (256, 512, 1024)),
}


def point(test, n, trials):
    """The median seconds, and the share of rejections."""
    times, found = [], []
    for trial in range(trials):
        samples = PROBLEMS[trial % len(PROBLEMS)](np.random.default_rng([2, trial]), n)
        x, y = (sample.astype(np.float64) for sample in samples)
        start = time.perf_counter()
        found.append(test(x, y, trial))
        times.append(time.perf_counter() - start)
    return np.median(times), np.mean(found)


def main(trials):
    figure, axes = plt.subplots(figsize=(8, 4.4), layout="constrained")
    header("Test", "Rows a side", "Seconds", "Power")
    for name, (test, sizes) in TESTS.items():
        points = [point(test, n, trials) for n in sizes]
        (line,) = axes.plot(
            *np.transpose(points), "o-", label=name, lw=2.6 if name == "dkt" else 1.3
        )
        for n, (seconds, power) in zip(sizes, points, strict=True):
            row(name, f"{n:,}", f"{seconds:.3f}", f"{power:.2f}")
            style = {"textcoords": "offset points", "size": 8, "color": line.get_color()}
            offset, side = ((-6, -3), "right") if name == "dkt" else ((5, -9), "left")
            axes.annotate(f"{n:,}", (seconds, power), offset, ha=side, **style)
    axes.set(xscale="log", ylim=(0, 1.03), ylabel="power at level 0.05")
    axes.margins(x=0.12)
    axes.set_xlabel("seconds for one test, on one thread")
    axes.set_title("Seven kinds of difference; labels give the rows a side", loc="left")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_formatter("")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(FIGURE, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=70)
    print(machine())
    with threadpool_limits(1), dask.config.set(num_workers=1):
        main(parser.parse_args().trials)
