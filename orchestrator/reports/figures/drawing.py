"""Which figures a study, a data set and a paper have. None stands for a figure that does not apply."""

from collections.abc import Iterable, Iterator, Sequence

from orchestrator.core.papers import Paper
from orchestrator.core.store import slug
from orchestrator.reports.confusions import Confusions
from orchestrator.reports.figures.classes import classes_plot
from orchestrator.reports.figures.features import generated_plot, real_plot
from orchestrator.reports.figures.plot import DASHES, Plot
from orchestrator.reports.figures.scores import confidence_plot, seen_unseen_plot, threshold_plot
from orchestrator.reports.figures.search import search_plot
from orchestrator.reports.formats.spreadsheet import records
from orchestrator.reports.output import FIGURE_FORMATS
from orchestrator.reports.paper_tables import study_of
from orchestrator.reports.pictures import Picture
from orchestrator.reports.snapshot import StoredStudy


def render(plots: Iterable[Plot | None], formats: Sequence[str] = FIGURE_FORMATS) -> Iterator[Picture]:
    for plot in filter(None, plots):
        files = {suffix: plot.render(suffix) for suffix in formats} | {"csv": records(plot.data).encode()}
        yield Picture(plot.name, plot.title, plot.caption, files, plot.figure.get_figwidth())


def paper_plots(name: str, paper: Paper, studies: Sequence[StoredStudy]) -> tuple[list[Plot], list[str]]:
    """For studies on one data set: the paper's figures, and a note on each that cannot be drawn."""
    data, plots, missing = studies[0].data_heading, [], []
    figures = {
        "maximum scores": (paper.confidence_figure, confidence_plot),
        "generated features": (paper.generated_figure, generated_plot),
    }
    for subject, (methods, draw) in figures.items():
        if not methods:
            continue
        found = {label: study for label, method in methods.items() if (study := study_of(method, studies))}
        file = f"{name}-{slug(studies[0].data_title)}-{subject.replace(' ', '-')}"
        if len(found) == len(methods) and (plot := draw(file, data, found)):
            plots.append(plot)
        else:
            needed = " and ".join(methods.values())
            missing.append(f"The figure of {subject} on {data} is missing: it needs {needed} on one fold.")
    return plots, missing


def curve_plots(studies: Sequence[StoredStudy]) -> Iterator[Plot | None]:
    """For studies on one data set: as many figures as it takes to give each a line of its own kind."""
    named, data = (
        [(study.row_title, study) for study in studies if study.generalized],
        studies[0].data_heading,
    )
    for number, start in enumerate(range(0, len(named), len(DASHES)), 1):
        name = f"{slug(studies[0].data_title)}-seen-unseen" + (f"-{number}" if number > 1 else "")
        title = f"{data}, part {number}" if len(named) > len(DASHES) else data
        yield seen_unseen_plot(name, title, dict(named[start : start + len(DASHES)]))


def study_plots(study: StoredStudy, confusions: Confusions) -> Iterator[Plot | None]:
    name, title = slug(study.full_title), study.heading
    yield threshold_plot(f"{name}-threshold", title, study)
    yield classes_plot(f"{name}-classes", title, confusions)
    yield real_plot(f"{name}-real-features", title, study)
    yield search_plot(f"{name}-search", title, study)


def fold_plots(study: StoredStudy, title: str) -> Iterator[Plot | None]:
    """Those that are quick to draw."""
    yield threshold_plot("threshold", study.name, study)
    yield seen_unseen_plot("seen-unseen", study.name, {study.name: study})
    yield classes_plot("classes", title, Confusions.of(study))
