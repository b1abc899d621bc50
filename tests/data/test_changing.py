"""Stores that change, fail or were left unfinished."""

import os
import pickle
from functools import partial, partialmethod
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_array_equal
from zarr.codecs import Crc32cCodec

from dkt.data import failures, scanning
from dkt.data.zarr import absent, decoding
from dkt.errors import InputError
from tests.data.reading import opened, read, read_pickled, source_of, values_of

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

X = np.arange(1.0, 121.0, dtype="f4").reshape(20, 6)
LAYOUTS = pytest.mark.parametrize(
    "layout", [{}, {"compressors": [Crc32cCodec()]}, {"shards": (5, 6)}], ids=["", "crc", "shards"]
)


@pytest.fixture(params=["small store", "large store"])
def size(request, monkeypatch):
    if request.param == "large store":
        monkeypatch.setattr(absent, "COUNTED", 0)


@LAYOUTS
@pytest.mark.parametrize("policy", ["auto", "omit"])
def test_chunks_deleted_during_a_read(tmp_path, monkeypatch, size, layout, policy):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 16)
    zarr.create_array(tmp_path, data=X, chunks=(5, 6), **layout)
    blocks = source_of(tmp_path, absent_chunks=policy).rows(0, 20).read()
    next(blocks)
    (tmp_path / "c/3/0").unlink()
    with pytest.raises(InputError, match=r"deleted|c/3/0 is absent"):
        list(blocks)


@LAYOUTS
def test_one_of_a_rows_chunks_deleted(tmp_path, layout):
    zarr.create_array(tmp_path, data=np.c_[X, X], chunks=(5, 6), **layout)
    source = source_of(tmp_path, absent_chunks="fill")
    (tmp_path / "c/2/1").unlink()
    with pytest.raises(InputError, match=r"Chunk c/2/1 of x .* was deleted"):
        read_pickled(source)


@LAYOUTS
@pytest.mark.parametrize("shape", [(10, 12), (20, 6)])
def test_an_array_that_shrinks(tmp_path, size, layout, shape):
    array = zarr.create_array(tmp_path, data=np.c_[X, X], chunks=(5, 6), **layout)
    source = source_of(tmp_path, absent_chunks="fill")
    array.resize(shape)
    with pytest.raises(InputError, match=r"has shrunk from \(20, 12\)"):
        read(source)


