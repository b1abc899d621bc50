"""Run a checkpointed call in a child process, send it SIGKILL, and count what is read again."""

import multiprocessing
import os
import signal
from typing import NamedTuple

import numpy as np
import zarr

import dkt
from dkt.data.zarr.chunks import Chunks
from dkt.store import container

ROWS, CHUNK, WIDTH = 400_000, 2000, 12
OPTIONS = {"design": dkt.Nystrom(16), "bandwidth": "median", "rng": 0}


class Kill(NamedTuple):
    moment: str
    before: float
    """The share of the chunks that the killed process had read."""
    again: float
    """The chunks that both processes read, as a share of all."""
    same: bool


def write_stores(folder):
    rng = np.random.default_rng(0)
    for name in "xy":
        values = rng.integers(256, size=(ROWS, WIDTH), dtype=np.uint8)
        zarr.create_array(folder / f"{name}.zarr", data=values, chunks=(CHUNK, WIDTH))
    return folder


def _tested(folder, **options):
    result = dkt.mmd_test(folder / "x.zarr", folder / "y.zarr", **OPTIONS, **options)
    return result.pvalue, result.effect_size


def _sketched(folder, **options):
    sums = dkt.sketch(folder / "x.zarr", by=9000, rng=0, **options)._history.sums
    return [f"{np.abs(sums[name]).sum():.9g}" for name in sorted(sums.names)]


def _scanned(folder, **options):
    found = dkt.scan(folder / "x.zarr", by=9000, rng=0, **options)
    return found.n_rows.values.tolist(), found.ratio.values.round(6).tolist()


CALLS = {"mmd_test": _tested, "sketch": _sketched, "scan": _scanned}


def _child(call, folder, checkpoint, log, chunks_left, writes_left):
    """Dies after so many chunks, or halfway through so many files of checkpoints."""
    fetch, write = Chunks.fetch, container._write_durably
    chunks, writes = iter(range(chunks_left, -(10**6), -1)), iter(range(writes_left, -(10**6), -1))
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def noted(name, index):
        os.write(descriptor, f"{name[0]}{index[0]}\n".encode())
        if next(chunks) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return index

    def counting(self, indices):
        return fetch(self, (noted(self.name, index) for index in indices))

    def tearing(path, data):
        dying = next(writes) == 0
        write(path, data[: len(data) // 2] if dying else data)
        if dying:
            os.kill(os.getpid(), signal.SIGKILL)

    Chunks.fetch, container._write_durably = counting, tearing
    log.with_suffix(".json").write_text(repr(CALLS[call](folder, checkpoint=checkpoint)))


def _run(context, *arguments):
    child = context.Process(target=_child, args=arguments)
    child.start()
    child.join()
    return child.exitcode


def killed_and_resumed(folder, count, call="mmd_test"):
    """Every other kill comes during a save."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "dkt.api", "dkt.execute.schedulers"])
    whole, rng = CALLS[call](folder), np.random.default_rng(0)
    total = (2 if call == "mmd_test" else 1) * ROWS // CHUNK
    for trial in range(count):
        checkpoint, logs = folder / f"{trial}.ckpt", [folder / f"{trial}{c}.log" for c in "ab"]
        writes = 200 if call == "mmd_test" else 30  # periods are summed in a few long tasks
        limits = (-1, int(rng.integers(writes))) if trial % 2 else (int(rng.integers(total)), -1)
        assert _run(context, call, folder, checkpoint, logs[0], *limits) == -signal.SIGKILL
        assert _run(context, call, folder, checkpoint, logs[1], -1, -1) == 0
        first, second = (set(log.read_text().split()) for log in logs)
        assert len(first | second) == total
        same = logs[1].with_suffix(".json").read_text() == repr(whole)
        moment = "during a save" if trial % 2 else "during a read"
        yield Kill(moment, len(first) / total, len(first & second) / total, same)
