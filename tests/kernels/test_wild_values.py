"""Sentinels and wild values set no scale, and ordinary columns keep their standard deviation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dkt
from benchmarks.intervals import true_mmd
from dkt.kernels.scaling import fit_scaling, fixed_scaling
from dkt.kernels.space import as_items


def scale_of(values):
    return 1 / fit_scaling(values[:, None], np.ones(1), standardize=True, linear=False).factor[0]


@pytest.mark.parametrize("share", [0.001, 0.015, 0.05, 0.5, 0.95])
@pytest.mark.parametrize("sentinels", [[-9999], [-99], [9.97e36], [-9999, -8888, 1e20]])
def test_sentinels_set_no_scale(rng, share, sentinels):
    count = round(4000 * share)
    for ordinary in rng.normal(size=4000 - count), rng.integers(2, size=4000 - count):
        if len(set(ordinary)) > len(sentinels):
            values = np.append(ordinary, np.resize(sentinels, count))
            assert_allclose(scale_of(values), ordinary.std(), rtol=1e-9)


@pytest.mark.parametrize("share", [0.03, 0.4])
def test_wild_values_set_no_scale(rng, share):
    values = rng.normal(size=2000)
    values[: int(2000 * share)] *= 1e9
    assert scale_of(values) == pytest.approx(1, rel=0.05)


def test_ordinary_columns_keep_their_standard_deviation(rng):
    normal = rng.normal(size=2000)
    for values in (
        normal + 30 * (np.arange(2000) < 400),
        normal + 1e4 * (np.arange(2000) < 1000),
        rng.choice([1.0, 10, 100], 2000),
        rng.exponential(size=2000) * (rng.random(2000) < 0.5),
        (normal > 2.5).astype(float),
    ):
        assert_allclose(scale_of(values), values.std(), rtol=1e-9)


@pytest.mark.parametrize(("share", "sentinel"), [(0.05, -9999), (0.6, 1e30)])
def test_sentinels_hide_no_shift(rng, share, sentinel):
    x, y = rng.normal(size=(2, 24_000)) + np.array([[0], [0.5]])
    x[rng.random(len(x)) < share] = y[rng.random(len(y)) < share] = sentinel
    truth = (1 - share) ** 2 * true_mmd(1, 0.5 / np.hypot(1, 0.25))
    for first in x, dkt.sketch(x, rng=0):
        result = dkt.mmd_test(first, y, tolerance=truth / 8, rng=0)
        assert result.reject
        assert result.effect_size == pytest.approx(truth, rel=0.3)
    assert dkt.locate(x, y, rng=0).effect_size == pytest.approx(truth, rel=0.3)


def test_sentinels_hide_no_dependence(rng):
    x, noise = rng.normal(size=(2, 3000, 4))
    y = noise + 0.2 * x
    x[rng.random(x.shape) < 0.05] = -9999
    assert dkt.hsic_test(x, y, rng=0).reject


def test_one_sentinel_differs_from_another(rng):
    x, y = rng.normal(size=(2, 3000, 2))
    x[rng.random(3000) < 0.05, 0], y[rng.random(3000) < 0.05, 0] = -9999, -999
    assert dkt.mmd_test(x, y, rng=0).reject


def test_in_a_wide_row_only_a_wild_value_is_drawn_in(rng):
    rows = rng.normal(size=(3, 1001))
    rows[1, 1000], rows[2, 7] = 1e4, 1e4
    scaling = fixed_scaling(np.zeros(1001), np.ones(1001))
    scaling.limit[1000] = 16
    expected = rows.copy()
    expected[1, 1000] = 16 * (1 + np.log1p(np.log(1e4 / 16)))
    items = as_items(rows, scaling, np.float32)
    assert_allclose(items[:, :-1], expected, rtol=1e-6)
    assert_allclose(items[:, -1], (expected**2).sum(axis=1), rtol=1e-5)
