"""Ray on the nodes of a SLURM job.

The driver starts a head that takes no trials. An `srun` for each node then runs slurm_node.py there, on the
driver's own too, so that SLURM binds, counts and ends all the work.
"""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.cluster import slurm_node
from orchestrator.cluster.resources import Node
from orchestrator.cluster.session import start_private_ray
from orchestrator.core import allocation
from orchestrator.core.errors import SweepFailed, UserError

Srun = subprocess.Popen[bytes]

# `srun` reads most of SLURM's variables as options. Those such as SLURM_GPUS_PER_TASK describe the tasks that
# the job asked for, and would give our one task only a part of its node.
KEPT_VARIABLES = (
    "SLURM_CLUSTER",
    "SLURM_CONF",
    "SLURM_JOB_",
    "SLURM_JWT",
    "SLURM_MEM_PER_",
    "SLURM_WORKING_CLUSTER",
)
OF_THIS_NODE = ("CUDA_VISIBLE_DEVICES", "RAY_TMPDIR", allocation.STOP_FILE)
OPTIONS = ("--nodes=1", "--ntasks=1", "--overlap", "--export=ALL", "--cpu-bind=none", "--mpi=none")
# As in "Nodes=node[1-2] CPU_IDs=0-3 Mem=8000 GRES=gpu:a100:2(IDX:0-1)".
SHARE = re.compile(r" Nodes=(\S+) CPU_IDs=\S* Mem=(\d+) GRES=(\S*)")
GPU_COUNT = re.compile(r"(?:^|,)gpu(?::[^:(,]+)?:(\d+)")
SECONDS_BETWEEN_LOOKS, SECONDS_TO_END = 0.2, 10
ALONE = "--address local keeps the sweep on this node."


def needs_srun() -> bool:
    """Whether the job has nodes that this process is not on."""
    if not allocation.is_in_job():
        return False
    if (copies := allocation.copies()) > 1:
        raise UserError(
            f"srun has started {copies} copies of this sweep, and one is enough for all the job's nodes.\n"
            "Leave out srun in a batch script or under salloc. For a sweep in each task, add --address local."
        )
    return allocation.node_count() > 1 or not allocation.is_on_compute_node()


def start_on_nodes(stack: ExitStack, log: Path, on_status: Callable[[str], None]) -> None:
    """Start Ray and connect to it. It runs until the stack closes."""
    import ray

    on_status(f"Starting Ray on {allocation.node_list()}")
    commands = [["srun", f"--nodelist={host}", *OPTIONS, *share] for host, share in _shares().items()]
    nodes = stack.enter_context(ExitStack())  # they end after the head, which would report them as lost
    start_private_ray(stack, Node(cpus=0, gpus=0), _own_address(commands))
    sruns = nodes.enter_context(_nodes_running(commands, ray.get_runtime_context().gcs_address))
    while len(ray.nodes()) <= len(sruns):
        if _exit_statuses(sruns):
            raise UserError(f"Ray did not start on every node of the job. {_where_to_look(log)}\n{ALONE}")
        time.sleep(SECONDS_BETWEEN_LOOKS)
    stack.enter_context(_stopping_with(sruns, log))


def _ask(*command: str) -> list[str]:
    """The lines that one of SLURM's commands prints."""
    try:
        answer = subprocess.run(
            command,
            env=_node_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
        )
    except (OSError, subprocess.CalledProcessError) as error:
        cause = error.stderr.strip() if isinstance(error, subprocess.CalledProcessError) else error
        raise UserError(f"Cannot reach the job's nodes with {command[0]}: {cause}\n{ALONE}") from None
    return answer.stdout.splitlines()


