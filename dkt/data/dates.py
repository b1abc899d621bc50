"""Numbers that stand for dates, in any CF calendar."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.errors import InputError


def date_decoder(attrs: Mapping[str, Any]) -> Callable[[NDArray[Any]], NDArray[Any]] | None:
    if " since " not in str(attrs.get("units")):
        return None
    return partial(_decode, {key: attrs[key] for key in ("units", "calendar") if key in attrs})


def date_part(dates: NDArray[Any], part: str) -> NDArray[Any] | None:
    """The year, month or other ``part`` of each date, if they are dates and have one."""
    import xarray as xr

    found = getattr(getattr(xr.DataArray(dates), "dt", None), part, None)
    return found.values if isinstance(found, xr.DataArray) else None


def to_seconds(
    name: str, decode: Callable[[NDArray[Any]], NDArray[Any]] | None, raw: NDArray[Any]
) -> NDArray[np.float64]:
    """Dates since 1970 in their own calendar, or durations, with NaN for a gap."""
    times = np.asarray(raw if decode is None else decode(raw))
    if times.dtype.kind == "O":
        import cftime

        return np.asarray(cftime.date2num(times, "seconds since 1970-01-01"), np.float64)
    if times.dtype.kind not in "mM":
        raise InputError(
            f"The units of the times in {name} name no exact dates. Give memory as a number of "
            "rows."
        )
    return (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")


def _decode(attrs: dict[str, Any], numbers: NDArray[Any]) -> NDArray[Any]:
    import xarray as xr

    variable = xr.Variable("time", numbers.ravel(), attrs)
    try:
        dates = xr.coders.CFDatetimeCoder().decode(variable).values
    except (ValueError, OverflowError, ImportError):
        # Units such as "months since" name no exact dates. The numbers still tell them apart.
        return numbers
    return np.reshape(dates, numbers.shape)
