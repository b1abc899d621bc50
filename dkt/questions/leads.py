"""Test each feature that can be put into words, with error control over them all."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from dkt.channels.basis import Basis
from dkt.channels.clues import Clues, Standing, standing, with_clues
from dkt.inference.adjusting import adjusted
from dkt.inference.decision import Procedure, decide
from dkt.inference.runs import Runs, Units, centred_sums
from dkt.kernels.distances import Floats
from dkt.summaries.summary import Summary

STRIKING = 36.0
"""The evidence that independent rows would all but never give: six standard errors."""

_MOST_LEADS = 500  # of one family
_LIKELY = 0.7  # the corrected p-value up to which a feature may be named as the likeliest cause
_OTHERS = 0.1  # of the evidence of many means, that counts beside that of the one which is named
_MEANS = 6  # families, whose share of alpha the columns' means have: users ask for them first


class Lead(NamedTuple):
    """One feature that may give a finding."""

    clues: Clues
    feature: int
    pvalue: float
    evidence: float
    """Its squared standard score, which goes on growing where the p-value has reached its floor."""
    breadth: float = 1.0
    """About the least share of the rows that must have changed for it to move as it did."""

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
        """Large changes in many rows come first, and of those the plainest to read."""
        clarity = self.clues.clarity
        clarity = clarity[self.feature] if np.ndim(clarity) else clarity
        return self.evidence * self.breadth * clarity


def _sizes(clues: Clues, own: Standing, units: Units) -> tuple[Floats, Floats]:
    """Each feature's evidence, which for a share is its deviance; and its breadth."""
    if len(units.sizes) == 1:
        spread = (centred_sums(own.terms, units.counts) ** 2).sum(axis=0)
        squares = own.terms.sum(axis=0) ** 2
        return squares / (spread + squares / units.counts.sum() + 1e-300), np.ones(len(squares))
    sums = clues.sums[:, own.kept]
    rows = np.broadcast_to(clues.rows, clues.sums.shape)[:, own.kept]
    sizes = np.stack([rows[units.sample(i)].sum(axis=0) for i in (0, 1)]).clip(1e-300)
    means = np.stack([sums[units.sample(i)].sum(axis=0) for i in (0, 1)]) / sizes
    steps = 1 if clues.steps is None else units.means(clues.steps * units.counts)[:, None]
    counted, moved = sizes / steps, np.abs(means[0] - means[1])
    breadth = (moved / (1 if clues.shares else clues.reach)).clip(0, 1)
    breadth *= sizes.sum(axis=0) / units.counts.sum()
    if not clues.shares:
        return moved**2 / (1 / counted).sum(axis=0), breadth
    shares = means.clip(0, 1)
    pooled = ((shares * counted).sum(axis=0) / counted.sum(axis=0)).clip(1e-300, 1 - 1e-16)
    each = special.rel_entr(shares, pooled) + special.rel_entr(1 - shares, 1 - pooled)
    return 2 * (counted * each).sum(axis=0).clip(0), breadth


def _leads(
    clues: Clues, own: Standing, pvalues: Floats, units: Units, dependent: bool
) -> Iterator[Lead]:
    """Where p-values are held back, a feature with striking evidence is a lead all the same."""
    pvalues = np.maximum(pvalues, not clues.vouched)
    wanted = pvalues < _LIKELY
    if (dependent or not clues.vouched) and not clues.together:
        wanted |= _sizes(clues, own, units)[0] > STRIKING
    if not len(likely := np.flatnonzero(wanted)):
        return
    some = own if clues.together else own.only(likely)
    evidence, breadth = _sizes(clues, some, units)
    if clues.together:
        excess, best = max(evidence.sum() - len(evidence), 0), evidence.argmax()
        lead = Lead(clues, int(own.kept[best]), float(pvalues[0]), excess, breadth[best])
        if clues.shares:
            # A row that leaves one value comes to another. Chance moves each by a standard error.
            beyond = breadth @ np.sqrt(1 - 1 / evidence.clip(1)) / 2
            yield lead._replace(breadth=max(beyond, lead.breadth))
        else:
            yield lead._replace(evidence=evidence[best] + _OTHERS * excess)
        return
    for at in np.argsort(-evidence)[:_MOST_LEADS]:
        yield Lead(clues, int(some.kept[at]), float(pvalues[likely[at]]), evidence[at], breadth[at])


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
    bare = replace(bare, surrogate_peaks=(), summands=(), totalled=(), cuts={})
    kinds = [(clues.name, clues.together) for clues, _ in families]
    weights = [(_MEANS if kind == ("means", False) else 1) / kinds.count(kind) for kind in kinds]
    shares = np.divide(weights, sum(weights))
    every = with_clues(bare, families)
    count = len(every.gram) + len(every.peaks)  # the views are resampled, and not combined
    how = procedure.combination._replace(method="bonferroni", weights=np.ones(count))
    decision = decide(every, procedure._replace(combination=how), rng)
    nulls, dependent = decision.combined.nulls, decision.unwidened < 1
    views = enumerate(zip(families, shares, strict=True), len(bare.gram))
    return [
        lead
        for view, (family, share) in views
        for lead in _leads(*family, adjusted(nulls, view, share), runs, dependent)
    ]
