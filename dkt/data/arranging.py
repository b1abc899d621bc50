"""Lay out the chosen fields as rows, with variables, dimensions and labels matched by name."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.data.choosing import Choice, listed
from dkt.data.combining import Transformed, side_by_side, take_columns
from dkt.data.fields import Cells, Field, FieldSource, cells_of
from dkt.data.grids import cell_order
from dkt.data.origins import is_long, remainders_of
from dkt.data.source import Source, Variable
from dkt.data.stored import InMemory
from dkt.errors import InputError
from dkt.options import DataOptions

MAX_WIDTH = 1 << 23
"""The most numeric columns in a row: 64 MB of float64."""

MAX_ROWS = 1 << 48
"""The most rows in an input."""


class Arranged(NamedTuple):
    """An input as rows, with what is needed to match another input to it."""

    source: Source
    parts: tuple[FieldSource, ...]
    choice: Choice
    remainders: Source | None
    """What ``source`` has lost of its 64-bit integers, if it has any."""


def arrange(choice: Choice, like: Arranged | None, options: DataOptions) -> Arranged:
    """Lay out ``choice``, with the features of ``like`` in their order if that is given."""
    name = choice.bundle.name
    fields = list(choice.fields.values())
    models: list[FieldSource | None] = [None] * len(fields)
    if like is not None and _one_for_one(choice, like.choice):
        models = list(like.parts)
        if len(fields) > 1:
            fields = [choice.fields[key] for key in like.choice.fields]
    coords: dict[str, NDArray[Any]] = {}
    parts: list[FieldSource] = []
    sources = []
    for field, model in zip(fields, models, strict=True):
        part = _lay_out(choice, field, model, coords, options)
        if parts and part.row_shape != parts[0].row_shape:
            raise InputError(
                f"In {name}, {fields[0].name} has {parts[0].n_rows:,} rows and {field.name} has "
                f"{part.n_rows:,}. Use variables to choose arrays that share their rows."
            )
        parts.append(part)
        sources.append(_on_grid_of(part, model))
    remainders = None
    if any(map(is_long, fields)):
        rests = [p.converted(remainders_of(f, options)) for p, f in zip(parts, fields, strict=True)]
        remainders = side_by_side(name, list(map(_on_grid_of, rests, models)))
    return Arranged(side_by_side(name, sources), tuple(parts), choice, remainders)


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


def _one_for_one(choice: Choice, model: Choice) -> bool:
    """Whether the fields pair off. A plain array may also stand for several side by side."""
    if not (choice.bundle.several and model.bundle.several):
        return len(choice.fields) == len(model.fields) == 1
    for one, other in ((choice, model), (model, choice)):
        lacking = [key for key in one.fields if key not in other.fields]
        if lacking:
            raise InputError(
                f"{one.bundle.name} has {listed(lacking)}, which {other.bundle.name} lacks. "
                "Use variables or exclude to test what they share."
            )
    return True


def _lay_out(
    choice: Choice,
    field: Field,
    model: FieldSource | None,
    coords: dict[str, NDArray[Any]],
    options: DataOptions,
) -> FieldSource:
    name, shape = choice.bundle.name, field.stored.shape
    row_axes = choice.row_axes(field)
    axes = tuple([axis for axis in range(len(shape)) if axis not in row_axes])
    cells = cells_of(field, options)
    size = prod([shape[axis] for axis in axes])
    check_limits(name, prod([shape[axis] for axis in row_axes]), size * cells.span)
    dims: tuple[str, ...]
    sizes: tuple[int, ...]
    if field.dims is None:
        dims, sizes = (("feature",), (size,)) if axes else ((), ())
        variable = Variable(field.name, dims, sizes, span=cells.span, units=field.units)
    else:
        dims = tuple(field.dims[axis] for axis in axes)
        if model is not None and sorted(model.variables[0].dims) == sorted(dims):
            dims = model.variables[0].dims
            axes = tuple(map(field.dims.index, dims))
        grid = {}
        for key, coord in choice.bundle.coords.items():
            if coord.dims and set(coord.dims) <= set(dims):
                if key not in coords:
                    coords[key] = coord.load()
                grid[key] = (coord.dims, coords[key])
        sizes = tuple(shape[axis] for axis in axes)
        variable = Variable(field.name, dims, sizes, grid, cells.span, field.units)
    variable = replace(variable, precision=field.precision)
    return FieldSource(name, field.stored, (row_axes, axes), variable, cells)


def _on_grid_of(part: FieldSource, model: FieldSource | None) -> Source:
    """Refuse another grid, and put the same labels in the same order."""
    if model is None:
        return part
    ours, theirs = part.variables[0], model.variables[0]
    both = f"{model.name} and {part.name}"
    if ours.span != theirs.span:
        raise InputError(f"{ours.name} holds text in only one of {both}. Give it one type in both.")
    shapes = [[size for size in s.feature_shape if size > 1] for s in (model, part)]
    moved = any(d in theirs.dims and theirs.dims.index(d) != i for i, d in enumerate(ours.dims))
    if part.width != model.width or (
        min(map(len, shapes)) > 1 and (shapes[0] != shapes[1] or moved)
    ):
        raise InputError(
            f"{both} have different features: a row has shape {model.feature_shape} in one and "
            f"{part.feature_shape} in the other. Give them the same features, on the same grid."
        )
    cells = cell_order(ours, theirs, both)
    if cells is None:
        return part
    columns = np.arange(part.width).reshape(-1, ours.span)[cells].ravel()
    return Transformed(part, partial(take_columns, columns), (replace(theirs, units=ours.units),))


def other_units(ours: Sequence[Variable], theirs: Sequence[Variable], both: str) -> list[str]:
    """A sentence for each of the matched variables whose units are not the same."""
    pairs = zip(ours, theirs, strict=True) if len(ours) == len(theirs) else ()
    return [
        f"{both} have different units, {a.units!r} and {b.units!r}"
        + ("." if both.startswith(f"{a.name} ") else f", for {a.name}.")
        for a, b in pairs
        if a.units and b.units and a.units != b.units
    ]


def require_same_units(ours: Sequence[Variable], theirs: Sequence[Variable], both: str) -> None:
    for sentence in other_units(ours, theirs, both):
        raise InputError(f"{sentence} Convert one, or give them the same units attribute.")
