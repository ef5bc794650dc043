"""Logging to MLflow in the background, so that a slow or absent server never holds a sweep up."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import quote

from orchestrator.core.errors import UserError
from orchestrator.core.records import FoldResult, Run, StudyFolder
from orchestrator.core.store import Store, redact

if TYPE_CHECKING:
    from orchestrator.tracking.mirror import Mirror

DATABASE, ARTIFACTS = "mlflow.db", "mlflow-artifacts"
USUAL_SCHEMES = ("http", "https", "file", "sqlite", "postgresql", "mysql", "mssql")
RETRY_SECONDS = 5.0
SECONDS_BETWEEN_WRITES, RUNS_A_WRITE = 0.1, 500
SECONDS_TO_STOP = 5.0  # after an interrupt; what is left is logged by the next run
_one_writer = threading.Lock()  # among the studies of one job: SQLite and matplotlib both want that


def sqlite_uri(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"


def tracking_uri(store: Store) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(store.local_folder / DATABASE)


def check_tracking_uri() -> None:
    """A server that is down may come back, but an address of no kind that MLflow knows can never work."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    scheme, colon, _ = uri.partition(":")
    if not colon or scheme.split("+")[0].lower() in USUAL_SCHEMES:
        return
    from orchestrator.tracking.library import MlflowClient

    try:
        MlflowClient(uri)  # a plug-in may know it
    except Exception as error:
        raise UserError(
            f"MLflow cannot use MLFLOW_TRACKING_URI={redact(uri)} ({type(error).__name__}). Give an address "
            "like http://host:5000 or sqlite:///mlflow.db, or unset it to log into the workspace."
        ) from None


class Tracker:
    """A context whose end marks unfinished folds as killed or failed, and waits for the queue."""

    def __init__(
        self, folder: StudyFolder, folds: Sequence[str], warn: Callable[[str], None], ending: str = "FAILED"
    ) -> None:
        # On this thread, since two threads that import at once can see half-made modules.
        from orchestrator.tracking.mirror import Mirror

        check_tracking_uri()
        self._uri, self._warn = tracking_uri(folder.store), warn
        self._notices: list[str] = []
        self._connect = lambda: Mirror(folder, self._uri, self._notices.append)
        self._unfinished, self._ending = list(folds), ending
        self._queue: deque[Run | Callable[[Mirror], None]] = deque()
        self._wake, self._closing = threading.Event(), threading.Event()
        self._error: str | None = None
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        self._set_status("RUNNING")
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        interrupted = kind is not None and not issubclass(kind, Exception)
        self._set_status("KILLED" if interrupted else self._ending)
        self._closing.set()
        self._wake.set()
        self._thread.join(SECONDS_TO_STOP if interrupted else None)
        for notice in self._notices:
            self._warn(notice)
        if self._queue and self._error:
            self._warn(
                f"MLflow at {redact(self._uri)} is behind ({self._error}). Everything is in the workspace: "
                "run the same command again to log the rest."
            )

    def log(self, run: Run) -> None:
        self._put(run)

    def finish_fold(self, fold: str, result: FoldResult) -> None:
        self._unfinished.remove(fold)
        self._put(lambda mirror: mirror.finish_fold(fold, result))

    def _set_status(self, status: str) -> None:
        for fold in self._unfinished:
            self._put(lambda mirror, fold=fold: mirror.set_fold_status(fold, status))  # type: ignore[misc]

    def _put(self, write: Run | Callable[["Mirror"], None]) -> None:
        self._queue.append(write)
        self._wake.set()

    def _work(self) -> None:
        mirror = None
        while True:
            self._wake.wait()
            self._wake.clear()
            last_try = self._closing.is_set()
            try:
                while self._queue:
                    with _one_writer:
                        mirror = mirror or self._connect()
                        self._write_next(mirror)
                self._closing.wait(SECONDS_BETWEEN_WRITES)
            except Exception as error:
                mirror = None  # a write may have arrived unanswered, so look again at what is there
                self._error = redact(" ".join(str(error).split()))[:300]
                self._closing.wait(RETRY_SECONDS)
                self._wake.set()
            if last_try:
                return

    def _write_next(self, mirror: "Mirror") -> None:
        """Runs that wait together are written together. Nothing leaves the queue until it is written."""
        if not isinstance(write := self._queue[0], Run):
            write(mirror)
            self._queue.popleft()
            return
        runs = []
        for place in range(min(len(self._queue), RUNS_A_WRITE)):  # by index, since the sweep still appends
            if not isinstance(run := self._queue[place], Run):
                break
            runs.append(run)
        mirror.log(runs)
        for _ in runs:
            self._queue.popleft()
