"""For one seed there is one p-value, whatever holds the data."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import dkt


def containers(values, folder, name):
    yield da.from_array(values, (7001, 2))
    yield da.from_array(values, ((1, 30_000, 47, len(values) - 30_048), -1))
    yield xr.DataArray(values, dims=("time", "band")).chunk(time=20_000)
    layouts = [
        {"chunks": (9999, 4), "zarr_format": 2},
        {"chunks": (1000, 3), "shards": (16_000, 3)},
    ]
    for index, layout in enumerate(layouts):
        path = str(folder / f"{name}{index}.zarr")
        zarr.create_array(path, data=values, **layout)
        yield path if index else zarr.open_array(path, mode="r")


@pytest.mark.parametrize(
    ("test", "options"),
    [
        (dkt.mmd_test, {}),
        (dkt.mmd_test, {"order": "independent"}),
        (dkt.mmd_test, {"design": dkt.Block(32)}),
        (dkt.mmd_test, {"design": dkt.Random(4)}),
        (dkt.mmd_test, {"design": dkt.Diagonal(3), "order": "independent"}),
        (dkt.mmd_test, {"design": dkt.Thinned(32)}),
        (dkt.hsic_test, {}),
        (dkt.ksd_test, {}),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_one_pvalue_for_any_chunking(rng, tmp_path, test, options):
    x, y = rng.standard_normal((2, 90_001, 4), np.float32)
    y = {dkt.mmd_test: y[:70_003], dkt.hsic_test: y, dkt.ksd_test: -x}[test]
    expected = test(x, y, rng=3, **options)
    others = list(containers(y, tmp_path, "y"))
    for a, b in zip(containers(x, tmp_path, "x"), others[::-1], strict=True):
        result = test(a, b, rng=3, **options)
        assert result.pvalue == expected.pvalue
        assert_allclose(result.statistic, expected.statistic, rtol=1e-6)


def test_complete_for_any_chunking(rng):
    x, y = rng.normal(size=(2000, 3)), rng.normal(size=(1100, 3))
    chunked = da.from_array(x, (333, 2)), da.from_array(y, (50, 3))
    expected = dkt.mmd_test(x, y, design="complete", rng=0)
    assert dkt.mmd_test(*chunked, design="complete", rng=0).pvalue == expected.pvalue
