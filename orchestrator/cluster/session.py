"""Running on a private Ray, which is started on this machine and ends with the sweep."""

import gc
import os
import secrets
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import psutil
import torch

from orchestrator.cluster import ray_internals
from orchestrator.cluster.compute import Compute, this_machine
from orchestrator.cluster.process import environment, interrupts_deferred, output_to
from orchestrator.cluster.resources import Hardware, Node, Resources
from orchestrator.cluster.slurm_signals import killed_afterwards, shielded
from orchestrator.cluster.tasks import call_on_nodes, call_on_ray
from orchestrator.core.allocation import is_in_job
from orchestrator.core.errors import UserError
from orchestrator.runner.jobs import JobKind
from orchestrator.runner.scheduler import Scheduler

T = TypeVar("T")

# glibc would hand a batch's activations back to the kernel, and fault them in again for the next.
MALLOC_SWITCHES = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
NO_USAGE_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0"}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, on Linux too
OBJECT_STORE_BYTES = 100 << 20  # data goes through the workspace, not through Ray
# The longest path that Ray makes for a socket in its folder, and the most bytes that macOS allows in all.
LONGEST_SOCKET = "session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store"
MAX_SOCKET_BYTES = 103
SHORT_FOLDER = Path("/tmp")


class OnRay(Compute):
    """A private Ray. It is imported and started for the first job, so a finished study never waits for it."""

    def __init__(self, stack: ExitStack, log: Path, user_modules: Sequence[ModuleType] = ()) -> None:
        super().__init__()
        self._stack, self._log, self._user_modules = stack, log, user_modules
        self._scratch: Path | None = None
        self._may_grow = False  # whether an autoscaler adds nodes on demand

    def hardware(self) -> Hardware:
        return Hardware((this_machine(),))

    def call(self, function: Callable[[torch.device], T], resources: Resources) -> T:
        """On a CPU, this process can stand in for one worker. A GPU would stay partly taken once it had."""
        if resources.workers == 1 and not resources.gpus:
            return super().call(function, resources)
        return call_on_ray(function, resources, self.start(), on_status=lambda _: None)

    def call_on_every_node(self, function: Callable[[int], T], on_status: Callable[[str], None]) -> list[T]:
        self.start()
        return call_on_nodes(function, on_status)

    def drain(self, scheduler: Scheduler, kind: JobKind, resources: Resources) -> None:
        scratch = self.start()
        from orchestrator.cluster.tune import run_on_tune

        run_on_tune(scheduler, kind, resources, scratch, may_grow=self._may_grow)

    def start(self) -> Path:
        """Connect, once. Gives a folder for the files of Tune and Train, which nothing reads again."""
        if self._scratch:
            return self._scratch
        stack = self._stack
        stack.enter_context(environment(NO_USAGE_REPORTS))
        stack.enter_context(output_to(self._log))
        import ray

        for module in self._user_modules:
            if module.__name__ not in ray.cloudpickle.list_registry_pickle_by_value():
                ray.cloudpickle.register_pickle_by_value(module)
                stack.callback(ray.cloudpickle.unregister_pickle_by_value, module)
        self._connect()
        context = ray.get_runtime_context()
        logs_and_sockets = Path(context.get_temp_dir(), context.get_session_name())
        folder = tempfile.TemporaryDirectory(dir=logs_and_sockets, ignore_cleanup_errors=True)
        self._scratch = Path(stack.enter_context(folder))
        return self._scratch

    def _connect(self) -> None:
        start_private_ray(self._stack, this_machine())


def leave_ray() -> None:
    """Ray ends the whole process if another thread collects one of its references while it shuts down."""
    import ray

    was_collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_collecting:
            gc.enable()


def start_private_ray(stack: ExitStack, node: Node, address: str | None = None) -> None:
    """Start Ray on this machine until the stack closes. Other nodes can join it at `address`, if given."""

    folder = stack.enter_context(temporary_root())
    # Ray's processes inherit a new token. Left to itself, Ray would keep one in the home folder.
    own = {"RAY_TMPDIR": str(folder), "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    stack.callback(ray_internals.forget_token)
    stack.enter_context(environment(MALLOC_SWITCHES | own | ({} if address else LOOPBACK_ONLY)))
    ray_internals.forget_token()
    started: list[psutil.Process] = []

    @stack.callback
    def shut_down() -> None:
        with killed_afterwards(started):
            leave_ray()

    # A Ray that is interrupted while it starts leaves processes behind.
    with interrupts_deferred(), shielded(started) if is_in_job() else nullcontext():
        ray_internals.init_private(
            address, num_cpus=node.cpus, num_gpus=node.gpus, object_store_memory=OBJECT_STORE_BYTES
        )


@contextmanager
def temporary_root() -> Iterator[Path]:
    """A value for RAY_TMPDIR: Ray's usual one or, if that is too long for a socket, one that links to it."""
    usual = os.environ.get("TMPDIR") if sys.platform == "linux" else None
    root = Path(os.environ.get("RAY_TMPDIR") or usual or SHORT_FOLDER).absolute()
    folder = root / "ray"
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            if len(os.fsencode(folder / LONGEST_SOCKET)) > MAX_SOCKET_BYTES:
                root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=SHORT_FOLDER)))
                (root / "ray").symlink_to(folder)
        except OSError as error:
            raise UserError(
                f"Ray cannot keep its files in {folder}: {error}\n"
                "Set RAY_TMPDIR to a short path that you can write to, or add --local."
            ) from None
        yield root
