"""The calls that 0.2.0 was stopped in, halfway, to leave the checkpoints in halfway/."""

from functools import partial

import numpy as np

import dkt
from tests.formats.calls import table

X, Y = np.random.RandomState(0).normal(size=(2, 9000, 1)).round(1)
LABELS = np.arange(96) // 8
SMALL = {"design": dkt.Nystrom(2), "bandwidth": "median"}


def sketched(**options):
    return dkt.mmd_test(dkt.sketch(X, **SMALL, **options), Y[:500], rng=0)


CALLS = {
    "mmd": partial(dkt.mmd_test, X[:24], Y[:24]),
    "groups": partial(dkt.mmd_test, X[:96], Y[:96], groups=LABELS),
    "hsic": partial(dkt.hsic_test, X, Y, groups=np.arange(9000) // 900, **SMALL),
    "ksd": partial(dkt.ksd_test, X[:2500], np.negative, design=dkt.Hybrid(2)),
    "complete": partial(dkt.mmd_test, X[:24], Y[:24], design="complete", bandwidth=1.0),
    "thinned": partial(dkt.mmd_test, X[:200], Y[:200], design=dkt.Thinned(2)),
    "locate": partial(dkt.locate, table(2, 70), table(3, 70)),
    "robust": partial(dkt.dcmmd, X[:300], Y[:300], corrupted=0, design=dkt.Fourier(4)),
    "sketch": sketched,
}
