"""The error rates, power and speed of ``dkt.locate``.

python -m benchmarks.locate {level,shifts,power,tables,effects,climate,flights,speed,million}
    [--trials N]
"""

import argparse
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from scipy import ndimage, signal, stats

import dkt
from benchmarks.common import header, machine, row
from benchmarks.faults import FAULTS, TABLES, untouched
from benchmarks.real_data import flights_table
from dkt.discrepancies.mmd import MMD
from dkt.engine.driver import Driver
from dkt.engine.problem import Problem
from dkt.options import Options
from dkt.questions.cell_search import Search

SIDE, ROWS = 8, 1024
CELLS = SIDE * SIDE


def field(rng, rows, phi=0.0, smooth=0.0):
    """Rows of a grid with unit variance: AR(1) in time, each cell with its ``phi``, and blurred."""
    noise = rng.standard_normal((rows, SIDE, SIDE), np.float32)
    if smooth:
        noise = ndimage.gaussian_filter(noise, smooth, mode="wrap", axes=(1, 2))
        noise /= noise.std()
    noise, phi = noise.reshape(rows, CELLS), np.broadcast_to(phi, CELLS)
    for value in np.unique(phi[phi > 0]):
        steps = noise[:, phi == value]
        steps[1:] *= np.sqrt(1 - value**2)
        noise[:, phi == value] = signal.lfilter([1], [1, -value], steps, axis=0)
    return noise


def both(draw, m=ROWS, n=ROWS):
    return lambda rng: (draw(rng, m), draw(rng, n))


def sparse(rng, rows):
    return (rng.random((rows, CELLS), np.float32) < 0.01) * field(rng, rows)


def slow_and_noisy(rng, rows, every=1):
    return field(rng, rows) + 0.1 * (np.arange(CELLS) % every == 0) * field(rng, rows, 0.99)


def seasonal(rng, rows):
    return field(rng, rows, 0.5) + np.sin(np.arange(rows) * 2 * np.pi / 365)[:, None]


def stretches(count, **how):
    """AR(1), whose mean varies as that of so many independent rows."""
    return both(partial(field, phi=(ROWS - count) / (ROWS + count), **how))


def long_memory(hurst, rng, rows):
    """Fractional Gaussian noise, by circulant embedding."""
    lags, power = np.arange(rows + 1.0), 2 * hurst
    covariance = ((lags + 1) ** power + np.abs(lags - 1) ** power) / 2 - lags**power
    spectrum = np.fft.rfft(np.append(covariance, covariance[-2:0:-1])).real.clip(0)
    waves = np.sqrt(spectrum)[:, None] * np.fft.rfft(field(rng, 2 * rows), axis=0)
    return np.fft.irfft(waves, axis=0)[:rows]


