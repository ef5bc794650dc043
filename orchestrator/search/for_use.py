"""A model for use: the winning settings, trained on every labelled sample. Nothing is left to test it on."""

from dataclasses import replace

from orchestrator.core.errors import SweepFailed
from orchestrator.core.hashing import digest
from orchestrator.core.records import MODEL_FOR_USE, TRAINING_FOR_USE
from orchestrator.core.standing import standing_results
from orchestrator.search.export import forget_damaged_sources, has_model, save_model
from orchestrator.search.scoring import Scoring
from orchestrator.search.waiting import Waiting


def train_for_use(scoring: Scoring) -> Waiting[str]:
    """The model's address. The settings are those of the fold's largest search."""
    study, store = scoring.study, scoring.study.store
    params = standing_results(study.folder, scoring.fold.name)[0].params
    job = replace(study.job_for_use(params), title=f"{study.title} on all the data", params=params)
    stored = study.folder.read(MODEL_FOR_USE)
    folder = stored["model"] if stored and (stored["key"], stored["params"]) == (job.key, params) else None
    if folder and has_model(store, folder):
        return store.describe(folder)
    if folder:
        forget_damaged_sources(store, job)
    study.folder.write(TRAINING_FOR_USE, {"key": job.key})  # so that cleaning spares its checkpoints
    scoring.scheduler.restore_backbone(job)
    while (result := scoring.scheduler.result(job)) is None:
        yield
    if result.state != "complete":
        raise SweepFailed(f"Training {study.title} on all the data failed:\n{result.error}")
    run = scoring.begin(digest(params), "final", 0, params, study.settings(params))
    run.fold, run.threshold = "all", scoring.threshold_in(params)
    folder = save_model(study, study.everything, job, run, in_place_of=folder, is_for_use=True)
    study.folder.write(MODEL_FOR_USE, {"model": folder, "key": job.key, "params": params})
    store.delete(f"{study.folder.path}/{TRAINING_FOR_USE}.json")
    return store.describe(folder)
