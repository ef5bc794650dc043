"""The workspace's own MLflow database."""

import sqlite3
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

from orchestrator.tracking.entries import Entry
from orchestrator.tracking.library import MlflowClient, append_to_uri_path, tables
from orchestrator.tracking.tracker import ARTIFACTS, sqlite_uri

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
    """This reads the whole file, so the answer is kept until the time when it was `changed` is another."""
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
    """Under another name, since MLflow cannot open a database whose migration was cut short."""
    for stale in file.parent.glob(f".{file.name}.*"):
        stale.unlink()
    partial = file.with_name(f".{file.name}.{uuid.uuid4().hex[:8]}")
    MlflowClient(sqlite_uri(partial)).search_experiments()
    partial.replace(file)


def insert_runs(client: Any, experiment_id: str, entries: Sequence[Entry]) -> None:
    """New runs in one transaction, on MLflow's own table definitions. Its client takes eight for each."""
    experiment = client.get_experiment(experiment_id)
    if experiment.lifecycle_stage != "active":  # as the client would; the retry restores it
        raise RuntimeError(f"The experiment {experiment.name} was deleted.")
    runs, tags, params, metrics, latest = [], [], [], [], []
    for entry in entries:
        run_id = uuid.uuid4().hex
        runs.append(
            {
                "run_uuid": run_id,
                "experiment_id": int(experiment_id),
                "name": entry.name,
                "status": entry.status,
                "start_time": entry.started,
                "end_time": entry.ended,
                "artifact_uri": append_to_uri_path(experiment.artifact_location, run_id, "artifacts"),
                "user_id": "unknown",
                "source_type": "UNKNOWN",
                **dict.fromkeys(["source_name", "source_version", "entry_point_name"], ""),
            }
        )
        tags += _pairs(run_id, {**entry.tags, "mlflow.runName": entry.name})
        params += _pairs(run_id, entry.params)
        for key, values in entry.metrics.items():
            metrics += [
                {"run_uuid": run_id, "key": key, "value": value, "step": step, "timestamp": entry.ended}
                for step, value in sorted(values.items())
            ]
            latest.append(metrics[-1])
    kinds = tables.SqlRun, tables.SqlTag, tables.SqlParam, tables.SqlMetric, tables.SqlLatestMetric
    with client._tracking_client.store.ManagedSessionMaker(read_only=False) as session:
        for kind, rows in zip(kinds, (runs, tags, params, metrics, latest), strict=True):
            if rows:
                session.execute(kind.__table__.insert(), rows)


def _pairs(run_id: str, values: dict[str, str]) -> list[dict[str, str]]:
    return [{"run_uuid": run_id, "key": key, "value": value} for key, value in values.items()]
