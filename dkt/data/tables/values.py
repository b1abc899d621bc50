"""Turn an Arrow array of any type into numbers or into text."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkt.data.tables.levels import MISSING, hash_bytes
from dkt.data.tables.spelling import parse, tidy

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_EXTENSIONS = {"pandas.period": "dates", "pandas.interval": "text"}


def family(dtype: pa.DataType) -> str:
    """What a type holds, in the words that messages use."""
    types = pa.types
    if types.is_dictionary(dtype):
        return family(dtype.value_type)
    if isinstance(dtype, pa.BaseExtensionType):
        return _EXTENSIONS.get(dtype.extension_name) or family(dtype.storage_type)
    if types.is_null(dtype):
        return "gaps"
    if types.is_timestamp(dtype) or types.is_date(dtype):
        return "dates"
    if dtype in _TEXT or dtype in _BYTES or types.is_fixed_size_binary(dtype):
        return "text"
    numeric = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    if any(test(dtype) for test in (*numeric, types.is_duration, types.is_time)):
        return "numbers"
    return "compound values"


def decoded(array: pa.Array) -> pa.Array:
    """The values themselves, if the array holds positions in a dictionary."""
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def to_text(array: pa.Array) -> pa.Array:
    """Tidy text, with a null for each gap."""
    return tidy(_strings(decoded(array)))


def to_hashes(array: pa.Array) -> NDArray[np.uint64]:
    """The hash of each value's tidy text. A short dictionary is hashed in place of its rows."""
    if pa.types.is_dictionary(array.type) and len(array.dictionary) < len(array):
        hashes = np.append(to_hashes(array.dictionary), MISSING)
        return hashes[np.asarray(array.indices.cast(pa.int64()).fill_null(-1))]
    text = to_text(array).cast(pa.large_string())
    _, offsets, data = text.buffers()
    hashes = hash_bytes(
        data or b"", np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    )
    hashes[np.asarray(text.is_null())] = MISSING
    return hashes


def to_numbers(array: pa.Array, spelling: str = "point") -> NDArray[np.float64]:
    """Numbers, with NaN for a gap. Times are in seconds, and text is read by ``spelling``."""
    array = decoded(array)
    if family(array.type) == "text":
        array = parse(_strings(array), spelling)
    if isinstance(array, pa.ExtensionArray):
        is_period = family(array.type) == "dates"
        array = pa.array(array.to_pandas().dt.start_time) if is_period else array.storage
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    if pa.types.is_temporal(array.type):
        ticks = array.view(pa.int64() if array.type.bit_width == 64 else pa.int32())
        per_second = _PER_SECOND[array.type.unit]
        seconds, rest = np.divmod(np.asarray(ticks.fill_null(0)), per_second)
        return np.where(np.asarray(ticks.is_null()), np.nan, seconds + rest / per_second)
    if pa.types.is_decimal(array.type):
        # The direct cast can miss the nearest float, which the same digits in a CSV would give.
        array = array.cast(pa.string())
    return np.asarray(array.cast(pa.float64(), safe=False))


def _strings(array: pa.Array) -> pa.Array:
    if array.type in _TEXT[:2]:
        return array
    if isinstance(array, pa.ExtensionArray):
        return pa.array(
            [str(v) for v in array.to_pandas()], pa.string(), np.asarray(array.is_null())
        )
    if array.type in _BYTES or pa.types.is_fixed_size_binary(array.type):
        raw = array.to_pylist()
        text = [None if b is None else b.decode(errors="backslashreplace") for b in raw]
        return pa.array(text, pa.string())
    return array.cast(pa.string())
