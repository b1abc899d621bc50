"""Find in the pilot which columns go together: by linear regression, and by tables of counts."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.channels.tallies.bins import FEWEST, Sample
from dkt.kernels.compiled import compiled
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Indices

RATIOS = np.array([-3, -2, -1, -0.5, 0.1, 0.7, 1.5, 2.5])
"""Cuts for the log of how much commoner a pair of values is than if the two were independent."""

_PRIOR = 0.5  # rows, added to each cell of a table
_SURE = 10.0  # log-likelihood, beyond what the best of so many candidates gains by chance
_WORTH_A_TERM = 0.05  # of the variance that is left
_TRIMMED = 0.05  # of the rows, which may be the faulty ones
_REGRESSED_ROWS = 2048
_TABLE_WORK = 2**22  # pairs of columns times rows
_PARTNERS = 2
_GRADES, _MOST_TRACED = 6, 256


class Residuals(NamedTuple):
    """Each is its intercept plus the sum of some cells times their slopes."""

    terms: Indices
    """Residuals x terms: first the cell that is predicted, then its predictors, then -1."""
    slopes: Floats
    intercepts: Floats

    def of(self, cells: Floats) -> Floats:
        """From cells x rows."""
        terms = np.where(self.terms < 0, self.terms[:, :1], self.terms)
        return np.einsum("rt,rtn->rn", self.slopes, cells[terms]) + self.intercepts[:, None]


class Pairs(NamedTuple):
    """Each is a table that gives two cells' codes their number among the `RATIOS`."""

    cells: Indices
    """Pairs x 2."""
    fine: Indices
    """The same shape: 1 where a cell's code is its slot, and 0 where it is its range."""
    widths: Indices
    offsets: Indices
    tables: NDArray[np.uint8]


def _unit_scores(cells: Floats, sample: Sample) -> Floats:
    """Of unit length, with the far tails pulled in and gaps in the middle."""
    low, middle, high = sample.quantiles((0.005, 0.5, 0.995)).T[:, :, None]
    scores = ((cells.clip(low, high) - middle) / (high - low + 1e-300)).astype(np.float32)
    scores[np.isnan(scores)] = 0
    scores -= scores.mean(axis=1, keepdims=True)
    return scores / (np.linalg.norm(scores, axis=1, keepdims=True) + np.float32(1e-30))


def correlations(cells: Floats, sample: Sample) -> Floats:
    """Between every two cells. Those that chance would explain are 0, as is the diagonal."""
    scores = _unit_scores(cells[:, :_REGRESSED_ROWS], sample)
    found = scores @ scores.T
    np.fill_diagonal(found, 0)
    found[found**2 < _least_share(*scores.shape)] = 0
    return found


def _least_share(n_cells: int, n_rows: int) -> float:
    """Of the variance, that a predictor must explain."""
    return float(-np.expm1(-2 * (_SURE + 2 * np.log(max(n_cells, 1))) / n_rows))


def _predictors(scores: Floats, subjects: Indices, most: int) -> Indices:
    """Forward selection, for all subjects at once. Each step frees every cell of the last pick."""
    every, least = np.arange(len(subjects)), max(_least_share(*scores.shape), _WORTH_A_TERM)
    shared, left = scores[subjects] @ scores.T, np.ones((len(subjects), len(scores)), np.float32)
    terms, going = np.full((len(subjects), 1 + most), -1), np.ones(len(subjects), bool)
    terms[:, 0], directions = subjects, list[Floats]()
    for term in range(1, 1 + most):
        gains = np.where(left > 1e-4, shared**2 / left.clip(1e-4), 0)
        gains[every, subjects] = 0
        best, unexplained = gains.argmax(axis=1), left[every, subjects]
        going &= (gains[every, best] > least * unexplained) & (unexplained > 1e-4)
        terms[going, term] = best[going]
        along = scores[best] @ scores.T
        along -= sum(each * each[every, best, None] for each in directions)
        directions.append(along := along / np.sqrt(left[every, best, None].clip(1e-4)))
        shared, left = shared - along * along[every, subjects, None], left - along**2
    return terms[terms[:, 1] >= 0]


def fit_residuals(
    cells: Floats, sample: Sample, related: Floats, most: int, most_terms: int
) -> Residuals:
    """For the cells that are most ``related`` to another. The worst rows do not count, so a rule
    that most rows obey exactly leaves them no residual."""
    cells, strength = cells[:, :_REGRESSED_ROWS], np.abs(related).max(axis=1, initial=0)
    subjects = np.sort(np.argsort(-strength, kind="stable")[: min(most, (strength > 0).sum())])
    if not len(subjects):
        return Residuals(np.zeros((0, 2), np.int64), np.zeros((0, 2)), np.zeros(0))
    terms = _predictors(_unit_scores(cells, sample), subjects, most_terms)
    low, middle, high = sample.quantiles((0.002, 0.5, 0.998)).T
    used, size = terms >= 0, (high - low + 1e-300)[terms]
    x = np.where(used[:, :, None], (cells[terms] - middle[terms, None]) / size[:, :, None], 0)
    kept = ordinary = np.asarray((np.abs(x) <= 1).all(axis=1))
    y, x = np.where(kept, x[:, 0], 0), np.where(kept[:, None], x, 0)
    x[:, 0] = 1
    for _ in range(3):
        weighted = x * kept[:, None]
        gram = weighted @ x.transpose(0, 2, 1) + 1e-12 * np.eye(x.shape[1])
        fit = np.linalg.solve(gram, weighted @ y[:, :, None])
        errors = np.where(ordinary, np.abs(y - (fit.transpose(0, 2, 1) @ x)[:, 0]), 0)
        kept = ordinary & (errors <= np.quantile(errors, 1 - _TRIMMED, axis=1, keepdims=True))
    slopes = -fit[:, :, 0] * size[:, :1] / size * used
    slopes[:, 0] = 1
    intercepts = -fit[:, 0, 0] * size[:, 0] - (slopes * middle[terms]).sum(axis=1)
    return Residuals(terms, slopes, intercepts)


