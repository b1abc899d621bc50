"""The contents of a sketch by periods, and how two of them add."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.channels.basis import Basis
from dkt.channels.period_features import ColumnSums
from dkt.channels.tallies.channel import Tallies
from dkt.data.periods import order_of
from dkt.data.schema import Schema
from dkt.engine.layout import MOST_FEATURE_SUMS
from dkt.errors import InputError, listed
from dkt.questions.naming import Levels
from dkt.questions.periods.ranges import CELL_BITS, OUTSIDE, Ranges
from dkt.questions.periods.strata import PERIOD, STRATUM, stratum_of
from dkt.summaries.grouping import BLOCK, Indices
from dkt.summaries.summary import Summary

MOMENTS, SCALED, REPEATS = "moments", "scaled", "repeats"
GRAIN = "grain"
"""For each column, about what one row adds to its sum; or 0, once that is rounded."""
SIDES = "sides"

_YEARLY = ".month", ".quarter", ".season"

Label = float | str | None
"""Dates are in seconds since 1970. Rows that did not say which period they are have None."""


def require_room(count: int, width: int, basis: Basis | None = None) -> None:
    tallies = basis.channel(Tallies) if basis else None
    each = 5 * width + (tallies.book.places.end if tallies else 0)
    if count * each > MOST_FEATURE_SUMS:
        raise InputError(
            f"{count:,} periods of {each:,} sums would take over {8 * MOST_FEATURE_SUMS >> 20} MB. "
            "Take longer periods or fewer columns, or drop old periods with last. A sketch that is "
            "made from all of them at once keeps fewer sums for each."
        )


def as_dates(seconds: Any) -> NDArray[np.datetime64]:
    return np.round(np.array(seconds, np.float64) * 1e6).astype("M8[us]")


@dataclass(frozen=True, eq=False)
class History:
    schema: Schema
    basis: Basis
    by: int | str
    kind: str
    """Of its labels: "date", "number" or "text"."""
    seed: int
    levels: Levels
    """The names of the common ones."""
    novelty: tuple[float, ...] = ()
    """For each cell, how far beyond the pilot its periods went when the sketch was first made."""
    labels: tuple[Label, ...] = ()
    sums: Summary = field(default_factory=Summary)
    """By period: ``counts``, `MOMENTS`, `SCALED`, `GRAIN`, `REPEATS` and the tallies."""
    given: tuple[str, ...] = ()
    parts: Summary = field(default_factory=Summary)
    """If anything is given: the same, but for the repeats, by period and stratum."""
    strata: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    """The values of each of those that make a stratum."""
    ranges: Ranges = field(default_factory=dict)
    hidden: bool = False
    """Whether a save has taken out the sums of few values, in some of its periods."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def counts(self) -> Indices:
        return self.sums["counts"]

    @cached_property
    def identity(self) -> str:
        """Of what the pilot fixed for good. Sketches add only if they share it."""
        digest = hashlib.sha256(repr((self.by, self.seed, self.schema.columns)).encode())
        for values in self.basis.encoding.spaces[0].scaling:
            digest.update(values.tobytes())
        for _, arrays in sorted(self.basis.stored().items()):
            digest.update(b"".join(arrays[name].tobytes() for name in sorted(arrays)))
        return digest.hexdigest()[:12]

    def name(self, period: int) -> str:
        label = self.labels[period]
        if label is None or isinstance(label, str):
            return label or "a period with no label"
        if self.kind == "date":
            return str(np.datetime_as_string(as_dates(label), "auto"))
        return f"{'the rows from' if isinstance(self.by, int) else self.by} {label:.15g}"

    def coordinate(self) -> NDArray[Any]:
        if None in self.labels or self.kind == "text":
            return np.array([self.name(at) for at in range(len(self))], object)
        numbers = np.array(self.labels, np.float64)
        if self.kind == "date":
            return as_dates(numbers)
        whole = (numbers == numbers.round()).all() and abs(numbers).max() < 2**62
        return numbers.astype(np.int64) if whole else numbers

    def span(self) -> str:
        return self.name(0) if len(self) == 1 else f"{self.name(0)} to {self.name(-1)}"

    def take(self, periods: Any) -> "History":
        periods = np.arange(len(self))[periods]
        sums = Summary.of({name: self.sums[name][periods] for name in self.sums.names})
        parts = self.parts
        if parts.names:
            each = np.split(
                np.arange(len(parts[PERIOD])), parts[PERIOD].searchsorted(range(1, len(self)))
            )
            rows = np.concatenate([np.zeros(0, np.int64), *(each[at] for at in periods)])
            numbers = np.arange(len(periods)).repeat([len(each[at]) for at in periods])
            parts = Summary.of(
                {name: parts[name][rows] for name in parts.names} | {PERIOD: numbers}
            )
        return replace(
            self, labels=tuple(self.labels[at] for at in periods), sums=sums, parts=parts
        )

    def followed_by(self, later: "History") -> "History":
        sums = self.sums.followed_by(later.sums) if len(self) else later.sums
        parts, strata = later.parts, {**later.strata, **self.strata}
        if parts.names and len(self):
            shift = Summary.of({PERIOD: np.full_like(parts[PERIOD], len(self))})
            parts = self.parts.followed_by(parts + shift)
        labels, hidden = self.labels + later.labels, self.hidden or later.hidden
        return replace(self, labels=labels, sums=sums, parts=parts, strata=strata, hidden=hidden)

    def segment(self, stratum: int) -> dict[str | int, Any]:
        names = [name for name in self.given if not name.endswith(".dayofyear")]
        each = zip(names, self.strata.get(stratum, ()), strict=False)
        return {name: value for name, value in each if value is None or name not in self.ranges}

    def kinds(self) -> Indices:
        """Periods are of one kind if they agree in what is given of whole ones, as a weekday is."""
        kinds = np.zeros(len(self), np.int64)
        if not self.parts.names:
            return kinds
        keys, codes = np.unique(self.parts[STRATUM], return_inverse=True)
        periods, named = self.parts[PERIOD], np.isin(keys, [*self.strata])[codes]
        segments = [self.segment(key) for key in keys.tolist()]
        for name in self.given:
            values = np.unique([repr(own.get(name)) for own in segments], return_inverse=True)[1][
                codes
            ]
            whole = np.full(len(self), -1)
            whole[periods[named]] = values[named]
            if (whole[periods] == values)[named].all():
                kinds = np.unique(kinds * (len(keys) + 1) + whole, return_inverse=True)[1]
        return kinds

    def without_months(self) -> "History":
        """With strata that differ only in their part of the year as one."""
        keys, codes = np.unique(self.parts[STRATUM], return_inverse=True)
        segments = (self.segment(key).items() for key in keys.tolist())
        rest = [repr([(n, v) for n, v in own if not str(n).endswith(_YEARLY)]) for own in segments]
        merged = np.unique(rest, return_inverse=True)[1] << CELL_BITS | keys & OUTSIDE
        parts = {name: self.parts[name] for name in self.parts.names} | {STRATUM: merged[codes]}
        strata = {
            new: self.strata.get(old, ())
            for new, old in zip(merged.tolist(), keys.tolist(), strict=True)
        }
        return replace(self, parts=Summary.of(parts), strata=strata)

    def totals(self, before: Indices, after: Indices, stratum: int | None = None) -> dict[str, Any]:
        """The sums of two sets of periods. The first is weighted to the second's mix of strata."""
        sides, parts = (before, after), self.parts
        sums = {
            n: np.stack([self.sums[n][own].sum(axis=0) for own in sides]) for n in self.sums.names
        }
        weights = np.array([np.isin(range(len(self)), own) for own in sides], np.float64)
        if parts.names:
            keys, codes = np.unique(parts[STRATUM], return_inverse=True)
            weights = weights[:, parts[PERIOD]]
            weights *= 1 if stratum is None else (stratum_of(keys) == stratum_of(stratum))[codes]
            was, now = (np.bincount(codes, own * parts["counts"]) for own in weights)
            if (now := now * (was > 0)).any():
                weights *= np.array([now / was.clip(1) * was.sum() / now.sum(), now > 0])[:, codes]
            sums |= {name: weights @ parts[name] for name in parts.names if name in sums}
        if self.hidden:  # the values whose sums were taken out count as the others
            each = ColumnSums.of((parts if parts.names else self.sums)[MOMENTS])
            own = ColumnSums.of(sums[MOMENTS])
            known = weights @ (each.present * ((each.present >= BLOCK) | (each.second > 0)))
            more = own.present / known.clip(1e-100)
            sums[MOMENTS] = own._replace(first=own.first * more, second=own.second * more).joined()
        return sums | {SIDES: sides}

    def digests(self) -> list[tuple[float, ...]]:
        return list(map(tuple, np.c_[self.counts, self.sums[REPEATS][:, 2:]].tolist()))

    def twins(self, later: "History") -> dict[int, int]:
        """Which of its own periods each later one repeats, row for row.

        That tells nothing if they are very short, or if some of its own are alike already.
        """
        own = {digest: at for at, digest in enumerate(self.digests())}
        if len(own) < len(self):
            return {}
        found = enumerate(later.digests())
        return {at: own[digest] for at, digest in found if digest[0] >= BLOCK and digest in own}

    def __add__(self, other: "History") -> "History":
        if self.identity != other.identity:
            raise InputError(
                "The two sketches do not belong together, as their features were fitted apart. "
                "Make the second with dkt.sketch(data, like=first)."
            )
        require_room(len(self) + len(other), self.schema.width, self.basis)
        counted = isinstance(self.by, int)
        if counted:
            end = float(self.labels[-1] or 0) + int(self.counts[-1])
            other = replace(
                other, labels=tuple((end + other.counts.cumsum() - other.counts).tolist())
            )
        known = {*self.labels} - {None}
        twice = [other.name(at) for at, label in enumerate(other.labels) if label in known]
        twice = twice or [
            self.name(own)
            for at, own in self.twins(other).items()
            if counted or None in (self.labels[own], other.labels[at]) or self.by == "file"
        ]
        if twice:
            raise InputError(
                f"Both sketches hold {listed(twice)}, which would count twice. Add each period "
                "once, whole; or use extended, which replaces a period that has grown."
            )
        return self.followed_by(other).in_order()

    def in_order(self) -> "History":
        if None in self.labels:
            return self
        return self.take(order_of(np.array(self.labels, object if self.kind == "text" else float)))
