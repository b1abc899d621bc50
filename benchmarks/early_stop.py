"""Measure early_stop=True: its speed, its level, its power, and its claims under a tolerance.

python -m benchmarks.early_stop speed [--gigabytes 2] [--megabytes 4] [--folder DIR]
python -m benchmarks.early_stop level [--trials 200] [--test mmd] [--only NAME ...]
python -m benchmarks.early_stop power [--trials 200]
python -m benchmarks.early_stop tolerance [--trials 200]

The simulations use arrays in memory, of which 48 rows are drawn as a chunk would be.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from scipy.signal import lfilter

import dkt
from benchmarks.common import header, machine, median_times, row
from dkt import datasets

CHUNK, CHUNKS, WIDTH = 48, 128, 3
ROWS = CHUNK * CHUNKS
PLACES = np.arange(ROWS)[:, None] / ROWS


def noise(rng):
    return rng.standard_normal((ROWS, WIDTH))


def autoregressive(memory, rng):
    keep = np.exp(-1 / memory)
    start = keep * rng.standard_normal((1, WIDTH))
    return lfilter([np.sqrt(1 - keep**2)], [1, -keep], noise(rng), axis=0, zi=start)[0]


def by_chunk(rng, share=1.0, size=1.0):
    means = size * rng.standard_normal((CHUNKS, WIDTH)) * (rng.random((CHUNKS, 1)) < share)
    return noise(rng) + means.repeat(CHUNK, axis=0)


def walking(rng, columns=WIDTH):
    rows = noise(rng)
    rows[:, :columns] = rows[:, :columns].cumsum(axis=0)
    return rows


def ordered(rng):
    rows = noise(rng)
    return rows[rows[:, 0].argsort()]


NULLS = {
    "independent": (noise, {}),
    "sorted": (ordered, {}),
    "sorted, order='independent'": (ordered, {"order": "independent"}),
    "AR(1), 1 chunk": (partial(autoregressive, CHUNK), {}),
    "AR(1), 8 chunks": (partial(autoregressive, 8 * CHUNK), {}),
    "AR(1), 32 chunks": (partial(autoregressive, 32 * CHUNK), {}),
    "random walks": (walking, {}),
    "one random walk": (partial(walking, columns=1), {}),
    "trend": (lambda rng: noise(rng) + 3 * PLACES, {}),
    "season": (lambda rng: noise(rng) + 2 * np.sin(2 * np.pi * 16 * PLACES), {}),
    "chunks differ": (by_chunk, {}),
    "1 chunk in 10 is far off": (partial(by_chunk, share=0.1, size=5), {}),
}
# Two variables that share an order are dependent, and few of these rows are standard normal.
NULLS_FOR = {
    "mmd": [*NULLS],
    "hsic": [name for name in NULLS if name not in ("sorted, order='independent'", "season")],
    "ksd": [name for name in NULLS if name.startswith(("independent", "sorted", "AR"))],
}


def store(folder, name, gigabytes, megabytes, seed, shift=0.0):
    path = Path(folder) / f"{name}-{gigabytes}-{megabytes}.zarr"
    if not path.exists():
        rows = datasets.gaussian(int(gigabytes * 1e9 / 256), 64, rng=seed, chunks=megabytes << 12)
        (rows + np.float32(shift) * (np.arange(64) == 3)).to_zarr(path)
    return str(path)


def speed(folder, gigabytes, megabytes):
    x, y = (
        store(folder, "x", gigabytes, megabytes, 0),
        store(folder, "y", gigabytes, megabytes, 1, 0.1),
    )
    seeds, found = iter(range(1000)), []

    def mean():
        dask.compute(*(da.from_zarr(path).mean(axis=0) for path in (x, y)))

    def tests(count=3):
        found.extend(dkt.mmd_test(x, y, early_stop=True, rng=next(seeds)) for _ in range(count))

    alike = partial(dkt.mmd_test, x, x, rng=0)
    times = median_times(mean, tests, partial(alike, early_stop=True), alike, repeats=2)
    theirs, ours, to_the_end, full = np.divide(times, [1, 3, 1, 1])
    read = np.mean([sum(r.n_used) / sum(r.n_rows) for r in found])
    print(machine())
    header("Dask's mean, s", "early_stop, s", "Times as fast", "Rows read", "To the end / full")
    ratios = f"{theirs / ours:.1f}", f"{read:.1%}", f"{to_the_end / full:.2f}"
    row(f"{theirs:.2f}", f"{ours:.3f}", *ratios)


def trials_of(run, trials):
    """The results with early_stop, and the full test's p-values on the same data and seeds."""
    found = [run(seed, early_stop=True) for seed in range(trials)]
    full = [
        run(seed).pvalue if r.stopped_early else r.pvalue * r.alpha_share
        for seed, r in enumerate(found)
    ]
    return found, np.array(full).round(9)


