"""The calls that 0.2.0 was stopped in, halfway, to leave the checkpoints in halfway/.

answers.json has what it gave when it was not stopped, and the rows that it had left to read. It
judged the order of the rows otherwise: "ksd" and "sketch-default" are its answers on runs that it
did not halve, and "sentinels", whose cycle it did not notice, is the answer of 0.3.0.
"""

from functools import partial

import numpy as np
import pandas as pd

import dkt
from tests.formats.calls import table

X, Y = np.random.RandomState(0).normal(size=(2, 9000, 1)).round(1)
WILD = np.where(np.arange(600)[:, None] % 12, X[:600], -9999)
LABELS = np.arange(96) // 8
SMALL = {"design": dkt.Nystrom(2), "bandwidth": "median"}


def sketched(**options):
    return dkt.mmd_test(dkt.sketch(X, **SMALL, **options), Y[:500], rng=0)


def orders(seed, n):
    """Later releases read its dates, and its text "NA", otherwise than 0.2.0 did."""
    rng = np.random.RandomState(seed)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.randint(400, size=n), "D")
    regions = rng.choice(["EU", "NA", "None", None], n)
    return pd.DataFrame({"size": rng.normal(size=n), "day": days, "region": regions})


def sketched_table(**options):
    return dkt.mmd_test(dkt.sketch(orders(0, 9000), **SMALL, **options), orders(1, 500), rng=0)


def sketched_by_default(**options):
    return dkt.mmd_test(dkt.sketch(X, **options), Y[:500], rng=0)


def sketched_wild(**options):
    """Later releases take no scale from the sentinels."""
    return dkt.mmd_test(dkt.sketch(WILD, **SMALL, **options), Y[:500], rng=0)


def answer(result):
    """A p-value and a statistic; of a search, those of the first cell."""
    if hasattr(result, "data_vars"):
        return [float(np.ravel(result[name])[0]) for name in ("pvalue", "effect_size")]
    return [result.pvalue, result.statistic]


CALLS = {
    "mmd": partial(dkt.mmd_test, X[:24], Y[:24]),
    "groups": partial(dkt.mmd_test, X[:96], Y[:96], groups=LABELS),
    "hsic": partial(dkt.hsic_test, X, Y, groups=np.arange(9000) // 900, **SMALL),
    "hsic-halves": partial(dkt.hsic_test, X, Y, **SMALL),
    "ksd": partial(dkt.ksd_test, X[:2500], np.negative, design=dkt.Hybrid(2)),
    "complete": partial(dkt.mmd_test, X[:24], Y[:24], design="complete", bandwidth=1.0),
    "thinned": partial(dkt.mmd_test, X[:200], Y[:200], design=dkt.Thinned(2)),
    "locate": partial(dkt.locate, table(2, 70), table(3, 70)),
    "robust": partial(dkt.dcmmd, X[:300], Y[:300], corrupted=0, design=dkt.Fourier(4)),
    "sentinels": partial(dkt.mmd_test, WILD[:48], WILD[48:96]),
    "sketch": sketched,
    "sketch-sentinels": sketched_wild,
    "sketch-default": sketched_by_default,
    "sketch-table": sketched_table,
    "robust-table": partial(
        dkt.dcmmd, orders(0, 300), orders(1, 300), corrupted=0, design=dkt.Fourier(4)
    ),
}
