"""NumPy and Dask arrays, and the sources made from other sources."""

import pickle
import subprocess
import sys
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dkt.data import fields
from dkt.data.combining import select_columns, select_rows
from dkt.errors import InputError
from tests.data.reading import opened, read, read_pickled, source_of, values_of

X = np.arange(120.0).reshape(20, 6)


@pytest.mark.parametrize("dtype", ["u1", "i1", "?", "f2", ">f4", ">i2", "u4", "i8", "f8", "g"])
@pytest.mark.parametrize("view", [np.asarray, np.asfortranarray, lambda a: a[::-2, 1::2]])
def test_any_type_and_layout_reads_as_its_float64_copy(dtype, view):
    values = view(X.astype(dtype))
    values.flags.writeable = False
    assert_array_equal(values_of(values), values.astype("f8"))


def test_lists_vectors_cubes_masks_and_sparse_matrices():
    assert_array_equal(values_of(X.tolist()), X)
    assert_array_equal(values_of(range(5)), np.arange(5)[:, None])
    assert_array_equal(values_of(X.reshape(20, 2, 3)), X)
    assert_array_equal(values_of(scipy.sparse.coo_matrix(X)), X)
    masked = np.ma.masked_less(X.astype("u1"), 9)
    assert_array_equal(values_of(masked), np.where(X < 9, np.nan, X))
    assert_array_equal(values_of(da.from_array(masked, (3, 4))), np.where(X < 9, np.nan, X))


def test_conversion_makes_no_whole_copy():
    values = np.ones((500_000, 8), "i4", order="F")
    tracemalloc.start()
    total = sum(block.sum() for block in source_of(values).rows(0, len(values)).read())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == values.size and peak < values.nbytes / 2


def test_memory_maps_travel_as_places_in_their_file(tmp_path):
    values = np.arange(60_000.0).reshape(-1, 6)
    np.save(tmp_path / "x.npy", np.asfortranarray(values))
    view = np.load(tmp_path / "x.npy", mmap_mode="r")[100::2, ::-1]
    for data, expected in ((tmp_path / "x.npy", values), (view, values[100::2, ::-1])):
        source = source_of(data)
        assert len(pickle.dumps(source.rows(0, source.n_rows))) < 2000
        assert_array_equal(read_pickled(source), expected)
    private = np.load(tmp_path / "x.npy", mmap_mode="c")
    private[0, 0] = -1
    assert values_of(private)[0, 0] == -1


def test_strings_are_levels_in_every_container():
    words = np.array(["a", "b", "a", "c"])
    expected = values_of(words)
    assert len(np.unique(expected, axis=0)) == 3
    stored = zarr.create_array({}, shape=(4,), dtype=str, chunks=(3,))
    stored[:] = words
    for data in (words.astype(object), words.astype("T"), da.from_array(words, 3), stored):
        assert_array_equal(values_of(data), expected)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[1, 2], [3]], "differ in length"),
        (X.astype(complex), "complex"),
        (X.astype(object), "Python objects"),
        (np.array(["a", 1.5], object), "Python objects"),
        (np.arange(4).astype("M8[D]"), "dates"),
        (3.0, "single value"),
        (None, "single value"),
        (np.empty((0, 3)), "empty"),
        (np.empty((3, 0)), "empty"),
        (np.broadcast_to(0.0, (2, 10**7)), "limit is 8,388,608"),
        (np.broadcast_to(0.0, (1 << 49, 1)), "rows, and the limit"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(InputError, match=message):
        opened(data)


def test_lazy_objects_that_are_not_strings_are_refused_as_they_are_read():
    with pytest.raises(InputError, match="Python objects"):
        values_of(da.from_array(X.astype(object), 5))


def test_inputs_must_share_what_the_test_needs():
    with pytest.raises(InputError, match="different features"):
        opened(X, X[:, :5])
    with pytest.raises(InputError, match="different features"):
        opened(X.reshape(20, 2, 3), X.reshape(20, 3, 2))
    with pytest.raises(InputError, match="20 rows and y has 19"):
        opened(X, X[1:, :2], match="rows")
    with pytest.raises(InputError, match="no input has named dimensions"):
        opened(X, X, dim="time")
    with pytest.raises(InputError, match="not one of 'auto', 'omit', 'raise'"):
        opened(X, nan_policy="drop")


def test_numpy_inputs_import_no_heavy_library():
    code = (
        "import sys; from tests.data.reading import opened; opened([1.0, 2.0], [3.0]);"
        "assert not {'dask', 'zarr', 'xarray', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=__file__.rpartition("tests")[0])


def test_dask_arrays_with_ragged_empty_or_unknown_chunks():
    assert_array_equal(values_of(da.from_array(X, ((3, 0, 16, 1), (1, 5)))), X)
    lazy = da.from_array(X, (4, 3))
    chosen = lazy[lazy[:, 0] > 40]
    assert_array_equal(values_of(chosen), X[X[:, 0] > 40])
    assert np.isnan(chosen.shape[0])


def test_opening_a_dask_array_computes_nothing_and_reading_only_what_is_needed():
    seen = []

    def note(block, block_id):
        seen.append(block_id)
        return block

    source = source_of(da.from_array(X, (5, 3)).map_blocks(note, meta=X[:0]))
    assert not seen and source.cuts() == [0, 5, 10, 15]
    assert_array_equal(read(select_columns(source, 3, 5), 6, 8), X[6:8, 3:5])
    assert seen == [(1, 1)]


def test_a_dask_chunk_of_the_wrong_shape_is_named():
    lying = da.from_array(X, (5, 6)).map_blocks(lambda block: block[1:], meta=X[:0])
    with pytest.raises(InputError, match=r"Chunk \(\d, 0\) of x has shape \(4, 6\)"):
        values_of(lying)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_part_of_any_layout_matches_numpy(data):
    shape = data.draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    chunks = tuple(data.draw(st.integers(1, size)) for size in shape)
    dims = list("abcd"[: len(shape)])
    rows = data.draw(st.lists(st.sampled_from(dims), min_size=1, unique=True))
    values = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    labelled = xr.DataArray(values, dims=dims)
    expected = labelled.transpose(*rows, ...).values
    expected = expected.reshape(np.prod(expected.shape[: len(rows)]), -1)
    container = data.draw(st.sampled_from(["numpy", "dask", "zarr", "dataset"]))
    by_dim = dict(zip(dims, chunks, strict=True))
    if container == "dask":
        labelled = labelled.chunk(by_dim)
    elif container == "zarr":
        labelled = zarr.create_array({}, data=values, chunks=chunks, dimension_names=dims)
    elif container == "dataset":
        labelled = xr.Dataset({"u": labelled.chunk(by_dim), "v": -labelled.astype("i2")})
        expected = np.hstack([expected, -expected])

    def span(size):
        start = data.draw(st.integers(0, size - 1))
        return start, data.draw(st.integers(start + 1, size))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fields, "SLAB_BYTES", data.draw(st.sampled_from([64, 1 << 20])))
        source = source_of(labelled, dim=rows)
        for _ in range(2):
            down, across = span(source.n_rows), span(source.width)
            source = select_columns(select_rows(source, *down), *across)
            expected = expected[slice(*down), slice(*across)]
            cuts = list(source.cuts())
            assert cuts[0] == 0 and cuts == sorted(set(cuts)) and cuts[-1] < source.n_rows
            assert_array_equal(read(source), expected)
