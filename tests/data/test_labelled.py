"""xarray objects, NetCDF files and the CF conventions."""

import pickle

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from dkt.data import failures
from dkt.errors import InputError
from tests.data.reading import opened, read, read_pickled, source_of, values_of

netCDF4 = pytest.importorskip("netCDF4")
pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


@pytest.fixture
def climate():
    rain, wind = np.random.default_rng(0).random((2, 12, 3, 4), "f4")
    rain[:, 0, 0] = np.nan
    time = xr.date_range("2001-02-25", periods=12, calendar="360_day", use_cftime=True)
    dims = ("time", "lat", "lon")
    return xr.Dataset(
        {"rain": (dims, rain), "wind": (dims, wind), "height": (dims[1:], wind[0])},
        {"time": time, "lat": [10.1, 20.1, 30.1], "lon": [0, 90, 180, 270]},
    )


def flat(dataset):
    return np.hstack([dataset[name].values.reshape(-1, 12) for name in ("rain", "wind")])


def test_every_container_gives_the_same_columns(tmp_path, climate):
    climate.to_netcdf(tmp_path / "all.nc")
    climate.to_netcdf(tmp_path / "classic.nc", format="NETCDF3_64BIT")
    for version in (2, 3):
        climate.chunk(time=5, lat=2).to_zarr(tmp_path / f"{version}.zarr", zarr_format=version)
    for first in (2, 6, 10):
        climate.isel(time=slice(first - 2, first + 2)).to_netcdf(tmp_path / f"part{first}.nc")
    paths = [tmp_path / name for name in ("all.nc", "classic.nc", "2.zarr", "3.zarr", "part*.nc")]
    lazy = [xr.open_dataset(paths[0]), xr.open_zarr(paths[2]), climate.chunk(time=5, lon=3)]
    for data in (climate, *paths, *lazy):
        inputs = opened(climate, data)
        assert_array_equal(read(inputs.sources[1], 0, 5, 12), flat(climate))
        assert inputs.set_aside == (("height", "does not lie along time"),)
        assert_array_equal(inputs.sources[1].variables[0].coords["lat"][1], climate.lat)
    for path in paths:
        wind = climate.wind.values.reshape(12, -1)
        assert_array_equal(read_pickled(source_of(path / "wind")), wind)
        assert_array_equal(values_of(path, variables="wind"), wind)
        assert_array_equal(values_of(path, exclude=["rain"]), wind)
        assert "lat" in source_of(path / "wind").variables[0].coords
    assert not lazy[0].wind.variable._in_memory


def test_a_dataset_a_table_and_an_array_agree():
    frame = pd.DataFrame({"b": [1.5, 2, 3, 4], "a": [4, 5, 6, 6], "c": ["u", "v", None, "u"]})
    dataset = frame.to_xarray()
    assert_array_equal(values_of(dataset), values_of(frame))
    assert_array_equal(values_of(dataset, exclude="c"), frame[["b", "a"]].to_numpy())
    for pair in ((frame, dataset[["c", "a", "b"]]), (dataset, frame[["c", "a", "b"]])):
        x, y = opened(*pair).sources
        assert_array_equal(read(x), read(y))
    with pytest.raises(InputError, match="lacks"):
        opened(frame, dataset.rename(a="z"))


def test_variables_dims_and_labels_are_matched_by_name(climate):
    other = climate[["wind", "rain"]].transpose("lon", "time", "lat").isel(lat=[2, 0, 1])
    other = other.assign_coords(time=np.arange(12), lat=other.lat.astype("f4"))
    assert_array_equal(read(opened(climate, other).sources[1]), flat(climate))


def test_an_unnamed_array_borrows_dimensions(climate):
    x, score = opened(climate.wind, climate.wind.values, match="both", dim=("lon", "time")).sources
    assert_array_equal(read(x), read(score))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d.assign_coords(lat=d.lat + 0.01), {}, "different grids: their values of lat"),
        (lambda d: d.isel(lon=slice(3)), {}, "different features"),
        (lambda d: d.drop_vars("wind"), {}, "x has 'wind', which y lacks"),
        (lambda d: d.assign(wind=d.wind.astype(str)), {}, "holds text in y but numbers in x"),
        (lambda d: d, {"dim": "tme"}, "dimensions of x are time, lat, lon"),
        (lambda d: d, {"variables": "wnd"}, "Choose from: rain, wind"),
        (lambda d: d, {"variables": ["wind", "height"]}, "does not lie along time"),
        (lambda d: d, {"exclude": ["wind", "rain", "height"]}, "no variable left"),
    ],
)
def test_mismatches_are_refused(climate, change, options, message):
    with pytest.raises(InputError, match=message):
        opened(climate, change(climate), **options)


def test_a_list_of_files_is_read_in_its_order(tmp_path, climate):
    climate.isel(time=slice(5)).to_netcdf(tmp_path / "b.nc")
    climate.isel(time=slice(5, None)).to_zarr(tmp_path / "a.zarr")
    assert_array_equal(values_of([str(tmp_path / "b.nc"), tmp_path / "a.zarr"]), flat(climate))


def test_bounds_and_dates_are_not_features(tmp_path, climate):
    climate["edges"] = (("time", "two"), np.ones((12, 2)))
    climate["issued"] = ("time", climate.time.values)
    climate.time.attrs["bounds"] = "edges"
    climate.time.encoding["units"] = "days since 2001-01-01"
    climate.to_netcdf(tmp_path / "x.nc")
    climate.to_zarr(tmp_path / "x.zarr")
    for path in (tmp_path / "x.nc", tmp_path / "x.zarr"):
        for data in (climate, path, xr.open_dataset(path), xr.open_dataset(path, chunks={})):
            assert_array_equal(values_of(data), flat(climate))


