"""One study's records as MLflow runs. Writing a record again changes nothing, so any write can be retried."""

import os
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from orchestrator.core.provenance import software
from orchestrator.core.records import FoldResult, Run, StudyFolder
from orchestrator.tracking.attachments import attach
from orchestrator.tracking.tracker import DATABASE, sqlite_uri

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")  # we report failures, without credentials
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
# We retry in the background; MLflow's own retries would take minutes to admit that a server is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType

STATUS = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
MAX_TAG_LENGTH = 5000
TRAINING_EXPERIMENT = {"mlflow.experimentKind": "custom_model_development"}  # or the UI guesses


def _key(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)


def _tags(tags: Mapping[str, object]) -> dict[str, str]:
    return {_key(key): str(value)[-MAX_TAG_LENGTH:] for key, value in tags.items() if value is not None}


def _create_database(file: Path) -> None:
    """Under another name, since MLflow cannot open a database whose migration was cut short."""
    for stale in file.parent.glob(f".{file.name}.*"):
        stale.unlink()
    partial = file.with_name(f".{file.name}.{uuid.uuid4().hex[:8]}")
    MlflowClient(sqlite_uri(partial)).search_experiments()
    partial.replace(file)


class Mirror:
    def __init__(self, folder: StudyFolder, uri: str) -> None:
        self._folder, self._header = folder, folder.read("study")
        home = folder.store.local_folder
        # Processes that open a new database together crash in its migration.
        with FileLock(home / ".mlflow.lock"):
            if uri == sqlite_uri(database := home / DATABASE) and not database.exists():
                _create_database(database)
            self._client = MlflowClient(uri)
            served = uri.startswith(("http", "databricks"))
            self._experiment = self._open_experiment(None if served else (home / "mlflow-artifacts").as_uri())
        self._runs = {run.data.tags["record"]: run for run in self._existing()}

    def _open_experiment(self, artifacts: str | None) -> str:
        name = self._folder.name
        experiment = self._client.get_experiment_by_name(name)
        if experiment is None:
            return self._client.create_experiment(name, artifacts, TRAINING_EXPERIMENT)
        if experiment.lifecycle_stage == "deleted":  # its name cannot be used again
            self._client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def _existing(self) -> Iterator[Any]:
        """Deleted runs too: a user who deletes one does not want it back."""
        query, token = f"tags.`study.version` = '{self._folder.version}'", None
        while True:
            page = self._client.search_runs([self._experiment], query, ViewType.ALL, 1000, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _run(self, record: str, name: str, started: float, tags: Mapping[str, object]) -> Any:
        if record not in self._runs:
            common = {**self._header["tags"], "study.version": self._folder.version, "record": record}
            self._runs[record] = self._client.create_run(
                self._experiment, int(started * 1000), _tags({**common, **tags}), name
            )
        return self._runs[record]

    def _fold_tags(self, fold: str) -> dict[str, object]:
        facts = self._folder.fold(fold)
        return {
            "fold": fold,
            "selection": facts["selection"],
            "validation_domain": facts["validation_domain"],
        }

    def _parent(self, fold: str) -> Any:
        if (record := f"fold:{fold}") in self._runs:
            return self._runs[record]
        tags = {"kind": "fold", **self._fold_tags(fold), **software()}
        return self._run(record, f"{self._folder.name} {fold}", time.time(), tags)

    def set_fold_status(self, fold: str, status: str) -> None:
        parent = self._parent(fold).info
        if parent.lifecycle_stage == "deleted":
            return
        if status == "RUNNING":
            self._client.update_run(parent.run_id, status)
        else:
            self._client.set_terminated(parent.run_id, status)

    def log(self, run: Run) -> None:
        known = self._runs.get(run.path)
        if known and (
            known.info.end_time == int(run.ended * 1000) or known.info.lifecycle_stage == "deleted"
        ):
            return
        tags = {"kind": run.kind, "round": run.round, "series": run.series, **run.provenance}
        tags["mlflow.parentRunId"] = self._parent(run.fold).info.run_id
        name = (
            f"{run.fold} seed {run.number}" if run.kind == "final" else f"{run.fold} {run.round} {run.number}"
        )
        run_id = self._run(run.path, name, run.started, {**tags, **self._fold_tags(run.fold)}).info.run_id
        stamp, side = int(run.ended * 1000), "test" if run.kind == "final" else "val"
        scores = {f"{side}/{key}": value for key, value in run.metrics.items()}
        metrics = [Metric(key, value, stamp, 0) for key, value in scores.items()]
        metrics += [
            Metric(_key(f"{stage}/{key}"), value, stamp, int(entry["step"]))
            for stage, curve in run.curves.items()
            for entry in curve
            for key, value in entry.items()
            if key != "step"
        ]
        params = [Param(_key(key), str(value)) for key, value in self._params(run).items()]
        state = {
            "state": run.state,
            "error": run.error or ("" if known and "error" in known.data.tags else None),
        }
        self._client.log_batch(run_id, metrics, params, [RunTag(*tag) for tag in _tags(state).items()])
        self._client.set_terminated(run_id, STATUS[run.state], stamp)

    def _params(self, run: Run) -> dict[str, Any]:
        """Every field as stage.field, and the searched ones and the papers' symbols also by their own name.

        Where two stages have a field of one name, the later stage that ran gives it.
        """
        searched = self._header["searched"]
        ran = {*run.artifacts, *(path.split(".")[0] for path in run.params)}
        settings, threshold = {**run.settings}, self._header["threshold"]
        if threshold and run.threshold is not None:
            settings[threshold] = run.threshold  # for a training trial, the one that it was ranked at
            ran.add(threshold.split(".")[0])
        short = {}
        for path, value in settings.items():
            stage, field = path.split(".")
            if stage in ran and value is not None and (path in searched or not field.isascii()):
                short[field] = value
        return {**settings, **short, "seed" if run.kind == "final" else "trial": run.number}

    def finish_fold(self, fold: str, result: FoldResult) -> None:
        """Chosen settings are tags, since params cannot change and a larger budget may choose others."""
        parent = self._parent(fold)
        if parent.info.lifecycle_stage == "deleted":
            return
        scores = {f"val/{key}": value for key, value in result.val.items()}
        scores |= {f"test/{key}": value for key, value in result.test.items()}
        scores |= {f"test/{key}_ci95": value for key, value in result.interval.items() if value is not None}
        stamp = int(time.time() * 1000)
        scores["seeds"] = len(result.seeds)
        metrics = [Metric(key, v, stamp, 0) for key, v in scores.items() if parent.data.metrics.get(key) != v]
        chosen = _tags({"series": result.series, **{f"chosen.{key}": v for key, v in result.params.items()}})
        self._client.log_batch(parent.info.run_id, metrics, tags=[RunTag(*tag) for tag in chosen.items()])
        current = [parent]
        for run in self._runs.values():
            tags = run.data.tags
            if (tags["kind"], tags["fold"]) == ("final", fold) and run.info.lifecycle_stage != "deleted":
                superseded = str(tags["series"] != result.series).lower()
                if tags.get("superseded") != superseded:
                    self._client.set_tag(run.info.run_id, "superseded", superseded)
                current += [run] * (tags["series"] == result.series)
        self.set_fold_status(fold, "FINISHED")
        attach(self._client, self._folder, fold, result, current)
