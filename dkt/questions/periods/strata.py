"""Periods, like with like. Sums are kept for each part: the rows of one stratum in one period, and
in one cell of any numbers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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
from dkt.kernels.splines import Regressors, Splines, solved
from dkt.options import DataOptions
from dkt.questions.periods.ranges import CELL_BITS, OUTSIDE, Cutter, Ranges
from dkt.summaries.grouping import Indices
from dkt.summaries.summary import Summary

PERIOD, STRATUM, PHASE, NUMBERS = "period", "stratum", "phase", "numbers"
"""Beside a part's sums: its period's number, its key, its mean time of year, and the sums of the
numbers that are given. The key is a hash of its stratum, and in the lowest bits its cell."""

FEWEST = 3
"""Periods that must have a stratum for it to be compared."""

_KEYS = 2**35  # which leaves a float room for the number of any period
_FAR = 3.0  # typical residuals, beyond which a period does not bend the season


class Keys(NamedTuple):
    """It gives rows of covariates their keys."""

    exact: list[int]
    cutter: Cutter

    @classmethod
    def for_rows(cls, given: Given, ranges: Ranges, bounded: bool, holder: str) -> "Keys":
        exact = [j for j, (_, phase) in enumerate(columns_of(given)) if not phase]
        return cls(exact, Cutter.of(given, ranges, bounded, holder))

    def of(self, block: Floats) -> Indices:
        if np.isinf(block).any():
            raise InputError("given holds an infinity. Give finite values, or gaps.")
        cells, block = self.cutter.cells(block), block.copy()
        block[:, self.cutter.columns] *= 0  # a gap makes a stratum of its own
        hashes = (row_keys(block, self.exact) % np.uint64(_KEYS)).astype(np.int64)
        return stratum_of(hashes) << CELL_BITS | cells


def stratum_of(keys: Any) -> Any:
    return keys >> CELL_BITS


class Parts(NamedTuple):
    cut: Periods
    about: dict[str, Any]
    """`PERIOD`, `STRATUM`, any `PHASE`, and whatever else was summed."""
    strata: dict[int, list[Any]]
    """The values of each. That of a number is its range, in words."""


Terms = Mapping[str, Callable[[Floats], Floats]]
"""By name, what to sum of each row's covariates."""


def _labels(keys: Keys, block: Floats) -> Floats:
    """From a period's number and the covariates."""
    return block[:, :1] * _KEYS + keys.of(block[:, 1:])[:, None]


def _on_a_circle(column: int, block: Floats) -> Floats:
    angles = np.nan_to_num(2 * np.pi * block[:, column])
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _seen(count: int, terms: Terms, blocks: RowBlocks) -> tuple[Floats, Summary]:
    """From a part's number and the covariates: a row of each part, and the sums of its terms."""
    examples, sums = np.zeros((0, 0)), Summary()
    for block in blocks:
        parts = block[:, 0].astype(np.int64)
        new = block[numbered(parts).firsts]
        examples = (
            np.vstack([examples, new[~np.isin(new[:, 0], examples[:, 0])]])
            if len(examples)
            else new
        )
        for name, term in terms.items():
            each = [np.bincount(parts, own, count) for own in term(block[:, 1:]).T]
            sums += Summary.of({name: np.column_stack(each)})
    return examples, sums


def require_same_given(names: Sequence[str], options: DataOptions) -> None:
    if options.given is not None and (options.covariates != [*names] or not names):
        raise InputError(
            f"The sketch was made given {listed(names) or 'nothing'}, and later rows are read "
            "likewise. Leave given out here, or make the sketch again with it."
        )


def parts_of(periods: Source, given: Given, keys: Keys, terms: Terms, holder: str) -> Parts:
    """From the number of each row's period. It reads the covariates alone."""
    columns, (source,) = columns_of(given), given.sources
    for j, (each, phase) in enumerate(columns):
        if phase and each[0].cycle != 24 and PHASE not in terms:
            terms = {**terms, PHASE: partial(_on_a_circle, j)}
    labels = Transformed(
        side_by_side("given", [periods, source]), partial(_labels, keys), (Variable("by"),)
    )
    cut = periods_of(Labelling(labels, "number"), f"{holder}, with given,")
    period, stratum = np.divmod(cut.labels.astype(np.int64), _KEYS)
    known, firsts = np.unique(stratum, return_index=True)
    if len(known) > MOST_STRATA:
        raise InputError(f"given makes more than {MOST_STRATA:,} strata. Merge the rare levels.")
    both = side_by_side("given", [cut.codes, source])
    examples, sums = zip(
        *scan(both, stretches(both), partial(_seen, len(period), terms)), strict=True
    )
    rows, total = np.concatenate(examples), sum(sums, Summary())
    rows = rows[np.unique(rows[:, 0], return_index=True)[1][firsts], 1:]
    values = {j: spelt_values(columns[j][0], rows[:, j]) for j in keys.exact}
    for at, key in enumerate(known.tolist() if keys.cutter.columns else ()):
        for j, text in zip(keys.cutter.columns, keys.cutter.spelt(key & OUTSIDE), strict=True):
            values[j][at] = None if values[j][at] is None else text
    about = {PERIOD: period, STRATUM: stratum} | {name: total[name] for name in total.names}
    if PHASE in about:
        about[PHASE] = np.arctan2(*about[PHASE].T[::-1]) / (2 * np.pi) % 1
    strata = {key: [own[at] for own in values.values()] for at, key in enumerate(known.tolist())}
    return Parts(cut, about, strata)


