"""A real SLURM on the lab's network: the laptop is the login node, and controls two compute nodes.

It enforces no limits, and signals every process of a job. Each node has two GPUs that are only device files.
"""

import json
import shlex
import sys
import time
from contextlib import suppress

import psutil

from tests.cluster.harness import wait_for
from tests.cluster.lab import Network

NODES = {"ash": "192.0.2.11", "elm": "192.0.2.12"}
TOOLS = ["slurmctld", "slurmd", "sbatch", "munged", "mungekey"]

CONFIG = """
ClusterName=test
SlurmctldHost=laptop
SlurmUser=root
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/srv/spool
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/srv/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=2000
SchedulerParameters=sched_interval=1,batch_sched_delay=0
AuthInfo=cred_expire=10
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=ash,elm CPUs=2 RealMemory=8000 Gres=gpu:2
PartitionName=main Nodes=ash,elm Default=YES
"""
LOGIN = """
mount -t tmpfs none /sys/fs/cgroup
echo 0 > /proc/sys/net/ipv4/ip_forward
mkdir /run/munge
mknod /run/gpu0 c 1 3 && mknod /run/gpu1 c 1 5
mungekey --keyfile /run/munge/key
munged --force --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed
slurmctld -D -f $folder/slurm.conf &
"""
# The shell stays the first process, and so collects those that a job leaves without a parent.
COMPUTE_NODE = "ip route add default via 192.0.2.1; slurmd -D -f $folder/slurm.conf & wait"


class SlurmLab(Network):
    def __init__(self, login):
        super().__init__(login, NODES, TOOLS)
        login.env = {name: value for name, value in login.env.items() if not name.startswith("SLURM")}
        login.env["SLURM_CONF"] = str(self.folder / "slurm.conf")
        del login.env["CUDA_VISIBLE_DEVICES"]
        files = {
            "slurm.conf": CONFIG,
            "gres.conf": "Name=gpu File=/run/gpu[0-1]\n",
            "cgroup.conf": "CgroupPlugin=cgroup/v1\n",
            "laptop.sh": LOGIN,
            "machine.sh": COMPUTE_NODE,
        }
        self.boot(files)
        self.root.until(lambda: self.root.said.count("slurmd started") == len(NODES))
        self.root.until(lambda: self.ask("sinfo", "--noheader", "--states=idle", "--format=%D") == "2")

    def ask(self, *command, **env):
        return self.start(*command, **env).ended().strip()

    def sweep(self, *flags):
        """The shell's words for a sweep of the test study, whose result goes to a file named for the job."""
        login = self.laptop
        words = [sys.executable, "-m", "orchestrator.sweep", "--study", login.study, "--data", login.data]
        words += ["--workspace", login.workspace, "--set", f"fit.watch={login.watch.folder}", "--json"]
        return shlex.join(map(str, [*words, *flags])) + " > result-$SLURM_JOB_ID.json"

    def submit(self, script, *options, **env):
        options = ["--parsable", "--open-mode=append", *options]
        return self.ask("sbatch", *options, "--wrap", script, TMPDIR="/srv/tmp", **env)

    def release(self, job):
        """SLURM would keep a requeued job waiting for some minutes."""
        self.ask("scontrol", "release", job)
        self.ask("scontrol", "update", f"JobId={job}", "StartTime=now")

    def said(self, job):
        file = self.laptop.cwd / f"slurm-{job}.out"
        return file.read_text() if file.exists() else ""

    def state(self, job):
        return self.ask("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")

    def until(self, job, condition):
        """Waits for something that must happen before the job ends."""

        def check():
            time.sleep(0.5)
            is_over = self.state(job) not in ("PENDING", "RUNNING", "COMPLETING")
            value = condition()
            assert value or not is_over, f"it ended first:\n{self.said(job)}"
            return value

        return wait_for(check)

    def ended(self, job, state="COMPLETED"):
        self.until(job, lambda: self.state(job) == state)
        return self.said(job)

    def packets_for_outside(self):
        """The nodes send them to the login node, which counts and drops them."""
        names, counts = (line.split() for line in self.ask("head", "-2", "/proc/net/snmp").splitlines())
        return int(counts[names.index("InAddrErrors")])

    def stop_files(self):
        return list(self.folder.glob("*/tmp/zsl*/stop"))

    def result(self, job):
        self.ended(job)
        return json.loads((self.laptop.cwd / f"result-{job}.json").read_text())

    def job_processes(self):
        """Those that are not the lab's own."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                if process.name() not in ("sh", "unshare", "munged", "slurmd", "slurmctld", "slurmscriptd"):
                    found.append(process)
        return found
