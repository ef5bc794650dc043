"""What a reader must know about the studies behind a table."""

from collections.abc import Callable, Sequence

from orchestrator.reports.sheets import Column, Sheet
from orchestrator.reports.snapshot import StoredStudy, by_dataset, started_folds


def _name(study: StoredStudy, among: Sequence[StoredStudy]) -> str:
    """Its data is named only where a table has several data sets."""
    return study.title if len(by_dataset(among)) == 1 else study.full_title


def grouped(studies: Sequence[StoredStudy], remark: Callable[[StoredStudy], str | None]) -> list[str]:
    """Each different remark once, with the studies that it is about unless that is all of them."""
    about: dict[str, list[str]] = {}
    for study in studies:
        if text := remark(study):
            about.setdefault(text, []).append(_name(study, studies))
    return [
        text if len(names) == len(studies) else f"{text.removesuffix('.')} ({', '.join(names)})."
        for text, names in about.items()
    ]


def _sharing(study: StoredStudy) -> str:
    shared = ["the search", *([] if study.fine_tuned else ["the frozen backbone"]), *study.shared_stages]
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
    if study.shrunk is None:
        return (
            f"The study ran with the {preset} preset; run it again to record whether that changed anything."
        )
    if not study.shrunk:
        return None
    return f"The {preset} preset shrank the study, so its scores are not the method's best."


def _selection(study: StoredStudy) -> str:
    if study.is_replay:
        return "Settings were replayed from an earlier study."
    by_hand = f", except {', '.join(study.fixed)}, set by hand" if study.fixed else ""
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
    versions = [study.label + _name(study, studies).removeprefix(study.name) for study in studies]
    unfinished = [
        f"{_name(study, studies)} is {study.state}" for study in studies if study.state != "finished"
    ]
    return [
        *(note for dataset, group in by_dataset(studies).items() for note in _data_notes(dataset, group)),
        *(note for remark in remarks for note in grouped(studies, remark)),
        *([f"Only finished folds count: {', '.join(unfinished)}."] if unfinished else []),
        f"Versions: {', '.join(versions)}.",
    ]


def sources_sheet(studies: Sequence[StoredStudy], stored: Sequence[StoredStudy]) -> Sheet:
    """The version of each study that is used, beside those of the `stored` ones that are not."""
    rows, shown = [], {study.label for study in studies}
    for study in studies:
        others = [
            each.folder.version
            for each in stored
            if (each.name, each.data_title) == (study.name, study.data_title) and each.label not in shown
        ]
        cells = [study.folder.version, study.state, study.data_title, study.tags["data.features"]]
        cells += [", ".join(study.results) or "none", _sharing(study), ", ".join(others) or "none"]
        rows.append((study.title, cells))
    headings = ("Version", "State", "Data", "Features", "Folds with results", "Seeds share", "Other versions")
    return Sheet("sources", "The studies in this report", "Study", [Column(each) for each in headings], rows)
