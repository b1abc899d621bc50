"""What the ways to bounded statistics share.

A path is laid out from metadata and the seed. It then knows its work and its sensitivity, and can
turn the summary into resampled statistics.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dkt.data.source import Source
from dkt.designs.features import Fourier
from dkt.designs.quadratic import Complete
from dkt.discrepancies.items import Encoder, ItemReader, Screen, Stream
from dkt.inference.resampling import require_outcomes
from dkt.inference.sensitivity import Sensitivity
from dkt.kernels.distances import Floats
from dkt.kernels.space import Space
from dkt.run.guarded.options import GuardedOptions
from dkt.run.options import generator
from dkt.run.tasks import Call, Read, Work, calls_of
from dkt.summaries.passes import Pass, Tools
from dkt.summaries.sums import Parts

MOST_HELD = 2**27
"""The float64 numbers, of rows or of kernel matrices, that a path may hold at once."""

_SCATTERED_GROUPS = 256


class Setting(NamedTuple):
    """All that a path may depend on."""

    sources: tuple[Source, ...]
    spaces: list[Space]
    design: Complete | Fourier
    options: GuardedOptions
    seed: int

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(source.n_rows for source in self.sources)

    @property
    def screens(self) -> tuple[Screen, ...]:
        return tuple(Screen(source.name, policy="replace") for source in self.sources)

    @property
    def kernel_steps(self) -> float:
        """The roundings in one kernel value grow with the width, and with any power taken."""
        shape = max(kernel.family.shape for space in self.spaces for kernel in space.kernels)
        return max(space.width for space in self.spaces) + 4 * shape

    def n_groups(self, n_items: int) -> int:
        """More runs give more power, and longer runs outlast more dependence, so both grow."""
        if self.options.order == "independent":
            return min(_SCATTERED_GROUPS, n_items)
        return min(self.options.runs or min(max(round(n_items ** (1 / 3)), 16), 128), n_items)

    def key(self, stream: int) -> int | None:
        """What scatters a stream's items over its groups, if their order means nothing."""
        if self.options.order != "independent":
            return None
        return int(generator(self.seed, f"groups {stream}").integers(2**62))

    def require(self, outcomes: float, what: str) -> None:
        remedy = "Use more rows or more runs, or raise alpha."
        require_outcomes(min(outcomes, 10**18), self.options.alpha, what, remedy)


class Path(NamedTuple):
    work: Work
    resample: Callable[[Any, int, np.random.Generator], Floats]
    """From the summary and a count to statistics, as kernels x (1 + count)."""
    sensitivity: Sensitivity
    n_used: tuple[int, ...]
    group_size: int
    """The rows, or pairs of rows, that are resampled together."""


def _quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    """A warning of overflow, as a value is decoded, would tell of that value."""
    with np.errstate(all="ignore"):
        return function(*arguments)


def pass_work(name: str, survey: Pass, tools: Tools, sources: Sequence[Source]) -> Work:
    return Work(name, partial(_quietly, survey.run, tools), calls_of(survey, sources), sources)


def additions(work: Work, longest_group: int) -> int:
    """The most additions that an item's features go through on the way to its group's sum."""
    longest_call = max(read.stop - read.start for call in work.calls for read in call.reads[0])
    return min(longest_group, longest_call + len(work.calls))


def _read_whole(
    streams: Sequence[Stream],
    encoder: Encoder,
    _: None,
    blocks: Sequence[Sequence[Iterable[Floats]]],
) -> Parts:
    parts = zip(streams, blocks, strict=True)
    items = [ItemReader(stream, encoder, 0, lanes).read(stream.n_items) for stream, lanes in parts]
    return Parts({"items": np.vstack(items)})


def fetch_work(
    name: str, streams: Sequence[Stream], encoder: Encoder, sources: Sequence[Source]
) -> Work:
    """Work whose summary is every item, for resampling that moves single rows."""
    reads = tuple(tuple(Read(lane.source, 0, lane.n_rows) for lane in s.lanes) for s in streams)
    return Work(
        name, partial(_quietly, _read_whole, streams, encoder), [Call(None, reads)], sources
    )
