"""A report's files, gathered in memory so that all can be checked before any is written."""

from collections.abc import Sequence

from orchestrator.reports.figures.plot import Picture, Plot
from orchestrator.reports.formats import html, latex, markdown, spreadsheet
from orchestrator.reports.sheets import Sheet

TABLE_FORMATS = ("md", "tex", "csv")
FIGURE_FORMATS = ("png", "pdf")
DOCUMENTS = {"report.html": html.document, "report.md": markdown.document, "report.tex": latex.document}


class Output:
    def __init__(self, figure_formats: Sequence[str] = FIGURE_FORMATS) -> None:
        self._figure_formats = figure_formats
        self.files: dict[str, bytes] = {}  # by their names in the report's folder
        self._sheets: list[Sheet] = []
        self._pictures: list[Picture] = []

    def add_sheets(self, sheets: Sequence[Sheet]) -> None:
        for sheet in sheets:
            printed = sheet.with_trials_column()
            self._sheets.append(printed)
            tables = markdown.table(printed), latex.table(printed), spreadsheet.table(sheet)
            for suffix, table in zip(TABLE_FORMATS, tables, strict=True):
                self.files[f"tables/{sheet.name}.{suffix}"] = table.encode()

    def add_plot(self, plot: Plot | None) -> None:
        """None stands for a figure that does not apply."""
        if plot is None:
            return
        images = {suffix: plot.render(suffix) for suffix in self._figure_formats}
        for suffix, content in {**images, "csv": spreadsheet.records(plot.data).encode()}.items():
            self.files[f"figures/{plot.name}.{suffix}"] = content
        width = plot.figure.get_figwidth()
        self._pictures.append(Picture(plot.name, plot.title, plot.caption, images["png"], width))

    def add_documents(self, title: str, notes: Sequence[str]) -> None:
        """Everything so far, once in each format. The page becomes the first of the files."""
        documents = {
            name: document(title, notes, self._sheets, self._pictures).encode()
            for name, document in DOCUMENTS.items()
        }
        self.files = documents | self.files
