"""The tests and estimates that users call."""

from typing import Any

from dkt.discrepancies.base import Discrepancy
from dkt.discrepancies.hsic import HSIC
from dkt.discrepancies.ksd import KSD
from dkt.discrepancies.mmd import MMD
from dkt.discrepancies.model import Model, OneSampleMMD
from dkt.engine.cost import Plan, plan_of
from dkt.engine.problem import Problem
from dkt.options import Options, check_choice, takes
from dkt.questions.defaults import choose_design, lay_out_test
from dkt.questions.estimating import run_estimate
from dkt.questions.sketches.api import reference_or_rows, require_rows
from dkt.questions.sketches.comparing import Comparison
from dkt.questions.sketches.reference import Reference
from dkt.questions.testing import run_test
from dkt.report.result import Result


def discrepancy_for(name: str, other: Any) -> Discrepancy:
    """``other`` is a second sample or variable, a model, or the score."""
    named = {
        "mmd": OneSampleMMD(other) if isinstance(other, Model) else MMD(),
        "hsic": HSIC(),
        "ksd": KSD(other if callable(other) else None),
    }
    return named[check_choice("The discrepancy", name, named)]


def _comparison(discrepancy: Discrepancy, x: Any, y: Any, options: Options) -> Comparison | None:
    """None if both inputs are rows."""
    if discrepancy.n_samples == 1:
        require_rows(x=x, y=y)
        return None
    x, y = reference_or_rows(x), reference_or_rows(y)
    sketched = isinstance(x, Reference) or isinstance(y, Reference)
    if sketched:
        options.refuse(["early_stop"], "a sketch, whose runs cannot be set against single chunks")
    return Comparison(x, y, options) if sketched else None


def _test(name: str, x: Any, other: Any, given: dict[str, Any]) -> Result:
    discrepancy, options = discrepancy_for(name, other), Options.of("test", given)
    if comparison := _comparison(discrepancy, x, other, options):
        return comparison.result()
    return run_test(discrepancy, x, other, options)


def _estimate(name: str, x: Any, other: Any, given: dict[str, Any]) -> Any:
    options = Options.of("estimate", given)
    require_rows(x=x, y=other)
    values = run_estimate(discrepancy_for(name, other), x, other, options)
    return float(values[0]) if len(values) == 1 else values


@takes("test")
def mmd_test(x: Any, y: Any, **options: Any) -> Result:
    """Test whether two samples come from the same distribution.

    The data are read once, in bounded memory, on the current `distributed.Client` if there is one
    and on local threads if not. Rows may be sorted or in time order.

    Parameters
    ----------
    x, y : array, table, xarray object, or the path or URL of one
        Rows lie along ``dim`` (by default draws, time or the first axis). The rest are features;
        samples may differ in size. ``y`` may instead be a model, such as `Gaussian`. Either
        or both may be a `Sketch`, or the local path of a saved one.
    design : "auto" or a design
        Which pairs or features are used. "auto" is `Hybrid`, or `Nystrom` if you choose the
        kernels.
    kernel, bandwidth, standardize
        One or several kernels, each at every bandwidth. By default a ladder of Gaussian kernels,
        on columns scaled to unit spread.
    alpha : float
        The level of the test.
    order, groups, paired
        What is independent. By default dkt finds that out from the order of the rows.
    given : name, array, or a list of them
        Compare like with like: test only what these leave unexplained, such as "time.month". For
        arrays, give a pair of x's and y's. See docs/given.md.
    sample_weight : name or array
        Each row's weight.
    rng : int or Generator, optional
        For one seed the p-value is the same, however the data are chunked and wherever it runs.
    early_stop : bool
        Stop reading once the answer is certain. See docs/early-stop.md.
    checkpoint : path or URL, optional
        Where to save the pass as it goes. After a kill, the same call goes on from there.
    **options
        See docs/options.md for the rest.

    Returns
    -------
    Result

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 5000, 3))
    >>> dkt.mmd_test(x, y, rng=0).verdict
    'no difference'
    >>> dkt.mmd_test(x, 1.1 * y, rng=0).verdict
    'difference'
    """
    return _test("mmd", x, y, options)


