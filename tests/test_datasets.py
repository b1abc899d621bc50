import pickle
from functools import partial
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from dkt import datasets
from dkt.data.synthetic import blocks
from dkt.data.synthetic.models import Machine
from dkt.errors import InputError

GENERATORS = [
    partial(datasets.gaussian, d=3, shift=1, scale=2, columns=2),
    partial(datasets.gaussian_mixture, scale=2),
    partial(datasets.perturbed_uniform, d=2, amplitude=0.5),
    datasets.gamma,
    partial(datasets.rbm, d=5, hidden=3, sweeps=3, perturbation=0.1),
    partial(datasets.ar1, d=2),
]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 64)


@pytest.mark.parametrize("generate", GENERATORS)
def test_values_depend_on_the_seed_and_not_on_the_chunks(generate, small_blocks):
    whole = generate(301, rng=1, chunks=None)
    assert (type(whole), whole.dtype, len(np.unique(whole, axis=0))) == (np.ndarray, "f4", 301)
    for chunks in ("auto", 7, 64, 300):
        lazy = pickle.loads(pickle.dumps(generate(301, rng=1, chunks=chunks)))
        assert_array_equal(lazy.compute(), whole)
    assert not np.isin(generate(301, rng=2, chunks=None), whole).all(axis=1).any()
    assert len({generate(301, rng=rng).name for rng in (1, 1, 2, None, None)}) == 4


def test_other_parameters_make_another_dask_array():
    x, y = (datasets.gaussian(9, shift=shift, rng=0) for shift in (0, 1))
    assert_allclose((y - x).compute(), 1, atol=1e-6)


def test_any_row_of_a_terabyte_can_be_made_alone():
    x = datasets.gaussian(2**32, 64, rng=0)
    assert (x.nbytes, x.npartitions) == (2**40, 2**16)
    assert_allclose(x[-5000:].compute().std(), 1, atol=0.01)


def test_gaussian_draws_are_normal_and_independent():
    x = datasets.gaussian(2**22 + 1, rng=0, chunks=None)[:, 0].astype(float)
    edges = [-np.inf, *np.linspace(-4.5, 4.5, 91), np.inf]
    expected = len(x) * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(x, edges)[0], expected).pvalue > 0.001
    # The second lag joins the two values of a Box-Muller pair, and the third two blocks.
    for lag, power in product([1, 2**17, 2**18], [1, 2]):
        assert abs(np.corrcoef(x[lag:] ** power, x[:-lag] ** power)[0, 1]) < 0.002


def test_gaussian_moves_the_leading_columns():
    x = datasets.gaussian(100_000, 3, shift=[0, 5], scale=3, columns=2, rng=0, chunks=None)
    assert_allclose([x.mean(axis=0), x.std(axis=0)], [[0, 5, 0], [3, 3, 1]], atol=0.03)


def test_one_part_of_the_mixture_is_wider():
    x = datasets.gaussian_mixture(100_000, scale=1.3, rng=0, chunks=None)
    for corner in product([1, -1], repeat=2):
        part = x[(np.sign(x) == corner).all(axis=1)].astype(float)
        assert_allclose(len(part) / len(x), 0.25, atol=0.005)
        assert_allclose(part.mean(axis=0), np.multiply(20, corner), atol=0.03)
        assert_allclose(part.std(axis=0), 1.3 if corner == (1, 1) else 1, atol=0.02)


@pytest.mark.parametrize("d", [1, 2])
def test_perturbed_uniform_has_the_stated_density(d):
    n, amplitude = 600_000, 0.4
    x = datasets.perturbed_uniform(n, d, amplitude=amplitude, rng=0, chunks=None)
    counts = np.histogramdd(x, 16, [(0, 1)] * d)[0]
    w = (np.arange(4000) + 0.5) / 2000 - 1
    bump = np.exp(1 - 1 / (1 - w**2)).reshape(4, -1).mean(axis=1)
    ripple = np.r_[bump, -bump] if d == 1 else np.outer(np.r_[bump, -bump], np.r_[bump, -bump])
    signs = np.sign(counts[(slice(1, None, 8),) * d] - counts.mean())
    expected = counts.mean() * (1 + amplitude * np.kron(signs, ripple))
    assert counts.sum() == n
    assert stats.chisquare(counts.ravel(), expected.ravel()).pvalue > 0.001


def test_gamma_and_its_score():
    law, x = stats.gamma(3, scale=2), datasets.gamma(9999, shape=3, scale=2, rng=0, chunks=None)
    assert stats.kstest(x[:, 0], law.cdf).pvalue > 0.001
    score, x = pickle.loads(pickle.dumps(datasets.gamma_score(shape=3, scale=2))), x.astype(float)
    assert_allclose(score(x), (law.logpdf(x + 1e-6) - law.logpdf(x - 1e-6)) / 2e-6, atol=1e-5)


def test_a_small_machine_matches_the_sum_over_its_hidden_states():
    weights, b, c = Machine.random(3, 2, seed=5)
    states = np.array(list(product([-1, 1], repeat=2)))
    means = states @ weights.T / 2 + b

    def log_density(x):
        return special.logsumexp(x @ means.T + states @ c, axis=1) - (x**2).sum(axis=1) / 2

    x = datasets.rbm(20_000, 3, hidden=2, model=5, sweeps=50, rng=0, chunks=None).astype(float)
    shares = special.softmax(states @ c + (means**2).sum(axis=1) / 2)
    assert_allclose(x.mean(axis=0), shares @ means, atol=0.03)
    slopes = [(log_density(x + h) - log_density(x - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
    score = pickle.loads(pickle.dumps(datasets.rbm_score(3, hidden=2, model=5)))
    assert_allclose(score(x), np.transpose(slopes), atol=1e-6)


@pytest.mark.parametrize(("perturbation", "fits"), [(0, True), (0.03, False)])
def test_the_score_has_mean_zero_only_without_a_perturbation(perturbation, fits):
    scores = datasets.rbm_score()(datasets.rbm(3000, perturbation=perturbation, rng=0, chunks=None))
    z = scores.mean(axis=0) / stats.sem(scores)
    assert (stats.chi2(50).sf(z @ z) > 0.001) == fits


def test_ar1_is_stationary_and_continuous_across_blocks(small_blocks):
    x = datasets.ar1(40_000, 2, correlation=0.9, rng=0, chunks=None)
    shocks = (x[1:] - 0.9 * x[:-1]) / np.sqrt(1 - 0.9**2)
    assert stats.kstest(shocks.ravel(), "norm").pvalue > 0.001
    assert stats.kstest(shocks[31::32].ravel(), "norm").pvalue > 0.001
    assert_allclose(datasets.ar1(2, 9999, rng=0, chunks=None).std(axis=1), 1, atol=0.03)


@pytest.mark.parametrize(
    ("generate", "options"),
    [
        (datasets.gaussian, {"d": 0}),
        (datasets.gaussian, {"columns": 2}),
        (datasets.gaussian, {"shift": [1, 2]}),
        (datasets.gaussian, {"chunks": (5, 1)}),
        (datasets.perturbed_uniform, {"amplitude": 1.5}),
        (datasets.gamma, {"shape": 0}),
        (datasets.ar1, {"correlation": 1}),
    ],
)
def test_bad_options_are_named(generate, options):
    with pytest.raises(InputError, match=f"{next(iter(options))} must be"):
        generate(10, **options)
