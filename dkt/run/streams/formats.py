"""The files of sketches and monitors, field by field. docs/formats.md describes it."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.schema import Schema
from dkt.data.source import DataOptions
from dkt.errors import InputError
from dkt.inference.runs import RowSpread
from dkt.inference.spacing import Spacing
from dkt.inference.watching import Alarm, WatchState
from dkt.inference.whitening import Whitening
from dkt.kernels.catalogue import Kernel, family_named
from dkt.kernels.scaling import Scaling
from dkt.kernels.space import Space
from dkt.run.options import DESIGNS
from dkt.run.streams.basis import Basis
from dkt.run.streams.concealing import concealed
from dkt.run.streams.digests import Bookmark, Digest
from dkt.run.streams.monitoring import Feed, Watcher
from dkt.store.container import Record
from dkt.store.variables import variables_entries, variables_from
from dkt.summaries.sketch_pass import Axes
from dkt.summaries.tally import Tally

SKETCH, MONITOR = "sketch", "monitor"

Arrays = dict[str, NDArray[Any]]
_READING = ("dim", "variables", "nan_policy", "absent_chunks")
_WATCHED = ("totals", "snapshots", "witnesses", "witnessed")


def _prefixed(prefix: str, parts: Any) -> Arrays:
    return {f"{prefix}_{name}": values for name, values in parts._asdict().items()}


def _gathered(kind: Any, prefix: str, arrays: Arrays) -> Any:
    """A field that an earlier release did not have keeps its default."""
    keys = {name: f"{prefix}_{name}" for name in kind._fields}
    later = kind._field_defaults
    return kind(**{name: arrays[k] for name, k in keys.items() if k in arrays or name not in later})


def _schema_entries(schema: Schema) -> tuple[dict[str, Any], Arrays]:
    entries, arrays = variables_entries(schema.variables)
    if schema.constants is not None:
        arrays["constants"] = schema.constants
    reading = {name: getattr(schema.options, name) for name in _READING}
    if schema.options.missing:
        reading["missing"] = schema.options.missing
    entries |= {"container": schema.container, "ignored": schema.ignored}
    return entries | {"options": reading, "row_dims": schema.row_dims}, arrays


def _schema_from(held: dict[str, Any], arrays: Arrays) -> Schema:
    variables = variables_from(held, arrays)
    ignored = tuple((name, reason) for name, reason in held["ignored"])
    options, row_dims = DataOptions(**held["options"]), held.get("row_dims")
    row_dims = None if row_dims is None else tuple(row_dims)
    return Schema(held["container"], variables, ignored, options, row_dims, arrays.get("constants"))


def sketch_record(digest: Digest, *, allow_rows: bool) -> Record:
    tally = digest.tally
    saved = tally.settled() if allow_rows else concealed(tally, digest.basis)
    if saved is None:
        raise InputError(
            f"This sketch sums only {tally.counts.sum():,} rows, so its file could be solved for "
            "them and give them away. Sketch 500 rows or more; or, if whoever reads the file may "
            "see them, save with allow_rows=True."
        )
    return _record(digest, saved)


def _record(digest: Digest, tally: Tally) -> Record:
    basis, (stated,) = digest.basis, digest.basis.stated.kernels
    schema, arrays = _schema_entries(digest.schema)
    attributes = {
        "schema": schema,
        "bookmark": digest.bookmark._asdict(),
        "seed": digest.seed,
        "order": digest.order,
        "design": {"name": basis.design.name, **asdict(basis.design)},
        "real_landmarks": bool(basis.real_landmarks),
        "kernels": [[k.family.name, k.bandwidth] for k in basis.space.kernels],
        "stated_kernel": [stated.family.name, stated.bandwidth],
        "stated_unit": basis.stated.unit,
        "n_varying": basis.n_varying,
        "unit": basis.space.unit,
    }
    arrays |= {field.name: getattr(tally, field.name) for field in fields(tally)}
    arrays |= _prefixed("scaling", basis.space.scaling) | _prefixed("spread", basis.spread)
    arrays |= _prefixed("stated", basis.stated.scaling)
    arrays |= _prefixed("axes", basis.axes) | {
        "points": basis.points,
        "frequencies": basis.frequencies,
        "whitening": basis.whitening.matrices.astype(np.float32),
        "views": basis.whitening.kernels,
    }
    return Record(SKETCH, attributes, arrays)


def _require_shapes(arrays: Arrays, shapes: dict[str, tuple[int, ...]]) -> None:
    """Compiled code trusts the sizes of its arrays."""
    for name, shape in shapes.items():
        if arrays[name].shape != shape:
            raise ValueError(f"{name} has shape {arrays[name].shape}, not {shape}")


def sketch_from(record: Record) -> Digest:
    held, arrays = record.attributes, record.arrays
    schema, scaling = _schema_from(held["schema"], arrays), _gathered(Scaling, "scaling", arrays)
    *kernels, stated = (
        Kernel(family_named(name), bandwidth)
        for name, bandwidth in (*held["kernels"], held["stated_kernel"])
    )
    no_sample, settings = (
        np.zeros((0, scaling.width + 1), arrays["points"].dtype),
        dict(held["design"]),
    )
    design: Any = DESIGNS[settings.pop("name")](**settings)
    basis = Basis(
        Space(scaling, tuple(kernels), held["unit"], no_sample),
        design,
        arrays["points"],
        held["real_landmarks"],
        Whitening(arrays["whitening"].astype(np.float64), arrays["views"]),
        _gathered(RowSpread, "spread", arrays),
        _gathered(Axes, "axes", arrays),
        Space(_gathered(Scaling, "stated", arrays), (stated,), held["stated_unit"], no_sample),
        arrays["frequencies"],
        held["n_varying"],
    )
    _require_shapes(
        arrays,
        {
            f"{prefix}_{name}": (schema.width,)
            for prefix in ("scaling", "stated")
            for name in ("centre", "factor", "limit", "gap_value")
        }
        | {name: (len(arrays[name]), scaling.width + 1) for name in ("points", "frequencies")}
        | {"sums": (len(arrays["counts"]), basis.features.columns.size)},
    )
    tally = Tally(*(arrays[field.name] for field in fields(Tally)))
    return Digest(schema, basis, tally, Bookmark(**held["bookmark"]), held["seed"], held["order"])


def monitor_record(watcher: Watcher) -> Record:
    _, attributes, arrays, _ = _record(watcher.reference, watcher.reference.tally.without_runs())
    feed, state = watcher.feed, watcher.watch.state
    attributes["monitor"] = {
        "alpha": watcher.alpha,
        "spacing": watcher.spacing._asdict(),
        "n_rows": feed.n_rows,
        "n_batches": feed.n_batches,
        "n_blocks": feed.n_blocks,
        "partial_start": feed.partial_start,
        "bookmark": feed.bookmark._asdict(),
        "n_spaced": state.n_blocks,
        "evidence": state.evidence,
        "alarm": state.alarm and state.alarm._asdict(),
    }
    watched = {f"monitor_{name}": getattr(state, name) for name in _WATCHED}
    fed = {"monitor_partial": feed.partial, "monitor_waiting": feed.waiting}
    return Record(MONITOR, attributes, arrays | watched | fed)


def monitor_from(record: Record) -> Watcher:
    held, arrays = record.attributes["monitor"], record.arrays
    feed = Feed(
        arrays["monitor_partial"],
        arrays["monitor_waiting"],
        tuple(held["partial_start"]),
        held["n_rows"],
        held["n_batches"],
        held["n_blocks"],
        Bookmark(**held["bookmark"]),
    )
    state = WatchState(
        **{name: arrays[f"monitor_{name}"] for name in _WATCHED},
        n_blocks=held["n_spaced"],
        evidence=held["evidence"],
        alarm=held["alarm"] and Alarm(**held["alarm"]),
    )
    return Watcher(sketch_from(record), held["alpha"], (Spacing(**held["spacing"]), feed, state))
