"""Resampling and combining, against direct computation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dkt
from dkt.inference.combining import METHODS, Combination, combine
from dkt.inference.permutations import draw_orders, permuted_products
from dkt.inference.resampling import Resampled
from dkt.inference.signs import contrast_of, flip_signs
from dkt.kernels.hashing import shuffled_indices
from tests import naive


def resampled(statistics):
    views = len(statistics)
    return Resampled(statistics, np.full(views, 1e-12), np.ones(views), 100.0)


@pytest.mark.parametrize("method", METHODS)
def test_combining_is_exact_whichever_resample_is_observed(rng, method):
    """Every column is as likely as any other to be the observed one, so at most 5% may reject."""
    statistics = rng.normal(size=(4, 1)) * rng.normal(size=200) + rng.normal(size=(4, 200))
    how = Combination(method, np.array([0.1, 0.2, 0.3, 0.4]), 0.05)
    judged = [0, *range(100, 200)] if method == "bisection" else range(200)
    pvalues = []
    for column in judged:
        order = np.arange(200)
        order[[0, column]] = column, 0
        pvalues.append(combine([resampled(statistics[:, order])], how).pvalue)
    assert 0.02 <= np.mean(np.array(pvalues) <= 0.05) <= 0.05


def test_bisection_is_the_papers_algorithm(rng):
    weights, decisions = np.array([0.5, 0.3, 0.2]), []
    for shift in np.linspace(0, 3, 60):
        statistics = rng.normal(size=(3, 801)) + rng.normal(size=801)
        statistics[:, 0] += shift
        ours = combine([resampled(statistics)], Combination("bisection", weights, 0.05))
        parts = statistics[:, 0], statistics[:, 1:401], statistics[:, 401:]
        reject, u = naive.aggregated_test(*parts, weights, 0.05)
        assert (ours.pvalue <= 0.05) == reject
        assert_allclose(ours.levels, u * weights, rtol=1e-6)
        decisions.append(reject)
    assert 0 < sum(decisions) < 60


def test_signs_and_sigma_are_computed_for_each_resample(rng):
    h = naive.mmd_core(*rng.normal(size=(2, 5, 2)), "gaussian", 1.0)
    contrast = contrast_of(h[None], np.ones((5, 5)), np.zeros(1))
    (null,) = flip_signs([contrast], 300, rng, sigma=True)
    expected = []
    for bits in range(16):
        signs = np.where([bits >> i & 1 for i in range(5)], -1, 1)
        flipped = h * np.outer(signs, signs) * (1 - np.eye(5))
        statistic = flipped.sum() / 20
        expected.append([statistic, 2 * np.sqrt(((flipped.sum(1) / 4) ** 2).mean() - statistic**2)])
    found = np.column_stack([null.statistics[0], null.sigma[0]])
    errors = np.abs(found[:, None] - expected).max(axis=2)
    assert errors[0, 0] < 1e-6
    assert errors.min(axis=1).max() < 1e-6
    assert errors.min(axis=0).max() < 1e-6


def test_permuted_products(rng):
    k, m = (a + a.transpose(0, 2, 1) for a in rng.normal(size=(2, 2, 37, 37)))
    orders = draw_orders(37, 5, rng)
    expected = [[naive.mean(a * b[p][:, p]) * 37 * 36 for p in orders] for a in k for b in m]
    assert_allclose(permuted_products(k, m, orders), expected, atol=1e-3)


def test_the_normaliser_of_mmd_fuse(rng):
    x, y = rng.normal(size=(30, 2)), rng.normal(1, size=(41, 2))
    pooled, ratios = np.vstack([x, y]), []
    for bandwidth in (1.0, 3.0):
        squares = (naive.kernel("gaussian", pooled, pooled, bandwidth) ** 2).sum() - 71
        ratios.append(naive.mmd(x, y, "gaussian", bandwidth) / np.sqrt(squares / (30 * 29)))
    nu = np.sqrt(30 * 29)
    result = dkt.mmd_test(x, y, design="complete", bandwidth=[1.0, 3.0], combine="fuse", rng=0)
    assert_allclose(result.statistic, np.log(np.exp(nu * np.array(ratios)).mean()) / nu, rtol=2e-3)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ("uniform", [1, 1, 1, 1]),
        ("decreasing", [1 / 3, 1, 1 / 2, 1 / 4]),
        ("increasing", [1 / 2, 1 / 4, 1 / 3, 1]),
        ("centred", [1, 1 / 2, 1, 1 / 2]),
        ([4, 3, 2, 1], [4, 3, 2, 1]),
    ],
)
def test_weightings(rng, weights, expected):
    result = dkt.mmd_test(*rng.normal(size=(2, 30)), bandwidth=[3, 1, 2, 4], weights=weights)
    assert_allclose([k.weight for k in result.kernels], np.divide(expected, sum(expected)))


@given(st.integers(1, 5000), st.integers(0, 2**62))
def test_shuffling_is_a_permutation_from_any_start(n, key):
    whole, tail = np.empty(n, np.int64), np.empty(n - n // 3, np.int64)
    shuffled_indices(key, n, 0, whole)
    shuffled_indices(key, n, n // 3, tail)
    assert sorted(whole) == list(range(n))
    assert (whole[n // 3 :] == tail).all()
