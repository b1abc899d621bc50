"""Say what changed, in which columns, and from what to what."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from dkt.channels.basis import Basis
from dkt.channels.clues import Statement, Totals
from dkt.channels.moments import moments_of
from dkt.channels.phrases import and_joined, apart, in_share
from dkt.channels.tallies.channel import Tallies
from dkt.channels.tallies.relations import most_related
from dkt.channels.tallies.wording import Words
from dkt.inference.decision import Procedure
from dkt.inference.runs import Runs, Units
from dkt.kernels.distances import Floats
from dkt.questions.causes import Cause, Causes
from dkt.questions.leads import STRIKING, Lead, leads_in
from dkt.questions.naming import Naming
from dkt.report.findings import Finding, Profile
from dkt.summaries.summary import Summary

_NEARLY = 100  # times the test's p-value, up to which a feature may be named its likeliest cause
_FAR = 3.0  # the factor by which one merit or p-value is far beyond another
_MOST_UNCERTAIN = 3


class Found(NamedTuple):
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()


def totals_of(
    basis: Basis,
    units: Units,
    sums: Mapping[str, Floats],
    names: Naming,
    rows: Callable[[], Floats],
) -> Totals:
    """From each channel's sums for each of the groups."""
    counts = np.array(units.totals)
    own = {name: units.means(each) * counts[:, None] for name, each in sums.items()}
    return Totals(counts, own, names, cache(rows), moments_of(basis, own, counts))


def _profile(basis: Basis, totals: Totals, column: int, cut: int | None) -> Profile | None:
    if (tallies := basis.channel(Tallies)) is None:
        return None
    cell = int(tallies.book.cells.starting_at(column))
    labels, (before, after) = Words(tallies.book, tallies.name).profile(totals, cell, cut)
    return Profile(tuple(labels), tuple(before.tolist()), tuple(after.tolist()))


def _causes(leads: Sequence[Lead], totals: Totals, basis: Basis) -> list[Cause]:
    assert isinstance(totals.names, Naming)
    tallies = basis.channel(Tallies)
    return Causes(leads, totals, tallies.book if tallies else None).listed(totals.names.key)


def _said(cause: Cause, totals: Totals) -> Statement:
    """A column that only marks gaps, or holds booleans, is told by its share of the rows."""
    lead, names, column = cause.lead, totals.names, cause.columns[0]
    assert isinstance(names, Naming)
    said, variable = lead.clues.word(lead.feature, totals), names.variable(column)
    if lead.segment or len(cause.columns) > 1 or totals.moments is None:
        return said
    before, after = totals.moments.means[:, column].clip(0, 1).round(4).tolist()
    if variable.gaps_of:
        text = f"{names.column(column)} is missing {in_share(before, after)}"
        return Statement("gaps", before, after, text)
    if names.is_boolean(column) and said.kind not in ("gaps", "joint"):
        text = f"{names.column(column)} is True {in_share(before, after)}"
        return Statement("value", before, after, text)
    if cause.mean and said.kind in ("quantile", "spread"):
        mean = cause.mean.clues.word(cause.mean.feature, totals)
        was, now = apart(mean.before, mean.after)
        return said._replace(text=f"{said.text}; its mean went from {was} to {now}")
    return said


def _finding(cause: Cause, totals: Totals, basis: Basis) -> Finding:
    lead, names, said, segment = cause.lead, totals.names, _said(cause, totals), {}
    assert isinstance(names, Naming)
    columns = sorted(cause.columns, key=lambda column: column != said.subject)
    if lead.segment:
        column, value = lead.segment
        (level,) = names.values(column, [value])
        whole = isinstance(level, float) and level.is_integer()
        segment = {names.key(column): int(level) if whole else level}
    subject, others = names.key(columns[0]), Counter(map(names.key, cause.echoes))
    # A joint sentence has counted the cells already.
    if isinstance(subject, str) and (more := others.pop(subject, 0)) and said.kind != "joint":
        cells = f"{more:,} more cell{'s' * (more > 1)}"
        said = said._replace(text=f"{said.text}; at least {cells} of {subject} changed too")
    return Finding(
        said.kind,
        tuple(map(names.key, columns)),
        segment,
        said.before,
        said.after,
        lead.pvalue,
        said.text,
        _profile(basis, totals, columns[0], said.cut),
        tuple(others),
    )


