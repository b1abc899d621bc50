"""Measure `check`, `scan` and the monitor by periods.

python -m benchmarks.periods TABLE [--trials N]

TABLE is flights, weather, level, covariate, ensemble, scan, nile, monitor, speed or memory. The
first two use `benchmarks.daily_bugs`, with bugs on one day in --every. For ensemble, --folder holds
PyCECT's example for MPAS (NCAR, Apache-2.0). scan and nile need ruptures; nile, statsmodels too.
"""

import argparse
import resource
import tempfile
import time
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from scipy.signal import lfilter

import dkt
from benchmarks.common import header, row
from benchmarks.daily_bugs import FIRST, REFERENCE, cases, days
from dkt.questions.periods.hiding import concealed
from dkt.questions.sketches.api import PeriodSketch


def daily(name, given):
    """The reference takes in every untouched day. Its features are fitted anew when it says so."""
    every, alarms, named, fits = days(name), defaultdict(list), defaultdict(list), 0
    reference = None
    for day in range(FIRST, len(every)):
        if reference is None or "afresh" in repr(reference):
            reference = dkt.sketch(pd.concat(every[day - REFERENCE : day]), by="date", rng=day)
            fits += 1
        reference = PeriodSketch(concealed(reference._history))  # as a save would leave it
        for label, blamed, rows in cases(name, day):
            result = dkt.check(reference, rows, alpha=0.01)
            said = {c for f in result.findings for c in f.columns or ["rows"]}
            alarms[label].append(result.reject)
            named[label].append(bool(said & {*blamed}))
            if (day - FIRST) % given.every:
                break
        reference = (reference + dkt.sketch(every[day], like=reference)).last(REFERENCE)
    header(f"{name}, fitted {fits} times", "Days", "Alarms", "With a right column")
    for label, own in alarms.items():
        row(label, len(own), f"{np.mean(own):.3f}", f"{np.mean(named[label]):.3f}")
    bugs = [np.concatenate([*each.values()][1:]) for each in (alarms, named)]
    row("all bugs", len(bugs[0]), *(f"{each.mean():.3f}" for each in bugs))


def made_up(rng, count, size, slow=0.0, swing=0.3, tails=np.inf):
    """Periods of unequal size, each with its own level and mix. Two columns go together."""
    draws = (
        rng.normal(size=(count + 100, 3))
        if np.isinf(tails)
        else rng.standard_t(tails, (count + 100, 3))
    )
    levels = swing * lfilter([np.sqrt(1 - slow**2) or 0.2], [1, -slow], draws, axis=0)[100:]
    period = np.repeat(np.arange(count), 1 + rng.poisson(size - 1, count))
    a, b, c = (rng.normal(size=(len(period), 3)) + levels[period]).T
    shop = np.array([*"ABCD"])[np.digitize(c, [-1, 0, 1])]
    price = np.round(rng.normal(size=count) * swing, 2)[period]
    columns = {"a": a, "b": a + b / 2, "amount": np.exp(b).round(1), "shop": shop, "price": price}
    return pd.DataFrame(columns | {"period": period})


def level(given):
    header("Periods of", "New", "Trials", "Alarms at 0.05", "At 0.25")
    for label, size, new, tails in [
        ("1 row", 1, 1, np.inf),
        ("1 row", 1, 3, np.inf),
        ("60 rows", 60, 1, np.inf),
        ("60 rows, with heavy-tailed swings", 60, 1, 2),
    ]:
        pvalues = []
        for seed in range(given.trials):
            rows = made_up(np.random.default_rng(seed), 39 + new, size, tails=tails)
            reference = dkt.sketch(rows[rows.period < 39], by="period", rng=seed)
            pvalues.append(dkt.check(reference, rows[rows.period >= 39]).pvalue)
        row(
            label,
            new,
            given.trials,
            *(f"{np.mean(np.array(pvalues) <= a):.3f}" for a in (0.05, 0.25)),
        )


