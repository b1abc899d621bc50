"""Where the monitor's blocks lie among the rows.

A coin decides whether one row is skipped before each block. So the blocks' places in any cycle of
the rows make a random walk, which forgets where it began, in the reference and the stream alike.
"""

from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from dkt.questions.sketches.reference import MOST_BLOCKS
from dkt.summaries.grouping import BLOCK


def _skips(key: int, first: int, count: int) -> NDArray[np.int64]:
    """Each depends only on the key and its block's number. Philox gives 4 words for a counter."""
    words = np.random.Philox(key=key, counter=first).random_raw(4 * count)
    return (words[::4] & np.uint64(1)).astype(np.int64)


def items_of(starts: NDArray[np.int64]) -> NDArray[np.int64]:
    return (starts[:, None] + np.arange(BLOCK)).ravel()


def next_starts(key: int, n_before: int, n_rows: int) -> NDArray[np.int64]:
    """The first row of each whole block, among rows that come straight after so many blocks."""
    ends = (_skips(key, n_before, n_rows // BLOCK) + BLOCK).cumsum()
    return ends[ends <= n_rows] - BLOCK


def latest_starts(key: int, n_rows: int, left_out: NDArray[np.int64]) -> NDArray[np.int64]:
    """The first item of each of a reference's blocks, numbered without the rows ``left_out``.

    No block spans such a row, since a stream's blocks have no holes.
    """
    row, starts = max(n_rows - (BLOCK + 1) * MOST_BLOCKS, 0), []
    holes = [*left_out.tolist(), np.iinfo(np.int64).max]
    for skip in _skips(key, 0, (n_rows - row) // BLOCK).tolist():
        row += skip
        while holes[before := bisect_left(holes, row)] < row + BLOCK:
            row = holes[before] + 1
        if row + BLOCK > n_rows:
            break
        starts.append(row - before)
        row += BLOCK
    return np.array(starts[-MOST_BLOCKS:], np.int64)