def under_null(test, draw, options, seed, **more):
    rng = np.random.default_rng([seed, 1])
    if test == "ksd":
        return dkt.ksd_test(draw(rng), np.negative, rng=seed, **options, **more)
    return getattr(dkt, f"{test}_test")(draw(rng), draw(rng), rng=seed, **options, **more)


def shares(*flags):
    return [f"{np.mean(own):.3f}" for own in flags]


def level(trials, test, only):
    header("Rows", "Stopped early", "p ≤ 0.02", "p ≤ 0.05", "Full test, p ≤ 0.05")
    for name in NULLS_FOR[test]:
        if not only or any(name.startswith(word) for word in only):
            found, full = trials_of(partial(under_null, test, *NULLS[name]), trials)
            pvalues, early = np.array([(r.pvalue, r.stopped_early) for r in found]).T
            row(name, *shares(early, pvalues <= 0.02, pvalues <= 0.05, full <= 0.05))


def shifted(shift, seed, **options):
    rng = np.random.default_rng([seed, 2])
    return dkt.mmd_test(noise(rng), noise(rng) + shift * np.eye(WIDTH)[0], rng=seed, **options)


def power(trials, only):
    header("Shift", "Full test", "early_stop", "Rows read", "Names an unchanged column")
    for shift in map(float, only or (0.05, 0.07, 0.3, 0.6, 1.2)):
        found, full = trials_of(partial(shifted, shift), trials)
        read = [sum(r.n_used) / sum(r.n_rows) for r in found]
        wrong = [any(f.kind != "joint" and 0 not in f.columns for f in r.findings) for r in found]
        row(shift, *shares(full <= 0.05, [r.reject for r in found], read, wrong))


def spoilt(share, shift, seed, **options):
    """Of one column with unit scale. Some share of y's chunks hold a far-off default value."""
    rng = np.random.default_rng([seed, 3])
    x, y = rng.standard_normal((2, CHUNKS, CHUNK))
    y += shift
    y[rng.permutation(CHUNKS)[: round(share * CHUNKS)]] = 10
    return dkt.mmd_test(x.ravel(), y.ravel(), scales=1, rng=seed, **options)


def tolerance(trials, only, limit=0.02):
    header("y", "True size", "Early, within", "Early, beyond", "Beyond, in all", "Rows read")
    own = 3**-0.5  # the kernel's mean between two rows of x
    edge = np.sqrt(-6 * np.log1p(-limit / (2 * own)))
    cases = {
        "alike": (0, 0),
        "shifted, at the tolerance": (0, edge),
        "shifted far": (0, 1),
        "3% of chunks bad": (4 / CHUNKS, 0),
        "12% of chunks bad": (15 / CHUNKS, 0),
    }
    for name, (share, shift) in cases.items():
        if only and not any(name.startswith(word) for word in only):
            continue
        found = [spoilt(share, shift, s, tolerance=limit, early_stop=True) for s in range(trials)]
        size = share**2 * (1 + own) + 2 * own * -np.expm1(-(shift**2) / 6)
        early, beyond = np.array([(r.stopped_early, r.reject) for r in found]).T
        read = [sum(r.n_used) / sum(r.n_rows) for r in found]
        row(name, f"{size:.4f}", *shares(early & ~beyond, early & beyond, beyond, read))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "level", "power", "tolerance"])
    parser.add_argument("--gigabytes", type=float, default=2.0, help="of each store")
    parser.add_argument("--megabytes", type=int, default=4, help="of each chunk")
    parser.add_argument("--folder", help="keep the stores here, for the next run")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--test", choices=["mmd", "hsic", "ksd"], default="mmd")
    parser.add_argument("--only", nargs="+", help="the rows whose names start so")
    args = parser.parse_args()
    if args.what == "speed":
        with tempfile.TemporaryDirectory() as scratch:
            speed(args.folder or scratch, args.gigabytes, args.megabytes)
    elif args.what == "level":
        level(args.trials, args.test, args.only)
    else:
        {"power": power, "tolerance": tolerance}[args.what](args.trials, args.only)
