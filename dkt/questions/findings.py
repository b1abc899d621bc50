"""Say what changed: test each feature that can be worded, and drop those that echo another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from dkt.channels.basis import Basis
from dkt.channels.clues import Clues, Standing, Totals, standing, with_clues
from dkt.channels.moments import moments_of
from dkt.channels.phrases import and_joined, in_share
from dkt.channels.tallies.channel import Tallies
from dkt.channels.tallies.relations import most_related
from dkt.channels.tallies.wording import Words
from dkt.inference.adjusting import adjusted
from dkt.inference.combining import Combination
from dkt.inference.decision import Procedure, decide
from dkt.inference.runs import Runs, Units, centred_sums
from dkt.kernels.distances import Floats
from dkt.questions.naming import Naming
from dkt.report.findings import Finding, Profile
from dkt.summaries.summary import Summary

MOST_FINDINGS = 20

_MOST_LEADS = 500  # of one family
_LIKELY = 0.7  # the corrected p-value up to which a feature is named as the likeliest cause
_NEARLY = 100  # and the most times the test's own that it may be
_EXPLAINS = 0.25  # of a relation's evidence, that a change in one of its columns must have
_BY_CHANCE = 3.0  # standard errors


class Lead(NamedTuple):
    """One feature that may give a finding."""

    clues: Clues
    feature: int
    pvalue: float
    evidence: float
    """Its squared standard score, which goes on growing where the p-value has reached its floor."""

    @property
    def columns(self) -> list[int]:
        return [column for column in self.clues.columns[self.feature].tolist() if column >= 0]

    @property
    def segment(self) -> tuple[int, float] | None:
        if self.clues.segments is None:
            return None
        column, value = self.clues.segments[self.feature].tolist()
        return int(column), value

    @property
    def merit(self) -> float:
        clarity = self.clues.clarity
        return self.evidence * (clarity[self.feature] if np.ndim(clarity) else clarity)


def _evidence(clues: Clues, own: Standing, units: Units) -> Floats:
    """Each feature's squared standard score; or for a share, the deviance that is its like."""
    if len(units.sizes) == 1:
        spread = (centred_sums(own.terms, units.counts) ** 2).sum(axis=0)
        return own.terms.sum(axis=0) ** 2 / (
            spread + own.terms.sum(axis=0) ** 2 / units.counts.sum() + 1e-300
        )
    sums = clues.sums[:, own.kept]
    rows = np.broadcast_to(clues.rows, clues.sums.shape)[:, own.kept]
    sizes = np.stack([rows[units.sample(i)].sum(axis=0) for i in (0, 1)]).clip(1e-300)
    means = np.stack([sums[units.sample(i)].sum(axis=0) for i in (0, 1)]) / sizes
    steps = 1 if clues.steps is None else units.means(clues.steps * units.counts)[:, None]
    counted = sizes / steps
    if not clues.shares:
        return (means[0] - means[1]) ** 2 / (1 / counted).sum(axis=0)
    shares = means.clip(0, 1)
    pooled = ((shares * counted).sum(axis=0) / counted.sum(axis=0)).clip(1e-300, 1 - 1e-16)
    each = special.rel_entr(shares, pooled) + special.rel_entr(1 - shares, 1 - pooled)
    return 2 * (counted * each).sum(axis=0).clip(0)


def leads_in(
    basis: Basis, runs: Runs, summary: Summary, procedure: Procedure, rng: np.random.Generator
) -> list[Lead]:
    """The features that stand out most, from a test of all that can be worded.

    It keeps the test's steadiest views, by which dependence between rows is judged.
    """
    own = (c.clues(summary.filled(c.name), runs.counts) for c in basis.channels if c.features)
    families = [(each, standing(each, runs, procedure.paired)) for clues in own for each in clues]
    families = sorted((f for f in families if len(f[1].kept)), key=lambda f: not f[0].together)
    if not families:
        return []
    steady = runs.steadied()
    bare = replace(steady, steady=np.arange(len(steady.gram)), peaks=(), surrogate=None, thinned={})
    bare = replace(bare, surrogate_peaks=(), summands=(), totalled=(), shares=())
    alike = [(clues.name, clues.together) for clues, _ in families]
    shares = np.array([1 / alike.count(name) for name in alike])
    weights = np.append(np.full(len(bare.gram), 1e-3), shares := shares / shares.sum())
    how = Combination("bonferroni", weights / weights.sum(), procedure.combination.alpha)
    second = procedure._replace(combination=how._replace(method="aggregate"))
    nulls, leads = decide(with_clues(bare, families), second, rng).combined.nulls, []
    for view, ((clues, own), share) in enumerate(
        zip(families, shares, strict=True), len(bare.gram)
    ):
        pvalues = adjusted(nulls, view, share)
        if not len(likely := np.flatnonzero(pvalues < _LIKELY)):
            continue
        some = own if clues.together else own.only(likely)
        evidence = _evidence(clues, some, runs)
        if clues.together:
            excess = max(evidence.sum() - len(evidence), 0)
            leads.append(Lead(clues, int(own.kept[evidence.argmax()]), float(pvalues[0]), excess))
            continue
        for at in np.argsort(-evidence)[:_MOST_LEADS]:
            leads.append(Lead(clues, int(some.kept[at]), float(pvalues[likely[at]]), evidence[at]))
    return leads


