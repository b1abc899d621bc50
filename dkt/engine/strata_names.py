"""The user's words for strata, and the notes that say what was compared."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dkt.data.covariates import SEASONS
from dkt.data.levels import SPAN
from dkt.data.naming import names_of
from dkt.data.source import Covariate, Given
from dkt.engine.survey import columns_of
from dkt.errors import listed
from dkt.kernels.distances import Floats
from dkt.kernels.keys import numbered, row_keys
from dkt.summaries.grouping import Indices
from dkt.summaries.strata import Cells

MOST_LEVELS = 32
_RANGES = 4
_NAMED = 12


class Levels(NamedTuple):
    """The parts of the rows within which a change is sought: a covariate's values, or ranges."""

    places: Indices
    """Cells x covariates: the level in which each lies, or -1."""
    covariates: list[str]
    owners: list[int]
    """For each level, its covariate."""
    values: list[Callable[[], Any]]
    """For each level. Spelling a label takes a read, so it is left until it is needed."""
    ranges: list[bool]

    def add(
        self, covariate: str, values: Callable[[], list[Any]], count: int, ranges: bool
    ) -> None:
        self.owners.extend([len(self.covariates)] * count)
        self.covariates.append(covariate)
        self.values.extend(partial(_one_of, values, k) for k in range(count))
        self.ranges.extend([ranges] * count)


def spelt_values(each: tuple[Covariate, ...], values: Floats) -> list[Any]:
    """Some values of a covariate, as the inputs have them. A gap is None."""
    present = [value for value in values.tolist() if value == value]
    names: dict[float, Any] = {v: int(v) if v % 1 == 0 and abs(v) < 2**53 else v for v in present}
    if each[0].kind == "season":
        names = {value: SEASONS[int(value)] for value in present}
    elif each[0].kind == "label":
        codes, found = {value: int(value) % 2**SPAN for value in present}, dict[int, Any]()
        for labels in filter(None, (own.labels for own in each)):
            found |= names_of(labels, labels.variables[0].name, {*codes.values()} - {*found})
        names = {value: found.get(code, "a rare level") for value, code in codes.items()}
    return [names.get(value) for value in values.tolist()]


class StrataNames:
    """``examples`` has covariates from each stratum, and ``counts`` each sample's rows there."""

    def __init__(self, given: Given, cells: Cells, examples: Floats, counts: Floats) -> None:
        self._given, self._cells, self._examples, self._counts = given, cells, examples, counts
        self._columns = columns_of(given)

    def _lone(self, alone: Indices, others: Indices) -> list[str]:
        """As in "month 7 with shop A"; or "month 7", if the ``others`` have none of that at all."""
        exact = self._cells.strata.exact > 0
        rows = np.where(exact | np.isnan(self._examples), self._examples, np.inf)  # any value
        keys = np.column_stack([row_keys(rows, [j]) for j in range(len(exact))])
        lacking = np.column_stack([~np.isin(own[alone], own[others]) for own in keys.T])
        lacking &= (lacking.cumsum(axis=1) == 1) & ~np.isinf(rows[alone])
        rows = np.where(lacking | ~lacking.any(axis=1, keepdims=True), rows[alone], np.inf)
        rows = rows[numbered(row_keys(rows, range(len(exact)))).firsts]
        rows = rows[np.lexsort(rows.T[::-1])]
        words: list[list[str]] = [[] for _ in rows]
        for values, (each, phase) in zip(rows.T, self._columns, strict=True):
            named = np.flatnonzero(
                ~np.isinf(values[:_NAMED]) & ~(phase & np.isnan(values[:_NAMED]))
            )
            for at, value in zip(named, spelt_values(each, values[named]), strict=True):
                words[at].append(f"{each[0].name} {'missing' if value is None else value}")
        return [" with ".join(own) or "rows with no gap in given" for own in words]

    def notes(self, samples: Sequence[str], worth: Sequence[float]) -> list[str]:
        counts, found = self._counts, []
        names = [each[0].name for each in self._given.covariates]
        given = listed(
            list(dict.fromkeys("the covariates" if n.startswith("given") else n for n in names))
        )
        if given:
            found.append(f"The test is of what is left, given {given}.")
        for own, other, name in zip(counts, counts[::-1], samples, strict=False):
            if len(alone := np.flatnonzero((own > 0) & (other == 0))):
                rows = round(own[alone].sum())
                found.append(
                    f"Only {name} has {listed(self._lone(alone, np.flatnonzero(other)))}, so "
                    f"{rows:,} of its rows {'was' if rows == 1 else 'were'} not compared."
                )
        if any(
            own < 0.8 * rows for own, rows in zip(worth, counts @ counts.all(axis=0), strict=True)
        ):
            how = "Weighted to one mix" if given and len(counts) == 2 else "Weighted"
            each = " and ".join(f"{own:,.0f}" for own in worth)
            found.append(f"{how}, the rows are worth {each} of equal weight.")
        return found

    def levels(self) -> Levels:
        strata, (codes, *bins) = self._cells.strata, np.indices(self._cells.shape)
        shared, places = self._counts.min(axis=0), []
        found = Levels(np.zeros(0, np.int64), [], [], [], [])
        for j, (each, phase) in enumerate(self._columns):
            if strata.exact[j]:
                numbers, firsts = numbered(row_keys(self._examples, [j]))
                rows = np.bincount(numbers, shared)
                chosen = np.argsort(-rows, kind="stable")[
                    : min(np.count_nonzero(rows), MOST_LEVELS)
                ]
                ranks = np.full(len(rows), -1)
                ranks[chosen] = np.arange(len(chosen))
                own, count = ranks[numbers][codes], len(chosen)
                names: Any = cache(partial(spelt_values, each, self._examples[firsts[chosen], j]))
            elif j in strata.smooth and each[0].cycle <= 1:
                axis = strata.smooth.tolist().index(j)
                edges = self._cells.edges[axis]
                count = min(len(edges) + 1, _RANGES)
                starts = np.arange(1, count) * (len(edges) + 1) // count
                own = starts.searchsorted(bins[axis], "right")
                names = partial(_ranges, edges[starts - 1] * (365 if phase else 1))
            else:
                continue
            if count > 1:
                places.append(np.where(own < 0, -1, own + len(found.owners)).ravel())
                found.add(each[0].name, names, count, ranges=not strata.exact[j])
        return found._replace(places=np.array(places, np.int64).reshape(-1, self._cells.size).T)


def _ranges(edges: Floats) -> list[str]:
    ends = [f"{edge:.4g}" for edge in edges]
    between = [f"{low} to {high}" for low, high in pairwise(ends)]
    return [f"up to {ends[0]}", *between, f"above {ends[-1]}"]


def _one_of(values: Callable[[], list[Any]], index: int) -> Any:
    return values()[index]
