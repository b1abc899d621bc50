"""Word what was found under covariates: in the data's units, and with the stratum concerned."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.channels import column_clues
from dkt.channels.basis import Basis
from dkt.channels.clues import Moments, Statement, Totals
from dkt.channels.moments import moments_of
from dkt.channels.phrases import in_share, spelt
from dkt.channels.tallies.channel import Tallies
from dkt.channels.tallies.wording import Words
from dkt.engine.strata_names import Levels
from dkt.kernels.distances import Floats
from dkt.passes.weighted import by_cell, membership
from dkt.questions.naming import Naming
from dkt.summaries.summary import Summary

MOMENTS = "moments"


class WithLevels(Naming):
    """Covariate ``j`` goes by the column ``-1 - j``, and its levels by their numbers."""

    def __init__(self, names: Naming, levels: Levels) -> None:
        vars(self).update(vars(names))
        self._given = levels

    def key(self, column: int) -> str | int:
        return self._given.covariates[-1 - column] if column < 0 else super().key(column)

    def values(self, column: int, values: Iterable[float], later: Iterable[bool] = ()) -> list[Any]:
        if column < 0:
            return [self._given.values[int(level)]() for level in values]
        return super().values(column, values, later)


class Wording:
    """``usual`` gives, for some cells, the mean of what was taken off each column there."""

    def __init__(
        self,
        basis: Basis,
        summary: Summary,
        levels: Levels,
        usual: Callable[[NDArray[np.bool_]], Floats],
    ) -> None:
        self._basis, self._summary, self._levels, self._usual = basis, summary, levels, usual

    @cached_property
    def _sums(self) -> dict[str, Floats]:
        return dict(by_cell(self._summary, len(self._levels.places)))

    def _of(self, level: int | None) -> tuple[Floats, dict[str, Floats], Moments | None]:
        places = self._levels.places
        cells = np.ones(len(places), bool) if level is None else membership(places)[level]
        sums = {name: own[:, cells].sum(axis=1) for name, own in self._sums.items()}
        counts = sums.pop("counts")
        moments = moments_of(self._basis, sums, counts)
        if moments is not None and MOMENTS in sums:
            scaling = self._basis.encoding.spaces[0].scaling
            gaps, (first, second) = counts[:, None] - moments.rows, np.hsplit(sums[MOMENTS], 2)
            first, second = first - gaps * scaling.gap_value, second - gaps * scaling.gap_value**2
            centres = scaling.centre + self._usual(cells)
            moments = Moments(
                centres, moments.rows, first / scaling.factor, second / scaling.factor**2
            )
        return counts, sums, moments

    def totals(self, totals: Totals, level: int | None = None) -> Totals:
        """Of all rows or of one level's, as they were weighed."""
        counts, sums, moments = self._of(level)
        return totals._replace(counts=counts, sums=sums, moments=moments)

    def leading(self, level: int) -> int:
        if (moments := self._of(level)[2]) is None:
            return -1
        moved = np.diff(moments.means, axis=0)[0] / moments.deviations.sum(axis=0).clip(1e-300)
        return int(self._basis.setting.owners()[np.abs(moved).argmax()])

    def word(self, level: int, scaled: int, kind: str, totals: Totals) -> Statement:
        covariate, value = (
            self._levels.covariates[self._levels.owners[level]],
            self._levels.values[level](),
        )
        shown = (
            "missing" if value is None else value if self._levels.ranges[level] else spelt(value)
        )
        own = self.totals(totals, level)
        if scaled < 0:
            said = self._said(self.leading(level), kind, own)
            said = said._replace(kind="joint", text=f"The means of many columns moved. {said.text}")
        else:
            said = self._said(scaled, kind, own)
        text = said.text.replace("The ", "the ", 1) if said.text.startswith("The ") else said.text
        share = float(own.counts.sum() / totals.counts.sum())
        return said._replace(text=f"Where {covariate} is {shown}, {text}", share=share)

    def _said(self, scaled: int, kind: str, totals: Totals) -> Statement:
        setting, tallies = self._basis.setting, self._basis.channel(Tallies)
        column = int(setting.owners()[scaled])
        cells, name = setting.cells(), totals.names.column(column)
        if totals.moments is None:
            return Statement("joint", np.nan, np.nan, f"{name} changed")
        if scaled >= cells.spans.sum():
            before, after = (
                (1 - totals.moments.rows[:, column] / totals.counts).clip(0, 1).round(6).tolist()
            )
            return Statement("gaps", before, after, f"{name} is missing {in_share(before, after)}")
        if cells.spans[cells.starting_at(column)] == 1:
            return column_clues.moment(totals, column, kind)
        if tallies is None:
            return Statement("joint", np.nan, np.nan, f"the levels of {name} changed")
        words, cell = Words(tallies.book, tallies.name), int(tallies.book.cells.starting_at(column))
        counts = totals.sums[tallies.name][:, tallies.book.bins.slots(cell)]
        moved = np.abs(np.subtract(*(counts / counts.sum(axis=1, keepdims=True).clip(1e-300))))
        return (
            words.gaps(totals, cell)
            if moved.argmax() == len(moved) - 1
            else words.mix(totals, cell)
        )
