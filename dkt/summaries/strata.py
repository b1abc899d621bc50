"""What a row's covariates decide: its stratum, its cell, its weight and its usual values."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from dkt.kernels.distances import Floats
from dkt.kernels.keys import Codes, Keys, numbered, rounded, row_keys, uniforms
from dkt.kernels.splines import Regressors, Splines, freedom_of, solved

_LIGHTEST = 2.0**-16  # against a usual weight of 1: the scale below which steps get no finer
_SOME_ROWS = 512


class Strata(NamedTuple):
    """Rows share a stratum if they agree in the ``exact`` columns, and in which others are gaps."""

    exact: Floats
    """For each column of the covariates, 1 or 0."""
    keys: Keys
    """Ascending."""
    smooth: NDArray[np.int64]
    """The columns that enter as numbers."""
    cycles: NDArray[np.int64]
    """For each of those that is the phase of a cycle, into how many strata that is cut; else 0."""
    middles: Floats
    """What stands for their gaps."""

    def keys_of(self, given: Floats) -> Keys:
        return row_keys(given[:, : len(self.exact)] * self.exact, range(len(self.exact)))

    def of(self, given: Floats) -> tuple[Codes, Floats]:
        """Each row's stratum and its numbers."""
        keys = self.keys_of(given)
        numbers, firsts = numbered(keys)
        strata = self.keys.searchsorted(keys[firsts]).clip(max=len(self.keys) - 1).astype(np.int32)
        values = given[:, self.smooth]
        return strata[numbers], np.where(np.isnan(values), self.middles, values)

    def located(self, given: Floats) -> "Located":
        numbers, firsts = numbered(row_keys(given, range(len(self.exact))))
        return Located(numbers, *self.of(given[firsts]))

    def splines(self, given: Floats, n_rows: int, diagonals: bool = True) -> Splines:
        return Splines.fit(self.of(given)[1], self.cycles > 0, len(self.keys), n_rows, diagonals)


class Located(NamedTuple):
    """Some rows' different covariates. Whatever follows from them is worked out once for each."""

    kinds: Codes
    """For each row, which of them it has."""
    strata: Codes
    numbers: Floats


class Cells(NamedTuple):
    """Each stratum, cut along each number. A pass keeps every feature's total in each cell."""

    strata: Strata
    edges: tuple[Floats, ...]

    @classmethod
    def fit(cls, strata: Strata, given: Floats, wanted: float) -> "Cells":
        numbers = cls(strata, ())._places(strata.of(given)[1])
        each = (wanted / len(strata.keys)) ** (1 / max(len(numbers), 1))
        shares = np.linspace(0, 1, max(int(each), 1) + 1)[1:-1]
        return cls(strata, tuple(np.unique(np.quantile(own, shares)) for own in numbers))

    def _places(self, numbers: Floats) -> list[Floats]:
        """A phase counts from the start of its own stratum."""
        each = zip(numbers.T, self.strata.cycles, strict=True)
        return [own * cycle % 1 if cycle else own for own, cycle in each]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.strata.keys), *(len(own) + 1 for own in self.edges)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def of(self, strata: Codes, numbers: Floats) -> NDArray[np.int64]:
        bins = (
            e.searchsorted(own) for e, own in zip(self.edges, self._places(numbers), strict=True)
        )
        return np.ravel_multi_index((strata, *bins), self.shape)


