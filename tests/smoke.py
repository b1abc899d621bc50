"""A short tour of every dependency. `.ci/run` takes it with the lowest versions allowed."""

import json

import dask.array as da
import fsspec
import icechunk
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import s3fs
import xarray as xr
import zarr
from deltalake import write_deltalake
from matplotlib.figure import Figure
from pyiceberg.catalog.memory import InMemoryCatalog

import dkt
from dkt.cli import main
from dkt.cli.cluster import local_cluster
from dkt.report.html import write_report
from dkt.report.plots import plot_result

X, Y = np.random.default_rng(0).standard_normal((2, 1200, 3), np.float32)
SHIFTED = Y + np.float32([0, 1, 0])


def field(rows):
    days = xr.date_range("2000-01-01", periods=len(rows), calendar="noleap", use_cftime=True)
    return xr.Dataset({"t": (("time", "lat"), rows)}, {"time": days, "lat": [10.0, 20.0, 30.0]})


def table(rows):
    kind, at = np.where(rows[:, 0] > 0, "p", "n"), pd.date_range("2020", periods=len(rows))
    return pd.DataFrame(rows, columns=list("abc")).assign(kind=kind, at=at)


WRITERS = {
    "array.zarr": lambda rows, path: zarr.create_array(path, data=rows, chunks=(500, 3)),
    "shards.zarr": lambda rows, path: zarr.create_array(
        path, data=rows, chunks=(100, 3), shards=(400, 3)
    ),
    "field.zarr": lambda rows, path: field(rows).to_zarr(path),
    "version2.zarr": lambda rows, path: field(rows).to_zarr(path, zarr_format=2),
    "netcdf4.nc": lambda rows, path: field(rows).to_netcdf(path, engine="netcdf4"),
    "h5netcdf.nc": lambda rows, path: field(rows).to_netcdf(path, engine="h5netcdf"),
    "classic.nc": lambda rows, path: field(rows).to_netcdf(path, engine="scipy"),
    "table.parquet": lambda rows, path: table(rows).to_parquet(path),
    "table.csv": lambda rows, path: table(rows).to_csv(path, index=False),
    "table.jsonl": lambda rows, path: table(rows).to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "table.feather": lambda rows, path: table(rows).to_feather(path),
    "delta": lambda rows, path: write_deltalake(path, table(rows)),
    "array.npy": lambda rows, path: np.save(path, rows),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format(tmp_path, name):
    x, same, shifted = paths = [str(tmp_path / f"{i}{name}") for i in range(3)]
    for rows, path in zip((X, Y, SHIFTED), paths, strict=True):
        WRITERS[name](rows, path)
    assert dkt.mmd_test(x, same, rng=0).verdict == "no difference"
    assert dkt.mmd_test(x, shifted, rng=0).reject


def test_icechunk_and_s3fs():
    session = icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main")
    zarr.create_array(session.store, data=X, chunks=(100, 3))
    session.commit("Add the rows")
    assert dkt.mmd_test(session, SHIFTED, rng=0).reject
    assert s3fs.S3FileSystem is fsspec.get_filesystem_class("s3")


def test_a_stream_against_iceberg(tmp_path):
    x, y = (
        pa.table({"v": list(rows), "s": [{"k": i % 3} for i in range(len(rows))]})
        for rows in (X, SHIFTED)
    )
    catalog = InMemoryCatalog("smoke", warehouse=tmp_path.as_uri())
    catalog.create_namespace("n")
    (stored := catalog.create_table("n.y", y.schema)).append(y)
    result = dkt.mmd_test(x.to_reader(), stored, filters=[("s.k", "in", [0, 2])], rng=0)
    assert result.reject and result.n_used == (800, 800)


def test_each_question():
    assert dkt.hsic_test(X, X + Y, rng=0).reject
    assert dkt.ksd_test(da.from_array(SHIFTED, (500, 3)), np.negative, rng=0).reject
    assert dkt.locate(field(X), field(SHIFTED), rng=0).reject.values.tolist() == [0, 1, 0]
    assert dkt.dpmmd(X, Y + 3, epsilon=10).reject


def test_a_sketch_and_a_monitor_are_saved_and_loaded(tmp_path):
    dkt.sketch(table(X), rng=0).save(tmp_path / "sketch")
    assert dkt.mmd_test(dkt.load(tmp_path / "sketch"), table(SHIFTED), rng=0).reject
    dkt.Monitor(tmp_path / "sketch").save(tmp_path / "state")
    assert dkt.load(tmp_path / "state").update(table(Y + 3)).alarm


def test_a_saved_result_has_plots_and_pages(tmp_path):
    dkt.mmd_test(X, SHIFTED, rng=0).save(tmp_path / "result")
    result = dkt.load(tmp_path / "result")
    assert len(plot_result(result, Figure()).axes) == 5  # two of the test, two drifts, a finding
    for found in (result, dkt.locate(X, SHIFTED, rng=0)):
        write_report(found, tmp_path / "page.html")
        assert "image/svg" in (tmp_path / "page.html").read_text()


def test_the_command_on_a_cluster(tmp_path, capsys):
    paths = [str(tmp_path / f"{name}.zarr") for name in "xy"]
    for rows, path in zip((X, SHIFTED), paths, strict=True):
        WRITERS["array.zarr"](rows, path)
    with local_cluster(str(tmp_path), workers=1) as client:
        assert main(["mmd", *paths, "--json", "--scheduler", client.scheduler.address]) == 1
    assert json.loads(capsys.readouterr().out)["reject"]
