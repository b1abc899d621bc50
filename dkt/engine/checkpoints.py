"""Save a pass's sum as it goes, so that a killed call can go on from where it was."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from dkt.channels.base import Features
from dkt.channels.basis import CHANNELS
from dkt.channels.totals import Totals
from dkt.data.stamps import is_vouched_for, storage_stamp
from dkt.engine.fingerprints import differing, option_marks, work_marks
from dkt.engine.layout import seed_from
from dkt.errors import InputError
from dkt.execute import execute, threads_for
from dkt.execute.work import Call, Work
from dkt.kernels.distances import Floats
from dkt.options import Options, is_name, items_of
from dkt.store import migrations
from dkt.store.container import Place, Record
from dkt.summaries.summary import Summary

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


class Rules(NamedTuple):
    """What the release that began a checkpoint would do, and so what any other must."""

    hybrid: bool = True
    """Whether design="auto" may be Hybrid."""
    channels: Sequence[str] = (*CHANNELS, Totals.name)
    older: bool = False
    """Whether rows are read, and the basis fitted, as in versions 1 and 2 of the format."""
    halves: bool = False
    """Whether HSIC takes differences between two halves wherever the rows show any order."""


class Progress(NamedTuple):
    """How far one pass has come."""

    marks: dict[str, Any]
    done: int = 0
    """The number of its first calls that are in the summary."""
    summary: Summary = Summary()


def _waves(
    calls: Sequence[Call], first: int, count: int, threads: Callable[[], int]
) -> Iterator[Sequence[Call]]:
    """Consecutive calls from ``first`` on, as many at a time as read one in ``count`` rows.

    They are made up to whole rounds of the threads that there are by then, so that none idles.
    """
    sizes = [sum(r.stop - r.start for part in call.reads for r in part) for call in calls]
    ends, most = [0, *accumulate(sizes)], 1.02 * sum(sizes) / count
    while first < len(calls):
        length = max(bisect_right(ends, ends[first] + most) - 1 - first, 1)
        length += -length % threads()
        yield calls[first : first + length]
        first += length


def _given(total: Summary, _: Any) -> Summary:
    return total


class Checkpoint:
    """Of one call. Each pass that it runs has its own entry in the file."""

    def __init__(self, options: Options, inputs: Sequence[Any]) -> None:
        inputs = (*inputs, None if isinstance(options.groups, str) else options.groups)
        beside = (*items_of(options.given), *items_of(options.sample_weight))
        inputs = (*inputs, *(item for item in beside if not is_name(item)))
        self._place = Place(options.checkpoint, options.storage_options)
        files = [storage_stamp(data, options.storage_options, self._place.path) for data in inputs]
        self.vouched = all(is_vouched_for(d) for d in inputs if d is not None and not callable(d))
        """Whether the files' stamps would show any change in the rows."""
        new = {"seed": seed_from(options.rng), "options": option_marks(options), "files": files}
        self._record = Record(KIND, new | {"rules": Rules()._asdict(), "passes": []}, {})
        if not self._place.is_vacant():
            self._record = self._place.read({KIND: migrations.checkpoint})
        held = self._record.attributes
        self.seed: int = held["seed"]
        self.rules, self._passes = Rules(**held["rules"]), list[Progress]()
        if names := differing(held["options"], option_marks(options)):
            raise self._refusal(f"other options ({', '.join(names)})")
        if options.rng is not None and new["seed"] != self.seed:
            raise self._refusal(f"another seed (rng={self.seed})")
        if held["files"] != files:
            raise self._refusal("other data, or files that have been written to since")

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"The checkpoint at {self._place.name} is from {reason}. Repeat the call that made "
            "it; or, to start afresh, delete it or give another path."
        )

    def _save(self) -> None:
        passes, arrays = [], dict[str, Floats]()
        for number, (marks, done, summary) in enumerate(self._passes):
            index, own = summary.stored()
            passes.append({"marks": marks, "done": done, "summary": index})
            arrays |= {f"{number}_{dtype}": values for dtype, values in own.items()}
        record = Record(KIND, self._record.attributes | {"passes": passes}, arrays)
        self._place.write(record, private=True)  # a summary may hold rows

    def _resume(
        self, marks: dict[str, Any], features: Mapping[str, Features], slots: Sequence[int]
    ) -> None:
        number, entries = len(self._passes), self._record.attributes["passes"]
        if number >= len(entries):
            self._passes.append(Progress(marks))
            self._save()  # finds a bad path before the work
            return
        entry, prefix = entries[number], f"{number}_"
        if names := differing(entry["marks"], marks):
            raise self._refusal(_REASONS[names[0]])
        arrays = {
            k.removeprefix(prefix): v
            for k, v in self._record.arrays.items()
            if k.startswith(prefix)
        }
        summary = migrations.by_channel(Summary.restored(entry["summary"], arrays), features, slots)
        self._passes.append(Progress(marks, entry["done"], summary))

    def run(
        self,
        work: Work,
        fingerprint: Iterable[Floats] = (),
        features: Mapping[str, Features] = {},
        slots: Sequence[int] = (),
        *,
        waves: int = WAVES,
        progress: bool = False,
        light: bool = True,
    ) -> Any:
        """Like `execute`. The work sums ``features`` over streams with so many groups each."""
        from tqdm.auto import tqdm

        self._resume(work_marks(work, fingerprint), features, slots)
        marks, done, total = self._passes[-1]
        with tqdm(initial=done, total=len(work.calls), desc=work.name, disable=not progress) as bar:
            for wave in _waves(work.calls, done, waves, partial(threads_for, work, light=light)):
                total += execute(work._replace(calls=wave, finish=None), light=light)
                self._passes[-1] = Progress(marks, done := done + len(wave), total)
                self._save()
                bar.update(len(wave))
        if work.finish is None:
            return total
        return execute(Work(work.name, [Call(_given, total, ())], (), work.finish), light=light)
