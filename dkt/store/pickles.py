"""Turn what 0.2.0 and 0.1.0 pickled into version 1 of the stored forms.

A pickle names the classes of its day. Here each becomes a plain stand-in, so this module describes
those releases once and for all, and owes nothing to today's classes.
"""

import math
import os
import pickle
from collections import namedtuple
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dkt.data.failures import attempt
from dkt.errors import InputError
from dkt.store.container import Record
from dkt.store.results import Tree, record_of

_TUPLES = {
    "designs.features.FeatureMap": "core points columns landmarks centre",
    "discrepancies.core.KernelCore": "table width left right",
    "inference.effect.Noise": "along squares cubes freedom extra",
    "inference.runs.RowSpread": "trace frobenius largest",
    "inference.spacing.Spacing": "length gap",
    "inference.watching.Alarm": "row batch change_row change_batch",
    "inference.whitening.Whitening": "matrices kernels",
    "inference.witness.Drift": "edges values",
    "inference.witness.Witness": "scaling features weights offset",
    "kernels.catalogue.Kernel": "family bandwidth",
    "kernels.profiles.KernelTable": "profile metric squarings rate shape polynomials ladder",
    "kernels.scales.Column": "name cells span",
    "kernels.scaling.Scaling": "centre factor limit gap_value gap_columns gap_marks",
    "kernels.space.Space": "scaling kernels unit sample",
    "run.streams.digests.Bookmark": "n_rows sealed_rows seal held_back",
    "summaries.sketch_pass.Axes": "centre matrix",
}
_OBJECTS = """
    data.schema.Schema data.source.DataOptions data.source.Variable designs.columns.Powers
    designs.features.Fourier designs.features.Nystrom inference.effect.Effect
    inference.watching.Watch inference.watching.WatchState kernels.catalogue.Family
    kernels.scales.Scales report.guarded.PooledKernel report.guarded.PrivateResult
    report.guarded.RobustResult report.result.KernelResult report.result.Result
    report.streams.Status run.scoring.Scorer run.streams.basis.Basis run.streams.digests.Digest
    run.streams.monitoring.Feed run.streams.monitoring.Watcher streams.Monitor streams.Sketch
    summaries.tally.Tally
"""
_VALUES = """
    builtins.bytes builtins.bytearray builtins.object builtins.tuple _codecs.encode
    copyreg._reconstructor numpy.dtype numpy.ndarray numpy._core.multiarray._reconstruct
    numpy._core.multiarray.scalar numpy._core.numeric._frombuffer
    numpy._core._internal._convert_to_stringdtype_kwargs
    datetime.date datetime.datetime datetime.time datetime.timedelta datetime.timezone
    cftime._cftime._create_datetime cftime._cftime.datetime cftime._cftime.Datetime360Day
    cftime._cftime.DatetimeAllLeap cftime._cftime.DatetimeGregorian cftime._cftime.DatetimeJulian
    cftime._cftime.DatetimeNoLeap cftime._cftime.DatetimeProlepticGregorian
    pandas.Interval pandas._libs.interval.Interval pandas.Period pandas._libs.tslibs.period.Period
    pandas._libs.tslibs.timestamps._unpickle_timestamp
"""
"""All that a pickle may call: what makes arrays, and the labels along a coordinate."""

_FREQUENCIES = "Second Minute Hour Day Week MonthEnd QuarterEnd YearEnd"  # of a Period

_CACHED = """
    pandas. pyarrow. xarray. builtins.slice functools.partial dkt.discrepancies.items.
    dkt.inference.rank_sums. dkt.summaries.passes.
"""
"""How the names start of what a sketch or a monitor had worked out, and will again."""

_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}  # under protocols up to 2
_LARGEST = {"mmd": 2.0, "one-sample mmd": 2.0, "hsic": 0.25, "ksd": math.inf}
_LANES = 16


