"""The length that a NetCDF-3 file should have. The library reads zeros beyond its end."""

import os
from collections.abc import Iterator
from functools import lru_cache, partial
from math import prod
from typing import BinaryIO

from dkt.data.failures import attempt
from dkt.errors import InputError

_ITEMSIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def check_length(name: str, path: str) -> int:
    """Refuse a NetCDF-3 file that is cut short. Return its length, or 0 for any other path."""
    if not os.path.isfile(path):
        return 0
    status = os.stat(path)
    length = attempt(partial(_length, path, (status.st_mtime_ns, status.st_size)), name)
    require_length(name, path, length)
    return length


def require_length(name: str, path: str, length: int) -> None:
    if (size := os.path.getsize(path)) < length:
        raise InputError(
            f"{name} is truncated: {os.path.basename(path)} has {size:,} bytes, and its header "
            f"promises {length:,}. Copy or write it again."
        )


@lru_cache(maxsize=1024)
def _length(path: str, version: tuple[int, int]) -> int:
    with open(path, "rb") as file:
        magic = file.read(4)
        return _end_of_data(file, magic[3]) if magic in (b"CDF\1", b"CDF\2", b"CDF\5") else 0


def _end_of_data(file: BinaryIO, version: int) -> int:
    """Follow the header's grammar, from "File Format Specifications" in the NetCDF User's Guide."""
    word = 8 if version == 5 else 4

    def number(size: int = word) -> int:
        if len(data := file.read(size)) < size:
            raise EOFError("its header is truncated")
        return int.from_bytes(data, "big")

    def skip(size: int) -> None:
        file.seek(size + -size % 4, os.SEEK_CUR)

    def named_items() -> Iterator[None]:
        number(4)
        for _ in range(number()):
            skip(number())
            yield

    def skip_attributes() -> None:
        for _ in named_items():
            skip(_ITEMSIZES[number(4)] * number())

    n_records = number()
    dims = [number() for _ in named_items()]
    skip_attributes()
    ends, records = [0], []
    for _ in named_items():
        shape = [dims[number()] for _ in range(number())]
        skip_attributes()
        size = _ITEMSIZES[number(4)] * prod(filter(None, shape))
        number()
        end = number(4 if version == 1 else 8) + size
        if 0 in shape:
            records.append((end, size))
        else:
            ends.append(end)
    if 0 < n_records < 256**word - 1:  # all ones means that they were not counted
        step = sum(size + (-size % 4 if len(records) > 1 else 0) for _, size in records)
        ends += [end + (n_records - 1) * step for end, _ in records]
    return max(ends)
