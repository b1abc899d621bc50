"""Regression on covariates: a constant for each stratum, and quadratic B-splines of numbers.

A row meets only a few of the regressors, so its cost does not grow with their number. That lets
the number grow with the rows, which keeps the bias of a fit below its sampling error.
"""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from dkt.kernels.compiled import compiled, inlined
from dkt.kernels.distances import Floats
from dkt.kernels.keys import Codes

RIDGE = 0.01
"""In rows. It settles the regressors that no row meets, and those that others add up to."""

_MOST_REGRESSORS = 2500  # which has room for every term of three numbers
_MOST_IN_A_PRODUCT = 1400
_MOST_INTERVALS = 96
_MOST_TERMS = 48
_ROWS_EACH = 6  # the fewest rows to a regressor
_ROWS_AT_ONCE = 8192


class Regressors(NamedTuple):
    """Of some rows: a sparse matrix with as many entries in each."""

    places: Codes
    values: Floats
    size: int

    def times(self, coefficients: Floats) -> Floats:
        """Rows x outputs, from regressors x outputs."""
        out = np.zeros((len(self.places), coefficients.shape[1]), coefficients.dtype)
        _add_fitted(self.places, self.values, coefficients, out)
        return out

    def crossed(self, outputs: Floats) -> Floats:
        """Regressors x outputs: the sums of their products over the rows."""
        out = np.zeros((self.size, outputs.shape[1]))
        _add_crossed(self.places, self.values, np.ascontiguousarray(outputs), out)
        return out

    def gram(self, weights: Floats) -> Floats:
        """Their weighted sums of products with each other."""
        out = np.zeros((self.size, self.size))
        self.add_half_gram(weights, out)
        return out + out.T

    def add_half_gram(self, weights: Floats, out: Floats) -> None:
        """What gives the above once its transpose is added."""
        _add_gram(self.places, self.values, weights, out)


def solved(gram: Floats, crossed: Floats, refine: bool = True) -> Floats:
    """The coefficients of a least-squares fit. ``refine`` all but undoes the ridge's shrinking."""
    factor = linalg.cho_factor(gram + RIDGE * np.eye(len(gram)), check_finite=False)
    found = linalg.cho_solve(factor, crossed, check_finite=False)
    if refine:
        found += linalg.cho_solve(factor, RIDGE * found, check_finite=False)
    return np.ascontiguousarray(found)


def freedom_of(gram: Floats) -> float:
    """The degrees of freedom that a fit uses up."""
    root = linalg.cholesky(gram + RIDGE * np.eye(len(gram)), check_finite=False)
    return len(gram) - RIDGE * float(np.sum(linalg.lapack.dtrtri(root)[0] ** 2))


@compiled
def _add_fitted(places: Codes, values: Floats, coefficients: Floats, out: Floats) -> None:
    for i in range(len(places)):
        row = out[i]
        for k in range(places.shape[1]):
            own, value = coefficients[places[i, k]], out.dtype.type(values[i, k])
            for j in range(len(row)):
                row[j] += value * own[j]


@compiled
def _add_crossed(places: Codes, values: Floats, outputs: Floats, out: Floats) -> None:
    for i in range(len(places)):
        row = outputs[i]
        for k in range(places.shape[1]):
            own, value = out[places[i, k]], values[i, k]
            for j in range(len(row)):
                own[j] += value * row[j]


@compiled
def _add_gram(places: Codes, values: Floats, weights: Floats, out: Floats) -> None:
    for i in range(len(places)):
        for k in range(places.shape[1]):
            own, value = out[places[i, k]], weights[i] * values[i, k]
            own[places[i, k]] += value * values[i, k] / 2
            for m in range(k + 1, places.shape[1]):
                own[np.uint32(places[i, m])] += value * values[i, np.uint32(m)]


class _Axis(NamedTuple):
    direction: Floats
    knots: Floats
    """With one more beyond each end."""
    cyclic: bool

    @property
    def size(self) -> int:
        return len(self.knots) - (3 if self.cyclic else 1)


