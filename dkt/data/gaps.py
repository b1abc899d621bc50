"""Refuse inputs that hold nothing but gaps, of which a test could say nothing."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.scanning import glance, scan, stretches
from dkt.data.source import Source
from dkt.data.tables.levels import MISSING, signs
from dkt.errors import InputError


def require_values(
    sources: Sequence[Source], pilots: Sequence[NDArray[Any]] = (), *, each: bool = False
) -> None:
    """Require a value in some source, or in ``each``. All rows are read only if the ``pilots``,
    which are some rows of each source, hold none."""
    if each:
        for index, source in enumerate(sources):
            require_values([source], pilots[index : index + 1])
        return
    seen = zip(sources, pilots or map(glance, sources), strict=False)
    if any(_holds_value(_spans(source), [rows]) for source, rows in seen):
        return
    if not any(any(scan(s, stretches(s), partial(_holds_value, _spans(s)))) for s in sources):
        names = " and ".join(source.name for source in sources)
        raise InputError(
            f"There is nothing but gaps in {names}, and so nothing to test. Check that the values "
            "were written, and which of them missing, a fill value or a valid range marks as gaps."
        )


def _spans(source: Source) -> list[tuple[int, int, int]]:
    """The start, width and span of each variable, but for those that only mark gaps."""
    starts = accumulate((variable.width for variable in source.variables), initial=0)
    pairs = zip(starts, source.variables, strict=False)
    return [(start, v.width, v.span) for start, v in pairs if not v.gaps_of]


def _holds_value(spans: list[tuple[int, int, int]], blocks: Iterable[NDArray[Any]]) -> bool:
    for block in blocks:
        for start, width, span in spans:
            cells = block[:, start : start + width]
            gaps = np.isnan(cells)
            if span > 1:
                gaps |= cells == np.tile(signs(np.array([MISSING])), width // span)
            if not gaps.all():
                return True
    return False
