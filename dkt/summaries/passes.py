"""What every pass shares: it cuts its streams into jobs, and turns a job into a summary."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from dkt.designs.columns import ColumnFeatures
from dkt.designs.features import FeatureMap
from dkt.designs.quadratic import Stretch
from dkt.discrepancies.core import Core
from dkt.discrepancies.items import Encoder, ItemReader, Stream
from dkt.kernels.distances import Floats

Job = tuple[Stretch, ...]
Divider = Callable[[Stream, int, int], Sequence[int]]
"""From a stream, an anchor and an end to boundaries: multiples of the anchor below the end."""


class Tools(NamedTuple):
    """What the pilot fixed. Every job of a pass gets the same."""

    encoder: Encoder
    core: Core
    maps: tuple[FeatureMap, ...] = ()
    """A feature map for each space."""
    series: tuple[tuple[int, int], ...] = ()
    key: int = 0
    columns: ColumnFeatures | None = None


@dataclass(frozen=True, eq=False)
class Pass(ABC):
    """A way through the data. It is laid out from metadata, before the pilot."""

    streams: tuple[Stream, ...]
    item_width: int
    """Numbers in an item, leaving aside the few that the pilot may add."""

    @abstractmethod
    def jobs(self, divide: Divider) -> list[Job]: ...

    @abstractmethod
    def summarise(self, tools: Tools, job: Job, readers: Sequence[ItemReader]) -> Any: ...

    @property
    @abstractmethod
    def items_held(self) -> int:
        """The most items that a job holds at once."""

    def run(self, tools: Tools, job: Job, blocks: Sequence[Sequence[Iterable[Floats]]]) -> Any:
        """Summarise a job, given the blocks of each lane of each of its stretches."""
        readers = [
            ItemReader(self.streams[stretch.stream], tools.encoder, stretch.start, lanes)
            for stretch, lanes in zip(job, blocks, strict=True)
        ]
        return self.summarise(tools, job, readers)

    def items_in(self, megabytes: float) -> int:
        return int(megabytes * 2**20 / (4 * self.item_width))


def stretches(stream: int, boundaries: Sequence[int], n_items: int) -> list[Stretch]:
    return [Stretch(stream, start, stop) for start, stop in pairwise([*boundaries, n_items])]
