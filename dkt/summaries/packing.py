"""Turn any summary into JSON and a few flat arrays, and back. Nothing is pickled."""

from collections.abc import Mapping
from dataclasses import fields
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.summaries import sums

Arrays = dict[str, NDArray[Any]]


def _kind_named(name: str) -> Any:
    """Only the summaries can be built from a file."""
    kind = getattr(sums, name, None)
    return kind if isinstance(kind, type) and kind.__module__ == sums.__name__ else None


def pack(summary: Any) -> tuple[Any, Arrays]:
    """A tree that JSON can hold, and for each dtype the values of its arrays, end to end."""
    pieces: dict[str, list[NDArray[Any]]] = {}

    def walk(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            pieces.setdefault(value.dtype.name, []).append(value.ravel())
            return {"array": [value.dtype.name, list(value.shape)]}
        if isinstance(value, Mapping):
            return {"mapping": [[walk(key), walk(item)] for key, item in value.items()]}
        if isinstance(value, tuple | list):
            return {"tuple": [walk(item) for item in value]}
        if _kind_named(name := type(value).__name__) is type(value):
            return {
                "summary": [name, {f.name: walk(getattr(value, f.name)) for f in fields(value)}]
            }
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, str | int | float | None):
            return value
        raise TypeError(f"A summary cannot hold a {name}.")

    tree = walk(summary)
    return tree, {dtype: np.concatenate(parts) for dtype, parts in pieces.items()}


def unpack(tree: Any, arrays: Arrays) -> Any:
    """The inverse of `pack`, with tuples for lists."""
    left = dict(arrays)

    def walk(node: Any) -> Any:
        match node:
            case {"array": [dtype, shape]}:
                values, left[dtype] = np.split(left[dtype], [prod(shape)])
                return values.reshape(shape)
            case {"mapping": pairs}:
                return {walk(key): walk(item) for key, item in pairs}
            case {"tuple": items}:
                return tuple(walk(item) for item in items)
            case {"summary": [name, values]} if _kind_named(name):
                # A writer may sort the keys, but the arrays are in the order of the fields.
                names = [f.name for f in fields(_kind_named(name)) if f.name in values]
                return _kind_named(name)(**{key: walk(values[key]) for key in names})
            case str() | int() | float() | None:
                return node
        raise ValueError("it holds an unknown kind of summary")

    return walk(tree)
