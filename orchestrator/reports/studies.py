"""One version of a study, read once, and the choice of versions that a report shows."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from orchestrator.core.errors import UserError, unknown
from orchestrator.core.lease import Lease
from orchestrator.core.records import Run, StudyFolder
from orchestrator.core.store import MARKER, Store
from orchestrator.reports.tested import Tested

ORACLE, AREA = "H_oracle", "area"


class StoredStudy:
    """A snapshot of the folds' results, so that a running sweep cannot make tables disagree."""

    def __init__(self, folder: StudyFolder, folds: Sequence[str] | None = None) -> None:
        self.folder, self.header = folder, folder.read("study")
        if self.header is None:
            raise UserError(f"The workspace {folder.store} has no version {folder.version} of {folder.name}.")
        self.name, self.label = folder.name, f"{folder.name}@{folder.version}"
        self.tags: dict[str, str] = self.header["tags"]
        self.method, self.dataset, self.objective = (self.tags[k] for k in ("method", "dataset", "objective"))
        self.facts = {fold: facts for fold in folds or self.header["folds"] if (facts := folder.fold(fold))}
        self.results = {fold: result for fold in self.facts if (result := folder.fold_result(fold))}

    @cached_property
    def state(self) -> str:
        if Lease(self.folder).is_held():
            return "running"
        return "finished" if self.is_finished else "stopped"

    @property
    def is_finished(self) -> bool:
        return bool(self.facts) and all(facts["finished"] for facts in self.facts.values())

    @property
    def fine_tuned(self) -> bool:
        return self.tags["data.features"].endswith("fine-tuned")

    @property
    def rounds(self) -> list[str]:
        return [key.removeprefix("round ") for key in self.header["definition"] if key.startswith("round ")]

    @property
    def is_replay(self) -> bool:
        return not self.rounds

    @property
    def fixed(self) -> list[str]:
        """The settings that were given and not searched."""
        chosen = {path for result in self.results.values() for path in result.params}
        return sorted(chosen - set(self.header["searched"]))

    @cached_property
    def finals(self) -> dict[str, list[Run]]:
        """The seeds behind each fold's result."""
        return {
            fold: [run for run in self.folder.runs(fold, result.series) if run.number < len(result.seeds)]
            for fold, result in self.results.items()
        }

    @property
    def shared_stages(self) -> list[str]:
        """The trained stages of which a fold's seeds used one result."""
        shared = [
            stage
            for runs in self.finals.values()
            if len(runs) > 1
            for stage, key in runs[0].artifacts.items()
            if all(run.artifacts[stage] == key for run in runs)
        ]
        return list(dict.fromkeys(shared))

    @cached_property
    def tested(self) -> dict[str, list[Tested]]:
        """For the folds in which every seed's answers can be read."""
        found, store, classes = {}, self.folder.store, self.header["classes"]
        for fold, runs in self.finals.items():
            loaded = [Tested.load(store, run, self.facts[fold]["test_split"], classes) for run in runs]
            if len(seeds := [each for each in loaded if each]) == len(self.results[fold].seeds):
                found[fold] = seeds
        return found

    @property
    def generalized(self) -> dict[str, list[Tested]]:
        """Those of the tested folds that have seen test samples."""
        return {fold: seeds for fold, seeds in self.tested.items() if seeds[0].is_seen.any()}

    def scores(self, fold: str, metric: str) -> list[float]:
        """A test score for each seed; none if the fold has no result or no such metric."""
        if metric == AREA:
            return [seed.area for seed in self.generalized.get(fold, [])]
        if metric == ORACLE:
            return [seed.oracle[1] for seed in self.generalized.get(fold, []) if self.header["threshold"]]
        result = self.results.get(fold)
        return [seed[metric] for seed in result.seeds] if result and metric in result.test else []

    def seed_means(self, folds: Sequence[str], metric: str) -> list[float]:
        """Each seed's mean over the folds, for the seeds that all of them have."""
        by_seed = zip(*(self.scores(fold, metric) for fold in folds), strict=False)
        return [sum(values) / len(values) for values in by_seed]


def started_folds(studies: Sequence[StoredStudy]) -> tuple[str, ...]:
    """The folds that any of the studies has begun, in the data's order."""
    known = dict.fromkeys(fold for study in studies for fold in study.header["folds"])
    return tuple(fold for fold in known if any(fold in study.facts for study in studies))


def by_dataset(studies: Iterable[StoredStudy]) -> dict[str, list[StoredStudy]]:
    groups: dict[str, list[StoredStudy]] = {}
    for study in studies:
        groups.setdefault(study.dataset, []).append(study)
    return groups


def titles(studies: Sequence[StoredStudy]) -> dict[StoredStudy, str]:
    """The names, with the version where a name occurs twice."""
    names = [study.name for study in studies]
    return {study: study.label if names.count(study.name) > 1 else study.name for study in studies}


def newest(studies: Iterable[StoredStudy]) -> StoredStudy:
    """The newest that has a result, or else the newest."""
    return max(studies, key=lambda study: (bool(study.results), study.header["created"]))


def all_studies(store: Store) -> list[StoredStudy]:
    store.check_version()
    if store.size(MARKER) is None:
        raise UserError(f"{store} is not a workspace. Give the --workspace that the sweep used.")
    return [StoredStudy(folder) for folder in StudyFolder.all(store)]


def choose_studies(store: Store, names: Sequence[str] | None = None) -> list[StoredStudy]:
    """One version of each study on each data set. A name may pin its own, as NAME@VERSION."""
    stored = all_studies(store)
    if not stored:
        raise UserError(f"The workspace {store} holds no study yet.")
    known, chosen = sorted({study.name for study in stored}), []
    for name in names or known:
        versions = [study for study in stored if name in (study.name, study.label)]
        if not versions:
            pinned = [study.label for study in stored if study.name == name.rpartition("@")[0]]
            raise unknown("version" if pinned else "study", name, pinned or known)
        chosen += [newest(group) for group in by_dataset(versions).values()]
    return list(dict.fromkeys(chosen))
