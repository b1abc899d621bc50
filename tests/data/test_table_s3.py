"""Tables on a real S3 server, read by worker processes."""

import json
import shutil
import subprocess
import sys
import traceback

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from numpy.testing import assert_array_equal
from pyiceberg.catalog.sql import SqlCatalog

from dkt.data.tables import is_table
from dkt.errors import InputError
from tests.data.table_tools import numbers, opened, orders, rows_of
from tests.data.test_s3 import KEY, SECRET, client, options, s3fs  # noqa: F401

pytestmark = [
    pytest.mark.skipif(not shutil.which("minio"), reason="needs minio on PATH"),
    pytest.mark.usefixtures("client"),
]


@pytest.fixture
def remote(request):
    settings, frame = request.getfixturevalue("options"), orders()
    s3fs.S3FileSystem(**settings).pipe(
        {
            "data/orders/0.parquet": frame[:25].to_parquet(),
            "data/orders/1.parquet": frame[25:].to_parquet(),
            "data/orders.csv": frame.to_csv(index=False).encode(),
        }
    )
    return settings


@pytest.mark.parametrize("name", ["orders", "orders/*.parquet", "orders.csv"])
def test_tables_are_read_with_storage_options(remote, name):
    url = f"s3://data/{name}"
    assert is_table(url, remote)
    assert_array_equal(rows_of(url, storage_options=remote), rows_of(orders()))
    assert SECRET not in repr(opened(url, storage_options=remote).sources[0].rows(0, 9))


def test_a_wrong_secret_is_not_repeated(remote):
    wrong = remote | {"secret": SECRET + "x"}
    with pytest.raises(InputError, match=r"Cannot read x \(s3://data/orders.csv\)") as caught:
        opened("s3://data/orders.csv", storage_options=wrong)
    shown = "".join(traceback.format_exception(caught.value))
    assert SECRET not in shown
    assert KEY not in shown


COMMITS = """
import json, sys
import pyarrow as pa
from deltalake import write_deltalake

for version in range(10_000):
    rows = pa.table({"v": [version + 0.5] * 200, "part": [0, 1, 2, 3] * 50})
    options = {"partition_by": ["part"], "storage_options": json.loads(sys.argv[1])}
    write_deltalake("s3://data/a lake", rows, mode="overwrite", **options)
    print(version, flush=True)
"""


def test_a_delta_table_is_read_at_one_version_while_another_process_commits(remote):
    native = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "aws_region": "us-east-1"}
    native |= {"aws_endpoint_url": remote["endpoint_url"], "allow_http": "true"}
    command = [sys.executable, "-c", COMMITS, json.dumps(native)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            held = DeltaTable("s3://data/a lake", storage_options=native)
            for found in (opened("s3://data/a lake", storage_options=remote), opened(held)):
                version = int(found.notes[0].split()[-1].rstrip("."))
                while int(writer.stdout.readline()) <= version:
                    pass
                assert numbers(found.sources[0])[:, 0].tolist() == [version + 0.5] * 200
                assert SECRET not in repr(found.sources[0].rows(0, 9))
        finally:
            writer.kill()


def test_workers_read_iceberg(remote, tmp_path):
    native = {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET, "s3.region": "us-east-1"}
    native |= {"s3.endpoint": remote["endpoint_url"], "warehouse": "s3://data/ice"}
    catalog, rows = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", **native), pa.table(orders())
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", rows.drop_columns("date").schema)
    table.append(rows.drop_columns("date"))
    assert_array_equal(rows_of(table), rows_of(orders()))
    assert_array_equal(rows_of(table.location(), storage_options=remote), rows_of(orders()))
    catalog.close()
