"""Read Zarr arrays: the common codecs straight into reused buffers, the rest with zarr-python.

The direct path runs in the calling thread and releases the GIL. Zstandard, gzip and raw chunks are
decoded as streams, so a block stays in cache and a read stops at the last row that it needs.
"""

import gzip
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress, pairwise, product
from math import prod
from typing import Any, BinaryIO

import numpy as np
import zarr
import zstandard
from numcodecs import blosc
from numpy.typing import NDArray

from dkt.data.failures import Secrets, attempt
from dkt.data.source import BLOCK_BYTES, Rows
from dkt.data.stored import Box, Stored, extents, is_fill, narrowed, slab_boxes
from dkt.data.zarr.chunks import Chunks, Index
from dkt.errors import InputError

_READ_BYTES = 1 << 20  # each read hands over the GIL, and waking a thread is slow


class ZarrArray(Stored):
    def __init__(self, name: str, array: Any, secrets: Secrets) -> None:
        self.shape, self.dtype, self.fill = array.shape, array.dtype, array.fill_value
        self.chunks = Chunks(name, array, secrets)
        direct = _plain_codecs(array, self.chunks)
        self._reader = (
            _Direct(array, self.chunks, *direct) if direct else _Stock(array, self.chunks)
        )

    def cuts(self, axis: int) -> Sequence[int]:
        return self.chunks.starts[axis]

    def slabs(self, box: Box, axis: int) -> Rows:
        return Rows(partial(self._reader.read, box, axis))


def _plain_codecs(array: Any, chunks: Chunks) -> tuple[np.dtype[Any], str | None] | None:
    """The stored type and the compressor, if the chunks are numbers in C order and no more."""
    metadata, dtype = array.metadata, array.dtype
    if dtype.kind not in "biuf" or not chunks.regular:
        return None
    if metadata.zarr_format == 2:
        if metadata.filters or metadata.order != "C":
            return None
        names = [metadata.compressor.codec_id] if metadata.compressor else []
    else:
        first, *names = (codec["name"] for codec in chunks.codecs)
        if first != "bytes":
            return None
        big = chunks.codecs[0].get("configuration", {}).get("endian") == "big"
        dtype = dtype.newbyteorder(">" if big else "<")
    if names not in ([], ["zstd"], ["blosc"], ["gzip"]):
        return None
    return dtype, names[0] if names else None


