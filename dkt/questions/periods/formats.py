"""The file of a sketch by periods. docs/formats.md describes it."""

from dataclasses import replace

import numpy as np

from dkt.channels.basis import Basis
from dkt.errors import InputError
from dkt.kernels.scaling import Scaling
from dkt.questions.periods.building import setting_for
from dkt.questions.periods.history import History
from dkt.questions.sketches.formats import prefixed, schema_entries, schema_from, under
from dkt.store.container import Record
from dkt.summaries.grouping import BLOCK
from dkt.summaries.summary import Summary

PERIODS = "sketch by periods"

_FEW_SHORT = 0.1


def is_too_short_to_hide(history: History) -> bool:
    return bool(np.mean(history.counts < BLOCK) > _FEW_SHORT)


def concealed(history: History) -> History:
    """A stray period of a few rows keeps only its count. A sketch of such periods is refused."""
    if is_too_short_to_hide(history):
        raise InputError(
            f"This sketch has periods of under {BLOCK} rows, whose sums give those rows away. Take "
            "longer periods; or, if whoever reads the file may see them, save with allow_rows=True."
        )
    sums, long = history.sums, history.counts[:, None] >= BLOCK
    hidden = {name: sums[name] * long for name in sums.names if name != "counts"}
    return replace(history, sums=Summary.of({"counts": history.counts, **hidden}))


def history_record(history: History) -> Record:
    schema, arrays = schema_entries(history.schema)
    attributes = {
        name: getattr(history, name) for name in ("by", "kind", "seed", "novelty", "labels")
    }
    attributes["levels"] = {name: [*own.items()] for name, own in history.levels.items()}
    attributes |= {"schema": schema, "channels": [c.name for c in history.basis.channels]}
    parts = history.basis.stored() | {
        "space": history.basis.encoding.spaces[0].scaling._asdict(),
        "periods": {name: history.sums[name] for name in history.sums.names},
    }
    for prefix, own in parts.items():
        arrays |= prefixed(prefix, own)
    return Record(PERIODS, attributes, arrays)


def history_from(record: Record) -> History:
    held, arrays = record.attributes, record.arrays
    schema, scaling = schema_from(held["schema"], arrays), Scaling(**under("space", arrays))
    if {values.shape for values in scaling[:4]} != {(schema.width,)}:  # compiled code trusts them
        raise ValueError(f"its space is not for {schema.width} columns")
    basis = Basis.restored(
        setting_for(scaling, schema.variables), {n: under(n, arrays) for n in held["channels"]}
    )
    levels = {name: dict(pairs) for name, pairs in held["levels"].items()}
    labels, sums = tuple(held["labels"]), Summary.of(under("periods", arrays))
    return History(
        schema,
        basis,
        held["by"],
        held["kind"],
        held["seed"],
        levels,
        tuple(held["novelty"]),
        labels,
        sums,
    )
