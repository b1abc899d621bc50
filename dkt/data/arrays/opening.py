"""Open the inputs of one call that are arrays, and lay out their chosen fields as rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.data.arrays.choosing import Choice, check_names, choose
from dkt.data.arrays.containers import open_container
from dkt.data.arrays.covariates import field_covariate
from dkt.data.arrays.periods import kind_of, period_cells, undecided_cells
from dkt.data.calendar import FILE, By, by_files
from dkt.data.combining import end_to_end, select_rows, side_by_side
from dkt.data.conventions import date_part, to_seconds
from dkt.data.covariates import joined, split
from dkt.data.dates import SECONDS
from dkt.data.fields import Bundle, Cells, Field, FieldSource, cells_of, hashes_of
from dkt.data.matching import conform, require_same_units
from dkt.data.origins import is_long, remainders_of
from dkt.data.precision import stored_at
from dkt.data.scanning import glance
from dkt.data.schema import Purpose, Schema, as_names
from dkt.data.source import Covariate, Dates, Labelling, Labels, Source, Variable
from dkt.data.stored import InMemory
from dkt.data.times import IN_ROWS, Times
from dkt.data.zarr.absent import Stores, census_of, fills_of, guard
from dkt.errors import InputError, listed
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


def label_source(
    choice: Choice, like: FieldSource, field: Field, cells: Cells, option: str = "groups"
) -> Source:
    """One column from a field that lies along some or all of the row dimensions."""
    name, stored = f"{field.name} in {choice.bundle.name}", field.stored
    dims = field.dims if choice.row_dims and field.dims is not None else None
    if not (len(stored.shape) == 1 if dims is None else dims and set(dims) <= set(choice.row_dims)):
        raise InputError(f"{option} names {name}, which must have one label for each row.")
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
        dims, grid, units = tuple(field.dims[axis] for axis in axes), {}, {}
        for key, coord in choice.bundle.coords.items():
            if coord.dims and set(coord.dims) <= set(dims):
                if key not in coords:
                    coords[key] = coord.load()
                grid[key] = (coord.dims, coords[key])
                if coord.units and coords[key].dtype.kind in "iuf":
                    units[key] = coord.units
        variable = replace(variable, dims=dims, shape=sizes, coords=grid, coord_units=units)
    elif axes:
        variable = replace(variable, dims=("feature",), shape=(prod(sizes),), unflattened=sizes)
    return FieldSource(name, field.stored, (row_axes, axes), variable, cells)


class Opened(NamedTuple):
    """One input, before any row is left out."""

    source: Source
    labels: Source | None = None
    """The hashes of the variable, coordinate or column that ``groups`` names."""
    container: str = "array"
    set_aside: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()
    stores: Stores = Stores()
    row_dims: tuple[str, ...] = ()
    remainders: Source | None = None
    times: Times | None = None
    """Found only if ``memory`` is a duration."""
    chains: Labels | None = None
    periods: Labelling | None = None
    covariates: Mapping[str, Covariate] = {}
    """Those of the names in ``given`` and ``sample_weight`` that it holds."""
    dates: Dates | None = None

    @property
    def schema(self) -> Schema:
        return Schema(self.container, self.source.variables, name=self.source.name, remake=None)


def open_arrays(
    inputs: Mapping[str, Any], options: DataOptions, purpose: Purpose, schema: Schema | None
) -> dict[str, Opened]:
    """Open each input. If they share their features, they conform to the schema or the first."""
    files = {
        name: open_container(name, data, options.storage_options) for name, data in inputs.items()
    }
    for name, data in inputs.items():
        if purpose.older and type(data).__module__.startswith(("dask.", "h5py.")):
            (field,) = files[name][0].fields.values()  # whose raw values were read before
            files[name] = [Bundle(name, {name: field._replace(packing=None)})]
    if purpose.alone and (options.variables is not None or options.exclude is not None):
        check_names([bundles[0] for bundles in files.values()], options, purpose)
    _lend_dims(files, options, purpose)
    opened: dict[str, Opened] = {}
    usual = (purpose.like and purpose.like.row_dims) or ()
    for name, (bundle, *others) in files.items():
        first = arrange(choose(bundle, options, purpose, usual), options)
        first = first.like(schema) if schema else first
        own = Schema(bundle.container, first.source.variables, name=bundle.name, remake=None)
        row_dims = () if purpose.older else first.choice.row_dims
        rest = [arrange(choose(b, options, purpose, row_dims), options).like(own) for b in others]
        if not opened:
            usual, schema = row_dims, schema or (None if purpose.match == "rows" else own)
        opened[name] = _join(name, [first, *rest], options, purpose)
    return opened


def _lend_dims(files: dict[str, list[Bundle]], options: DataOptions, purpose: Purpose) -> None:
    """Let an array with no names borrow those of another, so that their rows lie alike."""
    firsts = [bundles[0] for bundles in files.values()]
    named = [(f.dims, f.stored.shape) for b in firsts for f in b.fields.values() if f.dims]
    free = as_names(options.dim)
    if like := purpose.like:
        free = free or like.row_dims or ()
        lenders = like.variables if len(free) > 1 else ()
        named = [((*free, *v.dims), (*[0] * len(free), *v.shape)) for v in lenders]
    elif free and not named and purpose.alone and free != ("0",):
        raise InputError(
            f"dim names {listed(free)}, but no input has named dimensions. "
            "Put the rows along the first axis, or wrap the array in an xarray.DataArray."
        )
    elif named and not free:
        lender = next(b for b in firsts if any(f.dims for f in b.fields.values()))
        choice = choose(lender, options, purpose, ())
        fields = [f for f in choice.fields.values() if choice.row_axes(f) != (0,)]
        named = [(f.dims or (), f.stored.shape) for f in fields]
        free = choice.row_dims if purpose.match == "features" and len(choice.fields) == 1 else ()
    for bundles in files.values():
        bundle, fields = bundles[0], list(bundles[0].fields.values())
        if len(bundles) > 1 or bundle.several or fields[0].dims is not None:
            continue
        shape = fields[0].stored.shape
        for dims, model in named:
            sizes = zip(dims, model, shape, strict=False)
            if len(dims) == len(shape) and all(a == b or dim in free for dim, a, b in sizes):
                bundles[0] = bundle._replace(fields={fields[0].name: fields[0]._replace(dims=dims)})
                break


def _join(name: str, files: list[Arranged], options: DataOptions, purpose: Purpose) -> Opened:
    sources, labels, censuses = [], [], []
    notes: list[str] = []
    stated: dict[tuple[str | None, ...], Source] = {}
    for file in files:
        source, census = file.source, census_of(file.parts)
        if (units := tuple(variable.units for variable in source.variables)) not in stated:
            for other in stated.values():
                both = f"{other.name} and {source.name}"
                require_same_units(other.variables, source.variables, both)
            stated[units] = source
        # A chunk that is all of the fill value is never written, so absence tells of the values.
        if census is None and not purpose.public and options.absent_chunks != "fill":
            for part in file.parts:
                part.stored.watch()
        if census is not None and not purpose.public:
            source, counted = guard(source, census, options.absent_chunks)
            notes += counted
        elif options.absent_chunks == "omit" and not source.in_memory:
            notes.append(f"dkt cannot see the chunks of {name}, so none was omitted as absent.")
        notes += [note for field in file.choice.fields.values() for note in field.notes]
        sources.append(source)
        censuses.append((source.n_rows, census))
        if isinstance(options.groups, str) and (field := _labelling(file, options.groups)):
            labels.append(label_source(file.choice, file.parts[0], field, hashes_of(field)))
    choice, padded = files[0].choice, options.absent_chunks == "omit" and not purpose.older
    rests = [file.remainders for file in files if file.remainders]
    return Opened(
        _in_turn(name, sources),
        end_to_end("groups", labels) if labels else None,
        choice.bundle.container,
        tuple(dict.fromkeys(item for file in files for item in file.choice.set_aside)),
        tuple(dict.fromkeys(notes)),
        Stores(censuses, [fills_of(file.parts) for file in files if padded]),
        choice.row_dims,
        end_to_end(name, rests) if len(rests) == len(files) else None,
        _times(name, files) if isinstance(options.memory, timedelta) else None,
        None if purpose.older else _chains(files),
        _periods(name, files, options.by) if isinstance(options.by, str) else None,
        joined([dict(_covariates(file, options)) for file in files]),
        partial(_periods, name, files, SECONDS),
    )


def _covariates(file: Arranged, options: DataOptions) -> Iterator[tuple[str, Covariate]]:
    bundle = file.choice.bundle
    known = {key: key for key in (*bundle.fields, *bundle.coords, *file.choice.row_dims)}
    for name in options.covariates:
        if (named := split(name, known.get)) and (field := _labelling(file, named[0])):
            option = "sample_weight" if name is options.sample_weight else "given"
            lay_out = partial(label_source, file.choice, file.parts[0], field, option=option)
            yield name, field_covariate(name, named[1], field, bundle.name, options, lay_out)


def _periods(name: str, files: list[Arranged], by: str) -> Labelling | None:
    if by == FILE and _labelling(files[0], FILE) is None:
        return by_files([f.choice.bundle.name for f in files], [f.source.n_rows for f in files])
    sources, kind = [], ""
    for file in files:
        bundle = file.choice.bundle
        known = {key: key for key in (*bundle.fields, *bundle.coords, *file.choice.row_dims)}
        if (how := By.of(by, known.get)) is None:
            return None
        found = [_labelling(file, how.column)] if how.column else [*_dated(file)]
        if len(found) != 1 or (field := found[0]) is None:
            return None
        source = partial(label_source, file.choice, file.parts[0], field, option="by")
        kind = kind or kind_of(glance(select_rows(source(undecided_cells(field)), 0, 1)), how, name)
        sources.append(source(period_cells(field, how)))
    return Labelling(end_to_end(name, sources), kind)


def _chains(files: list[Arranged]) -> Labels | None:
    fields, sources = [_labelling(file, "chain") for file in files], []
    places: dict[Any, int] = {}
    for file, field in zip(files, fields, strict=True):
        if field is None or len(field.dims or ()) != 1 or field.name in file.choice.fields:
            return None
        if not set(field.dims or ()) <= set(file.choice.row_dims):
            return None
        names, found = np.unique(field.load(), return_inverse=True)
        codes = np.array([places.setdefault(name, len(places)) for name in names.tolist()], float)
        field = Field("chain", InMemory(codes[found]), field.dims)
        sources.append(label_source(file.choice, file.parts[0], field, Cells(np.asarray, 8)))
    return Labels(list(places), end_to_end("chain", sources))


def _in_turn(name: str, files: list[Source]) -> Source:
    whole = end_to_end(name, files)
    if len(files) > 1:
        # One plain array may stand for several variables.
        alike = [f.variables for f in files if len(f.variables) == len(whole.variables)]
        whole.variables = tuple(
            stored_at(each[0], {v.precision for v in each}) for each in zip(*alike, strict=True)
        )
    return whole


def _dated(file: Arranged) -> list[Field]:
    bundle, row_dims = file.choice.bundle, file.choice.row_dims
    dated = [
        field
        for field in {**bundle.fields, **bundle.coords}.values()
        if field.dims and set(field.dims) <= set(row_dims)
        if field.dates or field.stored.dtype.kind in "mM"
    ]
    return [field for field in dated if field.name in row_dims] or dated


def _times(name: str, files: list[Arranged]) -> Times | None:
    """From a row dimension's own dates, or else the one coordinate or variable of dates."""
    sources, is_index = [], True
    for file in files:
        dated, row_dims = _dated(file), file.choice.row_dims
        if len(dated) > 1:
            raise InputError(
                f"memory is a duration, and {name} has several coordinates of times: "
                f"{listed([field.name for field in dated])}. Keep only one, or {IN_ROWS}."
            )
        if not dated:
            return None
        cells = Cells(partial(to_seconds, name, dated[0].dates), 8)
        sources.append(label_source(file.choice, file.parts[0], dated[0], cells))
        is_index &= dated[0].name in row_dims
    seconds = end_to_end(name, sources)
    seconds.name = name
    return Times(seconds, is_index)


def _labelling(file: Arranged, name: str) -> Field | None:
    """A coordinate or variable, a row dimension, or a part of a date such as ``time.year``."""
    bundle, row_dims = file.choice.bundle, file.choice.row_dims
    known = {**bundle.fields, **bundle.coords}
    if name in known:
        return known[name]
    if name in row_dims:
        return Field(
            name, InMemory(np.arange(file.parts[0].row_shape[row_dims.index(name)])), (name,)
        )
    whole, _, part = name.rpartition(".")
    if whole in known and (labels := date_part(known[whole].load(), part)) is not None:
        return Field(name, InMemory(labels), known[whole].dims)
    return None
