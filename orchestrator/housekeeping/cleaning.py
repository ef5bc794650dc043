"""Finding and freeing what no study, report or saved model needs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePosixPath

from orchestrator.core.artifacts import (
    BACKBONE_WEIGHTS,
    WEIGHTS,
    drop_files,
    find_artifact,
    read_artifact,
    read_manifests,
    tuned_features_key,
)
from orchestrator.core.errors import UserError
from orchestrator.core.lease import Lease
from orchestrator.core.records import TRAINING_FOR_USE, winner
from orchestrator.core.store import Store
from orchestrator.housekeeping.ownership import (
    ArtifactFile,
    artifact_files,
    checkpoint_files,
    progress_record,
)
from orchestrator.reports.snapshot import StoredStudy
from orchestrator.reports.studies import all_studies

CHECKPOINTS = "stale checkpoints"
ORPHANS = "orphaned attempts"
LOSING_WEIGHTS = "weights of losing trials"
LOSING_FEATURES = "features of losing backbones"


@dataclass(frozen=True)
class Leftover:
    kind: str
    name: str  # a checkpoint's file, an attempt's folder, or an artifact's key
    bytes: int
    # To delete, in this order. Weights are dropped through their manifest instead.
    files: tuple[str, ...] = ()


def find_leftovers(store: Store) -> list[Leftover]:
    """Work in progress looks like a leftover, so this refuses while any sweep runs."""
    studies = all_studies(store)
    _refuse_if_running(studies)
    return _leftovers(store, studies)


def free(store: Store, approved: Sequence[Leftover]) -> list[Leftover]:
    """Frees and returns those that are still unneeded: a sweep may have run since they were found."""
    studies = all_studies(store)
    with ExitStack() as leases:
        for study in studies:
            leases.enter_context(Lease(study.folder).held())
        current, held = all_studies(store), {study.label for study in studies}
        _refuse_if_running([study for study in current if study.label not in held])
        unneeded = set(_leftovers(store, current))
        freed = [leftover for leftover in approved if leftover in unneeded]
        for leftover in freed:
            _free(store, leftover)
    return freed


def _refuse_if_running(studies: Sequence[StoredStudy]) -> None:
    if running := [study.name for study in studies if study.state == "running"]:
        raise UserError(f"A sweep is running {', '.join(running)}. Clean the workspace once it has ended.")


def _leftovers(store: Store, studies: Sequence[StoredStudy]) -> list[Leftover]:
    files = list(artifact_files(store))
    return [*_checkpoints(store, studies), *_orphans(store, files), *_losers(store, studies, files)]


def _checkpoints(store: Store, studies: Sequence[StoredStudy]) -> Iterator[Leftover]:
    """A checkpoint does not name its study, so any unfinished study may be waiting to resume from it."""
    resumable = any(not study.is_finished or study.folder.read(TRAINING_FOR_USE) for study in studies)
    for file in checkpoint_files(store):
        if file.key is None:
            yield Leftover(CHECKPOINTS, file.path, file.bytes, (file.path,))
            continue
        done = find_artifact(store, file.key, repair=False)
        if not resumable or (done and WEIGHTS in done.files):
            yield Leftover(CHECKPOINTS, file.path, file.bytes, (file.path, progress_record(file.key)))


def _leftover(kind: str, name: str, files: Sequence[ArtifactFile]) -> Leftover:
    manifests_first = sorted(files, key=lambda file: file.attempt is not None)
    return Leftover(
        kind, name, sum(file.bytes for file in files), tuple(file.path for file in manifests_first)
    )


def _orphans(store: Store, files: Sequence[ArtifactFile]) -> Iterator[Leftover]:
    """The files of writers that died before their manifest, or whose manifest another writer replaced."""
    keys = {file.key for file in files if file.attempt is None}
    live = {(key, artifact.attempt) for key in keys for artifact in read_manifests(store, key)}
    attempts: dict[str, list[ArtifactFile]] = {}
    for file in files:
        if file.attempt and (file.key, file.attempt) not in live:
            attempts.setdefault(f"artifacts/{file.key}/{file.attempt}", []).append(file)
    return (_leftover(ORPHANS, folder, own) for folder, own in attempts.items())


def _losing_keys(studies: Sequence[StoredStudy]) -> set[str]:
    """Studies share results, so a key loses only if no winner or final run of any study has it."""
    tried: set[str] = set()
    needed: set[str] = set()
    for study in studies:
        for (fold, _), group in groupby(study.folder.runs(), lambda run: (run.fold, run.series)):
            runs = list(group)
            tried.update(key for run in runs for key in run.artifacts.values())
            # A result's chosen trial need not be the best on record: a larger search may have been stopped.
            chosen = [result.params.items() for result in study.standing.get(fold, [])]
            kept = [
                run
                for run in runs
                if run.kind == "final" or any(run.params.items() <= each for each in chosen)
            ]
            if any(run.state == "complete" for run in runs):
                kept.append(winner(runs, study.objective))
            needed.update(key for run in kept for key in run.artifacts.values())
    return tried - needed


def _losers(
    store: Store, studies: Sequence[StoredStudy], files: Sequence[ArtifactFile]
) -> Iterator[Leftover]:
    for key in sorted(_losing_keys(studies)):
        artifact = find_artifact(store, key, repair=False)
        if artifact and (size := sum(artifact.files.get(name, 0) for name in (WEIGHTS, BACKBONE_WEIGHTS))):
            if BACKBONE_WEIGHTS in artifact.files:
                features = tuned_features_key(key)
                if parts := [file for file in files if file.key.startswith(f"{features}/")]:
                    yield _leftover(LOSING_FEATURES, features, parts)
            yield Leftover(LOSING_WEIGHTS, key, size)


def _free(store: Store, leftover: Leftover) -> None:
    """Manifests change first, so an interrupted cleaning leaves nothing that looks damaged."""
    if leftover.kind == LOSING_WEIGHTS and (artifact := read_artifact(store, leftover.name)):
        drop_files(artifact, [WEIGHTS, BACKBONE_WEIGHTS])
    for name in leftover.files:
        store.delete(name)
        _remove_empty_folders(store, name)


def _remove_empty_folders(store: Store, deleted: str) -> None:
    """Those that held the file, below the workspace's top folders. One that holds anything else stays."""
    with suppress(OSError):
        for folder in PurePosixPath(deleted).parents[:-2]:
            (store.local_folder / folder).rmdir()
