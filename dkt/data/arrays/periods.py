"""Turn the values of a coordinate or variable into the labels of periods."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.arrays.containers import open_container
from dkt.data.calendar import By
from dkt.data.combining import select_rows
from dkt.data.fields import Cells, Field, FieldSource, is_text
from dkt.data.scanning import glance
from dkt.data.source import Labelling, Source, Variable
from dkt.errors import InputError


def _labels(by: By, field_decode: Any, raw: NDArray[Any]) -> NDArray[Any]:
    values = np.ravel(raw if field_decode is None else field_decode(raw))
    if _are_dates(values):
        return by.labels(values)
    if is_text(values.dtype):
        texts = [v.decode(errors="backslashreplace") if isinstance(v, bytes) else v for v in values]
        return np.array([str(text) if isinstance(text, str) else None for text in texts], object)
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "s")
    return np.asarray(np.ma.filled(values.astype(np.float64), np.nan))


def _are_dates(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "M" or type(values.flat[0]).__module__.startswith("cftime")


def undecided_cells(field: Field) -> Cells:
    """The values as they are decoded, by which to tell their kind."""
    return Cells(_decoder(field) or np.asarray, 8)


def _decoder(field: Field) -> Any:
    return field.dates or (field.packing.decode if field.packing else None)


def period_cells(field: Field, by: By) -> Cells:
    return Cells(partial(_labels, by, _decoder(field)), 8)


def kind_of(first: NDArray[Any], by: By, holder: str) -> str:
    """From the field's first values, decoded."""
    if _are_dates(first):
        return by.kind(first.ravel())
    by.require_no_part(holder)
    return "text" if is_text(first.dtype) else "number"


def labelling_of(labels: Any, source: Source) -> Labelling:
    """From an array with a label for each of an input's rows."""
    if isinstance(labels, list) or hasattr(labels, "array"):
        import pandas as pd

        labels = pd.Index(labels)
        labels = np.asarray(labels.tz_localize(None) if hasattr(labels, "tz") else labels)
    (bundle,), by = open_container("by", labels, None), By("by")
    (field,) = bundle.fields.values()
    if (count := field.stored.shape[0]) != source.n_rows or len(field.stored.shape) > 1:
        raise InputError(
            f"by has {count:,} labels for the {source.n_rows:,} rows of {source.name}. Give one "
            "label for each row."
        )
    laid_out = partial(FieldSource, "by", field.stored, ((0,), ()), Variable("by"))
    kind = kind_of(glance(select_rows(laid_out(undecided_cells(field)), 0, 1)), by, "by")
    return Labelling(laid_out(period_cells(field, by)), kind)