def _shares() -> dict[str, list[str]]:
    """For each node, the arguments of `srun` that ask for all the job's memory and GPUs there.

    No variable tells them, and a step that names no number may get only some of a node's GPUs.
    """
    job = os.environ["SLURM_JOB_ID"]
    shares: dict[str, list[str]] = {host: [] for host in _host_names(allocation.node_list())}
    for record in _ask("scontrol", "--details", "--oneliner", "show", "job", job):
        if not record.startswith(f"JobId={job} "):  # another job of the same array
            continue
        for hosts, megabytes, resources in SHARE.findall(record):
            gpus = sum(map(int, GPU_COUNT.findall(resources)))
            for host in shares.keys() & _host_names(hosts):
                if gpus:
                    shares[host].append(f"--gpus={gpus}")
                if int(megabytes):  # `srun` does not tell its task, and salloc tells no default
                    shares[host] += [f"--mem={megabytes}M", "env", f"SLURM_MEM_PER_NODE={megabytes}"]
    return shares


def _host_names(node_list: str) -> list[str]:
    return _ask("scontrol", "show", "hostnames", node_list)


def _node_environment() -> dict[str, str]:
    """Ours, with Ray's token, but without what holds only for this node."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(KEPT_VARIABLES) or not name.startswith(("SLURM_", "SRUN_"))
    }
    return {name: value for name, value in variables.items() if name not in OF_THIS_NODE}


def _own_address(commands: Sequence[list[str]]) -> str:
    """As another node sees it. Ray would take the default route's, which on a login node leads outside."""
    own = f"--nodelist={os.environ.get('SLURMD_NODENAME')}"
    srun = next((command for command in commands if own not in command), commands[0])
    # The line is marked, since a site's prolog may print too.
    lines = _ask(*srun, "sh", "-c", 'echo "address $SLURM_LAUNCH_NODE_IPADDR"')
    return next(line.removeprefix("address ") for line in lines if line.startswith("address "))


@contextmanager
def _nodes_running(commands: Sequence[list[str]], address: str) -> Iterator[list[Srun]]:
    task = [sys.executable, "-P", "-m", slurm_node.__name__, address]
    # In sessions of their own, where Ctrl-C does not reach them. Their output is ours, and goes to the log.
    options: dict[str, Any] = {"stdin": subprocess.PIPE, "bufsize": 0, "start_new_session": True}
    with ExitStack() as stack:
        sruns: list[Srun] = [
            stack.enter_context(subprocess.Popen([*command, *task], env=_node_environment(), **options))
            for command in commands
        ]
        try:
            yield sruns
        finally:
            _tell(sruns, slurm_node.END)
            for srun in sruns:
                with suppress(subprocess.TimeoutExpired):
                    srun.wait(SECONDS_TO_END)
                srun.terminate()  # if it still runs, it has SLURM kill its task


def _tell(sruns: Sequence[Srun], word: str) -> None:
    for srun in sruns:
        assert srun.stdin
        with suppress(BrokenPipeError):
            srun.stdin.write(f"{word}\n".encode())


def _exit_statuses(sruns: Sequence[Srun]) -> list[int]:
    return [status for srun in sruns if (status := srun.poll()) is not None]


@contextmanager
def _stopping_with(sruns: Sequence[Srun], log: Path) -> Iterator[None]:
    """Tell the nodes when the driver is about to stop, and stop the driver when a node has ended."""
    done, failed = threading.Event(), threading.Event()

    def watch() -> None:
        while not done.wait(SECONDS_BETWEEN_LOOKS):
            if not allocation.time_of_stop():
                if not (statuses := _exit_statuses(sruns)):
                    continue
                if any(statuses):
                    failed.set()
                os.kill(os.getpid(), signal.SIGTERM)  # Tune might wait for that node for ever
            _tell(sruns, slurm_node.SAVE)
            return

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        if failed.is_set():
            raise SweepFailed(
                f"Ray has ended on a node of the job, perhaps for lack of memory. {_where_to_look(log)}\n"
                "Finished work is stored: run the same command again to continue."
            )


def _where_to_look(log: Path) -> str:
    return "A run without --plan keeps a log." if log == Path(os.devnull) else f"The cause is in {log}."