def worded(leads: Sequence[Lead], totals: Totals, basis: Basis) -> tuple[Finding, ...]:
    """One finding for each cause among some leads, the largest first."""
    return tuple(_finding(cause, totals, basis) for cause in _causes(leads, totals, basis))


def _uncertain(larger: Sequence[Cause], totals: Totals, procedure: Procedure) -> tuple[str, ...]:
    """A note on changes that dwarf the findings, but that dependence between rows could give."""
    if not larger:
        return ()
    sentences = " ".join(f"{_said(cause, totals).text}." for cause in larger[:_MOST_UNCERTAIN])
    remedy = " If you know which rows are independent, say so with groups= or memory=."
    return (
        "Larger than any finding, but not certain, since the rows also vary from stretch to "
        f"stretch: {sentences}{remedy * (procedure.memory is None)}",
    )


def _joint(basis: Basis, names: Naming, kept: Sequence[Floats]) -> tuple[Finding, ...]:
    """Where no feature shows what the kernel on whole rows saw: the only columns that there are,
    or the two that go together most in some ``kept`` rows of x and y."""
    sides = [basis.setting.cells(side) for side in range(len(basis.encoding.spaces))]
    columns = np.concatenate(
        [own.columns + at * sides[0].spans.sum() for at, own in enumerate(sides)]
    )
    if len(columns) > 2:
        numbers = np.concatenate([own.spans == 1 for own in sides])
        cells = (own.of(rows) for own, rows in zip(sides, kept, strict=False))
        if len(sides) == 1 or (pair := most_related(*cells, numbers)) is None:  # type: ignore[call-arg]
            return ()
        columns = columns[[pair[0], len(sides[0].spans) + pair[1]]]
    which = and_joined([names.column(column) for column in columns])
    text = f"The distribution of {which} differs in its finer shape"
    if len(sides) == 2:
        text = f"{which} depend on each other in a way that their correlation does not show"
    return (Finding("joint", tuple(map(names.key, columns)), {}, np.nan, np.nan, np.nan, text),)


def findings_of(
    basis: Basis,
    runs: Runs,
    summary: Summary,
    procedure: Procedure,
    rng: np.random.Generator,
    names: Naming,
    rows: Callable[[], Floats],
    pvalue: float,
    kept: Sequence[Floats] = (),
    weighed: Callable[[Totals], Totals] | None = None,
) -> Found:
    """Those that are certain at the test's level. Or else one joint finding, which rests on the
    test's own ``pvalue``, and whose NaNs are for the test to fill.

    Where sums were adjusted, ``weighed`` gives their plain totals.
    """
    leads, alpha = leads_in(basis, runs, summary, procedure, rng), procedure.combination.alpha
    likely = [lead for lead in leads if lead.pvalue <= max(_NEARLY * pvalue, alpha)]
    striking = [lead for lead in leads if lead.evidence > STRIKING or lead.pvalue <= alpha]
    if not (likely or striking):
        return Found(_joint(basis, names, kept))
    sums = {c.name: summary.filled(c.name) for c in basis.channels[1:] if c.features}
    totals = totals_of(basis, runs, sums, names, rows)
    totals = weighed(totals) if weighed else totals
    if sure := [lead for lead in leads if lead.pvalue <= alpha]:
        causes = _causes(sure, totals, basis)
        every = _causes(striking, totals, basis) if len(striking) > len(sure) else []
        larger = [c for c in every if c.lead.pvalue > alpha and c.merit > _FAR * causes[0].merit]
        findings = tuple(_finding(cause, totals, basis) for cause in causes)
        return Found(findings, _uncertain(larger, totals, procedure) if procedure.ordered else ())
    nearest = sorted(likely, key=lambda lead: lead.pvalue)[:1]
    is_near = not striking or any(lead.pvalue <= _FAR * alpha for lead in nearest)
    best = _finding(_causes(nearest if is_near else striking, totals, basis)[0], totals, basis)
    text = f"No single change is certain. The {'likeliest' if is_near else 'largest'}: {best.text}"
    return Found((replace(best, kind="joint", text=text, pvalue=np.nan, echoes=()),))
