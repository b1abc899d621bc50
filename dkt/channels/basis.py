"""All that is fixed before a pass, and the list of channels from which it is made."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Arrays, Channel, Features, Pilot, Resampling, Setting
from dkt.channels.close_pairs import ClosePairs
from dkt.channels.columns import ColumnPowers, CrossedColumns, SteinColumns
from dkt.channels.landmarks import Landmarks
from dkt.channels.level_means import LevelsOfX, LevelsOfY
from dkt.channels.products import Products
from dkt.channels.tallies.channel import Tallies
from dkt.channels.weights import WEIGHTS, Weights
from dkt.channels.witness import Witness, feature_witness
from dkt.designs import Design, Hybrid
from dkt.discrepancies.base import Discrepancy, Encoding
from dkt.inference.runs import Runs, Units
from dkt.kernels.catalogue import Kernel
from dkt.kernels.distances import Floats
from dkt.summaries.summary import Summary

Kind = TypeVar("Kind", bound=Channel)

CHANNELS: dict[str, type[Channel]] = {
    kind.name: kind
    for kind in (
        Landmarks,
        Products,
        ClosePairs,
        ColumnPowers,
        SteinColumns,
        CrossedColumns,
        LevelsOfX,
        LevelsOfY,
        Tallies,
    )
}
"""A test takes those that serve its discrepancy and design. The kernel's own comes first."""

_LANDMARK_ROWS = 2**20
_LONGEST_STEP = 8


def channels_for(discrepancy: Discrepancy, design: Design) -> list[type[Channel]]:
    return [kind for kind in CHANNELS.values() if kind.serves(discrepancy, design)]


class Views(NamedTuple):
    """The statistics of a test, in the order in which they are resampled."""

    listed: list[tuple[Kernel, ...]]
    """The kernels that a result lists."""
    kernels: NDArray[np.int64]
    """For each view, which of those it comes under."""
    weights: Floats | None = None
    """For each view, if the design sets them and not the user."""
    owners: tuple[tuple[Channel, int], ...] = ()
    """For each view, its channel and its number there."""


@dataclass(frozen=True, eq=False)
class Basis:
    """It comes from a pilot, from a sketch's file, or from public settings."""

    setting: Setting
    channels: tuple[Channel, ...] = ()
    further: Mapping[str, Features] = field(default_factory=dict)
    """Features that the pass also sums, for a question to read in its own way."""
    key: int = 0
    """The seed of any draws within the pass."""

    @classmethod
    def fit(cls, setting: Setting, pilot: Pilot, known: Collection[str] = CHANNELS) -> "Basis":
        """A checkpoint goes on with the channels that were ``known`` when it was begun."""
        kinds = channels_for(setting.discrepancy, setting.design)
        kinds = [kind for kind in kinds if kind.name in known and kind.takes(setting)]
        return cls(setting, tuple(kind.fit(setting, pilot) for kind in kinds))

    def channel(self, kind: type[Kind]) -> Kind | None:
        return next((channel for channel in self.channels if isinstance(channel, kind)), None)

    def step_for(self, n_rows: float) -> int:
        """Of how many rows the landmarks take one. Categories make rows wide, and them costly."""
        if self.channel(Tallies) is None or self.setting.cells().spans.max() == 1:
            return 1
        return int(min(max(n_rows // _LANDMARK_ROWS, 1), _LONGEST_STEP))

    def stepped(self, *steps: float) -> "Basis":
        """With the landmarks' step in each sample. A pass needs batches of a fixed size for it."""
        if max(steps) == 1:
            return self
        landmarks: Any = self.channels[0]
        return replace(self, channels=(replace(landmarks, steps=steps), *self.channels[1:]))

    def stored(self) -> dict[str, Arrays]:
        return {channel.name: channel.stored() for channel in self.channels}

    @classmethod
    def restored(cls, setting: Setting, stored: Mapping[str, Arrays]) -> "Basis":
        """A file goes on with the channels that it has."""
        return cls(setting, tuple(CHANNELS[n].restored(setting, own) for n, own in stored.items()))

    @property
    def encoding(self) -> Encoding:
        return self.setting.encoding

    @property
    def features(self) -> dict[str, Features]:
        own = {c.name: c.features for c in self.channels if c.features is not None}
        return own | dict(self.further)

    def fingerprint(self, without: Collection[str] = ()) -> Iterator[Floats]:
        """The numbers on which the sums depend, by which a checkpoint knows them again."""
        for slot in (slots := self.encoding.encoder.slots):
            yield from (slot.scaling.centre, slot.scaling.factor)
            if slot.function:  # it has no name that outlasts its process, so it is known by a value
                with np.errstate(all="ignore"):
                    yield slot.function(slots[0].scaling.centre[None])
        yield from (space.table().rate for space in self.encoding.spaces if len(space.sample))
        marked = (own for name, own in self.features.items() if name not in without)
        yield from {id(a): a for own in marked for a in own.fitted()}.values()

    def views(self, weights: Weights | None = None) -> Views:
        if not self.channels:  # a pair design has a view for each kernel
            return Views(listed := self.encoding.kernels(), np.arange(len(listed)))
        own = isinstance(self.setting.design, Hybrid)
        table = (weights or WEIGHTS[self.setting.discrepancy.name]) if own else {}
        listed, found = [], []
        for channel in self.channels:
            for number, view in enumerate(channel.views(table)):
                found.append((view.peak, len(listed) + view.kernel, view.weight, (channel, number)))
            listed += channel.kernels()
        _, kernels, each, owners = zip(*sorted(found, key=lambda view: view[0]), strict=True)
        return Views(listed, np.array(kernels), np.array(each) if own else None, owners)

    def runs(self, units: Units, summary: Summary, how: Resampling) -> Runs:
        """Every channel's views of the groups."""
        runs, nothing = units.without_views(), np.zeros((len(units.counts), 0))
        for channel in self.channels:
            sums = nothing if channel.features is None else summary.filled(channel.name)
            runs = channel.read(runs, sums, how)
        return runs

    def witness(self, view: int, runs: Runs, summary: Summary, paired: bool) -> Witness:
        channel, number = self.views().owners[view]
        found = channel.direction(number, runs, summary.filled(channel.name), paired)
        return feature_witness(self.encoding.spaces[0], runs, *found)
