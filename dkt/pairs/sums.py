"""Sum a core over every pair of items that are at hand, and read such sums as runs."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from dkt.discrepancies.cores import Core, gram
from dkt.inference.runs import SPREAD_ROWS, RowSpread, Runs, Units, centred, diagonals
from dkt.kernels.distances import Floats
from dkt.pairs.loops import Grouped, Totals, add_block, add_rectangle
from dkt.summaries.summary import Summary

_KERNEL_ROUNDING = 1e-5  # of a kernel value
_WORTH_THREADS = 1e9


def all_pairs(core: Core, rows: Grouped, n_groups: int) -> Summary:
    """No pass is running by now, so many items are cut into four parts for threads."""
    order = np.argsort(rows.groups, kind="stable")
    items, groups = rows.items[order], rows.groups[order].astype(np.int64)

    def part(a: slice, b: slice) -> Summary:
        totals = Totals.zeros(core, n_groups, n_groups)
        first, second = (Grouped(items[some], groups[some]) for some in (a, b))
        if a == b:
            add_block(core, first, totals)
        else:
            add_rectangle(core, first, second, totals)
        return totals.summary()

    size, width = items.shape
    if size**2 * (width + 64) < _WORTH_THREADS:
        return part(slice(size), slice(size))
    low, high = slice(size // 2), slice(size // 2, size)
    firsts = low, high, slice(size // 4), slice(size // 4, size // 2)
    with ThreadPoolExecutor(4) as pool:
        return sum(pool.map(part, firsts, (low, high, high, high)), Summary())


def matrices(summary: Summary, n_groups: int) -> tuple[Floats, Floats]:
    """Symmetric sums over ordered pairs of different items, and those over each item with itself.

    The entry after the last kernel counts the pairs.
    """
    depth = len(summary["squares"])
    between = summary.add_to("between", np.zeros((depth, n_groups, n_groups)))
    for matrix in between:
        matrix += matrix.T
    return between, summary.add_to("own", np.zeros((depth, n_groups)))


def grams(summary: Summary, n_groups: int) -> tuple[Floats, Floats]:
    """The core is a kernel, so its sums are inner products between the groups. And their counts."""
    between, own = matrices(summary, n_groups)
    diagonals(between)[:] += own
    return between[:-1], own[-1]


def rounding_of(sums: Floats, n_items: float) -> Floats:
    return _KERNEL_ROUNDING * np.array([np.abs(view).sum() for view in sums]) / n_items**3


def pair_runs(
    summary: Summary,
    core: Core,
    sample: Floats,
    slots: Sequence[int],
    *,
    labelled: bool = False,
    factor: float = 1.0,
) -> Runs:
    """``sample`` has some items, and ``slots`` how many group numbers each sample had."""
    sums, counts = grams(summary, sum(slots))
    few = sample[:SPREAD_ROWS]
    units, groups = Units.of(counts, slots, labelled=labelled), np.flatnonzero(counts)
    sums = sums[:, groups[:, None], groups] if len(groups) < sum(slots) else sums
    sums *= factor
    noise, two, smaller = rounding_of(sums, counts.sum()), len(slots) == 2, min(units.totals)
    for view in sums if two else ():
        view[:] = centred(view, units.counts)
    return replace(
        units.without_views().with_grams(sums, noise),
        row_spread=functools.cache(
            lambda: RowSpread.of(gram(core, few, few) * factor, bounded=two)
        ),
        spread=np.sqrt(2 * summary["squares"][:-1] / max(smaller * (smaller - 1), 1)),
    )
