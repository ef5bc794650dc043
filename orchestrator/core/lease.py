"""One driver a study."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock, Timeout

from orchestrator.core.errors import UserError
from orchestrator.core.outages import without_waiting
from orchestrator.core.records import StudyFolder
from orchestrator.core.store import StorageError, Store, writing

HEARTBEAT_SECONDS = 5.0
MISSED_HEARTBEATS = 4


class Lease:
    """Held through a file lock, which dies with its process, and in a remote workspace a heartbeat too."""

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
        """For showing a state. In a remote workspace this trusts the clocks, which `held` does not."""
        holder = self._folder.read("lease")
        if holder is None:
            return False
        if not self._folder.store.is_local:
            return time.time() - holder["time"] < HEARTBEAT_SECONDS * MISSED_HEARTBEATS
        return self.is_held_here()

    def is_held_here(self) -> bool:
        """By a process that shares this machine's copy of MLflow's database."""
        try:
            with FileLock(self._lock_path, timeout=0):
                return False
        except OSError:  # taken, or in a workspace that we may only read
            return True

    @contextmanager
    def held(self) -> Iterator["Lease"]:
        with ExitStack() as stack:
            with writing(self._lock_path):
                self._lock_path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(self._lock_path, timeout=0))
                except Timeout:
                    raise self._refusal(self._folder.read("lease") or {}) from None
            if self._folder.store.is_local:
                self._beat()
                stack.callback(self._release)
            else:
                stack.enter_context(self._heartbeat())
            yield self

    @without_waiting()
    def _release(self) -> None:
        if not self._usurper:
            with suppress(StorageError):
                self._folder.store.delete(f"{self._folder.path}/lease.json")

    def _beat(self) -> None:
        holder = {"host": socket.gethostname(), "pid": os.getpid(), "lock": self._lock_identity()}
        self._folder.write("lease", {**holder, "token": self._token, "time": time.time()})

    def _lock_identity(self) -> str:
        """Names this node's lock, since host names are not unique."""
        beside = Store(self._lock_path.parent)
        if (identity := beside.read_json(".node")) is None:
            beside.write_json(".node", identity := uuid.uuid4().hex)
        return identity

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        previous = self._folder.read("lease")
        # A holder that used our file lock is dead. Another is watched, as clocks cannot be compared.
        if previous and previous["lock"] != self._lock_identity():
            deadline = time.monotonic() + HEARTBEAT_SECONDS * MISSED_HEARTBEATS
            while time.monotonic() < deadline and (current := self._folder.read("lease")):
                if current != previous:
                    raise self._refusal(current)
                time.sleep(HEARTBEAT_SECONDS / 10)
        self._beat()
        time.sleep(HEARTBEAT_SECONDS / 10)  # of two drivers that start together, the later write wins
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
