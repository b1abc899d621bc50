"""Numbers that stand for dates, in any CF calendar."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray


def date_decoder(attrs: Mapping[str, Any]) -> Callable[[NDArray[Any]], NDArray[Any]] | None:
    if " since " not in str(attrs.get("units")):
        return None
    return partial(_decode, {key: attrs[key] for key in ("units", "calendar") if key in attrs})


def date_part(dates: NDArray[Any], part: str) -> NDArray[Any] | None:
    """The year, month or other ``part`` of each date, if they are dates and have one."""
    import xarray as xr

    found = getattr(getattr(xr.DataArray(dates), "dt", None), part, None)
    return found.values if isinstance(found, xr.DataArray) else None


def _decode(attrs: dict[str, Any], numbers: NDArray[Any]) -> NDArray[Any]:
    import xarray as xr

    variable = xr.Variable("time", numbers.ravel(), attrs)
    try:
        dates = xr.coders.CFDatetimeCoder().decode(variable).values
    except (ValueError, OverflowError, ImportError):
        # Units such as "months since" name no exact dates. The numbers still tell them apart.
        return numbers
    return np.reshape(dates, numbers.shape)
