"""A workspace's studies, and the choice of the versions that a report shows."""

from collections.abc import Sequence

from orchestrator.core.errors import UserError, unknown
from orchestrator.core.records import StudyFolder
from orchestrator.core.store import MARKER, Store
from orchestrator.reports.labels import label_versions
from orchestrator.reports.snapshot import StoredStudy
from orchestrator.reports.versions import rows_of, split_by_data


def all_studies(store: Store) -> list[StoredStudy]:
    """Every version of every study, oldest first, labelled by what sets it apart from the others."""
    store.check_version()
    if store.size(MARKER) is None:
        raise UserError(f"{store} is not a workspace. Give the --workspace that the sweep used.")
    studies = [StoredStudy(folder) for folder in StudyFolder.all(store)]
    label_versions(studies)
    return studies


def choose_studies(store: Store, names: Sequence[str] | None = None) -> list[StoredStudy]:
    return choose_among(all_studies(store), names)


def choose_among(
    stored: Sequence[StoredStudy], wanted: Sequence[StudyFolder | str] | None = None
) -> list[StoredStudy]:
    """The versions that get a row, each study's headline first, and their variations.

    A name is a study's, or its method's on every data set. NAME@VERSION, or a folder, is a single version.
    """
    if not stored:
        raise UserError("The workspace holds no study yet.")
    known, chosen = sorted({study.name for study in stored}), []
    for each in wanted or known:
        name = each if isinstance(each, str) else f"{each.name}@{each.version}"
        versions = [study for study in stored if name in (study.name, study.label, study.base_name)]
        versions = versions or [study for study in stored if name == study.short_name]
        if not versions:
            pinned = [study.label for study in stored if study.name == name.rpartition("@")[0]]
            raise unknown("version" if pinned else "study", name, pinned or known)
        for on_one_dataset in split_by_data(study for study in versions if not study.varied):
            for study_name in dict.fromkeys(study.name for study in on_one_dataset):
                chosen += rows_of([study for study in on_one_dataset if study.name == study_name])
        chosen += [study for study in versions if study.varied]
    return list(dict.fromkeys(chosen))