def covariate(given):
    """Two columns follow a number, which moves today by far more than it ever has."""

    def rows(rng, periods, size, move=0.0, shift=0.0):
        z = rng.normal(size=(len(periods), size)) + rng.normal(move, 0.1, (len(periods), 1))
        a, b = np.array([3 * z.ravel() + shift, 2 * np.sin(z.ravel())]) + rng.normal(
            size=(2, z.size)
        )
        return pd.DataFrame({"period": np.repeat(periods, size), "z": z.ravel(), "a": a, "b": b})

    header("Rows in a period", "Alarms at 0.05", "z moves by 0.7", "And a by 8 standard errors")
    for size in (100, 2000):
        found = []
        for seed in range(given.trials):
            if seed % 5 == 0:
                rng = np.random.default_rng([seed, size])
                reference = dkt.sketch(rows(rng, range(59), size), by="period", given="z", rng=seed)
            todays = (rows(rng, [59], size, *how) for how in ((), (0.7,), (0.7, 8 / size**0.5)))
            found.append([dkt.check(reference, today).reject for today in todays])
        row(size, *(f"{share:.2f}" for share in np.mean(found, axis=0)))


def ensemble(given):
    def runs(file, name):
        with warnings.catch_warnings(action="ignore"), xr.open_dataset(given.folder / file) as data:
            return xr.DataArray(data[name].values.T, dims=("member", "variable"))

    reference = dkt.sketch(runs("ensemble.nc", "global_mean"), by="member", rng=0)
    header("Three runs against 200", "Triples", "Fail at 0.01")
    for file in ("example_bug.nc", "example_bug_fixed.nc"):
        new, rng = runs(file, "gm"), np.random.default_rng(0)
        triples = (new[rng.choice(len(new), 3, replace=False)] for _ in range(given.trials))
        failed = [dkt.check(reference, three, alpha=0.01).reject for three in triples]
        row(file, len(failed), f"{np.mean(failed):.3f}")


def pelt(means):
    """ruptures' PELT on standardised means, with the BIC's penalty. Noise is from differences."""
    import ruptures

    noise = np.median(np.abs(np.diff(means, axis=0)), axis=0) / 0.954
    penalty = (means.shape[1] + 1) * np.log(len(means))
    return np.array(
        ruptures.KernelCPD("linear", min_size=1).fit(means / noise).predict(pen=penalty)[:-1]
    )


def scan(given):
    header(
        "200 periods of 100 rows",
        "False alarms",
        "Odd placed",
        "Change placed",
        "ruptures: false alarms",
        "odd",
        "change",
    )
    for label, how in {
        "no swings": {"swing": 0.0},
        "independent swings": {},
        "heavy-tailed swings": {"tails": 3},
        "AR(1), 0.9": {"slow": 0.9},
        "a random walk": {"slow": 1.0},
        "AR(1), 0.9, with heavy tails": {"slow": 0.9, "tails": 3},
    }.items():
        found = []
        for seed in range(given.trials):
            rows = made_up(rng := np.random.default_rng(seed), 200, 100, **how)
            odd, start = rng.choice(np.arange(20, 180, 8), 2, replace=False)
            bad = rows.assign(
                a=rows.a + 1.5 * (rows.period >= start),
                amount=rows.amount.where(rows.period != odd, rows.amount * 100),
            )
            plain, planted = (dkt.scan(each, by="period", rng=seed) for each in (rows, bad))
            theirs = [
                pelt(each.drop(columns=["shop", "price"]).groupby("period").mean().values)
                for each in (rows, bad)
            ]
            near = [
                (abs(np.flatnonzero(planted[k]) - at) <= 2).any()
                for k, at in (("odd", odd), ("change", start))
            ]
            rival = [(abs(theirs[1] - at) <= 2).any() for at in (odd, start)]
            found.append([plain.verdict == "difference", *near, len(theirs[0]) > 0, *rival])
        row(label, *(f"{share:.2f}" for share in np.mean(found, axis=0)))


def nile(_):
    from statsmodels.datasets import nile

    flows = nile.load_pandas().data
    found = dkt.scan(flows, by="year", rng=0)
    header("The Nile", "Changes", "p-value")
    row("scan", found.period[found.change].values, f"{found.pvalue_adjusted.min():.2g}")
    row("ruptures", flows.year.values[pelt(flows[["volume"]].values)].astype(int), "")


