"""One model of the long-run variance: how far the mean of a series of runs strays by chance.

The mean is the zeroth coefficient of the runs' cosine transform. The next ones are about
independent, no true mean reaches them, and they show the spectrum near frequency zero (Lazarus,
Lewis, Stock and Watson, 2018). That spectrum is taken to be white; or white plus an AR(1) part,
over a grid of strengths and decays that reaches to a random walk; or that of fractional noise
(Mueller, 2014). A shape may hold for the lowest cosines only, so that a season cannot mislead it.
Whittle's likelihood gives a posterior over the shapes, and so over the variance of the mean.

`benchmarks/level.py dependence` measures what the constants below give.
"""

import copy
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from dkt.kernels.distances import Floats

FEWEST_RUNS = 8
"""A shorter series has no spectrum to speak of."""

FEW = 16
"""Independent stretches, with fewer than which a test is all but blind."""

RARE = 1e-3
"""A chance below which a thing is taken to be no accident."""

CLEARLY = 7.0
"""The same as a z-score, for a quadratic form, whose tail is longer than the normal's."""

DECISIVE = 100.0
"""A Bayes factor, on the scale of Jeffreys."""

INFLATED = 2.0
"""A ratio of two estimated variances that their errors do not give."""

# The grids.
_EDGES = np.append([0, 1], np.outer(2 ** np.arange(9), [2, 3])[:-1])  # of the bands of cosines
_CUTOFFS = (4, 8, 16)  # a shape holds up to one of these cosines, or for all
_HURST = np.array([0.6, 0.7, 0.8, 0.9])
_STRENGTHS = np.append(2.0 ** np.arange(-3, 3), 4.0 ** np.arange(2, 9))  # at the first cosine
_LONG_STRENGTHS = (1, 3, 9, 81, 6561)  # of fractional noise

# The tuned constants.
_PRIOR = np.array([0.25, 0.5, 0.25])  # of white noise, AR(1) and fractional noise
_DOUBT = 0.35  # the Bayes factor at which rows count as dependent
_SHORT = 24.0  # over the number of runs, if that is more
_FREE_RANGE = 8.0  # of the log of a band's level, beyond the cutoff
_MISFIT = 400.0  # over its highest cosine: the most degrees of freedom in a band of a view
_PRIOR_SERIES = 4.0  # what the plain prior is worth, beside the series that share one
LOW = 8  # the cosines that show in how many directions a view's mean strays
_RARE_FAMILY = 0.005  # the prior of each family that matters only to a map of many series
_FROZEN = 256.0  # so steep a spectrum may rise as much again at zero, if the series barely moves
_LASTING = 8.0  # a spectrum this much higher at zero than at the last cutoff has not levelled off

_AT_ONCE = 96  # series, whose posteriors then stay in cache
_SHARING = 1024  # series that fit a shared prior
_EM_STEPS = 50
_TINY = 1e-100


class Series(NamedTuple):
    """The runs of one sample, in stored order."""

    values: Floats
    """Their sums as runs x features, or their inner products as views x runs x runs."""
    counts: Floats
    apart: slice = slice(0)
    """Runs that have a mean of their own, which is then not taken for dependence."""

    @property
    def _layout(self) -> "_Layout":
        return self.counts.astype(np.float64).tobytes(), *self.apart.indices(len(self.counts))[:2]

    @property
    def precision(self) -> np.dtype[Any]:
        return np.result_type(self.values, np.float32)

    def times(self, weights: Floats) -> Floats:
        """Weighted sums of the runs, in their own precision."""
        return weights.astype(self.precision, copy=False) @ self.values

    def cosines(self, count: int) -> Floats:
        """Cosines x runs. On independent rows each coefficient varies as the mean row does."""
        return _cosines(self._layout, count)

    def deviations(self) -> Floats:
        """Runs x series: each run's squared distance from its share of the mean."""
        means, rows = _centring(self._layout)
        if self.values.ndim == 2:
            found = np.empty_like(self.values, self.precision)  # laid out as they are
            np.matmul(rows.T.astype(found.dtype), self.times(means), out=found)
            return np.square(np.subtract(self.values, found, out=found), out=found)
        along = means @ self.values
        pull = 2 * along - np.einsum("vpg,pg->vp", along, means)[..., None] * rows
        return (np.einsum("vgg->vg", self.values) - (pull * rows).sum(axis=1)).T.clip(0)

    def plain_variance(self) -> Floats:
        """Of each mean, were the runs independent."""
        counts, values = self.counts, self.values
        if values.ndim == 2:  # with no copy of what may be thousands of features
            means, rows = _centring(self._layout)
            centres = means @ values
            pull = 2 * rows @ values - (rows**2).sum(axis=1)[:, None] * centres
            total = (np.einsum("gf,gf->f", values, values) - (pull * centres).sum(axis=0)).clip(0)
        else:
            total = self.deviations().sum(axis=0)
        return total / max(counts.sum() ** 2 - counts @ counts, 1)


