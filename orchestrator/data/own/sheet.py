"""A CSV or Parquet table as columns of tidy text."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.core.errors import DataError
from orchestrator.data import limits
from orchestrator.data.own.words import CLASS_TITLES

SUFFIXES = (".csv", ".tsv", ".parquet")
SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 30  # a title may stand above the header
UNNAMED = re.compile(r"|Unnamed: [\d.]+|\.\.\.\d+|__index_level_\d+__")  # the index, as pandas and R save it
CLASS = "class"
IGNORE = "ignore:"  # before a title, it keeps the column from being read

Rows = Iterable[tuple[int, list[str]]]


@dataclass
class InputTable:
    path: Path
    delimiter: str
    columns: dict[str, list[str]] = field(default_factory=dict)  # by the header's own spelling
    rows: list[int] = field(default_factory=list)  # each row's line in the file
    problems: list[str] = field(default_factory=list)

    def take(self, name: str) -> list[str] | None:
        """Removes a column, however its header is spelt. One that is wholly empty counts as absent."""
        for title in self.columns:
            if column_key(title) == name:
                cells = self.columns.pop(title)
                return cells if any(cells) else None
        return None

    def take_any(self, names: Sequence[str]) -> list[str] | None:
        """Removes the column with the first of the names or, failing that, with another of them."""
        if cells := self.take(names[0]):
            return cells
        titles = [title for title, cells in self.columns.items() if column_key(title) in names and any(cells)]
        # Beside a column of names, one of numbers only counts them.
        titles = [title for title in titles if not all(map(str.isdecimal, self.columns[title]))] or titles
        if len(titles) > 1:
            self.problems.append(
                f"{self.path.name}: the {names[0]} could be in {' or '.join(map(repr, titles))}; "
                f"call the right column {names[0]!r}"
            )
        return self.columns.pop(titles[0]) if titles else None

    def take_words(self, words: Container[str]) -> list[str] | None:
        """Removes the column that holds several of these words and nothing else, whatever its title."""
        titles = [
            title
            for title, cells in self.columns.items()
            if all(cell.lower() in words for cell in cells) and len(set(cells)) > 1
        ]
        return self.columns.pop(titles[0]) if len(titles) == 1 else None

    def report(self, index: int, cause: str) -> None:
        self.problems.append(f"{self.path.name} row {self.rows[index]}: {cause}")


def tidy(text: str) -> str:
    """The one spelling of a name, whichever system wrote it."""
    return unicodedata.normalize("NFC", text.strip().replace("\N{NO-BREAK SPACE}", " "))


def column_key(title: str) -> str:
    return re.sub(r"[\s_]", "", title).casefold()


def is_row_count(cells: list[str]) -> bool:
    return all(cell.isdecimal() for cell in cells) and len(set(cells)) == len(cells)


def tables_named(folder: Path, stem: str) -> list[Path]:
    names = {stem + suffix for suffix in SUFFIXES + SPREADSHEETS}
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    return [path for path in found if path.suffix.lower() in SUFFIXES] or found


def find_table(folder: Path, stem: str) -> Path | None:
    found = tables_named(folder, stem)
    if len(found) > 1:
        raise DataError(folder, [f"it has {' and '.join(path.name for path in found)}; keep one of them"])
    return found[0] if found else None


def read_sheet(path: Path) -> InputTable:
    """A table with a `class` column. Raises DataError only if nothing in it can be used."""
    try:
        if path.stat().st_size > limits.MAX_TABLE_BYTES:
            raise _too_large(path)
        if path.suffix.lower() in SPREADSHEETS:
            raise _unusable(path, "spreadsheets are not read; save it as CSV UTF-8")
        return _read_parquet(path) if path.suffix.lower() == ".parquet" else _read_text(path)
    except UnicodeDecodeError:
        raise _unusable(path, "it is not UTF-8 text; save it as CSV UTF-8") from None
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise _unusable(path, f"it cannot be read ({error})") from error


def _unusable(path: Path, cause: str) -> DataError:
    return DataError(path.parent, [f"{path.name}: {cause}"])


def _too_large(path: Path) -> DataError:
    return _unusable(path, f"it is larger than the limit of {limits.MAX_TABLE_BYTES:,} bytes")


def _no_header(path: Path, first: str) -> DataError:
    return _unusable(
        path, f"no header with a column named 'class' or 'label' was found; it starts with {first[:80]!r}"
    )


def _read_text(path: Path) -> InputTable:
    with path.open(encoding="utf-8-sig", newline="") as file:
        top = list(islice(file, HEADER_SEARCH_LINES))
        for titles in ({CLASS}, set(CLASS_TITLES)):
            for (above, line), delimiter in product(enumerate(top), DELIMITERS):
                if titles.intersection(map(column_key, next(_records([line], delimiter))[1])):
                    file.seek(0)
                    records = _records(islice(file, above, None), delimiter, above)
                    return _fill(InputTable(path, delimiter), next(records)[1], records)
    raise _no_header(path, "".join(top).strip())


def _records(lines: Iterable[str], delimiter: str, above: int = 0) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start = 1
    for cells in reader:
        yield above + start, cells
        start = reader.line_num + 1


def _read_parquet(path: Path) -> InputTable:
    with pq.ParquetFile(path) as file:
        about = file.metadata
        unpacked = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        # A run of equal cells takes no room in the file, and at least a pointer each in memory.
        if max(unpacked, 8 * about.num_rows * about.num_columns) > limits.MAX_TABLE_BYTES:
            raise _too_large(path)
        table = file.read()
    if set(CLASS_TITLES).isdisjoint(map(column_key, table.column_names)):
        raise _no_header(path, ",".join(table.column_names))
    for column in table.schema:
        if pa.types.is_nested(column.type):
            raise _unusable(path, f"the column {column.name!r} holds {column.type}; give one value a column")
    columns = [column.cast(pa.string()).fill_null("").to_pylist() for column in table.columns]
    return _fill(
        InputTable(path, ""), table.column_names, enumerate(map(list, zip(*columns, strict=True)), 1)
    )


def _fill(sheet: InputTable, header: list[str], records: Rows) -> InputTable:
    header = [tidy(title) for title in header]
    keys = Counter(column_key(title) for title in header if title)
    if repeated := [title for title in header if keys[column_key(title)] > 1]:
        raise _unusable(sheet.path, f"the header names a column twice: {', '.join(repeated)}")
    columns: list[list[str]] = [[] for _ in header]
    for line, record in records:
        cells = [tidy(cell) for cell in record]
        if not any(cells) or cells == header:  # files that were joined repeat the header
            continue
        sheet.rows.append(line)
        if any(cells[len(header) :]):
            sheet.report(-1, f"it has {len(cells)} cells, but the header has {len(header)}")
        cells += [""] * (len(header) - len(cells))
        for column, cell in zip(columns, cells, strict=False):
            column.append(cell)
            if sheet.delimiter and ("\n" in cell or "\r" in cell):
                sheet.report(-1, f"the cell {cell[:40]!r} spans lines; is a closing quote missing?")
    if not sheet.rows:
        raise _unusable(sheet.path, "it has a header and no rows")
    for position, (title, column) in enumerate(zip(header, columns, strict=True)):
        if title.casefold().startswith(IGNORE):
            continue
        leads = position < 2 or all(map(UNNAMED.fullmatch, header[:position]))
        if not UNNAMED.fullmatch(title):
            sheet.columns[title] = column
        elif any(column) and not title.startswith("__") and not (leads and is_row_count(column)):
            sheet.problems.append(f"{sheet.path.name}: column {position + 1} has values but no name")
    return sheet
