"""Weigh later rows so that, within each cell, their numbers lie as a sketch's did.

Ranges alone would leave a bias that grows with the rows. So the sketch keeps the sums of a few
polynomials in each cell, and later rows get the weights nearest to equal under which they have the
same means (entropy balancing; Hainmueller, Political Analysis 2012).
"""

from functools import partial
from itertools import product

import numpy as np
from numpy.polynomial import legendre
from scipy import optimize, special

from dkt.data.combining import RowBlocks, Transformed
from dkt.data.scanning import scan, stretches
from dkt.data.source import Given, Source, Variable
from dkt.errors import InputError, listed
from dkt.kernels.distances import Floats
from dkt.questions.periods.ranges import Cutter, Ranges
from dkt.questions.periods.strata import STRATUM, Keys
from dkt.summaries.grouping import Indices
from dkt.summaries.summary import Summary

TERMS = "terms"
"""Beside a part's sums: those of the polynomials."""

MOST_NUMBERS = 3

_DEGREES, _STEPS = (4, 3, 2), (64, 16, 8)  # for one number, two and three; weights go in steps
_RIDGES = 0.1, 4.0  # in rows: for the linear terms, and for the others
_BIAS = 0.1  # the squared bias that cells may leave in all, against the variance of sampling


def _powers(count: int) -> Indices:
    every = np.array([*product(range(_DEGREES[count - 1] + 1), repeat=count)])[1:]
    return every[every.sum(axis=1) <= _DEGREES[count - 1]]


def terms(cutter: Cutter, block: Floats) -> Floats:
    """Legendre's polynomials, which have unit variance on rows that fill their cell evenly."""
    powers = _powers(count := len(cutter.columns))
    each = legendre.legvander(cutter.within(block), _DEGREES[count - 1])
    each *= np.sqrt(2 * np.arange(each.shape[2]) + 1)
    return np.asarray(each[:, np.arange(count), powers].prod(axis=2))


def _boxes(keys: Keys, known: Indices, block: Floats) -> Indices:
    """Each row's step within a ``known`` cell. Those of other cells come after them all."""
    own, shape = keys.of(block), (_STEPS[len(keys.cutter.columns) - 1],) * len(keys.cutter.columns)
    cells = known.searchsorted(own)
    cells[known.take(cells, mode="clip") != own] = len(known)
    steps = ((keys.cutter.within(block) + 1) / 2 * shape).astype(np.int64)
    return np.ravel_multi_index((cells, *steps.T), (len(known) + 1, *shape), "clip")


def _sums(keys: Keys, known: Indices, size: int, blocks: RowBlocks) -> Floats:
    total = np.zeros(())
    for block in blocks:
        boxes, columns = _boxes(keys, known, block), (None, *terms(keys.cutter, block).T)
        total = total + np.column_stack([np.bincount(boxes, own, size) for own in columns])
    return total


def _balanced(counts: Floats, gaps: Floats, linear: Floats, known: float, n_cells: int) -> Floats:
    """The weights of one cell's steps, whose mean terms lie ``gaps`` from the sketch's.

    They add up to the rows that they are worth. They are 0 if the rows fill too little of the cell
    to match its ``known`` ones, so that a gap is left which a test would see.
    """
    ridges, logs = np.where(linear, *_RIDGES) / counts.sum(), np.log(counts)

    def loss(tilt: Floats) -> tuple[float, Floats]:
        shares = special.softmax(own := logs + gaps @ tilt)
        return special.logsumexp(own) + ridges @ tilt**2 / 2, shares @ gaps + ridges * tilt

    def curvature(tilt: Floats) -> Floats:
        shares = special.softmax(logs + gaps @ tilt)
        centred = gaps - shares @ gaps
        return (centred.T * shares) @ centred + np.diag(ridges)

    tilt = optimize.minimize(loss, 0 * ridges, jac=True, hess=curvature, method="trust-exact").x
    shares = special.softmax(logs + gaps @ tilt)
    left, chance = (shares @ gaps) ** 2, 2 * np.sum(1 - linear) / counts.sum()
    misfit = left @ linear + max(left @ (1 - linear) - chance, 0)
    variance = shares**2 @ (1 / counts)
    return np.asarray(
        shares / counts / variance * (misfit * n_cells < _BIAS * (variance + 1 / known))
    )


def _looked_up(keys: Keys, known: Indices, weights: Floats, block: Floats) -> Floats:
    return weights[_boxes(keys, known, block), None]


def unmatched(holder: str, ranges: Ranges) -> InputError:
    return InputError(
        f"The rows of {holder} fill none of the sketch's ranges of {listed([*ranges])}, so no like "
        "can be compared with like. Sketch more rows, which makes the ranges finer; or test "
        "against the rows themselves."
    )


def calibrated(source: Source, keys: Keys, parts: Summary) -> Given | None:
    """From later rows' covariates, and a sketch's ``parts``. It reads the covariates once.

    None if they match in no cell.
    """
    known, cells = np.unique(parts[STRATUM], return_inverse=True)
    members, count = np.eye(len(known))[cells].T, len(keys.cutter.columns)
    rows, targets = members @ parts["counts"], members @ parts[TERMS]
    weights = np.ones((len(known) + 1, _STEPS[count - 1] ** count))
    sums = np.sum(scan(source, stretches(source), partial(_sums, keys, known, weights.size)), 0)
    linear = 1.0 * (_powers(count).sum(axis=1) == 1)
    for cell, own in enumerate(sums.reshape(*weights.shape, -1)[:-1]):
        if (filled := own[:, 0] > 0).any():
            counts = own[filled, 0]
            gaps = own[filled, 1:] / counts[:, None] - targets[cell] / rows[cell]
            weights[cell, filled] = _balanced(counts, gaps, linear, rows[cell], len(known))
    if sums[: -weights.shape[1], 0] @ weights[:-1].ravel() < 2:
        return None
    lookup = partial(_looked_up, keys, known, weights.ravel())
    return Given((Transformed(source, lookup, (Variable("weight"),)),), (), True)
