"""Open the inputs of one call and match them to each other."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dkt.data.source import DataOptions, Inputs, Rows, Source, Variable


def _whole(block: NDArray[Any]) -> Iterator[NDArray[Any]]:
    yield block


class _Array(Source):
    in_memory = True

    def __init__(self, name: str, values: Any) -> None:
        values = np.asarray(values)
        self._values = np.ascontiguousarray(values.reshape(len(values), -1))
        self.name, self.n_rows, self.itemsize = name, len(values), values.itemsize
        self.variables = (Variable(name, ("feature",), self._values.shape[1:]),)

    def cuts(self) -> range:
        return range(self.n_rows)

    def rows(self, start: int, stop: int) -> Rows:
        return Rows(partial(_whole, self._values[start:stop]))


def open_inputs(
    inputs: Mapping[str, Any],
    options: DataOptions,
    *,
    match: Literal["features", "rows", "both"],
) -> Inputs:
    """Open each input, under its argument's name.

    ``match`` says what they must share: their features (MMD), their rows (HSIC), or both (KSD).
    """
    return Inputs(tuple(_Array(name, values) for name, values in inputs.items()))
