"""One driver a study."""

import fcntl
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.core import allocation
from orchestrator.core.errors import UserError
from orchestrator.core.outages import without_waiting
from orchestrator.core.records import StudyFolder
from orchestrator.core.store import StorageError, Store, writing

HEARTBEAT_SECONDS = 5.0
MISSED_HEARTBEATS = 4


@contextmanager
def _locked(path: Path) -> Iterator[bool]:
    """Yields whether the file system has locks. Raises BlockingIOError if another process holds this one.

    Not filelock, whose stand-in for a missing lock is a file that outlives a killed job.
    """
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            has_locks = True
        except BlockingIOError:
            raise
        except OSError:
            has_locks = False
        try:
            yield has_locks
        finally:
            if has_locks:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing would leave it to any forked child


class Lease:
    """Held through a file lock, which dies with its process, and a heartbeat.

    The heartbeat is for other machines: S3 has no locks, and a shared folder's may hold on one node alone.
    """

    def __init__(self, folder: StudyFolder) -> None:
        self._folder = folder
        self._token = uuid.uuid4().hex
        self._lock_path = folder.store.local_folder / folder.path / ".lock"
        self._usurper: dict[str, object] | None = None

    def check(self) -> None:
        """A driver that slept through its lease must not write beside its successor."""
        if self._usurper:
            raise self._refusal(self._usurper)

    def is_held(self) -> bool:
        """For showing a state. Between machines this trusts the clocks, which `held` does not."""
        holder = self._folder.read("lease")
        if holder is None:
            return False
        is_beating = time.time() - holder["time"] < HEARTBEAT_SECONDS * MISSED_HEARTBEATS
        if not self._folder.store.is_local:
            return is_beating
        is_locked = self._is_locked()
        if is_locked is None or holder["host"] != socket.gethostname():
            return is_locked or is_beating
        return is_locked

    def is_held_here(self) -> bool:
        """By a process that shares this machine's copy of MLflow's database."""
        return self.is_held() if self._folder.store.is_local else bool(self._is_locked())

    def is_held_on_compute_node(self) -> bool:
        return bool((self._folder.read("lease") or {}).get("on_compute_node"))

    def _is_locked(self) -> bool | None:
        """None where the file system has no locks."""
        try:
            with _locked(self._lock_path) as has_locks:
                return False if has_locks else None
        except FileNotFoundError:
            return False
        except OSError:  # taken, or in a workspace that we may only read
            return True

    @contextmanager
    def held(self) -> Iterator["Lease"]:
        with ExitStack() as stack:
            has_lock = False
            with writing(self._lock_path):
                self._lock_path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    has_lock = stack.enter_context(_locked(self._lock_path))
                except BlockingIOError:
                    # A file server keeps the lock of a node that has failed for some minutes.
                    if not _is_earlier_run_of_this_job(holder := self._folder.read("lease") or {}):
                        raise self._refusal(holder) from None
            self._wait_for_silence(has_lock=has_lock)
            stack.enter_context(self._heartbeat())
            yield self

    def _wait_for_silence(self, *, has_lock: bool) -> None:
        """Unless the last holder is known to be dead, watch its heartbeat, as clocks cannot be compared."""
        previous = self._folder.read("lease")
        if not previous or _is_earlier_run_of_this_job(previous):
            return
        if has_lock and (previous["host"], previous["lock"]) == (socket.gethostname(), self._lock_identity()):
            return
        deadline = time.monotonic() + HEARTBEAT_SECONDS * MISSED_HEARTBEATS
        while time.monotonic() < deadline and (current := self._folder.read("lease")):
            if current != previous:
                raise self._refusal(current)
            time.sleep(HEARTBEAT_SECONDS / 10)

    @without_waiting()
    def _release(self) -> None:
        with suppress(StorageError):
            self._look()
            if not self._usurper:
                self._folder.store.delete(f"{self._folder.path}/lease.json")

    def _beat(self) -> None:
        holder = {"host": socket.gethostname(), "pid": os.getpid(), "lock": self._lock_identity()}
        job = {
            "job": allocation.job_name(),
            "restarts": allocation.restarts(),
            "on_compute_node": allocation.is_on_compute_node(),
        }
        self._folder.write("lease", {**holder, **job, "token": self._token, "time": time.time()})

    def _lock_identity(self) -> str:
        """Names this node's lock, with the host's name, which alone is not unique."""
        beside = Store(self._lock_path.parent)
        if (identity := beside.read_json(".node")) is None:
            beside.write_json(".node", identity := uuid.uuid4().hex)
        return identity

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        self._beat()
        # Of two drivers that start together, the later write wins. In a folder the lock has nearly always
        # refused one already, and else it stops at its next heartbeat.
        if not self._folder.store.is_local:
            time.sleep(HEARTBEAT_SECONDS / 10)
            self._look()
            self.check()
        stop = threading.Event()
        thread = threading.Thread(target=self._keep_beating, args=(stop,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self._release()

    def _look(self) -> None:
        current = self._folder.read("lease")
        if current and current["token"] != self._token:
            self._usurper = current

    @without_waiting()  # a beat that arrived late could overwrite a successor's
    def _keep_beating(self, stop: threading.Event) -> None:
        while not stop.wait(HEARTBEAT_SECONDS) and not self._usurper:
            with suppress(StorageError):
                self._look()
                if not self._usurper:
                    self._beat()

    def _refusal(self, holder: dict[str, object]) -> UserError:
        who = f" (process {holder['pid']} on {holder['host']})" if holder else ""
        return UserError(f"Another sweep{who} is running {self._folder.name} in {self._folder.store}.")


def _is_earlier_run_of_this_job(holder: dict[str, Any]) -> bool:
    """SLURM starts a requeued job only once it has ended on every node that still answers."""
    job = allocation.job_name()
    return job is not None and holder.get("job") == job and holder["restarts"] < allocation.restarts()
