"""Fit the weights that give two samples one mix of covariates."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from dkt.data.scanning import stretches
from dkt.data.source import Given
from dkt.engine.survey import Seen
from dkt.errors import InputError
from dkt.execute import execute
from dkt.execute.work import Call, Read, Work
from dkt.kernels.distances import Floats
from dkt.kernels.splines import RIDGE, solved
from dkt.summaries.strata import Balance, Strata
from dkt.summaries.summary import Summary

_MOST_STEPS = 40
_DAMPING = 0.1
_SETTLED = 1e-3  # a chi-squared of the imbalance that is left
_LEAST_OVERLAP = 1.0  # as of two rows in each sample


class _Rows(NamedTuple):
    """Of one sample: rows of covariates, each standing for so many."""

    given: Floats
    counts: Floats


def _terms(strata: Strata, balance: Balance, sample: int, rows: _Rows) -> Summary:
    """Of the logistic log-likelihood: its value, its slope, and the curvature of its negative."""
    size, (codes, numbers) = balance.splines.size, strata.of(rows.given)
    value, slope, curvature = np.zeros(1), np.zeros((size, 1)), np.zeros((size, size))
    counts, sign = rows.counts * balance.shared[codes], 2 * sample - 1
    for some, regressors in balance.splines.in_parts(codes, numbers):
        odds = sign * regressors.times(balance.coefficients)[:, 0]
        other = special.expit(-odds)
        value += counts[some] @ special.log_expit(odds)
        slope += regressors.crossed((sign * counts[some] * other)[:, None])
        curvature += regressors.gram(counts[some] * other * (1 - other))
    return Summary.of({"value": value, "slope": slope, "curvature": curvature})


def _at_hand(strata: Strata, samples: Sequence[_Rows], balance: Balance) -> Summary:
    return sum((_terms(strata, balance, *own) for own in enumerate(samples)), Summary())


def _in_blocks(
    strata: Strata, balance: Balance, task: tuple[int, float, bool], blocks: Any
) -> Summary:
    (sample, scale, weighted), total = task, Summary()
    for block in blocks[0][0]:
        counts = scale * (block[:, -1] if weighted else np.ones(len(block)))
        total += _terms(strata, balance, sample, _Rows(block, counts))
    return total


def _over_all_rows(
    strata: Strata, given: Given, scales: Sequence[float], balance: Balance
) -> Summary:
    function = partial(_in_blocks, strata, balance)
    calls = [
        Call(function, (i, scales[i], given.weighted), ((Read(i, *span),),))
        for i, source in enumerate(given.sources)
        for span in stretches(source, 2**22)
    ]
    total: Summary = execute(Work("balance", calls, given.sources))
    return total


def _newton(
    terms: Callable[[Balance], Summary], balance: Balance, near: float, ridge: float
) -> Balance:
    """The step from an imbalance below ``near`` is the last. One that goes too far is halved.

    Steps are damped by the slope, since a regressor that few rows meet has all but no curvature.
    """
    best, step = -np.inf, np.zeros_like(balance.coefficients)
    for _ in range(_MOST_STEPS):
        found, now = terms(balance), balance.coefficients
        value = found["value"][0] - ridge * np.sum(now**2) / 2
        if not value >= best:
            step /= 2
            balance = balance._replace(coefficients=now - step)
            continue
        slope = found["slope"] - ridge * now
        damping = np.diag(ridge - RIDGE + _DAMPING * np.abs(slope[:, 0]))
        best, step = value, solved(found["curvature"] + damping, slope, refine=False)
        balance = balance._replace(coefficients=now + step)
        if np.vdot(step, slope) < near:
            break
    return balance


def fit_balance(
    given: Given, seen: Sequence[Seen], strata: Strata, names: Sequence[str]
) -> Balance:
    """On all rows, as the error of a fit to some would not shrink with the test's own."""
    scales = [worth(own.census.sums) for own in seen]
    whole = [
        _Rows(own.census.rows, own.census.sums[:, 1] * s)
        for own, s in zip(seen, scales, strict=True)
    ]
    x, y = (np.bincount(strata.of(own.given)[0], own.counts, len(strata.keys)) for own in whole)
    shared, n_rows = (x > 0) & (y > 0), 2 * min(x.sum(), y.sum())
    splines = strata.splines(np.vstack([own.given for own in seen]), round(n_rows), diagonals=False)
    coefficients = np.zeros((splines.size, 1))
    coefficients[: len(x), 0] = np.log(np.where(shared, y, 1) / np.where(shared, x, 1))
    balance, overlap = Balance(splines, coefficients, shared), np.sum(x * y / (x + y + 1e-300))
    if len(strata.smooth) and shared.any():
        counted = not any(own.census.many.any() for own in seen)
        some = (
            whole
            if counted
            else [_sampled(*own, given.weighted) for own in zip(seen, whole, strict=True)]
        )
        ratio = max(own.n_rows / len(s.given) for s, own in zip(seen, given.sources, strict=True))
        if counted or ratio == 1:
            balance = _newton(partial(_at_hand, strata, some), balance, _SETTLED, RIDGE)
        else:  # a cautious start from some rows, and then a few passes over the covariates
            near = splines.size
            balance = _newton(partial(_at_hand, strata, some), balance, near * ratio, ratio)
            balance = _newton(partial(_over_all_rows, strata, given, scales), balance, near, RIDGE)
        overlap = some[0].counts @ balance.at(*strata.of(some[0].given))[0]
    if overlap < _LEAST_OVERLAP:
        raise InputError(
            f"{names[0]} and {names[1]} have all but no values of given in common, so no like can "
            "be compared with like. Give something coarser that both have, such as the month."
        )
    return balance


def worth(sums: Floats) -> float:
    """The factor by which weights add up to the rows that they are worth (Kish, 1965)."""
    return float(sums[:, 1].sum() / sums[:, 2].sum())


def _sampled(seen: Seen, whole: _Rows, weighted: bool) -> _Rows:
    counts = seen.given[:, -1] if weighted else np.ones(len(seen.given))
    return _Rows(seen.given, counts * (whole.counts.sum() / (counts.sum() or 1)))
