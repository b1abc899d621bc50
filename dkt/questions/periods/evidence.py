"""Read a sketch's periods as families of features, and put those that stand out into words."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.channels.clues import Clues, Moments, Statement, Totals, single
from dkt.channels.period_features import ColumnSums
from dkt.channels.phrases import apart, in_share, number, percents, spelt
from dkt.channels.tallies.channel import Tallies
from dkt.inference.periods import Joint, Series, deviations
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import FAR
from dkt.questions.periods.hiding import evenly_hidden
from dkt.questions.periods.history import MOMENTS, REPEATS, SCALED, SIDES, History
from dkt.questions.periods.strata import (
    PERIOD,
    STRATUM,
    Usual,
    by_period,
    by_stratum,
    compared,
    side_by_side_of,
    stratum_of,
)
from dkt.summaries.grouping import BLOCK, Indices

_STEADIEST = 200.0  # a count of rows is known to one part in so many, at best
_ROUNDING = 2.0**-22  # of a value
_LEAST_CHANGE = 0.02  # of the rows. Single values come and go, as flights do in a timetable
_MOST_STRATA, _MOST_WITHIN = 24, 4096  # that get features of their own, and those features
_MANY_COLUMNS = 64  # beyond which they share their views, as the cells of a grid should


def _moment(which: str, columns: Any, feature: int, totals: Totals) -> Statement:
    assert totals.moments is not None
    column = int(columns[feature])
    name = totals.names.column(column)
    if which == "gaps":
        before, after = (1 - totals.moments.rows[:, column] / totals.sums[MOMENTS][:, -1]).tolist()
        return Statement("gaps", before, after, f"{name} is missing {in_share(before, after)}")
    if which == "levels":
        return Statement("value", np.nan, np.nan, f"{name} has another mix of levels")
    if which == "mean":
        before, after = map(
            float, totals.names.values(column, totals.moments.means[:, column].tolist())
        )
    else:
        before, after = totals.moments.deviations[:, column].tolist()
    was, now = apart(before, after)
    what = "averages" if which == "mean" else "has a standard deviation of"
    return Statement(which, before, after, f"{name} {what} {now}, against {was} before")


def _volume(history: History, _: int, totals: Totals) -> Statement:
    (earlier, later), kinds = totals.sums[SIDES], history.kinds()
    alike = earlier[np.isin(kinds[earlier], kinds[later])]
    before, after = (
        float(history.counts[own].mean()) for own in (alike if len(alike) else earlier, later)
    )
    each = " in a period" * (len(later) > 1)
    text = (
        f"The number of rows{each} is {number(after)}, against {number(before)} on average before"
    )
    return Statement("volume", before, after, text)


def _repeats(_: int, totals: Totals) -> Statement:
    sums = totals.sums[REPEATS]
    before, after = (sums[:, 1] / sums[:, 0].clip(1)).tolist()
    was, now = percents(before, after)
    text = f"About {now} of the distinct rows are repeated, against {was} before"
    return Statement("volume", before, after, text)


def _of_rows(history: History) -> list[Clues]:
    sampled, repeated = history.sums[REPEATS][:, :2].T[:, :, None]
    none, counts = single([-1]), history.counts[:, None].astype(np.float64)
    found = [Clues("repeats", "volume", repeated, sampled, True, none, _repeats, clarity=2.0)]
    if not isinstance(history.by, int):
        steady = np.full_like(counts, min(np.median(counts), _STEADIEST) ** 2)
        found.append(
            Clues(
                "volume",
                "volume",
                np.log(counts) * steady,
                steady,
                False,
                none,
                partial(_volume, history),
            )
        )
    return found


def _of_moments(history: History, tallied: bool) -> list[Clues]:
    """Each value stands with its precision in place of its rows. The numbers' means come first."""
    sums, setting = ColumnSums.of(history.sums[MOMENTS]), history.basis.setting
    cells, scaling = setting.cells(), setting.encoding.spaces[0].scaling
    owners, is_number = cells.columns.repeat(cells.spans), (cells.spans == 1).repeat(cells.spans)
    means, variances = sums.means, sums.variances
    sizes = np.abs(scaling.centre) + np.abs(np.median(means, axis=0))
    rounding = (_ROUNDING * np.minimum(sizes, 1 / scaling.factor) + 1e-15 * sizes) ** 2 + 1e-200
    usual = np.median(variances, axis=0) + rounding

    def family(
        name: str, values: Floats, precision: Floats, kept: Any, shares: bool = False
    ) -> Clues:
        word, own = partial(_moment, name, owners[kept]), precision[:, kept]
        kind = {"levels": "value"}.get(name, name)
        return Clues(name, kind, values[:, kept] * own, own, shares, single(owners[kept]), word)

    # A mean that one wild row has moved is no surer than that row.
    known = sums.present * (sums.present >= BLOCK * history.hidden)
    precision = known / np.maximum(variances, usual)
    if (sums.rows < (counts := history.counts[:, None])).any():
        plain = (sums.present == sums.rows).all(axis=0) & (scaling.limit == FAR)
        means = np.where(plain, history.sums[SCALED] / counts / scaling.factor, means)
        precision = np.where(plain, precision * counts / sums.rows.clip(1), precision)
    found = [family("mean", means, precision, is_number)._replace(clarity=2.0)]
    if (sums.present > 1).any() and not (
        tallied and len(cells.spans) <= _MANY_COLUMNS
    ):  # or quantiles tell
        spreads = np.log(variances + usual / 100) / 2
        found.append(family("spread", spreads, 2 * (known - 1).clip(0), is_number))
    if not tallied:
        rows = np.broadcast_to(sums.rows, means.shape)
        found.append(family("gaps", 1 - sums.present / rows.clip(1), rows, cells.columns, True))
        found.append(family("levels", means, known, ~is_number))
    return found


