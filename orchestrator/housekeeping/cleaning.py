"""Finding and freeing what no study, report or saved model needs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePosixPath

from orchestrator.core.artifacts import (
    ENCODER,
    MANIFEST,
    WEIGHTS,
    drop_files,
    find_artifact,
    read_artifact,
    tuned_features_key,
)
from orchestrator.core.errors import UserError
from orchestrator.core.lease import Lease
from orchestrator.core.records import winner
from orchestrator.core.store import Store
from orchestrator.reports.studies import StoredStudy, all_studies

CHECKPOINTS = "stale checkpoints"
ORPHANS = "orphaned attempts"
LOSING_WEIGHTS = "weights of losing trials"
LOSING_FEATURES = "features of losing backbones"


@dataclass(frozen=True)
class Leftover:
    kind: str
    name: str  # a checkpoint's file, an attempt's folder, or an artifact's key
    bytes: int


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
    files = store.files("artifacts", hidden=True)
    return [*_checkpoints(store, studies), *_orphans(store, files), *_losers(store, studies, files)]


def _checkpoints(store: Store, studies: Sequence[StoredStudy]) -> Iterator[Leftover]:
    """A checkpoint does not name its study, so any unfinished study may be waiting to resume from it."""
    resumable = not all(study.is_finished for study in studies)
    for name, size in store.files("checkpoints", hidden=True).items():
        done = find_artifact(store, name.removesuffix(".safetensors"), repair=False)
        if not resumable or name.startswith(".") or (done and WEIGHTS in done.files):
            yield Leftover(CHECKPOINTS, f"checkpoints/{name}", size)


def _orphans(store: Store, files: dict[str, int]) -> Iterator[Leftover]:
    """Folders of writers that died before their manifest, or whose manifest another writer replaced."""
    keys = {name.removesuffix(f"/{MANIFEST}") for name in files if name.endswith(f"/{MANIFEST}")}
    live = {f"{key}/{artifact.attempt}" for key in keys if (artifact := read_artifact(store, key))}
    sizes: dict[str, int] = {}
    for name, size in files.items():
        path = PurePosixPath(name)
        is_attempt = len(path.parts) > 2 and str(path.parent) not in keys
        if is_attempt and live.isdisjoint(map(str, path.parents)):
            sizes[str(path.parent)] = sizes.get(str(path.parent), 0) + size
    return (Leftover(ORPHANS, f"artifacts/{folder}", size) for folder, size in sizes.items())


def _losing_keys(studies: Sequence[StoredStudy]) -> set[str]:
    """Studies share results, so a key loses only if no winner or final run of any study has it."""
    tried: set[str] = set()
    needed: set[str] = set()
    for study in studies:
        for (fold, _), group in groupby(study.folder.runs(), lambda run: (run.fold, run.series)):
            runs = list(group)
            tried.update(key for run in runs for key in run.artifacts.values())
            # After a sweep with a smaller budget, the chosen trial need not be the best on record.
            chosen = study.results[fold].params if fold in study.results else {}
            kept = [run for run in runs if run.kind == "final" or run.params.items() <= chosen.items()]
            if any(run.state == "complete" for run in runs):
                kept.append(winner(runs, study.objective))
            needed.update(key for run in kept for key in run.artifacts.values())
    return tried - needed


def _losers(store: Store, studies: Sequence[StoredStudy], files: dict[str, int]) -> Iterator[Leftover]:
    for key in sorted(_losing_keys(studies)):
        artifact = find_artifact(store, key, repair=False)
        if artifact and (size := sum(artifact.files.get(name, 0) for name in (WEIGHTS, ENCODER))):
            if ENCODER in artifact.files:
                features = tuned_features_key(key)
                if taken := sum(each for name, each in files.items() if name.startswith(f"{features}/")):
                    yield Leftover(LOSING_FEATURES, features, taken)
            yield Leftover(LOSING_WEIGHTS, key, size)


def _free(store: Store, leftover: Leftover) -> None:
    """Manifests change first, so an interrupted cleaning leaves nothing that looks damaged."""
    if leftover.kind == CHECKPOINTS:
        store.delete(leftover.name)
    elif leftover.kind == ORPHANS:
        store.delete_folder(leftover.name)
    elif leftover.kind == LOSING_FEATURES:
        for part in store.folders(folder := f"artifacts/{leftover.name}"):
            store.delete(f"{folder}/{part}/{MANIFEST}")
        store.delete_folder(folder)
    elif artifact := read_artifact(store, leftover.name):
        drop_files(artifact, [WEIGHTS, ENCODER])
