"""Run a dkt command on workers that Slurm starts, through dask-jobqueue.

    pip install dask-jobqueue cryptography
    python deploy/slurm.py --jobs 20 --interface ib0 mmd x.zarr y.zarr

Run it from a folder that the nodes share. Its own flags come before the command.
"""

import argparse
import os
import signal
import sys
import traceback

from dkt.cli import FAILED, main


def run(site: argparse.Namespace) -> int:
    from dask_jobqueue import SLURMCluster
    from distributed import Client

    # A worker hands over its summaries and leaves before its job's time is up.
    lifetime = ["--lifetime", f"{54 * site.minutes}s", "--lifetime-stagger", f"{3 * site.minutes}s"]
    with (
        SLURMCluster(
            queue=site.partition,
            account=site.account,
            cores=site.cores,
            processes=max(site.cores // 4, 1),
            memory=site.memory,
            walltime=str(site.minutes),
            interface=site.interface,
            security=True,  # TLS, with a certificate made for this run
            shared_temp_directory=os.getcwd(),  # for its files, which only you can read
            # The status pages have no password, so they stay on loopback.
            scheduler_options={"dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--dashboard-address", "127.0.0.1:0", *lifetime * site.adaptive],
        ) as cluster,
        Client(cluster),
    ):
        if site.adaptive:
            cluster.adapt(minimum_jobs=0, maximum_jobs=site.jobs, wait_count=60)
        else:
            cluster.scale(jobs=site.jobs)
        return main(site.command)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--jobs", type=int, default=4, help="worker jobs; the most, if adaptive")
    parser.add_argument("--adaptive", action="store_true", help="follow the work; replace jobs")
    parser.add_argument("--cores", type=int, default=8, help="for each job")
    parser.add_argument("--memory", default="8GB", help="for each job")
    parser.add_argument("--minutes", type=int, default=60, help="each job's time limit")
    parser.add_argument("--partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network that the nodes share, such as ib0")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="as for dkt")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the jobs are cancelled
    try:
        sys.exit(run(parser.parse_args()))
    except Exception:
        traceback.print_exc()
        sys.exit(FAILED)
