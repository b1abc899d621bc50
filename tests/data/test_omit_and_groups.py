"""Leaving rows out, and labelling them."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dkt.data import scanning
from dkt.data.combining import select_columns
from dkt.errors import InputError
from tests.data.reading import opened, read

pd = pytest.importorskip("pandas")
X = np.arange(36.0).reshape(12, 3) / 7
DAYS = np.repeat([3, 1, 2], 4)


def codes(*inputs, **options):
    groups = opened(*inputs, **options).groups
    return groups.count, [read(source).ravel().tolist() for source in groups.codes]


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 999),
    rate=st.sampled_from([0, 0.05, 0.3]),
    chunk=st.integers(2, 30),
    paired=st.booleans(),
    land=st.booleans(),
)
def test_omitting_is_dropping_beforehand(seed, rate, chunk, paired, land):
    rng = np.random.default_rng(seed)
    both = rng.random((2, 30, 3))
    both[:, 1:][rng.random((2, 29, 3)) < rate] = np.nan
    both[0, 10:20, 1] = np.nan
    keep = ~np.isnan(both[..., land:]).any(axis=2)
    if land:
        both[..., 0] = np.nan
    if paired:
        keep[:] = keep.all(axis=0)
    labels = rng.integers(0, 20, (2, 30))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scanning, "STRETCH_BYTES", 100)
        x = da.from_array(both[0], (chunk, 2))
        inputs = opened(x, both[1], nan_policy="omit", paired=paired, groups=tuple(labels))
    dropped = [[each[i][keep[i]] for i in (0, 1)] for each in (both, labels)]
    for source, expected in zip(inputs.sources, dropped[0], strict=True):
        assert_array_equal(read(source, *source.cuts(), source.n_rows), expected)
        start = len(expected) // 2
        assert_array_equal(
            read(select_columns(source, 1, 2), start, len(expected)), expected[start:, 1:2]
        )
    count, expected = codes(*dropped[0], groups=dropped[1])
    assert inputs.groups.count == count
    assert [read(source).ravel().tolist() for source in inputs.groups.codes] == expected
    assert f"Omitted {30 - keep[0].sum()} of the 30 rows" in inputs.notes[0]


def test_omitting_reaches_tables_and_text():
    frame = pd.DataFrame({"a": [1, np.nan, 3, 4], "b": ["u", "v", None, "w"]})
    for data in (frame, frame.to_xarray()):
        x, y = opened(data, X[:4], match="rows", nan_policy="omit").sources
        assert_array_equal(read(x), read(opened(frame.dropna()).sources[0]))
        assert_array_equal(read(y), X[[0, 3]])


def test_omitting_everything_is_refused():
    with pytest.raises(InputError, match="Every row of x had gaps"):
        opened([[np.nan, 1], [1, np.nan]], nan_policy="omit")
    with pytest.raises(InputError, match="nothing but gaps"):
        opened([np.nan, np.nan], nan_policy="omit")
    with pytest.raises(InputError, match="private"):
        opened(X, nan_policy="omit", public=True)


def test_labels_get_the_same_codes_in_every_container(tmp_path):
    count, (expected, _) = codes(X, X, groups=DAYS)
    assert count == 3 and sorted(expected[::4]) == [0, 1, 2]
    assert expected == np.repeat(expected[::4], 4).tolist()
    for labels in (
        DAYS.tolist(),
        DAYS.astype("f4"),
        pd.Series(DAYS, dtype="category"),
        da.from_array(DAYS, 5),
        (DAYS, list(DAYS)),
        np.tile(DAYS, 2),
    ):
        assert codes(X, X, groups=labels) == (3, [expected, expected])
    dataset = xr.Dataset({"a": (("t", "f"), X), "day": ("t", DAYS)})
    dataset.to_netcdf(tmp_path / "x.nc")
    frame = pd.DataFrame(X).assign(day=DAYS)
    for data in (dataset, dataset.set_coords("day").a, tmp_path / "x.nc", frame):
        assert codes(data, data, groups="day") == (3, [expected, expected])
        assert codes(X, data, groups="day", match="rows") == (3, [expected, expected])
        assert_array_equal(read(opened(data, groups="day").sources[0]), X)


def test_dates_label_rows_alike_from_a_file_and_from_memory(tmp_path):
    dataset = xr.Dataset({"a": ("t", X[:, 0])}, {"day": ("t", DAYS.astype("M8[D]"))})
    dataset.to_netcdf(tmp_path / "x.nc")
    count, (x, y) = codes(dataset, tmp_path / "x.nc", groups="day")
    assert count == 3 and x == y
    assert codes(dataset, tmp_path / "x.nc", groups="day.day") == codes(X, X, groups=DAYS + 1)


def test_a_coordinate_of_one_row_dimension_labels_all_its_rows():
    draws = xr.DataArray(X, dims=("draw", "chain"))
    expected = codes(X.ravel(), groups=np.repeat([0, 1, 2], 12))
    for data in (draws, draws.assign_coords(chain=[0, 1, 2])):
        assert codes(data, dim=("chain", "draw"), groups="chain") == expected


def test_many_labels_share_codes_and_private_ones_are_not_counted():
    labels = np.arange(3000) // 2
    count, (found,) = codes(np.zeros(3000), groups=labels)
    assert count == 256 and found[::2] == found[1::2] and 240 < len(set(found)) <= 256
    assert codes(X, groups=DAYS, public=True)[0] == 256


def test_wrong_labels_are_refused():
    with pytest.raises(InputError, match="12 labels for the 5 rows of y"):
        opened(X, X[:5], groups=DAYS)
    with pytest.raises(InputError, match="no such column"):
        opened(X, X, groups="day")
    with pytest.raises(InputError, match="one label for each row"):
        opened(xr.DataArray(X, {"f": [1, 2, 3]}, ("t", "f")), groups="f")
