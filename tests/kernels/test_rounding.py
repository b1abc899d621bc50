"""Rounding is no difference, and anything beyond it is one."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dkt


def beside_noise(x_value, y_value):
    x, y = np.random.default_rng(0).normal(size=(2, 1500, 2)).astype(np.result_type(x_value, "f4"))
    y = y.astype(np.result_type(y_value, "f4"))
    x[:, 1], y[:, 1] = x_value, y_value
    return x, y


def alarms(x, y):
    """Of the test, the search, a sketch and a monitor."""
    reference = dkt.sketch(x, rng=0)
    return [
        dkt.mmd_test(x, y, rng=0).reject,
        bool(dkt.locate(x, y, rng=0).reject.any()),
        dkt.mmd_test(reference, y, rng=0).reject,
        bool(dkt.Monitor(reference).update(y).alarm),
    ]


@pytest.mark.parametrize(
    "values",
    [
        (np.float64(0.3), np.float64(0.1) + 0.2),
        (np.float64(6.02e23), np.nextafter(6.02e23, 0)),
        (np.float32(0.3), np.nextafter(np.float32(0.3), np.float32(1))),
        (np.float32(0.1), np.float64(0.1)),
        (np.float64(0.1), np.float32(0.1)),
    ],
)
def test_a_constant_does_not_differ_from_its_rounding(values):
    x, y = beside_noise(*values)
    assert not any(alarms(x, y))
    assert dkt.mmd_test(x, y, rng=0).effect_size < 0.005
    assert dkt.mmd(x, y, standardize=True) < 0.005


@pytest.mark.parametrize("values", [(1, 1 + 1e-14), (0, 1e-30), (2**53 - 1, 2**53 - 2)])
def test_the_least_real_change_of_a_constant_is_found(values):
    assert all(alarms(*beside_noise(*np.array(values, np.float64))))


def test_rounding_depends_on_nothing(rng):
    x = rng.normal(size=1500)
    assert dkt.hsic_test(x, np.where(x > 0, 0.3, 0.1 + 0.2), rng=0).pvalue == 1


@pytest.mark.parametrize("rare", [0.005, 0.1, 0.5])
def test_rounding_of_the_commonest_level_is_no_difference(rng, rare):
    x, y = (np.where(rng.random(3000) < rare, 1, usual) for usual in (0.3, 0.1 + 0.2))
    assert not dkt.mmd_test(x, y, rng=0).reject


def test_rounding_of_every_level_is_no_difference(rng):
    x, y = (0.1 * rng.integers(1, 6, size=(2, 20_000, 2))).astype(np.float32)
    assert not dkt.mmd_test(x, np.nextafter(y, np.float32(1)), rng=0).reject


@pytest.mark.parametrize(
    "held",
    [
        lambda a, dtype: a.astype(dtype),
        lambda a, dtype: pd.DataFrame(a).astype({0: dtype}),
        lambda a, dtype: xr.Dataset({"a": ("row", a[:, 0].astype(dtype)), "b": ("row", a[:, 1])}),
    ],
)
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_levels_are_compared_at_the_coarser_precision(rng, held, dtype):
    x, y = 20 + rng.integers([3, 1], size=(2, 1500, 2)) * 0.1 + 0.01
    expected = dkt.mmd_test(held(x, dtype), held(y, dtype), rng=0)
    assert not expected.reject
    assert dkt.mmd_test(held(x, dtype), held(y, "f8"), rng=0).pvalue == expected.pvalue


def test_a_saved_sketch_knows_its_precision(tmp_path):
    x, y = beside_noise(np.float32(0.1), np.float64(0.1))
    dkt.sketch(x, rng=0).save(tmp_path, allow_rows=True)
    assert not dkt.mmd_test(tmp_path, y, rng=0).reject


def test_a_packed_variable_is_the_same_in_any_container(tmp_path, rng):
    rain = rng.gamma(2, 5, size=(600, 3)) * [1, 1, 0]
    data = xr.Dataset({"rain": (("time", "cell"), rain)})
    packing = {"scale_factor": np.float32(0.013), "add_offset": np.float32(77.7)}
    encoding = {"rain": {"dtype": "int16", "_FillValue": -32767, **packing}}
    file, store = str(tmp_path / "rain.nc"), str(tmp_path / "rain.zarr")
    data.to_netcdf(file, encoding=encoding)
    data.to_zarr(store, encoding=encoding, consolidated=False)
    with xr.open_dataset(file) as opened:
        decoded = xr.open_zarr(store, consolidated=False, chunks=None)
        for pair in [(file, store), (opened, store), (opened, decoded), (file, data)]:
            assert dkt.mmd_test(*pair, paired=True, rng=0).pvalue == 1
    assert not any(alarms(file, store))
    assert all(alarms(file, data + np.array([0, 0, 0.013])))
