"""A monitor whose reference is a sketch by periods, and which takes whole periods."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dkt.engine.driver import Driver
from dkt.engine.layout import generator
from dkt.errors import InputError
from dkt.execute.blas import serial_blas
from dkt.inference.periods import Pool, tail_pvalue
from dkt.inference.spacing import correlations_of
from dkt.inference.watching import Alarm, Watch, WatchState, time_cost
from dkt.kernels.distances import Floats
from dkt.options import Options
from dkt.questions.periods.building import Arrival
from dkt.questions.periods.evidence import Evidence, joint_of
from dkt.questions.periods.formats import history_from, history_record
from dkt.questions.periods.history import History, Label
from dkt.store.container import Record

PERIOD_MONITOR = "monitor by periods"

FEWEST_PERIODS = 20
_MOST_PERIODS, _MOST_MEANS = 512, 64
_LONGEST_WAIT = 16  # periods, for an alarm at a change that every one of them shows


@dataclass
class Tally:
    n_rows: int = 0
    n_batches: int = 0
    last: Label = None
    """The latest period that was taken from a growing input."""


def _read(history: History) -> tuple[Floats, Floats]:
    """Each period's largest ratio, and its columns' means."""
    families = Evidence(history).allow_for_clusters(history).series
    pool = Pool(families, joint_of(families, history.counts), 1)
    return pool.evened(joint=not history.basis.channels), np.where(
        families[0].precision > 0, families[0].values, np.nan
    )


class PeriodWatcher:
    """Half of alpha goes to single periods that lie far beyond all of the reference. The other half
    goes to a `Watch` of each period's largest ratio, and of the means that have no trend.

    If the reference drifts, later periods will all rank high among it. Their ratios then count only
    where they pass all of its own.
    """

    def __init__(
        self, reference: History, alpha: float, resumed: tuple[Tally, WatchState] | None = None
    ) -> None:
        self.reference, self.alpha = reference.take(slice(-_MOST_PERIODS, None)), alpha
        if len(reference) < FEWEST_PERIODS:
            raise InputError(
                f"The sketch has {len(reference)} periods, and a monitor needs {FEWEST_PERIODS}. "
                "Sketch a longer history, or shorter periods."
            )
        with serial_blas():
            largest, means = _read(self.reference)
        known = np.flatnonzero(~np.isnan(means).any(axis=0))
        scores = np.column_stack([np.log(largest), means[:, known]])
        centred = self._jittered(scores - scores.mean(axis=0), scores.std(axis=0), -1)
        trends = correlations_of(centred) * math.sqrt(len(scores))
        self._drifts = trends.max() > math.sqrt(2 * math.log(100 * len(trends)))
        kept = np.flatnonzero(trends[1:] < 1.5)
        kept = kept[:: -(-len(kept) // _MOST_MEANS) or 1]
        self._columns, scores = known[kept], scores[:, np.append(0, 1 + kept)]
        scores[:, 0] *= not self._drifts
        self._centre = scores.mean(axis=0)
        self._spread = scores.std(axis=0) + 1e-12 * np.abs(self._centre) + 1e-100
        self._spread[0] = max(self._spread[0], 0.1)
        self.feed, state = resumed or (Tally(), WatchState.empty(scores.shape[1]))
        self.watch = Watch(
            self._jittered(scores - self._centre, self._spread, -1), alpha, 0.5, state
        )
        if not resumed and self.watch.soonest() > _LONGEST_WAIT:
            raise InputError(
                f"The sketch's periods are too few, or drift too much: at alpha={alpha:g} a "
                f"monitor could take over {_LONGEST_WAIT} periods to see a plain change. Give it "
                "more of them, raise alpha, or use check on each period."
            )

    def _jittered(self, scores: Floats, spread: Floats, number: int) -> Floats:
        """A little noise breaks ties."""
        noise = generator(self.reference.seed, f"period {number}").standard_normal(scores.shape)
        return np.nan_to_num(scores / np.maximum(spread, 1e-100)) + 0.01 * noise

    def update(self, batch: Any, given: Options) -> None:
        like = self.reference
        arrival = Arrival.of(batch, "the batch", like, like.schema, given)
        self._add(arrival.summed(like, Driver(given)))

    def catch_up(self, store: Any, given: Options) -> None:
        """The last period may still be growing, and waits for a later one."""
        like, last = self.reference, self.feed.last
        arrival = Arrival.of(store, "x", like, like.schema, given)
        labels = arrival.periods.labels.tolist()
        if None in labels or (last is not None and last not in labels):
            lacks = (
                f"what by={like.by!r} names" if None in labels else "the period that was read last"
            )
            raise InputError(f"{arrival.inputs.sources[0].name} lacks {lacks}. Use update.")
        if last is None and like.kind == "date" and like.labels[-1] in labels:
            last = like.labels[-1]
        first = 0 if last is None else labels.index(last) + 1
        stop = len(labels) - (arrival.periods.counts[-1] != like.by)
        if first < stop:
            self._add(arrival.summed(like, Driver(given), slice(first, stop)))
            self.feed.last = labels[stop - 1]

    def _add(self, new: History) -> None:
        feed, state = self.feed, self.watch.state
        for period, count in enumerate(new.counts.tolist()):
            with serial_blas():
                largest, means = _read(self.reference.followed_by(new.take([period])))
            marks = feed.n_rows, feed.n_batches, feed.n_rows + count - 1, feed.n_batches
            pvalue = max(tail_pvalue(largest[-1], largest[:-1]), 1e-300)
            evidence = -math.log(2 * pvalue) - float(time_cost(state.n_blocks))
            state.evidence = max(state.evidence, evidence)
            far = largest[-1] > largest[:-1].max() if self._drifts else math.log(largest[-1])
            scores = np.append(far, means[-1, self._columns])
            block = self._jittered(scores[None] - self._centre, self._spread, state.n_blocks)
            self.watch.add(block, np.array([marks]))
            if state.alarm is None and evidence >= -math.log(self.alpha):
                state.alarm = Alarm(*marks[2:], *marks[:2])
            feed.n_rows += count
        feed.n_batches += 1


def period_monitor_record(watcher: PeriodWatcher) -> Record:
    _, attributes, arrays, _ = history_record(watcher.reference)
    watched, held = watcher.watch.state.stored()
    attributes["monitor"] = {"alpha": watcher.alpha, "feed": asdict(watcher.feed), **watched}
    return Record(PERIOD_MONITOR, attributes, arrays | held)


def period_monitor_from(record: Record) -> PeriodWatcher:
    held = record.attributes["monitor"]
    resumed = Tally(**held["feed"]), WatchState.restored(held, record.arrays)
    return PeriodWatcher(history_from(record), held["alpha"], resumed)
