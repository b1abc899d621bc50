"""The statistics are the papers', and no row can move one further than stated."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import dkt
from dkt.channels.feature_maps import FeatureMap
from dkt.execute import execute
from dkt.inference import norms
from dkt.inference.permutations import draw_orders
from dkt.inference.privacy import with_floor
from dkt.kernels.space import as_items
from tests.guarded_tools import PATHS, differing_rows, prepared

REFERENCE = Path(__file__).parents[3] / "shared" / "reference"
WILD = [0.0, 1.0, -3.0, 1e-30, 3e4, 2.0**24, -1e9, 1e12, 3e38, np.inf, -np.inf, np.nan]


def gaussian(a, b, bandwidth):
    return np.exp(-cdist(a, b, "sqeuclidean") / bandwidth**2)


@pytest.mark.skipif(not REFERENCE.exists(), reason="needs the authors' values")
@pytest.mark.parametrize("order", ["auto", "independent"])
def test_statistics_match_the_authors_package(order):
    arrays = np.load(REFERENCE / "inputs.npz")
    cases = json.loads((REFERENCE / "values.json").read_text())
    cases = [case for case in cases if case["source"] == "dpkernel"]
    assert cases
    for case in cases:
        bandwidth = case["bandwidth"]
        test = prepared(
            case["statistic"],
            *(arrays[name] for name in case["inputs"]),
            kernel=case["kernel"],
            bandwidth=tuple(bandwidth) if isinstance(bandwidth, list) else bandwidth,
            order=order,
        )
        assert test.measure().statistics[0] ** 2 == pytest.approx(case["value"], rel=1e-9)


def test_permuted_mmd_matches_its_definition():
    rng = np.random.default_rng(0)
    rows, in_x = rng.normal(size=(300, 2)), np.arange(300) < 120
    matrix = gaussian(rows, rows, 1.0)
    weights = norms.relabellings(in_x, np.arange(300) > 9, (120, 180), 5, rng)
    found = norms.gram_norms(lambda a, b: matrix[None, :b, a:b].copy(), weights)[0]
    assert (weights[0] > 0).tolist() == in_x.tolist() and (weights[:, :10] > 0).all()
    for value, chosen in zip(found, weights > 0, strict=True):
        x, y = rows[chosen], rows[~chosen]
        means = [gaussian(a, b, 1.0).mean() for a, b in ((x, x), (y, y), (x, y))]
        assert (len(x), value**2) == (120, pytest.approx(means[0] + means[1] - 2 * means[2]))


@pytest.mark.parametrize("length", [1, 2, 10])
def test_permuted_hsic_matches_its_definition(length):
    n, rng = 103, np.random.default_rng(0)
    k, m = (gaussian(rows, rows, 1.0) for rows in rng.normal(size=(2, n, 2)))
    orders, centring = draw_orders(n // length, 70, rng), np.eye(n) - 1 / n
    found = norms.covariance_norms(k[None], m[None], orders, length)[0]
    for value, order in zip(found, orders.tolist(), strict=True):
        rows = [run * length + i for run in order for i in range(length)]
        rows += range(len(rows), n)
        trace = np.trace(centring @ k @ centring @ m[np.ix_(rows, rows)])
        assert value**2 == pytest.approx(trace / n**2)


@pytest.mark.parametrize("test", ["mmd", "hsic"])
def test_fourier_statistic_approaches_the_exact_one(test):
    x, y = differing_rows(test, np.random.default_rng(0), 1000)
    design = dkt.Fourier(2000 if test == "mmd" else 300)
    streamed, exact = (
        prepared(test, x, y, design=d).measure().statistics[0] for d in (design, "complete")
    )
    assert streamed == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize("test", ["mmd", "hsic"])
@pytest.mark.parametrize("design", [dkt.Complete(), dkt.Fourier(20)])
def test_pooling_combines_the_single_kernels(test, design):
    x, y = differing_rows(test, np.random.default_rng(0), 100)

    def statistics(on_x, **options):
        bandwidth = on_x if test == "mmd" else (on_x, 1.0)
        return (
            prepared(test, x, y, design=design, bandwidth=bandwidth, **options).measure().statistics
        )

    each, ladder = np.array([statistics(value) for value in (0.5, 3.0)]), [0.5, 3.0]
    assert_allclose(statistics(ladder, combine="max"), each.max(axis=0))
    assert_allclose(statistics(ladder, combine="mean", weights=[3, 1]), [0.75, 0.25] @ each)
    assert_allclose(statistics(ladder, nu=7), np.log(np.exp(7 * each).mean(axis=0)) / 7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kernel", ["gaussian", "laplace", "matern_0.5_l2"])
def test_features_have_unit_length_for_any_row(dtype, kernel):
    rng, design = np.random.default_rng(0), dkt.Fourier(2)
    rows = (rng.normal(size=(20_000, 2)) * 10 ** rng.uniform(-3, 37, (20_000, 1))).astype(dtype)
    test = prepared("mmd", rows, rows, design=design, kernel=kernel, bandwidth=[1.0, 1e-8])
    (space,) = test.path.basis.encoding.spaces
    features = FeatureMap.drawn(space, 2, rng).values(as_items(rows, space.scaling, dtype))
    assert features.dtype == dtype
    assert np.abs(np.linalg.norm(features, axis=2) - 1).max() < 2.0**-16


def test_float32_features_add_up_exactly():
    """Were they rounded, one row could change what the others contribute."""
    x, y = np.random.default_rng(0).normal(size=(2, 5000, 2)).astype(np.float32) / 20
    paths = (prepared("mmd", rows, y, design=dkt.Fourier(32), runs=8).path for rows in (x, x[::-1]))
    one, other = (execute(p.layout.work(p.basis), light=True)["waves"] for p in paths)
    assert one[:8].tolist() == other[:8][::-1].tolist()


@pytest.mark.parametrize(("test", "design"), PATHS)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_no_row_moves_a_statistic_beyond_the_sensitivity(test, design, data):
    def pick(*values):
        return data.draw(st.sampled_from(values))

    rng, m = np.random.default_rng(pick(*range(50))), pick(13, 40, 101, 700)
    n = m if test == "hsic" else pick(m, 17, 3 * m)
    dtype, offset = pick(np.float32, np.float64), pick(0.0, 1e6, 1e11)
    # Tight clusters are the worst case, and a large offset is the worst for rounding.
    spread, apart = pick(0.0, 1e-4, 1.0), pick(0.0, 50.0)
    x, y = (
        (
            offset + spread * rng.normal(size=(size, 2)) + apart * rng.integers(2, size=(size, 1))
        ).astype(dtype)
        for size in (m, n)
    )
    options = {
        "design": design,
        "order": pick("auto", "independent"),
        "kernel": pick("gaussian", "laplace", "imq", "rq", "matern_2.5_l2"),
        "bandwidth": pick("auto", 1e-3, [0.25, 0.5, 1.0]),
        "combine": pick("fuse", "max", "mean"),
        "n_resamples": 19,
    }
    before = prepared(test, x, y, **options)
    (old, floor), bound = before.measure(), before.path.sensitivity
    changed, row = (x.copy(), y.copy()), data.draw(st.integers(0, min(m, n) - 1))
    for rows in changed if test == "hsic" else [changed[pick(0, 1)]]:
        rows[row] = pick(*WILD, offset + 50), pick(*WILD, offset + 50)
    after = prepared(test, *changed, **options)
    assert after.path.sensitivity == bound
    new, new_floor = after.measure()
    assert np.abs(new - old).max() <= bound.of(1)
    if options["order"] == "auto":
        assert abs(new_floor.value - floor.value) <= floor.sensitivity.of(1)
        moved = with_floor(new, new_floor, bound) - with_floor(old, floor, bound)
        assert np.abs(moved[0] - moved).max() <= 2 * bound.of(1)
    assert old.max() <= bound.largest + bound.rounding


@pytest.mark.parametrize("order", ["auto", "independent"])
def test_the_worst_row_attains_the_mmd_sensitivity(order):
    x, y, moved = np.zeros(64), np.zeros(200), np.append(1e3, np.zeros(63))
    old, new = (prepared("mmd", rows, y, order=order) for rows in (x, moved))
    assert new.measure().statistics[0] - old.measure().statistics[0] == pytest.approx(
        math.sqrt(2) / 64, rel=1e-5
    )
    assert 1 < new.path.sensitivity.of(1) / (math.sqrt(2) / 64) < 1.001


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("test", "stated"), [("mmd", 2 / 64), ("hsic", 4 / 64)])
def test_the_worst_row_attains_the_fourier_sensitivity(test, stated, dtype):
    """With one frequency, some value turns a row's features to their opposite."""
    x, options = np.zeros(64, dtype), {"design": dkt.Fourier(2)}
    bound = prepared(test, x, x, **options).path.sensitivity.of(1)

    def moved(a, b):
        one, other = (np.append(value, x[1:]).astype(dtype) for value in (a, b))
        return (
            prepared(test, one, other if test == "hsic" else x, **options).measure().statistics[0]
        )

    values = np.geomspace(0.3, 100, 60)
    best = max(values, key=lambda a: moved(a, 1.0))
    assert 0.98 * bound < max(moved(best, b) for b in values) <= bound < 1.001 * stated


def test_the_exact_hsic_sensitivity_is_the_papers():
    x = np.zeros(100)
    assert 1 < prepared("hsic", x, x).path.sensitivity.of(1) / (4 * 99 / 100**2) < 1.001