@pytest.mark.parametrize("fill", [65535, 0])
@pytest.mark.parametrize("written", [(0, 400), (0, 950), (350, 500)])
def test_rows_never_written_are_omitted(tmp_path, monkeypatch, size, fill, written):
    monkeypatch.setattr(scanning, "STRETCH_BYTES", 1)
    array = zarr.create_array(
        tmp_path, shape=(1000, 2), chunks=(300, 2), dtype="u2", fill_value=fill
    )
    values = np.arange(1, 2001).reshape(-1, 2)[slice(*written)]
    values[20] = fill  # among written rows, it is data
    array[slice(*written)] = values
    assert_array_equal(values_of(tmp_path, absent_chunks="omit"), values)
    gaps = np.isnan(values_of(tmp_path, absent_chunks="fill", missing=fill))
    assert gaps.all(axis=1).sum() == 1000 - len(values) + 1


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves ``tmp_path``, after the statuses that ``errors`` holds for a path."""
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(failures, "PAUSES", (0, 0, 0))
    errors = {}

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            waiting = errors.get(self.path)
            return self.send_error(waiting.pop()) if waiting else super().send_head()

        def list_directory(self, path):
            self.send_error(404)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as running:
        Thread(target=running.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{running.server_port}", errors
        running.shutdown()


@pytest.mark.parametrize("status", [503, 403])
def test_a_failed_request_is_not_an_absent_chunk(tmp_path, server, status):
    url, errors = server
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(5, 6))
    errors["/x.zarr/c/1/0"] = [status] * 4
    assert_array_equal(values_of(f"{url}/x.zarr", absent_chunks="omit"), X)
    errors["/x.zarr/c/1/0"] = [status] * 99
    with pytest.raises(InputError, match=f"Cannot read chunk c/1/0 of x .*{status}"):
        opened(f"{url}/x.zarr", absent_chunks="omit")


def test_a_local_chunk_that_cannot_be_reached_is_not_absent(tmp_path):
    zarr.create_array(tmp_path, data=X, chunks=(5, 6))
    (tmp_path / "c/1/0").unlink()
    (tmp_path / "c/1/0").symlink_to("0")  # a loop, as permissions do not bind every user
    with pytest.raises(InputError, match="Cannot read chunk c/1/0"):
        opened(tmp_path, absent_chunks="omit")


@pytest.mark.parametrize("cache", ["filecache", "simplecache"])
def test_cached_urls(tmp_path, server, cache):
    pytest.importorskip("h5netcdf")
    data = xr.Dataset({"a": (("t", "f"), X)})
    data.chunk(t=1).to_zarr(tmp_path / "x.zarr")
    data.to_netcdf(tmp_path / "x.nc")
    np.save(tmp_path / "x.npy", X)
    options = {cache: {"cache_storage": str(tmp_path / "cache")}}
    for place in (server[0], tmp_path):
        for name in ("x.zarr", "x.zarr/a", "x.nc", "x.npy"):
            source = source_of(f"{cache}::{place}/{name}", storage_options=options)
            assert_array_equal(read_pickled(source), X)
    source = source_of(f"{cache}::file://{tmp_path}/*.npy", storage_options=options)
    assert f"{cache}::" in source.name
    assert_array_equal(read(source), X)
    assert any((tmp_path / "cache").iterdir())


@pytest.mark.skipif(not hasattr(zarr.Array, "write_chunk_sizes"), reason="needs a later zarr")
@pytest.mark.parametrize("sharded", [False, True])
def test_a_rectilinear_grid(tmp_path, sharded):
    sizes = [[2, 12, 6], [2, 4]]
    grid = {"chunks": (2, 2), "shards": sizes} if sharded else {"chunks": sizes}
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.create_array(tmp_path, shape=X.shape, dtype=X.dtype, **grid)[:] = X
    source = source_of(tmp_path)
    assert list(source.cuts()) == [0, 2, 14]
    assert_array_equal(read(source, 1, 5, 20), X[1:])
    assert_array_equal(read_pickled(source), X)
    for column in "01":
        (tmp_path / "c/1" / column).unlink()
    with pytest.raises(InputError, match="rows 2 to 14"):
        opened(tmp_path)
    assert_array_equal(values_of(tmp_path, absent_chunks="omit"), np.r_[X[:2], X[14:]])


@pytest.mark.parametrize("order", "CF")
def test_a_npy_file_cut_during_a_read(tmp_path, order):
    values = np.arange(600_000.0).reshape(-1, 6)
    np.save(tmp_path / "x.npy", np.asarray(values, order=order))
    source = source_of(tmp_path / "x.npy")
    assert_array_equal(read(source, 5, 99, 90_000), values[5:90_000])
    recipe = pickle.loads(pickle.dumps(source.rows(0, len(values))))
    blocks = recipe.read()
    first = next(blocks)
    os.truncate(tmp_path / "x.npy", 1000)
    assert_array_equal(first, values[: len(first)])
    with pytest.raises(InputError, match=r"x\.npy .*truncated"):
        list(blocks), list(recipe.read())


@LAYOUTS
@pytest.mark.parametrize("policy", ["auto", "omit"])
def test_a_mask_is_told_from_a_deleted_chunk(tmp_path, size, layout, policy):
    values = np.c_[X, X]
    values[:5, 6:] = 0
    zarr.create_array(tmp_path, data=values, chunks=(5, 6), **layout)
    source = source_of(tmp_path, absent_chunks=policy)
    assert_array_equal(read_pickled(source), values)
    (tmp_path / "c/2/1").unlink()
    with pytest.raises(InputError, match=r"Chunk c/2/1 of x .* was deleted"):
        read_pickled(source)


@pytest.mark.parametrize(("version", "key"), [(2, "2.0"), (3, "c/2/0")])
@pytest.mark.parametrize(
    "reader",
    [
        xr.open_zarr,
        partial(xr.open_zarr, chunks=None),
        lambda path: xr.open_zarr(path) + 1 - 1,
        lambda path: da.from_zarr(path / "a")[::-1][::-1],
    ],
    ids=["packed", "lazy", "changed", "dask"],
)
def test_a_chunk_deleted_under_another_library(tmp_path, reader, version, key):
    packed = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1, "chunks": (5, 6)}
    data = xr.Dataset({"a": (("t", "f"), X)})
    data.to_zarr(tmp_path, encoding={"a": packed}, zarr_format=version)
    source = source_of(reader(tmp_path))
    assert_array_equal(read(source), X)
    (tmp_path / "a" / key).unlink()
    with pytest.raises(InputError, match=f"Chunk {key} of .* was deleted"):
        read(source)


@pytest.mark.parametrize("name", ["x.csv", "x.parquet", "x.npy", "x.zarr"])
def test_a_lack_of_permission_is_retried_and_then_refused(tmp_path, monkeypatch, name):
    pytest.importorskip("pyarrow")
    monkeypatch.setattr(failures, "PAUSES", (0, 0, 0))
    url, frame = f"memory://{tmp_path.name}/{name}", pd.DataFrame(X + 0.5, columns=[*"abcdef"])
    if name == "x.zarr":
        zarr.create_array(url, data=frame.values)
    else:
        with fsspec.open(url, "wb") as file:
            save = {"x.csv": partial(frame.to_csv, index=False), "x.parquet": frame.to_parquet}
            save.get(name, partial(np.save, arr=frame.values.copy()))(file)
    denials = [0]

    def deny(self, allowed, *arguments, **options):
        if denials[0]:
            denials[0] -= 1
            raise PermissionError("Access Denied")
        return allowed(self, *arguments, **options)

    for method in ("_open", "cat_file"):
        allowed = getattr(MemoryFileSystem, method)
        monkeypatch.setattr(MemoryFileSystem, method, partialmethod(deny, allowed))
    source = source_of(url)
    denials[0] = 3
    assert_array_equal(read(source), X + 0.5)
    assert denials == [0]
    denials[0] = 99
    with pytest.raises(InputError, match=r"Cannot read .*Access Denied"):
        read(source)


def test_a_chunk_deleted_from_a_remote_store(tmp_path, size):
    url = f"memory://{tmp_path.name}/x.zarr"
    zarr.create_array(url, data=np.c_[X, X], chunks=(5, 6))
    source = source_of(url)
    MemoryFileSystem().rm(f"{url}/c/2/1")
    with pytest.raises(InputError, match=r"Chunk c/2/1 of x .* was deleted"):
        read(source)
