"""Which tables and figures a report has. Matplotlib is slow to import, so it loads only to draw."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.core.errors import UserError, unknown
from orchestrator.core.index import find_paper, load_papers
from orchestrator.core.papers import Paper
from orchestrator.core.records import StudyFolder
from orchestrator.core.store import Store, slug
from orchestrator.reports.confusions import Confusions
from orchestrator.reports.folder import ReportFolder
from orchestrator.reports.grid import Line
from orchestrator.reports.naming import name_rows
from orchestrator.reports.notes import sources_sheet
from orchestrator.reports.output import DOCUMENTS, FIGURE_FORMATS, TABLE_FORMATS, Output
from orchestrator.reports.paper_tables import PaperTable
from orchestrator.reports.reproduced import reproduced_tables
from orchestrator.reports.score_sheets import score_sheet
from orchestrator.reports.snapshot import ORACLE, StoredStudy, by_dataset
from orchestrator.reports.studies import all_studies, choose_among
from orchestrator.reports.study_tables import data_places, metrics_named, settings_sheets, study_sheets
from orchestrator.reports.variations import Variation, variations_of

# How the names of the figures of a paper's report end.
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
DETAILS_HINT = "For each study's own figures (threshold, classes, features and search), add --details."


def check_paper_report(out: Path, paper: str, tables: Sequence[str] | None = None) -> None:
    """Raise UserError if a file in `out` could be in the way of a paper's report. It needs no results."""
    sheets = ["settings", "sources", "*-confusions"]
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
    studies: Sequence[StudyFolder | str] | None = None,
    paper: str | None = None,
    tables: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    columns: Sequence[str] | None = None,
    tables_only: bool = False,
    details: bool = False,
) -> list[Path]:
    """The files written, with the HTML page first. The arguments are the flags of `orchestrator.report`.

    A file in `out` that is the user's is never changed: if one is in the way, this raises UserError.
    """
    metrics, is_for_paper = metrics_named(columns or ()), bool(paper or tables)
    wanted = _asked_tables(paper, tables) if is_for_paper else _reproduced_tables(store)
    stored = all_studies(store)
    chosen = choose_among(stored, studies)
    name_rows(chosen, labels or {})
    report_folder = ReportFolder(out)
    report_folder.check(DOCUMENTS)  # before the figures, which take a while

    rows, papers = (
        [study for study in chosen if not study.varied],
        {name: find_paper(name) for name in wanted},
    )
    paper_tables = [PaperTable(name, papers[name], each, rows) for name in wanted for each in wanted[name]]
    output = Output()
    if is_for_paper:
        shown, variations = _studies_in(paper_tables, chosen), []
        featured = [study for study in shown if study.method in {each.method for each in papers.values()}]
    else:
        paper_tables = [table for table in paper_tables if table.studies]
        shown, variations = rows, variations_of(chosen)
        featured = shown if len(chosen) == 1 else []
        output.add_sheets(study_sheets(shown, metrics) if shown else [])
    featured = shown if details else featured
    varied = [study for variation in variations for study in variation.studies]
    output.add_sheets(variation.sheet(metrics) for variation in variations)
    for table in paper_tables:
        output.add_sheets(table.sheets(with_oracle=ORACLE in metrics))
    output.add_sheets(settings_sheets(shown))

    notes = [
        f"The stored answers of {study.label} in fold {fold} are missing or damaged, "
        "so paired tests and figures lack them."
        for study in shown
        for fold in study.results
        if fold not in study.tested
    ]
    confusions = {study: Confusions.of(study) for study in featured}
    for study, each in confusions.items():
        if each.commonest():
            output.add_sheets([each.sheet(f"{slug(study.full_title)}-confusions", study.heading)])
    if not tables_only:
        missing = _add_paper_figures(output, papers, shown, rows)
        _add_figures(output, variations, shown, confusions)
        notes += missing if is_for_paper else []
        notes += [DETAILS_HINT] if len(featured) < len(shown) else []
    output.add_sheets([sources_sheet([*shown, *varied], stored)])
    output.add_documents(papers[paper].title if paper else "Zero-shot learning results", notes)
    report_folder.write(output.files, keep_figures=tables_only)
    return [out / name for name in output.files]


def write_fold_report(folder: StudyFolder, fold: str, out: Path) -> list[Path]:
    """A finished fold's table, and the figures that are quick to draw, as PNG with their data."""
    from orchestrator.reports.figures.drawing import fold_plots, render

    study, title = StoredStudy(folder, [fold]), f"{folder.name}, fold {fold}"
    if not study.results:
        raise UserError(f"{study.label} has no result for the fold {fold!r}.")
    study.state = "finished"  # this fold is, whatever the others do
    study.header["folds"] = [fold]  # and the table is about no other
    output, line = Output(), Line(study.name, {study.data_title: study})
    output.add_sheets([score_sheet("scores", title, [line], data_places([study]))])
    output.add_pictures(render(fold_plots(study, title), ["png"]))
    ReportFolder(out).write_once(output.files)
    return [out / name for name in output.files]


def _asked_tables(paper: str | None, tables: Sequence[str] | None) -> dict[str, list[str]]:
    """The numbers of the tables, by paper."""
    if paper:
        return {paper: list(find_paper(paper).pick_tables(tables))}
    papers, numbers = load_papers(), list(dict.fromkeys(tables or ()))
    for number in numbers:
        if not any(number in each.tables for each in papers.values()):
            raise unknown("table", number, sorted(n for each in papers.values() for n in each.tables))
    fitting = {name: numbers for name, each in papers.items() if set(numbers) <= set(each.tables)}
    if not fitting:
        raise UserError("These tables are from different papers. Ask for one paper's at a time.")
    return fitting


def _reproduced_tables(store: Store) -> dict[str, list[str]]:
    return {name: numbers for name in load_papers() if (numbers := reproduced_tables(store, name))}


def _studies_in(tables: Sequence[PaperTable], chosen: Sequence[StoredStudy]) -> list[StoredStudy]:
    used = list(dict.fromkeys(study for table in tables for study in table.studies))
    if not used:
        names = ", ".join(dict.fromkeys(study.name for study in chosen))
        raise UserError(f"No study makes a row of these tables. The studies are: {names}.")
    return used


def _add_paper_figures(
    output: Output, papers: Mapping[str, Paper], shown: Sequence[StoredStudy], rows: Sequence[StoredStudy]
) -> list[str]:
    """On each data set that is shown. Returns a note on each figure that cannot be drawn."""
    from orchestrator.reports.figures.drawing import paper_plots, render

    notes = []
    for data in by_dataset(shown):
        for name, paper in papers.items():
            plots, missing = paper_plots(name, paper, by_dataset(rows)[data])
            output.add_pictures(render(plots))
            notes += missing
    return notes


def _add_figures(
    output: Output,
    variations: Sequence[Variation],
    shown: Sequence[StoredStudy],
    featured: Mapping[StoredStudy, Confusions],
) -> None:
    from orchestrator.reports.figures.drawing import curve_plots, render, study_plots
    from orchestrator.reports.figures.variation import variation_plot

    output.add_pictures(render(map(variation_plot, variations)))
    for group in by_dataset(shown).values():
        output.add_pictures(render(curve_plots(group)))
    for study, confusions in featured.items():
        output.add_pictures(render(study_plots(study, confusions)))
