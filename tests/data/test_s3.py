"""A real S3 server on loopback, read by worker processes."""

import logging
import os
import shutil
import socket
import subprocess
import time
import traceback

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client
from numpy.testing import assert_array_equal

from dkt.errors import InputError
from tests.data.reading import opened, read, source_of, values_of

s3fs = pytest.importorskip("s3fs")
pytestmark = [
    pytest.mark.skipif(not shutil.which("minio"), reason="needs minio on PATH"),
    pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning"),
]

KEY, SECRET = "tester-7f3a", "made-up-secret-91c4e2"
X = np.arange(1.0, 601.0, dtype="f4").reshape(100, 6)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for_bucket(options):
    for _ in range(100):
        try:
            return s3fs.S3FileSystem(**options).mkdir("data")
        except Exception:
            time.sleep(0.2)
    pytest.fail("MinIO did not start")


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("minio"), f"127.0.0.1:{free_port()}"
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(folder)}
    command = ["minio", "server", "--quiet", "--address", address, str(folder / "disk")]
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as server,
    ):
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            options = {"key": KEY, "secret": SECRET, "endpoint_url": f"http://{address}"}
            wait_for_bucket(options)
            yield options
        finally:
            server.kill()


@pytest.fixture(scope="module")
def client(options):
    settings = {"host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=1, **settings) as client:
        yield client


@pytest.mark.parametrize("shards", [None, (50, 6)])
def test_workers_read_arrays(options, client, shards):
    url = f"s3://data/array-{bool(shards)}.zarr"
    array = zarr.create_array(url, data=X, chunks=(10, 3), shards=shards, storage_options=options)
    for source in (source_of(url, storage_options=options), source_of(array)):
        assert_array_equal(read(source, 3, 42, 100), X[3:])
        assert SECRET not in f"{source.name} {source!r} {source.rows(0, 9)!r} {vars(source)}"


def test_workers_read_groups_zips_and_netcdf(options, client, tmp_path):
    dataset = xr.Dataset({"a": (("t", "f"), X)}, {"f": np.arange(6)})
    dataset.to_zarr(tmp_path / "x.zarr")
    dataset.to_netcdf(tmp_path / "x.nc")
    np.save(tmp_path / "x.npy", X)
    shutil.make_archive(tmp_path / "x", "zip", tmp_path / "x.zarr")
    s3fs.S3FileSystem(**options).put(f"{tmp_path}/", "data/kinds/", recursive=True)
    for name in ("x.zarr", "x.zarr/a", "x.zip", "x.nc", "x.nc/a", "*.nc", "x.npy"):
        source = opened(dataset, f"s3://data/kinds/{name}", storage_options=options).sources[1]
        assert_array_equal(read(source, 0, 30, 100), X)


def test_a_counting_pass_runs_on_the_workers(client):
    here = os.getpid()
    lazy = da.from_array(X, (30, 4)).persist()
    lazy = lazy.map_blocks(lambda b: np.where(b == (os.getpid() != here), np.nan, b), meta=X[:0])
    assert_array_equal(values_of(lazy, nan_policy="omit"), X[1:])


def test_no_secret_in_errors_or_logs(options, client, caplog, capfd):
    caplog.set_level(logging.INFO)
    zarr.create_array("s3://data/bad.zarr", data=X, chunks=(10, 6), storage_options=options)
    s3fs.S3FileSystem(**options).pipe("data/bad.zarr/c/4/0", b"damaged")
    text = ""
    for url, given, message in [
        ("s3://data/bad.zarr", options, "chunk c/4/0 of x"),
        ("s3://data/typo.zarr", options, "holds no Zarr"),
        ("s3://data/bad.zarr", options | {"secret": SECRET + "x"}, "PermissionError"),
    ]:
        with pytest.raises(InputError, match=message) as caught:
            values_of(url, storage_options=given)
        text += "".join(traceback.format_exception(caught.value))
    logs = f"{client.get_worker_logs()} {client.get_scheduler_logs()} {client.get_events()}"
    assert "chunk c/4/0" in logs
    text += logs + caplog.text + "".join(capfd.readouterr())
    assert SECRET not in text and KEY not in text
