"""Which Markov chain each row is from."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import RowBlocks
from dkt.data.scanning import scan, stretches
from dkt.data.source import Labels


class Chains(NamedTuple):
    """The rows as stretches, each from one chain."""

    names: list[Any]
    starts: NDArray[np.int64]
    codes: NDArray[np.int64]
    """For each stretch, its chain's place in ``names``."""

    @classmethod
    def read(cls, labels: Labels) -> "Chains":
        (names, codes), spans = labels, stretches(labels.codes)
        found = zip(spans, scan(codes, spans, _changes), strict=True)
        starts, own = np.hstack([each + np.array([[start], [0]]) for (start, _), each in found])
        new = np.diff(own, prepend=-1) != 0
        return cls(names, starts[new], own[new])

    def of(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.codes[self.starts.searchsorted(rows, "right") - 1]

    def are_even(self, n_rows: int) -> bool:
        """Whether they lie end to end, and have one length."""
        lengths = np.diff(self.starts, append=n_rows)
        return len(lengths) == len(set(self.codes)) and lengths.min() == lengths.max()


def _changes(blocks: RowBlocks) -> NDArray[np.int64]:
    codes = np.concatenate([block[:, 0].astype(np.int64) for block in blocks])
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    return np.array([starts, codes[starts]])
