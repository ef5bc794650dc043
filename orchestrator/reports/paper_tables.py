"""A paper's table with our results in it. The columns follow our data, and the paper's are always quoted."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from orchestrator.core.papers import MEAN, Paper, Row, Table
from orchestrator.reports.grid import (
    Line,
    Place,
    difference_sheets,
    fold_places,
    metric_title,
    score_sheet,
    studies_in,
)
from orchestrator.reports.notes import study_notes
from orchestrator.reports.protocol import departure, has_papers_data
from orchestrator.reports.sheets import Cell, Column, Sheet
from orchestrator.reports.snapshot import ORACLE, StoredStudy, started_folds
from orchestrator.reports.versions import precedence


class Data(NamedTuple):
    name: str
    is_papers: bool


def study_of(method: str | None, studies: Sequence[StoredStudy]) -> StoredStudy | None:
    """The method's headline among studies on one data set."""
    return min(_candidates(method, studies), key=precedence, default=None)


def _candidates(method: str | None, studies: Sequence[StoredStudy]) -> list[StoredStudy]:
    """A study that is named for the method goes before other studies of it."""
    named = [study for study in studies if study.name == f"{method}_{study.dataset}"]
    return named or [study for study in studies if study.method == method]


class PaperTable:
    def __init__(self, name: str, paper: Paper, number: str, studies: Sequence[StoredStudy]) -> None:
        self.paper, self.table = paper, paper.tables[number]
        self.name, self.title = f"{name}-table-{number}", f"{name.upper()}, Table {number}"
        groups: dict[Hashable, list[StoredStudy]] = {}
        for study in studies:
            is_papers = has_papers_data(paper, study)
            data = Data(study.dataset if is_papers else study.data_title, is_papers)
            if not data.is_papers or data.name in self.table.datasets:
                groups.setdefault(data, []).append(study)
        self.lines = [
            Line(row.title, {d: s for d in groups if (s := self._study_in(row, groups[d]))}, row.plain)
            for row in self.table.rows
        ]
        self.studies = studies_in(self.lines)

    def _study_in(self, row: Row, studies: Sequence[StoredStudy]) -> StoredStudy | None:
        """The method's headline, unless only another version follows the paper's protocol for the row."""
        faithful = [
            study
            for study in _candidates(row.method, studies)
            if study.results and has_papers_data(self.paper, study) and not departure(self.paper, row, study)
        ]
        return study_of(row.method, faithful or studies)

    def sheets(self) -> list[Sheet]:
        table, places = self.table, self._places(self.table.metrics)
        ours = [place for place in places if self._studies_on(place.data)]
        rows = [
            (row.title, [self._cell(row, line, place) for place in places])
            for row, line in zip(table.rows, self.lines, strict=True)
        ]
        columns, title = [place.column for place in places], f"{self.title}: {table.title}"
        return [
            Sheet(
                self.name,
                title,
                "Method",
                columns,
                rows,
                self._notes(),
                [line.trials() for line in self.lines],
            ),
            *difference_sheets(self.name, self.title, self.lines, ours),
            *self._calibrated(),
        ]

    def _calibrated(self) -> list[Sheet]:
        if not (_has_thresholds(self.table) and self.studies):
            return []
        name, title = f"{self.name}-calibrated", f"{self.title}, with validated thresholds"
        lines = [replace(line, plain=False) for line in self.lines if line.studies]
        places = [place for place in self._places(("U", "S", "H", ORACLE)) if self._studies_on(place.data)]
        note = (
            f"Every row has its offset or gate, chosen on validation data. The notes of {self.title} apply."
        )
        return [
            score_sheet(name, title, lines, places, [note]),
            *difference_sheets(name, title, lines, places),
        ]

    def _studies_on(self, data: Hashable) -> list[StoredStudy]:
        return [line.studies[data] for line in self.lines if data in line.studies]

    def _own_data(self) -> list[Data]:
        used = {data for line in self.lines for data in line.studies}
        return sorted(data for data in used if isinstance(data, Data) and not data.is_papers)

    def _places(self, metrics: Sequence[str]) -> list[Place]:
        places = []
        for data in [*self._own_data(), *(Data(name, True) for name in self.table.datasets)]:
            studies, group = self._studies_on(data), data.name
            if data.is_papers:
                group = self.paper.dataset_titles.get(data.name, data.name) + ("" if studies else ", quoted")
            folds = self.table.folds if data.is_papers and self.table.folds else started_folds(studies)
            if self.table.folds:
                places += fold_places(group, data, folds, metrics[0])
            else:
                places += [Place(Column(metric_title(m), group), data, folds, m) for m in metrics]
        return places

    def _cell(self, row: Row, line: Line, place: Place) -> Cell:
        ours, study = line.cell(place), line.studies.get(place.data)
        assert isinstance(place.data, Data)
        if not place.data.is_papers:
            return ours
        fold = place.folds[0] if len(place.folds) == 1 else MEAN
        return replace(
            ours,
            quoted=row.published.get((fold if self.table.folds else place.data.name, place.metric)),
            comparable=study is not None and not departure(self.paper, row, study),
            quoted_only=not self._studies_on(place.data),
        )

    def _notes(self) -> list[str]:
        table, notes = self.table, []
        if own := self._own_data():
            names = ", ".join(data.name for data in own)
            notes.append(f"Not the paper's data: {names}. Scores there say nothing about the quoted ones.")
        reasons: dict[str, list[str]] = {}
        for row, line in zip(table.rows, self.lines, strict=True):
            for study in line.studies.values():
                if has_papers_data(self.paper, study) and (reason := departure(self.paper, row, study)):
                    reasons.setdefault(reason, []).append(study.full_title)
        notes += [f"No gap is shown where {reason}: {', '.join(names)}." for reason, names in reasons.items()]
        if _has_thresholds(table):
            gated = ", ".join(row.title for row in table.rows if not row.plain)
            notes.append(
                f"As in the paper, no row has a threshold or an offset{f' except {gated}' * bool(gated)}. "
                "Scores with validated ones are in a table of their own."
            )
        if quoted := [row.title for row in table.rows if row.method is None]:
            notes.append(f"Quoted only, not implemented: {', '.join(quoted)}.")
        return [*notes, *table.notes, *study_notes(self.studies)]


def _has_thresholds(table: Table) -> bool:
    """ZSL lets only unseen classes compete, so no threshold touches it."""
    return table.metrics != ("ZSL",)