def panel(rng, rows, stations=50):
    """Slow stations, stored in turn at each time."""
    series = [field(rng, rows // stations, 0.95) for _ in range(stations)]
    return np.stack(series, axis=1).reshape(-1, CELLS)


FEW = np.where(np.arange(CELLS) < 4, np.resize([0.9, 0.98, 0.995, 0.9999], CELLS), 0)
NULLS = {
    "independent": both(field),
    "correlated in space": both(partial(field, smooth=1.5)),
    "30 rows a side": both(field, 30, 30),
    "99% zeros": both(sparse),
    "99% zeros, 100 against 2,000 rows": both(sparse, 100, 2000),
    "log-normal, 100 against 2,000 rows": both(lambda *a: np.exp(field(*a)), 100, 2000),
    **{f"AR(1), {count} stretches": stretches(count) for count in (100, 30, 10, 3)},
    "AR(1), one stretch": stretches(1),
    "correlated in space, 100 stretches": stretches(100, smooth=1.5),
    "correlated in space, 10 stretches": stretches(10, smooth=1.5),
    "random walks": both(lambda *a: field(*a).cumsum(axis=0)),
    "4 cells AR(1) 0.9 to 0.9999": both(partial(field, phi=FEW)),
    "a panel of 50 slow stations": both(panel),
    "a season, and AR(1) 0.5": both(seasonal),
    "both sorted": both(lambda rng, rows: np.sort(field(rng, rows), axis=0)),
    "noise over a faint AR(1) 0.99": both(slow_and_noisy),
    "the same in a tenth of the cells": both(partial(slow_and_noisy, every=10)),
    **{f"long memory, H = {h}": both(partial(long_memory, h)) for h in (0.7, 0.9)},
}


def level(arguments):
    trials = arguments.trials or 200
    print(f"{CELLS} cells, {ROWS:,} rows a side unless stated, {trials} trials, level 0.05.")
    header(
        "Both samples",
        "Any false alarm, max-T",
        "Any, FDR",
        "Cells with p <= 0.05",
        "Inconclusive cells",
        "Any inconclusive",
    )
    for name, draw in NULLS.items():
        if arguments.only in name:
            rates = []
            for seed in range(trials):
                found = dkt.locate(*draw(np.random.default_rng(seed)), n_resamples=199, rng=seed)
                p = found["pvalue"].values
                by_fdr = stats.false_discovery_control(p).min() <= 0.05
                doubt = found["inconclusive"].values.mean()
                rates.append(
                    [found["reject"].values.any(), by_fdr, (p <= 0.05).mean(), doubt, doubt > 0]
                )
            row(name, *(f"{rate:.3f}" for rate in np.mean(rates, axis=0)))


def shifts(arguments):
    """Every cell of y is moved by 1, which is also the tolerance."""
    trials = arguments.trials or 100
    print(f"{CELLS} cells, {ROWS:,} rows a side unless stated, {trials} trials, level 0.05.")
    header("Both samples", "Intervals that cover", "Any cell beyond the tolerance")
    for name, draw in NULLS.items():
        if arguments.only in name:
            rates = []
            for seed in range(trials):
                x, y = draw(np.random.default_rng(seed))
                found = dkt.locate(x, y + 1, tolerance=1, n_resamples=199, rng=seed)
                covers = (found["shift_low"] <= 1) & (found["shift_high"] >= 1)
                rates.append([covers.mean(), found["reject"].any()])
            row(name, *(f"{rate:.3f}" for rate in np.mean(rates, axis=0)))


def two_humps(rng, values):
    return 0.8 * rng.choice([-1, 1], values.shape) + 0.6 * values


def with_gaps(rng, values):
    return np.where(rng.random(values.shape) < 0.02, np.nan, values)


CHANGES = {
    "mean + 0.2": (0.0, lambda _, values: values + 0.2),
    "scale x 1.15": (0.0, lambda _, values: values * 1.15),
    "two humps, same mean and variance": (0.0, two_humps),
    "2% gaps": (0.0, with_gaps),
    "AR(1) 0.5, mean + 0.35": (0.5, lambda _, values: values + 0.35),
    "AR(1) 0.9, mean + 1": (0.9, lambda _, values: values + 1),
}


def power(arguments):
    trials, patch = arguments.trials or 30, np.zeros((SIDE, SIDE), bool)
    patch[2:6, 2:4] = True
    patch = patch.ravel()
    print(f"A patch of 8 in {CELLS} correlated cells, 2,048 rows a side, {trials} trials.")
    header("In the patch", "Found, max-T", "Any false alarm", "Found, FDR", "False share")
    for name, (phi, change) in CHANGES.items():
        rates = []
        for seed in range(trials):
            rng = np.random.default_rng(seed)
            x, y = field(rng, 2048, phi, 1.5), field(rng, 2048, phi, 1.5)
            y[:, patch] = change(rng, y[:, patch])
            found = dkt.locate(x, y, rng=seed)
            strict = found["reject"].values
            loose = stats.false_discovery_control(found["pvalue"].values) <= 0.05
            false_share = loose[~patch].sum() / max(loose.sum(), 1)
            rates.append(
                [strict[patch].mean(), strict[~patch].any(), loose[patch].mean(), false_share]
            )
        row(name, *(f"{rate:.2f}" for rate in np.mean(rates, axis=0)))


def tables(arguments):
    """Rows drawn at random from real tables: 8,000 earlier ones, and 2,000 later."""
    trials, by_name = arguments.trials or 40, {f.name: f for f in FAULTS["held out"]}
    cases = {f"{name}, untouched": (partial(untouched, name), ()) for name in TABLES}
    for name, fault in by_name.items():
        if not fault.where and "another row" not in name:  # else it lies between columns
            cases[name] = fault.draw, fault.edit.columns
    header("Table", *(f"{x}: {what}" for x in ("Rows", "Sketch") for what in ("found", "false")))
    for name, (draw, columns) in cases.items():
        if arguments.only in name:
            rates = []
            for seed in range(trials):
                x, y = draw(np.random.default_rng(seed), 8000)
                for earlier in (x, dkt.sketch(x, rng=seed)):
                    reject = dkt.locate(earlier, y[:2000], rng=seed)["reject"]
                    right = reject["feature"].isin(columns)
                    rates += [reject[right].any(), reject[~right].any()]
            row(name, *(f"{rate:.2f}" for rate in np.reshape(rates, (-1, 4)).mean(axis=0)))


def effects(_):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 2_000_000))
    changes = {
        **{f"mean + {shift} sd": y + shift for shift in (0.02, 0.1, 0.2, 0.5, 1, 2)},
        **{f"scale x {scale}": y * scale for scale in (1.1, 1.5, 2)},
        "2% gaps": with_gaps(rng, y),
    }
    header("Change to a Gaussian column", "effect_size")
    for name, changed in changes.items():
        row(name, f"{dkt.locate(x, changed, rng=0)['effect_size'].item():.2g}")


