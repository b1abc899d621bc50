"""The shift that ``locate`` gives for each cell, its interval, and a tolerance for it."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import dkt
from dkt.inference.shifts import corrected
from dkt.report.locations import describe


def locate(x, y, **options):
    return dkt.locate(x, y, n_resamples=99, rng=0, **options)


def covered(found, truth):
    return float(((found["shift_low"] <= truth) & (truth <= found["shift_high"])).mean())


def slow(rng, shape, phi=0.9):
    return signal.lfilter([np.sqrt(1 - phi**2)], [1, -phi], rng.normal(size=shape), axis=0)


def test_the_shift_is_the_plain_difference_of_means(rng):
    x, y = rng.normal(5, 2, size=(2, 9000, 7))
    y[:, 0] += 1e6
    y[::3, 1] = np.nan
    y[::50, 2] = -9999
    y[::50, 3] = 1e20
    x[:, 4] = y[:, 4] = 0
    y[4321, 4] = 3e14  # the pilot sees a constant
    x[:, 5], y[:, 5] = 0.25, 0.75
    y[:, 6] = np.nan
    found = locate(x, y[:7000])
    before, after = (pd.DataFrame(rows).mean() for rows in (x, y[:7000]))
    assert_allclose(found["shift"], after - before, rtol=1e-5)
    assert_allclose(found["baseline"][:3], before[:3], rtol=1e-2)
    assert found["reject"][6] and locate(x, y, tolerance=1)["reject"][6]


def test_a_value_too_vast_to_sum_gives_no_shift(rng):
    x, y = rng.normal(size=(2, 50_000, 1))
    y[12_345] = 1e30
    shift = locate(x, y)["shift"].item()
    assert np.isnan(shift) or shift == pytest.approx(2e25)


@pytest.mark.parametrize("sizes", [(20, 20), (2, 25)])
def test_groups_give_students_interval(rng, sizes):
    x, y = (rng.normal(size=(count, 1)).repeat(10) + rng.normal(size=10 * count) for count in sizes)
    means = [rows.reshape(-1, 10).mean(axis=1) for rows in (y, x)]
    first = 0 if sizes[0] == sizes[1] else 100  # the same labels in both are pairs
    found = locate(x, y, groups=(np.arange(len(x)) // 10, first + np.arange(len(y)) // 10))
    expected = (stats.ttest_ind if first else stats.ttest_rel)(*means).confidence_interval()
    assert_allclose([found["shift_low"][0], found["shift_high"][0]], expected, rtol=1e-4)


@pytest.mark.parametrize(("phi", "options"), [(0, {}), (0.95, {}), (0.9, {"memory": 60})])
def test_intervals_cover(rng, phi, options):
    x, y = slow(rng, (1200, 300), phi)[200:], slow(rng, (1800, 300), phi)[200:]
    found = locate(x, y + 0.3, **options)
    assert covered(found, 0.3) > 0.91
    exact = 2 * 1.96 * np.sqrt((1 + phi) / (1 - phi) * (1 / 1000 + 1 / 1600))
    assert 0.9 < (found["shift_high"] - found["shift_low"]).median() / exact < 1.4


def test_a_small_skewed_sample_keeps_within_the_tolerance(rng):
    x, y = rng.lognormal(size=(100, 1000)), rng.lognormal(size=(2000, 1000))
    assert locate(x, y + 1, tolerance=1, correction="fdr")["pvalue_adjusted"].min() > 0.05


def test_what_pairs_share_cancels(rng):
    season = 10 * np.sin(np.arange(1000) / 100)[:, None]
    x, y = season + rng.normal(size=(2, 1000, 200))
    found = locate(x, y - 2, paired=True)
    assert covered(found, -2) > 0.9
    assert (found["shift_high"] - found["shift_low"]).median() < 0.25


@pytest.mark.parametrize("correction", ["max_t", "fdr"])
@pytest.mark.parametrize("phi", [0, 0.7])
def test_only_shifts_beyond_the_tolerance_differ(rng, correction, phi):
    x, y = slow(rng, (1500, 200), phi), slow(rng, (1500, 200), phi)
    y += np.append([2, -2], np.resize([1, -1], 198))
    assert locate(x, y, correction=correction)["reject"].all()
    found = locate(x, y, tolerance=1, correction=correction)
    assert_array_equal(np.flatnonzero(found["reject"]), [0, 1])
    assert 0.005 <= (found["pvalue"][2:] <= 0.05).mean() <= 0.06


def test_a_copy_shifted_by_just_the_tolerance_is_within_it(rng):
    x = rng.normal(280, 1, size=(500, 30)).astype("f4")
    assert not locate(x, x + np.float32(0.1), paired=True, tolerance=0.1)["reject"].any()
    assert locate(x, x + np.float32(0.1), paired=True, tolerance=0.099)["reject"].all()


def test_columns_have_tolerances_of_their_own(rng):
    x = pd.DataFrame(rng.normal(size=(1000, 3)), columns=["a", "b", "c"]).assign(shop="north")
    y = (x[["a", "b", "c"]] + 1).assign(shop="south")
    found = locate(x, y, tolerance={"a": 2, "b": 0.5})
    assert found["reject"].values.tolist() == [False, True, True, True]
    assert np.isnan(found["shift"].sel(feature="shop"))
    for name in ("shop", "d"):
        with pytest.raises(dkt.InputError, match=f"tolerance names {name}"):
            locate(x, y, tolerance={name: 1})
    with pytest.raises(dkt.InputError, match="Only locate"):
        dkt.mmd_test(x, y, tolerance={"a": 1})


def test_the_text_gives_shifts_in_the_units_of_the_data(rng):
    x = xr.DataArray(rng.normal(280, size=(500, 4)), dims=("time", "lat"), attrs={"units": "K"})
    found = locate(x, x.copy(data=x + np.array([0, 0, -2.5, 0])), paired=True, tolerance=1)
    first, second, _ = describe(found).split("\n")
    assert first.startswith("1 of 4 cells differs beyond the tolerance of 1 K. The mean fell")
    assert second.startswith("  lat 2: the mean moved by -2.500 K")


def test_holms_correction():
    assert_allclose(corrected(np.array([0.04, 0.01, 0.03, 0.6]), "holm"), [0.09, 0.04, 0.09, 0.6])


def test_coordinates_keep_their_units_through_a_saved_sketch(rng, tmp_path):
    lat = ("lat", [10.0, 20.0], {"units": "degrees_north"})
    x, y = (xr.DataArray(v, {"lat": lat}, ("time", "lat")) for v in rng.normal(size=(2, 600, 2)))
    dkt.sketch(x, rng=0).save(tmp_path)
    for first in (x, dkt.load(tmp_path)):
        assert dkt.locate(first, y, rng=0).lat.attrs == {"units": "degrees_north"}
