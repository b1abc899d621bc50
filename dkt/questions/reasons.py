"""Word an inconclusive result: its one reason, the columns concerned, and the one remedy."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from dkt.data.chains import Chains
from dkt.data.dates import dates_at
from dkt.data.source import Dates, Variable
from dkt.errors import listed
from dkt.inference.doubts import Doubt, Excursion
from dkt.kernels.space import Space
from dkt.questions.naming import Naming

_DATES = 9
_MOST_CELLS = 4  # of one variable, that are named and not counted

_REASONS = {
    "sorted": "The rows are sorted{where}, which can hide a plain difference.",
    "shared trend": "Both samples rise and fall together{where}, which can hide a difference.",
    "slow": (
        "The rows drift, or depend on each other for much of their length{where}, and a "
        "difference cannot be told from that."
    ),
    "uncertain": (
        "There is a difference{where}, unless the rows depend on each other for longer than they "
        "seem to."
    ),
    "cycle": "A pattern repeats in both halves of the rows, where the test cannot see it.",
    "few groups": "The rows depend on each other, and are too few to allow for that.",
    "stretch": "{rows} stand far from the rest{where}, but could be a passing event.",
}


class Circumstances(NamedTuple):
    """What the wording needs to know of a call."""

    unordered: str
    """The remedy where the order of the rows means nothing."""
    variables: Sequence[Sequence[Variable]]
    spaces: Sequence[Space]
    """With the variables of each."""
    pairable: bool = False
    """Whether ``paired=True`` would be taken, and is not yet given."""
    halves: bool = False
    """Whether each row was joined with the one half of the rows further on."""
    dates: Sequence[Dates | None] = ()
    """For each input."""
    chains: Chains | None = None
    """Of the first input."""

    def dates_along(self, sample: int, n_rows: int, *more: int) -> dict[int, str]:
        """The date of evenly spaced rows and of some ``more``, if the rows are in their order."""
        last = n_rows // (2 if self.halves else 1) - 1
        rows = sorted(
            {*np.linspace(0, last, min(_DATES, last + 1)).round().astype(int).tolist(), *more}
        )
        return dict(
            zip(rows, dates_at(self.dates[sample] if self.dates else None, rows), strict=False)
        )

    def _names(self, side: int, columns: Sequence[int], inputs: Sequence[str]) -> Iterator[str]:
        """Of some columns of one space, among which its marks of gaps come last."""
        scaling, names = self.spaces[side].scaling, Naming([self.variables[side]])
        owners = np.append(np.arange(len(scaling.centre)), scaling.gap_columns)[list(columns)]
        for variable, own in groupby(np.unique(owners).tolist(), names.variable):
            cells, total = [*dict.fromkeys(map(names.column, own))], variable.width // variable.span
            plain = cells[0].startswith("column ")
            if total == 1:
                cells = [variable.name]
            elif len(cells) > _MOST_CELLS:
                count = "all" if len(cells) == total else f"{len(cells):,} of"
                cells = [f"{count} {total:,} {'columns' if plain else f'cells of {variable.name}'}"]
            if len(self.spaces) == 2:
                yield from (c if c == inputs[side] else f"{c} of {inputs[side]}" for c in cells)
            else:
                yield from (cell for cell in cells if cell not in inputs)

    def _where(self, columns: Sequence[int], inputs: Sequence[str]) -> str:
        """``columns`` are numbered as the channels have them: x's, and then y's."""
        width = self.spaces[0].width
        sides = [c for c in columns if c < width], [c - width for c in columns if c >= width]
        names = [n for at, own in enumerate(sides) if own for n in self._names(at, own, inputs)]
        return f" in {listed(names)}" if names else ""

    def _rows(self, stretch: Excursion, name: str, n_rows: int) -> str:
        length = n_rows // (2 if self.halves else 1)
        start, stop = round(stretch.start * length), round(stretch.stop * length)
        if (chains := self.chains) is not None and stretch.series == 0 and not self.halves:
            first, last = chains.starts.searchsorted([start, stop - 1], "right") - 1
            if first == last and len(chains.starts) == len(chains.names):
                chain, begins = chains.names[chains.codes[first]], chains.starts[first]
                return f"Draws {start - begins:,} to {stop - begins:,} of chain {chain}"
        rows = f"Rows {(span := f'{start:,} to {stop:,}')} of {name}"
        if dated := self.dates_along(stretch.series, n_rows, start, stop - 1):
            rows = f"The rows of {name} from {dated[start]} to {dated[stop - 1]} ({span})"
        return rows + f", or those {length:,} further on," * self.halves

    def remedy(self, reason: str) -> str:
        if self.chains is not None and reason != "cycle":
            stuck = "The chain may be stuck there: look at its trace. " * (reason == "stretch")
            return f"{stuck}Run the chains for longer, or help them to mix."
        if reason == "shared trend" and self.pairable:
            return "If they follow one clock, use paired=True."
        if reason == "uncertain":
            return "State how long dependence lasts with memory=, or give more rows."
        if reason in ("slow", "shared trend"):
            return (
                "If you know how long dependence lasts, state it with memory=; a series that "
                "wanders needs its steps tested instead."
            )
        return "Give more rows." if reason == "few groups" else self.unordered

    def note(self, doubt: Doubt, inputs: Sequence[str], n_rows: Sequence[int]) -> str:
        where, rows = self._where(doubt.columns, inputs), ""
        if (stretch := doubt.stretch) is not None:
            rows = self._rows(stretch, inputs[stretch.series], n_rows[stretch.series])
        return (
            f"{_REASONS[doubt.reason].format(where=where, rows=rows)} {self.remedy(doubt.reason)}"
        )
