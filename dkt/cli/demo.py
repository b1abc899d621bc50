"""``dkt demo``: from two stores on disk to a verdict, on a cluster of this machine's cores."""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import dkt

_ROWS, _COLUMNS, _SHIFT = 2_000_000, 64, 0.02


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _write_stores(folder: Path) -> list[Path]:
    x = dkt.datasets.gaussian(_ROWS, _COLUMNS, rng=1)
    y = dkt.datasets.gaussian(_ROWS, _COLUMNS, shift=_SHIFT, columns=1, rng=2)
    paths = [folder / "x.zarr", folder / "y.zarr"]
    for sample, path in zip((x, y), paths, strict=True):
        sample.to_zarr(str(path))
    return paths


def demo(_: dict[str, Any]) -> int:
    from dkt.cli.cluster import local_cluster
    from dkt.execute.memory import in_units

    size = 2 * _ROWS * _COLUMNS * 4
    with tempfile.TemporaryDirectory(prefix="dkt-demo-") as folder:
        _say(f"Writing two Zarr stores of {_ROWS:,} rows x {_COLUMNS} columns to {folder}.")
        _say(f"In y, one column is moved by {_SHIFT} standard deviations.")
        x, y = _write_stores(Path(folder))
        _say("Compiling for this processor, which takes a while the first time.")
        few = [dkt.datasets.gaussian(4096, _COLUMNS, rng=seed, chunks=None) for seed in (3, 4)]
        dkt.mmd_test(*few, rng=0)
        with local_cluster(folder) as client:
            threads = client.nthreads()
            _say(f"Testing on {len(threads)} worker processes, {sum(threads.values())} threads.")
            client.run(dkt.mmd_test, *few, rng=0)  # loads the compiled code
            start = time.perf_counter()
            result = dkt.mmd_test(x, y, rng=0, progress=True)
            seconds = time.perf_counter() - start
    print(result)
    print(
        f"Read {in_units(size)} in {seconds:.2f} s: {in_units(size / seconds)}/s, "
        f"or {2 * _ROWS / seconds / 1e6:.1f} million rows/s."
    )
    return 0
