import threading
import traceback
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import zarr
from distributed import Client, get_task_stream
from numpy.testing import assert_array_equal

from dkt.data.tables import is_table
from dkt.errors import InputError
from tests.data.table_tools import names_of, numbers, opened, orders, rows_of

pytest.importorskip("pyarrow")
dd = pytest.importorskip("dask.dataframe")


def test_folders_patterns_and_lists_are_read_in_natural_order(tmp_path):
    frame, folder = orders(), tmp_path / "files [2]"
    folder.mkdir()
    paths = [folder / f"day{i}.parquet" for i in range(12)]
    for i, path in enumerate(paths):
        frame[5 * i : 5 * i + 5][frame.columns[:: -1 if i else 1]].to_parquet(path)
    frame[:0].to_parquet(folder / "day3b.parquet")
    (folder / "README.txt").write_text("Orders")
    for table in [folder, paths, f"{tmp_path}/*/day*.parquet", f"{tmp_path}/fil*"]:
        assert is_table(table)
        assert_array_equal(rows_of(table), rows_of(frame))


def test_hive_folders_are_columns(tmp_path):
    frame = orders().assign(month=[2] * 30 + [10] * 30, site=["a/b c"] * 45 + [None] * 15)
    frame.to_parquet(tmp_path, partition_cols=["month", "site"])
    columns = ["amount", "month", "site"]
    read, wanted = (rows_of(table, variables=columns) for table in (tmp_path, frame))
    assert_array_equal(read[np.argsort(read[:, 0])], wanted[np.argsort(wanted[:, 0])])
    assert_array_equal(rows_of(tmp_path, variables="month")[:, 0], frame["month"])
    assert "month" not in names_of(opened(tmp_path / "month=2").sources[0])
    with pytest.raises(InputError, match="partitioned"):
        opened(tmp_path, public=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop(columns="rate"), r"b.parquet\) has no column 'rate'"),
        (lambda f: f.assign(rate="high"), r"'rate' holds numbers in .*a.parquet.* text in .*b.par"),
    ],
)
def test_files_that_disagree_are_refused_unless_the_column_is_excluded(tmp_path, change, message):
    orders().to_parquet(tmp_path / "a.parquet")
    change(orders()).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match=message):
        opened(tmp_path)
    assert len(rows_of(tmp_path, exclude="rate")) == 120


def test_files_may_differ_in_how_they_store_numbers_and_gaps(tmp_path):
    frame = orders()
    frame.loc[:29, "city"] = None
    frame[:30].assign(city=np.nan).astype({"count": float}).to_parquet(tmp_path / "a.parquet")
    frame[30:].to_parquet(tmp_path / "b.parquet")
    assert_array_equal(rows_of(tmp_path), rows_of(frame))


def test_rows_are_single_precision_only_if_every_file_is(tmp_path):
    frame = orders()[["rate", "city"]]
    single = frame.astype({"rate": "float32"})
    single.to_parquet(tmp_path / "a.parquet")
    assert rows_of(tmp_path).dtype == rows_of(single).dtype == np.float32
    assert_array_equal(rows_of(tmp_path)[:, 0], single["rate"])
    frame.to_parquet(tmp_path / "b.parquet")
    assert_array_equal(rows_of(tmp_path)[60:], rows_of(frame))


def test_a_saved_index_is_no_column(tmp_path):
    frame = orders().sample(frac=1, random_state=0)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv")
    tables = opened(tmp_path / "t.parquet", tmp_path / "t.csv")
    assert_array_equal(*map(numbers, tables.sources))


def test_missing_and_broken_files_are_named(tmp_path):
    with pytest.raises(InputError, match=r"typo.parquet.*no Parquet or CSV file"):
        opened(tmp_path / "typo.parquet")
    assert not list(tmp_path.iterdir())
    (tmp_path / "cut.parquet").write_bytes(orders().to_parquet()[:-9])
    with pytest.raises(InputError, match=r"Cannot read x \(cut.parquet\)"):
        opened(tmp_path)


def test_other_inputs_are_not_tables(tmp_path):
    zarr.create_array(tmp_path / "store", data=np.ones(3))
    (tmp_path / "store" / "notes.csv").write_text("a\n1\n")
    with zipfile.ZipFile(tmp_path / "store.zip", "w") as archive:
        archive.write(tmp_path / "store" / "zarr.json", "zarr.json")
    others = [np.ones(3), [[1.0]], [], tmp_path / "store", tmp_path / "store.zip", "absent", "*.nc"]
    assert not any(map(is_table, others))


def test_a_url_is_read_and_its_secret_is_never_shown(tmp_path):
    orders().to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "bad.parquet").write_text("not Parquet")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    secret = "hunter2"
    url = f"http://me:{secret}@127.0.0.1:{server.server_port}/{{}}?token={secret}"
    try:
        # This server cannot send ranges of bytes.
        assert_array_equal(rows_of("simplecache::" + url.format("t.csv")), rows_of(orders()))
        for name in ("bad.parquet", "absent.csv"):
            with pytest.raises(InputError, match=name) as caught:
                opened(url.format(name))
            assert secret not in "".join(traceback.format_exception(caught.value))
    finally:
        server.shutdown()
        server.server_close()


def test_counting_and_reading_run_on_worker_processes(tmp_path):
    frame = orders()
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    with Client(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        with get_task_stream() as stream:
            opened(tmp_path / "t.csv")
        assert stream.data
        for table in (tmp_path / "t.csv", tmp_path / "t.parquet", dd.from_pandas(frame, 3)):
            assert_array_equal(rows_of(table), rows_of(frame))
