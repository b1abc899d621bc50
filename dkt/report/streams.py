"""What a sketch and a monitor say of themselves."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from dkt.data.choosing import listed
from dkt.run.streams.digests import Digest


@dataclass(frozen=True)
class Status:
    """Where a monitor stands. Rows and batches are counted from 0, from the first that it saw.

    Attributes
    ----------
    alarm : bool
        Whether the rows have differed from the reference. Once raised, it stays raised.
    pvalue : float
        The smallest ``alpha`` at which there would have been an alarm by now.
    n_rows, n_batches : int
        How many have been seen.
    alarm_row, alarm_batch : int or None
        Where the alarm was raised.
    change_row, change_batch : int or None
        Where the change is estimated to have begun.
    """

    alarm: bool
    pvalue: float
    alpha: float
    n_rows: int
    n_batches: int
    alarm_row: int | None = None
    alarm_batch: int | None = None
    change_row: int | None = None
    change_batch: int | None = None

    def __str__(self) -> str:
        evidence = f"(p = {self.pvalue:.3g}; alpha = {self.alpha:g})"
        if not self.alarm:
            return f"No alarm after {self.n_rows:,} rows {evidence}."
        return (
            f"Alarm at row {self.alarm_row:,}, in batch {self.alarm_batch:,} {evidence}.\n"
            f"The change began near row {self.change_row:,}, in batch {self.change_batch:,}. "
            f"{self.n_rows:,} rows have been seen."
        )

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2, allow_nan=False)


def sketch_facts(digest: Digest) -> dict[str, Any]:
    basis, schema = digest.basis, digest.schema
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


def describe_sketch(digest: Digest) -> str:
    facts = sketch_facts(digest)
    columns = listed(facts["columns"]) or f"{facts['width']:,} numeric columns"
    holds = "Its landmarks are real rows. " if facts["real_landmarks"] else ""
    if facts["too_small_to_hide_rows"]:
        holds += "Its sums could be solved for its rows, so saving it takes allow_rows=True."
    else:
        holds += (
            "A default save merges or blurs its sums to hide rows. That is no privacy guarantee."
        )
    return "\n".join(
        [
            f"Sketch of {facts['n_rows']:,} rows in {facts['n_runs']} runs: {columns}.",
            f"{facts['design']} at {len(facts['kernels'])} kernels; basis {facts['basis']}; "
            f"seed {facts['seed']}.",
            holds,
            *(f"Set aside: {name} ({reason})." for name, reason in facts["set_aside"].items()),
        ]
    )
