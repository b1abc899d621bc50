"""What the joint tests find, and what they withhold, where rows depend on each other."""

import numpy as np
import pytest
import xarray as xr

import dkt
from benchmarks import cases
from benchmarks.cases import normal


def test_a_slow_column_does_not_hide_a_shift_in_another(rng):
    x, y = cases.halves(cases.walk, 1000, d=6, columns=1)(rng)
    y[:, 3] += 0.35
    assert dkt.mmd_test(x, y, rng=0).reject


def test_a_slow_column_does_not_hide_small_shifts_in_many(rng):
    x, y = cases.halves(cases.walk, 1000, d=41, columns=1)(rng)
    y[:, 1:] += 0.08 * (-1) ** np.arange(40)
    assert dkt.mmd_test(x, y, rng=0).reject


def test_a_slow_column_is_named(rng):
    pd = pytest.importorskip("pandas")
    parts = cases.halves(cases.walk, 1000, columns=1)(rng)
    x, y = (pd.DataFrame(rows, columns=["balance", "age", "score"]) for rows in parts)
    result = dkt.mmd_test(x, y, rng=0)
    assert result.verdict == "inconclusive"
    assert " in balance, and" in result.notes[-1]
    assert dkt.mmd_test(x, y, exclude="balance", rng=0).verdict == "no difference"


def test_hsic_names_the_columns_of_both_variables(rng):
    x, y, place = normal(rng, 1000, 3), normal(rng, 1000, 2), np.linspace(0, 1, 1000)
    x[:, 0], y[:, 1] = place, np.cos(2 * np.pi * place)
    assert " in column 0 of x, column 1 of y, " in dkt.hsic_test(x, y, rng=0).notes[-1]


@pytest.mark.parametrize("size", [0.5, 1, 3, 30])
@pytest.mark.parametrize("shape", ["growing", "middle"])
def test_a_difference_along_the_rows_is_never_denied(rng, shape, size):
    x, y, place = normal(rng, 3000), normal(rng, 3000), np.linspace(0, 1, 3000)
    y[:, 0] += size * (place if shape == "growing" else 2 * (np.abs(place - 0.5) < 0.1))
    assert dkt.mmd_test(x, y, rng=0).verdict != "no difference"


def test_sorted_rows_against_shuffled_ones_are_never_called_alike(rng):
    x = cases.by_class(rng, 3000, classes=30)
    result = dkt.mmd_test(x, rng.permutation(cases.by_class(rng, 3000, classes=30)), rng=0)
    assert result.verdict == "inconclusive"
    assert "sorted" in result.notes[-1] and "order='independent'" in result.notes[-1]


def test_a_stated_memory_is_allowed_for_and_no_more(rng):
    x, y = (np.repeat(normal(rng, 40), 25, axis=0) for _ in range(2))
    assert dkt.mmd_test(x, y, memory=0, rng=0).reject
    assert dkt.mmd_test(x, y, memory=25, rng=0).verdict == "no difference"
    assert dkt.mmd_test(x, y + 1, memory=25, rng=0).reject


def test_a_tolerance_takes_two_walks_for_no_finding():
    problem = cases.two(cases.walk, 512, d=1)
    assert cases.verdicts(dkt.mmd_test, problem, 20, tolerance=0.01)["difference"] <= 0.15


def test_random_halves_of_a_slow_series_with_a_cycle_are_alike(rng):
    day = np.cumsum(rng.random(20_000) < 0.1) % 60
    rows = np.column_stack([day, cases.stretches(rng, 20_000, 2, 5) + normal(rng, 20_000, 2)])
    half = rng.random(len(rows)) < 0.5
    assert dkt.mmd_test(rows[half], rows[~half], rng=0).verdict == "no difference"


@pytest.mark.parametrize("name", ["sorted by class, 3 of 10 gone", "last 3% of y shifted by 10"])
def test_thinning_finds_a_difference_in_sorted_rows_that_are_said_to_be_independent(rng, name):
    x, y = cases.ORDERED[name](rng)
    assert dkt.mmd_test(x, y, design="thinned", order="independent", rng=0).reject


@pytest.mark.parametrize("design", ["auto", "complete"])
def test_hsic_takes_no_panel_of_slow_stations_for_a_finding(design):
    problem = cases.two(cases.panel, 600, stations=30, neighbours=True)
    assert cases.verdicts(dkt.hsic_test, problem, 8, design=design)["difference"] <= 0.25


REPEATING = {
    "zeros": lambda rng, n: (rng.random(n) < 0.3) * rng.exponential(size=n),
    "counts": lambda rng, n: rng.poisson(4, n),
    "bursts": lambda rng, n: np.repeat(rng.random(n // 10) < 0.02, 10) * (1 + rng.random(n)),
}


@pytest.mark.parametrize("name", REPEATING)
def test_hsic_finds_nothing_between_independent_columns_whose_values_repeat(name):
    problem = cases.two(REPEATING[name], 8000 if name == "bursts" else 100_000)
    assert cases.verdicts(dkt.hsic_test, problem, 4, n_resamples=99)["difference"] <= 0.25


def test_hsic_allows_for_a_rare_value_that_the_pilot_did_not_meet():
    def problem(rng):
        return rng.random(60_000) < 4e-4, rng.random(60_000) < 0.006

    assert cases.verdicts(dkt.hsic_test, problem, 8, n_resamples=99)["difference"] <= 0.125


def test_a_slow_column_that_keeps_to_one_side_of_a_quantile_is_no_finding(rng):
    x, y = cases.two(cases.walk, 1000, d=1)(rng)
    y += x.max() - y.min()
    assert dkt.mmd_test(x, y, rng=0).verdict == "inconclusive"
    assert dkt.mmd_test(x, y + 1e4, rng=0).reject


def test_a_slow_series_is_never_called_independent_of_itself():
    def problem(rng):
        x, y = cases.two(cases.stretches, 1000, count=20)(rng)
        return x, np.column_stack([x[:, 0], y[:, 1:]])

    assert cases.verdicts(dkt.hsic_test, problem, 5)["no difference"] == 0
    assert dkt.hsic_test(*problem(np.random.default_rng(0)), memory=100, rng=0).reject


def test_locate_denies_no_slow_cell_that_only_just_misses_its_level(rng):
    year = np.cos(np.linspace(0, 2 * np.pi, 512))[:, None]
    x, y = (year + 0.2 * normal(rng, 512, 1) + shift for shift in (0, 4))
    pvalue = dkt.locate(x, y, correction="fdr", n_resamples=9999, rng=0)["pvalue_adjusted"].item()
    found = dkt.locate(x, y, correction="fdr", alpha=0.9 * pvalue, n_resamples=9999, rng=0)
    assert found.verdict == "inconclusive"


def test_many_slow_cells_of_a_grid_are_counted_under_its_name():
    x, y = (
        xr.DataArray(walks.cumsum(axis=0), dims=("time", "lat", "lon"), name="heat")
        for walks in np.random.default_rng(0).normal(size=(2, 400, 3, 4))
    )
    assert " 12 cells of heat, " in dkt.mmd_test(x, y, rng=0).notes[-1]