def climate(arguments):
    """``--air`` is the NCEP air temperature of 2013 and 2014, as in the tutorial of xarray."""
    air = xr.open_dataset(arguments.air).air.load()
    box = (abs(air.lat - 20) <= 5) & (abs(air.lon - 280) <= 10)
    header("Added to 45 of 1,325 cells", "Found", 'With `memory="14D"`')
    for shift in (1, 2, 5, 20, 100):
        x, y = air.sel(time="2013"), air.sel(time="2014") + shift * box
        each = (
            dkt.locate(x, y, paired=True, correction="fdr", memory=m, rng=0) for m in (None, "14D")
        )
        row(f"{shift} K", *(int((found["reject"] & box).sum()) for found in each))


def flights(_):
    table = flights_table()
    january, july = (table[table["month"] == month] for month in (1, 7))
    found = dkt.locate(january, july, exclude="month", rng=0).to_dataframe()
    header("Column", "effect_size", "pvalue_adjusted")
    for name, cell in found.sort_values("effect_size", ascending=False).iterrows():
        row(name, f"{cell['effect_size']:.4f}", f"{cell['pvalue_adjusted']:.3f}")


def write_stores(folder, shape, chunks):
    paths = [Path(folder, name) for name in ("x.zarr", "y.zarr")]
    for seed, path in enumerate(paths):
        store = zarr.create_array(path, shape=shape, chunks=chunks, dtype="f4", overwrite=True)
        values = da.random.default_rng(seed).standard_normal(shape, chunks=chunks, dtype="f4")
        da.store(values, store, lock=False)
    return paths


def dask_mean(paths):
    da.compute(*(da.from_zarr(path).mean(axis=0) for path in paths))


class _SumsOnly(Driver):
    """Drops each task's sums, where a search would go on to resample them."""

    def run(self, work, *arguments, **how):
        def drop(steps, results):
            return [steps.step("drop", lambda _: 0, sums) for sums in results]

        return super().run(work._replace(finish=drop), *arguments, **how)


def the_pass(paths):
    options = Options.of("locate", {"rng": 0})
    Search(Problem.pose(MMD(), *paths, options), _SumsOnly(options)).evidence(draws=1)


STORES = {
    "64 columns": ((2**21, 64), (2**17, 64)),
    "100,000 cells, cut in time": ((5000, 250, 400), (80, 250, 400)),
    "100,000 cells, cut in space": ((5000, 250, 400), (5000, 40, 40)),
}


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def speed(arguments):
    print(machine(), "Two float32 Zarr stores, in chunks of 32 MB. The pass includes the pilot.")
    header("Each store", "Rows", "Dask's mean (s)", "Pass (s)", "Ratio", "Resampling (s)")
    for name, (shape, chunks) in STORES.items():
        if arguments.only in name:
            with tempfile.TemporaryDirectory() as folder:
                paths = write_stores(folder, shape, chunks)
                dkt.locate(*np.eye(64, dtype="f4").reshape(2, 32, 64))  # compiles
                mean, once = seconds(dask_mean, paths), seconds(the_pass, paths)
                rest = max(seconds(dkt.locate, *paths) - once, 0)
            row(name, f"{shape[0]:,}", *(f"{v:.2f}" for v in (mean, once, once / mean, rest)))


def million(_):
    x, y = (
        da.random.default_rng(seed).standard_normal(
            (256, 1000, 1000), chunks=(256, 100, 200), dtype="f4"
        )
        for seed in (0, 1)
    )
    patch = np.zeros((1000, 1000), np.float32)
    patch[500:520, 500:520] = 1
    start = time.perf_counter()
    reject = dkt.locate(x, y + patch, rng=0)["reject"].values.ravel()
    taken, inside = time.perf_counter() - start, patch.ravel() > 0
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    header("Cells", "Rows a side", "Patch found", "False alarms", "Peak memory (GB)", "Time (s)")
    found = f"{reject[inside].sum()} of {inside.sum()}"
    row(f"{reject.size:,}", len(x), found, reject[~inside].sum(), f"{peak:.1f}", f"{taken:.0f}")


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (level, shifts, power, tables, effects, climate, flights, speed, million)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--only", default="", help="run the rows whose name holds this text")
    parser.add_argument("--air", help="the path of the air temperatures, for climate")
    parsed = parser.parse_args()
    parts[parsed.part](parsed)
