"""Weights of rows in estimates and against a model, and weights of cells."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

import dkt
from dkt.errors import InputError

RNG = np.random.default_rng(0)


def kernel(a, b):
    return np.exp(-cdist(a, b, "sqeuclidean"))


def mean_over(values, weights, distinct):
    pairs = np.outer(*weights) * (1 - distinct * np.eye(*values.shape))
    return (values * pairs).sum() / pairs.sum()


@pytest.mark.parametrize("estimator", ["u", "v"])
def test_weighted_mmd_matches_its_formula(estimator):
    x, y, v, w = (
        RNG.normal(size=(900, 2)),
        RNG.normal(size=(500, 2)),
        RNG.random(900),
        RNG.random(500),
    )
    own = (mean_over(kernel(a, a), (u, u), estimator == "u") for a, u in ((x, v), (y, w)))
    expected = sum(own) - 2 * mean_over(kernel(x, y), (v, w), False)
    found = dkt.mmd(x, y, sample_weight=(v, w), bandwidth=1.0, estimator=estimator)
    assert found == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("estimator", ["u", "v"])
def test_weighted_hsic_matches_its_formula(estimator):
    (x, y), w = RNG.normal(size=(2, 7, 1)), RNG.random(7)
    k, m = kernel(x, x), kernel(y, y)

    def mean(size, term):
        rows = permutations(range(7), size) if estimator == "u" else product(range(7), repeat=size)
        tuples = np.array(list(rows))
        return np.average(term(*tuples.T), weights=w[tuples].prod(axis=1))

    expected = (
        mean(2, lambda i, j: k[i, j] * m[i, j])
        - 2 * mean(3, lambda i, j, q: k[i, j] * m[i, q])
        + mean(4, lambda i, j, q, r: k[i, j] * m[q, r])
    )
    found = dkt.hsic(x, y, sample_weight=w, bandwidth=1.0, estimator=estimator)
    assert found == pytest.approx(expected, rel=1e-7)


def test_whole_weights_are_repeated_rows():
    x, y, w = RNG.normal(size=(900, 2)), RNG.normal(size=(900, 2)) + 0.5, RNG.integers(4, size=900)
    more, how = [own.repeat(w, axis=0) for own in (x, y)], {"bandwidth": 1.0, "estimator": "v"}
    assert dkt.hsic(x, y, sample_weight=w, **how) == pytest.approx(dkt.hsic(*more, **how))
    expected = dkt.ksd(more[0], np.negative, **how)
    assert dkt.ksd(x, np.negative, sample_weight=w, **how) == pytest.approx(expected)
    expected = dkt.mmd(*more, design="fourier", **how)
    assert dkt.mmd(x, y, sample_weight=w, design="fourier", **how) == pytest.approx(
        expected, rel=0.1
    )
    with pytest.raises(InputError, match="sample_weight does not go with"):
        dkt.mmd(x, y, sample_weight=w, design="block")


def test_importance_weights_bring_a_sample_to_its_model():
    x = np.random.default_rng(1).normal(0.3, 1.3, size=(2000, 2))
    weights = np.exp((((x - 0.3) / 1.3) ** 2 - x**2).sum(axis=1) / 2)
    plain, weighted = (
        dkt.ksd_test(x, np.negative, sample_weight=w, rng=0) for w in (None, weights)
    )
    assert plain.reject
    assert not weighted.reject
    assert weighted.confidence_interval().high < plain.effect_size / 3


def field(seed):
    values = np.random.default_rng(seed).normal(size=(500, 4, 3))
    return xr.DataArray(values, {"lat": [0.0, 30, 60, 90]}, ("time", "lat", "lon"))


X, Y = field(2), field(3)
AREA = np.cos(np.deg2rad(X.lat))


def test_cell_weights_scale_the_squared_differences():
    expected = dkt.mmd(X * AREA**0.5, Y * AREA**0.5, bandwidth=3.0)
    named = [own.assign_coords(area=AREA) for own in (X, Y)]
    for inputs, weights in [
        ((X, Y), AREA),
        ((X, Y), 7 * AREA[::-1]),
        ((X.values, Y.values), AREA.values),
        ((X, Y), AREA.values[:, None]),
        (named, "area"),
    ]:
        assert dkt.mmd(*inputs, cell_weight=weights, bandwidth=3.0) == pytest.approx(expected)


def test_a_change_counts_by_its_area():
    sizes = [dkt.mmd_test(X, Y + (X.lat == lat), cell_weight=AREA, rng=0) for lat in (0, 60, 90)]
    assert sizes[0].effect_size == pytest.approx(2 * sizes[1].effect_size, rel=0.2)
    assert [result.reject for result in sizes] == [True, True, False]


def test_columns_are_weighed_by_name():
    x, y = (pd.DataFrame(own[:, 0].values, columns=[*"abc"]) for own in (X, Y + (X.lon == 0)))
    found = dkt.mmd_test(x, y, cell_weight={"b": 0}, rng=0).effect_size
    assert found == pytest.approx(dkt.mmd_test(x, y, exclude="b", rng=0).effect_size, rel=1e-4)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (AREA - 0.7, "none negative"),
        (AREA.where(AREA > 0.6), "none negative or missing"),
        (0 * AREA, "not all 0"),
        (np.ones(5), "fits the cells of none"),
        ("area", "fits the cells of none"),
        (AREA[:3], "lacks some lat"),
        ({"rain": 1}, "names rain"),
    ],
)
def test_bad_cell_weights_are_refused(weights, message):
    with pytest.raises(InputError, match=message):
        dkt.mmd_test(X, Y, cell_weight=weights)
