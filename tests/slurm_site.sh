#!/bin/bash
# Start a one-node Slurm site in the current folder, and run a command on it.
# Call it through `unshare`: its daemons then have a network of their own, and end with it.
set -eu
[ $$ = 1 ] || { echo "run this in namespaces of its own" >&2; exit 2; }

hostname node
ip link set lo up
ip link add site0 up type veth peer site1
ip link set site1 up
ip address add 10.3.0.1/24 dev site0
printf '127.0.0.1 localhost\n10.3.0.1 node\n' > hosts
mount --bind hosts /etc/hosts

mkdir -p state spool
mungekey --create --keyfile munge.key
munged --force --key-file "$PWD/munge.key" --socket "$PWD/munge" --pid-file "$PWD/munged.pid" \
    --log-file "$PWD/munged.log" --seed-file "$PWD/munged.seed" 2>/dev/null

export SLURM_CONF=$PWD/slurm.conf
cat > slurm.conf <<CONF
ClusterName=test
SlurmctldHost=node
SlurmUser=root
AuthInfo=socket=$PWD/munge,cred_expire=5
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
SlurmctldLogFile=$PWD/slurmctld.log
SlurmdLogFile=$PWD/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node CPUs=8 RealMemory=16000
PartitionName=all Nodes=node Default=YES State=UP
CONF
slurmctld
slurmd
until [ "$(sinfo --noheader --format %t)" = idle ]; do sleep 0.2; done
while sleep 0.5; do ss --listening --tcp --numeric; done > listening 2>&1 &

"$@"
