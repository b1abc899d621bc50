"""The named tests of Schrab's papers: the same engine, with each paper's defaults.

Any option of `dkt.mmd_test` overrides them.
"""

import math
from typing import Any

import numpy as np

from dkt.api import hsic_test, ksd_test, mmd_test
from dkt.designs import Complete, Diagonal
from dkt.kernels.bandwidths import Distances
from dkt.kernels.distances import Floats
from dkt.report.result import Result

_EVEN = 0.02  # of the range: the 5% quantile of distances is 0.025 if uniform, and 0.015 if normal


def _agg_bandwidths(distances: Distances) -> Floats:
    """From half the smallest distance, or half the 5% quantile where rows nearly coincide, to
    twice the largest.

    The paper also has a floor of 0.1. Among data of about unit size it binds only on the unit
    interval, so here it is a tenth of the range of one column that is about evenly spread.
    """
    smallest, low, largest = distances.quantiles(0, 0.05, 1)
    least = smallest if smallest > low / 4 else low
    if distances.width == 1 and low > _EVEN * largest:
        least = max(least, largest / 10)
    return np.geomspace(least / 2, 2 * largest, 10)


def _fuse_bandwidths(distances: Distances) -> Floats:
    """The paper's kernels are exp(-sqrt(2) u) and exp(-u^2 / 2)."""
    low, high = distances.quantiles(0.05, 0.95)
    convention = {"laplace": math.sqrt(0.5), "gaussian": math.sqrt(2)}
    return np.linspace(low / 2, 2 * high, 10) * convention.get(distances.family.name, 1.0)


def _ksd_bandwidths(distances: Distances) -> Floats:
    return np.geomspace(1, max(distances.values.max(), 2), 10) / distances.width


def _hsic_bandwidths(distances: Distances) -> Floats:
    return np.median(distances.values) * 2.0 ** np.arange(2, -3, -1)


_AGG = {"design": Complete(), "combine": "bisection", "n_resamples": 2000}
_INCOMPLETE = {"design": Diagonal(200), "combine": "bisection", "n_resamples": 500}
_BOTH_NORMS = {"kernel": ["laplace", "gaussian"], "standardize": False}


def mmdagg(x: Any, y: Any, **options: Any) -> Result:
    """MMDAgg (Schrab, Kim, Albert, Laurent, Guedj and Gretton, JMLR 2023).

    Parameters
    ----------
    x, y
        The two samples, as for `dkt.mmd_test`.
    **options
        Any of that test's, such as ``alpha``, ``n_resamples`` and ``rng``.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 2))
    >>> dkt.mmdagg(x, 2 * y, rng=0).reject
    True
    """
    defaults = {**_AGG, **_BOTH_NORMS, "bandwidth": _agg_bandwidths}
    return mmd_test(x, y, **defaults | options)


def mmdfuse(x: Any, y: Any, **options: Any) -> Result:
    """MMD-FUSE (Biggs, Schrab and Gretton, NeurIPS 2023).

    The soft maximum has parameter n (n - 1), as in the code behind the paper's figures. For the
    documented sqrt(n (n - 1)), pass ``nu=None``.

    Parameters
    ----------
    x, y
        The two samples, as for `dkt.mmd_test`.
    **options
        Any of that test's, such as ``alpha``, ``n_resamples`` and ``rng``.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 200, 2))
    >>> dkt.mmdfuse(x, 2 * y, rng=0).reject
    True
    """
    defaults = {**_AGG, **_BOTH_NORMS, "bandwidth": _fuse_bandwidths, "combine": "fuse"}
    if options.get("combine", "fuse") == "fuse":
        defaults["nu"] = lambda n: n * (n - 1)
    if not options.get("paired") and options.get("groups") is None:
        defaults["resampling"] = "permutation"
    return mmd_test(x, y, **defaults | options)


def ksdagg(x: Any, score: Any, **options: Any) -> Result:
    """KSDAgg (Schrab, Guedj and Gretton, NeurIPS 2022). With ``sampler`` it is parametric.

    The paper's bandwidths start from 1, which here is a column's standard deviation.

    Parameters
    ----------
    x, score
        The sample, and the model's score, as for `dkt.ksd_test`.
    **options
        Any of that test's, such as ``alpha``, ``n_resamples`` and ``rng``.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> dkt.ksdagg(x + 0.5, lambda rows: -rows, rng=0).reject
    True
    """
    return ksd_test(x, score, **{**_AGG, "bandwidth": _ksd_bandwidths} | options)


def mmdagginc(x: Any, y: Any, **options: Any) -> Result:
    """MMDAggInc (Schrab, Kim, Guedj and Gretton, NeurIPS 2022).

    Parameters
    ----------
    x, y
        The two samples, as for `dkt.mmd_test`.
    **options
        Any of that test's, such as ``alpha``, ``n_resamples`` and ``rng``.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 500, 2))
    >>> dkt.mmdagginc(x, 2 * y, rng=0).reject
    True
    """
    defaults = {**_INCOMPLETE, "bandwidth": _agg_bandwidths, "standardize": False}
    return mmd_test(x, y, **defaults | options)


def hsicagginc(x: Any, y: Any, **options: Any) -> Result:
    """HSICAggInc (Schrab, Kim, Guedj and Gretton, NeurIPS 2022).

    Parameters
    ----------
    x, y
        The two variables, row by row, as for `dkt.hsic_test`.
    **options
        Any of that test's, such as ``alpha``, ``n_resamples`` and ``rng``.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 500, 2))
    >>> dkt.hsicagginc(x, x + noise, rng=0).reject
    True
    """
    defaults = {**_INCOMPLETE, "bandwidth": _hsic_bandwidths, "standardize": False}
    return hsic_test(x, y, **defaults | options)


def ksdagginc(x: Any, score: Any, **options: Any) -> Result:
    """KSDAggInc (Schrab, Kim, Guedj and Gretton, NeurIPS 2022).

    Parameters
    ----------
    x, score
        The sample, and the model's score, as for `dkt.ksd_test`.
    **options
        Any of that test's, such as ``alpha``, ``n_resamples`` and ``rng``.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x = np.random.default_rng(0).normal(size=(500, 2))
    >>> dkt.ksdagginc(x + 0.5, lambda rows: -rows, rng=0).reject
    True
    """
    return ksd_test(x, score, **{**_INCOMPLETE, "bandwidth": _ksd_bandwidths} | options)
