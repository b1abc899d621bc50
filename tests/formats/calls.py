"""The calls that wrote the files beside this one, which must never be written again."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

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


def grouped_test(**options):
    """checkpoint-3.zarr is this call, stopped after x."""
    return dkt.mmd_test(table(7, 96), table(8, 96, 0.2), groups=np.arange(96) // 8, **options)


def write_default(folder):
    """Run with 0.3.0. said-0.3.0.json has the answers that its files gave then."""
    reference = dkt.sketch(table(0, 240), like=dkt.sketch(table(6, 240), rng=0))
    reference.save(folder / "sketch-2.zarr", allow_rows=True)
    monitor = dkt.Monitor(reference, alpha=0.05)
    monitor.catch_up(table(1, 400)[:203])
    monitor.save(folder / "monitor-2.zarr")


def field(seed, n, shift=0.0):
    """Its cells lie along dates of a model's calendar, which NumPy has no type for."""
    days = xr.date_range("2000-02-28", periods=2, calendar="noleap", use_cftime=True)
    values = np.random.RandomState(seed).normal(shift, size=(2, n))
    return xr.DataArray(values, {"day": days}, ("day", "member"), name="heat")


def rows(seed, n=300, width=3):
    return np.random.RandomState(seed).normal(size=(n, width))


PROBES = {
    "default": lambda: table(9, 5),
    "columns": lambda: rows(9, 5),
    "fourier": lambda: field(9, 5),
    "pairs": lambda: rows(9, 5),
    "against-sketch": lambda: table(9, 5),
}
"""The rows that each pickled witness scored."""


def pickle_results(folder):
    """Run with 0.2.0. Beside the pickles, said.json has what each said of itself."""
    x, y, few = rows(0), rows(1), {"n_resamples": 199, "rng": 0}
    reference = dkt.load(FOLDER / "sketch-1.zarr")
    monitor = dkt.load(FOLDER / "monitor-1.zarr")
    made = {
        "default": dkt.mmd_test(table(0, 200), table(1, 200, 0.3), rng=0),
        "columns": dkt.mmd_test(x, y * [1, 1.2, 1], rng=0),
        "fourier": dkt.mmd_test(
            field(0, 300),
            field(1, 300, 0.5),
            dim="member",
            design=dkt.Fourier(12),
            kernel=["laplace", "imq"],
            **few,
        ),
        "pairs": dkt.mmd_test(
            x[:60], y[:60] + 1, design=dkt.Block(8), kernel="matern_1.5_l2", tolerance=0.01, **few
        ),
        "against-sketch": dkt.mmd_test(reference, table(4, 300, 1.0), **few),
        "hsic": dkt.hsic_test(x, x[:, :2] + y[:, :2], **few),
        "ksd": dkt.ksd_test(x, np.negative, n_resamples=199, rng=2**70),
        "estimate": dkt.mmd(x, y, bandwidth=[1.0, 2.0]),
        "private": dkt.dpmmd(x, y + 3, epsilon=5),
        "robust": dkt.dchsic(x[:100], x[:100], corrupted=1, order="independent", rng=0),
        "status": monitor.update(table(5, 100, shift=3.0)),
        "sketch": dkt.sketch(table(0, 80), like=reference),
        "monitor": monitor,
    }
    said = {}
    for index, (name, result) in enumerate(made.items()):
        protocol = 2 + index % 4
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(result, protocol))
        said[name] = {"text": str(result)}
        if hasattr(result, "to_json"):
            said[name]["json"] = json.loads(result.to_json())
        if name in PROBES:
            said[name]["witness"] = result.witness(PROBES[name]()).tolist()
    said["sketch"]["statistic"] = dkt.mmd_test(made["sketch"], table(4, 300), **few).statistic
    said["monitor"]["next"] = str(monitor.update(table(6, 100, shift=3.0)))
    (folder / "said.json").write_text(json.dumps(said))
