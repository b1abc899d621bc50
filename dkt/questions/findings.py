"""Say what changed, in which columns, and from what to what."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from dkt.channels.basis import Basis
from dkt.channels.clues import Totals
from dkt.channels.moments import moments_of
from dkt.channels.phrases import and_joined, in_share
from dkt.channels.tallies.channel import Tallies
from dkt.channels.tallies.relations import most_related
from dkt.channels.tallies.wording import Words
from dkt.inference.decision import Procedure
from dkt.inference.runs import Runs, Units
from dkt.kernels.distances import Floats
from dkt.questions.causes import Causes
from dkt.questions.leads import Lead, leads_in
from dkt.questions.naming import Naming
from dkt.report.findings import Finding, Profile
from dkt.summaries.summary import Summary

_NEARLY = 100  # times the test's p-value, up to which a feature may be named its likeliest cause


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


def _profile(basis: Basis, totals: Totals, column: int) -> Profile | None:
    if (tallies := basis.channel(Tallies)) is None:
        return None
    cell = int(tallies.book.cells.starting_at(column))
    labels, (before, after) = Words(tallies.book, tallies.name).profile(totals, cell)
    return Profile(tuple(labels), tuple(before.tolist()), tuple(after.tolist()))


def worded(leads: Sequence[Lead], totals: Totals, basis: Basis) -> tuple[Finding, ...]:
    """One finding for each cause among some leads, the strongest first."""
    names, findings = totals.names, []
    assert isinstance(names, Naming)
    tallies = basis.channel(Tallies)
    causes = Causes(leads, totals, tallies.book if tallies else None)
    for lead, columns, echoes in causes.listed(names.key):
        said, segment = lead.clues.word(lead.feature, totals), {}
        columns = sorted(columns, key=lambda column: column != said.subject)
        if lead.segment:
            column, value = lead.segment
            (level,) = names.values(column, [value])
            whole = isinstance(level, float) and level.is_integer()
            segment = {names.key(column): int(level) if whole else level}
        elif names.variable(columns[0]).gaps_of and len(columns) == 1 and totals.moments:
            before, after = totals.moments.means[:, columns[0]].clip(0, 1).round(4).tolist()
            text = f"{names.column(columns[0])} is missing {in_share(before, after)}"
            said = said._replace(kind="gaps", before=before, after=after, text=text)
        subject, others = names.key(columns[0]), Counter(map(names.key, echoes))
        if isinstance(subject, str) and (more := others.pop(subject, 0)):
            cells = f"{more:,} more cell{'s' * (more > 1)}"
            said = said._replace(text=f"{said.text}; at least {cells} of {subject} changed too")
        findings.append(
            Finding(
                said.kind,
                tuple(map(names.key, columns)),
                segment,
                said.before,
                said.after,
                lead.pvalue,
                said.text,
                _profile(basis, totals, columns[0]),
                tuple(others),
            )
        )
    return tuple(findings)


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
) -> tuple[Finding, ...]:
    """Those that are certain at the test's level. Or else one joint finding, which rests on the
    test's own ``pvalue``, and whose NaNs are for the test to fill.

    Where sums were adjusted, ``weighed`` gives their plain totals.
    """
    leads, alpha = leads_in(basis, runs, summary, procedure, rng), procedure.combination.alpha
    if not (leads := [lead for lead in leads if lead.pvalue <= max(_NEARLY * pvalue, alpha)]):
        return _joint(basis, names, kept)
    sums = {c.name: summary.filled(c.name) for c in basis.channels[1:] if c.features}
    totals = totals_of(basis, runs, sums, names, rows)
    totals = weighed(totals) if weighed else totals
    if sure := [lead for lead in leads if lead.pvalue <= alpha]:
        return worded(sure, totals, basis)
    (best,) = worded([min(leads, key=lambda lead: lead.pvalue)], totals, basis)
    text = f"No single change is certain. The likeliest: {best.text}"
    return (replace(best, kind="joint", text=text, pvalue=np.nan),)
