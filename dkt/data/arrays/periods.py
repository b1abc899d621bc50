"""Turn the values of a coordinate or variable into the labels of periods."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.calendar import By
from dkt.data.fields import Cells, Field, is_text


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