class Splines(NamedTuple):
    """A term is a product of the splines along some axes, for all strata or for each."""

    n_strata: int
    directions: Floats
    """Axes x numbers."""
    knots: Floats
    sizes: NDArray[np.int64]
    """For each axis, its intervals and its splines. They are as many if it is cyclic."""
    terms: NDArray[np.int64]
    """For each, its first regressor, its stride from one stratum to the next, and its axes."""
    size: int
    entries: int

    @classmethod
    def fit(
        cls, numbers: Floats, cyclic: NDArray[np.bool_], n_strata: int, n_rows: int, diagonals: bool
    ) -> "Splines":
        """As many terms as ``n_rows`` can bear, with knots that follow a sample of the numbers."""
        axes: list[_Axis] = []
        terms, size, entries = list[list[int]](), n_strata, 1
        room = min(n_rows / _ROWS_EACH, n_strata + _MOST_REGRESSORS)
        for own, by_stratum, needed in _terms(numbers, cyclic, n_strata, n_rows, diagonals):
            each = int(np.prod([axis.size for axis in own]))
            count = each * (n_strata if by_stratum else 1)
            if each and (needed or (size + count <= room and len(terms) < _MOST_TERMS)):
                places = [*range(len(axes), len(axes) + len(own)), -1, -1][:3]
                terms.append([size, each * by_stratum, *places])
                axes, size, entries = axes + own, size + count, entries + 3 ** len(own)
        knots = np.full((len(axes), _MOST_INTERVALS + 3), np.inf)
        for row, axis in zip(knots, axes, strict=True):
            row[: len(axis.knots)] = axis.knots
        return cls(
            n_strata,
            np.reshape([axis.direction for axis in axes], (len(axes), numbers.shape[1])),
            knots,
            np.array([(len(a.knots) - 3, a.size) for a in axes], np.int64).reshape(-1, 2),
            np.array(terms, np.int64).reshape(-1, 5),
            size,
            entries,
        )

    def at(self, strata: Codes, numbers: Floats) -> Regressors:
        shape = len(strata), self.entries
        places, values = np.empty(shape, np.int32), np.empty(shape)
        _evaluate(self, strata, np.ascontiguousarray(numbers), places, values)
        return Regressors(places, values, self.size)

    def in_parts(self, strata: Codes, numbers: Floats) -> Iterator[tuple[slice, Regressors]]:
        """A few rows at a time, so that memory stays small."""
        for start in range(0, len(strata), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            yield some, self.at(strata[some], numbers[some])


def _axis(numbers: Floats, direction: Floats, intervals: float, cyclic: bool = False) -> _Axis:
    """Knots at plain quantiles would leave the tails too coarse, so they crowd towards the ends."""
    count = int(np.clip(intervals, 3 if cyclic else 1, _MOST_INTERVALS))
    if cyclic:
        return _Axis(direction, np.arange(-1, count + 2) / count, True)
    shares = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
    knots = np.unique(np.quantile(numbers @ direction, shares))
    return _Axis(direction, np.pad(knots, 1, "edge") if len(knots) > 1 else knots, False)


def _terms(
    numbers: Floats, cyclic: NDArray[np.bool_], n_strata: int, n_rows: int, with_diagonals: bool
) -> Iterator[tuple[list[_Axis], bool, bool]]:
    """The most useful first: each with its axes, whether it goes by stratum, and if it must stay.

    Curves along the diagonals span every quadratic, and much else that a coarse product misses.
    """
    width, fine = numbers.shape[1], 1.2 * n_rows ** (1 / 3)
    if not width:
        return
    spreads = np.subtract(*np.quantile(numbers, [0.95, 0.05], axis=0))
    units = np.diag(1 / np.where(cyclic | (spreads == 0), 1, spreads))
    straight = np.flatnonzero(~cyclic).tolist()
    for j in range(width):
        most = n_rows / _ROWS_EACH / width - 2
        yield [_axis(numbers, units[j], min(fine, most), cyclic[j])], False, True
    for j in straight if n_strata > 1 else ():
        yield [_axis(numbers, units[j], fine / n_strata ** (1 / 3))], True, False
    diagonals = [[1] * len(straight)] if len(straight) > 3 else []
    for count in (2, 3) if len(straight) == 3 else (2,):
        for chosen, signs in product(
            combinations(range(len(straight)), count), product((1, -1), repeat=count - 1)
        ):
            diagonals.append(np.bincount(chosen, (1, *signs), len(straight)).tolist())
    for diagonal in diagonals if with_diagonals else ():
        yield (
            [_axis(numbers, diagonal @ units[straight], 0.6 * min(fine, _MOST_INTERVALS))],
            False,
            False,
        )
    if width > 1:
        subsets = list(combinations(range(width), width if width <= 3 else 2))
        side = (min(3 * n_rows**0.5, _MOST_IN_A_PRODUCT) / len(subsets)) ** (1 / len(subsets[0]))
        for some in subsets:
            own = [_axis(numbers, units[j], side - 2 * ~cyclic[j], cyclic[j]) for j in some]
            yield own, False, False


@inlined
def _splines_at(knots: Floats, intervals: int, x: float) -> tuple[int, tuple[float, ...]]:
    """The three splines that are not zero at x, by de Boor's rule, and the number of the first."""
    x, low, left = min(max(x, knots[1]), knots[intervals + 1]), 0, intervals
    while left > 1:
        half = left >> 1
        low, left = low + half * (x >= knots[low + half + 1]), left - half
    a, b, c, d = knots[low], knots[low + 1], knots[low + 2], knots[low + 3]
    along = (x - b) / (c - b)
    falling, rising = (1 - along) * (c - x) / (c - a), along * (x - b) / (d - b)
    return low, (falling, 1 - falling - rising, rising)


@compiled
def _evaluate(own: Splines, strata: Codes, numbers: Floats, places: Codes, values: Floats) -> None:
    for i in range(len(strata)):
        at = 1
        places[i, 0], values[i, 0] = strata[i], 1.0
        for t in range(len(own.terms)):
            places[i, at], values[i, at] = own.terms[t, 0] + own.terms[t, 1] * strata[i], 1.0
            count = stride = 1
            for k in range(2, 5):
                axis = own.terms[t, k]
                if axis < 0:
                    continue
                x, size = 0.0, own.sizes[axis, 1]
                for j in range(numbers.shape[1]):
                    x += own.directions[axis, j] * numbers[i, j]
                first, three = _splines_at(own.knots[axis], own.sizes[axis, 0], x)
                for m in range(2, -1, -1):
                    step = stride * (first + m - size * (first + m >= size))
                    for e in range(at, at + count):
                        places[i, e + m * count] = places[i, e] + step
                        values[i, e + m * count] = values[i, e] * three[m]
                count, stride = 3 * count, stride * size
            at += count
