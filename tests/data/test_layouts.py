"""Which containers are understood, along what their rows lie, and how their cells are matched."""

from collections import namedtuple

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import dkt
from dkt.data.opening import open_like
from dkt.data.schema import Schema
from dkt.errors import InputError
from dkt.options import DataOptions
from tests.data.reading import opened, read, values_of

pd = pytest.importorskip("pandas")
pytest.importorskip("netCDF4")
pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

CUBE = np.random.default_rng(0).normal(size=(3, 3, 120))
ROWS = CUBE.reshape(9, -1).T
FIELD = xr.DataArray(CUBE, {"lat": [10.0, 20, 30], "lon": [1, 2, 3]}, ("lat", "lon", "time"), "t")
POSTERIOR = xr.Dataset({"mu": (("chain", "draw"), CUBE[0]), "z": (("chain", "k", "draw"), CUBE)})
DRAWS = np.c_[CUBE[0].ravel(), CUBE.transpose(0, 2, 1).reshape(-1, 3)]


class Columns:
    def __array__(self, dtype=None, copy=None):
        return ROWS


@pytest.mark.parametrize(
    "data",
    [
        Columns(),
        {"a": [1.0, 2.0]},
        {1.0, 2.0},
        iter([1.0, 2.0]),
        [{"a": 1.0}, {"a": 2.0}],
        [namedtuple("Row", "a b")(1.0, 2.0)] * 2,
        [pd.Series({"a": 1.0, "b": 2.0}), pd.Series({"b": 2.0, "a": 1.0})],
    ],
)
def test_a_container_that_is_not_understood_is_refused(data):
    with pytest.raises(InputError, match=r"x (is|holds) a [\w.]+, which dkt cannot read"):
        opened(data)


def test_a_list_of_masked_rows_keeps_its_gaps():
    assert_array_equal(
        values_of(list(np.ma.masked_less(ROWS, 0))), np.where(ROWS < 0, np.nan, ROWS)
    )


def test_an_arrays_labels_are_matched_to_columns_by_name():
    frame = pd.DataFrame(ROWS[:, :3], columns=["a", "b", "c"])
    labelled = xr.DataArray(frame[["c", "a", "b"]])
    for other in (frame, frame.to_xarray()):
        for pair in ((other, labelled), (labelled, other)):
            assert_array_equal(*map(read, opened(*pair).sources))


def test_a_posterior_gives_its_draws(tmp_path):
    tree = xr.DataTree.from_dict({"posterior": POSTERIOR, "prior": POSTERIOR + 1})
    tree.to_netcdf(tmp_path / "x.nc")
    tree.to_zarr(tmp_path / "x.zarr")
    stacked = POSTERIOR.stack(sample=("chain", "draw"))
    for data in (POSTERIOR, stacked, tree, tmp_path / "x.nc", tmp_path / "x.zarr"):
        assert_array_equal(values_of(data), DRAWS)
    assert_array_equal(read(opened(POSTERIOR, DRAWS, match="both").sources[1]), DRAWS)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_inference_data():
    arviz = pytest.importorskip("arviz")
    assert_array_equal(values_of(arviz.InferenceData(posterior=POSTERIOR)), DRAWS)
    with pytest.raises(InputError, match=r"no posterior.*prior"):
        opened(arviz.InferenceData(prior=POSTERIOR))


def test_rows_lie_along_time_wherever_it_is(tmp_path):
    dated = FIELD.rename(time="valid").assign_coords(valid=pd.date_range("2001", periods=120))
    dated.to_netcdf(tmp_path / "x.nc")
    dated.to_zarr(tmp_path / "x.zarr")
    for data in (FIELD, FIELD.rename(time="Time"), dated, tmp_path / "x.nc", tmp_path / "x.zarr/t"):
        assert_array_equal(values_of(data), ROWS)
    for match in ("features", "rows", "both"):
        for plain in (CUBE, ROWS):
            assert_array_equal(*map(read, opened(plain, FIELD, match=match).sources))


def test_a_sketch_remembers_its_row_dimensions_and_units(tmp_path):
    dated = FIELD.rename(time="valid").assign_coords(valid=pd.date_range("2001", periods=120))
    dkt.sketch(dated.assign_attrs(units="K"), missing=-9).save(tmp_path / "s", allow_rows=True)
    schema = dkt.load(tmp_path / "s")._reference.schema
    options = schema.completed(DataOptions())
    for data in (FIELD.rename(time="valid"), FIELD):
        assert_array_equal(read(open_like(schema, "y", data, options).sources[0]), ROWS)
    assert np.isnan(read(open_like(schema, "y", FIELD * 0 - 9, options).sources[0])).all()
    with pytest.raises(InputError, match="'K' and 'degC'"):
        open_like(schema, "y", FIELD.assign_attrs(units="degC"), options)


