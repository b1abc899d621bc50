#!/bin/bash
# Run a dkt command in one allocation, through dask-mpi. Rank 0 is the scheduler, rank 1 the
# client, and the rest are workers. Submit it from a folder that the nodes share:
#
#   pip install dask-mpi
#   sbatch deploy/mpi.sbatch mmd x.zarr y.zarr
#
#SBATCH --job-name=dkt
#SBATCH --ntasks=34
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=1G
#SBATCH --time=01:00:00

set -eu
trap 'exit 2' ERR  # 1 would mean "difference"

# TLS, with a certificate made for this job, in a folder that only you can read.
private=$(mktemp -d "$PWD/.dkt-keys-XXXXXX")
trap 'rm -r "$private"' EXIT
openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=dkt \
    -addext keyUsage=critical,digitalSignature,keyCertSign \
    -keyout "$private/key.pem" -out "$private/cert.pem" 2>/dev/null

cat > "$private/run.py" <<'PYTHON'
import os
import sys

import dask

folder = os.path.dirname(__file__)
own = {"key": f"{folder}/key.pem", "cert": f"{folder}/cert.pem"}
tls = {f"distributed.comm.tls.{role}": own for role in ("scheduler", "worker", "client")}
dask.config.set(tls | {"distributed.comm.tls.ca-file": own["cert"]})
dask.config.set({"distributed.comm.require-encryption": True})

from dask_mpi import initialize
from distributed import Client

from dkt.cli import main

initialize(
    protocol="tls",
    interface=os.environ.get("INTERFACE"),  # the network that the nodes share, such as ib0
    nthreads=int(os.environ.get("SLURM_CPUS_PER_TASK", 1)),
    # The status pages have no password, so they stay on loopback.
    dashboard=False,
    dashboard_address="127.0.0.1:0",
    worker_options={"dashboard_address": "127.0.0.1:0"},
)
with Client():
    code = main(sys.argv[1:])
# MPI would take any exit code but 0 for a crash.
with open(f"{folder}/code", "w") as file:
    print(code, file=file)
PYTHON

mpiexec -n "$SLURM_NTASKS" python "$private/run.py" "$@"
read -r code < "$private/code"
exit "$code"
