"""Zarr arrays, groups and stores, whole and damaged."""

import json
import pickle
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import dask.array as da
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, ZstdCodec

from dkt.data import failures
from dkt.data.combining import select_columns
from dkt.data.zarr import absent
from dkt.errors import InputError
from tests.data.reading import opened, read, read_pickled, source_of, values_of

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

X = np.arange(1.0, 121.0, dtype="f4").reshape(20, 6)
STORES = Path(__file__).parents[3] / "shared" / "zarr-stores"
EXPECTED = json.loads((STORES / "expected.json").read_text()) if STORES.exists() else {}
LAYOUTS = {
    "zstd": {"compressors": ZstdCodec(level=1, checksum=True)},
    "raw": {"compressors": None},
    "blosc": {"compressors": BloscCodec(cname="lz4")},
    "gzip": {"compressors": GzipCodec(level=0)},
    "checksum": {"compressors": [Crc32cCodec()]},
    "v2-zstd": {"zarr_format": 2, "compressors": numcodecs.Zstd(1)},
    "v2-blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    "v2-fortran": {"zarr_format": 2, "order": "F"},
}


def store(path, values=X, chunks=(5, 3), **options):
    return zarr.create_array(path, data=values, chunks=chunks, **options)


def listed(*kinds):
    entries = [entry for kind in kinds for entry in EXPECTED.get(kind, [])]
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry["path"])


@listed("arrays", "zip_arrays")
def test_other_projects_stores(entry):
    path = STORES / entry.get("zip", "") / entry["path"]
    values = values_of(path, absent_chunks="fill").astype("f8")
    assert values.shape == (entry["shape"][0], np.prod(entry["shape"][1:]))
    flat = values.ravel()
    finite = np.where(np.isfinite(flat), flat, 0)
    found = [np.isnan(flat).sum(), flat[0], flat[-1], finite @ np.arange(1, flat.size + 1)]
    keys = ("n_nan", "first", "last", "index_weighted_sum")
    assert_allclose(found, [float(entry[key]) for key in keys], rtol=1e-12)


@listed("unreadable", "zip_unreadable")
def test_other_projects_unreadable_stores(entry):
    with pytest.raises(InputError, match=Path(entry["path"]).name):
        values_of(STORES / entry.get("zip", "") / entry["path"], absent_chunks="fill")


@listed("non_numeric")
def test_other_projects_text_and_dates(entry):
    if "time" in entry["dtype"]:
        with pytest.raises(InputError, match="dates"):
            opened(STORES / entry["path"])
    else:
        assert set(np.unique(values_of(STORES / entry["path"], absent_chunks="fill"))) <= {-1, 1}


@pytest.fixture(scope="module")
def tall():
    return np.random.default_rng(0).integers(0, 999, (90_000, 16)).astype("f4")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("chunks", [(40_000, 16), (7_000, 5)])
def test_any_rows_of_large_chunks(tmp_path, tall, layout, chunks):
    store(tmp_path, tall, chunks, **LAYOUTS[layout])
    source = source_of(tmp_path)
    assert source.cuts() == range(0, 90_000, chunks[0])
    assert_array_equal(read(source, 11, 300, 39_999, 85_000, 90_000), tall[11:])
    assert_array_equal(read(select_columns(source, 3, 7), 500, 70_000), tall[500:70_000, 3:7])
    elsewhere = zarr.storage.WrapperStore(zarr.storage.LocalStore(tmp_path))
    assert_array_equal(read(source_of(elsewhere), 500, 90_000), tall[500:])


@pytest.mark.parametrize("location", ["start", "end"])
@pytest.mark.parametrize("chunks", [(40_000, 16), (5_000, 4)])
def test_shards(tmp_path, tall, location, chunks):
    store(tmp_path, tall, chunks, shards={"shape": (80_000, 16), "index_location": location})
    assert_array_equal(read(source_of(tmp_path), 7, 41_000, 90_000), tall[7:])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_truncated_chunk_is_named(tmp_path, layout, keep):
    store(tmp_path, **LAYOUTS[layout])
    key = "2.1" if layout.startswith("v2") else "c/2/1"
    data = (tmp_path / key).read_bytes()
    (tmp_path / key).write_bytes(data[: int(keep * len(data))])
    with pytest.raises(InputError, match=f"chunk {key} of x"):
        values_of(tmp_path)


