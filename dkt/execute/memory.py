"""How much memory tasks need, from metadata, and the refusal of those that cannot fit."""

from collections.abc import Sequence

from dkt.errors import InputError
from dkt.execute.work import Call, Readable

_PROCESS = 260_000_000  # a worker with Dask, numba and Zarr loaded: see benchmarks/memory.py


def in_units(size: float) -> str:
    """A number of bytes, in decimal units.

    >>> in_units(512), in_units(999_900), in_units(1.5e12)
    ('512 B', '1 MB', '1.5 TB')
    """
    units, size = ["B", "kB", "MB", "GB", "TB", "PB"], float(f"{size:.3g}")
    while size >= 1000 and len(units) > 1:
        size, units = size / 1000, units[1:]
    return f"{size:g} {units[0]}"


def task_memory(calls: Sequence[Call], sources: Sequence[Readable]) -> int:
    """The most that one of the calls needs."""
    used = {read.source for call in calls for part in call.reads for read in part}
    needs = {index: sources[index].memory() for index in used}
    return max(
        scratch + sum(needs[s][0] + needs[s][1] * (b - a) for part in reads for s, a, b in part)
        for *_, reads, scratch in calls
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
