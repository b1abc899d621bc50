"""Seeded problems for the simulations. Each takes a Generator and returns a test's two inputs."""

from functools import partial

import numpy as np

import dkt
from dkt import datasets


def normal(rng, n, d=3):
    return rng.standard_normal((n, d), np.float32)


def sparse(rng, n, d=3, share=0.01):
    """Columns that are zero in all but a share of the rows."""
    return (rng.random((n, d)) < share).astype(np.float32)


def series(rng, n, d=3, correlation=0.9):
    return datasets.ar1(n, d, correlation=correlation, rng=rng, chunks=None)


def stretches(rng, n, d=3, count=10):
    """AR(1) rows that are worth so many independent ones."""
    return series(rng, n, d, correlation=(n - count) / (n + count))


def walk(rng, n, d=3, columns=None):
    """Random walks in the first columns, or in all."""
    rows = normal(rng, n, d)
    rows[:, :columns] = rows[:, :columns].cumsum(axis=0)
    return rows


def fractional(rng, n, d=3, hurst=0.7):
    """Fractional Gaussian noise, by the method of Davies and Harte (1987)."""
    lags, power = np.arange(n + 1.0), 2 * hurst
    covariance = ((lags + 1) ** power + np.abs(lags - 1) ** power) / 2 - lags**power
    spectrum = np.fft.rfft(np.append(covariance, covariance[-2:0:-1])).real.clip(0)
    waves = np.sqrt(spectrum)[:, None] * np.fft.rfft(normal(rng, 2 * n, d), axis=0)
    return np.fft.irfft(waves, axis=0)[:n]


def faint(rng, n, d=3, share=0.02):
    """Independent rows, with a share of their variance in five stretches."""
    return np.sqrt(1 - share) * normal(rng, n, d) + np.sqrt(share) * stretches(rng, n, d, 5)


