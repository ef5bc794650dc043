"""Tables for any studies on one data set."""

from collections.abc import Sequence

from orchestrator.core.store import slug
from orchestrator.reports.grid import Line, Place, difference_sheets, fold_places, metric_title, score_sheet
from orchestrator.reports.notes import study_notes
from orchestrator.reports.sheets import Column, Sheet
from orchestrator.reports.snapshot import AREA, ORACLE, StoredStudy, started_folds

METRICS = ("U", "S", "H", "ZSL", "H_plain", AREA, ORACLE)


def _lines(studies: Sequence[StoredStudy]) -> list[Line]:
    return [Line(study.title, {study.data_title: study}) for study in studies]


def _metric_places(studies: Sequence[StoredStudy]) -> list[Place]:
    """The objectives, and every other metric that some study has."""
    dataset, folds = studies[0].data_title, started_folds(studies)
    return [
        Place(Column(metric_title(metric)), dataset, folds, metric)
        for metric in METRICS
        if any(metric == s.objective or any(s.scores(fold, metric) for fold in folds) for s in studies)
    ]


def scores_sheet(name: str, title: str, studies: Sequence[StoredStudy]) -> Sheet:
    return score_sheet(name, title, _lines(studies), _metric_places(studies), study_notes(studies))


def study_sheets(dataset: str, studies: Sequence[StoredStudy]) -> list[Sheet]:
    """Differences are from the first study that has a result."""
    name, title, folds = f"{slug(dataset)}-scores", f"Scores on {dataset}", started_folds(studies)
    studies = [row for study in studies for row in (study, *study.at_other_budgets())]
    lines = _lines(studies)
    first = next((line for line in lines if line.studies[dataset].results), lines[0])
    against_first = [*(line for line in lines if line is not first), first]
    sheets = [scores_sheet(name, title, studies)]
    sheets += difference_sheets(name, title, against_first, _metric_places(studies))
    if len(folds) > 1:
        objectives = sorted({study.objective for study in studies})
        places = [place for each in objectives for place in fold_places(each, dataset, folds, each)]
        name, title, note = f"{name}-by-fold", f"{title}, by fold", f"The notes of “{title}” apply."
        sheets.append(score_sheet(name, title, lines, places, [note]))
        sheets += difference_sheets(name, title, against_first, places)
    return sheets
