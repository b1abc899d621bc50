"""One fault moves many features. Choose the one that tells it best, and fold the rest into it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dkt.channels.clues import Totals
from dkt.channels.tallies.codebook import Codebook
from dkt.questions.leads import Lead

MOST_FINDINGS = 20

_LEVELS = ("mean", "spread", "quantile")
_EXPLAINS = 0.25  # of one lead's evidence, that another must have to account for it
_CONFINED = 1.5  # times the evidence of a column's ranks in all rows, that one segment must have
_ALIKE = 0.25  # by which two rises in gaps may differ, and be the same rows
_BY_CHANCE = 3.0  # standard errors


class Cause(NamedTuple):
    lead: Lead
    columns: list[int]
    """The likeliest culprit first."""
    echoes: list[int]


class Causes:
    """Among some leads. ``book`` knows which columns go together."""

    def __init__(self, leads: Sequence[Lead], totals: Totals, book: Codebook | None) -> None:
        self._leads, self._totals, self._book = sorted(leads, key=lambda o: -o.merit), totals, book
        self._alone: dict[int, list[Lead]] = defaultdict(list)
        self._related: dict[int, list[Lead]] = defaultdict(list)
        for lead in self._leads:
            for column in (columns := lead.columns):
                (self._related if len(columns) > 1 else self._alone)[column].append(lead)

    def _change(self, lead: Lead) -> float:
        said = lead.clues.word(lead.feature, self._totals)
        return said.after - said.before

    def _simpler(self, lead: Lead) -> Lead:
        """A relation gives way to a change in one of its columns that accounts for it. A regression
        shows a change of level far more plainly than the column does alone."""
        own = (
            o for column in lead.columns for o in self._alone[column] if o.segment == lead.segment
        )
        for other in sorted(own, key=lambda o: -o.merit):
            level = lead.clues.name != "pairs" and other.clues.kind in _LEVELS
            if level or other.evidence >= _EXPLAINS * lead.evidence:
                return other
        return lead

    def _plainer(self, lead: Lead) -> Lead:
        """Fewer round numbers and another mean are other units. And a column that changed within
        one segment only is told as that."""
        best: dict[str, Lead] = {}
        for other in self._alone[lead.columns[0]]:
            if not other.clues.together:
                best.setdefault(other.clues.name, other)
        if lead.clues.name == "digits" and "means" in best and self._change(lead) < 0:
            lead = best["means"]
        if lead.clues.kind in _LEVELS and (within := best.get("means in segments")):
            overall = best["ranks"].evidence if "ranks" in best else 0
            if within.evidence > max(_CONFINED * overall, _EXPLAINS**3 * lead.evidence):
                return within
        return lead

    def _tie(self, cause: Lead, column: int) -> float:
        """Where more or fewer rows of some kind came, and each is as such rows were, a column that
        goes with theirs changes too: by at most this share of their standard score."""
        if self._book is None or len(cause.columns) > 1 or cause.clues.name == "digits":
            return 0.0
        broken = (other.evidence for other in self._related[cause.columns[0]][:1])
        if cause.segment or max(broken, default=0) > cause.evidence / 2:
            return 0.0
        columns = self._book.cells.columns
        cell = columns.searchsorted(cause.columns[0])
        return float(self._book.ties[cell][columns[self._book.kin[cell]] == column].max(initial=0))

    def _echoes(self, lead: Lead, cause: Lead) -> bool:
        if cause.clues.kind == "gaps":
            if (lead.clues.kind, lead.segment) != ("gaps", cause.segment):
                return False
            return abs(self._change(lead) - (rise := self._change(cause))) < _ALIKE * abs(rise)
        if lead.segment and cause.segment:
            return lead.segment[0] == cause.segment[0]
        tie = max((self._tie(cause, column) for column in lead.columns), default=0)
        return tie > 0 and lead.evidence**0.5 < tie * cause.evidence**0.5 + _BY_CHANCE

    def _culprits(self, lead: Lead) -> list[int]:
        """Of a pair, the one that has the most to answer for comes first."""
        if lead.clues.name != "pairs":
            return lead.columns
        return sorted(lead.columns, key=lambda c: -sum(o.evidence for o in self._related[c]))

    def __iter__(self) -> Iterator[Cause]:
        causes, blamed = list[Cause](), set[int]()
        for lead in self._leads:
            if blamed & {*lead.columns, *(lead.segment or ())[:1]}:
                continue
            lead = self._simpler(lead) if len(lead.columns) > 1 else lead
            lead = self._plainer(lead) if len(lead.columns) == 1 else lead
            blamed.update(lead.columns)
            if cause := next((c for c in causes if self._echoes(lead, c.lead)), None):
                cause.echoes.append(lead.columns[0])
            elif len(causes) < MOST_FINDINGS:
                causes.append(Cause(lead, self._culprits(lead), []))
        return iter(causes)
