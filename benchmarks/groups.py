"""Level and power of the default under ``groups``, beside landmarks alone.

python -m benchmarks.groups [--trials N]
"""

import argparse
from functools import partial

import numpy as np

import dkt
from benchmarks.common import header, row


def clustered(rng, count, d, spread=0.0, shared=0.5, first=0):
    """Normal rows in groups that share part of their variance. Sizes are log-normal, around 30."""
    labels = np.repeat(np.arange(count), np.ceil(30 * rng.lognormal(0, spread, count)).astype(int))
    return rows_of(rng, labels, d, shared), labels + first


def rows_of(rng, labels, d, shared):
    effects = rng.normal(size=(labels.max() + 1, d))[labels]
    return np.sqrt(shared) * effects + np.sqrt(1 - shared) * rng.normal(size=effects.shape)


def mmd(rng, counts=(20, 20), d=8, shape=np.asarray, shift=0.0, **options):
    x, of_x = clustered(rng, counts[0], d, **options)
    y, of_y = clustered(rng, counts[1], d, first=counts[0], **options)
    y[:, 0] += shift
    return partial(dkt.mmd_test, shape(x), shape(y), groups=(of_x, of_y))


def hsic(rng, count=20, d=4, shape=np.asarray, link=0.0, shared=0.5, **options):
    x, labels = clustered(rng, count, d, shared=shared, **options)
    y = rows_of(rng, labels, d, shared)
    y[:, 0] += link * x[:, 0]
    return partial(dkt.hsic_test, shape(x), shape(y), groups=labels)


def ksd(rng, count=20, d=8, shift=0.0, **options):
    x, labels = clustered(rng, count, d, **options)
    x[:, 0] += shift
    return partial(dkt.ksd_test, x, np.negative, groups=labels)


def sparse(rows):
    return (rows > 2).astype(float)


CASES = {
    "MMD, 20 groups a side": mmd,
    "MMD, 8 a side": partial(mmd, counts=(8, 8)),
    "MMD, unequal sizes": partial(mmd, spread=1.0),
    "MMD, 40 against 10, log-normal": partial(mmd, counts=(40, 10), shape=np.exp),
    "MMD, unequal sizes, 60 sparse columns": partial(mmd, spread=1.0, d=60, shape=sparse),
    "HSIC, 20 groups": hsic,
    "HSIC, 10 groups of unequal sizes": partial(hsic, count=10, spread=1.0),
    "HSIC, unequal sizes, sparse": partial(hsic, spread=1.0, shape=sparse),
    "KSD, 20 groups": ksd,
    "KSD, 10 groups of unequal sizes": partial(ksd, count=10, spread=1.0),
    "MMD, 1 of 60 columns moved by 0.5": partial(mmd, d=60, shift=0.5, shared=0.1),
    "HSIC, 1 of 20 columns linked": partial(hsic, count=40, d=20, link=0.25, shared=0.1),
    "KSD, 1 of 60 columns moved by 0.3": partial(ksd, count=40, d=60, shift=0.3, shared=0.1),
}


def main(trials):
    header("Rows in groups", "Default", "`Nystrom(32)`")
    for name, case in CASES.items():
        tests = [case(np.random.default_rng([2, trial])) for trial in range(trials)]
        shares = (
            np.mean([t(design=design, n_resamples=199, rng=i).reject for i, t in enumerate(tests)])
            for design in ("auto", dkt.Nystrom(32))
        )
        row(name, *(f"{share:.3f}" for share in shares))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    main(parser.parse_args().trials)
