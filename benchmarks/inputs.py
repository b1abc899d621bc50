"""Time each kind of input beside a plain Dask read of it, or compare readers of Zarr.

python -m benchmarks.inputs [--megabytes 512] [--kinds zarr parquet ...] [--read-only]
python -m benchmarks.inputs --readers
"""

import argparse
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec

import dkt
from benchmarks.common import header, machine, median_times, row
from dkt.data.opening import open_inputs
from dkt.data.scanning import scan, stretches
from dkt.data.source import Source
from dkt.options import DataOptions

WIDTH = 64
CHUNK_ROWS = 1 << 17
DIMS = ("time", "cell")

Values = NDArray[np.float32]
Written = tuple[Any, Callable[[], Any]]
"""What dkt is given, and a function that opens the same data lazily with Dask."""


def _zarr(values: Values, path: Path, **layout: Any) -> Written:
    zarr.create_array(path, data=values, **{"chunks": (CHUNK_ROWS, WIDTH), **layout})
    return path, partial(da.from_zarr, path)


def _zip(values: Values, path: Path) -> Written:
    path = path.with_suffix(".zip")
    with zarr.storage.ZipStore(path, mode="w") as store:
        zarr.create_array(store, data=values, chunks=(CHUNK_ROWS, WIDTH))
    return path, lambda: da.from_zarr(zarr.open(zarr.storage.ZipStore(path), mode="r"))


def _icechunk(values: Values, path: Path) -> Written:
    import icechunk

    icechunk.set_logs_filter("error")
    repository = icechunk.Repository.create(icechunk.local_filesystem_storage(str(path)))
    session = repository.writable_session("main")
    zarr.create_array(session.store, name="a", data=values, chunks=(CHUNK_ROWS, WIDTH))
    session.commit("Add the rows")
    session = repository.readonly_session("main")
    return session, lambda: da.from_zarr(zarr.open_array(session.store, path="a", mode="r"))


def _numpy(values: Values, path: Path) -> Written:
    # dask.array.from_array would copy the values, and the copy would be timed.
    return values, lambda: da.from_delayed(
        dask.delayed(values, pure=False), values.shape, values.dtype
    ).rechunk((CHUNK_ROWS, WIDTH))


def _npy(values: Values, path: Path) -> Written:
    np.save(path := path.with_suffix(".npy"), values)
    return path, lambda: _numpy(np.load(path, mmap_mode="r"), path)[1]()


def _dask(values: Values, path: Path) -> Written:
    lazy = _zarr(values, path)[1]() * 2
    return lazy, lambda: lazy


def _dataset(values: Values, count: int = 1) -> xr.Dataset:
    parts = np.split(values, count, axis=1)
    return xr.Dataset({f"v{i}": (DIMS, part) for i, part in enumerate(parts)})


def _group(values: Values, path: Path, count: int = 4, **encoding: Any) -> Written:
    dataset = _dataset(values, count).chunk(time=CHUNK_ROWS)
    dataset.to_zarr(path, encoding=dict.fromkeys(dataset, encoding))
    return path, partial(xr.open_zarr, path)


def _xarray(values: Values, path: Path) -> Written:
    lazily = _group(values, path, count=1)[1]
    return lazily(), lazily


def _netcdf(values: Values, path: Path, files: int = 1, **encoding: Any) -> Written:
    path.mkdir()
    for index, part in enumerate(np.split(values, files)):
        _dataset(part).to_netcdf(path / f"{index}.nc", encoding={"v0": encoding})
    pattern, chunks = str(path / "*.nc"), {"time": CHUNK_ROWS}
    return pattern, partial(
        xr.open_mfdataset, pattern, chunks=chunks, combine="nested", concat_dim="time"
    )


def _frame(values: Values) -> pd.DataFrame:
    return pd.DataFrame(values, columns=[f"f{i}" for i in range(WIDTH)])


def _pandas(values: Values, path: Path) -> Written:
    frame = _frame(values)
    lazy = dd.from_pandas(frame, chunksize=CHUNK_ROWS)
    return frame, lambda: lazy


def _parquet(values: Values, path: Path) -> Written:
    dd.from_pandas(_frame(values), chunksize=CHUNK_ROWS).to_parquet(path, write_index=False)
    return path, partial(dd.read_parquet, path)


def _dask_frame(values: Values, path: Path) -> Written:
    lazily = _parquet(values, path)[1]
    return lazily(), lazily


def _csv(values: Values, path: Path) -> Written:
    import pyarrow as pa
    import pyarrow.csv

    path = path.with_suffix(".csv")
    pyarrow.csv.write_csv(pa.Table.from_pandas(_frame(values), preserve_index=False), path)
    return path, partial(dd.read_csv, path)