@pytest.mark.parametrize("shards", [None, (80_000, 16)])
@pytest.mark.parametrize("position", [1000, -10])
def test_a_checksum_catches_a_changed_byte(tmp_path, tall, shards, position):
    store(tmp_path, tall, (40_000, 16), shards=shards, **LAYOUTS["zstd"])
    data = bytearray((tmp_path / "c/1/0").read_bytes())
    data[position] ^= 1
    (tmp_path / "c/1/0").write_bytes(data)
    with pytest.raises(InputError, match="chunk c/1/0 of x"):
        values_of(tmp_path)


@pytest.fixture(params=["small store", "large store"])
def counted(request, monkeypatch):
    if request.param == "large store":
        monkeypatch.setattr(absent, "COUNTED", 0)
    return request.param == "small store"


@pytest.mark.parametrize("shards", [None, (10, 6)])
def test_whole_rows_absent(tmp_path, counted, shards):
    values = X.copy()
    values[5:10] = 0
    store(tmp_path, values, shards=shards)
    with pytest.raises(InputError, match=r"rows 5 to 10 .* absent_chunks"):
        values_of(tmp_path)
    assert_array_equal(values_of(tmp_path, absent_chunks="fill"), values)
    inputs = opened(tmp_path, X, match="rows", absent_chunks="omit")
    for source in inputs.sources:
        assert_array_equal(read(source), np.delete(X, range(5, 10), axis=0))
    assert "Omitted 5 of the 20 rows" in inputs.notes[0]
    private = opened(tmp_path, public=True)
    assert not private.notes
    assert_array_equal(read(private.sources[0]), values)


def test_some_features_absent(tmp_path, counted):
    values = X.copy()
    values[:, :3] = np.nan
    store(tmp_path, values, fill_value=np.nan)
    inputs = opened(tmp_path)
    assert_array_equal(read(inputs.sources[0]), values)
    assert_array_equal(read(select_columns(inputs.sources[0], 0, 2)), values[:, :2])
    assert any("4 of the 8 chunks" in note for note in inputs.notes) == counted


def test_one_variable_absent_is_only_some_features(tmp_path, counted):
    group = zarr.create_group(tmp_path)
    group.create_array("rain", shape=(20,), dtype="f4", chunks=(4,))
    group.create_array("wind", data=X, chunks=(5, 6))
    assert_array_equal(values_of(tmp_path), np.c_[np.zeros(20), X])
    (tmp_path / "wind/c/1/0").unlink()
    with pytest.raises(InputError, match="absent_chunks"):
        values_of(tmp_path)


def test_a_huge_store_opens_from_metadata_with_small_recipes(tmp_path):
    zarr.create_array(tmp_path, shape=(4 * 10**11, 64), chunks=(2**17, 64), dtype="f4")
    source = source_of(tmp_path)
    assert source.cuts() == range(0, 4 * 10**11, 2**17)
    assert len(pickle.dumps(source.rows(0, 2 * 10**7))) < 2500


def test_nested_folders_that_the_metadata_does_not_mention(tmp_path):
    store(tmp_path, zarr_format=2, chunk_key_encoding={"name": "v2", "separator": "/"})
    metadata = json.loads((tmp_path / ".zarray").read_text())
    del metadata["dimension_separator"]
    (tmp_path / ".zarray").write_text(json.dumps(metadata))
    assert_array_equal(values_of(tmp_path), X)
    assert_array_equal(values_of(da.from_zarr(tmp_path)), X)


@pytest.mark.parametrize("version", [2, 3])
def test_rows_appended_after_consolidation(tmp_path, version):
    array = zarr.create_group(tmp_path, zarr_format=version).create_array("a", data=X[:10])
    zarr.consolidate_metadata(tmp_path)
    array.append(X[10:])
    stale = zarr.open_group(tmp_path, mode="r")
    assert stale["a"].shape == (10, 6)
    for data in (tmp_path, tmp_path / "a", stale, stale["a"]):
        assert_array_equal(values_of(data), X)


