"""Each number's mean and spread in the data's own units, from the sums of a pass."""

from collections.abc import Mapping

import numpy as np

from dkt.channels.basis import Basis
from dkt.channels.clues import Moments
from dkt.channels.column_features import REACH
from dkt.channels.columns import ColumnPowers
from dkt.channels.tallies.channel import Tallies
from dkt.kernels.distances import Floats


def moments_of(basis: Basis, sums: Mapping[str, Floats], counts: Floats) -> Moments | None:
    """By group. The powers cover every row, but are cut off; the tallies add what lies beyond.

    None if the rows are so wide that their columns' powers were added together.
    """
    powers, tallies = basis.channel(ColumnPowers), basis.channel(Tallies)
    if powers is None or not powers.by_column:
        return None
    scaling = basis.encoding.spaces[0].scaling
    rows, first, second = powers.present(sums[powers.name], counts)
    reach = REACH / scaling.factor
    if tallies is None:
        return Moments(scaling.centre, rows, first * reach, second * reach**2)
    book, own = tallies.book, sums[tallies.name]
    columns, beyond = book.cells.columns, np.zeros((3, *rows.shape))
    beyond[:, :, columns] = own[:, book.places.tails :].reshape(len(own), -1, 3).transpose(2, 0, 1)
    gaps = np.zeros_like(rows)  # those that no mark shows, and that the powers took for a value
    gaps[:, columns] = own[:, book.bins.starts[1 : len(columns) + 1] - 1]
    gaps *= (counts / own[:, book.places.rows].clip(1e-300))[:, None]  # not every row is counted
    gaps[:, scaling.gap_columns] = 0
    taken = np.minimum(scaling.gap_value / REACH, 1)
    first, second = (first - gaps * taken) * reach, (second - gaps * taken**2) * reach**2
    return Moments(scaling.centre, rows - gaps, first + beyond[1], second + beyond[2])
