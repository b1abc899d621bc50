"""Word an inconclusive result: its one reason, the columns concerned, and the one remedy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dkt.data.dates import dates_at
from dkt.data.source import Dates, Variable
from dkt.errors import listed
from dkt.inference.doubts import Doubt
from dkt.kernels.space import Space

_DATES = 9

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

    def dates_along(self, sample: int, n_rows: int, *more: int) -> dict[int, str]:
        """The date of evenly spaced rows and of some ``more``, if the rows are in their order."""
        last = n_rows // (2 if self.halves else 1) - 1
        rows = sorted(
            {*np.linspace(0, last, min(_DATES, last + 1)).round().astype(int).tolist(), *more}
        )
        return dict(
            zip(rows, dates_at(self.dates[sample] if self.dates else None, rows), strict=False)
        )

    def _name(self, column: int, inputs: Sequence[str]) -> str:
        """Of a column as the channels number them: x's, its marks of gaps, and then y's."""
        side = int(column >= self.spaces[0].width)
        scaling, variables = self.spaces[side].scaling, self.variables[side]
        column -= side * self.spaces[0].width
        column = np.append(np.arange(len(scaling.centre)), scaling.gap_columns)[column]
        at = np.cumsum([variable.width for variable in variables]).searchsorted(column, "right")
        name = variables[at].name
        if len(variables) == 1 and variables[0].width > variables[0].span:
            name = f"column {column // variables[0].span}"
        return (
            f"{name} of {inputs[side]}" if len(self.spaces) == 2 and name != inputs[side] else name
        )

    def remedy(self, reason: str) -> str:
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
        names = list(dict.fromkeys(self._name(column, inputs) for column in doubt.columns))
        names = [name for name in names if name not in inputs or len(self.spaces) == 2]
        where, rows = f" in {listed(names)}" if names else "", ""
        if (stretch := doubt.stretch) is not None:
            length = n_rows[stretch.series] // (2 if self.halves else 1)
            start, stop = round(stretch.start * length), round(stretch.stop * length)
            name, span = inputs[stretch.series], f"{start:,} to {stop:,}"
            rows = f"Rows {span} of {name}"
            if dated := self.dates_along(stretch.series, n_rows[stretch.series], start, stop - 1):
                rows = f"The rows of {name} from {dated[start]} to {dated[stop - 1]} ({span})"
            rows += f", or those {length:,} further on," if self.halves else ""
        return (
            f"{_REASONS[doubt.reason].format(where=where, rows=rows)} {self.remedy(doubt.reason)}"
        )
