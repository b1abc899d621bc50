"""Power and verdicts at level 0.05, by simulation.

python -m benchmarks.power subtle | ordered | published | at_scale [--trials N]
"""

import argparse

import numpy as np

import dkt
from benchmarks.cases import (
    ORDERED,
    SUBTLE,
    mixture,
    normal,
    perturbed,
    standard_score,
    verdicts,
)
from benchmarks.common import header, row

# Rejection rates from the result files of Biggs, Schrab and Gretton, "MMD-FUSE" (NeurIPS 2023),
# at 200 trials each: MMD-FUSE, MMDAgg and MMDAggInc.
PUBLISHED = {
    "Mixture, s=1.3": (
        lambda n: mixture(n, 1.3),
        {500: (0.18, 0.19, 0.165), 1000: (0.38, 0.385, 0.205), 2000: (0.765, 0.785, 0.37)},
    ),
    "Perturbed uniform, d=1, a=0.2": (
        lambda n: perturbed(n, 1, 0.2),
        {500: (0.215, 0.24, 0.205), 1000: (0.43, 0.47, 0.345), 2000: (0.79, 0.875, 0.495)},
    ),
    "Perturbed uniform, d=2, a=0.4": (lambda n: perturbed(n, 2, 0.4), {1000: (0.43, 0.335, 0.19)}),
}
PRESETS = (dkt.mmdfuse, dkt.mmdagg, dkt.mmdagginc)
FIGURE = "docs/images/published-power.png"


def power(test, problem, trials, **options):
    return verdicts(test, problem, trials, **options)["difference"]


def subtle(trials):
    header("Difference, 32,768 rows a side", "Default", "Block(64)")
    for label, problem in SUBTLE.items():
        rates = (power(dkt.mmd_test, problem, trials, design=d) for d in ("auto", "block"))
        row(label, *(f"{rate:.2f}" for rate in rates))


def ordered(trials):
    header("Rows, 8,192 a side", "Difference", "Inconclusive", "No difference")
    for label, problem in ORDERED.items():
        shares = verdicts(dkt.mmd_test, problem, trials, n_resamples=199)
        row(label, *(f"{share:.2f}" for share in list(shares.values())[:3]))


def published(trials):
    import matplotlib.pyplot as plt

    tests = (*PRESETS, dkt.mmd_test)
    header("Problem", "Rows a side", *(f"`{t.__name__}` (published)" for t in PRESETS), "Default")
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), sharey=True, layout="constrained")
    for ax, (label, (problem, theirs)) in zip(axes, PUBLISHED.items(), strict=True):
        ours = {n: [power(t, problem(n), trials, n_resamples=500) for t in tests] for n in theirs}
        for n, rates in ours.items():
            cells = (f"{a:.2f} ({b:.2f})" for a, b in zip(rates, theirs[n], strict=False))
            row(label, f"{n:,}", *cells, f"{rates[-1]:.2f}")
        for i, test in enumerate(tests):
            rates, sizes = np.array([r[i] for r in ours.values()]), np.array(list(ours)) + 25 * i
            error = 2 * np.sqrt(rates * (1 - rates) / trials)
            ax.errorbar(sizes, rates, error, fmt="o-", color=f"C{i}", label=test.__name__)
            if test in PRESETS:
                ax.plot(sizes, [r[i] for r in theirs.values()], "x--", color=f"C{i}")
        ax.set(title=label, xlabel="rows a side", xticks=[500, 1000, 2000], xlim=(350, 2200))
    axes[0].set(ylabel="power at level 0.05", ylim=(0, 1.03))
    axes[2].plot([], [], "x--", color="grey", label="published")
    axes[2].legend(loc="upper right", frameon=False)
    figure.savefig(FIGURE, dpi=110)


def _weak_dependence(rng, n=100_000):
    x, y = normal(rng, n, 4), normal(rng, n, 4)
    y[:, 0] += 0.04 * x[:, 0]
    return x, y


def _small_misfit(rng, n=100_000):
    return normal(rng, n, 4) + np.float32([0.02, 0, 0, 0]), standard_score


def at_scale(trials):
    header("100,000 rows, d=4", "Default", "AggInc preset")
    for label, problem, tests in (
        ("HSIC: one correlation of 0.04", _weak_dependence, (dkt.hsic_test, dkt.hsicagginc)),
        ("KSD: one mean off by 0.02", _small_misfit, (dkt.ksd_test, dkt.ksdagginc)),
    ):
        row(label, *(f"{power(test, problem, trials):.2f}" for test in tests))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (subtle, ordered, published, at_scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--trials", type=int, default=200)
    args = parser.parse_args()
    tables[args.table](args.trials)