@takes("test")
def hsic_test(x: Any, y: Any, **options: Any) -> Result:
    """Test whether two variables, observed together, are independent.

    Parameters
    ----------
    x, y : array, table, xarray object, or the path or URL of one
        Row ``i`` of one goes with row ``i`` of the other. They may differ in width and in
        chunking, and may hold labels.
    given : name, array, or a list of them
        Test whether they are independent once these are known. See docs/given.md.
    **options
        As for `mmd_test`. For ``kernel`` and ``bandwidth``, a tuple of two gives x's and y's;
        a list is several for each.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 3000, 2))
    >>> dkt.hsic_test(x, x[:, 0] ** 2 + 3 * noise[:, 0], rng=0).reject
    True
    """
    return _test("hsic", x, y, options)


@takes("test")
def ksd_test(x: Any, score: Any, **options: Any) -> Result:
    """Test whether a sample, or a Markov chain, comes from a model known by its score.

    The model's density must be smooth and must vanish at the edge of its support. One that does
    not, such as the exponential, is always rejected: transform the variable first, for example by
    its logarithm.

    KSD cannot see a mode that no chain visited: draws from one mode fit the score there. Start
    chains far apart. If they disagree, the result says which, and is never "no difference".

    Parameters
    ----------
    x : array, table, xarray object, ArviZ data, or the path or URL of one
        Of ArviZ data, the posterior. Rows along ``chain`` and ``draw`` are taken chain by chain.
    score : array or function
        The gradient of the model's log density at each row: stored like ``x``, or a function of a
        float64 block of rows, which runs on the workers. Several variables stand side by side,
        each flattened, in the order of ``variables`` or else as they are stored.
    by_name : bool
        Whether the function takes a mapping from each variable's name to its draws, along the
        first axis, and returns one of gradients in the same shapes.
    **options
        As for `mmd_test`. The default kernel is "imq". See docs/chains.md.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x = np.random.default_rng(0).normal(size=(3000, 2))
    >>> dkt.ksd_test(x, lambda rows: -rows, rng=0).reject
    False
    >>> dkt.ksd_test(x + 0.1, lambda rows: -rows, rng=0).reject
    True
    """
    return _test("ksd", x, score, options)


@takes("estimate")
def mmd(x: Any, y: Any, **options: Any) -> Any:
    """Estimate the squared maximum mean discrepancy, in float64.

    Parameters
    ----------
    x, y
        As for `mmd_test`.
    estimator : {"u", "v", "paired_u", "paired_v"}
    design : "auto" or a design
        "auto" takes every pair up to 20,000 rows a side, and Fourier features beyond. Incomplete
        pair designs thin the larger sample evenly to the size of the smaller.
    bandwidth
        "auto" is the median distance.

    Returns
    -------
    float, or an array with an entry for each of several kernels

    Examples
    --------
    >>> import dkt
    >>> round(dkt.mmd([0.0, 0.0], [1.0, 1.0], bandwidth=1.0), 4)  # 2 - 2 / e
    1.2642
    """
    return _estimate("mmd", x, y, options)


@takes("estimate")
def hsic(x: Any, y: Any, **options: Any) -> Any:
    """Estimate the squared Hilbert-Schmidt independence criterion, in float64.

    Under `Complete`, "u" and "v" are the fourth-order statistics. "paired_u", "paired_v" and
    every other design give the second-order ones, which join row ``i`` with row ``i + N // 2``.

    Examples
    --------
    >>> import dkt
    >>> dkt.hsic([0, 1, 2, 3], [5, 6, 7, 8], bandwidth=(0.01, 0.01), estimator="v")  # 1/N - 1/N^2
    0.1875
    """
    return _estimate("hsic", x, y, options)


@takes("estimate")
def ksd(x: Any, score: Any, **options: Any) -> Any:
    """Estimate the squared kernel Stein discrepancy, in float64.

    Examples
    --------
    >>> import dkt
    >>> dkt.ksd([0.0, 0.0], lambda rows: -rows, kernel="imq", bandwidth=1.0)
    1.0
    """
    return _estimate("ksd", x, score, options)


@takes("test")
def plan(test: str, x: Any, y: Any, **options: Any) -> Plan:
    """What a test would read, compute and hold in memory. For arrays it reads metadata only.

    Parameters
    ----------
    test : {"mmd", "hsic", "ksd"}
    x, y, **options
        As for that test.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> dkt.plan("mmd", np.zeros((1000, 4)), np.zeros((3000, 4))).bytes
    128000
    """
    discrepancy, parsed = discrepancy_for(test, y), Options.of("test", options)
    if comparison := _comparison(discrepancy, x, y, parsed):
        return comparison.plan()
    problem = Problem.pose(discrepancy, x, y, parsed)
    problem.require_shapes()
    return plan_of(lay_out_test(problem, choose_design(problem), seed=0))