def _indices(box: Box, chunk_shape: Index) -> list[Index]:
    pairs = zip(box, chunk_shape, strict=True)
    return list(product(*(range(s.start // n, -(-s.stop // n)) for s, n in pairs)))


def _overlap(box: Box, index: Index, chunk_shape: Index) -> Box:
    return tuple(
        slice(max(s.start, i * n), min(s.stop, (i + 1) * n))
        for s, i, n in zip(box, index, chunk_shape, strict=True)
    )


def _shifted(box: Box, origin: list[int]) -> Box:
    return tuple(slice(s.start - o, s.stop - o) for s, o in zip(box, origin, strict=True))


class _Stock:
    def __init__(self, array: Any, chunks: Chunks) -> None:
        self._place, self._chunks = (array.metadata, array.store_path), chunks

    def read(self, box: Box, axis: int) -> Iterator[NDArray[Any]]:
        array, chunks = zarr.Array(zarr.AsyncArray(*self._place)), self._chunks
        for part in self._slab_boxes(box, axis, array.dtype.itemsize):
            try:
                slab: Any = attempt(partial(array.__getitem__, part), chunks.name, chunks.secrets)
            except InputError:
                slab = self._one_at_a_time(array, part)
            slab = np.asarray(slab)
            # zarr-python fills in silence, so look for the chunks that start with the fill value.
            pieces, origin = self._pieces(part), [span.start for span in part]
            corners = [[span.start for span in _shifted(p, origin)] for p in pieces.values()]
            blank = list(compress(pieces, is_fill(array.fill_value, slab[*np.transpose(corners)])))
            if absent := [
                i for i, found in zip(blank, chunks.exist(blank), strict=True) if not found
            ]:
                chunks.allow_absent(absent)
            yield slab

    def _slab_boxes(self, box: Box, axis: int, itemsize: int) -> Iterator[Box]:
        chunks = self._chunks
        if chunks.regular:
            yield from slab_boxes(box, axis, chunks.shape[axis], itemsize, 4 * BLOCK_BYTES)
            return
        for span in self._spans(axis, box[axis]).values():
            one = narrowed(box, axis, span.start, span.stop)
            yield from slab_boxes(one, axis, span.stop, itemsize, 0)

    def _spans(self, axis: int, span: slice) -> dict[int, slice]:
        starts = self._chunks.starts[axis]
        first, last = bisect_right(starts, span.start), bisect_left(starts, span.stop)
        edges = pairwise([span.start, *starts[first:last], span.stop])
        return {index: slice(*ends) for index, ends in enumerate(edges, first - 1)}

    def _pieces(self, box: Box) -> dict[Index, Box]:
        """The part of the box in each chunk."""
        along = [self._spans(axis, span) for axis, span in enumerate(box)]
        return dict(zip(product(*along), product(*(a.values() for a in along)), strict=True))

    def _one_at_a_time(self, array: Any, box: Box) -> Any:
        """Read again, with retries, so that an error can name its chunk."""
        slab = np.empty(extents(box), array.dtype)
        for index, part in self._pieces(box).items():
            values = self._chunks.attempt(partial(array.__getitem__, part), index, retry=True)
            slab[_shifted(part, [span.start for span in box])] = values
        return slab


class _Direct:
    def __init__(self, array: Any, chunks: Chunks, dtype: np.dtype[Any], codec: str | None) -> None:
        self._chunks, self._dtype, self._codec, self._length = chunks, dtype, codec, array.shape[0]
        self._fill = 0 if array.fill_value is None else array.fill_value
        self._row_bytes = dtype.itemsize * prod(chunks.shape[1:])

    def read(self, box: Box, axis: int) -> Iterator[NDArray[Any]]:
        shape = self._chunks.shape
        one_column = len(_indices(narrowed(box, 0, 0, 1), shape)) == 1
        large = shape[0] * self._row_bytes > BLOCK_BYTES
        if axis == 0 and one_column and large and self._codec != "blosc":
            return self._stream(box)
        return self._gather(box, axis)

    def _stream(self, box: Box) -> Iterator[NDArray[Any]]:
        """Decode one column of chunks a block at a time."""
        chunks, (length, *rest) = self._chunks, self._chunks.shape
        decoder = _Decoder(self._codec, length * self._row_bytes)
        count = min(max(1, BLOCK_BYTES // self._row_bytes), box[0].stop - box[0].start)
        buffer = np.empty((count, *rest), self._dtype)
        indices = _indices(box, chunks.shape)
        for index, file in zip(indices, chunks.fetch(iter(indices)), strict=True):
            origin = [i * n for i, n in zip(index, chunks.shape, strict=True)]
            rows, *features = _shifted(_overlap(box, index, chunks.shape), origin)
            if file is None:
                chunks.allow_absent([index])
            else:
                chunks.attempt(partial(decoder.open, file, rows.start * self._row_bytes), index)
            for first in range(rows.start, rows.stop, count):
                block = buffer[: min(count, rows.stop - first)]
                if file is None:
                    block[...] = self._fill
                else:
                    last = self._ends_chunk(origin[0] + first + len(block))
                    chunks.attempt(partial(decoder.read, block, last), index)
                yield block[(slice(None), *features)]

    def _gather(self, box: Box, axis: int) -> Iterator[NDArray[Any]]:
        """Decode a row of chunks, or several small ones, into one slab."""
        chunks, shape = self._chunks, self._chunks.shape
        decoder = _Decoder(self._codec, shape[0] * self._row_bytes)
        scratch, room = np.empty(shape, self._dtype), np.empty(0, self._dtype)
        parts = list(slab_boxes(box, axis, shape[axis], self._dtype.itemsize, BLOCK_BYTES))
        files = chunks.fetch(index for part in parts for index in _indices(part, shape))
        for part in parts:
            size = prod(extents(part))
            if room.size < size:
                room = np.empty(size, self._dtype)
            slab = room[:size].reshape(extents(part))
            absent = []
            for index, file in zip(_indices(part, shape), files, strict=False):
                overlap = _overlap(part, index, shape)
                out = slab[_shifted(overlap, [span.start for span in part])]
                if file is None:
                    out[...] = self._fill
                    absent.append(index)
                elif out.shape == shape and out.flags.c_contiguous:
                    chunks.attempt(partial(decoder.decode, file, out, shape[0], True), index)
                else:
                    inside = _shifted(overlap, [i * n for i, n in zip(index, shape, strict=True)])
                    last = self._ends_chunk(overlap[0].stop)
                    chunks.attempt(
                        partial(decoder.decode, file, scratch, inside[0].stop, last), index
                    )
                    out[...] = scratch[inside]
            if absent:
                chunks.allow_absent(absent)
            yield slab

    def _ends_chunk(self, row: int) -> bool:
        return row % self._chunks.shape[0] == 0 or row == self._length


class _Refilled:
    """A file whose reads share one buffer. On a Dask worker, the allocator hands each large
    block back to the system, and fetching it again costs a good part of decoding it."""

    def __init__(self, file: Any, buffer: NDArray[np.uint8]) -> None:
        self._file, self._buffer = file, buffer

    def read(self, size: int) -> memoryview:
        return self._buffer[: self._file.readinto(self._buffer[:size])].data


class _Decoder:
    """Decodes chunks of ``size`` bytes, one after another, and refuses any of another size."""

    def __init__(self, codec: str | None, size: int) -> None:
        self._codec, self.size = codec, size
        self._zstd = zstandard.ZstdDecompressor() if codec == "zstd" else None
        self._packed = np.empty(_READ_BYTES if self._zstd else 0, np.uint8)

    def decode(self, file: BinaryIO, chunk: NDArray[Any], rows: int, last: bool) -> None:
        """Fill at least the first ``rows`` of ``chunk``."""
        if self._codec != "blosc":
            self.open(file, 0)
            return self.read(chunk[:rows], last)
        if not len(self._packed):
            self._packed = np.empty(self.size + 64, np.uint8)
        count = file.readinto(self._packed)  # type: ignore[attr-defined]
        # Blosc trusts its header, and would read past the end of a truncated chunk.
        size, _, packed_size = struct.unpack("<III", self._packed[4:count][:12].data)
        if size != self.size or packed_size > count:
            raise ValueError("it is truncated, or its header is damaged")
        blosc.decompress(self._packed[:packed_size], chunk.reshape(-1).view(np.uint8))

    def open(self, file: BinaryIO, skip: int) -> None:
        self._stream: Any = file
        if self._zstd is not None:
            source: Any = _Refilled(file, self._packed)
            self._stream = self._zstd.stream_reader(
                source, read_size=_READ_BYTES, read_across_frames=True, closefd=False
            )
        elif self._codec == "gzip":
            self._stream = gzip.GzipFile(fileobj=file)
        self._stream.seek(skip)

    def read(self, out: NDArray[Any], last: bool) -> None:
        """Fill ``out``. If it is the ``last`` part needed, go on to the end and its checksum."""
        left = out.reshape(-1).view(np.uint8)
        while len(left):
            count = self._stream.readinto(left)
            if not count:
                raise ValueError("it is truncated")
            left = left[count:]
        if last:
            padding = self.size - self._stream.tell()
            while padding and (count := len(self._stream.read(min(padding, BLOCK_BYTES)))):
                padding -= count
            if padding or self._stream.read(1):
                raise ValueError("its size is not that of a chunk")
