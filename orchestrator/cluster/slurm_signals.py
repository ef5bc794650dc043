"""The end of a SLURM job: running stages get a few seconds to save, and then the sweep stops.

SLURM sends SIGTERM at the time limit and on pre-emption, and by default SIGKILL 30 seconds later.
"""

import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from orchestrator.cluster.process import environment
from orchestrator.core.allocation import STOP_FILE, gpus_belong_to_others

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)  # the last two are usual with --signal
SECONDS_TO_SAVE = 10.0


@contextmanager
def job_environment() -> Iterator[Path]:
    """Give Ray a private folder on this node, and hide other jobs' GPUs. Yields the path of the stop file."""
    with tempfile.TemporaryDirectory(prefix="zsl", ignore_cleanup_errors=True) as folder:
        stop_file = Path(folder, "stop")
        variables = {"RAY_TMPDIR": folder, STOP_FILE: str(stop_file)}
        if gpus_belong_to_others():
            variables["CUDA_VISIBLE_DEVICES"] = ""
        with environment(variables):
            yield stop_file


@contextmanager
def saving_before_stop(stop_file: Path) -> Iterator[None]:
    """Hold back a signal to stop while the sweep runs on, so that its stages see the stop file and save."""
    if threading.current_thread() is not threading.main_thread():  # no other may handle signals
        yield
        return
    held: list[int] = []  # the first signal, until it is passed on
    time_is_up = threading.Event()

    def end_the_wait() -> None:
        time_is_up.set()
        os.kill(os.getpid(), signal.SIGTERM)

    def on_signal(number: int, _: object) -> None:
        if time_is_up.is_set():
            pass_on()
        elif not held:
            held.append(number)
            timer.start()
            with suppress(OSError):
                stop_file.touch()

    def pass_on() -> None:
        if held:
            number = held.pop()
            if not callable(handler := earlier[number]):
                raise SystemExit(128 + number)  # to die of the signal would leave Ray and the lease behind
            handler(number, None)

    timer = threading.Timer(SECONDS_TO_SAVE, end_the_wait)
    earlier = {number.value: signal.signal(number, on_signal) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        timer.cancel()
        for number, handler in earlier.items():
            signal.signal(number, handler)
    pass_on()  # a script that has just finished one sweep must not begin the next


@contextmanager
def shielded(started: list[psutil.Process]) -> Iterator[None]:
    """Processes that start in this block ignore the signals to stop. They are added to `started`.

    Some clusters signal every process of a job, and Ray would then end its workers before they have saved.
    """
    earlier = set(psutil.Process().children())
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # children and theirs inherit it
    try:
        yield
    finally:
        started += set(psutil.Process().children()) - earlier
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def killed_afterwards(started: list[psutil.Process]) -> Iterator[None]:
    """Kill shielded processes and their descendants. These are found first, as the block may orphan them."""
    family = list(started)
    for process in started:
        with suppress(psutil.NoSuchProcess):
            family += process.children(recursive=True)
    try:
        yield
    finally:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
