"""How near each routine of the pass comes to what one core can do.

python -m benchmarks.tiles

The limits are measured in the same run: a large float32 matrix product, and a copy of the batch.
"""

from functools import partial

import numpy as np
from dkt.designs.feature_sums import FeatureAdder
from dkt.run.layout import lay_out_test
from dkt.run.options import TestOptions
from dkt.run.problem import pose
from dkt.run.study import Study
from threadpoolctl import threadpool_limits

from benchmarks.common import header, machine, median_times, row
from dkt.kernels.scaling import standardise
from dkt.kernels.space import read_only
from dkt.pairs.loops import Grouped, Totals, add_blocks
from dkt.summaries.grouping import Batch


def seconds(function, *arguments):
    return median_times(partial(function, *arguments), repeats=21)[0]


def routines(test, d):
    """For each: its name, its time, and the flops of its matrix products or the bytes it reads."""
    rng, options = np.random.default_rng(0), TestOptions()
    x, y = rng.standard_normal((2, max(2**20 // d, 400), d), np.float32)
    study = Study.begin(lay_out_test(pose(test, x, y, options), options, 0), rng)
    n, tools = min(study.layout.survey.items_held, len(x)), study.tools
    items = tools.encoder.encode([x[:n], y[:n]][: len(tools.encoder.slots)])
    batch = Batch(items, np.array([0, n]), np.zeros(1, np.int64))

    def added(adder):
        return seconds(adder.add, batch, np.zeros((1, adder.size)))

    flops = 2 * n * d * len(tools.maps[0].points)
    if test == "ksd":
        return n, items, [("Stein landmarks", added(FeatureAdder(tools.maps[0])), 4 * flops)]
    scaling, places = tools.encoder.slots[0].scaling, np.arange(n, dtype=np.int32)
    some = Grouped(items[:1024], np.zeros(min(n, 1024), np.int64))
    pairs = seconds(add_blocks, tools.core, some, 1024, Totals.zeros(tools.core, 1, 1))
    return (
        n,
        items,
        [
            ("Scaling", seconds(standardise, read_only(x[:n]), scaling, items, places, 0), None),
            ("Columns' features", added(tools.columns.adder()), None),
            ("Landmarks", added(FeatureAdder(tools.maps[0])), flops),
            ("Pairs of rows", pairs * n / len(some.items), n * len(some.items) * d),
        ],
    )


def main():
    a = np.ones((1536, 1536), np.float32)
    peak = 2 * len(a) ** 3 / seconds(np.matmul, a, a)
    print(f"A matrix product runs at {peak / 1e9:.0f} GFLOP/s.")
    header("Routine", "d", "ns a row", "Share of the limit", "Limit")
    lines = []
    for test in ("mmd", "ksd"):
        for d in (8, 64, 784):
            n, items, found = routines(test, d)
            copy = seconds(np.copyto, np.empty_like(items), items)
            for name, taken, flops in found:
                least, limit = (flops / peak, "matrix product") if flops else (copy, "copy")
                lines.append((name, d, f"{taken / n * 1e9:,.0f}", f"{least / taken:.0%}", limit))
    for line in sorted(lines):
        row(*line)


if __name__ == "__main__":
    print(machine())
    with threadpool_limits(1):
        main()
