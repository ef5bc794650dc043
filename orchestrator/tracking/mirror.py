"""One study's records as MLflow runs. Writing a record again changes nothing, so any write can be retried."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from filelock import FileLock

from orchestrator.core.provenance import software
from orchestrator.core.records import FoldResult, Run, StudyFolder
from orchestrator.tracking.attachments import attach
from orchestrator.tracking.database import insert_runs, ready_database
from orchestrator.tracking.entries import Entry, as_tags, entry_of, milliseconds
from orchestrator.tracking.library import Metric, MlflowClient, Param, RunTag, ViewType
from orchestrator.tracking.ownership import OWNER, own_runs, workspace_id
from orchestrator.tracking.tracker import ARTIFACTS, DATABASE, sqlite_uri

TRAINING_EXPERIMENT = {"mlflow.experimentKind": "custom_model_development"}  # or the UI guesses


class Mirror:
    def __init__(self, folder: StudyFolder, uri: str, warn: Callable[[str], None]) -> None:
        self._folder, self._header = folder, folder.read("study")
        home = folder.store.local_folder
        self._is_own_database = uri == sqlite_uri(home / DATABASE)
        # Processes that open a new database together crash in its migration.
        with FileLock(home / ".mlflow.lock"):
            if self._is_own_database:
                ready_database(home / DATABASE, warn)
            self._owner = {} if self._is_own_database else {OWNER: workspace_id(folder.store)}
            self._client = MlflowClient(uri)
            self._experiment = self._open_experiment(_artifacts_beside(uri))
        ours = own_runs(self._client, folder, self._owner.get(OWNER), list(self._existing()))
        self._runs = {run.data.tags["record"]: run for run in ours if "record" in run.data.tags}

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

    def _run(self, name: str, started: int, tags: dict[str, str]) -> Any:
        if (record := tags["record"]) not in self._runs:
            self._runs[record] = self._client.create_run(self._experiment, started, tags, name)
        return self._runs[record]

    def _fold_tags(self, fold: str) -> dict[str, str]:
        facts = self._folder.fold(fold)
        choice = {key: facts[key] for key in ("selection", "validation_domain")}
        return as_tags(
            {**self._header["tags"], "study.version": self._folder.version, "fold": fold, **choice}
        )

    def _parent(self, fold: str) -> Any:
        if (record := f"fold:{fold}") in self._runs:
            return self._runs[record]
        tags = {**self._fold_tags(fold), **as_tags({"record": record, "kind": "fold", **software()})}
        return self._run(f"{self._folder.name} {fold}", milliseconds(time.time()), tags | self._owner)

    def set_fold_status(self, fold: str, status: str) -> None:
        parent = self._parent(fold).info
        if parent.lifecycle_stage == "deleted":
            return
        if status == "RUNNING":
            self._client.update_run(parent.run_id, status)
        else:
            self._client.set_terminated(parent.run_id, status)

    def log(self, runs: Sequence[Run]) -> None:
        runs = [run for run in runs if self._lacks(run)]
        inherited = {
            fold: {**self._fold_tags(fold), "mlflow.parentRunId": self._parent(fold).info.run_id}
            for fold in dict.fromkeys(run.fold for run in runs)
        }
        new_trials = []
        for run in runs:
            entry = entry_of(run, self._header, inherited[run.fold])
            if self._is_own_database and run.kind == "trial" and run.path not in self._runs:
                new_trials.append(entry)
            else:
                self._send(entry)
        if new_trials:
            insert_runs(self._client, self._experiment, new_trials)

    def _lacks(self, run: Run) -> bool:
        known = self._runs.get(run.path)
        return not known or (
            known.info.end_time != milliseconds(run.ended) and known.info.lifecycle_stage != "deleted"
        )

    def _send(self, entry: Entry) -> None:
        """The end time comes last, and marks the run as whole."""
        run = self._run(entry.name, entry.started, entry.tags)
        if run.info.end_time is not None:
            # It has run again, after a failure or damage. Params cannot change, so it gets a new run.
            self._client.delete_tag(run.info.run_id, "record")
            self._client.delete_run(run.info.run_id)
            del self._runs[entry.tags["record"]]
            run = self._run(entry.name, entry.started, entry.tags)
        metrics = [
            Metric(key, value, entry.ended, step)
            for key, values in entry.metrics.items()
            for step, value in values.items()
        ]
        params = [Param(*param) for param in entry.params.items()]
        self._client.log_batch(run.info.run_id, metrics, params)
        self._client.set_terminated(run.info.run_id, entry.status, entry.ended)

    def finish_fold(self, fold: str, result: FoldResult) -> None:
        """Chosen settings are tags, since params cannot change and a larger budget may choose others."""
        parent = self._parent(fold)
        if parent.info.lifecycle_stage == "deleted":
            return
        scores = {f"val/{key}": value for key, value in result.val.items()}
        scores |= {f"test/{key}": value for key, value in result.test.items()}
        scores |= {f"test/{key}_ci95": value for key, value in result.interval.items() if value is not None}
        stamp = milliseconds(time.time())
        scores["seeds"] = len(result.seeds)
        metrics = [Metric(key, v, stamp, 0) for key, v in scores.items() if parent.data.metrics.get(key) != v]
        chosen = as_tags(
            {"series": result.series, **{f"chosen.{key}": v for key, v in result.params.items()}}
        )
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


def _artifacts_beside(uri: str) -> str | None:
    """The files of a SQLite database's runs go beside it. Any other store has a place of its own for them."""
    if not uri.startswith("sqlite:///"):
        return None
    return Path(unquote(uri.removeprefix("sqlite:///"))).absolute().with_name(ARTIFACTS).as_uri()
