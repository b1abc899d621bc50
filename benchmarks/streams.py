"""Sketches, checkpoints and the monitor: level, power, size, rereads, delay and memory.

Run one table at a time, as in ``python -m benchmarks.streams level --trials 200``.
"""

import argparse
import itertools
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import dkt
from benchmarks.common import header, machine, median_times, row
from tests.killing import killed_and_resumed, write_stores


def normal(rng, n, d=3):
    return rng.standard_normal((n, d))


def ar1(rho, d=3):
    def draw(rng, n):
        noise = np.sqrt(1 - rho**2) * normal(rng, n, d)
        return lfilter([1], [1, -rho], noise, axis=0, zi=rho * normal(rng, 1, d))[0]

    return draw


def sparse(rng, n):
    return normal(rng, n) * (rng.random((n, 3)) < 0.01)


def level(trials):
    cases = [
        ("independent", normal, 2000, 2000),
        ("AR(1), 0.5", ar1(0.5), 4000, 4000),
        ("AR(1), 0.9", ar1(0.9), 8000, 4000),
        ("99% zeros", sparse, 20_000, 100),
        ("99% zeros", sparse, 2000, 2000),
    ]
    header("Rows", "Sketched", "Batch", "False alarms")
    for name, draw, m, n in cases:
        rng, found = np.random.default_rng(1), []
        for seed in range(trials):
            reference = dkt.sketch(draw(rng, m), rng=seed)
            found.append(dkt.mmd_test(reference, draw(rng, n), rng=seed).reject)
        row(name, f"{m:,}", f"{n:,}", f"{np.mean(found):.3f}")


def _shifted(rng, n, changed):
    return normal(rng, n, 16) + changed * 0.11 * np.eye(16)[0]


def _scaled(rng, n, changed):
    return normal(rng, n, 4) * (1 + changed * 0.07 * np.eye(4)[0])


def _clustered(rng, n, changed):
    centres = 10 * np.random.default_rng(0).standard_normal((12, 4))
    return centres[rng.integers(12, size=n)] + normal(rng, n, 4) * (1 + changed * 0.045)


def _labelled(rng, n, changed):
    return np.column_stack(
        [rng.random((n, 3)) < [0.5, 0.2, 0.05 + changed * 0.02], normal(rng, n, 1)]
    )


def rejects(x, y, seed):
    return dkt.mmd_test(x, y, rng=seed).reject


def power(trials, rows=4000):
    cases = {
        "mean +0.11 in 1 of 16 columns": _shifted,
        "scale x1.07 in 1 of 4 columns": _scaled,
        "12 far clusters, each 4.5% wider": _clustered,
        "a flag's rate from 5% to 7%": _labelled,
    }
    header("Difference", "Direct test", "Against a sketch", "Standard error of the gap")
    for name, draw in cases.items():
        rng, found = np.random.default_rng(2), []
        for seed in range(trials):
            x, y = draw(rng, rows, False), draw(rng, rows, True)
            found.append([rejects(s, y, seed) for s in (x, dkt.sketch(x, rng=seed))])
        error = np.diff(np.array(found, float)).std() / np.sqrt(trials)
        row(name, *(f"{value:.2f}" for value in (*np.mean(found, axis=0), error)))


def saved(trials):
    """Sizes at which a default save merges runs the most, and adds noise."""
    cases = [
        ("no change", partial(normal, d=4), partial(normal, d=4), 500),
        ("no change; AR(1), 0.9", ar1(0.9, 4), ar1(0.9, 4), 4000),
        (
            "mean +0.2, 1 column",
            partial(normal, d=1),
            lambda rng, n: normal(rng, n, d=1) + 0.2,
            500,
        ),
        ("scale x1.07 in 1 of 4 columns", partial(normal, d=4), partial(_scaled, changed=1), 4000),
    ]
    header("Rows", "A side", "Direct test", "Exact sketch", "Saved sketch")
    for name, old, new, n in cases:
        rng, found = np.random.default_rng(7), []
        for seed in range(trials):
            x = old(rng, n)
            with tempfile.TemporaryDirectory() as folder:
                (exact := dkt.sketch(x, rng=seed)).save(folder)
                sides = (x, exact, dkt.load(folder))
            for y in (new(rng, n) for _ in range(4)):
                found.append([rejects(s, y, seed) for s in sides])
        row(name, f"{n:,}", *(f"{value:.2f}" for value in np.mean(found, axis=0)))


