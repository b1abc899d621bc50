"""Tests that keep each row private, and tests that withstand corrupted rows."""

from typing import Any

from dkt.discrepancies.base import Discrepancy
from dkt.discrepancies.hsic import HSIC
from dkt.discrepancies.mmd import MMD
from dkt.options import Options, takes
from dkt.questions.bounded.testing import BoundedTest
from dkt.questions.sketches.api import require_rows
from dkt.report.result import PrivateResult, RobustResult


def _test(
    question: str, discrepancy: Discrepancy, x: Any, y: Any, given: dict[str, Any]
) -> BoundedTest:
    options = Options.of(question, given)
    require_rows(x=x, y=y)
    return BoundedTest(discrepancy, x, y, options)


@takes("private")
def dpmmd(x: Any, y: Any, **options: Any) -> PrivateResult:
    """Test, with differential privacy, whether two samples come from the same distribution.

    This is dpMMD (Kim and Schrab, "Differentially Private Permutation Tests", 2023). The unit of
    privacy is one row, and the numbers of rows are public. Every call spends its own budget.

    Parameters
    ----------
    x, y : array, table, xarray object, or the path or URL of one
        As for `mmd_test`. A gap or an infinity counts as its column's ``center``.
    epsilon : float
        Required. The privacy budget.
    delta : float
        The slack in the guarantee, from 0 up to 1.
    center, scale : number, one for each numeric column, or a mapping from their names
        Each column's rough location and spread, from public knowledge and not from these rows.
    kernel, bandwidth
        One or several of each. By default a Gaussian kernel on the scaled columns, with the root
        of their number as its bandwidth.
    combine : {"fuse", "max", "mean"}
        How several kernels are pooled, at no cost in budget. ``weights`` and ``nu`` tune it.
    design : "auto", `Complete` or `Fourier`
        "auto" is exact up to 8,192 rows in all, and one pass over Fourier features beyond.
    order : {"auto", "independent"}
        "auto" resamples runs of consecutive rows, which allows for rows in time order; ``runs``
        sets their number. "independent" permutes rows as the paper does, and has more power.
    rng : int or Generator, optional
        Fixes the permutations and the features. The noise always comes from the operating
        system, so the decision can differ between calls.
    **options
        See docs/privacy.md for the rest.

    Returns
    -------
    PrivateResult
        The decision and public settings.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 1000, 2))
    >>> dkt.dpmmd(x, y + 1, epsilon=1.0, rng=0).reject
    True
    """
    return _test("private", MMD(), x, y, options).private()


@takes("private")
def dphsic(x: Any, y: Any, **options: Any) -> PrivateResult:
    """Test, with differential privacy, whether two variables are independent.

    This is dpHSIC (Kim and Schrab, 2023). The unit of privacy is a row of x with its row of y.

    Parameters
    ----------
    x, y
        As for `hsic_test`.
    **options
        As for `dpmmd`. For ``kernel``, ``bandwidth``, ``center`` and ``scale``, a tuple of two
        gives x's and y's. "auto" is exact up to 2,048 rows.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 5000))
    >>> dkt.dphsic(x, x + noise, epsilon=1.0, rng=0).reject
    True
    """
    return _test("private", HSIC(), x, y, options).private()


@takes("robust")
def dcmmd(x: Any, y: Any, **options: Any) -> RobustResult:
    """Test whether two samples differ by more than some corrupted rows could explain.

    This is dcMMD (Schrab and Kim, "Robust Kernel Hypothesis Testing under Data Corruption", 2024).

    Parameters
    ----------
    x, y
        As for `mmd_test`.
    corrupted : int
        Required. The most rows, over both samples, that may have been replaced by anything at
        all, NaN and infinity included.
    **options
        As for `dpmmd`, without the budget. Nothing is measured on the rows, so give ``center``
        and ``scale`` unless the columns have about unit spread. See docs/robustness.md.

    Returns
    -------
    RobustResult

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 1000, 2))
    >>> y[:50] = 1e9
    >>> dkt.dcmmd(x, y, corrupted=50, rng=0).verdict
    'no difference'
    >>> dkt.dcmmd(x, y + 1, corrupted=50, rng=0).verdict
    'difference'
    """
    return _test("robust", MMD(), x, y, options).robust()


@takes("robust")
def dchsic(x: Any, y: Any, **options: Any) -> RobustResult:
    """Test whether two variables depend on each other more than corrupted rows could explain.

    This is dcHSIC (Schrab and Kim, 2024). A corrupted row may be so in x, in y or in both.

    Parameters
    ----------
    x, y
        As for `hsic_test`.
    **options
        As for `dcmmd`, with tuples of two as for `dphsic`.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    >>> dkt.dchsic(x, x + noise, corrupted=3, rng=0).reject
    True
    """
    return _test("robust", HSIC(), x, y, options).robust()