def _simpler(lead: Lead, leads: Sequence[Lead]) -> Lead:
    """A relation gives way to a change in one of its columns that accounts for it. A regression
    shows a change of level far more plainly than the column does alone. And other digits give
    way to another mean, which is what other units would bring."""
    for other in leads if lead.clues.name == "digits" else ():
        if (
            other.clues.name == "means"
            and other.columns == lead.columns
            and not other.clues.together
        ):
            return other if other.evidence >= _EXPLAINS**2 * lead.evidence else lead
    for other in leads if len(lead.columns) > 1 else ():
        if (
            len(other.columns) == 1
            and other.columns[0] in lead.columns
            and other.segment == lead.segment
        ):
            level = lead.clues.name != "pairs" and other.clues.kind in (
                "mean",
                "spread",
                "quantile",
            )
            if level or other.evidence >= _EXPLAINS * lead.evidence:
                return other
    return lead


class _Cause(NamedTuple):
    lead: Lead
    columns: list[int]
    echoes: list[int]


def _ties(basis: Basis, lead: Lead, leads: Sequence[Lead]) -> dict[int, float]:
    """Where more or fewer rows of some kind came, and each is as such rows were, the columns that
    go with that one change too: by at most these shares of its own standard score."""
    tallies, (column, *others) = basis.channel(Tallies), lead.columns
    broken = (o.evidence for o in leads if len(o.columns) > 1 and column in o.columns)
    if tallies is None or others or lead.segment or max(broken, default=0) > lead.evidence / 2:
        return {}
    book = tallies.book
    cell = book.cells.columns.searchsorted(column)
    tied = zip(book.cells.columns[book.kin[cell]].tolist(), book.ties[cell].tolist(), strict=True)
    return {other: tie for other, tie in tied if tie > 0}


def _causes(leads: Sequence[Lead], basis: Basis) -> Iterator[_Cause]:
    leads, causes = sorted(leads, key=lambda lead: -lead.merit), list[tuple[_Cause, dict]]()
    blamed: set[int] = set()
    for lead in leads:
        segment = lead.segment
        if blamed & {*lead.columns, *(segment or ())[:1]}:
            continue
        lead = _simpler(lead, leads)
        blamed.update(columns := lead.columns)
        for cause, ties in causes:
            tie, earlier = max(ties.get(column, 0) for column in columns), cause.lead.segment
            follows = tie and lead.evidence**0.5 < tie * cause.lead.evidence**0.5 + _BY_CHANCE
            if follows or (segment and earlier and segment[0] == earlier[0]):
                cause.echoes.append(columns[0])
                break
        else:
            if len(causes) < MOST_FINDINGS:
                causes.append((_Cause(lead, columns, []), _ties(basis, lead, leads)))
    for cause, _ in causes:
        if (
            cause.lead.clues.name == "pairs"
        ):  # the culprit is the one that has the most to answer for
            cause.columns.sort(key=lambda c: -sum(o.evidence for o in leads if c in o.columns))
        yield cause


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
    cell = int(tallies.book.cells.columns.searchsorted(column))
    labels, (before, after) = Words(tallies.book, tallies.name).profile(totals, cell)
    return Profile(tuple(labels), tuple(before.tolist()), tuple(after.tolist()))


def worded(leads: Sequence[Lead], totals: Totals, basis: Basis) -> tuple[Finding, ...]:
    """One finding for each cause among some leads, the strongest first."""
    names, findings = totals.names, []
    assert isinstance(names, Naming)
    for lead, columns, echoes in _causes(leads, basis):
        said, segment = lead.clues.word(lead.feature, totals), {}
        columns = sorted(columns, key=lambda column: column != said.subject)
        if lead.segment:
            column, value = lead.segment
            (level,) = names.values(column, [value])
            segment = {
                names.key(column): int(level)
                if isinstance(level, float) and level.is_integer()
                else level
            }
        elif names.variable(columns[0]).gaps_of and len(columns) == 1 and totals.moments:
            before, after = totals.moments.means[:, columns[0]].clip(0, 1).round(4).tolist()
            text = f"{names.column(columns[0])} is missing {in_share(before, after)}"
            said = said._replace(kind="gaps", before=before, after=after, text=text)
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
                tuple(dict.fromkeys(map(names.key, echoes))),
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
