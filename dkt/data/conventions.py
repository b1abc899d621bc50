"""The CF conventions for gaps, packing and dates (sections 2.5.1, 8.1 and 4.4)."""

import base64
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.errors import InputError

NEVER_WRITTEN = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
"""What the NetCDF library returns for a value that was never written. Bytes have none."""

RANGES = ("valid_range", "valid_min", "valid_max")
SCALING = ("scale_factor", "add_offset")
_DURATIONS = ("days", "hours", "minutes", *(f"{p}seconds" for p in ("", "milli", "micro", "nano")))


def block_dtype(dtype: np.dtype[Any], gaps: bool = False) -> np.dtype[Any]:
    """The narrowest type of block that holds these values."""
    if dtype.kind in "bu" and dtype.itemsize == 1 and not gaps:
        return np.dtype(np.uint8)
    narrow = dtype.itemsize <= (4 if dtype.kind == "f" else 2)
    return np.dtype(np.float32 if narrow else np.float64)


def coordinates_named(attrs: Mapping[str, Any]) -> list[str]:
    """The variables that these attributes point to, which describe the grid and are not data."""
    keys = ("coordinates", "bounds", "climatology")
    names = [name for key in keys for name in str(attrs.get(key, "")).split()]
    # It is one name, or of the form "crs: x y". Anything else is free text, and names nothing.
    mapping = str(attrs.get("grid_mapping", "")).split()
    named = len(mapping) == 1 or (mapping and mapping[0].endswith(":"))
    return names + [word.rstrip(":") for word in mapping if named]


def terms_named(attrs: Mapping[str, Any]) -> list[str]:
    """The variables that these attributes point to which are data, such as surface pressure."""
    keys = ("formula_terms", "cell_measures", "node_coordinates", "node_count", "part_node_count")
    text = " ".join(str(attrs.get(key, "")) for key in (*keys, "geometry", "interior_ring"))
    return re.sub(r"\S+\s*:", " ", text).split()


def units_of(attrs: Mapping[str, Any]) -> str | None:
    units = str(attrs.get("units", "")).strip()
    return f"{units}s" if f"{units}s" in _DURATIONS else units or None


class Packing(NamedTuple):
    """How stored numbers become values: masked first, then scaled."""

    dtype: np.dtype[Any]
    """The type of the values."""
    gaps: tuple[Any, ...] = ()
    low: Any = None
    high: Any = None
    scale: Any = None
    offset: Any = None
    view: np.dtype[Any] | None = None
    """The true type of integers that are stored with the wrong sign."""
    zero: float | None = None
    """The value of a stored zero, if xarray has taken the zeros for gaps."""
    repack: tuple[float, float] | None = None
    """The scale and offset that xarray has applied, which are undone to look for gaps."""

    def decode(self, raw: NDArray[Any]) -> NDArray[Any]:
        if self.view is not None and self.repack is None:
            raw = raw.astype(self.view)
        values = raw.astype(self.dtype, order="C")
        if self.repack is not None:
            raw = np.rint((raw.astype(np.float64) - self.repack[1]) / self.repack[0])
            if self.view is not None and self.view.kind == "u":
                turns = (raw < 0) * 256.0**self.view.itemsize
                raw += turns
                values += turns * self.repack[0]
        if self.zero is not None:
            np.copyto(values, self.zero, where=np.isnan(values))
        for gap in self.gaps:
            np.copyto(values, np.nan, where=raw == gap)
        if self.low is not None:
            np.copyto(values, np.nan, where=raw < self.low)
        if self.high is not None:
            np.copyto(values, np.nan, where=raw > self.high)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values


def packing(dtype: np.dtype[Any], attrs: Mapping[str, Any], *, netcdf: bool) -> Packing | None:
    """What ``attrs`` say of raw values of this type, if anything."""
    if dtype.kind not in "iuf":
        return None
    scale, offset = (_first(attrs.get(key)) for key in SCALING)
    limits = _limits(attrs, dtype, scale, offset)
    true = _true_type(dtype, attrs, *limits)
    marks = [*_numbers(attrs.get("_FillValue")), *_numbers(attrs.get("missing_value"))]
    if netcdf and "_FillValue" not in attrs:
        marks += _numbers(NEVER_WRITTEN.get(dtype.str[1:]))
    if dtype.str[1:] == "i8" and units_of(attrs) in _DURATIONS:
        marks.append(np.int64(np.iinfo(np.int64).min))  # how xarray writes NaT
    gaps = tuple({_as_stored(mark, dtype, true) for mark in marks if not np.isnan(mark)})
    low, high = (limit if limit is None else _as_stored(limit, dtype, true) for limit in limits)
    view = true if true.kind != dtype.kind else None
    if not gaps and all(item is None for item in (low, high, scale, offset, view)):
        return None
    factors = [factor.dtype for factor in (scale, offset) if factor is not None]
    result = np.result_type(block_dtype(dtype, gaps=True), *factors)
    return Packing(result, gaps, low, high, scale, offset, view)


def _true_type(dtype: np.dtype[Any], attrs: Mapping[str, Any], low: Any, high: Any) -> Any:
    """Classic NetCDF has only signed integers. _Unsigned, or else the range, says what is meant."""
    if dtype.kind == "f":
        return dtype
    wraps = low is not None and high is not None and high < 0 <= low
    beyond = dtype.itemsize == 1 and high is not None and 127 < high < 256 and (low or 0) >= 0
    implied = "u" if wraps or beyond else dtype.kind
    kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower(), implied)
    return np.dtype(f"{kind}{dtype.itemsize}")


