"""The files on a finished fold's runs: its report, its settings and each seed's model."""

import filecmp
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from orchestrator.core.hashing import digest
from orchestrator.core.records import FoldResult, Replay, ReplayFold, StudyFolder
from orchestrator.core.store import Store
from orchestrator.tracking.library import get_artifact_repository

SETTINGS = "settings.json"


def attach(client: Any, folder: StudyFolder, fold: str, result: FoldResult, runs: Sequence[Any]) -> None:
    """`runs` are the fold's parent and final runs. A tag says what each has, so nothing is sent twice."""
    contents = digest([model.split("?")[0].rpartition("/")[2] for model in result.models])
    models = {run.path: run.model for run in folder.runs(fold, result.series)}
    for run in runs:
        if model := models.get(run.data.tags["record"]):
            _attach_model(client, run, folder.store, model, sent=run.data.tags.get("attached") == contents)
    runs = [run for run in runs if run.data.tags.get("attached") != contents]
    if not runs:
        return
    with tempfile.TemporaryDirectory() as shared:
        write_files(folder, fold, result, Path(shared))
        for run in runs:
            _files_of(client, run).log_artifacts(shared)
            client.set_tag(run.info.run_id, "attached", contents)


def write_files(folder: StudyFolder, fold: str, result: FoldResult, out: Path) -> None:
    from orchestrator.reports.build import write_fold_report  # matplotlib, which a cached run never needs

    write_fold_report(folder, fold, out)
    folds = {fold: ReplayFold(params=result.params, seeds=result.seeds)}
    replay = Replay(study=folder.name, origin=folder.fold(fold)["origin"], folds=folds)
    (out / SETTINGS).write_text(replay.model_dump_json(indent=1), encoding="utf-8")


def _files_of(client: Any, run: Any) -> Any:
    """The client's own calls remember a run's place for the life of the process, even after a move."""
    return get_artifact_repository(run.info.artifact_uri, tracking_uri=client.tracking_uri)


def _attach_model(client: Any, run: Any, store: Store, model: str, *, sent: bool) -> None:
    """Beside the model, links save the room. They are made anew for a model that has been mended."""
    home, uri = store.local_folder, run.info.artifact_uri
    beside = uri.startswith(prefix := f"{home.as_uri()}/")
    if sent and not (beside and store.is_local):
        return
    for name, size in store.files(model).items():
        file = store.local_path(f"{model}/{name}", size)
        if not beside:
            _files_of(client, run).log_artifact(str(file), "model")
            continue
        link = f"{unquote(uri.removeprefix(prefix))}/model/{name}"
        if not ((home / link).exists() and filecmp.cmp(file, home / link)):
            Store(home).copy(f"{model}/{name}", link)
