"""The pass of a private or robust independence test."""

from dataclasses import dataclass
from typing import Any

from dkt.designs.waves import DifferenceAdder
from dkt.summaries.feature_pass import FeaturePass
from dkt.summaries.passes import Tools


@dataclass(frozen=True, eq=False)
class DifferencePass(FeaturePass):
    """Per-group sums of outer products of bounded features, differenced between two halves."""

    def _adders(self, tools: Tools) -> list[Any]:
        return [DifferenceAdder(tools.maps, tools.series)]
