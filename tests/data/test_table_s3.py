"""Tables on a real S3 server, read by worker processes."""

import shutil
import traceback

import pytest
from numpy.testing import assert_array_equal

from dkt.data.tables import is_table
from dkt.errors import InputError
from tests.data.table_tools import opened, orders, rows_of
from tests.data.test_s3 import KEY, SECRET, client, options, s3fs  # noqa: F401

pytest.importorskip("pyarrow")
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
