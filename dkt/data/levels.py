"""Hash the levels of a category to short codes, so that no list of levels is ever needed."""

import datetime
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.kernels.compiled import compiled
from dkt.kernels.hashing import MISSING, mix
from dkt.kernels.simd import signs_for, store

SPAN = 16
"""The numeric columns that one category takes. Two levels share a code once in 65,536 pairs."""


def hash_levels(values: Any) -> NDArray[np.uint64]:
    """Hash each value, in the same way in every process and container.

    Parameters
    ----------
    values : 1-D NumPy, pandas or Arrow array, or list
        Text, numbers or dates. Whole floats equal integers, and a date equals its midnight.

    Examples
    --------
    >>> bool(hash_levels([7])[0] == hash_levels(np.array([7.0], "float32"))[0])
    True
    """
    import pandas as pd

    if hasattr(values, "to_pandas"):
        values = values.to_pandas(integer_object_nulls=True)
    elif isinstance(values, np.ndarray):
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
    elif not hasattr(values, "dtype"):
        values = pd.Series(values, dtype=object)
    positions, levels = pd.factorize(values)
    # A gap has position -1, which picks the last hash.
    return np.append(_hash_distinct(np.asarray(levels)), MISSING)[positions]


def signs(hashes: NDArray[np.uint64]) -> NDArray[np.float32]:
    """Spell the low `SPAN` bits of each hash as +1 and -1."""
    codes = np.empty((hashes.size, SPAN), np.float32)
    _write_signs(np.ravel(hashes), codes)
    return codes


def counted(hashes: NDArray[np.uint64], counts: Any, levels: Any) -> NDArray[Any]:
    """A record for each level, with its hash and how often it was seen."""
    records = np.empty(len(hashes), [("hash", "u8"), ("count", "i8"), ("level", "O")])
    records["hash"], records["count"], records["level"] = hashes, counts, levels
    return records


def hash_bytes(data: Any, offsets: NDArray[np.integer]) -> NDArray[np.uint64]:
    """Hash the text between each two offsets in a buffer of UTF-8, as `hash_levels` would."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    _hash_bytes(
        np.frombuffer(memoryview(data).toreadonly(), np.uint8), np.asarray(offsets, "i8"), hashes
    )
    return hashes


@compiled
def _hash_bytes(data: NDArray[np.uint8], offsets: NDArray[np.int64], out: NDArray[Any]) -> None:
    """FNV-1a (Fowler, Noll and Vo), mixed once more so that every bit is as good as any other."""
    for i in range(len(out)):
        state = np.uint64(0xCBF29CE484222325)
        for j in range(offsets[i], offsets[i + 1]):
            state = (state ^ np.uint64(data[j])) * np.uint64(0x100000001B3)
        out[i] = mix(state, 1)


@compiled
def _write_signs(hashes: NDArray[np.uint64], out: NDArray[np.floating]) -> None:
    for i in range(len(hashes)):
        store(out, i * SPAN, signs_for(out, hashes[i]))


def _hash_distinct(levels: NDArray[Any]) -> NDArray[np.uint64]:
    from pandas.api.types import infer_dtype
    from pandas.util import hash_array

    kind = levels.dtype.kind
    if kind in "biu":
        return hash_array(levels.astype(np.int64))
    if kind == "f":
        floats = levels.astype(np.float64)
        whole = (floats == np.rint(floats)) & (np.abs(floats) < 2.0**63)
        integers = np.where(whole, floats, 0).astype(np.int64)
        return hash_array(np.where(whole, integers, floats.view(np.int64)))
    if kind in "mM":
        seconds = levels.astype(f"{kind}8[s]")
        nanoseconds = (levels - seconds).astype("m8[ns]")
        return hash_array(hash_array(seconds.view(np.int64)) ^ nanoseconds.view(np.uint64))
    objects = levels.astype(object, copy=False)
    if infer_dtype(objects) in ("string", "bytes"):
        raw = [v if isinstance(v, bytes) else v.encode(errors="surrogatepass") for v in objects]
        return hash_bytes(b"".join(raw), np.cumsum([0, *map(len, raw)]))
    return np.array([_hash_distinct(_typed(level))[0] for level in objects], np.uint64)


def _typed(level: Any) -> NDArray[Any]:
    """One Python object, in the array that a typed container would hold it in."""
    import pandas as pd

    if isinstance(level, datetime.date | np.datetime64):
        return np.array([pd.Timestamp(level).to_datetime64()])
    if isinstance(level, datetime.timedelta | np.timedelta64):
        return np.array([pd.Timedelta(level).to_timedelta64()])
    if isinstance(level, numbers.Real | np.bool_) and np.array(level).dtype != object:
        return np.array([level])
    return np.array([level if isinstance(level, bytes) else str(level)], object)