def with_gaps(
    known: Packing | None, dtype: np.dtype[Any], missing: Sequence[Any], fill: Any
) -> Packing | None:
    """Also take the ``missing`` values for gaps. They are unpacked values, or Zarr's ``fill``."""
    if dtype.kind not in "iuf":
        return known
    base = known or Packing(block_dtype(dtype, gaps=True))
    scale, offset = base.repack or (base.scale or 1, base.offset or 0)
    gaps = []
    for mark in missing:
        number = _first(mark) if isinstance(mark, str) else mark
        if number is None:
            continue
        if (scale, offset) != (1, 0) and not (fill and number == fill):
            number = (number - float(offset)) / float(scale)
            number = number if dtype.kind == "f" and not base.repack else np.rint(number)
        with np.errstate(over="ignore"):
            gaps.append(dtype.type(number) if dtype.kind == "f" else number)
    return base._replace(gaps=(*base.gaps, *gaps)) if gaps else known


def left_by_xarray(
    dtype: np.dtype[Any], attrs: Mapping[str, Any], encoding: Mapping[str, Any], *, as_read: bool
) -> Packing | None:
    """What remains to do for a variable that xarray may have decoded.

    Attributes and encoding outlive arithmetic and concatenation. So unless the values are
    ``as_read`` from one file, only what marks a gap whatever was done to them is applied.
    """
    if dtype.kind not in "iuf":
        return None
    undecoded = not attrs.keys().isdisjoint((*SCALING, "_FillValue", "missing_value"))
    from_file = "dtype" in encoding
    netcdf = "source" in encoding and encoding.get("_FillValue") is None
    if not as_read:
        stale: tuple[str, ...] = (*RANGES, *SCALING, "_Unsigned")
        if undecoded and (dtype.kind != "f" or (from_file and encoding["dtype"] == dtype)):
            stale = RANGES if dtype.kind == "f" else ()
        kept = {key: value for key, value in attrs.items() if key not in stale}
        return packing(dtype, kept, netcdf=netcdf and (undecoded or dtype.kind == "f"))
    zeros_lost = lost_zeros(dtype, encoding)
    scale, offset = encoding.get("scale_factor", 1.0), encoding.get("add_offset", 0.0)
    stored = np.dtype(encoding["dtype"]) if from_file else dtype
    if undecoded or (stored == dtype and not zeros_lost and (scale, offset) == (1, 0)):
        return packing(dtype, attrs, netcdf=netcdf)
    known = {
        key: encoding[key] for key in ("scale_factor", "add_offset", "_Unsigned") if key in encoding
    }
    whole = packing(stored, {**attrs, **known}, netcdf=netcdf) or Packing(dtype)
    if not (whole.gaps or zeros_lost) and whole.low is None and whole.high is None:
        return None
    rest = Packing(block_dtype(dtype, gaps=True), zero=float(offset) if zeros_lost else None)
    if stored.kind != "f":
        repack = (float(scale), float(offset))
        return whole._replace(
            dtype=rest.dtype, scale=None, offset=None, zero=rest.zero, repack=repack
        )

    def unpack(value: Any) -> Any:
        return value if value is None else rest.dtype.type(value) * scale + offset

    low, high = (unpack(whole.low), unpack(whole.high))[:: 1 if scale > 0 else -1]
    return rest._replace(gaps=tuple(map(unpack, whole.gaps)), low=low, high=high)


def lost_zeros(dtype: np.dtype[Any], encoding: Mapping[str, Any]) -> bool:
    """Whether xarray took Zarr 2's default fill value, zero, to mark gaps."""
    zarr_2 = "compressors" in encoding and "serializer" not in encoding
    return zarr_2 and dtype.kind == "f" and bool(encoding.get("_FillValue") == 0)


def _limits(attrs: Mapping[str, Any], dtype: np.dtype[Any], scale: Any, offset: Any) -> list[Any]:
    limits = _numbers(attrs.get("valid_range"))
    if len(limits) != 2:
        limits = [_first(attrs.get("valid_min")), _first(attrs.get("valid_max"))]
    # CF gives the range in the stored type. Some producers give packed integers a range of
    # floats, and mean it of the unpacked values.
    if dtype.kind == "f" or scale is None or all(v is None or v.dtype.kind != "f" for v in limits):
        return limits
    packed = [v if v is None else np.rint((v - (offset or 0)) / scale) for v in limits]
    return packed if scale > 0 else packed[::-1]


def _as_stored(number: Any, dtype: np.dtype[Any], true: np.dtype[Any]) -> Any:
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return dtype.type(number)
    if true.kind != dtype.kind and number.dtype.kind != "f":
        return number.astype(true)
    return number.item()


def _numbers(value: Any) -> list[Any]:
    if isinstance(value, str):
        # xarray writes the fill value of floats to Zarr 3 as base64.
        if len(value) == 12 and value.endswith("="):
            return list(np.frombuffer(base64.b64decode(value), "<f8"))
        try:
            value = float(value)
        except ValueError:
            return []
    numbers = np.ravel(value)
    return list(numbers) if numbers.dtype.kind in "iuf" else []


def _first(value: Any) -> Any:
    return next(iter(_numbers(value)), None)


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
