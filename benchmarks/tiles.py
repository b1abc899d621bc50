"""How near each routine of the pass comes to what one core can do.

python -m benchmarks.tiles

The limits are measured in the same run: a large float32 matrix product, and a copy of the batch.
"""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import header, machine, median_times, row
from benchmarks.stages import fitted
from dkt.kernels.scaling import standardise
from dkt.kernels.space import read_only
from dkt.pairs.loops import Grouped, Totals, add_block
from dkt.summaries.grouping import Batch


def seconds(function, *arguments):
    return median_times(partial(function, *arguments), repeats=21)[0]


def routines(test, d):
    """For each: its name, its time, and the flops of its matrix products or the bytes it reads."""
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, max(2**20 // d, 400), d), np.float32)
    layout, basis = fitted(test, x, y)
    n, encoding, features = min(layout.way.items_held, len(x)), basis.encoding, basis.features
    items = encoding.encoder.encode([x[:n], y[:n]][: len(encoding.encoder.slots)])
    batch = Batch(items, np.array([0, n]), np.zeros(1, np.int64))

    def added(name):
        (adder,) = features[name].adders()
        return seconds(adder.add, batch, np.zeros((1, adder.size)))

    flops = 2 * n * d * len(features["landmarks"].points)
    if test == "ksd":
        return n, items, [("Stein landmarks", added("landmarks"), 4 * flops)]
    scaling, places = encoding.encoder.slots[0].scaling, np.arange(n, dtype=np.int32)
    some = Grouped(items[:1024], np.zeros(min(n, 1024), np.int64))
    pairs = seconds(add_block, encoding.core, some, Totals.zeros(encoding.core, 1, 1))
    return (
        n,
        items,
        [
            ("Scaling", seconds(standardise, read_only(x[:n]), scaling, items, places, 0), None),
            ("Columns' features", added("powers"), None),
            ("Landmarks", added("landmarks"), flops),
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