def test_a_group_with_an_unreadable_array_and_its_zips(tmp_path):
    group = zarr.create_group(tmp_path / "g.zarr")
    for name, column in zip(["f1", "f2", "f10", "odd"], X.T, strict=False):
        group.create_array(name, data=column)
    metadata = tmp_path / "g.zarr/odd/zarr.json"
    metadata.write_text(metadata.read_text().replace("zstd", "unheard-of"))
    within = shutil.make_archive(tmp_path / "within", "zip", tmp_path / "g.zarr")
    above = shutil.make_archive(tmp_path / "above", "zip", tmp_path, "g.zarr")
    for data in (tmp_path / "g.zarr", group, group.store, within, above):
        inputs = opened(data)
        assert_array_equal(read_pickled(inputs.sources[0]), X[:, :3])
        assert [name for name, _ in inputs.set_aside] == ["odd"]
    assert_array_equal(values_of(f"{above}/f2"), X[:, 1:2])
    with pytest.raises(InputError, match="odd in x cannot be read"):
        opened(group, variables="odd")


def test_a_zip_opened_for_writing_is_not_emptied(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "x.zip", mode="w") as zipped:
        array = store(zipped)
    before = (tmp_path / "x.zip").read_bytes()
    assert_array_equal(read_pickled(source_of(array)), X)
    assert (tmp_path / "x.zip").read_bytes() == before


def test_a_mistyped_path_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        opened(tmp_path / "typo.zarr")
    with pytest.raises(InputError, match="holds no Zarr"):
        opened(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("layout", ["zstd", "checksum"])
@pytest.mark.parametrize("policy", ["auto", "fill"])
def test_a_store_that_a_worker_cannot_see_is_not_read_as_fill(tmp_path, counted, layout, policy):
    store(tmp_path / "x.zarr", **LAYOUTS[layout])
    source = source_of(tmp_path / "x.zarr", absent_chunks=policy)
    (tmp_path / "x.zarr").rename(tmp_path / "moved.zarr")
    with pytest.raises(InputError, match="A worker cannot find x"):
        read(source)


def test_icechunk_session(tmp_path):
    icechunk = pytest.importorskip("icechunk")
    repository = icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path)))
    session = repository.writable_session("main")
    zarr.create_group(session.store).create_array("a", data=X, chunks=(5, 3), shards=(10, 6))
    session.commit("Add rows")
    assert_array_equal(read_pickled(source_of(repository.readonly_session("main"))), X)


def test_untouched_lazy_arrays_are_read_directly_and_changed_ones_are_not(tmp_path):
    xr.Dataset({"a": (("t", "f"), X)}).chunk(t=5).to_zarr(tmp_path)
    lazy = [xr.open_zarr(tmp_path, chunks=chunks).a for chunks in ({}, None)]
    for data in (da.from_zarr(tmp_path / "a"), *lazy):
        assert not source_of(data).graph()
        assert_array_equal(values_of(data), X)
        assert_array_equal(values_of(data[::-1]), X[::-1])
        assert_array_equal(values_of(data[:, [1, 0, 2, 3, 4, 5]]), X[:, [1, 0, 2, 3, 4, 5]])
        data[0, 0] = -1
        assert values_of(data)[0, 0] == -1


def test_a_web_server_and_a_password_in_the_url(tmp_path):
    pytest.importorskip("aiohttp")
    xr.Dataset({"a": (("t", "f"), X)}).chunk(t=5).to_zarr(tmp_path / "x.zarr")

    class Handler(SimpleHTTPRequestHandler):
        def list_directory(self, path):
            self.send_error(404)

    handler = partial(Handler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            address = f"127.0.0.1:{server.server_port}"
            source = source_of(f"http://me:hunter2@{address}/x.zarr")
            assert source.name == f"x (http://{address}/x.zarr)"
            assert_array_equal(read(source), X)
            with pytest.raises(InputError) as caught:
                opened(f"http://me:hunter2@{address}/typo.nc")
            assert "typo.nc" in str(caught.value) and "hunter2" not in str(caught.value)
        finally:
            server.shutdown()


class Flaky(zarr.storage.WrapperStore):
    failures_left = 0

    async def get(self, key, prototype, byte_range=None):
        if key == "c/1/1" and self.failures_left:
            self.failures_left -= 1
            raise ConnectionResetError("dropped")
        return await super().get(key, prototype, byte_range)


@pytest.mark.parametrize("layout", ["zstd", "checksum"])
def test_passing_failures_are_retried(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(failures, "PAUSES", (0, 0, 0))
    flaky = Flaky(store(tmp_path, **LAYOUTS[layout]).store)
    flaky.failures_left = 3
    assert_array_equal(values_of(flaky), X)
    flaky.failures_left = 99
    with pytest.raises(InputError, match=r"chunk c/1/1 of x .*dropped"):
        values_of(flaky)
