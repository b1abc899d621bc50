"""The stored form of a result: a tree of plain values and arrays. docs/formats.md describes it."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from dkt.channels.column_features import Powers
from dkt.channels.feature_maps import FeatureMap
from dkt.channels.tallies.codebook import Codebook
from dkt.channels.tallies.loops import Counts
from dkt.channels.witness import Witness
from dkt.discrepancies.cores import KernelCore
from dkt.inference.effect import Effect, Noise
from dkt.kernels.catalogue import EXPONENTIAL, MATERN, POWER, Family, Kernel, family_named
from dkt.kernels.distances import MANHATTAN, SQUARED
from dkt.kernels.profiles import kernel_table, wave_table
from dkt.kernels.scales import Column, Scales
from dkt.kernels.scaling import Scaling
from dkt.kernels.simd import padded
from dkt.store.container import Place, Record

RESULT = "result"

Tree = dict[str, Any]
_PROFILES = {"exponential": EXPONENTIAL, "power": POWER, "matern": MATERN}
_METRICS = {"squared": SQUARED, "manhattan": MANHATTAN}


def record_of(tree: Tree) -> Record:
    """Arrays are named after their place in the tree."""
    arrays = {}

    def walk(node: Any, *path: object) -> Any:
        if isinstance(node, np.ndarray):
            arrays[name := "_".join(map(str, path))] = node
            return {"array": name}
        if isinstance(node, Mapping):
            return {key: walk(item, *path, key) for key, item in node.items()}
        if isinstance(node, tuple | list):
            return [walk(item, *path, index) for index, item in enumerate(node)]
        node = node.item() if isinstance(node, np.generic) else node
        return {"float": str(node)} if isinstance(node, float) and not math.isfinite(node) else node

    return Record(RESULT, walk(tree), arrays)


def tree_of(record: Record) -> Tree:
    """The inverse of `record_of`, with tuples for lists."""

    def walk(node: Any) -> Any:
        match node:
            case {"array": str(name), **rest} if not rest:
                return record.arrays[name]
            case {"float": str(text), **rest} if not rest:
                return float(text)
            case dict():
                return {key: walk(item) for key, item in node.items()}
            case list():
                return tuple(map(walk, node))
        return node

    return walk(record.attributes)


def save(
    tree: Tree, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None
) -> None:
    """A witness may hold rows."""
    Place(path, storage_options).write(record_of(tree), private=bool(tree.get("witness")))


def effect_tree(effect: Effect) -> Tree:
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
    plain = {name: getattr(effect, name) for name in ("estimate", "cautious", "largest", "n_rows")}
    return plain | {"noise": effect.noise._asdict(), "sides": sides}


def effect_from(tree: Tree) -> Effect:
    kernels, scales = [], []
    for side in tree["sides"]:
        kernels.append(Kernel(family_named(side["kernel"]), side["bandwidth"]))
        columns = tuple(Column(**column) for column in side["columns"])
        scales.append(Scales(columns, Scaling(**side["scaling"]), side["unit"]))
    plain = {name: tree[name] for name in ("estimate", "cautious", "largest", "n_rows")}
    return Effect(
        kernels=tuple(kernels), scales=tuple(scales), noise=Noise(**tree["noise"]), **plain
    )


def _name_of(code: int, names: Mapping[str, int]) -> str:
    return next(name for name in names if names[name] == code)


def witness_tree(witness: Witness) -> Tree:
    features, tree = (
        witness.features,
        {"scaling": witness.scaling._asdict(), "offset": witness.offset},
    )
    tree["weights"] = witness.weights
    if isinstance(features, Counts):
        return tree | {"features": "tallies", "tallies": features.book.stored()}
    if not isinstance(features, FeatureMap):
        return tree | {"features": "powers"}
    table = features.core.table
    if features.landmarks:
        return tree | {
            "features": "landmarks",
            "points": features.points,
            "profile": _name_of(table.profile[0], _PROFILES),
            "metric": _name_of(table.metric[0], _METRICS),
            "rate": table.rate[0],
            "shape": table.shape[0],
        }
    rows, used = np.divmod(np.split(features.columns[0], 2)[0], padded(len(features.points)))
    frequencies = features.points[used]
    return tree | {"features": "waves", "points": frequencies, "rate": table.rate[rows[0]]}


def witness_from(tree: Tree) -> Witness:
    scaling, weights = Scaling(**tree["scaling"]), tree["weights"]
    if tree["features"] == "tallies":
        book = Codebook.restored(tree["tallies"], len(scaling.centre))
        return Witness(scaling, Counts(book), weights.reshape(book.places.end), tree["offset"])
    if tree["features"] == "powers":
        return Witness(scaling, Powers(scaling.width), weights, tree["offset"])
    # Compiled code trusts the sizes of its arrays.
    items = tree["points"].reshape(len(tree["points"]), scaling.width + 1).astype(np.float32)
    if tree["features"] == "landmarks":
        form = _METRICS[tree["metric"]], _PROFILES[tree["profile"]], tree["rate"], tree["shape"]
        table = kernel_table([Kernel(Family("witness", *form), 1.0)], np.float32)
        features = FeatureMap.at_landmarks(KernelCore(table, scaling.width), items)
    else:
        table = wave_table([1 / (math.tau * tree["rate"])], np.float32)
        columns = np.add.outer([0, padded(len(items))], np.arange(len(items))).reshape(1, -1)
        features = FeatureMap(KernelCore(table, scaling.width), items, columns, landmarks=False)
    return Witness(scaling, features, weights, tree["offset"])
