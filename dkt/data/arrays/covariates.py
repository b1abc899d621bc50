"""Covariates that a coordinate, a variable or an array holds."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import select_columns
from dkt.data.conventions import to_seconds
from dkt.data.covariates import covariate_of, date_columns, label_column, no_dates, width_of
from dkt.data.fields import Cells, Field, FieldSource, cells_of, hash_values, is_text
from dkt.data.source import Covariate, Source, Variable
from dkt.errors import InputError
from dkt.options import DataOptions

MOST_COVARIATES = 12


def _parts(name: str, part: str, field_name: str, decode: Any, raw: NDArray[Any]) -> NDArray[Any]:
    dates = np.ravel(raw if decode is None else decode(raw))
    if dates.dtype.kind not in "MO":
        raise no_dates(name, field_name)
    return date_columns(part, dates)


def _labels(raw: NDArray[Any]) -> NDArray[np.float64]:
    return label_column(hash_values(raw))


def _floats(convert: Callable[[NDArray[Any]], NDArray[Any]], raw: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(convert(raw), np.float64)


def field_covariate(
    name: str,
    part: str,
    field: Field,
    holder: str,
    options: DataOptions,
    lay_out: Callable[[Cells], Source],
) -> Covariate:
    """``lay_out`` gives the field's values, converted, for each row."""
    dtype = field.stored.dtype
    dated = field.dates is not None or dtype.kind == "M"
    if part:
        if not dated:
            raise no_dates(name, holder)
        cells = Cells(partial(_parts, name, part, holder, field.dates), 8, width_of(part))
        return covariate_of(name, lay_out(cells), part)
    if dated or dtype.kind == "m":
        seconds = partial(to_seconds, holder, field.dates)
        return covariate_of(name, lay_out(Cells(partial(_floats, seconds), 8)))
    if is_text(dtype):
        labels = lay_out(cells_of(field, options))
        return covariate_of(name, lay_out(Cells(_labels, 8)), labels=labels)
    if dtype.kind not in "biuf":
        raise InputError(f"{name} holds values of type {dtype}. Give numbers, text or dates.")
    return covariate_of(name, lay_out(Cells(partial(_floats, cells_of(field, options).convert), 8)))


def array_covariates(
    name: str, field: Field, row_dims: tuple[str, ...], options: DataOptions
) -> Iterator[Covariate]:
    """One for each column of an array whose rows lie as an input's do."""
    shape, dims = field.stored.shape, field.dims or ()
    rows = tuple(map(dims.index, row_dims)) if row_dims and {*row_dims} <= {*dims} else (0,)
    others = tuple(axis for axis in range(len(shape)) if axis not in rows)
    width = prod(shape[axis] for axis in others)
    if not shape or not prod(shape) or width > MOST_COVARIATES:
        raise InputError(
            f"{name} has shape {shape}. Give a value for each row, in up to {MOST_COVARIATES} "
            "columns."
        )

    def lay_out(column: int, cells: Cells) -> Source:
        variable = Variable(name, ("feature",), (width,), span=cells.span)
        whole = FieldSource(name, field.stored, (rows, others), variable, cells)
        return whole if cells.span > 1 else select_columns(whole, column, column + 1)

    for column in range(width):
        own = name if width == 1 else f"{name}[{column}]"
        yield field_covariate(own, "", field, name, options, partial(lay_out, column))