def monitor(given):
    def wait(reference, batches):
        watcher = dkt.Monitor(reference)
        return next(
            (at + 1 for at, rows in enumerate(batches) if watcher.update(rows).alarm), np.inf
        )

    header("After 90 periods", "Alarms within 60", "Median periods to the alarm")
    for shift in (0, 0.5, 1, 30):
        waits = []
        for seed in range(given.trials):
            rows = made_up(np.random.default_rng(seed), 150, 60)
            later = rows[rows.period >= 90].assign(
                a=lambda r, by=shift: r.a + by, b=lambda r, by=shift: r.b + by
            )
            reference = dkt.sketch(rows[rows.period < 90], by="period", rng=seed)
            waits.append(wait(reference, (own for _, own in later.groupby("period"))))
        row(
            f"two means shift by {shift / 0.3:.1f} swings",
            f"{np.isfinite(waits).sum()} of {len(waits)}",
            np.median(waits),
        )
    every = days("flights")
    reference = dkt.sketch(pd.concat(every[:90]), by="date", rng=0)
    zeros = dict.fromkeys(every[0].select_dtypes("number"), 0.0)
    row(
        "flights, every number 0",
        "",
        wait(reference, (day.assign(**zeros) for day in every[90:150])),
    )
    row("flights, untouched", "", wait(reference, every[90:150]))


def _cpu(*functions):
    """The least processor time of each, warm, as they take turns."""
    times = np.empty((3, len(functions)))
    for turn, at in np.ndindex(times.shape):
        start = time.process_time()
        functions[at]()
        times[turn, at] = time.process_time() - start
    return times[1:].min(axis=0)


def speed(given):
    every, rng = days("flights"), np.random.default_rng(0)
    header("Input", "Default test, s", "sketch", "scan")
    with tempfile.TemporaryDirectory() as folder:
        pd.concat([day for day in every for _ in range(12)]).to_parquet(
            flights := f"{folder}/f.parquet", index=False, row_group_size=2**17
        )
        zarr.create_array(
            store := f"{folder}/x.zarr",
            data=rng.standard_normal((2**22, 32), np.float32),
            chunks=(2**16, 32),
        )
        for label, path, by in [
            ("Zarr, 4.2M x 32, 200 periods", store, 2**22 // 200 + 1),
            ("Zarr, 4.2M x 32, 20 periods", store, 2**22 // 20 + 1),
            ("Parquet, the flights 12 times, 365 days", flights, "date"),
        ]:
            test, *own = _cpu(
                lambda path=path: dkt.mmd_test(path, path, rng=0),
                lambda path=path, by=by: dkt.sketch(path, by=by, rng=0),
                lambda path=path, by=by: dkt.scan(path, by=by, rng=0),
            )
            row(label, f"{test / 2:.2f}", *(f"x{2 * each / test:.2f}" for each in own))
        dkt.sketch(pd.concat(every[:99]), by="date", rng=0).save(
            saved := f"{folder}/reference.zarr"
        )
        every[110].to_parquet(today := f"{folder}/today.parquet")
        print(f"\nA day against a saved sketch: {_cpu(lambda: dkt.check(saved, today))[0]:.2f} s")


def memory(given):
    """Run it with more rows to see that only the periods count."""
    import dask.array as da

    hours = da.random.default_rng(0).integers(3 * 8760, size=given.rows, chunks=2**18)
    values = da.random.default_rng(1).normal(size=(given.rows, 8), chunks=(2**18, 8))
    data = xr.Dataset({"v": (("row", "column"), values), "hour": ("row", hours)})
    found = dkt.scan(data, by="hour", dim="row", rng=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(
        f"{given.rows:,} shuffled rows in {found.sizes['period']:,} periods: {peak} MB; "
        f"{found.verdict}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--every", type=int, default=8)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--folder", type=Path)
    given = parser.parse_args()
    tables = {
        each.__name__: each
        for each in (level, covariate, ensemble, scan, nile, monitor, speed, memory)
    }
    tables[given.table](given) if given.table in tables else daily(given.table, given)


if __name__ == "__main__":
    main()
