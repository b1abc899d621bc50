#!/bin/bash
# Run deploy/slurm.py as a job of its own. Near its time limit it goes back in the queue, and
# then goes on from its checkpoint. Submit it from dkt's folder, with dkt's Python on the PATH:
#
#   sbatch deploy/resume.sbatch --adaptive --jobs 20 mmd x.zarr y.zarr
#
#SBATCH --job-name=dkt
#SBATCH --cpus-per-task=1
#SBATCH --mem=2G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

requeue() {
    kill "$client"
    wait "$client"
    scontrol requeue "$SLURM_JOB_ID"
}
trap requeue USR1

python deploy/slurm.py "$@" --checkpoint "dkt-$SLURM_JOB_ID.checkpoint" &
client=$!
wait "$client"
