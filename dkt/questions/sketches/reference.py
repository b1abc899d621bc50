"""The contents of a sketch, and when two of them belong together."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dkt.channels.basis import Basis
from dkt.channels.coordinates import Coordinates
from dkt.channels.feature_maps import FeatureMap, Subsampled
from dkt.data.combining import select_rows
from dkt.data.schema import Schema
from dkt.data.source import Source
from dkt.engine.effect_kernel import columns_of
from dkt.engine.pilot import fetch
from dkt.errors import InputError, listed
from dkt.kernels.distances import Floats
from dkt.kernels.scales import Scales
from dkt.kernels.space import Space
from dkt.passes.channels import BLOCKS
from dkt.questions.naming import Levels
from dkt.questions.sketches.runs import EFFECT, EFFECT_ROWS, appended
from dkt.questions.sketches.strata import Stratified
from dkt.summaries.grouping import BLOCK
from dkt.summaries.summary import Summary

MOST_BLOCKS = 8192

_SEALED_ROWS = 32


class Bookmark(NamedTuple):
    """How far a growing input has been read, and a seal by which to know it again."""

    n_rows: int = 0
    sealed_rows: int = 0
    seal: str = ""
    """A hash of the last ``sealed_rows`` rows."""
    held_back: int = 0
    """The rows after it that looked unwritten at the last look."""

    @classmethod
    def at_end(cls, source: Source, count: int = _SEALED_ROWS) -> "Bookmark":
        end, count = source.n_rows, min(count, source.n_rows)
        if count < BLOCK:  # the hash of a few rows could be guessed
            return cls(end)
        rows = fetch(source, [range(end - count, end)]).astype("<f8")
        values = np.where(np.isnan(rows), np.inf, rows + 0.0)  # one NaN and one zero
        return cls(end, count, hashlib.sha256(values.tobytes()).hexdigest())

    def then(self, later: "Bookmark") -> "Bookmark":
        return later._replace(n_rows=self.n_rows + later.n_rows)

    def require_start_of(self, source: Source, remedy: str) -> None:
        """Refuse an input in which the rows before the bookmark are no longer the same."""
        if source.n_rows < self.n_rows:
            cause = f"has {source.n_rows:,} rows, but {self.n_rows:,} were read before"
        elif self.seal != self.at_end(select_rows(source, 0, self.n_rows), self.sealed_rows).seal:
            cause = f"does not start with the {self.n_rows:,} rows that were read before"
        else:
            return
        raise InputError(f"{source.name} {cause}, so it is not that input grown longer. {remedy}")


@dataclass(frozen=True, eq=False)
class Reference:
    schema: Schema
    basis: Basis
    """Its channels are those that a test reads."""
    coordinates: Coordinates
    """What a monitor reads."""
    effect_space: Space
    """The kernel and scales of the effect size."""
    frequencies: Floats
    """Of that kernel, for the items of the basis."""
    n_varying: int
    """The cells of a row that vary in the pilot, and at least 1."""
    real_landmarks: bool
    seed: int
    order: str
    runs: Summary = field(default_factory=Summary)
    """See `dkt.questions.sketches.runs`."""
    blocks: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """Blocks x coordinates: the latest rows, at the grain that a monitor needs."""
    bookmark: Bookmark = field(default_factory=Bookmark)
    levels: Levels = field(default_factory=dict)
    """The names of the common ones."""
    strata: Stratified | None = None
    """If anything is given. ``runs`` are then the sums of its parts, and there are no blocks."""

    def with_strata(self, strata: Stratified) -> "Reference":
        return replace(self, strata=strata, runs=strata.runs())

    @property
    def space(self) -> Space:
        return self.basis.encoding.spaces[0]

    @property
    def scales(self) -> Scales:
        space = self.effect_space
        return Scales(columns_of(self.schema.variables), space.scaling, space.unit)

    def for_runs(self, step: int) -> Basis:
        """All that a pass sums. One row in ``step`` counts towards the effect size."""
        waves = Subsampled(FeatureMap.at_frequencies(self.effect_space, self.frequencies), step)
        basis = self.basis.stepped(self.basis.step_for(step * EFFECT_ROWS))
        return replace(basis, further={EFFECT: waves, BLOCKS: self.coordinates})

    def for_blocks(self) -> Basis:
        return Basis(self.basis.setting, (), {BLOCKS: self.coordinates})

    @cached_property
    def identity(self) -> str:
        """Of what the pilot fixed for good. Sketches add, and compare, only if they share it."""
        kernels, axes = [(k.family.name, k.bandwidth) for k in self.space.kernels], self.coordinates
        digest = hashlib.sha256(repr(kernels).encode())
        for values in (
            *self.space.scaling,
            axes.map.points,
            self.frequencies,
            axes.centre,
            axes.matrix,
        ):
            digest.update(values.tobytes())
        return digest.hexdigest()[:12]

    def __add__(self, other: "Reference") -> "Reference":
        self.require_kin(other)
        if self.strata and other.strata:
            both = self.with_strata(self.strata.then(other.strata))
            return replace(both, bookmark=self.bookmark.then(other.bookmark))
        return replace(
            self,
            runs=appended(self.runs, other.runs),
            blocks=np.concatenate([self.blocks, other.blocks])[-MOST_BLOCKS:],
            bookmark=self.bookmark.then(other.bookmark),
        )

    def require_kin(self, other: "Reference") -> None:
        if self.identity == other.identity and self._traits() == other._traits():
            return
        reason = "their scales and landmarks come from different pilots"
        for (trait, ours), theirs in zip(
            self._traits().items(), other._traits().values(), strict=True
        ):
            if ours != theirs:
                reason = f"they differ in {trait}: {listed(ours)} against {listed(theirs)}"
                break
        raise InputError(
            f"The two sketches do not belong together, as {reason}. Make the second with "
            "dkt.sketch(data, like=first)."
        )

    def _traits(self) -> dict[str, list[object]]:
        schema, kernels = self.schema, self.space.kernels
        return {
            "width": [schema.width],
            "what is given": list(self.strata.given if self.strata else ()),
            "columns": [v.name for v in schema.variables if schema.container != "array"],
            "design": [self.basis.setting.design],
            "channels": [channel.name for channel in self.basis.channels],
            "kernel": list(dict.fromkeys(kernel.family.name for kernel in kernels)),
        }
