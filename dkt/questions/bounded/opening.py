"""Open the inputs so that no row decides what is tested, or whether there is an error."""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from dkt.data.failures import ReadError
from dkt.data.gaps import require_values
from dkt.data.opening import open_inputs
from dkt.data.schema import as_names
from dkt.discrepancies.base import Discrepancy
from dkt.engine.problem import Problem
from dkt.errors import InputError
from dkt.options import DataOptions, Options

T = TypeVar("T")


def discreetly(read: Callable[[], T]) -> T:
    """Call ``read``. Let out only dkt's own refusals, which quote no reader."""
    try:
        return read()
    except Exception as error:
        if isinstance(error, InputError | MemoryError) and not isinstance(error, ReadError):
            raise
    # Raised out here, the error has no chained cause, whose text could hold a value.
    raise InputError(
        "x or y could not be read. A private test withholds the cause, which may quote a row. "
        "To see it, read them where their rows may be shown. For a Dask DataFrame from CSV, "
        "give read_csv a dtype that every row fits."
    )


def _arrays(name: str, data: Any, options: DataOptions) -> dict[str, Any]:
    """The arrays that will be tested. A table's objects are read as text, whatever they are."""
    if not hasattr(data, "data_vars"):
        return {} if hasattr(data, "iloc") or hasattr(data, "to_frame") else {name: data}
    chosen = set(as_names(options.variables) or map(str, data.data_vars))
    chosen -= set(as_names(options.exclude))
    return {
        f"{key} in {name}": array for key, array in data.variables.items() if str(key) in chosen
    }


def _number(value: Any) -> float:
    try:
        return math.nan if value is None else float(value)
    except (OverflowError, ValueError):  # too large for a float, or a signalling NaN
        return math.nan


def _from_list(name: str, rows: Any) -> Any:
    """Text or numbers, by the types of the items alone. In both, None is a gap."""
    if all(isinstance(row, str | os.PathLike) for row in rows):
        return rows
    items = np.array(rows, object)
    kinds = set(map(type, items.flat)) - {type(None)}
    is_text = [issubclass(kind, str | bytes) for kind in kinds]
    if not any(is_text):
        return np.fromiter(map(_number, items.flat), np.float64).reshape(items.shape)
    if not all(is_text):
        raise InputError(f"{name} is a list that mixes text with other types. Give it one type.")
    return np.array(["" if item is None else item for item in items.flat]).reshape(items.shape)


def _typed(name: str, data: Any, options: DataOptions) -> Any:
    """The input, with types that do not depend on its values."""
    if isinstance(data, list | tuple):
        try:
            return _from_list(name, data)
        except InputError:
            raise
        except (TypeError, ValueError):
            return data  # ragged rows and other types are refused on opening
    for place, array in _arrays(name, data, options).items():
        if getattr(getattr(array, "dtype", None), "kind", None) == "O":
            raise InputError(
                f"{place} holds Python objects, and a private test cannot look at what they are. "
                "Convert it with astype(float) or astype(str), or exclude it."
            )
    return data


def pose(discrepancy: Discrepancy, x: Any, y: Any, options: Options, older: bool) -> Problem:
    private, given = options.question == "private", discrepancy.inputs(x, y)
    with np.errstate(all="ignore"):
        if private:
            given = {name: _typed(name, data, options) for name, data in given.items()}
        rules = {"match": discrepancy.match, "public": private, "robust": not private}
        read = partial(open_inputs, given, options, older=older, **rules)  # type: ignore[arg-type]
        problem = Problem(discrepancy, discreetly(read) if private else read(), options)
    problem.require_shapes(fewest=2)
    if not private:
        require_values(problem.sources, each=discrepancy.n_spaces == 2)
    return problem
