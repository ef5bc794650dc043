"""A paper's table with our results in it. The columns follow our data, and the paper's are always quoted."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from orchestrator.core.papers import MEAN, Paper, Row, Table
from orchestrator.reports.grid import Line, Place, fold_places, metric_places, studies_in
from orchestrator.reports.protocol import departure, has_papers_data
from orchestrator.reports.score_sheets import difference_sheets, score_sheet
from orchestrator.reports.sheets import Cell, Entry, Sheet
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

    def sheets(self, *, with_oracle: bool = False) -> list[Sheet]:
        places = self._places(self.table.metrics)
        ours = score_sheet(self.name, f"{self.title}: {self.table.title}", self.lines, places)
        rows = [
            (
                title,
                [
                    self._with_quoted(cell, row, line, place)
                    for cell, place in zip(cells, places, strict=True)
                ],
            )
            for row, line, (title, cells) in zip(self.table.rows, self.lines, ours.rows, strict=True)
        ]
        has_gaps = any(cell.gap is not None for _, cells in rows for cell in cells)
        quoted = "Values in [brackets] are quoted from the paper, not measured here"
        quoted += "; Δ is ours minus the quoted value." if has_gaps else "."
        caption, notes = [*ours.caption, quoted, *self._caveats()], [*self._notes(), *ours.notes]
        return [
            replace(ours, rows=rows, caption=caption, notes=notes),
            *difference_sheets(self.name, self.title, self.lines, places),
            *self._calibrated(("U", "S", "H", ORACLE) if with_oracle else ("U", "S", "H")),
        ]

    def _calibrated(self, metrics: Sequence[str]) -> list[Sheet]:
        if not (_has_thresholds(self.table) and self.studies):
            return []
        name, title = f"{self.name}-calibrated", f"{self.title}, with validated thresholds"
        lines = [replace(line, plain=False) for line in self.lines if line.studies]
        places = [place for place in self._places(metrics) if self._studies_on(place.data)]
        return [
            score_sheet(name, title, lines, places, ["Every row has its offset or gate."]),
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
            studies = self._studies_on(data)
            group = studies[0].data_heading if studies else data.name
            if data.is_papers:
                group = self.paper.dataset_titles.get(group, group) + ("" if studies else ", quoted")
            folds = self.table.folds if data.is_papers and self.table.folds else started_folds(studies)
            if self.table.folds:
                places += fold_places(group, data, folds, metrics[0])
            else:
                places += metric_places(group, data, folds, metrics)
        return places

    def _with_quoted(self, ours: Entry, row: Row, line: Line, place: Place) -> Cell:
        study = line.studies.get(place.data)
        assert isinstance(place.data, Data) and isinstance(ours, Cell)
        if not place.data.is_papers:
            return ours
        fold = place.folds[0] if len(place.folds) == 1 else MEAN
        return replace(
            ours,
            quoted=row.published.get((fold if self.table.folds else place.data.name, place.metric)),
            comparable=study is not None and not departure(self.paper, row, study),
            quoted_only=not self._studies_on(place.data),
        )

    def _caveats(self) -> list[str]:
        caveats = []
        if own := self._own_data():
            names = ", ".join(self._studies_on(data)[0].data_heading for data in own)
            caveats.append(f"Not the paper's data: {names}.")
        if _has_thresholds(self.table):
            gated = ", ".join(row.title for row in self.table.rows if not row.plain)
            exceptions = f" except {gated}" if gated else ""
            caveats.append(f"As in the paper, no row has a threshold or an offset{exceptions}.")
        return [*caveats, *self.table.notes]

    def _notes(self) -> list[str]:
        reasons: dict[str, list[str]] = {}
        for row, line in zip(self.table.rows, self.lines, strict=True):
            for study in line.studies.values():
                if has_papers_data(self.paper, study) and (reason := departure(self.paper, row, study)):
                    reasons.setdefault(reason, []).append(study.full_title)
        notes = [f"No gap is shown where {reason}: {', '.join(names)}." for reason, names in reasons.items()]
        if quoted := [row.title for row in self.table.rows if row.method is None]:
            notes.append(f"Quoted only, not implemented: {', '.join(quoted)}.")
        return notes


def _has_thresholds(table: Table) -> bool:
    """ZSL lets only unseen classes compete, so no threshold touches it."""
    return table.metrics != ("ZSL",)
