"""One fault moves many features. Choose the one that tells it best, and fold the rest into it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from dkt.channels.clues import Totals
from dkt.channels.tallies.codebook import Codebook
from dkt.questions.leads import Lead

MOST_FINDINGS = 20

_LEVELS = ("mean", "spread", "quantile")
_VALUES = ("values", "few levels")  # the families that have the common values of numbers
_IN_PARTS = ("means in segments", "means within")  # of the table's own levels, and of strata
_EXPLAINS = 0.25  # of one lead's evidence, that another must have to account for it
_CONFINED = 1.5  # times the evidence of a column's ranks in all rows, that one segment must have
_ALIKE = 0.25  # by which two rises in gaps may differ, and be the same rows
_NEARLY_ALL = 0.9
_BY_CHANCE = 3.0  # standard errors
_AS_PLAIN = 0.75  # of a lead's evidence, that a changed mix of segments must have to be its cause
_BROADER = 2.0  # times the rows of one change, which it cannot then account for
_TIED = 0.3  # the correlation from which one column may be said to follow another
_CODES = 31  # the most values of a number that stands for a kind of row, such as an hour or a day
_VAGUE = 0.02  # of its merit, for a lead that takes a measurement's values for kinds of rows
_SPIKE = 3.0  # times its share before


class Cause(NamedTuple):
    lead: Lead
    columns: list[int]
    """The likeliest culprit first."""
    echoes: list[int]
    merit: float
    mean: Lead | None
    """That of the first column, if it is among the leads."""


def _folded(causes: list[Cause], key: Callable[[Lead], Hashable], room: int) -> list[Cause]:
    """Those with one key become echoes of the first: the largest such sets, until the rest fit."""
    alike: dict[Hashable, list[Cause]] = defaultdict(list)
    for cause in causes:
        kind = cause.lead.clues.kind
        alike[kind in _LEVELS or kind, cause.lead.segment, key(cause.lead)].append(cause)
    gone: set[int] = set()
    for first, *others in sorted(alike.values(), key=len, reverse=True):
        if len(causes) - len(gone) > room:
            first.echoes.extend(c for other in others for c in (other.columns[0], *other.echoes))
            gone.update(map(id, others))
    return [cause for cause in causes if id(cause) not in gone]


def _measurements(book: Codebook | None) -> set[int]:
    """The numbers whose values are too many, or too fine, to name kinds of rows."""
    if book is None:
        return set()
    values, starts = book.bins.values, book.bins.starts[:-1]
    common, fractions = np.add.reduceat([~np.isnan(values), values % 1 > 0], starts, axis=1)
    measured = ((common > _CODES) | (fractions > 0))[: len(book.centres)]
    return set(book.cells.columns[measured & (book.cells.spans == 1)].tolist())


class Causes:
    """Among some leads. ``book`` knows which columns go together."""

    def __init__(self, leads: Sequence[Lead], totals: Totals, book: Codebook | None) -> None:
        self._totals, self._book, self._measured = totals, book, _measurements(book)
        self._leads = sorted(leads, key=self._merit, reverse=True)
        self._alone: dict[int, list[Lead]] = defaultdict(list)
        self._related: dict[int, list[Lead]] = defaultdict(list)
        for lead in self._leads:
            for column in (columns := lead.columns):
                (self._related if len(columns) > 1 else self._alone)[column].append(lead)
        self._segmenters: list[int] = []
        if book is not None:
            cells = book.cells.only(np.unique(book.series_of(book.segments)))
            self._segmenters = cells.columns[cells.spans > 1].tolist()

    def _is_vague(self, lead: Lead) -> bool:
        if lead.segment:
            return lead.segment[0] in self._measured
        return lead.clues.together and lead.clues.shares and lead.columns[0] in self._measured

    def _merit(self, lead: Lead) -> float:
        return lead.merit * (_VAGUE if self._is_vague(lead) else 1)

    def _change(self, lead: Lead) -> float:
        said = lead.clues.word(lead.feature, self._totals)
        return said.after - said.before

    def _simpler(self, lead: Lead) -> Lead:
        """A relation gives way to a change in one of its columns that accounts for it. A regression
        shows a change of level far more plainly than the column does alone."""
        own = (
            o for column in lead.columns for o in self._alone[column] if o.segment == lead.segment
        )
        for other in sorted(own, key=self._merit, reverse=True):
            level = lead.clues.name != "pairs" and other.clues.kind in _LEVELS
            if level or other.evidence >= _EXPLAINS * lead.evidence:
                return other
        return lead

    def _best(self, column: int) -> dict[str, Lead]:
        """Its leading feature in each family."""
        own = (o for o in self._alone[column] if not (o.clues.together or self._is_vague(o)))
        return {o.clues.name: o for o in reversed([*own])}

    def _is_confined(self, within: Lead) -> bool:
        """Whether a segment's mean moved clearly further than that of all rows, by rank and in
        the column's own units, and the other rows' hardly at all."""
        (column,), moments = within.columns, self._totals.moments
        ranks = self._best(column).get("ranks")
        if ranks and within.evidence <= _CONFINED * ranks.evidence:
            return False
        said = within.clues.word(within.feature, self._totals)
        if moments is None or said.kind != "mean":
            return True
        overall, own = np.diff(moments.means[:, column])[0], said.after - said.before
        error = np.sqrt((moments.deviations**2 / moments.rows.clip(1))[:, column].sum())
        rest = abs(overall - said.share * own)
        slight = rest < max(abs(overall) * (1 - 1 / _CONFINED), _BY_CHANCE * error)
        return slight and overall / (own or 1) < 1 / _CONFINED

    def _plainer(self, lead: Lead) -> Lead:
        """The feature of its column that is the least likely to mislead."""
        best = self._best(lead.columns[0])
        means, value = best.get("means"), best.get("values")
        # Other units leave fewer round numbers, or take nearly every row across a cut.
        if lead.clues.name == "digits" and self._change(lead) < 0:
            slight = means is None or (value and means.evidence < _EXPLAINS * value.evidence)
            lead = (value if slight else means) or lead
        if means and lead.clues.name == "quantiles" and abs(self._change(lead)) > _NEARLY_ALL:
            lead = means
        if lead.clues.name in ("means", "spreads") and "quantiles" not in best:
            lead = best.get("gaps", lead)  # where the pilot had none, a gap passes for a value
        if means and lead.clues.name in ("ranks", "spreads", "quantiles"):
            lead = means if self._merit(means) > _EXPLAINS * self._merit(lead) else lead
        within = max(filter(None, map(best.get, _IN_PARTS)), key=self._merit, default=None)
        if within is None or lead.clues.kind == "gaps":
            return lead
        if not self._is_confined(within):
            overall = (o for o in self._alone[lead.columns[0]] if not o.segment)
            return next(overall, lead) if lead.segment else lead
        is_number = within.clues.word(within.feature, self._totals).kind == "mean"
        needed = _EXPLAINS**3 if lead.clues.kind in _LEVELS else _EXPLAINS
        return within if is_number and within.evidence > needed * lead.evidence else lead

    def _moved_within(self, lead: Lead, by: int) -> bool:
        return any(o.segment[0] == by for o in self._alone[lead.columns[0]] if o.segment)

    def _is_steady(self, lead: Lead, by: int) -> bool:
        """Whether what the lead saw in all rows shows within no level of another column."""
        seen = lead.clues.kind in (*_LEVELS, "gaps") and not lead.segment and by in self._segmenters
        return seen and not self._moved_within(lead, by)

    def _mix_behind(self, lead: Lead, blamed: set[int]) -> Lead | None:
        """More or fewer rows of some levels, if that alone accounts for the lead."""
        steady = (by for by in self._segmenters if by not in blamed and self._is_steady(lead, by))
        mixes = (o for by in steady for o in self._alone[by][:1] if o.clues.kind == "value")
        plain = (o for o in mixes if o.evidence > _AS_PLAIN * lead.evidence)
        return next((mix for mix in plain if self._echoes(lead, mix)), None)

    def _tie(self, lead: Lead, cause: Lead) -> float:
        """Where more or fewer rows of some kind came, and each is as such rows were, a column that
        goes with theirs changes too: by at most this share of their standard score."""
        column, *others = cause.columns
        many = others or (cause.clues.together and not cause.clues.shares)
        if self._book is None or many or cause.segment or cause.clues.name == "digits":
            return 0.0
        broken = any(other.evidence > cause.evidence / 2 for other in self._related[column])
        if self._moved_within(lead, column) or (broken and not self._is_steady(lead, column)):
            return 0.0
        columns, cell = self._book.cells.columns, self._book.cells.starting_at(column)
        kin = zip(columns[self._book.kin[cell]].tolist(), self._book.ties[cell], strict=True)
        return max((tie for other, tie in kin if other in lead.columns), default=0.0)

    def _same_gaps(self, lead: Lead, cause: Lead) -> bool:
        """Whether as many gaps came or went, and in the same rows as far as those at hand show."""
        if (lead.clues.kind, lead.segment) != ("gaps", cause.segment):
            return False
        said, rise = lead.clues.word(lead.feature, self._totals), self._change(cause)
        if abs(said.after - said.before - rise) >= _ALIKE * abs(rise):
            return False
        if self._book is None or lead.segment or rise < 0:
            return True
        cells = self._book.cells
        pair = cells.only(cells.starting_at([lead.columns[0], cause.columns[0]]))
        own, other = np.isnan(pair.of(self._totals.rows()))
        return (own & other).sum() >= (1 - _ALIKE) * own.sum() * rise / said.after

    def _echoes(self, lead: Lead, cause: Lead) -> bool:
        if cause.clues.kind == "gaps":
            return self._same_gaps(lead, cause)
        if lead.segment and cause.segment:
            return any(o.segment == cause.segment for o in (lead, *self._alone[lead.columns[0]]))
        tie = self._tie(lead, cause)
        if tie < _TIED or lead.breadth > _CONFINED * cause.breadth:
            return False
        return lead.evidence**0.5 < tie * cause.evidence**0.5 + _BY_CHANCE

    def _is_spike(self, lead: Lead) -> bool:
        """Whether one value, alone among its column's, has become far commoner."""
        own = self._alone[lead.columns[0]]
        rivals = (o for o in own if o.clues is lead.clues and o is not lead)
        if lead.clues.name not in _VALUES or any(o.merit > _EXPLAINS * lead.merit for o in rivals):
            return False
        said = lead.clues.word(lead.feature, self._totals)
        return said.after > _SPIKE * said.before

    def _besides(self, first: Lead) -> Lead | None:
        """A second change in a column: gaps or a default value beside a broad shift."""
        best = self._best(first.columns[0])
        if len(first.columns) > 1 or (cut := best.get("quantiles")) is None:
            return None

        def is_narrow(lead: Lead) -> bool:
            apart = lead.clues.kind == "gaps" or self._is_spike(lead)
            return apart and cut.breadth > _BROADER * lead.breadth

        if first.clues.kind not in _LEVELS:
            return best.get("means", cut) if is_narrow(first) else None
        others = filter(None, map(best.get, (*_VALUES, "gaps")))
        return max(filter(is_narrow, others), key=self._merit, default=None)

    def _culprits(self, lead: Lead) -> list[int]:
        """Of a pair, the one that has the most to answer for comes first."""
        if lead.clues.name != "pairs":
            return lead.columns
        return sorted(lead.columns, key=lambda c: -sum(o.evidence for o in self._related[c]))

    def listed(self, variable_of: Callable[[int], Hashable]) -> list[Cause]:
        """Like changes in the cells of one variable are one cause. So are those in any columns, if
        they would crowd out the rest."""
        causes, blamed = list[Cause](), set[int]()
        muddled = set[int]()  # their levels may stand for other rows than they did
        for lead in self._leads:
            if blamed & {*lead.columns} or (lead.segment and lead.segment[0] in muddled):
                continue
            lead = self._simpler(lead) if len(lead.columns) > 1 else lead
            lead = self._plainer(lead) if len(lead.columns) == 1 else lead
            mix = self._mix_behind(lead, blamed | {*lead.columns})
            for own in filter(None, (mix, lead, self._besides(lead))):
                blamed.update(own.columns)
                muddled.update(own.columns if own.clues.kind != "gaps" else ())
                earlier = (c for c in causes[:MOST_FINDINGS] if self._echoes(own, c.lead))
                if (cause := next(earlier, None)) is None:
                    mean = self._best(own.columns[0]).get("means")
                    causes.append(Cause(own, self._culprits(own), [], self._merit(own), mean))
                elif own.columns[0] not in (*cause.columns, *cause.echoes):
                    cause.echoes.append(own.columns[0])
                    if own is lead:
                        break
        causes.sort(key=lambda cause: -cause.merit)
        causes = _folded(causes, lambda lead: tuple(map(variable_of, lead.columns)), room=0)
        return _folded(causes, lambda lead: None, MOST_FINDINGS)[:MOST_FINDINGS]
