"""Say how some periods differ from others, and when the data have outgrown a sketch's features."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from dkt.channels.clues import Moments, Totals
from dkt.channels.period_features import ColumnSums
from dkt.channels.phrases import and_joined
from dkt.data.combining import select_rows
from dkt.data.source import Source
from dkt.engine.layout import generator
from dkt.errors import listed
from dkt.inference.change_points import Change
from dkt.inference.periods import Pool
from dkt.kernels.distances import Floats
from dkt.questions.findings import worded
from dkt.questions.leads import Lead
from dkt.questions.naming import Naming, later_rows
from dkt.questions.periods.evidence import Evidence, novelty, spelt_segment
from dkt.questions.periods.history import MOMENTS, History
from dkt.questions.periods.strata import FEWEST, NUMBERS, PERIOD, STRATUM, compared, stratum_of
from dkt.report.findings import Finding
from dkt.summaries.grouping import Indices

_MOST_LEADS, _MOST_NAMED = 200, 3
_LATEST = 5  # periods
_OUTGROWN = 0.02  # of the rows
_FAULTS = {"new": "is a new column", "lost": "is no longer a column", "retyped": "has another type"}


def of_schema(faults: Mapping[str, str], pvalue: float) -> list[Finding]:
    return [
        Finding(
            "schema",
            (name,),
            {},
            np.nan,
            np.nan,
            pvalue,
            f"{name} {_FAULTS[fault]}, and was not checked",
        )
        for name, fault in faults.items()
    ]


def usual_novelty(history: History) -> tuple[float, ...]:
    """For each cell, the most that it reaches in a few periods running, at a sketch's making."""
    each = novelty(history)
    windows = np.lib.stride_tricks.sliding_window_view(each, min(_LATEST, len(each)), axis=0)
    return tuple(np.median(windows[::-_LATEST], axis=2).max(axis=0).tolist())


def outgrown(history: History) -> list[str]:
    """A note, if the latest periods mostly lie where the pilot had no rows to tell them apart."""
    if not history.basis.channels:
        return []
    cells, names = history.basis.setting.cells(), Naming([history.schema.variables])
    latest = np.median(novelty(history.take(slice(-_LATEST, None))), axis=0)
    beyond = latest - 1.25 * np.array(history.novelty) > np.where(cells.spans > 1, _OUTGROWN, 1)
    if not (found := [*map(names.column, cells.columns[beyond])]):
        return []
    return [
        f"The latest periods have levels or ranges of {listed(found)} that the sketch was not "
        "fitted to, so it sees less in them. Make it afresh from the recent history, without like."
    ]


class _Naming(Naming):
    """A stratum is known by the column -1, and by its key."""

    def key(self, column: int) -> str | int:
        return STRATUM if column < 0 else super().key(column)

    def values(self, column: int, values: Iterable[float], later: Iterable[bool] = ()) -> list[Any]:
        return list(values) if column < 0 else super().values(column, values, later)


def uncompared(history: History, first: int = 0) -> list[str]:
    """What was given, and the strata from the ``first`` period on that too few periods have."""
    if not (parts := history.parts).names:
        return []
    notes, alone = [f"Periods are compared given {listed(history.given)}."], parts[PERIOD] >= first
    for own in compared(stratum_of(parts[STRATUM]), parts[PERIOD]):
        alone[own] = False
    if alone.any():
        keys = dict.fromkeys(parts[STRATUM][alone].tolist())
        strata = [*dict.fromkeys(spelt_segment(history.segment(key)) for key in keys)]
        notes.append(
            f"Fewer than {FEWEST} periods have rows where {listed(strata)}, so "
            f"{parts['counts'][alone].sum():,} rows were not compared."
        )
    if first and history.ranges:
        sums = np.add.reduceat(parts[NUMBERS], parts[PERIOD].searchsorted(range(len(history))))
        old, new = np.split(sums / history.counts[:, None], [first])
        beyond = (np.abs(new - old.mean(axis=0)) > np.ptp(old, axis=0)).any(axis=0)
        if names := [*compress(history.ranges, beyond)]:
            notes.append(
                f"No earlier period comes near these rows in {listed(names)}, so less can be seen "
                "in them than usual."
            )
    return notes


