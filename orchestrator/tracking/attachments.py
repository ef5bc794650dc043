"""The files on a finished fold's runs: its report, its settings and each seed's model."""

import filecmp
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from orchestrator.core.artifacts import MODEL_BACKBONE
from orchestrator.core.hashing import digest
from orchestrator.core.records import FoldResult, Replay, ReplayFold, StudyFolder
from orchestrator.core.store import Store
from orchestrator.tracking.library import get_artifact_repository
from orchestrator.tracking.logged_run import LoggedRun

SETTINGS = "settings.json"


def attach(
    client: Any, folder: StudyFolder, fold: str, result: FoldResult, runs: Sequence[LoggedRun]
) -> None:
    """`runs` are the fold's own and its final runs. A tag says what each has, so nothing is sent twice."""
    # The models are named without their folder or their address's query, which a move changes.
    version = digest([model.split("?")[0].rpartition("/")[2] for model in result.models])
    lacking = [run for run in runs if run.tags.get("attached") != version]
    models = {run.path: run.model for run in folder.runs(fold, result.series)}
    fine_tuned = folder.read("study").get("fine_tuned", True)
    for run in runs:
        if model := models.get(run.tags["record"]):
            _attach_model(client, run, folder.store, model, sent=run not in lacking, fine_tuned=fine_tuned)
    if not lacking:
        return
    with tempfile.TemporaryDirectory() as shared:
        write_files(folder, fold, result, Path(shared))
        for run in lacking:
            _files_of(client, run).log_artifacts(shared)
            run.set_tags({"attached": version})


def write_files(folder: StudyFolder, fold: str, result: FoldResult, out: Path) -> None:
    from orchestrator.reports.build import write_fold_report  # matplotlib, which a cached run never needs

    write_fold_report(folder, fold, out)
    folds = {fold: ReplayFold(params=result.params, seeds=result.seeds)}
    replay = Replay(study=folder.name, origin=folder.fold(fold)["origin"], folds=folds)
    (out / SETTINGS).write_text(replay.model_dump_json(indent=1), encoding="utf-8")


def _files_of(client: Any, run: LoggedRun) -> Any:
    """Where the run's files are now. The client's own calls keep the old place after a move."""
    return get_artifact_repository(run.artifact_uri, tracking_uri=client.tracking_uri)


def _attach_model(
    client: Any, run: LoggedRun, store: Store, model: str, *, sent: bool, fine_tuned: bool
) -> None:
    """Upload the model, or link its files if the run's are in the workspace. Stale links are renewed.

    A pretrained backbone gets no link, which a copy of the workspace would turn into one more file. MLflow
    refuses symbolic links, so a model that is loaded from there reads the pretrained weights anew.
    """
    home, uri = store.local_folder, run.artifact_uri
    beside = uri.startswith(prefix := f"{home.as_uri()}/")
    if sent and not (beside and store.is_local):
        return
    for name, size in store.files(model).items():
        file = store.local_path(f"{model}/{name}", size)
        if not beside:
            _files_of(client, run).log_artifact(str(file), "model")
            continue
        if name == MODEL_BACKBONE and not fine_tuned:
            continue
        link = f"{unquote(uri.removeprefix(prefix))}/model/{name}"
        if not ((home / link).exists() and filecmp.cmp(file, home / link)):
            Store(home).copy(f"{model}/{name}", link)
