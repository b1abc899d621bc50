"""An executor that saves its sum as it goes, so that a killed pass can go on from where it was."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from dkt.data.stamps import is_vouched_for, storage_stamp
from dkt.errors import InputError
from dkt.run.execute import Executor, execute
from dkt.run.fingerprints import differing, option_marks, work_marks
from dkt.run.options import seed_from
from dkt.run.tasks import Call, Work
from dkt.store.container import Place, Record
from dkt.summaries.packing import pack, unpack

KIND = "checkpoint"
WAVES = 32
"""A pass is saved about so many times, and a kill loses the rows of one wave."""

_REASONS = {
    "test": "another test",
    "shapes": "inputs of other shapes",
    "variables": "other variables",
    "values": "other values",
    "chunks": "inputs in other chunks",
    "pilot": "other values, or another score or model",
}

Parsed = TypeVar("Parsed")


class Progress(NamedTuple):
    """How far one pass has come."""

    marks: dict[str, Any]
    done: int = 0
    """The number of its first calls that are in the summary."""
    summary: Any = None


class Saved(NamedTuple):
    seed: int
    options: dict[str, str]
    files: list[str]
    passes: list[Progress]
    hybrid: bool = True
    """Whether design="auto" may be Hybrid. In version 1 it was always Nystrom."""

    def to_record(self) -> Record:
        summaries, arrays = pack([progress.summary for progress in self.passes])
        passes = [{"marks": progress.marks, "done": progress.done} for progress in self.passes]
        return Record(KIND, self._asdict() | {"passes": passes, "summaries": summaries}, arrays)

    @classmethod
    def from_record(cls, record: Record) -> "Saved":
        held = record.attributes
        pairs = zip(held["passes"], unpack(held["summaries"], record.arrays), strict=True)
        passes = [Progress(entry["marks"], entry["done"], summary) for entry, summary in pairs]
        hybrid = record.version != 1 and held["hybrid"]
        return cls(held["seed"], held["options"], held["files"], passes, hybrid)


def _waves(calls: Sequence[Call], first: int, count: int) -> Iterator[Sequence[Call]]:
    """Consecutive calls from ``first`` on, as many at a time as read one in ``count`` rows."""
    sizes = [sum(r.stop - r.start for part in call.reads for r in part) for call in calls]
    most, rows = 1.02 * sum(sizes) / count, 0
    for index in range(first, len(calls)):
        if rows and rows + sizes[index] > most:
            yield calls[first:index]
            first, rows = index, 0
        rows += sizes[index]
    if first < len(calls):
        yield calls[first:]


class Checkpoint:
    """The `Executor` of one call. Each pass that it is handed has its own entry in the file."""

    def __init__(self, options: Any, inputs: Sequence[Any]) -> None:
        self._place = Place(options.checkpoint, options.storage_options)
        files = [storage_stamp(data, options.storage_options, self._place.path) for data in inputs]
        self._saved = Saved(seed_from(options.rng), option_marks(options), files, [])
        self._begun = 0
        stored = (data for data in inputs if data is not None and not callable(data))
        self._vouched = all(map(is_vouched_for, stored))
        if not self._place.is_vacant():
            new, self._saved = self._saved, self._place.read({KIND: Saved.from_record})
            if names := differing(self._saved.options, new.options):
                raise self._refusal(f"other options ({', '.join(names)})")
            if options.rng is not None and new.seed != self.seed:
                raise self._refusal(f"another seed (rng={self.seed})")
            if new.files != self._saved.files:
                raise self._refusal("other data, or files that have been written to since")

    @property
    def seed(self) -> int:
        return self._saved.seed

    @property
    def hybrid(self) -> bool:
        return self._saved.hybrid

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"The checkpoint at {self._place.name} is from {reason}. Repeat the call that made "
            "it; or, to start afresh, delete it or give another path."
        )

    def _save(self) -> None:
        self._place.write(self._saved.to_record(), private=True)  # a summary may hold rows

    def __call__(self, work: Work, *, progress: bool = False, light: bool = False) -> Any:
        from tqdm.auto import tqdm

        is_pilot = work.name == "pilot"
        if is_pilot and not self._vouched:  # reading it again is what shows a change in the data
            return execute(work, light=light)
        index, passes, marks = self._begun, self._saved.passes, work_marks(work)
        self._begun += 1
        if index == len(passes):
            passes.append(Progress(marks))
            self._save()  # finds a bad path before the work
        elif names := differing(passes[index].marks, marks):
            raise self._refusal(_REASONS[names[0]])
        marks, done, total = passes[index]
        count = len(work.calls)
        with tqdm(initial=done, total=count, desc=work.name, disable=not progress) as bar:
            for wave in _waves(work.calls, done, 1 if is_pilot else WAVES):
                part = execute(work._replace(calls=wave), light=light)
                done, total = done + len(wave), total + part if done else part
                passes[index] = Progress(marks, done, total)
                self._save()
                bar.update(len(wave))
        return total


def resumable(options: Parsed, *inputs: Any) -> tuple[Parsed, Executor]:
    """The options and the executor for a call, given its inputs as the user gave them.

    With a ``checkpoint`` among the options, they come back with the seed that it records.
    """
    given: Any = options
    if given.checkpoint is None:
        return options, execute
    run = Checkpoint(given, (*inputs, None if isinstance(given.groups, str) else given.groups))
    return replace(given, rng=run.seed), run
