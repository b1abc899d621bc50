"""Coverage of the effect size's interval, the level of the tolerance test, and their cost.

    python -m benchmarks.intervals coverage --trials 400
    python -m benchmarks.intervals sizes
    python -m benchmarks.intervals cost

Scales are pinned to 1 and the data are Gaussian, or take few values, so every true size is known.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.stats import chi2

import dkt
from benchmarks.common import header, machine, median_times, row
from benchmarks.stages import laid_out
from dkt.engine.effect import measure
from dkt.engine.effect_kernel import effect_kernels
from dkt.engine.layout import generator
from dkt.engine.pilot import fetch
from dkt.engine.subsample import choose_subsample
from dkt.execute.blas import serial_blas
from dkt.inference.effect import Effect


def mean_kernel(mean: Any, cov: Any) -> float:
    """E exp(-|z|^2) for a Gaussian z."""
    widened = np.eye(len(mean)) + 2 * cov
    return float(np.exp(-mean @ np.linalg.solve(widened, mean)) / np.sqrt(np.linalg.det(widened)))


def true_mmd(width: int, shift: float = 0, scale: float = 1, shifted: int = 1) -> float:
    """Between standard normal rows, and those with some columns shifted or the first scaled."""
    x, y, mean = np.eye(width) / (2 * width), np.eye(width) / (2 * width), np.zeros(width)
    y[0, 0] *= scale**2
    mean[:shifted] = shift / np.sqrt(2 * width)
    within = mean_kernel(0 * mean, 2 * x) + mean_kernel(0 * mean, 2 * y)
    return within - 2 * mean_kernel(mean, x + y)


def true_hsic(correlation: float, width: int = 1) -> float:
    """Between two sets of standard normal columns, of which the first two are correlated."""
    apart = np.eye(2 * width) / (2 * width)
    joint, zero = apart.copy(), np.zeros(2 * width)
    joint[0, width] = joint[width, 0] = correlation / (2 * width)
    within = mean_kernel(zero, 2 * joint) + mean_kernel(zero, 2 * apart)
    return within - 2 * mean_kernel(zero, joint + apart)


def true_ksd(width: int, shift: float) -> float:
    """The scores differ by a constant, so it is the squared shift times the kernel's mean."""
    return float(shift**2 * chi2(width).expect(lambda t: (1 + t / width) ** -0.5))


def series(rng: np.random.Generator, n: int, width: int, rho: float) -> Any:
    """Stationary AR(1) columns of unit variance."""
    noise = rng.standard_normal((n, width))
    noise[1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], noise, axis=0)


class Case(NamedTuple):
    name: str
    test: str
    draw: Callable[[np.random.Generator], tuple[Any, Any]]
    truth: float
    options: dict[str, Any] = {}  # noqa: RUF012


def mmd_case(shift: float, rho: float, width: int = 3, m: int = 4000, n: int = 4000) -> Case:
    def draw(rng: np.random.Generator) -> tuple[Any, Any]:
        return series(rng, m, width, rho), series(rng, n, width, rho) + shift * np.eye(width)[0]

    name = f"MMD, d = {width}, {m:,} and {n:,} rows, AR {rho}, shift {shift}"
    return Case(name, "mmd", draw, true_mmd(width, shift))


def hsic_case(correlation: float, rho: float) -> Case:
    def draw(rng: np.random.Generator) -> tuple[Any, Any]:
        x, noise = series(rng, 4000, 2, rho).T
        return x, correlation * x + np.sqrt(1 - correlation**2) * noise

    name = f"HSIC, 4,000 rows, AR {rho}, correlation {correlation}"
    return Case(name, "hsic", draw, true_hsic(correlation))


def ksd_case(shift: float, rho: float) -> Case:
    def draw(rng: np.random.Generator) -> tuple[Any, Any]:
        return series(rng, 4000, 2, rho) + np.array([shift, 0]), np.negative

    return Case(f"KSD, 4,000 rows, AR {rho}, shift {shift}", "ksd", draw, true_ksd(2, shift))


def sparse_case(share: float) -> Case:
    def draw(rng: np.random.Generator) -> tuple[Any, Any]:
        return 4.0 * (rng.random(200) < 0.01), 4.0 * (rng.random(4000) < share)

    name = f"MMD, 1% of 200 rows and {share:.0%} of 4,000 are not zero"
    return Case(name, "mmd", draw, 2 * (share - 0.01) ** 2 * (1 - np.exp(-8)))


def grouped_case(shift: float) -> Case:
    labels = np.repeat(np.arange(30), np.arange(30) * 4 + 40)

    def draw(rng: np.random.Generator) -> tuple[Any, Any]:
        of_groups, own = rng.normal(size=(2, 30, 1)), rng.normal(size=(2, len(labels), 1))
        x, y = 0.6 * of_groups[:, labels] + 0.8 * own
        return x, y + shift

    name = f"MMD, 30 groups of unequal size in each, shift {shift}"
    return Case(name, "mmd", draw, true_mmd(1, shift), {"groups": (labels, labels + 30)})


def sorted_case(shift: float) -> Case:
    def draw(rng: np.random.Generator) -> tuple[Any, Any]:
        x, y = np.sort(rng.normal(size=(2, 4000)))
        return x, y + shift

    return Case(f"MMD, both of 4,000 rows sorted, shift {shift}", "mmd", draw, true_mmd(1, shift))


