"""A workspace's studies, with their state, best score and disk use."""

import statistics
from collections import Counter
from dataclasses import dataclass

from orchestrator.core.artifacts import tuned_features_key
from orchestrator.core.records import Run
from orchestrator.core.store import Store, slug
from orchestrator.reports.snapshot import StoredStudy
from orchestrator.reports.studies import all_studies
from orchestrator.reports.versions import precedence


@dataclass(frozen=True)
class StudySummary:
    study: str
    version: str
    data: str
    differs: list[str]  # what sets it apart from the study's headline and from data of the same name
    state: str
    folds_done: int
    folds_begun: int
    trials: int  # that train, on record in all folds
    failed_trials: int  # among those
    threshold_trials: int
    seeds: int  # behind `test`
    objective: str
    validation: float | None  # the mean over folds of the chosen trial's score, or of the best so far
    test: float | None  # the mean over seeds and folds, once every fold that was begun has a result
    bytes: int  # of its records and its stages' results, some of which other studies may share


@dataclass(frozen=True)
class Inventory:
    studies: list[StudySummary]
    folders: dict[str, int]  # bytes by top-level folder


def _validation(study: StoredStudy, runs: list[Run]) -> float | None:
    best: dict[str, float] = {}
    for run in runs:
        if run.kind == "trial" and run.state == "complete":
            best[run.fold] = max(best.get(run.fold, 0.0), run.metrics[study.objective])
    best |= {fold: result.val[study.objective] for fold, result in study.results.items() if result.val}
    return statistics.fmean(best.values()) if best else None


def _entry(study: StoredStudy, artifact_sizes: Counter[str]) -> StudySummary:
    folder, runs = study.folder, study.folder.runs()
    keys = {key for run in runs for key in run.artifacts.values()}
    keys |= {tuned_features_key(key) for key in keys}
    seeds = study.seed_means(list(study.facts), study.objective)
    trials = [run for run in runs if run.kind == "trial"]
    training = [run for run in trials if study.header["threshold"] not in run.params]
    return StudySummary(
        study=study.name,
        version=folder.version,
        data=study.dataset,
        differs=study.distinctions,
        state=study.state,
        folds_done=len(study.results),
        folds_begun=len(study.facts),
        trials=len(training),
        failed_trials=sum(run.state == "failed" for run in training),
        threshold_trials=len(trials) - len(training),
        seeds=len(seeds),
        objective=study.objective,
        validation=_validation(study, runs),
        test=statistics.fmean(seeds) if seeds else None,
        bytes=sum(folder.store.files(folder.path).values()) + sum(artifact_sizes[key] for key in keys),
    )


def _sizes(store: Store, folder: str) -> Counter[str]:
    """Bytes below each entry of the folder."""
    sizes: Counter[str] = Counter()
    for name, size in store.files(folder, hidden=True).items():
        sizes[name.split("/")[0]] += size
    return sizes


def take_inventory(store: Store) -> Inventory:
    studies = sorted(
        all_studies(store), key=lambda study: (slug(study.name), study.data_title, precedence(study))
    )
    sizes = {folder: _sizes(store, folder) for folder in store.folders("")}
    entries = [_entry(study, sizes.get("artifacts", Counter())) for study in studies]
    return Inventory(entries, {folder: each.total() for folder, each in sizes.items()})
