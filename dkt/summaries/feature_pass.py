"""The pass of the feature designs: per-group sums of features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dkt.designs.feature_sums import FeatureAdder, ProductAdder
from dkt.designs.groups import Grouping
from dkt.discrepancies.items import ItemReader
from dkt.kernels.distances import TILE_ROWS
from dkt.summaries.passes import Divider, Job, Pass, Tools, stretches
from dkt.summaries.sums import GroupSums


@dataclass(frozen=True, eq=False)
class FeaturePass(Pass):
    """Groups are numbered on from one stream to the next."""

    groupings: tuple[Grouping, ...]
    kind: Literal["plain", "differenced", "products"] = "plain"
    """For two variables: outer products of differences between two halves; or plain outer
    products, followed by each variable's own features."""

    @property
    def items_held(self) -> int:
        # Scattered groups need many items in a batch to fill their tiles. Runs need enough that
        # threads seldom wait for the GIL.
        scattered = self.groupings[0].scattered
        tiles = min(self.items_in(8 if scattered else 4) // TILE_ROWS, 512)
        return TILE_ROWS << max(tiles, 1).bit_length() - 1

    def jobs(self, divide: Divider) -> list[Job]:
        jobs: list[Job] = []
        for index, (stream, grouping) in enumerate(zip(self.streams, self.groupings, strict=True)):
            boundaries = divide(stream, grouping.anchor(self.items_held), stream.n_items)
            jobs += [(stretch,) for stretch in stretches(index, boundaries, stream.n_items)]
        return jobs

    def _adders(self, tools: Tools) -> list[Any]:
        if self.kind == "plain":
            return [FeatureAdder(tools.maps[0])]
        columns = tuple(tuple(at for at, side in tools.series if side == s) for s in (0, 1))
        products = ProductAdder(tools.maps, columns)
        if self.kind == "differenced":
            return [products]
        return [products, *(FeatureAdder(tools.maps[side], at) for at, side in tools.series)]

    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> GroupSums:
        ((stream, first, last),), (reader,) = job, readers
        grouping, adders = self.groupings[stream], self._adders(tools)
        adders += [tools.columns.adder()] if tools.columns else []
        touched = grouping.touched(first, last)
        counts = np.zeros(len(touched), np.int64)
        sums = [np.zeros((len(touched), adder.size)) for adder in adders]
        for start in range(first, last, self.items_held):
            batch = grouping.read(reader, start, min(start + self.items_held, last))
            batch = batch._replace(groups=batch.groups - touched.start)
            counts[batch.groups] += batch.counts
            for adder, total in zip(adders, sums, strict=True):
                adder.add(batch, total)
        offset = sum(earlier.n_groups for earlier in self.groupings[:stream]) + touched.start
        filled = np.flatnonzero(counts)
        return GroupSums(filled + offset, counts[filled], np.hstack(sums)[filled])
