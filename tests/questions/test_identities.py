"""Identities between the discrepancies."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import dkt
from dkt.inference.combining import pool
from tests import naive


def test_hsic_with_the_label_kernel_is_an_mmd(rng):
    (m, n), labels = (30, 45), ["x"] * 30 + ["y"] * 45
    x, y = rng.normal(size=(m, 2)), rng.normal(1, size=(n, 2))
    hsic = dkt.hsic(np.vstack([x, y]), labels, bandwidth=(1.5, 1e-3), estimator="v")
    mmd = dkt.mmd(x, y, bandwidth=1.5, estimator="v")
    assert_allclose(hsic, 2 * m**2 * n**2 / (m + n) ** 4 * mmd)


def test_hsic_is_the_mmd_between_the_joint_and_the_marginals(rng):
    x = rng.normal(size=(20, 2))
    y = x[:, :1] + rng.normal(size=(20, 1))
    marginals = np.hstack([np.repeat(x, 20, axis=0), np.tile(y, (20, 1))])
    mmd = dkt.mmd(np.hstack([x, y]), marginals, bandwidth=1.2, estimator="v")
    assert_allclose(dkt.hsic(x, y, bandwidth=1.2, estimator="v"), mmd)


@pytest.mark.parametrize("kernel", ["gaussian", "laplace", "imq", "matern_2.5_l2"])
def test_limits_as_the_bandwidth_vanishes(rng, kernel):
    x, y = rng.normal(size=(2, 20, 3))
    options = {"kernel": kernel, "bandwidth": 1e-12}
    assert_allclose(dkt.mmd(x, y[:8], estimator="v", **options), 1 / 20 + 1 / 8)
    assert_allclose(dkt.hsic(x, y, estimator="v", **options), 1 / 20 - 1 / 400)
    assert_allclose([dkt.mmd(x, y, **options), dkt.hsic(x, y, **options)], 0, atol=1e-11)


@pytest.mark.parametrize("kernel", ["gaussian", "imq", "matern_2.5_l2"])
def test_stein_kernel_has_mean_zero_under_the_model(kernel):
    nodes, weights = np.polynomial.hermite_e.hermegauss(120)
    values = [dkt.ksd([node, 0.7], np.negative, kernel=kernel, bandwidth=3.0) for node in nodes]
    assert np.ptp(values) > 0.1
    assert abs(np.average(values, weights=weights)) < 1e-4


def test_ksd_with_the_centring_operator_is_the_one_sample_mmd(rng):
    x, mean, cov = rng.normal(size=(50, 2)), np.array([0.5, 0.0]), np.diag([0.4, 0.6])
    estimate = dkt.mmd(x, dkt.Gaussian(mean, cov), bandwidth=1.0, estimator="v")
    assert_allclose(estimate, naive.gaussian_model_core(x, mean, cov, 1.0).mean())
    drawn = rng.multivariate_normal(mean, cov, 6000)
    assert_allclose(estimate, dkt.mmd(x, drawn, bandwidth=1.0, estimator="v"), rtol=0.1)


@given(arrays(float, (7, 3), elements=st.floats(-1e3, 1e3)), st.floats(0.01, 1e6))
def test_fuse_lies_just_under_the_maximum(values, nu):
    fused, top = pool("fuse", values, np.full(7, 1 / 7), nu), values.max(axis=0)
    assert (top - np.log(7) / nu - 1e-9 <= fused).all()
    assert (fused <= top + 1e-9).all()


def test_one_block_and_all_diagonals_are_the_complete_statistic(rng):
    x, y = rng.normal(size=(2, 333, 3))
    complete = dkt.mmd(x, y, bandwidth=2.0, design=dkt.Complete(), estimator="paired_u")
    for design in (dkt.Block(333), dkt.Block(1000), dkt.Diagonal(332)):
        assert_allclose(dkt.mmd(x, y, bandwidth=2.0, design=design), complete)
