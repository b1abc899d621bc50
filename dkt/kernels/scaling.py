"""Centre and scale the columns, and give gaps a place among the numbers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.compiled import compiled, inlined, inner
from dkt.kernels.distances import Floats
from dkt.kernels.simd import (
    LANES,
    element,
    fma,
    load,
    prefetch,
    put,
    rounded_for,
    store,
    total,
    zeros_for,
)

LARGEST = 1e150
"""Values beyond this are refused, since their squares would overflow."""

FAR = 1e12  # standardised values are cut off here, so that squared distances fit in float32
_SHEER = 1e140  # a factor above this is a constant column's
_AHEAD = 12  # rows that are on their way to the cache
_STEP = 4.0  # where a value lies that the pilot gives no scale for
_SOFT = 16.0  # the least distance, in spreads, from which wild values are drawn in

_ROUNDING_64, _ROUNDING_32 = 4 * 2.0**-52, 2 * 2.0**-23  # what a few operations lose
_SENTINELS, _SENTINEL_RATIO = 3, 8.0  # so many repeated values are wild from so many spreads
_WILD_SHARE, _WILD_RATIO = 0.45, 100.0  # and so large a share of the distinct values
_UNLIKELY = 7.0  # minus the logarithm of a chance
_FEWEST_ORDINARY = 16  # rows, from which a minority can set the scale


ColumnScaling = tuple[float, float, float, float, bool]
"""A centre, a factor, a limit, what a gap becomes, and whether the column was constant."""


class Scaling(NamedTuple):
    """Column ``j`` becomes ``(value - centre[j]) * factor[j]``, held back at ``limit[j]``.

    A limit between `_STEP` and `FAR` is soft: values beyond it keep their order.
    """

    centre: NDArray[np.float64]
    factor: NDArray[np.float64]
    limit: NDArray[np.float64]
    gap_value: NDArray[np.float64]
    """What a gap becomes."""
    gap_columns: NDArray[np.int64]
    """The columns that each get a further one, to mark their gaps."""
    gap_marks: NDArray[np.float64]
    constant_columns: NDArray[np.int64] = np.zeros(0, np.int64)
    """The columns in which a value that is the centre but for rounding becomes 0."""

    @property
    def width(self) -> int:
        return len(self.centre) + len(self.gap_columns)

    def by_column(self) -> list[ColumnScaling]:
        is_constant = np.zeros(len(self.centre), bool)
        is_constant[self.constant_columns] = True
        return list(zip(*(own.tolist() for own in (*self[:4], is_constant)), strict=True))


def fixed_scaling(centre: Floats, factor: Floats) -> Scaling:
    """A scaling that owes nothing to the data. A gap lands on the centre."""
    width = len(centre)
    return Scaling(
        np.array(centre, np.float64),
        np.array(factor, np.float64),
        np.full(width, FAR),
        np.zeros(width),
        np.zeros(0, np.int64),
        np.zeros(0),
    )


@inlined
def _is_rounding(value: float, centre: float) -> bool:
    """Whether two numbers differ by rounding alone. Two integers never do."""
    single = np.float32(value) == value and np.float32(centre) == centre
    apart = abs(value - centre)
    close = apart <= abs(centre) * (_ROUNDING_32 if single else _ROUNDING_64)
    return close and (apart < 1 or abs(centre) > 2.0**64)


@inner
def _ordinary(values: Floats, levels: Floats) -> tuple[int, int]:
    """The start and stop of the sorted values that are not wild. ``levels`` is room to work in.

    Each distinct value counts once, so that a sentinel stands out whatever its share. Going out
    from their median, the wild ones begin at the first gap that is both wide, against the root mean
    square of those within it, and too empty for a tail as heavy as Cauchy's.
    """
    count, widest, levels[0] = 1, 0.0, values[0]
    for i in range(1, len(values)):
        gap = np.float64(element(values, i)) - element(values, i - 1)
        put(levels, count, element(values, i))
        count, widest = count + (gap > 0), max(widest, gap)
    low = high = (count - 1) // 2
    middle, reach, squares = levels[low], 0.0, 0.0
    if widest <= min(middle - levels[low - count // 4], levels[low + count // 4] - middle):
        return 0, len(values)  # the usual case: no gap is wide enough
    for within in range(1, count):
        below = middle - levels[low - 1] if low else np.inf
        above = levels[high + 1] - middle if high + 1 < count else np.inf
        step, spread, beyond = min(below, above), np.sqrt(squares / within), count - within
        if within >= beyond and reach > 0 and step > max(2 * reach, _SENTINEL_RATIO * spread):
            start, stop = 0, len(values)
            while values[start] < levels[low]:
                start += 1
            while values[stop - 1] > levels[high]:
                stop -= 1
            n_wild = len(values) - (stop - start)
            sentinels = beyond <= _SENTINELS and n_wild > beyond
            scattered = beyond <= _WILD_SHARE * count and step > _WILD_RATIO * spread
            unlikely = min(within, n_wild) * np.log(step / reach) > _UNLIKELY
            enough = stop - start >= min(_FEWEST_ORDINARY, n_wild)
            varied = not _is_rounding(levels[low], levels[high])
            if (sentinels or scattered) and unlikely and enough and varied:
                return start, stop
        low, high = (low - 1, high) if below < above else (low, high + 1)
        reach, squares = step, squares + step * step
    return 0, len(values)


@compiled
def _describe(columns: Floats, levels: Floats, found: Floats) -> None:
    """For each sorted column: its median, its standard deviation, and where wild values begin.

    Gaps, which come last, and wild values count for nothing. The ends of the rest are pulled in.
    """
    for j in range(len(columns)):
        count = columns.shape[1]
        while count and np.isnan(columns[j, count - 1]):
            count -= 1
        if not count:
            continue
        start, stop = _ordinary(columns[j, :count], levels)
        values, last = columns[j, start:stop], stop - start - 1
        trim, centre = min(1 + last // 50, last // 2), np.float64(values[last // 2])
        below, above = np.float64(values[trim]), np.float64(values[last - trim])
        size = max(centre - values[0], values[last] - centre)
        found[j, 0], found[j, 2] = centre, size if last + 1 < count else 0.0
        if not (_is_rounding(below, centre) and _is_rounding(above, centre)):
            size = min(size, 3 * (above - below))
        elif _is_rounding(values[0], centre) and _is_rounding(values[last], centre):
            continue
        unit, first, second = 1 / max(size, 1 / LARGEST**2), 0.0, 0.0
        for i in range(last + 1):
            share = min(max((element(values, i) - centre) * unit, -1.0), 1.0)
            first, second = first + share, second + share * share
        rows = columns.shape[1] - count + last + 1
        found[j, 1] = size * np.sqrt(max(second - first**2 / rows, 0.0) / (last + 1))


def location_and_spread(rows: Floats) -> Floats:
    """And how far from its centre a column's wild values begin, or 0 if it has none."""
    found, levels = np.zeros((rows.shape[1], 3)), np.empty(len(rows))
    step = max(LANES, 2**17 // len(rows))  # the copies stay in cache
    for some in (slice(j, j + step) for j in range(0, rows.shape[1], step)):
        columns = np.array(rows[:, some].T, np.result_type(rows, np.float32), order="C")
        columns.sort()
        _describe(columns, levels, found[some])
    return np.ascontiguousarray(found.T)


def fit_scaling(
    rows: Floats,
    weights: Floats,
    *,
    standardize: bool,
    linear: bool,
    describe: Callable[[Floats], Floats] = location_and_spread,
) -> Scaling:
    """Choose a scaling from pilot rows.

    ``weights`` shrink the columns that share one variable. Without ``standardize``, all columns
    get one factor, a power of two that only keeps the numbers in float32's range. A ``linear``
    scaling is one that a model can be carried through.
    """
    centre, spread, reach = describe(rows)
    constant = spread < 1 / LARGEST
    limit = np.full(len(centre), FAR)
    if not standardize:
        unit = 1.0 if constant.all() else 2.0 ** np.round(np.log2(spread.max()))
        factor = np.full(len(centre), 1 / unit)
    elif linear:
        factor = 1 / np.where(constant, np.where(centre == 0, 1.0, np.abs(centre)), spread)
    else:
        # A column that is constant in the pilot may vary later, in units that nothing reveals.
        # Any departure from the constant therefore counts as one fixed step.
        factor = weights / np.where(constant, 1 / LARGEST, spread)
        # Left where they are, wild values would cost their rows' other columns all their digits.
        limit[reach > 0] = np.maximum(2 * reach * factor, _SOFT)[reach > 0]
        limit[constant] = _STEP * weights[constant]
    size = np.where(constant, 1.0, spread * factor)
    share = np.isnan(rows).mean(axis=0)
    marked = np.flatnonzero((share > 0) & (share < 1))
    marks = size[marked] * np.minimum(1 / np.sqrt(share[marked] * (1 - share[marked])), _STEP)
    gap_value = np.where(share > 0, 0.0, _STEP * size)
    return Scaling(centre, factor, limit, gap_value, marked, marks, np.flatnonzero(limit <= _STEP))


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
def _gapless(block: Floats, first: int, scaling: Scaling, out: Floats, at: int) -> Any:
    """The same for a row that is followed by marks of gaps, which it is taken to have none of."""
    centre, factor, width = scaling.centre, scaling.factor, block.shape[1]
    for start in range(0, width if width >= LANES else 0, LANES):
        j = min(start, width - LANES)
        store(out, at + j, (load(block, first + j) - load(centre, j)) * load(factor, j))
    for k in range(0 if width >= LANES else width):
        put(out, at + k, (element(block, first + k) - element(centre, k)) * element(factor, k))
    for k in range(len(scaling.gap_columns)):
        put(out, at + width + k, 0.0)
    return _squared_length(out, at, width + len(scaling.gap_columns))


@inlined
def _any_limit(limit: Floats) -> bool:
    found = False
    for j in range(len(limit)):
        found |= limit[j] < FAR
    return found


@inlined
def _any_square_from(out: Floats, at: int, width: int, least: float) -> bool:
    found = False
    for k in range(at, at + width):
        found |= element(out, k) * element(out, k) >= least
    return found


@inlined
def _held_back(value: float, centre: float, factor: float, limit: float) -> float:
    return min(max((value - centre) * factor, -limit), limit)


@inlined
def _stretch(value: float, centre: float, factor: float, limit: float) -> float:
    """The factor by which a value that was held back at a soft limit keeps its order."""
    beyond = abs(value - centre) * factor / limit
    is_wild = beyond > 1 and _STEP < limit < FAR and abs(value) <= LARGEST
    return 1 + np.log1p(np.log(beyond)) if is_wild else 1.0


@inlined
def _carefully(values: Floats, scaling: Scaling, row: Floats) -> tuple[int, int]:
    centre, factor, limit, gap_value, gap_columns, gap_marks, constant_columns = scaling
    unusual = gaps = wild = 0
    for j in range(len(values)):
        value = np.float64(values[j])
        scaled = _held_back(value, centre[j], factor[j], limit[j])
        usual = abs(value) <= LARGEST
        unusual += not usual
        gaps += value != value
        wild += (abs(scaled) == limit[j]) & (limit[j] > _STEP)
        row[j] = scaled if usual else gap_value[j]
    for j in range(len(values) if wild else 0):
        row[j] *= _stretch(np.float64(values[j]), centre[j], factor[j], limit[j])
    for j in constant_columns:
        if _is_rounding(np.float64(values[j]), centre[j]):
            row[j] = 0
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
    short = FAR**2
    for j in range(width if _any_limit(scaling.limit) else 0):
        if factor[j] < _SHEER:
            short = min(short, 0.99 * scaling.limit[j] ** 2)
    hopeful = short > 0
    for i in range(len(block)):
        at = element(places, i) * out.shape[1] + column
        soon = element(places, min(i + _AHEAD, len(block) - 1)) * out.shape[1] + column
        for j in range(0, min(width, _AHEAD * LANES) + 1, LANES):
            prefetch(block, (i + _AHEAD) * width + j)
            prefetch(out, soon + j)
        if hopeful:
            if full_width == width:
                length = _hopefully(block, i * width, scaling, out, at)
            else:
                length = _gapless(block, i * width, scaling, out, at)
            put(out, at + full_width, length)
            # A wide row is long, and may still have no value that is.
            if length < short or (length < FAR**2 and not _any_square_from(out, at, width, short)):
                continue
        found = _carefully(block[i], scaling, out[places[i], column:])
        put(out, at + full_width, _squared_length(out, at, full_width))
        unusual, gaps, hopeful = unusual + found[0], gaps + found[1], short > 0 and not found[0]
    return unusual, gaps


@compiled
def standardise_column(
    values: NDArray[Any],
    bounds: NDArray[np.int64],
    scaling: ColumnScaling,
    out: Floats,
    places: NDArray[np.int64],
    gaps: NDArray[np.int64],
) -> int:
    """The same for one column, whose part between each two ``bounds`` goes to its place in ``out``.

    It adds up each part's gaps, and returns how many values were written as gaps.
    """
    centre, factor, limit, gap_value, is_constant = scaling
    unusual = 0
    for part in range(len(places)):
        own, room, missing, wild = (
            values[bounds[part] : bounds[part + 1]],
            out[places[part] :],
            0,
            0,
        )
        for i in range(len(own)):
            value = np.float64(element(own, i))
            scaled, usual = _held_back(value, centre, factor, limit), abs(value) <= LARGEST
            unusual += not usual
            missing += value != value
            wild += abs(scaled) == limit
            put(room, i, scaled if usual else gap_value)
        for i in range(len(own) if wild and _STEP < limit < FAR else 0):
            if abs(room[i]) == out.dtype.type(limit):
                room[i] *= _stretch(np.float64(own[i]), centre, factor, limit)
        for i in range(len(own) if is_constant else 0):
            room[i] = 0 if _is_rounding(np.float64(own[i]), centre) else room[i]
        gaps[part] += missing
    return unusual
