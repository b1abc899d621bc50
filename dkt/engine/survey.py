"""Read the covariates and weights alone, before the rows: what values they take, and how often."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dkt.data.scanning import stretches
from dkt.data.source import Covariate, Given
from dkt.errors import InputError
from dkt.execute import execute
from dkt.execute.work import Call, Read, Work
from dkt.kernels.distances import Floats
from dkt.kernels.keys import numbered, row_keys
from dkt.kernels.scaling import LARGEST
from dkt.summaries.grouping import Indices
from dkt.summaries.strata import Strata

MOST_STRATA = 1024
SAMPLED = 2**15
"""The rows of each sample whose covariates are kept."""

_MOST_COMBINATIONS = 2**17
_FEW_VALUES = 32
_ROWS_TO_A_STRATUM = 4


def count_distinct(values: Floats) -> int:
    return len(numbered(row_keys(values[:, None], [0])).firsts)


class Census(NamedTuple):
    """The different rows of covariates. A column with ``many`` values holds only 0 or a gap."""

    rows: Floats
    sums: Floats
    """For each: its rows that have any weight, their weights, and the squares of those."""
    many: Floats

    def tidied(self) -> "Census":
        rows = self.rows * (1 - self.many) if self.many.any() else self.rows
        numbers, firsts = numbered(row_keys(rows, range(rows.shape[1])))
        sums = np.column_stack([np.bincount(numbers, own) for own in self.sums.T])
        found = Census(rows[firsts], sums, self.many)
        counts = np.array([count_distinct(own) for own in found.rows.T])
        if counts.max(initial=0) <= MOST_STRATA and len(firsts) <= _MOST_COMBINATIONS:
            return found
        many = np.maximum(self.many, counts >= min(counts.max(), MOST_STRATA + 1))
        return found._replace(many=many).tidied()

    def joined(self, other: "Census") -> "Census":
        rows, sums = (np.concatenate(pair) for pair in zip(self[:2], other[:2], strict=True))
        return Census(rows, sums, np.maximum(self.many, other.many)).tidied()


class Seen(NamedTuple):
    """Of one sample."""

    census: Census
    given: Floats
    """The covariates and any weight of some rows."""
    weights: Floats
    """The different ones, if they are few; else a few more."""

    def joined(self, other: "Seen") -> "Seen":
        weights = np.union1d(self.weights, other.weights)[: _FEW_VALUES + 1]
        return Seen(self.census.joined(other.census), np.vstack([self.given, other.given]), weights)

    @property
    def few_weights(self) -> bool:
        return len(self.weights) <= _FEW_VALUES


class _Reading(NamedTuple):
    names: list[str]
    """Of the covariates' columns."""
    weighted: bool
    gaps: bool
    """Whether the covariates may have any."""

    def check(self, block: Floats, first: int, holder: str) -> None:
        sizes = np.abs(block[:, : len(self.names)])
        if (bad := sizes > LARGEST if self.gaps else ~(sizes <= LARGEST)).any():
            row, column = np.unravel_index(bad.argmax(), bad.shape)
            raise InputError(
                f"given has {block[row, column]} in {self.names[column]}, for row {first + row} of "
                f"{holder}. Give finite values; under nan_policy='auto', gaps form a stratum."
            )
        if self.weighted and (bad := ~((block[:, -1] >= 0) & (block[:, -1] <= LARGEST))).any():
            raise InputError(
                f"sample_weight is {block[bad.argmax(), -1]} for row {first + bad.argmax()} of "
                f"{holder}. Weights must be finite, and not negative or missing. Give 0 to leave "
                "a row out."
            )

    def read(self, task: tuple[str, int, Indices], blocks: Any) -> list[Seen]:
        (holder, first, wanted), total, many = task, None, np.zeros(len(self.names))
        for block in blocks[0][0]:
            self.check(block, first, holder)
            rows = block[:, : len(many)] * (1 - many) if many.any() else block
            numbers, firsts = numbered(row_keys(rows, range(len(many))))
            counts, weights = np.bincount(numbers).astype(np.float64), np.ones(1)
            sums = np.column_stack([counts] * 3)
            if self.weighted:
                own = block[:, -1]
                sums = np.column_stack([np.bincount(numbers, w) for w in (own > 0, own, own**2)])
                weights = np.unique(own)[: _FEW_VALUES + 1]
            low, high = wanted.searchsorted([first, first + len(block)])
            census = Census(block[firsts, : len(many)], sums, many).tidied()
            seen = Seen(census, block[wanted[low:high] - first], weights)
            total = seen if total is None else total.joined(seen)
            first, many = first + len(block), total.census.many
        assert total is not None
        return [total]