class Contrast(NamedTuple):
    """Some periods, set against others."""

    history: History
    evidence: Evidence
    before: Indices
    after: Indices
    source: Source | None
    """The rows, if they are at hand."""
    spans: Indices | None
    """Where in them the history's last periods lie."""

    def _totals(self) -> Totals:
        history, sides, source = self.history, (self.before, self.after), self.source
        sums = history.totals(*sides)
        if source is not None and self.spans is not None:
            own = self.spans[self.after - len(history)]
            source = select_rows(source, int(own[:, 0].min()), int(own[:, 1].max()))

        def rows() -> Floats:
            rng = generator(history.seed, "rows")
            return (
                np.zeros((0, history.schema.width)) if source is None else later_rows(source, rng)
            )

        names = _Naming([history.schema.variables], [source] if source else [], history.levels)
        centre = history.basis.encoding.spaces[0].scaling.centre
        moments = Moments(centre, *self._alike(ColumnSums.of(sums[MOMENTS]))[1:])
        return Totals(sums["counts"], sums, names, rows, moments)

    def _alike(self, sums: ColumnSums) -> ColumnSums:
        """With the earlier means as they would be at the later ones' numbers and time of year."""
        evidence = self.evidence
        if not (evidence.usual and evidence.usual.is_curved):
            return sums
        series, columns = evidence.series[0], evidence.clues[0].columns[:, 0]
        before, after = (
            (values * weights).sum(axis=0) / weights.sum(axis=0).clip(1e-300)
            for values, weights in (series.among(own)[:2] for own in (self.before, self.after))
        )
        shifts, known = np.zeros_like(sums.first), series.precision[self.after].any(axis=0)
        shifts[0, columns] = (np.diff(sums.means, axis=0)[0, columns] - (after - before)) * known
        second = sums.second + shifts * (2 * sums.first + shifts * sums.present)
        return sums._replace(first=sums.first + shifts * sums.present, second=second)

    def _worded(self, leads: Sequence[Lead], related: Floats, pvalue: float) -> list[Finding]:
        """``related`` scores each number's mean by what the others leave unexplained of it."""
        totals, found = self._totals(), []
        names = totals.names
        assert isinstance(names, Naming)
        for lead in (lead for lead in leads if not lead.columns):
            said = lead.clues.word(0, totals)
            found.append(Finding("volume", (), {}, said.before, said.after, lead.pvalue, said.text))
        assert totals.moments is not None
        means, spreads = self.evidence.clues[0], totals.moments.deviations[0]
        far = np.abs(np.diff(totals.moments.means, axis=0)[0]) > spreads / 2
        far[[lead.columns[0] for lead in leads if lead.clues.name == "mean"]] = True
        far &= totals.moments.rows.all(axis=0)
        moved = [(at, names.key(c)) for at, c in enumerate(means.columns[:, 0].tolist()) if far[c]]
        for finding in worded([lead for lead in leads if lead.columns], totals, self.history.basis):
            # Another unit shows most plainly in the digits, but the mean tells which unit it is.
            own = [at for at, key in moved if (key,) == finding.columns]
            if len(own) == 1 and finding.kind in ("value", "quantile"):
                finding = replace(finding, text=f"{finding}. {means.word(own[0], totals).text}")
            if STRATUM in finding.segment:
                finding = replace(finding, segment=self.history.segment(finding.segment[STRATUM]))
            found.append(finding)
        if found:
            return found
        order = np.argsort(-related)[:_MOST_NAMED]
        order = order[related[order] >= related.max() / 2]
        columns, said = means.columns[order, 0].tolist(), means.word(int(order[0]), totals)
        keys, spelt = dict.fromkeys(map(names.key, columns)), [*map(names.column, columns)]
        text = f"The columns' means do not go together as they did, above all {and_joined(spelt)}"
        return [Finding("joint", tuple(keys), {}, said.before, said.after, pvalue, text)]

    def of_pool(
        self, pool: Pool, pvalues: Callable[[Floats], Floats], alpha: float
    ) -> list[Finding]:
        """``pvalues`` gives that of each ratio."""
        ratios, joint = pool.ratios(self.after)
        leads = []
        for clues, own in zip(self.evidence.clues, ratios, strict=True):
            top = np.argsort(-own)[:_MOST_LEADS]
            for feature, pvalue in zip(top.tolist(), pvalues(own[top]).tolist(), strict=True):
                leads += [Lead(clues, feature, pvalue, (4 * own[feature]) ** 2)] * (pvalue <= alpha)
        related = np.abs(pool.joint.residuals[self.after].sum(axis=0))
        return self._worded(leads, related, float(pvalues(np.array([joint]))[0]))

    def of_change(self, change: Change, factor: float) -> list[Finding]:
        """Its p-values are multiplied by ``factor``. A last family may be of relations."""
        families, leads = self.evidence.clues, []
        related = np.zeros(len(families[0].columns))
        for family, feature, pvalue, t in change.features:
            if family < len(families):
                leads.append(Lead(families[family], feature, factor * pvalue, t**2))
            else:
                related[feature] = t
        return self._worded(leads, related, factor * change.pvalue)
