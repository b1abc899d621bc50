"""The stored form of an input's columns and grid, which sketches and witnesses share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.source import Coding, Precision, Variable

Arrays = dict[str, NDArray[Any]]


def variables_entries(given: Sequence[Variable]) -> tuple[dict[str, Any], Arrays]:
    coords = {key: coord for v in given for key, coord in v.coords.items()}
    grid, arrays = {}, {}
    for index, (key, (dims, values)) in enumerate(coords.items()):
        grid[key] = {"dims": dims, "array": f"coordinate_{index}"}
        if values.dtype.kind in "biufmM":
            arrays[f"coordinate_{index}"] = values
        else:
            grid[key] = {"dims": dims, "labels": values.astype(str).tolist()}
    variables = [
        {"name": v.name, "dims": v.dims, "shape": v.shape, "span": v.span, "coords": [*v.coords]}
        | ({"origin": v.origin} if v.origin else {})
        | ({"units": v.units} if v.units else {})
        | ({"coord_units": dict(v.coord_units)} if v.coord_units else {})
        | {"precision": v.precision._asdict()}
        | ({"coding": v.coding._asdict()} if v.coding else {})
        for v in given
    ]
    return {"columns": variables, "grid": grid}, arrays


def variables_from(held: Mapping[str, Any], arrays: Arrays) -> tuple[Variable, ...]:
    grid = {
        key: (tuple(c["dims"]), arrays[c["array"]] if "array" in c else np.array(c["labels"]))
        for key, c in held["grid"].items()
    }
    return tuple(
        Variable(
            v["name"],
            tuple(v["dims"]),
            tuple(v["shape"]),
            {key: grid[key] for key in v["coords"]},
            v["span"],
            v.get("units"),
            Precision(**v.get("precision", {})),
            Coding(**v["coding"]) if "coding" in v else None,
            origin=tuple(v.get("origin", ())) or None,
            coord_units=v.get("coord_units", {}),
        )
        for v in held["columns"]
    )
