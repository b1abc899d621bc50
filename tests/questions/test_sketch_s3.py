"""Sketches and checkpoints on a real S3 server on loopback, with rows read by worker processes."""

import shutil

import numpy as np
import pytest
import zarr

import dkt
from tests.data.test_s3 import SECRET, client, options  # noqa: F401

pytestmark = pytest.mark.skipif(not shutil.which("minio"), reason="needs minio on PATH")


@pytest.mark.usefixtures("client")
def test_sketches_and_checkpoints_live_on_s3(options):  # noqa: F811
    x, y = np.random.default_rng(0).standard_normal((2, 2000, 2))
    remote, small = {"storage_options": options}, {"design": dkt.Nystrom(8), "rng": 0}
    store = zarr.create_array("s3://data/today.zarr", data=y, chunks=(500, 2), **remote)
    for rows in (y, x):
        dkt.sketch(rows, **small).save("s3://data/ref.zarr", **remote, allow_rows=True)
    reference = dkt.load("s3://data/ref.zarr", **remote)

    def test():
        saving = {"checkpoint": "s3://data/run", "rng": 1}
        return dkt.mmd_test(reference, "s3://data/today.zarr", **saving, **remote).pvalue

    assert test() == test() == dkt.mmd_test(dkt.sketch(x, **small), y, rng=1).pvalue
    store[700, 0] = 9
    with pytest.raises(dkt.InputError, match="written to since"):
        test()
    with pytest.raises(dkt.InputError, match=r"Cannot (read|write)") as refusal:
        reference.save(
            "s3://data/other",
            storage_options=options | {"secret": SECRET + "-wrong"},
            allow_rows=True,
        )
    assert SECRET not in str(refusal.value)
