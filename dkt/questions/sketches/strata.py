"""A sketch that was made with ``given``. It keeps sums for each part: one stratum of one run.

A test weighs the parts of both samples to one mix, and goes on as it would have from their rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dkt.channels.basis import Basis
from dkt.channels.clues import Clues
from dkt.channels.columns import ColumnPowers
from dkt.channels.tallies.channel import Tallies
from dkt.channels.within import Within
from dkt.engine.strata_names import MOST_LEVELS, Levels
from dkt.errors import InputError, listed
from dkt.inference.runs import Units
from dkt.kernels.distances import Floats
from dkt.passes.weighted import adjusted, as_summary, membership
from dkt.questions.periods.ranges import OUTSIDE, Ranges
from dkt.questions.periods.strata import PERIOD, STRATUM
from dkt.questions.sketches.calibration import TERMS
from dkt.questions.sketches.runs import FEWEST_NOISY_ROWS, RUNS, blurred
from dkt.summaries.summary import Summary

_MOST_PARTS, _FEWEST_RUNS = 512, 16
_FEW_SHORT = 0.1  # of the rows
_MANY = 50  # rows in one mix, without which a count may be missing from the thinner side by chance


class Stratified(NamedTuple):
    given: tuple[str, ...]
    parts: Summary = Summary()
    """As a sketch's runs, with the number of each one's run, and the key of its stratum."""
    values: Mapping[int, Sequence[Any]] = {}
    """Of each stratum."""
    ranges: Ranges = {}  # noqa: RUF012

    @property
    def n_runs(self) -> int:
        return int(self.parts[PERIOD][-1]) + 1 if self.parts.names else 0

    def _sums(self, rows: Any = slice(None)) -> Summary:
        names = (name for name in self.parts.names if name not in (PERIOD, STRATUM))
        return Summary.of({name: self.parts[name][rows] for name in names})

    def runs(self) -> Summary:
        return self._sums().merged(np.flatnonzero(np.diff(self.parts[PERIOD], prepend=-1)))

    def merged(self, count: int) -> "Stratified":
        """With neighbours joined into at most so many runs of about one length."""
        sizes = np.bincount(self.parts[PERIOD], self.parts["counts"])
        joined = ((sizes.cumsum() - sizes / 2) * count / sizes.sum()).astype(np.int64)
        runs = np.unique(joined[self.parts[PERIOD]], return_inverse=True)[1]
        order = np.lexsort((self.parts[STRATUM], runs))
        labels = np.column_stack([runs, self.parts[STRATUM]])[order]
        labels, starts = np.unique(labels, axis=0, return_index=True)
        about = Summary.of({PERIOD: labels[:, 0].copy(), STRATUM: labels[:, 1].copy()})
        return self._replace(parts=self._sums(order).merged(starts) + about)

    def bounded(self) -> "Stratified":
        own = self.merged(count := RUNS)
        while len(own.parts[PERIOD]) > _MOST_PARTS and count > _FEWEST_RUNS:
            own = own.merged(count := count // 2)
        return own

    def then(self, later: "Stratified") -> "Stratified":
        shift = Summary.of({PERIOD: np.full_like(later.parts[PERIOD], self.n_runs)})
        both = self.parts.followed_by(later.parts + shift)
        return self._replace(parts=both, values={**later.values, **self.values}).bounded()

    def concealed(self, basis: Basis, width: int) -> "Stratified | None":
        """Short parts are dropped, and the rest blurred. None if too many would be dropped."""
        for count in (RUNS, RUNS // 2, RUNS // 4, _FEWEST_RUNS):
            counts, strata = ((own := self.merged(count)).parts[n] for n in ("counts", STRATUM))
            if counts[counts < FEWEST_NOISY_ROWS].sum() <= _FEW_SHORT / 10 * counts.sum():
                break
        kept, found = counts >= FEWEST_NOISY_ROWS, []
        if counts[~kept].sum() > _FEW_SHORT * counts.sum():
            return None
        for key in np.unique(strata[kept]):
            rows = np.flatnonzero(kept & (strata == key))
            # A stratum of a few parts shows too little of how its rows vary.
            model = own._sums(rows if len(rows) > 2 else kept)
            about = Summary.of({name: own.parts[name][rows] for name in (PERIOD, STRATUM)})
            found.append(blurred(own._sums(rows), model, basis, width) + about)
        parts = {n: np.concatenate([f[n] for f in found]) for n in own.parts.names}
        parts |= {TERMS: np.rint(parts[TERMS])} if self.ranges else {}  # to what one row adds
        values = {key: self.values[key] for key in np.unique(strata[kept]).tolist()}
        return self._replace(parts=Summary.of(parts), values=values).merged(2 * RUNS * RUNS)


@dataclass(frozen=True, eq=False)
class _Common(Tallies):
    """Sums cannot be thinned as rows can, so under a changed mix the rare counts are left out."""

    def clues(self, sums: Floats, counts: Floats) -> list[Clues]:
        def blind(own: Clues, units: Units) -> Any:
            hits, among = own.sums.sum(axis=0), own.rows.sum(axis=0)
            seen = np.minimum(hits, among - hits) if own.shares else among
            step = 1 if own.steps is None else own.steps.max()
            return own.blind(units) | (
                seen * 2 * min(units.totals) / sum(units.totals) < _MANY * step
            )

        return [own._replace(blind=partial(blind, own)) for own in super().clues(sums, counts)]


class Matched(NamedTuple):
    """Two samples in one mix."""

    basis: Basis
    summary: Summary
    slots: list[int]
    levels: Levels
    n_used: tuple[int, ...]
    notes: list[str]


def _levels(like: Stratified, values: Sequence[Sequence[Any]], rows: Floats) -> Levels:
    found, places = Levels(np.zeros(0, np.int64), [], [], [], []), []
    for name, own in zip(like.given, zip(*values, strict=True), strict=False):
        sizes = {level: rows[[v == level for v in own]].sum() for level in dict.fromkeys(own)}
        if len(chosen := sorted(sizes, key=lambda v: -sizes[v])[:MOST_LEVELS]) > 1:
            places.append([len(found.owners) + chosen.index(v) if v in chosen else -1 for v in own])
            found.add(name, partial(list, chosen), len(chosen), ranges=name in like.ranges)
    return found._replace(places=np.array(places, np.int64).reshape(-1, len(values)).T)


def matched(
    sides: Sequence[Stratified], names: Sequence[str], basis: Basis, wording: Any
) -> Matched:
    """``wording`` is that of `Within`."""
    given, values = sides[0].given, {**sides[1].values, **sides[0].values}
    keys = np.intersect1d(*(side.parts[STRATUM] for side in sides))  # type: ignore[call-overload]
    if min(side.parts["counts"][np.isin(side.parts[STRATUM], keys)].sum() for side in sides) < 2:
        raise InputError(
            f"{names[0]} and {names[1]} have no values of {listed(given)} in common, so no like "
            "can be compared with like. Sketch rows of every kind that may come."
        )
    notes, shared = [f"The test is of what is left, given {listed(given)}."], []
    for side, name in zip(sides, names, strict=True):
        kept, parts = np.isin(side.parts[STRATUM], keys), side.parts
        shared.append(side._replace(parts=Summary.of({n: parts[n][kept] for n in parts.names})))
        if len(lone := np.unique(parts[STRATUM][~kept]).tolist()):
            each = sorted(
                " with ".join(
                    f"{n} {'missing' if v is None else v}"
                    for n, v in zip(given, values[key], strict=False)
                )
                for key in lone
            )
            count = round(parts["counts"][~kept].sum())
            has = "fills" if side.ranges and OUTSIDE not in np.array(lone) & OUTSIDE else "has"
            notes.append(
                f"Only {name} {has} {listed(each)}, so {count:,} of its rows were not compared."
            )
    shared = [side.merged(RUNS) for side in shared]
    cells = [keys.searchsorted(side.parts[STRATUM]) for side in shared]
    rows = np.array([np.bincount(c, s.parts["counts"]) for c, s in zip(cells, shared, strict=True)])
    weights = rows[::-1] / rows.sum(axis=0)
    weights *= ((rows * weights).sum(axis=1) / (rows * weights**2).sum(axis=1))[:, None]
    levels = _levels(sides[0], [values[key] for key in keys.tolist()], rows.min(axis=0))

    uneven = sides[0].ranges or np.ptp(np.log(weights[0] / weights[1])) > np.log(2)
    channels = [
        _Common(c.setting, c.book) if uneven and isinstance(c, Tallies) else c
        for c in basis.channels
    ]
    basis, powers = replace(basis, channels=tuple(channels)), basis.channel(ColumnPowers)
    within = powers and levels.owners and Within.of(basis, levels.owners, wording)
    if not within or within.features.sizes[0] != powers.features.sizes[0]:  # type: ignore[union-attr]
        within = None
    summary, slots = Summary(), [side.n_runs for side in shared]
    for sample, (side, own) in enumerate(zip(shared, cells, strict=True)):
        runs, weight = side.parts[PERIOD], weights[sample, own]
        to_runs, to_cells = (
            np.eye(n)[at].T * weight for n, at in ((slots[sample], runs), (len(keys), own))
        )
        table = np.zeros((slots[sample], len(keys), 2))
        table[runs, own] = (side.parts["counts"] * weight ** np.array([[1], [2]])).T
        sums = side._sums()
        arrays = {
            n: (to_cells @ sums[n], to_runs @ sums[n]) for n in sums.names if sums[n].ndim == 2
        }
        if within:
            two = sums[ColumnPowers.name][:, : 2 * within.features.sizes[0]]
            by_level = [to_runs * inside[own] @ two for inside in membership(levels.places)]
            arrays[Within.name] = to_cells @ two, np.stack(by_level, axis=1)
        first = sum(slots[:sample])
        summary += as_summary({"counts": table}, arrays, sample, first)
        summary += Summary.of({"effect_counts": side.runs()["effect_counts"]}, first)
    basis = replace(basis, channels=(*basis.channels, *([within] if within else [])))
    n_used = tuple(map(int, rows.sum(axis=1)))
    return Matched(
        basis, adjusted(summary, slots, levels.places, 0.0), slots, levels, n_used, notes
    )
