"""Lay out the chosen fields as rows."""

from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.data.choosing import Choice
from dkt.data.combining import side_by_side
from dkt.data.fields import Cells, Field, FieldSource, cells_of
from dkt.data.matching import conform
from dkt.data.origins import is_long, remainders_of
from dkt.data.schema import Schema
from dkt.data.source import Source, Variable
from dkt.data.stored import InMemory
from dkt.errors import InputError
from dkt.options import DataOptions

MAX_WIDTH = 1 << 23
"""The most numeric columns in a row: 64 MB of float64."""

MAX_ROWS = 1 << 48
"""The most rows in an input."""


class Arranged(NamedTuple):
    """One file or object, as rows."""

    source: Source
    parts: tuple[FieldSource, ...]
    choice: Choice
    remainders: Source | None
    """What ``source`` has lost of its 64-bit integers, if it has any."""

    def like(self, schema: Schema) -> "Arranged":
        container = self.choice.bundle.container
        return self._replace(
            source=conform(self.source, container, schema),
            remainders=self.remainders and conform(self.remainders, container, schema),
        )


def arrange(choice: Choice, options: DataOptions) -> Arranged:
    name, fields = choice.bundle.name, list(choice.fields.values())
    coords: dict[str, NDArray[Any]] = {}
    parts = [_lay_out(choice, field, coords, options) for field in fields]
    for part, field in zip(parts, fields, strict=True):
        if part.row_shape != parts[0].row_shape:
            raise InputError(
                f"In {name}, {fields[0].name} has {parts[0].n_rows:,} rows and {field.name} has "
                f"{part.n_rows:,}. Use variables to choose arrays that share their rows."
            )
    remainders = None
    if any(map(is_long, fields)):
        rests = [p.converted(remainders_of(f, options)) for p, f in zip(parts, fields, strict=True)]
        remainders = side_by_side(name, rests)
    return Arranged(side_by_side(name, parts), tuple(parts), choice, remainders)


def check_limits(name: str, n_rows: int, width: int) -> None:
    if not n_rows or not width:
        raise InputError(f"{name} is empty: it has {n_rows:,} rows of {width:,} features.")
    if width > MAX_WIDTH:
        raise InputError(
            f"{name} has {width:,} columns in a row, and the limit is {MAX_WIDTH:,}. "
            "Check that dim names the dimensions along which the rows lie, or coarsen the grid."
        )
    if n_rows > MAX_ROWS:
        raise InputError(f"{name} has {n_rows:,} rows, and the limit is {MAX_ROWS:,}. Test a part.")


def label_source(choice: Choice, like: FieldSource, field: Field, cells: Cells) -> Source:
    """One column from a field that lies along some or all of the row dimensions."""
    name, stored = f"{field.name} in {choice.bundle.name}", field.stored
    dims = field.dims if choice.row_dims and field.dims is not None else None
    if not (len(stored.shape) == 1 if dims is None else dims and set(dims) <= set(choice.row_dims)):
        raise InputError(f"groups names {name}, which must have one label for each row.")
    axes = (0,) if dims is None else tuple(dims.index(d) for d in choice.row_dims if d in dims)
    if dims is not None and len(dims) < len(choice.row_dims):
        spread = tuple(slice(None) if dim in dims else None for dim in choice.row_dims)
        stored = InMemory(np.broadcast_to(stored.load().transpose(axes)[spread], like.row_shape))
        axes = tuple(range(len(spread)))
    return FieldSource(name, stored, (axes, ()), Variable(field.name), cells)


def _lay_out(
    choice: Choice, field: Field, coords: dict[str, NDArray[Any]], options: DataOptions
) -> FieldSource:
    name, shape = choice.bundle.name, field.stored.shape
    row_axes = choice.row_axes(field)
    axes = tuple([axis for axis in range(len(shape)) if axis not in row_axes])
    cells, sizes = cells_of(field, options), tuple([shape[axis] for axis in axes])
    check_limits(name, prod([shape[axis] for axis in row_axes]), prod(sizes) * cells.span)
    variable = Variable(field.name, span=cells.span, units=field.units, precision=field.precision)
    if field.dims is not None:
        dims, grid = tuple(field.dims[axis] for axis in axes), {}
        for key, coord in choice.bundle.coords.items():
            if coord.dims and set(coord.dims) <= set(dims):
                if key not in coords:
                    coords[key] = coord.load()
                grid[key] = (coord.dims, coords[key])
        variable = replace(variable, dims=dims, shape=sizes, coords=grid)
    elif axes:
        variable = replace(variable, dims=("feature",), shape=(prod(sizes),), unflattened=sizes)
    return FieldSource(name, field.stored, (row_axes, axes), variable, cells)
