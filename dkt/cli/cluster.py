"""Start or join a `distributed` cluster, for the command line."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from dkt.data.failures import redact
from dkt.errors import InputError


def connect(scheduler: str) -> Client:
    """Join a scheduler by its address or its file. TLS settings come from Dask's configuration."""
    try:
        if os.path.isfile(scheduler):
            return Client(scheduler_file=scheduler)
        if ":" in scheduler:
            return Client(scheduler)
        cause = "it is neither a file nor an address such as tcp://host:8786"
    except (OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
        cause = str(error)
    raise InputError(
        redact(f"Cannot reach the scheduler {scheduler} ({cause}). ")
        + "Check that it is running, or leave out --scheduler to work on this machine."
    )


@contextmanager
def local_cluster(folder: str, workers: int = 2, threads: int | None = None) -> Iterator[Client]:
    """Worker processes that listen on loopback only, and keep their files in ``folder``."""
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads or min(max(CPU_COUNT // workers, 1), 8),
            host="127.0.0.1",
            # By default the HTTP servers listen on every interface.
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=folder,
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client
