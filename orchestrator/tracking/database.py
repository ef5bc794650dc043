"""The workspace's own MLflow database."""

import sqlite3
import uuid
from collections.abc import Callable
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from orchestrator.tracking.address import ARTIFACTS, sqlite_uri
from orchestrator.tracking.library import MlflowClient

SECONDS_TO_WAIT = 30.0  # for another process's write


def ready_database(file: Path, warn: Callable[[str], None]) -> None:
    """Make the database if it is missing or damaged, and let its runs follow a workspace that has moved."""
    if file.exists() and not _is_sound(file, file.stat().st_ctime_ns):
        # It may hold notes that were typed into the UI, which the workspace cannot give back.
        kept = file.with_name(f"{file.name}.damaged-{uuid.uuid4().hex[:6]}")
        for suffix in ("", "-journal", "-wal", "-shm"):
            if (part := Path(f"{file}{suffix}")).exists():
                part.rename(f"{kept}{suffix}")
        warn(f"{file} was damaged, and is rebuilt from the workspace. The old file is now {kept.name}.")
    if file.exists():
        follow_move(file)
    else:
        _create(file)


@lru_cache(1)
def _is_sound(file: Path, changed: int) -> bool:
    """SQLite's own check. It reads the whole file, so the answer is cached by the time of its last change."""
    try:
        with closing(sqlite3.connect(file, SECONDS_TO_WAIT)) as database:
            has_runs = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchone()
            return bool(has_runs) and database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
    except sqlite3.OperationalError:  # locked or unreadable, which is no damage
        raise
    except sqlite3.DatabaseError:
        return False


def follow_move(file: Path) -> None:
    """MLflow stores where each run's files are as an absolute address, and has no call that changes one."""
    here = file.with_name(ARTIFACTS).as_uri()
    with closing(sqlite3.connect(file, SECONDS_TO_WAIT)) as database, database:
        places = database.execute("SELECT experiment_id, artifact_location FROM experiments").fetchall()
        for experiment, there in places:
            if there == here or not there.startswith("file:") or not there.endswith(f"/{ARTIFACTS}"):
                continue
            names = {"experiment": experiment, "here": here, "there": there}
            for table, column in [("experiments", "artifact_location"), ("runs", "artifact_uri")]:
                database.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, length(:there) + 1) "
                    f"WHERE experiment_id = :experiment AND instr({column}, :there) = 1",
                    names,
                )


def _create(file: Path) -> None:
    """The database is made under another name first: MLflow cannot open one that was left half made."""
    for stale in file.parent.glob(f".{file.name}.*"):
        stale.unlink()
    partial = file.with_name(f".{file.name}.{uuid.uuid4().hex[:8]}")
    MlflowClient(sqlite_uri(partial)).search_experiments()
    partial.replace(file)
