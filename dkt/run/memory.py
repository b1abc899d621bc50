"""How much memory tasks need, from metadata, and the refusal of those that cannot fit."""

from collections.abc import Sequence
from math import prod

from dkt.data.combining import Wrapper
from dkt.data.fields import FieldSource
from dkt.data.source import Source
from dkt.data.stored import BLOCK_BYTES, SLAB_BYTES
from dkt.errors import InputError
from dkt.run.tasks import Call, chunk_rows, is_fed

_PROCESS = 260_000_000  # a worker with Dask, numba and Zarr loaded: see benchmarks/memory.py
_STREAMED = (["bytes"], ["bytes", "zstd"], ["bytes", "gzip"])


def in_units(size: float) -> str:
    """A number of bytes, in decimal units.

    >>> in_units(512), in_units(999_900), in_units(1.5e12)
    ('512 B', '1 MB', '1.5 TB')
    """
    units, size = ["B", "kB", "MB", "GB", "TB", "PB"], float(f"{size:.3g}")
    while size >= 1000 and len(units) > 1:
        size, units = size / 1000, units[1:]
    return f"{size:g} {units[0]}"


def _reader_memory(source: Source) -> int:
    """What a source that reads for itself holds, however many rows it is asked for."""
    if isinstance(source, Wrapper):
        return _reader_memory(source.inner)
    if parts := getattr(source, "parts", None):
        abreast = all(part.n_rows == source.n_rows for part in parts)
        return sum(map(_reader_memory, parts)) if abreast else max(map(_reader_memory, parts))
    slab = min(max(chunk_rows(source) * source.width * source.itemsize, BLOCK_BYTES), SLAB_BYTES)
    if not isinstance(source, FieldSource) or not hasattr(source.stored, "chunks"):
        return 2 * slab
    chunks, stored = source.stored.chunks, source.stored
    chunk = prod(chunks.shape) * stored.dtype.itemsize
    fetched = 2 * chunks.batch * chunk if chunks.remote else 0
    whole_rows = source.row_axes[0] == 0 and chunks.shape[1:] == stored.shape[1:]
    if whole_rows and [codec["name"] for codec in chunks.codecs] in _STREAMED:
        return fetched + 2 * BLOCK_BYTES
    return fetched + slab + 2 * chunk  # as it is stored, and decoded


def task_memory(calls: Sequence[Call], sources: Sequence[Source]) -> int:
    """The most that one of the calls needs."""
    used = {read.source for call in calls for lanes in call.reads for read in lanes}
    fixed, per_row = dict.fromkeys(used, 0), dict.fromkeys(used, 0)
    for index in used:
        if is_fed(source := sources[index]):
            per_row[index] = source.width * source.itemsize
            fixed[index] = per_row[index] * chunk_rows(source)  # the next chunk, on its way
        elif not source.in_memory:
            fixed[index] = _reader_memory(source)
    return max(
        scratch + sum(fixed[s] + per_row[s] * (b - a) for lanes in reads for s, a, b in lanes)
        for _, reads, scratch in calls
    )


def process_memory(task: int, threads: int) -> int:
    return _PROCESS + threads * task


def require_fit(task: int, threads: int, limit: int, who: str) -> None:
    needed = process_memory(task, threads)
    if needed > limit:
        fewer = " or fewer threads" if process_memory(task, 1) <= limit else ""
        raise InputError(
            f"{who} may use {in_units(limit)}, but would need about {in_units(needed)}: "
            f"{in_units(_PROCESS)} for itself, and {in_units(task)} for each thread ({threads}). "
            f"Give it more memory{fewer}, store the data in smaller chunks, or use a smaller "
            "design."
        )
