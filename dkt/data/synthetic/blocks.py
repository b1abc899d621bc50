"""Assemble a NumPy or Dask array from blocks that are anchored to the global row index."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2b
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_BLOCK_VALUES = 2**18
# From 32 MB on, glibc maps fresh pages for every chunk, which costs more than drawing them.
_BLOCKS_PER_CHUNK = 16


class BlockSeed(NamedTuple):
    """Which block of which draw is being filled."""

    seed: int
    number: int
    full_rows: int
    """The length of every block but the last."""

    def key(self) -> int:
        """63 random bits that belong to this block."""
        digest = blake2b(f"{self.seed} {self.number}".encode(), digest_size=8).digest()
        return int.from_bytes(digest) >> 1

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.key())


Fill = Callable[[NDArray[np.float32], BlockSeed], None]
"""Overwrites one block of rows. It must pickle."""


@dataclass(frozen=True)
class Draw:
    """A float32 sample, any rows of which can be made without the others."""

    fill: Fill
    shape: tuple[int, int]
    seed: int

    @property
    def block_rows(self) -> int:
        return max(1, _BLOCK_VALUES // self.shape[1])

    def rows(self, start: int, stop: int) -> NDArray[np.float32]:
        """Make the blocks that cover these rows, and keep the rows."""
        size = self.block_rows
        first, last = start // size * size, min(self.shape[0], -(-stop // size) * size)
        out = np.empty((last - first, self.shape[1]), np.float32)
        for row in range(first, last, size):
            self.fill(
                out[row - first : row - first + size], BlockSeed(self.seed, row // size, size)
            )
        return out if (first, last) == (start, stop) else out[start - first : stop - first].copy()

    def lazy(self, chunk_size: int | None) -> Any:
        """A Dask array with this many rows to a chunk, or else about 16 MB."""
        from dask.array import Array
        from dask.array.core import normalize_chunks
        from dask.base import tokenize
        from dask.task_spec import Task

        rows = chunk_size or _BLOCKS_PER_CHUNK * self.block_rows
        chunks = normalize_chunks((rows, -1), self.shape)
        name = f"synthetic-{tokenize(self, rows)}"
        graph = {
            (name, i, 0): Task((name, i, 0), self.rows, *span)
            for i, span in enumerate(pairwise(accumulate(chunks[0], initial=0)))
        }
        return Array(graph, name, chunks, meta=np.empty((0, 0), np.float32))
