"""Logging to MLflow in the background, so that a slow or absent server never holds a sweep up."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

from orchestrator.core.allocation import is_on_compute_node
from orchestrator.core.outages import without_waiting
from orchestrator.core.records import FoldResult, Run, StudyFolder
from orchestrator.core.store import redact
from orchestrator.tracking.address import check_tracking_uri, is_logged_by_ui_alone, tracking_uri

if TYPE_CHECKING:
    from orchestrator.tracking.mirror import Mirror

SECONDS_BETWEEN_WRITES, RETRY_SECONDS = 0.1, 5.0
LIVE_DELAY_SECONDS = 1.0  # news of a running trial waits this long, so that a quick one is written only once
# After an interrupt: how long the backlog is still written, and how long closing the open runs may then take.
SECONDS_TO_FLUSH, SECONDS_TO_CLOSE = 2.0, 3.0
_one_writer = threading.Lock()  # among the studies of one job: SQLite and matplotlib both want that


def describe_failure(uri: str, error: Exception) -> str:
    cause = redact(" ".join(str(error).split()))[:300]
    return (
        f"MLflow at {redact(uri)} is behind ({cause}). Everything is in the workspace: "
        "run the same command again to log the rest."
    )


class Tracker:
    """Logs one sweep of a study. It is a context, whose end writes the backlog and closes the open runs."""

    def __init__(self, folder: StudyFolder, folds: Sequence[str], warn: Callable[[str], None]) -> None:
        # MLflow is slow to import, so it waits for a sweep. The thread must not import it, since two
        # threads that import at once can see half-made modules.
        from orchestrator.tracking.mirror import Mirror

        check_tracking_uri()
        self._uri, self._warn = tracking_uri(folder.store), warn
        self._warnings: list[str] = []
        self._connect = lambda: Mirror(folder, self._uri, self._warnings.append)
        self._folds, self._has_begun = folds, False
        self._lock = threading.Lock()  # for the backlog, which is the next three
        self._runs: dict[str, Run] = {}  # the latest news of each run, by its path
        self._due: dict[str, float] = {}  # when that news is to be written
        self._results: dict[str, FoldResult] = {}
        self._closing = threading.Event()
        self._ending = "FAILED"  # the status of the folds that are unfinished at the end
        self._deadline = math.inf  # for writing the backlog
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        is_interrupted = kind is not None and not issubclass(kind, Exception)
        if is_interrupted:
            self._ending, self._deadline = "KILLED", time.monotonic() + SECONDS_TO_FLUSH
        self._closing.set()
        self._thread.join(SECONDS_TO_FLUSH + SECONDS_TO_CLOSE if is_interrupted else None)
        for warning in self._warnings:
            self._warn(warning)

    def log(self, run: Run) -> None:
        """A trial or a seed that has started, reported or ended."""
        now = time.monotonic()
        with self._lock:
            if run.state == "running":
                curves = {stage: list(curve) for stage, curve in run.curves.items()}  # they are still growing
                run = run.model_copy(update={"curves": curves})
                self._due.setdefault(run.path, now + LIVE_DELAY_SECONDS)
            else:
                self._due[run.path] = now
            self._runs[run.path] = run

    def finish_fold(self, fold: str, result: FoldResult) -> None:
        with self._lock:
            self._results[fold] = result

    @without_waiting()
    def _work(self) -> None:
        if is_logged_by_ui_alone(is_on_compute_node()):
            return
        mirror = None
        while True:
            is_last_try = self._closing.is_set()
            try:
                with _one_writer:
                    mirror = mirror or self._connect()
                    self._begin(mirror)
                self._write_backlog(mirror)
                if is_last_try:
                    with _one_writer:
                        mirror.close_open_runs(self._ending)
                pause = SECONDS_BETWEEN_WRITES
            except Exception as error:
                mirror = None  # a write may have arrived unanswered, so look again at what is there
                pause = RETRY_SECONDS
                if is_last_try:
                    self._warnings.append(describe_failure(self._uri, error))
            if is_last_try:
                return
            self._closing.wait(pause)

    def _begin(self, mirror: "Mirror") -> None:
        """Once: close what a killed sweep left open, and show this sweep's folds as running."""
        if not self._has_begun:
            mirror.close_open_runs()
            for fold in self._folds:
                mirror.start_fold(fold)
            self._has_begun = True

    def _write_backlog(self, mirror: "Mirror") -> None:
        """Nothing leaves the backlog until it is written. A fold's result follows all its runs."""
        with self._lock:
            now, results = time.monotonic(), dict(self._results)
            paths = [path for path, due in self._due.items() if due <= now]
        for path in paths:
            if time.monotonic() > self._deadline:
                return
            run = self._runs[path]
            with _one_writer:
                mirror.log([run])
            with self._lock:
                if self._runs[path] is run:
                    del self._runs[path], self._due[path]
                elif self._runs[path].state == "running":
                    self._due[path] = time.monotonic() + LIVE_DELAY_SECONDS
        for fold, result in results.items():
            if time.monotonic() > self._deadline:
                return
            with _one_writer:
                mirror.log_result(fold, result)
            with self._lock:
                del self._results[fold]
