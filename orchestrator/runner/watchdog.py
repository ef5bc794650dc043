"""Noticing a job that has stopped making progress, so that one hung trial cannot hold up a sweep for ever."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from types import FrameType

from orchestrator.core.outages import without_waiting
from orchestrator.core.store import StorageError, Store
from orchestrator.runner.jobs import JobEnded, JobResult
from orchestrator.training import heartbeat

SHARE_BEFORE_REPORT = 1 / 12  # of the limit: ten minutes of two hours
LOOKS_BEFORE_REPORT = 10


def _file(key: str) -> str:
    return f"progress/{key}.stall.json"


def read_stall(store: Store, key: str) -> JobResult | None:
    """What a worker has noted about the job with this key: that it has stalled or, at the limit, failed."""
    noted = store.read_json(_file(key))
    return noted and JobResult(**noted)


def forget_stall(store: Store, key: str) -> None:
    store.delete(_file(key))


class Watchdog:
    """Watches the job whose turn it is, from another thread. A step or a batch of images is progress.

    In the driver, a stall goes to `report` and at the limit ends the job. A worker has no `report`: it notes
    the stall in the workspace and at the limit exits, which also ends a hung library call.
    """

    def __init__(
        self, store: Store, limit: float, report: Callable[[str, JobResult], None] | None = None
    ) -> None:
        self._store, self._limit, self._report = store, limit, report
        self._key: str | None = None
        self._fatal: JobResult | None = None

    @contextmanager
    def turn(self, key: str) -> Iterator[None]:
        heartbeat.beat()
        self._key = key
        try:
            yield
        finally:
            self._key = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        stop, watched = threading.Event(), threading.current_thread()
        interrupts = self._report is not None and watched is threading.main_thread()
        thread = threading.Thread(target=self._watch, args=(watched.ident, stop, interrupts), daemon=True)
        with ExitStack() as stack:
            if interrupts:
                stack.callback(signal.signal, signal.SIGURG, signal.signal(signal.SIGURG, self._interrupt))
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop.set)
            yield

    def _interrupt(self, *_: object) -> None:
        stall, self._fatal = self._fatal, None
        if stall and self._key:
            raise JobEnded(stall)

    @without_waiting()
    def _watch(self, thread: int, stop: threading.Event, interrupts: bool) -> None:
        patience = self._limit * SHARE_BEFORE_REPORT
        pause, idle, beats, noted = patience / LOOKS_BEFORE_REPORT, 0.0, heartbeat.count(), None
        while not stop.wait(pause):
            key, frame = self._key, sys._current_frames()[thread]
            # Pauses are added up and no clock is read, so a suspended process is not idle. Nor is a debugger.
            at_prompt = any(
                each.f_globals.get("__name__") == "bdb" for each, _ in traceback.walk_stack(frame)
            )
            idle = idle + pause if key and beats == heartbeat.count() and not at_prompt else 0.0
            beats = heartbeat.count()
            if noted and not idle:
                self._forget(noted)
                noted = None
            if key is None or idle < patience or (noted and idle < self._limit):
                continue
            stall = self._describe(key, idle, frame)
            if not (noted and self._report):
                self._note(key, stall)
            noted = key
            if stall.state == "failed" and self._report is None:
                os._exit(1)
            if stall.state == "failed" and interrupts:
                self._fatal = stall
                signal.pthread_kill(thread, signal.SIGURG)
        if noted:
            self._forget(noted)

    def _describe(self, key: str, idle: float, frame: FrameType) -> JobResult:
        stack, minutes = "".join(traceback.format_stack(frame, limit=6)), f"{idle / 60:.3g} min"
        if idle >= self._limit:
            error = f"{stack}No progress for {minutes}, which is the --stall-minutes limit."
            return JobResult("failed", error=error)
        warning = (
            f"{key} has made no progress for {minutes}, and fails after {self._limit / 60:.3g} "
            f"(--stall-minutes). It stands here:\n{stack.rstrip()}"
        )
        return JobResult("stalled", error=warning)

    def _note(self, key: str, stall: JobResult) -> None:
        if self._report:
            self._report(key, stall)
            return
        with suppress(StorageError):
            self._store.write_json(_file(key), asdict(stall))

    def _forget(self, key: str) -> None:
        with suppress(StorageError):
            forget_stall(self._store, key)
