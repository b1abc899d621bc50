"""What every pass shares: it cuts its streams into jobs, and turns a job into a summary."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dkt.channels.base import Features, Resampling
from dkt.channels.basis import Basis
from dkt.discrepancies.cores import Core
from dkt.discrepancies.items import Encoder, ItemReader, Stream
from dkt.inference.runs import Runs
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Grouping
from dkt.summaries.summary import Summary


class Stretch(NamedTuple):
    """Consecutive items of one stream."""

    stream: int
    start: int
    stop: int


Job = tuple[Stretch, ...]
Divider = Callable[[Stream, int, int], Sequence[int]]
"""From a stream, an anchor and an end to boundaries: multiples of the anchor below the end."""


class Tools(NamedTuple):
    """The part of a basis that goes to the workers. It holds no pilot."""

    encoder: Encoder
    core: Core
    features: Mapping[str, Features]
    key: int

    @classmethod
    def of(cls, basis: Basis) -> "Tools":
        return cls(basis.encoding.encoder, basis.encoding.core, basis.features, basis.key)


@dataclass(frozen=True, eq=False)
class Pass(ABC):
    """It is laid out from metadata. Groups are numbered on from one stream to the next."""

    streams: tuple[Stream, ...]
    item_width: int
    groupings: tuple[Grouping, ...]

    @abstractmethod
    def jobs(self, divide: Divider) -> list[Job]: ...

    @abstractmethod
    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Summary: ...

    @property
    @abstractmethod
    def items_held(self) -> int:
        """The most items that a job holds at once."""

    def runs(self, basis: Basis, summary: Summary, how: Resampling) -> Runs:
        """The groups as points in feature space, under a design that knows all their products."""
        raise NotImplementedError

    def finished(self, summary: Summary) -> Summary:
        """What a question reads, from the sum of all jobs."""
        return summary

    def fitted(self) -> Iterable[Floats]:
        """What the rows decided of it. A checkpoint is refused if that has changed."""
        return ()

    def run(self, tools: Tools, job: Job, blocks: Sequence[Sequence[Iterable[Floats]]]) -> Summary:
        """Summarise a job, given the blocks of each lane of each of its stretches."""
        readers = [
            ItemReader(self.streams[stretch.stream], tools.encoder, stretch.start, lanes)
            for stretch, lanes in zip(job, blocks, strict=True)
        ]
        # A warning of overflow, as a value is decoded, would tell of a private value.
        discreet = self.streams[0].lanes[0].screen.policy == "replace"
        with np.errstate(all="ignore" if discreet else None):
            return self.summarise(tools, job, readers)

    @property
    def slots(self) -> list[int]:
        """How many group numbers each stream has."""
        return [grouping.n_groups for grouping in self.groupings]

    def items_in(self, megabytes: float) -> int:
        return int(megabytes * 2**20 / (4 * self.item_width))


def stretches(stream: int, boundaries: Sequence[int], n_items: int) -> list[Stretch]:
    return [Stretch(stream, start, stop) for start, stop in pairwise([*boundaries, n_items])]