def _unknown(tallies: Tallies, sums: Floats) -> tuple[Floats, Floats]:
    """For each cell: its values that have no slot of their own, and all of its values."""
    bins, count = tallies.book.bins, len(tallies.book.centres)
    slots = sums[:, : bins.starts[count]].copy()
    slots[:, bins.starts[1 : count + 1] - 1] = 0
    rare = slots * np.isnan(bins.values[: bins.starts[count]])
    return tuple(np.add.reduceat(each, bins.starts[:count], axis=1) for each in (rare, slots))  # type: ignore[return-value]


def _of_unknown(history: History) -> list[Clues]:
    """Readings come in steps, such as whole knots. In another unit they are off those steps."""
    if (tallies := history.basis.channel(Tallies)) is None:
        return []
    columns = tallies.book.cells.columns

    def word(cell: int, totals: Totals) -> Statement:
        rare, values = _unknown(tallies, totals.sums[Tallies.name])
        before, after = (rare[:, cell] / values[:, cell].clip(1e-300)).tolist()
        name = totals.names.column(int(columns[cell]))
        return Statement(
            "value", before, after, f"{name} has a rare or new value {in_share(before, after)}"
        )

    rare, values = _unknown(
        tallies, history.sums[Tallies.name] / tallies.steps(history.sums[Tallies.name])[:, None]
    )
    return [
        Clues("unknown values", "value", rare, values, True, single(columns), word, clarity=0.3)
    ]


def _series(clues: Clues, gone: NDArray[np.bool_] | None, wide: bool) -> Series:
    views = clues.columns[:, 0] * (not wide)
    if clues.kind == "gaps":  # they owe nothing to how wildly the column's mean swings
        views = -2 - views
    series = Series.of(clues.sums, clues.rows, clues.shares, views)
    precision, concerned = series.precision, clues.columns
    if clues.steps is not None:
        precision = precision / clues.steps[:, None]
    if clues.segments is not None:
        concerned = np.column_stack([concerned, clues.segments[:, 0].astype(np.int64)])
    if gone is not None:
        precision = precision * ~gone[concerned].any(axis=1) * (clues.name != "repeats")
    series = series._replace(precision=precision, together=clues.together)
    if clues.segments is not None:  # what moves all of a period's segments is told elsewhere
        return series.within(np.unique(concerned, axis=0, return_inverse=True)[1].ravel())
    return series._replace(least=_LEAST_CHANGE * (clues.shares and clues.kind != "gaps"))


