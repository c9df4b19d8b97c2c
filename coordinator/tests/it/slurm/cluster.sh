#!/bin/sh
# cluster.sh DIR COMMAND...: runs COMMAND beside a Slurm cluster of two nodes, with its files in the
# empty folder DIR. Start it as root in new network, host-name, process and mount namespaces, so that
# nothing here can reach the machine's own services or outlive the command.
set -eu
dir=$1
shift
hostname localhost
ip link set lo up
# With no address but 127.0.0.1, Slurm resolves no name.
ip address add 127.0.0.2/8 dev lo

cd "$dir"
chmod 755 .
mkdir state
head -c 128 /dev/urandom >munge.key
chmod 600 munge.key
munged --force --key-file="$dir/munge.key" --socket="$dir/munge.socket" --pid-file="$dir/munge.pid" \
    --log-file="$dir/munge.log" --seed-file="$dir/munge.seed"

export SLURM_CONF="$dir/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$dir/munge.socket
SlurmUser=root
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool-%n
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd-%n.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
DefMemPerNode=1
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=7001 CPUs=2
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=7002 CPUs=2
PartitionName=gpu Nodes=n1,n2 State=UP
END
slurmctld
slurmd -N n1
slurmd -N n2
cd "$OLDPWD"
"$@"
