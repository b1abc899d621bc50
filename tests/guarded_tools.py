"""What the tests of privacy and of robustness share."""

import numpy as np

import dkt
from benchmarks.stages import bounded
from dkt.rules import BOUNDED_RULES

DESIGNS = {"complete": dkt.Complete(), "fourier": dkt.Fourier(32)}
PATHS = [(test, DESIGNS[design]) for test, design in BOUNDED_RULES]
PRIVATE = {"mmd": dkt.dpmmd, "hsic": dkt.dphsic}
ROBUST = {"mmd": dkt.dcmmd, "hsic": dkt.dchsic}


def prepared(test, x, y, **options):
    """The test as both kinds lay it out, with access to its statistics before any noise."""
    defaults = {"corrupted": 0, "rng": 0, "n_resamples": 39}
    return bounded("robust", test, x, y, **defaults | options)


def null_rows(rng, n, rho=0.0):
    """Independent x and y from one law, each a Gaussian AR(1) series of two columns."""
    from scipy.signal import lfilter

    series = lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(2, n + 200, 2)), axis=1)
    return series[:, 200:]


def differing_rows(test, rng, n):
    x, y = null_rows(rng, n)
    return (x, y + 1.5) if test == "mmd" else (x, x + 0.2 * y)
