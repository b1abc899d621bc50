"""Centre and scale the columns, and give gaps a place among the numbers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.compiled import compiled, inlined
from dkt.kernels.distances import Floats
from dkt.kernels.simd import LANES, element, fma, load, put, rounded_for, store, total, zeros_for

LARGEST = 1e150
"""Values beyond this are refused, since their squares would overflow."""

_FAR = 1e12  # standardised values are cut off here, so that squared distances fit in float32
_SHEER = 1e140  # a factor above this is a constant column's
_STEP = 4.0  # where a value lies that the pilot gives no scale for


class Scaling(NamedTuple):
    """Column ``j`` becomes ``(value - centre[j]) * factor[j]``, cut off at ``limit[j]``."""

    centre: NDArray[np.float64]
    factor: NDArray[np.float64]
    limit: NDArray[np.float64]
    gap_value: NDArray[np.float64]
    """What a gap becomes."""
    gap_columns: NDArray[np.int64]
    """The columns that each get a further one, to mark their gaps."""
    gap_marks: NDArray[np.float64]

    @property
    def width(self) -> int:
        return len(self.centre) + len(self.gap_columns)


def fixed_scaling(centre: Floats, factor: Floats, limit: float = _FAR) -> Scaling:
    """A scaling that owes nothing to the data. A gap lands on the centre."""
    width = len(centre)
    return Scaling(
        np.array(centre, np.float64),
        np.array(factor, np.float64),
        np.full(width, limit),
        np.zeros(width),
        np.zeros(0, np.int64),
        np.zeros(0),
    )


@compiled
def _describe(columns: Floats, centres: Floats, spreads: Floats) -> None:
    """Each sorted column's median, and its standard deviation with the wildest values pulled in.

    Gaps come last, and count for nothing.
    """
    for j in range(len(columns)):
        values, last = columns[j], columns.shape[1] - 1
        while last >= 0 and np.isnan(values[last]):
            last -= 1
        if last < 0:
            continue
        trim, centre = min(1 + last // 50, last // 2), np.float64(values[last // 2])
        span = np.float64(values[last - trim]) - values[trim]
        size = max(centre - values[0], values[last] - centre)
        size = min(size, 3 * span) if span > 0 else size
        centres[j], unit = centre, 1 / max(size, 1 / LARGEST**2)
        first = second = 0.0
        for i in range(last + 1):
            share = min(max((element(values, i) - centre) * unit, -1.0), 1.0)
            first, second = first + share, second + share * share
        spreads[j] = size * np.sqrt(max(second - first**2 / len(values), 0.0) / (last + 1))


def _location_and_spread(rows: Floats) -> tuple[Floats, Floats]:
    centres, spreads = np.zeros((2, rows.shape[1]))
    step = max(LANES, 2**17 // len(rows))  # the copies stay in cache
    for some in (slice(j, j + step) for j in range(0, rows.shape[1], step)):
        columns = np.array(rows[:, some].T, np.result_type(rows, np.float32), order="C")
        columns.sort()
        _describe(columns, centres[some], spreads[some])
    return centres, spreads


def fit_scaling(rows: Floats, weights: Floats, *, standardize: bool, linear: bool) -> Scaling:
    """Choose a scaling from pilot rows.

    ``weights`` shrink the columns that share one variable. Without ``standardize``, all columns
    get one factor, a power of two that only keeps the numbers in float32's range. A ``linear``
    scaling is one that a model can be carried through.
    """
    centre, spread = _location_and_spread(rows)
    constant = spread < 1 / LARGEST
    limit = np.full(len(centre), _FAR)
    if not standardize:
        unit = 1.0 if constant.all() else 2.0 ** np.round(np.log2(spread.max()))
        factor = np.full(len(centre), 1 / unit)
    elif linear:
        factor = 1 / np.where(constant, np.where(centre == 0, 1.0, np.abs(centre)), spread)
    else:
        # A column that is constant in the pilot may vary later, in units that nothing reveals.
        # Any departure from the constant therefore counts as one fixed step.
        factor = weights / np.where(constant, 1 / LARGEST, spread)
        limit[constant] = _STEP * weights[constant]
    size = np.where(constant, 1.0, spread * factor)
    share = np.isnan(rows).mean(axis=0)
    marked = np.flatnonzero((share > 0) & (share < 1))
    marks = size[marked] * np.minimum(1 / np.sqrt(share[marked] * (1 - share[marked])), _STEP)
    return Scaling(centre, factor, limit, np.where(share > 0, 0.0, _STEP * size), marked, marks)


@inlined
def _squared_length(out: Floats, at: int, width: int) -> Any:
    squares = zeros_for(out)
    for j in range(width // LANES):
        squares = fma(load(out, at + j * LANES), load(out, at + j * LANES), squares)
    length = total(squares) if width >= LANES else out.dtype.type(0)
    for k in range(at + width - width % LANES, at + width):
        length += element(out, k) * element(out, k)
    return length


@inlined
def _hopefully(block: Floats, first: int, scaling: Scaling, out: Floats, at: int) -> Any:
    """Scale a row with no check, and return its squared length, rounded as by the above."""
    centre, factor, width = scaling.centre, scaling.factor, block.shape[1]
    squares, whole = zeros_for(out), width - width % LANES
    for j in range(0, whole, LANES):
        scaled = rounded_for(out, (load(block, first + j) - load(centre, j)) * load(factor, j))
        store(out, at + j, scaled)
        squares = fma(scaled, scaled, squares)
    length = total(squares) if whole else out.dtype.type(0)
    for k in range(whole, width):
        put(out, at + k, (element(block, first + k) - element(centre, k)) * element(factor, k))
        length += element(out, at + k) * element(out, at + k)
    return length


@inlined
def _carefully(values: Floats, scaling: Scaling, row: Floats) -> tuple[int, int]:
    centre, factor, limit, gap_value, gap_columns, gap_marks = scaling
    unusual = gaps = 0
    for j in range(len(values)):
        value = np.float64(values[j])
        scaled = min(max((value - centre[j]) * factor[j], -limit[j]), limit[j])
        usual = abs(value) <= LARGEST
        unusual += not usual
        gaps += value != value
        row[j] = scaled if usual else gap_value[j]
    for j in range(len(gap_columns)):
        row[len(values) + j] = 0.0 if abs(values[gap_columns[j]]) <= LARGEST else gap_marks[j]
    return unusual, gaps


@compiled
def standardise(
    block: Floats, scaling: Scaling, out: Floats, places: NDArray[np.int32], column: int
) -> tuple[int, int]:
    """Write each scaled row, then its squared length, to its place in ``out``, from ``column``.

    Values that are not finite, or beyond `LARGEST`, are written as gaps. Returns their number,
    and how many of them are NaN.
    """
    factor, width = scaling.factor, block.shape[1]
    full_width, unusual, gaps = width + len(scaling.gap_columns), 0, 0
    # A row that is shorter than this has no gap, and no value to cut off. A step away from a
    # constant column's value, however small, has so large a factor that it never is.
    short = _FAR**2 if full_width == width else 0.0
    for j in range(width):
        if factor[j] < _SHEER:
            short = min(short, 0.99 * scaling.limit[j] ** 2)
    hopeful = short > 0
    for i in range(len(block)):
        at = element(places, i) * out.shape[1] + column
        if hopeful:
            length = _hopefully(block, i * width, scaling, out, at)
            put(out, at + width, length)
            if length < short:
                continue
        found = _carefully(block[i], scaling, out[places[i], column:])
        put(out, at + full_width, _squared_length(out, at, full_width))
        unusual, gaps, hopeful = unusual + found[0], gaps + found[1], short > 0 and not found[0]
    return unusual, gaps
