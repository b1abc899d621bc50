"""Have the rows of an endless stream begun to differ from a sketch?"""

import math
from typing import Any

from dkt.errors import InputError
from dkt.options import Options, check_number
from dkt.questions.periods.history import History
from dkt.questions.periods.watching import (
    PERIOD_MONITOR,
    PeriodWatcher,
    period_monitor_from,
    period_monitor_record,
)
from dkt.questions.sketches.api import Path, Sketch, as_sketch, contents_of
from dkt.questions.sketches.building import is_empty
from dkt.questions.watcher import MONITOR, Watcher, monitor_from, monitor_record
from dkt.report.result import Remote, Status
from dkt.store.container import Place

READERS: dict[str, Any] = {MONITOR: monitor_from, PERIOD_MONITOR: period_monitor_from}


class Monitor:
    """Watch an endless stream of rows, and raise an alarm once they differ from a reference.

    While nothing changes, the chance of ever raising an alarm is at most ``alpha``, however long
    it runs and however small the reference. That is proved for independent rows, and simulated
    for dependent ones: see docs/streams.md. Its memory and the cost of an update stay flat.

    Parameters
    ----------
    reference : Sketch or path
        New rows are compared with its latest 70,000 or so. If it is by periods, then new
        periods are compared with its periods, and each batch must hold whole ones.
    alpha : float

    Examples
    --------
    >>> import dkt, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> monitor = dkt.Monitor(dkt.sketch(rng.normal(size=(5000, 2)), rng=0))
    >>> for day in range(30):
    ...     status = monitor.update(rng.normal(size=(200, 2)) + (day >= 20))
    >>> status.alarm, status.alarm_batch
    (True, 20)
    """

    def __init__(self, reference: Sketch | Path, *, alpha: float = 0.01) -> None:
        check_number("alpha", alpha, 0, 1)
        known = contents_of(reference)
        if not isinstance(known, History) and known.strata:
            raise InputError(
                "A monitor takes no sketch by strata alone. Make it with by too, as in by='date'."
            )
        self._watcher: Watcher | PeriodWatcher = (
            PeriodWatcher(known, float(alpha))
            if isinstance(known, History)
            else Watcher(known, float(alpha))
        )
        self._saves: dict[str, str | None] = {}
        """For each address that it was read from or saved at, the save that it follows on."""

    @classmethod
    def _of(cls, watcher: Watcher | PeriodWatcher, place: Place) -> "Monitor":
        monitor = cls.__new__(cls)
        monitor._watcher, monitor._saves = watcher, {place.address: place.generation}
        return monitor

    @classmethod
    def resume(
        cls,
        state: Path,
        reference: Sketch | Path,
        *,
        alpha: float | None = None,
        storage_options: Remote = None,
    ) -> "Monitor":
        """The monitor saved at ``state``, or a new one if nothing is there yet.

        A saved monitor keeps the reference as it was at its start, even if that has since grown.
        """
        place, known = Place(state, storage_options), contents_of(reference, storage_options)
        if place.is_vacant():
            new = cls(as_sketch(known), **({} if alpha is None else {"alpha": alpha}))
            return cls._of(new._watcher, place)
        watcher: Any = place.read(READERS)
        if watcher.reference.identity != known.identity:
            cause = "another reference"
        elif alpha is not None and alpha != watcher.alpha:
            cause = f"alpha={watcher.alpha:g}"
        else:
            return cls._of(watcher, place)
        raise InputError(
            f"The monitor saved at {place.name} has {cause}. To start afresh, delete it or give "
            "another path."
        )

    @property
    def status(self) -> Status:
        feed, state = self._watcher.feed, self._watcher.watch.state
        return Status(
            state.alarm is not None,
            max(math.exp(-state.evidence), 1e-300),
            self._watcher.alpha,
            feed.n_rows,
            feed.n_batches,
            *(state.alarm or ()),
        )

    def update(self, batch: Any, **options: Any) -> Status:
        """Take in the next rows: any input of `mmd_test`, with its options for reading."""
        parsed = Options.of("monitor", options)
        if not is_empty(batch):
            self._watcher.update(batch, parsed)
        return self.status

    def catch_up(self, store: Any, **options: Any) -> Status:
        """Take in, as one batch, the rows appended to a growing input since the last call.

        Rows of a Zarr store that look unwritten are taken only if a later call finds them so too.
        """
        self._watcher.catch_up(store, Options.of("monitor", options))
        return self.status

    def save(self, path: Path, *, storage_options: Remote = None) -> None:
        """Write its state, with its reference, atomically. `load` or `resume` reads it back.

        It holds up to 8 real rows, which wait for a block to fill. On a local disk only its owner
        can read it. If another monitor has been saved there since this one was read or saved, the
        save is refused, as it would erase that one's rows and alarm.
        """
        place = Place(path, storage_options)
        known, place.generation = place.address in self._saves, self._saves.get(place.address)
        own = self._watcher
        record = monitor_record(own) if isinstance(own, Watcher) else period_monitor_record(own)
        place.write(record, private=True, update=known)
        self._saves[place.address] = place.generation

    def __repr__(self) -> str:
        return f"Monitor: {self.status}"
