"""Is today unusual among the periods of a sketch?"""

import math
from itertools import combinations
from typing import Any

import numpy as np

from dkt.engine.layout import generator, seed_from
from dkt.errors import InputError, listed
from dkt.execute.blas import serial_blas
from dkt.inference.effect import Effect, Noise
from dkt.inference.periods import Pool, periods_needed, rank_pvalues
from dkt.options import Options, takes
from dkt.questions.periods.building import Today, today_of
from dkt.questions.periods.evidence import Evidence, joint_of
from dkt.questions.periods.history import History
from dkt.questions.periods.wording import Contrast, of_schema, outgrown, uncompared
from dkt.questions.sketches.api import Path, Sketch, history_of, require_rows
from dkt.report.findings import Finding
from dkt.report.periods import Check
from dkt.summaries.grouping import Indices

_RESAMPLES, _MOST_RESAMPLES = 1000, 100_000


def _require_periods(n_old: int, n_new: int, alpha: float, why: str = "") -> None:
    if n_old < (needed := periods_needed(alpha, n_new)):
        least = 1 / math.comb(n_old + n_new, n_new)
        raise InputError(
            f"The sketch has {n_old:,} period{'s' * (n_old != 1)}{why}, and alpha={alpha:g} needs "
            f"{needed:,}: with these, no p-value is below {least:.3g}. Sketch a longer history or "
            "shorter periods, or raise alpha."
        )


def _other_sets(n_old: int, n_new: int, alpha: float, rng: np.random.Generator) -> Indices:
    """All sets of as many periods as are new, but for those; or enough of them, drawn at random."""
    count, wanted = n_old + n_new, max(_RESAMPLES, math.ceil(10 / alpha)) - 1
    if n_new == 1 or math.comb(count, n_new) <= wanted + 1:
        return np.array([*combinations(range(count), n_new)])[:-1]
    if alpha * _MOST_RESAMPLES < 1:
        raise InputError(f"alpha={alpha:g} is below 1e-05, the least for several new periods.")
    draws = range(min(wanted, _MOST_RESAMPLES))
    return np.array([rng.choice(count, n_new, replace=False, shuffle=False) for _ in draws])


def _without_today(history: History, new: History) -> tuple[History, dict[int, int], list[str]]:
    """A period is not its own reference. Also which new ones repeat another, and what is left out.

    Numbers and names may start afresh in another input, so only a date tells a period by itself.
    """
    twins = history.twins(new)
    same = {own for at, own in twins.items() if new.labels[at] in (history.labels[own], None)}
    stale = {at: own for at, own in twins.items() if own not in same}
    if isinstance(history.by, int):
        same, stale = {*twins.values()}, {}
    if history.kind == "date":
        dates = {*new.labels} - {None}
        same |= {at for at, label in enumerate(history.labels) if label in dates}
    kept = history.take(np.setdiff1d(np.arange(len(history)), [*same])) if same else history
    return kept, stale, [history.name(at) for at in sorted(same)]


def pool_of(history: History, today: Today) -> tuple[History, Evidence, Pool]:
    both = history.followed_by(today.history)
    evidence, spare = Evidence(both, today.unread), min(len(today.history), max(len(both) // 4, 1))
    return both, evidence, Pool(evidence.series, joint_of(evidence.series, both.counts), spare)


@takes("check")
def check(reference: Sketch | Path, today: Any, **options: Any) -> Check:
    """Test whether new rows are unusual among the periods of a sketch, and say how.

    Real days always differ from each other. This asks whether today differs by more than days do.
    The p-value is today's rank among the periods, so ``alpha=0.01`` takes 99 of them.

    Parameters
    ----------
    reference : Sketch or path
        Made by `sketch` with ``by``.
    today : any input of `mmd_test`
        One period. If it holds what ``by`` names, it may be several, which are judged together.
    alpha : float
        The share of ordinary periods that may raise an alarm.
    tolerance : float, optional
        Raise one only if the result's ``ratio`` exceeds this.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> days = rng.normal(size=(41, 200, 2)) + rng.normal(size=(41, 1, 2)) * [1, 0]
    >>> reference = dkt.sketch(np.vstack(days[:40]), by=200, rng=0)
    >>> dkt.check(reference, days[40] + [0.8, 0]).verdict  # the first column swings by as much
    'no difference'
    >>> dkt.check(reference, days[40] + [0, 0.8]).findings[0].columns
    (1,)
    """
    parsed = Options.of("check", options)
    whole, alpha = history_of(reference, parsed.storage_options), parsed.alpha
    require_rows(today=today)
    read = today_of(today, whole, parsed)
    new, seed = read.history, whole.seed if parsed.rng is None else seed_from(parsed.rng)
    history, stale, left_out = _without_today(whole, new)
    why = f" beside {listed(left_out)}, which it holds already" if left_out else ""
    _require_periods(len(history), len(new), alpha, why)
    sets = _other_sets(len(history), len(new), alpha, generator(seed, "check"))
    old, own = np.split(np.arange(len(history) + len(new)), [len(history)])
    with serial_blas():
        both, evidence, pool = pool_of(history, read)
        null, (statistic,) = pool.statistics(sets), pool.statistics(own[None])
    ordinary = null[(sets < len(history)).all(axis=1)]
    oddest = max(ordinary.max() if len(ordinary) else pool.largest[old].max(), 1e-300)
    pvalue, floor = float(rank_pvalues(statistic, null)), 1 / (len(null) + 1)

    findings = of_schema(read.faults, floor)
    for at in stale.values():
        text = f"The rows are those of {whole.name(at)} over again"
        findings.append(Finding("volume", (), {}, 0.0, 1.0, floor, text))
    certain, least = bool(findings), (parsed.tolerance or 0) * oddest
    if pvalue <= alpha and statistic > least:
        contrast = Contrast(both, evidence, old, own, read.inputs.sources[0], read.spans)
        findings += contrast.of_pool(
            pool, lambda ratios: np.where(ratios > least, rank_pvalues(ratios, null), 1), alpha
        )
    reject = certain or bool(pvalue <= alpha and statistic > least)
    notes = [*read.inputs.notes, *outgrown(whole), *uncompared(both, len(history))]
    if left_out:
        notes.append(f"The sketch holds {listed(left_out)} already, so that was left out of it.")
    n_rows = int(history.counts.sum()), int(new.counts.sum())
    null.flags.writeable = False
    return Check(
        test="check",
        verdict="difference" if reject else "no difference",
        reject=reject,
        pvalue=floor if certain else pvalue,
        statistic=float(statistic),
        alpha=alpha,
        tolerance=parsed.tolerance,
        n_resamples=len(null),
        resampling="permutation",
        combine="max",
        design=f"by {history.by}",
        seed=seed,
        inputs=(
            history.span(),
            read.inputs.sources[0].name
            if None in new.labels or isinstance(new.by, int)
            else new.span(),
        ),
        n_rows=n_rows,
        n_used=n_rows,
        n_effective=n_rows,
        n_groups=len(both),
        kernels=(),
        set_aside=tuple(item for item in read.inputs.set_aside if item[0] not in read.faults),
        notes=tuple(notes),
        effect=Effect(math.nan, (), (), n_rows, Noise(0, 0, 0, 0)),
        null_distribution=null,
        findings=tuple(findings),
        ratio=float(statistic / oddest),
        n_periods=(len(history), len(new)),
        oddest=history.name(int(pool.largest[old].argmax())),
        timeline=np.append(pool.largest[old], statistic) / oddest,
    )
