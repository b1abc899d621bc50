"""Saved references, and a monitor that watches new rows against one."""

import math
import os
from collections.abc import Mapping
from typing import Any

from dkt.data.choosing import listed
from dkt.errors import InputError
from dkt.kernels.scales import Scales
from dkt.report.fields import to_json
from dkt.report.result import Status
from dkt.run.options import check_choice, check_number, parse
from dkt.run.streams import formats
from dkt.run.streams.building import SketchOptions, build, extend, is_empty
from dkt.run.streams.digests import Digest
from dkt.run.streams.monitoring import FeedOptions, Watcher
from dkt.store.container import Place, holds_record

Path = str | os.PathLike[str]
Remote = Mapping[str, Any] | None


class Sketch:
    """A small summary of one sample, which `mmd_test` takes in place of it. See `sketch`.

    It never changes: ``+`` and `extended` make a new one.
    """

    def __init__(self, digest: Digest) -> None:
        self._digest = digest

    @property
    def n_rows(self) -> int:
        """The rows that it stands for."""
        return self._digest.bookmark.n_rows

    @property
    def scales(self) -> Scales:
        """What each column is divided by, in every test against it and in their effect sizes."""
        return self._digest.scales

    def __add__(self, other: "Sketch") -> "Sketch":
        """The sketch of these rows followed by the other's, which was made ``like`` this one."""
        if not isinstance(other, Sketch):
            raise InputError("Only a sketch adds to a sketch. Add dkt.sketch(rows, like=first).")
        return Sketch(self._digest + other._digest)

    def __radd__(self, other: Any) -> "Sketch":
        """Lets ``sum`` start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def extended(self, data: Any, **options: Any) -> "Sketch":
        """Add the rows that were appended to the input since it was sketched, reading only those.

        Rows of a Zarr store that look unwritten are left for a later call.

        Examples
        --------
        >>> import dkt, numpy as np
        >>> history = np.random.default_rng(0).normal(size=(3000, 2))
        >>> dkt.sketch(history[:2000], rng=0).extended(history).n_rows
        3000
        """
        return Sketch(extend(self._digest, data, parse(SketchOptions, options)))

    def save(self, path: Path, *, allow_rows: bool = False, storage_options: Remote = None) -> None:
        """Write it as Zarr, atomically. It replaces an earlier sketch there, and nothing else.

        Runs are merged until their sums are too few to solve for the rows. Below about 100,000
        values that is not enough, so the sums also get a little noise, which differs at each save.
        A sketch of under about 300 rows may be refused. With ``allow_rows`` the sums are saved
        exactly, and on a local disk only its owner can read them.
        """
        check_choice("allow_rows", allow_rows, (True, False))
        record = formats.sketch_record(self._digest, allow_rows=allow_rows)
        Place(path, storage_options).write(record, private=allow_rows)

    def to_json(self) -> str:
        """What it is a sketch of."""
        return to_json(self._facts())

    def _facts(self) -> dict[str, Any]:
        digest, basis, schema = self._digest, self._digest.basis, self._digest.schema
        return {
            "n_rows": digest.bookmark.n_rows,
            "n_used": int(digest.tally.counts.sum()),
            "n_runs": len(digest.tally.counts),
            "width": schema.width,
            "columns": [] if schema.container == "array" else [v.name for v in schema.variables],
            "set_aside": dict(schema.ignored),
            "design": repr(basis.design),
            "kernels": [[k.family.name, k.bandwidth] for k in basis.space.reported_kernels()],
            "real_landmarks": bool(basis.real_landmarks),
            "too_small_to_hide_rows": digest.tally.lengthened(basis.n_varying) is None,
            "basis": basis.identity,
            "seed": digest.seed,
        }

    def __repr__(self) -> str:
        facts = self._facts()
        columns = listed(facts["columns"]) or f"{facts['width']:,} numeric columns"
        holds = "Its landmarks are real rows. " if facts["real_landmarks"] else ""
        if facts["too_small_to_hide_rows"]:
            holds += "Its sums could be solved for its rows, so saving it takes allow_rows=True."
        else:
            holds += "A default save merges or blurs its sums to hide rows. "
            holds += "That is no privacy guarantee."
        return "\n".join(
            [
                f"Sketch of {facts['n_rows']:,} rows in {facts['n_runs']} runs: {columns}.",
                f"{facts['design']} at {len(facts['kernels'])} kernels; basis {facts['basis']}; "
                f"seed {facts['seed']}.",
                holds,
                *(f"Set aside: {name} ({reason})." for name, reason in facts["set_aside"].items()),
            ]
        )


def _is_saved(data: Any) -> bool:
    return holds_record(data.removeprefix("file://") if isinstance(data, str) else data)


def digest_or_rows(data: Any) -> Any:
    """The contents of a sketch, or of one saved at a local path. Any other input is as it was."""
    if isinstance(data, Sketch):
        return data._digest
    return _digest_of(data) if _is_saved(data) else data


def _digest_of(reference: Any, storage_options: Remote = None) -> Digest:
    if isinstance(reference, Sketch):
        return reference._digest
    if not isinstance(reference, str | os.PathLike):
        raise InputError(
            f"A sketch is needed here, not a {type(reference).__name__}. Make one with dkt.sketch."
        )
    return Place(reference, storage_options).read({formats.SKETCH: formats.sketch_from})


def sketch(data: Any, *, like: Sketch | Path | None = None, **options: Any) -> Sketch:
    """Summarise a sample in a few megabytes, so that no later test need read it again.

    Parameters
    ----------
    data : any input of `mmd_test`, or an iterator of them
        An iterator, such as a generator, may be of any length. Its first rows fix the scales.
    like : Sketch or path, optional
        An earlier sketch whose scales and landmarks to use, so that the two add and compare.
    real_landmarks : bool
        Whether the landmarks are rows of the data. By default they are made up.
    design, kernel, bandwidth, standardize, order, rng, checkpoint, progress
        As for `mmd_test`, with `Nystrom` or `Fourier` for the design.
    **options
        How to read the input, as for `mmd_test`. The sketch reads later inputs likewise.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> history, today = np.random.default_rng(0).normal(size=(2, 5000, 3))
    >>> reference = dkt.sketch(history, rng=0)
    >>> dkt.mmd_test(reference, today + 0.1, rng=0).verdict
    'difference'
    >>> (reference + dkt.sketch(today, like=reference)).n_rows
    10000
    """
    parsed = parse(SketchOptions, options)
    if isinstance(data, Sketch) or _is_saved(data):
        raise InputError("That is one of dkt's own files, and holds no rows. Use dkt.load.")
    earlier = None if like is None else _digest_of(like, parsed.storage_options)
    return Sketch(build(data, earlier, parsed))


class Monitor:
    """Watch an endless stream of rows, and raise an alarm once they differ from a reference.

    While nothing changes, the chance of ever raising an alarm is at most ``alpha``, however long
    it runs and however small the reference. That is proved for independent rows, and simulated
    for dependent ones: see docs/streams.md. Its memory and the cost of an update stay flat.

    Parameters
    ----------
    reference : Sketch or path
        New rows are compared with its latest 70,000 or so.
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
        self._watcher = Watcher(_digest_of(reference), float(alpha))
        self._saves: dict[str, str | None] = {}
        """For each address that it was read from or saved at, the save that it follows on."""

    @classmethod
    def _of(cls, watcher: Watcher, place: Place) -> "Monitor":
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
        place, digest = Place(state, storage_options), _digest_of(reference, storage_options)
        if place.is_vacant():
            new = cls(Sketch(digest), **({} if alpha is None else {"alpha": alpha}))
            return cls._of(new._watcher, place)
        watcher = place.read({formats.MONITOR: formats.monitor_from})
        if watcher.reference.basis.identity != digest.basis.identity:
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
        parsed = parse(FeedOptions, options)
        if not is_empty(batch):
            self._watcher.update(batch, parsed)
        return self.status

    def catch_up(self, store: Any, **options: Any) -> Status:
        """Take in, as one batch, the rows appended to a growing input since the last call.

        Rows of a Zarr store that look unwritten are taken only if a later call finds them so too.
        """
        self._watcher.catch_up(store, parse(FeedOptions, options))
        return self.status

    def save(self, path: Path, *, storage_options: Remote = None) -> None:
        """Write its state, with its reference, atomically. `load` or `resume` reads it back.

        It holds up to 8 real rows, which wait for a block to fill. On a local disk only its owner
        can read it. If another monitor has been saved there since this one was read or saved, the
        save is refused, as it would erase that one's rows and alarm.
        """
        place = Place(path, storage_options)
        known, place.generation = place.address in self._saves, self._saves.get(place.address)
        place.write(formats.monitor_record(self._watcher), private=True, update=known)
        self._saves[place.address] = place.generation

    def __repr__(self) -> str:
        return f"Monitor: {self.status}"
