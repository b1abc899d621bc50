"""Arithmetic, against naive oracles."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dkt
from dkt.kernels.catalogue import FAMILIES
from tests import naive

KERNELS = [*FAMILIES, "rq_2.5"]
SMOOTH = [name for name, family in FAMILIES.items() if family.smooth] + ["rq_2.5"]
DESIGNS = [
    (dkt.Complete(), None),
    (dkt.Block(2), 2),
    (dkt.Block(50), 50),
    (dkt.Block(300), 300),
    (dkt.Diagonal(1), 1),
    (dkt.Diagonal(140), 140),
    (dkt.Linear(), None),
    (dkt.Cross(), None),
]
MEAN, COV = np.array([0.2, -0.1]), np.array([[0.5, 0.2], [0.2, 0.3]])


@pytest.mark.parametrize("estimator", ["u", "v"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_mmd_under_every_kernel(rng, kernel, estimator):
    x, y = rng.normal(size=(53, 3)), rng.normal(0.4, size=(70, 3))
    estimate = dkt.mmd(x, y, kernel=kernel, bandwidth=1.7, estimator=estimator)
    assert_allclose(estimate, naive.mmd(x, y, kernel, 1.7, estimator == "v"), rtol=1e-11)


@given(st.integers(2, 120), st.integers(2, 120), st.sampled_from([1, 2, 17, 400]))
def test_mmd_at_any_shape(m, n, d):
    rng = np.random.default_rng([m, n, d])
    x, y, bandwidths = rng.normal(size=(m, d)), rng.normal(size=(n, d)), d * 2.0 ** -np.arange(4)
    kernels = ["gaussian", "laplace"]
    expected = [naive.mmd(x, y, k, bandwidth) for k in kernels for bandwidth in bandwidths]
    assert_allclose(dkt.mmd(x, y, kernel=kernels, bandwidth=bandwidths), expected, atol=1e-13)


def test_complete_across_several_stretches(rng):
    x, y = rng.normal(size=(1700, 2)), rng.normal(0.1, size=(900, 2))
    assert_allclose(dkt.mmd(x, y, bandwidth=1.0), naive.mmd(x, y, "gaussian", 1.0), rtol=1e-10)
    k, m = (naive.kernel("gaussian", z, z, 1.0) for z in (x, x**2))
    centred = k - k.mean(0) - k.mean(1)[:, None] + k.mean()
    assert_allclose(dkt.hsic(x, x**2, bandwidth=1.0, estimator="v"), (centred * m).mean())


@pytest.mark.parametrize(("design", "size"), DESIGNS, ids=str)
def test_every_core_under_every_design(rng, design, size):
    x, y = rng.normal(size=(2, 711, 2))
    z, scores = x[:, :1] ** 2 + y[:, :1], 0.3 - x
    second_order = {"design": design, "estimator": "paired_u"}
    cases = [
        (dkt.mmd(x, y, bandwidth=1.3, **second_order), naive.mmd_core(x, y, "gaussian", 1.3)),
        (
            dkt.hsic(x, z, kernel="imq", bandwidth=(1.3, 0.7), **second_order),
            naive.hsic_core(x, z, "imq", (1.3, 0.7)),
        ),
        (
            dkt.mmd(x, dkt.Gaussian(MEAN, COV), bandwidth=1.3, design=design),
            naive.gaussian_model_core(x, MEAN, COV, 1.3),
        ),
    ]
    for estimate, core in cases:
        assert_allclose(estimate, naive.design_mean(core, design.name, size), rtol=1e-8)
    expected = naive.design_mean(naive.stein_core(x, scores, "imq", 1.3), design.name, size)
    assert_allclose(dkt.ksd(x, scores, bandwidth=1.3, design=design), expected, rtol=1e-5)


@pytest.mark.parametrize("width", [16, 37])
@pytest.mark.parametrize("kernel", ["gaussian", "laplace"])
@pytest.mark.parametrize(("design", "size"), DESIGNS, ids=str)
def test_wide_rows_under_more_kernels_than_a_vector_holds(rng, design, size, kernel, width):
    """The ladder is too long for one exponential, and has steps of one and of two squarings."""
    x, y = rng.normal(size=(2, 90, width))
    bandwidths = 2000 * 2.0 ** (-np.arange(17) / (2 if kernel == "gaussian" else 1))
    bandwidths[8:] /= 2
    expected = [
        naive.design_mean(naive.mmd_core(x, y, kernel, bandwidth), design.name, size)
        for bandwidth in bandwidths
    ]
    options = {"kernel": kernel, "bandwidth": bandwidths, "estimator": "paired_u"}
    assert_allclose(dkt.mmd(x, y, design=design, **options), expected, atol=1e-12)


@pytest.mark.parametrize("design", [dkt.Diagonal(3), dkt.Block(5), dkt.Linear()], ids=str)
def test_pairs_are_kept_across_spans_and_tasks(rng, design):
    x, y = rng.normal(size=(2, 150_001, 1))
    i = np.arange(len(x))
    keep = {"diagonal": lambda lag: i >= lag, "block": lambda lag: i % 5 >= lag}
    keep["linear"] = lambda lag: i % 2 >= lag
    values = []
    for lag in range(1, 4 if design.name == "diagonal" else 5):
        a = i[keep[design.name](lag)]
        terms = [np.exp(-((p[a] - q[a - lag]) ** 2)) for p in (x, y) for q in (x, y)]
        values.append(terms[0] - terms[1] - terms[2] + terms[3])
    assert dkt.plan("mmd", x, y, design=design).tasks > 1
    assert_allclose(dkt.mmd(x, y, bandwidth=1.0, design=design), np.concatenate(values).mean())


@pytest.mark.parametrize("estimator", ["u", "v"])
def test_fourth_order_hsic(rng, estimator):
    x = rng.normal(size=(11, 3))
    y = x[:, :2] + rng.normal(size=(11, 2))
    estimate = dkt.hsic(x, y, kernel="laplace", bandwidth=(2.0, 1.5), estimator=estimator)
    assert_allclose(estimate, naive.hsic(x, y, "laplace", (2.0, 1.5), estimator == "v"))


def test_second_order_v_statistics(rng):
    x, y = rng.normal(size=(2, 41, 2))
    options = {"bandwidth": 1.0, "estimator": "paired_v"}
    assert_allclose(dkt.mmd(x, y, **options), naive.mmd_core(x, y, "gaussian", 1.0).mean())
    assert_allclose(dkt.hsic(x, y, **options), naive.hsic_core(x, y, "gaussian", (1, 1)).mean())


@pytest.mark.parametrize("estimator", ["u", "v"])
@pytest.mark.parametrize("kernel", SMOOTH)
def test_stein_kernel_matches_finite_differences(rng, kernel, estimator):
    x = 5 + 8 * rng.normal(size=(30, 3))
    expected = naive.mean(naive.stein_core(x, np.sin(x), kernel, 9.0, 1e-3), estimator == "v")
    for score in (np.sin, np.sin(x)):
        estimate = dkt.ksd(x, score, kernel=kernel, bandwidth=9.0, estimator=estimator)
        assert_allclose(estimate, expected, rtol=1e-4)


@pytest.mark.parametrize("kernel", ["gaussian", "laplace", "imq", "rq", "matern_1.5_l2"])
def test_fourier_features_are_unbiased(rng, kernel):
    x, y = rng.normal(size=(60, 2)), rng.normal(0.7, size=(45, 2))
    options = {"kernel": kernel, "bandwidth": 1.5, "design": dkt.Fourier(4096)}
    for estimator in ("u", "v"):
        estimates = [dkt.mmd(x, y, estimator=estimator, rng=seed, **options) for seed in range(12)]
        expected = naive.mmd(x, y, kernel, 1.5, estimator == "v")
        assert_allclose(np.mean(estimates), expected, rtol=0.03)


def test_random_pairs_and_fourier_hsic_are_unbiased(rng):
    x, noise = rng.normal(size=(2, 600, 1))
    y = x + 0.3 * noise
    estimate = dkt.mmd(x, y + 1, bandwidth=1.0, design=dkt.Random(2000))
    assert_allclose(estimate, naive.mean(naive.mmd_core(x, y + 1, "gaussian", 1.0)), rtol=0.02)
    estimates = [dkt.hsic(x, y, bandwidth=1.0, design=dkt.Fourier(128), rng=s) for s in range(12)]
    assert_allclose(np.mean(estimates), naive.mean(naive.hsic_core(x, y, "gaussian", (1, 1))), 0.08)


def test_median_bandwidth_on_unscaled_rows(rng):
    x, y = 1e-3 * rng.normal(size=(2, 40, 3))
    pooled = np.vstack([x, y])
    distances = np.linalg.norm(pooled[:, None] - pooled, axis=2)
    expected = naive.mmd(x, y, "gaussian", np.median(distances[distances > 0]))
    assert_allclose(dkt.mmd(x, y, standardize=False), expected)


def test_the_slides_collection_of_bandwidths(rng):
    x, y = rng.normal(size=(2, 40, 3))
    pooled = np.vstack([x, y])
    distances = np.abs(pooled[:, None] - pooled).sum(axis=2)[np.triu_indices(80, 1)]
    result = dkt.mmd_test(x, y, kernel="laplace", bandwidth="quantiles", standardize=False)
    expected = np.linspace(*np.quantile(distances, [0.05, 0.95]), 11)
    assert_allclose([kernel.bandwidth for kernel in result.kernels], expected, rtol=1e-5)


def test_a_test_reports_the_statistics_of_the_papers(rng):
    """With a row to a group, the float32 path gives the U-statistics."""
    x, y = rng.normal(size=(2, 12, 3))
    options = {"design": dkt.Complete(), "bandwidth": 2.0, "order": "independent"}
    cases = [
        (dkt.mmd_test(x, y[:9], **options), naive.mmd(x, y[:9], "gaussian", 2.0)),
        (
            dkt.mmd_test(x, y, paired=True, **options),
            naive.mean(naive.mmd_core(x, y, "gaussian", 2)),
        ),
        (dkt.hsic_test(x, y, **options), naive.hsic(x, y, "gaussian", (2, 2))),
        (dkt.ksd_test(x, y, **options), naive.mean(naive.stein_core(x, y, "imq", 2.0))),
    ]
    for result, expected in cases:
        assert_allclose(result.statistic, expected, rtol=1e-3)


def test_landmarks_at_every_row_give_the_complete_statistic(rng):
    x, y = rng.normal(size=(30, 2)), rng.normal(1, size=(25, 2))
    result = dkt.mmd_test(x, y, bandwidth=1.0, design=dkt.Nystrom(55, whiten=False), rng=0)
    assert_allclose(result.statistic, naive.mmd(x, y, "gaussian", 1.0), rtol=1e-3)


def test_coresets_keep_the_discrepancy(rng):
    x, y = rng.normal(size=(20_000, 2)), rng.normal(0.2, size=(30_001, 2))
    result = dkt.mmd_test(x, y, bandwidth=1.0, design=dkt.Thinned(64), rng=0)
    expected = dkt.mmd_test(x, y, bandwidth=1.0, design=dkt.Nystrom(whiten=False), rng=0).statistic
    assert_allclose(result.statistic, expected, rtol=0.1)
