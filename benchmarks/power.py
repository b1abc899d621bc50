"""Power and verdicts at level 0.05, by simulation.

python -m benchmarks.power subtle | ordered | published | presets [--trials N]
"""

import argparse

import dkt
from benchmarks.cases import (
    ORDERED,
    SUBTLE,
    mixture,
    perturbed,
    verdicts,
)
from benchmarks.common import header, row

# Rejection rates from the result files of Biggs, Schrab and Gretton, "MMD-FUSE" (NeurIPS 2023),
# at 200 trials each: MMD-FUSE, MMDAgg, MMDAggInc, and the best of all ten tests there.
PUBLISHED = {
    "Mixture, s=1.3": (
        lambda n: mixture(n, 1.3),
        {
            500: (0.18, 0.19, 0.165, 0.22),
            1000: (0.38, 0.385, 0.205, 0.42),
            1500: (0.635, 0.665, 0.33, 0.665),
            2000: (0.765, 0.785, 0.37, 0.81),
            2500: (0.88, 0.89, 0.36, 0.89),
            3000: (0.97, 0.99, 0.485, 0.99),
        },
    ),
    "Perturbed uniform, d=1, a=0.2": (
        lambda n: perturbed(n, 1, 0.2),
        {
            500: (0.215, 0.24, 0.205, 0.24),
            1000: (0.43, 0.47, 0.345, 0.47),
            1500: (0.725, 0.785, 0.44, 0.785),
            2000: (0.79, 0.875, 0.495, 0.875),
            2500: (0.925, 0.965, 0.655, 0.965),
            3000: (0.985, 0.99, 0.735, 0.99),
        },
    ),
    "Perturbed uniform, d=2, a=0.4": (
        lambda n: perturbed(n, 2, 0.4),
        {1000: (0.43, 0.335, 0.19, 0.43)},
    ),
}
PRESETS = (dkt.mmdfuse, dkt.mmdagg, dkt.mmdagginc)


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
    header("Problem", "Rows a side", "Best published", "Default", "Default, half the rows")
    for label, (problem, theirs) in PUBLISHED.items():
        for n, rates in theirs.items():
            sizes = (n, n // 2) if label.startswith("Mixture") else (n,)
            ours = [f"{power(dkt.mmd_test, problem(size), trials):.2f}" for size in sizes]
            row(label, f"{n:,}", f"{rates[-1]:.2f}", *[*ours, ""][:2])


def presets(trials):
    header("Problem", "Rows a side", *(f"`{test.__name__}` (published)" for test in PRESETS))
    for label, (problem, theirs) in PUBLISHED.items():
        for n in sorted(theirs.keys() & {500, 1000, 2000}):
            ours = [power(test, problem(n), trials, n_resamples=500) for test in PRESETS]
            row(
                label,
                f"{n:,}",
                *(f"{a:.2f} ({b:.2f})" for a, b in zip(ours, theirs[n], strict=False)),
            )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (subtle, ordered, published, presets)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--trials", type=int, default=200)
    args = parser.parse_args()
    tables[args.table](args.trials)
