"""How a problem will be read: its groups, its pass and its tasks. It all follows from metadata."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from dkt.channels.basis import Basis, channels_for
from dkt.data.source import Source
from dkt.designs import Complete, Cross, Design, FeatureDesign, Fourier, LocalDesign, Thinned
from dkt.engine.problem import Problem
from dkt.engine.tasks import divide
from dkt.errors import InputError
from dkt.execute.work import Call, Read, Work
from dkt.kernels.distances import TILE_ROWS
from dkt.kernels.space import KernelChoice
from dkt.passes.base import Divider, Job, Pass, Tools
from dkt.passes.channels import ChannelPass
from dkt.passes.local import WINDOW, LocalPass
from dkt.passes.quadratic import MarginsPass, QuadraticPass
from dkt.passes.thinned import ThinningPass
from dkt.summaries.grouping import Grouping

MOST_PAIRS = 10**15
MOST_QUADRATIC_ROWS = 20_000_000
MOST_FEATURE_SUMS = 2**26
PARTS = 16
"""Tasks for each stream. A checkpoint is saved between waves of them, and so needs more."""

_LIGHT = 1.5e9  # pairs times their cost, below which threads would not pay


def seed_from(rng: Any) -> int:
    """The seed that a call records, and from which all of its draws follow."""
    if rng is None:
        return secrets.randbits(52)  # JSON readers keep this many bits
    return int(rng.integers(2**52) if isinstance(rng, np.random.Generator) else rng)


def generator(seed: int, purpose: str) -> np.random.Generator:
    """A stream of its own for each purpose, apart also from data drawn with the same seed."""
    return np.random.default_rng([seed, *purpose.encode()])


def groupings_for(
    problem: Problem, n_items: Sequence[int], seed: int | None, *, count: int = 1, length: int = 0
) -> tuple[Grouping, ...]:
    """For each stream: the user's labels, or else ``count`` groups, or groups of some ``length``.

    They are runs in stored order, unless that means nothing and there is a seed to shuffle by.
    """
    if (labels := problem.inputs.groups) is not None:
        return tuple(Grouping.by_label(n, labels.count) for n in n_items)
    keys: list[Any] = [None, None]
    if problem.options.order == "independent" and seed is not None:
        keys = generator(seed, "groups").integers(2**62, size=2).tolist()
    keys = keys[:1] * 2 if problem.options.paired else keys
    return tuple(
        Grouping.of_length(n, length, key) if length else Grouping.even(n, count, key)
        for n, key in zip(n_items, keys, strict=False)
    )


def pass_for(
    problem: Problem, design: Design, groupings: tuple[Grouping, ...], *, striped: bool, free: bool
) -> Pass:
    """Unless ``free``, rows are paired exactly as in the papers' estimators."""
    streams = problem.streams(free * (WINDOW if isinstance(design, LocalDesign) else TILE_ROWS))
    discrepancy = problem.discrepancy
    width = discrepancy.item_width(
        [problem.sources[lane.source].width for lane in streams[0].lanes]
    )
    if isinstance(design, LocalDesign):
        return LocalPass(streams, width, groupings, design, striped)
    if isinstance(design, Thinned):
        return ThinningPass(streams, width, groupings, design)
    if isinstance(design, Complete | Cross):
        margins = discrepancy.n_spaces == 2 and not discrepancy.second_order
        return (MarginsPass if margins else QuadraticPass)(streams, width, groupings, design)
    return ChannelPass(streams, width, groupings)


