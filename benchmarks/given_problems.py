"""Problems in which something dull explains the data. Each gives a test that is ready to run."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

import dkt


def noise(rng, n, d=1, phi=0.0):
    """Of unit variance, and AR(1) along the rows."""
    steps = rng.normal(size=(n + 200, d))
    return lfilter([np.sqrt(1 - phi**2)], [1, -phi], steps, axis=0)[200:]


def mix(rng, n, phi=0.0, shift=0.0):
    """Six kinds of order differ in mean, spread and shape. Their shares turn about."""
    shares, samples, kinds = np.array([0.4, 0.25, 0.15, 0.1, 0.07, 0.03]), [], []
    for own in (shares, shares[::-1]):
        kinds.append(kind := rng.choice(6, n, p=own))
        rows = noise(rng, n, 3, phi) * (0.5 + kind[:, None] / 3) + 2 * np.sin(kind)[:, None]
        rows[:, 2] = np.exp(rows[:, 2] / 3)
        samples.append(rows)
    samples[1][:, 0] += shift * (kinds[1] == 3)
    return partial(dkt.mmd_test, *samples, given=kinds)


def sparse_mix(rng, n, phi=0.0):
    """Each of eight shops sells its own sixty goods, most seldom. Their shares turn about."""
    shares, goods, tables = 0.6 ** np.arange(8), 1 / np.arange(1, 61), []
    for own in (shares, shares[::-1]):
        shop, (e, f) = rng.choice(8, n, p=own / own.sum()), noise(rng, n, 2, phi).T
        good = 100 * shop + rng.choice(60, n, p=goods / goods.sum())
        refund = np.where(e > 1.2 + shop / 6, np.exp(f), 0)
        wait = np.where(rng.random(n) < 0.02 * (shop % 2), np.nan, np.round(f + shop))
        columns = {"shop": shop, "good": np.char.add("g", good.astype(str))}
        tables.append(pd.DataFrame({**columns, "refund": refund, "wait": wait}))
    return partial(dkt.mmd_test, *tables, given="shop")


def season(times, height):
    """It has a standard deviation of ``height``, is no plain wave, and follows the calendar."""
    year = times.astype("M8[Y]")
    angle = 2 * np.pi * ((times - year) / ((year + 1).astype("M8[s]") - year))
    return height * (np.sin(angle) + 0.3 * np.cos(2 * angle)) / np.sqrt(0.545)


def series(rng, start, days, n, phi=0.0, height=10.0, d=3):
    """With the season that was added."""
    times = np.datetime64(start, "s") + (np.arange(n) * (days * 86_400 / n)).astype("m8[s]")
    cycle = season(times, height)[:, None]
    return xr.DataArray(cycle + noise(rng, n, d, phi), {"time": times}, ("time", "cell")), cycle


def years(rng, n, phi=0.0, given="time.month", days=(900, 530)):
    """Two and a half years from January, against one and a half from the middle of May."""
    x, y = (series(rng, *own, n, phi)[0] for own in zip(("2001", "2010-05-14"), days, strict=True))
    return partial(dkt.mmd_test, x, y, given=given)


def curve(z, turn=0):
    """Two smooth functions of one to three variables, neither a sum of functions of one."""
    weights = np.array([1.0, -0.6, 0.8])[: z.shape[1]]
    if turn:
        return 2 * np.tanh(z @ weights) + np.cos(1.5 * z[:, -1]) + 0.3 * z[:, 0] * z[:, -1]
    return 2 * np.sin(z @ weights) + 0.5 * z[:, 0] * z[:, -1]


def confounded(rng, n, phi=0.0, d=1, shift=0.0):
    """The covariates move and widen, and the rows follow them in mean and spread."""
    z = rng.normal(size=(n, d)), 0.5 + 1.2 * rng.normal(size=(n, d))
    spreads = (1 + 0.4 * np.tanh(own[:, :1]) for own in z)
    x, y = (
        curve(own)[:, None] + s * noise(rng, n, 2, phi) for own, s in zip(z, spreads, strict=True)
    )
    return partial(dkt.mmd_test, x, y + shift, given=z)


def sketched(rng, n, phi=0.0, d=1, narrow=False):
    """A sketch stands for x. The later covariates move, and widen or keep to a narrow range."""
    names, shape = [f"z{j}" for j in range(d)], (n, d)
    later = rng.uniform(-0.9, 1.7, shape) if narrow else 0.5 + 1.2 * rng.normal(size=shape)
    x, y = (
        pd.DataFrame(z, columns=names).assign(a=curve(z) + e, b=curve(z, 1) + f)
        for z in (rng.normal(size=shape), later)
        for e, f in [noise(rng, n, 2, phi).T]
    )
    return partial(dkt.mmd_test, dkt.sketch(x, given=names, rng=rng), y)


def biased(rng, n, phi=0.0):
    """y was drawn too far to the right, and its weights undo that."""
    x, y = noise(rng, n, 2, phi), noise(rng, n, 2, phi) + np.array([0.6, 0])
    return partial(dkt.mmd_test, x, y, sample_weight=(np.ones(n), np.exp(-0.6 * y[:, 0])))


def common_cause(rng, n, phi=0.0, d=1, link=0.0):
    z, (e, f) = noise(rng, n, d, phi), noise(rng, n, 2, phi).T
    spread = 1 + 0.4 * np.tanh(z[:, 0])
    x, y = curve(z) + spread * e, curve(z, 1) + spread * (f + link * e)
    return partial(dkt.hsic_test, x, y, given=z)


def common_season(rng, n, phi=0.0):
    x, y = (series(rng, "2001", 2000, n, phi, d=1)[0] for _ in "xy")
    return partial(dkt.hsic_test, x, y, given="time.month")


def common_strata(rng, n, phi=0.0):
    """Counts that are mostly 0, and a category, in twenty shops."""
    shop, (e, f) = rng.integers(20, size=n), noise(rng, n, 2, phi).T
    x = pd.DataFrame({"returns": np.floor(np.exp(e + shop / 10 - 2)), "shop": shop.astype(str)})
    return partial(dkt.hsic_test, x, np.where(f > np.sin(shop), "card", "cash"), given="shop")


NULLS = {
    "a changed mix": mix,
    "a changed mix, with rare values": sparse_mix,
    "unequal parts of a year": years,
    "a year against five months": partial(years, days=(365, 150), given="time.dayofyear"),
    **{f"a curved confounder in {d}": partial(confounded, d=d) for d in (1, 2, 3)},
    **{f"a sketch, a curved confounder in {d}": partial(sketched, d=d) for d in (1, 2, 3)},
    "a sketch, with later rows in a narrow range": partial(sketched, narrow=True),
    "weights that undo a bias": biased,
    **{f"HSIC, a curved confounder in {d}": partial(common_cause, d=d) for d in (1, 2, 3)},
    "HSIC, a shared season": common_season,
    "HSIC, strata": common_strata,
}