_Layout = tuple[bytes, int, int]  # the counts, and the ends of the stretch apart


@functools.lru_cache(8)
def _centring(layout: _Layout) -> tuple[Floats, Floats]:
    """For the stretch and the rest: what gives its mean row, and each run's rows in it."""
    counts = np.frombuffer(layout[0])
    inside = np.zeros(len(counts), bool)
    inside[layout[1] : layout[2]] = True
    parts = np.array([part for part in (inside, ~inside) if part.any()])
    return parts / (parts @ counts)[:, None], parts * counts


@functools.lru_cache(8)
def _waves(count: int, size: int) -> Floats:
    return np.cos(np.pi * np.arange(1, count + 1)[:, None] * (np.arange(size) + 0.5) / size)


@functools.lru_cache(8)
def _cosines(layout: _Layout, count: int) -> Floats:
    counts, (means, rows) = np.frombuffer(layout[0]), _centring(layout)
    basis = _waves(count, len(counts))
    basis = basis - basis @ rows.T @ means
    return basis / np.sqrt((basis**2 @ counts + _TINY) * counts.sum())[:, None]


@functools.cache
def _edges(n_runs: int) -> NDArray[np.int64]:
    count = min(max(n_runs - 2, 1), _EDGES[-1])
    return np.append(_EDGES[count > _EDGES], count)


@functools.lru_cache(8)
def _averaging(n_runs: int) -> Floats:
    """Bands x cosines."""
    edges = _edges(n_runs)
    return np.add.reduceat(np.eye(edges[-1]), edges[:-1]) / np.diff(edges)[:, None]


def n_bands(n_runs: int) -> int:
    """How many numbers the spectrum of so many runs is kept in."""
    return len(_edges(n_runs)) - 1


def _directions(products: Floats) -> Floats:
    """``(tr S)^2 / tr S^2``, from the inner products between vectors of covariance S."""
    lengths = np.einsum("vjj->vj", products)
    own = (lengths**2).sum(axis=1)
    across = np.einsum("vjk,vjk->v", products, products) - own
    return np.maximum((lengths.sum(axis=1) ** 2 - own) / np.maximum(across, _TINY**2), 1)


