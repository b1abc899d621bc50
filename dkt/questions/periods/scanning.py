"""Which periods of one input are odd, and when did it change?"""

import math
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from dkt.data.source import Source
from dkt.errors import InputError
from dkt.execute.blas import serial_blas
from dkt.inference.change_points import SHORTEST, Change, changes, levelled
from dkt.inference.periods import Pool, Series, outlier_pvalues
from dkt.kernels.distances import Floats
from dkt.options import Options, takes
from dkt.questions.periods.building import first_history
from dkt.questions.periods.evidence import Evidence, joint_of
from dkt.questions.periods.history import History
from dkt.questions.periods.wording import Contrast, outgrown, uncompared
from dkt.questions.sketches.api import history_or_rows
from dkt.report.findings import Finding
from dkt.summaries.grouping import Indices

if TYPE_CHECKING:
    import xarray as xr

FEWEST_PERIODS = 10


def _beyond(oddest: float, pvalue: float, ratios: Floats) -> Floats:
    """A feature of an odd period shares its p-value, if no ordinary period has one so far out."""
    return np.where(ratios > oddest, pvalue, 1)


def _changes(history: History, alpha: float) -> tuple[Evidence, list[Change]]:
    evidence = Evidence(history).allow_for_clusters(history)
    # Tallies see relations within a period, and do not take a curved one for a broken one.
    families = evidence.series
    if not history.basis.channels and len(families[0].views) > 1:
        relations, exact = (
            joint_of(families, history.counts).residuals,
            np.full((len(history), 1), 1e12),
        )
        families = [*families, Series(relations, exact, families[0].views)]
    return evidence, changes(families, alpha, np.random.default_rng(history.seed))


def _scan(
    history: History, alpha: float, source: Source | None, spans: Indices | None
) -> dict[str, Any]:
    """Half of alpha goes to the changes, and half to the periods that stand apart between them."""
    count, (evidence, tried) = len(history), _changes(history, alpha / 2)
    found, joint = [c for c in tried if c.pvalue <= alpha / 2], not history.basis.channels
    if found and evidence.usual and evidence.usual.season:
        # What is usual for a month jumps at its ends, and is bent by a step in any one year. That
        # leaves steps which the rows do not make, and which a smooth season does not leave.
        smooth = _changes(history.without_months(), alpha / 2)[1]
        starts = np.array([change.start for change in smooth if change.pvalue <= alpha / 2])
        false = {c.start for c in found if not (np.abs(starts - c.start) <= SHORTEST).any()}
        tried = [c._replace(pvalue=1.0) if c.start in false else c for c in tried]
        found = [change for change in found if change.start not in false]
    edges = [0, *(change.start for change in found), count]
    level = [levelled(each, edges) for each in evidence.series]
    most = max(min(count // 10, math.isqrt(4 * count)), 1)
    pool = Pool(level, joint_of(level, history.counts), most)
    alone, lasting = 2 * outlier_pvalues(pool.evened(joint), most), np.ones(count)
    lasting[[change.start for change in tried]] = [2 * change.pvalue for change in tried]
    odd, findings = alone <= alpha, [list[Finding]() for _ in range(count)]
    stretches = [start + np.flatnonzero(~odd[start:stop]) for start, stop in pairwise(edges)]
    stretches = [
        own if len(own) else np.arange(*ends)
        for own, ends in zip(stretches, pairwise(edges), strict=True)
    ]
    for change, (before, after) in zip(found, pairwise(stretches), strict=True):
        contrast = Contrast(history, evidence, before, after, source, spans)
        findings[change.start] += contrast.of_change(change, 2)
    oddest = max(pool.largest[~odd].max(), 1e-300)
    for period in np.flatnonzero(odd):
        usual = stretches[int(np.searchsorted(edges, period, "right")) - 1]
        contrast = Contrast(history, evidence, usual, np.array([period]), source, spans)
        findings[period] += contrast.of_pool(
            pool, partial(_beyond, max(oddest, 1), alone[period]), alpha
        )
    columns = [
        dict.fromkeys(str(name) for each in own for name in each.columns) for own in findings
    ]
    return {
        "odd": odd,
        "change": lasting <= alpha,
        "pvalue_adjusted": np.minimum(alone, lasting).clip(0, 1),
        "ratio": pool.largest / oddest,
        "trace": min(tried, key=lambda change: change.pvalue).trace,
        "n_rows": history.counts,
        "columns": np.array([", ".join(own) for own in columns], object),
        "findings": np.array(["\n".join(map(str, own)) for own in findings], object),
    }


@takes("scan")
def scan(data: Any, **options: Any) -> "xr.Dataset":
    """Find the periods that stand out alone, and those at which a lasting change begins.

    Parameters
    ----------
    data : any input of `mmd_test`; or a sketch by periods, or its path
        Rows are read once. For a sketch nothing is read.
    by : str, int or array
        What makes a period, as for `sketch`.
    alpha : float
        The chance of marking any period, if they only vary as periods do or wander slowly.

    Returns
    -------
    xarray.Dataset
        Along ``period``: ``odd``, ``change`` and ``pvalue_adjusted``; the ``findings``, a sentence
        to a line, and their ``columns``; ``n_rows``; ``ratio``, how many times further out the
        period is than the oddest ordinary one; and ``trace``, the standard score of the feature
        that comes nearest to a lasting change.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x = np.random.default_rng(0).normal(size=(10_000, 3))
    >>> x[2000:2100, 0] *= 10
    >>> x[7000:, 2] += 1
    >>> found = dkt.scan(x, by=100, rng=0)
    >>> found.period[found.odd].item(), found.period[found.change].item()
    (2000, 7000)
    """
    import xarray as xr

    parsed = Options.of("scan", options)
    if isinstance(history := history_or_rows(data, parsed.storage_options), History):
        reading = (
            "dim",
            "variables",
            "exclude",
            "nan_policy",
            "missing",
            "absent_chunks",
            "filters",
            "given",
        )
        parsed.refuse(
            (
                *reading,
                "checkpoint",
                *["by"] * (not isinstance(parsed.by, int | str) or parsed.by != history.by),
            ),
            "a sketch, whose rows were read when it was made",
        )
        name, notes, source, spans = "the sketch", outgrown(history), None, None
    elif parsed.by is None:
        raise InputError("scan needs by, to cut the rows into periods: by='date', by='file' or so.")
    else:
        history, inputs, _, _, spans = first_history(data, parsed, FEWEST_PERIODS)
        name, notes, source = inputs.sources[0].name, list(inputs.notes), inputs.sources[0]
    if len(history) < FEWEST_PERIODS:
        raise InputError(f"The sketch has {len(history)} periods, and scan needs {FEWEST_PERIODS}.")
    with serial_blas():
        found = _scan(history, parsed.alpha, source, spans)
    about = {
        "verdict": "difference" if (found["odd"] | found["change"]).any() else "no difference",
        "name": name,
        "by": history.by,
        "alpha": parsed.alpha,
        "seed": str(history.seed),
        "set_aside": [name for name, _ in history.schema.ignored],
        "set_aside_reasons": [reason for _, reason in history.schema.ignored],
        "notes": notes + uncompared(history),
    }
    variables = {name: ("period", values) for name, values in found.items()}
    return xr.Dataset(variables, {"period": history.coordinate()}, about)