def size(trials, rows=100_000_000):
    """The rows are one block, repeated, since drawing them all would take longer than the pass."""
    import dask.array as da

    rng = np.random.default_rng(3)
    block = rng.standard_normal((125_000, 64), np.float32)
    data = da.concatenate([da.from_array(block, -1)] * (rows // len(block)))
    start = time.perf_counter()
    reference = dkt.sketch(data, rng=0)
    built = time.perf_counter() - start
    other = dkt.sketch(rng.standard_normal(block.shape, np.float32), like=reference)
    with tempfile.TemporaryDirectory() as folder:
        reference.save(folder)
        stored = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
        compare, load = median_times(
            lambda: dkt.mmd_test(reference, other, rng=0), lambda: dkt.load(folder), repeats=5
        )
    header("Rows, d=64", "To build", "On disk", "To load", "To compare two")
    seconds = [f"{load:.3f} s", f"{compare:.3f} s"]
    row(f"{reference.n_rows:,}", f"{built:.0f} s", f"{stored / 1e6:.1f} MB", *seconds)


def kills(trials):
    header("Killed", "Read before", "Read again", "Same p-value")
    with tempfile.TemporaryDirectory() as folder:
        for kill in killed_and_resumed(write_stores(Path(folder)), trials):
            row(
                kill.moment, f"{kill.before:.1%}", f"{kill.again:.1%}", "yes" if kill.same else "NO"
            )


def alarms(trials, batches=1000, length=32):
    cases = [
        ("independent", normal, 500),
        ("independent", normal, 5000),
        ("99% zeros", sparse, 5000),
        ("AR(1), 0.3", ar1(0.3), 5000),
        ("AR(1), 0.6", ar1(0.6), 5000),
        ("AR(1), 0.9", ar1(0.9), 5000),
        ("AR(1), 0.99", ar1(0.99), 20_000),
    ]
    header("Rows", "Reference", "Refused", "Alarms at 0.05", "At 0.01")
    for name, draw, m in cases:
        rng, pvalues = np.random.default_rng(4), []
        for seed in range(trials):
            rows = draw(rng, m + batches * length)
            try:
                monitor = dkt.Monitor(dkt.sketch(rows[:m], rng=seed))
            except dkt.InputError:
                continue
            # Every window is judged wherever batches end, so one update does for them all.
            pvalues.append(monitor.update(rows[m:]).pvalue)
        counts = [f"{np.sum(np.less_equal(pvalues, a))} of {len(pvalues)}" for a in (0.05, 0.01)]
        row(name, f"{m:,}", trials - len(pvalues), *counts)


def _bonferroni(reference, batch, seed):
    """One of 1,000 tests that share alpha = 0.05. Most need not go on to 19,999 resamples."""
    return all(
        dkt.mmd_test(reference, batch, alpha=1 / count, n_resamples=count - 1, rng=seed).reject
        for count in (200, 20_000)
    )


def delay(trials, before=200, length=64, most=40):
    header("Shift in 1 of 4 columns", "Monitor", "Error of its change time", "Test each batch",
           "Test all rows so far")  # fmt: skip
    for shift in (0.25, 0.5, 1.0):
        rng, found = np.random.default_rng(5), []
        for seed in range(trials):
            reference = dkt.sketch(normal(rng, 10_000, 4), rng=seed)
            rows, change = normal(rng, (before + 500) * length, 4), before * length
            rows[change:, 0] += shift
            status = dkt.Monitor(reference, alpha=0.05).update(rows)
            ends = range(change + length, change + (most + 1) * length, length)
            waits = [
                next((i + 1 for i, end in enumerate(ends)
                      if _bonferroni(reference, rows[max(end - span, 0) : end], seed)), np.inf)
                for span in (length, len(rows))
            ]  # fmt: skip
            wait = (status.alarm_row - change) // length + 1 if status.alarm else np.inf
            miss = abs(status.change_row - change) / length if status.alarm else np.inf
            found.append([wait, miss, *waits])
        medians = np.median(found, axis=0)
        row(shift, *(f"{m:.1f}" if np.isfinite(m) else f"over {most}" for m in medians))


def memory(trials, batches=100_000):
    rng = np.random.default_rng(6)
    monitor = dkt.Monitor(dkt.sketch(normal(rng, 5000), rng=0))
    marks = [batches // 100, batches // 10, batches]
    header("Batches of 8 rows", "Resident memory", "Alarm")
    for first, last in itertools.pairwise([0, *marks]):
        for _ in range(first, last):
            status = monitor.update(normal(rng, 8))
        row(f"{last:,}", f"{_resident() / 1e6:.1f} MB", "yes" if status.alarm else "no")


def _resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


TABLES = {
    table.__name__: table for table in (level, power, saved, size, kills, alarms, delay, memory)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--rows", type=int, help="for power, saved and size")
    given = parser.parse_args()
    print(machine())
    TABLES[given.table](given.trials, **({"rows": given.rows} if given.rows else {}))