@pytest.mark.parametrize(("data", "dim"), [(FIELD, "lat"), (POSTERIOR, "chain")])
def test_a_sketch_with_no_record_of_its_row_dimensions_reads_as_it_read_its_own(data, dim):
    (own,) = opened(data, dim=dim).sources
    container = "array" if data is FIELD else "dataset"
    schema = Schema(container, own.variables, row_dims=None)
    for later in (data, data.transpose(..., dim)):
        assert_array_equal(read(open_like(schema, "y", later, DataOptions()).sources[0]), read(own))


def test_a_grid_is_aligned_whatever_its_coordinates_are_called():
    flipped = FIELD.isel(lat=slice(None, None, -1))
    indexed = [d.rename(lat="y").drop_vars("y") for d in (FIELD, flipped)]
    pairs = [
        (FIELD, flipped.rename(lat="latitude")),
        (FIELD, flipped.rename(lat="latitude", lon="longitude")),
        (FIELD, indexed[1].assign_coords(latitude=("y", flipped.lat.values))),
    ]
    for pair in pairs:
        assert_array_equal(read(opened(*pair).sources[1]), ROWS)
    curved = (FIELD.lat + FIELD.lon).values
    for x, y in [
        (FIELD, FIELD.assign_coords(lat=[11, 21, 31]).rename(lat="latitude")),
        (FIELD, FIELD.rename(lat="j", lon="i").transpose("i", "j", "time")),
        (FIELD, flipped.stack(cell=("lat", "lon"))),
        (
            indexed[0].assign_coords(lat=(("y", "lon"), curved)),
            indexed[1].assign_coords(nav_lat=(("y", "lon"), curved[::-1])),
        ),
    ]:
        with pytest.raises(InputError, match="different grids"):
            opened(x, y)
    assert_array_equal(read(opened(FIELD, FIELD.stack(cell=("lat", "lon"))).sources[1]), ROWS)


def test_units_are_named_and_never_joined(tmp_path):
    paths = [tmp_path / name for name in ("0.nc", "1.nc", "2.nc")]
    for path, attrs in zip(paths, ({}, {"units": "hours"}, {"units": "minutes"}), strict=True):
        FIELD.assign_attrs(attrs).to_netcdf(path)
    assert "'hours' and 'minutes'" in opened(*paths[1:]).notes[0]
    assert not opened(*paths[1:], match="rows").notes and not opened(paths[:2], paths[1]).notes
    for files in (paths, [f"{path}/t" for path in paths]):
        with pytest.raises(InputError, match=r"1\.nc.*2\.nc.*'hours' and 'minutes'"):
            opened(files)


def test_formula_terms_are_tested_and_what_is_left_out_is_listed(tmp_path):
    level = xr.Variable("lev", [0.5, 0.9], {"formula_terms": "sigma: lev ps: ps ptop: top"})
    data = xr.Dataset(
        {"t": (("time", "lev"), ROWS[:, :2]), "ps": ("time", ROWS[:, 2]), "top": 1.0},
        {"lev": level, "height": ("time", ROWS[:, 3])},
    )
    data.t.attrs["grid_mapping"] = "Lambert conformal, as for ps"
    tree = xr.DataTree.from_dict({"/": data, "more": data[["ps"]]})
    tree.to_netcdf(tmp_path / "x.nc")
    tree.to_zarr(tmp_path / "x.zarr")
    for given in (tree, tmp_path / "x.nc", tmp_path / "x.zarr"):
        inputs = opened(data, given)
        assert_array_equal(read(inputs.sources[1]), ROWS[:, :3])
        assert {name for name, _ in inputs.set_aside} == {"top", "height", "more"}
    assert_array_equal(values_of(data.set_coords("ps")), ROWS[:, :3])
    older = Schema("array", opened(data.t).sources[0].variables, row_dims=None)
    (source,) = open_like(older, "y", tmp_path / "x.nc", DataOptions()).sources
    assert_array_equal(read(source), ROWS[:, :2])


def test_new_rows_are_refused_with_advice_that_a_sketch_can_follow():
    x = pd.DataFrame({"a": 0.5, "b": ["u", "v"]})
    schema = Schema.of(opened(x), DataOptions())
    for y, advice in [
        (x[["a"]], "'b', which y lacks.*make the sketch again with exclude='b'"),
        (x.assign(b=1.5), "text in the sketch but numbers in y.*sketch again with exclude='b'"),
        (x.assign(a=pd.Timestamp(0)), "but dates in y.*sketch again with exclude='a'"),
        (x.assign(c=1.5), "'c', which the sketch lacks.*pass exclude='c'"),
    ]:
        with pytest.raises(InputError, match=advice):
            open_like(schema, "y", y, DataOptions())
    (source,) = open_like(schema, "y", x.assign(c=1.5), DataOptions(exclude="c")).sources
    assert_array_equal(read(source), values_of(x))
