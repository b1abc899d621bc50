"""Stored numbers become the values that were meant, and a file that is cut short is refused."""

import os

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from dkt.errors import InputError
from tests.data.reading import opened, read, source_of, values_of

netCDF4 = pytest.importorskip("netCDF4")
pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


def packed(offset=280.0):
    attrs = {"scale_factor": 0.1, "add_offset": offset, "valid_range": np.int16([-100, 100])}
    return xr.Dataset({"t": ("time", np.int16([-100, 0, 100, -9]), attrs | {"_FillValue": -9})})


@pytest.mark.parametrize("chunks", [None, {}])
def test_changed_variables_have_the_values_that_xarray_shows(tmp_path, chunks):
    packed().to_netcdf(tmp_path / "packed.nc")
    plain = xr.Dataset({"t": ("time", [270.0, 290.0], {"valid_range": [150.0, 350.0]})})
    plain.to_netcdf(tmp_path / "plain.nc")
    for name in ("packed.nc", "plain.nc"):
        data, edited = (xr.open_dataset(tmp_path / name, chunks=chunks) for _ in range(2))
        data["t"] -= 273.15
        edited["t"][0] = 5.0
        for each in (data, edited):
            inputs = opened(each)
            assert_array_equal(read(inputs.sources[0]).ravel(), each.t)
            assert "valid range of t in x was not applied" in inputs.notes[0]


def test_files_packed_each_on_its_own(tmp_path):
    paths = [tmp_path / "a.nc", tmp_path / "b.nc"]
    for path, offset in zip(paths, (280.0, 300.0), strict=True):
        packed(offset).to_netcdf(path)
    how = {"combine": "nested", "concat_dim": "time"}
    joined = xr.open_mfdataset(paths, **how)
    for data in (paths, joined, joined.compute()):
        assert_allclose(values_of(data).ravel(), [270, 280, 290, np.nan, 290, 300, 310, np.nan])
    with pytest.raises(InputError, match="first file's scale"):
        opened(xr.open_mfdataset(paths, mask_and_scale=False, **how))


@pytest.mark.parametrize("version", [2, 3])
def test_a_dask_array_of_a_packed_store_is_decoded(tmp_path, version):
    for name, offset in (("a", 280.0), ("b", 300.0)):
        packed(offset).to_zarr(tmp_path / name, zarr_format=version)
    raw, expected = da.from_zarr(tmp_path / "a/t"), np.array([270, 280, 290, np.nan])
    for data in (raw, xr.DataArray(raw), da.from_array(zarr.open(tmp_path / "a/t", mode="r"))):
        assert_allclose(values_of(data).ravel(), expected)
        assert_allclose(values_of(data[1:]).ravel(), expected[1:])
    assert_array_equal(values_of(raw * 2).ravel(), [-200, 0, 200, -18])
    with pytest.raises(InputError, match="not packed alike"):
        opened(da.concatenate([raw, da.from_zarr(tmp_path / "b/t")]))


def test_a_missing_duration_is_a_gap(tmp_path):
    data = xr.Dataset({"wait": ("time", np.array([1, "NaT", 3], "m8[h]").astype("m8[ns]"))})
    data.to_netcdf(tmp_path / "x.nc")
    data.to_zarr(tmp_path / "x.zarr")
    undecoded = xr.load_dataset(tmp_path / "x.nc", decode_timedelta=False)
    for given in (tmp_path / "x.nc", tmp_path / "x.zarr", undecoded):
        assert_array_equal(values_of(given).ravel(), [1, np.nan, 3])


@pytest.mark.parametrize("valid", [np.int16([0, 250]), np.int8([0, -6])])
@pytest.mark.parametrize("more", [{}, {"_FillValue": np.int8(-1), "scale_factor": 2.0}])
def test_bytes_made_unsigned_by_their_range(tmp_path, valid, more):
    raw = np.uint8([1, 200, 252, 255]).view("i1")
    xr.Dataset({"a": ("t", raw, {"valid_range": valid} | more)}).to_netcdf(tmp_path / "x.nc")
    expected = np.array([1, 200, np.nan, np.nan]) * more.get("scale_factor", 1)
    for data in (tmp_path / "x.nc", xr.open_dataset(tmp_path / "x.nc")):
        assert_array_equal(values_of(data).ravel(), expected)


def test_missing_names_further_gaps(tmp_path):
    for dtype, mark in (("f4", -999.9), ("u1", 255), ("i8", 2**62 + 1), ("f8", np.inf)):
        values = values_of(np.array([1, mark], dtype), missing=[mark, -9999, "-"])
        assert_array_equal(values.ravel(), [1, np.nan])
    assert_array_equal(values_of([2**62], missing=2**62 + 1), [[2.0**62]])
    assert_array_equal(values_of(["a", "-"], missing="-"), values_of(np.array(["a", None])))
    packed().to_netcdf(tmp_path / "x.nc")
    for data in (tmp_path / "x.nc", xr.open_dataset(tmp_path / "x.nc")):
        assert_allclose(values_of(data, missing=[290, 0]).ravel(), [270, 280, np.nan, np.nan])
    with pytest.raises(InputError, match="a number or a string"):
        opened([1.0], missing={"a": 1})


@pytest.mark.parametrize("form", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("size", [None, 50])
@pytest.mark.parametrize("types", [["i2"], ["i1", "f8"]])
def test_a_netcdf_3_file_that_is_cut_short_is_refused(tmp_path, form, size, types):
    path = tmp_path / "x.nc"
    with netCDF4.Dataset(path, "w", format=f"NETCDF3_{form}") as file:
        file.title = "Of an odd length."
        file.createDimension("time", size)
        for dtype in types:
            variable = file.createVariable(dtype, dtype, ("time",))
            variable[:50], variable.levels = np.arange(50), np.int16([1, 2, 3])
    source = source_of(path)
    assert_array_equal(read(source)[:, -1], np.arange(50))
    os.truncate(path, path.stat().st_size - 3)
    with pytest.raises(InputError, match="truncated"):
        read(source)
    for data in (path, xr.open_dataset(path), xr.open_dataset(path, chunks={}) + 1):
        with pytest.raises(InputError, match=r"x\.nc has \d+ bytes"):
            opened(data)
