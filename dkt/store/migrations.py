"""Bring what earlier releases saved to today's formats. No other module knows an older one.

`dkt.store.pickles` turns what they pickled into records of version 1, which then come here.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.channels.base import Features
from dkt.channels.routines import Routines
from dkt.store.container import Record
from dkt.summaries.summary import Patch, Summary

_SKETCH_ARRAYS = {
    **{name: f"landmarks.{name}" for name in ("points", "whitening", "views")},
    **{name: f"runs.{name}" for name in ("counts", "noisy_counts")},
    "sums": "runs.landmarks",
    "waves": "runs.effect",
    "wave_counts": "runs.effect_counts",
}
_SKETCH_PREFIXES = {"scaling": "space", "stated": "effect_space", "axes": "coordinates"}
_CHANNELS = ["landmarks", "products", "close_pairs", "powers", "stein_powers", "crossed"]
_UNSORTED = "unsorted"


def sketch(record: Record) -> Record:
    """A sketch, or the part of a monitor that is one. Version 1 had landmarks alone."""
    if record.version != 1:
        return record
    held, old, arrays = record.attributes, record.arrays, {}
    for name, values in old.items():
        prefix, _, rest = name.partition("_")
        moved = f"{_SKETCH_PREFIXES[prefix]}.{rest}" if prefix in _SKETCH_PREFIXES else name
        arrays[_SKETCH_ARRAYS.get(name, moved)] = values
    arrays["landmarks.spread"] = np.stack(
        [old[f"spread_{n}"] for n in ("trace", "frobenius", "largest")]
    )
    attributes = {
        "schema": held["schema"] | {"row_dims": None},
        "channels": ["landmarks"],
        "space": {"kernels": held["kernels"], "unit": held["unit"]},
        "effect_space": {"kernels": [held["stated_kernel"]], "unit": held["stated_unit"]},
    }
    return Record(record.kind, held | attributes, arrays)


def _tree(node: Any, left: dict[str, NDArray[Any]]) -> Any:
    """Checkpoints 1 and 2 hold a tree, whose arrays lie end to end in one for each dtype."""
    match node:
        case {"array": [dtype, shape]}:
            values, left[dtype] = np.split(left[dtype], [prod(shape)])
            return values.reshape(shape)
        case {"mapping": pairs}:
            return {_tree(key, left): _tree(item, left) for key, item in pairs}
        case {"tuple": items}:
            return tuple(_tree(item, left) for item in items)
        case {"summary": [kind, values]}:
            names = {
                "Parts": ["arrays"],
                "GroupSums": ["groups", "counts", "sums"],
                "OrderSums": ["runs", "strip_moments", "span_moments"],
                "PairSums": ["blocks", "own", "squares", "order"],
            }
            return [kind, *(_tree(values[name], left) for name in names[kind])]
    return node


def _by_group(groups: NDArray[np.int64], **arrays: NDArray[Any]) -> Iterator[Summary]:
    for index, group in enumerate(groups):
        yield Summary.of(
            {name: values[index : index + 1] for name, values in arrays.items()}, group
        )


def _patches(old: Any, key: Any = None) -> Iterator[Summary]:
    """The parts of one summary. ``key`` is that under which it stood in another."""
    match key, old:
        case _, ["Parts", parts]:
            for own, part in parts.items():
                yield from _patches(part, own)
        case "runs", ["GroupSums", groups, counts, sums]:
            yield from _by_group(groups, counts=counts, landmarks=sums)
        case "waves", ["GroupSums", groups, counts, sums]:
            yield from _by_group(groups, effect=np.column_stack([sums, counts]))
        case "blocks", ["GroupSums", groups, _, sums] if len(groups):
            yield Summary.of({"blocks": sums}, groups[0])
        case "sums" | None, ["GroupSums", groups, counts, sums]:
            yield from _by_group(groups, counts=counts, **{_UNSORTED: sums})
        case _, ["PairSums", blocks, own, squares, order]:
            yield from (Summary.of({"between": a}, 0, *at[:2]) for at, a in blocks.items())
            yield from (Summary.of({"own": a}, 0, at[0]) for at, a in own.items())
            yield Summary.of({"squares": squares} if blocks else {})
            names = ("order runs", "order strips", "order spans")
            yield Summary.of(dict(zip(names, order[1:], strict=True)) if order else {})
        case "items", _:
            yield Summary.of({"items": old})
        case int(run), _:
            yield Summary.of({"coresets": old}, run)
        case (source, row), _:
            yield Summary.of({f"rows {source}": old}, row)
        case (band, kind, sample, group), _ if np.size(old):
            yield Summary.of({f"{_UNSORTED} {sample} {band} {kind}": np.asarray(old)[None]}, group)


def checkpoint(record: Record) -> Record:
    """What cannot be told from the file alone is left for `by_channel`."""
    if record.version not in (1, 2):
        rules = {"halves": True} | record.attributes["rules"]
        return record._replace(attributes=record.attributes | {"rules": rules})
    held, passes, arrays = record.attributes, [], dict[str, NDArray[Any]]()
    trees = _tree(held["summaries"], dict(record.arrays))
    for number, (entry, tree) in enumerate(zip(held["passes"], trees, strict=True)):
        summary = Summary({p: a for part in _patches(tree) for p, a in part.patches.items()})
        index, own = summary.stored()
        passes.append(entry | {"summary": index})
        arrays |= {f"{number}_{dtype}": values for dtype, values in own.items()}
    # The default was Nystrom in version 1, and in version 2 for groups and for sketches.
    sketched = any(entry["marks"]["test"] == "sketch" for entry in passes)
    hybrid = held.get("hybrid", False) and "groups" not in held["options"] and not sketched
    rules = {"hybrid": hybrid, "channels": _CHANNELS, "older": True, "halves": True}
    kept = {name: held[name] for name in ("seed", "options", "files")}
    return Record(record.kind, kept | {"rules": rules, "passes": passes}, arrays)


def by_channel(summary: Summary, features: Mapping[str, Features], slots: Sequence[int]) -> Summary:
    """Checkpoints 1 and 2 hold all of the loops' sums side by side, or number groups by sample."""
    sizes = {name: [adder.size for adder in own.adders()] for name, own in features.items()}
    ends = np.cumsum([size for own in sizes.values() for size in own])
    found: dict[Patch, NDArray[Any]] = {}
    for patch, values in summary.patches.items():
        match patch.name.split(" ", 2):
            case [name] if name == _UNSORTED:
                parts = iter(np.split(values, ends[:-1], axis=1))
                tidied = {
                    n: own.tidy(*(next(parts) for _ in sizes[n])) for n, own in features.items()
                }
                found |= Summary.of(tidied, *patch.corner).patches
            case [mark, sample, name] if mark == _UNSORTED:
                found |= Summary.of(
                    {name: values}, sum(slots[: int(sample)]) + patch.corner[0]
                ).patches
            case _:
                found[patch] = values
    return Summary(found)


