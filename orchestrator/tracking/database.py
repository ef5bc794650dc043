"""The workspace's own MLflow database."""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.tracking.entries import Entry
from orchestrator.tracking.library import MlflowClient, append_to_uri_path, tables
from orchestrator.tracking.tracker import sqlite_uri


def create_database(file: Path) -> None:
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
