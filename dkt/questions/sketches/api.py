"""Saved references: what users call."""

import os
from typing import Any

from dkt.errors import InputError, listed
from dkt.kernels.scales import Scales
from dkt.options import Options, check_choice, takes
from dkt.questions.sketches import formats
from dkt.questions.sketches.building import build, extend
from dkt.questions.sketches.reference import Reference
from dkt.questions.sketches.runs import concealed, lengthened, settled
from dkt.report.fields import to_json
from dkt.report.result import Remote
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
        return Sketch(extend(self._reference, data, Options.of("sketch", options)))

    def save(self, path: Path, *, allow_rows: bool = False, storage_options: Remote = None) -> None:
        """Write it as Zarr, atomically. It replaces an earlier sketch there, and nothing else.

        Runs are merged until their sums are too few to solve for the rows. Below about 100,000
        values that is not enough, so the sums also get a little noise, which differs at each save.
        A sketch of under about 300 rows may be refused. With ``allow_rows`` the sums are saved
        exactly, and on a local disk only its owner can read them.
        """
        check_choice("allow_rows", allow_rows, (True, False))
        own = self._reference
        runs = settled(own.runs) if allow_rows else concealed(own.runs, own.basis, own.n_varying)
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


def _is_saved(data: Any) -> bool:
    return holds_record(data.removeprefix("file://") if isinstance(data, str) else data)


def reference_or_rows(data: Any) -> Any:
    """The contents of a sketch, or of one saved at a local path. Any other input is as it was."""
    if isinstance(data, Sketch):
        return data._reference
    return reference_of(data) if _is_saved(data) else data


def require_rows(**inputs: Any) -> None:
    for name, data in inputs.items():
        if isinstance(reference_or_rows(data), Reference):
            raise InputError(
                f"{name} is a sketch, which holds no rows and stands for them only in locate "
                "and in mmd_test, whose result has an effect_size. Here, give the rows themselves."
            )


def reference_of(reference: Any, storage_options: Remote = None) -> Reference:
    if isinstance(reference, Sketch):
        return reference._reference
    if not isinstance(reference, str | os.PathLike):
        raise InputError(
            f"A sketch is needed here, not a {type(reference).__name__}. Make one with dkt.sketch."
        )
    return Place(reference, storage_options).read({formats.SKETCH: formats.sketch_from})


@takes("sketch")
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
    earlier = None if like is None else reference_of(like, parsed.storage_options)
    return Sketch(build(data, earlier, parsed))
