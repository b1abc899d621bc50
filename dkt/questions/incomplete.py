"""Read the summary of an incomplete pair design, whose groups are fixed and cannot be merged."""

import numpy as np

from dkt.engine.layout import Layout
from dkt.inference import pair_order
from dkt.inference.signs import Contrast, apart, contrast_of
from dkt.kernels.distances import Floats
from dkt.pairs.sums import matrices
from dkt.passes.local import LocalPass, strip_of_group
from dkt.passes.order_watch import ORDER_SUMS
from dkt.summaries.summary import Summary


def pair_contrast(layout: Layout, summary: Summary) -> tuple[Contrast, Floats]:
    """Its sums between groups, and the root mean square of its core."""
    way, (n_groups,) = layout.way, layout.way.slots
    between, _ = matrices(summary, n_groups)
    spread = np.sqrt(2 * summary["squares"][:-1] / between[-1].sum())
    if isinstance(way, LocalPass) and way.striped and way.streams[0].n_items > n_groups:
        between *= apart(strip_of_group(n_groups), 1)  # rows of adjacent strips may be near
    return contrast_of(between[:-1], between[-1], np.zeros(len(spread))), spread


def refuse_ordered(layout: Layout, summary: Summary, *, only_sorted: bool, remedy: str) -> None:
    names = [layout.sources[lane.source].name for lane in layout.way.streams[0].lanes]
    sums, design = [summary[name] for name in ORDER_SUMS], type(layout.design).__name__
    pair_order.refuse_ordered(sums, names, design, only_sorted=only_sorted, remedy=remedy)