class _Unused:
    def __init__(self, *_: Any, **__: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...

    def __str__(self) -> str:
        raise pickle.UnpicklingError("a coordinate holds labels of an unknown type")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full = f"{_OLD_MODULES.get(module, module)}.{name}"
        own = full.removeprefix("dkt.") if full.startswith("dkt.") else ""
        if own in _TUPLES:
            return namedtuple(name, _TUPLES[own])
        if own in _OBJECTS.split():
            return type(name, (), {})
        frequency = module == "pandas._libs.tslibs.offsets" and name in _FREQUENCIES.split()
        if frequency or full in _VALUES.split():
            return super().find_class(module, name)
        if full.startswith(tuple(_CACHED.split())):
            return _Unused
        raise pickle.UnpicklingError(f"{full} is no part of anything that dkt 0.2.0 returned")


def _columns(variables: Any) -> tuple[Tree, Tree]:
    coords = {key: coord for v in variables for key, coord in v.coords.items()}
    grid, arrays = {}, {}
    for index, (key, (dims, values)) in enumerate(coords.items()):
        if values.dtype.kind in "biufmM":
            grid[key] = {"dims": dims, "array": f"coordinate_{index}"}
            arrays[f"coordinate_{index}"] = values
        else:
            grid[key] = {"dims": dims, "labels": values.astype(str).tolist()}
    columns = [vars(v) | {"coords": [*v.coords]} for v in variables]
    return {"columns": columns, "grid": grid}, arrays


def _features(features: Any, weights: Any) -> Tree:
    if type(features).__name__ == "Powers":
        width, fold = features.width, math.ceil(features.width / 2048)
        places = width if fold == 1 else _LANES * math.ceil(width / fold / _LANES)
        lines = weights.reshape(-1, _LANES * math.ceil(places / _LANES))[:, :places]
        pairs = lines[4:][np.triu_indices(len(lines) - 4, 1)]
        return {"features": "powers", "weights": np.append(lines[:4], pairs)}
    table = features.core.table
    if features.landmarks:
        return {
            "features": "landmarks",
            "weights": weights,
            "points": features.points,
            "profile": ("exponential", "power", "matern")[table.profile[0]],
            "metric": ("squared", "manhattan")[table.metric[0]],
            "rate": table.rate[0],
            "shape": table.shape[0],
        }
    cosines, sines = np.split(features.columns[0], 2)
    rows, used = np.divmod(cosines, sines[0] - cosines[0])
    points, rate = features.points[used], table.rate[rows[0]]
    return {"features": "waves", "weights": weights, "points": points, "rate": rate}


def _witness(scorer: Any) -> Tree:
    scaling, features, weights, offset = scorer.witness
    columns, arrays = _columns(scorer.variables)
    reading = columns | {"coordinates": arrays, "dim": scorer.dim, "chosen": scorer.chosen}
    reading |= {"row_dims": None, "missing": None}
    tree = {"scaling": scaling._asdict(), "offset": offset, "reading": reading}
    return tree | _features(features, weights)


def _plain(form: str, old: Any) -> Record:
    tree = vars(old) | {"form": form}
    if "kernels" in tree:
        tree["kernels"] = [vars(kernel) for kernel in old.kernels]
    return record_of(tree)


def _result(old: Any) -> Record:
    effect, scorer = old.effect, vars(old).pop("_scorer")
    sides = [
        {
            "kernel": kernel.family.name,
            "bandwidth": kernel.bandwidth,
            "columns": [column._asdict() for column in scales.columns],
            "scaling": scales.scaling._asdict(),
            "unit": scales.unit,
        }
        for kernel, scales in zip(effect.kernels, effect.scales, strict=True)
    ]
    old.effect = {name: getattr(effect, name) for name in ("estimate", "cautious", "n_rows")}
    old.effect |= {"largest": _LARGEST[old.test], "noise": effect.noise._asdict(), "sides": sides}
    old.drift, old.witness = [drift._asdict() for drift in old.drift], scorer and _witness(scorer)
    return _plain("test", old)


def _sketch(digest: Any) -> Record:
    schema, basis, (stated,) = digest.schema, digest.basis, digest.basis.stated.kernels
    columns, arrays = _columns(schema.variables)
    reading = ("dim", "variables", "nan_policy", "absent_chunks")
    columns |= {"container": schema.container, "ignored": schema.ignored}
    columns["options"] = {name: getattr(schema.options, name) for name in reading}
    design = {name: value for name, value in vars(basis.design).items() if name[0] != "_"}
    attributes = {
        "schema": columns,
        "bookmark": digest.bookmark._asdict(),
        "seed": digest.seed,
        "order": digest.order,
        "design": design | {"name": type(basis.design).__name__.lower()},
        "real_landmarks": bool(basis.real_landmarks),
        "kernels": [[kernel.family.name, kernel.bandwidth] for kernel in basis.space.kernels],
        "unit": basis.space.unit,
        "stated_kernel": [stated.family.name, stated.bandwidth],
        "stated_unit": basis.stated.unit,
        "n_varying": basis.n_varying,
    }
    parts = {"scaling": basis.space.scaling, "stated": basis.stated.scaling}
    for prefix, part in (parts | {"spread": basis.spread, "axes": basis.axes}).items():
        arrays |= {f"{prefix}_{name}": values for name, values in part._asdict().items()}
    arrays |= vars(digest.tally) | {"points": basis.points, "frequencies": basis.frequencies}
    arrays |= {"whitening": basis.whitening.matrices, "views": basis.whitening.kernels}
    return Record("sketch", attributes, arrays)


def _monitor(old: Any) -> Record:
    watcher = old._watcher
    _, attributes, arrays, _ = _sketch(watcher.reference)
    feed, state = watcher.feed, watcher.watch.state
    counts = ("n_rows", "n_batches", "n_blocks", "partial_start")
    attributes["monitor"] = {name: getattr(feed, name) for name in counts} | {
        "alpha": watcher.alpha,
        "spacing": watcher.spacing._asdict(),
        "bookmark": feed.bookmark._asdict(),
        "n_spaced": state.n_blocks,
        "evidence": state.evidence,
        "alarm": state.alarm and state.alarm._asdict(),
    }
    for name in ("totals", "snapshots", "witnesses", "witnessed", "partial", "waiting"):
        arrays[f"monitor_{name}"] = (vars(state) | vars(feed))[name]
    return Record("monitor", attributes, arrays)


_CONVERTERS: dict[str, Callable[[Any], Record]] = {
    "Result": _result,
    "PrivateResult": partial(_plain, "private"),
    "RobustResult": partial(_plain, "robust"),
    "Status": partial(_plain, "status"),
    "Sketch": lambda old: _sketch(old._digest),
    "Monitor": _monitor,
}


def _converted(path: str | os.PathLike[str]) -> Record:
    with open(path, "rb") as file:
        old, more = _Unpickler(file).load(), file.read(1)
    if not more and type(old).__name__ in _CONVERTERS:
        return _CONVERTERS[type(old).__name__](old)
    if not more and isinstance(old, float | np.ndarray) and np.asarray(old).dtype.kind == "f":
        return record_of({"form": "estimate", "value": old})
    raise InputError(
        f"{path} does not hold one result, sketch or monitor of dkt's. Under dkt 0.2.0, pickle "
        "each to a file of its own. What locate returned needs no converting."
    )


def from_pickle(path: str | os.PathLike[str]) -> Record:
    record = attempt(partial(_converted, path), f"{path} as a pickle of dkt 0.2.0")
    return record._replace(version=1)
