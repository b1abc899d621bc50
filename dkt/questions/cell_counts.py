"""What a smooth kernel misses in one column: a common value, a quantile, rounding, a few gaps.

The tallies count these. Each cell's features make one peak, and all peaks share their signs.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.channels.clues import Clues, Standing, standing, with_clues
from dkt.channels.tallies.channel import Tallies
from dkt.inference.adjusting import tail
from dkt.inference.cells import RUNS
from dkt.inference.combining import Combination
from dkt.inference.decision import Procedure, decide
from dkt.inference.dependence import FEW
from dkt.inference.multiplicity import Decisions
from dkt.inference.pairing import Pairing
from dkt.inference.shifts import Shifts, corrected
from dkt.kernels.distances import Floats
from dkt.options import Options
from dkt.questions.cell_search import Counted, Searched
from dkt.questions.findings import totals_of
from dkt.summaries.grouping import Indices

SHARE = 0.2
"""Of alpha. The kernel test has the rest."""

_PLAINLY = 2.0  # margins
_ANYWHERE = ("gaps", "digits")

Mask = NDArray[np.bool_]


class _Features(NamedTuple):
    """Those of single cells, side by side."""

    families: list[Clues]
    family: Indices
    clarity: Floats
    cell: Indices
    standing: Standing


def _features(counted: Counted, dependent: Indices, slow: Indices) -> _Features:
    """A ``slow`` cell may stay on one side of a cut for a whole sample, so that the runs of that
    count show no sign of its wander. It keeps only the counts that do not say where it is.

    No ``dependent`` cell keeps its cuts. Among many such cells, some cuts look steady by chance.
    """
    tallies, units = counted.basis.channel(Tallies), counted.units
    assert tallies is not None
    families, parts, cells, clarity = [], [], [], []
    for clues in tallies.clues(counted.sums[tallies.name], units.counts):
        if not clues.together and clues.segments is None and (clues.columns[:, 1:] < 0).all():
            own = standing(clues, units, paired=False)
            owners = np.sort(tallies.book.cells.columns).searchsorted(clues.columns[own.kept, 0])
            barred = slow if clues.kind == "value" else dependent
            usable = np.flatnonzero(~np.isin(owners, barred) | (clues.name in _ANYWHERE))
            families.append(clues)
            parts.append(own := own.only(usable))
            cells.append(owners[usable])
            clarity.append(np.broadcast_to(clues.clarity, len(clues.columns))[own.kept])
    kept, means, factors, terms = (np.hstack([own[at] for own in parts]) for at in range(4))
    return _Features(
        families,
        np.arange(len(parts)).repeat(list(map(len, cells))),
        np.concatenate(clarity),
        np.concatenate(cells),
        Standing(kept, means, factors, terms, parts[0].share),
    )


class _Peaks(NamedTuple):
    """An entry for each cell that has any feature."""

    cells: Indices
    pvalue: Floats
    adjusted: Floats
    """For the number of cells, from the largest score of any in each resample."""
    features: list[tuple[Clues, int]]
    """Of those that would do on their own, the one that is plainest to read."""


def _peaks(
    counted: Counted,
    found: Decisions,
    pairing: Pairing,
    draws: int,
    alpha: float,
    rng: np.random.Generator,
) -> _Peaks | None:
    dependent = found.dependent & (pairing.memory is None)
    own = _features(
        counted, found.cells[dependent], found.cells[dependent & (found.n_groups < FEW)]
    )
    if not len(cells := np.unique(own.cell)):
        return None
    members, like = [np.flatnonzero(own.cell == cell) for cell in cells], own.families[0]
    views = [(like, own.standing.only(some)) for some in members]
    # Dependence between rows is judged on a view of them all.
    views.insert(0, (like._replace(together=True), own.standing))
    how = Combination("aggregate", np.full(len(views), 1 / len(views)), alpha)
    procedure = Procedure(how, "wild", draws, pairing.ordered, False, RUNS, pairing.memory)
    nulls = decide(with_clues(counted.units.without_views(), views), procedure, rng).combined.nulls
    tops, squares = np.array([null.tops for null in nulls]), [s**2 for s in nulls[0].scores]
    pvalue, features = np.empty(len(cells)), []
    for at, some in enumerate(members):
        tails = np.max([tail(top, squares[at]) for top in tops[:, at]], axis=0)
        pvalue[at], enough = tails.min(), tails <= max(tails.min(), alpha / len(cells))
        feature = some[(squares[at] * own.clarity[some] * enough).argmax()]
        features.append((own.families[own.family[feature]], int(own.standing.kept[feature])))
    pvalue, best = np.maximum(pvalue, 1 / pairing.outcomes), np.array([s.max() for s in squares])
    adjusted = np.max([pvalue, *(tail(top, best) for top in tops.max(axis=1))], axis=0)
    return _Peaks(cells, pvalue, adjusted, features)


def _sentences(counted: Counted, peaks: _Peaks, sure: Mask, moved: Mask) -> dict[int, str]:
    """Where the mean has plainly ``moved``, so have the quantiles and the digits. Only gaps, and a
    value that has become common, are then worth a word."""
    totals, said = totals_of(*counted), {}
    for at in np.flatnonzero(sure):
        clues, feature = peaks.features[at]
        own = clues.word(feature, totals)
        common = own.kind == "value" and clues.name != "digits" and own.after > own.before
        if not moved[at] or own.kind == "gaps" or common:
            said[int(peaks.cells[at])] = own.text
    return said


def with_counts(
    found: Decisions, shifts: Shifts, seen: Searched, options: Options, draws: int
) -> tuple[Decisions, dict[int, str]]:
    """The decisions of both tests together, and a sentence for each cell that the counts reject.

    The kernel test keeps all of alpha where the counts could never reach their share.
    """
    alpha, counted, pairing = float(options.alpha), seen.counted, seen.pairing
    if not counted or pairing.is_permuted or min(pairing.outcomes, draws + 1) * SHARE * alpha < 1:
        return found, {}
    if (peaks := _peaks(counted, found, pairing, draws, alpha, seen.driver.rng("counts"))) is None:
        return found, {}
    at = found.cells.searchsorted(peaks.cells)
    pvalue, adjusted = np.minimum([found.pvalue, found.pvalue_adjusted], 1 - SHARE) / (1 - SHARE)
    pvalue[at] = np.minimum(pvalue[at], peaks.pvalue / SHARE)
    adjusted[at] = np.minimum(adjusted[at], peaks.adjusted / SHARE)
    adjusted = corrected(pvalue, "fdr") if options.correction == "fdr" else adjusted
    reject, moved = adjusted <= alpha, np.abs(shifts.shift) > _PLAINLY * shifts.margin
    said = _sentences(counted, peaks, reject[at] & (peaks.adjusted <= alpha), moved[at])
    both = found._replace(pvalue=pvalue, pvalue_adjusted=adjusted, reject=reject)
    # The kernel test looked for no doubt in the cells that it rejected.
    doubt = found.inconclusive | found.reject & found.dependent
    return both._replace(inconclusive=doubt & ~reject, changed=found.changed & ~reject), said