def panel(rng, n, d=3, stations=50, correlation=0.95, neighbours=False):
    """Slow stations, stored in turn at each time. With ``neighbours``, each is like the next."""
    rows = series(rng, n // stations, stations * d, correlation).reshape(-1, stations, d)
    return ((rows + np.roll(rows, 1, axis=1)) / 2**0.5 if neighbours else rows).reshape(-1, d)


def season(rng, n, d=3, period=365):
    return np.sin(2 * np.pi * (np.arange(n)[:, None] / period + rng.random(d))) + normal(rng, n, d)


def lognormal(rng, n, d=3):
    return np.exp(normal(rng, n, d))


def lognormal_score(rows):
    return -(1 + np.log(rows)) / rows


def langevin(rng, n, d=2, chains=4, step=0.3):
    """Metropolis-adjusted chains for the standard normal, one after another."""
    at, visited = rng.standard_normal((chains, d)), []
    for noise in rng.standard_normal((n // chains, chains, d)):
        to = (1 - step / 2) * at + np.sqrt(step) * noise
        accept = np.log(rng.random(chains)) < step / 8 * (at**2 - to**2).sum(axis=1)
        visited.append(at := np.where(accept[:, None], to, at))
    return np.stack(visited, axis=1).reshape(-1, d)


def by_value(rng, n, d=3, shift=0.0):
    """Normal rows, sorted by their first column."""
    rows = normal(rng, n, d) + np.float32(shift)
    return rows[rows[:, 0].argsort()]


def by_class(rng, n, classes=10, missing=0):
    """Rows of well-separated classes, stored one class after another."""
    centres = 3 * np.random.default_rng(0).standard_normal((classes, 8))
    labels = np.sort(rng.choice(np.arange(missing, classes), n))
    return centres[labels] + normal(rng, n, 8)


def two(draw, m, n=None, **options):
    """Two samples from one distribution, or two independent variables."""
    return lambda rng: (draw(rng, m, **options), draw(rng, n or m, **options))


def halves(draw, n, **options):
    """Two samples that follow each other in one series."""
    return lambda rng: np.split(draw(rng, 2 * n, **options), 2)


def tail_shifted(share, size, draw=normal, n=8192, d=3, columns=1):
    def problem(rng):
        x, y = draw(rng, n, d), draw(rng, n, d)
        y[-round(share * n) :, :columns] += size
        return x, y

    return problem


def standard_score(rows):
    return -rows


def spiked(rng, n, d=3):
    """A smooth stand-in for sparse data: 99% of each column lies in a narrow spike."""
    return normal(rng, n, d) * np.where(rng.random((n, d)) < 0.01, 1, 0.01)


def spiked_score(rows):
    log_odds = np.log(99 / 0.01) - rows**2 / 2 * (1 / 0.01**2 - 1)
    in_spike = np.exp(-np.logaddexp(0, -log_odds))
    return -rows * (1 + in_spike * (1 / 0.01**2 - 1))


def against(draw, n, model, **options):
    return lambda rng: (draw(rng, n, **options), model)


def _one_column(rng, n, d=16, **change):
    x = normal(rng, n, d)
    return x, datasets.gaussian(n, d, columns=1, rng=rng, chunks=None, **change)


def mixture(n, scale):
    def problem(rng):
        return tuple(
            datasets.gaussian_mixture(n, scale=s, rng=rng, chunks=None) for s in (1, scale)
        )

    return problem


def perturbed(n, d, amplitude):
    def problem(rng):
        y = datasets.perturbed_uniform(n, d, amplitude=amplitude, rng=rng, chunks=None)
        return rng.random((n, d)), y

    return problem


def _clump(rng, n, d=16, share=0.003):
    x, y = normal(rng, n, d), normal(rng, n, d)
    inside = rng.random(n) < share
    y[inside] = normal(rng, 1, d) + 0.05 * y[inside]
    return x, y


SUBTLE = {
    "none, d=16": two(normal, 32768, d=16),
    "mean +0.035 in 1 of 16 columns": partial(_one_column, n=32768, shift=0.035),
    "scale x1.035 in 1 of 16 columns": partial(_one_column, n=32768, scale=1.035),
    "mixture, s=1.07": mixture(32768, 1.07),
    "perturbed uniform, d=2, a=0.09": perturbed(32768, 2, 0.09),
    "0.3% of rows in one tight clump, d=16": partial(_clump, n=32768),
}

ORDERED = {
    "independent": two(normal, 8192),
    "independent, 99% zeros": two(sparse, 8192),
    "independent, Cauchy": two(lambda rng, n: rng.standard_cauchy((n, 3)), 1000),
    "AR(1) 0.9": two(series, 8192),
    "AR(1) 0.99 (about 40 effective rows)": two(series, 8192, correlation=0.99),
    "both sorted by value": two(by_value, 8192),
    "both sorted by class": two(by_class, 8192),
    "last 10% of y shifted by 1": tail_shifted(0.1, 1, columns=3),
    "last 10% of y shifted by 10": tail_shifted(0.1, 10),
    "the same, on AR(1) 0.9": tail_shifted(0.1, 10, series),
    "last 3% of y shifted by 10": tail_shifted(0.03, 10),
    "last 1% of y shifted by 10": tail_shifted(0.01, 10),
    "the same, in 1 of 64 columns": tail_shifted(0.01, 10, d=64),
    "the same, in 1 of 3 columns of 1,000 rows": tail_shifted(0.01, 10, n=1000),
    "both sorted, y shifted by 0.5": lambda rng: (
        by_value(rng, 8192),
        by_value(rng, 8192, shift=0.5),
    ),
    "sorted by class, 3 of 10 gone": lambda rng: (
        by_class(rng, 8192),
        by_class(rng, 8192, missing=3),
    ),
    "sorted by class, 1 of 10 gone": lambda rng: (
        by_class(rng, 8192),
        by_class(rng, 8192, missing=1),
    ),
    "sorted by class, 10 of 100 gone": lambda rng: (
        by_class(rng, 8192, 100),
        by_class(rng, 8192, 100, 10),
    ),
}


def verdicts(test, problem, trials, seed=0, **options):
    """The share of trials with each verdict; "refused" is for rows that a design will not take."""
    shares = dict.fromkeys(("difference", "inconclusive", "no difference", "refused"), 0.0)
    for trial in range(trials):
        inputs = problem(np.random.default_rng([seed, trial]))
        try:
            verdict = test(*inputs, rng=trial, **options).verdict
        except dkt.InputError as error:
            if "would mistake" not in str(error):
                raise
            verdict = "refused"
        shares[verdict] += 1
    return {verdict: count / trials for verdict, count in shares.items()}
