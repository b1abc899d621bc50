"""Saved references: what users call."""

import os
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from dkt.data.tables import is_table
from dkt.errors import InputError, listed
from dkt.kernels.scales import Scales
from dkt.options import Options, check_choice, check_number, items_of, takes
from dkt.questions.periods import building, hiding
from dkt.questions.periods import formats as periods
from dkt.questions.periods.history import History
from dkt.questions.periods.wording import outgrown
from dkt.questions.sketches import formats
from dkt.questions.sketches.building import FIXED_BY_THE_PILOT, build, extend
from dkt.questions.sketches.reference import Reference
from dkt.questions.sketches.runs import concealed, lengthened, settled
from dkt.report.fields import to_json
from dkt.report.result import Remote
from dkt.report.text import printable, remarks
from dkt.store.container import Place, holds_record

Path = str | os.PathLike[str]


class Sketch:
    """A small summary of one sample, which `mmd_test` takes in place of it. See `sketch`.

    It never changes: ``+`` and `extended` make a new one.
    """

    def __init__(self, reference: Reference) -> None:
        self._reference = reference

    @property
    def n_rows(self) -> int:
        """The rows that it stands for."""
        return self._reference.bookmark.n_rows

    @property
    def scales(self) -> Scales:
        """What each column is divided by, in every test against it and in their effect sizes."""
        return self._reference.scales

    def __add__(self, other: "Sketch") -> "Sketch":
        """The sketch of these rows followed by the other's, which was made ``like`` this one."""
        if not isinstance(other, Sketch):
            raise InputError("Only a sketch adds to a sketch. Add dkt.sketch(rows, like=first).")
        return Sketch(self._reference + other._reference)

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
        parsed = Options.of("sketch", options)
        parsed.refuse(["by"], "a sketch that was made without it")
        return Sketch(extend(self._reference, data, parsed))

    def last(self, count: int) -> "Sketch":
        """Keep only the latest periods of a sketch that was made with ``by``."""
        raise InputError("This sketch has no periods to drop. Make it with by, such as by='date'.")

    def save(self, path: Path, *, allow_rows: bool = False, storage_options: Remote = None) -> None:
        """Write it as Zarr, atomically. It replaces an earlier sketch there, and nothing else.

        Runs are merged until their sums are too few to solve for the rows. Below about 100,000
        values that is not enough, so the sums also get a little noise, which differs at each save.
        A sketch of under about 300 rows may be refused. With ``allow_rows`` the sums are saved
        exactly, and on a local disk only its owner can read them.
        """
        check_choice("allow_rows", allow_rows, (True, False))
        own = self._reference
        if own.strata:
            strata = own.strata if allow_rows else own.strata.concealed(own.basis, own.n_varying)
            if strata is None:
                raise InputError(
                    "This sketch's strata have so few rows that its file could give them away. "
                    "Sketch more rows or fewer strata; or, if whoever reads the file may see "
                    "them, save with allow_rows=True."
                )
            own = own.with_strata(strata)
        if own.strata:
            runs: Any = own.runs
        else:
            runs = (
                settled(own.runs) if allow_rows else concealed(own.runs, own.basis, own.n_varying)
            )
        if runs is None:
            raise InputError(
                f"This sketch sums only {own.runs['counts'].sum():,} rows, so its file could be "
                "solved for them and give them away. Sketch 500 rows or more; or, if whoever "
                "reads the file may see them, save with allow_rows=True."
            )
        Place(path, storage_options).write(formats.sketch_record(own, runs), private=allow_rows)

    def to_json(self) -> str:
        """What it is a sketch of."""
        return to_json(self._facts())

    def _facts(self) -> dict[str, Any]:
        own, schema = self._reference, self._reference.schema
        return {
            "n_rows": own.bookmark.n_rows,
            "n_used": int(own.runs["counts"].sum()),
            "n_runs": len(own.runs["counts"]),
            **({"given": list(own.strata.given)} if own.strata else {}),
            "width": schema.width,
            "columns": [] if schema.container == "array" else [v.name for v in schema.variables],
            "set_aside": dict(schema.ignored),
            "design": repr(own.basis.setting.design),
            "channels": [channel.name for channel in own.basis.channels],
            "kernels": [[k.family.name, k.bandwidth] for k in own.space.reported_kernels()],
            "real_landmarks": own.real_landmarks,
            "too_small_to_hide_rows": lengthened(own.runs, own.n_varying) is None,
            "basis": own.identity,
            "seed": own.seed,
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


class PeriodSketch(Sketch):
    """A sketch with sums for each period, which `check`, `scan` and `Monitor` take."""

    def __init__(self, history: History) -> None:
        self._history = history

    @property
    def _reference(self) -> Reference:  # type: ignore[override]
        raise InputError(
            "This is a sketch by periods, which check, scan and Monitor take. To test against its "
            "rows as one sample, or to add it to such a sketch, make it without by."
        )

    @property
    def n_rows(self) -> int:
        return int(self._history.counts.sum())

    @property
    def periods(self) -> NDArray[Any]:
        """Their labels, in order: dates, numbers or text."""
        return self._history.coordinate()

    def __add__(self, other: Sketch) -> "PeriodSketch":
        """With the other's periods too. It was made ``like`` this one, and shares none with it."""
        if not isinstance(other, PeriodSketch):
            raise InputError("Only a sketch by periods adds. Add dkt.sketch(rows, like=first).")
        return PeriodSketch(self._history + other._history)

    def last(self, count: int) -> "PeriodSketch":
        """Keep only the latest periods."""
        count = check_number("count", count, 0, whole=True)
        return PeriodSketch(self._history.take(slice(-count, None)))

    def extended(self, data: Any, **options: Any) -> "PeriodSketch":
        """Add the periods of an input that it lacks, and sum again any that have grown."""
        return PeriodSketch(building.extended(self._history, data, _later(options)))

    def save(self, path: Path, *, allow_rows: bool = False, storage_options: Remote = None) -> None:
        """Write it as Zarr, atomically. It replaces an earlier sketch by periods, and nothing else.

        Sums of under 8 values are left out, and the rest are rounded to what one row adds. With
        ``allow_rows`` they are saved exactly, as a sketch of such short periods must be, and on a
        local disk only its owner can read them.
        """
        check_choice("allow_rows", allow_rows, (True, False))
        record = periods.history_record(
            self._history if allow_rows else hiding.concealed(self._history)
        )
        Place(path, storage_options).write(record, private=allow_rows)

    def _facts(self) -> dict[str, Any]:
        own, schema = self._history, self._history.schema
        return {
            "n_rows": self.n_rows,
            "by": own.by,
            "given": list(own.given),
            "n_periods": len(own),
            "first": own.name(0),
            "last": own.name(-1),
            "width": schema.width,
            "columns": [] if schema.container == "array" else schema.columns,
            "set_aside": dict(schema.ignored),
            "too_small_to_hide_rows": hiding.is_too_short_to_hide(own),
            "notes": outgrown(own),
            "basis": own.identity,
            "seed": own.seed,
        }

    def __repr__(self) -> str:
        facts, own = self._facts(), self._history
        columns = listed(facts["columns"]) or f"{facts['width']:,} numeric columns"
        short = ["Its periods are so short that saving it takes allow_rows=True."]
        lines = [
            f"Sketch of {self.n_rows:,} rows in {len(own):,} period{'s' * (len(own) > 1)}, "
            f"{own.span()}: {columns}.",
            *remarks(
                facts["set_aside"].items(), facts["notes"] + short * facts["too_small_to_hide_rows"]
            ),
        ]
        return "\n".join(map(printable, lines))


def _later(options: dict[str, Any]) -> Options:
    parsed = Options.of("sketch", options)
    parsed.refuse((*FIXED_BY_THE_PILOT, "order"), "a sketch by periods, which has no kernel")
    return parsed


def as_sketch(contents: Reference | History) -> Sketch:
    return PeriodSketch(contents) if isinstance(contents, History) else Sketch(contents)


def _is_saved(data: Any) -> bool:
    return holds_record(data.removeprefix("file://") if isinstance(data, str) else data)


def reference_or_rows(data: Any) -> Any:
    """The contents of a sketch, or of one saved at a local path. Any other input is as it was."""
    if isinstance(data, Sketch):
        return data._reference
    return reference_of(data) if _is_saved(data) else data


def require_rows(**inputs: Any) -> None:
    for name, data in inputs.items():
        if isinstance(data, Sketch) or (_is_saved(data) and contents_of(data)):
            raise InputError(
                f"{name} is a sketch, which holds no rows and stands for them only in locate "
                "and in mmd_test, whose result has an effect_size. Here, give the rows themselves."
            )


def reference_of(reference: Any, storage_options: Remote = None) -> Reference:
    return as_sketch(contents_of(reference, storage_options))._reference


def history_of(reference: Any, storage_options: Remote = None) -> History:
    if not isinstance(contents := contents_of(reference, storage_options), History):
        raise InputError(
            "This sketch has no periods. Make it with by, as in dkt.sketch(history, by='date'); "
            "or use mmd_test, to ask whether the rows differ from it at all."
        )
    return contents


def history_or_rows(data: Any, storage_options: Remote = None) -> Any:
    """The contents of a sketch, or of one saved at a local path. Any other input is as it was."""
    is_sketch = isinstance(data, Sketch) or _is_saved(data)
    return history_of(data, storage_options) if is_sketch else data


def contents_of(reference: Any, storage_options: Remote = None) -> Reference | History:
    if isinstance(reference, Sketch):
        return reference._history if isinstance(reference, PeriodSketch) else reference._reference
    if not isinstance(reference, str | os.PathLike):
        raise InputError(
            f"A sketch is needed here, not a {type(reference).__name__}. Make one with dkt.sketch."
        )
    readers: Any = {formats.SKETCH: formats.sketch_from, periods.PERIODS: periods.history_from}
    return Place(reference, storage_options).read(readers)


@takes("sketch")
def sketch(data: Any, *, like: Sketch | Path | None = None, **options: Any) -> Sketch:
    """Summarise a sample in a few megabytes, so that no later test need read it again.

    Parameters
    ----------
    data : any input of `mmd_test`, or an iterator of them
        An iterator, such as a generator, may be of any length. Its first rows fix the scales.
    by : str, int or array, optional
        Keep sums for each period, for `check` and `scan`. It is a column or coordinate, a part of
        a date such as "time.year", a length of time such as "1D", "file", a number of rows, or a
        label for each row.
    given : name, or a list of them, optional
        Compare later rows like with like: columns, or parts of a date such as "time.weekday".
    like : Sketch or path, optional
        An earlier sketch whose scales and landmarks to use, so that the two add and compare.
    real_landmarks : bool
        Whether the landmarks are rows of the data. By default they are made up.
    design, kernel, bandwidth, standardize, order, rng, checkpoint, progress
        As for `mmd_test`, with `Hybrid`, `Nystrom` or `Fourier` for the design.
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
    parsed = Options.of("sketch", options)
    if isinstance(data, Sketch) or _is_saved(data):
        raise InputError("That is one of dkt's own files, and holds no rows. Use dkt.load.")
    if len(parsed.covariates) < len(items_of(parsed.given)):
        raise InputError(
            "A sketch finds what is given in later rows by its name. Make it a column or "
            "coordinate, and give that name."
        )
    earlier = None if like is None else contents_of(like, parsed.storage_options)
    if isinstance(earlier, History) or parsed.by is not None:
        if isinstance(data, Iterator) and not is_table(data):
            raise InputError(
                "by does not go with an iterator. Sketch a first stretch of periods, and add each "
                "later one with dkt.sketch(rows, like=first)."
            )
        if like is None:
            return PeriodSketch(building.first_history(data, _later(options)).history)
        earlier = history_of(like if earlier is None else as_sketch(earlier))
        return PeriodSketch(building.later_history(data, earlier, _later(options)))
    return Sketch(build(data, earlier, parsed))
