"""The one matcher: put an input's variables and cells in the order of a schema's, or refuse it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import Transformed, in_order, side_by_side, take_columns
from dkt.data.schema import TABLES, Schema
from dkt.data.source import Source, Variable
from dkt.errors import ColumnError, InputError, listed


def conform(source: Source, container: str, schema: Schema) -> Source:
    """The source, which came in a ``container`` of that kind, laid out as the schema is.

    Variables, dimensions and coordinates are matched by name where both sides have names.
    A plain array is matched by position, and may stand for several variables side by side.
    """
    ours, theirs = source.variables, schema.variables
    if by_name(container, len(ours), schema):
        order = order_of([v.name for v in ours], source.name, container, schema)
    elif len(ours) == len(theirs) == 1:
        order = [0]
    else:
        return _by_labels(source, schema)
    for index, model in zip(order, theirs, strict=True):
        _require_type(ours[index], model, source.name, schema)
    parts = getattr(source, "parts", [source])
    if len(parts) == len(ours):  # each array is read on its own, in any order
        pairs = zip(order, theirs, strict=True)
        return side_by_side(source.name, [_on_grid(parts[i], model, schema) for i, model in pairs])
    return _reordered(source, ours, order, theirs, schema)


def by_name(container: str, count: int, schema: Schema) -> bool:
    """Whether an input of so many variables is matched to the schema by their names."""
    kinds, counts = {container, schema.container}, (count, len(schema.variables))
    if kinds == {"dataset", "table"} or (container, schema.container) == ("dataset", "series"):
        # One variable with a grid may stand for several columns.
        return min(counts) > 1 or (max(counts) == 1 and bool(schema.options.variables))
    return kinds in ({"dataset"}, {"table"}, {"table", "series"})


def find(name: str, columns: Collection[str]) -> str | None:
    """The column of this name, or else the only one that differs from it in letter case alone."""
    if name in columns:
        return name
    alike = [column for column in columns if column.casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def order_of(names: Sequence[str], holder: str, container: str, schema: Schema) -> list[int]:
    """Where each of the schema's variables is among the names. In tables, case may differ."""
    wanted = [variable.name for variable in schema.variables]
    places = {name: place for place, name in enumerate(names)}
    spare = dict.fromkeys(sorted(places.keys() - set(wanted)))
    loosely = container in TABLES and schema.container in TABLES
    for name in wanted:
        if loosely and name not in places and (found := find(name, spare)) is not None:
            places[name] = places[found]
            del spare[found]
    if lacking := [name for name in wanted if name not in places]:
        raise _unshared(lacking, schema.name, holder, schema)
    if spare:
        raise _unshared([*spare], holder, schema.name)
    return [places[name] for name in wanted]


def _unshared(names: list[str], holder: str, other: str, of: Schema | None = None) -> InputError:
    return ColumnError(
        f"{holder} has {listed([*map(repr, names)])}, which {other} lacks. Variables are matched "
        f"by name: give both the same, or {_leave_out(names[:12], of)}.",
        "lost" if of else "new",
        names,
    )


def _leave_out(names: list[str], of: Schema | None) -> str:
    """Between two inputs any variable can be excluded. One that a sketch holds cannot."""
    option = f"exclude={names[0] if len(names) == 1 else names!r}"
    return f"{of.remake} with {option}" if of and of.remake else f"pass {option}"


def other_type(name: str, holders: dict[str, str], schema: Schema | None = None) -> InputError:
    """The error for a variable that holds one kind of value in one input, and another elsewhere."""
    kinds = " but ".join(f"{holds} in {holder}" for holds, holder in holders.items())
    remedy = _leave_out([name], schema)
    message = f"Column {name!r} holds {kinds}. Give it the same type in both, or {remedy}."
    return ColumnError(message, "retyped", [name])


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


def _require_type(ours: Variable, theirs: Variable, holder: str, schema: Schema) -> None:
    if ours.span == theirs.span:
        return
    holders = {"text": holder, "numbers": schema.name}
    if theirs.span > 1:
        holders = {"text": schema.name, "numbers": holder}
    if schema.container in ("dataset", "table"):
        raise other_type(theirs.name, holders, schema)
    name = (theirs if theirs.span > 1 else ours).name
    raise InputError(
        f"Column {name!r} holds text in {holders['text']}, but numbers in {holders['numbers']}. "
        "Give them the same type."
    )


def _other_features(source: Source, schema: Schema, theirs: str, ours: str) -> InputError:
    return InputError(
        f"{schema.name} and {source.name} have different features: a row has {theirs} in one and "
        f"{ours} in the other. Give them the same features, on the same grid."
    )


def _by_labels(source: Source, schema: Schema) -> Source:
    """Match one array to several variables: by its labels if they name any, or by position."""
    ours, theirs = _labelled(source.variables), _labelled(schema.variables)
    names = [variable.name for variable in ours]
    if min(len(ours), len(theirs)) > 1 and not {v.name for v in theirs}.isdisjoint(names):
        order = order_of(names, source.name, "array", replace(schema, variables=theirs))
        return _reordered(source, ours, order, theirs, schema)
    if source.width != schema.width:
        widths = (f"{each.width:,} numeric columns" for each in (schema, source))
        raise _other_features(source, schema, *widths)
    return source


def _labelled(variables: tuple[Variable, ...]) -> tuple[Variable, ...]:
    """The variables; or, for one array, the text labels along its one dimension of features."""
    first, *rest = variables
    if not rest and len(first.dims) == 1 and first.dims[0] in first.coords:
        labels = first.coords[first.dims[0]][1]
        if labels.dtype.kind in "OSTU" and len(set(labels)) == len(labels):
            return tuple(
                replace(first, name=str(label), dims=(), shape=(), coords={}) for label in labels
            )
    return variables


