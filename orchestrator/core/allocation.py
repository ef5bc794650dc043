"""What SLURM has given this process, as its environment variables tell. Outside a job they are not set."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

MEGABYTE = 1 << 20
STOP_FILE = "ZSL_STOP_FILE"  # names a file on this node, which appears when the job has been told to stop
SECONDS_BEFORE_LIMIT = 60  # at which running stages save, whether or not a signal comes


def _number(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def is_in_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def is_on_compute_node() -> bool:
    """The shell of `salloc` is in a job too, but may be on the login node."""
    return is_in_job() and "SLURMD_NODENAME" in os.environ


def job_name() -> str | None:
    """It stays the same when the job is requeued."""
    if not is_in_job():
        return None
    return f"{os.environ.get('SLURM_CLUSTER_NAME', '')}/{os.environ['SLURM_JOB_ID']}"


def restarts() -> int:
    return _number("SLURM_RESTART_COUNT")


def node_count() -> int:
    """Under `srun`, the nodes of that step, since other steps may have the rest."""
    return _number("SLURM_STEP_NUM_NODES") or _number("SLURM_JOB_NUM_NODES") or 1


def node_list() -> str:
    return os.environ.get("SLURM_STEP_NODELIST") or os.environ["SLURM_JOB_NODELIST"]


def copies() -> int:
    """How many copies of this command `srun` has started. With --pty, only one has the terminal."""
    return 1 if "SLURM_PTY_PORT" in os.environ else _number("SLURM_STEP_NUM_TASKS") or 1


def given_cores() -> int | None:
    """On this node. Where `srun` has started several copies, the share of one."""
    if not is_on_compute_node():
        return None
    if copies() > node_count():
        return _number("SLURM_CPUS_PER_TASK") or 1
    return _number("SLURM_CPUS_ON_NODE") or None


def given_memory() -> int | None:
    """On this node, in bytes. --mem=0 means all there is."""
    if not is_on_compute_node():
        return None
    megabytes = (
        _number("SLURM_MEM_PER_NODE")
        or _number("SLURM_MEM_PER_CPU") * (given_cores() or 0)
        or _number("SLURM_MEM_PER_GPU") * _number("SLURM_GPUS_ON_NODE")
    )
    return megabytes * MEGABYTE or None


def gpus_belong_to_others() -> bool:
    """Whether SLURM hands out this node's GPUs, and gave this job none. It then hides none by itself."""
    signs_of_gpus = {"CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"}
    if not is_on_compute_node() or signs_of_gpus & os.environ.keys():
        return False
    ask = ["sinfo", "--all", "--noheader", f"--nodes={os.environ['SLURMD_NODENAME']}", "--format=%G"]
    try:
        return "gpu" in subprocess.run(ask, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):  # as in a container, which has no SLURM commands
        return True


def time_of_stop() -> float | None:
    """When this node's part of the job was told to stop, if it was."""
    if file := os.environ.get(STOP_FILE):
        with suppress(OSError):
            return Path(file).stat().st_mtime
    return None


def times_to_save() -> list[float]:
    """The moments after which a running stage should save at once. SLURM before 23.02 tells no end time."""
    end = _number("SLURM_JOB_END_TIME")
    return [moment for moment in (time_of_stop(), end and end - SECONDS_BEFORE_LIMIT) if moment]
