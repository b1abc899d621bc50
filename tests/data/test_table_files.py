import os
import threading
import traceback
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client, get_task_stream
from numpy.testing import assert_array_equal

from dkt.data import failures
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


def test_every_part_of_a_folder_is_read(tmp_path):
    frame, folder = orders().assign(m=[1] * 45 + [2] * 15), tmp_path / "t"
    (folder / "m=1").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    (folder / "m=2").symlink_to(tmp_path / "elsewhere")
    for i, name in enumerate(["m=1/000000_0", "m=1/a.parquet", "m=1/b.parquet.gzip", "m=2/c.pq"]):
        frame[15 * i : 15 * i + 15].drop(columns="m").to_parquet(folder / name)
    (folder / "README.md").write_text("Orders")
    for table in (folder, f"{folder}/*/*"):
        assert is_table(table)
        assert_array_equal(rows_of(table), rows_of(frame))
    assert "README.md" in opened(folder).notes[0]
    (folder / "m=1" / "d.orc").write_text("more rows")
    with pytest.raises(InputError, match=r"d\.orc"):
        opened(folder)


@pytest.mark.parametrize(
    "keys", [["01234", "1234"], [1, None], [0.5, 1.5], ["FR", "NA"], [False, True]]
)
def test_partition_keys_are_as_in_the_unpartitioned_table(tmp_path, keys):
    frame = pd.DataFrame({"v": 0.5, "m": pd.Series(keys).repeat(5000)})
    for key in keys:
        (folder := tmp_path / f"m={'NULL' if key is None else key}").mkdir()
        frame[:5000][["v"]].to_parquet(folder / "part.parquet", index=False)
    assert_array_equal(rows_of(tmp_path), rows_of(frame))


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/1.metadata.json", "Iceberg"),
        (".hoodie/a", "Hudi"),
    ],
)
def test_tables_with_a_log_of_live_files_are_refused(tmp_path, log, kind):
    table = tmp_path / "lake" / "t"
    for path in (table / log, part := table / "data" / "m=1" / "a.parquet"):
        path.parent.mkdir(parents=True)
        path.write_bytes(orders().to_parquet() if path.suffix == ".parquet" else b"{}")
    (tmp_path / "link").symlink_to(part.parent)
    patterns = [f"{tmp_path}/lake/**/*.parquet", f"{table}/*", f"{table}/data/*/*"]
    for where in (table.parent, part.parent, tmp_path / "link", *patterns):
        assert is_table(where)
        with pytest.raises(InputError, match=f"{kind} table"):
            opened(where)
    assert len(rows_of([part])) == 60


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_a_file_that_changes_under_a_run_is_refused(tmp_path, name):
    path = tmp_path / name
    save = pd.DataFrame.to_csv if name == "t.csv" else pd.DataFrame.to_parquet
    for change in (partial(save, orders(90, 1), path), partial(os.truncate, path, 900)):
        save(orders(), path)
        (source,) = opened(path).sources
        change()
        with pytest.raises(InputError, match="changed while it was being read"):
            numbers(source)


def test_csv_may_grow_under_a_run_and_have_parts_of_no_bytes(tmp_path):
    orders().to_csv(tmp_path / "b.csv", index=False)
    (tmp_path / "a.csv").touch()
    (source,) = opened(tmp_path).sources
    orders().to_csv(tmp_path / "b.csv", index=False, header=False, mode="a")
    assert_array_equal(numbers(source), rows_of(orders()))


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_cached_urls_and_stores_that_fail_for_a_while(tmp_path, monkeypatch, name):
    content = orders().to_csv().encode() if name == "t.csv" else orders().to_parquet()
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path}/{name}"
    memory.pipe(url, content)
    cache = {"filecache": {"cache_storage": str(tmp_path)}}
    assert_array_equal(rows_of(f"filecache::{url}", storage_options=cache), rows_of(orders()))

    (source,), usual, errors = opened(url).sources, type(memory)._open, []

    def flaky(*args, **kwargs):
        if errors:
            raise errors.pop()
        return usual(*args, **kwargs)

    monkeypatch.setattr(type(memory), "_open", flaky)
    monkeypatch.setattr(failures, "PAUSES", (0, 0))
    for read in (partial(numbers, source), partial(rows_of, url)):
        errors[:] = [OSError("503")] * 2
        assert_array_equal(read(), rows_of(orders()))
        for error in (OSError("503"), PermissionError("403")):
            errors[:] = [error] * 9
            with pytest.raises(InputError, match=f"Cannot read x .*{error}"):
                read()


@pytest.mark.parametrize("target", ["../unmounted", "."], ids=["broken", "circular"])
def test_a_link_that_leads_nowhere_is_refused(tmp_path, target):
    orders().to_parquet(tmp_path / "a.parquet")
    (tmp_path / ".lock").symlink_to("nothing")
    assert opened(tmp_path).sources[0].n_rows == len(orders())
    (tmp_path / "more").symlink_to(target)
    with pytest.raises(InputError, match="/more"):
        opened(tmp_path)