CASES = [
    *(mmd_case(shift, rho) for rho in (0, 0.5, 0.9, 0.99) for shift in (0, 0.2, 1)),
    *(mmd_case(shift, rho, width=1) for rho in (0, 0.9) for shift in (0, 0.3)),
    *(mmd_case(shift, 0, 32, 1000, 1000) for shift in (0, 0.5)),
    *(mmd_case(shift, 0, m=40, n=40) for shift in (0, 1)),
    *(sparse_case(share) for share in (0.01, 0.05)),
    *(grouped_case(shift) for shift in (0, 0.5)),
    *(sorted_case(shift) for shift in (0, 1)),
    *(hsic_case(correlation, rho) for rho in (0, 0.9) for correlation in (0, 0.4)),
    *(ksd_case(shift, rho) for rho in (0, 0.9) for shift in (0, 0.3)),
]


class Measurer:
    """The effect size of a test on arrays, without the rest of the test."""

    def __init__(self, test: str, x: Any, other: Any, **options: Any) -> None:
        layout = laid_out(test, x, other, scales=1, **options)
        self.problem, self.kernels = layout.problem, effect_kernels(layout)

    def __call__(self, x: Any, other: Any, seed: int) -> Effect:
        rng, groups = generator(seed, "effect"), self.problem.inputs.groups
        arrays = [x] if callable(other) else [x, other]
        arrays += [fetch(codes, [range(codes.n_rows)]) for codes in groups.codes] if groups else []
        chosen = zip(arrays, choose_subsample(self.problem, rng), strict=True)
        kept = [a.reshape(len(a), -1)[rows] for a, rows in chosen]
        return measure(self.problem, self.kernels, kept, rng)[0]


def simulate(case: Case, trials: int, seed: int = 0) -> list[Effect]:
    rng = np.random.default_rng([seed, *case.name.encode()])
    measurer = Measurer(case.test, *case.draw(rng), **case.options)
    with serial_blas():
        return [measurer(*case.draw(rng), trial) for trial in range(trials)]


def coverage(trials: int, only: str) -> None:
    header("Data", "True size", "Mean estimate", "95% interval covers", "Tolerance test rejects")
    for case in (case for case in CASES if only in case.name):
        effects = simulate(case, trials)
        low, high = np.transpose([effect.interval() for effect in effects])
        estimates = np.array([effect.estimate for effect in effects])
        covered = np.mean((low <= case.truth) & (case.truth <= high))
        rejected = np.mean([effect.pvalue(case.truth) <= 0.05 for effect in effects])
        mean = f"{estimates.mean():.5f} ± {estimates.std() / np.sqrt(trials):.5f}"
        row(case.name, f"{case.truth:.5f}", mean, f"{covered:.3f}", f"{rejected:.3f}")


def sizes() -> None:
    widths = (1, 4, 16, 64)
    changes: dict[str, Callable[[int], float]] = {
        **{f"One column shifted by {s}": lambda d, s=s: true_mmd(d, s) for s in (0.1, 0.2, 0.5, 1)},
        **{f"Every column shifted by {s}": lambda d, s=s: true_mmd(d, s, 1, d) for s in (0.1, 0.5)},
        **{f"One column's spread times {s}": lambda d, s=s: true_mmd(d, 0, s) for s in (1.2, 2)},
        "5% of rows moved far away": lambda d: 0.05**2 * true_mmd(d, 1e3),
        "Every row moved far away": lambda d: true_mmd(d, 1e3),
        **{f"HSIC: a correlation of {r}": lambda d, r=r: true_hsic(r, d) for r in (0.2, 0.5, 0.9)},
        **{f"KSD: one column shifted by {s}": lambda d, s=s: true_ksd(d, s) for s in (0.1, 0.5)},
    }
    header("Difference", *(f"d = {d}" for d in widths))
    for name, truth in changes.items():
        row(name, *(f"{truth(d):.2g}" for d in widths))


def cost(largest: int) -> None:
    print(machine())
    header("Test", "Rows", "Columns", "Whole test, ms", "Effect size, ms", "Part")
    rng = np.random.default_rng(0)
    for test in ("mmd", "hsic", "ksd"):
        for n, width in ((4000, 4), (largest, 16)):
            x, y = rng.standard_normal((2, n, width), np.float32)
            other = -x if test == "ksd" else y
            with serial_blas():
                whole, part = median_times(
                    partial(getattr(dkt, f"{test}_test"), x, other, rng=0),
                    partial(Measurer(test, x, other), x, other, 0),
                    repeats=15 if n < 10**5 else 3,
                )
            times = f"{1e3 * whole:,.0f}", f"{1e3 * part:.1f}", f"{part / whole:.0%}"
            row(test.upper(), f"{n:,}", width, *times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["coverage", "sizes", "cost"])
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    parser.add_argument("--rows", type=int, default=4_000_000, help="in the large timed test")
    given = parser.parse_args()
    tables = {
        "coverage": lambda: coverage(given.trials, given.only),
        "sizes": sizes,
        "cost": lambda: cost(given.rows),
    }
    tables[given.table]()


if __name__ == "__main__":
    main()
