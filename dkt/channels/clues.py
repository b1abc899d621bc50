"""A channel's features one by one: which columns each concerns, and how to say what it shows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from dkt.inference.runs import Runs, Units
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Indices

_FEWEST = 5  # rows, without which a feature could not stand out
_MANY = 50  # rows, that the thinner sample should have where nothing else guards a rare feature
_UNEQUAL = 1.1
_ROUNDING = 1e-12  # of a feature's square


class Names(Protocol):
    """The user's words for a row's columns, which are numbered as the inputs have them."""

    def column(self, column: int) -> str: ...

    def values(self, column: int, values: Iterable[float], later: Iterable[bool] = ()) -> list[Any]:
        """The level that has each code, or else each number as the input holds it.

        ``later`` says for each whether it is the commoner in the later sample.
        """


class Moments(NamedTuple):
    """Groups x the input's columns, of each value less its column's centre. Gaps do not count."""

    centres: Floats
    rows: Floats
    sums: Floats
    squares: Floats

    @property
    def means(self) -> Floats:
        return self.centres + self.sums / self.rows.clip(1e-300)

    @property
    def deviations(self) -> Floats:
        rows = np.where(self.rows > 0, self.rows, np.inf)
        return np.sqrt((self.squares / rows - (self.sums / rows) ** 2).clip(0))


class Totals(NamedTuple):
    """What a sentence is made from. Two samples give two rows of each array: before, and after."""

    counts: Floats
    sums: Mapping[str, Floats]
    """By channel."""
    names: Names
    rows: Callable[[], Floats]
    """Some of the later rows, as the input has them, by which to name a value that is new."""
    moments: Moments | None = None


class Statement(NamedTuple):
    kind: str
    before: float
    after: float
    text: str
    subject: int | None = None
    """The column that it is about, if the sums decide that."""
    share: float = 1.0
    """Of the rows, that its figures are about."""
    cut: int | None = None
    """The slot of the tallies at whose end it cuts its column, if it does."""


class Clues(NamedTuple):
    """A family of like features, which makes one view. Each one's mean is its sum over its rows."""

    name: str
    """In the table of weights."""
    kind: str
    """Of the findings that it gives."""
    sums: Floats
    """Groups x features."""
    rows: Floats
    """The same shape, or one column for all."""
    shares: bool
    """Whether a row's feature is 0 or 1. If not, it is a score of about unit variance."""
    columns: Indices
    """For each feature, the input's columns that it concerns, and then -1. Its subject is first."""
    word: Callable[[int, Totals], Statement]
    """Given a feature's number."""
    segments: Floats | None = None
    """For each feature, the column and the value of the rows to which it is confined."""
    together: bool = False
    """Whether its view adds up the features' squares, or else looks for one that stands out."""
    clarity: Any = 1.0
    """How much each feature's sentence is preferred to another with the same evidence."""
    vouched: bool = True
    """Whether signs give its features valid p-values."""
    reach: float = 2.5
    """How far a score's mean moves for each share of the rows that changes: for a shift of normal
    rows, the root of 2 pi."""
    steps: Floats | None = None
    """For each group, how many rows each counted one stands for, if that is ever more than one."""
    blind: Callable[[Units], Any] = lambda units: False
    """Which features hold only chance hits, or cannot tell a difference from a slow drift."""


class Standing(NamedTuple):
    """Those features of a family that could show anything, ready to be resampled."""

    kept: Indices
    means: Floats
    """Pooled over two samples, or 0 against a model."""
    factors: Floats
    terms: Floats
    """Groups x features: less those means, and scaled to vary as if a row's variance were 1."""
    share: float = 1.0
    """See `Runs.thinned`."""

    def only(self, some: Indices) -> "Standing":
        kept, means, factors, terms, share = self
        return Standing(kept[some], means[some], factors[some], terms[:, some], share)


def single(columns: Any) -> Indices:
    return np.asarray(columns, np.int64).reshape(-1, 1)


def _fewest(units: Units, steps: Floats) -> float:
    """Signs are exact only between groups in which as many rows were counted. The guard for samples
    of unequal size serves too, if the larger had the more rows counted."""
    sizes = np.array(units.totals)
    counted, larger = sizes / steps, sizes.argmax()
    guarded = sizes.max() > _UNEQUAL * sizes.min() and counted[larger] >= counted[1 - larger]
    if guarded or steps.max() <= _UNEQUAL * steps.min():
        return _FEWEST
    return _MANY * counted.sum() / counted.min()


def standing(clues: Clues, units: Units, paired: bool) -> Standing:
    """On independent rows, no flip of signs changes which features are kept, or their scales."""
    if len(units.sizes) == 1:
        variances = np.einsum("gf,gf->f", clues.sums, clues.sums) / units.counts.sum()
        factors = 1 / np.sqrt(np.maximum(variances, 1))
        return Standing(np.arange(len(factors)), 0 * factors, factors, clues.sums * factors)
    each = np.ones(len(units.counts)) if clues.steps is None else clues.steps
    steps, sizes = units.means(each * units.counts), np.array(units.totals)
    hits, among = (1 / each) @ clues.sums, (1 / each) @ clues.rows
    seen = np.minimum(hits, among - hits) if clues.shares else among + 0 * hits
    kept = np.flatnonzero((seen >= _fewest(units, steps)) & np.logical_not(clues.blind(units)))
    terms, rows = clues.sums[:, kept], clues.rows[:, kept] if len(among) > 1 else clues.rows
    means = terms.sum(axis=0) / rows.sum(axis=0).clip(1e-300)
    terms -= rows * means
    squares = (terms[units.sample(0)] - terms[units.sample(1)] if paired else terms) ** 2
    noise = (steps / sizes).sum() / (1 / sizes).sum()
    # Between unequal samples a rare value in the smaller weighs most, and would drown the rest.
    ways = [noise / each / sizes.sum(), units.mean_weights**2 / (1 / sizes).sum()]
    variances = (np.stack(ways)[:, : len(squares)] @ squares).max(axis=0)
    varied = variances > _ROUNDING
    factors = 1 / np.sqrt(variances[varied])
    terms = terms if varied.all() else terms[:, varied]
    terms *= factors
    return Standing(kept[varied], means[varied], factors, terms, noise / steps[sizes.argmax()])


def with_clues(runs: Runs, families: Sequence[tuple[Clues, Standing]]) -> Runs:
    """Append a view for each family."""
    grams, noise, peaks, thinned = list[Floats](), [], list(runs.peaks), dict(runs.thinned)
    cuts = dict(runs.cuts)
    for clues, own in families:
        if own.share != 1:
            place = (False, len(runs.gram) + len(grams)) if clues.together else (True, len(peaks))
            thinned[place] = own.share
        if clues.together:
            grams.append(own.terms @ own.terms.T)
            noise.append(_ROUNDING * (1 + len(own.kept)) / runs.counts.sum())
        else:
            if clues.kind in ("quantile", "relation") and len(own.kept):
                series = np.unique(clues.columns[own.kept], axis=0, return_inverse=True)[1]
                cuts[len(peaks)] = series.ravel()
            peaks.append(own.terms if len(own.kept) else np.zeros((len(runs.counts), 1)))
    return replace(runs.with_grams(grams, noise), peaks=tuple(peaks), thinned=thinned, cuts=cuts)
