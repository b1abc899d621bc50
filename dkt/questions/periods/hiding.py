"""Keep single values out of a saved sketch by periods.

An exact sum gives a value away wherever the others are known: as gaps, as zeros, or as any
constant. So a sum of a few values is not saved, and the rest are rounded to what one row adds.
"""

from dataclasses import replace

import numpy as np

from dkt.channels.basis import Basis
from dkt.channels.period_features import ColumnSums
from dkt.channels.tallies.channel import Tallies
from dkt.errors import InputError
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import FAR, Scaling
from dkt.questions.periods.history import GRAIN, MOMENTS, REPEATS, SCALED, History
from dkt.questions.periods.strata import NUMBERS, PERIOD, STRATUM
from dkt.summaries.grouping import BLOCK
from dkt.summaries.summary import Summary

Arrays = dict[str, Floats]

_FEW_SHORT = 0.1


def is_too_short_to_hide(history: History) -> bool:
    counts = history.parts["counts"] if history.parts.names else np.zeros(0)
    in_short_parts = counts[counts < BLOCK].sum() / history.counts.sum()
    return bool(max(np.mean(history.counts < BLOCK), in_short_parts) > _FEW_SHORT)


def _is_plain(sums: ColumnSums, scaling: Scaling) -> Floats:
    """Where the sum over all rows tells the mean."""
    return (sums.present == sums.rows) & (scaling.limit == FAR)


def grain_of(arrays: Arrays, reach: Floats, scaling: Scaling) -> Floats:
    """From the ``reach`` of the tallied rows. If those are all alike, whatever the others add to
    the sum may be one row's."""
    sums = ColumnSums.of(arrays[MOMENTS])
    beyond = np.abs(arrays[SCALED] / scaling.factor - arrays["counts"][:, None] * sums.means)
    partly = sums.rows < arrays["counts"][:, None]
    return np.where(reach > 0, reach, beyond * (partly & _is_plain(sums, scaling)))


def _to_nearest(values: Floats, units: Floats) -> Floats:
    return np.where(units > 0, np.rint(values / np.where(units > 0, units, 1)) * units, values)


def _segments_of(tallies: Tallies) -> tuple[Floats, Floats]:
    """Where the sum of each number in each segment lies, and that number's column."""
    book, places = tallies.book, tallies.book.places
    cells = np.flatnonzero(book.cells.spans == 1)
    starts = np.arange(places.segments, places.tails, places.stride) + 1 + places.stride // 3 * 2
    return np.add.outer(starts, cells).ravel(), np.tile(book.cells.columns[cells], len(starts))


def _without_few(arrays: Arrays, basis: Basis) -> Arrays:
    """Of a few rows only the count is left, and so it is of a column's few values."""
    long = (arrays["counts"] >= BLOCK)[:, None]
    own = {name: each * long if each.ndim == 2 else each for name, each in arrays.items()}
    sums = ColumnSums.of(own[MOMENTS])
    many = sums.present >= BLOCK
    own[MOMENTS] = sums._replace(first=sums.first * many, second=sums.second * many).joined()
    own[SCALED] *= many & _is_plain(sums, basis.encoding.spaces[0].scaling)
    if tallies := basis.channel(Tallies):
        places, columns = _segments_of(tallies)
        own[tallies.name][:, places] *= many[:, columns]
    return own


def _rounded(arrays: Arrays, basis: Basis) -> Arrays:
    """That adds less to a mean's variance than one row does. Rounded sums stay as they are."""
    sums, grain, cells = ColumnSums.of(arrays[MOMENTS]), arrays[GRAIN], basis.setting.cells()
    factor = basis.encoding.spaces[0].scaling.factor
    units = np.exp2(np.ceil(np.log2(grain.clip(1e-300)))) * (grain > 0)
    # The signs that spell a level move a sum by 2, and their squares follow from the sum.
    signs = (cells.spans > 1).repeat(cells.spans)
    units[:, signs] = BLOCK
    first = _to_nearest(sums.first, units)
    squares = _to_nearest(sums.second - sums.first * sums.means, units**2 / 4 * ~signs)
    second = squares + first**2 / sums.present.clip(1)
    moments = sums._replace(first=first, second=np.where(signs | (grain == 0), sums.second, second))
    own = {
        MOMENTS: moments.joined(),
        SCALED: _to_nearest(arrays[SCALED], units * factor),
        GRAIN: np.zeros_like(grain),
    }
    if NUMBERS in arrays:
        own[NUMBERS] = np.rint(arrays[NUMBERS] * 4) / 4
    if tallies := basis.channel(Tallies):
        (places, columns), counted = _segments_of(tallies), arrays[tallies.name].copy()
        steps = tallies.steps(counted)[:, None]
        counted[:, places] = _to_nearest(counted[:, places], units[:, columns] * steps)
        own[tallies.name] = tallies.blurred(counted)
    return arrays | own


def _hidden(history: History, rounded: bool) -> History:
    def hide(sums: Summary) -> Arrays:
        own = _without_few({name: sums[name] for name in sums.names}, history.basis)
        return _rounded(own, history.basis) if rounded else own

    if not history.parts.names:
        return replace(history, sums=Summary.of(hide(history.sums)), hidden=True)
    parts, whole = hide(history.parts), history.sums
    starts = parts[PERIOD].searchsorted(range(len(history)))
    sums = {name: np.add.reduceat(parts[name], starts) for name in whole.names if name in parts}
    sums[REPEATS] = whole[REPEATS] * (history.counts >= BLOCK)[:, None]
    return replace(history, sums=Summary.of(sums), parts=Summary.of(parts), hidden=True)


def evenly_hidden(history: History) -> History:
    """If some of its periods were saved, the later ones lose what those lost, to be like them."""
    return _hidden(history, rounded=False) if history.hidden else history


def concealed(history: History) -> History:
    """A stray period of a few rows keeps only its count. A sketch of such periods is refused."""
    if is_too_short_to_hide(history):
        raise InputError(
            f"This sketch has periods{', or strata within them,' * bool(history.given)} of under "
            f"{BLOCK} rows, whose sums give those rows away. Take "
            "longer periods; or, if whoever reads the file may see them, save with allow_rows=True."
        )
    history = _hidden(history, rounded=True)
    if (parts := history.parts).names:
        named = parts[STRATUM][parts["counts"] >= BLOCK].tolist()
        history = replace(history, strata={key: history.strata[key] for key in named})
    return history
