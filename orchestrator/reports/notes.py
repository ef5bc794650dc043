"""What a reader must know about the studies behind a table."""

from collections.abc import Callable, Sequence

from orchestrator.reports.sheets import Column, Sheet
from orchestrator.reports.studies import StoredStudy, by_dataset, started_folds, titles


def grouped(studies: Sequence[StoredStudy], remark: Callable[[StoredStudy], str | None]) -> list[str]:
    """Each different remark once, with the studies that it is about unless that is all of them."""
    about: dict[str, list[str]] = {}
    for study, title in titles(studies).items():
        if text := remark(study):
            about.setdefault(text, []).append(title)
    return [
        text if len(names) == len(studies) else f"{text.removesuffix('.')} ({', '.join(names)})."
        for text, names in about.items()
    ]


def _sharing(study: StoredStudy) -> str:
    shared = ["the search"] + ["the frozen backbone"] * (not study.fine_tuned) + study.shared_stages
    return " and ".join(filter(None, [", ".join(shared[:-1]), shared[-1]]))


def _data_notes(dataset: str, studies: Sequence[StoredStudy]) -> list[str]:
    notes = [note for study in studies if (note := study.tags.get("data.notes"))]
    folds, possible = started_folds(studies), studies[0].header["folds"]
    if len(possible) > 1:
        notes.append(
            f"Means on {dataset} are over {len(folds)} of its {len(possible)} folds ({', '.join(folds)}), "
            "and missing for a study that lacks one. On domain folds the protocol's own score is ZSL; "
            "U, S and H are our extension."
        )
    splits = {(fold, facts["test_split"]) for study in studies for fold, facts in study.facts.items()}
    if len(splits) > len(folds):
        notes.append(f"These studies were run on different contents of {dataset}, and cannot be compared.")
    return list(dict.fromkeys(notes))


def _shrunk(study: StoredStudy) -> str | None:
    preset = study.tags.get("preset")
    return preset and f"The {preset} preset shrank the study, so its scores are not the method's best."


def _selection(study: StoredStudy) -> str:
    if study.is_replay:
        return "Settings were replayed from an earlier study."
    by_hand = f", except {', '.join(study.fixed)}, set by hand" * bool(study.fixed)
    return f"Settings were chosen by validation {study.objective}{by_hand}."


def study_notes(studies: Sequence[StoredStudy]) -> list[str]:
    if not studies:
        return []
    remarks: list[Callable[[StoredStudy], str | None]] = [
        lambda study: f"Features: {study.tags['data.features']}.",
        lambda study: f"The seeds share {_sharing(study)}; intervals omit that variation.",
        _shrunk,
        _selection,
    ]
    unfinished = [f"{title} is {s.state}" for s, title in titles(studies).items() if s.state != "finished"]
    return [
        *(note for dataset, group in by_dataset(studies).items() for note in _data_notes(dataset, group)),
        *(note for remark in remarks for note in grouped(studies, remark)),
        *([f"Only finished folds count: {', '.join(unfinished)}."] if unfinished else []),
        f"Versions: {', '.join(study.label for study in studies)}.",
    ]


def sources_sheet(studies: Sequence[StoredStudy], stored: Sequence[StoredStudy]) -> Sheet:
    """The version of each study that is used, beside any others among the `stored` ones."""
    rows = []
    for study in studies:
        others = [
            each.folder.version for each in stored if each.name == study.name and each.label != study.label
        ]
        cells = [study.folder.version, study.state, study.dataset, study.tags["data.features"]]
        cells += [", ".join(study.results) or "none", _sharing(study), ", ".join(others) or "none"]
        rows.append((study.name, cells))
    headings = ("Version", "State", "Data", "Features", "Folds with results", "Seeds share", "Other versions")
    return Sheet("sources", "The studies in this report", "Study", [Column(each) for each in headings], rows)