class Spectrum(NamedTuple):
    """Of many series, each a feature or a view.

    It describes one sample's mean, or the difference between the means of independent samples.
    For paired samples, give the one series of their differences.
    """

    energy: Floats
    """Series x bands: the mean squared length of a coefficient."""
    freedom: Floats
    """Series x bands: the degrees of freedom of one such square."""
    directions: Floats
    """For each series, in how many directions its mean strays."""
    n_runs: int
    """Of the sample with the fewest."""

    @classmethod
    def of_features(cls, samples: Sequence[Series], floor: ArrayLike = 0.0) -> "Spectrum":
        """``floor`` is a squared mean that is only rounding."""
        n_runs = min(len(one.counts) for one in samples)
        bases = [one.cosines(_edges(n_runs)[-1]) for one in samples]
        squares = [one.times(basis).T ** 2 for basis, one in zip(bases, samples, strict=True)]
        energy, pooled = _banded(samples, bases, squares, floor)
        return cls(energy, pooled[:, None] + 0 * energy, np.ones(len(energy)), n_runs)

    @classmethod
    def of_grams(cls, samples: Sequence[Series], floor: ArrayLike = 0.0) -> "Spectrum":
        n_runs = min(len(one.counts) for one in samples)
        edges = _edges(n_runs)
        bases = [one.cosines(edges[-1]) for one in samples]
        halves = [basis @ one.values for basis, one in zip(bases, samples, strict=True)]
        pairs = list(zip(halves, bases, strict=True))
        squares = [np.einsum("vjg,jg->vj", half, basis).clip(0) for half, basis in pairs]
        energy, pooled = _banded(samples, bases, squares, floor)
        # A slow part may lie in fewer directions than the rest.
        total = np.sum([half[:, : 4 * LOW] @ basis[: 4 * LOW].T for half, basis in pairs], axis=0)
        overall = _directions(total)
        low = np.minimum(overall, _directions(total[:, :LOW, :LOW]))
        freedom = np.where(edges[1:] <= LOW, low[:, None], overall[:, None])
        return cls(energy, freedom, np.maximum(low / pooled, 1), n_runs)

    def tempered(self) -> "Spectrum":
        """For a posterior of views. In many directions a spectrum is known so closely that no shape
        fits it, so a band counts for less the further it is from zero."""
        edges = _edges(self.n_runs)
        return self._replace(freedom=1 / (1 / self.freedom + np.diff(edges) * edges[1:] / _MISFIT))

    @classmethod
    def joined(cls, parts: Sequence["Spectrum"]) -> "Spectrum":
        energy, freedom, directions = (np.concatenate([p[i] for p in parts]) for i in range(3))
        return cls(energy, freedom, directions, parts[0].n_runs)

    def only(self, which: slice | NDArray[np.int64] | NDArray[np.bool_]) -> "Spectrum":
        return Spectrum(
            self.energy[which], self.freedom[which], self.directions[which], self.n_runs
        )

    def batches(self) -> Iterator[tuple[slice, "Spectrum"]]:
        for start in range(0, max(len(self.energy), 1), _AT_ONCE):
            yield slice(start, start + _AT_ONCE), self.only(slice(start, start + _AT_ONCE))

    def evidence(self) -> Floats:
        """For each series, the log of the Bayes factor against independent runs."""
        shapes, found = _shapes(self.n_runs), []
        coloured = shapes.prior * np.tile((shapes.bands != 1).any(axis=1), len(shapes.used))
        for _, some in self.batches():
            logs = _fit(some, shapes).logs
            top = logs.max(axis=1)
            mean = _relative(logs) @ coloured / coloured.sum()
            found.append(top - logs[:, 0] + np.log(mean + _TINY))
        return np.concatenate(found)


def _banded(
    samples: Sequence[Series], bases: Sequence[Floats], squares: Sequence[Floats], floor: ArrayLike
) -> tuple[Floats, Floats]:
    """The samples' squares, added up and averaged by band; and how many samples that is worth."""
    n_runs = min(len(one.counts) for one in samples)
    edges, average = _edges(n_runs), _averaging(n_runs)
    banded = np.array([own @ average.T.astype(own.dtype) for own in squares], np.float64)
    energy, totals = banded.sum(axis=0), banded @ np.diff(edges).astype(float) + _TINY
    # One wild run at either end would shape the high bands, even if the runs' signs were random.
    each = zip(bases, (one._replace(values=one.deviations()) for one in samples), strict=True)
    shares = [own.times(average @ basis**2) for basis, own in each]
    by_chance = np.array(shares, np.float64).sum(axis=0).T
    low = edges[1:] <= _CUTOFFS[-1]
    usual = np.average(by_chance[:, low], axis=1, weights=np.diff(edges)[low])
    energy[:, ~low] *= usual[:, None] / (by_chance[:, ~low] + _TINY)
    pooled = 1 / ((totals / totals.sum(axis=0)) ** 2).sum(axis=0)
    return energy + np.reshape(floor, (-1, 1)) + _TINY, pooled


def credibility(samples: Sequence[Series]) -> Floats:
    """For each series, the share of its evidence that counts: 1 if its runs are Gaussian.

    Where a few runs hold all of the variation, it is no rare thing that two are neighbours.
    """
    squares = np.vstack([one.deviations() for one in samples], dtype=np.float64) + _TINY
    squares /= squares.max(axis=0)
    return np.minimum(3 * np.mean(squares, axis=0) ** 2 / np.mean(squares**2, axis=0), 1)


