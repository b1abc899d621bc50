"""Compare two samples at the precision of the coarser.

A tenth in float32 is not a tenth in float64. Where values repeat, a test would find that.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.combining import Transformed
from dkt.data.source import Source


def to_single(values: NDArray[Any]) -> NDArray[Any]:
    """Round to float32, but for values beyond its range."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    return np.where(np.isinf(rounded), values, rounded)


def at_one_precision(sources: Sequence[Source]) -> list[Source]:
    if {source.itemsize for source in sources} != {4, 8}:
        return list(sources)
    return [s if s.itemsize == 4 else Transformed(s, to_single, s.variables) for s in sources]
