"""What `srun` runs on each node of a job: Ray, until the driver says on standard input that it has ended."""

import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

from orchestrator.cluster.session import OBJECT_STORE_BYTES, temporary_root
from orchestrator.cluster.slurm_signals import (
    SECONDS_TO_SAVE,
    STOP_SIGNALS,
    job_environment,
    killed_afterwards,
    shielded,
)
from orchestrator.core.machine import usable_cores
from orchestrator.training.gpu_check import gpus_to_offer

SAVE, END, RAY_DIED = "save", "end", "Ray died"  # the first two are the driver's words
SECONDS_TO_LINGER = SECONDS_TO_SAVE + 5  # so that a driver which got the same signal stops first
ANY_FREE_PORT = ("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0")


def serve(address: str) -> None:
    events: queue.SimpleQueue[str] = queue.SimpleQueue()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: events.put(SAVE))
    started: list[psutil.Process] = []
    with job_environment() as stop_file, temporary_root() as root:
        command = _ray_start(address, f"{root}/ray")
        with shielded(started):
            ray = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        threading.Thread(target=_hear_driver, args=(events,), daemon=True).start()
        threading.Thread(target=_watch_ray, args=(ray, events), daemon=True).start()
        event = events.get()
        if event == SAVE:
            stop_file.touch()
            _linger(events)
        with killed_afterwards(started):
            if event == RAY_DIED:
                sys.exit(f"Ray ended on {socket.gethostname()} with exit status {ray.returncode}.")


def _ray_start(address: str, folder: str) -> list[str]:
    command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block", *ANY_FREE_PORT]
    command += [f"--address={address}", f"--temp-dir={folder}", f"--object-store-memory={OBJECT_STORE_BYTES}"]
    return [*command, f"--num-cpus={usable_cores()}", f"--num-gpus={gpus_to_offer()}"]


def _hear_driver(events: queue.SimpleQueue[str]) -> None:
    while words := os.read(0, 100):  # not sys.stdin, whose lock would upset Python's exit
        for word in words.decode().split():
            events.put(word)
    events.put(SAVE)  # the driver was killed


def _watch_ray(ray: subprocess.Popen[bytes], events: queue.SimpleQueue[str]) -> None:
    ray.wait()
    events.put(RAY_DIED)


def _linger(events: queue.SimpleQueue[str]) -> None:
    """Keep Ray's workers alive while they save."""
    deadline = time.monotonic() + SECONDS_TO_LINGER
    with suppress(queue.Empty):
        while events.get(timeout=max(deadline - time.monotonic(), 0)) == SAVE:
            pass


if __name__ == "__main__":
    serve(sys.argv[1])