def pooled_evidence(*spectra: Spectrum) -> float:
    """The log of the mean Bayes factor, in which each spectrum has an equal say.

    However the series go together, independent runs reach ``log(1 / p)`` with a chance below p.
    """
    return pool_evidence(*(each.evidence() for each in spectra))


def pool_evidence(*found: Floats) -> float:
    means = [_log_mean(each) for each in found if len(each)]
    return _log_mean(np.array(means)) if means else -np.inf


def _log_mean(logs: Floats) -> float:
    return float(np.logaddexp.reduce(logs) - np.log(len(logs)))


def shows_dependence(evidence: Any, n_runs: int) -> Any:
    """Whether to give up exact signs. A series of independent runs does so one time in twenty."""
    return (n_runs >= FEWEST_RUNS) & (evidence > np.log(max(_DOUBT, _SHORT / n_runs)))


@dataclass(frozen=True, eq=False)
class _Shapes:
    """A hypothesis is a cutoff and a shape. The first is white throughout."""

    bands: Floats
    """Shapes x bands, as shares of the spectrum at zero."""
    used: NDArray[np.bool_]
    """Cutoffs x bands."""
    prior: Floats
    lasting: NDArray[np.bool_]

    @functools.cached_property
    def inverses(self) -> Floats:
        """Of each band under each hypothesis, or 0 beyond the cutoff; and then their logs."""
        found = np.hstack([used[:, None] / self.bands.T for used in self.used])
        return np.stack([found, np.log(found, where=found > 0, out=np.zeros_like(found))])


def _slow_parts(count: int) -> tuple[Floats, Floats]:
    """The variances of the cosine coefficients, from the zeroth: of AR(1), of fractional noise."""
    # The decay over the whole series is twice its number of independent stretches.
    j, decay = np.arange(count + 1), 2 ** np.arange(-0.5, np.log2(2 * np.pi * count))[:, None]
    width = decay**2 + (np.pi * j) ** 2
    ends = np.where(j, 4, 2) * (decay / width) ** 2 * (1 - (-1.0) ** j * np.exp(-decay))
    places = np.arange(max(2 * count, 128))
    basis = np.cos(np.pi * j[:, None] * (places + 0.5) / len(places))
    lags, power = np.abs(places[:, None] - places), 2 * _HURST[:, None, None]
    covariance = (lags + 1) ** power + np.abs(lags - 1) ** power - 2 * lags**power
    return 2 * decay / width - ends, (basis @ covariance * basis).sum(2) / (basis**2).sum(1)


def _by_band(spectra: Floats, edges: NDArray[np.int64]) -> Floats:
    return np.add.reduceat(spectra[:, 1:] / spectra[:, :1], edges[:-1], axis=1) / np.diff(edges)


@functools.cache
def _shapes(n_runs: int, rare: bool = False) -> _Shapes:
    edges = _edges(n_runs)
    autoregressive, fractional = (slow / slow[:, 1:2] for slow in _slow_parts(edges[-1]))
    mixed = np.vstack([1 + strength * autoregressive for strength in _STRENGTHS])
    # None rises more beyond the first cosine than up to it: no data could refute that.
    mixed = mixed[mixed[:, 0] <= mixed[:, 1] ** 2]
    long = np.vstack([1 + strength * fractional[:-1] for strength in _LONG_STRENGTHS])
    families = [np.ones((1, edges[-1] + 1)), mixed, long]
    shares = _PRIOR
    if rare:
        frozen = mixed[mixed[:, 0] > _FROZEN * mixed[:, -1]]
        frozen[:, 0] *= _FROZEN
        added = [family for family in (frozen, fractional[-1:]) if len(family)]
        families, shares = [*families, *added], np.append(shares, [_RARE_FAMILY] * len(added))
    spectra, sizes = np.vstack(families), [len(family) for family in families]
    cutoffs = np.array([edges[-1], *(cutoff for cutoff in _CUTOFFS if cutoff < edges[-1])])
    lasting = spectra[:, 0] > _LASTING * spectra[:, np.minimum(cutoffs, _CUTOFFS[-1])].T
    prior = np.tile(np.repeat(shares / shares.sum() / sizes, sizes), len(cutoffs)) / len(cutoffs)
    return _Shapes(_by_band(spectra, edges), edges[1:] <= cutoffs[:, None], prior, lasting.ravel())


