"""Starting a private Ray on this machine, with its chatter in a log file."""

import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar
from unittest import mock

import torch

from orchestrator.cluster.compute import call_here, this_machine
from orchestrator.cluster.resources import Hardware, Resources
from orchestrator.core.errors import UserError
from orchestrator.core.store import Store, redact, writing
from orchestrator.runner.jobs import JobKind
from orchestrator.runner.scheduler import Scheduler

T = TypeVar("T")

SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would build a second environment
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one more process a trial, whose notices we do not read
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would wait for running trials, which the store makes needless
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # the store is the only state that a sweep resumes from
    # glibc would hand a batch's activations back to the kernel, and fault them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, on Linux too
OBJECT_STORE_BYTES = 100 << 20  # data goes through the workspace, not through Ray
# The longest path that Ray makes for a socket in its folder, and the most bytes that macOS allows in all.
LONGEST_SOCKET = "session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store"
MAX_SOCKET_BYTES = 103
SHORT_FOLDER = Path("/tmp")


class OnRay:
    """Ray starts with the first job, so a finished study never waits for it."""

    def __init__(self, stack: ExitStack, log: Path, user_modules: Sequence[ModuleType] = ()) -> None:
        self._stack, self._log, self._user_modules = stack, log, user_modules
        self._scratch: Path | None = None

    def hardware(self) -> Hardware:
        return Hardware((this_machine(),))

    def check_workspace(self, store: Store, resources: Resources) -> None:
        pass

    def call(self, function: Callable[[torch.device], T], resources: Resources) -> T:
        return call_here(function, resources)

    def drain(self, scheduler: Scheduler, kind: JobKind, resources: Resources) -> None:
        scratch = self.start()
        from orchestrator.cluster.tune import run_on_tune

        run_on_tune(scheduler, kind, resources, scratch)

    def start(self) -> Path:
        """Connects, once. Gives a folder for the files of Tune and Train, which nothing reads again."""
        if self._scratch:
            return self._scratch
        stack = self._stack
        stack.enter_context(mock.patch.dict(os.environ, SWITCHES))
        stack.enter_context(output_to(self._log))
        import ray
        from ray._private import ray_constants, utils

        if ray.is_initialized():
            raise UserError("This process is already connected to Ray. Call ray.shutdown() first.")
        for module in self._user_modules:
            ray.cloudpickle.register_pickle_by_value(module)
        with (
            # Its switch is read on import, which a caller may have done already.
            mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
            # Ray's two handlers would exit without a word, and leave the lease and MLflow's runs open.
            mock.patch.object(utils, "set_sigterm_handler"),
            mock.patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
            # Ray logs and serves the command line, where a workspace's address may hold credentials.
            mock.patch.object(utils, "get_entrypoint_name", return_value=redact(" ".join(sys.orig_argv))),
        ):
            session = self._connect()["session_dir"]
        folder = tempfile.TemporaryDirectory(dir=session, ignore_cleanup_errors=True)
        self._scratch = Path(stack.enter_context(folder))
        return self._scratch

    def _connect(self) -> Any:
        """Start or join Ray until the stack closes, and give its `address_info`."""
        import ray
        from ray._private import ray_constants, services

        self._stack.enter_context(mock.patch.dict(os.environ, LOOPBACK_ONLY))
        self._stack.enter_context(_own_token())
        folder = self._stack.enter_context(_ray_folder())
        self._stack.callback(ray.shutdown)
        machine = this_machine()
        with (
            # The switch is read on import, which a caller may have done already.
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            # Even without a dashboard this process starts, only to ask cloud metadata addresses who we are.
            mock.patch.object(services, "start_api_server", return_value=(None, None)),
            _interrupts_deferred(),
        ):
            return ray.init(
                address="local",
                num_cpus=machine.cpus,
                num_gpus=machine.gpus,
                include_dashboard=False,
                object_store_memory=OBJECT_STORE_BYTES,
                _temp_dir=str(folder),
            ).address_info


@contextmanager
def _own_token() -> Iterator[None]:
    """A new secret for a private Ray, which its processes inherit. Ray would keep one in the home folder."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    # Ray reads a token once a process, and this process may join a cluster before or afterwards.
    forget_token = AuthenticationTokenLoader.instance().reset_cache
    with mock.patch.dict(os.environ, RAY_AUTH_TOKEN=secrets.token_hex(32)):
        forget_token()
        try:
            yield
        finally:
            forget_token()


@contextmanager
def _ray_folder() -> Iterator[Path]:
    """Ray's usual folder for its files, or a short link to it if its path is too long for a socket."""
    from ray._common.utils import get_default_ray_temp_dir

    folder = Path(get_default_ray_temp_dir()).absolute()
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            if len(os.fsencode(folder / LONGEST_SOCKET)) > MAX_SOCKET_BYTES:
                link = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=SHORT_FOLDER)), "ray")
                link.symlink_to(folder)
                folder = link
        except OSError as error:
            raise UserError(
                f"Ray cannot keep its files in {folder}: {error}\n"
                "Set RAY_TMPDIR to a short path that you can write to, or add --local."
            ) from None
        yield folder


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """A Ray that is stopped half started leaves processes behind."""
    received: list[int] = []
    # Only the main thread is ever interrupted.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda sent, _: received.append(sent)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def output_to(log: Path) -> Iterator[None]:
    """Send this process's output to a file, at the level of descriptors since much of Ray is C++."""
    with writing(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        file = log.open("ab")
    with file, ExitStack() as stack:
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            stack.callback(_flush, stream)
            os.dup2(file.fileno(), descriptor)
        # A notebook's streams are not descriptors. Ray's log handlers keep ours, so it must never close.
        lasting = open(2, "w", buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
        stack.enter_context(redirect_stdout(lasting))
        stack.enter_context(redirect_stderr(lasting))
        yield


def _flush(stream: Any) -> None:
    with suppress(OSError):  # on a full disk, the error that ended the sweep says more than this one
        stream.flush()
