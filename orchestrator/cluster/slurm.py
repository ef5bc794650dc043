"""Ray on the nodes of a SLURM job.

The driver starts a head that takes no trials. One `srun` then runs slurm_node.py on every node, the driver's
own included, so that SLURM binds, counts and ends all the work.
"""

import ipaddress
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from orchestrator.cluster import slurm_node
from orchestrator.cluster.resources import Node
from orchestrator.cluster.session import start_private_ray
from orchestrator.core import allocation
from orchestrator.core.errors import SweepFailed, UserError

# `srun` reads most of SLURM's variables as options. Those such as SLURM_GPUS_PER_TASK describe the tasks that
# the job asked for, and would give our one task a node only a part of it.
KEPT_VARIABLES = (
    "SLURM_CLUSTER",
    "SLURM_CONF",
    "SLURM_JOB_",
    "SLURM_JWT",
    "SLURM_MEM_PER_",
    "SLURM_WORKING_CLUSTER",
)
OF_THIS_NODE = ("CUDA_VISIBLE_DEVICES", "RAY_TMPDIR", allocation.STOP_FILE)
OPTIONS = ("--ntasks-per-node=1", "--overlap", "--export=ALL", "--cpu-bind=none", "--mpi=none")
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
    nodes = stack.enter_context(ExitStack())  # they end after the head, which would report them as lost
    start_private_ray(stack, Node(cpus=0, gpus=0), _own_address())
    srun = nodes.enter_context(_nodes_running(ray.get_runtime_context().gcs_address))
    while len(ray.nodes()) <= allocation.node_count():
        if srun.poll() is not None:
            raise UserError(f"Ray did not start on every node of the job. {_where_to_look(log)}\n{ALONE}")
        time.sleep(SECONDS_BETWEEN_LOOKS)
    stack.enter_context(_stopping_with(srun, log))


def _srun() -> list[str]:
    count = allocation.node_count()
    return ["srun", f"--nodes={count}", f"--ntasks={count}", f"--nodelist={allocation.node_list()}", *OPTIONS]


def _node_environment() -> dict[str, str]:
    """Ours, with Ray's token, but without what holds only for this node."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(KEPT_VARIABLES) or not name.startswith(("SLURM_", "SRUN_"))
    }
    return {name: value for name, value in variables.items() if name not in OF_THIS_NODE}


def _own_address() -> str:
    """As the nodes see it. Ray would take that of the default route, which on a login node leads outside."""
    ask = [*_srun(), "printenv", "SLURM_LAUNCH_NODE_IPADDR"]
    try:
        told = subprocess.run(
            ask, env=_node_environment(), stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
        )
    except (OSError, subprocess.CalledProcessError) as error:
        cause = error.stderr.strip() if isinstance(error, subprocess.CalledProcessError) else error
        raise UserError(f"Cannot reach the job's nodes with srun: {cause}\n{ALONE}") from None
    addresses = []
    for line in told.stdout.splitlines():
        with suppress(ValueError):  # a site's prolog may print too
            addresses.append(ipaddress.ip_address(line))
    return str(min(addresses, key=lambda address: (address.is_loopback, -addresses.count(address))))


@contextmanager
def _nodes_running(address: str) -> Iterator[subprocess.Popen[bytes]]:
    task = [sys.executable, "-P", "-m", slurm_node.__name__, address]
    # In a session of its own, where Ctrl-C does not reach it. Its output is ours, which goes to the log.
    srun = subprocess.Popen(
        [*_srun(), "--kill-on-bad-exit=1", "--input=all", "--label", *task],
        env=_node_environment(),
        stdin=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
    )
    with srun:
        try:
            yield srun
        finally:
            _tell(srun, slurm_node.END)
            with suppress(subprocess.TimeoutExpired):
                srun.wait(SECONDS_TO_END)
            srun.terminate()  # if it still runs, it has SLURM kill its tasks


def _tell(srun: subprocess.Popen[bytes], word: str) -> None:
    assert srun.stdin
    with suppress(BrokenPipeError):
        srun.stdin.write(f"{word}\n".encode())


@contextmanager
def _stopping_with(srun: subprocess.Popen[bytes], log: Path) -> Iterator[None]:
    """Tell the nodes when the driver is about to stop, and stop the driver when the nodes have ended."""
    done, failed = threading.Event(), threading.Event()

    def watch() -> None:
        while not done.wait(SECONDS_BETWEEN_LOOKS):
            if allocation.time_of_stop():
                _tell(srun, slurm_node.SAVE)
                return
            if srun.poll() is not None:
                if srun.returncode:
                    failed.set()
                os.kill(os.getpid(), signal.SIGTERM)  # Tune would wait for new nodes for ever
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
