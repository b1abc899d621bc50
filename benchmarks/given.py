"""Tests under ``given`` and ``sample_weight``: their level, bias, power and cost.

python -m benchmarks.given level [--rows N] [--trials N] [--only WORD ...]
python -m benchmarks.given bias
python -m benchmarks.given oracle [--trials N]
python -m benchmarks.given rivals [--trials N] [--slow N]     (needs causal-learn)
python -m benchmarks.given cost [--rows N] [--columns N]
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import zarr

import dkt
from benchmarks import given_problems as problems
from benchmarks.common import header, machine, row
from dkt.kernels.splines import Splines, solved


def level(args):
    print(f"False alarms at 0.05, on {args.rows:,} rows, in {args.trials} trials.")
    header("Problem", "Independent noise", "AR(1) noise, 0.8")
    for name, draw in problems.NULLS.items():
        if any(word in name for word in args.only):
            cells = []
            for phi in (0, 0.8):
                tests = (
                    draw(np.random.default_rng([s, args.rows, len(name), phi > 0]), args.rows, phi)
                    for s in range(args.trials)
                )
                pvalues = np.array([test(rng=seed).pvalue for seed, test in enumerate(tests)])
                few = "p = " + ", ".join(f"{p:.2f}" for p in pvalues)
                cells.append(few if args.trials < 5 else f"{np.mean(pvalues <= 0.05):.2f}")
            row(name, *cells)


def _partial_covariance(z):
    """Of the two curves alone, once the test's own regression is taken off them."""
    strata, curves = (
        np.zeros(len(z), np.int32),
        np.column_stack([problems.curve(z, turn) for turn in (0, 1)]),
    )
    splines = Splines.fit(z[:: -(-len(z) // 2**15)], np.zeros(z.shape[1], bool), 1, len(z), True)
    gram, crossed = np.zeros((splines.size,) * 2), 0
    for some, own in splines.in_parts(strata, z):
        own.add_half_gram(np.ones(len(own.places)), gram)
        crossed += own.crossed(curves[some])
    explained = solved(gram + gram.T, crossed)[:, 0] @ crossed[:, 1]
    return (curves[:, 0] @ curves[:, 1] - explained) / len(z)


def bias(args):
    """Without noise, what is left is bias. It is set against the error that unit noise gives."""
    sizes = (2000, 60_000, 2_000_000)
    print("Bias, in standard errors.")
    header("Problem", *(f"{n:,} rows" for n in sizes))
    cells = []
    for n in sizes:
        rng = np.random.default_rng(n)
        parts = (("2001", 900), ("2010-05-14", 530))
        x, y = (
            own.copy(data=cycle) for own, cycle in (problems.series(rng, *p, n, d=1) for p in parts)
        )
        shifts = [dkt.locate(x, y, given="time.month", rng=0)["shift"].item()]
        for d in (1, 2, 3):
            z = rng.normal(size=(n, d)), 0.5 + 1.2 * rng.normal(size=(n, d))
            shifts.append(dkt.locate(*map(problems.curve, z), given=z, rng=0)["shift"].item())
        partials = [_partial_covariance(rng.normal(size=(n, d))) for d in (1, 2, 3)]
        cells.append(
            np.abs([*np.multiply(shifts, np.sqrt(n / 2)), *np.multiply(partials, np.sqrt(n))])
        )
    curved = [f"a curved confounder in {d}" for d in (1, 2, 3)]
    for name, own in zip(
        ["unequal parts of a year", *curved, *(f"HSIC, {c}" for c in curved)],
        np.transpose(cells),
        strict=True,
    ):
        row(name, *(f"{value:.3f}" for value in own))


def oracle(args):
    """The oracle takes the true season off and runs the plain test. Its change is scaled so as to
    stand for fewer rows, since power depends on the change times the root of the rows."""
    print(
        f"Power on 2,000 rows over four years, in {args.trials} trials. The season is ten times "
        "the noise."
    )
    header("Change", "given", "Oracle", "Oracle with rows / 1.3")
    for name, shift, scale in (("mean", 0.125, 0.0), ("spread", 0.0, 0.1)):
        found = []
        for seed in range(args.trials):
            rng = np.random.default_rng([seed, 1])
            (x, a), (y, b) = (
                problems.series(rng, start, 1461, 2000) for start in ("2001", "2010-05-14")
            )
            plain, left = x.values - a, y.values - b
            changed, weaker = (
                left + share * (shift + scale * left) * (np.arange(3) == 0)
                for share in (1, 1.3**-0.5)
            )
            tests = (
                partial(dkt.mmd_test, x, y.copy(data=changed + b), given="time.month"),
                partial(dkt.mmd_test, plain, changed),
                partial(dkt.mmd_test, plain, weaker),
            )
            found.append([test(rng=seed).reject for test in tests])
        row(name, *(f"{power:.2f}" for power in np.mean(found, axis=0)))


SHAPES = (np.positive, np.square, lambda v: v**3, np.tanh, lambda v: np.exp(-np.abs(v)))


def post_nonlinear(rng, d, hidden, caused):
    """As in Zhang et al. (2011) and Strobl et al. (2019). A ``hidden`` cause joins x and y."""
    z, (e, f, shared) = rng.normal(size=(2000, d)), rng.normal(size=(3, 2000))
    g, h = (SHAPES[k] for k in rng.integers(len(SHAPES), size=2))
    common = caused * z.mean(axis=1) + hidden * shared
    return g(common + e), h(common + f), z


def rivals(args):
    from causallearn.utils.cit import CIT

    def rival(method, x, y, z):
        np.random.seed(0)  # noqa: NPY002 (its random features draw from there)
        return CIT(np.column_stack([x, y, z]), method)(0, 1, list(range(2, 2 + z.shape[1])))

    tests = {
        "dkt": lambda x, y, z: dkt.hsic_test(x, y, given=z, rng=0).pvalue,
        "RCIT": partial(rival, "rcit"),
        "KCI": partial(rival, "kci"),
    }
    tests["dkt"](*post_nonlinear(np.random.default_rng(0), 3, 0, 1))
    print(
        f"Share rejected at 0.05 on 2,000 rows, in {args.trials} trials; KCI takes the first "
        f"{args.slow}."
    )
    header("Variables in z", "z causes both", "Hidden cause", "dkt", "RCIT", "dkt, on KCI's", "KCI")
    seconds = {name: [] for name in tests}
    for d, caused, hidden in ((1, 1, 0.5), (3, 1, 0.5), (3, 0, 0.5), (3, 1, 0)):
        found = {name: [] for name in tests}
        for seed in range(args.trials):
            data = post_nonlinear(np.random.default_rng([seed, d, caused]), d, hidden, caused)
            for name in list(tests)[: 2 + (seed < args.slow and hidden > 0)]:
                start = time.process_time()
                found[name].append(tests[name](*data) <= 0.05)
                seconds[name].append(time.process_time() - start)
        shares = found["dkt"], found["RCIT"], found["dkt"][: len(found["KCI"])], found["KCI"]
        row(
            d,
            "yes" if caused else "no",
            hidden,
            *(f"{np.mean(own):.2f}" if own else "" for own in shares),
        )
    print(
        "Seconds of processor time:",
        {n: round(float(np.mean(s)), 3) for n, s in seconds.items() if s},
    )


def cost(args):
    rng, n = np.random.default_rng(0), args.rows
    with tempfile.TemporaryDirectory() as folder:

        def stored(name, values):
            path = str(Path(folder, f"{name}.zarr"))
            zarr.create_array(path, data=values, chunks=(2**16, *values.shape[1:]))
            return path

        def rows(name, columns, usual):
            return stored(
                name, rng.standard_normal((n, columns), np.float32) + usual[:, None].astype("f4")
            )

        strata, z = rng.integers(12, size=(2, n), dtype=np.int8), rng.normal(size=(n, 3))
        x, y = (rows(name, args.columns, own) for name, own in zip("xy", strata, strict=True))
        u, v = (rows(name, 8, np.sin(z[:, 0]) + strata[0]) for name in "uv")
        s, t, z1, z3 = map(stored, ("s", "t", "z1", "z3"), (*strata, z[:, 0].copy(), z))
        print(f"{machine()} {n:,} rows from Zarr. Each figure is a ratio to the plain test.")
        header("Test", "Given", "Processor time", "Wall clock")
        for name, test, inputs, givens in (
            (f"MMD, {args.columns} columns", dkt.mmd_test, (x, y), {"12 strata": (s, t)}),
            (
                "HSIC, 8 columns each",
                dkt.hsic_test,
                (u, v),
                {"12 strata": s, "1 number": z1, "3 numbers": z3},
            ),
        ):
            times = np.empty((args.trials + 1, len(givens) + 1, 2))
            for own in times:
                for spent, given in zip(own, (None, *givens.values()), strict=True):
                    start = np.array([time.process_time(), time.perf_counter()])
                    test(*inputs, given=given, rng=0)
                    spent[:] = np.array([time.process_time(), time.perf_counter()]) - start
            plain, *others = np.median(times[1:], axis=0)
            for given, own in zip(givens, others, strict=True):
                row(name, given, *(f"{ratio:.2f}" for ratio in own / plain))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parts = parser.add_subparsers(required=True)
    for part, defaults in (
        (level, {"rows": 2000, "trials": 100}),
        (bias, {}),
        (oracle, {"trials": 100}),
        (rivals, {"trials": 60, "slow": 8}),
        (cost, {"rows": 2_000_000, "columns": 64, "trials": 3}),
    ):
        own = parts.add_parser(part.__name__)
        own.set_defaults(run=part)
        own.add_argument("--only", nargs="+", default=[""])
        for name, value in defaults.items():
            own.add_argument(f"--{name}", type=int, default=value)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
