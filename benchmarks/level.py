"""False alarms at level 0.05, by simulation. "r" marks the share of trials that a design refused.

python -m benchmarks.level mmd | dependence | combinations | combining [--trials N] [--only WORDS]
"""

import argparse
from functools import partial

import dkt
from benchmarks import cases
from benchmarks.cases import (
    against,
    by_value,
    normal,
    series,
    sparse,
    spiked,
    spiked_score,
    standard_score,
    two,
    verdicts,
)
from benchmarks.common import header, row
from dkt.designs import DESIGNS
from dkt.rules import RULES

TESTS = {
    "mmd": dkt.mmd_test,
    "hsic": dkt.hsic_test,
    "ksd": dkt.ksd_test,
    "one-sample mmd": dkt.mmd_test,
}
RESAMPLES = 99  # the level does not depend on their number


def cell(shares):
    if shares["refused"] == 1:
        return "refused"
    extras = {"r": shares["refused"], "i": shares["inconclusive"]}
    marks = [f"{mark} {share:.3f}" for mark, share in extras.items() if share]
    return f"{shares['difference']:.3f}" + (f" ({', '.join(marks)})" if marks else "")


def mmd(trials, only):
    problems = {
        **{
            f"{name}, {m:,} and {n:,}": two(draw, m, n)
            for name, draw in (("normal", normal), ("99% zeros", sparse))
            for m, n in ((1000, 1000), (500, 1500), (8, 8000))
        },
        "90% zeros, 100 and 100,000": two(sparse, 100, 100_000, share=0.1),
        "99% zeros, 100 and 100,000": two(sparse, 100, 100_000),
        "AR(1) 0.5, 4,096": two(series, 4096, correlation=0.5),
        "AR(1) 0.9, 4,096": two(series, 4096),
        "AR(1) 0.99, 100,000": two(series, 100_000, correlation=0.99),
        "sorted, 2,048": two(by_value, 2048),
    }
    words = [word for word in only if word not in DESIGNS]
    designs = [word for word in only if word in DESIGNS] or [
        "hybrid",
        "block",
        "random",
        "complete",
    ]
    header("Rows", *(design.capitalize() for design in designs))
    for label, problem in problems.items():
        if words and not any(word in label for word in words):
            continue
        cells = [
            "too large"
            if design == "complete" and "100,000" in label
            else cell(verdicts(dkt.mmd_test, problem, trials, design=design, n_resamples=RESAMPLES))
            for design in designs
        ]
        row(label, *cells)


def _null(draw, n=1000, *, score=standard_score, join=two, **options):
    """For MMD, HSIC and KSD. Rows with no ``score`` have no model."""
    return (
        join(draw, n, **options),
        two(draw, n, **options),
        score and against(draw, n, score, **options),
    )


def _two_seasons(rng):
    """Two variables with one period would depend on each other, through the time of year."""
    return cases.season(rng, 1000), cases.season(rng, 1000, period=226)


DEPENDENCE = {
    "independent": _null(normal),
    "independent, 99% zeros": _null(sparse, score=None),
    "independent, 300 and 3,000": (two(normal, 300, 3000), None, None),
    "independent, one log-normal column of 500": _null(
        cases.lognormal, 500, score=cases.lognormal_score, d=1
    ),
    **{f"AR(1), {k} stretches": _null(cases.stretches, count=k) for k in (100, 20, 5, 2, 1)},
    "random walks": _null(cases.walk, score=None),
    "a random walk in 1 of 6 columns": _null(
        cases.walk, score=None, join=cases.halves, d=6, columns=1
    ),
    "50 stations at 100 times, AR(1) 0.95": _null(cases.panel, 5000),
    "50 stations at 20 times, AR(1) 0.95": _null(cases.panel),
    "a season with noise": (cases.halves(cases.season, 1000), _two_seasons, None),
    "a faint slow part": _null(cases.faint),
    **{f"long memory, H = {h}": _null(cases.fractional, hurst=h) for h in (0.7, 0.9)},
    **{
        f"Langevin, 4 chains of 1,000, step {step}": (
            None,
            None,
            against(cases.langevin, 4000, standard_score, step=step),
        )
        for step in (0.3, 0.1)
    },
}


