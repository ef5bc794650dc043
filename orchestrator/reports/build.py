"""Which tables and figures a report has."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.core.errors import UserError, unknown
from orchestrator.core.index import find_paper, load_papers
from orchestrator.core.papers import Paper
from orchestrator.core.records import StudyFolder
from orchestrator.core.store import Store, slug
from orchestrator.reports.confusions import Confusions
from orchestrator.reports.figures.classes import classes_plot
from orchestrator.reports.figures.features import generated_plot, real_plot
from orchestrator.reports.figures.plot import DASHES
from orchestrator.reports.figures.scores import confidence_plot, seen_unseen_plot, threshold_plot
from orchestrator.reports.figures.search import search_plot
from orchestrator.reports.folder import ReportFolder
from orchestrator.reports.notes import sources_sheet
from orchestrator.reports.output import DOCUMENTS, FIGURE_FORMATS, TABLE_FORMATS, Output
from orchestrator.reports.paper_tables import PaperTable, study_of
from orchestrator.reports.snapshot import StoredStudy, by_dataset
from orchestrator.reports.studies import all_studies, choose_studies
from orchestrator.reports.study_tables import scores_sheet, study_sheets

# How the names of a report's figures end.
FIGURE_ENDINGS = (
    "maximum-scores",
    "generated-features",
    "seen-unseen",
    "seen-unseen-[0-9]*",
    "threshold",
    "classes",
    "real-features",
    "search",
)


def check_paper_report(out: Path, paper: str, tables: Sequence[str] | None = None) -> None:
    """Raise UserError if a file in `out` could be in the way of a paper's report. It needs no results."""
    sheets = ["sources", "*-confusions"]
    for number in find_paper(paper).pick_tables(tables):
        endings = ("", "-differences", "-calibrated", "-calibrated-differences")
        sheets += [f"{paper}-table-{number}{ending}" for ending in endings]
    patterns = [f"tables/{sheet}.{suffix}" for sheet in sheets for suffix in TABLE_FORMATS]
    patterns += [f"figures/*-{end}.{suffix}" for end in FIGURE_ENDINGS for suffix in (*FIGURE_FORMATS, "csv")]
    ReportFolder(out).check([*DOCUMENTS, *patterns])


def write_report(
    store: Store,
    out: Path,
    *,
    studies: Sequence[StudyFolder] | None = None,
    paper: str | None = None,
    tables: Sequence[str] | None = None,
) -> list[Path]:
    """The files written, with the HTML page first.

    With a `paper`, its `tables` and figures. Without, those of every study, and each table of a paper in
    which one of them has a row. `studies` defaults to the versions that `choose_studies` gives.
    A file in `out` that is the user's is never changed: if one is in the way, this raises UserError.
    """
    papers = _papers(paper, tables)
    stored = {study.folder.path: study for study in all_studies(store)}
    if studies:
        chosen = [stored.get(folder.path) or StoredStudy(folder) for folder in studies]
    else:
        chosen = choose_studies(store)
    report_folder = ReportFolder(out)
    report_folder.check(DOCUMENTS)  # before the figures, which take a while
    paper_tables = [
        table
        for name, each in papers.items()
        for number in each.pick_tables(tables)
        if (table := PaperTable(name, each, number, chosen)).studies or paper or tables
    ]
    output = Output()
    if paper or tables:
        used = list(dict.fromkeys(study for table in paper_tables for study in table.studies))
        if not used:
            names = ", ".join(dict.fromkeys(study.name for study in chosen))
            raise UserError(f"No study makes a row of these tables. The studies are: {names}.")
        featured = [study for study in used if study.method in {each.method for each in papers.values()}]
    else:
        used = featured = chosen
        for dataset, group in by_dataset(chosen).items():
            output.add_sheets(study_sheets(dataset, group))
    for table in paper_tables:
        output.add_sheets(table.sheets())

    notes = []
    for dataset, group in by_dataset(used).items():
        for name, each in papers.items():
            missing = _add_paper_figures(output, name, each, by_dataset(chosen)[dataset])
            notes += missing if paper or tables else []
        _add_curves(output, dataset, group)
    for study in featured:
        _add_study(output, study)
    output.add_sheets([sources_sheet(used, list(stored.values()))])
    notes += [
        f"The stored answers of {study.label} in fold {fold} are missing or damaged, so figures lack them."
        for study in used
        for fold in study.results
        if fold not in study.tested
    ]
    output.add_documents(papers[paper].title if paper else "Zero-shot learning results", notes)
    report_folder.write(output.files)
    return [out / name for name in output.files]


