"""Delta and Iceberg tables, against what their own libraries read."""

import json
import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from numpy.testing import assert_array_equal
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType

import dkt
from dkt.errors import InputError
from tests.data.table_tools import names_of, numbers, opened, rows_of


def sales(start, stop):
    n = np.arange(start, stop)
    shops = [[None, "a b", "c/d%"][i % 3] for i in n]
    homes = [{"x": i % 5 / 2} for i in n]
    return pa.table({"v": n + 0.5, "shop": shops, "home": homes, "e": [[i / 2, 1.0] for i in n]})


def assert_same(given, expected, **options):
    """But for the order of their rows."""
    ours, theirs = map(numbers, opened(given, expected, **options).sources)
    assert_array_equal(ours[ours[:, 0].argsort()], theirs[theirs[:, 0].argsort()])


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_delta_is_read_at_one_version(tmp_path, mapping):
    path, settings = tmp_path / "a table", {"delta.columnMapping.mode": mapping}
    write_deltalake(path, sales(0, 30), partition_by=["shop"], configuration=settings)
    write_deltalake(path, sales(30, 50), mode="append")
    (before,) = opened(path).sources
    DeltaTable(path).delete("v < 10")
    assert len(numbers(before)) == 50
    assert_same(path, sales(10, 50))
    assert_same(path, sales(10, 50), filters=[("shop", "==", "a b"), ("v", "<", 40)])
    assert_same(f"{path}@v0", sales(0, 30))
    assert_same(DeltaTable(path, version=1), sales(0, 50))
    assert opened(f"{path}@v0", path).notes == tuple(
        f"{name} was read at version {n}." for name, n in ("x0", "y2")
    )
    with pytest.raises(InputError, match=r"Cannot read x.*still keeps version 9"):
        opened(f"{path}@v9")


def test_delta_keeps_the_order_of_commits_and_fills_new_columns(tmp_path):
    write_deltalake(tmp_path, sales(0, 30).drop_columns("shop"))
    write_deltalake(tmp_path, sales(30, 50), mode="append", schema_mode="merge")
    shops = [None] * 30 + sales(30, 50)["shop"].to_pylist()
    expected = sales(0, 50).drop_columns("shop").append_column("shop", pa.array(shops))
    assert_array_equal(rows_of(tmp_path), rows_of(expected))


def test_a_deletion_vector_is_honoured(tmp_path):
    write_deltalake(tmp_path, sales(0, 30), configuration={"delta.enableDeletionVectors": "true"})
    log = tmp_path / "_delta_log"
    lines = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    (add,) = [line["add"] for line in lines if "add" in line]
    # One Roaring bitmap with one container, which holds rows 0, 4 and 11.
    bitmap = struct.pack("<IQIIIHHI3H", 1681511377, 1, 0, 12346, 1, 0, 2, 16, 0, 4, 11)
    size, checksum = (struct.pack(">I", n) for n in (len(bitmap), zlib.crc32(bitmap)))
    (vector := tmp_path / "deleted.bin").write_bytes(b"\1" + size + bitmap + checksum)
    where = {"storageType": "p", "pathOrInlineDv": vector.as_uri(), "offset": 1}
    where |= {"sizeInBytes": len(bitmap), "cardinality": 3}
    actions = [{"remove": {"path": add["path"], "dataChange": True}}]
    actions.append({"add": add | {"deletionVector": where}})
    (log / f"{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    expected = sales(0, 30).take(np.delete(np.arange(30), [0, 4, 11]))
    assert_array_equal(rows_of(tmp_path), rows_of(expected))
    assert_same(tmp_path, expected, filters=[("v", ">", 3)])


def test_a_checkpoint_knows_its_version(tmp_path):
    for start in (0, 400):
        write_deltalake(tmp_path / "t", sales(start, start + 400), mode="overwrite")
    options = {"checkpoint": tmp_path / "progress", "rng": 0}
    first = dkt.mmd_test(f"{tmp_path}/t@v0", sales(0, 400), **options)
    write_deltalake(tmp_path / "t", sales(0, 9), mode="append")
    assert dkt.mmd_test(f"{tmp_path}/t@v0", sales(0, 400), **options).pvalue == first.pvalue
    with pytest.raises(InputError, match="checkpoint"):
        dkt.mmd_test(f"{tmp_path}/t@v1", sales(0, 400), **options)


@pytest.fixture
def iceberg(tmp_path):
    catalog = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=tmp_path.as_uri())
    catalog.create_namespace("n")
    yield catalog.create_table("n.t", sales(0, 3).schema)
    catalog.close()


def test_iceberg_is_read_at_one_snapshot(iceberg):
    iceberg.append(sales(0, 30))
    first = iceberg.current_snapshot().snapshot_id
    iceberg.append(sales(30, 40))
    assert_array_equal(rows_of(iceberg), rows_of(sales(0, 40)))
    with iceberg.update_spec() as spec:
        spec.add_identity("shop")
    iceberg.append(sales(40, 50))
    iceberg.delete("v < 10")
    folder = iceberg.location().removeprefix("file://")
    for given in (iceberg, folder, iceberg.metadata_location, iceberg.scan()):
        assert_same(given, sales(10, 50))
    assert_same(iceberg, sales(10, 50), filters=[("shop", "==", "a b")])
    assert_same(f"{folder}@v{first}", sales(0, 30))


def test_iceberg_columns_go_by_their_ids(iceberg, tmp_path):
    pq.write_table(sales(0, 10), tmp_path / "without-ids.parquet")
    iceberg.add_files([str(tmp_path / "without-ids.parquet")])
    iceberg.append(sales(10, 30))
    with iceberg.update_schema() as schema:
        schema.rename_column("v", "w").rename_column("home.x", "y").delete_column("shop")
    with iceberg.update_schema() as schema:
        schema.add_column("v", DoubleType())
    assert names_of(opened(iceberg).sources[0]) == ["w", "home.y", "e", "v"]
    assert_same(iceberg, iceberg.scan().to_arrow(), filters=[("w", ">", 10)])
    assert np.isnan(rows_of(iceberg)[10:, -1]).all()
    assert_array_equal(rows_of(iceberg)[:, 1:4], rows_of(sales(0, 30), variables=["home", "e"]))


def test_iceberg_deletes_by_position_are_honoured(iceberg, tmp_path):
    iceberg.append(sales(0, 30))
    (task,) = iceberg.scan().plan_files()
    deletes = pa.table({"file_path": [task.file.file_path] * 2 + ["other"], "pos": [2, 29, 5]})
    pq.write_table(deletes, path := tmp_path / "deletes.parquet")
    file = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=path.as_uri(),
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=3,
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = 0
    with iceberg.transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(file)
    expected = iceberg.scan().to_arrow()
    assert len(expected) == 28
    assert_array_equal(rows_of(iceberg), rows_of(expected))