def dependence(trials, only):
    """The default tests, from independent rows to random walks."""
    names = [word for word in only if word in TESTS] or ["mmd", "hsic", "ksd"]
    words = [word for word in only if word not in TESTS]
    header("Rows", *(name.upper() for name in names))
    for label, each in DEPENDENCE.items():
        if not words or any(word in label for word in words):
            chosen = [(name, dict(zip(TESTS, each, strict=False))[name]) for name in names]
            shares = (p and verdicts(TESTS[name], p, trials, n_resamples=199) for name, p in chosen)
            row(label, *(cell(own) if own else "" for own in shares))


def null_problems(discrepancy, n=1024):
    """Each case, with a sampler of its model. A Gaussian model has no sparse case."""
    if discrepancy in ("mmd", "hsic"):
        draws = (normal, partial(sparse, share=0.02), partial(series, correlation=0.8), by_value)
        problems = [two(draw, n) for draw in draws]
        if discrepancy == "hsic":  # two sorted variables would be dependent
            problems[-1] = lambda rng: (by_value(rng, n), normal(rng, n))
        return [(problem, None) for problem in problems]
    model = standard_score if discrepancy == "ksd" else dkt.Gaussian([0, 0, 0], 1)
    spike = (against(spiked, n, spiked_score), spiked) if discrepancy == "ksd" else None
    chain = against(series, n, model, correlation=0.8)
    independent, ordered = against(normal, n, model), against(by_value, n, model)
    return [(independent, normal), spike, (chain, normal), (ordered, normal)]


def small_design(discrepancy, design):
    """The default of each design, with fewer features or pairs where that only saves time."""
    smaller = {
        "nystrom": dkt.Nystrom({"mmd": 128, "hsic": 32}.get(discrepancy, 64)),
        "fourier": dkt.Fourier(32),
        "diagonal": dkt.Diagonal(32),
    }
    smaller["hybrid"] = dkt.Hybrid(32 if discrepancy == "hsic" else 64)
    return dkt.Thinned(8) if design == "thinned" else smaller.get(design, design)


def combinations(trials, only):
    header("Test", "Design", "Resampling", "Independent", "Sparse", "AR(1) 0.8", "Sorted")
    for (discrepancy, design), rule in RULES.items():
        for resampling in rule.resampling:
            if not set(only) <= {discrepancy, design, resampling}:
                continue
            options = {"design": small_design(discrepancy, design), "resampling": resampling}
            options["n_resamples"] = RESAMPLES if resampling == "wild" else 19
            cells = []
            for case in null_problems(discrepancy, 1024 if resampling == "wild" else 256):
                if case is not None and resampling == "parametric":
                    options["sampler"] = case[1]
                cells.append(
                    case and cell(verdicts(TESTS[discrepancy], case[0], trials, **options))
                )
            row(discrepancy.upper(), design.capitalize(), resampling, *(c or "" for c in cells))


def combining(trials, only):
    header("combine", "normalize", "Independent", "Sparse", "AR(1) 0.8", "Sorted")
    ways = [(method, "auto") for method in ("aggregate", "bisection", "bonferroni")]
    ways += [(m, n) for m in ("mean", "max", "fuse") for n in (False, "rms", "sigma")]
    for method, normalize in ways:
        options = {"design": dkt.Nystrom(24), "combine": method, "normalize": normalize}
        options["n_resamples"] = 499 if method == "bonferroni" else RESAMPLES
        problems = [problem for problem, _ in null_problems("mmd")]
        row(
            method,
            normalize,
            *(cell(verdicts(dkt.mmd_test, p, trials, **options)) for p in problems),
        )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (mmd, dependence, combinations, combining)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only", nargs="*", default=[], help="tests, designs, resamplings or rows")
    args = parser.parse_args()
    tables[args.table](args.trials, args.only)
