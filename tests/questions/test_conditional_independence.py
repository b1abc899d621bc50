"""HSIC, given covariates and under weights."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import dkt
from benchmarks import given_problems as problems
from dkt.kernels.splines import Splines


def test_a_common_cause_is_no_dependence_and_a_link_is():
    test = problems.common_cause(np.random.default_rng(1), 1500, d=2)
    assert dkt.hsic_test(*test.args, rng=0).effect_size > 0.005
    result = test(rng=0)
    assert result.verdict == "no difference"
    assert result.confidence_interval().high < 0.001
    linked = problems.common_cause(np.random.default_rng(1), 1500, d=2, link=0.3)(rng=0)
    assert linked.findings[0].after == pytest.approx(0.3 / np.sqrt(1.09), abs=0.06)


def test_a_link_that_is_not_linear_shows_under_a_large_season():
    rng = np.random.default_rng(1)
    (x, cycle), (y, _) = (problems.series(rng, "2001", 2000, 2000, d=1) for _ in "xy")
    assert "given='time.month'" in dkt.hsic_test(x, y, rng=0).notes[0]
    assert not dkt.hsic_test(x, y, given="time.month", rng=0).reject
    assert dkt.hsic_test(x, y + 0.2 * (x - cycle) ** 2, given="time.month", rng=0).reject


def test_columns_that_the_strata_decide_are_no_evidence():
    shop = np.random.default_rng(2).integers(12, size=1000)
    x = pd.DataFrame(
        {"shop": shop, "region": np.char.add("r", (shop // 3).astype(str)), "rent": shop * 1.1}
    )
    assert not dkt.hsic_test(x, np.sqrt(shop), given="shop", rng=0).reject


def test_the_effect_matches_that_of_the_noise():
    rng = np.random.default_rng(3)
    z, e, f = rng.normal(size=(3, 2000))
    expected = dkt.hsic_test(e, e + f, rng=0).effect_size
    found = dkt.hsic_test(e + 5 * np.sin(z), e + f + z**2, given=z, rng=0).effect_size
    assert found == pytest.approx(expected, rel=0.3)


def test_weights_undo_a_selection():
    rng = np.random.default_rng(4)
    x, y = rng.normal(size=(2, 4000))
    chance = np.where(x * y > 0, 0.8, 0.3)
    kept = rng.random(4000) < chance
    assert dkt.hsic_test(x[kept], y[kept], rng=0).reject
    assert not dkt.hsic_test(x[kept], y[kept], sample_weight=1 / chance[kept], rng=0).reject


@pytest.mark.parametrize("order", ["auto", "independent"])
def test_chunks_do_not_matter(order):
    test = problems.common_cause(np.random.default_rng(5), 30_000)
    arrays = (*test.args, test.keywords["given"])
    x, y, z = (
        da.from_array(own, rows) for own, rows in zip(arrays, (4001, 9000, 777), strict=True)
    )
    found, expected = dkt.hsic_test(x, y, given=z, order=order, rng=0), test(order=order, rng=0)
    assert found.pvalue == expected.pvalue > 0.05
    assert found.statistic == pytest.approx(expected.statistic, rel=1e-3)


def test_level_on_dependent_rows():
    tests = (problems.common_cause(np.random.default_rng(s), 1000, phi=0.7) for s in range(10))
    assert sum(test(rng=0, n_resamples=99).reject for test in tests) <= 2


def test_different_times_are_said_to_be_matched_by_position():
    rng = np.random.default_rng(6)
    x, y = (problems.series(rng, start, 300, 300, height=0)[0] for start in ("2001", "2001-01-02"))
    (note,) = dkt.hsic_test(x, y, rng=0).notes
    assert "matched by position: 2001-01-01 went with 2001-01-02" in note
    assert dkt.hsic_test(x.to_pandas(), y.to_pandas(), rng=0).notes == (note,)
    assert not dkt.hsic_test(x, y.assign_coords(time=x.time), rng=0).notes


@pytest.mark.parametrize("n_rows", [60_000, 2_000_000, 10**9])
def test_more_rows_never_cost_the_splines_their_products(n_rows):
    z = np.random.default_rng(7).normal(size=(5000, 3))
    assert Splines.fit(z, np.zeros(3, bool), 1, n_rows, True).terms[-1, 2:].min() >= 0
