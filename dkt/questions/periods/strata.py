"""Periods, like with like. Sums are kept for each part: the rows of one stratum in one period."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dkt.data.combining import RowBlocks, Transformed, side_by_side
from dkt.data.periods import Periods, periods_of
from dkt.data.scanning import scan, stretches
from dkt.data.source import Given, Labelling, Source, Variable
from dkt.engine.strata_names import spelt_values
from dkt.engine.survey import MOST_STRATA, columns_of
from dkt.errors import InputError, listed
from dkt.inference.periods import Series, deviations
from dkt.kernels.distances import Floats
from dkt.kernels.keys import numbered, row_keys
from dkt.kernels.splines import Splines, solved
from dkt.options import DataOptions
from dkt.summaries.grouping import Indices

PERIOD, STRATUM, PHASE = "period", "stratum", "phase"
"""Beside a part's sums: its period's number, its stratum's key, and its mean time of year."""

FEWEST = 3
"""Periods that must have a stratum for it to be compared."""

_KEYS = 2**32
_FAR = 3.0  # typical residuals, beyond which a period does not bend the season


class Parts(NamedTuple):
    cut: Periods
    about: dict[str, Any]
    """`PERIOD`, `STRATUM` and any `PHASE`."""
    strata: dict[int, list[Any]]
    """The values of each."""


def _labels(exact: list[int], names: list[str], block: Floats) -> Floats:
    """From a period's number and the covariates."""
    for column, name in zip(exact, names, strict=True):
        if (block[:, column] % 1 > 0).any() or np.isinf(block[:, column]).any():
            raise InputError(
                f"{name} holds numbers that are not whole, and a sketch or a scan keeps strata. "
                "Cut it into ranges, and give those."
            )
    return block[:, :1] * _KEYS + (row_keys(block, exact) % np.uint64(_KEYS))[:, None]


def _seen(count: int, yearly: list[int], blocks: RowBlocks) -> tuple[Floats, Floats]:
    """From a part's number and the covariates: a row of each part, and its phases as a vector."""
    examples, phases = [], np.zeros((count, 2))
    for block in blocks:
        parts = block[:, 0].astype(np.int64)
        examples.append(block[numbered(parts).firsts])
        for angles in np.nan_to_num(2 * np.pi * block[:, yearly[:1]].T):
            phases += np.transpose([np.bincount(parts, f(angles), count) for f in (np.cos, np.sin)])
    return np.concatenate(examples), phases


def require_same_given(names: Sequence[str], options: DataOptions) -> None:
    if options.given is not None and (options.covariates != [*names] or not names):
        raise InputError(
            f"The sketch was made given {listed(names) or 'nothing'}, and later rows are read "
            "likewise. Leave given out here, or make the sketch again with it."
        )


def parts_of(periods: Source, given: Given, holder: str) -> Parts:
    """From the number of each row's period. It reads the covariates alone."""
    columns, (source,) = list(enumerate(columns_of(given), 1)), given.sources
    exact = {j: each for j, (each, phase) in columns if not phase}
    yearly = [j for j, (each, phase) in columns if phase and each[0].cycle != 24]
    label = partial(_labels, [*exact], [each[0].name for each in exact.values()])
    labels = Transformed(side_by_side("given", [periods, source]), label, (Variable("by"),))
    cut = periods_of(Labelling(labels, "number"), f"{holder}, with given,")
    period, stratum = np.divmod(cut.labels.astype(np.int64), _KEYS)
    keys, firsts = np.unique(stratum, return_index=True)
    if len(keys) > MOST_STRATA:
        raise InputError(f"given makes more than {MOST_STRATA:,} strata. Merge the rare levels.")
    both = side_by_side("given", [cut.codes, source])
    examples, phases = zip(
        *scan(both, stretches(both), partial(_seen, len(period), yearly)), strict=True
    )
    rows = np.concatenate(examples)
    rows = rows[np.unique(rows[:, 0], return_index=True)[1][firsts]]
    values = [spelt_values(each, rows[:, j]) for j, each in exact.items()]
    about = {PERIOD: period, STRATUM: stratum}
    if yearly:
        cosines, sines = np.sum(phases, axis=0).T
        about[PHASE] = np.arctan2(sines, cosines) / (2 * np.pi) % 1
    return Parts(
        cut, about, {key: [own[i] for own in values] for i, key in enumerate(keys.tolist())}
    )


def compared(strata: Indices) -> Iterator[Indices]:
    """The parts of each stratum that enough periods have, the commonest first."""
    keys, counts = np.unique(strata, return_counts=True)
    for key in keys[np.argsort(-counts, kind="stable")[: (counts >= FEWEST).sum()]]:
        yield np.flatnonzero(strata == key)


def _by_stratum(series: Series, strata: Indices) -> Series:
    values, precision = np.zeros((2, *series.values.shape))
    for own in compared(strata):
        values[own], precision[own] = deviations(series.among(own)).values, series.precision[own]
    return series._replace(values=values, precision=precision)


def centred(series: Series, strata: Indices, phases: Floats | None) -> Series:
    """Each part, less what is usual for its stratum and its time of year."""
    left = _by_stratum(series, strata)
    if phases is None or len(np.unique((phases * 72).round())) < 36:  # the periods are too long
        return left
    codes = numbered(strata).numbers
    splines = Splines.fit(phases[:, None], np.ones(1, bool), codes.max() + 1, len(codes), False)
    regressors = splines.at(codes, phases[:, None])
    gram, fitted = regressors.gram(np.ones(len(codes))), np.zeros_like(left.values)
    for _ in range(3):
        rest = (left.values - fitted) * (left.precision > 0)
        most = _FAR * np.quantile(np.abs(rest), 0.75, axis=0)
        fitted += regressors.times(solved(gram, regressors.crossed(rest.clip(-most, most))))
    return left._replace(values=left.values - fitted)


def by_period(plain: Series, parts: Series, periods: Indices) -> Series:
    """The mean over each period of its centred ``parts``, about that of the ``plain`` ones."""
    starts, weights = np.flatnonzero(np.diff(periods, prepend=-1)), parts.precision
    total, precision = (np.add.reduceat(own, starts) for own in (parts.values * weights, weights))
    level = (plain.values * weights).sum(axis=0) / weights.sum(axis=0).clip(1e-300)
    return parts._replace(values=level + total / precision.clip(1e-300), precision=precision)


def side_by_side_of(parts: Series, periods: Indices, chosen: list[Indices]) -> Series:
    """With features of their own for the ``chosen`` parts of each of some strata."""
    values, precision = np.zeros((2, periods.max() + 1, len(chosen), parts.values.shape[1]))
    for at, own in enumerate(chosen):
        values[periods[own], at], precision[periods[own], at] = parts.among(own)[:2]
    flat = (own.reshape(len(own), -1) for own in (values, precision))
    return Series(*flat, np.tile(parts.views, len(chosen)))  # type: ignore[call-arg]