def columns_of(given: Given) -> list[tuple[tuple[Covariate, ...], bool]]:
    """For each column, its covariate in every sample, and whether it is the phase of a cycle."""
    return [
        (each, each[0].cycle > 0 and column == each[0].values.width - 1)
        for each in given.covariates
        for column in range(each[0].values.width)
    ]


def survey(given: Given, holders: Sequence[str], rows: Sequence[Indices], gaps: bool) -> list[Seen]:
    """For each sample, keeping the covariates of some ``rows``."""
    reading = _Reading([each[0].name for each, _ in columns_of(given)], given.weighted, gaps)
    calls = [
        Call(reading.read, (holders[i], a, own[(own >= a) & (own < b)]), ((Read(i, a, b),),))
        for i, (source, own) in enumerate(zip(given.sources, rows, strict=True))
        for a, b in stretches(source)
    ]
    parts = list(zip(calls, execute(Work("survey", calls, given.sources), light=True), strict=True))
    return [
        functools.reduce(Seen.joined, (seen for c, seen in parts if c.reads[0][0].source == i))
        for i in range(len(given.sources))
    ]


def choose_strata(given: Given, seen: Sequence[Seen]) -> tuple[Strata, Floats]:
    """With a row of covariates from each stratum.

    Labels and parts of a date are matched exactly, and so are numbers that repeat enough. A cycle
    also enters smoothly, if every sample has several dates within its strata.
    """
    pooled, columns = (
        functools.reduce(Census.joined, (own.census for own in seen)),
        columns_of(given),
    )
    most = min(MOST_STRATA, pooled.sums[:, 0].sum() / _ROWS_TO_A_STRATUM)
    counts = [count_distinct(own) for own in pooled.rows.T]
    exact, smooth, either = np.zeros(len(columns)), [], []
    for j, ((first, *_), phase) in enumerate(columns):
        values = np.nan_to_num(pooled.rows[:, j])
        if phase and first.cycle > 1:
            pairs = (map(count_distinct, own.census.rows.T[[j, j - 1]]) for own in seen)
            smooth += [j] * all(dates >= 4 * strata for dates, strata in pairs)
        elif first.kind != "number" and not phase:
            exact[j] = 1
        elif pooled.many[j] or counts[j] > (most if (values % 1 == 0).all() else _FEW_VALUES):
            smooth.append(j)
        else:
            exact[j] = 1
            either.append(j)
    either.sort(key=counts.__getitem__)
    while True:
        keys = row_keys(pooled.rows * exact, range(len(exact)))
        keys, firsts = np.unique(keys, return_index=True)
        if len(keys) <= most or not either or counts[either[-1]] <= 2:
            break
        exact[either[-1]] = 0
        smooth.append(either.pop())
    if len(keys) > MOST_STRATA or (exact * pooled.many).any():
        raise InputError(
            f"given makes more than {MOST_STRATA:,} strata. Merge the rare levels, or give fewer "
            "columns."
        )
    smooth.sort()
    numbers = np.vstack([own.given for own in seen])[:, smooth]
    middles = [np.median(own[~np.isnan(own)]) if np.isfinite(own).any() else 0 for own in numbers.T]
    cycles = np.array([columns[j][0][0].cycle for j in smooth], np.int64)
    strata = Strata(exact, keys, np.array(smooth, np.int64), cycles, np.array(middles, np.float64))
    return strata, pooled.rows[firsts]