def shows_no_order(variables: Sequence[NDArray[Any]]) -> bool:
    """Whether a checkpoint with the rule of `halves` was begun without them, given its pilot."""
    well_seen = False
    for rows in variables:
        step, middle = -(-rows.shape[1] // 128), slice(len(rows) // 2, len(rows) // 2 + 1)
        columns = np.array(rows[:, ::step].T, np.float64)
        columns[gaps := np.isnan(columns)] = 0
        sizes = np.abs(columns := columns - np.sort(columns)[:, middle])
        marks = np.vstack([columns > 0, columns < 0, sizes > np.sort(sizes)[:, middle], gaps])
        centred = marks - marks.mean(axis=1, keepdims=True)
        lagged = centred[:, 1:] * centred[:, :-1]
        scores = lagged.sum(axis=1) / np.sqrt((lagged**2).sum(axis=1) + 1e-30)
        if scores.max() >= np.sqrt(2 * np.log(50 * len(scores))):
            return False
        well_seen |= step == 1 and np.count_nonzero(sizes, axis=1).min() >= 8
    return bool(well_seen)


def _k_means(items: NDArray[Any], start: NDArray[Any]) -> NDArray[Any]:
    rows, centres = items[:, :-1], start.copy()
    for _ in range(2):
        nearest = (centres[:, -1] - 2 * (rows @ centres[:, :-1].T)).argmin(axis=1)
        members = (nearest == np.arange(len(centres))[:, None]).astype(items.dtype)
        found = np.flatnonzero(counts := members.sum(axis=1))
        centres[found, :-1] = members[found] @ rows / counts[found, None]
        centres[:, -1] = np.einsum("ij,ij->i", centres[:, :-1], centres[:, :-1])
    return centres


def _largest_eigenvalue(covariance: NDArray[Any], root: NDArray[Any]) -> float:
    vector, value = np.cos(np.arange(len(root)) ** 2), 0.0
    for _ in range(8):
        vector = (covariance @ (root @ vector)) @ root
        if (value := float(np.sqrt(vector @ vector))) < 1e-9:
            return 0.0
        vector /= value
    return value


def _location_and_spread(rows: NDArray[Any]) -> NDArray[Any]:
    """No value is wild, and no difference is rounding."""
    found = np.zeros((3, rows.shape[1]))
    for j, column in enumerate(rows.T):
        values = np.sort(column[~np.isnan(column)]).astype(np.float64)
        if (last := len(values) - 1) < 0:
            continue
        trim, centre = min(1 + last // 50, last // 2), values[last // 2]
        size = max(centre - values[0], values[last] - centre)
        size = min(size, 3 * (values[last - trim] - values[trim]) or size)
        shares = np.clip((values - centre) / (size or 1), -1, 1)
        squares = max(shares @ shares - shares.sum() ** 2 / len(rows), 0)
        found[:2, j] = centre, size * np.sqrt(squares / len(values))
    return found


ROUTINES = Routines(_k_means, _largest_eigenvalue, _location_and_spread)
"""Those that fitted the bases of checkpoints 1 and 2. SciPy's break ties and round otherwise."""

UNMARKED = ("blocks",)
"""The features of which those checkpoints have no fingerprint."""
