"""The folder that a report is written to."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.core.errors import UserError
from orchestrator.reports.figures.plot import Picture, Plot
from orchestrator.reports.formats import html, latex, markdown, spreadsheet
from orchestrator.reports.sheets import Sheet


class Output:
    def __init__(self, folder: Path, figure_formats: Sequence[str] = ("png", "pdf")) -> None:
        self._folder, self._figure_formats = folder, figure_formats
        self.files: list[Path] = []
        self._sheets: list[Sheet] = []
        self._pictures: list[Picture] = []

    def add_sheets(self, sheets: Sequence[Sheet]) -> None:
        for sheet in sheets:
            self._sheets.append(sheet)
            for suffix, table in {"md": markdown.table, "tex": latex.table, "csv": spreadsheet.table}.items():
                self._write(f"tables/{sheet.name}.{suffix}", table(sheet).encode())

    def add_plot(self, plot: Plot | None) -> None:
        """None stands for a figure that does not apply."""
        if plot is None:
            return
        images = {suffix: plot.render(suffix) for suffix in self._figure_formats}
        for suffix, content in {**images, "csv": spreadsheet.records(plot.data).encode()}.items():
            self._write(f"figures/{plot.name}.{suffix}", content)
        width = plot.figure.get_figwidth()
        self._pictures.append(Picture(plot.name, plot.title, plot.caption, images["png"], width))

    def add_documents(self, title: str, notes: Sequence[str]) -> None:
        """Everything so far, once in each format. The page becomes the first of the files."""
        for suffix, document in {
            "tex": latex.document,
            "md": markdown.document,
            "html": html.document,
        }.items():
            self._write(f"report.{suffix}", document(title, notes, self._sheets, self._pictures).encode())
            self.files.insert(0, self.files.pop())

    def _write(self, name: str, content: bytes) -> None:
        path = self._folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            raise UserError(f"Cannot write the report's {path}: {error.strerror or error}.") from None
        self.files.append(path)
