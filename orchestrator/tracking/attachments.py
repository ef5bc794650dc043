"""The files on a finished fold's runs: its report, its settings and each seed's model."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from orchestrator.core.hashing import digest
from orchestrator.core.records import FoldResult, Replay, ReplayFold, StudyFolder
from orchestrator.core.store import Store

SETTINGS = "settings.json"


def attach(client: Any, folder: StudyFolder, fold: str, result: FoldResult, runs: Sequence[Any]) -> None:
    """`runs` are the fold's parent and final runs. A tag says what each has, so nothing is sent twice."""
    contents = digest([model.split("?")[0].rpartition("/")[2] for model in result.models])
    runs = [run for run in runs if run.data.tags.get("attached") != contents]
    if not runs:
        return
    models = {run.path: run.model for run in folder.runs(fold, result.series)}
    with tempfile.TemporaryDirectory() as shared:
        write_files(folder, fold, result, Path(shared))
        for run in runs:
            client.log_artifacts(run.info.run_id, shared)
            if model := models.get(run.data.tags["record"]):
                _attach_model(client, run, folder.store, model)
            client.set_tag(run.info.run_id, "attached", contents)


def write_files(folder: StudyFolder, fold: str, result: FoldResult, out: Path) -> None:
    from orchestrator.reports.build import write_fold_report  # matplotlib, which a cached run never needs

    write_fold_report(folder, fold, out)
    folds = {fold: ReplayFold(params=result.params, seeds=result.seeds)}
    replay = Replay(study=folder.name, origin=folder.fold(fold)["origin"], folds=folds)
    (out / SETTINGS).write_text(replay.model_dump_json(indent=1), encoding="utf-8")


def _attach_model(client: Any, run: Any, store: Store, model: str) -> None:
    home, uri = store.local_folder, run.info.artifact_uri
    for name, size in store.files(model).items():
        file = store.local_path(f"{model}/{name}", size)
        if uri.startswith(prefix := f"{home.as_uri()}/"):  # beside the model, a link saves the room
            Store(home).copy(f"{model}/{name}", f"{unquote(uri.removeprefix(prefix))}/model/{name}")
        else:
            client.log_artifact(run.info.run_id, str(file), "model")
