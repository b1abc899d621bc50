"""Open the inputs so that no row decides what is tested, or whether there is an error."""

from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np

from dkt.data.choosing import as_names
from dkt.data.opening import open_inputs
from dkt.data.source import DataOptions, Inputs
from dkt.errors import InputError
from dkt.run.guarded.options import GuardedOptions, PrivateOptions
from dkt.run.problem import MOST_COLUMNS


def _arrays(name: str, data: Any, options: DataOptions) -> dict[str, Any]:
    """The arrays that will be tested. A table's objects are read as text, whatever they are."""
    if not hasattr(data, "data_vars"):
        return {} if hasattr(data, "iloc") or hasattr(data, "to_frame") else {name: data}
    chosen = set(as_names(options.variables) or map(str, data.data_vars))
    chosen -= set(as_names(options.exclude))
    return {
        f"{key} in {name}": array for key, array in data.variables.items() if str(key) in chosen
    }


def _typed(name: str, data: Any, options: DataOptions) -> Any:
    """The input, with types that do not depend on its values."""
    if isinstance(data, list | tuple) and not any(isinstance(item, str) for item in data):
        with suppress(TypeError, ValueError):  # paths and ragged rows are judged on opening
            return np.array(data, np.float64)  # which makes a gap of None
    for place, array in _arrays(name, data, options).items():
        if getattr(getattr(array, "dtype", None), "kind", None) == "O":
            raise InputError(
                f"{place} holds Python objects, and a private test cannot look at what they are. "
                "Convert it with astype(float) or astype(str), or exclude it."
            )
    return data


def open_guarded(discrepancy: str, x: Any, y: Any, options: GuardedOptions) -> Inputs:
    match: Any = "features" if discrepancy == "mmd" else "rows"
    reading = DataOptions(**{f.name: getattr(options, f.name) for f in fields(DataOptions)})
    private = isinstance(options, PrivateOptions)
    with np.errstate(all="ignore"):
        given = {"x": x, "y": y}
        if private:
            given = {name: _typed(name, data, reading) for name, data in given.items()}
        inputs = open_inputs(given, reading, match=match, public=private)
    for name, reason in inputs.set_aside:
        if reason == "identifiers":
            raise InputError(
                f"Column {name!r} looks like an identifier. Corrupted rows must not decide which "
                f"columns are tested, so pass exclude={name!r}, or name it in variables."
            )
    for source in inputs.sources:
        if source.n_rows < 2 or not 0 < source.width <= MOST_COLUMNS:
            raise InputError(
                f"{source.name} has {source.n_rows:,} rows of {source.width:,} columns. Give at "
                f"least 2 rows, along the first axis or dim, of 1 to {MOST_COLUMNS:,} columns."
            )
    return inputs
