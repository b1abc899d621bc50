"""The file of a sketch by periods. docs/formats.md describes it."""

from dkt.channels.basis import Basis
from dkt.kernels.scaling import Scaling
from dkt.questions.periods.building import setting_for
from dkt.questions.periods.history import History
from dkt.questions.periods.strata import STRATUM
from dkt.questions.sketches.formats import prefixed, schema_entries, schema_from, under
from dkt.store.container import Record
from dkt.summaries.summary import Summary

PERIODS = "sketch by periods"


def history_record(history: History) -> Record:
    schema, arrays = schema_entries(history.schema)
    plain = "by", "kind", "seed", "novelty", "labels", "hidden"
    attributes = {name: getattr(history, name) for name in plain}
    attributes["levels"] = {name: [*own.items()] for name, own in history.levels.items()}
    if history.given:
        kept = {*history.parts[STRATUM].tolist()}
        attributes |= {
            "given": history.given,
            "ranges": history.ranges,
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
        held.get("ranges", {}),
        held["hidden"],
    )