@dataclass(frozen=True, eq=False)
class Layout:
    problem: Problem
    design: Design
    way: Pass
    choices: Sequence[KernelChoice] = ()
    """The kernels that a pilot is to fit, for each space."""
    resampling: str | None = None
    """If it is a test's."""
    name: str = ""
    """Of its tasks, if not the discrepancy's."""
    sources: Sequence[Source] = ()
    """Those that its lanes refer to. By default the inputs, and then those beside them."""
    divider: Divider | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or self.problem.discrepancy.name.split()[-1])
        object.__setattr__(
            self, "sources", self.sources or (*self.problem.sources, *self.problem.beside)
        )

    @property
    def permutes_rows(self) -> bool:
        """Whether all rows are fetched, to permute one variable against the other."""
        return self.resampling == "permutation" and self.problem.discrepancy.n_spaces == 2

    @property
    def n_used(self) -> tuple[int, ...]:
        """The rows of each sample that enter the statistic."""
        if self.permutes_rows:
            return self.problem.sizes[:1]
        return self.problem.discrepancy.n_used(
            [self.design.n_used(s.n_items) for s in self.way.streams]
        )

    @property
    def n_pairs(self) -> int:
        return self.design.n_pairs(sum(stream.n_items for stream in self.way.streams))

    @property
    def n_features(self) -> int:
        """About the most that a row can have, over all channels."""
        widths = [source.width for source in self.problem.sources]
        kernels = [choice.most_kernels for choice in self.choices]
        kinds = channels_for(self.problem.discrepancy, self.design)
        return sum(kind.most_features(self.design, widths, kernels) for kind in kinds)

    @property
    def is_light(self) -> bool:
        return self.is_light_for(1.0)

    def is_light_for(self, share: float) -> bool:
        """Of its rows."""
        return share * self.n_pairs * (64 + self.way.item_width) < _LIGHT

    @property
    def dividing(self) -> Divider:
        parts = PARTS if self.problem.options.checkpoint is None else 8 * PARTS
        return self.divider or partial(divide, self.sources, parts)

    @cached_property
    def jobs(self) -> dict[Job, tuple[tuple[Read, ...], ...]]:
        """Each with the rows of each lane of each of its stretches."""
        jobs, streams = self.way.jobs(self.dividing), self.way.streams
        return {
            job: tuple(
                tuple(
                    Read(lane.source, *streams[i].rows(lane, a, b)) for lane in streams[i].all_lanes
                )
                for i, a, b in job
            )
            for job in jobs
        }

    def work(self, basis: Basis | None) -> Work:
        """Without a basis, it serves only to tell its cost."""
        way = self.way
        function = partial(way.run, basis and Tools.of(basis))  # type: ignore[arg-type]
        items = min(way.items_held, 2 * sum(stream.n_items for stream in way.streams))
        calls = [Call(function, *job, 4 * items * way.item_width) for job in self.jobs.items()]
        work = Work(self.name, calls, self.sources)
        # Where periods are shuffled together, each task's result is as large as the total.
        return work._replace(fan_in=2) if any(g.spans is not None for g in way.groupings) else work

    def checked(self) -> "Layout":
        """Refuse what is past a limit, before any work."""
        design, n_rows = self.design, sum(self.problem.sizes)
        quadratic = isinstance(design, Complete | Cross)
        if self.n_pairs > MOST_PAIRS or (quadratic and n_rows > MOST_QUADRATIC_ROWS):
            raise InputError(
                f"{design} on {n_rows:,} rows would compare {self.n_pairs:.1e} pairs. The limits "
                f"are {MOST_PAIRS:.0e} pairs, and {MOST_QUADRATIC_ROWS:,} rows for Complete and "
                "Cross. Use the default design, or a smaller one."
            )
        if isinstance(design, FeatureDesign):
            features = math.prod(choice.most_kernels * design.per_kernel for choice in self.choices)
            if features * sum(self.way.slots) > MOST_FEATURE_SUMS:
                raise InputError(
                    f"{design} with these kernels gives each row about {features:,} features, "
                    f"whose sums would take over {8 * MOST_FEATURE_SUMS >> 20} MB. Use fewer "
                    "features, landmarks or bandwidths. For HSIC, those of x and of y multiply."
                )
        for family in (family for choice in self.choices for family in choice.families):
            if isinstance(design, Fourier) and not family.has_spectrum:
                raise InputError(
                    f"kernel={family.name!r} is not positive definite in every dimension, so it "
                    "has no Fourier features. Use its l2 form, or another design."
                )
        return self
