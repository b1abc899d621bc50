"""Read tables by column, in a pass that has no need of every row."""

from dataclasses import replace

from dkt.channels.basis import Basis
from dkt.engine.layout import Layout
from dkt.kernels.distances import TILE_ROWS
from dkt.passes.channels import BLOCKS, ChannelPass

_BATCH_CELLS = 2**21
_MOST_TILES = 2048
SHORTEST_RUN = 1024
"""Each run has its share of a line to fill up, and its own sums of every place in a line."""


def by_column(layout: Layout, basis: Basis) -> Layout:
    """The same layout, unless every source offers columns and every feature takes them."""
    way, features = layout.way, [f for name, f in basis.features.items() if name != BLOCKS]
    if (
        type(way) is not ChannelPass
        or any(len(stream.all_lanes) > 1 for stream in way.streams)
        or any(own.scattered or own.longest < SHORTEST_RUN for own in way.groupings)
        or not all(own.raw or own.column_adders() for own in features)
    ):
        return layout
    offered = [own for source in layout.sources if (own := source.by_column())]
    if len(offered) < len(layout.sources):
        return layout
    tiles = _BATCH_CELLS // (TILE_ROWS * len(offered[0].variables))
    batch = TILE_ROWS * min(max(tiles, SHORTEST_RUN // TILE_ROWS), _MOST_TILES)
    return replace(layout, way=replace(way, batch=batch, by_column=True), sources=offered)
