"""The file of a sketch by periods. docs/formats.md describes it."""

from dataclasses import replace

import numpy as np

from dkt.channels.basis import Basis
from dkt.channels.tallies.channel import Tallies
from dkt.errors import InputError
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import Scaling
from dkt.questions.periods.building import setting_for
from dkt.questions.periods.history import History
from dkt.questions.periods.strata import PERIOD, STRATUM
from dkt.questions.sketches.formats import prefixed, schema_entries, schema_from, under
from dkt.store.container import Record
from dkt.summaries.grouping import BLOCK
from dkt.summaries.summary import Summary

PERIODS = "sketch by periods"

_FEW_SHORT = 0.1


def is_too_short_to_hide(history: History) -> bool:
    counts = history.parts["counts"] if history.parts.names else np.zeros(0)
    in_short_parts = counts[counts < BLOCK].sum() / history.counts.sum()
    return bool(max(np.mean(history.counts < BLOCK), in_short_parts) > _FEW_SHORT)


def concealed(history: History) -> History:
    """A stray period of a few rows keeps only its count. A sketch of such periods is refused."""
    if is_too_short_to_hide(history):
        raise InputError(
            f"This sketch has periods{', or strata within them,' * bool(history.given)} of under "
            f"{BLOCK} rows, whose sums give those rows away. Take "
            "longer periods; or, if whoever reads the file may see them, save with allow_rows=True."
        )
    tallies = history.basis.channel(Tallies)

    def hide(sums: Summary, name: str) -> Floats:
        own = sums[name] * (sums["counts"] >= BLOCK)[:, None]
        return tallies.blurred(own) if tallies and name == tallies.name else own

    sums = history.sums
    hidden = {name: hide(sums, name) for name in sums.names if name != "counts"}
    if (parts := history.parts).names:  # the same goes for a stratum within a period
        long, own = parts["counts"] >= BLOCK, {name: parts[name] for name in parts.names}
        own |= {name: hide(parts, name) for name in hidden.keys() & own}
        starts = parts[PERIOD].searchsorted(range(len(history)))
        hidden |= {name: np.add.reduceat(own[name], starts) for name in hidden.keys() & own}
        strata = {key: history.strata[key] for key in parts[STRATUM][long].tolist()}
        history = replace(history, parts=Summary.of(own), strata=strata)
    return replace(history, sums=Summary.of({"counts": history.counts, **hidden}))


def history_record(history: History) -> Record:
    schema, arrays = schema_entries(history.schema)
    attributes = {
        name: getattr(history, name) for name in ("by", "kind", "seed", "novelty", "labels")
    }
    attributes["levels"] = {name: [*own.items()] for name, own in history.levels.items()}
    if history.given:
        kept = {*history.parts[STRATUM].tolist()}
        attributes |= {
            "given": history.given,
            "strata": [s for s in history.strata.items() if s[0] in kept],
        }
    attributes |= {"schema": schema, "channels": [c.name for c in history.basis.channels]}
    parts = history.basis.stored() | {
        "space": history.basis.encoding.spaces[0].scaling._asdict(),
        "periods": {name: history.sums[name] for name in history.sums.names},
        "parts": {name: history.parts[name] for name in history.parts.names},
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
        tuple(held.get("given", ())),
        Summary.of(under("parts", arrays)),
        dict(held.get("strata", ())),
    )
