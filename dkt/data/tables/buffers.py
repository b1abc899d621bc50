"""Read Arrow's buffers directly, for the few conversions that every row of a large table takes."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkt.kernels.compiled import compiled

_EXACT_DIGITS = 15  # of an integer in float64


def _view(buffer: pa.Buffer | None, dtype: Any, count: int = -1, first: int = 0) -> NDArray[Any]:
    memory = memoryview(buffer or b"").toreadonly()
    return np.frombuffer(memory, dtype, count, first * np.dtype(dtype).itemsize)


@compiled
def _mark_gaps(valid: NDArray[np.uint8], first: int, out: NDArray[np.floating]) -> None:
    for byte in range(first // 8, (first + len(out) + 7) // 8):
        if valid[byte] != 255:
            for at in range(max(8 * byte, first), min(8 * byte + 8, first + len(out))):
                if not valid[byte] >> (at & 7) & 1:
                    out[at - first] = np.nan


def stored_numbers(array: pa.Array) -> NDArray[Any] | None:
    """Numbers, with NaN for a gap, and in their own type if that holds them. None for other types.

    A decimal is the quotient of two exact floats, which is the nearest float to its digits.
    """
    dtype, count, first = array.type, len(array), array.offset
    if not count:
        return None
    if pa.types.is_integer(dtype) or pa.types.is_floating(dtype):
        values = _view(array.buffers()[1], dtype.to_pandas_dtype(), count, first)
    elif pa.types.is_boolean(dtype):
        bits = _view(array.buffers()[1], np.uint8)[first // 8 :]
        values = np.unpackbits(bits, count=first % 8 + count, bitorder="little").view(bool)
        values = values[first % 8 :]
    elif pa.types.is_decimal128(dtype) and 0 <= dtype.scale <= dtype.precision <= _EXACT_DIGITS:
        values = _view(array.buffers()[1], np.int64, 2 * count, 2 * first)[::2] / 10.0**dtype.scale
    else:
        return None
    if array.null_count:
        values = values.astype(np.float32 if values.dtype == np.float32 else np.float64)
        _mark_gaps(_view(array.buffers()[0], np.uint8), first, values)
    return values


def text_buffers(text: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The bytes of plain or large text, and where each value starts and the last one ends."""
    _, offsets, data = text.buffers()
    width = np.int64 if text.type == pa.large_string() else np.int32
    edges = _view(offsets, width, len(text) + 1, text.offset) if len(text) else np.zeros(1)
    return _view(data, np.uint8), edges.astype(np.int64)


@compiled
def _is_tidy(data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> bool:
    own, bits, least = data[offsets[0] : offsets[-1]], np.uint8(0), np.uint8(255)
    for i in range(len(own)):
        bits, least = np.uint8(bits | own[i]), min(least, own[i])
    for i in range(len(offsets) - 1 if least <= 32 else 0):
        start, stop = offsets[i], offsets[i + 1]
        if start < stop and min(data[start], data[stop - 1]) <= 32:
            return False
    return bool(bits < 128)


def is_tidy(text: pa.Array) -> bool:
    """Whether it is all ASCII, with no space at either end of a value."""
    return text.type in (pa.string(), pa.large_string()) and _is_tidy(*text_buffers(text))
