"""The contents of a sketch, and when two of them belong together."""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dkt.data.choosing import listed
from dkt.data.combining import select_rows
from dkt.data.schema import Schema
from dkt.data.source import Source
from dkt.discrepancies.items import Screen
from dkt.errors import InputError
from dkt.kernels.distances import Floats
from dkt.kernels.scales import Scales
from dkt.run.pilot import fetch
from dkt.run.stated import columns_of
from dkt.run.streams.basis import Basis
from dkt.summaries.tally import BLOCK, Tally

_SEALED_ROWS = 32


def rows_of(source: Source, rows: range) -> Floats:
    """Bring some rows here as they are. It is for a pass to refuse bad values."""
    return fetch([source], [[rows]], [Screen(source.name, policy="replace")])[0]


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
        rows = rows_of(source, range(end - count, end)).astype("<f8")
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
class Digest:
    schema: Schema
    basis: Basis
    tally: Tally
    bookmark: Bookmark
    seed: int
    order: str

    @property
    def scales(self) -> Scales:
        space = self.basis.stated
        return Scales(columns_of(self.schema), space.scaling, space.unit)  # type: ignore[arg-type]

    def __add__(self, other: "Digest") -> "Digest":
        self.require_kin(other)
        bookmark = self.bookmark.then(other.bookmark)
        return replace(self, tally=self.tally + other.tally, bookmark=bookmark)

    def require_kin(self, other: "Digest") -> None:
        if self.basis.identity == other.basis.identity and self._traits() == other._traits():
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
        schema, kernels = self.schema, self.basis.space.kernels
        return {
            "width": [schema.width],
            "columns": [v.name for v in schema.variables if schema.container != "array"],
            "design": [self.basis.design],
            "kernel": list(dict.fromkeys(kernel.family.name for kernel in kernels)),
        }