def _stated_shapes(n_runs: int, memory: float) -> _Shapes:
    """From white noise to a moving average over the memory, which is the worst that it allows.

    They hold for about as many cosines as there are stretches of that length.
    """
    edges, share = _edges(n_runs), min(memory / n_runs, 1.0)
    average = np.sinc(np.arange(edges[-1] + 1) * share / 2) ** 2
    used = (edges[:-1] + edges[1:]) / 2 * share <= 1
    bands = _by_band(1 + np.linspace(0, 1, 3)[:, None] * (average - 1), edges)
    return _Shapes(np.where(used, bands, 1), used[None], np.full(3, 1 / 3), np.zeros(3, bool))


class _Fit(NamedTuple):
    """Series x hypotheses. Under each, the variance of the mean is ``scale / Gamma(shape)``."""

    logs: Floats
    """Of the likelihood, with the level of the spectrum integrated out."""
    scale: Floats
    shape: Floats


def _fit(spectrum: Spectrum, shapes: _Shapes) -> _Fit:
    """In single precision, which is several times faster, unless the energies are in double."""
    half = spectrum.freedom * np.diff(_edges(spectrum.n_runs)) / 2
    weighed, used = half * spectrum.energy, shapes.used
    dtype = np.result_type(spectrum.energy, np.float32)
    inverses, penalties = shapes.inverses.astype(dtype, copy=False)
    scale, logs = weighed.astype(dtype) @ inverses, half.astype(dtype) @ penalties
    shape = half @ used.T
    own = (half * np.log(weighed) - special.gammaln(half) + np.log(_FREE_RANGE)) @ used.T
    shape, own = (
        each.astype(dtype).repeat(len(shapes.bands), axis=1)
        for each in (shape, own + special.gammaln(shape))
    )
    logs += own - shape * np.log(scale)
    return _Fit(logs, scale, shape)


def _relative(logs: Floats) -> Floats:
    """Each row as shares of its largest. None is so small that arithmetic on it is slow."""
    least = np.log(np.finfo(logs.dtype).tiny) / 2
    return np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), least))


