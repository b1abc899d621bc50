"""A cell is one number of a row, or one category, whose level is spelt in several columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dkt.kernels.distances import Floats
from dkt.kernels.hashing import MISSING
from dkt.kernels.scaling import LARGEST
from dkt.summaries.grouping import Indices

GAP_CODE = int(MISSING) % 2**16


class Cells(NamedTuple):
    columns: Indices
    """Where each starts in a row."""
    spans: Indices

    @classmethod
    def of_spans(cls, spans: Sequence[int] | Indices) -> "Cells":
        sizes = np.array(spans, np.int64)
        return cls(sizes.cumsum() - sizes, sizes)

    def only(self, chosen: Indices | list[int]) -> "Cells":
        return Cells(self.columns[chosen], self.spans[chosen])

    def starting_at(self, columns: Any) -> Any:
        """The cell of each such column."""
        order = self.columns.argsort()
        return order[self.columns.searchsorted(columns, sorter=order)]

    def of(self, rows: Floats) -> Floats:
        """Cells x rows, with NaN for a gap. A category's signs become the code that they spell."""
        cells = np.ascontiguousarray(rows.T[self.columns], np.float64)
        for cell in np.flatnonzero(self.spans > 1):
            signs = rows[:, self.columns[cell] :][:, : self.spans[cell]]
            codes = (signs > 0) @ 2.0 ** np.arange(self.spans[cell])
            cells[cell] = np.where(codes == GAP_CODE, np.nan, codes + 0 * cells[cell])
        cells[np.abs(cells) > LARGEST] = np.nan
        return cells