def test_netcdf_default_fills_are_ordinary_values_in_zarr(tmp_path):
    xr.Dataset({"a": ("t", np.array([1, 65535], "u2"))}).to_zarr(tmp_path)
    for data in (tmp_path, xr.open_zarr(tmp_path)):
        assert_array_equal(values_of(data).ravel(), [1, 65535])


def test_a_glob_of_files_with_other_variables_is_refused(tmp_path, climate):
    for name in ("rain", "wind"):
        climate[[name]].to_netcdf(tmp_path / f"{name}.nc")
    with pytest.raises(InputError, match="lacks"):
        opened(tmp_path / "*.nc")
    with pytest.raises(InputError, match="No file matches"):
        opened(tmp_path / "*.nc4")


@pytest.mark.parametrize("container", ["nc", 2, 3])
@pytest.mark.parametrize("valid", [np.array([-100, 100], "i2"), [0.0, 20.0]])
def test_packed_values_are_masked_and_then_scaled(tmp_path, container, valid):
    raw = np.array([-9, -101, -100, 0, 100, 101], "i2")
    attrs = {"scale_factor": 0.1, "add_offset": 10.0, "_FillValue": -9, "valid_range": valid}
    dataset = xr.Dataset({"t": ("time", raw, attrs)})
    path = tmp_path / ("x.nc" if container == "nc" else "x.zarr")
    dataset.to_netcdf(path) if container == "nc" else dataset.to_zarr(path, zarr_format=container)
    expected = [np.nan, np.nan, 0, 10, 20, np.nan]
    for data in (path, dataset, xr.open_dataset(path).t, xr.open_dataset(path, chunks={})):
        assert_allclose(values_of(data).ravel(), expected, atol=1e-12)


def test_a_valid_range_is_not_applied_after_arithmetic(tmp_path):
    kelvin = xr.DataArray([280.0, 290, 999], name="t", attrs={"valid_range": [150.0, 350.0]})
    kelvin.to_netcdf(tmp_path / "x.nc")
    kelvin = xr.open_dataarray(tmp_path / "x.nc")
    assert_array_equal(values_of(kelvin).ravel(), [280, 290, np.nan])
    with xr.set_options(keep_attrs=True):
        assert_array_equal(values_of(kelvin[:2] - 273).ravel(), [7, 17])


@pytest.mark.parametrize("version", [2, 3])
def test_a_float_fill_value_marks_gaps(tmp_path, version):
    dataset = xr.Dataset({"a": ("t", np.array([1, np.nan, 0], "f4"))})
    dataset.to_zarr(tmp_path, zarr_format=version, encoding={"a": {"_FillValue": 1e20}})
    assert_array_equal(values_of(tmp_path).ravel(), [1, np.nan, 0])


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_zeros_stay_zeros_in_zarr_2(tmp_path, dtype):
    group = zarr.create_group(tmp_path, zarr_format=2)
    values = np.array([0, 1, 0, 2], dtype)
    group.create_array("a", data=values, fill_value=0, attributes={"_ARRAY_DIMENSIONS": ["t"]})
    decoded = xr.open_zarr(tmp_path, consolidated=False)
    assert decoded.a.isnull().any()
    for data in (tmp_path, decoded):
        assert_array_equal(values_of(data).ravel(), values)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", None), ("f8", None), ("i4", None), ("i2", 0.5)]
)
def test_netcdf_rows_never_written_are_gaps(tmp_path, dtype, scale):
    with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:
        file.createDimension("time", 4)
        variable = file.createGroup("run").createVariable("a", dtype, ("time",))
        if scale:
            variable.scale_factor = scale
        variable[:2] = [1, 2]
    lazy = xr.open_dataset(tmp_path / "x.nc", group="run")
    for data in (tmp_path / "x.nc/run", tmp_path / "x.nc/run/a", lazy):
        assert_array_equal(values_of(data).ravel(), [1, 2, np.nan, np.nan])
    with pytest.raises(InputError, match=r"x\.nc/run/typo"):
        opened(tmp_path / "x.nc/run/typo")


def test_unsigned_bytes(tmp_path):
    attrs = {"_Unsigned": "true", "_FillValue": np.int8(-1)}
    xr.Dataset({"a": ("t", np.array([1, -2, -1], "i1"), attrs)}).to_netcdf(tmp_path / "x.nc")
    for data in (tmp_path / "x.nc", xr.open_dataset(tmp_path / "x.nc")):
        assert_array_equal(values_of(data).ravel(), [1, 254, np.nan])


def test_a_netcdf_recipe_holds_no_data(tmp_path):
    xr.Dataset({"a": ("t", np.arange(1e5))}, {"t": np.arange(1e5)}).to_netcdf(tmp_path / "x.nc")
    for data in (tmp_path / "x.nc", xr.open_dataset(tmp_path / "x.nc")):
        assert len(pickle.dumps(source_of(data).rows(0, 10**5))) < 5000


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(failures, "find_spec", lambda module: None)
    with pytest.raises(InputError, match=r"pip install '\.\[s3\]'"):
        failures.require("s3fs", "s3", "x is on S3")