ZARR_LAYOUTS: dict[str, dict[str, Any]] = {
    "zarr": {},
    "zarr-blosc": {"compressors": BloscCodec(cname="lz4", shuffle="shuffle")},
    "zarr-raw": {"compressors": None},
    "zarr-sharded": {"chunks": (1 << 12, WIDTH), "shards": (CHUNK_ROWS, WIDTH)},
    "zarr-split-features": {"chunks": (CHUNK_ROWS, WIDTH // 4)},
}
KINDS: dict[str, Callable[[Values, Path], Written]] = {
    "numpy": _numpy,
    "npy": _npy,
    **{name: partial(_zarr, **layout) for name, layout in ZARR_LAYOUTS.items()},
    "zarr-2": partial(_zarr, zarr_format=2),
    "zarr-zip": _zip,
    "zarr-group": _group,
    "zarr-packed": partial(_group, count=1, dtype="i2", scale_factor=1e-3, _FillValue=-32768),
    "icechunk": _icechunk,
    "dask-array": _dask,
    "xarray": _xarray,
    "netcdf": _netcdf,
    "netcdf-glob-zlib": partial(_netcdf, files=4, zlib=True, complevel=1, chunksizes=(4096, WIDTH)),
    "pandas": _pandas,
    "dask-dataframe": _dask_frame,
    "parquet": _parquet,
    "csv": _csv,
}


def processor_time(run: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return float(np.median(times))


def dask_mean(*openers: Callable[[], Any]) -> None:
    lazy = [open_lazily() for open_lazily in openers]
    dask.compute([x.mean("time") if isinstance(x, xr.Dataset) else x.mean(axis=0) for x in lazy])


def sources(*inputs: Any) -> tuple[Source, ...]:
    named = dict(zip("xy", inputs, strict=False))
    return open_inputs(named, DataOptions(), match="features").sources


def count_rows(blocks: Iterator[NDArray[Any]]) -> int:
    return sum(map(len, blocks))


def dkt_read(*inputs: Any) -> None:
    for source in sources(*inputs):
        assert sum(scan(source, stretches(source), count_rows)) == source.n_rows


def compare_kinds(samples: list[Values], folder: Path, arguments: argparse.Namespace) -> None:
    titles = ["Input", "Dask mean, s", "dkt read / Dask mean"]
    titles += [] if arguments.read_only else ["`mmd_test` / Dask mean"]
    header(*titles)
    for kind in arguments.kinds:
        (folder / kind).mkdir()
        written = [KINDS[kind](v, folder / kind / n) for n, v in zip("xy", samples, strict=True)]
        inputs, openers = zip(*written, strict=True)
        runs = [partial(dask_mean, *openers), partial(dkt_read, *inputs)]
        runs += [] if arguments.read_only else [partial(dkt.mmd_test, *inputs, rng=0)]
        plain, *ours = median_times(*runs, repeats=arguments.repeats)
        row(kind, f"{plain:.2f}", *(f"{seconds / plain:.2f}" for seconds in ours))
        shutil.rmtree(folder / kind)


def _by_chunk(read: Callable[[slice], Any], n_rows: int) -> None:
    for start in range(0, n_rows, CHUNK_ROWS):
        read(slice(start, start + CHUNK_ROWS))


def _readers(path: Path, n_rows: int) -> dict[str, Callable[[], Any]]:
    """Each reads the store a row of chunks at a time. zarrs and tensorstore are optional."""
    (source,) = sources(path)
    by_slice = {"zarr-python": zarr.open_array(path, mode="r").__getitem__}
    if find_spec("zarrs"):
        with zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}):
            by_slice["zarrs"] = zarr.open_array(path, mode="r").__getitem__
    if find_spec("tensorstore"):
        import tensorstore

        opened = tensorstore.open({"driver": "zarr3", "kvstore": path.as_uri()}).result()
        by_slice["tensorstore"] = lambda rows: opened[rows].read().result()
    return {
        "Dask mean": partial(dask_mean, partial(da.from_zarr, path)),
        **{name: partial(_by_chunk, read, n_rows) for name, read in by_slice.items()},
        "dkt": lambda: count_rows(source.rows(0, n_rows).read()),
    }


def compare_readers(values: Values, folder: Path, repeats: int) -> None:
    print("Processor seconds for each GB decoded, over all threads.")
    for index, (name, layout) in enumerate(ZARR_LAYOUTS.items()):
        readers = _readers(_zarr(values, folder / name, **layout)[0], len(values))
        if not index:
            header("Store", *readers)
        times = [processor_time(read, repeats) for read in readers.values()]
        row(name, *(f"{seconds / values.nbytes * 1e9:.2f}" for seconds in times))
        shutil.rmtree(folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=512, help="the size of each input")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--read-only", action="store_true", help="leave out the test itself")
    parser.add_argument("--readers", action="store_true", help="compare readers of Zarr")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)
    shape = ((arguments.megabytes << 20) // (4 * WIDTH), WIDTH)
    samples = [np.random.default_rng(seed).standard_normal(shape, np.float32) for seed in (0, 1)]
    print(f"Inputs of {shape[0]:,} x {WIDTH} float32, median of {arguments.repeats}.", machine())
    with tempfile.TemporaryDirectory() as folder:
        if arguments.readers:
            compare_readers(samples[0], Path(folder), arguments.repeats)
        else:
            compare_kinds(samples, Path(folder), arguments)


if __name__ == "__main__":
    main()