class Evidence:
    """``unread`` marks the columns that some period lacks. What concerns them is left out."""

    usual: Usual | None = None

    def __init__(self, history: History, unread: NDArray[np.bool_] | None = None) -> None:
        history = evenly_hidden(history)
        channels, parts = history.basis.channels, history.parts
        each = replace(history, sums=parts) if parts.names else history
        moments, rows = _of_moments(each, bool(channels)), _of_rows(history)
        self.clues = [*moments, *rows, *_of_unknown(each)]
        self.clues += [clues for c in channels for clues in c.clues(each.sums[c.name], each.counts)]
        wide = len(history.basis.setting.cells().spans) > _MANY_COLUMNS
        gone = np.append(unread, False) if unread is not None and unread.any() else None
        self.series = [_series(clues, gone, wide) for clues in self.clues]
        if parts.names:
            self._compare_within_strata(history)
        if wide:  # a change that many cells share, each by a little
            self.clues.append(self.clues[0]._replace(together=True))
            self.series.append(self.series[0]._replace(together=True))

    def allow_for_clusters(self, history: History) -> "Evidence":
        """A column that moves more from one period to the next than within one, as a day's price
        does, has its rows cross any cut together. Its shares then rest on fewer rows, down to one.

        This looks at the order of the periods, so it is not for a test by ranks.
        """
        sums, cells = ColumnSums.of(history.sums[MOMENTS]), history.basis.setting.cells()
        within, between = (
            np.median(np.add.reduceat(each, cells.columns, axis=1), axis=0)
            for each in (sums.variances, np.diff(sums.means, axis=0) ** 2)
        )
        factors = np.ones(history.schema.width + 1)
        factors[cells.columns] = np.where(within < between, within / between.clip(1e-300), 1)
        for at, (clues, series) in enumerate(zip(self.clues, self.series, strict=True)):
            if clues.shares and clues.kind != "gaps":
                own = factors[clues.columns[:, 0]]
                own = (
                    np.sign(own) if clues.name == "digits" else own
                )  # any spread at all mixes those
                fewer = np.maximum(series.precision * own, np.minimum(series.precision, 4))
                self.series[at] = series._replace(precision=fewer)
        return self

    def _compare_within_strata(self, history: History) -> None:
        """From series by part to series by period, with the means and the gaps of each stratum."""
        periods, strata = history.parts[PERIOD], history.parts[STRATUM]
        self.usual = usual = Usual(history.parts)
        mixed = len(np.unique([periods, stratum_of(strata)], axis=1).T) > len(history)
        # A few rows in a stratum of their own are no surer than the wildest of them.
        long = np.flatnonzero(
            history.parts["counts"] >= min(BLOCK, np.median(history.parts["counts"]))
        )
        large = [long[own] for own in compared(stratum_of(strata[long]), periods[long])]
        for at, (clues, plain) in enumerate(zip([*self.clues], self.series, strict=False)):
            if clues.kind == "volume":  # of whole periods
                kinds = [*compared(history.kinds(), np.arange(len(history)))]
                self.series[at] = by_period(
                    plain, by_stratum(plain, kinds), np.arange(len(history))
                )
                continue
            own = usual.taken_from(plain)
            self.series[at] = by_period(plain, own, periods)
            chosen = large[: min(_MOST_WITHIN // max(len(plain.views), 1), _MOST_STRATA)]
            if mixed and len(chosen) > 1 and clues.name in ("mean", "gaps") and len(plain.views):
                keys = np.repeat([strata[some[0]] for some in chosen], len(plain.views))
                self.series.append(side_by_side_of(own, periods, chosen))
                self.clues.append(
                    clues._replace(
                        name=f"{clues.name} within",
                        columns=np.tile(clues.columns, (len(chosen), 1)),
                        word=partial(_within, history, clues, keys),
                        segments=np.column_stack([np.full(len(keys), -1), keys]),
                        clarity=0.9 * clues.clarity,
                    )
                )


def spelt_segment(segment: Mapping[Any, Any]) -> str:
    return " and ".join(
        f"{k} is {'missing' if v is None else spelt(v)}" for k, v in segment.items()
    )


def _within(
    history: History, clues: Clues, keys: Indices, feature: int, totals: Totals
) -> Statement:
    (before, after), key = totals.sums[SIDES], int(keys[feature])
    sums = history.totals(before, after, key)
    assert totals.moments is not None
    moments = Moments(totals.moments.centres, *ColumnSums.of(sums[MOMENTS])[1:])
    own = totals._replace(counts=sums["counts"], sums=sums, moments=moments)
    said = clues.word(feature % len(clues.columns), own)
    return said._replace(text=f"Where {spelt_segment(history.segment(key))}, {said.text}")


def joint_of(families: Sequence[Series], counts: Floats) -> Joint:
    """Of the numbers' means. A short period's count for less."""
    weights = np.sqrt(np.minimum(counts / np.median(counts), 1))
    values, _, noise = deviations(families[0])
    return Joint.of(values * weights[:, None], noise)


def novelty(history: History) -> Floats:
    """Periods x cells. For a category, the share of its values that the tallies know by no slot.
    For a number, how many of the pilot's standard deviations its mean is from the pilot's."""
    if (tallies := history.basis.channel(Tallies)) is None:
        return np.zeros((len(history), 0))
    cells, factor = tallies.book.cells, history.basis.encoding.spaces[0].scaling.factor
    rare, values = _unknown(tallies, history.sums[Tallies.name])
    far = np.abs(ColumnSums.of(history.sums[MOMENTS]).means) * factor
    return np.where(cells.spans > 1, rare / values.clip(1e-300), far[:, cells.columns])
