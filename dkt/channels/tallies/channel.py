"""Pipeline faults are not smooth: a default value, a renamed level, a bad join, one segment.

This channel sees them by counting. docs/method.md lists its features.
"""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import (
    Arrays,
    Channel,
    Features,
    Pilot,
    Resampling,
    Setting,
    View,
    rounded_at_random,
)
from dkt.channels.clues import Clues, standing, with_clues
from dkt.channels.column_features import REACH
from dkt.channels.tallies.codebook import SUMS, Codebook, fit_codebook
from dkt.channels.tallies.families import Families, Family
from dkt.channels.tallies.loops import Counts
from dkt.channels.tallies.slowness import saturated, slow_series
from dkt.channels.weights import Weights, breadth
from dkt.designs import Design, Hybrid
from dkt.discrepancies.base import Discrepancy
from dkt.inference.runs import Runs, Units
from dkt.kernels.catalogue import COUNTS, Kernel
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import BLOCK, Indices

MOST_CELLS = 4096
"""Wider rows are fields or images, and go without it."""

PILOT_ROWS = 8192
_PILOT_CELLS = 2**19
_TABLE_CELLS = 64
_NEAR_THE_TOP = 0.8


def pilot_rows(n_cells: int) -> int:
    """Tables of counts need more rows than scales and landmarks do, if the rows are narrow."""
    return min(max(_PILOT_CELLS // n_cells, 1024), PILOT_ROWS)


@dataclass(frozen=True, eq=False)
class Tallies(Channel):
    name = "tallies"

    book: Codebook

    @classmethod
    def serves(cls, discrepancy: Discrepancy, design: Design) -> bool:
        return discrepancy.n_samples == 2 and isinstance(design, Hybrid)

    @classmethod
    def takes(cls, setting: Setting) -> bool:
        return len(setting.cells().spans) <= MOST_CELLS

    @classmethod
    def most_features(cls, design: Any, widths: list[int], kernels: list[int]) -> int:
        return min(1024 + 48 * widths[0], SUMS)

    @classmethod
    def fit(cls, setting: Setting, pilot: Pilot) -> Self:
        rows = pilot.rng.permutation(pilot.rows[0])
        return cls.fitted(setting, rows, hide_rows=pilot.hide_rows, ranks=pilot.ranks[0])

    @classmethod
    def fitted(
        cls,
        setting: Setting,
        rows: Floats,
        most: int = SUMS,
        hide_rows: bool = False,
        ranks: Indices | None = None,
    ) -> Self:
        """On rows in random order, to have about ``most`` sums for a group."""
        cells, scaling = setting.cells(), setting.encoding.spaces[0].scaling
        if ranks is not None:
            cells = cells.only(ranks[cells.columns].argsort(kind="stable"))
        rows = rows[: pilot_rows(len(cells.spans))]
        return cls(setting, fit_codebook(rows, cells, scaling, most, hide_rows))

    @functools.cached_property
    def features(self) -> Counts:
        return Counts(self.book)

    @functools.cached_property
    def _families(self) -> list[Family]:
        return Families(self.book, self.name).listed()

    def kernels(self) -> list[tuple[Kernel, ...]]:
        return [(Kernel(COUNTS, 0.0),)]

    def views(self, weights: Weights) -> list[View]:
        """They weigh in full for a table, whose columns repeat their values and are not so many
        as an image's. On plain numbers the smooth channels see more."""
        n_cells = len(self.book.centres)
        repeat = self.book.bins.repeats[:n_cells]
        table = min(3 * repeat.mean(), 1) * min(_TABLE_CELLS / n_cells, 1) ** 2
        scale = max(table, weights.get("tallies of plain numbers", 1.0) * breadth(n_cells))
        alike = Counter(family.name for family in self._families)
        return [
            View(0, scale * weights.get(family.name, 1.0) / alike[family.name], not family.together)
            for family in self._families
        ]

    def steps(self, sums: Floats) -> Floats:
        """For each group, how many rows each counted one stands for."""
        at = self.features.places.rows
        return np.maximum(sums[:, at] / sums[:, at + 1].clip(1e-300), 1)

    def clues(self, sums: Floats, counts: Floats) -> list[Clues]:
        return self._clues(sums, self._families)

    def _clues(self, sums: Floats, families: Sequence[Family]) -> list[Clues]:
        at = self.features.places.rows
        steps = self.steps(sums)

        @functools.cache
        def running() -> Floats:
            found = np.zeros((len(sums), at + 1))
            np.cumsum(sums[:, :at], axis=1, out=found[:, 1:])
            return found

        slow = functools.cache(functools.partial(slow_series, self.book, sums))

        def clues_of(family: Family) -> Clues:
            hits, rows = family.sums.of(sums, running), family.rows.of(sums, running)
            fields: dict[str, Any] = family._asdict() | {"sums": hits, "rows": rows}
            series, chance = fields.pop("series"), fields.pop("chance")

            def blind(units: Units) -> Any:
                doubtful = series is not None and (slow(units)[series] & (series >= 0)).any(axis=1)
                idle = np.any(chance) and hits.sum(axis=0) < 3 * chance * rows.sum(axis=0)
                return idle | (np.any(doubtful) and doubtful & saturated(hits, rows, units))

            return Clues(**fields, steps=steps if steps.max() > 1 else None, blind=blind)

        return list(map(clues_of, families))

    def read(self, runs: Runs, sums: Floats, how: Resampling) -> Runs:
        families = self.clues(sums, runs.counts)
        return with_clues(runs, [(each, standing(each, runs, how.paired)) for each in families])

    def direction(
        self, view: int, runs: Runs, sums: Floats, paired: bool
    ) -> tuple[Features, Floats, Floats]:
        family = self._families[view]
        own = standing(self._clues(sums, [family])[0], runs, paired)
        gaps = runs.mean_weights @ own.terms
        gaps *= family.together | (np.abs(gaps) >= _NEAR_THE_TOP * np.abs(gaps).max(initial=0))
        rows = family.rows.only(own.kept % len(family.rows.starts))
        weights = family.sums.only(own.kept).spread(gaps * own.factors, sums.shape[1])
        weights -= rows.spread(gaps * own.factors * own.means, sums.shape[1])
        return self.features, sums, weights

    def stored(self) -> Arrays:
        return self.book.stored()

    @classmethod
    def restored(cls, setting: Setting, arrays: Mapping[str, NDArray[Any]]) -> Self:
        width = len(setting.encoding.spaces[0].scaling.centre)
        return cls(setting, Codebook.restored(arrays, width))

    def pooled(self, sums: Floats, counts: Floats) -> Floats:
        """A segment's sums, or those of a tail, would give a lone row away. So they are carried on
        from run to run until they cover a block of rows, and two for each of a row's segments."""
        places, sums = self.features.places, sums.copy()
        steps = self.steps(sums)
        fewest = max(BLOCK, 2 * len(np.unique(self.book.series_of(self.book.segments))))
        for start, stop, size in (
            (places.segments, places.tails, places.stride),
            (places.tails, places.end, 3),
        ):
            parts = sums[:, start:stop].reshape(len(sums), -1, size).copy()
            held, last = np.zeros(parts.shape[1:]), np.full(parts.shape[1], -1)
            for run, own in enumerate(parts):
                held += own
                enough = held[:, 0] >= fewest * steps.max()
                own[:], last[enough] = held * enough[:, None], run
                held[enough] = 0
            parts[last[last >= 0], last >= 0] += held[last >= 0]
            sums[:, start:stop] = parts.reshape(len(sums), -1)
        return self.blurred(sums)

    def blurred(self, sums: Floats) -> Floats:
        """The segments of one column, less those of another, may leave one row; and a segment may
        have one value among its gaps. So their sums are rounded, to about what one row adds."""
        book, places, sums = self.book, self.features.places, sums.copy()
        residuals = range(len(book.centres), len(book.bins.starts) - 1)
        cuts = (np.nanpercentile(book.bins.cuts[book.bins.slots(s)], (16, 84)) for s in residuals)
        spreads = [*np.where(book.cells.spans > 1, 0, book.reaches / REACH)]
        spreads += [(high - low) / 2 for low, high in cuts]
        sizes = np.concatenate([np.zeros(1 + len(spreads)), np.ones(len(spreads)), spreads])
        sizes = np.tile(sizes, len(book.segments)) * self.steps(sums).max()
        at = places.segments + np.flatnonzero(sizes > 0)
        units = 2 ** np.ceil(np.log2(sizes[sizes > 0]))
        sums[:, at] = rounded_at_random(sums[:, at], units)
        return sums

    def noise(self, sums: Floats, counts: Floats, rng: np.random.Generator, count: int) -> Floats:
        """None. Counts cannot be solved for their rows."""
        return np.zeros((count, sums.shape[1]))