def _reordered(
    source: Source,
    ours: Sequence[Variable],
    order: list[int],
    theirs: Sequence[Variable],
    schema: Schema,
) -> Source:
    """Variables that are read together, and of which those on one side have no grid."""
    for index, model in zip(order, theirs, strict=True):
        if ours[index].width != model.width:
            widths = (f"{v.width:,} numeric columns of {v.name}" for v in (model, ours[index]))
            raise _other_features(source, schema, *widths)
    return in_order(source, ours, order)


def _on_grid(part: Any, theirs: Variable, schema: Schema) -> Source:
    """Refuse another grid, and put the same dimensions and labels in the same order."""
    (ours,) = part.variables
    if ours.dims != theirs.dims and sorted(ours.dims) == sorted(theirs.dims):
        part = part.transposed(theirs.dims)
        (ours,) = part.variables
    shapes = [v.unflattened or v.shape for v in (theirs, ours)]
    sizes = [[size for size in shape if size > 1] for shape in shapes]
    moved = any(d in theirs.dims and theirs.dims.index(d) != i for i, d in enumerate(ours.dims))
    if ours.width != theirs.width or (min(map(len, sizes)) > 1 and (sizes[0] != sizes[1] or moved)):
        raise _other_features(part, schema, *(f"shape {shape}" for shape in shapes))
    cells = _cell_order(ours, theirs, f"{schema.name} and {part.name}")
    if cells is None:
        whole: Source = part
        return whole
    columns = np.arange(ours.width).reshape(-1, ours.span)[cells].ravel()
    moved_to = replace(theirs, units=ours.units, precision=ours.precision, origin=None, mixed=False)
    return Transformed(part, partial(take_columns, columns), (moved_to,))


def _cell_order(ours: Variable, theirs: Variable, both: str) -> NDArray[np.intp] | None:
    """Our cells in the order of theirs, if that is another. A different grid is refused."""
    pairs = _pairs(ours, theirs)
    orders: dict[str, NDArray[np.intp]] = {}
    for key, other in pairs:
        (dims, values), (_, wanted) = ours.coords[key], theirs.coords[other]
        if len(dims) == 1 and values.shape == wanted.shape and not _same(values, wanted):
            ranks = np.argsort(np.argsort(wanted, kind="stable"))
            orders.setdefault(dims[0], np.argsort(values, kind="stable")[ranks])
    for key, other in pairs:
        if not _same(*_by_cell((ours, key, orders), (theirs, other, {}))):
            names = key if key == other else f"{other} and {key}"
            raise InputError(
                f"{both} are on different grids: their values of {names} differ. Interpolate one "
                f"to the other's grid, or drop the coordinate {key} to compare them by position."
            )
    if not orders:
        return None
    index = [orders.get(dim, np.arange(n)) for dim, n in zip(ours.dims, ours.shape, strict=True)]
    return np.ravel(np.ravel_multi_index(np.ix_(*index), ours.shape))


def _pairs(ours: Variable, theirs: Variable) -> list[tuple[str, str]]:
    """Coordinates go together by name, by indexing the same axis, or by holding the same values."""
    pairs = {key: key for key in ours.coords if key in theirs.coords}
    axes = [[d for d, n in zip(v.dims, v.shape, strict=True) if n > 1] for v in (ours, theirs)]
    for key, other in zip(*axes, strict=True) if len(axes[0]) == len(axes[1]) else ():
        if key in ours.coords and other in theirs.coords and not {key, other} & pairs.keys():
            pairs[key] = other
    for arrange in (np.asarray, _sorted):  # a coordinate that agrees as it lies has first choice
        for key, other in product(ours.coords, theirs.coords):
            free = key not in pairs and other not in pairs.values()
            if free and _same(arrange(ours.coords[key][1]), arrange(theirs.coords[other][1])):
                pairs[key] = other
    return sorted(pairs.items(), key=lambda pair: pair[0] not in ours.dims)


def _sorted(values: NDArray[Any]) -> NDArray[Any]:
    return np.sort(values.astype(str) if values.dtype.kind == "O" else values, axis=None)


def _by_cell(*sides: tuple[Variable, str, dict[str, NDArray[np.intp]]]) -> list[NDArray[Any]]:
    """The two coordinates, laid out so that equal places belong to the same cell."""
    laid = []
    for variable, key, orders in sides:
        dims, values = variable.coords[key]
        for axis, dim in enumerate(dims):
            values = values.take(orders[dim], axis) if dim in orders else values
        values = values.transpose([dims.index(dim) for dim in variable.dims if dim in dims])
        laid.append(values[tuple(slice(None) if dim in dims else None for dim in variable.dims)])
    if laid[0].shape == laid[1].shape:
        return laid
    return [np.broadcast_to(v, side[0].shape).ravel() for v, side in zip(laid, sides, strict=True)]


def _same(one: NDArray[Any], other: NDArray[Any]) -> bool:
    if one.shape != other.shape:
        return False
    kinds = {one.dtype.kind, other.dtype.kind}
    if "f" in kinds and kinds <= set("iuf"):
        # One grid is often kept in float32 here and in float64 there.
        tolerance = 2e-7 * float(np.abs(other[np.isfinite(other)]).max(initial=0))
        return bool(np.allclose(one, other, rtol=0, atol=tolerance, equal_nan=True))
    if len(kinds) == 1 and kinds != {"O"}:
        return bool(np.array_equal(one, other, equal_nan=kinds <= set("mM")))
    return list(map(str, one.flat)) == list(map(str, other.flat))
