"""HSIC as the mean over pairs of a product of two centred kernels, which can be summed by runs.

The centring is that of Szekely and Rizzo (Annals of Statistics, 2014). Under it every pair of
different rows has the same expectation, so any set of them gives an unbiased estimate.
"""

from typing import Any, NamedTuple

import numpy as np

from dkt.discrepancies.core import KernelCore, evaluate
from dkt.kernels.distances import TILE_SIZE, Floats, add_notes
from dkt.kernels.profiles import kernel_values
from dkt.kernels.simd import LANES, load, store


class CentredProduct(NamedTuple):
    """An item is x, then y, then what centres the one kernel of each, from column ``notes``."""

    x: KernelCore
    y: KernelCore
    notes: int

    @property
    def n_values(self) -> int:
        return 1

    @property
    def work_rows(self) -> int:
        return 1 + self.y.work_rows


@evaluate.register(CentredProduct)
def _centred_product(core: CentredProduct, pairs: Any, work: Floats) -> None:
    x, y, notes = core
    kernel_values(x.table, pairs, x.left, x.right, x.width, work)
    add_notes(pairs, notes, -1.0, work[0])
    kernel_values(y.table, pairs, y.left, y.right, y.width, work[1:])
    add_notes(pairs, notes + 1, -1.0, work[1])
    for p in range(0, pairs.size, LANES):
        store(work, p, load(work, p) * load(work, TILE_SIZE + p))


def centring(row_sums: Floats) -> Floats:
    """Each row's note, from the sum of its kernel values with all other rows."""
    n = len(row_sums)
    return (row_sums - np.sum(row_sums) / (2 * (n - 1))) / (n - 2)


def unbiasing(n: int) -> float:
    """What turns the mean of the product over pairs of ``n`` rows into HSIC."""
    return (n - 1) / (n - 3)