@compiled
def _gains(codes: Any, counts: Floats, owners: Indices, table: Any, gains: Floats) -> None:
    """The log-likelihood that each two codings gain from their table, with each row left out of
    its own count."""
    n_rows, width = codes.shape[1], counts.shape[1]
    for i in range(len(codes)):
        for j in range(i):
            if owners[i] == owners[j]:
                continue
            a, b, gain = codes[i], codes[j], 0.0
            for row in range(n_rows):
                table[np.uint32(a[row] * width + b[row])] += 1
            for row in range(n_rows):
                cell = np.uint32(a[row] * width + b[row])
                if table[cell]:
                    chance = (counts[i, a[row]] - 1) * (counts[j, b[row]] - 1) / n_rows
                    gain += table[cell] * np.log((table[cell] - 1 + _PRIOR) / (chance + _PRIOR))
                    table[cell] = 0
            gains[i, j] = gains[j, i] = gain


def _table(codes: NDArray[np.int32], shape: Indices, hide_rows: bool) -> NDArray[np.uint8]:
    a, b = codes
    counts = np.bincount(a * shape[1] + b, minlength=shape[0] * shape[1]).reshape(shape)
    chance = np.outer(*((counts.sum(axis=axis) - 1).clip(0) for axis in (1, 0))) / len(a)
    # A table that will be saved tells nothing of a pair that few rows have.
    others = np.where(counts >= FEWEST, counts - 1, 0) if hide_rows else (counts - 1).clip(0)
    ratios = np.log((others + _PRIOR) / (chance + _PRIOR))
    return RATIOS.searchsorted(ratios).astype(np.uint8).ravel()


class Codings(NamedTuple):
    """Ways to give the pilot's cells small codes. A cell may have two: a fine one and a coarse."""

    codes: NDArray[np.int32]
    """Codings x rows."""
    cells: Indices
    fine: Indices
    sizes: Indices

    def gains(self) -> Floats:
        """For every two, in each row. Those that chance would explain are 0."""
        count, width = len(self.codes), int(self.sizes.max(initial=1))
        codes = np.ascontiguousarray(self.codes[:, : max(2 * _TABLE_WORK // (count**2 + 1), 1024)])
        counts, gains = np.zeros((count, width)), np.zeros((count, count))
        for own, row in zip(codes, counts, strict=True):
            row[:] = np.bincount(own, minlength=width)
        _gains(codes, counts, self.cells, np.zeros(width * width, np.int32), gains)
        return np.where(gains > _SURE, gains / codes.shape[1], 0)


def fit_pairs(codings: Codings, gains: Floats, most: int, hide_rows: bool) -> Pairs:
    """Each cell with those that predict it best."""
    chosen: dict[frozenset[int], tuple[int, int]] = {}
    partners, cells = np.zeros(codings.cells.max(initial=0) + 1), codings.cells.tolist()
    candidates = np.argwhere(np.tril(gains) > 0)
    for i, j in candidates[np.argsort(-gains[*candidates.T], kind="stable")].tolist():
        both = [cells[i], cells[j]]
        if frozenset(both) not in chosen and partners[both].min() < _PARTNERS:
            chosen[frozenset(both)] = i, j
            partners[both] += 1
    picks = np.array([*chosen.values()][:most], np.int64).reshape(-1, 2)
    tables = [_table(codings.codes[pair], codings.sizes[pair], hide_rows) for pair in picks]
    return Pairs(
        codings.cells[picks],
        codings.fine[picks],
        codings.sizes[picks[:, 1]],
        np.cumsum([0, *map(len, tables)]),
        np.concatenate([np.zeros(0, np.uint8), *tables]),
    )


def most_related(x: Floats, y: Floats, numbers: NDArray[np.bool_]) -> tuple[int, int] | None:
    """The cell of x and the cell of y, both as cells x rows, that go together most, in any way."""
    cells = np.vstack([x, y])
    if len(cells) > _MOST_TRACED:
        return None
    codes = np.empty(cells.shape, np.int32)
    for own, values, is_number in zip(codes, cells, numbers, strict=True):
        below = np.sort(values).searchsorted(values) * _GRADES // len(values)
        own[:] = below if is_number else np.unique(values, return_inverse=True)[1] % (4 * _GRADES)
    sides = (np.arange(len(cells)) >= len(x)).astype(np.int64)
    gains = Codings(codes, sides, sides, np.array([4 * _GRADES])).gains()[: len(x), len(x) :]
    return divmod(int(gains.argmax()), len(y)) if gains.any() else None
