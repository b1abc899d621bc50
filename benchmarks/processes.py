"""A cluster whose scheduler and workers are processes apart, so that each can be measured."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client


@contextmanager
def process(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as running:
        try:
            yield running
        finally:
            running.terminate()


def on_loopback(_):
    return [], "127.0.0.1"


@contextmanager
def cluster(workers, threads=1, place=on_loopback):
    """``place(i)`` gives a command prefix and a host: for the scheduler 0, then for the workers."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        file = Path(folder, "scheduler.json")

        def start(index, role, *flags):
            prefix, host = place(index)
            command = [*prefix, sys.executable, "-m", f"distributed.cli.dask_{role}", *flags]
            command += ["--scheduler-file", file, "--host", host, "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0"]
            return stack.enter_context(process(command, stderr=subprocess.DEVNULL))

        scheduler = start(0, "scheduler", "--port", 0)
        while not (file.exists() and file.read_text().endswith("}")):
            assert scheduler.poll() is None, "the scheduler did not start"
            time.sleep(0.1)
        for index in range(workers):
            start(index + 1, "worker", "--nthreads", threads, "--local-directory", folder)
        client = stack.enter_context(Client(json.loads(file.read_text())["address"]))
        client.wait_for_workers(workers, timeout=120)
        yield client
