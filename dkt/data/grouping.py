"""Turn the user's labels into small codes that are the same in every container."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.arrays.containers import open_container
from dkt.data.combining import RowBlocks, Transformed, end_to_end, select_rows
from dkt.data.fields import FieldSource, hashes_of
from dkt.data.scanning import scan, stretches
from dkt.data.source import Groups, Source, Variable
from dkt.errors import InputError
from dkt.options import DataOptions

MAX_GROUPS = 256


def open_labels(options: DataOptions, sources: Sequence[Source]) -> list[Source]:
    """The hashes of labels that came as arrays, with one source of them for each input."""
    groups, sizes = options.groups, [source.n_rows for source in sources]
    if (
        isinstance(groups, tuple | list)
        and len(groups) == len(sources)
        and all(
            (hasattr(item, "shape") and item.shape) or isinstance(item, list | tuple | range)
            for item in groups
        )
    ):
        labels = [_open(item, options) for item in groups]
    else:
        shared = _open(groups, options)
        labels = [shared] * len(sources)
        if len(sources) == 2 and shared.n_rows == sum(sizes):
            labels = [select_rows(shared, 0, sizes[0]), select_rows(shared, sizes[0], sum(sizes))]
    check_lengths(labels, sources)
    return labels


def check_lengths(labels: Sequence[Source], sources: Sequence[Source]) -> None:
    for label, source in zip(labels, sources, strict=True):
        if label.n_rows != source.n_rows:
            raise InputError(
                f"groups has {label.n_rows:,} labels for the {source.n_rows:,} rows of "
                f"{source.name}. Give one label for each row, or a pair of arrays for two samples."
            )


def _open(labels: Any, options: DataOptions) -> Source:
    if hasattr(labels, "to_dask_array"):
        labels = labels.to_dask_array()
    parts = []
    for bundle in open_container("groups", labels, options.storage_options):
        field = next(iter(bundle.fields.values()), None)
        if field is None or len(bundle.fields) > 1 or not prod(field.stored.shape or (0,)):
            raise InputError("groups must be an array of labels, a pair of them, or a name.")
        axes = tuple(range(len(field.stored.shape)))
        if (
            field.dims
            and not isinstance(options.dim, str)
            and set(options.dim or ()) == set(field.dims)
        ):
            axes = tuple(map(field.dims.index, options.dim or ()))
        parts.append(
            FieldSource("groups", field.stored, (axes, ()), Variable("groups"), hashes_of(field))
        )
    return end_to_end("groups", parts)


def encode_groups(labels: Sequence[Source], *, public: bool) -> Groups:
    """Number the labels in the order of their hashes, or share codes if there are too many."""
    known, sizes = None, tuple[int, ...]()
    if not public:
        own = {
            source: np.unique(np.concatenate(scan(source, stretches(source), _distinct)))
            for source in dict.fromkeys(labels)
        }
        if len(found := np.unique(np.concatenate([*own.values()]))) <= MAX_GROUPS:
            known, sizes = found, tuple(len(own[source]) for source in labels)
    codes = (Transformed(s, partial(_codes, known), (Variable("groups"),)) for s in labels)
    return Groups(tuple(codes), MAX_GROUPS if known is None else len(known), sizes)


def _distinct(blocks: RowBlocks) -> NDArray[np.float64]:
    seen = np.empty(0)
    for block in blocks:
        seen = np.union1d(seen, block)
        if len(seen) > MAX_GROUPS:
            return seen[: MAX_GROUPS + 1].copy()
    return seen


def _codes(known: NDArray[np.float64] | None, hashes: NDArray[np.float64]) -> NDArray[np.float64]:
    return hashes % MAX_GROUPS if known is None else known.searchsorted(hashes).astype(np.float64)
