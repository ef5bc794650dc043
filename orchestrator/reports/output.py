"""A report's files, gathered in memory so that all can be checked before any is written."""

from collections.abc import Iterable, Sequence

from orchestrator.reports.formats import html, latex, markdown, spreadsheet
from orchestrator.reports.pictures import Picture
from orchestrator.reports.sheets import Sheet

TABLE_FORMATS = ("md", "tex", "csv")
FIGURE_FORMATS = ("png", "pdf")
DOCUMENTS = {"report.html": html.document, "report.md": markdown.document, "report.tex": latex.document}


class Output:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}  # by their names in the report's folder
        self._sheets: list[Sheet] = []
        self._pictures: list[Picture] = []

    def add_sheets(self, sheets: Iterable[Sheet]) -> None:
        for sheet in sheets:
            printed = sheet.with_budget_columns()
            self._sheets.append(printed)
            tables = markdown.table(printed), latex.table(printed), spreadsheet.table(sheet)
            for suffix, table in zip(TABLE_FORMATS, tables, strict=True):
                self.files[f"tables/{sheet.name}.{suffix}"] = table.encode()

    def add_pictures(self, pictures: Iterable[Picture]) -> None:
        for picture in pictures:
            self._pictures.append(picture)
            for suffix, content in picture.files.items():
                self.files[f"figures/{picture.name}.{suffix}"] = content

    def add_documents(self, title: str, notes: Sequence[str]) -> None:
        """Everything so far, once in each format. The page becomes the first of the files."""
        documents = {
            name: document(title, notes, self._sheets, self._pictures).encode()
            for name, document in DOCUMENTS.items()
        }
        self.files = documents | self.files