def _typical(values: Floats, present: NDArray[np.bool_]) -> Floats:
    """Each column's mean deviation from its median, on a scale that gives far rows little say."""
    ordered, count = np.sort(np.where(present, values, np.inf), axis=0), present.sum(axis=0)
    middle = np.take_along_axis(ordered, count[None] // 2, axis=0)
    deviations = np.abs(values - np.where(count, middle, 0)) * present
    return (np.sqrt(deviations).sum(axis=0) / count.clip(1)) ** 2


class Usual(NamedTuple):
    """How far the covariates move each column, by a regression on the pilot.

    Kernels on what is left see a change at the scale of the noise, and not at that of the season.
    Any function of the covariates may be taken off, so its error costs power, and never level.
    """

    splines: Splines
    coefficients: Floats
    freedom: float
    """That the fit used up."""

    @classmethod
    def fit(
        cls,
        splines: Splines,
        regressors: Regressors,
        rows: Floats,
        numeric: NDArray[np.bool_],
        most: float = 0.95,
    ) -> "Usual | None":
        """For each ``numeric`` column whose typical deviation it brings down to ``most`` of what it
        was, if there is any. A skewed column's mean can lie far from most rows, and blur them."""
        present = np.isfinite(rows) & numeric
        values = np.where(present, rows, 0).astype(np.float64)
        values = (values - values.sum(axis=0) / np.maximum(present.sum(axis=0), 1)) * present
        gram, crossed = regressors.gram(np.ones(len(rows))), regressors.crossed(values)
        coefficients, freedom = solved(gram, crossed), freedom_of(gram)
        some = slice(None, None, -(-len(rows) // _SOME_ROWS) | 1)
        few = Regressors(
            regressors.places[some].copy(), regressors.values[some].copy(), splines.size
        )
        left = (values[some] - few.times(coefficients)) * present[some]
        before, after = (_typical(own, present[some]) for own in (values[some], left))
        used = after < most * before * np.sqrt(max(1 - freedom / len(rows), 0))
        if not used.any():
            return None
        dtype = np.result_type(rows, np.float32)
        return cls(splines, (coefficients * used).astype(dtype), freedom)

    def at(self, strata: Codes, numbers: Floats) -> Floats:
        parts = self.splines.in_parts(strata, numbers)
        return np.concatenate([own.times(self.coefficients) for _, own in parts])


class Balance(NamedTuple):
    """Weights under which two samples have one mix of covariates.

    A row weighs the chance that a row with its covariates lies in the other sample. Where that is
    fitted by logistic regression, every regressor has the same weighted mean in both (Li, Morgan
    and Zaslavsky, JASA 2018).
    """

    splines: Splines
    coefficients: Floats
    """Regressors x 1, of the log odds of the second sample."""
    shared: NDArray[np.bool_]
    """Which strata both samples have."""

    def at(self, strata: Codes, numbers: Floats) -> Floats:
        """Samples x rows."""
        parts = self.splines.in_parts(strata, numbers)
        odds = np.concatenate([own.times(self.coefficients)[:, 0] for _, own in parts])
        return special.expit([odds, -odds]) * self.shared[strata]


class Weighing(NamedTuple):
    """A row's weight: the user's, which follows the covariates, times any that balances them."""

    cells: Cells
    balance: Balance | None
    weighted: bool
    scales: tuple[float, ...]
    """For each sample, the factor by which its weights add up to the rows that they are worth."""
    key: int
    """The seed of the draws by which weights are rounded and rows are matched."""
    rounds: bool
    """Whether weights take too many values to be summed apart."""

    def _balancing(self, located: Located) -> Floats:
        """Samples x the different covariates."""
        if self.balance is None:
            return np.outer(self.scales, np.ones(len(located.strata)))
        return self.balance.at(*located[1:]) * np.array(self.scales)[:, None]

    def of(self, sample: int, given: Floats) -> Floats:
        located = self.cells.strata.located(given)
        weights = self._balancing(located)[sample].take(located.kinds)
        return weights * given[:, -1] if self.weighted else weights

    def for_pass(self, sample: int, given: Floats, located: Located, rows: range) -> Floats:
        """Rows x 2: the weights, and those for sparse features.

        Signs take a few heavy rows that lack a rare value, against many light ones that have it,
        for a difference. So for sparse features the light rows are thinned and made as heavy.
        """
        both = self._balancing(located)
        weights = np.column_stack([both[sample], both.max(axis=0)]).take(located.kinds, axis=0)
        if self.balance is not None:
            weights[:, 1] *= uniforms(self.key + 1, rows) * weights[:, 1] < weights[:, 0]
        if self.weighted:
            weights *= given[:, -1:]
        if self.rounds:  # that adds under 1% to the variance, and no bias
            weights = rounded(weights + _LIGHTEST, self.key, rows.start) - _LIGHTEST
        return weights