class LongRun:
    """The posterior of each series' long-run variance.

    Parameters
    ----------
    share : bool
        Fit the prior to the series themselves, so that many alike tell each other what they are.
    worth : float, optional
        How many times the plain prior they are then worth together, if their number does not say.
        Such a map is tested far out in the tail, so it also gets two rare families of shapes.
    memory : float, optional
        Runs further apart than this are independent, as the user states. It may be a fraction.
    """

    def __init__(
        self,
        spectrum: Spectrum,
        *,
        share: bool = False,
        worth: float | None = None,
        memory: float | None = None,
    ) -> None:
        n_runs, self._spectrum = spectrum.n_runs, spectrum
        rare = worth is not None
        self._shapes = _shapes(n_runs, rare) if memory is None else _stated_shapes(n_runs, memory)
        self._prior = plain = self._shapes.prior
        self._own = self._plain = 0.0  # the shares of the prior: each series', and the plain one's
        if share and len(spectrum.energy):
            some = spectrum.only(slice(None, None, -(-len(spectrum.energy) // _SHARING)))
            logs = _fit(some, self._shapes).logs
            likelihood = _relative(logs).astype(np.float64)
            weight = len(logs) / _PRIOR_SERIES if worth is None else min(worth, len(logs))
            self._own, self._plain = weight / (weight + 1) / len(logs), 1 / (weight + 1)
            for _ in range(_EM_STEPS):
                counts = self._prior * (1 / (likelihood @ self._prior) @ likelihood)
                self._prior = self._own * counts + self._plain * plain

    def of(self, spectrum: Spectrum) -> "LongRun":
        """Other series of the same kind, under the same prior."""
        other = copy.copy(self)
        other._spectrum = spectrum
        other.__dict__.pop("_summaries", None)
        return other

    def only(self, which: NDArray[np.bool_]) -> "LongRun":
        """Some of the series, under the prior of them all."""
        return self.of(self._spectrum.only(which))

    def _posteriors(self) -> Iterator[tuple[slice, Floats, _Fit]]:
        for at, some in self._spectrum.batches():
            fit = _fit(some, self._shapes)
            likelihood, prior = _relative(fit.logs), self._prior.astype(fit.logs.dtype)
            chances = likelihood * prior
            if self._own:  # a series that is like no other must not vouch for itself
                own = chances * (float(self._own) / chances.sum(axis=1, keepdims=True))
                least = (self._plain * self._shapes.prior).astype(prior.dtype)
                chances = likelihood * np.maximum(prior - own, least)
            yield at, chances / chances.sum(axis=1, keepdims=True), fit

    @functools.cached_property
    def _summaries(self) -> Floats:
        found = np.empty((3, len(self._spectrum.energy)))
        for at, chances, fit in self._posteriors():
            logs = np.log(fit.scale / fit.shape)
            mean = np.einsum("sh,sh->s", chances, logs)
            spread = np.einsum("sh,sh->s", chances, (logs - mean[:, None]) ** 2)
            found[:, at] = mean, chances @ self._shapes.lasting, np.sqrt(spread)
        return found

    @property
    def variance(self) -> Floats:
        """Of each mean, summed over a view's directions: the posterior's geometric mean."""
        return np.exp(self._summaries[0])

    @property
    def lasting(self) -> Floats:
        """The chance that dependence lasts for much of the series: a trend, a sort, a walk."""
        return self._summaries[1]

    def least_variance(self, chance: float) -> Floats:
        """About that which each mean's variance exceeds with this chance."""
        return self.variance * np.exp(-special.ndtri(chance) * self._summaries[2])

    def _scales(self, fit: _Fit, unseen: float) -> Floats:
        return fit.scale * np.where(self._shapes.lasting, unseen, 1).astype(fit.scale.dtype)

    def scores(self, means: Floats, unseen: float = 1.0) -> Floats:
        """For each feature, the size of a standard normal score as rare as its mean.

        Where dependence lasts, the variance is taken to be ``unseen`` times what the runs show.
        """
        tails = np.empty(len(means))
        for at, chances, fit in self._posteriors():
            # Student's tail by Wallace (1959), and the normal one by Borjesson and Sundberg (1979).
            halves = (means[at, None] ** 2 / 2).astype(chances.dtype)
            squares = (2 * fit.shape - 0.5) * np.log(1 + halves / self._scales(fit, unseen))
            mills = 0.661 * np.sqrt(squares) + 0.339 * np.sqrt(squares + 5.51)
            logs = np.log(chances / mills) - squares / 2
            tails[at] = logs.max(axis=1) + np.log(_relative(logs).sum(axis=1) / np.sqrt(2 * np.pi))
        return np.maximum(-special.ndtri_exp(tails), 0)

    def draw(self, count: int, rng: np.random.Generator, unseen: float = 1.0) -> Floats:
        """Series x ``count`` squared lengths that chance could give the mean."""
        variances = []
        for _, chances, fit in self._posteriors():
            for own, scale, shape in zip(
                chances, self._scales(fit, unseen), fit.shape, strict=True
            ):
                chosen = rng.choice(len(own), count, p=own)
                variances.append(scale[chosen] / rng.gamma(shape[chosen]))
        drawn, spectrum = np.reshape(variances, (-1, count)), self._spectrum
        # What the spectrum gains towards zero, it gains in the few directions that are slowest.
        low = spectrum.energy[:, _edges(spectrum.n_runs)[1:] <= LOW].mean(axis=1, keepdims=True)
        most = 1 / (1 / spectrum.directions + 1 / _MISFIT)  # no shape fits more closely than that
        directions = np.maximum(most[:, None] * np.minimum(low / drawn, 1), 1)
        # The skewness lies between that of one direction and that of as many equal ones.
        middle = np.sqrt(directions)
        return drawn * (1 + (rng.chisquare(middle) - middle) / np.sqrt(middle * directions))
