"""The file of a sketch, field by field. docs/formats.md describes it."""

from dataclasses import asdict
from typing import Any

import numpy as np

from dkt.channels.base import Arrays, Setting
from dkt.channels.basis import Basis
from dkt.channels.coordinates import Coordinates
from dkt.channels.feature_maps import FeatureMap
from dkt.data.schema import Schema
from dkt.designs import DESIGNS
from dkt.discrepancies.mmd import MMD
from dkt.engine.problem import cells_of
from dkt.kernels.catalogue import Kernel, family_named
from dkt.kernels.scaling import Scaling
from dkt.kernels.space import Space
from dkt.options import DataOptions
from dkt.questions.sketches.reference import Bookmark, Reference
from dkt.questions.sketches.strata import Stratified
from dkt.store import migrations
from dkt.store.container import Record
from dkt.store.variables import variables_entries, variables_from
from dkt.summaries.summary import Summary

SKETCH = "sketch"

_READING = ("dim", "variables", "nan_policy", "absent_chunks", "missing")


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": values for name, values in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {k.partition(".")[2]: v for k, v in arrays.items() if k.startswith(f"{prefix}.")}


def schema_entries(schema: Schema) -> tuple[dict[str, Any], Arrays]:
    entries, arrays = variables_entries(schema.variables)
    if schema.constants is not None:
        arrays["constants"] = schema.constants
    reading = {name: getattr(schema.options, name) for name in _READING}
    entries |= {"container": schema.container, "ignored": schema.ignored}
    return entries | {"options": reading, "row_dims": schema.row_dims}, arrays


def schema_from(held: dict[str, Any], arrays: Arrays) -> Schema:
    variables = variables_from(held, arrays)
    ignored = tuple((name, reason) for name, reason in held["ignored"])
    options, row_dims = DataOptions(**held["options"]), held["row_dims"]
    row_dims = None if row_dims is None else tuple(row_dims)
    return Schema(held["container"], variables, ignored, options, row_dims, arrays.get("constants"))


def _space_entry(space: Space) -> dict[str, Any]:
    return {"kernels": [[k.family.name, k.bandwidth] for k in space.kernels], "unit": space.unit}


def _space_from(name: str, record: Record, width: int) -> Space:
    scaling, held = Scaling(**under(name, record.arrays)), record.attributes[name]
    # Compiled code trusts the sizes of its arrays.
    if {values.shape for values in scaling[:4]} != {(width,)}:
        raise ValueError(f"its {name} is not for {width} columns")
    kernels = tuple(Kernel(family_named(family), size) for family, size in held["kernels"])
    return Space(scaling, kernels, held["unit"], np.zeros((0, scaling.width + 1), np.float32))


def sketch_record(sketch: Reference, runs: Summary) -> Record:
    (schema, arrays), design = schema_entries(sketch.schema), sketch.basis.setting.design
    attributes = {
        "schema": schema,
        "bookmark": sketch.bookmark._asdict(),
        "seed": sketch.seed,
        "order": sketch.order,
        "design": {"name": design.name, **asdict(design)},
        "channels": [channel.name for channel in sketch.basis.channels],
        "real_landmarks": sketch.real_landmarks,
        "n_varying": sketch.n_varying,
        "levels": {name: [*own.items()] for name, own in sketch.levels.items()},
    }
    parts = sketch.basis.stored() | {
        "runs": {name: runs[name] for name in runs.names},
        "coordinates": {"centre": sketch.coordinates.centre, "matrix": sketch.coordinates.matrix},
    }
    landmarks: Any = sketch.basis.channels[0]
    if not np.array_equal(points := sketch.coordinates.map.points, landmarks.map.points):
        parts["coordinates"]["points"] = points
    if strata := sketch.strata:
        attributes |= {"given": strata.given, "strata": [*strata.values.items()]}
        attributes["ranges"] = strata.ranges
        parts["parts"] = {name: strata.parts[name] for name in strata.parts.names}
    for name, space in {"space": sketch.space, "effect_space": sketch.effect_space}.items():
        attributes[name], parts[name] = _space_entry(space), space.scaling._asdict()
    for prefix, own in parts.items():
        arrays |= prefixed(prefix, own)
    return Record(
        SKETCH, attributes, arrays | {"frequencies": sketch.frequencies, "blocks": sketch.blocks}
    )


def sketch_from(record: Record) -> Reference:
    record = migrations.sketch(record)
    held, arrays = record.attributes, record.arrays
    schema, settings = schema_from(held["schema"], arrays), dict(held["design"])
    space, effect_space = (_space_from(n, record, schema.width) for n in ("space", "effect_space"))
    design = DESIGNS[settings.pop("name")](**settings)
    setting = Setting(
        MMD(), design, MMD().encoding([space]), settings["whiten"], (cells_of(schema.variables),)
    )
    basis = Basis.restored(setting, {name: under(name, arrays) for name in held["channels"]})
    landmarks: Any = basis.channels[0]
    features, axes = landmarks.map, under("coordinates", arrays)
    if "points" in axes:
        points = axes.pop("points").reshape(-1, space.width + 1)
        features = FeatureMap.at_landmarks(features.core, points)
    return Reference(
        schema,
        basis,
        Coordinates(features, **axes),
        effect_space,
        arrays["frequencies"].reshape(-1, space.width + 1),
        held["n_varying"],
        held["real_landmarks"],
        held["seed"],
        held["order"],
        Summary.of(under("runs", arrays)),
        arrays["blocks"],
        Bookmark(**held["bookmark"]),
        {name: dict(pairs) for name, pairs in held.get("levels", {}).items()},
        Stratified(
            tuple(held["given"]),
            Summary.of(under("parts", arrays)),
            dict(held["strata"]),
            held["ranges"],
        )
        if "given" in held
        else None,
    )
