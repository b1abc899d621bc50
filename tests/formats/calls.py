"""The calls that wrote the files beside this one, which must never be written again."""

from pathlib import Path

import numpy as np
import pandas as pd

import dkt

FOLDER = Path(__file__).parent
CHECKPOINTED = {"design": dkt.Nystrom(4), "bandwidth": "median", "rng": 1}


def table(seed, n, shift=0.0):
    """RandomState gives the same numbers in every version of NumPy."""
    rng = np.random.RandomState(seed)
    return pd.DataFrame({"size": rng.normal(shift, size=n), "kind": rng.choice(["a", "b"], n)})


def write(folder):
    reference = dkt.sketch(table(6, 240), design=dkt.Nystrom(8), bandwidth="median", rng=0)
    reference = dkt.sketch(table(0, 240), like=reference)
    reference.save(folder / "sketch-1.zarr", allow_rows=True)
    monitor = dkt.Monitor(reference, alpha=0.05)
    monitor.catch_up(table(1, 400)[:203])
    monitor.save(folder / "monitor-1.zarr")
    dkt.mmd_test(
        table(2, 40), table(3, 40), checkpoint=folder / "checkpoint-1.zarr", **CHECKPOINTED
    )


def default_test(**options):
    """It wrote checkpoint-1-default.zarr and checkpoint-2.zarr."""
    return dkt.mmd_test(table(7, 12), table(8, 12, shift=0.5), rng=2, **options)