def write_fold_report(folder: StudyFolder, fold: str, out: Path) -> list[Path]:
    """A finished fold's table, and the figures that are quick to draw, as PNG with their data."""
    study, title = StoredStudy(folder, [fold]), f"{folder.name}, fold {fold}"
    if not study.results:
        raise UserError(f"{study.label} has no result for the fold {fold!r}.")
    study.state = "finished"  # this fold is, whatever the others do
    output = Output(figure_formats=["png"])
    output.add_sheets([scores_sheet("scores", title, [study])])
    output.add_plot(threshold_plot("threshold", study.name, study))
    output.add_plot(seen_unseen_plot("seen-unseen", study.name, {study.name: study}))
    output.add_plot(classes_plot("classes", title, Confusions.of(study)))
    ReportFolder(out).write_once(output.files)
    return [out / name for name in output.files]


def _papers(paper: str | None, tables: Sequence[str] | None) -> dict[str, Paper]:
    if paper:
        return {paper: find_paper(paper)}
    papers = load_papers()
    for number in tables or ():
        if not any(number in each.tables for each in papers.values()):
            raise unknown("table", number, sorted(n for each in papers.values() for n in each.tables))
    fitting = {name: each for name, each in papers.items() if set(tables or ()) <= set(each.tables)}
    if not fitting:
        raise UserError("These tables are from different papers. Ask for one paper's at a time.")
    return fitting


def _add_paper_figures(output: Output, name: str, paper: Paper, studies: Sequence[StoredStudy]) -> list[str]:
    """For studies on one data set. Returns a note on each figure that cannot be drawn."""
    dataset, missing = studies[0].data_title, []
    figures = {
        "maximum scores": (paper.confidence_figure, confidence_plot),
        "generated features": (paper.generated_figure, generated_plot),
    }
    for subject, (methods, draw) in figures.items():
        found = {label: study for label, method in methods.items() if (study := study_of(method, studies))}
        file = f"{name}-{slug(dataset)}-{subject.replace(' ', '-')}"
        plot = draw(file, dataset, found) if methods and len(found) == len(methods) else None
        output.add_plot(plot)
        if methods and plot is None:
            needed = " and ".join(methods.values())
            missing.append(f"The figure of {subject} on {dataset} is missing: it needs {needed} on one fold.")
    return missing


def _add_curves(output: Output, dataset: str, studies: Sequence[StoredStudy]) -> None:
    """As many figures as it takes to give each study a line of its own kind."""
    named = [(study.title, study) for study in studies if study.generalized]
    for number, start in enumerate(range(0, len(named), len(DASHES)), 1):
        name = f"{slug(dataset)}-seen-unseen" + (f"-{number}" if number > 1 else "")
        title = f"{dataset}, part {number}" if len(named) > len(DASHES) else dataset
        output.add_plot(seen_unseen_plot(name, title, dict(named[start : start + len(DASHES)])))


def _add_study(output: Output, study: StoredStudy) -> None:
    title = study.full_title
    name, confusions = slug(title), Confusions.of(study)
    if confusions.commonest():
        output.add_sheets([confusions.sheet(f"{name}-confusions", title)])
    output.add_plot(threshold_plot(f"{name}-threshold", title, study))
    output.add_plot(classes_plot(f"{name}-classes", title, confusions))
    output.add_plot(real_plot(f"{name}-real-features", title, study))
    output.add_plot(search_plot(f"{name}-search", title, study))