def compared(strata: Indices, periods: Indices) -> Iterator[Indices]:
    """The parts of each stratum that enough periods have, the commonest first."""
    keys, counts = np.unique(np.unique(strata + periods * _KEYS) % _KEYS, return_counts=True)
    for key in keys[np.argsort(-counts, kind="stable")[: (counts >= FEWEST).sum()]]:
        yield np.flatnonzero(strata == key)


def by_stratum(series: Series, strata: Sequence[Indices]) -> Series:
    """Each, less the median of its stratum. Those in none of the ``strata`` count for nothing."""
    values, precision = np.zeros((2, *series.values.shape))
    for own in strata:
        values[own], precision[own] = deviations(series.among(own)).values, series.precision[own]
    return series._replace(values=values, precision=precision)


def _without_season(series: Series, regressors: Regressors) -> Series:
    gram, fitted = regressors.gram(np.ones(len(series.values))), np.zeros_like(series.values)
    for _ in range(3):
        rest = (series.values - fitted) * (series.precision > 0)
        most = _FAR * np.quantile(np.abs(rest), 0.75, axis=0)
        fitted += regressors.times(solved(gram, regressors.crossed(rest.clip(-most, most))))
    return series._replace(values=series.values - fitted)


def _left_by(regressors: Regressors, weights: Floats, series: Series) -> Floats:
    """By plain least squares, so that a part whose numbers lie where no other's do is fitted, and
    says nothing."""
    known, fitted = series.precision > 0, np.zeros_like(series.values)
    gram = regressors.gram(weights := weights * known.any(axis=1))
    for _ in range(1 if known[weights > 0].all() else 3):
        crossed = regressors.crossed((series.values - fitted) * known * weights[:, None])
        fitted += regressors.times(solved(gram, crossed))
    return series.values - fitted


class Usual:
    """What is usual for a part: in its stratum and cell, at its mean numbers and time of year."""

    def __init__(self, parts: Summary) -> None:
        self._cells, self._curves, self.season = (
            [*compared(parts[STRATUM], parts[PERIOD])],
            [],
            None,
        )
        coarser = 4 if (parts[STRATUM] & OUTSIDE).any() else 1  # within a range, a curve is plain
        for own in self._cells if NUMBERS in parts.names else ():
            counts, alike = parts["counts"][own], np.zeros(len(own), np.int32)
            numbers = parts[NUMBERS][own] / counts[:, None]
            splines = Splines.fit(
                numbers, np.zeros(numbers.shape[1], bool), 1, len(own) // coarser, False
            )
            self._curves.append((splines.at(alike, numbers), counts / np.median(counts)))
        # Long periods show no season within their strata.
        if PHASE in parts.names and len(np.unique((parts[PHASE] * 72).round())) >= 36:
            codes, phases = numbered(parts[STRATUM]).numbers, parts[PHASE][:, None]
            splines = Splines.fit(phases, np.ones(1, bool), codes.max() + 1, len(codes), False)
            self.season = splines.at(codes, phases)

    @property
    def is_curved(self) -> bool:
        """Whether it is more than one mix of strata."""
        return bool(self._curves or self.season)

    def taken_from(self, series: Series) -> Series:
        left = by_stratum(series, self._cells)
        if not left.values.size:
            return left
        for own, curve in zip(self._cells, self._curves, strict=False):
            left.values[own] = _left_by(*curve, left.among(own))
        return _without_season(left, self.season) if self.season else left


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
        some, met = parts.among(own), np.unique(periods[own])
        values[met, at], precision[met, at] = by_period(some, some, periods[own])[:2]
    flat = (own.reshape(len(own), -1) for own in (values, precision))
    return Series(*flat, np.tile(parts.views, len(chosen)))  # type: ignore[call-arg]
