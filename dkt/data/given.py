"""Gather each sample's covariates and weights, from its own columns or from further arrays."""

from collections.abc import Sequence
from typing import Any

from dkt.data.arrays.containers import open_container
from dkt.data.arrays.covariates import MOST_COVARIATES, array_covariates
from dkt.data.arrays.opening import Opened
from dkt.data.combining import select_rows, side_by_side
from dkt.data.covariates import joined
from dkt.data.failures import require
from dkt.data.source import Covariate, Given
from dkt.data.tables import is_table
from dkt.errors import InputError
from dkt.options import DataOptions, is_name, items_of


def open_given(opened: Sequence[Opened], options: DataOptions, samples: int) -> Given | None:
    """Inputs that are one sample share their rows, and so any of them may hold a named column."""
    if options.given is None and options.sample_weight is None:
        return None
    given, weights = (
        _covariates(option, opened, options, samples) for option in ("given", "sample_weight")
    )
    if len(given[0]) > MOST_COVARIATES:
        raise InputError(f"given has {len(given[0])} columns. Give up to {MOST_COVARIATES}.")
    if options.sample_weight is not None and any(
        [c.kind for c in own] != ["number"] for own in weights
    ):
        raise InputError("sample_weight must be one number for each row, or a column of them.")
    for alike in zip(*given, strict=False):
        if len({len(own) for own in given}) > 1 or len({c.kind for c in alike}) > 1:
            raise InputError(
                f"given differs in its columns or their types between {opened[0].source.name} "
                f"and {opened[1].source.name}, at {alike[0].name}. Give both the same."
            )
    sources = (
        side_by_side("given", [c.values for c in (*own, *weight)])
        for own, weight in zip(given, weights, strict=True)
    )
    return Given(tuple(sources), tuple(zip(*given, strict=True)), bool(weights[0]))


def _covariates(
    option: str, opened: Sequence[Opened], options: DataOptions, samples: int
) -> list[list[Covariate]]:
    """Those of each sample."""
    value, found = getattr(options, option), [list[Covariate]() for _ in range(samples)]
    for item in [value] if _is_pair(value, samples) else items_of(value):
        if is_name(item):
            each = [[_named(option, item, opened, i, samples == 1)] for i in range(samples)]
        elif _is_pair(item, samples):
            each = [_open(option, *own, options) for own in zip(item, opened, strict=True)]
        else:
            each = _shared(_open(option, item, opened[0], options), opened[:samples])
        for own, more, sample in zip(found, each, opened, strict=False):
            own += more
            if (count := more[0].values.n_rows) != sample.source.n_rows:
                raise InputError(
                    f"{option} has {count:,} values for the {sample.source.n_rows:,} rows of "
                    f"{sample.source.name}. Give one for each row, or for two samples a pair of "
                    "arrays."
                )
    return found


def _is_pair(value: Any, samples: int) -> bool:
    two = samples == 2 and isinstance(value, tuple | list) and len(value) == 2
    return two and len(items_of(value)) == 2 and not any(map(is_name, value))


def _named(option: str, name: str, opened: Sequence[Opened], index: int, shared: bool) -> Covariate:
    for each in opened if shared else [opened[index]]:
        if name in each.covariates:
            return each.covariates[name]
    raise InputError(
        f"{option} names {name!r}, but {opened[index].source.name} has no such column, "
        "coordinate or variable. Check the name, or give the values as an array."
    )


def _shared(covariates: list[Covariate], opened: Sequence[Opened]) -> list[list[Covariate]]:
    """One array serves both samples, or holds x's values and then y's."""
    sizes = [each.source.n_rows for each in opened]
    if len(sizes) == 1 or covariates[0].values.n_rows != sum(sizes):
        return [covariates] * len(sizes)
    spans = (0, sizes[0]), (sizes[0], sum(sizes))
    return [[c._replace(values=select_rows(c.values, *s)) for c in covariates] for s in spans]


def _open(option: str, data: Any, beside: Opened, options: DataOptions) -> list[Covariate]:
    if is_table(data, options.storage_options or {}):
        require("pyarrow", "tables", f"{option} is a table")
        from dkt.data.tables.opening import open_covariates

        return open_covariates(option, data, options)
    files = []
    for bundle in open_container(option, data, options.storage_options):
        fields = bundle.fields.values()
        files.append(
            {
                covariate.name: covariate
                for field in fields
                for covariate in array_covariates(field.name, field, beside.row_dims, options)
            }
        )
    if not (found := list(joined(files).values())):
        raise InputError(f"{option} holds no values. Give one for each row.")
    return found
